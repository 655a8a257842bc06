"""The data that a computation reads: pinned versions, or what was known at some time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from tradex.clock import DAY, EARLIEST, LATEST
from tradex.columnar import parquet
from tradex.columnar.arrays import distinct
from tradex.columnar.times import Integers, integers
from tradex.config.definition import Definition
from tradex.expressions import calendars
from tradex.expressions.metrics.periods import months_between_observations
from tradex.expressions.metrics.values import Series
from tradex.gold.cache import Cache
from tradex.parallel import cpu_map
from tradex.periods import MONTHS_IN, Period, period_end, period_start
from tradex.publish.coverage import Coverage, Limit, TimeColumn
from tradex.publish.results import OutputFile, Pin, Result, Task
from tradex.silver.ends import Neighbours, with_own_end
from tradex.silver.series import observations
from tradex.silver.series.observations import CODE, TIME, VALUE
from tradex.silver.views import View
from tradex.store.base import Store

# Series as a formula spells it -> (input, code).
Providers = Mapping[str, tuple[str, str]]

_TWO_YEARS = 731 * DAY


class Computed(ABC):
    """A report's or a metric's rows."""

    schema: pa.Schema
    cutoff: int | None
    coverage: Coverage | None = None

    @abstractmethod
    def tables(self) -> Iterator[pa.Table]:
        """Its rows as `show` gives them, a piece at a time."""

    @abstractmethod
    def series(self) -> pa.Table:
        """In the stored columns, sorted by series and time."""


def read_series(own: OutputFile | None, files: Sequence[OutputFile], path: Callable[[str], Path]) -> pa.Table:
    """A report has a file of its `own` for its series. A metric's are all its `files`."""
    tables = [parquet.read(path(file.key or ""), coded=[CODE]) for file in ([own] if own else files)]
    return pa.concat_tables(tables).combine_chunks()


class StoredResult(Computed):
    def __init__(self, store: Store, result: Result, cutoff: int | None, coverage: Coverage | None = None) -> None:
        self.store, self.result, self.cutoff, self.coverage = store, result, cutoff, coverage
        self.schema = parquet.schema_from_text(result.arrow_schema)

    def tables(self) -> Iterator[pa.Table]:
        if self.result.kind == "metric":
            return iter([observations.as_shown(self.series())])
        return chain.from_iterable(parquet.read_groups(self.store.path(key)) for key in self.result.outputs.files)

    def series(self) -> pa.Table:
        return read_series(self.result.series_file, self.result.files, self.store.path)


class FreshResult(Computed):
    """Computed for one reader, and stored nowhere."""

    def __init__(
        self, table: pa.Table, observed: pa.Table | None, cutoff: int | None, coverage: Coverage | None = None
    ) -> None:
        self.table, self.observed, self.cutoff, self.schema = table, observed, cutoff, table.schema
        self.coverage = coverage

    def tables(self) -> Iterator[pa.Table]:
        return iter([self.table])

    def series(self) -> pa.Table:
        return self.observed


def _by_events(own: Coverage, timezone: str) -> Coverage:
    """A metric's coverage, as a report would have it: totals reach to their latest event, and not to their time."""
    if own.time is None or own.time.grain == "instant" or own.newest is None or own.lowest is None:
        return own
    events = max(totals.newest for totals in own.totals)
    return own.replace(newest=min(events, period_end(own.newest, own.time.grain, timezone), own.lowest))


def _sparse_times(view: View) -> list[Integers]:
    """A dataset's times, if they may be a month or more apart. The manifest rules out most datasets."""
    partitions = view.snapshot.partitions
    if all(partition.first == partition.last for partition in partitions):
        return [np.array([partition.first for partition in partitions], np.int64)]
    if view.is_series and all(one.rows <= 12 * len(view.snapshot.series_codes) for one in partitions):
        # A partition of series is a year as a rule, so its span says little.
        recent = view.chunks((view.snapshot.last or 0) - _TWO_YEARS)
        return [integers(view.read(chunk, [TIME])[TIME]) for chunk in recent]
    return []


def _step_of(times: Sequence[Integers], timezone: str) -> int:
    if not times:
        return 0
    return months_between_observations(calendars.local_days(distinct(np.concatenate(times)), timezone))


