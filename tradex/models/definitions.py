"""The project files that jobs were submitted with, by hash, and the queues that they call for."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, func, select

from tradex.clock import TOLERANCE, later_than, utc_now
from tradex.models.statements import fetch, insert_new, select_as
from tradex.models.tables.jobs import definitions, queues

_LATEST_FIRST = select(definitions.c.hash).order_by(definitions.c.used_at.desc())


class Queue(Struct, frozen=True):
    name: str
    kind: Literal["filter", "agg", "shared"]
    stage: str
    # From 1. A stage that is not sharded has 0.
    shard: int = 0


def use(db: Connection, digest: str, body: str, needed: Iterable[Queue]) -> None:
    """Make this the latest definition, storing it if it is new."""
    now = utc_now()
    # The one before may have been used on a clock that was ahead. A time far ahead must not be handed on.
    db.execute(definitions.update().where(definitions.c.used_at > now + TOLERANCE).values(used_at=now))
    now = later_than(db.scalar(select(func.max(definitions.c.used_at)).where(definitions.c.hash != digest)), now)
    if not db.execute(definitions.update().where(definitions.c.hash == digest).values(used_at=now)).rowcount:
        insert_new(db, definitions, [{"hash": digest, "body": body, "used_at": now}])
        # In one order, so that two new definitions cannot wait for each other.
        insert_new(db, queues, [asdict(queue) for queue in sorted(needed, key=lambda queue: queue.name)])


def body(db: Connection, digest: str) -> str:
    return str(db.execute(select(definitions.c.body).where(definitions.c.hash == digest)).scalar_one())


def hashes(db: Connection) -> list[str]:
    """The most recently used first."""
    return list(db.scalars(_LATEST_FIRST))


def latest_hash(db: Connection) -> str | None:
    return db.scalar(_LATEST_FIRST.limit(1))


def last_used(db: Connection, digest: str) -> datetime | None:
    return db.scalar(select(definitions.c.used_at).where(definitions.c.hash == digest))


def known_queues(db: Connection) -> list[Queue]:
    return fetch(db, Queue, select_as(Queue, queues))
