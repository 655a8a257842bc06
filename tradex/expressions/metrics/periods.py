"""Resample a series to whole periods, and fill the periods that it lacks."""

import numpy as np

from tradex.clock import DAY, HOUR
from tradex.columnar.zones import from_wall, to_wall
from tradex.expressions import calendars
from tradex.expressions.calendars import Floats, Integers
from tradex.expressions.series import Series, observed
from tradex.periods import MONTHS_IN

_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_LENGTHS = {"hour": HOUR, "day": DAY}
_DAYS_IN = {"day": 1, "week": 7}
_REDUCTIONS: dict[str, np.ufunc] = {"max": np.maximum, "min": np.minimum}
# A weekend and a holiday can put a period's first or last working day this far from its edge.
_DAYS_OFF = 4
# How many of a series' first days show on which it has observations.
_FIRST_DAYS = 24


def resample(series: Series, period: str, method: str, timezone: str) -> Series:
    if series.watermark is None:
        return series  # Only an empty series has none.
    if period in _LENGTHS:
        return _resample_by_clock(series, series.watermark, _LENGTHS[period], method, timezone)
    days = calendars.local_days(series.times, timezone)
    reached = calendars.local_days(np.array([series.watermark]), timezone)
    if is_intraday := not np.diff(days).all():
        # With several observations a day, the watermark's own day may still get more.
        reached = calendars.local_days(np.array([_covered_until(series.times, series.watermark)]), timezone) - 1
    first_open = _first_open_day(days, _reached_by_totals(series, reached, timezone), period)
    for totals in series.totals:
        # A total so far does not stand for all of its month, nor for a day of which rows are known to wait.
        if totals.open_from is not None and (totals.is_held or totals.period in MONTHS_IN):
            begun = calendars.local_days(np.array([totals.open_from]), timezone)
            first_open = np.minimum(first_open, begun if totals.is_held else np.maximum(reached + 1, begun))
    unfinished = _first_days(_periods(first_open, period), period)
    # The unfinished period's value will be dated at its start, so the result is complete only before that.
    watermark = min(series.watermark, int(from_wall(unfinished * DAY, timezone)[0]) - 1)
    if not len(days):
        return Series(series.times, series.values, watermark)
    # Clocks that go back across midnight must not reopen a period.
    periods = np.maximum.accumulate(_periods(days, period))
    edges = np.append(0, np.flatnonzero(np.diff(periods)) + 1)
    starts = _first_days(periods[edges], period)
    values = _reduce(series.values, edges, method)
    first = int(_lacks_days(days, int(starts[0]), period))
    if is_intraday and days[0] == starts[0]:
        first = int(_starts_late(series.times, _clock_starts(series.times, DAY, timezone)))
    return observed(from_wall(starts[first:] * DAY, timezone), values[first:], watermark)


def _reached_by_totals(series: Series, reached: Integers, timezone: str) -> Integers:
    """The last day up to which a report's totals count, when its cutoff is on the day `reached`.

    A week belongs to the month of its Monday, and a day that starts at 07:00 to its own date, though both run on.
    """
    for totals in series.totals:
        if totals.open_from is not None and totals.period in _DAYS_IN:
            before = calendars.local_days(np.array([totals.open_from]), timezone) - 1
            last = before + _DAYS_IN[totals.period]
            reached = np.where(reached >= last, last, np.minimum(reached, before))
    return reached


