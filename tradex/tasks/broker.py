"""Talking to RabbitMQ: steps as chords, events, and the state of the queues."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from amqp.exceptions import AMQPError, MessageNacked
from celery import Signature, chord
from kombu import Producer
from kombu.exceptions import KombuError
from msgspec.structs import replace

from tradex.config.settings import Settings, mask_passwords, require_cluster
from tradex.errors import TransientError
from tradex.sharding import routes
from tradex.sharding.barriers import StepGroup
from tradex.tasks import topology
from tradex.tasks.app import CLOSE_BARRIER, STEP_TASKS, App

Answer = TypeVar("Answer")

# Marks the events that we publish, since some come back to our own inbound queue.
APP_ID = "tradex"
_FAULTS = (OSError, AMQPError, MessageNacked, KombuError)
# A broker that is short of disk or memory keeps publishers waiting, and never says no.
_PATIENCE = {"timeout": 10, "confirm_timeout": 10}


class Depth(NamedTuple):
    messages: int
    consumers: int


def priority(place: int) -> int:
    """The priority of a job's nth step on a queue. Its first steps overtake the tail of a large job."""
    return topology.TOP_PRIORITY - (place >= 4) - (place >= 32)


class Broker:
    """A connection to RabbitMQ for any thread. Each method raises a TransientError if the broker fails."""

    def __init__(self, settings: Settings) -> None:
        self._url = require_cluster(settings).broker_url or ""
        self.place = self._url.rpartition("@")[2].rpartition("://")[2].partition("?")[0]
        self._app = App(lambda: settings)
        # Celery makes these on first use, and not under a lock.
        _ = self._app.tasks, self._app.amqp.queues, self._app.backend, self._app.producer_pool

    def declare(self) -> None:
        """Declare the queues that must exist before anything is sent: a message for a missing queue vanishes."""

        def work(channel: Any) -> None:
            topology.INBOUND.declare(channel=channel)
            topology.task_queue(routes.MONITOR.name).declare(channel=channel)

        self._on_channel(work)

    def depths(self, names: Iterable[str]) -> dict[str, Depth]:
        """Each queue's messages and consumers. Asking brings back a queue that was deleted."""
        queues = [topology.task_queue(name) for name in names]
        return self._on_channel(lambda channel: {q.name: Depth(*q(channel).queue_declare()[1:]) for q in queues})

    def foreign_workers(self, ledger_id: str) -> int:
        """How many workers on this virtual host go by another ledger."""

        def count(channel: Any) -> int:
            everyone, own = (topology.presence_queue(one)(channel).queue_declare()[2] for one in (None, ledger_id))
            return everyone - own

        return self._on_channel(count)

    def send(self, groups: Sequence[StepGroup]) -> None:
        places: Counter[tuple[str, str]] = Counter()
        for group in map(self._served, groups):
            first = places[group.job_id, group.queue]
            places[group.job_id, group.queue] += len(group.step_ids)
            header = [self._step(group, step_id, place) for place, step_id in enumerate(group.step_ids, first)]
            with self._translated():
                chord(header, self._barrier(group), app=self._app).apply_async()

    def _served(self, group: StepGroup) -> StepGroup:
        """A load needs no worker on every shard: any that serves ingest can parse for one that has none."""
        if routes.is_parse(group.queue) and not self.depths([group.queue])[group.queue].consumers:
            return replace(group, queue=routes.INGEST.name)
        return group

    def _step(self, group: StepGroup, step_id: str, place: int) -> Signature:
        task = STEP_TASKS[routes.kind_of(group.queue) if group.kind == "chunks" else group.kind]
        return self._signature(task, step_id, group).set(queue=group.queue, priority=priority(place))

    def _barrier(self, group: StepGroup) -> Signature:
        return self._signature(CLOSE_BARRIER, group.job_id, group).set(
            exchange=topology.COORDINATION.name,
            routing_key=routes.barrier_route(group.stage, group.shard),
            priority=topology.TOP_PRIORITY,
        )

    def _signature(self, task: str, argument: str, group: StepGroup) -> Signature:
        # Flower shows the shadow as the task's name, and the repr as its arguments.
        stage = f".{group.stage}" if group.kind == "chunks" or task == CLOSE_BARRIER else ""
        shard = f".shard.{group.shard}" if group.shard else ""
        shown = {"shadow": f"{task}{stage}{shard}", "kwargsrepr": json.dumps({"job": group.job_id})}
        return Signature(task, (argument,), app=self._app, immutable=True, **shown, **_PATIENCE)

    def ask_monitor(self, task: str, *arguments: Any, expires: float | None = None) -> None:
        options = {"expiration": expires, "priority": topology.TOP_PRIORITY, **_PATIENCE}
        with self._translated():
            self._app.send_task(task, arguments, queue=routes.MONITOR.name, **options)

    def offer_parsing(self, step_id: str, queue: str) -> None:
        """Send a parse step to a second queue, behind all else there. Whoever claims it first runs it."""
        with self._translated():
            self._app.send_task(STEP_TASKS["parse"], (step_id,), queue=queue, priority=0, **_PATIENCE)

    def publish(self, events: Sequence[tuple[str, Mapping[str, Any]]]) -> None:
        def work(channel: Any) -> None:
            producer = Producer(channel, topology.EVENTS, serializer="json")
            for name, payload in events:
                producer.publish(payload, routing_key=name, app_id=APP_ID, **_PATIENCE)

        self._on_channel(work)

    def _on_channel(self, work: Callable[[Any], Answer]) -> Answer:
        with self._translated(), self._app.pool.acquire(block=True) as connection:

            def attempt() -> Answer:
                try:
                    return work(connection.default_channel)
                except BaseException:
                    connection.collect()
                    raise

            try:
                return attempt()
            except _FAULTS:
                # The pool's connection may have died since it was last used.
                return attempt()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except _FAULTS as error:
            cause = mask_passwords(str(error)).rstrip(".") or type(error).__name__
            raise TransientError(f"The broker at {self.place} cannot be reached: {cause}.") from None


@lru_cache(maxsize=16)
def broker_for(settings: Settings) -> Broker:
    """The one broker of this process, so that its jobs share connections."""
    return Broker(settings)


os.register_at_fork(after_in_child=broker_for.cache_clear)
