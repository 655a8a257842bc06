"""The cells of a series file, less the metadata above them and the notes below."""

import re
from functools import partial
from itertools import takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from tradex.columnar.arrays import Mask, chain, plain, whole
from tradex.config.datasets import Dataset
from tradex.readers import non_data
from tradex.readers.formats.base import HEAD_ROWS, DataFile, Format, Rows
from tradex.readers.formats.registry import open_file
from tradex.readers.headers import day_of, is_number
from tradex.readers.problems import quoted
from tradex.readers.series import lookalikes, vocabulary
from tradex.readers.series.headers import find_series_header, is_meant_as_time, period_columns
from tradex.readers.series.layout import MISSING_MARKS, Layout, Sheet, may_be_time, sheet_of
from tradex.readers.series.split_periods import joined_header
from tradex.readers.series.vintages import HEADERS
from tradex.readers.streams import Bytes, check_whole
from tradex.readers.totals.labels import is_total_label
from tradex.readers.values import cells
from tradex.readers.values.days import read_day


class Body(Struct, frozen=True):
    """Everything below the header. Rows that are not data are blank, so that the others keep their number."""

    sheet: Sheet
    rows: int
    broken: dict[int, str]
    # Rows between the header and the first observation.
    metadata: list[list[str]]
    # Whether its years were written as 2010-11 is.
    spans_years: bool = False


def open_series(path: Path, name: str, dataset: Dataset, timezone: str, guessed_encoding: str | None = None) -> Format:
    check_whole(name, path.stat().st_size)
    header = partial(find_series_header, name=name, expected=[dataset.time] if dataset.time else [])
    file = DataFile(Bytes(path, name), dataset.read, timezone, header, _has_observations, vocabulary.names_time)
    file.guess.name = guessed_encoding
    return open_file(file)


def _has_observations(rows: Rows) -> bool:
    """Whether a table has periods in its header, or a row with a time and a number."""
    for row in rows[1:]:
        times = [index for index, cell in enumerate(row[:64]) if day_of(cell)]
        if times and any(
            is_number(cell) and (cell.isdecimal() or not any(read_day(cell)))
            for index, cell in enumerate(row)
            if index != times[0]
        ):
            return True
    return bool(period_columns(rows[0]))


def read_body(source: Format, dataset: Dataset, only_start: bool = False) -> Body:
    batches = [batch for batch in source.all_batches(1 if only_start else None) if batch.rows]
    rows, broken = 0, {}
    for batch in batches:
        broken.update({rows + row: reason for row, reason in batch.broken.items()})
        rows += batch.rows
    columns = [_joined([batch.columns[index] for batch in batches]) for index in range(len(source.names))]
    names = [" ".join(name.split()) for name in source.names]
    if rows and source.above[1:] and (joined := joined_header(source.name, source.above[-2], names, _row(columns, 0))):
        names = joined[0]
        source.warnings += joined[1]
    if respelt := None if source.file.hints.date_format else lookalikes.as_first_years(names, columns):
        names, columns = respelt
        source.warnings.append(f"{source.name}: {lookalikes.SPAN_WARNING}")
    columns[:1] = map(lookalikes.with_octobers, columns[:1])
    for index, name in enumerate(() if source.file.hints.date_format else names):
        periods = lookalikes.as_weeks_or_quarters(name, columns[index])
        if periods is not None and may_be_time(sheet_of(source.name, names, columns), index, dataset):
            columns[index] = periods
            if vocabulary.names_epi_week(name):
                source.warnings.append(f'{source.name}, column "{name}": {lookalikes.EPI_WARNING}')
    metadata = _metadata(columns, rows) if source.above else []
    if dataset.vintage not in (None, HEADERS) and not dataset.time:
        while metadata and len(metadata) - 1 not in broken and _is_blank_series(names, metadata[-1]):
            metadata.pop()
    if source.above:
        skipped = non_data.empty_rows(columns, rows)
        skipped[: len(metadata)] = True
        skipped[non_data.repeated_headers(columns, source.names)] = True
        columns = [cells.blank_out(column, skipped) for column in columns]
        broken = {row: reason for row, reason in broken.items() if not skipped[row]}
    columns = [cells.without_marks(column, source.file.hints.missing) for column in columns]
    if metadata and not any(metadata[-1][1:]) and vocabulary.names_time(metadata[-1][0]):
        names[0] = metadata[-1][0]
    return Body(sheet_of(source.name, names, columns), rows, broken, metadata, bool(respelt))


def _joined(parts: list[pa.Array]) -> pa.Array:
    if not parts:
        return pa.nulls(0, pa.string())
    if len({part.type for part in parts}) > 1:
        parts = [cells.as_text(part) for part in parts]
    column = whole(chain(parts))
    if pa.types.is_dictionary(column.type):
        words = column.dictionary.slice(0, 24).to_pylist()
        # Labels stay as they are, which is quick. Times and numbers are read from plain text.
        if not any(
            not word or word.casefold() in MISSING_MARKS or not word[0].isalpha() or day_of(word) for word in words
        ):
            return column
        column = column.dictionary_decode()
    return cells.tidy(column) if pa.types.is_string(column.type) else column


