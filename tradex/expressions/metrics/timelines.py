"""Series as they were known at each vintage, and what `first_release` and `known` make of that."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import chain, takewhile

import numpy as np
from msgspec import Struct

from tradex.clock import LATEST
from tradex.errors import DataError
from tradex.expressions.calendars import Floats, Integers
from tradex.expressions.series import Series

NOTHING = Series(np.empty(0, np.int64), np.empty(0), None)


class Timeline(ABC):
    # Ascending: the moments at which more became known.
    vintages: Integers
    is_sparse = False

    @abstractmethod
    def as_of(self, moment: int) -> Series: ...

    def views(self) -> Iterator[tuple[int, Series]]:
        """Each vintage, and the series as of it."""
        for vintage in self.vintages.tolist():
            try:
                yield vintage, self.as_of(vintage)
            except DataError:
                # As when `at` names a date that an old vintage lacks, which nobody can mend now.
                if vintage == self.vintages[-1]:
                    raise
                yield vintage, NOTHING


class States(Struct, frozen=True):
    """The values of a series, in order of time, each valid from one moment until just before another."""

    times: Integers
    values: Floats
    valid_from: Integers
    valid_to: Integers

    def at(self, moment: int) -> tuple[Integers, Floats]:
        rows = np.flatnonzero((self.valid_from <= moment) & (self.valid_to > moment))
        return self.times[rows], self.values[rows]


class Releases(Timeline):
    """Values that never change once they are out."""

    def __init__(self, vintages: Integers, states: States, watermarks: list[int | None]) -> None:
        self.vintages, self._states, self._watermarks = vintages, states, [None, *watermarks]

    def as_of(self, moment: int) -> Series:
        return Series(*self._states.at(moment), self._watermarks[self.vintages.searchsorted(moment, "right")])


def first_releases(timeline: Timeline) -> Releases:
    times, values, since = NOTHING.times, NOTHING.values, NOTHING.times
    watermarks: list[int | None] = []
    reached = None
    for vintage, series in timeline.views():
        if len(series.times):
            # What came before the earliest vintage's newest time was first released earlier still.
            start = series.times.searchsorted(times[0]) if len(times) else len(series.times) - 1
            places = times.searchsorted(offered := series.times[start:])
            new = np.flatnonzero(np.append(times, LATEST)[places] != offered)
            if len(new):
                times = np.insert(times, places[new], offered[new])
                values = np.insert(values, places[new], series.values[start + new])
                since = np.insert(since, places[new], vintage)
        # A later vintage that withdraws the newest values does not undo their release.
        reached = max((mark for mark in (reached, series.watermark) if mark is not None), default=None)
        watermarks.append(reached)
    return Releases(timeline.vintages, States(times, values, since, np.full(len(times), LATEST)), watermarks)


def newest_values(timeline: Timeline) -> Releases:
    newest = {vintage: series.values[-1] for vintage, series in timeline.views() if len(series.values)}
    times = np.array(list(newest), np.int64)
    states = States(times, np.array(list(newest.values()), np.float64), times, np.full(len(times), LATEST))
    return Releases(timeline.vintages, states, timeline.vintages.tolist())


def all_states(timeline: Timeline, until: int) -> States:
    """Every value that the series had shown by a moment."""
    ended: list[tuple[Integers, Floats, Integers, Integers]] = []
    shown, since = NOTHING, NOTHING.times
    for vintage, series in chain(takewhile(lambda view: view[0] <= until, timeline.views()), [(LATEST, NOTHING)]):
        places = series.times.searchsorted(shown.times)
        stays = np.append(series.times, LATEST)[places] == shown.times
        stays &= np.append(series.values, np.nan)[places] == shown.values
        ended.append((shown.times[~stays], shown.values[~stays], since[~stays], np.full((~stays).sum(), vintage)))
        kept, since = since[stays], np.full(len(series.times), vintage)
        shown, since[places[stays]] = series, kept
    columns = [np.concatenate(column) for column in zip(*ended, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    return States(*(column[order] for column in columns))
