"""The one way between Arrow and the values of NumPy and Python.

It goes through buffers. Arrow's own conversions import pandas, which takes longer than most commands do: `pa.array`,
`pa.scalar`, `to_numpy`, `empty_table`, and any method that is handed a Python value or a NumPy array.
"""

from collections.abc import Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tradex.clock import EPOCH, in_zone, to_micros
from tradex.limits import DECIMAL_DIGITS

Column: TypeAlias = pa.Array | pa.ChunkedArray
Integers: TypeAlias = NDArray[np.integer[Any]]
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Whole = TypeVar("Whole", bound=np.integer[Any])

_DIGITS_IN_INT64 = 18


def value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def type_name(kind: pa.DataType) -> str:
    """A type as the project file spells it."""
    if pa.types.is_decimal(kind):
        return f"decimal({kind.scale})"
    spellings = {
        "text": is_text,
        "integer": pa.types.is_integer,
        "float": pa.types.is_floating,
        "boolean": pa.types.is_boolean,
        "date": pa.types.is_date,
        "time": pa.types.is_time,
        "timestamp": pa.types.is_timestamp,
    }
    return next((word for word, fits in spellings.items() if fits(value_type(kind))), str(kind))


def chunks_of(column: Column) -> list[pa.Array]:
    """The parts of a column that hold rows."""
    return [part for part in (column.chunks if isinstance(column, pa.ChunkedArray) else [column]) if len(part)]


def whole(column: Column) -> pa.Array:
    """The column as one array. A dictionary stays one, but may repeat values."""
    parts = chunks_of(column)
    if not parts:
        return pa.nulls(0, value_type(column.type))
    if len(parts) == 1:
        return parts[0]
    if not pa.types.is_dictionary(column.type):
        return pa.concat_arrays(parts)
    # Arrow refuses to unify dictionaries that hold a null, so lay them end to end.
    indices, start = [], 0
    for part in parts:
        indices.append(to_arrow(stored(part.indices).astype(np.int64) + start, validity(part.indices)))
        start += len(part.dictionary)
    dictionary = pa.concat_arrays([part.dictionary for part in parts])
    return pa.DictionaryArray.from_arrays(pa.concat_arrays(indices), dictionary, safe=False)


def plain(column: Column) -> pa.Array:
    """The column as one array, without a dictionary."""
    array = whole(column)
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def common_type(kinds: Sequence[pa.DataType]) -> pa.DataType:
    distinct = {value_type(kind) for kind in kinds}
    if len(distinct) == 1:
        return distinct.pop()
    schemas = [pa.schema([("value", kind)]) for kind in distinct]
    return pa.unify_schemas(schemas, promote_options="permissive").field(0).type


def chain(columns: Sequence[Column]) -> pa.ChunkedArray:
    """The columns one after another, in a type that holds them all."""
    kinds = {column.type for column in columns}
    kind = kinds.pop() if len(kinds) == 1 else common_type(list(kinds))
    parts = [part for column in columns for part in chunks_of(column)]
    return pa.chunked_array([part if part.type == kind else plain(part).cast(kind) for part in parts], kind)


def validity(array: pa.Array) -> Mask | None:
    """Which rows of a plain array hold a value, or None if all do."""
    if not array.null_count:
        return None
    if pa.types.is_null(array.type):
        return np.zeros(len(array), bool)
    return _bits(array, 0)


def is_true(flags: Column) -> Mask:
    array = whole(flags)
    valid = validity(array)
    return _bits(array, 1) if valid is None else _bits(array, 1) & valid


def stored(array: pa.Array) -> NDArray[Any]:
    """A read-only view of a fixed-width array. Under a null there may be anything.

    Times are integers, and a decimal is a row of two: its low and its high 64 bits.
    """
    kind = array.type
    if pa.types.is_null(kind):
        return np.zeros(len(array), np.int8)
    if pa.types.is_boolean(kind):
        return _bits(array, 1).view(np.int8)
    data, width = array.buffers()[1] or b"", kind.bit_width // 8
    start = array.offset * width if len(array) else 0
    if pa.types.is_decimal128(kind):
        return np.frombuffer(data, np.int64, 2 * len(array), start).reshape(-1, 2)
    letter = "f" if pa.types.is_floating(kind) else "u" if pa.types.is_unsigned_integer(kind) else "i"
    return np.frombuffer(data, f"{letter}{width}", len(array), start)


def text_parts(array: pa.Array) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """The offsets and the bytes of text: row i runs from offsets[i] to offsets[i + 1]."""
    _, offset_buffer, data_buffer = array.buffers()
    width = 8 if pa.types.is_large_string(array.type) else 4
    offsets = np.frombuffer(offset_buffer, f"i{width}", len(array) + 1, array.offset * width)
    return offsets, np.frombuffer(data_buffer or b"", np.uint8)


def unscaled(decimals: pa.Array) -> Integers | None:
    """The digits of each decimal as one integer, or None if some need more than 64 bits."""
    low, high = stored(decimals).T
    return low if decimals.type.precision <= _DIGITS_IN_INT64 or np.array_equal(low >> 63, high) else None


def canonical(floats: pa.Array) -> Floats:
    """Floats with one spelling for zero and one for NaN, so that equal values have equal bits."""
    with np.errstate(invalid="ignore"):
        values = np.add(stored(floats), 0.0, dtype=np.float64)
    values.view(np.int64)[np.isnan(values)] = 0x7FF8 << 48
    return values


