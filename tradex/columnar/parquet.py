"""Parquet, written for speed: random ids are neither compressed nor put in a dictionary."""

from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tradex.columnar.arrays import no_rows, value_type

_SAMPLE_ROWS = 2000
_GROUP_ROWS = 250_000


def _repeats(column: pa.ChunkedArray) -> bool:
    sample = column.slice(0, _SAMPLE_ROWS)
    return len(sample.unique()) * 4 <= len(sample)


def writer_options(table: pa.Table) -> dict[str, Any]:
    packed, coded, compression, measured = {}, [], {}, []
    for field in table.schema:
        kind = field.type
        compression[field.name] = "none"
        if pa.types.is_nested(kind) or pa.types.is_null(kind):
            continue
        if pa.types.is_integer(kind) or pa.types.is_temporal(kind):
            packed[field.name] = "DELTA_BINARY_PACKED"
            measured.append(field.name)
        elif pa.types.is_decimal(kind) and kind.precision <= 18:
            packed[field.name] = "DELTA_BINARY_PACKED"
        elif pa.types.is_dictionary(kind) or _repeats(table[field.name]):
            coded.append(field.name)
    return {
        "use_dictionary": coded,
        "column_encoding": packed,
        "compression": compression,
        "write_statistics": measured,
        "store_decimal_as_integer": True,
        "write_batch_size": 1 << 14,
    }


def write(table: pa.Table, sink: Path | pa.NativeFile, *, compressed: bool = False) -> None:
    """A dictionary column is written as it is, and read back as its values."""
    schema = pa.schema([(field.name, value_type(field.type)) for field in table.schema])
    options = writer_options(table) | ({"compression": "zstd"} if compressed else {})
    with pq.ParquetWriter(sink, table.schema, store_schema=False, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"ARROW:schema": schema_to_text(schema)})


def encode(table: pa.Table) -> pa.Buffer:
    write(table, sink := pa.BufferOutputStream())
    return sink.getvalue()


def write_stream(path: Path, tables: Iterable[pa.Table], schema: pa.Schema) -> int:
    """Write tables in even row groups, so that equal rows make an equal file. Returns the row count."""
    rows = 0
    with ExitStack() as stack:
        writer = None
        for group in _even_groups(tables, schema):
            writer = writer or stack.enter_context(pq.ParquetWriter(path, schema, **writer_options(group)))
            writer.write_table(group)
            rows += group.num_rows
    return rows


def _even_groups(tables: Iterable[pa.Table], schema: pa.Schema) -> Iterator[pa.Table]:
    pending, yielded = no_rows(schema), False
    for table in tables:
        pending = pa.concat_tables([pending, table.cast(schema)])
        while pending.num_rows >= _GROUP_ROWS:
            yield pending[:_GROUP_ROWS].combine_chunks()
            pending, yielded = pending[_GROUP_ROWS:], True
    if pending.num_rows or not yielded:
        yield pending.combine_chunks()


def read_groups(path: Path) -> Iterator[pa.Table]:
    with pq.ParquetFile(path, pre_buffer=False) as file:
        for group in range(file.num_row_groups):
            yield file.read_row_group(group, use_threads=False)


def bounds(path: Path, columns: Collection[str]) -> dict[str, tuple[Any, Any]]:
    """The least and greatest value of those of the columns that have statistics and no nulls."""
    metadata, found = pq.read_metadata(path), {}
    if metadata.num_row_groups == 1:
        for chunk in map(metadata.row_group(0).column, range(metadata.num_columns)):
            stated = chunk.statistics if chunk.path_in_schema in columns else None
            if stated and stated.has_min_max and stated.null_count == 0:
                # Python has no time after the year 9999, and a late one west of Greenwich is that in UTC.
                with suppress(OverflowError, ValueError):
                    found[chunk.path_in_schema] = (stated.min, stated.max)
    return found


def read(path: Path, columns: Sequence[str] | None = None, coded: Collection[str] = ()) -> pa.Table:
    """`coded` columns come back as dictionaries."""
    with pa.memory_map(str(path)) as source:
        file = pq.ParquetFile(source, pre_buffer=False, read_dictionary=list(coded) or None)
        table = file.read(columns=columns, use_threads=False)
    # Asking for "a" also brings "a.b".
    return table if columns is None else table.select(columns)


def schema_to_text(schema: pa.Schema) -> str:
    return b64encode(schema.remove_metadata().serialize()).decode()


def schema_from_text(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(b64decode(text)))
