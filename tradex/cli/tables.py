"""Printing rows and records as a table, CSV or JSON."""

import csv
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from rich.cells import cell_len

from tradex.cli.app import OutputFormat, printable, say
from tradex.plurals import counted
from tradex.queries.documents import as_json, plain
from tradex.readers.values.types import is_number
from tradex.writers.files import export
from tradex.writers.rows import Rows
from tradex.writers.text import csv_blocks, json_blocks, spelt

_TERMINAL_ROWS = 60

# One line of a table, by heading.
TableLine = Mapping[str, str | int | None]


def output_rows(rows: Rows, file: Path | None, style: OutputFormat) -> None:
    """Write the rows to a file, or with no file print them."""
    if file:
        export(rows, file)
        say(f"Wrote {file}.")
        _say_notes(rows)
    else:
        print_rows(rows, style)


def print_rows(rows: Rows, style: OutputFormat) -> None:
    if style == OutputFormat.TABLE:
        print_table(rows, _TERMINAL_ROWS if sys.stdout.isatty() else None)
    else:
        sys.stdout.flush()
        sys.stdout.buffer.writelines(csv_blocks(rows) if style == OutputFormat.CSV else json_blocks(rows))
        sys.stdout.buffer.flush()
    _say_notes(rows)


def _say_notes(rows: Rows) -> None:
    for note in rows.notes:
        say(f"Note: {note}")


def print_table(rows: Rows, limit: int | None) -> None:
    """Print rows in columns. With a limit, only the first and the last, and how many there are."""
    names = rows.schema.names
    kept: list[Sequence[str]] = []
    total = 0
    head = None if limit is None else (limit + 1) // 2
    for piece in rows.pieces:
        total += piece.num_rows
        if limit is not None and piece.num_rows > 2 * limit:
            piece = pa.concat_tables([piece[:limit], piece[-limit:]])
        cells = [[value or "" for value in column.to_pylist()] for column in spelt(piece, rows.is_series).columns]
        kept += zip(*cells, strict=True)
        if limit is not None and head is not None and len(kept) > limit:
            del kept[head : len(kept) - (limit - head)]
    if head is not None and total > len(kept):
        kept.insert(head, ["…"] * len(names))
    print_aligned(names, kept, list(map(is_number, rows.schema.types)))
    if limit is not None:
        print(counted(total, "row") + ("; --format csv prints them all" if total > limit else ""))


def print_aligned(names: Sequence[str], lines: Sequence[Sequence[str]], to_the_right: Sequence[bool] = ()) -> None:
    shown = [[c if c.isprintable() else printable(c).replace("\n", "\\n") for c in line] for line in (names, *lines)]
    widths = [max(map(cell_len, column)) for column in zip(*shown, strict=True)]
    shown.insert(1, ["-" * width for width in widths])
    right = to_the_right or [False] * len(names)
    for line in shown:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        print("  ".join(g + c if r else c + g for c, g, r in zip(line, gaps, right, strict=True)).rstrip())


def print_csv(names: Sequence[str], records: Iterable[Any]) -> None:
    writer = csv.DictWriter(sys.stdout, names, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(plain(record) for record in records)


def tell(line: str = "") -> None:
    print(printable(line))


def print_section(lines: Sequence[TableLine], *, spaced: bool = False) -> None:
    """A table, without the columns that are empty."""
    if lines:
        heads = [head for head in lines[0] if any(line[head] not in (None, "") for line in lines)]
        cells = [[f"{c:,}" if isinstance(c := line[head], int) else c or "" for head in heads] for line in lines]
        print(end="\n" * spaced)
        print_aligned(heads, cells, [any(isinstance(line[head], int) for line in lines) for head in heads])


def print_records(names: Sequence[str], records: Iterable[Any], style: OutputFormat) -> None:
    """Structs or mappings, as JSON or as CSV with these columns."""
    if style == OutputFormat.JSON:
        print(as_json(list(records)))
    else:
        print_csv(names, records)
