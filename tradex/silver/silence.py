"""Which series `complete.per` waited for at a past moment. Vintages stand in for the runs that brought them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tradex.clock import EARLIEST, to_micros
from tradex.columnar.arrays import distinct, keep
from tradex.columnar.times import Integers, integers
from tradex.config.datasets import Dataset
from tradex.silver import watermarks
from tradex.silver.series import observations
from tradex.silver.series.observations import TIME, VINTAGE


class Silence:
    """Follows a history with an `idle_timeout` as runs would: a series that sends again takes no day back."""

    def __init__(self, dataset: Dataset, history: pa.Table, timezone: str) -> None:
        assert dataset.idle_timeout is not None
        self._dataset, self._timezone, self._timeout = dataset, timezone, to_micros(dataset.idle_timeout)
        history = keep(history, ~observations.are_blank(history))
        ranks, self._codes = observations.code_ranks(history)
        times, vintages = integers(history[TIME]), integers(history[VINTAGE])
        moments = vintages if dataset.future else np.maximum(vintages, times)
        order = np.argsort(moments, kind="stable")
        self._ranks, self._times, self._moments = ranks[order], times[order], moments[order]
        self._rewind()

    def _rewind(self) -> None:
        self._done, self._passed = 0, EARLIEST
        # The last time of each series, and from when its silence counts.
        self._ends, self._heard = np.full((2, len(self._codes)), EARLIEST)

    def _follow(self, until: int) -> None:
        """Moments are mostly asked for in order, so it goes on from the last."""
        if self._done and self._moments[self._done - 1] > until:
            self._rewind()
        while self._done < len(self._moments) and (moment := int(self._moments[self._done])) <= until:
            rows, before = slice(self._done, int(self._moments.searchsorted(moment, "right"))), self._ends.copy()
            np.maximum.at(self._ends, self._ranks[rows], self._times[rows])
            has_moved = self._ends > before
            for end in distinct(self._ends[has_moved]).tolist():
                reached = watermarks.reach(self._dataset, end, self._timezone)
                since = watermarks.silent_from(self._dataset, moment, end, reached)
                self._heard[has_moved & (self._ends == end)] = since
            passed = self._ends[(before == EARLIEST) & has_moved].min(initial=self._passed)
            self._done, self._passed = rows.stop, max(int(passed), self._awaited(self._ends, moment))

    def slowest(self, codes: Sequence[str], last_times: Integers, moment: int) -> int:
        """How far the dataset had come at a moment when its series had these ends."""
        self._follow(moment)
        current = dict(zip(codes, last_times.tolist(), strict=True))
        ends = np.array([current.get(code, EARLIEST) for code in self._codes])
        # One that has lost its newest values takes those days back.
        passed = ends[(ends > EARLIEST) & (ends < self._ends)].min(initial=min(self._passed, ends.max()))
        return max(int(passed), self._awaited(ends, moment))

    def _awaited(self, ends: Integers, moment: int) -> int:
        return int(ends[(ends > EARLIEST) & (self._heard > moment - self._timeout)].min(initial=ends.max()))
