"""Lines as the paths and axis labels of an inline SVG. Places are percentages, so one drawing fits any screen."""

from collections.abc import Sequence
from zoneinfo import ZoneInfo

import numpy as np
from msgspec.structs import replace

from tradex.charts.chart import Chart, Line, strokes, thinned, value_span
from tradex.charts.ticks import time_ticks, value_ticks
from tradex.clock import from_micros, to_micros
from tradex.columnar.arrays import Floats
from tradex.columnar.times import Integers
from tradex.columnar.zones import to_wall

BUCKETS = 800
# From this size on, a value is written in that unit, as the margin is narrow.
_UNITS = ((1e12, 1e12, "T"), (1e9, 1e9, "B"), (1e6, 1e6, "M"), (1e4, 1e3, "k"), (0, 1, ""))


class Axes:
    """The axes that hold some lines. Their times are instants, so that a clock change never folds a line."""

    def __init__(self, lines: Sequence[Line], timezone: str, ends: tuple[int, int], periods: dict[int, str]) -> None:
        self.lines, self.timezone, (self.first, self.last) = lines, timezone, ends
        self.periods = {time: name for time, name in periods.items() if self.first <= time <= self.last}
        self.scale = list(value_ticks(*value_span(lines), 7))

    def x(self, times: Integers) -> list[float]:
        length = self.last - self.first
        return (np.round((times - self.first) / length * 100, 3) if length else times * 0 + 50).tolist()

    def y(self, values: Floats) -> list[float]:
        return np.round(100 - (values - self.scale[0]) / (self.scale[-1] - self.scale[0]) * 100, 2).tolist()

    def path(self, line: Line, stops: Integers) -> str:
        """The pen is lifted after each time in `stops`, unless the gap is too narrow to see."""
        pieces = strokes(line, stops, self.last - self.first, BUCKETS)
        return "".join("M" + "L".join(self._places(one)) for one in pieces if len(one.times) > 1)

    def dots(self, line: Line) -> str:
        return "".join(f"M{place}h0" for place in self._places(thinned(line, BUCKETS)))

    def _places(self, line: Line) -> list[str]:
        return [f"{x} {y}" for x, y in zip(self.x(line.times), self.y(line.values), strict=True)]

    def value_labels(self) -> list[tuple[float, str]]:
        size, unit = next((size, unit) for least, size, unit in _UNITS if max(map(abs, self.scale)) >= least)
        texts = [f"{value / size:,.14g}{unit}" if value else "0" for value in self.scale]
        return list(zip(self.y(np.array(self.scale)), texts, strict=True))

    def time_labels(self) -> list[tuple[float, str]]:
        lines = [*self.lines, Line("", np.array([self.first, self.last]), np.zeros(2))]
        local = Chart("", lines=[replace(line, times=to_wall(line.times, self.timezone)) for line in lines])
        local.periods = self.periods
        ticks = time_ticks(local, 5)
        if self.periods and ticks.items() <= self.periods.items():
            return list(zip(self.x(np.array(list(ticks), np.int64)), ticks.values(), strict=True))
        times = [from_micros(tick).replace(tzinfo=ZoneInfo(self.timezone)) for tick in ticks]
        are_months = len(times) > 1 and all(f"{time:%d %H:%M:%S}" == "01 00:00:00" for time in times)
        labels = {}
        for time in times:
            clock = f"{time:%H:%M:%S}".removesuffix(":00")
            month = str(time.year) if time.month == 1 else f"{time:%b}"
            labels[to_micros(time)] = month if are_months else f"{time.day} {time:%b}" if clock == "00:00" else clock
        return list(zip(self.x(np.array(list(labels), np.int64)), labels.values(), strict=True))
