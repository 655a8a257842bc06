"""The one way to publish: write files, flush them, check the fence, and swap each pointer if nobody else has."""

from collections.abc import Callable, Collection, Mapping
from typing import Generic, TypeVar

from msgspec import Struct

from tradex.errors import StoreError
from tradex.parallel import io_map
from tradex.store.base import Store
from tradex.store.records import Manifest

M = TypeVar("M", bound=Manifest)


class Pointer(Struct, Generic[M], frozen=True):
    """A manifest that is replaced in place, as it was when read."""

    store: Store
    key: str
    value: M | None
    raw: bytes | None

    def commit(self, value: M, written: Collection[str], fence: Callable[[], None]) -> "Pointer[M]":
        """Commit this pointer alone. `fence` raises if the writer may no longer publish."""

        def allowed() -> list[str]:
            fence()
            return [self.key]

        return commit(self.store, {self.key: (self, value)}, written, allowed)[self.key]


def read_pointer(store: Store, key: str, kind: type[M]) -> Pointer[M]:
    raw = store.find(key)
    return Pointer(store, key, None if raw is None else kind.from_bytes(raw, key), raw)


def parse(kind: type[M], data: bytes | None, key: str) -> M | None:
    """A manifest, or None if it is missing or damaged. One from a later TradeX is an error, so it is not repaired."""
    try:
        return None if data is None else kind.from_bytes(data, key)
    except StoreError as error:
        if error.__cause__ is None:
            raise
        return None


def pointer_at(store: Store, key: str, kind: type[M]) -> Pointer[M]:
    raw = store.find(key)
    return Pointer(store, key, parse(kind, raw, key), raw)


def commit(
    store: Store,
    changes: Mapping[str, tuple[Pointer[M], M]],
    written: Collection[str],
    fence: Callable[[], Collection[str]],
) -> dict[str, Pointer[M]]:
    """Give pointers their new values after one flush of `written`, and return those that were allowed.

    The caller names each change, as by its run's id, and `fence` gives the names that may still publish.
    Raises ConflictError if a pointer has moved since it was read.
    """

    def swap(name: str) -> tuple[str, Pointer[M]]:
        pointer, value = changes[name]
        if value is pointer.value:
            return name, pointer
        raw = value.to_bytes()
        store.swap(pointer.key, raw, pointer.raw)
        return name, Pointer(store, pointer.key, value, raw)

    store.sync(written)
    allowed = fence()
    return dict(io_map(swap, [name for name in changes if name in allowed]))
