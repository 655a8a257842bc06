"""A result's rows, as a producer gives them: in memory for one reader, or as the files of a version."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import chain
from pathlib import Path

import pyarrow as pa
from msgspec import Struct, field

from tradex.columnar import parquet
from tradex.columnar.arrays import is_text, no_rows, value_type
from tradex.columnar.times import integers
from tradex.gold.cuts import (
    combined,
    cutoff_of,
    labelled_period,
    lacking_whole,
    longer_sums,
    named_time,
    totals_in,
    uneven_ends,
    why_empty,
)
from tradex.gold.inputs import FreshResult, Inputs
from tradex.gold.problems import located, require_columns
from tradex.gold.series import to_series
from tradex.publish.coverage import Coverage, TimeColumn
from tradex.publish.results import OutputFile, Result, Work
from tradex.silver.quarantine import require_checks
from tradex.silver.series import observations
from tradex.store.base import Store
from tradex.store.records import seal


class Output(Struct):
    """What a run computed. A file whose key has no slash is still in the destination's folder."""

    files: list[OutputFile]
    schema: pa.Schema
    cutoff: int | None
    series_file: OutputFile | None = None
    series_codes: tuple[str, ...] = ()
    last: int | None = None
    warnings: list[str] = field(default_factory=list)
    coverage: Coverage | None = None
    work: Work = field(default_factory=Work)


