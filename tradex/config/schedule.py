"""When a schedule, a duration or a cron line, is next due."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from tradex.durations import is_duration, parse_duration
from tradex.errors import ConfigError


def next_after(schedule: str, last: datetime, timezone: str) -> datetime:
    """The first due time after `last`, in UTC. A cron line is read on the clocks of `timezone`."""
    last = last.astimezone(UTC) if last.tzinfo else last.replace(tzinfo=UTC)
    if is_duration(schedule):
        return last + parse_duration(schedule)
    from croniter import croniter

    return croniter(schedule, last.astimezone(ZoneInfo(timezone))).get_next(datetime).astimezone(UTC)


def next_turn(schedule: str, last: datetime, timezone: str) -> datetime:
    """`next_after`, but for a time of day that has had its turn."""
    slot = next_after(schedule, last, timezone)
    while _is_repeat(schedule, slot, timezone):
        slot = next_after(schedule, slot, timezone)
    return slot


def _is_repeat(schedule: str, slot: datetime, timezone: str) -> bool:
    """Whether a time of day comes again as summer time ends. As in cron, a `*` makes it an interval, which goes on."""
    if is_duration(schedule) or not slot.astimezone(ZoneInfo(timezone)).fold:
        return False
    from croniter import croniter

    is_hourly = croniter(schedule).expanded[1] == ["*"]
    return not (is_hourly or any("*" in part for part in schedule.split()[:2]))


def check_schedule(schedule: str) -> None:
    if is_duration(schedule):
        if not parse_duration(schedule):
            raise ConfigError("A schedule of no length would never rest. Write at least 1s.")
        return
    try:
        # Finding a next time also catches a line that never comes, such as 30 February.
        next_after(schedule, datetime(2024, 1, 1, tzinfo=UTC), "UTC")
    except (ValueError, KeyError):
        raise ConfigError(
            f'"{schedule}" is not a schedule. Write a duration, such as 15m, or a cron line, such as "0 6 * * 1-5".'
        ) from None
