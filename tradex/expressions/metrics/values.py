"""Work out a metric formula from its input series."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import TypeGuard

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from tradex.errors import DataError, FormulaError, suggest
from tradex.expressions import calendars, moments
from tradex.expressions.calendars import Floats, Integers
from tradex.expressions.metrics.nodes import (
    POINTWISE,
    Composite,
    Node,
    SeriesArithmetic,
    SeriesCall,
    SeriesRef,
    operands_of,
    spell,
)
from tradex.expressions.metrics.parser import MetricFormula
from tradex.expressions.metrics.periods import resample
from tradex.expressions.metrics.settings import read_span
from tradex.expressions.metrics.windows import apply_window
from tradex.expressions.rounding import round_half_away
from tradex.expressions.series import Series, observed

__all__ = ["Series", "evaluate"]

_OPERATIONS: dict[str, np.ufunc] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
_REDUCTIONS: dict[str, np.ufunc] = {"sum": np.add, "avg": np.add, "max": np.maximum, "min": np.minimum}
_CHANGE_GRACE_DAYS = 6


def evaluate(formula: MetricFormula, inputs: Mapping[SeriesRef, Series], timezone: str) -> Series:
    """The formula's values up to its cutoff, which is the result's watermark.

    An input without a watermark counts as complete up to its last observation.
    """
    for ref in formula.refs:
        if ref not in inputs:
            raise FormulaError(f'There is no series "{ref}".{suggest(str(ref), map(str, inputs))}')
    with np.errstate(all="ignore"):
        return _Evaluation({ref: _cut(inputs[ref]) for ref in formula.refs}, timezone).series(formula.root)


def _cut(series: Series) -> Series:
    series = observed(series.times, series.values, series.watermark)
    if series.watermark is None and len(series.times):
        return Series(series.times, series.values, int(series.times[-1]))
    return series


class _Evaluation(Struct, frozen=True):
    inputs: Mapping[SeriesRef, Series]
    timezone: str

    def series(self, node: Node) -> Series:
        if isinstance(node, SeriesRef):
            return self.inputs[node]
        if not isinstance(node, SeriesCall) or node.function in (*POINTWISE, "ffill"):
            return self._combine(node)
        operand = self.series(node.operand)
        if node.function == "resample":
            period, method = map(str, node.settings)
            return resample(operand, period, method, self.timezone)
        if node.function == "lag":
            targets = calendars.earlier(operand.times, self.timezone, days=int(node.settings[0]))
            values = _last_values(operand, targets)
        elif node.function in ("change", "pct_change"):
            base = self._base_of_change(operand, node.settings)
            values = operand.values - base if node.function == "change" else (operand.values / base - 1) * 100
        else:
            values = apply_window(node.function, operand.values, int(node.settings[0]))
        return observed(operand.times[len(operand.times) - len(values) :], values, operand.watermark)

    def _base_of_change(self, series: Series, settings: Sequence[int | str]) -> Floats:
        if not settings:
            return np.append(np.nan, series.values)[:-1]
        targets = self._span_earlier(series.times, settings[0])
        return _last_values(series, targets, calendars.earlier(targets, self.timezone, days=_CHANGE_GRACE_DAYS))

    def _span_earlier(self, times: Integers, span: int | str) -> Integers:
        return calendars.earlier(times, self.timezone, **asdict(read_span(str(span))))

    def _combine(self, node: Node) -> Series:
        """Settle the times for a whole stretch of arithmetic, then work it out on them.

        So `ffill` fills wherever it stands in the arithmetic: `a / (ffill(b) / 100)` has all the times of a.
        """
        terms = {term: self.series(term.operand if _is_fill(term) else term) for term in dict.fromkeys(_terms(node))}
        exact = [series for term, series in terms.items() if not _is_fill(term)]
        leading = exact or list(terms.values())
        times = reduce(_shared_times if exact else np.union1d, (series.times for series in leading))
        watermarks = [series.watermark for series in leading if series.watermark is not None]
        cutoff = (min if exact else max)(watermarks, default=None)
        return observed(times, self._values(node, terms, times), cutoff)

    def _values(self, node: Node, terms: Mapping[Node, Series], times: Integers) -> Floats:
        """One value for each time, with NaN where there is none."""
        match node:
            case float():
                return np.full(len(times), node)
            case SeriesArithmetic(operands, operators):
                values = self._values(operands[0], terms, times)
                for operator, operand in zip(operators, operands[1:], strict=True):
                    values = _OPERATIONS[operator](values, self._values(operand, terms, times))
            case Composite(function, operands):
                values = reduce(_REDUCTIONS[function], (self._values(one, terms, times) for one in operands))
                if function == "avg":
                    values = values / len(operands)
            case SeriesCall("log" | "abs" as function, operand):
                values = (np.log if function == "log" else np.abs)(self._values(operand, terms, times))
            case SeriesCall("round", operand, digits):
                values = round_half_away(self._values(operand, terms, times), int(digits[0]) if digits else 0)
            case SeriesCall("at", operand, [moment]):
                return np.full(len(times), self._value_at(operand, str(moment)))
            case SeriesCall("ffill", _, [limit]):
                return _last_values(terms[node], times, self._span_earlier(times, limit))
            case _:
                return _last_values(terms[node], times)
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


def _is_fill(node: Node) -> TypeGuard[SeriesCall]:
    return isinstance(node, SeriesCall) and node.function == "ffill"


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
    if np.array_equal(series.times, times):
        return series.values
    if not len(series.times):
        return np.full(len(times), np.nan)
    places = np.searchsorted(series.times, times, side="right") - 1
    found = places >= 0
    if oldest is not None:
        found &= series.times[places] >= oldest
    return np.where(found, series.values[places], np.nan)
