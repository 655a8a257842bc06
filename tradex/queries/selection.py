"""Searching, filtering and sorting rows. What a visitor types is compared with values, and never run."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from tradex.columnar.arrays import Mask, is_text, is_true, keep, null, scalar, to_arrow, value_type
from tradex.columnar.zones import without_zone
from tradex.errors import ConfigError, suggest
from tradex.readers.values.types import is_moment, is_number
from tradex.writers.rows import Rows
from tradex.writers.text import spelt

Item = TypeVar("Item")

# What a filter can ask of a column, and how to say it.
TESTS = {"is": "is", "not": "is not", "has": "contains", "min": "is at least", "max": "is at most"}
# With `is` or `not`, it stands for no value.
BLANK = "(blank)"
_NUMBER = re.compile(
    r"[-+]?(\d{1,3}(,\d{3}){1,12}|\d{1,38})?(\.\d{1,38})?(?<=\d)([eE][-+]?([012]?\d?\d|30\d))?", re.ASCII
)
_PERIOD = re.compile(r"\d{4}(-\d\d(-\d\d([ T]\d\d(:\d\d(:\d\d)?)?)?)?)?", re.ASCII)
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
# A date as the page spells it, such as 26 Sep 2022, or a month.
_SPELT_DATE = re.compile(rf"(?:(\d\d?) )?({'|'.join(f'{m}|{m[:3]}' for m in _MONTHS)}) (\d{{4}})\b", re.I | re.ASCII)
_MOST_WORDS = 12
_EXACT = Context(prec=160)
# Past any integer or decimal.
_BEYOND = Decimal(10**38)


class SelectionError(ConfigError):
    """What was asked of one column cannot be done."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


class Filter(Struct, frozen=True):
    column: str
    test: str
    value: str


class Selection(Struct, frozen=True):
    # Each must be somewhere in a row, in any case.
    words: tuple[str, ...] = ()
    filters: tuple[Filter, ...] = ()
    sort: str | None = None
    descending: bool = False
    # A column that the words are not looked for in.
    unsearched: str | None = None

    @property
    def narrows(self) -> bool:
        return bool(self.words or self.filters)

    def require_columns(self, names: Sequence[str]) -> None:
        for column in (*(one.column for one in self.filters), self.sort):
            if column is not None and column not in names:
                raise SelectionError(f'This table has no column "{column}".{suggest(column, names)}', column)


EVERYTHING = Selection()


def words_of(text: str) -> tuple[str, ...]:
    """A date with a month's name counts as one word."""
    spaced = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return tuple(found[0] for found in re.finditer(rf"(?i:{_SPELT_DATE.pattern})|\S+", spaced))[:_MOST_WORDS]


def _in_digits(text: str) -> str:
    if not (found := _SPELT_DATE.fullmatch(text)):
        return text
    month = [name[:3] for name in _MONTHS].index(found[2][:3].lower()) + 1
    return f"{found[3]}-{month:02}" + (f"-{int(found[1]):02}" if found[1] else "")


def matching(rows: Rows, selection: Selection) -> Rows:
    """The rows that pass, in their own order, a piece at a time."""
    selection.require_columns(rows.schema.names)
    if not selection.narrows:
        return rows
    return replace(rows, pieces=(keep(piece, _passes(piece, selection)) for piece in rows.pieces))


def first_sorted(table: pa.Table, selection: Selection, count: int) -> pa.Table:
    """The first rows in the selection's order. Blanks come last, and equal rows keep their order."""
    if not table.num_rows or selection.sort is None:
        return table[:count]
    # By the instant, since a wall clock would shuffle the two turns of a repeated hour.
    key = table[selection.sort].cast(value_type(table[selection.sort].type))
    if pa.types.is_floating(key.type):
        key = pc.if_else(pc.is_nan(key), null(key.type), key)
    elif not (is_number(key.type) or is_moment(key.type)):
        key = pc.utf8_lower(_as_text(key))
    keys = pa.table([key, to_arrow(np.arange(table.num_rows))], ["key", "place"]).combine_chunks()
    order = [("key", "descending" if selection.descending else "ascending"), ("place", "ascending")]
    is_few = count * 20 < table.num_rows
    return table.take(pc.select_k_unstable(keys, count, order) if is_few else pc.sort_indices(keys, order[:1])[:count])


def chosen(items: Sequence[Item], columns: Mapping[str, Callable[[Item], Any]], selection: Selection) -> list[Item]:
    """The same for a list. `columns` gives each item's cells."""
    selection.require_columns(list(columns))
    if not items or selection == EVERYTHING:
        return list(items)
    table = pa.table({name: [cell(item) for item in items] for name, cell in columns.items()})
    table = table.append_column("", to_arrow(np.arange(len(items)))).filter(to_arrow(_passes(table, selection)))
    return [items[place] for place in first_sorted(table, selection, len(items))[""].to_pylist()]


