"""The kept results of stages. Any of them may be lost or damaged, which costs only the time to make it again."""

import os
import shutil
from pathlib import Path

import pyarrow as pa
import xxhash
from msgspec import Struct
from msgspec.structs import replace

from tradex.columnar import ipc
from tradex.errors import MissingObjectError
from tradex.publish.layout import CACHE
from tradex.store import disk
from tradex.store.base import Store
from tradex.store.records import measure

SCRATCH = f"{CACHE}scratch/"
_CHECKSUM_BYTES = 8


class Cache(Struct, frozen=True):
    store: Store
    reads: bool = True
    writes: bool = True
    # In a backfill: what each chunk gives has just been made again, on the shards.
    has_new_chunks: bool = False

    @property
    def of_chunks(self) -> "Cache":
        """The cache for what one chunk or slice gives, as against the totals made from those."""
        return replace(self, reads=True) if self.has_new_chunks else self

    def has(self, key: str) -> bool:
        return self.reads and self.store.exists(CACHE + key)

    def get(self, key: str) -> memoryview | None:
        data = self.store.find(CACHE + key) if self.reads else None
        return None if data is None else _checked(memoryview(data))

    def put(self, key: str, data: bytes | memoryview) -> None:
        if self.writes:
            self.store.put(CACHE + key, b"".join([data, xxhash.xxh3_64_digest(data)]))

    def drop(self, *keys: str) -> None:
        if self.writes:
            self.store.delete([CACHE + key for key in keys])

    def put_file(self, key: str, file: Path) -> None:
        """Keep a file whose hash the caller knows, under a key that no other bytes get. The file is consumed."""
        if self.writes:
            self.store.put_file(CACHE + key, file)

    def get_file(self, key: str, expected_hash: str, target: Path) -> bool:
        """Copy a kept file. False if it is gone or damaged."""
        try:
            shutil.copyfile(self.store.path(CACHE + key), target)
        except (MissingObjectError, FileNotFoundError):
            return False
        return measure(target)[1] == expected_hash

    def get_table(self, key: str) -> pa.Table | None:
        data = self.get(key)
        return None if data is None else ipc.read(data)

    def put_table(self, key: str, table: pa.Table) -> None:
        if self.writes:
            ipc.write(table, sink := pa.BufferOutputStream())
            self.put(key, memoryview(sink.getvalue()))

    def put_piece(self, prefix: str, table: pa.Table) -> str:
        """Keep a large table under a new key. It never changes, so a machine downloads it once, and maps it."""
        key = prefix + os.urandom(8).hex()
        with self.store.scratch(SCRATCH) as folder:
            with disk.create(path := folder / "piece") as file:
                ipc.write(table, file)
            with pa.memory_map(str(path)) as written, path.open("ab") as file:
                file.write(xxhash.xxh3_64_digest(written.read_buffer()))
            self.store.put_file(CACHE + key, path)
        return key

    def get_piece(self, key: str) -> pa.Table | None:
        """Even without `reads`: a backfill trusts nothing that it finds, but reads back what it has just kept."""
        try:
            with pa.memory_map(str(self.store.path(CACHE + key))) as file:
                data = _checked(memoryview(file.read_buffer() if file.size() else b""))
        except (MissingObjectError, FileNotFoundError):
            return None
        return None if data is None else ipc.read(data)


def _checked(data: memoryview) -> memoryview | None:
    """Nothing here is flushed to disk, so a power cut can leave a file with other bytes."""
    body = data[:-_CHECKSUM_BYTES]
    return body if xxhash.xxh3_64_digest(body) == bytes(data[-_CHECKSUM_BYTES:]) else None
