"""Reading what was done, for people: lists of runs, a job's stages, and how long runs took."""

from collections.abc import Collection
from datetime import datetime

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, case, func, or_, select

from tradex.models.runs import RunRow
from tradex.models.statements import fetch, select_as
from tradex.models.states import UNFINISHED, RunState, StepState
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


class RunFilter(Struct, frozen=True, kw_only=True):
    """Which runs to list, and in what order."""

    name: str | None = None
    kind: str | None = None
    statuses: tuple[str, ...] = ()
    # Each must be in a run's name or error, or begin its id.
    words: tuple[str, ...] = ()
    # One of RUN_ORDERS.
    sort: str = "started"
    descending: bool = True


RUN_ORDERS = ("started", "name", "status", "seconds")


def chosen_runs(
    db: Connection, wanted: RunFilter, orphans: Collection[str], limit: int | None, skip: int
) -> list[RunRow]:
    """The unfinished runs of the jobs `orphans` count as failed, which they will be once the ledger learns of it."""
    is_stopped = runs.c.job_id.in_(orphans) & runs.c.status.in_(UNFINISHED)
    status = case((is_stopped, RunState.FAILED.value), else_=runs.c.status) if orphans else runs.c.status
    # A metric's run may be made long before it starts.
    started = func.coalesce(runs.c.started_at, runs.c.created_at)
    key = dict(zip(RUN_ORDERS, (started, runs.c.name, status, _seconds_taken(db)), strict=True))[wanted.sort]
    first = key.desc() if wanted.descending else key.asc()
    order = [first] if key is started else [first.nulls_last(), started.desc()]
    tests = [runs.c[name] == value for name, value in (("name", wanted.name), ("kind", wanted.kind)) if value]
    tests += [status.in_(wanted.statuses)] if wanted.statuses else []
    for word in wanted.words:
        found = (column.icontains(word, autoescape=True) for column in (runs.c.name, runs.c.error))
        tests.append(or_(*found, runs.c.id.startswith(word, autoescape=True)))
    chosen = select_as(RunRow, runs).where(*tests).order_by(*order, runs.c.name, runs.c.id)
    return fetch(db, RunRow, chosen.limit(limit).offset(skip))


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