def _passes(table: pa.Table, selection: Selection) -> Mask:
    passes = np.ones(table.num_rows, np.bool_)
    for name, test in dict.fromkeys((one.column, one.test) for one in selection.filters):
        column = _plain(table[name])
        met = [_meets(column, one) for one in selection.filters if (one.column, one.test) == (name, test)]
        # A cell cannot be two values at once, so several `is` of one column mean any of them.
        passes &= np.any(met, axis=0) if test == "is" else np.all(met, axis=0)
    texts: dict[int, pa.ChunkedArray] = {}
    for word in selection.words if passes.any() else ():
        found = np.zeros(table.num_rows, np.bool_)
        for place, spelling in _places_for(word, table.schema):
            if table.column_names[place] == selection.unsearched:
                continue
            if place not in texts:
                texts[place] = _as_text(_plain(table[place]))
            found |= _contains(texts[place], spelling)
            if pa.types.is_floating(table[place].type):
                found |= _rounds_to(table[place], spelling)
        passes &= found
    return passes


def _places_for(word: str, schema: pa.Schema) -> Iterator[tuple[int, str]]:
    """The columns that could hold a word, and how they would spell it. Turning numbers into text is the slow part."""
    for place, kind in enumerate(map(value_type, schema.types)):
        if is_number(kind):
            # A code such as 12E45 is no number as the page spells one, with a sign in its exponent.
            if _NUMBER.fullmatch(word) and not re.search(r"[eE]\d", word):
                # A decimal that the page shows as 1e-8 is spelt 0.00000001.
                digits = word.replace(",", "")
                yield place, f"{Decimal(digits):f}" if "e" in word.lower() and pa.types.is_decimal(kind) else digits
        elif not is_moment(kind):
            yield place, word
        elif re.fullmatch(r"[\d:-]+", digits := _in_digits(word)):
            yield place, digits


def _contains(texts: pa.ChunkedArray, word: str) -> Mask:
    return is_true(pc.match_substring(texts, word, ignore_case=word.lower() != word.upper()))


def _rounds_to(floats: pa.ChunkedArray, number: str) -> Mask:
    """The page shows 1234.5 as 1,234.50, and 7.66666 as 7.6667. It never rounds to fewer than two places."""
    # With an exponent, it shows four digits.
    places = 3 - Decimal(number).adjusted() if "e" in number.lower() else max(len(number.partition(".")[2]), 2)
    distances = pc.abs(pc.subtract(floats.cast(pa.float64()), scalar(float(number))))
    return is_true(pc.less_equal(distances, scalar(float(f"5e{-places - 1}"))))


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without a dictionary, and with times as a wall clock shows them."""
    return without_zone(column.cast(value_type(column.type)))


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("s"), safe=False).cast(pa.string())
    return column if is_text(column.type) else spelt(pa.table([column], ["cell"]), False)["cell"]


def _meets(column: pa.ChunkedArray, wanted: Filter) -> Mask:
    text = wanted.value.strip()
    if wanted.test == "not":
        return ~_meets(column, replace(wanted, test="is"))
    if wanted.test == "has":
        return _contains(_as_text(column), text)
    if wanted.test == "is" and text == BLANK:
        return is_true(column.is_null(nan_is_null=True))
    if is_number(column.type):
        column, lowest, highest = _number_bounds(column, text, wanted.column)
    elif is_moment(column.type):
        column, lowest, highest = _time_bounds(column, text, wanted.column)
    else:
        column, lowest = pc.utf8_lower(_as_text(column)), pc.utf8_lower(scalar(text))
        highest = lowest
    sides = {"min": [(pc.greater_equal, lowest)], "max": [(pc.less_equal, highest)]}
    tests = sides.get(wanted.test, sides["min"] + sides["max"])
    return np.logical_and.reduce([is_true(compare(column, bound)) for compare, bound in tests])


def _number_bounds(column: pa.ChunkedArray, text: str, name: str) -> tuple[pa.ChunkedArray, pa.Scalar, pa.Scalar]:
    if not _NUMBER.fullmatch(text):
        raise SelectionError(f'"{text}" is not a number. Write it like 1234.5.', name)
    number = Decimal(text.replace(",", ""))
    if pa.types.is_floating(column.type):
        bound = scalar(float(number)).cast(column.type, safe=False)
        return column, bound, bound
    # Wide enough for any integer or decimal, so that the comparison is exact.
    kind = pa.decimal256(76, getattr(column.type, "scale", 0))
    unit, number = Decimal(1).scaleb(-kind.scale), max(min(number, _BEYOND), _BEYOND.copy_negate())
    lowest, highest = (pa.scalar(number.quantize(unit, way, _EXACT), kind) for way in (ROUND_CEILING, ROUND_FLOOR))
    return column.cast(kind), lowest, highest


def _time_bounds(column: pa.ChunkedArray, text: str, name: str) -> tuple[pa.ChunkedArray, pa.Scalar, pa.Scalar]:
    """A year, a month or a day stands for all of it."""
    try:
        if not _PERIOD.fullmatch(digits := _in_digits(text)):
            raise ValueError
        start = np.datetime64(digits)
    except ValueError:
        raise SelectionError(
            f'"{text}" is not a date. Write it like 2025-03-31, or 2025-03 for a whole month.', name
        ) from None
    first, after = np.array([start, start + 1]).astype("M8[us]").astype(np.int64).tolist()
    return column.cast(pa.timestamp("us"), safe=False).cast(pa.int64()), scalar(first), scalar(after - 1)
