"""Rows as a file: CSV, JSON, Parquet or a workbook."""

import os
from collections.abc import Callable, Iterable
from datetime import date, datetime, time
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tradex.columnar import parquet
from tradex.columnar.frames import within_calendar
from tradex.errors import ConfigError, DataError
from tradex.queries.rows import Rows
from tradex.queries.text import csv_blocks, holds_dates, json_blocks

_SHEET_ROWS = 1_048_575
_CELL_CHARACTERS = 32_767
_EXACT_IN_A_SHEET = 10**15
_FIRST_YEAR_IN_A_SHEET = 1900


def export(rows: Rows, path: Path) -> None:
    """Write rows in the format that the path ends in. The file appears whole or not at all."""
    writer = _WRITERS.get(path.suffix.lower().removeprefix("."))
    if writer is None:
        raise ConfigError(f'"{path.name}" must end in .csv, .json, .parquet or .xlsx.')
    if not path.parent.is_dir():
        raise ConfigError(f'There is no folder "{path.parent}" to write {path.name} in.')
    if path.is_dir():
        raise ConfigError(f'"{path}" is a folder. Give the name of a file.')
    temporary = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        writer(rows, temporary)
        temporary.replace(path)
    except PermissionError:
        raise ConfigError(f'"{path}" may not be written. Close it if it is open, or choose another place.') from None
    finally:
        temporary.unlink(missing_ok=True)


def _write_text(blocks: Callable[[Rows], Iterable[bytes]], rows: Rows, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(blocks(rows))


def _write_workbook(rows: Rows, path: Path) -> None:
    import xlsxwriter

    settings = {
        "constant_memory": True,
        "strings_to_formulas": False,
        "strings_to_urls": False,
        "nan_inf_to_errors": True,
    }
    with xlsxwriter.Workbook(path, settings) as book:
        sheet, line = book.add_worksheet(), 0
        spellings = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss"}
        formats = {kind: book.add_format({"num_format": spelling}) for kind, spelling in spellings.items()}
        sheet.set_column(0, max(len(rows.schema) - 1, 0), 20)
        sheet.freeze_panes(1, 0)
        for place, name in enumerate(rows.schema.names):
            sheet.write_string(0, place, name)
        for piece in rows.pieces:
            if line + piece.num_rows > _SHEET_ROWS:
                raise DataError(f"A sheet holds {_SHEET_ROWS:,} rows, and there are more. Use .csv or .parquet.")
            for values in zip(*(column.to_pylist() for column in _wall_clock(piece, rows.is_series)), strict=True):
                line += 1
                for place, value in enumerate(values):
                    _write_cell(sheet, line, place, value, formats)


def _wall_clock(table: pa.Table, is_series: bool) -> list[pa.ChunkedArray]:
    """The columns with local times, since a sheet has no time zones."""
    columns = [within_calendar(pc.local_timestamp(c)) if pa.types.is_timestamp(c.type) else c for c in table.columns]
    if is_series and table.num_rows and pc.all(holds_dates(table)).as_py():
        columns[0] = columns[0].cast(pa.date32())
    return columns


def _write_cell(sheet: Any, line: int, place: int, value: Any, formats: dict[type, Any]) -> None:
    is_too_long = isinstance(value, int) and abs(value) >= _EXACT_IN_A_SHEET
    is_too_old = isinstance(value, date) and value.year < _FIRST_YEAR_IN_A_SHEET
    if isinstance(value, str | list | dict | bytes) or is_too_long or is_too_old:
        if len(text := str(value)) > _CELL_CHARACTERS:
            raise DataError(f"A cell holds {_CELL_CHARACTERS:,} characters, and row {line} has more. Use .csv.")
        # Always as a string, so that text which starts like a formula stays text.
        sheet.write_string(line, place, text)
    elif value is not None:
        sheet.write(line, place, value, formats.get(type(value)))


_WRITERS: dict[str, Callable[[Rows, Path], object]] = {
    "csv": partial(_write_text, csv_blocks),
    "json": partial(_write_text, json_blocks),
    "parquet": lambda rows, path: parquet.write_stream(path, rows.pieces, rows.schema),
    "xlsx": _write_workbook,
}
