"""Planning a job one wave at a time: its datasets first, then each result once its inputs have run."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, select

from tradex.backend import Backend
from tradex.clock import utc_now
from tradex.failures import own_fault
from tradex.gold.graph import Graph
from tradex.gold.published import Published
from tradex.jobs import metric_runs
from tradex.jobs.request import JobRequest, latest_hash, load_definition
from tradex.jobs.survey import Survey, scope, survey
from tradex.models import catalog, runs, updates
from tradex.models.base import AnyRow, upsert
from tradex.models.catalog import MetricEntry
from tradex.models.job_tables import jobs
from tradex.models.job_tables import runs as runs_table
from tradex.models.state_tables import nodes
from tradex.models.states import WRITING, JobState, RunState
from tradex.publish.results import Result, Task
from tradex.sharding import barriers, routes
from tradex.sharding.barriers import Barrier, Step

_RUNS = runs_table.c
_RUNS_OF_JOB = select(_RUNS.id, _RUNS.name, _RUNS.status).where(_RUNS.job_id == bindparam("job"))
_BEING_WRITTEN = select(_RUNS.name).where(_RUNS.status.in_(WRITING))
_UPDATE_IF_UNMOVED = jobs.update().where(
    jobs.c.id == bindparam("job"), jobs.c.wave == bindparam("seen"), jobs.c.status == JobState.RUNNING
)
_NODES = select(nodes)


class _Outdated(Exception):
    """The ledger moved on while the wave was being planned."""


def plan_wave(backend: Backend, job: AnyRow) -> bool:
    """Record the next wave, or the job's end. False if all that is left is being written by another job."""
    with backend.ledger.read() as db:
        own = db.execute(_RUNS_OF_JOB, {"job": job.id}).all()
    try:
        if queued := [run for run in own if run.status == RunState.QUEUED]:
            return _plan_ingests(backend, job, queued)
        return _Wave(backend, job, own).plan()
    except _Outdated:
        return True


def _locked(db: Connection) -> set[str]:
    return set(db.scalars(_BEING_WRITTEN))


def _claim_wave(db: Connection, job: AnyRow, blocked_by: Sequence[str]) -> None:
    values = {
        "wave": job.wave + (not blocked_by),
        "blocked_by": ", ".join(blocked_by) or None,
        "plan_failures": 0,
    }
    if not db.execute(_UPDATE_IF_UNMOVED, {"job": job.id, "seen": job.wave, **values}).rowcount:
        raise _Outdated


def _dispatch(db: Connection, job: AnyRow, planned: Sequence[Barrier]) -> None:
    barriers.insert(db, job.id, job.client_id, job.wave, planned)
    steps = [step for barrier in planned for step in barrier.steps]
    runs.move(
        db,
        RunState.DISPATCHED,
        {run: {"step_id": step.id, "job_id": job.id} for step in steps for run in step.run_ids},
    )


def _plan_ingests(backend: Backend, job: AnyRow, queued: Sequence[AnyRow]) -> bool:
    with backend.ledger.write() as db:
        locked = _locked(db)
        still_queued = {run.id for run in db.execute(_RUNS_OF_JOB, {"job": job.id}) if run.status == RunState.QUEUED}
        if still_queued != {run.id for run in queued}:
            raise _Outdated
        free = [run for run in queued if run.name not in locked]
        _claim_wave(db, job, [] if free else [run.name for run in queued])
        _dispatch(
            db,
            job,
            [Barrier(routes.INGEST, run.name, [Step("ingest", None, run_ids=(run.id,))]) for run in free],
        )
    return bool(free)


