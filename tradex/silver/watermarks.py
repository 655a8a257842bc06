"""How far a dataset is complete."""

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING

from msgspec import Struct

from tradex.clock import DAY, EARLIEST, LATEST, from_micros, to_micros
from tradex.config.datasets import Dataset
from tradex.periods import past_days_off, period_end
from tradex.publish.datasets import GroupEnd, Head
from tradex.store.records import fingerprint

if TYPE_CHECKING:
    from tradex.silver.parts import Parts

_RULES = {"complete", "sparse", "business_days", "future"}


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


def present(dataset: Dataset, now: int) -> int:
    """The last time whose rows count."""
    return LATEST if dataset.future else now


def rules_of(dataset: Dataset) -> str:
    """Stands for the keys that say what a row completes. Under other rules, an old watermark proves nothing."""
    rules = dataset.model_dump(mode="json", include=_RULES, exclude_defaults=True)
    return fingerprint(rules) if rules else ""


def reach(dataset: Dataset, newest: int, timezone: str, *, dated: bool = False) -> int:
    """How far rows up to `newest` make the data complete. `dated` says that their times are dates."""
    whole = dataset.complete.whole
    end = period_end(newest, whole, timezone) if whole else newest
    ends_a_day = dated or (whole is not None and end == period_end(end, "day", timezone))
    # Days off must not use up the time that late rows are given.
    return past_days_off(end, dataset.business_days, timezone) if ends_a_day and not dataset.lateness else end


def is_idle(dataset: Dataset, last_new_at: datetime, now: datetime) -> bool:
    return dataset.idle_timeout is not None and now - last_new_at >= dataset.idle_timeout


def silent_from(dataset: Dataset, heard_at: int, newest: int, reached: int) -> int:
    """When silence starts to count: as the last rows came, or after the days off that follow their day."""
    has_days_off = dataset.complete.whole not in ("week", "month") and reached - newest >= DAY
    return max(heard_at, reached) if dataset.business_days and has_days_off and newest <= heard_at else heard_at


def _is_silent(dataset: Dataset, heard_at: datetime, end: Head | GroupEnd, now: datetime) -> bool:
    if end.newest is not None and end.reach is not None:
        heard_at = from_micros(silent_from(dataset, to_micros(heard_at), end.newest, end.reach))
    return is_idle(dataset, heard_at, now)


def advance(dataset: Dataset, previous: int | None, reached: int | None, idle_at: datetime | None) -> int | None:
    """The watermark after a successful run. `idle_at` is its time, if the source has long been quiet."""
    if dataset.is_lookup:
        return None
    times = [time for time in (reached, to_micros(idle_at) if idle_at else None) if time is not None]
    marks = [time - to_micros(dataset.lateness) for time in times]
    return max((mark for mark in (previous, *marks) if mark is not None), default=None)


def at_the_time(
    dataset: Dataset, newest: int, timezone: str, moment: int, quiet_since: Callable[[], int], current: int | None
) -> int | None:
    """The watermark at a past moment, when series reached to `newest`. `current` is today's."""
    followed, timeout, reached = None, dataset.idle_timeout, reach(dataset, newest, timezone)
    if timeout is None or current is None:
        return advance(dataset, None, reached, None)
    if moment - silent_from(dataset, quiet_since(), newest, reached) >= to_micros(timeout):
        # It followed the clock, but no further than runs have taken it since.
        followed = min(moment - to_micros(dataset.lateness), current)
    return advance(dataset, followed, reached, None)


def may_advance(dataset: Dataset, head: Head, now: datetime) -> bool:
    """Whether a run that brings nothing would move the watermark all the same."""
    if head.rules != rules_of(dataset) or (head.next_event is not None and head.next_event <= to_micros(now)):
        return True
    return _watermark(dataset, head, _floor(dataset, head), now) != head.watermark


def awaited_groups(dataset: Dataset, head: Head, now: datetime | None) -> list[GroupEnd]:
    """The groups that are behind another, the slowest first. At `now`, those that are silent no longer count."""
    furthest = max((group.reach for group in head.groups), default=0)
    behind = [group for group in head.groups if group.reach < furthest]
    heard = [group for group in behind if not (now and _is_silent(dataset, group.heard_at, group, now))]
    return sorted(heard, key=lambda group: group.reach)


def silent_groups(dataset: Dataset, head: Head) -> list[GroupEnd]:
    """The groups that are behind another, and were no longer waited for at the last run."""
    behind = awaited_groups(dataset, head, None)
    return [group for group in behind if _is_silent(dataset, group.heard_at, group, head.committed_at)]


