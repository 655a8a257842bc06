"""Why a dataset, series, report or metric is as it is."""

from msgspec import Struct

from tradex.gold.producer import producer_of
from tradex.jobs.outcome import Run
from tradex.models.states import WAITING
from tradex.plurals import listed
from tradex.publish.results import Result
from tradex.queries.lineage import Origin, lineage
from tradex.queries.names import Named, find
from tradex.queries.rows import RowReader
from tradex.queries.runs import list_runs
from tradex.queries.status import ProjectStatus, ResultStatus
from tradex.queries.versions import list_versions
from tradex.store.base import Store

_FILES_NAMED = 3


class Why(Struct, frozen=True):
    # That of the dataset or report, where a series was asked about.
    name: str
    state: str
    reason: str | None
    waits_for: str | None
    error: str | None
    formula: str | None
    # What brought about the rows that it has now.
    trigger: str | None
    last_run: Run | None
    lineage: list[Origin]


def why(reader: RowReader, status: ProjectStatus, name: str) -> Why:
    backend, definition, graph = reader.backend, reader.definition, reader.graph
    named = find(graph, name)
    state = status.of(named.name)
    is_result = named.name in graph.results
    recent = list_runs(backend, name=named.name, limit=2)
    return Why(
        name=named.name,
        state=state.state if state else "removed",
        reason=state.reason if state else "it has left the project file, and keeps its history",
        waits_for=state.waits_for if isinstance(state, ResultStatus) else None,
        error=state.error if state else None,
        formula=producer_of(definition, named.name).formula(definition, named.name) if is_result else None,
        trigger=_trigger(backend.store, named),
        last_run=next((run for run in recent if run.status not in WAITING), None),
        lineage=lineage(graph, named),
    )


def _trigger(store: Store, named: Named) -> str | None:
    if isinstance(named.current, Result):
        return named.current.trigger
    if (latest := next(list_versions(store, named), None)) is None:
        return None
    return f"{latest.reason} of {listed(latest.files, _FILES_NAMED)}" if latest.files else latest.reason
