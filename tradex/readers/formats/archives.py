"""Zip archives: their data files, read as one table. Nothing is unpacked to disk."""

import re
import zipfile
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from glob import escape

import pyarrow as pa
from msgspec.structs import replace

from tradex.errors import DataError, suggest
from tradex.readers.formats.base import Batch, DataFile, Format
from tradex.readers.formats.registry import open_file
from tradex.readers.headers import fold
from tradex.readers.problems import Offer, Place, ReadAgain, SeveralPartsError, quoted
from tradex.readers.streams import UNPACKING_ERRORS, Bytes

_USUAL_ENDINGS = (
    *(".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xlsx", ".xlsm", ".xls"),
    *(".parquet", ".arrow", ".feather", ".xml", ".rss", ".atom"),
)
DATA_ENDINGS = (*_USUAL_ENDINGS, ".psv", ".tab", ".dat")
# What every workbook, itself a zip archive, has one of.
_WORKBOOK_PARTS = {"[Content_Types].xml", "xl/workbook.xml", "mimetype"}
_HIDDEN = re.compile(r"(^|/)(__MACOSX/|\.[^./]|~\$)")
_PROSE = re.compile(r"(^|/)(read_?me|licen[cs]e|copyright|terms)[^/]*$", re.IGNORECASE)


class ZipArchive(Format):
    def __init__(self, file: DataFile) -> None:
        super().__init__(file)
        content, entries = file.content, _chosen(self.name, _entries(file.content), file.hints.member)
        content.check_unpacked(sum(entry.file_size for entry in entries))
        self._titles = [entry.filename for entry in entries]
        names = [f"{self.name} ({quoted(title)})" for title in self._titles]
        self._members = [
            open_file(replace(file, content=Bytes(content.path, name, entry)))
            for name, entry in zip(names, entries, strict=True)
        ]
        first = self._members[0]
        self.names, self.above, self.typed, self.parts = first.names, first.above, first.typed, first.parts
        self.own_mark, self.delimiter, self.quotes_text = first.own_mark, first.delimiter, first.quotes_text
        self.lessons, self.envelope = first.lessons, first.envelope
        # The rows of each member, as far as it has been read.
        self._counts = [0] * len(entries)

    @staticmethod
    def recognises(file: DataFile) -> bool:
        if file.content.packing or not file.content.start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return False
        return _WORKBOOK_PARTS.isdisjoint(entry.filename for entry in _entries(file.content))

    def describe(self) -> str:
        files = quoted(self._titles[0]) if len(self._titles) == 1 else f"{len(self._titles):,} files"
        return f"zip of {files}, {self._members[0].describe()}"

    def batches(self) -> Iterator[Batch]:
        for index, member in enumerate(self._members):
            rows = 0
            try:
                for batch in member.batches():
                    rows += batch.rows
                    self._counts[index] = max(self._counts[index], rows)
                    yield replace(batch, columns=self._aligned(member, batch))
            except ReadAgain:
                self.names = self._members[0].names
                raise
        self.warnings = [warning for member in self._members for warning in member.warnings]

    def require_one_mark(self, names: Collection[str]) -> None:
        for member in self._members:
            member.require_one_mark(names)

    def places(self, rows: Collection[int]) -> dict[int, Place]:
        found, first = {}, 0
        for member, title, count in zip(self._members, self._titles, self._counts, strict=True):
            if own := [row - first for row in rows if first <= row < first + count]:
                for row, place in member.places(own).items():
                    found[first + row] = replace(place, where=f"{place.where} of {quoted(title)}")
            first += count
        return found

    def _aligned(self, member: Format, batch: Batch) -> list[pa.Array]:
        ours, theirs = list(map(fold, self.names)), list(map(fold, member.names))
        if member.names == self.names or not batch.rows:
            return batch.columns if batch.rows else [pa.nulls(0, pa.string())] * len(ours)
        if sorted(ours) != sorted(theirs) or len(set(ours)) < len(ours):
            raise DataError(
                f"{member.name} has other columns than {quoted(self._titles[0])}. "
                "Set read: {member: …} to match files of one kind."
            )
        return [batch.columns[theirs.index(name)] for name in ours]


def _entries(content: Bytes) -> list[zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(content.path) as archive:
            return archive.infolist()
    except UNPACKING_ERRORS as error:
        raise DataError(
            f"{content.name} is a zip archive or a workbook that is damaged or cut short ({error}). "
            "It may still be being written; otherwise, fetch it again."
        ) from error


def _chosen(name: str, entries: list[zipfile.ZipInfo], pattern: str | None) -> list[zipfile.ZipInfo]:
    files = [entry for entry in entries if not entry.filename.endswith("/") and not _HIDDEN.search(entry.filename)]
    files.sort(key=lambda entry: entry.filename)
    if pattern:
        patterns = pattern.casefold(), f"*/{pattern.casefold()}"
        if matched := [entry for entry in files if any(fnmatchcase(entry.filename.casefold(), p) for p in patterns)]:
            return matched
        nearest = suggest(pattern, [entry.filename for entry in files[:1000] if entry.filename.isprintable()])
        raise DataError(f'{name} holds no file that matches "{pattern}", which read.member names.{nearest}')
    files = [entry for entry in files if not _PROSE.search(entry.filename)]
    for endings in (DATA_ENDINGS, _USUAL_ENDINGS):
        files = [entry for entry in files if entry.filename.casefold().endswith(endings)] or files
    if not files:
        raise DataError(f"{name} is a zip archive with no data file in it. Fetch it again, or remove it.")
    if len(files) > 1:
        # Next month's archive has other numbers in its names.
        kinds = list(dict.fromkeys(re.sub(r"\d[\d_-]*", "[0-9]*", escape(entry.filename)) for entry in files))
        raise SeveralPartsError(
            f"{name} holds {len(files):,} data files, such as {quoted(files[0].filename)} and "
            f"{quoted(files[1].filename)}. Say which to read, as in read: {{member: {quoted(kinds[0])}}}.",
            [Offer("member", kind) for kind in kinds],
        )
    return files
