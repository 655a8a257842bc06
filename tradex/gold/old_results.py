"""Results whose manifests have no coverage. They were cut by whole datasets, and read other reports whole."""

from functools import lru_cache
from typing import TYPE_CHECKING

from tradex.gold.graph import Graph
from tradex.gold.producer import producer_of, result_fingerprint
from tradex.publish.coverage import Coverage, Limit
from tradex.publish.datasets import Projection
from tradex.publish.results import Pin, Result
from tradex.store.base import Store

if TYPE_CHECKING:
    from tradex.gold.inputs import Inputs


def coverage_of(result: Result) -> Coverage:
    """The stored one, or as much of one as the result's pins show."""
    if result.coverage:
        return result.coverage
    cutoff = result.cutoff
    marks = [(pin.watermark, pin.name) for pin in result.inputs if pin.watermark is not None]
    setter = min((mark for mark in marks if cutoff is not None and mark[0] >= cutoff), default=None)
    return Coverage(lowest=cutoff, limit=setter and Limit(setter[1]), is_held=result.held_back is not None)


def covered(graph: Graph, pin: Pin) -> Pin:
    """The pin of a report or metric, with the coverage that its readers need to cut it."""
    result = graph.published.result(pin.name) if pin.kind != "dataset" and pin.coverage is None else None
    if result is None or result.definition != result_fingerprint(graph.definition, pin.name):
        return pin
    found = _coverage_now(graph, result)
    # Until it is redone, its rows reach to the cutoff that it was given.
    return pin.replace(coverage=found and found.replace(lowest=pin.watermark))


def _coverage_now(graph: Graph, result: Result) -> Coverage | None:
    if (key := result.manifest_key) not in graph.old_coverages:
        graph.old_coverages[key] = _worked_out(graph, result)
    return graph.old_coverages[key]


def _worked_out(graph: Graph, result: Result) -> Coverage | None:
    """The coverage that it would have now. A metric needs one only if it is made from the totals of reports."""
    from tradex.gold.inputs import StoredResult
    from tradex.gold.rows import TableRows

    needs = graph.needs(result.name)
    has_same_inputs = not needs.missing and set(needs.inputs) == {pin.name for pin in result.inputs}
    if result.kind == "metric" and not (has_same_inputs and _reads_a_report(graph, result.name)):
        return None
    rows = graph.rows(result.name, inputs_of(graph, result))
    if isinstance(rows, TableRows):
        stored = StoredResult(graph.published.store, result, result.cutoff)
        return rows.coverage_of(result.row_count, stored.tables) if result.series_file else rows.coverage
    now = rows.in_memory().coverage
    return now if now and now.totals else None


def _reads_a_report(graph: Graph, metric: str) -> bool:
    return not graph.upstream([metric]).isdisjoint(graph.definition.reports)


def fault_of(graph: Graph, result: Result) -> str | None:
    """What was wrong with the way that a result, up to date otherwise, was cut."""
    if result.coverage or (cutoff := result.cutoff) is None:
        return None
    if producer_of(graph.definition, result.name).cuts_inputs:
        ahead = [pin.name for pin in result.inputs if pin.kind == "report" and (pin.watermark or cutoff) > cutoff]
        if ahead:
            return f"an earlier TradeX read {', '.join(ahead)} past its cutoff"
        if ahead := _metrics_past_cutoff(graph, result):
            return f"an earlier TradeX read {', '.join(ahead)} past its cutoff"
        return "an earlier TradeX took its last day from only some inputs" if _splits_a_day(graph, result) else None
    if result.kind != "metric":
        return None
    if _has_an_open_period(graph, result):
        return "an earlier TradeX took a report's last period to be whole"
    if result.name not in graph.follows_watermarks | graph.cut_exactly:
        return None
    if not any(_may_end_early(graph, *place) for place in graph.needs(result.name).providers.values()):
        return None
    now = graph.rows(result.name, inputs_of(graph, result)).in_memory().coverage
    if not (now and now.limit and now.limit.series):
        return None
    # A cutoff that was too late matters even with the right values, where another result goes by it.
    if now.newest != result.last or (now.lowest != cutoff and len(graph.downstream([result.name])) > 1):
        return f"an earlier TradeX took {now.limit.series} to be complete past its end"
    return None


def _ends_unevenly(result: Result) -> bool:
    return len({pin.watermark for pin in result.inputs} - {None}) > 1


def _has_an_open_period(graph: Graph, metric: Result) -> bool:
    """Whether it must now wait for the rest of a report's period, and that changes its values or its readers' cut."""
    if not (_ends_unevenly(metric) or metric.name in graph.follows_watermarks):
        return False
    if (now := _coverage_now(graph, metric)) is None:
        return False
    return now.newest != metric.last or (now.lowest != metric.cutoff and len(graph.downstream([metric.name])) > 1)


def _metrics_past_cutoff(graph: Graph, query: Result) -> list[str]:
    """The metrics of totals that it read with a period which goes on past its cutoff."""
    metrics = [pin for pin in query.inputs if pin.kind == "metric" and _reads_a_report(graph, pin.name)]
    if not (metrics and _ends_unevenly(query)):
        return []
    from tradex.gold.cuts import cuts_of

    cuts = cuts_of(inputs_of(graph, query), query.cutoff)
    return [
        pin.name
        for pin in metrics
        if (cut := cuts.get(pin.name)) and cut.time.grain != "instant" and cut.splits_a_period
        if pin.last is not None and pin.last >= cut.first_open(cut.time.grain)
    ]


def _splits_a_day(graph: Graph, result: Result) -> bool:
    if not _ends_unevenly(result):
        return False
    from tradex.gold.cuts import cutoff_of

    inputs = inputs_of(graph, result)
    # Reports that were ahead are a fault already, so no period needs the result's own time.
    return cutoff_of(inputs, lambda: None) != inputs.lowest_watermark(inputs.sources)


def _may_end_early(graph: Graph, holder: str, code: str) -> bool:
    """Spares every run from computing the metrics whose series all reach the end of their dataset."""
    found = graph.published.get(holder)
    if found is None or len(found.series_codes) < 2:
        return False
    return not isinstance(found, Projection) or code not in _level_series(graph.published.store, found.snapshot)


@lru_cache(maxsize=64)
def _level_series(store: Store, snapshot_key: str) -> frozenset[str]:
    from tradex.silver.series.observations import CODE
    from tradex.silver.views import View

    view = View.of(store, snapshot_key, None)
    return frozenset(view.series(None, view.snapshot.last or 0)[CODE].to_pylist())


def inputs_of(graph: Graph, result: Result) -> "Inputs":
    from tradex.gold.cache import Cache
    from tradex.gold.inputs import Inputs

    store = graph.published.store
    pins = [covered(graph, graph.published.pin(pin.name) or pin) for pin in result.inputs]
    return Inputs.pinned(store, graph.definition, pins, Cache(store, writes=False))
