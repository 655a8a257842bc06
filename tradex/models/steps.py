"""A step's way from waiting to sent, running and ended. Only the holder of its token moves a running step."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import ColumnElement, Connection, Update, bindparam, func, select

from tradex.clock import utc_now
from tradex.errors import TradexError
from tradex.models import locks, runs
from tradex.models.barriers import count_chunks
from tradex.models.statements import fetch, select_as
from tradex.models.states import BarrierState, RunState, StepState
from tradex.models.tables.jobs import barriers, jobs, steps
from tradex.models.tables.jobs import runs as runs_table


class NewStep(Struct, frozen=True):
    id: str
    job_id: str
    barrier_id: str
    kind: str
    payload: Mapping[str, Any] | None
    chunks: int


class RunningStep(NewStep, frozen=True):
    token: str
    worker: str
    lease_until: datetime
    # This attempt included.
    attempts: int
    deaths: int
    stage: str
    shard: int
    table_name: str
    definition_hash: str


class SentStep(Struct, frozen=True):
    id: str
    kind: str


class StepBrief(Struct, frozen=True):
    job_id: str
    status: str


class StepActivity(Struct, frozen=True):
    stage: str
    table_name: str
    progress: str | None
    error: str | None


_THIS = steps.c.id == bindparam("step")
_IS_WAITING, _IS_SENT = steps.c.status == StepState.WAITING, steps.c.status == StepState.SENT
_IS_RUNNING = steps.c.status == StepState.RUNNING
_IS_HELD = _THIS & _IS_RUNNING & (steps.c.token == bindparam("held"))

_RUNNING = select_as(RunningStep, steps, barriers, jobs).join_from(steps, barriers).where(_IS_RUNNING)
_RUNNING = _RUNNING.join(jobs, jobs.c.id == steps.c.job_id)
_RUNNING_BY_ID, _RUNNING_OF_JOB = _RUNNING.where(_THIS), _RUNNING.where(steps.c.job_id == bindparam("job"))
_HELD_RUNS = select(runs_table.c.id, runs_table.c.status).where(_IS_HELD)
_HELD_RUNS = _HELD_RUNS.select_from(steps.outerjoin(runs_table, runs_table.c.step_id == steps.c.id))
_SEND = steps.update().returning(steps.c.barrier_id, steps.c.id, steps.c.kind)
_SEND_WAITING = _SEND.where(steps.c.barrier_id.in_(bindparam("opened")), _IS_WAITING)
_UNCLAIMED_PARSING = (
    select(barriers.c.queue, steps.c.id)
    .join_from(steps, barriers)
    .where(steps.c.job_id == bindparam("job"), _IS_SENT, steps.c.kind == "parse")
    # At random, so that idle workers do not all try for the same one.
    .order_by(barriers.c.queue != bindparam("own"), func.random())
    .limit(1)
)
_CLAIM = steps.update().where(_THIS, _IS_SENT).values(attempts=steps.c.attempts + 1)
_UPDATE_IF_HELD = steps.update().where(_IS_HELD)


def create(db: Connection, new: Sequence[NewStep]) -> None:
    if new:
        db.execute(steps.insert(), [asdict(step) | {"status": StepState.WAITING} for step in new])


def send(db: Connection, barrier_ids: Sequence[str]) -> dict[str, list[SentStep]]:
    """Mark the waiting steps of these barriers as sent. Gives them by barrier."""
    return _send(db, _SEND_WAITING, opened=barrier_ids) if barrier_ids else {}


def unclaimed_queues(db: Connection, job_id: str, sent_before: datetime) -> list[str]:
    chosen = select(barriers.c.queue).join_from(steps, barriers).where(steps.c.job_id == job_id)
    return list(db.scalars(chosen.where(_IS_SENT, steps.c.sent_at < sent_before).distinct()))


def resend(db: Connection, job_id: str, sent_before: datetime, queues: Collection[str]) -> dict[str, list[SentStep]]:
    """`send` for the steps whose backoff is over, and for those of `queues` that nobody has claimed."""
    opened = select(barriers.c.id).where(barriers.c.job_id == job_id, barriers.c.status == BarrierState.OPEN)
    lost = _IS_SENT & (steps.c.sent_at < sent_before)
    lost &= steps.c.barrier_id.in_(opened.where(barriers.c.queue.in_(queues)))
    rested = _IS_WAITING & (steps.c.not_before <= utc_now()) & steps.c.barrier_id.in_(opened)
    return _send(db, _SEND.where(steps.c.job_id == job_id, lost | rested))


def spare_parsing(db: Connection, job_id: str, queue: str) -> str | None:
    """A parse step of a job that nobody has started. None while `queue` has one itself."""
    found = db.execute(_UNCLAIMED_PARSING, {"job": job_id, "own": queue}).first()
    return found.id if found and found.queue != queue else None


def find(db: Connection, step_id: str) -> StepBrief | None:
    return next(iter(fetch(db, StepBrief, select_as(StepBrief, steps).where(_THIS), step=step_id)), None)


def has_rested(db: Connection, job_id: str) -> bool:
    """Whether a step's backoff is over."""
    rested = select(steps.c.id).where(steps.c.job_id == job_id, _IS_WAITING, steps.c.not_before <= utc_now())
    return db.scalar(rested.limit(1)) is not None