def to_arrow(values: NDArray[Any], valid: Mask | None = None, kind: pa.DataType | None = None) -> pa.Array:
    """The reverse of `stored`. Decimals may also be given as `unscaled` gives them."""
    kind = pa.from_numpy_dtype(values.dtype) if kind is None else kind
    if pa.types.is_null(kind):
        return pa.nulls(len(values))
    if pa.types.is_boolean(kind):
        data: NDArray[Any] = np.packbits(values, bitorder="little")
    elif pa.types.is_decimal128(kind):
        data = values if values.ndim == 2 else np.stack([values.astype(np.int64), values >> 63], axis=1)
    elif values.dtype.itemsize * 8 != kind.bit_width:
        data = values.astype(f"{'f' if pa.types.is_floating(kind) else 'i'}{kind.bit_width // 8}")
    else:
        data = values
    bitmap = None if valid is None or valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(kind, len(values), [bitmap, pa.py_buffer(np.ascontiguousarray(data))])


def texts_of(words: Sequence[str | None], *, keeps_empty: bool = False) -> pa.Array:
    """An empty text becomes a null, unless it is to be kept."""
    # "replace" is for half of an emoji, which JSON can hold.
    encoded = [word.encode(errors="replace") if word else b"" for word in words]
    lengths = np.fromiter(map(len, encoded), np.int32, len(encoded))
    starts = np.zeros(len(encoded) + 1, np.int32)
    np.cumsum(lengths, out=starts[1:])
    valid = np.array([word is not None for word in words], bool) if keeps_empty else lengths > 0
    buffers = np.packbits(valid, bitorder="little"), starts, b"".join(encoded)
    return pa.Array.from_buffers(pa.string(), len(encoded), [pa.py_buffer(part) for part in buffers])


def single(value: float | Decimal | str | date | time | None, timezone: str = "UTC") -> pa.Array:
    """An array of that one value. A naive datetime is read in `timezone`."""
    match value:
        case None:
            return pa.nulls(1)
        case str():
            return texts_of([value], keeps_empty=True)
        case datetime():
            return single(to_micros(in_zone(value, timezone))).view(pa.timestamp("us", timezone))
        case date():
            return to_arrow(np.array([(value - EPOCH.date()).days]), kind=pa.date32())
        case time():
            return single(datetime.combine(EPOCH, value, UTC)).view(pa.time64("us"))
        case Decimal():
            whole, _, fraction = f"{value:f}".partition(".")
            if (digits := max(len(whole.lstrip("-0")) + len(fraction), 1)) > DECIMAL_DIGITS:
                raise OverflowError
            units = np.frombuffer(int(whole + fraction).to_bytes(16, "little", signed=True), np.int64)
            return to_arrow(units.reshape(1, 2), kind=pa.decimal128(digits, len(fraction)))
        case int() if not -(2**63) <= value < 2**63:
            return single(Decimal(value))
        case _:
            return to_arrow(np.array([value]))


def scalar(value: float | Decimal | str | date | time | None, timezone: str = "UTC") -> pa.Scalar:
    return single(value, timezone)[0]


def null(kind: pa.DataType) -> pa.Scalar:
    return pa.nulls(1, kind)[0]


def no_rows(schema: pa.Schema) -> pa.Table:
    return pa.Table.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)


def keep(table: pa.Table, rows: Mask) -> pa.Table:
    """The rows that are marked."""
    return table if rows.all() else table.filter(to_arrow(rows))


def take(table: pa.Table, rows: Integers, valid: Mask | None = None) -> pa.Table:
    """Those rows, in that order, with a row of nulls wherever `valid` is false."""
    indices = to_arrow(rows, valid)
    columns = [
        whole(column).take(indices).cast(column.type) if _is_split_dictionary(column) else column.take(indices)
        for column in table.columns
    ]
    return pa.Table.from_arrays(columns, schema=table.schema)


def run_starts(values: Integers) -> Mask:
    """Marks each value that differs from the one before."""
    starts = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def distinct(values: NDArray[Whole]) -> NDArray[Whole]:
    """Ascending. `np.unique` hashes, which is many times slower, and imports masked arrays."""
    # Values often come in long runs, which leave little to sort.
    ordered = np.sort(values[run_starts(values)])
    return ordered[run_starts(ordered)]


def places_in_runs(values: Integers) -> Integers:
    """How many equal values come directly before each one."""
    rows = np.arange(len(values))
    return rows - np.maximum.accumulate(rows * run_starts(values))


def _is_split_dictionary(column: pa.ChunkedArray) -> bool:
    """Whether Arrow's own `take` would fail to bring the chunks' dictionaries together."""
    return (
        pa.types.is_dictionary(column.type)
        and len(column) > 0
        and any(part.dictionary.null_count for part in column.chunks)
    )


def _bits(array: pa.Array, buffer: int) -> Mask:
    if not len(array):
        return np.zeros(0, bool)
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8, offset=first)
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:].view(bool)


def range_indexes(schema: pa.Schema) -> dict[str, range]:
    """pandas saves a named index of evenly spaced numbers, such as years or ids, only in the metadata."""
    try:
        indexes = [one for one in schema.pandas_metadata["index_columns"] if isinstance(one, dict) and one["name"]]
        found = {str(one["name"]): range(one["start"], one["stop"], one["step"]) for one in indexes}
    except (ValueError, KeyError, TypeError):
        return {}
    return {name: numbers for name, numbers in found.items() if name not in schema.names}
