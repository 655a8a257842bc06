"""The series of datasets, reports and metrics as of each of their vintages, without a read for each."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from tradex.clock import to_micros
from tradex.columnar.arrays import take
from tradex.columnar.times import Integers, integers
from tradex.config.datasets import Dataset
from tradex.expressions.metrics.parser import SeriesRef, parse_metric
from tradex.expressions.metrics.real_time import Vintages
from tradex.expressions.metrics.timelines import NOTHING, States, Timeline
from tradex.expressions.series import Series
from tradex.gold.inputs import Inputs, Providers, StoredResult
from tradex.publish.datasets import VALID_FROM, VALID_TO
from tradex.publish.layout import ResultLayout
from tradex.publish.pointers import read_pointer
from tradex.publish.results import Result
from tradex.silver import series_states, watermarks
from tradex.silver.ends import Neighbours, with_own_end
from tradex.silver.series import observations
from tradex.silver.series.observations import OBSERVATION, TIME, VALUE
from tradex.silver.silence import Silence
from tradex.silver.views import View


class Timelines:
    """Opens the past of each input once."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self._definition = inputs, inputs.definition
        self._datasets: dict[str, _DatasetPast] = {}
        self._opened: dict[tuple[str, str], Timeline] = {}

    def vintages(self, providers: Providers) -> Vintages:
        """`providers` also has the series of the metrics that are read."""

        def timeline_of(ref: SeriesRef) -> Timeline:
            source, code = providers[str(ref)]
            if metric := self._definition.metrics.get(source):
                return vintages.of(parse_metric(metric.expression).root)
            return self.of(source, code)

        vintages = Vintages(timeline_of, self._definition.timezone)
        return vintages

    def of(self, name: str, code: str) -> Timeline:
        """A series of a dataset or a report."""
        if (name, code) not in self._opened:
            if isinstance(view := self._inputs.sources[name], View):
                if name not in self._datasets:
                    self._datasets[name] = _DatasetPast(view, self._definition.datasets[name])
                self._opened[name, code] = _DatasetSeries(self._datasets[name], code)
            else:
                self._opened[name, code] = _ReportSeries(self._inputs, name, code)
        return self._opened[name, code]


class _DatasetPast:
    """All the states of a dataset in order of time: how far one series is complete depends on the others."""

    def __init__(self, view: View, dataset: Dataset) -> None:
        self.view, self.dataset, self.timezone = view, dataset, view.snapshot.timezone
        self.history = series_states.whole_history(view)
        table = series_states.in_history(view, self.history)
        self.table = take(table, np.argsort(integers(table[TIME]), kind="stable")).combine_chunks()
        self.states = _states_in(self.table)
        self._marks: dict[int, tuple[int, Neighbours] | None] = {}

    def marks_at(self, moment: int) -> tuple[int, Neighbours] | None:
        """Its watermark and its series as of a moment, if it had any."""
        if moment not in self._marks:
            self._marks[moment] = self._measure(moment)
        return self._marks[moment]

    def _measure(self, moment: int) -> tuple[int, Neighbours] | None:
        def between(first: int, last: int) -> pa.Table:
            start, end = self.states.times.searchsorted([first, last + 1])
            return take(self.table.select(OBSERVATION), self._valid(moment, start, end))

        until = watermarks.present(self.dataset, moment)
        end = int(self.states.times.searchsorted(until, "right"))
        if (newest := self._newest(moment, end)) is None:
            return None
        lowest = newest
        if self.dataset.complete.per:
            rows = self._valid(moment, 0, end)[::-1]
            ranks, codes = self._ranks
            present, places = np.unique(ranks[rows], return_index=True)
            ends = self.states.times[rows[places]]
            lowest = int(ends.min())
            if self.dataset.idle_timeout is not None:
                lowest = self._silence.slowest([codes[rank] for rank in present], ends, moment)

        def quiet_since() -> int:
            return int(self._vintages[self._vintages.searchsorted(moment, "right") - 1])

        mark = watermarks.at_the_time(self.dataset, lowest, self.timezone, moment, quiet_since, self.view.watermark)
        last = self._newest(moment, len(self.states.times), end) or newest
        return None if mark is None else (mark, Neighbours(last, between))

    @cached_property
    def _ranks(self) -> tuple[np.ndarray, list[str]]:
        return observations.code_ranks(self.table)

    @cached_property
    def _silence(self) -> Silence:
        return Silence(self.dataset, self.history, self.timezone)

    @cached_property
    def _vintages(self) -> Integers:
        return series_states.vintages_in(self.history)

    def _valid(self, moment: int, start: int, end: int) -> Integers:
        since, until = self.states.valid_from[start:end], self.states.valid_to[start:end]
        return np.flatnonzero((since <= moment) & (until > moment)) + start

    def _newest(self, moment: int, end: int, start: int = 0) -> int | None:
        """It is mostly among the last rows, so those are looked at first."""
        size = 256
        while end > start:
            if len(rows := self._valid(moment, max(end - size, start), end)):
                return int(self.states.times[rows[-1]])
            end, size = end - size, size * 4
        return None


def _states_in(table: pa.Table) -> States:
    times, valid_from, valid_to = (integers(table[name]) for name in (TIME, VALID_FROM, VALID_TO))
    return States(times, observations.floats(table[VALUE]), valid_from, valid_to)


class _DatasetSeries(Timeline):
    def __init__(self, past: _DatasetPast, code: str) -> None:
        self._past, self._states = past, _states_in(observations.of_series(past.table, [code]))
        own = series_states.vintages_in(observations.of_series(past.history, [code]))
        self.is_sparse = past.dataset.sparse
        self.vintages = own[own <= past.view.moment]

    def as_of(self, moment: int) -> Series:
        past = self._past
        if (marks := past.marks_at(moment)) is None:
            return NOTHING
        watermark, neighbours = marks
        return with_own_end(Series(*self._states.at(moment), watermark), past.dataset, past.timezone, neighbours)


class _ReportSeries(Timeline):
    """A report states no vintages: those of its series are the times of its versions."""

    def __init__(self, inputs: Inputs, name: str, code: str) -> None:
        self._inputs, self._name, self._code = inputs, name, code
        self.is_sparse = inputs.coverage(name).is_sparse
        self._versions = [one for one in _versions(inputs, name) if to_micros(one.created_at) <= inputs.as_of][::-1]
        self.vintages = np.array([to_micros(version.created_at) for version in self._versions], np.int64)

    def as_of(self, moment: int) -> Series:
        place = int(self.vintages.searchsorted(moment, "right"))
        if not place or not (version := self._versions[place - 1]).series_file:
            return NOTHING
        cache, name = self._inputs.cache, self._name
        then = Inputs(
            self._inputs.definition, cache, {name: StoredResult(cache.store, version, version.cutoff, version.coverage)}
        )
        return then.series(name, [self._code])[self._code]


def _versions(inputs: Inputs, name: str) -> Iterator[Result]:
    """Newest first."""
    store, source = inputs.cache.store, inputs.sources[name]
    if isinstance(source, StoredResult):
        version: Result | None = source.result
    else:
        version = read_pointer(store, ResultLayout("report", name).current, Result).value
    while version:
        yield version
        version = Result.load(store, version.layout.manifest(version.previous)) if version.previous else None
