"""A Python step's side in the child process: files into the function's arguments, and its answer into a file."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import pandas  # noqa: F401 (now, so that it does not count against the function's timeout)
import pyarrow as pa

from tradex.columnar import ipc
from tradex.columnar.arrays import is_text, plain
from tradex.columnar.frames import to_frame, to_table
from tradex.errors import ConfigError, DataError
from tradex.expressions.rows.times import in_zone
from tradex.plurals import counted
from tradex.readers.values.types import stored_type

# An annotation as text, since it may be a string that names a module which is imported only for type checkers.
_ARROW_TABLE = re.compile(r"\bTable\b")


def compute(function: Callable[..., Any], inputs: Sequence[str], answer: str, timezone: str) -> None:
    tables = [pa.ipc.open_stream(pa.memory_map(path)).read_all() for path in inputs]
    kinds = _annotations(function, len(tables))
    # A copy, so that the function may change a frame in place.
    given = [t if _ARROW_TABLE.search(kind) else to_frame(t).copy() for t, kind in zip(tables, kinds, strict=True)]
    returned = function(*given)
    if (table := to_table(returned)) is None:
        what = "None" if returned is None else f"a {type(returned).__name__}"
        raise DataError(f"It returned {what}. Return a pandas DataFrame or an Arrow table.")
    with pa.OSFile(answer, "wb") as file:
        ipc.write(_in_our_types(_with_given_types(table, tables), timezone), file)


def _annotations(function: Callable[..., Any], count: int) -> list[str]:
    """The annotation of the parameter that each input goes to."""
    signature = inspect.signature(function)
    try:
        bound = signature.bind(*range(count)).arguments
    except TypeError as error:
        raise ConfigError(f"It cannot take {counted(count, 'input')}: {error}. Make `inputs` match.") from None
    return [
        str(signature.parameters[name].annotation)
        for name, places in bound.items()
        for _ in (places if isinstance(places, tuple) else [places])
    ]


def _with_given_types(table: pa.Table, inputs: Sequence[pa.Table]) -> pa.Table:
    """pandas holds dates and decimals as objects, so a column of them has no type once it has no value."""
    given = {field.name: field.type for one in reversed(inputs) for field in one.schema}
    for place, field in enumerate(table.schema):
        if pa.types.is_null(field.type) and field.name in given:
            table = table.set_column(place, field.name, pa.nulls(table.num_rows, given[field.name]))
    return table


def _in_our_types(table: pa.Table, timezone: str) -> pa.Table:
    if not table.num_columns:
        raise DataError("It returned a table with no columns. For no rows, return the columns empty.")
    for name, count in Counter(map(str.lower, table.column_names)).items():
        if count > 1:
            raise DataError(f'It returned {count} columns called "{name}". Rename them.')
    return pa.table([_column(name, table[name], timezone) for name in table.column_names], table.column_names)


def _column(name: str, column: pa.ChunkedArray, timezone: str) -> pa.Array:
    values = plain(column)
    kind = values.type
    if pa.types.is_timestamp(kind):
        values = in_zone(values, timezone)
    elif pa.types.is_decimal(kind):
        # Arrow infers the digits from the values, which would change the schema from run to run.
        return values.cast(pa.decimal128(38, max(kind.scale, 0)))
    wanted = pa.string() if pa.types.is_null(kind) else stored_type(kind, timezone)
    if wanted == pa.string() and not (is_text(kind) or pa.types.is_string_view(kind) or pa.types.is_null(kind)):
        raise DataError(f'The column "{name}" holds {kind}. Make it text, a number, a boolean, a date or a time.')
    return values.cast(wanted)
