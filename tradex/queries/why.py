"""Why a dataset, series, report or metric is as it is."""

from datetime import datetime

from msgspec import Struct

from tradex.gold.producer import producer_of
from tradex.jobs.outcome import Run
from tradex.models.history import RunFilter
from tradex.models.states import WAITING
from tradex.plurals import listed
from tradex.publish.results import Result
from tradex.queries.holds import Hold
from tradex.queries.lineage import Origin, lineage, series_ends
from tradex.queries.names import Named, find
from tradex.queries.result_status import ResultStatus
from tradex.queries.rows import RowReader
from tradex.queries.runs import list_runs
from tradex.queries.status import ProjectStatus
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
    # Whether a result's last run computed `part` of it or the `whole`, and why.
    recomputed: str | None
    recomputed_reason: str | None
    last_run: Run | None
    lineage: list[Origin]
    hold: Hold | None = None
    # All else that `status` says of it.
    notes: tuple[str, ...] = ()
    # Where a series was asked about: its last value, and how far it is complete.
    ends_at: datetime | None = None
    complete_to: datetime | None = None


def why(reader: RowReader, status: ProjectStatus, name: str) -> Why:
    backend, definition, graph = reader.backend, reader.definition, reader.graph
    named = find(graph, name)
    state = status.of(named.name)
    is_result = named.name in graph.results
    recent = list_runs(backend, RunFilter(name=named.name), limit=2)
    reason = state.reason if state else "it has left the project file, and keeps its history"
    ends_at, complete_to = _ends(reader, named)
    origins = lineage(graph, named)
    work = named.current.work if isinstance(named.current, Result) else None
    return Why(
        name=named.name,
        state=state.state if state else "removed",
        reason=reason,
        waits_for=state.waits_for if isinstance(state, ResultStatus) else None,
        error=state.error if state else None,
        formula=producer_of(definition, named.name).formula(definition, named.name) if is_result else None,
        trigger=_trigger(backend.store, named),
        recomputed=work.recomputed if work else None,
        recomputed_reason=work.reason if work else None,
        last_run=next((run for run in recent if run.status not in WAITING), None),
        lineage=origins,
        hold=state.hold if isinstance(state, ResultStatus) else None,
        notes=tuple(one.reason for one in status.attention if one.name == named.name and one.reason != reason),
        ends_at=ends_at,
        complete_to=complete_to,
    )


def _ends(reader: RowReader, named: Named) -> tuple[datetime | None, datetime | None]:
    if not (named.code and (pin := reader.graph.published.pin(named.name))):
        return None, None
    return series_ends(reader.graph.published, pin, [named.code])


def _trigger(store: Store, named: Named) -> str | None:
    if isinstance(named.current, Result):
        return named.current.trigger
    if (latest := next(list_versions(store, named), None)) is None:
        return None
    return f"{latest.reason} of {listed(latest.files, _FILES_NAMED)}" if latest.files else latest.reason
