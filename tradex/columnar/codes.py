"""Pack the values of a row into one integer that compares as the row does.

Grouping, ranking and matching then need only NumPy, whatever the columns' types. NaN is the greatest
float, as in SQL, and nulls come last.
"""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
from msgspec import Struct

from tradex.columnar.arrays import (
    Column,
    Integers,
    Mask,
    canonical,
    plain,
    run_starts,
    stored,
    to_arrow,
    unscaled,
    validity,
    whole,
)
from tradex.columnar.texts import rank

_MAX_SIZE = 1 << 62
# Marking codes in a table beats sorting them while the table has at most this many slots for each row.
_SLOTS_PER_ROW = 12
_MAX_SLOTS = 1 << 25


class Ordinals(Struct, frozen=True):
    """A column as integers in the order of its values. Under a null there may be anything."""

    values: Integers
    valid: Mask | None
    decode: Callable[[Integers, Mask | None], pa.Array]


class Codes(Struct, frozen=True):
    """Rows as integers from 0 to below `size`. `decode` turns any of them back into columns."""

    values: Integers
    size: int
    decode: Callable[[Integers], list[pa.Array]]


def ordinals(column: Column, *, ordered: bool = True) -> Ordinals:
    """With `ordered` off, only equality is kept, which spares sorting text."""
    array = whole(column)
    kind = array.type
    if pa.types.is_dictionary(kind):
        if len(array.dictionary) > len(array) or not len(array.dictionary):
            return ordinals(plain(array), ordered=ordered)
        return _looked_up(ordinals(array.dictionary, ordered=ordered), array.indices)
    if pa.types.is_floating(kind):
        return Ordinals(
            _flip_negatives(canonical(array).view(np.int64)),
            validity(array),
            lambda values, valid: to_arrow(_flip_negatives(values).view(np.float64), valid, kind),
        )
    if pa.types.is_decimal128(kind):
        integers = unscaled(array)
    else:
        integers = stored(array) if pa.types.is_primitive(kind) or pa.types.is_null(kind) else None
    if integers is None:
        return _ranked(array, ordered)
    return Ordinals(integers, validity(array), lambda values, valid: to_arrow(values, valid, kind))


def encode(columns: Sequence[Column], rows: int, descending: Sequence[bool] = (), *, ordered: bool = True) -> Codes:
    if not columns:
        return Codes(np.zeros(rows, np.int32), 1, lambda _: [])
    directions = descending or [False] * len(columns)
    each = (_from_zero(ordinals(c, ordered=ordered), down) for c, down in zip(columns, directions, strict=True))
    return reduce(_pair, each)


def number(codes: Codes) -> tuple[Integers, Integers]:
    """The distinct codes, ascending, and each row's place among them."""
    if is_dense(codes):
        slots = codes.values.astype(np.intp, copy=False)
        present = np.zeros(codes.size, bool)
        present[slots] = True
        distinct = np.flatnonzero(present)
        if len(distinct) == codes.size:
            return distinct, slots
        places = np.empty(codes.size, _holding(len(distinct)))
        places[distinct] = np.arange(len(distinct), dtype=places.dtype)
        return distinct, places.take(slots)
    return _number_by_sorting(codes.values, sorting_order(codes))


def is_dense(codes: Codes) -> bool:
    return codes.size <= min(_SLOTS_PER_ROW * len(codes.values) + 4096, _MAX_SLOTS)


def sorting_order(codes: Codes) -> Integers:
    """The rows in ascending order of their codes; equal ones keep their order."""
    bits = len(codes.values).bit_length()
    if codes.size << bits > _MAX_SIZE:
        return np.argsort(codes.values, kind="stable")
    # Sorting integers that carry their row is several times faster than argsort.
    tagged = np.left_shift(codes.values, bits, dtype=np.int64)
    tagged |= np.arange(len(tagged))
    tagged.sort()
    tagged &= (1 << bits) - 1
    return tagged


def _holding(size: int) -> type[np.int32] | type[np.int64]:
    return np.int32 if size < 1 << 31 else np.int64


def _flip_negatives(bits: Integers) -> Integers:
    """Makes the bits of floats order as integers do, and undoes that."""
    return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)


def _looked_up(entries: Ordinals, indices: pa.Array) -> Ordinals:
    rows, valid = stored(indices), validity(indices)
    if entries.valid is not None:
        filled = entries.valid.take(rows, mode="clip")
        valid = filled if valid is None else valid & filled
    return Ordinals(entries.values.take(rows, mode="clip"), valid, entries.decode)


def _ranked(array: pa.Array, ordered: bool) -> Ordinals:
    ranks, entries = rank(array, ordered=ordered)
    return Ordinals(ranks, validity(array), lambda values, valid: entries.take(to_arrow(values, valid)))


def _number_by_sorting(values: Integers, order: Integers) -> tuple[Integers, Integers]:
    ascending = values.take(order)
    starts = run_starts(ascending)
    places = np.empty(len(values), _holding(len(values)))
    places[order] = np.cumsum(starts, dtype=places.dtype) - 1
    return ascending[starts], places


def _from_zero(column: Ordinals, descending: bool) -> Codes:
    values, valid, decode_values, kind = column.values, column.valid, column.decode, column.values.dtype
    low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    distinct = None
    if high - low >= _MAX_SIZE - 2 or high >= 1 << 63:
        distinct, values = _number_by_sorting(values, np.argsort(values))
        low, high = 0, len(distinct) - 1
    null, has_nulls = high - low + 1, valid is not None
    wide = _holding(max(null + 1, abs(low), abs(high)))
    operands = (high, values) if descending else (values, low)
    codes: Integers = np.subtract(*operands, dtype=wide, casting="unsafe")
    codes = codes.astype(_holding(null + 1), copy=False)
    if valid is not None:
        # Arithmetic, because assigning through a mask is slow where nulls fall at random.
        codes -= null
        codes *= valid
        codes += null

    def decode(picked: Integers) -> list[pa.Array]:
        filled = picked != null if has_nulls else None
        offsets: Integers = (picked if filled is None else picked * filled).astype(wide, copy=False)
        original = high - offsets if descending else offsets + low
        return [decode_values(original.astype(kind, copy=False) if distinct is None else distinct[original], filled)]

    return Codes(codes, null + has_nulls, decode)


def _without_gaps(codes: Codes) -> Codes:
    distinct, places = number(codes)
    decode = codes.decode
    return Codes(places, max(len(distinct), 1), lambda picked: decode(distinct[picked]))


def _pair(major: Codes, minor: Codes) -> Codes:
    if major.size * minor.size > _MAX_SIZE and major.size > minor.size:
        major = _without_gaps(major)
    if major.size * minor.size > _MAX_SIZE:
        minor = _without_gaps(minor)
    if major.size * minor.size > _MAX_SIZE:
        major = _without_gaps(major)
    size, radix, decode_major, decode_minor = major.size * minor.size, minor.size, major.decode, minor.decode
    values = np.multiply(major.values, radix, dtype=_holding(size))
    values += minor.values

    def decode(picked: Integers) -> list[pa.Array]:
        picked = picked.astype(_holding(size), copy=False)
        quotient = picked // radix
        return decode_major(quotient) + decode_minor(picked - quotient * radix)

    return Codes(values, size, decode)
