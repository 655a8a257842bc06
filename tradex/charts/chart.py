"""What a chart shows, whatever draws it."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct, field

from tradex.clock import DAY, LATEST
from tradex.columnar.arrays import Floats
from tradex.columnar.times import Integers

MOST_LINES = 10
MOST_BARS = 30
MOST_PANELS = 4
# A line this many times smaller than another would lie flat beside it.
_SCALE_GAP = 12
# How many steps on either side show how often a line has a value. Two tell a short stretch at another pace.
_NEIGHBOURS = (2, 5)


class Line(Struct, frozen=True):
    label: str
    # In microseconds, ascending. In a `Chart` they are the project's wall clock.
    times: Integers
    values: Floats
    # Lines of different measures never share an axis.
    measure: str = ""

    @property
    def is_joined(self) -> bool:
        """Whether its points are joined: not if one time has several values."""
        return len(self.times) > 1 and bool(np.diff(self.times).all())

    def take(self, places: np.ndarray) -> "Line":
        """The points at these places, or where this mask is true."""
        return Line(self.label, self.times[places], self.values[places], self.measure)


class Bars(Struct, frozen=True):
    measure: str
    labels: list[str]
    values: Floats

    @property
    def lengths(self) -> Floats:
        """A missing value has no bar."""
        return np.where(np.isfinite(self.values), self.values, 0)


class Chart(Struct):
    title: str
    subtitle: str = ""
    lines: list[Line] = field(default_factory=list)
    bars: list[Bars] = field(default_factory=list)
    # Times that have a name of their own, such as 2024-H1.
    periods: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def time_span(lines: Sequence[Line]) -> tuple[int, int]:
    return min(int(line.times[0]) for line in lines), max(int(line.times[-1]) for line in lines)


def value_span(lines: Sequence[Line]) -> tuple[float, float]:
    return min(float(line.values.min()) for line in lines), max(float(line.values.max()) for line in lines)


def panels(lines: Sequence[Line]) -> list[list[Line]]:
    """Lines that can share an axis, in the order they came."""
    sizes = [float(abs(line.values).max()) or 1.0 for line in lines]
    measures = {line.measure for line in lines}
    gap = _SCALE_GAP
    while True:
        floors: dict[str, float] = {}
        homes = {}
        for index in sorted(range(len(lines)), key=sizes.__getitem__):
            measure = lines[index].measure
            if measure not in floors or (not measure and sizes[index] > floors[measure] * gap):
                floors[measure] = sizes[index]
            homes[index] = measure, floors[measure]
        found: dict[tuple[str, float], list[Line]] = {}
        for index, line in enumerate(lines):
            found.setdefault(homes[index], []).append(line)
        if len(found) <= max(MOST_PANELS, len(measures)):
            return list(found.values())
        gap *= 2


def thinned(line: Line, buckets: int) -> Line:
    """The line with fewer points: its ends, and the lowest and highest value of each bucket, so no spike is lost."""
    if len(line.times) <= 4 * buckets:
        return line
    kept = {0, len(line.times) - 1}
    for part in np.array_split(np.arange(len(line.times)), buckets):
        kept |= {int(part[line.values[part].argmin()]), int(part[line.values[part].argmax()])}
    return line.take(np.array(sorted(kept)))


def strokes(line: Line, stops: Integers, length: int, buckets: int) -> list[Line]:
    """The line in thinned pieces. One ends at each time in `stops`, unless the gap is too narrow a part of `length`."""
    is_lifted = np.isin(line.times[:-1], stops) & (np.diff(line.times) > length // buckets)
    pieces = map(line.take, np.split(np.arange(len(line.times)), np.flatnonzero(is_lifted) + 1))
    return [thinned(one, buckets * len(one.times) // len(line.times) + 1) for one in pieces]


def before_gaps(line: Line) -> Integers:
    """The times after which a line has no value for much longer than is usual around there."""
    steps = np.diff(line.times)
    if len(steps) < 2 or not len(places := np.flatnonzero(steps > 1.5 * steps.min())):
        return np.empty(0, np.int64)

    def usual(direction: int, neighbours: int) -> Integers:
        near = places[:, None] + direction * np.arange(1, neighbours + 1)
        exists = (near >= 0) & (near < len(steps))
        ordered = np.sort(np.where(exists, steps[near % len(steps)], LATEST), axis=1)
        counts = exists.sum(axis=1)
        return np.where(counts > 0, ordered[np.arange(len(places)), np.maximum(counts - 1, 0) // 2], 0)

    # The slower side counts, so that a series which turns from yearly to monthly has no gaps.
    rhythm = np.max([usual(direction, count) for direction in (-1, 1) for count in _NEIGHBOURS], axis=0)
    middle = np.sort(steps)[(len(steps) - 1) // 2]
    is_regular = middle >= 7 * DAY - DAY // 2 and (abs(steps - middle) <= middle // 8).mean() > 0.5
    keeps_calendar = is_regular or steps.min() >= 360 * DAY
    # One missing month is a gap, and a weekend with its holidays is none.
    return line.times[places[steps[places] > rhythm * (1.5 if keeps_calendar else 6.5)]]


def shortened(text: str, most: int) -> str:
    """Users' text on one line, with nothing that a terminal or an SVG reader would act on."""
    plain = "".join(character if character.isprintable() else " " for character in text)
    return plain if len(plain) <= most else f"{plain[: most - 1]}…"
