"""Dates and times as formulas spell them, and as counts of microseconds."""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

from tradex import clock
from tradex.errors import FormulaError
from tradex.expressions.syntax import shorten


def zone(timezone: str) -> tzinfo:
    return UTC if timezone == "UTC" else ZoneInfo(timezone)


def read_moment(text: str) -> datetime:
    """An ISO date or time. It is naive unless the text gives an offset."""
    try:
        if re.match(r"\d{4}-\d\d-\d\d", text):
            return datetime.fromisoformat(text)
    except ValueError:
        pass
    raise FormulaError(f'"{shorten(text)}" is not a date. Write it as "2024-01-31" or "2024-01-31 06:00".')


def read_date(text: str) -> date:
    moment = read_moment(text)
    if moment.time() != time() or moment.tzinfo:
        raise FormulaError(f'"{text}" has a time of day, but a date is needed. Write "{moment.date()}".')
    return moment.date()


def read_time(text: str) -> time:
    if parts := re.fullmatch(r"([01]?[0-9]|2[0-3])(:[0-5][0-9](?::[0-5][0-9](?:\.[0-9]{1,6})?)?)", text):
        return time.fromisoformat(parts[1].zfill(2) + parts[2])
    raise FormulaError(f'"{shorten(text)}" is not a time of day. Write it as "06:00" or "23:59:59".')


def to_micros(moment: datetime, timezone: str) -> int:
    """Microseconds since 1970 in UTC. A naive moment is read in `timezone`."""
    return clock.to_micros(clock.in_zone(moment, timezone))


def from_micros(micros: int, timezone: str) -> datetime:
    return (clock.EPOCH + timedelta(microseconds=micros)).astimezone(zone(timezone))
