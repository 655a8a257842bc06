"""The rows of barriers. `tradex.sharding.barriers` decides when one opens or closes."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, bindparam

from tradex.clock import utc_now
from tradex.models.statements import fetch, select_as
from tradex.models.states import CLOSED, BarrierState
from tradex.models.tables.jobs import barriers


class BarrierRow(Struct, frozen=True):
    id: str
    job_id: str
    position: int
    stage: str
    client_id: str
    table_name: str
    shard: int
    queue: str
    after: list[str]
    chunks_sent: int
    chunks_done: int = 0
    status: str = BarrierState.WAITING
    error: str | None = None


_OF_JOB = select_as(BarrierRow, barriers).where(barriers.c.job_id == bindparam("job")).order_by(barriers.c.position)
_UPDATE = barriers.update().where(barriers.c.id == bindparam("barrier"))
_UPDATE_IF_UNMOVED = _UPDATE.where(barriers.c.status == bindparam("seen"))
_COUNT_CHUNKS = _UPDATE.values(chunks_done=barriers.c.chunks_done + bindparam("chunks")).returning(
    barriers.c.chunks_done == barriers.c.chunks_sent
)


def create(db: Connection, new: Sequence[BarrierRow]) -> None:
    if new:
        db.execute(barriers.insert(), [asdict(barrier) for barrier in new])


def of_job(db: Connection, job_id: str) -> list[BarrierRow]:
    """Each comes after those that it waits for."""
    return fetch(db, BarrierRow, _OF_JOB, job=job_id)


def move(db: Connection, changes: Sequence[tuple[BarrierRow, str, str | None]]) -> None:
    """Give each barrier a state and an error, unless it has moved since it was read."""
    rows = [
        {"barrier": row.id, "seen": row.status, "status": state, "error": error}
        | {"closed_at": utc_now() if state in CLOSED else None}
        for row, state, error in changes
    ]
    if rows:
        db.execute(_UPDATE_IF_UNMOVED, rows)


def count_chunks(db: Connection, barrier_id: str, chunks: int, error: str | None) -> bool:
    """Count a step that has ended. True if it was the barrier's last."""
    if error:
        db.execute(_UPDATE, {"barrier": barrier_id, "error": error})
    return bool(db.scalar(_COUNT_CHUNKS, {"barrier": barrier_id, "chunks": chunks}))


def fail_job(db: Connection, job_id: str, reason: str) -> None:
    unclosed = barriers.update().where(barriers.c.job_id == job_id, barriers.c.status.not_in(CLOSED))
    db.execute(unclosed.values(status=BarrierState.FAILED, error=reason, closed_at=utc_now()))
