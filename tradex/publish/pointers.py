"""The commit protocol: write files, make them durable, check the fence, swap one pointer conditionally."""

from collections.abc import Callable, Collection
from typing import Generic, TypeVar

from msgspec import Struct

from tradex.store.base import Store
from tradex.store.records import Manifest

M = TypeVar("M", bound=Manifest)


class Pointer(Struct, Generic[M], frozen=True):
    """A manifest that is replaced in place, as it was when read."""

    store: Store
    key: str
    value: M | None
    raw: bytes | None

    def swap(self, value: M) -> "Pointer[M]":
        """Raises ConflictError if the pointer has moved since it was read."""
        raw = value.to_bytes()
        self.store.swap(self.key, raw, self.raw)
        return Pointer(self.store, self.key, value, raw)

    def commit(self, value: M, written: Collection[str], fence: Callable[[], None]) -> "Pointer[M]":
        self.store.sync(written)
        fence()
        return self.swap(value)


def read_pointer(store: Store, key: str, kind: type[M]) -> Pointer[M]:
    raw = store.find(key)
    return Pointer(store, key, None if raw is None else kind.from_bytes(raw, key), raw)
