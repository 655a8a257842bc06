"""Planning a job one wave at a time: its datasets first, then each result once its inputs have run."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from tradex.backend import Backend
from tradex.failures import own_fault
from tradex.gold.checks.scope import loading_order
from tradex.gold.graph import Graph
from tradex.gold.producer import Producer, producer_of
from tradex.gold.published import Published, record_results
from tradex.jobs.export_runs import export_stage, exports_to_run
from tradex.jobs.metric_runs import MetricRuns
from tradex.jobs.request import JobRequest, load_definition
from tradex.jobs.survey import Survey, survey
from tradex.models import jobs, nodes, runs
from tradex.models.jobs import JobRow
from tradex.models.ledger import Transaction
from tradex.models.runs import RunBrief
from tradex.models.states import UNFINISHED, JobState, RunState
from tradex.sharding import barriers, routes
from tradex.sharding.barriers import Barrier, Step

if TYPE_CHECKING:
    from tradex.gold.plans import Plan, Publication


class _Outdated(Exception):
    """The ledger moved on while the wave was being planned."""


def plan_wave(backend: Backend, job: JobRow, is_early: bool = False) -> bool:
    """Record the next wave, or the job's end. False if all that is left must wait.

    An early wave comes while sources are still being fetched, and holds only results that read none of them.
    """
    with backend.ledger.read() as db:
        own = runs.briefs_of_job(db, job.id)
    try:
        if is_early:
            return _Wave(backend, job, own).plan_early()
        if queued := [run for run in own if run.status == RunState.QUEUED]:
            return _plan_ingests(backend, job, queued)
        return _Wave(backend, job, own).plan()
    except _Outdated:
        return True


def _claim_wave(db: Transaction, job: JobRow, blocked_by: Sequence[str]) -> None:
    if not jobs.claim_wave(db, job, blocked_by):
        raise _Outdated


def _dispatch(db: Transaction, job: JobRow, planned: Sequence[Barrier]) -> None:
    barriers.insert(db, job.id, job.client_id, job.wave, planned)
    step_of = {run: step.id for barrier in planned for step in barrier.steps for run in step.run_ids}
    runs.move(db, RunState.DISPATCHED, {run: {"step_id": step, "job_id": job.id} for run, step in step_of.items()})


def _plan_ingests(backend: Backend, job: JobRow, queued: Sequence[RunBrief]) -> bool:
    datasets = load_definition(backend.ledger, job.definition_hash).datasets
    # Files first, or sources that are slow to answer could keep every worker from them.
    queued = sorted(queued, key=lambda run: run.name in datasets and datasets[run.name].effective_source.is_polled)
    definition = load_definition(backend.ledger, job.definition_hash)
    first = next(loading_order(definition, [run.name for run in queued]))
    with backend.ledger.write() as db:
        locked = runs.being_written(db)
        still_queued = {run.id for run in runs.briefs_of_job(db, job.id) if run.status == RunState.QUEUED}
        if still_queued != {run.id for run in queued}:
            raise _Outdated
        free = [run for run in queued if run.name in first and run.name not in locked]
        _claim_wave(db, job, [] if free else first)
        planned = [Barrier(routes.INGEST, run.name, [Step("ingest", None, run_ids=(run.id,))]) for run in free]
        _dispatch(db, job, planned)
    return bool(free)


class _Wave:
    """A wave of results: surveyed and staged from the store, and then recorded in one transaction."""

    def __init__(self, backend: Backend, job: JobRow, own: Sequence[RunBrief]) -> None:
        self.backend, self.job = backend, job
        self.definition = load_definition(backend.ledger, job.definition_hash)
        self.published = Published(backend.store, self.definition)
        self.graph, self.request = Graph(self.published), JobRequest.from_document(job.request)
        self.loading = {run.name for run in own if run.status in UNFINISHED}
        self.failed = [run.name for run in own if run.status not in (RunState.SUCCEEDED, *UNFINISHED)]
        self.ran = Counter(run.name for run in own)
        # Read before the pointers, so that a run which ends in between is noticed.
        with backend.ledger.read() as db:
            self.nodes = nodes.read(db)
            self.locked = runs.being_written(db)
        self.metrics = MetricRuns(self.graph, job, self.nodes)

    def plan(self) -> bool:
        found = self._survey()
        if not (found.due or found.wrong or found.taken) and (
            exports := exports_to_run(self.graph, self.request, self.failed, self.ran)
        ):
            return self._record_exports(exports)
        return self._record(found)

    def plan_early(self) -> bool:
        polled = {name for name, dataset in self.definition.datasets.items() if dataset.effective_source.is_polled}
        if not (self.loading and self.loading <= polled and self.graph.results):
            return False
        # What seems wrong, such as a series that nothing holds, may be mended by what is on its way.
        found = Survey(due=self._survey().due)
        return bool(found.due) and self._record(found)

    def _survey(self) -> Survey:
        return survey(self.graph, self.request, self.failed, self.ran, self.locked, self.job.created_at, self.loading)

    def _record(self, found: Survey) -> bool:
        stages = self._stages(found)
        is_blocked = bool(found.taken) and not (found.due or found.wrong)
        with self.backend.ledger.write() as db:
            _claim_wave(db, self.job, found.taken if is_blocked else [])
            stable = self._stable(db)
            if not stable.issuperset(task.name for task in found.due):
                raise _Outdated
            self.metrics.register(db, found)
            self._settle(db, found, stable)
            self._refuse(db, found)
            self._start(db, found, stages)
            if not (found.due or found.wrong or found.taken):
                state = JobState.FAILED if self.failed else JobState.SUCCEEDED
                jobs.finish(db, self.job.id, state, found.waiting | found.held)
        return not is_blocked

    def _record_exports(self, names: Sequence[str]) -> bool:
        with self.backend.ledger.write() as db:
            locked = runs.being_written(db)
            new = [runs.NewRun(runs.new_id(), "export", name) for name in names if name not in locked]
            _claim_wave(db, self.job, [] if new else names)
            runs.create(db, new)
            _dispatch(db, self.job, [export_stage(self.request, run.name, run.id) for run in new])
        return bool(new)

    def _stages(self, found: Survey) -> "list[Barrier | Publication]":
        """Have each producer plan its due results. One that it refuses moves to `found.wrong`."""
        plans: dict[Producer, Plan] = {}
        for task in sorted(found.due, key=lambda task: task.name in self.definition.metrics):
            if (producer := producer_of(self.definition, task.name)) not in plans:
                plans[producer] = producer.plan(self.published, self.job.client_id)
            try:
                plans[producer].add(task)
            except Exception as raw:
                found.wrong[task.name] = own_fault(raw)
                found.due.remove(task)
        return [stage for plan in plans.values() for stage in plan.stages()]

    def _stable(self, db: Transaction) -> set[str]:
        """The results that no other job has written since the survey, and whose pinned inputs therefore hold."""
        locked = runs.being_written(db)
        then, now = ({name: node.last_run_id for name, node in seen.items()} for seen in (self.nodes, nodes.read(db)))
        return {name for name in self.graph.results if name not in locked and then.get(name) == now.get(name)}

    def _settle(self, db: Transaction, found: Survey, stable: set[str]) -> None:
        """Make the ledger say what the pointers say of the results that need no run."""
        fresh = {name: result for name in found.fresh if name in stable and (result := self.published.result(name))}
        known = self.nodes
        behind = {name: r for name, r in fresh.items() if name not in known or known[name].settled != r.run_id}
        record_results(db, list(behind.values()), self.backend.store.bucket)
        nodes.mark_healthy(
            db, [n for n in fresh if n in behind or known[n].status != RunState.SUCCEEDED or known[n].waits_for]
        )
        self.metrics.settle(db, fresh, found.waiting)
        nodes.mark_waiting(db, found.waiting | found.held)

    def _refuse(self, db: Transaction, found: Survey) -> None:
        ids = self._open(db, found.wrong)
        runs.assign(db, ids.values(), self.job.id)
        for name, error in found.wrong.items():
            runs.fail(db, [ids[name]], error)

    def _start(self, db: Transaction, found: Survey, stages: "Sequence[Barrier | Publication]") -> None:
        ids = self._open(db, [task.name for task in found.due])
        started = {task.name: task.replace(run_id=ids[task.name]) for task in found.due}
        started |= self.metrics.start(db, started)
        _dispatch(db, self.job, [stage if isinstance(stage, Barrier) else stage.barrier(started) for stage in stages])

    def _open(self, db: Transaction, names: Collection[str]) -> dict[str, str]:
        """The id of a queued run for each result. A report's is made now, and a metric has one waiting."""
        new = [runs.NewRun(runs.new_id(), "report", name) for name in names if name in self.definition.reports]
        runs.create(db, new)
        return {run.name: run.id for run in new} | self.metrics.open(db, names)
