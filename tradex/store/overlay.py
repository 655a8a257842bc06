"""A store that can be written to without changing it."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

from tradex.store.base import Entry, Store


class OverlayStore(Store):
    """Reads `base`, with what was written here laid over it. Writes and deletes reach only `top`."""

    def __init__(self, base: Store, top: Store) -> None:
        self.base, self.top, self.url, self.bucket = base, top, base.url, base.bucket

    def _holder(self, key: str) -> Store:
        return self.top if self.top.exists(key) else self.base

    def open(self, key: str) -> AbstractContextManager[BinaryIO]:
        return self._holder(key).open(key)

    def path(self, key: str) -> Path:
        return self._holder(key).path(key)

    def put(self, key: str, data: bytes) -> None:
        self.top.put(key, data)

    def put_file(self, key: str, file: Path) -> None:
        self.top.put_file(key, file)

    def copy(self, source: str, target: str) -> None:
        self.top.put(target, self.get(source))

    def swap(self, key: str, data: bytes, expected: bytes | None) -> None:
        """It has one writer, so it need not compare: what others do to `base` meanwhile does not count."""
        self.top.put(key, data)

    def sync(self, keys: Iterable[str]) -> None:
        """Nothing here has to last."""

    def exists(self, key: str) -> bool:
        return self._holder(key).exists(key)

    def entries(self, prefix: str) -> Iterator[Entry]:
        return iter({entry.key: entry for store in (self.base, self.top) for entry in store.entries(prefix)}.values())

    def folders(self, prefix: str) -> list[str]:
        return sorted({*self.base.folders(prefix), *self.top.folders(prefix)})

    def delete(self, keys: Iterable[str]) -> None:
        self.top.delete(keys)

    def scratch(self, prefix: str) -> AbstractContextManager[Path]:
        return self.top.scratch(prefix)