def _send(db: Connection, statement: Update, **parameters: Any) -> dict[str, list[SentStep]]:
    sent = defaultdict(list)
    for barrier_id, *step in db.execute(statement, {"status": StepState.SENT, "sent_at": utc_now(), **parameters}):
        sent[barrier_id].append(SentStep(*step))
    return dict(sent)


def claim(db: Connection, step_id: str, token: str, worker: str, lease_until: datetime) -> RunningStep | None:
    """Start a step under this token. None if it has ended, or is under way elsewhere."""
    values = {"status": StepState.RUNNING, "token": token, "worker": worker, "lease_until": lease_until}
    if not db.execute(_CLAIM, {"step": step_id, "started_at": utc_now(), **values}).rowcount:
        return None
    return fetch(db, RunningStep, _RUNNING_BY_ID, step=step_id)[0]


def running(db: Connection, job_id: str) -> list[RunningStep]:
    return fetch(db, RunningStep, _RUNNING_OF_JOB, job=job_id)


def activity(db: Connection, job_id: str) -> list[StepActivity]:
    """What a job's steps are doing: those that are running, or backing off after an error."""
    chosen = select_as(StepActivity, steps, barriers).join_from(steps, barriers).where(steps.c.job_id == job_id)
    return fetch(db, StepActivity, chosen.where(_IS_RUNNING | (_IS_WAITING & steps.c.error.is_not(None))))


def running_runs(db: Connection, step_id: str, token: str) -> set[str] | None:
    """The step's runs that are still running, or None if the token no longer holds the step."""
    rows = db.execute(_HELD_RUNS, {"step": step_id, "held": token}).all()
    return {run_id for run_id, status in rows if status == RunState.RUNNING} if rows else None


def renew(db: Connection, step: RunningStep, lease_until: datetime, progress: str | None) -> None:
    _update(db, step, lease_until=lease_until, progress=progress)


def count_death(db: Connection, step: RunningStep) -> bool:
    """False if its worker has renewed the lease since the step was read."""
    unrenewed = _UPDATE_IF_HELD.where(steps.c.lease_until == step.lease_until)
    return bool(db.execute(unrenewed, {"step": step.id, "held": step.token, "deaths": step.deaths + 1}).rowcount)


def put_back(db: Connection, step: RunningStep, error: str, delay_seconds: float) -> None:
    """The reconciler sends it again, since a delayed message would hold up its queue."""
    not_before = utc_now() + timedelta(seconds=delay_seconds)
    _update(db, step, status=StepState.WAITING, token=None, error=error, not_before=not_before)


def end(db: Connection, step: RunningStep, error: TradexError | None) -> bool:
    """An error fails the step's runs too. True if its barrier can now close."""
    text = str(error).replace("\0", "") if error else None
    state = StepState.FAILED if error else StepState.DONE
    if not _update(db, step, status=state, error=text, finished_at=utc_now(), payload=None, token=None):
        return False
    if error:
        runs.fail_where(db, runs_table.c.step_id == step.id, error)
    return count_chunks(db, step.barrier_id, step.chunks, text)


def _update(db: Connection, step: RunningStep, **values: Any) -> bool:
    return bool(db.execute(_UPDATE_IF_HELD, {"step": step.id, "held": step.token, **values}).rowcount)


def skip_barriers(db: Connection, causes: Mapping[str, str]) -> None:
    """Fail the runs of barriers that will never open. `causes` says why, by barrier."""
    if not causes:
        return
    theirs = select(runs_table.c.name).join(steps, steps.c.id == runs_table.c.step_id)
    locks.take_names(db, db.scalars(theirs.where(steps.c.barrier_id.in_(causes))).all())
    for barrier_id, cause in causes.items():
        own = steps.c.barrier_id == barrier_id
        runs.fail_where(db, runs_table.c.step_id.in_(select(steps.c.id).where(own)), cause)
        _skip(db, own)


def skip_job(db: Connection, job_id: str) -> None:
    _skip(db, steps.c.job_id == job_id)


def _skip(db: Connection, which: ColumnElement[bool]) -> None:
    unfinished = steps.update().where(which, _IS_WAITING | _IS_SENT | _IS_RUNNING)
    db.execute(unfinished.values(status=StepState.SKIPPED, payload=None))
