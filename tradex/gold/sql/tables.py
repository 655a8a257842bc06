"""The Parquet files that stand for each table of a query. Stored files are read in place where they can be."""

import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pyarrow as pa
from msgspec import Struct

from tradex.clock import DAY, EARLIEST, LATEST
from tradex.columnar import parquet
from tradex.columnar.arrays import keep
from tradex.columnar.times import event_times
from tradex.gold.cuts import Cut
from tradex.gold.inputs import Computed, StoredResult
from tradex.gold.sql.times import LENGTHS
from tradex.publish.results import OutputFile, Result
from tradex.silver.views import View

# DuckDB would take a path with one of these for a pattern.
_WILDCARD = re.compile(r"[*?\[]")
# The suffix of an empty file that goes first, to give the columns of files of which some lack one.
ALL_COLUMNS = ".columns"


class Subset(Struct, frozen=True):
    """Some rows of a table: those with a time in a span, or those of some files. By default all."""

    first: int = EARLIEST
    last: int = LATEST
    # Partitions of a dataset with the places of some of their chunks, or the partitions of a result's files.
    partitions: tuple[str, ...] = ()
    start: int = 0
    stop: int | None = None


def schema_of(source: View | Computed) -> pa.Schema:
    return source.empty.schema if isinstance(source, View) else source.schema


def spares(cut: Cut | None, result: Result, file: OutputFile) -> bool:
    """Whether a cut is known to take no row from a report's file."""
    if cut is None:
        return True
    columns = result.work.time_columns if result.work else ()
    if len(cut.time.columns) > 1 or cut.time.columns[0] not in columns:
        return False
    apart = 0 if cut.time.columns[0] == columns[0] else LENGTHS["month"]
    return file.last + apart + LENGTHS.get(cut.time.grain, LENGTHS["year"]) + abs(cut.time.shift) + DAY < cut.last


@contextmanager
def table_files() -> Iterator["TableFiles"]:
    with tempfile.TemporaryDirectory(prefix="tradex-") as scratch:
        yield TableFiles(Path(scratch))


class TableFiles:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self._numbers = count()

    def of(self, source: View | Computed, cut: Cut | None, rows: Subset, timezone: str) -> list[Path]:
        if isinstance(source, View):
            files = self._of_dataset(source, rows.last if cut is None else min(rows.last, cut.last), rows)
        elif isinstance(source, StoredResult) and source.result.kind == "report":
            files = self._of_report(source, cut, rows, timezone)
        else:
            files = iter([self.written(map(cut.apply, source.tables()) if cut else source.tables(), source.schema)])
        return list(files) or [self.written([], schema_of(source))]

    def _of_dataset(self, view: View, last: int, rows: Subset) -> Iterator[Path]:
        if rows.partitions:
            parts = (part for name in rows.partitions for part in view.parts.of(name))
            chunks = [part for part in parts if part.role == "rows" and part.first <= last]
        else:
            chunks = view.chunks(rows.first, last)
        if view.snapshot.has_older_files:
            yield self.written([], view.parts.schema).rename(self._fresh_path().with_suffix(ALL_COLUMNS))
        for chunk in chunks[rows.start : rows.stop]:
            is_whole = rows.first <= chunk.first and chunk.last <= last
            # DuckDB fills in a column that a file lacks, but would choose its own type for one that is narrower.
            is_whole = is_whole and not any(view.parts.older_columns(chunk).values())
            if is_whole and (file := view.file(chunk)):
                yield self.stored(file)
                continue
            table = view.read(chunk)
            if not is_whole:
                times = view.parts.times_of(table)
                table = keep(table, (times >= rows.first) & (times <= last))
            # One table's files must agree on their columns' names.
            yield self.written([table.rename_columns(view.parts.schema.names)], view.parts.schema)

    def _of_report(self, source: StoredResult, cut: Cut | None, rows: Subset, timezone: str) -> Iterator[Path]:
        result = source.result

        def in_span(table: pa.Table) -> pa.Table:
            assert result.work
            times = event_times(table, result.work.time_columns[:1], timezone)
            return keep(table, (times >= rows.first) & (times <= rows.last))

        for file in result.files:
            if not file.key or (rows.partitions and file.partition not in rows.partitions):
                continue
            if file.last < rows.first or file.first > rows.last:
                continue
            path, is_inside = source.store.path(file.key), rows.first <= file.first and file.last <= rows.last
            if is_inside and spares(cut, result, file):
                yield self.stored(path)
                continue
            tables = parquet.read_groups(path) if is_inside else map(in_span, parquet.read_groups(path))
            yield self.written(map(cut.apply, tables) if cut else tables, source.schema)

    def stored(self, path: Path) -> Path:
        return shutil.copyfile(path, self._fresh_path()) if _WILDCARD.search(str(path)) else path

    def written(self, tables: Iterable[pa.Table], schema: pa.Schema) -> Path:
        path = self._fresh_path()
        parquet.write_stream(path, tables, schema)
        return path

    def _fresh_path(self) -> Path:
        return self.scratch / f"{next(self._numbers)}.parquet"
