"""Dates, times and versions as users give them, turned into instants."""

import re
from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

from tradex.clock import EARLIEST, LATEST, day_start, in_zone, to_micros
from tradex.errors import ConfigError

Moment = str | date | datetime

VERSION = re.compile(r"v\d{8}_\d{6}_\d{6}")


def first_instant(value: Moment | None, timezone: str) -> int:
    return EARLIEST if value is None else _parse(value, timezone)[0]


def last_instant(value: Moment | None, timezone: str) -> int:
    """The end of a time: a date includes its whole day."""
    return LATEST if value is None else _parse(value, timezone)[1]


def as_of_instant(value: Moment | None, timezone: str) -> int | None:
    """The last instant that a read as of this time knows of. None reads the present."""
    return None if value is None else last_instant(value, timezone)


def span(start: Moment | None, end: Moment | None, timezone: str) -> tuple[int, int]:
    first, last = first_instant(start, timezone), last_instant(end, timezone)
    if first > last:
        raise ConfigError(f"The range starts on {start} and ends before that, on {end}. Swap the two.")
    return first, last


def _parse(value: Moment, timezone: str) -> tuple[int, int]:
    moment = _from_text(value.strip()) if isinstance(value, str) else value
    if isinstance(moment, datetime):
        instant = to_micros(in_zone(moment, timezone))
        return instant, instant
    if not isinstance(moment, date):
        raise ConfigError(f"{value!r} is not a time. Give a date, a datetime, or text such as 2025-11-01.")
    first = to_micros(datetime.combine(moment, time(), ZoneInfo(timezone)))
    return first, day_start(first, timezone, 1) - 1


def _from_text(text: str) -> date:
    try:
        if VERSION.fullmatch(text):
            return datetime.strptime(text, "v%Y%m%d_%H%M%S_%f").replace(tzinfo=UTC)
        return date.fromisoformat(text) if len(text) <= len("2025-11-01") else datetime.fromisoformat(text)
    except ValueError:
        raise ConfigError(
            f'"{text}" is not a date or a time. Write 2025-11-01, or 2025-11-01T09:30:00Z, or a version.'
        ) from None
