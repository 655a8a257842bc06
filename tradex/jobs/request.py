"""What a job was asked to do, and the definition that it does it by."""

from contextlib import nullcontext
from datetime import datetime
from functools import lru_cache

from tradex.clock import TOLERANCE, utc_now
from tradex.config.definition import Definition
from tradex.models import definitions
from tradex.models.ledger import Ledger, Transaction
from tradex.sharding.routes import queues_of
from tradex.store.records import Record, hash_bytes


class JobRequest(Record, frozen=True, kw_only=True):
    # The results to bring up to date, with their inputs. None: all of them.
    targets: tuple[str, ...] | None = None
    # Also all that reads the targets.
    downstream: bool = False
    # Results to compute whether due or not, each with its backfill's range.
    redo: dict[str, tuple[int, int]] | None = None


def store_definition(db: Transaction, definition: Definition) -> str:
    body = definition.to_json()
    digest = hash_bytes(body.encode())
    definitions.use(db, digest, body, queues_of(definition))
    return digest


@lru_cache(maxsize=8)
def _loaded(ledger: Ledger, digest: str) -> list[Definition]:
    """The place to keep one, which is empty until it has been read."""
    return []


def load_definition(ledger: Ledger, digest: str, db: Transaction | None = None) -> Definition:
    """Within a transaction give `db`: behind a pooler, workers that each wait for a second connection get none."""
    if not (kept := _loaded(ledger, digest)):
        with nullcontext(db) if db else ledger.read() as reading:
            kept.append(Definition.from_json(definitions.body(reading, digest)))
    return kept[0]


def successor(ledger: Ledger, definition: Definition, written_at: datetime) -> Definition | None:
    """The definition that someone has submitted in place of this one, since this one's file was written."""
    own = hash_bytes(definition.to_json().encode())
    with ledger.read() as db:
        latest = definitions.latest_hash(db)
        if latest in (None, own) or not definitions.last_used(db, own):
            return None
        used_at = definitions.last_used(db, latest or "")
    # A time that has yet to come says nothing of which was first.
    return load_definition(ledger, latest) if used_at and written_at < used_at < utc_now() + TOLERANCE else None


def latest_definition(ledger: Ledger) -> Definition | None:
    """The one that was last submitted, for a process that has no project folder."""
    with ledger.read() as db:
        digest = definitions.latest_hash(db)
    return load_definition(ledger, digest) if digest else None