class Destination(Struct, frozen=True):
    """The scratch folder for a version's files, and the version that it follows."""

    folder: Path
    current: Result | None = None
    # A backfill's range.
    redo: tuple[int, int] | None = None
    # Called for each piece of work. It may raise, to stop the work.
    tick: Callable[[], None] = lambda: None
    # Whether a query is to run once over all its rows, even if it could run in parts.
    is_whole: bool = False

    def why_whole(self, identity: str) -> str | None:
        """Why nothing of the current version can be used again, given what now decides the rows of each part."""
        if self.current is None:
            return "it had no result yet"
        if self.redo:
            return "a backfill trusts nothing that is kept"
        if not (self.current.work and self.current.work.identity):
            return "its last version was not computed in parts"
        return None if self.current.work.identity == identity else "its definition, a lookup or a column changed"

    def watched(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for table in tables:
            self.tick()
            yield table

    def write(self, tables: Iterable[pa.Table], schema: pa.Schema) -> OutputFile:
        name = os.urandom(8).hex()
        count = parquet.write_stream(self.folder / name, tables, schema)
        return OutputFile(key=name, rows=count, hash=seal(self.folder / name)[1])

    def read(self, store: Store, file: OutputFile | None) -> Iterator[pa.Table]:
        if file and file.key:
            yield from parquet.read_groups(self.path(store, file.key))

    def path(self, store: Store, key: str) -> Path:
        return store.path(key) if "/" in key else self.folder / key


class ResultRows(ABC):
    """One result over given inputs. Nothing is computed until it is asked for."""

    # Whether a version depends on the one before it, and not on its inputs alone.
    keeps_old_values = False

    @abstractmethod
    def in_memory(self) -> FreshResult: ...

    @abstractmethod
    def write(self, destination: Destination) -> Output: ...

    def validate(self) -> None:
        """Raise for what is wrong with the definition, as far as that shows without reading a row."""
        return

    def looks_past(self, cutoff: int) -> bool | None:
        """Whether events after a cutoff are known to count in the rows up to it. None if they seem to."""
        return False

    def visit_cache(self) -> None:
        """Ask the inputs' cache for every key that the next run would use, so that vacuum keeps those."""
        return


class TableRows(ResultRows):
    """A report. A producer gives its columns and pieces; this adds its checks, series, cutoff and files."""

    def __init__(self, inputs: Inputs, name: str) -> None:
        self.inputs, self.name, self.definition = inputs, name, inputs.definition
        self.spec = self.definition.reports[name]
        # What `files` did.
        self.work = Work()

    @abstractmethod
    def no_rows(self) -> pa.Table:
        """Every column and no row."""

    @abstractmethod
    def pieces(self) -> Iterator[pa.Table]:
        """The rows, in an order that the inputs alone decide."""

    @cached_property
    def schema(self) -> pa.Schema:
        table = self.checked(self.no_rows())
        if self.spec.series:
            self._series([table])
        return table.schema

    @property
    def cutoff(self) -> int | None:
        return cutoff_of(self.inputs, self.time_column)

    def time_column(self) -> TimeColumn | None:
        """The column that shows the event time of its rows, if the producer can tell. `time:` overrules it."""
        return None

    def leaves_rows_out(self) -> bool:
        """False only if no row that its inputs have after the cutoff could count."""
        return True

    @cached_property
    def coverage(self) -> Coverage:
        found, named = combined(self.inputs, self.cutoff), self.spec.time
        time = None if found.lowest is None else self.time_column()
        if named:
            with self.located("time"):
                require_columns(no_rows(self.schema), [named.column])
                if named.period or not (time and time.columns == (named.column,)):
                    time = named_time(self.schema.field(named.column), named.period, dated=self._is_dated)
        whole = lacking_whole(self.inputs, found.lowest, time) or found.lacks_whole
        return found.replace(time=time, is_held=found.is_held and self.leaves_rows_out(), lacks_whole=whole)

    @property
    def _is_dated(self) -> bool:
        times = list(filter(None, map(self.inputs.time_column, self.inputs.sources)))
        return bool(times) and all(time.dated for time in times)

    def coverage_of(self, rows: int, tables: Callable[[], Iterable[pa.Table]]) -> Coverage:
        """The coverage, with what only the finished rows show."""
        found, series, named = self.coverage, self.spec.series, self.spec.time
        if not rows:
            return found.replace(why_empty=why_empty(self.inputs, self.cutoff))
        if named and not named.period and found.time and found.time.grain == "day":
            found = found.replace(time=self._labelled(named.column, tables()) or found.time)
        if not series:
            return found
        timed = found.replace(time=found.time or self._labelled(series.time, tables()))
        return found.replace(totals=totals_in(timed, series.time, self.definition.timezone))

    def _labelled(self, column: str, tables: Iterable[pa.Table]) -> TimeColumn | None:
        """The column, if it is text that names periods longer than a day."""
        period = labelled_period(tables, column) if is_text(value_type(self.schema.field(column).type)) else None
        return TimeColumn((column,), period, dated=self._is_dated) if period and period != "day" else None

    def validate(self) -> None:
        _ = self.schema

    def in_memory(self) -> FreshResult:
        schema = self.schema
        table = pa.concat_tables([no_rows(schema), *(self.checked(piece).cast(schema) for piece in self.pieces())])
        observed = self._series([table]) if self.spec.series else None
        return FreshResult(table, observed, self.cutoff, self.coverage_of(table.num_rows, lambda: [table]))

    def write(self, destination: Destination) -> Output:
        self.validate()
        output = Output(self.files(destination), self.schema, self.cutoff, work=self.work)

        def tables() -> Iterator[pa.Table]:
            return chain.from_iterable(destination.read(self.inputs.cache.store, file) for file in output.files)

        output.coverage = self.coverage_of(sum(file.rows for file in output.files), tables)
        if output.coverage.time is None:
            output.warnings += uneven_ends(self.inputs, self.cutoff)
        output.warnings += longer_sums(self.inputs, self.cutoff, output.coverage.time)
        if self.spec.series:
            series = self._series(tables())
            output.series_file = destination.write([series], series.schema)
            if series.num_rows:
                output.series_codes = tuple(observations.code_ranks(series)[1])
                output.last = int(integers(series[observations.TIME]).max())
        return output

    def files(self, destination: Destination) -> list[OutputFile]:
        """One file of all the rows. Override it to keep those files of the last version that have not changed."""
        return [destination.write(destination.watched(map(self.checked, self.pieces())), self.schema)]

    def checked(self, table: pa.Table) -> pa.Table:
        where = self.definition.where("reports", self.name, "checks")
        require_checks(table, self.spec.rules, self.definition.timezone, where)
        return table

    def located(self, *path: str) -> AbstractContextManager[None]:
        return located(self.definition, "reports", self.name, *path)

    def _series(self, tables: Iterable[pa.Table]) -> pa.Table:
        assert self.spec.series
        with self.located("series"):
            return to_series(self.name, self.spec.series, tables, self.definition.timezone)
