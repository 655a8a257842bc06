"""Manifests and other JSON records, and the content hashes that they carry."""

import json
import mmap
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, BinaryIO, Self

import msgspec
import xxhash

from tradex.errors import MissingObjectError, StoreError, damaged
from tradex.store import disk, patches
from tradex.store.base import Store

FORMAT_VERSION = 2
_WINDOW_BYTES = 16 << 20


class Record(msgspec.Struct, frozen=True):
    """A value that is stored as JSON. Its types are checked when it is read."""

    def replace(self, **changes: object) -> Self:
        return msgspec.structs.replace(self, **changes)

    def to_document(self) -> dict[str, Any]:
        return msgspec.to_builtins(self)

    @classmethod
    def from_document(cls, document: object) -> Self:
        return msgspec.convert(document, cls)


class Manifest(Record, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION

    def to_bytes(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def from_bytes(cls, data: bytes, key: str) -> Self:
        try:
            # As text, or a damaged name would pass for an unknown field, and its value be lost.
            manifest = msgspec.json.decode(data.decode(), type=cls)
            found = manifest.format_version
        except ValueError as error:
            if (found := _stated_format(data)) <= FORMAT_VERSION:
                raise damaged(key) from error
        if found > FORMAT_VERSION:
            raise StoreError(f"{key} has format {found}, from a later TradeX. Upgrade this one.")
        return manifest

    @classmethod
    def load(cls, store: Store, key: str) -> Self:
        """A manifest that never changes once written."""
        return cls.from_bytes(patches.read(store, key).data, key)


def _stated_format(data: bytes) -> int:
    try:
        return int(json.loads(data)["format_version"])
    except (ValueError, KeyError, TypeError):
        return 0


def hash_bytes(data: bytes | memoryview) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def hash_stream(stream: BinaryIO, limit: int | None = None) -> str:
    """The hash of a stream, or of its first `limit` bytes."""
    digest = xxhash.xxh3_128()
    left = float("inf") if limit is None else limit
    while block := stream.read(int(min(left, 1 << 20))):
        digest.update(block)
        left -= len(block)
    return digest.hexdigest()


def hash_blocks(blocks: Iterable[bytes]) -> str:
    digest = xxhash.xxh3_128()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()


def hashes_of_starts(blocks: Iterable[bytes], sizes: Sequence[int]) -> Iterator[str]:
    """The hash of the first so many bytes, for each of the ascending sizes that the blocks reach."""
    digest, done, left = xxhash.xxh3_128(), 0, deque(sizes)
    for block in blocks:
        while left and left[0] <= done + len(block):
            (start := digest.copy()).update(block[: left.popleft() - done])
            yield start.hexdigest()
        digest.update(block)
        done += len(block)


def seal(path: Path) -> tuple[int, str]:
    """The size and hash of a file that was just written, which starts on its way to the disk."""
    disk.start_flush(path)
    return measure(path)


def measure(path: Path, growing: Iterable[int] = ()) -> tuple[int, str]:
    """The size and hash of a file that nobody else writes. `growing` writes it meanwhile, and gives its sizes."""
    digest, done = xxhash.xxh3_128(), 0

    def ends() -> Iterator[int]:
        yield from (size - size % _WINDOW_BYTES for size in growing)
        yield path.stat().st_size

    with path.open("rb") as file:
        for end in ends():
            # Mapping spares a copy. A window at a time, since mapped pages count as memory.
            while length := min(_WINDOW_BYTES, end - done):
                with mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=done) as window:
                    digest.update(window)
                done += length
    return done, digest.hexdigest()


def fingerprint(*values: object) -> str:
    return hash_bytes(json.dumps(values, default=_duration_as_text).encode())


def _duration_as_text(value: object) -> str:
    if not isinstance(value, timedelta):
        raise TypeError(f"A {type(value).__name__} has no stable text to take a fingerprint of.")
    return str(value)


def is_intact(store: Store, key: str, expected: str) -> bool:
    try:
        with store.open(key) as stream:
            return hash_stream(stream) == expected
    except MissingObjectError:
        return False
