"""Calendar arithmetic on whole arrays. Times are microseconds since 1970; days and months count from 1970."""

import numpy as np
from numpy.typing import NDArray

from tradex.clock import DAY
from tradex.columnar.zones import from_wall, to_wall

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]


def local_days(times: Integers, timezone: str) -> Integers:
    return to_wall(times, timezone) // DAY


def months_of(days: Integers) -> Integers:
    low, high = (int(days.min()), int(days.max())) if len(days) else (0, 0)
    if (high - low) // 28 >= len(days):
        return days.view("datetime64[D]").astype("datetime64[M]").view(np.int64)
    # Looking a day up is several times faster than working out its month.
    first, last = np.array([low, high], "datetime64[D]").astype("datetime64[M]").view(np.int64)
    months = np.arange(first, last + 2)
    starts = first_days(months)
    return np.repeat(months[:-1], np.diff(starts))[days - starts[0]]


def first_days(months: Integers) -> Integers:
    return months.view("datetime64[M]").astype("datetime64[D]").view(np.int64)


def weekdays(days: Integers) -> Integers:
    """Monday is 0."""
    return (days + 3) % 7


def earlier(times: Integers, timezone: str, *, days: int = 0, months: int = 0) -> Integers:
    """The same time of day, that many calendar days and months before. Month ends match month ends."""
    if not len(times) or not (days or months):
        return times
    walls = to_wall(times, timezone)
    dates = walls // DAY
    # Where the clocks skip midnight, a date is stored at 01:00 and still means the day's start.
    clock = np.where(from_wall(dates * DAY, timezone) == times, 0, walls - dates * DAY)
    if months:
        dates = _months_earlier(dates, months)
    return from_wall((dates - days) * DAY + clock, timezone)


def _months_earlier(days: Integers, count: int) -> Integers:
    months = months_of(days)
    span = np.arange(months.min(), months.max() + 2)
    place = months - span[0]
    starts, targets = first_days(span), first_days(span - count)
    target_end = targets[place + 1] - 1
    same_day = np.minimum(targets[place] + days - starts[place], target_end)
    return np.where(days == starts[place + 1] - 1, target_end, same_day)
