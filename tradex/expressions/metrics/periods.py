"""Resample a series to whole weeks, months, quarters or years."""

import numpy as np

from tradex.expressions import calendars
from tradex.expressions.calendars import Floats, Integers
from tradex.expressions.moments import DAY
from tradex.expressions.series import Series, observed

_MONTHS = {"month": 1, "quarter": 3, "year": 12}
# A weekend and a holiday can put a period's first or last working day this far from its edge.
_DAYS_OFF = 4


def resample(series: Series, period: str, method: str, timezone: str) -> Series:
    if series.watermark is None:
        return series  # Only an empty series has none.
    days = calendars.local_days(series.times, timezone)
    reached = calendars.local_days(np.array([series.watermark]), timezone)
    unfinished = _first_days(_periods(_first_open_day(days, reached, period), period), period)
    # The unfinished period's value will be dated at its start, so the result is complete only before that.
    watermark = min(series.watermark, int(calendars.from_wall(unfinished * DAY, timezone)[0]) - 1)
    if not len(days):
        return Series(series.times, series.values, watermark)
    # Clocks that go back across midnight must not reopen a period.
    periods = np.maximum.accumulate(_periods(days, period))
    edges = np.append(0, np.flatnonzero(np.diff(periods)) + 1)
    starts = _first_days(periods[edges], period)
    values = _reduce(series.values, edges, method)
    whole = starts + _DAYS_OFF >= days[0]
    return observed(calendars.from_wall(starts[whole] * DAY, timezone), values[whole], watermark)


def _periods(days: Integers, period: str) -> Integers:
    return (days + 3) // 7 if period == "week" else calendars.months_of(days) // _MONTHS[period]


def _first_days(periods: Integers, period: str) -> Integers:
    return periods * 7 - 3 if period == "week" else calendars.first_days(periods * _MONTHS[period])


def _first_open_day(days: Integers, reached: Integers, period: str) -> Integers:
    """The day after the watermark's day or, in a monthly or quarterly series, after its month or quarter."""
    step = 0 if period == "week" else min(_months_between_observations(days), _MONTHS[period])
    if not step:
        return reached + 1
    return calendars.first_days((calendars.months_of(reached) // step + 1) * step)


def _months_between_observations(days: Integers) -> int:
    """1, 3 or 12 for a series that keeps to one place in the month, and 0 for any other."""
    if len(days) < 2 or np.diff(days).min() < 28 - _DAYS_OFF:
        return 0
    months = calendars.months_of(days)
    from_start, to_end = days - calendars.first_days(months), calendars.first_days(months + 1) - days
    if min(np.ptp(from_start), np.ptp(to_end)) > _DAYS_OFF:
        return 0
    return next(step for step in (12, 3, 1) if not (np.diff(months) % step).any())


def _reduce(values: Floats, edges: Integers, method: str) -> Floats:
    ends = np.append(edges[1:], len(values))
    if method == "first":
        return values[edges]
    if method == "last":
        return values[ends - 1]
    sums = np.add.reduceat(values, edges)
    return sums if method == "sum" else sums / (ends - edges)
