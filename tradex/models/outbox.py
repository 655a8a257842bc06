"""The outbox: events are committed with what they announce, and kept until the broker has them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection

from tradex.models.statements import fetch, select_as
from tradex.models.tables.state import outbox

# An execution option. Without a broker nobody would ever empty the table.
ENABLED = "tradex_outbox"


class OutboxRow(Struct, frozen=True):
    id: int
    name: str
    payload: dict[str, Any]


def add(db: Connection, name: str, payloads: Iterable[Mapping[str, Any]]) -> None:
    if db.get_execution_options().get(ENABLED) and (rows := [{"name": name, "payload": p} for p in payloads]):
        db.execute(outbox.insert(), rows)


def oldest(db: Connection, limit: int) -> list[OutboxRow]:
    return fetch(db, OutboxRow, select_as(OutboxRow, outbox).order_by(outbox.c.id).limit(limit))


def remove(db: Connection, ids: Sequence[int]) -> None:
    db.execute(outbox.delete().where(outbox.c.id.in_(ids)))
