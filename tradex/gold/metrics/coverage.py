"""How far a metric's values reach, which series sets that, and why it may have none."""

import dataclasses
from collections.abc import Mapping

from msgspec.structs import replace

from tradex.clock import LATEST
from tradex.expressions.metrics.nodes import (
    Node,
    SeriesCall,
    SeriesRef,
    has_times,
    leading_refs,
    operands_of,
    spell,
    walk,
)
from tradex.expressions.metrics.parser import MetricFormula
from tradex.expressions.metrics.terms import period_of_totals, totals_of, with_sparse, without_uneven_periods
from tradex.expressions.metrics.values import Released, evaluate
from tradex.expressions.series import Series
from tradex.gold.inputs import Inputs, Providers
from tradex.periods import MONTHS_IN, Period, period_end, period_to_complete
from tradex.plurals import counted
from tradex.publish.coverage import Coverage, Limit, TimeColumn
from tradex.silver.series.observations import TIME


class Operands:
    """The series that one formula reads. A sparse one is taken to be complete as far as the others are."""

    def __init__(
        self,
        inputs: Inputs,
        formula: MetricFormula,
        providers: Providers,
        series: Mapping[SeriesRef, Series],
        released: Released,
    ) -> None:
        self.formula, self.providers, self.timezone = formula, providers, inputs.definition.timezone
        self.of_input = {ref: inputs.coverage(providers[str(ref)][0]) for ref in series}
        sparse = [ref for ref in series if self.of_input[ref].is_sparse]
        self.series, self.released = with_sparse(formula.root, series, sparse), released
        self._shortened = without_uneven_periods(formula.root, self.series)
        self.series |= self._shortened

    def coverage(self, result: Series) -> Coverage:
        cutoff, owns = result.watermark, self.of_input.values()
        limit, is_held, whole = self._limit(cutoff) if cutoff is not None else (None, False, None)
        summed = period_of_totals(self.formula.root, self._period)
        period = summed if result.totals else None
        is_dated = all(one.newest == period_end(one.newest, "day", self.timezone) for one in result.totals)
        has_whole_months = period in MONTHS_IN and all(one.open_from is None for one in result.totals)
        return Coverage(
            lowest=cutoff,
            limit=limit,
            is_held=is_held,
            newest=int(result.times[-1]) if len(result.times) else None,
            time=TimeColumn((TIME,), period, dated=is_dated) if period else TimeColumn((TIME,)),
            is_sparse=all(own.is_sparse for own in owns),
            mixes=tuple(dict.fromkeys(name for own in owns for name in own.mixes)),
            why_empty=None if len(result.times) else self._why_empty(self.formula.root),
            totals=result.totals,
            summed=None if period else summed,
            months_apart=MONTHS_IN[period] if period and has_whole_months else 0,
            days_apart=min((own.days_apart for own in owns if own.days_apart is not None), default=None),
            lacks_whole=whole,
        )

    def _period(self, ref: SeriesRef) -> Period | None:
        own = self.of_input[ref]
        return own.time.grain if own.totals and own.time and own.time.grain != "instant" else own.summed

    def _limit(self, cutoff: int) -> tuple[Limit | None, bool, Period | None]:
        """What sets the cutoff, whether any observation waits for it, and the `complete.whole` that would end that."""
        leading = list(dict.fromkeys(leading_refs(self.formula.root))) or list(self.series)
        marks = {ref: mark for ref in leading if (mark := self.series[ref].watermark) is not None and mark >= cutoff}
        if not marks:
            return None, False, None
        ref = min(marks, key=lambda ref: (marks[ref], self.of_input[ref].is_sparse))
        own, last = self.of_input[ref], self._last(ref)
        if ref in self._shortened and self.series[ref].horizon is None:
            newest = max(totals.newest for totals in totals_of(self.formula.root, self.series))
            return own.limit, True, self._whole(ref, newest)
        if awaited := self._awaited_by_resample(marks, cutoff):
            return self.of_input[awaited].limit, True, self._whole(awaited, LATEST)
        others_wait = any((self._last(other) or marks[ref]) > marks[ref] for other in leading)
        if own.lowest is None or last is None or marks[ref] >= own.lowest:
            follows_a_series = own.limit is not None and own.limit.series is not None
            is_held = others_wait or own.is_held or (follows_a_series and (last or cutoff) > cutoff)
            return own.limit, is_held, own.lacks_whole
        # It has fallen behind its dataset, so even the unfinished period of a resample waits for it.
        return Limit(*self.providers[str(ref)], last), others_wait or last > cutoff, None

    def _awaited_by_resample(self, marks: Mapping[SeriesRef, int], cutoff: int) -> SeriesRef | None:
        """The series of a report that has only a part of its last week or month, if a period is left out for that."""
        begun = [
            ref
            for ref in marks
            for one in self.series[ref].totals
            if one.open_from is not None and (one.period in MONTHS_IN or (one.period == "week" and not one.is_held))
        ]
        if not begun or "resample" not in self.formula.functions:
            return None
        as_if_whole = {ref: replace(series, totals=()) for ref, series in self.series.items()}
        waits = evaluate(self.formula, as_if_whole, self.timezone, self.released).watermark != cutoff
        return min(begun, key=marks.__getitem__) if waits else None

    def _whole(self, ref: SeriesRef, newest: int) -> Period | None:
        open_totals = (totals for totals in self.series[ref].totals if totals.open_from is not None)
        slowest = min(open_totals, key=lambda totals: totals.cutoff)
        return period_to_complete(slowest.cutoff, slowest.period, newest, self.timezone)

    def _last(self, ref: SeriesRef) -> int | None:
        times = self.series[ref].times
        return int(times[-1]) if len(times) else None

    def _count(self, node: Node) -> int:
        return len(
            evaluate(dataclasses.replace(self.formula, root=node), self.series, self.timezone, self.released).times
        )

    def _why_empty(self, node: Node) -> str:
        """Names the innermost part of the formula that has no value."""
        if isinstance(node, SeriesRef):
            if len(self.series[node].times):
                return f"all the values of {node} lie after its watermark"
            cause = self.of_input[node].why_empty
            return f"{node} has no value" + (f": {cause}" if cause else "")
        counts = {operand: self._count(operand) for operand in operands_of(node) if has_times(operand)}
        if (empty := next((operand for operand, count in counts.items() if not count), None)) is not None:
            return self._why_empty(empty)
        if isinstance(node, SeriesCall) and node.settings and len(counts) == 1 and node.function != "round":
            [(operand, count)] = counts.items()
            if node.function == "resample":
                return f"{spell(operand)} has no whole period for {spell(node)}: each lacks its first or its last days"
            return f"{spell(node)} needs more than the {counted(count, 'value')} that {spell(operand)} has"
        if base := next((one for one in walk(node) if isinstance(one, SeriesCall) and one.function == "at"), None):
            return f"{spell(base)} has no value until its series reaches that date"
        if len(counts) > 1:
            return f"the series in {spell(node)} give a number at no time that they share. ffill joins other times"
        return f"{spell(node)} gives no number for the {counted(sum(counts.values()), 'value')} that it is given"