def new_groups(old: Head, new: Head) -> list[GroupEnd]:
    known = {group.values for group in old.groups}
    return [group for group in new.groups if group.values not in known]


def _floor(dataset: Dataset, head: Head) -> int | None:
    """The head's watermark, unless its rows alone decide the next. Silence may have taken it further than they do."""
    if dataset.idle_timeout is not None or head.newest is None or head.watermark is None:
        return head.watermark
    # Without keys such as `complete`, it stays past rows that have gone until --reset-cursor.
    is_stricter = head.lateness is not None and head.lateness < to_micros(dataset.lateness)
    return None if head.rules or is_stricter else head.watermark


def _setbacks(old: Head, new: Head, awaited: list[GroupEnd]) -> list[int]:
    """The ends that an old watermark does not speak for: of new groups, and of any that has lost its newest rows."""
    known = {group.values: group.reach for group in old.groups}
    ends = [(known.get(group.values, LATEST), group.reach) for group in new.groups]
    if (was := _reached(old)) is not None and (now := _reached(new)) is not None:
        ends.append((was, now))
    # Silence may have taken it past all groups. That time is still to come once one sends, and another is awaited.
    if awaited and known and any(group.reach > known.get(group.values, EARLIEST) for group in new.groups):
        ends.append((LATEST, max(awaited[0].reach, *known.values())))
    return [end for before, end in ends if end < before]


def _reached(head: Head) -> int | None:
    return head.newest if head.reach is None else head.reach


def _watermark(dataset: Dataset, head: Head, previous: int | None, asked_at: datetime | None) -> int | None:
    """Silence counts only if the source was asked."""
    awaited = awaited_groups(dataset, head, asked_at)
    reached = awaited[0].reach if awaited else _reached(head)
    is_quiet = asked_at and asked_at != head.last_new_at and _is_silent(dataset, head.last_new_at, head, asked_at)
    return advance(dataset, previous, reached, asked_at if is_quiet else None)


def measured(
    dataset: Dataset,
    head: Head,
    parts: "Parts | None",
    before: "Parts | None",
    now: datetime,
    *,
    polled: bool = False,
    resets: bool = False,
) -> Head:
    """The head with the watermark of `parts`. It comes with that of `before`, and with its new `last_new_at`."""
    rules, until = rules_of(dataset), present(dataset, to_micros(now))
    is_same = rules == head.rules
    edge = frontier(parts, until) if parts else Frontier()
    groups: tuple[GroupEnd, ...] = ()
    reached = None
    if parts and edge.newest is not None and rules:
        reached = _reach_in(dataset, parts, edge.newest)
        if dataset.complete.per:
            groups = _groups(dataset, head, parts, before if is_same else None, until, now)
    new = head.replace(rules=rules, newest=edge.newest, next_event=edge.upcoming, reach=reached, groups=groups)
    previous = _floor(dataset, new) if is_same and not resets else None
    if previous is not None and (rules or before is None):
        ends = _setbacks(head, new, awaited_groups(dataset, new, now))
        previous = min([previous, *(end - to_micros(dataset.lateness) for end in ends)])
    watermark = _watermark(dataset, new, previous, now if polled else None)
    return new.replace(watermark=watermark, lateness=to_micros(dataset.lateness))


def of_rows(dataset: Dataset, parts: "Parts", now: int) -> int | None:
    """The watermark that these rows give by themselves, with no regard to earlier runs or to silence."""
    from tradex.silver.group_ends import GroupScan

    until, per = present(dataset, now), dataset.complete.per
    if (newest := frontier(parts, until).newest) is None:
        return None
    lowest = min(GroupScan(parts, per, until).whole().values(), default=newest) if per else newest
    return advance(dataset, None, _reach_in(dataset, parts, lowest), None)


def _reach_in(dataset: Dataset, parts: "Parts", newest: int) -> int:
    return reach(dataset, newest, parts.snapshot.timezone, dated=parts.is_dated)


def _groups(
    dataset: Dataset, head: Head, parts: "Parts", before: "Parts | None", until: int, now: datetime
) -> tuple[GroupEnd, ...]:
    from tradex.silver.group_ends import GroupScan

    scan, old = GroupScan(parts, dataset.complete.per, until), {group.values: group for group in head.groups}
    known = {values: group.newest for values, group in old.items()}
    ends = scan.since(before, known, head.next_event) if before else scan.whole()
    return tuple(
        GroupEnd(
            values=values,
            newest=newest,
            reach=_reach_in(dataset, parts, newest),
            heard_at=old[values].heard_at if values in old and newest <= known[values] else now,
        )
        for values, newest in sorted(ends.items(), key=str)
    )
