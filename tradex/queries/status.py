"""Where everything stands. The store's pointers say what there is, and the ledger what went wrong."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from tradex.backend import Backend
from tradex.config.definition import Definition
from tradex.errors import ConfigError, StoreError
from tradex.gold.due import Waiting, assess
from tradex.gold.graph import Graph
from tradex.gold.old_results import coverage_of
from tradex.gold.published import Published
from tradex.jobs.outcome import job_progress
from tradex.models import jobs, nodes, runs
from tradex.models.nodes import NodeRow
from tradex.models.states import WRITING, RunState
from tradex.parallel import io_map
from tradex.plurals import listed
from tradex.publish.attention import Notice
from tradex.queries.attention import QUARANTINED, undismissed
from tradex.queries.awaited import waiting_for
from tradex.queries.conditions import Condition, check
from tradex.queries.dataset_status import DatasetStatus, dataset_status
from tradex.queries.documents import moment
from tradex.queries.holds import Hold, Holds

ResultState = Literal["ok", "failing", "waiting", "running", "due", "held_back"]

NOT_RUN = "not_run"
_SUBJECTS_NAMED = 3
_FAILURES = (RunState.FAILED, RunState.TIMED_OUT)
_URGENCY = (
    "failing",
    "stale",
    "alert",
    "waiting",
    "unprojected",
    "empty",
    "held",
    QUARANTINED,
    "due",
    "mixed",
    "held_back",
)


class ResultStatus(Struct, frozen=True):
    name: str
    kind: str
    description: str | None
    # That of its run under way, or else of its last one.
    status: str = NOT_RUN
    # Whether its rows can be relied on, and if not, why.
    state: ResultState = "ok"
    reason: str | None = None
    rows: int = 0
    version: str | None = None
    published_at: datetime | None = None
    last_success_at: datetime | None = None
    cutoff: datetime | None = None
    held_back: str | None = None
    waits_for: str | None = None
    error: str | None = None
    consecutive_failures: int = 0
    due: bool = False
    inputs: tuple[str, ...] = ()
    # What needs attention, less what was dismissed.
    notices: tuple[Notice, ...] = ()
    # `held_back` as values, with what to do about it.
    hold: Hold | None = None
    # Why it has no cutoff although its inputs have watermarks, and why it has no rows.
    mixes_cutoffs: str | None = None
    why_empty: str | None = None
    alert_when: Condition | None = None


class ActiveJob(Struct, frozen=True):
    id: str
    client_id: str
    created_at: datetime
    chunks_done: int
    chunks_sent: int
    activity: str


class Concern(Struct, frozen=True):
    name: str
    kind: str
    state: str
    reason: str
    # Whether it stays until a person mends or dismisses it. Its state is then the kind of its notices.
    needs_attention: bool = False
    hold: Hold | None = None


class ProjectStatus(Struct, frozen=True):
    project: str
    timezone: str
    checked_at: datetime
    # What is failing, needs attention or is waiting, the worst first.
    attention: tuple[Concern, ...]
    datasets: Mapping[str, DatasetStatus]
    reports: Mapping[str, ResultStatus]
    metrics: Mapping[str, ResultStatus]
    jobs: tuple[ActiveJob, ...]
    # From the broker: queues that no worker serves, or that it is down.
    warnings: tuple[str, ...] = ()

    @property
    def results(self) -> dict[str, ResultStatus]:
        return {**self.reports, **self.metrics}

    @property
    def is_sound(self) -> bool:
        """Whether nothing is failing, is stale or needs attention."""
        return not any(one.needs_attention or one.state in ("failing", "stale") for one in self.attention)

    def of(self, name: str) -> DatasetStatus | ResultStatus | None:
        return self.datasets.get(name) or self.reports.get(name) or self.metrics.get(name)


def project_status(
    backend: Backend, definition: Definition, *, with_gaps: bool = True, warnings: tuple[str, ...] = ()
) -> ProjectStatus:
    """The state of each dataset, report, metric and running job. Only `with_gaps` makes it read any rows."""
    now, published = backend.clock(), Published(backend.store, definition)
    with backend.ledger.read() as db:
        known, unfinished, active = nodes.read(db), runs.unfinished(db), jobs.running(db)
    live = {run.name: run.status for run in sorted(unfinished, key=lambda run: run.status in WRITING)}

    def of_dataset(name: str) -> DatasetStatus:
        return dataset_status(published, name, known.get(name), now, running=name in live, with_gaps=with_gaps)

    names = list(definition.datasets)
    found = map(of_dataset, names) if backend.store.copies_are_free else io_map(of_dataset, names)
    datasets = {status.name: status for status in found}
    results = _Results(Graph(published), known, live, datasets, now).all()
    return ProjectStatus(
        project=definition.project,
        timezone=definition.timezone,
        checked_at=now,
        attention=_concerns(definition, datasets, results),
        datasets=datasets,
        reports={name: results[name] for name in definition.reports},
        metrics={name: results[name] for name in definition.metrics},
        jobs=tuple(
            ActiveJob(job.id, job.client_id, job.created_at, **asdict(job_progress(backend, job.id))) for job in active
        ),
        warnings=warnings,
    )


class _Results:
    def __init__(
        self,
        graph: Graph,
        known: Mapping[str, NodeRow],
        live: Mapping[str, str],
        datasets: Mapping[str, DatasetStatus],
        now: datetime,
    ) -> None:
        self.graph, self.known, self.live = graph, known, live
        self.holds = Holds(graph.published, now)
        self.found: dict[str, ResultStatus] = {}
        # For each node that is failing or behind one that is: the one that failed.
        self.causes = {name: name for name, status in datasets.items() if status.state == "failing"}

    def all(self) -> dict[str, ResultStatus]:
        try:
            self.graph.published.prefetch(self.graph.results)
            order = self.graph.in_order(self.graph.results)
        except StoreError:
            order = self.graph.results
        for name in order:
            status = self._from_ledger(name)
            try:
                status = self._judged(self._from_store(status))
            except (ConfigError, StoreError) as error:
                status = replace(status, state="failing", reason=str(error), error=str(error))
            if status.state == "failing":
                self.causes[name] = name
            self.found[name] = status
        return self.found

    def _from_ledger(self, name: str) -> ResultStatus:
        definition = self.graph.definition
        status = ResultStatus(name, definition.result_kind(name), definition.result(name).description)
        if (node := self.known.get(name)) is None:
            return status
        return replace(
            status,
            status=node.status or NOT_RUN,
            error=node.error,
            consecutive_failures=node.consecutive_failures,
            last_success_at=node.last_success_at,
        )

    def _from_store(self, status: ResultStatus) -> ResultStatus:
        status = replace(status, inputs=tuple(self.graph.needs(status.name).inputs))
        if (result := self.graph.published.result(status.name)) is None:
            return replace(status, status=NOT_RUN) if status.status == RunState.SUCCEEDED else status
        store, definition, coverage = self.graph.published.store, self.graph.definition, coverage_of(result)
        formula = definition.result(status.name).alert_when
        return replace(
            status,
            status=RunState.SUCCEEDED if status.status == NOT_RUN else status.status,
            rows=result.row_count,
            version=result.version_ts,
            published_at=result.created_at,
            cutoff=moment(result.cutoff),
            held_back=result.held_back,
            notices=undismissed(store, status.name, result.notices),
            hold=self.holds.of(result),
            mixes_cutoffs=coverage.mixture(),
            why_empty=coverage.emptiness(),
            alert_when=check(store, result, formula, definition.timezone) if formula else None,
        )

    def _judged(self, status: ResultStatus) -> ResultStatus:
        name, live = status.name, self.live.get(status.name)
        verdict = assess(self.graph, name)
        trigger = None if verdict is None or isinstance(verdict, Waiting) else verdict.trigger
        status = replace(status, due=trigger is not None)
        if live in WRITING:
            return replace(status, status=live, state="running", reason=trigger)
        if status.status in _FAILURES:
            return replace(status, state="failing", reason=status.error)
        if cause := next((self.causes[source] for source in status.inputs if source in self.causes), None):
            self.causes[name] = cause
            why = f"waits for {cause}, which is failing"
            shown = RunState.PENDING if status.status == NOT_RUN else status.status
            return replace(status, status=shown, state="waiting", reason=why, waits_for=why)
        if isinstance(verdict, Waiting):
            shown = status.status if status.status == RunState.CANCELED and not live else RunState.PENDING
            return replace(status, status=shown, state="waiting", reason=verdict.reason, waits_for=verdict.reason)
        if trigger:
            return replace(status, status=live or status.status, state="due", reason=f"due, since {trigger}")
        if behind := [s for s in status.inputs if s in self.found and self.found[s].state in ("due", "running")]:
            return replace(status, state="due", reason=f"follows {', '.join(behind)}, not yet up to date")
        reason = status.held_back or status.mixes_cutoffs or status.why_empty
        return replace(status, state="held_back" if status.held_back else "ok", reason=reason)


def _concerns(
    definition: Definition, datasets: Mapping[str, DatasetStatus], results: Mapping[str, ResultStatus]
) -> tuple[Concern, ...]:
    found = []
    for name, dataset in datasets.items():
        if dataset.state != "ok":
            found.append(Concern(name, "dataset", dataset.state, dataset.reason or "its last run failed"))
        if dataset.held_rows:
            late = f"{dataset.set_aside('held')}; `tradex backfill {name}` applies held rows"
            found.append(Concern(name, "dataset", "held", late))
        if dataset.awaited and dataset.state == "ok":
            waits = waiting_for(name, definition.datasets[name], dataset.awaited, definition.timezone)
            found.append(Concern(name, "dataset", "held_back", waits))
        found += _from_notices(dataset, "dataset")
    for result in results.values():
        found += _of_result(result)
        found += _from_notices(result, result.kind)
    return tuple(sorted(found, key=lambda one: _URGENCY.index(QUARANTINED if one.needs_attention else one.state)))


def _of_result(result: ResultStatus) -> Iterator[Concern]:
    if result.state in _URGENCY:
        hold = result.hold if result.state == "held_back" else None
        yield Concern(result.name, result.kind, result.state, result.reason or result.state, hold=hold)
    reasons = {
        "alert": result.alert_when and result.alert_when.message,
        "mixed": result.mixes_cutoffs,
        # A report of exceptions is at its best when it is empty.
        "empty": result.why_empty if result.kind == "metric" else None,
    }
    yield from (Concern(result.name, result.kind, state, reason) for state, reason in reasons.items() if reason)


def _from_notices(status: DatasetStatus | ResultStatus, kind: str) -> Iterator[Concern]:
    """One for each kind of notice and each column, in the words of the newest."""
    alike: dict[tuple[str, str | None], list[Notice]] = {}
    for notice in status.notices:
        alike.setdefault((notice.kind, notice.column), []).append(notice)
    for (state, _), (*earlier, newest) in alike.items():
        reason = newest.message
        if state == QUARANTINED and isinstance(status, DatasetStatus):
            reason = f"{status.set_aside(state)}; see `tradex show {status.name} --quarantined`"
        elif earlier:
            reason += f" Likewise: {listed([notice.subject for notice in reversed(earlier)], _SUBJECTS_NAMED)}."
        yield Concern(status.name, kind, state, reason, needs_attention=True)


def grouped(concerns: Iterable[Concern]) -> list[tuple[Concern, list[str]]]:
    """Each distinct concern once, with the names that share it."""
    groups: dict[tuple[str, str], tuple[Concern, list[str]]] = {}
    for concern in concerns:
        groups.setdefault((concern.state, concern.reason), (concern, []))[1].append(concern.name)
    return list(groups.values())
