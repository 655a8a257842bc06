"""The column of a built-in report that shows the event time of its rows, or their period."""

from collections.abc import Mapping

from tradex.clock import to_micros
from tradex.config.results import Report
from tradex.durations import is_duration, parse_duration
from tradex.expressions.rows.nodes import Arithmetic, Call, Column, Literal, Node
from tradex.expressions.rows.parser import parse_row
from tradex.periods import PERIOD_FUNCTIONS, Period
from tradex.publish.coverage import TimeColumn

_GRAINS = ("instant", "hour", "day", "week", "month", "quarter", "half", "year")
# A function whose value says nothing by itself -> the function that it goes with, and their period.
_PAIRS: dict[str, tuple[str, Period]] = {"month": ("year", "month"), "hour": ("date", "hour")}


def report_time(report: Report, by: Mapping[str, str] | None, source: TimeColumn) -> TimeColumn | None:
    """The finest such column. `by` has the groups of its aggregator, and `source` the time of what that reads."""
    found = _candidates(source) if by is None else _computed(_candidates(source), by)
    for column, text in report.derive.items():
        found = [time for time in found if column not in time.columns] + _computed(found, {column: text})
    if report.top:
        # The leaders of all times are not those of the times up to a cutoff.
        ranked = [time for time in found if set(time.columns) <= set(report.top.per)]
        finest = min((_GRAINS.index(time.grain) for time in ranked), default=len(_GRAINS))
        found = [time for time in found if _GRAINS.index(time.grain) >= finest]
    shown = [time for time in found if not report.select or set(time.columns) <= set(report.select)]
    return min(shown, key=lambda time: _GRAINS.index(time.grain), default=None)


def _candidates(source: TimeColumn) -> list[TimeColumn]:
    """Of a date column and a time column, the date alone still gives the day."""
    if len(source.columns) == 2 and source.grain in ("instant", "hour"):
        return [source, source.replace(columns=source.columns[:1], grain="day")]
    return [source]


def _computed(sources: list[TimeColumn], formulas: Mapping[str, str]) -> list[TimeColumn]:
    """The time columns that these formulas make."""
    columns = {parse_row(text).root: column for column, text in formulas.items()}
    found = []
    for source in sources:
        if len(source.columns) == 2:
            if all(copies := [columns.get(Column(name)) for name in source.columns]):
                found.append(source.replace(columns=tuple(copies)))
            continue
        for node, column in columns.items():
            if time := _time_of(node, source):
                found.append(time.replace(columns=(column,)))
            elif isinstance(node, Call) and node.function in _PAIRS:
                function, period = _PAIRS[node.function]
                partner, time = columns.get(Call(function, node.operands)), _time_of(node.operands[0], source)
                if partner and time and (time := _coarser(time, period)):
                    found.append(time.replace(columns=(partner, column)))
    return found


def _time_of(node: Node, source: TimeColumn) -> TimeColumn | None:
    match node:
        case Column(name) if (name,) == source.columns:
            return source
        case Call(function, [operand]) if function in PERIOD_FUNCTIONS and (time := _time_of(operand, source)):
            return _coarser(time, PERIOD_FUNCTIONS[function])
        case Arithmetic([operand, Literal(str(text))], ["+" | "-" as sign]) if is_duration(text):
            if (time := _time_of(operand, source)) and time.grain == "instant":
                return time.replace(shift=time.shift + to_micros(parse_duration(text)) * (1 if sign == "-" else -1))
    return None


def _coarser(time: TimeColumn, period: Period) -> TimeColumn | None:
    """None where the periods of `time` do not each lie within one of these, as weeks do not in months."""
    if _GRAINS.index(period) < _GRAINS.index(time.grain) or (time.grain == "week" and period != "week"):
        return None
    return time.replace(grain=period)
