"""In the child process of a `python` source: what the generator yields, as pages."""

import math
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tradex.columnar import ipc
from tradex.columnar.frames import to_table
from tradex.errors import CodeError
from tradex.readers.formats.arrow_files import RECORDS
from tradex.sources.spool import Spool
from tradex.sources.values import from_python, spelt

_BATCH_RECORDS = 50_000
_LONGEST_CURSOR = 64 * 1024
# By name, since pandas is slow to import.
_PANDAS_BLANKS = ("NaTType", "NAType")


def drain(function: Callable[..., Any], cursor: str | None, folder: str) -> tuple[list[tuple[str, int]], str | None]:
    """The name and number of rows of each page, and the cursor that the generator returned."""
    batches, spool = function(cursor), Spool(Path(folder), "rows", "", lambda: None, is_verbatim=False)
    if not isinstance(batches, Iterator):
        raise CodeError(f"It returned {type(batches).__name__}. Yield the rows, and return only the next cursor.")
    records: list[Mapping[str, Any]] = []

    def flush() -> None:
        spool.add(_table_of(records))
        records.clear()

    while True:
        try:
            batch = next(batches)
        except StopIteration as end:
            following = end.value
            break
        if isinstance(batch, Mapping | list | tuple):
            # Flattening copies, so the generator may use its list and records again.
            records += map(_flat, [batch] if isinstance(batch, Mapping) else batch)
            if not 0 < len(records) < _BATCH_RECORDS:
                flush()
        elif (table := to_table(batch)) is not None:
            flush()
            spool.add(_copied(table.replace_schema_metadata()))
        else:
            raise CodeError(f"It yielded {type(batch).__name__}. Yield lists of dicts, frames or Arrow tables.")
    if following is not None and not (isinstance(following, str) and len(following) <= _LONGEST_CURSOR):
        raise CodeError(f"It returned {type(following).__name__}. A cursor is text of up to 64 KiB, or None.")
    if records:
        flush()
    return [(page.name, page.records) for page in spool.finish(keeps_empty=True)], following


def _copied(table: pa.Table) -> pa.Table:
    """A table may share its memory with a frame that the generator fills again."""
    ipc.write(table, sink := pa.BufferOutputStream())
    return ipc.read(memoryview(sink.getvalue()))


def _flat(record: Any, prefix: str = "") -> dict[str, Any]:
    """Nested fields become columns such as `customer.id`, as in JSON."""
    if not isinstance(record, Mapping):
        raise CodeError(f"It yielded a list that holds {type(record).__name__}. Make each record a dict.")
    fields: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, Mapping):
            fields |= _flat(value, f"{prefix}{name}.")
        else:
            fields[f"{prefix}{name}"] = spelt(value) if isinstance(value, list) else value
    return fields


def _table_of(records: list[Mapping[str, Any]]) -> pa.Table:
    names = dict.fromkeys(name for record in records for name in record)
    columns = {name: _column([record.get(name) for record in records]) for name in names}
    return pa.table(columns, metadata={RECORDS: b""})


def _column(values: list[Any]) -> pa.Array:
    """Values of several types would be text, so those of pandas and NumPy become Python's own."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) > 1 or any(kind.__name__ in _PANDAS_BLANKS for kind in kinds):
        values = list(map(_plain, values))
        if set(map(type, values)) - {type(None)} == {date, datetime}:
            values = [datetime.combine(value, time()) if type(value) is date else value for value in values]
    return from_python(values, None)


def _plain(value: Any) -> Any:
    if type(value).__name__ in _PANDAS_BLANKS:
        return None
    if isinstance(value, np.generic):
        value = (value.astype("M8[us]") if isinstance(value, np.datetime64) else value).item()
    elif isinstance(value, datetime):
        value = datetime.combine(value.date(), value.timetz())
    return None if isinstance(value, float) and math.isnan(value) else value
