"""Barriers: a stage's shard opens when those before it are forwarded, and closes when its chunks are done."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct, field

from tradex.models import barriers, steps
from tradex.models.barriers import BarrierRow
from tradex.models.definitions import Queue
from tradex.models.ledger import Transaction
from tradex.models.states import CLOSED, BarrierState
from tradex.models.steps import NewStep, SentStep

StepKind = Literal["parse", "ingest", "projection", "chunks", "reports", "metrics", "export"]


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


class StepGroup(Struct, frozen=True):
    """Steps of one barrier, for a runner to send."""

    job_id: str
    barrier_id: str
    stage: str
    shard: int
    queue: str
    # A barrier's steps are all of one kind.
    kind: str
    step_ids: tuple[str, ...]


def insert(db: Transaction, job_id: str, client_id: str, wave: int, planned: Sequence[Barrier]) -> list[StepGroup]:
    """Record a wave's barriers, each after those that it waits for, and give the steps to send."""
    rows = [
        BarrierRow(
            id=barrier.id,
            job_id=job_id,
            position=(wave << 20) + place,
            stage=barrier.queue.stage,
            client_id=client_id,
            table_name=barrier.table,
            shard=barrier.queue.shard,
            queue=barrier.queue.name,
            after=[other.id for other in barrier.after],
            chunks_sent=sum(step.chunks for step in barrier.steps),
        )
        for place, barrier in enumerate(planned)
    ]
    barriers.create(db, rows)
    steps.create(db, [NewStep(s.id, job_id, b.id, s.kind, s.payload, s.chunks) for b in planned for s in b.steps])
    return _forward(db, rows)[0]


def forward(db: Transaction, job_id: str) -> tuple[list[StepGroup], bool]:
    """Close and open what can be. Gives the steps to send, and whether any barrier is still unclosed."""
    return _forward(db, barriers.of_job(db, job_id))


def _forward(db: Transaction, rows: Sequence[BarrierRow]) -> tuple[list[StepGroup], bool]:
    status = {row.id: row.status for row in rows}
    errors = {row.id: row.error for row in rows}
    opened, skipped = [], {}
    for row in rows:
        if row.status == BarrierState.WAITING and all(status[other] in CLOSED for other in row.after):
            if cause := next(filter(None, (errors[other] for other in row.after)), None):
                status[row.id], errors[row.id] = BarrierState.FAILED, cause
                skipped[row.id] = cause
                continue
            status[row.id] = BarrierState.OPEN
            opened.append(row.id)
        if status[row.id] == BarrierState.OPEN and row.chunks_done == row.chunks_sent:
            status[row.id] = BarrierState.FAILED if row.error else BarrierState.FORWARDED
    steps.skip_barriers(db, skipped)
    barriers.move(db, [(row, status[row.id], errors[row.id]) for row in rows if status[row.id] != row.status])
    return grouped(rows, steps.send(db, opened)), any(state not in CLOSED for state in status.values())


def grouped(rows: Sequence[BarrierRow], sent: Mapping[str, Sequence[SentStep]]) -> list[StepGroup]:
    """The steps in `sent`, which has them by barrier, in the order of the barriers."""
    return [
        StepGroup(b.job_id, b.id, b.stage, b.shard, b.queue, own[0].kind, tuple(step.id for step in own))
        for b in rows
        if (own := sent.get(b.id))
    ]