class Inputs:
    """The open inputs of a computation, by name, with the cache that it may use."""

    def __init__(
        self, definition: Definition, cache: Cache, sources: dict[str, View | Computed], as_of: int = LATEST
    ) -> None:
        self.definition, self.cache, self.sources, self.as_of = definition, cache, sources, as_of
        self._steps: dict[str, int] = {}
        self._lookups: dict[tuple[str, ...], pa.Table] = {}

    @classmethod
    def pinned(cls, store: Store, definition: Definition, pins: Iterable[Pin], cache: Cache) -> "Inputs":
        def opened(pin: Pin) -> View | Computed:
            if pin.kind == "dataset":
                return View.of(store, pin.manifest, pin.watermark, pin.version)
            return StoredResult(store, Result.load(store, pin.manifest), pin.watermark, pin.coverage)

        return cls(definition, cache, {name: opened(pin) for name, pin in {p.name: p for p in pins}.items()})

    @classmethod
    def of_task(cls, store: Store, definition: Definition, task: Task) -> "Inputs":
        """A run's pinned inputs. A backfill reads from the cache only what its own steps have put there."""
        return cls.pinned(
            store, definition, task.inputs, Cache(store, reads=not task.redo, has_new_chunks=bool(task.redo))
        )

    def view(self, name: str) -> View:
        source = self.sources[name]
        assert isinstance(source, View)
        return source

    def watermark(self, name: str) -> int | None:
        source = self.sources[name]
        return source.watermark if isinstance(source, View) else source.cutoff

    def lowest_watermark(self, names: Iterable[str]) -> int | None:
        """Sparse inputs hold nothing back: with no others, the highest of them counts."""
        marks = {name: mark for name in names if (mark := self.watermark(name)) is not None}
        dense = [mark for name, mark in marks.items() if not self.coverage(name).is_sparse]
        return min(dense) if dense else max(marks.values(), default=None)

    def is_alone(self, name: str) -> bool:
        """Whether no other input has a watermark."""
        return all(other == name or self.watermark(other) is None for other in self.sources)

    def coverage(self, name: str) -> Coverage:
        """How far any input reaches."""
        source, mark = self.sources[name], self.watermark(name)
        if not isinstance(source, View):
            own = source.coverage if name in self.definition.reports else None
            if own and own.cutoff is not None and (own.newest or EARLIEST) > own.cutoff and self.is_alone(name):
                # It has the ended states of a history, which only another input could fall behind.
                return own.replace(newest=own.cutoff)
            if name in self.definition.metrics and source.coverage:
                return _by_events(source.coverage, self.definition.timezone)
            time = TimeColumn((TIME,)) if name in self.definition.metrics else None
            last = source.result.last if time and isinstance(source, StoredResult) else mark
            return source.coverage or Coverage(lowest=mark, limit=Limit(name), newest=last, time=time)
        snapshot, dataset = source.snapshot, self.definition.datasets.get(name)
        return Coverage(
            lowest=mark,
            limit=Limit(name),
            # As of a time, the snapshot also has the rows that came later.
            newest=source.last if source.as_of is None else mark,
            time=TimeColumn(snapshot.event_time, dated=source.parts.is_dated) if snapshot.event_time else None,
            is_sparse=dataset is not None and dataset.sparse,
        )

    def time_column(self, name: str) -> TimeColumn | None:
        """What a report cuts it by. A metric's totals keep their period only if another input may end within that."""
        time, mark = self.coverage(name).time, self.watermark(name)
        if name in self.definition.metrics and time and time.grain in MONTHS_IN and mark is not None:
            earlier = [other for other in self.sources if (end := self.watermark(other)) is not None and end < mark]
            if earlier and all(self._dates_periods_by_start(other, time.grain) for other in earlier):
                return TimeColumn(time.columns)
        return time

    def _dates_periods_by_start(self, name: str, period: Period) -> bool:
        """Whether its last row stands for all of the period that it begins, as that of a price index does."""
        last = self.coverage(name).newest
        is_at_start = last is not None and last == period_start(last, period, self.definition.timezone)
        return is_at_start and self.months_apart(name) >= MONTHS_IN[period]

    def months_apart(self, name: str) -> int:
        """The step of an input whose rows are monthly or rarer, and otherwise 0."""
        if name not in self._steps:
            source = self.sources[name]
            if isinstance(source, View):
                self._steps[name] = _step_of(_sparse_times(source), source.snapshot.timezone)
            elif name in self.definition.metrics and not self.coverage(name).totals:
                self._steps[name] = _step_of([integers(source.series()[TIME])], self.definition.timezone)
            else:
                self._steps[name] = self.coverage(name).months_apart
        return self._steps[name]

    def cutoff(self, name: str) -> int:
        """The last time of a dataset that Gold may use."""
        view = self.view(name)
        if not view.snapshot.event_time:
            return LATEST
        return EARLIEST if view.watermark is None else view.watermark

    def lookup(self, name: str, columns: Sequence[str]) -> pa.Table:
        if (name, *columns) not in self._lookups:
            view = self.view(name)
            pieces = cpu_map(lambda chunk: view.read(chunk, columns), view.chunks())
            self._lookups[name, *columns] = pa.concat_tables([view.empty.select(columns), *pieces])
        return self._lookups[name, *columns]

    def series(self, name: str, codes: Collection[str]) -> dict[str, Series]:
        """Each is complete to its own end. A series that the input does not have comes back empty."""
        source, watermark = self.sources[name], self.watermark(name)
        table = source.series(codes) if isinstance(source, View) else source.series()
        found = dict.fromkeys(codes, Series(np.empty(0, np.int64), np.empty(0), watermark))
        # A dataset has no watermark while all its rows are in the future.
        if not table.num_rows or (watermark is None and isinstance(source, View)):
            return found
        ranks, present = observations.code_ranks(table)
        times, values = integers(table[TIME]), observations.floats(table[VALUE])
        edges = ranks.searchsorted(np.arange(len(present) + 1))
        neighbours = Neighbours.in_view(source) if isinstance(source, View) else Neighbours.in_table(table)
        dataset, timezone = self.definition.datasets.get(name), self.definition.timezone
        own = self.coverage(name)
        for code, start, end in zip(present, edges, edges[1:], strict=False):
            if code in codes:
                series = Series(times[start:end], values[start:end], watermark, totals=own.totals)
                found[code] = series if own.is_sparse else with_own_end(series, dataset, timezone, neighbours)
        return found
