"""A job's last wave: the exports of what it covers. They come after every result, so none can hold a result back."""

from collections.abc import Collection, Mapping

from tradex.config.definition import Definition
from tradex.exports.due import export_fingerprint, pins_of, receipt_of, why_due
from tradex.gold.graph import Graph
from tradex.gold.published import Published
from tradex.jobs.request import JobRequest
from tradex.jobs.survey import MOST_RUNS, scope
from tradex.sharding import routes
from tradex.sharding.barriers import Barrier, Step


def exports_to_run(
    graph: Graph, request: JobRequest, failed: Collection[str], ran: Mapping[str, int], later: Definition | None
) -> list[str]:
    """The exports that are behind. One that was asked for runs anyway: only its target can tell that it is whole.

    `later` is the definition that was submitted since this job's, if there is one.
    """
    definition, published = graph.definition, graph.published
    left = [name for name in definition.exports if name not in failed and ran.get(name, 0) < MOST_RUNS]
    covered = scope(graph, request) if left else set()

    def is_wanted(name: str) -> bool:
        if later and _is_superseded(published, name, later):
            return False
        if name not in ran and (request.targets is None or name in request.targets):
            return bool(pins_of(published, name))
        return not covered.isdisjoint(definition.exported(name)) and why_due(published, name) is not None

    return list(filter(is_wanted, left))


def _is_superseded(published: Published, name: str, later: Definition) -> bool:
    """Whether it has been written by a later edit that this job would undo."""
    if name not in later.exports or not (receipt := receipt_of(published.store, name).value):
        return False
    own, theirs = published.definition, Published(published.store, later)
    if receipt.definition != export_fingerprint(theirs, name):
        return False
    # A report that has become a metric, say, leaves its old rows under a pointer of their own.
    recast = (pin for pin in pins_of(theirs, name) if own.kind_of(pin.name) not in (None, pin.kind))
    is_recast = any(receipt.digests.get(pin.name) == pin.digest for pin in recast)
    return is_recast or receipt.definition != export_fingerprint(published, name)


def export_stage(request: JobRequest, name: str, run_id: str) -> Barrier:
    payload = {"is_backfill": name in (request.redo or {})}
    return Barrier(routes.REPORTS, name, [Step("export", payload, run_ids=(run_id,))])
