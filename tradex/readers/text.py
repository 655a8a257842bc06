"""A file's bytes as UTF-8, whatever their encoding."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
from msgspec import Struct

from tradex import limits
from tradex.errors import DataError
from tradex.readers.problems import ReadAgain
from tradex.readers.streams import Bytes, check_whole, gather

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_WESTERN = "cp1252"
_ALPHABETS = ("cp1251", "cp1253", "cp1255", "cp1256", "cp874")
# Each further Latin code page would spoil more Western files than it mends others.
_LIKELY = ("utf-8", "utf-16-le", "utf-16-be", _WESTERN, *_ALPHABETS, "cp932", "gb18030", "cp949", "big5hkscs")
# One accent in a Western name scores up to this much for another alphabet.
_CHANCE = 0.06
# Two of the four bytes of a rarer GB18030 character, such as ¥, are digits.
_HIGH_WORD = re.compile(rb"[@-~]{0,30}(?=[\x80-\xff])(?:[\x81-\xfe]\d[\x81-\xfe]\d|[@-\xff])+")


class EncodingGuess(Struct):
    """The encoding that a file which is not UTF-8 is read in. Give it a name to repeat an earlier guess."""

    name: str | None = None
    # Some of the file's text as it then reads. None unless the guess was needed.
    example: str | None = None


class Text:
    def __init__(self, content: Bytes, hint: str | None, guess: EncodingGuess) -> None:
        self.content, self.name, self._guess = content, content.name, guess
        marked = next((encoding for mark, encoding in _MARKS.items() if content.start.startswith(mark)), None)
        self._stated = marked or (hint and codecs.lookup(hint).name.removesuffix("-sig"))
        self.encoding = self._stated or "utf-8"
        # Plain letters in UTF-16 would pass for UTF-8.
        if not self._stated and b"\0" in content.start.rstrip(b"\0"):
            self._take_guess(content.start, content.start)

    def chunks(self, size: int) -> Iterator[bytes]:
        """Pieces that end anywhere. Once cut at a line end, each goes through `checked`."""
        chunks = self.content.chunks(size)
        if self.encoding != "utf-8":
            chunks = self._transcoded(chunks)
        yield next(chunks, b"").removeprefix(codecs.BOM_UTF8)
        yield from chunks

    def start(self) -> str:
        return self.content.start.decode(self.encoding, "replace").removeprefix("\ufeff")

    def whole(self) -> bytes:
        check_whole(self.name, self.content.size)
        return self.checked(gather(self.name, self.chunks(16 * limits.MIB)))

    def checked(self, lines: bytes) -> bytes:
        """Whole lines, if they are valid UTF-8. If not, the file is to be read again in a guessed encoding."""
        # Several times faster than `bytes.isascii`, and other threads run meanwhile.
        if np.frombuffer(lines, np.uint8).max(initial=0) < 0x80:
            return lines
        try:
            lines.decode()
        except UnicodeDecodeError as error:
            rest = lines[lines.rfind(b"\n", 0, error.start) + 1 :]
            if not self._stated:
                # Among digits and plain words, a few accents would count for nothing.
                words = b" ".join(dict.fromkeys(found[0] for found in islice(_HIGH_WORD.finditer(lines), 5000)))
                self._take_guess(b" " + words + b" ", rest[max(error.start - len(lines) + len(rest) - 40, 0) :][:200])
            raise (self._wrong_encoding() if self.encoding == "utf-8" else ReadAgain) from None
        return lines

    def _take_guess(self, sample: bytes, example: bytes) -> None:
        if not (name := self._guess.name):
            import chardet

            found = chardet.detect(sample, include_encodings=_LIKELY, compat_names=False)
            is_chance = found["encoding"] in _ALPHABETS and found["confidence"] < _CHANCE
            name = _WESTERN if is_chance else found["encoding"] or "utf-8"
        if name not in ("utf-8", "ascii"):
            self.encoding = self._guess.name = name
            self._guess.example = (example.decode(name, "replace").splitlines() or [""])[0]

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
            f"{self.name} is not valid {self.encoding}, or is cut short. Set read: {{encoding: …}} to the "
            "encoding it was saved in, or save it as UTF-8."
        )
