"""Time. Inside the data layers an instant is whole microseconds since 1970, UTC."""

import os
from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

Clock = Callable[[], datetime]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
# How far two clocks may differ before one of them counts as wrong.
TOLERANCE = timedelta(minutes=5)
SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
EARLIEST = -(1 << 62)
LATEST = 1 << 62
FIRST_DATETIME, LAST_DATETIME = (
    (end.replace(tzinfo=UTC) - EPOCH) // MICROSECOND for end in (datetime.min, datetime.max)
)


def utc_now() -> datetime:
    return datetime.now(UTC)


def to_micros(value: datetime | timedelta) -> int:
    return (value - EPOCH if isinstance(value, datetime) else value) // MICROSECOND


def from_micros(instant: int) -> datetime:
    """The nearest time that Python has: the last hours of 9999 in New York are past its end."""
    return EPOCH + min(max(instant, FIRST_DATETIME), LAST_DATETIME) * MICROSECOND


def in_zone(moment: datetime, timezone: str) -> datetime:
    """A naive moment is read in the zone, and an aware one is left as it is."""
    return moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(timezone))


def iso(value: datetime | int | None) -> str | None:
    if value is None:
        return None
    moment = value if isinstance(value, datetime) else from_micros(value)
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def day_start(instant: int, timezone: str, days_later: int = 0) -> int:
    """The local midnight that begins the day of `instant`, or a later day."""
    zone = ZoneInfo(timezone)
    day = from_micros(instant).astimezone(zone).date()
    try:
        return to_micros(datetime.combine(day + timedelta(days=days_later), time(), zone))
    except OverflowError:
        return LATEST


def later_than(before: datetime | None, now: datetime) -> datetime:
    """Versions are named by their time, so a slow clock must neither reorder them nor give two attempts one name."""
    return now if before is None or now > before else before + (1 + int.from_bytes(os.urandom(2))) * MICROSECOND


def version_name(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("v%Y%m%d_%H%M%S_%f")


def local_time(moment: datetime | None, timezone: str) -> str:
    """A time on the project's wall clock, to the second. A midnight is given as its date."""
    if moment is None:
        return ""
    return moment.astimezone(ZoneInfo(timezone)).isoformat(" ", "seconds")[:19].removesuffix(" 00:00:00")
