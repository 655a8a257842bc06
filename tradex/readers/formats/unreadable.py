"""Files that are in no format that TradeX reads, and must not be taken for delimited text."""

import re

from tradex.errors import DataError
from tradex.readers.text import Text

HTML = re.compile(r"<(!doctype html|html|head|body|table|div|script|meta|title|h1)\b", re.IGNORECASE)
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x19]")
_SIGNATURES = {
    b"%PDF-": "a PDF document",
    b"SQLite format": "an SQLite database",
    b"\x28\xb5\x2f\xfd": "compressed twice",
    b"\xfd7zXZ": "an xz archive",
    b"7z\xbc\xaf": "a 7z archive",
    b"BZh91AY": "a bzip2 archive",
    b"\x1f\x8b": "compressed twice",
    b"version https://git-lfs": "a Git LFS pointer",
}


def refuse_unreadable(text: Text) -> None:
    start = text.start().lstrip()
    if start.startswith("<") and HTML.search(start):
        raise DataError(
            f"{text.name} is an HTML page, not data. A download may have saved a login or error page: fetch it "
            "again, or save the table as CSV."
        )
    kinds = {what: text.content.start.startswith(signature) for signature, what in _SIGNATURES.items()}
    kinds["an XML document"] = start.startswith("<?xml")
    kinds["binary, in no format that TradeX reads"] = len(_CONTROLS.findall(start)) > len(start) / 20 + 2
    if what := next(filter(kinds.get, kinds), None):
        raise DataError(f"{text.name} is {what}. Save the data as CSV, JSON, Parquet or a workbook.")
