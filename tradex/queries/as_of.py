"""Reports and metrics as their inputs, as of some time, give them. Nothing is stored."""

from contextlib import ExitStack
from datetime import datetime

from tradex.errors import TradexError
from tradex.gold.cache import Cache
from tradex.gold.graph import Graph
from tradex.gold.inputs import Computed, Inputs
from tradex.publish.datasets import Projection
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
            # What is kept goes by a file's hash, which does not say which of its vintages count.
            cache = Cache(published.store, reads=False, writes=False)
            read = [source for source in graph.needs(result).inputs if source in sources]
            inputs = Inputs(definition, cache, {source: sources[source] for source in read}, as_of)
            sources[result] = computed = graph.rows(result, inputs).in_memory()
    return computed
