"""Planning a job one wave at a time: its datasets first, and each result once its own inputs have run."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from msgspec import Struct

from tradex.backend import Backend
from tradex.failures import own_fault
from tradex.gold.checks.scope import loading_order
from tradex.gold.graph import Graph
from tradex.gold.producer import Producer, producer_of
from tradex.gold.published import Published
from tradex.gold.recording import partitions_of, record_results
from tradex.jobs.export_runs import export_stage, exports_to_run
from tradex.jobs.metric_runs import MetricRuns
from tradex.jobs.parsing import ingest_barriers
from tradex.jobs.request import JobRequest, load_definition
from tradex.jobs.survey import Survey, survey
from tradex.models import definitions, jobs, nodes, runs
from tradex.models.jobs import JobRow
from tradex.models.ledger import Transaction
from tradex.models.nodes import NodeRow
from tradex.models.runs import RunBrief
from tradex.models.states import UNFINISHED, JobState, RunState
from tradex.sharding import barriers, routes
from tradex.sharding.barriers import Barrier, Step, StepGroup

if TYPE_CHECKING:
    from tradex.gold.plans import Plan, Publication


class Outdated(Exception):
    """The ledger moved on while the wave was being planned."""


class JobFacts(Struct, frozen=True):
    """What the ledger said just before a wave was planned: before the pointers, so that a later run is noticed."""

    job: JobRow
    own: Sequence[RunBrief]
    # Whether any of its barriers is unclosed.
    is_busy: bool
    # Whether a result may have got its last input since this process looked.
    may_start: bool
    nodes: Mapping[str, NodeRow]
    locked: set[str]
    # The jobs under way that were submitted before it, with another definition.
    earlier: Sequence[JobRow]
    # Whether its definition is the one that was last submitted.
    is_latest: bool


# By job: the inputs that each of its next results waited for when this process last looked. It only spares surveys.
_awaited: dict[str, list[set[str]]] = {}
_MOST_REMEMBERED = 1000


def read_facts(db: Transaction, job: JobRow, is_busy: bool) -> JobFacts | None:
    """What planning needs of the ledger. None if the job is at work, and nothing more can start yet."""
    own = runs.briefs_of_job(db, job.id)
    unfinished = {run.name for run in own if run.status in UNFINISHED}
    may_start = any(inputs.isdisjoint(unfinished) for inputs in _awaited.get(job.id, [set()]))
    if is_busy and not (may_start or any(run.status == RunState.QUEUED for run in own)):
        return None
    others = (other for other in jobs.running(db) if other.definition_hash != job.definition_hash)
    earlier = [other for other in others if other.created_at < job.created_at]
    known, locked = nodes.read(db), runs.being_written(db)
    # After the nodes, so that what a later job publishes is either known to be later or makes this wave outdated.
    is_latest = definitions.latest_hash(db) == job.definition_hash
    return JobFacts(job, own, is_busy, may_start, known, locked, earlier, is_latest)


def plan_wave(backend: Backend, facts: JobFacts) -> list[StepGroup]:
    """Record the next wave, or the job's end, and give the steps to send. Raises Outdated if it must be done again."""
    queued = [run for run in facts.own if run.status == RunState.QUEUED]
    if queued and (groups := _plan_ingests(backend, facts, queued)):
        return groups
    if queued or facts.is_busy:
        return _Wave(backend, facts).plan_early() if facts.may_start else []
    return _Wave(backend, facts).plan()


def _claim_wave(db: Transaction, job: JobRow, blocked_by: Sequence[str]) -> None:
    if not jobs.claim_wave(db, job, blocked_by):
        raise Outdated


def _dispatch(db: Transaction, job: JobRow, planned: Sequence[Barrier]) -> list[StepGroup]:
    step_of = {run: step.id for barrier in planned for step in barrier.steps for run in step.run_ids}
    runs.move(db, RunState.DISPATCHED, {run: {"step_id": step, "job_id": job.id} for run, step in step_of.items()})
    return barriers.insert(db, job.id, job.client_id, job.wave, planned)


def _plan_ingests(backend: Backend, facts: JobFacts, queued: Sequence[RunBrief]) -> list[StepGroup]:
    job, definition = facts.job, load_definition(backend.ledger, facts.job.definition_hash)
    datasets = definition.datasets
    # Files first, or sources that are slow to answer could keep every worker from them.
    queued = sorted(queued, key=lambda run: run.name in datasets and datasets[run.name].effective_source.is_polled)
    first = next(loading_order(definition, [run.name for run in facts.own if run.status in UNFINISHED]))
    next_up = [run for run in queued if run.name in first]
    if facts.is_busy and facts.locked.issuperset(run.name for run in next_up):
        return []
    stages = ingest_barriers(backend, definition, job.client_id, [run for run in next_up if run.kind == "ingest"])
    for run in (run for run in next_up if run.kind == "projection"):
        stages[run.id] = [Barrier(routes.INGEST, run.name, [Step("projection", None, run_ids=(run.id,))])]
    with backend.ledger.write(job=job.id, names=[run.name for run in next_up]) as db:
        # A later delivery or retraction must not be undone by one that was submitted before it.
        locked = runs.being_written(db) | jobs.queued_before(db, job)
        still_queued = {run.id for run in runs.briefs_of_job(db, job.id) if run.status == RunState.QUEUED}
        if still_queued != {run.id for run in queued}:
            raise Outdated
        free = [run for run in next_up if run.name not in locked]
        _claim_wave(db, job, [] if free else first)
        return _dispatch(db, job, [barrier for run in free for barrier in stages[run.id]])


