"""Nodes: the ledger's one row for each dataset, report and metric."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Literal

from msgspec import Struct
from sqlalchemy import Connection

from tradex.clock import utc_now
from tradex.models.statements import fetch, insert_new, select_as, upsert
from tradex.models.states import RunState
from tradex.models.tables.state import nodes


class NodeRow(Struct, frozen=True):
    name: str
    status: str | None
    error: str | None
    waits_for: str | None
    last_run_id: str | None
    last_success_at: datetime | None
    consecutive_failures: int
    settled: str | None
    settled_projection: str | None
    latest_update_id: str | None
    registered: str | None
    scheduled_at: datetime | None
    alerted: str | None


_ALL = select_as(NodeRow, nodes)


def read(db: Connection) -> dict[str, NodeRow]:
    return {node.name: node for node in fetch(db, NodeRow, _ALL)}


def get(db: Connection, name: str) -> NodeRow | None:
    return next(iter(fetch(db, NodeRow, _ALL.where(nodes.c.name == name))), None)


def mark_healthy(db: Connection, names: Collection[str]) -> None:
    healthy = {"status": RunState.SUCCEEDED, "error": None, "waits_for": None, "consecutive_failures": 0}
    upsert(db, nodes, [{"name": name, **healthy, "last_success_at": utc_now()} for name in names])


def mark_waiting(db: Connection, reasons: Mapping[str, str]) -> None:
    upsert(db, nodes, [{"name": name, "waits_for": reason} for name, reason in reasons.items()])


def swap(db: Connection, name: str, column: Literal["scheduled_at", "alerted"], old: object, new: object) -> bool:
    """Set one column of a node. False if it no longer is `old`."""
    insert_new(db, nodes, [{"name": name}])
    unchanged = nodes.update().where(nodes.c.name == name, nodes.c[column].is_not_distinct_from(old))
    return bool(db.execute(unchanged.values({column: new})).rowcount)
