"""What a job was asked to do, and the definition that it does it by."""

from functools import lru_cache

from msgspec.structs import asdict
from sqlalchemy import Connection, select

from tradex.clock import utc_now
from tradex.config.definition import Definition
from tradex.models.base import insert_new, upsert
from tradex.models.job_tables import definitions, queues
from tradex.models.ledger import Ledger
from tradex.sharding.routes import queues_of
from tradex.store.records import Record, hash_bytes


class JobRequest(Record, frozen=True, kw_only=True):
    # The results to bring up to date, with their inputs. None: all of them.
    targets: tuple[str, ...] | None = None
    # Also all that reads the targets.
    downstream: bool = False
    # Results to compute whether due or not, each with its backfill's range.
    redo: dict[str, tuple[int, int]] | None = None


def store_definition(db: Connection, definition: Definition) -> str:
    body = definition.to_json()
    digest = hash_bytes(body.encode())
    if not db.execute(definitions.update().where(definitions.c.hash == digest).values(used_at=utc_now())).rowcount:
        upsert(db, definitions, [{"hash": digest, "body": body, "used_at": utc_now()}])
        insert_new(db, queues, [asdict(queue) for queue in queues_of(definition)])
    return digest


@lru_cache(maxsize=8)
def load_definition(ledger: Ledger, digest: str) -> Definition:
    with ledger.read() as db:
        return Definition.from_json(
            db.execute(select(definitions.c.body).where(definitions.c.hash == digest)).scalar_one()
        )


def latest_hash(db: Connection) -> str | None:
    return db.scalar(select(definitions.c.hash).order_by(definitions.c.used_at.desc()).limit(1))


def latest_definition(ledger: Ledger) -> Definition | None:
    """The one that was last submitted, for a process that has no project folder."""
    with ledger.read() as db:
        digest = latest_hash(db)
    return load_definition(ledger, digest) if digest else None
