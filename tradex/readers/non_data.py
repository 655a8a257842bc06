"""Rows among the data that are not data: empty rows, repeated headers, units, totals and notes."""

import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tradex.columnar.arrays import Mask, is_true, scalar, texts_of
from tradex.errors import DataError
from tradex.plurals import counted
from tradex.readers.formats.base import Batch, Format
from tradex.readers.headers import fold, is_rule, is_value
from tradex.readers.problems import ReadAgain, quoted
from tradex.readers.ranges import NeedsWholeFile
from tradex.readers.totals.labels import ends_in_margin, may_have_totals
from tradex.readers.totals.verdicts import TotalRow, Verdict, find_totals
from tradex.readers.values import cells

_NOTE = re.compile(
    r"(sources?|notes?|fuente|fonte|notas?|quelle) ?:|(report )?(generated|exported|printed|created)[ :]|"
    r"[-*=#<\[ ]*end of |page \d|\(?\d+ (rows?|records?)\b|(total )?(rows|records) ?:|```|# |\*+ |©|copyright |"
    r"disclaimer|data (as of|from)|as of |"
    r"no (transactions|records|results|rows|sales|data) (were )?(found|available|to (show|display))",
    re.IGNORECASE,
)
_DETAIL = re.compile(r"[^\W\d][^\d:]*: |total_", re.IGNORECASE)  # Date range:,March
_UNIT = re.compile(r"[(\[].*[)\]]|[$€£¥%°#]\D{0,4}|[A-Z]{3}|[kcm]?[gml]|pcs|units?|each|count|qty|deg|-|no\.")
_WORD = re.compile(r"[^\W\d]{2,}")
_DOUBTS = {
    Verdict.NO_SUM: "is not the sum of the others",
    Verdict.LONE_SUM: "may be a total, since other rows add up to it",
    Verdict.BALANCE: "may be a balance, which a sum should not count",
}
_FOOTER_ROWS = 30
_MOST_NOTES = 500


def empty_rows(columns: Sequence[pa.Array], rows: int) -> Mask:
    if not all(column.null_count for column in columns):
        return np.zeros(rows, np.bool_)
    empty = np.ones(rows, np.bool_)
    for column in columns:
        empty &= ~cells.present(column)
    return empty


def repeated_headers(columns: Sequence[pa.Array], header: Sequence[str]) -> list[int]:
    """The rows that repeat the header, as joining several exports into one file leaves them."""
    named = [index for index, name in enumerate(header) if name]
    if len(named) < 2:
        return []
    probe = min(named, key=lambda index: columns[index].nbytes)
    # A column of digits cannot hold a word.
    if cells.raw(columns[probe])[1].view(np.uint8).max(initial=0) < max(header[probe].upper().encode()):
        return []
    same = is_true(pc.equal(pc.utf8_lower(columns[probe]), scalar(header[probe].lower())))
    return [
        row
        for row in np.flatnonzero(same).tolist()
        if all(fold(columns[index][row].as_py() or "") == fold(header[index]) for index in named)
    ]


def _reordered_header(columns: Sequence[pa.Array], header: Sequence[str]) -> int | None:
    """The first row that has the header's names in another order, one of them above or below a number or date."""
    named = [index for index, name in enumerate(header) if name]
    names = [header[index].lower() for index in named]
    if len(named) < 2 or any(map(is_value, names)):
        return None
    found = np.ones(len(columns[0]), np.bool_)
    for index in sorted(named, key=lambda index: columns[index].nbytes):
        has_letters = cells.raw(columns[index])[1].view(np.uint8).max(initial=0) >= ord("A")
        found &= has_letters and is_true(pc.is_in(pc.utf8_lower(columns[index]), texts_of(names)))
        if not found.any():
            return None
    for row in np.flatnonzero(found)[:_MOST_NOTES].tolist():
        own = [columns[index][row].as_py().lower() for index in named]
        near = (cell for column in columns for cell in column[max(row - 1, 0) : row + 2].drop_null().to_pylist())
        if own != names and sorted(own) == sorted(names) and any(map(is_value, near)):
            return int(row)
    return None


def _has_units_row(columns: Sequence[pa.Array]) -> bool:
    """Whether the first row only gives the units of the numbers below it."""
    if not columns or len(columns[0]) < 2 or is_value(columns[0][0].as_py() or ""):
        return False
    filled = ((text, column) for column in columns if (text := column[0].as_py()))
    found = [
        bool(_UNIT.fullmatch(text)) and all(map(is_value, column[1:4].drop_null().to_pylist()))
        for text, column in filled
    ]
    return bool(found) and all(found)


def _lone_rows(columns: Sequence[pa.Array]) -> list[int]:
    """The last few hundred of the rows that have a first cell and no other."""
    if len(columns) < 2 or not all(column.null_count for column in columns[1:]):
        return []
    return np.flatnonzero(empty_rows(columns[1:], len(columns[0])) & cells.present(columns[0]))[-_MOST_NOTES:].tolist()


