"""Rows among the data that are not data: empty rows, repeated headers, totals and closing notes."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tradex.columnar.arrays import is_true, scalar, texts_of, to_arrow
from tradex.readers.headers import fold, is_value
from tradex.readers.values import cells
from tradex.readers.values.cells import Mask
from tradex.readers.values.numbers import read_numbers

_TOTAL = re.compile(
    r"(grand |sub-?)?(totals?|totales|totale|totaal|sum|summe|gesamt|gesamtsumme|suma|soma)"
    r"( general| geral| result)?( ?\(.*\))? ?:?",
    re.IGNORECASE,
)
_NOTE = re.compile(
    r"(sources?|notes?|fuente|fonte|notas?|quelle) ?:|(report )?(generated|exported|printed|created)[ :]|"
    r"end of |page \d|\(?\d+ (rows?|records?)\b|(total )?(rows|records) ?:|```|# |\*+ |©|copyright ",
    re.IGNORECASE,
)
_UNIT = re.compile(r"[(\[].*[)\]]|[$€£¥%°#]\D{0,4}|[A-Z]{3}|[kcm]?[gml]|pcs|units?|each|count|qty|deg|-|no\.")
_FOOTER_ROWS = 12


def empty_rows(columns: Sequence[pa.Array], rows: int) -> Mask:
    if not all(column.null_count for column in columns):
        return np.zeros(rows, np.bool_)
    empty = np.ones(rows, np.bool_)
    for column in columns:
        empty &= ~cells.present(column)
    return empty


def may_be_at_an_end(columns: Sequence[pa.Array], parsed: Collection[int]) -> bool:
    """Whether the first row could be one of units, or the last a total or a note, which only text can tell."""
    if not all(any(columns[index][row].is_valid for index in parsed) for row in (0, -1)):
        return True
    last_texts = (column[-1].as_py() or "" for index, column in enumerate(columns) if index not in parsed)
    return any(map(_TOTAL.fullmatch, last_texts))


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


def has_units_row(columns: Sequence[pa.Array]) -> bool:
    """Whether the first row only gives the units of the numbers below it."""
    if not columns or len(columns[0]) < 2 or is_value(columns[0][0].as_py() or ""):
        return False
    filled = ((text, column) for column in columns if (text := column[0].as_py()))
    found = [
        bool(_UNIT.fullmatch(text)) and all(map(is_value, column[1:4].drop_null().to_pylist()))
        for text, column in filled
    ]
    return bool(found) and all(found)


def footer(columns: Sequence[pa.Array], skipped: Mask) -> dict[int, str]:
    """The totals and notes that end a table, by row, each with its label."""
    found: dict[int, str] = {}
    rows = np.flatnonzero(~skipped)
    for position in range(len(rows) - 1, max(len(rows) - 1 - _FOOTER_ROWS, -1), -1):
        row = int(rows[position])
        filled = {index: text for index, column in enumerate(columns) if (text := column[row].as_py())}
        label = next(iter(filled.values()), "")
        is_note = len(columns) > 1 and list(filled) == [0] and _NOTE.match(label)
        if not (is_note or _is_total(columns, filled, rows[:position])):
            break
        found[row] = label
    return found


def _is_total(columns: Sequence[pa.Array], filled: dict[int, str], above: cells.Integers) -> bool:
    """Whether a row is a total. Its blanks or its sums tell it from a thing that is named Total."""
    labels = [index for index, text in filled.items() if not is_value(text)]
    if len(labels) != 1 or len(filled) < 2 or not len(above) or not _TOTAL.fullmatch(filled[labels[0]]):
        return False
    body = [column.take(to_arrow(above)) for column in columns]
    if is_value(body[labels[0]][0].as_py() or ""):
        return True
    if len(above) > 2 and sum(not column.null_count for i, column in enumerate(body) if i not in filled) > 1:
        return True
    for index in filled.keys() - labels:
        for plain in read_numbers(pa.concat_arrays([body[index], texts_of([filled[index]])])).by_mark.values():
            values = plain.cast(pa.float64())
            total, parts = values[-1].as_py(), pc.sum(values[:-1]).as_py()
            if total and parts and abs(total - parts) <= 0.011 + abs(total) * 1e-9:
                return True
    return False