class _Wave:
    def __init__(self, backend: Backend, job: AnyRow, own: Sequence[AnyRow]) -> None:
        self.backend, self.job = backend, job
        self.definition = load_definition(backend.ledger, job.definition_hash)
        self.published = Published(backend.store, self.definition)
        self.graph = Graph(self.published)
        self.failed = [run for run in own if run.status != RunState.SUCCEEDED]
        self._newcomers: list[MetricEntry] = []
        self.ran = Counter(run.name for run in own)
        # Read before the pointers, so that a run which ends in between is noticed.
        with backend.ledger.read() as db:
            self.nodes = {row.name: row for row in db.execute(_NODES)}
            self.locked = _locked(db)

    def plan(self) -> bool:
        request = JobRequest.from_document(self.job.request)
        found = survey(
            self.graph, request, [run.name for run in self.failed], self.ran, self.locked, self.job.created_at
        )
        reports = self._report_stages(found)
        metrics = [task for task in found.due if task.name in self.definition.metrics]
        self._newcomers = self._catalog_newcomers(request)
        is_blocked = bool(found.taken) and not (found.due or found.wrong)
        with self.backend.ledger.write() as db:
            _claim_wave(db, self.job, found.taken if is_blocked else [])
            self._require_unchanged(db, [task.name for task in found.due])
            self._update_catalog(db, found)
            self._settle(db, found)
            self._refuse(db, found)
            self._start(db, found, reports, metrics)
            if not (found.due or found.wrong or found.taken):
                self._finish(db, found)
        return not is_blocked

    def _report_stages(self, found: Survey) -> list[Barrier]:
        tasks = [task for task in found.due if task.name in self.definition.reports]
        if not tasks:
            return []
        from tradex.jobs.report_stages import ReportStages

        stages = ReportStages(self.published, self.job.client_id)
        for task in tasks:
            try:
                stages.add(task.replace(run_id=runs.new_id()))
            except Exception as raw:
                found.wrong[task.name] = own_fault(raw)
                found.due.remove(task)
        return list(stages.barriers())

    def _catalog_newcomers(self, request: JobRequest) -> list[MetricEntry]:
        """The metrics outside this job that the ledger has never seen, and so would not wake."""
        unseen = [name for name in self.definition.metrics if name not in self.nodes]
        covered = scope(self.graph, request) if unseen else ()
        return [metric_runs.catalog_entry(self.graph, name) for name in unseen if name not in covered]

    def _require_unchanged(self, db: Connection, names: Sequence[str]) -> None:
        """A writer pins its inputs when its turn comes, so the pins are void if another had a turn since."""
        locked, latest = _locked(db), {row.name: row.last_run_id for row in db.execute(_NODES)}
        self.stable = {
            name
            for name in self.graph.results
            if name not in locked and latest.get(name) == (self.nodes[name].last_run_id if name in self.nodes else None)
        }
        if not self.stable.issuperset(names):
            raise _Outdated

    def _update_catalog(self, db: Connection, found: Survey) -> None:
        judged = [*(task.name for task in found.due), *found.fresh, *found.waiting]
        entries = [metric_runs.catalog_entry(self.graph, name) for name in judged if name in self.definition.metrics]
        registered = {name: row.registered for name, row in self.nodes.items() if row.registered}
        catalog.register_metrics(db, [entry for entry in entries if registered.get(entry.code) != entry.fingerprint])
        catalog.register_metrics(db, self._newcomers)
        updates.wake(db, [entry.code for entry in self._newcomers])
        gone = [name for name in registered if name not in self.definition.metrics]
        if gone and latest_hash(db) == self.job.definition_hash:
            catalog.retire_metrics(db, gone)

    def _settle(self, db: Connection, found: Survey) -> None:
        """Make the ledger say what the pointers say of the results that need no run."""
        fresh = [result for name in found.fresh if name in self.stable and (result := self.published.result(name))]
        known = self.nodes
        if behind := [r for r in fresh if r.name not in known or known[r.name].settled != r.run_id]:
            from tradex.gold.publishing import record_results

            record_results(db, behind, self.backend.store.bucket)
        runs.mark_healthy(
            db,
            [
                r.name
                for r in fresh
                if r in behind or known[r.name].status != RunState.SUCCEEDED or known[r.name].waits_for
            ],
        )
        if metrics := [result for result in fresh if result.kind == "metric"]:
            runs.discard(db, [run_id for run_id, _ in updates.waiting_runs(db, self._unmoved(db, metrics)).values()])
        updates.wake(db, [name for name in found.waiting if name in self.definition.metrics])
        upsert(
            db,
            nodes,
            [{"name": name, "waits_for": why} for name, why in (found.waiting | found.held).items()],
        )

    def _unmoved(self, db: Connection, metrics: Sequence[Result]) -> set[str]:
        """Those whose inputs have had no update since they were found up to date."""
        latest = {row.name: row.latest_update_id for row in db.execute(_NODES)}

        def is_latest(source: str) -> bool:
            update = self.published.update(source)
            return update is not None and latest.get(source) == update.id

        return {r.name for r in metrics if all(map(is_latest, self.graph.needs(r.name).inputs))}

    def _refuse(self, db: Connection, found: Survey) -> None:
        metrics = [name for name in found.wrong if name in self.definition.metrics]
        catalog.register_metrics(db, [metric_runs.catalog_entry(self.graph, name) for name in metrics])
        ids = metric_runs.take_waiting(db, metrics)
        new = [runs.NewRun(runs.new_id(), "report", name) for name in found.wrong if name not in ids]
        runs.create(db, new)
        ids |= {run.name: run.id for run in new}
        runs.update_each(db, runs_table, {run_id: {"job_id": self.job.id} for run_id in ids.values()})
        for name, error in found.wrong.items():
            runs.fail(db, _RUNS.id == ids[name], error)

    def _start(self, db: Connection, found: Survey, reports: Sequence[Barrier], metrics: Sequence[Task]) -> None:
        steps = [step for barrier in reports for step in barrier.steps if step.payload and step.kind == "reports"]
        runs.create(
            db,
            [runs.NewRun(t["run_id"], "report", t["name"]) for s in steps for t in (s.payload or {})["tasks"]],
        )
        # A pointer may be ahead of the ledger after a crash.
        updates.record(db, {update for task in metrics for update in task.updates})
        ids = metric_runs.take_waiting(db, [task.name for task in metrics])
        tasks = [task.replace(run_id=ids[task.name]) for task in metrics]
        metric_runs.announce(db, self.graph, tasks)
        _dispatch(db, self.job, [*reports, *metric_runs.batches(self.definition, tasks)])

    def _finish(self, db: Connection, found: Survey) -> None:
        status = JobState.FAILED if self.failed else JobState.SUCCEEDED
        values = {"status": status, "passed": found.waiting | found.held, "finished_at": utc_now()}
        runs.update_each(db, jobs, {self.job.id: values})
