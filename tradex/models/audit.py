"""What the ledger says of the store and of its own jobs, for verify, vacuum and rebuild to compare. It only reads."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, ScalarSelect, func, select

from tradex.models.job_tables import barriers, definitions, jobs, runs, steps
from tradex.models.state_tables import bronze_runs, gold_partitions, nodes, pipeline_state, silver_partitions
from tradex.models.states import WRITING, BarrierState, JobState, RunState, StepState


class NodeState(Struct, frozen=True):
    """One dataset or result at one moment. Two equal states with no writer mean that no run came between."""

    is_known: bool
    has_writer: bool
    settled: str | None = None
    settled_projection: str | None = None
    last_run_id: str | None = None
    status: str | None = None


class DatasetListing(Struct, frozen=True):
    has_cursor_row: bool
    cursor: str | None
    successful_runs: set[str]
    partition_rows: dict[str, int]


class ResultListing(Struct, frozen=True):
    version: str | None
    rows: int | None


class UnfinishedRun(Struct, frozen=True):
    id: str
    name: str
    status: str
    job_id: str | None


class MiscountedBarrier(Struct, frozen=True):
    job_id: str
    stage: str
    shard: int
    status: str
    chunks_done: int
    chunks_sent: int


class WorkingJob(Struct, frozen=True):
    id: str
    created_at: datetime
    # The process that runs the job or its step, and until when it may. None on Celery.
    process: str | None
    lease_until: datetime | None


_UNFINISHED = select(runs.c.id, runs.c.name, runs.c.status, runs.c.job_id)


def node_state(db: Connection, name: str) -> NodeState:
    writer = select(runs.c.id).where(runs.c.name == name, runs.c.status.in_(WRITING)).exists()
    columns = select(writer, nodes.c.settled, nodes.c.settled_projection, nodes.c.last_run_id, nodes.c.status)
    if row := db.execute(columns.where(nodes.c.name == name)).first():
        return NodeState(True, *row)
    return NodeState(is_known=False, has_writer=bool(db.scalar(select(writer))))


def run_status(db: Connection, run_id: str) -> str | None:
    """None for a run that the ledger does not know."""
    return db.scalar(select(runs.c.status).where(runs.c.id == run_id))


def dataset_listing(db: Connection, name: str) -> DatasetListing:
    state = db.execute(select(pipeline_state).where(pipeline_state.c.dataset_key == name)).first()
    of_runs, of_partitions = bronze_runs.c, silver_partitions.c
    successful = select(of_runs.run_id).where(of_runs.dataset_key == name, of_runs.status == "SUCCESS")
    partitions = select(of_partitions.partition, of_partitions.row_count).where(of_partitions.dataset_key == name)
    cursor = state.last_success_cursor_value if state else None
    return DatasetListing(state is not None, cursor, set(db.scalars(successful)), dict(db.execute(partitions).all()))


def projected_version(db: Connection, name: str) -> str | None:
    return db.scalar(select(func.max(silver_partitions.c.version_id)).where(silver_partitions.c.dataset_key == name))


def result_listing(db: Connection, name: str) -> ResultListing:
    listed = select(func.max(gold_partitions.c.version_ts), func.sum(gold_partitions.c.row_count))
    return ResultListing(*db.execute(listed.where(gold_partitions.c.result_key == name)).one())


def definition_hashes(db: Connection) -> list[str]:
    """The most recently used first."""
    return list(db.scalars(select(definitions.c.hash).order_by(definitions.c.used_at.desc())))


def definition_of_run(db: Connection, run_id: str) -> str | None:
    return db.scalar(select(jobs.c.definition_hash).join_from(runs, jobs).where(runs.c.id == run_id))


def any_writer(db: Connection) -> UnfinishedRun | None:
    row = db.execute(_UNFINISHED.where(runs.c.status.in_(WRITING))).first()
    return UnfinishedRun(*row) if row else None


def stuck_runs(db: Connection) -> list[UnfinishedRun]:
    """Unfinished runs that no job is running. A metric's queued run is not one, since any job may take it."""
    needs_job = runs.c.status.in_(WRITING) | ((runs.c.status == RunState.QUEUED) & (runs.c.kind != "metric"))
    under_way = select(jobs.c.id).where(jobs.c.status == JobState.RUNNING)
    stuck = _UNFINISHED.where(needs_job, runs.c.job_id.is_(None) | runs.c.job_id.not_in(under_way))
    return [UnfinishedRun(*row) for row in db.execute(stuck)]


def miscounted_barriers(db: Connection) -> list[MiscountedBarrier]:
    """Barriers whose counts their steps do not bear out."""

    def chunks(*which: ColumnElement[bool]) -> ScalarSelect[int]:
        total = select(func.coalesce(func.sum(steps.c.chunks), 0))
        return total.where(steps.c.barrier_id == barriers.c.id, *which).scalar_subquery()

    own = barriers.c
    is_wrong = (
        (own.chunks_sent != chunks())
        | (own.chunks_done != chunks(steps.c.status.in_((StepState.DONE, StepState.FAILED))))
        | ((own.status == BarrierState.FORWARDED) & (own.chunks_done != own.chunks_sent))
    )
    found = select(own.job_id, own.stage, own.shard, own.status, own.chunks_done, own.chunks_sent).where(is_wrong)
    return [MiscountedBarrier(*row) for row in db.execute(found)]


def running_jobs(db: Connection) -> list[WorkingJob]:
    running = select(jobs.c.id, jobs.c.created_at, jobs.c.owner, jobs.c.lease_until)
    return [WorkingJob(*row) for row in db.execute(running.where(jobs.c.status == JobState.RUNNING))]


def ending_jobs(db: Connection, now: datetime) -> list[WorkingJob]:
    """Canceled jobs with a step that still has its lease, and so may have passed its fence."""
    ending = select(jobs.c.id, jobs.c.created_at, steps.c.worker, steps.c.lease_until).join_from(steps, jobs)
    ending = ending.where(steps.c.status == StepState.SKIPPED, steps.c.lease_until > now)
    return [WorkingJob(*row) for row in db.execute(ending)]
