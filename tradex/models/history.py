"""Reading what was done, for people: lists of runs, a job's stages, and how long runs took."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, func, select

from tradex.models.runs import RunRow
from tradex.models.statements import fetch, select_as
from tradex.models.states import StepState
from tradex.models.tables.jobs import barriers, jobs, runs, steps
from tradex.models.tables.state import nodes


class StageRow(Struct, frozen=True):
    """One shard of a stage, for one table. Shard 0 is a stage that is not sharded."""

    stage: str
    table: str
    shard: int
    queue: str
    client_id: str
    chunks_sent: int
    chunks_done: int
    barrier: str
    activity: str | None
    error: str | None
    closed_at: datetime | None


class RunTotal(Struct, frozen=True):
    kind: str
    status: str
    count: int
    seconds: float


class LastRun(Struct, frozen=True):
    kind: str
    name: str
    seconds: float | None


def newest_runs(db: Connection, name: str | None, limit: int | None, skip: int) -> list[RunRow]:
    """Newest first, by their start: a metric's run may be made long before it starts."""
    newest = func.coalesce(runs.c.started_at, runs.c.created_at).desc()
    chosen = select_as(RunRow, runs).order_by(newest, runs.c.name, runs.c.id).limit(limit).offset(skip)
    return fetch(db, RunRow, chosen if name is None else chosen.where(runs.c.name == name))


def runs_starting_with(db: Connection, prefix: str, limit: int) -> list[RunRow]:
    return fetch(db, RunRow, select_as(RunRow, runs).where(runs.c.id.startswith(prefix, autoescape=True)).limit(limit))


def job_ids_starting_with(db: Connection, prefix: str, limit: int) -> list[str]:
    return list(db.scalars(select(jobs.c.id).where(jobs.c.id.startswith(prefix, autoescape=True)).limit(limit)))


def stages(db: Connection, job_id: str) -> list[StageRow]:
    """A job's stages, in the order of its plan."""
    at_work = select(steps.c.progress).where(steps.c.barrier_id == barriers.c.id, steps.c.status == StepState.RUNNING)
    activity = at_work.limit(1).scalar_subquery()
    columns = {**barriers.c, "table": barriers.c.table_name, "barrier": barriers.c.status, "activity": activity}
    chosen = select(*(columns[name] for name in StageRow.__struct_fields__))
    return fetch(db, StageRow, chosen.where(barriers.c.job_id == job_id).order_by(barriers.c.position))


def run_totals(db: Connection) -> list[RunTotal]:
    """How many runs of each kind have ended in each status, and the time that they took together."""
    totals = select(runs.c.kind, runs.c.status, func.count(), func.coalesce(func.sum(_seconds_taken(db)), 0))
    return fetch(db, RunTotal, totals.where(runs.c.finished_at.is_not(None)).group_by(runs.c.kind, runs.c.status))


def last_runs(db: Connection) -> list[LastRun]:
    """The time that the last run of each dataset, report and metric took."""
    chosen = select(runs.c.kind, runs.c.name, _seconds_taken(db))
    return fetch(db, LastRun, chosen.join_from(nodes, runs, nodes.c.last_run_id == runs.c.id))


def _seconds_taken(db: Connection) -> ColumnElement[float]:
    if db.dialect.name == "sqlite":
        return (func.julianday(runs.c.finished_at) - func.julianday(runs.c.started_at)) * 86_400
    return func.date_part("epoch", func.age(runs.c.finished_at, runs.c.started_at))
