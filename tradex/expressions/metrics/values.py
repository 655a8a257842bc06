"""Work out a metric formula from its input series."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace

from tradex.clock import EARLIEST, LATEST
from tradex.errors import DataError, FormulaError, suggest
from tradex.expressions import calendars, moments
from tradex.expressions.calendars import Floats, Integers
from tradex.expressions.metrics.nodes import (
    CUMULATIVE,
    POINTWISE,
    REAL_TIME,
    Composite,
    Node,
    SeriesArithmetic,
    SeriesCall,
    SeriesRef,
    has_times,
    leading_refs,
    operands_of,
    references,
    spell,
    walk,
)
from tradex.expressions.metrics.parser import MetricFormula
from tradex.expressions.metrics.periods import fill, resample
from tradex.expressions.metrics.settings import read_span
from tradex.expressions.metrics.timelines import Timeline, first_releases, newest_values
from tradex.expressions.metrics.windows import accumulate, apply_window, correlate
from tradex.expressions.rounding import round_half_away
from tradex.expressions.series import Series, observed

__all__ = ["Series", "Vintages", "evaluate", "with_sparse"]

_OPERATIONS: dict[str, np.ufunc] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
# These make a number even of a missing value.
_TOTAL_OPERATIONS: dict[str, np.ufunc] = {
    **{"**": np.power, "and": np.logical_and, "or": np.logical_or, "==": np.equal, "!=": np.not_equal},
    **{"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal},
}
_POINTWISE: dict[str, np.ufunc] = {"log": np.log, "abs": np.abs, "sqrt": np.sqrt, "exp": np.exp}
_REDUCTIONS: dict[str, np.ufunc] = {"sum": np.add, "avg": np.add, "max": np.maximum, "min": np.minimum}
_CHANGE_GRACE_DAYS = 6


def evaluate(
    formula: MetricFormula, inputs: Mapping[SeriesRef, Series], timezone: str, vintages: "Vintages | None" = None
) -> Series:
    """The formula's values up to its cutoff, which is the result's watermark.

    An input without a watermark counts as complete up to its last observation. `first_release` and `known` read
    `vintages`.
    """
    for ref in formula.refs:
        if ref not in inputs:
            raise FormulaError(f'There is no series "{ref}".{suggest(str(ref), map(str, inputs))}')
    with np.errstate(all="ignore"):
        return _Evaluation({ref: _cut(inputs[ref]) for ref in formula.refs}, timezone, vintages).series(formula.root)


def with_sparse(
    root: Node, inputs: Mapping[SeriesRef, Series], sparse: Collection[SeriesRef]
) -> dict[SeriesRef, Series]:
    """The inputs, with each sparse one complete as far as the others are."""
    marks = [mark for ref in leading_refs(root) if ref not in sparse and (mark := inputs[ref].reach) is not None]
    extended = {
        ref: replace(inputs[ref], watermark=max(min(marks), inputs[ref].watermark or EARLIEST))
        for ref in sparse
        if marks
    }
    return {**inputs, **extended}


class Vintages:
    """Formulas over the timelines of their series."""

    def __init__(self, timeline_of: Callable[[SeriesRef], Timeline], timezone: str) -> None:
        self.timeline_of, self.timezone = timeline_of, timezone
        self._releases: dict[SeriesCall, Timeline] = {}

    def of(self, node: Node) -> Timeline:
        return _FormulaTimeline(node, self)

    def released(self, call: SeriesCall) -> Timeline:
        if call not in self._releases:
            release = first_releases if call.function == "first_release" else newest_values
            self._releases[call] = release(self.of(call.operands[0]))
        return self._releases[call]


class _FormulaTimeline(Timeline):
    def __init__(self, node: Node, source: Vintages) -> None:
        self._node, self._source = node, source
        self._inputs = {ref: source.timeline_of(ref) for ref in references(node)}
        self._sparse = [ref for ref, timeline in self._inputs.items() if timeline.is_sparse]
        self.is_sparse = len(self._sparse) == len(self._inputs)
        self.vintages = reduce(np.union1d, (timeline.vintages for timeline in self._inputs.values()))

    def as_of(self, moment: int) -> Series:
        inputs = {ref: timeline.as_of(moment) for ref, timeline in self._inputs.items()}
        inputs = with_sparse(self._node, inputs, self._sparse) if self._sparse else inputs
        inputs = {ref: _cut(series) for ref, series in inputs.items()}
        with np.errstate(all="ignore"):
            return _Evaluation(inputs, self._source.timezone, self._source, moment).series(self._node)


def _cut(series: Series) -> Series:
    seen = observed(series.times, series.values, series.watermark)
    is_unmarked = seen.watermark is None and len(seen.times)
    watermark = int(seen.times[-1]) if is_unmarked else seen.watermark
    return replace(series, times=seen.times, values=seen.values, watermark=watermark)


class _Marks(NamedTuple):
    watermark: int | None
    reach: int | None


class _Evaluation(Struct, frozen=True):
    inputs: Mapping[SeriesRef, Series]
    timezone: str
    vintages: Vintages | None
    moment: int = LATEST - 1

    def series(self, node: Node) -> Series:
        match node:
            case SeriesRef():
                return self.inputs[node]
            case SeriesCall(function) if function in REAL_TIME:
                assert self.vintages
                return self.vintages.released(node).as_of(self.moment)
            case SeriesCall("resample", [operand], [period, method]):
                return resample(self.series(operand), str(period), str(method), self.timezone)
            case SeriesCall("fill", [operand], [value, period]):
                return fill(self.series(operand), float(value), str(period), self.timezone)
            case SeriesCall("rolling_corr", operands, [size]):
                sides = [self.series(operand) for operand in operands]
                times = _shared_times(*(side.times for side in sides))
                left, right = (_last_values(side, times) for side in sides)
                values = correlate(left, right, int(size))
                return observed(
                    times[len(times) - len(values) :],
                    values,
                    *_lowest(_Marks(side.watermark, side.reach) for side in sides),
                )
            case SeriesCall(function, [operand], settings) if function not in (*POINTWISE, "ffill"):
                series = self.series(operand)
                values = self._along(function, series, settings)
                return observed(
                    series.times[len(series.times) - len(values) :], values, series.watermark, series.horizon
                )
        return self._combine(node)

    def _along(self, function: str, series: Series, settings: Sequence[float | str]) -> Floats:
        """The values, for the end of a series, of a function that looks back along it."""
        match function, settings:
            case "lag", [str(span)]:
                return _last_values(series, self._span_earlier(series.times, span))
            case "lag", [days]:
                return _last_values(series, calendars.earlier(series.times, self.timezone, days=int(days)))
            case "change", _:
                return series.values - self._base_of_change(series, settings)
            case "pct_change", _:
                return (series.values / self._base_of_change(series, settings) - 1) * 100
            case _ if function in CUMULATIVE:
                return accumulate(function, series.values)
        return apply_window(function, series.values, int(settings[0]))

    def _base_of_change(self, series: Series, settings: Sequence[float | str]) -> Floats:
        if not settings:
            return np.append(np.nan, series.values)[:-1]
        targets = self._span_earlier(series.times, settings[0])
        return _last_values(series, targets, calendars.earlier(targets, self.timezone, days=_CHANGE_GRACE_DAYS))

    def _span_earlier(self, times: Integers, span: float | str) -> Integers:
        return calendars.earlier(times, self.timezone, **asdict(read_span(str(span))))

    def _combine(self, node: Node) -> Series:
        """Settle the times for a whole stretch of arithmetic, then work it out on them.

        So `ffill` fills wherever it stands in the arithmetic: `a / (ffill(b) / 100)` has all the times of a.
        """
        terms = {
            term: self.series(operands_of(term)[0] if _is_fill(term) else term) for term in dict.fromkeys(_terms(node))
        }
        exact = [series for term, series in terms.items() if not _is_fill(term)]
        join = np.union1d if not exact or any(map(_is_coalesce, walk(node))) else _shared_times
        times = reduce(join, (series.times for series in exact or terms.values()))
        latest = max((series.watermark for series in terms.values() if series.watermark is not None), default=None)
        marks = _marks(node, terms) if exact else _Marks(latest, None)
        return observed(times, self._values(node, terms, times), *marks)

    def _values(self, node: Node, terms: Mapping[Node, Series], times: Integers) -> Floats:
        """One value for each time, with NaN where there is none."""

        def of(operand: Node) -> Floats:
            return self._values(operand, terms, times)

        match node:
            case float():
                return np.full(len(times), node)
            case SeriesArithmetic(operands, operators):
                values = of(operands[0])
                for operator, operand in zip(operators, operands[1:], strict=True):
                    values = _operate(operator, values, of(operand))
            case Composite("where", operands):
                test, then, otherwise = sides = [of(operand) for operand in operands]
                values = np.where(np.isnan(sides).any(axis=0), np.nan, np.where(test, then, otherwise))
            case Composite("coalesce", operands):
                values = reduce(lambda first, other: np.where(np.isnan(first), other, first), map(of, operands))
            case Composite(function, operands):
                values = reduce(_REDUCTIONS[function], map(of, operands))
                if function == "avg":
                    values = values / len(operands)
            case SeriesCall(function, [operand]) if function in _POINTWISE:
                values = _POINTWISE[function](of(operand))
            case SeriesCall("not", [operand]):
                values = _operate("==", of(operand), of(0.0))
            case SeriesCall("round", [operand], digits):
                values = round_half_away(of(operand), int(digits[0]) if digits else 0)
            case SeriesCall("at", [operand], [moment]):
                return np.full(len(times), self._value_at(operand, str(moment)))
            case SeriesCall("ffill", _, [limit]):
                return _last_values(terms[node], times, self._span_earlier(times, limit))
            case _:
                return _last_values(terms[node], times, None if _is_fill(node) else times)
        # An infinity would turn back into a number further up, as in 1 / (1 / 0). Adding zero drops -0.0.
        return np.where(np.isfinite(values), values + 0.0, np.nan)

    def _value_at(self, operand: Node, text: str) -> float:
        series = self.series(operand)
        moment = moments.to_micros(moments.read_moment(text), self.timezone)
        place = int(np.searchsorted(series.times, moment))
        if place == len(series.times):
            return np.nan
        following = [moments.from_micros(int(time), self.timezone) for time in series.times[place : place + 2]]
        # A date also names the one observation of that day, such as a price at the close.
        only_of_day = [time.date().isoformat() == text for time in following] in ([True], [True, False])
        if series.times[place] == moment or only_of_day:
            return float(series.values[place])
        nearest = " or ".join(self._spell_time(int(time)) for time in series.times[max(place - 1, 0) : place + 1])
        raise DataError(f"at: {spell(operand)} has no value dated {text}. Use the nearest that has one: {nearest}.")

    def _spell_time(self, time: int) -> str:
        wall = moments.from_micros(time, self.timezone).replace(tzinfo=None)
        return f'"{wall.isoformat(" ").removesuffix(" 00:00:00")}"'


def _operate(operator: str, left: Floats, right: Floats) -> Floats:
    if operator in _OPERATIONS:
        return _OPERATIONS[operator](left, right)
    return np.where(np.isnan(left) | np.isnan(right), np.nan, _TOTAL_OPERATIONS[operator](left, right))


def _marks(node: Node, terms: Mapping[Node, Series]) -> _Marks:
    """How far a stretch of arithmetic is complete. Numbers and filled series hold nothing back."""
    if _is_fill(node) or not has_times(node):
        return _Marks(None, None)
    if node in terms:
        return _Marks(terms[node].watermark, terms[node].reach)
    sides = [_marks(operand, terms) for operand in operands_of(node)]
    lowest = _lowest(sides)
    if not _is_coalesce(node) or lowest.reach is None:
        return lowest
    # One side goes on where another ends, as far as all their datasets are complete.
    last = max(lowest.reach if side.watermark is None else side.watermark for side in sides)
    return _Marks(min(last, lowest.reach), lowest.reach)


def _lowest(marks: Iterable[_Marks]) -> _Marks:
    return _Marks(
        *(min((mark for mark in kind if mark is not None), default=None) for kind in zip(*marks, strict=True))
    )


def _is_fill(node: Node) -> bool:
    return isinstance(node, SeriesCall) and node.function == "ffill"


def _is_coalesce(node: Node) -> bool:
    return isinstance(node, Composite) and node.function == "coalesce"


def _terms(node: Node) -> Iterator[Node]:
    """The series that a stretch of arithmetic combines."""
    if isinstance(node, SeriesRef) or (isinstance(node, SeriesCall) and node.function not in (*POINTWISE, "at")):
        yield node
    elif not isinstance(node, SeriesCall) or node.function != "at":
        for operand in operands_of(node):
            yield from _terms(operand)


def _shared_times(left: Integers, right: Integers) -> Integers:
    if np.array_equal(left, right):
        return left
    if not len(right):
        return right
    return left[right.take(np.searchsorted(right, left), mode="clip") == left]


def _last_values(series: Series, times: Integers, oldest: Integers | None = None) -> Floats:
    """The last value at or before each time; NaN where there is none, or it is from before `oldest`."""
    if series.times is times or np.array_equal(series.times, times):
        return series.values
    if not len(series.times):
        return np.full(len(times), np.nan)
    places = np.searchsorted(series.times, times, side="right") - 1
    found = places >= 0
    if oldest is not None:
        found &= series.times[places] >= oldest
    return np.where(found, series.values[places], np.nan)
