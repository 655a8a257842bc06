"""The geometry of a line chart. Places are percentages, so one drawing fits any screen."""

import math
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tradex.clock import DAY, from_micros, to_micros
from tradex.columnar.times import Integers, integers
from tradex.queries.rows import Rows
from tradex.silver.series.observations import TIME, VALUE, floats
from tradex.web.wording import number, when

Floats = NDArray[np.float64]

RANGES = {"1m": ("1 month", 31), "1y": ("1 year", 366), "5y": ("5 years", 1827), "20y": ("20 years", 7305)}
_MOST_POINTS = 1600
_MOST_DOTS = 60
_MOST_TIME_TICKS = 6


class Chart(Struct, frozen=True):
    now: str
    then: str
    # Paths of dots: the observations where they are few, and the old values of those revised.
    dots: str
    revised: str
    times: list[tuple[float, str]]
    values: list[tuple[float, str]]
    # For the pointer and the arrow keys: x, y, the time, the value now, and the value then.
    points: list[tuple[float, float, str, str, str | None]]
    # The ranges that are shorter than the series.
    ranges: dict[str, str]
    latest: tuple[str, str]


def chart(now: Rows, then: Rows | None, chosen: str | None, timezone: str) -> Chart | None:
    times, values = _observed(now)
    if not len(times):
        return None
    ranges = {key: name for key, (name, days) in RANGES.items() if _is_worth_offering(times, days * DAY)}
    old_times, old_values = _observed(then) if then else (times[:0], values[:0])
    if chosen in ranges:
        start = times[-1] - RANGES[chosen][1] * DAY
        times, values = times[times >= start], values[times >= start]
        old_times, old_values = old_times[old_times >= start], old_values[old_times >= start]
    all_times, all_values = np.concatenate([times, old_times]), np.concatenate([values, old_values])
    first, last = int(all_times.min()), int(all_times.max())
    ticks = _value_ticks(float(all_values.min()), float(all_values.max()))

    def x(at: Integers) -> list[float]:
        return (np.round((at - first) / (last - first) * 100, 3) if last > first else at * 0 + 50).tolist()

    def y(of: Floats) -> list[float]:
        return np.round(100 - (of - ticks[0]) / (ticks[-1] - ticks[0]) * 100, 2).tolist()

    def path(at: Integers, of: Floats, *, dotted: bool = False) -> str:
        kept = _thinned(of)
        places = [f"{across} {down}" for across, down in zip(x(at[kept]), y(of[kept]), strict=True)]
        return "".join(f"M{place}h0" for place in places) if dotted else "M" * bool(places) + "L".join(places)

    _, here, there = np.intersect1d(times, old_times, return_indices=True)
    earlier = np.full(len(times), np.nan)
    earlier[here] = old_values[there]
    revised, kept = there[values[here] != old_values[there]], _thinned(values)
    told = [when(from_micros(time), timezone) for time in times[kept].tolist()]
    before = [None if not then else "not yet known" if math.isnan(v) else number(v) for v in earlier[kept].tolist()]
    marks = _time_ticks(first, last, timezone)
    return Chart(
        now=path(times, values),
        then=path(old_times, old_values),
        dots=path(times, values, dotted=True) if len(times) <= _MOST_DOTS else "",
        revised=path(old_times[revised], old_values[revised], dotted=True),
        times=list(zip(x(np.array(list(marks), np.int64)), marks.values(), strict=True)),
        values=list(zip(y(np.array(ticks)), _short(ticks), strict=True)),
        points=list(
            zip(x(times[kept]), y(values[kept]), told, map(number, values[kept].tolist()), before, strict=True)
        ),
        ranges=ranges,
        latest=(told[-1], number(float(values[-1]))),
    )


def _observed(rows: Rows) -> tuple[Integers, Floats]:
    table = rows.table()
    if not table.num_rows:
        return np.empty(0, np.int64), np.empty(0)
    times, values = integers(table[TIME]), floats(table[VALUE])
    return times[np.isfinite(values)], values[np.isfinite(values)]


def _is_worth_offering(times: Integers, length: int) -> bool:
    return 4 <= int((times >= times[-1] - length).sum()) < len(times)


def _thinned(values: Floats) -> Integers:
    """The places of the lowest and highest value of each stretch, so that no peak is lost."""
    if len(values) <= _MOST_POINTS:
        return np.arange(len(values))
    size = -(-2 * len(values) // _MOST_POINTS)
    stretches = np.pad(values, (0, -len(values) % size), "edge").reshape(-1, size)
    starts = np.arange(len(stretches)) * size
    return np.unique([0, len(values) - 1, *(starts + stretches.argmin(1)), *(starts + stretches.argmax(1))])


def _value_ticks(low: float, high: float) -> list[float]:
    if high - low <= abs(high) * 1e-9:
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    rough = high / 6 - low / 6
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough * 0.999)
    return [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _short(ticks: list[float]) -> list[str]:
    largest = max(map(abs, ticks))
    scales = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e4, "k"))
    suffix = next((suffix for least, suffix in scales if largest >= least), "")
    size = {"T": 1e12, "B": 1e9, "M": 1e6, "k": 1e3, "": 1}[suffix]
    return [f"{tick / size:,.9g}{suffix}" if tick else "0" for tick in ticks]


def _time_ticks(first: int, last: int, timezone: str) -> dict[int, str]:
    """Round years, months, days or hours, whichever the span has enough of."""
    start, end = (from_micros(instant).astimezone(ZoneInfo(timezone)) for instant in (first, last))
    days, midnight = (last - first) / DAY, start.replace(hour=0, minute=0, second=0, microsecond=0)

    def step(count: float, choices: tuple[int, ...]) -> int:
        return next((choice for choice in choices if count / choice <= _MOST_TIME_TICKS), choices[-1])

    marks: list[tuple[datetime, str]]
    if days > 80:
        months = step(days / 30.4, (1, 2, 3, 6, 12, 24, 60, 120, 240, 600, 1200, 6000, 24000))
        numbers = range(-(-start.year * 12 // months) * months, (end.year + 1) * 12, months)
        firsts = [midnight.replace(year=n // 12, month=n % 12 + 1, day=1) for n in numbers]
        marks = [(time, str(time.year) if time.month == 1 or months >= 12 else f"{time:%b}") for time in firsts]
    elif days > 2:
        every = range(0, int(days) + 2, step(days, (1, 2, 7, 14)))
        marks = [(time, f"{time.day} {time:%b}") for time in (midnight + timedelta(days=n) for n in every)]
    else:
        hours = [midnight + timedelta(hours=n) for n in range(0, 73, step(days * 24, (1, 2, 3, 6, 12)))]
        marks = [(time, f"{time:%H:%M}" if time.hour else f"{time.day} {time:%b}") for time in hours]
    return {to_micros(time): text for time, text in marks if start <= time <= end}
