"""Check the settings of a metric function: windows, spans, periods, dates and digits."""

import re

from msgspec import Struct

from tradex.errors import FormulaError, suggest
from tradex.expressions import moments
from tradex.expressions.metrics.nodes import FUNCTIONS
from tradex.expressions.syntax import shorten
from tradex.limits import DECIMAL_DIGITS

_CHOICES = {
    ("resample", "period"): ("hour", "day", "week", "month", "quarter", "year"),
    ("resample", "method"): ("mean", "sum", "first", "last", "max", "min", "count"),
    ("fill", "period"): ("day", "weekday", "week", "month"),
}
_SHORTEST_WINDOWS = {"lag": 0, "shift": 0, "zscore": 2, "rolling_std": 2, "rolling_corr": 2}
_SPAN_UNITS = {"d": (1, 0), "w": (7, 0), "mo": (0, 1), "y": (0, 12)}
# These two keep date arithmetic far inside 64 bits of microseconds.
_LONGEST_SPAN = 99_999
_LONGEST_WINDOW = 10_000_000


class CalendarSpan(Struct, frozen=True):
    """A stretch of the calendar: either days or months."""

    days: int
    months: int


def read_span(text: str) -> CalendarSpan:
    parts = re.fullmatch(r"([0-9]{1,9})(d|w|mo|y)", text)
    if not parts or not 1 <= int(parts[1]) <= _LONGEST_SPAN:
        raise FormulaError(
            f'"{shorten(text)}" is not a span. Write from 1 to {_LONGEST_SPAN:,} days, weeks, months or '
            'years, as "90d", "2w", "3mo" or "1y".'
        )
    days, months = _SPAN_UNITS[parts[2]]
    return CalendarSpan(days * int(parts[1]), months * int(parts[1]))


def check_setting(function: str, key: str, value: object) -> float | str:
    usage = f"Write it as {FUNCTIONS[function].usage}."
    if function == "lag" and isinstance(value, str):
        key = "span"
    if key == "value":
        if not isinstance(value, float):
            raise FormulaError(f"the value of {function} must be a number. {usage}")
        return value + 0.0
    if key in ("window", "digits"):
        low, high = _SHORTEST_WINDOWS.get(function, 1), _LONGEST_WINDOW
        if key == "digits":
            low, high = 1 - DECIMAL_DIGITS, DECIMAL_DIGITS - 1
        if not isinstance(value, float) or not value.is_integer() or not low <= value <= high:
            raise FormulaError(f"the {key} of {function} must be a whole number from {low} to {high:,}. {usage}")
        return int(value)
    if not isinstance(value, str):
        raise FormulaError(f"the {key} of {function} must be a text in quotes. {usage}")
    if key == "date":
        moments.read_moment(value)
    elif key in ("span", "limit"):
        read_span(value)
    elif value not in (choices := _CHOICES[function, key]):
        raise FormulaError(f'"{shorten(value)}" is not a {key} of {function}.{suggest(value, choices)}')
    return value
