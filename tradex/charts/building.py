"""From rows to a chart: lines over time where there is a time, and otherwise a bar for each label."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from tradex.charts.chart import MOST_BARS, MOST_LINES, MOST_PANELS, Bars, Chart, Line
from tradex.clock import DAY, EARLIEST, LATEST
from tradex.columnar.arrays import Floats, no_rows
from tradex.columnar.times import Integers, event_times
from tradex.columnar.zones import to_wall
from tradex.config.definition import Definition
from tradex.errors import ConfigError, DataError
from tradex.queries.rows import RowReader
from tradex.readers.series import vocabulary
from tradex.readers.values.types import is_moment, is_number
from tradex.writers.rows import Rows
from tradex.writers.text import spelt

_MOST_ROWS = 5_000_000
_PERIOD = re.compile(r"(\d{4})(?:-(\d\d)|-([QH])([1-4]))?")
_COUNTED_TIME = re.compile(r"(.* )?(?<!\bper )(hour|weekday|day|week|month|quarter|year)")
_ALL_TIME = (EARLIEST, LATEST)


def build_chart(reader: RowReader, names: Sequence[str], as_of: int | None, span: tuple[int, int]) -> Chart:
    definition, names = reader.definition, list(dict.fromkeys(names))
    chart = Chart(", ".join(names))
    for name in names:
        if (dataset := definition.datasets.get(name)) and dataset.kind == "table" and not dataset.is_lookup:
            reports = [report for report in definition.reports if name in reader.graph.upstream([report])]
            fix = f"Plot a report of it, such as {reports[0]}" if reports else "Add a report that sums it by day"
            raise ConfigError(f"{name} is a table of events, with no one value at each time. {fix}.")
        # A report's periods may be text, which only this module reads as times.
        with reader.open([name], as_of, _ALL_TIME if name in definition.reports else span) as rows:
            chart.notes += rows.notes
            if rows.is_series:
                _add_series(chart, name, rows.table(), definition.timezone)
            else:
                _Report(name, _whole(name, rows), rows.time, definition).add_to(chart, span, len(names) > 1)
    if chart.bars and len(names) > 1:
        raise ConfigError("A report with no time is drawn as bars, and cannot share a chart. Plot it alone.")
    if not chart.lines and not chart.bars:
        within = " in that range" * (span != _ALL_TIME) + " as of that time" * (as_of is not None)
        raise DataError(f"There is nothing to plot: {chart.title} has no values{within}.")
    if len(names) == 1 and (found := (definition.datasets | definition.reports | definition.metrics).get(names[0])):
        chart.subtitle = "; ".join(filter(None, (found.description, getattr(found, "unit", None))))
    return chart


def chart_of_report(
    name: str, rows: Rows, definition: Definition, measure: str | None
) -> tuple[Chart, list[str]] | None:
    """A chart of one measure, by default the first, and all the measures. None if there is no number to draw.

    Its times are instants, so that a repeated hour keeps both its values. Named periods are the wall clock.
    """
    try:
        report, chart = _Report(name, rows.table(), rows.time, definition), Chart(name)
    except ConfigError:
        return None
    measures, report.axis_zone = report.measures, "UTC"
    report.measures = [measure if measure in measures else measures[0]]
    report.add_to(chart, _ALL_TIME, False)
    return chart, measures


def _whole(name: str, rows: Rows) -> pa.Table:
    pieces, count = [no_rows(rows.schema)], 0
    for piece in rows.pieces:
        pieces.append(piece)
        if (count := count + piece.num_rows) > _MOST_ROWS:
            raise ConfigError(f"{name} has more than {_MOST_ROWS:,} rows. Plot a report that sums it.")
    return pa.concat_tables(pieces)


def _floats(column: pa.ChunkedArray) -> Floats:
    return column.cast(pa.float64(), safe=False).fill_null(float("nan")).to_numpy()


def _wall_clock(table: pa.Table, column: str, zone: str) -> Integers:
    return to_wall(event_times(table, [column], zone), zone)


def _lines(labels: pa.ChunkedArray, times: Integers, values: Floats, measure: str, most: int) -> list[Line]:
    lines = []
    for label in labels.unique()[:most].to_pylist():
        rows = np.flatnonzero(pc.equal(labels, label).to_numpy() & np.isfinite(values))
        rows = rows[np.argsort(times[rows], kind="stable")]
        if len(rows):
            lines.append(Line(label, times[rows], values[rows], measure))
    return lines


def _add_series(chart: Chart, name: str, table: pa.Table, zone: str) -> None:
    codes = table["series"].cast(pa.string())
    lines = _lines(codes, _wall_clock(table, "obs_time", zone), _floats(table["value"]), "", MOST_LINES)
    if (count := len(codes.unique())) > MOST_LINES:
        chart.notes.append(f"These are the first {MOST_LINES} of the {count:,} series in {name}. Name those you want.")
    taken = {line.label for line in chart.lines}
    for line in lines:
        is_qualified = name.endswith(f":{line.label}")
        label = name if is_qualified else f"{name}:{line.label}" if line.label in taken else line.label
        chart.lines.append(replace(line, label=label))


def _groups(definition: Definition, name: str | None) -> Collection[str]:
    """The columns that a report is declared to have a row for: its key, or its aggregator's groups."""
    if (report := definition.reports.get(name or "")) is None:
        return ()
    aggregator = definition.aggregators.get(report.source or "")
    return report.key or (aggregator.by if aggregator else _groups(definition, report.source))


