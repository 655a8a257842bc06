"""What a column of a query says about the event time of its row, followed through DuckDB's bound expressions."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal, cast

from msgspec import Struct
from msgspec.structs import replace

from tradex.clock import DAY, HOUR
from tradex.gold.sql.syntax import Node
from tradex.periods import Period

Grain = Period | Literal["instant"]
Unit = Literal["month", "year"]

_MOST_DAYS = {"day": 1, "week": 7, "month": 31, "quarter": 92, "half": 184, "year": 366}
# The longest that each grain can be, which is when the clocks go back.
LENGTHS = {"instant": 0, "hour": 2 * HOUR} | {grain: days * DAY + HOUR for grain, days in _MOST_DAYS.items()}
_STEPS = {"instant": 1, "hour": HOUR, "day": DAY, "week": 7 * DAY}
_UNITS: dict[str, Unit] = {"hour": "month", "day": "month", "month": "month", "quarter": "year", "year": "year"}
_DATED_TYPES = ("DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE")
# Such texts sort as their times do.
_MONTH_FORMAT = re.compile(r"%Y[-/]?%m([-/]?%d([ T]%H(:00)?)?|-01)?")


class Time(Struct, frozen=True):
    """A column that follows from the event time of its row. By default it is that time."""

    grain: Grain = "instant"
    # What to add to the event time for it to lie in the value's period. None if nothing does, as for a week's month.
    shift: int | None = 0
    # The event lies at most this long before the value, or after it.
    before: int = 0
    after: int = 0
    # The value lies in the same calendar month, or at least the same year, as the event.
    unit: Unit | None = "month"
    # Where the value only names a period, as a number or a text: the format, as for strftime.
    label: str | None = None
    # The outer joins that may leave it blank: a number for each, which is negative for its left side.
    blanked_by: frozenset[int] = frozenset()

    @property
    def width(self) -> int:
        return self.before + self.after

    def truncated(self, grain: Grain) -> "Time":
        if grain == self.grain and self.unit:
            return self
        coarser = max(self.grain, grain, key=LENGTHS.__getitem__)
        return replace(
            self,
            grain=coarser,
            shift=None if coarser != "week" and "week" in (self.grain, grain) else self.shift,
            after=self.after + LENGTHS[grain],
            unit=coarsest([self.unit, _UNITS.get(grain)]),
        )

    def near(self, before: int = 0, after: int = 0) -> "Time":
        """A value of which only the distance from this one is known."""
        return replace(self, shift=None, before=self.before + before, after=self.after + after, unit=None)

    def shifted(self, by: int) -> "Time":
        before, after = self.before + max(by, 0) + HOUR, self.after + max(-by, 0) + HOUR
        # The start of a period stays in it unless it moves by whole periods, as a week's does on the way to its end.
        if step := _STEPS.get(self.grain):
            moved: int | None = by // step * step
        else:
            moved = 0 if 0 <= by < 28 * DAY else None
        shift = None if self.shift is None or moved is None else self.shift + moved
        return replace(self, shift=shift, before=before, after=after, unit=None)


def coarsest(units: Iterable[Unit | None]) -> Unit | None:
    found = set(units)
    return None if None in found else "year" if "year" in found else "month"


def either(one: Time | None, other: Time | None) -> Time | None:
    """What holds of a value that may come from either column."""
    if one is None or other is None or one.label != other.label:
        return None
    return Time(
        grain=max(one.grain, other.grain, key=LENGTHS.__getitem__),
        shift=None if one.shift is None or other.shift is None else min(one.shift, other.shift),
        before=max(one.before, other.before),
        after=max(one.after, other.after),
        unit=coarsest([one.unit, other.unit]),
        label=one.label,
        blanked_by=one.blanked_by | other.blanked_by,
    )


def time_of(expression: Node, columns: Mapping[int, Time], timezone: str) -> Time | None:
    """What is known of an expression over columns, which it names by their places. None if nothing is."""
    if expression["type"] == "BOUND_REF":
        return columns.get(expression.get("index", 0))
    arguments = expression.get("children", [])
    times = [time_of(argument, columns, timezone) for argument in arguments]
    if expression["type"] == "OPERATOR_COALESCE" and len(times) == 2:
        return _coalesced(*times)
    variable = [time for time, argument in zip(times, arguments, strict=True) if "value" not in argument]
    if expression["expression_class"] != "BOUND_FUNCTION" or len(variable) != 1:
        return None
    constants = [argument["value"].get("value") for argument in arguments if "value" in argument]
    if (time := variable[0]) is None or time.label or None in constants:
        return None
    function, kind = expression["qname"]["path"][-1], expression["return_type"]["id"]
    if kind not in _DATED_TYPES:
        return _labelled(time, function, constants)
    match function, constants:
        case "__cast", []:
            return time.truncated("day") if kind == "DATE" else time
        case "timezone", [str(zone)] if zone == timezone:
            return time
        case "date_trunc" | "datetrunc", [str(grain)] if grain.lower() in LENGTHS:
            return time.truncated(cast(Grain, grain.lower()))
        case "+" | "-", [_] if times[0] and (length := _length(arguments[1]["value"])) is not None:
            return time.shifted(length if function == "+" else -length)
        case "last_day", []:
            return time.near(before=LENGTHS["month"])
        case "time_bucket", [dict(width)] if times[1]:
            length = width.get("months", 0) * LENGTHS["month"] + width.get("days", 0) * DAY + width.get("micros", 0)
            return time.near(after=length + DAY)
    return None


def _coalesced(one: Time | None, other: Time | None) -> Time | None:
    if one and not one.blanked_by:
        return one
    if not (one and other and (time := either(one, other))):
        return None
    is_full_join = len(one.blanked_by) == 1 and other.blanked_by == {-side for side in one.blanked_by}
    return replace(time, blanked_by=frozenset()) if is_full_join or not other.blanked_by else time


def _length(constant: Node) -> int | None:
    """A number of days, as is added to a date, or an interval without months."""
    kind, amount = constant["type"]["id"], constant["value"]
    if kind == "INTERVAL" and not amount.get("months"):
        return amount.get("days", 0) * DAY + amount.get("micros", 0)
    return amount * DAY if kind == "INTEGER" else None


def _labelled(time: Time, function: str, constants: list[object]) -> Time | None:
    match function, constants:
        case "year", [] if time.unit:
            return replace(time.truncated("year"), label="%Y")
        case "month", [] if time.unit == "month":
            return replace(time, label="%m", unit=None)
        case "strftime", [str(form)] if time.unit and _MONTH_FORMAT.fullmatch(form):
            return replace(time.truncated("hour" if "%H" in form else "day" if "%d" in form else "month"), label=form)
    return None
