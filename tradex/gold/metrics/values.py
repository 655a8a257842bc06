"""A metric's values."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import timedelta

import numpy as np
import pyarrow as pa

from tradex.clock import to_micros
from tradex.columnar.arrays import Mask, scalar, to_arrow
from tradex.columnar.times import Integers
from tradex.expressions.metrics.nodes import REAL_TIME
from tradex.expressions.metrics.parser import parse_metric
from tradex.expressions.metrics.values import Series, evaluate
from tradex.gold.fingerprints import formula_fingerprint, metric_fingerprint, real_time_refs
from tradex.gold.inputs import FreshResult, Inputs, Providers, StoredResult
from tradex.gold.metrics.coverage import Operands
from tradex.gold.metrics.files import write_values
from tradex.gold.metrics.timelines import Timelines
from tradex.gold.problems import located
from tradex.gold.rows import Destination, Output, ResultRows
from tradex.plurals import counted
from tradex.publish.coverage import Coverage
from tradex.publish.datasets import Snapshot
from tradex.publish.results import Result, Work
from tradex.silver.quarantine import require_checks
from tradex.silver.series import observations
from tradex.silver.views import View


class MetricValues:
    """Evaluates metrics, reading each of their inputs once."""

    def __init__(self, inputs: Inputs, wanted: Iterable[Providers]) -> None:
        self.inputs, self.definition = inputs, inputs.definition
        self._codes: dict[str, set[str]] = defaultdict(set)
        self._loaded: dict[str, dict[str, Series]] = {}
        self._timelines = Timelines(inputs)
        for providers in wanted:
            for source, code in providers.values():
                self._codes[source].add(code)

    def _series(self, source: str, code: str) -> Series:
        if source not in self._loaded:
            self._loaded[source] = self.inputs.series(source, self._codes[source])
        return self._loaded[source][code]

    def compute(self, name: str, providers: Providers) -> tuple[Series, Coverage]:
        formula = parse_metric(self.definition.metrics[name].expression)
        series = {ref: self._series(*providers[str(ref)]) for ref in formula.refs}
        released = self._timelines.vintages(providers).released
        operands = Operands(self.inputs, formula, providers, series, released)
        with located(self.definition, "metrics", name, "expression"):
            result = evaluate(formula, operands.series, self.definition.timezone, released)
            return result, operands.coverage(result)


class MetricRows(ResultRows):
    def __init__(self, values: MetricValues, name: str, providers: Providers) -> None:
        self.values, self.name, self.providers = values, name, providers
        self.definition, self.spec = values.definition, values.definition.metrics[name]
        self.keeps_old_values = self.spec.reprocess_window is not None

    def in_memory(self) -> FreshResult:
        series, coverage = self.values.compute(self.name, self.providers)
        table = self._table(series)
        return FreshResult(observations.as_shown(table), table, series.watermark, coverage)

    def write(self, destination: Destination) -> Output:
        computed, coverage = self.values.compute(self.name, self.providers)
        series, warnings = self._frozen(computed, destination)
        warnings += self._doubts(destination.current)
        table = self._table(series)
        if self.spec.rules:
            where = self.definition.where("metrics", self.name, "checks")
            require_checks(observations.as_shown(table), self.spec.rules, self.definition.timezone, where)
        files = write_values(self.values.inputs.cache.store, table, destination)
        last = int(series.times[-1]) if len(series.times) else None
        shown = table.schema.set(1, pa.field("series", pa.string()))
        work = Work(identity=formula_fingerprint(self.definition, self.name) if self.keeps_old_values else "")
        return Output(
            files,
            shown,
            series.watermark,
            series_codes=(self.name,),
            last=last,
            warnings=warnings,
            coverage=coverage,
            work=work,
        )

    def _doubts(self, current: Result | None) -> Iterator[str]:
        """What `first_release` and `known` cannot vouch for."""
        is_first = current is None or current.definition != metric_fingerprint(self.definition, self.name)
        if is_first and (
            unstated := [name for name, one in self._pasts(REAL_TIME) if not (one and one.states_vintages)]
        ):
            yield (
                f"No vintage is stated in {', '.join(unstated)}, so the times of the runs stand in, and what was "
                "published before the first run is unknown. If the files have their dates, set vintage."
            )
        for name, snapshot in self._pasts(["known"]):
            if snapshot and snapshot.vintages_are_periods and self.definition.datasets[name].vintage_lag is None:
                yield (
                    f"The vintages of {name} are months or quarters, so known dates each value at the start of one, "
                    "perhaps before it was published. Set vintage_lag on the dataset, as in vintage_lag: 14d."
                )

    def _pasts(self, functions: Collection[str]) -> Iterator[tuple[str, Snapshot | None]]:
        """The datasets that these functions read, with their snapshots, and the reports."""
        holders = {self.providers[str(ref)][0] for ref in real_time_refs(self.definition, self.name, functions)}
        for name in sorted(holders - self.definition.metrics.keys()):
            source = self.values.inputs.sources[name]
            yield name, source.snapshot if isinstance(source, View) else None

    def _frozen(self, series: Series, destination: Destination) -> tuple[Series, list[str]]:
        """Apply `reprocess_window`, with a warning if it kept a value from changing, or an edit thawed one."""
        name, window, current = self.name, self.spec.reprocess_window, destination.current
        if window is None or not current:
            return series, []
        cache = self.values.inputs.cache
        old = Inputs(self.definition, cache, {name: StoredResult(cache.store, current, current.cutoff)})
        frozen, withheld = _freeze(series, old.series(name, [name])[name], window, destination.redo)
        if not withheld:
            return series, []
        older = f"{counted(withheld, 'result')} older than the reprocess_window"
        has_formula = current.work and current.work.identity == formula_fingerprint(self.definition, name)
        if has_formula or current.definition == metric_fingerprint(self.definition, name):
            return frozen, [f"{older} would change, and stayed frozen. To recompute them: tradex backfill {name}"]
        return series, [f"{older} changed, since an edit has the metric computed afresh."]

    def _table(self, series: Series) -> pa.Table:
        schema = observations.stored_schema(self.definition.timezone)
        columns = [
            to_arrow(series.times, kind=schema[0].type),
            pa.repeat(scalar(self.name), len(series.times)),
            to_arrow(series.values),
        ]
        return pa.table(columns, schema)


def _freeze(new: Series, old: Series, window: timedelta, released: tuple[int, int] | None) -> tuple[Series, int]:
    """Keep the results older than the window as they were. Also gives how many of them would have changed."""
    if not len(old.times):
        return new, 0

    def frozen(series: Series) -> Series:
        return _only(series, is_frozen(series.times))

    def is_frozen(times: Integers) -> Mask:
        late = times < old.times[-1] - to_micros(window)
        return late & ((times < released[0]) | (times > released[1])) if released else late

    kept, withheld, live = frozen(old), frozen(new), _only(new, ~is_frozen(new.times))
    _, in_kept, in_withheld = np.intersect1d(kept.times, withheld.times, return_indices=True)
    unchanged = int((kept.values[in_kept] == withheld.values[in_withheld]).sum())
    times, values = np.concatenate([kept.times, live.times]), np.concatenate([kept.values, live.values])
    order = np.argsort(times)
    return Series(times[order], values[order], new.watermark), len(np.union1d(kept.times, withheld.times)) - unchanged


def _only(series: Series, rows: Mask) -> Series:
    return Series(series.times[rows], series.values[rows], series.watermark)
