"""Events on their way out of the ledger, and in from other systems."""

import logging
from collections.abc import Mapping
from typing import Any

from tradex.backend import Backend
from tradex.jobs.request import latest_definition
from tradex.models import event_log, outbox
from tradex.models.ledger import Ledger
from tradex.tasks.broker import Broker

log = logging.getLogger(__name__)

_CLIENT_ID = "events"
_AT_A_TIME = 100


def are_waiting(ledger: Ledger) -> bool:
    with ledger.read() as db:
        return bool(outbox.oldest(db, 1))


def relay(ledger: Ledger, broker: Broker) -> None:
    """Publish the outbox, each event at least once. A name's lock keeps the events about it in order."""
    while are_waiting(ledger):
        with ledger.relay_lock() as is_ours:
            # Whoever has the lock looks for more events after letting it go.
            if not is_ours:
                return
            with ledger.read() as db:
                rows = outbox.oldest(db, _AT_A_TIME)
            broker.publish([(row.name, row.payload) for row in rows])
            with ledger.write(names=()) as db:
                outbox.remove(db, [row.id for row in rows])


def take(backend: Backend, event: Mapping[str, Any]) -> str | None:
    """Record the job that a parsed projection_update calls for, if any dataset is there to take it."""
    from tradex.jobs.orders import Orders

    definition = latest_definition(backend.ledger)
    if definition and event["dataset_id"] in definition.datasets:
        return Orders(backend, definition, None, _CLIENT_ID).notify(event)
    with backend.ledger.write(names=[event["dataset_id"]]) as db:
        event_log.add(db, event)
    log.warning("event kept for the first run of a project file that has the dataset %s", event["dataset_id"])
    return None
