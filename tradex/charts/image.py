"""A chart as a PNG or an SVG."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tradex.charts import ticks
from tradex.charts.chart import Bars, Chart, Line, before_gaps, panels, shortened, strokes, time_span, value_span

_COLOURS = (
    "#2563b8",
    "#e07b1a",
    "#25945c",
    "#cc3b4f",
    "#8659c2",
    "#1ba3b5",
    "#a39316",
    "#d667ac",
    "#8a5a3c",
    "#6b7280",
)
_INK, _FAINT = "#1f2430", "#5d6472"
_WIDTH_INCHES = 10
_MOST_MARKERS = 40
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "text.color": _INK,
    "font.size": 10,
    # Text stays text, and the same chart makes the same file.
    "svg.fonttype": "none",
    "svg.hashsalt": "tradex",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": "#b8bdc7",
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "grid.color": "#e6e8ec",
    "xtick.color": "#b8bdc7",
    "xtick.labelcolor": _FAINT,
    "ytick.labelcolor": _FAINT,
    "ytick.left": False,
}


def render(chart: Chart, kind: str) -> bytes:
    """The bytes of the image. `kind` is png or svg."""
    groups = panels(chart.lines)
    body = 0.7 + 0.3 * len(chart.bars[0].labels) if chart.bars else 2 + 2.2 * len(groups)
    head, foot = 0.85 if chart.subtitle else 0.6, 0.1 + 0.2 * len(chart.notes)
    height = head + body + foot
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((_WIDTH_INCHES, height))
        figure.set_layout_engine("constrained", rect=(0.015, foot / height, 0.965, body / height), hspace=0.06)
        figure.text(0.02, 1 - 0.4 / height, shortened(chart.title, 70), size=15, weight="bold")
        figure.text(0.02, 1 - 0.67 / height, shortened(chart.subtitle, 120), color=_FAINT)
        for row, note in enumerate(reversed(chart.notes)):
            figure.text(0.02, (0.12 + 0.2 * row) / height, shortened(note, 150), color=_FAINT, size=8.5)
        if chart.bars:
            for axes, bars in zip(
                figure.subplots(1, len(chart.bars), sharey=True, squeeze=False)[0], chart.bars, strict=True
            ):
                _draw_bars(axes, bars)
        else:
            labels = list(dict.fromkeys(line.label for line in chart.lines))
            for axes, lines in zip(figure.subplots(len(groups), sharex=True, squeeze=False)[:, 0], groups, strict=True):
                _draw_lines(axes, chart, lines, labels)
        output = io.BytesIO()
        figure.savefig(output, format=kind, dpi=150, metadata={"Date": None} if kind == "svg" else None)
    return output.getvalue()


def _draw_lines(axes: Axes, chart: Chart, lines: Sequence[Line], labels: list[str]) -> None:
    handles, (first, last) = [], time_span(chart.lines)
    for line in lines:
        pieces = strokes(line, before_gaps(line), last - first, 3000)
        # A value that is no number lifts the pen.
        times = np.concatenate([np.append(one.times, one.times[-1]) for one in pieces])
        values = np.concatenate([np.append(one.values, np.nan) for one in pieces])
        is_alone = np.concatenate([[len(one.times) == 1] * (len(one.times) + 1) for one in pieces])
        marks_all = len(line.times) <= _MOST_MARKERS or not line.is_joined
        handles += axes.plot(
            times,
            values,
            color=_COLOURS[labels.index(line.label) % len(_COLOURS)],
            linestyle="-" if line.is_joined else "",
            linewidth=1.8 if len(line.times) < 400 else 1.1,
            marker="o" if marks_all or is_alone.any() else "",
            markevery=None if marks_all else is_alone.tolist(),
            markersize=4 if len(line.times) < 400 else 2,
        )
    low, high = value_span(lines)
    scale, dates = ticks.value_ticks(low, high, 7), ticks.time_ticks(chart, 8)
    axes.set_yticks(list(scale), list(scale.values()))
    axes.set_xticks(list(dates), list(dates.values()))
    margin = (max(scale) - min(scale)) / 50
    axes.set_ylim(min(scale) - margin, max(scale) + margin)
    axes.margins(x=0.02)
    axes.grid(axis="y")
    if low < 0 < high:
        axes.axhline(0, color=_FAINT, linewidth=0.8)
    heading = lines[0].measure or (lines[0].label if len(lines) == 1 else "")
    if heading != chart.title:
        axes.set_title(shortened(heading, 100))
    if len(lines) > 1 or lines[0].label != heading:
        # Given as lists, so that a name which starts with _ is not left out.
        names = [shortened(line.label, 36) for line in lines]
        axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, handlelength=1.4)


def _draw_bars(axes: Axes, bars: Bars) -> None:
    values = bars.lengths
    drawn = axes.barh(range(len(values)), values, height=0.7, color=_COLOURS[0])
    axes.bar_label(drawn, ticks.bar_labels(bars), padding=4, color=_FAINT, size=9)
    axes.set_yticks(range(len(values)), [shortened(label, 44) for label in bars.labels], color=_INK)
    axes.set_ylim(len(values) - 0.4, -0.6)
    axes.set_xticks([])
    axes.margins(x=0.22)
    axes.spines["bottom"].set_visible(False)
    axes.set_title(shortened(bars.measure, 40))
