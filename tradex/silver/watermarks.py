"""How far a dataset is complete."""

from datetime import datetime
from typing import TYPE_CHECKING

from msgspec import Struct

from tradex.clock import LATEST, to_micros
from tradex.config.datasets import Dataset
from tradex.publish.datasets import Head

if TYPE_CHECKING:
    from tradex.silver.parts import Parts


class Frontier(Struct, frozen=True):
    """The events on either side of the present."""

    newest: int | None = None
    upcoming: int | None = None


def frontier(parts: "Parts", now: int) -> Frontier:
    if not parts.snapshot.event_time:
        return Frontier()
    newest: int | None = None
    upcoming = LATEST
    for partition in sorted(parts.snapshot.partitions, key=lambda partition: -partition.last):
        if newest is not None and partition.last <= newest:
            break
        visible = [part for part in parts.of(partition.name) if part.role == "rows"]
        for part in visible:
            if part.last > now:
                times = parts.times(part) if part.first <= now else None
                upcoming = min(upcoming, part.first if times is None else int(times[times > now].min()))
        if past := [part for part in visible if part.first <= now]:
            found = parts.newest(past, now)
            newest = found if newest is None else max(newest, found)
    return Frontier(newest, None if upcoming == LATEST else upcoming)


def is_idle(dataset: Dataset, last_new_at: datetime, now: datetime) -> bool:
    return dataset.idle_timeout is not None and now - last_new_at >= dataset.idle_timeout


def advance(dataset: Dataset, previous: int | None, newest: int | None, idle_at: datetime | None) -> int | None:
    """The watermark after a successful run. `idle_at` is its time, if the source has long been quiet."""
    if dataset.is_lookup:
        return None
    reached = [time for time in (newest, to_micros(idle_at) if idle_at else None) if time is not None]
    marks = [time - to_micros(dataset.allowed_lateness) for time in reached]
    return max((mark for mark in (previous, *marks) if mark is not None), default=None)


def may_advance(dataset: Dataset, head: Head, now: datetime) -> bool:
    """Whether a run that brings nothing would move the watermark all the same."""
    if head.next_event is not None and head.next_event <= to_micros(now):
        return True
    idle_at = now if is_idle(dataset, head.last_new_at, now) else None
    return advance(dataset, head.watermark, head.newest, idle_at) != head.watermark
