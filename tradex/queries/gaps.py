"""The stretches of a dataset's history that have no row."""

from collections.abc import Collection
from datetime import datetime, timedelta

import numpy as np
from msgspec import Struct

from tradex.clock import DAY, from_micros, to_micros
from tradex.columnar.times import Integers
from tradex.columnar.zones import to_wall
from tradex.periods import WEEKDAYS, Weekday
from tradex.publish.datasets import Part
from tradex.silver.parts import Parts

# A file never changes, so a page that asks again and again reads each once.
_REMEMBERED_FILES = 20_000
_stretches: dict[tuple[str, tuple[str, ...], str, int], tuple[Integers, Integers]] = {}


class Gap(Struct, frozen=True):
    """The times of the rows on either side."""

    after: datetime
    before: datetime


def working_time(start: datetime, end: datetime, days: Collection[Weekday], timezone: str) -> timedelta:
    """The time between two moments that falls on these days of the week. With none, all of it."""
    if not days:
        return end - start
    first, last = _on_working_clock(np.array([to_micros(start), to_micros(end)]), days, timezone).tolist()
    return timedelta(microseconds=last - first)


def _on_working_clock(times: Integers, days: Collection[Weekday], timezone: str) -> Integers:
    """What a wall clock would show that stood still on all other days."""
    walls = to_wall(times, timezone)
    if not days:
        return walls
    dates, week = (walls // DAY).view("M8[D]"), [day in days for day in WEEKDAYS]
    # From the first day of the calendar, since NumPy counts backwards by another rule.
    whole_days = np.busday_count(np.datetime64("0001-01-01"), dates, weekmask=week)
    return whole_days * DAY + np.where(np.is_busday(dates, weekmask=week), walls % DAY, 0)


def find_gaps(parts: Parts, longer_than: timedelta, now: datetime, days: Collection[Weekday] = ()) -> tuple[Gap, ...]:
    """The gaps, oldest first. They are measured on the wall clock, so a day of 25 hours is still one day."""
    step, zone = to_micros(longer_than), parts.snapshot.timezone
    covered = [_covered(parts, part, step) for part in parts.between()] if parts.snapshot.event_time else []
    if not covered:
        return ()
    starts, ends = (np.concatenate(side) for side in zip(*covered, strict=True))
    order = np.argsort(starts)
    after, before = np.maximum.accumulate(ends[order])[:-1], starts[order][1:]
    is_gap = (before - after > step) & (before <= to_micros(now))
    if not is_gap.any():
        return ()
    after, before = after[is_gap], before[is_gap]
    is_gap = _on_working_clock(before, days, zone) - _on_working_clock(after, days, zone) > step
    edges = zip(after[is_gap].tolist(), before[is_gap].tolist(), strict=True)
    return tuple(Gap(from_micros(start), from_micros(end)) for start, end in edges)


def _covered(parts: Parts, part: Part, step: int) -> tuple[Integers, Integers]:
    """The starts and ends of the stretches in which a file's rows follow each other closely."""
    if part.last - part.first <= step or not part.rows:
        return np.array([part.first]), np.array([part.last])
    key = (part.hash, parts.snapshot.event_time, parts.snapshot.timezone, step)
    if (found := _stretches.get(key)) is None:
        times = np.sort(parts.times(part))
        breaks = np.diff(times) > step
        if len(_stretches) >= _REMEMBERED_FILES:
            _stretches.clear()
        found = _stretches[key] = times[np.append(True, breaks)], times[np.append(breaks, True)]
    return found
