"""What may take the place of a file in Bronze while its manifest stays as it is. The key's ending tells which."""

import gzip
import os
import shutil
import zlib
from pathlib import Path
from typing import BinaryIO, cast

from tradex.errors import MissingObjectError, damaged
from tradex.store import records
from tradex.store.base import Entry, Store
from tradex.store.records import hash_bytes, hash_stream

# Gzip of what is left after an erasure. No manifest has its hash, so its own checksum vouches for it.
ERASED = "@erased"
# The same bytes, compressed.
PACKED = "@zst"
BLANK = gzip.compress(b"\n", mtime=0)
_BLOCK_BYTES = 1 << 20
_SMALLEST_BYTES = 256
# How gzip, zstd, zip and Parquet begin.
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"PK\x03\x04", b"PAR1")


def original(key: str) -> str:
    return key.removesuffix(PACKED).removesuffix(ERASED)


def erased_key(key: str) -> str:
    return original(key) + ERASED


def is_erased(store: Store, key: str) -> bool:
    return store.exists(erased_key(key))


def stored_as(store: Store, key: str) -> str:
    """The key of the object that holds a file now. Its own, if there is none."""
    return next((one for one in (key, erased_key(key), key + PACKED) if store.exists(one)), key)


def path(store: Store, key: str, folder: Path) -> Path:
    """A local file with the bytes of a key, or of its stand-in. It may be made in `folder`."""
    try:
        return store.path(key)
    except MissingObjectError:
        if not (found := stored_as(store, key)).endswith(PACKED):
            return store.path(found)
    if not (target := folder / f"unpacked-{hash_bytes(key.encode())}").exists():
        # Under a name of its own, as another thread may be at the same work.
        with store.path(found).open("rb") as packed, (own := folder / os.urandom(8).hex()).open("wb") as file:
            try:
                shutil.copyfileobj(_unpacked(packed), file, _BLOCK_BYTES)
            except OSError as error:
                if error.errno:
                    raise
                raise damaged(found) from error
        own.replace(target)
    return target


def is_intact(store: Store, key: str, expected: str) -> bool:
    """Whether a file, or its stand-in, has the bytes that it should."""
    # Also under the key of what was left of it, where `rebuild` has just put the original back.
    if records.is_intact(store, key, expected):
        return True
    found = stored_as(store, key)
    try:
        with store.open(found) as stream:
            if found.endswith(ERASED):
                return hash_stream(cast(BinaryIO, gzip.GzipFile(fileobj=stream))) != hash_bytes(b"")
            return found.endswith(PACKED) and hash_stream(_unpacked(stream)) == expected
    except (MissingObjectError, EOFError, zlib.error):
        return False
    except OSError as error:
        if error.errno:
            raise
        return False


def is_worth_packing(store: Store, entry: Entry) -> bool:
    if entry.size < _SMALLEST_BYTES:
        return False
    with store.open(entry.key) as stream:
        return not stream.read(4).startswith(_COMPRESSED)


def pack(store: Store, key: str, expected: str, folder: Path) -> int:
    """Put a file's compressed bytes in its place. Gives the bytes saved."""
    import pyarrow as pa

    with store.open(key) as stream, pa.output_stream(target := folder / "packed", "zstd") as packed:
        shutil.copyfileobj(stream, packed, _BLOCK_BYTES)
        size = packed.tell()
    with target.open("rb") as stream:
        if hash_stream(_unpacked(stream)) != expected:
            raise damaged(key)
    saved = size - target.stat().st_size
    store.put_file(key + PACKED, target)
    store.sync([key + PACKED])
    # An erasure may have taken the file meanwhile.
    store.delete([key, key + PACKED] if is_erased(store, key) else [key])
    return max(saved, 0)


def _unpacked(stream: BinaryIO) -> BinaryIO:
    import pyarrow as pa

    return cast(BinaryIO, pa.CompressedInputStream(pa.PythonFile(stream, "r"), "zstd"))
