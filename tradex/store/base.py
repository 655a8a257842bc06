"""What every store can do."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from tradex.errors import MissingObjectError, StoreError


class Entry(Struct, frozen=True):
    key: str
    size: int
    modified: datetime
    # Changes whenever the bytes do.
    signature: str


class Store(ABC):
    """Objects under slash-separated keys. Each write appears whole or not at all."""

    url: str
    bucket: str | None = None
    copies_are_free = False

    @abstractmethod
    def open(self, key: str) -> AbstractContextManager[BinaryIO]:
        """The bytes stored now, never a cached copy."""

    @abstractmethod
    def path(self, key: str) -> Path:
        """A local file with the bytes of an object that never changes."""

    @abstractmethod
    def put(self, key: str, data: bytes) -> None: ...

    @abstractmethod
    def put_file(self, key: str, file: Path) -> None:
        """Store a file from `scratch` as an object that never changes. The file is consumed."""

    @abstractmethod
    def copy(self, source: str, target: str) -> None: ...

    @abstractmethod
    def swap(self, key: str, data: bytes, expected: bytes | None) -> None:
        """Durably replace `expected` (None: no object) by `data`, or raise ConflictError."""

    @abstractmethod
    def sync(self, keys: Iterable[str]) -> None:
        """Make these writes survive a power cut."""

    @abstractmethod
    def exists(self, key: str) -> bool: ...

    @abstractmethod
    def entries(self, prefix: str) -> Iterator[Entry]:
        """Every object under a prefix that is empty or ends with a slash."""

    @abstractmethod
    def folders(self, prefix: str) -> list[str]:
        """The names directly under a prefix that hold further objects, sorted."""

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Remove objects; those already gone are no error."""

    @abstractmethod
    def scratch(self, prefix: str) -> AbstractContextManager[Path]:
        """A private local folder for `put_file`, under `prefix` if the store is itself a folder."""

    def probe(self) -> None:  # noqa: B027 (a folder needs none)
        """Refuse a store on which `swap` would not be safe."""

    def put_copy(self, key: str, source: str) -> None:
        """Store an object that never changes again, under the key that it will be read by."""
        self.copy(source, key)

    def start_sync(self, keys: Iterable[str]) -> None:  # noqa: B027 (most stores have nothing to do)
        """Begin what `sync` will have to wait for."""

    def uncache(self, key: str, start: int, stop: int | None) -> None:  # noqa: B027
        """Say that these bytes will not be read again soon, so that their memory may serve what is written next."""

    def outdate_copies(self, *, only_manifests: bool = False) -> None:  # noqa: B027 (a folder has no copies)
        """Have every machine drop its local copies, after objects that never change were erased or rewritten."""

    def doubt_copies(self) -> None:  # noqa: B027
        """Ask whether the local copies are outdated before the next one is used."""

    def clear(self, prefix: str) -> None:
        self.delete([entry.key for entry in self.entries(prefix)])

    def get(self, key: str) -> bytes:
        with self.open(key) as stream:
            return stream.read()

    def find(self, key: str) -> bytes | None:
        try:
            return self.get(key)
        except MissingObjectError:
            return None

    def missing(self, key: str) -> MissingObjectError:
        return MissingObjectError(
            f"{key} is missing from the store at {self.url}. Run `tradex verify` to see how to repair it."
        )


def served_signature(stream: BinaryIO, listed: str) -> str:
    """The `Entry.signature` of the bytes in an opened object, if its store tells. A listing's may be outdated."""
    served: str = getattr(stream, "signature", listed)
    # A server may spell one ETag in two ways.
    return listed if served.replace("W/", "").replace('"', "") == listed.replace('"', "") else served


def checked(key: str) -> str:
    if key.startswith("/") or "\0" in key or ".." in key.split("/"):
        raise StoreError(f'"{key}" leads outside the store.')
    return key
