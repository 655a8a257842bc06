"""The end of one series, which may lie before the watermark of the dataset that holds it."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from tradex.clock import DAY, EARLIEST, day_start
from tradex.columnar.arrays import keep
from tradex.columnar.times import Integers, integers
from tradex.columnar.zones import to_wall
from tradex.config.datasets import Dataset
from tradex.expressions import calendars
from tradex.expressions.series import Series
from tradex.periods import WEEKDAYS, Period, Weekday, past_days_off, period_end
from tradex.silver import watermarks
from tradex.silver.series import observations
from tradex.silver.series.observations import TIME
from tradex.silver.views import View, newest_observation

# How many of a series' last observations show its rhythm.
RECENT = 24
# From the last working day before a weekend with a holiday on either side, to the first after it.
_LONGEST_BREAK = 6 * DAY
# Fewer daily observations may miss a weekend by chance.
_SHOW_WEEKENDS = 10
_FEWEST_DAYS: dict[Period, int] = {"year": 360, "half": 175, "quarter": 85, "month": 24}


class Neighbours(Struct, frozen=True, dict=True):
    """The other series of a dataset or report, as far as they show when one was due."""

    # The last time of any of them.
    newest: int
    # Their observations in a span of time, in the stored columns.
    between: Callable[[int, int], pa.Table]

    @classmethod
    def in_view(cls, view: View) -> "Neighbours":
        newest = view.snapshot.last
        if view.as_of is not None:
            newest = newest_observation(view, max(view.as_of, view.watermark or EARLIEST))
        return cls(EARLIEST if newest is None else newest, partial(view.series, None))

    @classmethod
    def in_table(cls, table: pa.Table) -> "Neighbours":
        times = integers(table[TIME])
        return cls(int(times.max()), lambda first, last: keep(table, (times >= first) & (times <= last)))

    @cached_property
    def _resumptions(self) -> dict[int, int | None]:
        return {}

    def resume_after(self, time: int) -> int | None:
        """The next time of any series, if one that has a value at `time` also goes on after a short break."""
        if time not in self._resumptions:
            table = self.between(time, time + _LONGEST_BREAK)
            codes, times = observations.code_ranks(table)[0], integers(table[TIME])
            goes_on = np.isin(codes[times > time], codes[times == time]).any()
            self._resumptions[time] = int(times[times > time].min()) if goes_on else None
        return self._resumptions[time]


def with_own_end(series: Series, dataset: Dataset | None, timezone: str, neighbours: Neighbours) -> Series:
    """A series that came with the watermark of its dataset, which becomes its horizon."""
    if (watermark := series.watermark) is None:
        return series
    end = _own_end(series.times, watermark, dataset, timezone, neighbours)
    return replace(series, watermark=end, horizon=watermark if end < watermark else None)


def _own_end(times: Integers, watermark: int, dataset: Dataset | None, timezone: str, neighbours: Neighbours) -> int:
    """How far a series with these `times` is complete, given the watermark of its dataset, or of a report.

    One that others have left behind is complete until its next value was due. That is not on a day off, nor on a
    holiday that its neighbours kept too.
    """
    if not len(times) or (dataset and dataset.sparse):
        return watermark
    last, end = int(times[-1]), watermark
    if last < watermark and last < neighbours.newest:
        end = min(watermark, _before_next(times[-RECENT:], dataset, timezone, neighbours))
    if dataset and dataset.business_days and end >= last and _are_dates(times[-RECENT:], timezone):
        return past_days_off(end, dataset.business_days, timezone)
    return end


def _before_next(times: Integers, dataset: Dataset | None, timezone: str, neighbours: Neighbours) -> int:
    last, days = int(times[-1]), calendars.local_days(times, timezone)
    stated = watermarks.reach(dataset, last, timezone) if dataset else last
    step = int(np.diff(days).min()) if len(days) > 1 else 0
    if period := next((period for period, fewest in _FEWEST_DAYS.items() if step >= fewest), None):
        return max(stated, period_end(last, period, timezone))
    if not step:
        return stated
    end = past_days_off(day_start(last, timezone, step) - 1, _working_days(days, step, dataset), timezone)
    resumed = neighbours.resume_after(last) if step == 1 else None
    return max(stated, end, last if resumed is None else day_start(resumed, timezone) - 1)


def _working_days(days: Integers, step: int, dataset: Dataset | None) -> tuple[Weekday, ...]:
    """As stated, or else Monday to Friday for a daily series that has kept to those. Empty stands for all."""
    if dataset and dataset.business_days:
        return dataset.business_days
    keeps_weekdays = step == 1 and len(days) >= _SHOW_WEEKENDS and (calendars.weekdays(days) < 5).all()
    return WEEKDAYS[:5] if keeps_weekdays else ()


def _are_dates(times: Integers, timezone: str) -> bool:
    return not (to_wall(times, timezone) % DAY).any()
