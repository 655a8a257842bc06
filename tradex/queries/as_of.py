"""Reports and metrics as their inputs, as of some time, give them. Nothing is stored."""

from contextlib import ExitStack
from datetime import datetime

import pyarrow as pa

from tradex.errors import TradexError
from tradex.gold.cache import Cache
from tradex.gold.graph import Graph
from tradex.gold.inputs import Computed, FreshResult, Inputs
from tradex.gold.metrics.values import MetricValues
from tradex.gold.reports.rows import ReportRows
from tradex.publish.datasets import Projection
from tradex.silver.series import observations
from tradex.silver.views import View, view_as_of


def result_as_of(graph: Graph, name: str, as_of: int, now: datetime) -> Computed:
    published, definition = graph.published, graph.definition
    needed = graph.upstream([name])
    sources: dict[str, View | Computed] = {}
    with ExitStack() as stack:
        for dataset in needed & definition.datasets.keys():
            if not isinstance(projection := published.get(dataset), Projection):
                raise TradexError(f"{name} reads {dataset}, which has no published data yet. Run `tradex run`.")
            view = view_as_of(published.store, definition, published.layout(dataset), projection, as_of, now)
            sources[dataset] = stack.enter_context(view)
        for result in graph.in_order(needed):
            needs = graph.needs(result)
            if needs.error or needs.missing:
                raise needs.error or graph.unknown_series(result, next(iter(needs.missing)))
            # What is kept goes by a file's hash, which does not say which of its vintages count.
            cache = Cache(published.store, reads=False, writes=False)
            inputs = Inputs(definition, cache, {source: sources[source] for source in needs.inputs})
            sources[result] = computed = _compute(inputs, result, needs.providers)
    return computed


def _compute(inputs: Inputs, name: str, providers: dict[str, tuple[str, str]]) -> FreshResult:
    if name in inputs.definition.metrics:
        values = MetricValues(inputs, [providers])
        series = values.compute(name, providers)
        table = values.table(name, series)
        return FreshResult(observations.as_shown(table), table, series.watermark)
    rows = ReportRows(inputs, name)
    table = pa.concat_tables([rows.schema.empty_table(), *(piece.cast(rows.schema) for piece in rows.tables())])
    observed = rows.series_of([table]) if rows.spec.series else None
    return FreshResult(table, observed, inputs.lowest_watermark(inputs.sources))
