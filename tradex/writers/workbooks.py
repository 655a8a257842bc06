"""Rows as the sheets of a workbook."""

from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tradex.columnar.frames import within_calendar
from tradex.columnar.zones import without_zone
from tradex.errors import DataError
from tradex.writers.rows import Rows
from tradex.writers.text import holds_dates

_SHEET_ROWS = 1_048_575
_SHEET_COLUMNS = 16_384
_CELL_CHARACTERS = 32_767
_EXACT_IN_A_SHEET = 10**15
_FIRST_YEAR_IN_A_SHEET = 1900


def write_workbook(sheets: Mapping[str, Rows], path: Path) -> None:
    import xlsxwriter

    settings = {
        "constant_memory": True,
        "strings_to_formulas": False,
        "strings_to_urls": False,
        "nan_inf_to_errors": True,
    }
    try:
        with xlsxwriter.Workbook(path, settings) as book:
            spellings = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss"}
            formats = {kind: book.add_format({"num_format": spelling}) for kind, spelling in spellings.items()}
            for title, rows in sheets.items():
                _write_sheet(book.add_worksheet(title), rows, formats)
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None


def _write_sheet(sheet: Any, rows: Rows, formats: dict[type, Any]) -> None:
    if len(rows.schema) > _SHEET_COLUMNS:
        raise DataError(f"A sheet holds {_SHEET_COLUMNS:,} columns, and there are more. Use .csv or .parquet.")
    sheet.set_column(0, max(len(rows.schema) - 1, 0), 20)
    sheet.freeze_panes(1, 0)
    for place, name in enumerate(rows.schema.names):
        sheet.write_string(0, place, name)
    line = 0
    for piece in rows.pieces:
        if line + piece.num_rows > _SHEET_ROWS:
            raise DataError(f"A sheet holds {_SHEET_ROWS:,} rows, and there are more. Use .csv or .parquet.")
        for values in zip(*(column.to_pylist() for column in _wall_clock(piece, rows.is_series)), strict=True):
            line += 1
            for place, value in enumerate(values):
                _write_cell(sheet, line, place, value, formats)


def _wall_clock(table: pa.Table, is_series: bool) -> list[pa.ChunkedArray]:
    """The columns with local times, since a sheet has no time zones."""
    columns = [within_calendar(without_zone(column)) for column in table.columns]
    if is_series and table.num_rows and pc.all(holds_dates(table)).as_py():
        columns[0] = columns[0].cast(pa.date32())
    return columns


def _write_cell(sheet: Any, line: int, place: int, value: Any, formats: dict[type, Any]) -> None:
    is_too_long = isinstance(value, int | Decimal) and not -_EXACT_IN_A_SHEET < value < _EXACT_IN_A_SHEET
    is_too_old = isinstance(value, date) and value.year < _FIRST_YEAR_IN_A_SHEET
    is_too_late = isinstance(value, datetime) and value.replace(tzinfo=None) > datetime.max.replace(microsecond=0)
    if isinstance(value, str | list | dict | bytes) or is_too_long or is_too_old or is_too_late:
        if len(text := str(value)) > _CELL_CHARACTERS:
            raise DataError(f"A cell holds {_CELL_CHARACTERS:,} characters, and row {line} has more. Use .csv.")
        # Always as a string, so that text which starts like a formula stays text.
        sheet.write_string(line, place, text)
    elif isinstance(value, datetime) and value.date() == date(1900, 1, 1):
        # The library would take it for a time with no date.
        sheet.write_number(line, place, 1 + (value - datetime(1900, 1, 1)) / timedelta(days=1), formats[datetime])
    elif value is not None:
        sheet.write(line, place, value, formats.get(type(value)))
