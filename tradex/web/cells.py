"""A page of rows as the cells of a table: numbers rounded for reading, and what changed marked."""

import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa
from msgspec import Struct

from tradex.columnar.times import integers
from tradex.columnar.zones import from_wall, without_zone
from tradex.queries.changes import ADDED, CHANGE, REVISED
from tradex.readers.series import vocabulary
from tradex.readers.values.types import is_moment, is_number
from tradex.web.wording import decimals_for, number
from tradex.writers.rows import Rows
from tradex.writers.text import spelt

_LONGEST_CELL = 300
# Whole numbers that name something, and so take no commas.
_LABEL = re.compile(r"(.* )?(no|nr|num|number|key|year|zip|postcode|phone|sku|ean|invoice|account)")
_SERIES_HEADS = {"obs_time": "Date", "series": "Series", "value": "Value"}
_HISTORY_HEADS = {"valid_from": "Known from", "valid_to": "Until"}


class Heading(Struct, frozen=True):
    # The column to sort and filter by.
    column: str
    label: str
    # number, time or text.
    kind: str


class Cell(Struct, frozen=True):
    text: str
    # All its digits, if it was rounded.
    exact: str | None = None
    # In a revised row, what a cell that changed held before.
    was: str | None = None


class CellTable(Struct, frozen=True):
    heads: list[Heading]
    lines: list[tuple[Cell, ...]]
    # In a table of changes: whether each row was added, revised or removed.
    changes: Sequence[str] = ()


def grid(rows: Rows, labels: Mapping[str, str] | None = None) -> CellTable:
    """Times are the project's wall clock."""
    table = rows.table()
    labels = {**(_SERIES_HEADS if rows.is_series else {}), **_HISTORY_HEADS, **(labels or {})}
    heads = [_head(field, labels.get(field.name, field.name)) for field in table.schema]
    return CellTable(heads, list(zip(*map(_cells, table.columns, table.column_names), strict=True)))


def change_grid(rows: Rows) -> CellTable:
    """What `diff` gives, with the old and the new value in one cell, and the columns that changed first."""
    table, labels = rows.table(), _SERIES_HEADS if rows.is_series else {}
    names, kinds = table.column_names, table[CHANGE].to_pylist()
    keys, pairs = names[: names.index(CHANGE)], names[names.index(CHANGE) + 1 :]
    columns = [(_head(table.field(name), labels.get(name, name)), _cells(table[name], name)) for name in keys]
    others = []
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        name = new.removeprefix("new_")
        # As one column, so that both sides are rounded alike.
        both = _cells(pa.chunked_array([*table[old].chunks, *table[new].chunks], table[new].type), name)
        cells = list(map(_changed, kinds, both[: len(kinds)], both[len(kinds) :]))
        others.append((_head(table.field(new), labels.get(name, name)), cells))
    columns += sorted(others, key=lambda column: all(cell.was is None for cell in column[1]))
    return CellTable([head for head, _ in columns], list(zip(*(cells for _, cells in columns), strict=True)), kinds)


def _changed(kind: str, old: Cell, new: Cell) -> Cell:
    if kind != REVISED or old == new:
        return new if kind == ADDED else old
    if old.text == new.text:
        return Cell(new.exact or new.text, was=old.exact or old.text)
    return Cell(new.text, new.exact, old.text)


def _head(field: pa.Field, label: str) -> Heading:
    return Heading(
        field.name, label, "number" if is_number(field.type) else "time" if is_moment(field.type) else "text"
    )


def _cells(column: pa.ChunkedArray, name: str) -> list[Cell]:
    texts: list[str] = [text or "" for text in spelt(pa.table([column], [name]), False)[0].to_pylist()]
    if is_number(column.type):
        is_label = vocabulary.names_id(name) or vocabulary.names_year(name) or _LABEL.fullmatch(vocabulary.words(name))
        values = column.to_pylist()
        is_whole = all(value is None or (math.isfinite(value) and value == int(value)) for value in values)
        return list(map(Cell, texts)) if is_label and is_whole else _numbers(values, texts, column.type)
    if pa.types.is_timestamp(column.type):
        are_dates = all(text[10:19] in ("", "T00:00:00") for text in texts)
        short = [text[: 10 if are_dates else 19].replace("T", " ") for text in texts]
        if not are_dates:
            twice = zip(short, texts, _came_twice(column), strict=True)
            short = [f"{cut} {text[-6:]}" if is_so else cut for cut, text, is_so in twice]
        return [Cell(cut, text if "." in text else None) for cut, text in zip(short, texts, strict=True)]
    return [Cell(text) if len(text) <= _LONGEST_CELL else Cell(f"{text[:_LONGEST_CELL]}…", text) for text in texts]


def _came_twice(times: pa.ChunkedArray) -> list[bool]:
    """Whether each is in an hour that the clocks repeated, so that only its offset tells which it is."""
    walls, zone = integers(without_zone(times).fill_null(0)), times.type.tz or "UTC"
    return (from_wall(walls, zone) != from_wall(walls, zone, second_turn=True)).tolist()


def _numbers(values: list[Any], texts: list[str], kind: pa.DataType) -> list[Cell]:
    """With the same decimals, so that they line up."""
    finite = [value for value in values if value and math.isfinite(value)]
    places = max((decimals_for(value) for value in finite if abs(value) >= 0.001), default=0)
    if pa.types.is_decimal(kind):
        places = kind.scale if kind.scale <= 4 else places
    elif finite:
        places = min(places, decimals_for(sorted(map(abs, finite))[len(finite) // 2], at_most=True))

    def cell(value: Any, text: str) -> Cell:
        if value is None or not math.isfinite(value):
            return Cell(text)
        is_out_of_line = 0 < abs(value) < 10**-places or (isinstance(value, float) and abs(value) >= 1e18)
        shown = f"{value:,}" if isinstance(value, int) else number(value) if is_out_of_line else f"{value:z,.{places}f}"
        return Cell(shown, None if Decimal(shown.replace(",", "")) == Decimal(text) else text)

    return list(map(cell, values, texts))