class _Report:
    def __init__(self, name: str, table: pa.Table, time: str | None, definition: Definition) -> None:
        self.name, self.table, self.time, self.zone = name, table, time, definition.timezone
        self.axis_zone = self.zone
        numbers = [field.name for field in table.schema if is_number(field.type)]
        self.measures = [column for column in numbers if not self._is_label(column)] or numbers[1:][-1:]
        groups = _groups(definition, name)
        self.measures = [column for column in self.measures if column not in groups] or self.measures
        self.labels = [column for column in table.column_names if column not in self.measures]
        if not self.labels and len(numbers) > 1 and table.num_rows > 1:
            self.labels = [self.measures.pop(0)]
        if not self.measures:
            raise ConfigError(f"{name} has no column of numbers to plot. `tradex show {name}` prints it.")

    def _is_label(self, column: str) -> bool:
        is_whole = pa.types.is_integer(self.table[column].type)
        return vocabulary.names_id(column) or (is_whole and bool(_COUNTED_TIME.fullmatch(vocabulary.words(column))))

    def add_to(self, chart: Chart, span: tuple[int, int], is_one_of_several: bool) -> None:
        if len(self.measures) > MOST_PANELS:
            chart.notes.append(f"Left out: {', '.join(self.measures[MOST_PANELS:])}.")
            del self.measures[MOST_PANELS:]
        if time := min(filter(self._is_time_axis, self.labels), key=lambda label: label != self.time, default=None):
            self._add_lines(chart, time, span, f"{self.name} " * is_one_of_several)
        elif span != _ALL_TIME:
            raise ConfigError(f"{self.name} has no time to plot over, so it cannot be cut to a range of dates.")
        elif self.table.num_rows:
            self._add_bars(chart)

    def _is_time_axis(self, column: str) -> bool:
        """Whether to draw over this column. Not if it is a date that describes each label, such as a birthday."""
        values = self.table[column].drop_null().unique()
        if not is_moment(values.type):
            may_be_period = pa.types.is_string(values.type) or vocabulary.names_year(column)
            if not (may_be_period and len(values) and all(_period_start(str(v.as_py())) is not None for v in values)):
                return False
        repeats = len(values) < 0.9 * self.table.num_rows
        return column == self.labels[0] or repeats or vocabulary.names_time(column)

    def _texts(self, table: pa.Table, columns: Sequence[str]) -> pa.ChunkedArray:
        """Each row's label, made of these columns. A number comes after its column's name."""
        parts = []
        for column, text in zip(columns, spelt(table.select(columns), False).columns, strict=True):
            text = text.fill_null("(blank)")
            parts.append(text if not is_number(table[column].type) else pc.binary_join_element_wise(column, text, " "))
        return pc.binary_join_element_wise(*parts, ", ")

    def _add_lines(self, chart: Chart, time: str, span: tuple[int, int], prefix: str) -> None:
        table, periods = self.table.filter(self.table[time].is_valid()), {}
        if is_moment(table[time].type):
            times = to_wall(event_times(table, [time], self.zone), self.axis_zone)
        else:
            coded = table[time].cast(pa.string()).combine_chunks().dictionary_encode()
            names = coded.dictionary.to_pylist()
            starts = [_period_start(name) or 0 for name in names]
            times, periods = np.array(starts)[coded.indices.to_numpy()], dict(zip(starts, names, strict=True))
        first, last = (edge if edge in _ALL_TIME else int(to_wall(np.array([edge]), self.zone)[0]) for edge in span)
        chart.periods |= {start: name for start, name in periods.items() if first <= start <= last}
        within = (times >= first) & (times <= last)
        times_repeat = len(np.unique(times)) < len(times)
        others = [column for column in self.labels if column != time and times_repeat]
        table, times = table.filter(within), times[within]
        split = self._texts(table, others) if others else None
        count = 1 if split is None else len(split.unique())
        if count * 2 > len(times) and count > MOST_LINES:
            # Each row has a label of its own, so they are points and not lines.
            split = None
        elif count > MOST_LINES:
            chart.notes.append(f"These are the first {MOST_LINES} of {count:,} lines. Narrow {self.name} with where.")
        for measure in self.measures:
            labels = pa.chunked_array([pa.repeat(prefix + measure, len(times))]) if split is None else split
            chart.lines += _lines(labels, times, _floats(table[measure]), prefix + measure, MOST_LINES)

    def _add_bars(self, chart: Chart) -> None:
        table = self.table
        if table.num_rows > MOST_BARS:
            chart.notes.append(
                f"These are the {MOST_BARS} of {table.num_rows:,} rows with the most {self.measures[0]}."
            )
            table = table.take(np.argsort(-_floats(table[self.measures[0]]), kind="stable")[:MOST_BARS])
        named = [column for column in self.labels if not is_number(table[column].type)]
        is_enough = named and len(self._texts(table, named).unique()) == table.num_rows
        columns = named if is_enough else self.labels
        labels = self._texts(table, columns).to_pylist() if columns else [self.name] * table.num_rows
        chart.bars += [Bars(measure, labels, _floats(table[measure])) for measure in self.measures]


def _period_start(text: str) -> int | None:
    """The first instant of a year, or of what year_month, year_quarter and year_half give."""
    if not (match := _PERIOD.fullmatch(text)) or not "1000" <= match[1] < "3000":
        return None
    month = int(match[2]) if match[2] else (int(match[4]) - 1) * (3 if match[3] == "Q" else 6) + 1 if match[3] else 1
    return int(np.datetime64(f"{match[1]}-{month:02}-01").astype(np.int64)) * DAY if 1 <= month <= 12 else None
