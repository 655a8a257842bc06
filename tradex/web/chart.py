"""The page's charts: of a series beside what was known of it earlier, of several series, and of a report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct, field
from msgspec.structs import replace

from tradex.charts.building import chart_of_report
from tradex.charts.chart import Bars, Chart, Line, before_gaps, panels, thinned, time_span
from tradex.charts.svg import BUCKETS, Axes
from tradex.clock import DAY
from tradex.columnar.times import Integers, integers
from tradex.columnar.zones import to_wall
from tradex.instants import span
from tradex.queries.selection import matching
from tradex.silver.series.observations import TIME, VALUE
from tradex.web.cells import grid
from tradex.web.visit import Visit
from tradex.web.wording import number
from tradex.writers.rows import Rows

_RANGES = {"1m": ("1 month", 31), "1y": ("1 year", 366), "5y": ("5 years", 1827), "20y": ("20 years", 7305)}
_MOST_DOTS = 60
# How many values a panel hands to the pointer and the arrow keys. With more, one zooms in to reach each.
_MOST_VALUES = 50_000
_MOST_REPORT_ROWS = 200_000
_MOST_BARS = 15
THEN = "then"


class Panel(Struct, frozen=True):
    """Lines that share an axis."""

    # Each has a CSS class and a label, or a path.
    keys: list[tuple[str, str]]
    paths: list[tuple[str, str]]
    times: list[tuple[float, str]]
    values: list[tuple[float, str]]
    # For the script: the places and wall-clock milliseconds of the times, and each line's heights and texts there.
    points: dict[str, Any]
    is_thinned: bool


class Drawing(Struct, frozen=True):
    """What chart.html is filled with."""

    panels: list[Panel] = field(default_factory=list)
    # A label, where its bar starts, its length, and its number.
    bars: list[tuple[str, float, float, str]] = field(default_factory=list)
    # The ends of what is shown, as the fields of the form take them.
    first: str = ""
    last: str = ""
    # The ranges that are shorter than the lines.
    ranges: dict[str, str] = field(default_factory=dict)
    # Of a report: what can be drawn, and what is.
    measures: list[str] = field(default_factory=list)
    measure: str = ""
    notes: list[str] = field(default_factory=list)


def series_chart(now: Rows, then: Rows | None, query: Mapping[str, str], timezone: str) -> Drawing | None:
    """None if there is no value to draw."""
    lines = [("s0", _line("Today" if then else "", now.table(), VALUE))]
    lines += [(THEN, _line("Then", then.table(), VALUE))] if then else []
    return _drawing([lines], query, timezone)


def comparison_chart(values: Rows, query: Mapping[str, str], timezone: str) -> Drawing | None:
    table = values.table()
    return _drawing(_in_panels([_line(name, table, name) for name in table.column_names[1:]]), query, timezone)


def report_chart(visit: Visit, rows_shown: int) -> Drawing | None:
    """Of the rows that the visitor's search and filters leave, one measure at a time."""
    if not 1 < rows_shown <= _MOST_REPORT_ROWS:
        return None
    with visit.reader.open([visit.asked], visit.as_of) as rows:
        table = matching(rows, visit.selection).table()
    shown = replace(rows, pieces=[table])
    if made := chart_of_report(visit.named.name, shown, visit.definition, visit.query.get("measure")):
        chart, measures = made
        if chart.bars:
            return _bars(chart.bars[0], measures, table.num_rows)
        zone = "UTC" if chart.periods else visit.definition.timezone
        found = _drawing([[(f"s{n}", line) for n, line in enumerate(chart.lines)]], visit.query, zone, chart)
        if found:
            notes = ["Only the first lines are drawn. Filter the rows to see others."] * bool(chart.notes)
            return replace(found, measures=measures, measure=chart.lines[0].measure, notes=found.notes + notes)
    return None


def _line(label: str, table: pa.Table, column: str) -> Line:
    if not table.num_rows:
        return Line(label, np.empty(0, np.int64), np.empty(0))
    line = Line(label, integers(table[TIME]), table[column].fill_null(np.nan).to_numpy())
    return line.take(np.isfinite(line.values))


def _in_panels(lines: list[Line]) -> list[list[tuple[str, Line]]]:
    styles = {line.label: f"s{place}" for place, line in enumerate(lines)}
    return [
        [(styles[line.label], line) for line in panel] for panel in panels([one for one in lines if len(one.times)])
    ]


