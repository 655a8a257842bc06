"""The events that other systems have sent, each kept until its dataset has taken it in."""

from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import Connection, select

from tradex.clock import utc_now
from tradex.models.statements import insert_new
from tradex.models.tables.control import event_log

REJECTED = "rejected"


def key_of(event: Mapping[str, Any]) -> str:
    return f"{event['dataset_id']}:{event['version_manifest_path']}"


def add(db: Connection, event: Mapping[str, Any]) -> None:
    """Keep an event. One that is known already stays as it is."""
    insert_new(db, event_log, [{"event_key": key_of(event), "event_type": event["event"], "event_payload": event}])


def add_rejected(db: Connection, key: str, payload: Mapping[str, str]) -> None:
    """Keep a message that is no event, for a person to look at."""
    row = {"event_key": key, "event_type": REJECTED, "event_payload": payload, "processed_at": utc_now()}
    insert_new(db, event_log, [row])


def pending(db: Connection, name: str) -> list[dict[str, Any]]:
    """The events that a dataset has yet to take in, oldest first."""
    waiting = select(event_log.c.event_payload).where(event_log.c.processed_at.is_(None))
    return [event for event in db.scalars(waiting.order_by(event_log.c.created_at)) if event["dataset_id"] == name]


def mark_processed(db: Connection, events: Iterable[Mapping[str, Any]], run_id: str | None) -> None:
    """Note the run that took the events in. A ledger that has lost them gets them back."""
    for event in events:
        add(db, event)
        chosen = event_log.update().where(event_log.c.event_key == key_of(event))
        db.execute(chosen.values(processed_at=utc_now(), run_id=run_id))
