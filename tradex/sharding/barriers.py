"""Barriers: a stage's shard opens when those before it are forwarded, and closes when its chunks are done."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct, field
from sqlalchemy import ColumnElement, Connection, bindparam, select

from tradex.clock import utc_now
from tradex.models import runs
from tradex.models.base import AnyRow
from tradex.models.job_tables import barriers, steps
from tradex.models.job_tables import runs as runs_table
from tradex.models.states import BarrierState, StepState
from tradex.sharding.routes import Queue

StepKind = Literal["ingest", "chunks", "reports", "metrics"]
CLOSED = (BarrierState.FORWARDED, BarrierState.FAILED)

_OF_JOB = (
    select(*barriers.c["id", "status", "after", "chunks_sent", "chunks_done", "error"])
    .where(barriers.c.job_id == bindparam("job"))
    .order_by(barriers.c.position)
)
_OPEN_STEPS = (
    select(*barriers.c["job_id", "id", "stage", "shard", "queue"], steps.c.id)
    .join_from(steps, barriers)
    .where(barriers.c.status == BarrierState.OPEN)
    .order_by(barriers.c.position)
)
_WAITING_STEPS = _OPEN_STEPS.where(steps.c.barrier_id.in_(bindparam("opened")), steps.c.status == StepState.WAITING)


def _new_id() -> str:
    return os.urandom(12).hex()


class Step(Struct, frozen=True):
    kind: StepKind
    payload: Mapping[str, Any] | None
    chunks: int = 1
    run_ids: tuple[str, ...] = ()
    id: str = field(default_factory=_new_id)


class Barrier(Struct, frozen=True):
    queue: Queue
    table: str
    steps: Sequence[Step]
    after: Sequence["Barrier"] = ()
    id: str = field(default_factory=_new_id)


class Batch(Struct, frozen=True):
    """Steps of one barrier, for a runner to send."""

    job_id: str
    barrier_id: str
    stage: str
    shard: int
    queue: str
    step_ids: tuple[str, ...]


def insert(db: Connection, job_id: str, client_id: str, wave: int, planned: Sequence[Barrier]) -> None:
    """Each barrier must come after those that it waits for."""
    if not planned:
        return
    rows = [
        {
            "id": barrier.id,
            "job_id": job_id,
            "position": (wave << 20) + place,
            "stage": barrier.queue.stage,
            "client_id": client_id,
            "table_name": barrier.table,
            "shard": barrier.queue.shard,
            "queue": barrier.queue.name,
            "after": [other.id for other in barrier.after],
            "status": BarrierState.WAITING,
            "chunks_sent": sum(step.chunks for step in barrier.steps),
        }
        for place, barrier in enumerate(planned)
    ]
    db.execute(barriers.insert(), rows)
    common = {"job_id": job_id, "status": StepState.WAITING}
    rows = [
        {
            **common,
            "id": step.id,
            "barrier_id": barrier.id,
            "kind": step.kind,
            "payload": step.payload,
            "chunks": step.chunks,
        }
        for barrier in planned
        for step in barrier.steps
    ]
    if rows:
        db.execute(steps.insert(), rows)


def forward(db: Connection, job_id: str) -> tuple[list[Batch], bool]:
    """Close and open what can be. Gives the steps to send, and whether any barrier is still unclosed."""
    rows = db.execute(_OF_JOB, {"job": job_id}).all()
    status = {row.id: row.status for row in rows}
    errors = {row.id: row.error for row in rows}
    opened = []
    for row in rows:
        if row.status == BarrierState.WAITING and all(status[other] in CLOSED for other in row.after):
            if cause := next(filter(None, (errors[other] for other in row.after)), None):
                status[row.id], errors[row.id] = BarrierState.FAILED, cause
                _skip(db, row.id, cause)
                continue
            status[row.id] = BarrierState.OPEN
            opened.append(row.id)
        if status[row.id] == BarrierState.OPEN and row.chunks_done == row.chunks_sent:
            status[row.id] = BarrierState.FAILED if row.error else BarrierState.FORWARDED
    # The ledger's writers take turns, which makes this a compare-and-set: a second monitor finds nothing to do.
    changes = {
        row.id: {
            "status": status[row.id],
            "error": errors[row.id],
            "closed_at": utc_now() if status[row.id] in CLOSED else None,
        }
        for row in rows
        if status[row.id] != row.status
    }
    runs.update_each(db, barriers, changes)
    batches = _send(db, db.execute(_WAITING_STEPS, {"opened": opened}).all()) if opened else []
    return batches, any(state not in CLOSED for state in status.values())


def release(db: Connection, which: ColumnElement[bool]) -> list[Batch]:
    """Mark steps of open barriers as sent. If they then are not, the reconciler sends them."""
    return _send(db, db.execute(_OPEN_STEPS.where(which)).all())


def _send(db: Connection, chosen: Sequence[AnyRow]) -> list[Batch]:
    grouped = defaultdict(list)
    for *barrier, step_id in chosen:
        grouped[tuple(barrier)].append(step_id)
    sent = {"status": StepState.SENT, "sent_at": utc_now()}
    runs.update_each(db, steps, {step_id: sent for ids in grouped.values() for step_id in ids})
    return [
        Batch(job, barrier, stage, shard, queue, tuple(ids))
        for (job, barrier, stage, shard, queue), ids in grouped.items()
    ]


def _skip(db: Connection, barrier_id: str, cause: str) -> None:
    own = steps.c.barrier_id == barrier_id
    runs.fail(db, runs_table.c.step_id.in_(select(steps.c.id).where(own)), cause)
    db.execute(steps.update().where(own).values(status=StepState.SKIPPED, payload=None))
