"""The exchanges and queues on the broker."""

import re
from collections.abc import Iterable

from celery.app.amqp import Queues
from kombu import Exchange, Queue, binding

from tradex.models import definitions
from tradex.sharding import routes

SHARED = (routes.INGEST, routes.REPORTS, routes.METRICS, routes.MONITOR)
TOP_PRIORITY = 2

WORK = Exchange("tradex.work", "direct")
COORDINATION = Exchange("tradex.coordination", "topic")
EVENTS = Exchange("tradex.events", "topic")
INBOUND = Queue("tradex.events.inbound", EVENTS, "projection_update")

_SHARDED = re.compile(r"to_(filter_.+|agg_.+|sql|parse)_shard_[1-9][0-9]*")


def queue_names(known: Iterable[definitions.Queue]) -> list[str]:
    return sorted({queue.name for queue in (*SHARED, *known)})


def presence_queue(ledger_id: str | None = None) -> Queue:
    """It carries no message. Its consumers are the workers of one ledger, or with no id those of any."""
    return Queue(f"tradex.workers.{ledger_id}" if ledger_id else "tradex.workers", expires=60)


def task_queue(name: str) -> Queue:
    bindings = [binding(COORDINATION, "coordination.barrier.#")] if name == routes.MONITOR.name else []
    queue = Queue(name, queue_arguments={"x-queue-type": "classic", "x-max-priority": TOP_PRIORITY}, bindings=bindings)
    queue.exchange, queue.routing_key = WORK, name
    return queue


class TaskQueues(Queues):
    """A project file may call for any stage and shard, so a sharded queue is known by the form of its name."""

    def __missing__(self, name: str) -> Queue:
        if not _SHARDED.fullmatch(name):
            raise KeyError(name)
        return self.add(task_queue(name))
