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