def _metadata(columns: list[pa.Array], rows: int) -> list[list[str]]:
    """The rows above the first observation."""
    first = [cell or "" for cell in columns[0].slice(0, HEAD_ROWS).to_pylist()] if rows else []
    start = next((row for row, cell in enumerate(first) if is_meant_as_time(cell)), len(first))
    timed = [bool(day_of(cell)) for cell in first[start : start + 4] if cell]
    if not timed or sum(timed) * 2 < len(timed):
        return _wordy_rows(columns, rows)
    above = [_row(columns, row) for row in range(start)]
    has_words = any(cell and not is_number(cell) for row in above for cell in row[1:])
    # A row of figures with a spoilt date is a bad row, and not metadata.
    while above and any(map(is_number, above[-1][1:])):
        if has_words and above[-1][0] and not re.search(r"\d{4}", above[-1][0]):
            break
        if _holds_codes(above[-1]):
            break
        above.pop()
    return above


def _is_blank_series(names: list[str], row: list[str]) -> bool:
    """Where periods run across, a first series with no values has no digits, and its blanks still withdraw."""
    # D and T may head the times, and are likelier to be codes.
    is_header = vocabulary.names_unit(row[0]) or (len(row[0]) > 1 and vocabulary.names_time(row[0]))
    if is_header or not (periods := period_columns(names)):
        return False
    values = {row[index].casefold() for index in periods}
    # The heading of a section fills one label, and has no marks.
    return values <= {"", *MISSING_MARKS} and (any(values) or all(row[: periods[0]]) or not any(row))


def _holds_codes(row: list[str]) -> bool:
    """Whether it is a word and then a digit for each series, such as how to transform it."""
    is_word = row[0].rstrip(":").isalpha() and row[0].casefold() not in (*MISSING_MARKS, "total")
    return is_word and len(row) > 2 and all(re.fullmatch(r"[0-9](\.0)?", cell) for cell in row[1:])


def _wordy_rows(columns: list[pa.Array], rows: int) -> list[list[str]]:
    """Where times do not run down the first column: units, or the rest of a header with no data below."""
    start = [_row(columns, row) for row in range(min(rows, 4))]
    wordy = list(takewhile(lambda row: not any(map(_has_digit, row)), start))
    if len(wordy) < len(start):
        return wordy
    return wordy if rows < 4 and wordy and vocabulary.names_time("".join(wordy[-1])) else []


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _row(columns: list[pa.Array], row: int) -> list[str]:
    return [column[row].as_py() or "" for column in columns]


def closing_notes(body: Body, layout: Layout, filled: Mask) -> Mask:
    """Where periods run across: the rows of a legend, which follow an empty row and have one phrase for values."""
    notes = np.zeros(body.rows, np.bool_)
    if layout.time is None and filled.any() and (end := body.rows - int(filled[::-1].argmax())) < body.rows:
        below = [column[end:] for column in body.sheet.columns]
        notes[end:] = np.logical_or.accumulate(non_data.empty_rows(below, body.rows - end))
        for index in layout.values:
            spoilt_value = r"\d|^[#=]" if index == layout.values[0] else "."
            notes[end:] &= ~cells.matches(cells.as_text(plain(below[index])), spoilt_value)
    return notes


def deleted_rows(sheet: Sheet) -> Mask:
    """The rows that SDMX-CSV marks with the action D."""
    if not {"STRUCTURE", "ACTION"} <= set(sheet.names):
        return np.zeros(1, np.bool_)
    return cells.is_one_of(cells.as_text(plain(sheet.columns[sheet.names.index("ACTION")])), ["d"])


def find_faults(
    body: Body, layout: Layout, timed: Mask, filled: Mask
) -> tuple[dict[int, tuple[str | None, str]], list[str]]:
    """Of the rows with no time or of the wrong length: those that are bad, and warnings about the rest.

    `filled` says which rows have a number.
    """
    sheet, time = body.sheet, layout.time
    faults: dict[int, tuple[str | None, str]] = {}
    warnings: list[str] = []
    good = timed & filled if time is None else timed.copy()
    good[list(body.broken)] = False
    last = len(good) - 1 - int(good[::-1].argmax()) if good.any() else -1
    odd = np.zeros(body.rows, np.bool_)
    if time is not None and not timed.all():
        odd = ~timed & (filled | cells.present(sheet.columns[time]))
    odd[list(body.broken)] = True
    for row in np.flatnonzero(odd).tolist():
        label = str(sheet.columns[time or 0][row].as_py() or "")
        is_data = filled[row] or (time is not None and is_meant_as_time(label))
        is_closing = row > last >= 0 and not is_meant_as_time(label)
        if time is not None and label and (is_closing or is_total_label(label)):
            if filled[row] and len(warnings) < 4:
                warnings.append(
                    f"{sheet.file}: the {'closing ' * is_closing}row {quoted(label)} has no time, and was left out."
                )
        elif row in body.broken:
            if is_data or (row < last and time is None) or _is_cut_short(sheet, row, time):
                faults[row] = None, body.broken[row]
        elif is_data and time is not None:
            parts = [sheet.columns[index][row].as_py() for index in (*layout.parts, layout.clock) if index is not None]
            shown = " ".join(str(part) for part in (label, *parts) if part)
            reason = f"{quoted(shown)} is not a date or a period" if shown else "it is blank, and the row has values"
            faults[row] = sheet.names[time] or None, reason
    return faults, warnings


def _is_cut_short(sheet: Sheet, row: int, time: int | None) -> bool:
    """Whether a short row starts as the rows above it do, or is no line of cells at all."""
    if not any(column[row].is_valid for column in sheet.columns):
        return True
    first, start = sheet.columns[0], sheet.columns[0][row]
    return bool(time) and start.is_valid and bool(pc.any(pc.equal(first[:row], start)).as_py())
