"""Every value that series and metrics have had, with `valid_from` and `valid_to`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pyarrow as pa

from tradex.clock import LATEST
from tradex.columnar.arrays import scalar, to_arrow
from tradex.columnar.ranking import sort_rows
from tradex.errors import ConfigError
from tradex.expressions.metrics.parser import parse_metric
from tradex.expressions.metrics.timelines import Timeline, all_states
from tradex.gold.cache import Cache
from tradex.gold.graph import Graph
from tradex.gold.inputs import Inputs
from tradex.gold.metrics.timelines import Timelines
from tradex.gold.problems import located
from tradex.publish.datasets import VALID_FROM, VALID_TO, Projection
from tradex.queries.names import Named, find
from tradex.silver import series_states
from tradex.silver.series.observations import CODE, TIME, VALUE
from tradex.silver.views import View


def series_history(graph: Graph, found: Sequence[Named], as_of: int | None) -> pa.Table:
    """By series, time and `valid_from`. A metric's is what reads as of each vintage give, by today's formula."""
    asked: dict[str, list[Named]] = defaultdict(list)
    for named in found:
        asked[named.name].append(named)
    tables = [table for group in asked.values() for table in _of_holder(graph, group, as_of)]
    return sort_rows(pa.concat_tables(table.cast(tables[0].schema) for table in tables), [("series", False)])


def _of_holder(graph: Graph, group: Sequence[Named], as_of: int | None) -> Iterator[pa.Table]:
    name, current = group[0].name, group[0].require_data()
    if not all(named.holds_series for named in group) or not (isinstance(current, Projection) or name in graph.results):
        raise ConfigError(f"A history is of one dataset, or of series and metrics. See `tradex versions {name}`.")
    codes = sorted({code for named in group for code in ([named.code] if named.code else current.series_codes)})
    if isinstance(current, Projection):
        parts = View.of(graph.published.store, current.snapshot, None).parts
        yield series_states.of_view(View(parts, None, as_of), codes if all(named.code for named in group) else None)
        return
    definition, upstream = graph.definition, graph.upstream([name])
    for result in graph.in_order(upstream):
        graph.require_inputs(result)
    for source in upstream:
        find(graph, source).require_data()
    pins = filter(None, map(graph.published.pin, upstream))
    cache = Cache(graph.published.store, reads=False, writes=False)
    timelines = Timelines(Inputs.pinned(cache.store, definition, pins, cache))
    moment = LATEST if as_of is None else as_of
    if name not in definition.metrics:
        yield from (_states(timelines.of(name, code), code, moment, definition.timezone) for code in codes)
        return
    providers = {ref: place for result in upstream for ref, place in graph.needs(result).providers.items()}
    timeline = timelines.vintages(providers).of(parse_metric(definition.metrics[name].expression).root)
    with located(definition, "metrics", name, "expression"):
        yield _states(timeline, name, moment, definition.timezone)


def _states(timeline: Timeline, code: str, as_of: int, timezone: str) -> pa.Table:
    found = all_states(timeline, as_of)
    columns = {
        TIME: to_arrow(found.times, kind=pa.timestamp("us", timezone)),
        CODE: pa.repeat(scalar(code), len(found.times)),
        VALUE: to_arrow(found.values),
        VALID_FROM: to_arrow(found.valid_from),
        VALID_TO: to_arrow(found.valid_to),
    }
    return series_states.as_shown(pa.table(columns))
