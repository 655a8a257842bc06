"""Where everything stands. The store's pointers say what there is, and the ledger what went wrong."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from msgspec import Struct, field
from msgspec.structs import asdict

from tradex.backend import Backend
from tradex.config.definition import Definition
from tradex.gold.graph import Graph
from tradex.gold.published import Published
from tradex.jobs.outcome import job_progress
from tradex.jobs.owners import is_orphan
from tradex.models import jobs, nodes, runs
from tradex.models.states import WRITING
from tradex.parallel import io_map
from tradex.plurals import listed
from tradex.publish.attention import Notice
from tradex.queries.attention import QUARANTINED
from tradex.queries.awaited import waiting_for
from tradex.queries.dataset_status import DatasetStatus, dataset_status
from tradex.queries.export_status import export_status
from tradex.queries.holds import Hold
from tradex.queries.result_status import ResultStatus, ResultStatuses

_SUBJECTS_NAMED = 3
STOPPED = "stopped"
_STOPPED_REASON = "the update stopped before it was done, since its process is gone. `tradex run` does what is left"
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
    # Of a job that stopped.
    job_id: str | None = None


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
    exports: Mapping[str, ResultStatus] = field(default_factory=dict)

    @property
    def results(self) -> dict[str, ResultStatus]:
        return {**self.reports, **self.metrics}

    @property
    def is_sound(self) -> bool:
        """Whether nothing fails, has stopped, is stale or needs attention, and broker and alert_when are in order."""
        if self.warnings or any(one.alert_when and one.alert_when.error for one in self.results.values()):
            return False
        return not any(one.needs_attention or one.state in ("failing", STOPPED, "stale") for one in self.attention)

    def of(self, name: str) -> DatasetStatus | ResultStatus | None:
        return self.datasets.get(name) or self.reports.get(name) or self.metrics.get(name) or self.exports.get(name)


def project_status(
    backend: Backend, definition: Definition, *, with_gaps: bool = True, warnings: tuple[str, ...] = ()
) -> ProjectStatus:
    """The state of each dataset, report, metric and running job. Without `with_gaps` it reads few rows, once."""
    now, published = backend.clock(), Published(backend.store, definition)
    with backend.ledger.read() as db:
        known, unfinished, active = nodes.read(db), runs.unfinished(db), jobs.running(db)
        orphans = [job.id for job in active if is_orphan(job)]
        left = {run.id for job_id in orphans for run in runs.of_job(db, job_id)}
    active, unfinished = [job for job in active if job.id not in orphans], [r for r in unfinished if r.id not in left]
    stopped = [Concern(f"job {job_id[:8]}", "job", STOPPED, _STOPPED_REASON, job_id=job_id) for job_id in orphans]
    live = {run.name: run.status for run in sorted(unfinished, key=lambda run: run.status in WRITING)}

    def of_dataset(name: str) -> DatasetStatus:
        return dataset_status(published, name, known.get(name), now, running=name in live, with_gaps=with_gaps)

    names = list(definition.datasets)
    found = map(of_dataset, names) if backend.store.copies_are_free else io_map(of_dataset, names)
    datasets = {status.name: status for status in found}
    results = ResultStatuses(Graph(published), known, live, datasets, now).all()
    states = {one.name: one.state for one in datasets.values()} | {one.name: one.state for one in results.values()}
    exports = {
        name: export_status(published, name, known.get(name), live.get(name), states) for name in definition.exports
    }
    return ProjectStatus(
        project=definition.project,
        timezone=definition.timezone,
        checked_at=now,
        attention=(*stopped, *_concerns(definition, datasets, results | exports)),
        datasets=datasets,
        reports={name: results[name] for name in definition.reports},
        metrics={name: results[name] for name in definition.metrics},
        jobs=tuple(
            ActiveJob(job.id, job.client_id, job.created_at, **asdict(job_progress(backend, job.id))) for job in active
        ),
        warnings=warnings,
        exports=exports,
    )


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
