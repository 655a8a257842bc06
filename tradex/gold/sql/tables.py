"""The Parquet files that stand for each table of a query. Stored files are read in place where they can be."""

import re
import shutil
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path

import pyarrow as pa

from tradex.columnar import parquet
from tradex.columnar.times import integers
from tradex.gold.inputs import Computed, StoredResult
from tradex.silver.series.observations import TIME
from tradex.silver.views import View

# DuckDB would take a path with one of these for a pattern.
_WILDCARD = re.compile(r"[*?\[]")


def schema_of(source: View | Computed) -> pa.Schema:
    return source.empty.schema if isinstance(source, View) else source.schema


class TableFiles:
    def __init__(self, scratch: Path) -> None:
        self._fresh_paths = (scratch / f"{number}.parquet" for number in count())

    def no_rows(self, source: View | Computed) -> list[Path]:
        return [self._written([], schema_of(source))]

    def up_to(self, source: View | Computed, last: int | None) -> list[Path]:
        """`last` is None for all the rows, and for a source whose rows have no time."""
        files = self._of_dataset(source, last) if isinstance(source, View) else self._of_result(source, last)
        return list(files) or self.no_rows(source)

    def _of_dataset(self, view: View, last: int | None) -> Iterator[Path]:
        for chunk in view.chunks() if last is None else view.chunks(last=last):
            is_whole = last is None or chunk.last <= last
            if is_whole and view.as_of is None:
                yield self._stored(view.parts.path(chunk))
                continue
            table = view.read(chunk)
            table = table if last is None else table.filter(view.parts.times_of(table) <= last)
            # One table's files must agree on their columns' names.
            table = table.rename_columns(view.parts.schema.names)
            yield self._written([table], view.parts.schema)

    def _of_result(self, result: Computed, last: int | None) -> list[Path]:
        if isinstance(result, StoredResult) and result.result.kind == "report":
            return [self._stored(result.store.path(key)) for key in result.result.outputs.files]
        tables = (table if last is None else table.filter(integers(table[TIME]) <= last) for table in result.tables())
        return [self._written(tables, result.schema)]

    def _stored(self, path: Path) -> Path:
        return shutil.copyfile(path, next(self._fresh_paths)) if _WILDCARD.search(str(path)) else path

    def _written(self, tables: Iterable[pa.Table], schema: pa.Schema) -> Path:
        path = next(self._fresh_paths)
        parquet.write_stream(path, tables, schema)
        return path
