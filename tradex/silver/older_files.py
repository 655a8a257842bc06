"""Reading a file that was written before its table gained a column, or a column got a wider type."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tradex.columnar import parquet
from tradex.columnar.arrays import is_true, to_arrow
from tradex.columnar.times import event_times
from tradex.limits import DECIMAL_DIGITS
from tradex.readers.values.types import is_moment, is_number, widen

# A float tells apart all numbers of so many digits.
_FLOAT_DIGITS = 15


def can_widen(old: pa.DataType, new: pa.DataType) -> bool:
    """Whether stored values tell what their text is in the new type. As text it would be 007 or N/A again."""
    is_alike = (is_number(old) and is_number(new)) or (is_moment(old) and is_moment(new))
    return widen(old, new) == new and (is_alike or (pa.types.is_null(old) and not pa.types.is_string(new)))


def widened(column: pa.ChunkedArray, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    """A column in a wider type. Raises ArrowInvalid for a value that the type does not hold exactly."""
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    if pa.types.is_date(column.type):
        days = pa.table({"day": column.fill_null(column.drop_null()[0])})
        return to_arrow(event_times(days, ["day"], kind.tz), is_true(column.is_valid()), kind)
    if pa.types.is_decimal(column.type) and pa.types.is_floating(kind):
        # Through its digits, which a reader rounds to the nearest float and a cast does not.
        return column.cast(pa.decimal128(_FLOAT_DIGITS, column.type.scale)).cast(pa.string()).cast(kind)
    if pa.types.is_decimal(kind):
        column = column.cast(pa.decimal128(DECIMAL_DIGITS, kind.scale))
    return column.cast(kind)


def differences(path: Path, schema: pa.Schema) -> dict[str, pa.DataType | None]:
    """The columns that a file has in a narrower type, with that type, or that it lacks."""
    own = {field.name: field.type for field in pq.read_schema(path)}
    found = ((field, own.get(field.name)) for field in schema)
    return {f.name: kind for f, kind in found if kind is None or (kind != f.type and can_widen(kind, f.type))}


def read(path: Path, schema: pa.Schema, columns: Sequence[str] | None) -> pa.Table:
    """A file's rows in today's columns. Any others that it has, such as the log's marks, come last."""
    # With no column asked for, only the file's own reading keeps the number of rows.
    if (columns is not None and not columns) or not (older := differences(path, schema)):
        return parquet.read(path, columns)
    own = pq.read_schema(path).names
    names = list(dict.fromkeys([*schema.names, *own]) if columns is None else columns)
    table = parquet.read(path, [name for name in names if name in own] or own[:1])

    def column(name: str) -> pa.Array | pa.ChunkedArray:
        if name not in older:
            return table[name]
        kind = schema.field(name).type
        return pa.nulls(table.num_rows, kind) if older[name] is None else widened(table[name], kind)

    return pa.table([column(name) for name in names], names)
