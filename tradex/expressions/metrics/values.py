"""Work out a metric formula from its input series."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace
from numpy.typing import NDArray

from tradex.clock import DAY
from tradex.columnar.zones import from_wall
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
    operands_of,
    spell,
)
from tradex.expressions.metrics.parser import MetricFormula
from tradex.expressions.metrics.periods import fill, months_between_observations, resample
from tradex.expressions.metrics.settings import read_span
from tradex.expressions.metrics.terms import (
    Marks,
    has_coalesce,
    is_coalesce,
    is_fill,
    lowest_of,
    marks_of,
    terms_of,
    totals_of,
    without_uneven_periods,
)
from tradex.expressions.metrics.windows import accumulate, apply_window, correlate
from tradex.expressions.rounding import round_half_away
from tradex.expressions.series import Series, observed

__all__ = ["Series", "evaluate", "series_of"]

_OPERATIONS: dict[str, np.ufunc] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
# These make a number even of a missing value.
_TOTAL_OPERATIONS: dict[str, np.ufunc] = {
    **{"**": np.power, "and": np.logical_and, "or": np.logical_or, "==": np.equal, "!=": np.not_equal},
    **{"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal},
}
_POINTWISE: dict[str, np.ufunc] = {"log": np.log, "abs": np.abs, "sqrt": np.sqrt, "exp": np.exp}
_REDUCTIONS: dict[str, np.ufunc] = {"sum": np.add, "avg": np.add, "max": np.maximum, "min": np.minimum}
_CHANGE_GRACE_DAYS = 6


# Gives the series of a call of `first_release` or `known`.
Released = Callable[[SeriesCall], Series]


def evaluate(
    formula: MetricFormula, inputs: Mapping[SeriesRef, Series], timezone: str, released: Released | None = None
) -> Series:
    """The formula's values up to its cutoff, which is the result's watermark.

    An input without a watermark counts as complete up to its last observation.
    """
    for ref in formula.refs:
        if ref not in inputs:
            raise FormulaError(f'There is no series "{ref}".{suggest(str(ref), map(str, inputs))}')
    return series_of(formula.root, inputs, timezone, released)


def series_of(node: Node, inputs: Mapping[SeriesRef, Series], timezone: str, released: Released | None) -> Series:
    inputs = {**inputs, **without_uneven_periods(node, inputs)}
    with np.errstate(all="ignore"):
        result = _Evaluation({ref: _cut(series) for ref, series in inputs.items()}, timezone, released).series(node)
    return replace(result, totals=totals_of(node, inputs))


def _cut(series: Series) -> Series:
    seen = observed(series.times, series.values, series.watermark)
    is_unmarked = seen.watermark is None and len(seen.times)
    watermark = int(seen.times[-1]) if is_unmarked else seen.watermark
    return replace(series, times=seen.times, values=seen.values, watermark=watermark)


class _Evaluation(Struct, frozen=True):
    inputs: Mapping[SeriesRef, Series]
    timezone: str
    released: Released | None

    def series(self, node: Node) -> Series:
        match node:
            case SeriesRef():
                return self.inputs[node]
            case SeriesCall(function) if function in REAL_TIME:
                assert self.released
                return self.released(node)
            case SeriesCall("resample", [operand], [period, method]):
                series = replace(self.series(operand), totals=totals_of(operand, self.inputs))
                return resample(series, str(period), str(method), self.timezone)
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
                    *lowest_of([Marks(side.watermark, side.reach) for side in sides]),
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
                month = self._month_earlier(series.times, span)
                return _last_values(series, month[0] if month else self._span_earlier(series.times, span))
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
        if month := self._month_earlier(series.times, settings[0]):
            return _last_values(series, *month)
        targets = self._span_earlier(series.times, settings[0])
        return _last_values(series, targets, calendars.earlier(targets, self.timezone, days=_CHANGE_GRACE_DAYS))

    def _month_earlier(self, times: Integers, span: float | str) -> tuple[Integers, Integers] | None:
        """The last and first instants of the month a span earlier, for a monthly series: weekends move its days."""
        count = read_span(str(span)).months
        if not count or not months_between_observations(days := calendars.local_days(times, self.timezone)):
            return None
        months = calendars.months_of(days) - count
        start, end = (from_wall(calendars.first_days(m) * DAY, self.timezone) for m in (months, months + 1))
        return end - 1, start

    def _span_earlier(self, times: Integers, span: float | str) -> Integers:
        return calendars.earlier(times, self.timezone, **asdict(read_span(str(span))))

    def _combine(self, node: Node) -> Series:
        """Settle the times for a whole stretch of arithmetic, then work it out on them.

        So `ffill` fills wherever it stands in the arithmetic: `a / (ffill(b) / 100)` has all the times of a.
        """
        terms = {term: self.series(operands_of(term)[0] if is_fill(term) else term) for term in terms_of(node)}
        exact = [series for term, series in terms.items() if not is_fill(term)]
        join = np.union1d if not exact or has_coalesce(node) else _shared_times
        times = reduce(join, (series.times for series in exact or terms.values()))
        latest = max((series.watermark for series in terms.values() if series.watermark is not None), default=None)
        marks = marks_of(node, terms) if exact else Marks(latest, None)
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
                test, then, otherwise = map(of, operands)
                # The side that is not chosen may give no number, as a division by zero does.
                is_missing = np.isnan(test) | self._lacks(node, terms, times)
                values = np.where(is_missing, np.nan, np.where(test, then, otherwise))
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
                return _last_values(terms[node], times, None if is_fill(node) else times)
        # An infinity would turn back into a number further up, as in 1 / (1 / 0). Adding zero drops -0.0.
        return np.where(np.isfinite(values), values + 0.0, np.nan)

    def _lacks(self, node: Node, terms: Mapping[Node, Series], times: Integers) -> NDArray[np.bool_]:
        """The times at which a series that the arithmetic needs has no observation."""
        if node in terms or not has_times(node):
            return np.isnan(self._values(node, terms, times))
        sides = [self._lacks(operand, terms, times) for operand in operands_of(node)]
        return reduce(np.logical_and if is_coalesce(node) else np.logical_or, sides)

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
