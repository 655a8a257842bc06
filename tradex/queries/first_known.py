"""Telling the reader of an as-of view that it lies before anything was known."""

from collections.abc import Iterator, Sequence

from tradex.bronze.runs import history
from tradex.clock import LATEST, from_micros, local_time, to_micros
from tradex.columnar.times import integers
from tradex.gold.graph import Graph
from tradex.instants import first_instant
from tradex.publish.datasets import Head, Projection
from tradex.publish.layout import DatasetLayout
from tradex.publish.pointers import read_pointer
from tradex.queries.names import Named
from tradex.silver.series.observations import VINTAGE
from tradex.silver.views import View
from tradex.store.base import Store


def not_yet_known(graph: Graph, asked: Sequence[Named], as_of: int) -> Iterator[str]:
    """A note for each dataset under these names whose first vintage is after `as_of`."""
    for name in sorted(graph.upstream(named.name for named in asked) & graph.definition.datasets.keys()):
        projection = graph.published.get(name)
        if not isinstance(projection, Projection):
            continue
        view = View(View.of(graph.published.store, projection.snapshot, None).parts, None, LATEST)
        codes = [named.code for named in asked if named.name == name and named.code]
        if view.is_series:
            first = _first_vintage(view, codes, as_of)
        elif as_of < (first := oldest_version_time(projection)):
            first = first_run_time(graph.published.store, graph.published.layout(name))
        if as_of < first < LATEST:
            when = local_time(from_micros(first), graph.definition.timezone)
            known = "its first vintage is" if view.snapshot.states_vintages else "it was first loaded at"
            yield f"nothing was known of {codes[0] if len(codes) == 1 else name} by then: {known} {when}"


def oldest_version_time(projection: Projection) -> int:
    return first_instant(projection.projected_versions[0], "UTC")


def first_run_time(store: Store, layout: DatasetLayout) -> int:
    """It is before the oldest version once `keep` or an erasure has removed some."""
    runs = history(store, layout.name, read_pointer(store, layout.head, Head).value)
    return to_micros(runs[0].created_at) if runs else LATEST


def _first_vintage(view: View, codes: Sequence[str], as_of: int) -> int:
    """The search ends at any vintage up to `as_of`."""
    first = LATEST
    for chunk in view.chunks():
        vintages = integers(view.history(chunk, codes or None)[VINTAGE])
        if (first := min(first, int(vintages.min(initial=LATEST)))) <= as_of:
            break
    return first
