"""A file's bytes: decompressed within the limits, and as UTF-8 whatever their encoding."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tradex import limits
from tradex.errors import DataError

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WESTERN = "cp1252"
_OTHER_SCRIPTS = ["cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "gb18030", "cp949", "big5"]
# Windows shows the five bytes that cp1252 leaves undefined as the characters of the same number.
_WESTERN_TABLE = "".join(bytes([byte]).decode(_WESTERN, "ignore") or chr(byte) for byte in range(256))


class Bytes:
    """The content of a file, which may be gzipped."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self.size = path.stat().st_size
        with path.open("rb") as file:
            self.gzipped = file.read(2) == b"\x1f\x8b"
        self.start = next(self.chunks(1024), b"")

    def chunks(self, size: int) -> Iterator[bytes]:
        if not self.gzipped:
            with self.path.open("rb", buffering=0) as file:
                while chunk := file.read(self._to_line_end(file, size)):
                    yield chunk
            return
        allowed = max(limits.DECOMPRESSION_FLOOR_BYTES, self.size * limits.DECOMPRESSION_RATIO)
        allowed = left = min(allowed, limits.DECOMPRESSED_BYTES)
        try:
            with gzip.open(self.path) as packed:
                while chunk := packed.read(size):
                    if (left := left - len(chunk)) < 0:
                        raise DataError(
                            f"{self.name} decompresses to more than {allowed // limits.MIB:,} MiB, the "
                            "limit for a file of its size. If that is right, decompress it yourself."
                        )
                    yield chunk
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise DataError(
                f"{self.name} is a gzip file that is damaged or cut short ({error}). "
                "It may still be being written; otherwise, fetch it again."
            ) from error

    def _to_line_end(self, file: BinaryIO, size: int) -> int:
        """About `size`. A chunk that ends with a line is used as it is, with no copy."""
        start = file.tell()
        if start + size >= self.size:
            return max(self.size - start, 0)
        file.seek(start + size)
        rest = file.read(4096).find(b"\n") + 1
        file.seek(start)
        return size + rest

    def whole(self) -> bytes:
        check_whole(self.name, self.size)
        return _gather(self.name, self.chunks(16 * limits.MIB))


def check_whole(name: str, size: int) -> None:
    if size > limits.WHOLE_FILE_BYTES:
        raise DataError(
            f"{name} holds more than {limits.WHOLE_FILE_BYTES // limits.MIB:,} MiB, the limit "
            "for a file that is read whole. Split it into smaller files."
        )


def _gather(name: str, chunks: Iterator[bytes]) -> bytes:
    parts, total = [], 0
    for chunk in chunks:
        check_whole(name, total := total + len(chunk))
        parts.append(chunk)
    return b"".join(parts)


class Text:
    """The same content as UTF-8."""

    def __init__(self, content: Bytes, encoding: str | None) -> None:
        self.content, self.name = content, content.name
        self.stated = _stated_encoding(content, encoding)
        self.guessed: str | None = None

    @property
    def encoding(self) -> str:
        return self.stated or self.guessed or "utf-8"

    def warnings(self) -> list[str]:
        if self.guessed in (None, _WESTERN):
            return []
        return [
            f"{self.name} is not UTF-8, and was read as {self.guessed}. "
            "If its text looks wrong, set read: {encoding: …}."
        ]

    def chunks(self, size: int) -> Iterator[bytes]:
        """Pieces that end anywhere. Once cut at a line end, each goes through `checked`."""
        chunks = self.content.chunks(size)
        if self.stated not in (None, "utf-8"):
            chunks = self._transcoded(chunks)
        yield next(chunks, b"").removeprefix(codecs.BOM_UTF8)
        yield from chunks

    def start(self) -> str:
        is_utf8 = self.stated in (None, "utf-8")
        return (self.content.start if is_utf8 else next(self.chunks(4096))).decode("utf-8-sig", "replace")

    def whole(self) -> bytes:
        check_whole(self.name, self.content.size)
        return self.checked(_gather(self.name, self.chunks(16 * limits.MIB)))

    def checked(self, lines: bytes) -> bytes:
        """Whole lines as valid UTF-8, taking those that are not to be in an older encoding."""
        if _is_ascii(lines) or _is_utf8(lines):
            return lines
        if self.stated:
            raise self._wrong_encoding()
        self.guessed = self.guessed or _guess_encoding(lines)
        if self.guessed != _WESTERN:
            return lines.decode(self.guessed, "replace").encode()
        # Line by line, because two programs may have written to one file.
        return b"".join(
            line if _is_utf8(line) else codecs.charmap_decode(line, "strict", _WESTERN_TABLE)[0].encode()
            for line in lines.splitlines(keepends=True)
        )

    def _transcoded(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        decoder = codecs.getincrementaldecoder(self.encoding)()
        try:
            for chunk in chunks:
                yield decoder.decode(chunk).encode()
            yield decoder.decode(b"", final=True).encode()
        except UnicodeError as error:
            raise self._wrong_encoding() from error

    def _wrong_encoding(self) -> DataError:
        return DataError(
            f"{self.name} is not valid {self.stated}, or is cut short. Set read: {{encoding: …}} to the "
            "encoding it was saved in, or save it as UTF-8."
        )


def _stated_encoding(content: Bytes, hint: str | None) -> str | None:
    start = content.start
    for mark, encoding in _BOMS:
        if start.startswith(mark):
            return encoding
    if start.startswith(codecs.BOM_UTF8):
        return None
    if hint:
        try:
            return codecs.lookup(hint).name.removesuffix("-sig")
        except LookupError:
            raise DataError(f'{content.name}: read.encoding "{hint}" is not an encoding.') from None
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 5 and min(even, odd) < max(even, odd) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _is_ascii(data: bytes) -> bool:
    """Several times faster than `bytes.isascii`, and other threads run meanwhile."""
    return bool(np.frombuffer(data, np.uint8).max(initial=0) < 0x80)


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _guess_encoding(data: bytes) -> str:
    """Western accents stand alone among plain letters; other scripts come in runs of high bytes."""
    sample = b"\n".join([line for line in data.splitlines() if not _is_utf8(line)][:500])[: limits.MIB]
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", sample)]
    if sum(length for length in runs if length > 2) <= sum(runs) / 2:
        return _WESTERN
    from charset_normalizer import from_bytes

    best = from_bytes(sample, cp_isolation=_OTHER_SCRIPTS).best()
    return best.encoding if best else _WESTERN
