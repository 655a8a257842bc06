"""What has been erased from a dataset. Only keyed hashes are kept, by which later deliveries are sifted."""

import hashlib
import os
from collections.abc import Iterable
from datetime import datetime

from tradex.publish.pointers import Pointer, read_pointer
from tradex.store.base import Store
from tradex.store.records import Manifest, Record


class Erased(Record, frozen=True, kw_only=True):
    """The rows that have certain values in certain columns."""

    columns: tuple[str, ...]
    # The dataset's `rename` at the time, since it may call these columns otherwise later.
    rename: dict[str, str]
    digests: tuple[str, ...]
    # Twelve bits of a quick hash of each, so that few values of a delivery need the slow one.
    buckets: tuple[int, ...]


class Erasures(Manifest, frozen=True, kw_only=True):
    secret: str
    values: tuple[Erased, ...] = ()
    keys: tuple[Erased, ...] = ()
    # When an erasure began that has not ended, and whether it has found rows.
    unfinished: datetime | None = None
    has_rows: bool = False

    def digests_of(self, texts: Iterable[str]) -> list[str]:
        secret = bytes.fromhex(self.secret)
        return [hashlib.blake2b(text.encode(), key=secret, digest_size=16).hexdigest() for text in texts]


def blank() -> Erasures:
    return Erasures(secret=os.urandom(32).hex())


def key_of(name: str) -> str:
    # No run could make it again, so it lies with what a backup must hold.
    return f"bronze/erased/{name}.json"


def pointer(store: Store, name: str) -> Pointer[Erasures]:
    return read_pointer(store, key_of(name), Erasures)


def read(store: Store, name: str) -> Erasures | None:
    return pointer(store, name).value
