"""Rows as a file: CSV, JSON, Parquet or a workbook."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from tradex.columnar import parquet
from tradex.errors import ConfigError
from tradex.writers.rows import Rows
from tradex.writers.text import csv_blocks, json_blocks
from tradex.writers.workbooks import write_workbook


def export(rows: Rows, path: Path) -> None:
    """Write rows in the format that the path ends in. The file appears whole or not at all."""
    writer = WRITERS.get(path.suffix.lower().removeprefix("."))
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


WRITERS: dict[str, Callable[[Rows, Path], object]] = {
    "csv": partial(_write_text, csv_blocks),
    "json": partial(_write_text, json_blocks),
    "parquet": lambda rows, path: parquet.write_stream(path, rows.pieces, rows.schema),
    "xlsx": lambda rows, path: write_workbook({"Sheet1": rows}, path),
}