def _lacks_days(days: Integers, start: int, period: str) -> bool:
    """Whether an observation was due in the period that begins on `start`, before the series' first."""
    if step := _months_in_step(days, period):
        return bool(np.ptp(calendars.months_of(np.array([start, days[0]])) // step))
    early = days[np.append(True, days[1:] > days[:-1])][:_FIRST_DAYS]
    missed = np.arange(start, days[0] - _step(early) + 1)
    # Less than a week shows no day off.
    kept = np.unique(calendars.weekdays(early)) if early[-1] - early[0] >= 6 else np.arange(7)
    new_year = _first_days(_periods(days[:1], "year"), "year")
    is_holiday = (missed >= new_year) & (missed < new_year + (1 if len(kept) == 7 else _DAYS_OFF))
    # A month's first working day may be a holiday.
    spared = period != "week" and len(kept) in (5, 6) and _step(early) == 1
    return bool(np.isin(calendars.weekdays(missed[~is_holiday]), kept).sum() > spared)


def _resample_by_clock(series: Series, watermark: int, length: int, method: str, timezone: str) -> Series:
    times = series.times
    starts = _clock_starts(times, length, timezone)
    # A bare date stands for its whole day.
    if not np.array_equal(starts, times):
        [unfinished] = _clock_starts(np.array([_covered_until(times, watermark)]), length, timezone)
        watermark = min(watermark, int(unfinished) - 1)
    if held := [totals.open_from for totals in series.totals if totals.is_held and totals.open_from is not None]:
        watermark = min(watermark, int(_clock_starts(np.array(held), length, timezone).min()) - 1)
    if not len(times):
        return Series(times, series.values, watermark)
    edges = np.append(0, np.flatnonzero(np.diff(np.maximum.accumulate(starts))) + 1)
    first = int(_starts_late(times, starts))
    return observed(starts[edges][first:], _reduce(series.values, edges, method)[first:], watermark)


def _starts_late(times: Integers, starts: Integers) -> bool:
    """Whether a series runs round the clock, and yet lacks the start of its first hour or day."""
    second = int((starts > starts[0]).argmax())
    return bool(second and times[0] - starts[0] >= _step(times) > times[second] - starts[second])


def _step(times: Integers) -> int:
    return int(np.diff(times).min()) if len(times) > 1 else 1


def _covered_until(times: Integers, watermark: int) -> int:
    """The first instant that may still get an observation: none comes sooner after the last than any has before."""
    return max(int(times[-1]) + _step(times), watermark + 1)


def _clock_starts(times: Integers, length: int, timezone: str) -> Integers:
    walls = to_wall(times, timezone)
    # An hour that the clocks repeat is two hours.
    return from_wall(walls - walls % DAY, timezone) if length == DAY else times - walls % length


def fill(series: Series, value: float, period: str, timezone: str) -> Series:
    """The series with a value in each period that has none, as far as its dataset is complete."""
    if not len(series.times) or (reach := series.reach) is None:
        return series
    days = calendars.local_days(np.append(series.times, reach), timezone)
    periods = days if period.endswith("day") else _periods(days, period)
    lacking = np.setdiff1d(np.arange(periods[0], periods[-1] + 1), periods[:-1])
    if period == "weekday":
        lacking = lacking[calendars.weekdays(lacking) < 5]
    elif period != "day":
        lacking = _usual_days(lacking, period, days[:-1])
    added = from_wall(lacking * DAY, timezone)
    places = series.times.searchsorted(added)
    return observed(np.insert(series.times, places, added), np.insert(series.values, places, value), reach)


def _usual_days(periods: Integers, period: str, days: Integers) -> Integers:
    """The start of each period, unless the series keeps to another weekday, or to the ends of months."""
    if len(days) > 1 and period == "week" and not np.ptp(calendars.weekdays(days)):
        return _first_days(periods, period) + calendars.weekdays(days[:1])
    if len(days) > 1 and period == "month" and (calendars.months_of(days + 1) > calendars.months_of(days)).all():
        return _first_days(periods + 1, period) - 1
    return _first_days(periods, period)


def _periods(days: Integers, period: str) -> Integers:
    return (days + 3) // 7 if period == "week" else calendars.months_of(days) // _MONTHS[period]


def _first_days(periods: Integers, period: str) -> Integers:
    return periods * 7 - 3 if period == "week" else calendars.first_days(periods * _MONTHS[period])


def _first_open_day(days: Integers, reached: Integers, period: str) -> Integers:
    """The day after the watermark's day or, in a monthly or quarterly series, after its last month or quarter."""
    if not (step := _months_in_step(days, period)):
        return reached + 1
    return np.maximum(reached + 1, calendars.first_days((calendars.months_of(days[-1:]) // step + 1) * step))


def _months_in_step(days: Integers, period: str) -> int:
    """How many months of a period one observation stands for."""
    return 0 if period == "week" else min(months_between_observations(days), _MONTHS[period])


def months_between_observations(days: Integers) -> int:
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
    if method == "count":
        return (ends - edges).astype(np.float64)
    totals = _REDUCTIONS.get(method, np.add).reduceat(values, edges)
    return totals / (ends - edges) if method == "mean" else totals
