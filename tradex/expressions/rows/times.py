"""The parts of dates and times: year, month, hour and the rest, cut in the project's zone."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tradex.clock import DAY, HOUR, to_micros
from tradex.columnar.arrays import scalar, stored, texts_of, to_arrow, validity
from tradex.columnar.zones import from_wall, to_wall
from tradex.durations import days_and_rest
from tradex.expressions import calendars
from tradex.expressions.calendars import Integers
from tradex.expressions.rows.types import kind_of

# For each label: the months that it spans, and its spelling from the year and its place in the year.
_LABELS = {
    "year_month": (1, "{:04d}-{:02d}"),
    "year_quarter": (3, "{:04d}-Q{}"),
    "year_half": (6, "{:04d}-H{}"),
}
_BLOCK_ROWS = 1 << 16


def time_part(function: str, array: pa.Array, timezone: str) -> pa.Array:
    """`hour` or `time` of timestamps or times."""
    if kind_of(array) == "null":
        array = array.cast(pa.time64("us"))
    zone = timezone if kind_of(array) == "timestamp" else "UTC"

    def part(times: Integers) -> Integers:
        walls = to_wall(times, zone)
        clock = walls - walls // DAY * DAY  # NumPy divides several times faster than it takes a remainder.
        return clock // HOUR if function == "hour" else clock

    result_type = pa.int64() if function == "hour" else pa.time64("us")
    return to_arrow(_by_block(part, _counts(array), np.int64), validity(array), result_type)


def date_part(function: str, array: pa.Array, timezone: str) -> pa.Array:
    if kind_of(array) == "null":
        array = array.cast(pa.date32())
    is_date = kind_of(array) == "date"

    def days_of(counts: Integers) -> Integers:
        return counts if is_date else calendars.local_days(counts, timezone)

    days = _by_block(days_of, _counts(array), np.int32)
    if function == "date":
        return to_arrow(days, validity(array), pa.date32())
    first, last = (int(days.min()), int(days.max())) if len(days) else (0, 0)
    if last - first >= len(days):
        parts, labels = _parts_of_days(function, days.astype(np.int64))
    else:
        # Rows outnumber their days, so each day is worked out once and the rows look theirs up.
        by_day, labels = _parts_of_days(function, np.arange(first, last + 1))
        parts = _by_block(lambda block: _look_up(by_day, first, block), days, by_day.dtype.type)
    if labels is None:
        return to_arrow(parts, validity(array), pa.int64())
    return pa.DictionaryArray.from_arrays(to_arrow(parts, validity(array), pa.int32()), labels, safe=False)


def midnights(array: pa.Array, timezone: str) -> pa.Array:
    """Dates as the timestamps at which they start."""
    starts = from_wall(_counts(array).astype(np.int64) * DAY, timezone)
    return to_arrow(starts, validity(array), pa.timestamp("us", timezone))


def moved(array: pa.Array, duration: str, sign: int, timezone: str) -> pa.Array:
    """Times plus or minus a duration. Days keep the time of day where the clocks change, and hours do not."""
    days, rest = days_and_rest(duration)
    days, micros, kind = sign * days, sign * to_micros(rest), kind_of(array)
    if kind == "null":
        return array
    if kind == "time":
        return to_arrow((_counts(array) + micros) % DAY, validity(array), array.type)
    if kind == "date" and not micros:
        return to_arrow(_counts(array) + days, validity(array), array.type)
    stamps = midnights(array, timezone) if kind == "date" else array
    return to_arrow(calendars.earlier(_counts(stamps), timezone, days=-days) + micros, validity(array), stamps.type)


def in_zone(array: pa.Array, timezone: str) -> pa.Array:
    """Timestamps in microseconds and in the project's zone, where those without a zone are read."""
    array = array.cast(pa.timestamp("us", array.type.tz), safe=False)
    if array.type.tz:
        return array.view(pa.timestamp("us", timezone))
    return to_arrow(from_wall(_counts(array), timezone), validity(array), pa.timestamp("us", timezone))


def _by_block(function: Callable[[Any], Any], values: NDArray[Any], dtype: type[np.generic]) -> NDArray[Any]:
    """In blocks, so that the arrays in between stay in the processor's cache."""
    result = np.empty(len(values), dtype)
    for start in range(0, len(values), _BLOCK_ROWS):
        result[start : start + _BLOCK_ROWS] = function(values[start : start + _BLOCK_ROWS])
    return result


def _look_up(by_day: NDArray[Any], first: int, days: NDArray[Any]) -> NDArray[Any]:
    within = by_day[days.min() - first : days.max() - first + 1]
    # Rows come mostly in order of time, so most blocks have one answer.
    return within[:1] if (within == within[0]).all() else by_day.take(days - first)


def _parts_of_days(function: str, days: Integers) -> tuple[NDArray[Any], pa.Array | None]:
    """A number for each day; for a label, its place among the labels that come with it."""
    if function == "weekday":
        return calendars.weekdays(days), None
    if function in ("week", "year_week"):
        return _weeks(days, labelled=function == "year_week")
    months = calendars.months_of(days)
    if function == "day":
        return days - calendars.first_days(months) + 1, None
    if function not in _LABELS:
        return (months // 12 + 1970 if function == "year" else months % 12 + 1), None
    length, spelling = _LABELS[function]
    periods, places = np.unique(months // length, return_inverse=True)
    years, parts = np.divmod(periods, 12 // length)
    labels = [spelling.format(year, part) for year, part in zip(years + 1970, parts + 1, strict=True)]
    return places.astype(np.int32), texts_of(labels)


def _weeks(days: Integers, *, labelled: bool) -> tuple[NDArray[Any], pa.Array | None]:
    """ISO weeks: each starts on a Monday, and belongs to the year of its Thursday."""
    thursdays, places = np.unique(days - calendars.weekdays(days) + 3, return_inverse=True)
    years = calendars.months_of(thursdays) // 12
    weeks = (thursdays - calendars.first_days(years * 12)) // 7 + 1
    if not labelled:
        return weeks[places], None
    return places, texts_of([f"{year:04d}-W{week:02d}" for year, week in zip(years + 1970, weeks, strict=True)])


def _counts(array: pa.Array) -> NDArray[Any]:
    """Days or microseconds. A null takes a value that is there anyway, to keep the range narrow."""
    is_date = kind_of(array) == "date"
    counts = array.view(pa.int32() if is_date else pa.int64())
    if counts.null_count:
        counts = pc.coalesce(counts, pc.min(counts), scalar(0).cast(counts.type))
    return stored(counts)
