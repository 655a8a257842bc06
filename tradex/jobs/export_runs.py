"""A job's last wave: the exports of what it covers. They come after every result, so none can hold a result back."""

from collections.abc import Collection, Mapping

from tradex.exports.due import pins_of, why_due
from tradex.gold.graph import Graph
from tradex.jobs.request import JobRequest
from tradex.jobs.survey import MOST_RUNS, scope
from tradex.sharding import routes
from tradex.sharding.barriers import Barrier, Step


def exports_to_run(graph: Graph, request: JobRequest, failed: Collection[str], ran: Mapping[str, int]) -> list[str]:
    """The exports that are behind. One that was asked for runs anyway: only its target can tell that it is whole."""
    definition, published = graph.definition, graph.published
    left = [name for name in definition.exports if name not in failed and ran.get(name, 0) < MOST_RUNS]
    covered = scope(graph, request) if left else set()

    def is_wanted(name: str) -> bool:
        if name not in ran and (request.targets is None or name in request.targets):
            return bool(pins_of(published, name))
        return not covered.isdisjoint(definition.exported(name)) and why_due(published, name) is not None

    return list(filter(is_wanted, left))


def export_stage(request: JobRequest, name: str, run_id: str) -> Barrier:
    payload = {"is_backfill": name in (request.redo or {})}
    return Barrier(routes.REPORTS, name, [Step("export", payload, run_ids=(run_id,))])
