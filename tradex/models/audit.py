"""What the ledger says of the store and of its own jobs, for verify, vacuum and rebuild to compare. It only reads."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, ScalarSelect, func, select

from tradex.models.barriers import BarrierRow
from tradex.models.jobs import JobRow
from tradex.models.runs import RunRow
from tradex.models.statements import fetch, select_as
from tradex.models.states import WRITING, BarrierState, JobState, RunState, StepState
from tradex.models.tables.jobs import barriers, jobs, runs, steps
from tradex.models.tables.state import bronze_runs, gold_partitions, nodes, pipeline_state, silver_partitions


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


_RUNS = select_as(RunRow, runs)


def node_state(db: Connection, name: str) -> NodeState:
    writer = select(runs.c.id).where(runs.c.name == name, runs.c.status.in_(WRITING)).exists()
    columns = select(writer, nodes.c.settled, nodes.c.settled_projection, nodes.c.last_run_id, nodes.c.status)
    if row := db.execute(columns.where(nodes.c.name == name)).first():
        return NodeState(True, *row)
    return NodeState(is_known=False, has_writer=bool(db.scalar(select(writer))))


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


def definition_of_run(db: Connection, run_id: str) -> str | None:
    return db.scalar(select(jobs.c.definition_hash).join_from(runs, jobs).where(runs.c.id == run_id))


def any_writer(db: Connection) -> RunRow | None:
    return next(iter(fetch(db, RunRow, _RUNS.where(runs.c.status.in_(WRITING)).limit(1))), None)


def stuck_runs(db: Connection) -> list[RunRow]:
    """Unfinished runs that no job is running. A metric's queued run is not one, since any job may take it."""
    needs_job = runs.c.status.in_(WRITING) | ((runs.c.status == RunState.QUEUED) & (runs.c.kind != "metric"))
    under_way = select(jobs.c.id).where(jobs.c.status == JobState.RUNNING)
    return fetch(db, RunRow, _RUNS.where(needs_job, runs.c.job_id.is_(None) | runs.c.job_id.not_in(under_way)))


def miscounted_barriers(db: Connection) -> list[BarrierRow]:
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
    return fetch(db, BarrierRow, select_as(BarrierRow, barriers).where(is_wrong))


def ending_jobs(db: Connection, now: datetime) -> list[JobRow]:
    """Canceled jobs with a step that still has its lease, and so may have passed its fence. Its worker is the owner."""
    columns = {**jobs.c, "owner": steps.c.worker}
    ending = select(*(columns[name] for name in JobRow.__struct_fields__)).join_from(steps, jobs)
    return fetch(db, JobRow, ending.where(steps.c.status == StepState.SKIPPED, steps.c.lease_until > now))
