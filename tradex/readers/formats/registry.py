"""Tell a file's format from its first bytes, and open it."""

import re
from pathlib import Path

from tradex.config.datasets import ReadHints
from tradex.errors import DataError
from tradex.readers.formats.arrow_files import ArrowFile
from tradex.readers.formats.delimited import Delimited
from tradex.readers.formats.documents import RowTest, open_document
from tradex.readers.formats.json_lines import JsonLines, is_json_lines
from tradex.readers.formats.workbooks import Workbook
from tradex.readers.source import HeaderFinder, Source
from tradex.readers.streams import Bytes, Text

_ARROW = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_UNREADABLE = {
    b"%PDF-": "a PDF document",
    b"SQLite format": "an SQLite database",
    b"\x28\xb5\x2f\xfd": "a Zstandard archive",
    b"\xfd7zXZ": "an xz archive",
    b"7z\xbc\xaf": "a 7z archive",
    b"BZh91AY": "a bzip2 archive",
    b"\x1f\x8b": "gzipped twice",
    b"version https://git-lfs": "a Git LFS pointer",
}
_HTML = re.compile(r"<(!doctype html|html|head|body|table|div|script|meta|title|h1)\b", re.IGNORECASE)
_JSON = re.compile(r'\{\s*["}]|\[\s*([\[{"\]]|$)')
# Even below a comment or a code fence, so that it is refused and not taken for CSV.
_PREAMBLE = re.compile(r"\A((//|/\*|```|#).*\s+)+")
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x19]")


def open_source(
    path: Path, name: str, hints: ReadHints, find_header: HeaderFinder, is_row: RowTest | None = None
) -> Source:
    content = Bytes(path, name)
    if not content.start:
        raise DataError(
            f"{name} is empty (0 bytes). It may still be being written; otherwise, export it again or remove it."
        )
    if content.start.startswith(_ARROW):
        return ArrowFile(content, labels=is_row is not None)
    if content.start.startswith(_WORKBOOKS):
        return Workbook(content, hints, find_header)
    for magic, what in _UNREADABLE.items():
        if content.start.startswith(magic):
            raise _not_data(name, what)
    text = Text(content, hints.encoding)
    start = text.start().lstrip()
    if start.startswith("<") and _HTML.search(start):
        raise DataError(
            f"{name} is an HTML page, not data. A download may have saved a login or error page: fetch it "
            "again, or save the table as CSV."
        )
    if start.startswith("<?xml"):
        raise _not_data(name, "an XML document")
    if _JSON.match(_PREAMBLE.sub("", start)):
        is_lines = not hints.records and is_json_lines(text)
        return JsonLines(text) if is_lines else open_document(text, hints.records, is_row)
    if len(_CONTROLS.findall(start)) > len(start) / 20 + 2:
        raise _not_data(name, "binary, in no format that TradeX reads")
    return Delimited(text, hints, find_header)


def _not_data(name: str, what: str) -> DataError:
    return DataError(f"{name} is {what}. Save the data as CSV, JSON, Parquet or a workbook.")
