"""The calendar period that one instant falls in, on the wall clock of a zone."""

from collections.abc import Collection
from datetime import date, datetime, time, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from msgspec import Struct

from tradex.clock import HOUR, LATEST, day_start, from_micros, to_micros

Period = Literal["hour", "day", "week", "month", "quarter", "half", "year"]
Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]

WEEKDAYS: tuple[Weekday, ...] = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
MONTHS_IN: dict[Period, int] = {"month": 1, "quarter": 3, "half": 6, "year": 12}
# The functions of row formulas that give the period of a time, the shortest first.
PERIOD_FUNCTIONS: dict[str, Period] = {
    "date": "day",
    "year_week": "week",
    "year_month": "month",
    "year_quarter": "quarter",
    "year_half": "half",
    "year": "year",
}


class Totals(Struct, frozen=True):
    """How much of its periods a report's totals have. Their times, which are the periods' starts, hide that."""

    period: Period
    cutoff: int
    # The latest event that counts in them.
    newest: int
    # The start of the period that they have only in part, if there is one.
    open_from: int | None
    # Whether rows after the cutoff are known to wait.
    is_held: bool = False


def period_start(instant: int, period: Period, timezone: str, later: int = 0) -> int:
    """The first instant of the period, or of one that many periods later."""
    try:
        local = from_micros(instant).astimezone(ZoneInfo(timezone))
        if period == "hour":
            return to_micros(local.replace(minute=0, second=0, microsecond=0)) + later * HOUR
        return to_micros(datetime.combine(_first_day(local.date(), period, later), time(), local.tzinfo))
    except (OverflowError, ValueError):
        # At an end of the calendar.
        return LATEST if later and instant > 0 else instant


def period_end(instant: int, period: Period, timezone: str) -> int:
    """The last instant of the period."""
    return period_start(instant, period, timezone, later=1) - 1


def period_to_complete(watermark: int, period: Period, newest: int, timezone: str) -> Period | None:
    """The shortest `complete.whole` that takes a watermark to the end of its period, or to another's newest event."""
    needed = min(newest, period_end(watermark, period, timezone))
    choices: tuple[Period, ...] = ("day", "week" if period == "week" else "month")
    return next((whole for whole in choices if period_end(watermark, whole, timezone) >= needed), None)


def _first_day(day: date, period: Period, later: int) -> date:
    if period == "day":
        return day + timedelta(days=later)
    if period == "week":
        return day + timedelta(days=7 * later - day.weekday())
    length = MONTHS_IN[period]
    year, month = divmod(((day.year * 12 + day.month - 1) // length + later) * length, 12)
    return date(year, month + 1, 1)


def weekday_of(instant: int, timezone: str) -> Weekday:
    return WEEKDAYS[from_micros(instant).astimezone(ZoneInfo(timezone)).weekday()]


def past_days_off(instant: int, working: Collection[Weekday], timezone: str) -> int:
    """The end of the days off that follow the day of `instant`. With none, `instant` itself."""
    while working and (following := day_start(instant, timezone, 1)) < LATEST:
        if weekday_of(following, timezone) in working:
            break
        instant = period_end(following, "day", timezone)
    return instant
