"""A series' chart on its page: today's values beside those known earlier, and what the pointer reads out."""

import numpy as np
from msgspec import Struct

from tradex.charts.chart import Line, thinned
from tradex.charts.svg import BUCKETS, Axes
from tradex.clock import DAY, from_micros
from tradex.columnar.times import integers
from tradex.silver.series.observations import TIME, VALUE, floats
from tradex.web.wording import number, when
from tradex.writers.rows import Rows

_RANGES = {"1m": ("1 month", 31), "1y": ("1 year", 366), "5y": ("5 years", 1827), "20y": ("20 years", 7305)}
_MOST_DOTS = 60


class Drawing(Struct, frozen=True):
    """What chart.html is filled with."""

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


def chart(now: Rows, then: Rows | None, chosen: str | None, timezone: str) -> Drawing | None:
    """`chosen` is the key of a range. None if there is no value to draw."""
    new, old = _line(now), _line(then)
    if not len(new.times):
        return None
    starts = {key: new.times[-1] - days * DAY for key, (_, days) in _RANGES.items()}
    ranges = {key: _RANGES[key][0] for key, start in starts.items() if 4 <= (new.times >= start).sum() < len(new.times)}
    if chosen in ranges:
        new, old = new.take(new.times >= starts[chosen]), old.take(old.times >= starts[chosen])
    axes, shown = Axes([new, old] if len(old.times) else [new], timezone), thinned(new, BUCKETS)
    _, here, there = np.intersect1d(new.times, old.times, return_indices=True)
    earlier = old.take(np.isin(old.times, shown.times))
    known = dict(zip(earlier.times.tolist(), map(number, earlier.values.tolist()), strict=True))
    times, values = shown.times.tolist(), shown.values.tolist()
    points = [
        (x, y, when(from_micros(time), timezone), number(value), known.get(time, "not yet known") if then else None)
        for x, y, time, value in zip(axes.x(shown.times), axes.y(shown.values), times, values, strict=True)
    ]
    return Drawing(
        now=axes.path(new),
        then=axes.path(old),
        dots=axes.path(new, dotted=True) if len(new.times) <= _MOST_DOTS else "",
        revised=axes.path(old.take(there[new.values[here] != old.values[there]]), dotted=True),
        times=axes.time_labels(),
        values=axes.value_labels(),
        points=points,
        ranges=ranges,
        latest=points[-1][2:4],
    )


def _line(rows: Rows | None) -> Line:
    if rows is None or not (table := rows.table()).num_rows:
        return Line("", np.empty(0, np.int64), np.empty(0))
    line = Line("", integers(table[TIME]), floats(table[VALUE]))
    return line.take(np.isfinite(line.values))