def _drawing(
    groups: list[list[tuple[str, Line]]], query: Mapping[str, str], timezone: str, report: Chart | None = None
) -> Drawing | None:
    whole = [line for group in groups for _, line in group if len(line.times)]
    if not whole:
        return None
    start, end = time_span(whole)
    first, last = span(query.get("from"), query.get("to"), timezone)
    starts = {key: end - days * DAY for key, (_, days) in _RANGES.items()}
    ranges = {
        key: _RANGES[key][0]
        for key, time in starts.items()
        if time > start and max((line.times >= time).sum() for line in whole) >= 4
    }
    first = starts[query["range"]] if query.get("range") in ranges else first
    shown = [line.take((line.times >= first) & (line.times <= last)) for line in whole]
    if not (shown := [line for line in shown if len(line.times)]):
        return Drawing(first=query.get("from", ""), last=query.get("to", ""), ranges=ranges)
    ends, periods = time_span(shown), report.periods if report else {}
    are_dates = not any((to_wall(line.times, timezone) % DAY).any() for line in shown)
    walls = to_wall(np.array(ends), timezone).astype("M8[us]")
    drawn = [panel for group in groups if (panel := _panel(group, ends, timezone, periods))]
    notes = ["These are too many values to point at each one. Zoom in for that."] * any(p.is_thinned for p in drawn)
    edges = np.datetime_as_string(walls, "D" if are_dates else "s").tolist()
    return Drawing(drawn, first=edges[0], last=edges[1], ranges=ranges, notes=notes)


def _panel(
    group: list[tuple[str, Line]], ends: tuple[int, int], timezone: str, periods: dict[int, str]
) -> Panel | None:
    lines = [(style, line.take((line.times >= ends[0]) & (line.times <= ends[1]))) for style, line in group]
    if not (filled := [line for _, line in lines if len(line.times)]):
        return None
    axes, paths = Axes(filled, timezone, ends, periods), []
    for (style, line), (_, whole) in reversed(list(zip(lines, group, strict=True))):
        is_joined = len(whole.times) > 1 and whole.is_joined
        # From the whole line, since a few points alone do not show how often it has a value.
        paths.append((style, axes.path(line, before_gaps(whole)) if is_joined else ""))
        dotted = line if not is_joined or (style != THEN and len(line.times) <= _MOST_DOTS) else _alone(whole, ends)
        paths.append((f"{style} dots", axes.dots(dotted)))
    if len(lines) == 2 and lines[1][0] == THEN:
        new, old = (line for _, line in lines)
        today = _at(new, old.times)
        paths.append(("revised dots", axes.dots(old.take(today != old.values))))
    times = np.unique(np.concatenate([line.times for line in filled]))
    if is_thinned := len(times) * len(lines) > _MOST_VALUES:
        times = np.unique(np.concatenate([thinned(line, BUCKETS // len(lines)).times for line in filled]))
    points = {
        "x": axes.x(times),
        "ms": (to_wall(times, timezone) // 1000).tolist(),
        "names": [periods.get(time) for time in times.tolist()] if periods else None,
        "lines": [_readings(style, line, times, axes) for style, line in lines],
    }
    keys = [(style, line.label) for style, line in lines if line.label]
    return Panel(keys, [path for path in paths if path[1]], axes.time_labels(), axes.value_labels(), points, is_thinned)


def _alone(line: Line, ends: tuple[int, int]) -> Line:
    """The points with a gap on either side, which no stroke reaches."""
    stops = np.isin(line.times, before_gaps(line))
    stops[-1] = True
    return line.take(stops & np.append(True, stops[:-1]) & (line.times >= ends[0]) & (line.times <= ends[1]))


def _at(line: Line, times: Integers) -> np.ndarray:
    """NaN where it has no value."""
    if not len(line.times):
        return np.full(len(times), np.nan)
    places = np.minimum(line.times.searchsorted(times), len(line.times) - 1)
    return np.where(line.times[places] == times, line.values[places], np.nan)


def _readings(style: str, line: Line, times: Integers, axes: Axes) -> dict[str, Any]:
    values = _at(line, times)
    known = np.isfinite(values).tolist()
    return {
        "style": style,
        "label": line.label,
        "y": [y if is_known else None for y, is_known in zip(axes.y(values), known, strict=True)],
        "text": [number(value) if is_known else None for value, is_known in zip(values.tolist(), known, strict=True)],
    }


def _bars(bars: Bars, measures: Sequence[str], rows: int) -> Drawing:
    places = np.argsort(-bars.values, kind="stable")[:_MOST_BARS]
    lengths = bars.lengths[places]
    low, high = min(lengths.min(), 0), max(lengths.max(), 0)
    scale = 100 / ((high - low) or 1)
    values = pa.array(bars.values[places], mask=~np.isfinite(bars.values[places]))
    texts = [cell.text for (cell,) in grid(Rows.of(pa.table([values], [VALUE]))).lines]
    drawn = [
        (bars.labels[place], round((min(length, 0) - low) * scale, 2), round(abs(length) * scale, 2), text)
        for place, length, text in zip(places.tolist(), lengths.tolist(), texts, strict=True)
    ]
    notes = [f"These are the {_MOST_BARS} highest of {rows:,} rows."] * (rows > _MOST_BARS)
    return Drawing(bars=drawn, measures=list(measures), measure=bars.measure, notes=notes)
