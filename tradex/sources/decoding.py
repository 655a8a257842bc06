"""An answer's bytes out of their compression and their character set."""

import codecs
import re
import zlib

from tradex import limits
from tradex.errors import SourceError

GZIP = b"\x1f\x8b"
BINARY = {b"PK\x03\x04": ".xlsx", b"\xd0\xcf\x11\xe0": ".xls", b"PAR1": ".parquet", b"ARROW1": ".arrow"}
_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_DECLARED_ENCODING = re.compile(r"""\A(\s*<\?xml[^>]*?)\s+encoding=["'][^"']*["']""")
_GZIP_OR_ZLIB, _BARE_DEFLATE = zlib.MAX_WBITS | 32, -zlib.MAX_WBITS


class RefusedError(SourceError):
    """The server answered with an error, in part, or not at all. `wait` is how long it asked for."""

    def __init__(self, message: str, may_pass: bool, status: int = 0, wait: float = 0) -> None:
        super().__init__(message)
        self.may_pass, self.status, self.wait = may_pass, status, wait


def check_size(size: int, request: str) -> None:
    if size > limits.ANSWER_BYTES:
        raise SourceError(
            f"{request}: the answer passes the limit of {limits.ANSWER_BYTES // limits.MIB} MiB. "
            "Ask for less at a time with paginate, or download it and use a files source."
        )


def inflated(packed: bytes, request: str) -> bytes:
    """Every member of a gzip or deflate stream. httpx would stop after the first, and accept one that is cut."""
    damaged = RefusedError(f"{request}: the compressed answer is damaged or cut short. Run again later.", True)
    has_header = packed.startswith(GZIP) or int.from_bytes(packed[:2]) % 31 == 0
    content = bytearray()
    while packed:
        member = zlib.decompressobj(_GZIP_OR_ZLIB if has_header else _BARE_DEFLATE)
        try:
            content += member.decompress(packed, limits.ANSWER_BYTES + 1 - len(content))
        except zlib.error:
            raise damaged from None
        check_size(len(content), request)
        if not member.eof:
            raise damaged
        packed = member.unused_data.lstrip(b"\0\r\n")
    return bytes(content)


def as_utf8(content: bytes, charset: str | None, request: str) -> bytes:
    """Text in UTF-8, if the server names another character set."""
    try:
        name = codecs.lookup(charset or "utf-8").name
    except LookupError:
        return content
    if name in ("utf-8", "ascii") or content.startswith((GZIP, *BINARY, *_BOMS)):
        return content
    if name == "iso8859-1":
        # It was HTTP's default, and servers still put it on UTF-8. Browsers read the rest as Windows does.
        if content.decode(errors="ignore").encode() == content:
            return content
        name = "cp1252"
    try:
        return _DECLARED_ENCODING.sub(r"\1", content.decode(name)).encode()
    except (UnicodeError, LookupError):
        raise SourceError(
            f"{request}: the answer is not valid {charset}, as it says, or is cut short. Set read: {{encoding: …}}."
        ) from None
