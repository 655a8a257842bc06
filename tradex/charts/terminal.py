"""A chart as text."""

from collections.abc import Iterator, Sequence

import plotext
from rich.cells import cell_len, set_cell_size

from tradex.charts import ticks
from tradex.charts.chart import Bars, Chart, Line, before_gaps, panels, shortened, strokes, time_span, value_span

# Of the 256 colours, those that read on both a dark and a light background.
_COLOURS = (33, 208, 35, 161, 99, 37, 142, 169, 130, 244)
_MARKS = "*o+x#@%=~^"


def draw(chart: Chart, width: int, height: int, in_colour: bool) -> str:
    text = [shortened(chart.title, width), *[shortened(chart.subtitle, width)] * bool(chart.subtitle)]
    for bars in chart.bars:
        text += ["", *_bars(bars, width, in_colour)]
    groups = panels(chart.lines)
    rows = max(10, min(22, (height - 6) // max(len(groups), 1) - 2))
    scales = [ticks.value_ticks(*value_span(lines), rows // 3 + 1) for lines in groups]
    # With labels of one width, the panels' times line up.
    margin = max((len(label) for scale in scales for label in scale.values()), default=0)
    for lines, scale in zip(groups, scales, strict=True):
        labels = {value: label.rjust(margin) for value, label in scale.items()}
        text += ["", *_legend(lines, width, in_colour), *_panel(chart, lines, labels, (width, rows), in_colour)]
    return "\n".join(line.rstrip() for line in text)


def _coloured(text: str, index: int, in_colour: bool) -> str:
    return f"\x1b[38;5;{_COLOURS[index % len(_COLOURS)]}m{text}\x1b[0m" if in_colour else text


def _mark(lines: Sequence[Line], index: int, in_colour: bool) -> str | None:
    """The character that draws a line. None is a fine line, which only a colour tells from another."""
    if in_colour or len(lines) == 1:
        return None if lines[index].is_joined else "•"
    return _MARKS[index % len(_MARKS)]


def _legend(lines: Sequence[Line], width: int, in_colour: bool) -> Iterator[str]:
    if lines[0].measure not in ("", lines[0].label):
        yield shortened(lines[0].measure, width)
    row, used = "", 0
    for index, line in enumerate(lines):
        entry = f" {shortened(line.label, width // 2)} (last {ticks.spelt([line.values[-1]])[0]})   "
        if used and used + cell_len(entry) - 2 > width:
            yield row
            row, used = "", 0
        row += _coloured(_mark(lines, index, in_colour) or "━", index, in_colour) + entry
        used += cell_len(entry) + 1
    yield row


def _panel(
    chart: Chart, lines: Sequence[Line], scale: dict[float, str], size: tuple[int, int], in_colour: bool
) -> list[str]:
    figure = plotext.figure
    figure.clear()
    plotext.terminal.limit(False, False)
    figure.theme("colorless")
    # The frame and the times take three rows. The rest divide evenly between the labels.
    steps = len(scale) - 1
    figure.plot_size(size[0], max(round((size[1] - 4) / steps), 2) * steps + 4)
    # Both axes run from 0 to 1, as plotext keeps too few digits for microseconds.
    first, last = time_span(chart.lines)
    if first == last:
        first, last = first - 1, last + 1
    low, high = min(scale), max(scale)
    for index, line in enumerate(lines):
        colour = plotext.pixel(_COLOURS[index % len(_COLOURS)])
        marker = plotext.marker(_mark(lines, index, in_colour) or "braille", colour)
        for thin in strokes(line, before_gaps(line), last - first, 2 * size[0]):
            across, up = (thin.times - first) / (last - first), (thin.values - low) / (high - low)
            figure.draw(figure.signal(across.tolist(), up.tolist(), marker=marker).lines(line.is_joined))
    times = ticks.time_ticks(chart, max(size[0] // 13, 2))
    figure.ruler("x").lim(0, 1).ticks([(time - first) / (last - first) for time in times], list(times.values()))
    figure.ruler("y").lim(0, 1).ticks([(value - low) / (high - low) for value in scale], list(scale.values()))
    return figure.build().string(colorless=not in_colour).rstrip("\n").split("\n")


def _bars(bars: Bars, width: int, in_colour: bool) -> Iterator[str]:
    values, numbers = bars.lengths, ticks.bar_labels(bars)
    labels = [shortened(label, width // 2) for label in bars.labels]
    left, middle = max(map(cell_len, labels)), max(map(len, numbers))
    low, high = min(values.min(), 0), max(values.max(), 0)
    cells = max(width - left - middle - 4, 4) / (high - low or 1)
    yield shortened(bars.measure, width)
    for label, number, value in zip(labels, numbers, values, strict=True):
        bar = " " * round((min(value, 0) - low) * cells) + "▇" * round(abs(value) * cells)
        yield f"{set_cell_size(label, left)}  {number.rjust(middle)}  {_coloured(bar, 0, in_colour)}"
