"""The ledger's own id, and the store that it indexes."""

import uuid

from msgspec import Struct
from sqlalchemy import Connection

from tradex.models.ledger import Ledger
from tradex.models.statements import fetch, insert_new, select_as
from tradex.models.tables.state import identity


class LedgerIdentity(Struct, frozen=True):
    ledger_id: str
    store_id: str | None
    store_url: str | None


_ROW = select_as(LedgerIdentity, identity)


def find(ledger: Ledger) -> LedgerIdentity | None:
    with ledger.read() as db:
        return next(iter(fetch(db, LedgerIdentity, _ROW)), None)


def get(ledger: Ledger) -> LedgerIdentity:
    """Gives the ledger an id if it has none."""
    if known := find(ledger):
        return known
    with ledger.write() as db:
        insert_new(db, identity, [{"id": 1, "ledger_id": uuid.uuid4().hex}])
        return fetch(db, LedgerIdentity, _ROW)[0]


def set_store(db: Connection, store_id: str, store_url: str) -> None:
    db.execute(identity.update().values(store_id=store_id, store_url=store_url))
