"""Round places on an axis, and numbers as a reader wants them."""

import math
from collections.abc import Sequence

import numpy as np

from tradex.charts.chart import Bars, Chart, time_span
from tradex.clock import DAY

_STEPS = {
    "s": (1, 5, 15, 30),
    "m": (1, 5, 15, 30),
    "h": (1, 2, 3, 6, 12),
    "D": (1, 2, 4, 7, 14),
    "M": (1, 2, 3, 6),
    "Y": (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 5000),
}


def time_ticks(chart: Chart, most: int) -> dict[int, str]:
    """At most `most` round times within the chart, each with its label."""
    if chart.periods and len(chart.periods) <= 3 * most:
        return dict(sorted(chart.periods.items())[:: math.ceil(len(chart.periods) / most)])
    first, last = time_span(chart.lines)
    has_dates = not any((line.times % DAY).any() for line in chart.lines)
    if first == last:
        return {first: str(np.datetime64(first, "us").astype("M8[D]" if has_dates else "M8[m]")).replace("T", " ")}
    for unit, steps in _STEPS.items():
        low, high = np.array([first - 1, last], "M8[us]").astype(f"M8[{unit}]").astype(np.int64)
        for step in () if has_dates and unit in "smh" else steps:
            # Counts start in 1970, on a Thursday. Round years and Mondays read better.
            offset = {"Y": 1970, "D": 3}.get(unit, 0)
            places = range(low + 1 + -(low + 1 + offset) % step, high + 1, step)
            if len(places) <= most:
                moments = np.array(places, np.int64).astype(f"M8[{unit}]")
                labels = np.datetime_as_string(moments.astype("M8[m]") if unit == "h" else moments).tolist()
                times = moments.astype("M8[us]").astype(np.int64).tolist()
                return dict(zip(times, _without_repeated_days(labels), strict=True))
    return {}


def _without_repeated_days(labels: Sequence[str]) -> list[str]:
    days = [label.partition("T")[0] for label in labels]
    return [
        label.partition("T")[2] if day == before else label.replace("T", " ")
        for label, day, before in zip(labels, days, ["", *days], strict=False)
    ]


def value_ticks(low: float, high: float, most: int) -> dict[float, str]:
    """Round values with their labels, from at or below `low` to at or above `high`."""
    if high - low <= abs(high) * 1e-12:
        margin = abs(high) / 10 or 1
        low, high = low - margin, high + margin
    rough = (high - low) / (most - 1)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    places = [step * n for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
    units = ((1e12, "T"), (1e9, "B"), (1e6, "M"))
    size, letter = next(((size, letter) for size, letter in units if step * 10 >= size), (1.0, ""))
    if not 1e-7 < step < 1e15:
        return {place: f"{place:.6g}" for place in places}
    decimals = max(0, -math.floor(math.log10(step / size) + 1e-9))
    return {place: f"{place / size:,.{decimals}f}{letter}" if place or not letter else "0" for place in places}


def bar_labels(bars: Bars) -> list[str]:
    """The number beside each bar, and nothing where it is missing."""
    numbers = spelt(bars.lengths.tolist())
    return [number if known else "" for number, known in zip(numbers, np.isfinite(bars.values), strict=True)]


def spelt(values: Sequence[float]) -> list[str]:
    """Numbers as text, with the same decimals, so that they line up."""
    decimals = 0 if all(float(value).is_integer() for value in values) else 2
    return [_number(value, decimals) for value in values]


def _number(value: float, decimals: int) -> str:
    # Two decimals would show both 0.011 and 0.014 as 0.01.
    is_lost = abs(value) < 1 and round(value, decimals) != value
    return f"{value:.4g}" if is_lost or abs(value) >= 1e15 else f"{value:,.{decimals}f}"