class _Wave:
    """A wave of results: surveyed and staged from the store, and then recorded in one transaction."""

    def __init__(self, backend: Backend, facts: JobFacts) -> None:
        self.backend, self.job, self.nodes, self.locked = backend, facts.job, facts.nodes, facts.locked
        self.definition = load_definition(backend.ledger, self.job.definition_hash)
        self.published = Published(backend.store, self.definition)
        self.graph, self.request = Graph(self.published), JobRequest.from_document(self.job.request)
        self.unfinished = {run.name for run in facts.own if run.status in UNFINISHED}
        self.failed = [run.name for run in facts.own if run.status not in (RunState.SUCCEEDED, *UNFINISHED)]
        self.ran = Counter(run.name for run in facts.own)
        self.earlier = [(job.created_at, load_definition(backend.ledger, job.definition_hash)) for job in facts.earlier]
        self.metrics, self.is_latest = MetricRuns(self.graph, self.job, self.nodes), facts.is_latest

    def plan(self) -> list[StepGroup]:
        found = self._survey()
        if not (found.due or found.wrong or found.taken) and (
            exports := exports_to_run(self.graph, self.request, self.failed, self.ran)
        ):
            return self._record_exports(exports)
        groups = self._record(found)
        if found.wrong and not groups:
            # What reads them has yet to be held back, and the job to be ended.
            raise Outdated
        self._remember(found)
        return groups

    def plan_early(self) -> list[StepGroup]:
        """Start the results whose own inputs are done, while other runs of the job go on."""
        found = self._survey()
        # What seems wrong, such as a series that nothing holds, may be mended by what is on its way.
        groups = self._record(Survey(due=list(found.due))) if found.due else []
        self._remember(found)
        return groups

    def _survey(self) -> Survey:
        order = self.job.created_at, self.unfinished, self.earlier
        return survey(self.graph, self.request, self.failed, self.ran, self.locked, *order, is_latest=self.is_latest)

    def _remember(self, found: Survey) -> None:
        if len(_awaited) >= _MOST_REMEMBERED:
            _awaited.clear()
        at_work = self.unfinished | {task.name for task in found.due}
        # Nothing tells this job when another has finished with a name.
        _awaited[self.job.id] = [set()] if found.taken else [inputs for inputs in found.awaited if inputs <= at_work]

    def _record(self, found: Survey) -> list[StepGroup]:
        stages = self._stages(found)
        is_blocked = bool(found.taken) and not (found.due or found.wrong)
        behind = self._behind(found)
        with self._transaction(found) as db:
            _claim_wave(db, self.job, found.taken if is_blocked else [])
            stable = self._stable(db)
            if not stable.issuperset(task.name for task in found.due):
                raise Outdated
            self.metrics.register(db, found)
            self._settle(db, found, stable, behind)
            self._refuse(db, found)
            if not (found.due or found.wrong or found.taken):
                state = JobState.FAILED if self.failed else JobState.SUCCEEDED
                jobs.finish(db, self.job.id, state, found.waiting | found.held)
            return self._start(db, found, stages)

    def _transaction(self, found: Survey) -> AbstractContextManager[Transaction]:
        if self.metrics.changes_catalog(found):
            return self.backend.ledger.write()
        names = {*(task.name for task in found.due), *found.fresh, *found.waiting, *found.held, *found.wrong}
        # A metric's run records the updates that it reads.
        names |= {pin.name for task in found.due if task.name in self.definition.metrics for pin in task.inputs}
        return self.backend.ledger.write(job=self.job.id, names=names)

    def _record_exports(self, names: Sequence[str]) -> list[StepGroup]:
        with self.backend.ledger.write(job=self.job.id, names=names) as db:
            locked = runs.being_written(db)
            new = [runs.NewRun(runs.new_id(), "export", name) for name in names if name not in locked]
            _claim_wave(db, self.job, [] if new else names)
            runs.create(db, new)
            return _dispatch(db, self.job, [export_stage(self.request, run.name, run.id) for run in new])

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

    def _behind(self, found: Survey) -> dict[str, dict[str, int]]:
        """The partitions of the results whose pointer is ahead of the ledger."""
        settled = {name: node.settled for name, node in self.nodes.items()}
        return {
            name: partitions_of(self.backend, self.definition.timezone, result)
            for name in found.fresh
            if (result := self.published.result(name)) and result.run_id != settled.get(name)
        }

    def _settle(self, db: Transaction, found: Survey, stable: set[str], behind: Mapping[str, dict[str, int]]) -> None:
        """Make the ledger say what the pointers say of the results that need no run."""
        fresh = {name: result for name in found.fresh if name in stable and (result := self.published.result(name))}
        known = self.nodes
        record_results(db, [fresh[name] for name in fresh if name in behind], behind, self.backend.store.bucket)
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

    def _start(self, db: Transaction, found: Survey, stages: "Sequence[Barrier | Publication]") -> list[StepGroup]:
        ids = self._open(db, [task.name for task in found.due])
        started = {task.name: task.replace(run_id=ids[task.name]) for task in found.due}
        started |= self.metrics.start(db, started)
        return _dispatch(db, self.job, [one if isinstance(one, Barrier) else one.barrier(started) for one in stages])

    def _open(self, db: Transaction, names: Collection[str]) -> dict[str, str]:
        """The id of a queued run for each result. A report's is made now, and a metric has one waiting."""
        new = [runs.NewRun(runs.new_id(), "report", name) for name in names if name in self.definition.reports]
        runs.create(db, new)
        return {run.name: run.id for run in new} | self.metrics.open(db, names)
