"""Lines as the paths and axis labels of an inline SVG. Places are percentages, so one drawing fits any screen."""

from collections.abc import Sequence
from zoneinfo import ZoneInfo

import numpy as np
from msgspec.structs import replace

from tradex.charts.chart import Chart, Line, thinned, time_span, value_span
from tradex.charts.ticks import time_ticks, value_ticks
from tradex.clock import from_micros, to_micros
from tradex.columnar.arrays import Floats
from tradex.columnar.times import Integers, local_times

BUCKETS = 800
# From this size on, a value is written in that unit, as the margin is narrow.
_UNITS = ((1e12, 1e12, "T"), (1e9, 1e9, "B"), (1e6, 1e6, "M"), (1e4, 1e3, "k"), (0, 1, ""))


class Axes:
    """The axes that hold some lines. Their times are instants, so that a clock change never folds a line."""

    def __init__(self, lines: Sequence[Line], timezone: str) -> None:
        self.lines, self.timezone = lines, timezone
        self.first, self.last = time_span(lines)
        self.scale = list(value_ticks(*value_span(lines), 7))

    def x(self, times: Integers) -> list[float]:
        length = self.last - self.first
        return (np.round((times - self.first) / length * 100, 3) if length else times * 0 + 50).tolist()

    def y(self, values: Floats) -> list[float]:
        return np.round(100 - (values - self.scale[0]) / (self.scale[-1] - self.scale[0]) * 100, 2).tolist()

    def path(self, line: Line, *, dotted: bool = False) -> str:
        thin = thinned(line, BUCKETS)
        places = [f"{x} {y}" for x, y in zip(self.x(thin.times), self.y(thin.values), strict=True)]
        return "".join(f"M{place}h0" for place in places) if dotted else "M" * bool(places) + "L".join(places)

    def value_labels(self) -> list[tuple[float, str]]:
        size, unit = next((size, unit) for least, size, unit in _UNITS if max(map(abs, self.scale)) >= least)
        texts = [f"{value / size:,.14g}{unit}" if value else "0" for value in self.scale]
        return list(zip(self.y(np.array(self.scale)), texts, strict=True))

    def time_labels(self) -> list[tuple[float, str]]:
        local = Chart("", lines=[replace(line, times=local_times(line.times, self.timezone)) for line in self.lines])
        times = [from_micros(tick).replace(tzinfo=ZoneInfo(self.timezone)) for tick in time_ticks(local, 6)]
        are_months = len(times) > 1 and all(f"{time:%d %H:%M:%S}" == "01 00:00:00" for time in times)
        labels = {}
        for time in times:
            clock = f"{time:%H:%M:%S}".removesuffix(":00")
            month = str(time.year) if time.month == 1 else f"{time:%b}"
            labels[to_micros(time)] = month if are_months else f"{time.day} {time:%b}" if clock == "00:00" else clock
        return list(zip(self.x(np.array(list(labels), np.int64)), labels.values(), strict=True))
