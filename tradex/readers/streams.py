"""A file's bytes, unpacked within the limits."""

import gzip
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import IO, BinaryIO, cast

import pyarrow as pa

from tradex import limits
from tradex.errors import DataError

_PACKINGS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
# zipfile raises RuntimeError for a password, and NotImplementedError, its subclass, for an unknown method.
UNPACKING_ERRORS = (EOFError, OSError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error)


class Bytes:
    """The content of a file, which may be compressed, or of one member of a zip archive."""

    def __init__(self, path: Path, name: str, member: zipfile.ZipInfo | None = None) -> None:
        self.path, self.name, self._member = path, name, member
        self.size = path.stat().st_size
        with path.open("rb") as file:
            start = file.read(4)
        self.packing = "zip" if member else _PACKINGS.get(start) or _PACKINGS.get(start[:2])
        self.start = next(self.chunks(1024), b"")

    def chunks(self, size: int) -> Iterator[bytes]:
        if not self.packing:
            with self.path.open("rb", buffering=0) as file:
                place = 0
                # Each ends near a multiple of the size, so that a range finds its own without passing the others.
                while chunk := file.read(self._line_end(file, place - place % size + size) - place):
                    place += len(chunk)
                    yield chunk
            return
        total = 0
        try:
            with ExitStack() as stack:
                unpacked = stack.enter_context(self._unpack(stack.enter_context(self.path.open("rb"))))
                while chunk := unpacked.read(size):
                    self.check_unpacked(total := total + len(chunk))
                    yield chunk
        except UNPACKING_ERRORS as error:
            raise DataError(
                f"{self.name} is a {self.packing} file that is damaged or cut short ({error}). "
                "It may still be being written; otherwise, fetch it again."
            ) from error

    def chunk_ends(self, size: int, start: int, stop: int | None) -> list[int]:
        """Where the chunks of a file that is not compressed meet, from about `start` to about `stop`."""
        marks = range(start - start % size, (self.size + size - 1 if stop is None else stop) + 1, size)
        with self.path.open("rb", buffering=0) as file:
            return sorted({mark and self._line_end(file, mark) for mark in marks})

    def between(self, places: Sequence[int]) -> Iterator[bytes]:
        """The bytes of such a file from each place to the next."""
        with self.path.open("rb") as file:
            file.seek(places[0])
            for start, stop in pairwise(places):
                yield file.read(stop - start)

    def check_unpacked(self, size: int) -> None:
        allowed = max(limits.DECOMPRESSION_FLOOR_BYTES, self.size * limits.DECOMPRESSION_RATIO)
        if size > (allowed := min(allowed, limits.DECOMPRESSED_BYTES)):
            raise DataError(
                f"{self.name} decompresses to more than {allowed // limits.MIB:,} MiB, the "
                "limit for a file of its size. If that is right, decompress it yourself."
            )

    def _unpack(self, file: BinaryIO) -> IO[bytes]:
        if self._member:
            return zipfile.ZipFile(file).open(self._member)
        return cast(IO[bytes], gzip.open(file) if self.packing == "gzip" else pa.CompressedInputStream(file, "zstd"))

    def _line_end(self, file: BinaryIO, mark: int) -> int:
        """Just after `mark`. A chunk that ends with a line is used as it is, with no copy."""
        return self.size if mark >= self.size else mark + os.pread(file.fileno(), 4096, mark).find(b"\n") + 1

    def whole(self) -> bytes:
        check_whole(self.name, self.size)
        return gather(self.name, self.chunks(16 * limits.MIB))


def check_whole(name: str, size: int) -> None:
    if size > limits.WHOLE_FILE_BYTES:
        raise DataError(
            f"{name} holds more than {limits.WHOLE_FILE_BYTES // limits.MIB:,} MiB, the limit "
            "for a file that is read whole. Split it into smaller files."
        )


def gather(name: str, chunks: Iterator[bytes]) -> bytes:
    parts, total = [], 0
    for chunk in chunks:
        check_whole(name, total := total + len(chunk))
        parts.append(chunk)
    return b"".join(parts)
