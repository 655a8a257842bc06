"""Calendar arithmetic on whole arrays. Times are microseconds since 1970; days and months count from 1970.

A wall time is what a clock in the zone shows, counted as if the zone were UTC.
"""

from collections.abc import Sequence
from datetime import timedelta
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tradex.clock import DAY, SECOND
from tradex.expressions.moments import from_micros

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

# zoneinfo does not list a zone's clock changes, so they are found by probing, one block of time at once.
_PROBE = 3 * DAY
_BLOCK = 128 * _PROBE
_EARLIEST, _LATEST = -719_000 * DAY, 2_932_800 * DAY  # just inside the years 1 to 9999


def to_wall(times: Integers, timezone: str) -> Integers:
    if timezone == "UTC" or not len(times):
        return times
    starts, offsets = _offsets(timezone, _blocks(times))
    first, last = np.searchsorted(starts[1:], [times.min(), times.max()], side="right")
    if first == last:
        return times + offsets[first]
    return times + offsets[first:][np.searchsorted(starts[first + 1 : last + 1], times, side="right")]


def from_wall(walls: Integers, timezone: str) -> Integers:
    """A wall time that came twice is the first of the two; one that was skipped moves forward."""
    if timezone == "UTC" or not len(walls):
        return walls
    starts, offsets = _offsets(timezone, _blocks(walls))
    changes = starts[1:] + np.maximum(offsets[:-1], offsets[1:])
    return walls - offsets[np.searchsorted(changes, walls, side="right")]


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


def _blocks(times: Integers) -> Sequence[int]:
    """The blocks that hold these times, give or take the day by which a wall time can differ."""
    first, last = (int(times.min()) - DAY) // _BLOCK, (int(times.max()) + DAY) // _BLOCK
    if last - first < 150:
        return range(first, last + 1)
    # One row dated 9999 must not cost eight thousand years of probing.
    return tuple(np.union1d((times - DAY) // _BLOCK, (times + DAY) // _BLOCK).tolist())


@lru_cache(maxsize=256)
def _offsets(timezone: str, blocks: Sequence[int]) -> tuple[Integers, Integers]:
    """The times from which each offset from UTC holds, and those offsets."""
    starts, offsets = zip(*(change for block in blocks for change in _changes(timezone, block)), strict=True)
    keep = np.append(True, np.diff(offsets) != 0)
    return np.array(starts, np.int64)[keep], np.array(offsets, np.int64)[keep]


@lru_cache(maxsize=4096)
def _changes(timezone: str, block: int) -> tuple[tuple[int, int], ...]:
    start = block * _BLOCK
    changes = [(start, offset_at(start, timezone))]
    for high in range(start + _PROBE, start + _BLOCK + 1, _PROBE):
        before, low = changes[-1][1], high - _PROBE
        if offset_at(high, timezone) == before:
            continue
        while high - low > SECOND:
            middle = (low + high) // (2 * SECOND) * SECOND
            low, high = (middle, high) if offset_at(middle, timezone) == before else (low, middle)
        changes.append((high, offset_at(high, timezone)))
    return tuple(changes)


def offset_at(time: int, timezone: str) -> int:
    offset = from_micros(min(max(time, _EARLIEST), _LATEST), timezone).utcoffset()
    return (offset or timedelta()) // timedelta(microseconds=1)