def _notes(columns: Sequence[pa.Array], batch: Batch, skipped: Mask, titles: Collection[str]) -> dict[int, str]:
    """By row: notes and repeated titles anywhere, and at the end of the file any prose and what follows it."""
    live = np.flatnonzero(~skipped)
    if len(columns) < 2 or not len(live):
        return {}
    is_strict = len(columns) > 3 or is_value(columns[0][int(live[0])].as_py() or "")
    lone = {row: columns[0][row].as_py() for row in _lone_rows(columns) if not skipped[row]}
    odd = {row: text for row, text in lone.items() if is_strict or row in batch.broken}
    found = {row: text for row, text in odd.items() if _NOTE.match(text) or text in titles}
    closing: dict[int, str] = {}
    for row in live[: -_FOOTER_ROWS - 1 : -1].tolist() if batch.last else ():
        label = columns[0][row].as_py() or ""
        is_pair = is_strict and sum(column[row].is_valid for column in columns) == 2 < len(columns)
        if is_pair and row in batch.broken:
            label = f"{label} {columns[1][row].as_py()}"  # 2,record(s) downloaded
        is_detail = is_pair and row in batch.broken and _DETAIL.match(label)
        is_note = is_detail or (_NOTE.match(f"{label} ") and (row in lone or is_pair))
        if not is_note and (row not in odd or is_value(label)):
            break
        closing[row] = label
        # Directly above a note, a line of one field is more of the footer.
        is_footer = row in batch.broken and row + 1 in found and len(columns) > 2 and not any(map(str.isdigit, label))
        if is_note or is_footer or len(_WORD.findall(label)) >= 5:
            found |= closing
    return found


class RowSorter:
    """Tells the rows of a table that are not data. What it learns is kept when the file is read again."""

    def __init__(self, source: Format) -> None:
        self._source = source
        self._totals: dict[int, TotalRow] | None = {} if source.file.hints.totals == "keep" else None

    def needs_text(self, columns: Sequence[pa.Array], parsed: Collection[int]) -> bool:
        """Whether a batch that the parser has typed could hold such rows, which only their text shows."""
        if _lone_rows(columns) or not all(any(columns[index][row].is_valid for index in parsed) for row in (0, -1)):
            return True
        return may_have_totals(columns) if self._totals is None else bool(self._totals)

    def left_out(self, batch: Batch, columns: Sequence[pa.Array], first_row: int, warnings: list[str]) -> Mask:
        if not self._source.above:
            return np.zeros(batch.rows, np.bool_)
        # A repeated header would have stopped the parser, and `needs_text` has looked at both ends.
        if batch.parsed:
            return empty_rows(columns, batch.rows)
        said = len(warnings)
        skipped = self._plainly_not_data(batch, columns, first_row, warnings)
        span = self._source.file.span
        if (row := _reordered_header(columns, self._source.names)) is not None:
            if span:
                raise NeedsWholeFile
            raise DataError(
                f"{self._source.name}, {self._source.place(first_row + row).where}: the header comes again, with its "
                "columns in another order. Nothing was published. Start a new file at that line."
            )
        # Totals add up the rows of other ranges, and units stand only below the header.
        if span and (may_have_totals(columns) or (span.start and len(warnings) > said)):
            raise NeedsWholeFile
        if self._totals is None and may_have_totals(columns):
            self._totals = find_totals(self._all_batches(), self._source.names, ends_in_margin(columns))
            if first_row and any(row < first_row for row in self._totals):
                raise ReadAgain
        for row, total in (self._totals or {}).items():
            if first_row <= row < first_row + batch.rows:
                skipped[row - first_row] = total.is_left_out
        return skipped

    def warnings(self) -> Iterator[str]:
        name, totals = self._source.name, (self._totals or {}).values()
        labels = [total.label for total in totals if total.verdict is Verdict.TOTAL]
        if labels and self._source.file.hints.totals != "drop":
            shown = ", ".join(map(self._shown, list(dict.fromkeys(labels))[:4]))
            yield (
                f"{name}: left out {counted(len(labels), 'row')} of totals or balances: {shown}. "
                "If such rows are data, set read: {totals: keep}. To leave them out unsaid, set it to drop."
            )
        if headings := [total.label for total in totals if total.verdict is Verdict.HEADING]:
            yield (
                f"{name}: left out {counted(len(headings), 'heading')}, from {self._shown(headings[0])}. To tell "
                "the rows under them apart, export the report with a column for that."
            )
        for total in totals:
            if total.multiple:
                yield (
                    f"{name}: the rows above the closing row {self._shown(total.label)} add up to {total.multiple} "
                    "times as much. Some may be subtotals, and sums over them too high. Export it without subtotals."
                )
            elif not total.is_left_out:
                yield (
                    f"{name}: the row {self._shown(total.label)} {_DOUBTS[total.verdict]}, and was kept. "
                    "If these files have no totals, set read: {totals: keep}."
                )

    def _shown(self, label: str) -> str:
        return quoted(label) if label and not self._source.file.is_private else "(no label)"

    def _all_batches(self) -> Iterator[tuple[Sequence[pa.Array], Mask]]:
        first_row = 0
        for batch in self._source.batches():
            if batch.rows:
                columns = [cells.tidy(column) for column in batch.columns]
                yield columns, self._plainly_not_data(batch, columns, first_row, [])
            first_row += batch.rows

    def _plainly_not_data(self, batch: Batch, columns: Sequence[pa.Array], first_row: int, warnings: list[str]) -> Mask:
        name, skipped = self._source.name, empty_rows(columns, batch.rows)
        skipped[repeated_headers(columns, self._source.names)] = True
        for row in {0, batch.rows - 1}:
            if not (columns[0][row].as_py() or "")[:1].isalnum():
                skipped[row] |= is_rule([column[row].as_py() for column in columns])
        if not first_row and 0 not in batch.broken and _has_units_row(columns):
            skipped[0] = True
            warnings.append(f"{name}: the row of units below the header was left out.")
        if notes := _notes(columns, batch, skipped, {row[0] for row in self._source.above[:-1] if row}):
            skipped[list(notes)] = True
            warnings.append(
                f"{name}: left out {counted(len(notes), 'row')} of notes, from {self._shown(notes[min(notes)])}."
            )
        return skipped
