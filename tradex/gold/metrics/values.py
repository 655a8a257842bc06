"""A metric's values."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import timedelta

import numpy as np
import pyarrow as pa

from tradex.clock import to_micros
from tradex.columnar.arrays import to_arrow
from tradex.columnar.times import Flags, Integers
from tradex.expressions.metrics.parser import parse_metric
from tradex.expressions.metrics.values import Series, evaluate
from tradex.gold.inputs import Inputs
from tradex.gold.reports.filters import located
from tradex.silver.quarantine import require_checks
from tradex.silver.series import observations

Providers = Mapping[str, tuple[str, str]]


class MetricValues:
    """Evaluates metrics, reading each of their inputs once."""

    def __init__(self, inputs: Inputs, wanted: Iterable[Providers]) -> None:
        self.inputs, self.definition = inputs, inputs.definition
        self._codes: dict[str, set[str]] = defaultdict(set)
        self._loaded: dict[str, dict[str, Series]] = {}
        for providers in wanted:
            for source, code in providers.values():
                self._codes[source].add(code)

    def _series(self, source: str, code: str) -> Series:
        if source not in self._loaded:
            self._loaded[source] = self.inputs.series(source, self._codes[source])
        return self._loaded[source][code]

    def compute(self, name: str, providers: Providers) -> Series:
        formula = parse_metric(self.definition.metrics[name].expression)
        series = {ref: self._series(*providers[str(ref)]) for ref in formula.refs}
        with located(self.definition, "metrics", name, "expression"):
            return evaluate(formula, series, self.definition.timezone)

    def table(self, name: str, series: Series) -> pa.Table:
        schema = observations.stored_schema(self.definition.timezone)
        columns = [
            to_arrow(series.times, kind=schema[0].type),
            pa.repeat(name, len(series.times)),
            to_arrow(series.values),
        ]
        return pa.table(columns, schema)

    def check(self, name: str, table: pa.Table) -> None:
        if checks := self.definition.metrics[name].checks:
            where = self.definition.where("metrics", name, "checks")
            require_checks(observations.as_shown(table), checks, self.definition.timezone, where)


def freeze(new: Series, old: Series, window: timedelta, released: tuple[int, int] | None) -> tuple[Series, int]:
    """Keep the results older than the window as they were. Also gives how many of them would have changed."""
    if not len(old.times):
        return new, 0

    def frozen(series: Series) -> Series:
        return _only(series, is_frozen(series.times))

    def is_frozen(times: Integers) -> Flags:
        late = times < old.times[-1] - to_micros(window)
        return late & ((times < released[0]) | (times > released[1])) if released else late

    kept, withheld, live = frozen(old), frozen(new), _only(new, ~is_frozen(new.times))
    _, in_kept, in_withheld = np.intersect1d(kept.times, withheld.times, return_indices=True)
    unchanged = int((kept.values[in_kept] == withheld.values[in_withheld]).sum())
    times, values = np.concatenate([kept.times, live.times]), np.concatenate([kept.values, live.values])
    order = np.argsort(times)
    return Series(times[order], values[order], new.watermark), len(np.union1d(kept.times, withheld.times)) - unchanged


def _only(series: Series, rows: Flags) -> Series:
    return Series(series.times[rows], series.values[rows], series.watermark)
