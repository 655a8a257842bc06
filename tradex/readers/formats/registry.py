"""The formats, and opening a file with the first that recognises it."""

from contextlib import suppress

from tradex.errors import DataError
from tradex.readers.formats.base import DataFile, Format, check_width
from tradex.readers.problems import ReadAgain
from tradex.readers.ranges import NeedsWholeFile
from tradex.registry import Registry

# Delimited text has no signature and takes whatever is left, so register another format with first=True.
FORMATS: Registry[type[Format]] = Registry(
    transcript="tradex.readers.formats.transcripts:Transcript",
    arrow="tradex.readers.formats.arrow_files:ArrowFile",
    zip="tradex.readers.formats.archives:ZipArchive",
    workbook="tradex.readers.formats.workbooks:Workbook",
    feed="tradex.readers.formats.feeds:FeedDocument",
    json_lines="tradex.readers.formats.json_lines:JsonLines",
    json="tradex.readers.formats.documents:JsonDocument",
    delimited="tradex.readers.formats.delimited:Delimited",
)


def open_file(file: DataFile, stated: str | None = None) -> Format:
    """`stated` names the format, where the file's source allows only one."""
    name = file.content.name
    if not file.content.start and not stated:
        raise DataError(
            f"{name} is empty (0 bytes). It may still be being written; otherwise, export it again or remove it."
        )
    stated = None if FORMATS["transcript"].recognises(file) else stated
    while True:
        kind = FORMATS[stated] if stated else next(kind for kind in FORMATS.values() if kind.recognises(file))
        if file.span and (file.content.packing or not kind.has_ranges):
            raise NeedsWholeFile
        with suppress(ReadAgain):
            opened = kind(file)
            check_width(name, len(opened.names))
            return opened
