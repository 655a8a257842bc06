"""What a worker's main process consumes: new queues, and inbound events. It starts no thread, since it forks."""

import logging
import time
from typing import Any

from celery import bootsteps
from kombu import Consumer, Message

from tradex.errors import ConfigError, TradexError, TransientError, suggest
from tradex.jobs.reconciler import RECONCILES_PER_LEASE, cluster_jobs
from tradex.models import definitions, identity
from tradex.sharding import routes
from tradex.sources.external import parse_event
from tradex.tasks import events, topology
from tradex.tasks.app import RECONCILE, TAKE_EVENT, process_backend, process_settings
from tradex.tasks.broker import APP_ID, broker_for
from tradex.tasks.selection import Duties

log = logging.getLogger(__name__)

_WATCH_SECONDS = 0.5


def _is_monitor(consumer: Any) -> bool:
    return routes.MONITOR.name in consumer.app.amqp.queues.consume_from


def _serve(consumer: Any, names: list[str], is_starting: bool) -> None:
    if not names:
        return
    # Once selected, a queue is also served after each new connection.
    for queue in [consumer.app.amqp.queues.select_add(topology.task_queue(name)) for name in names]:
        consumer.task_consumer.add_queue(queue)
    if not is_starting:
        consumer.task_consumer.consume()
    log.info("serving %s", ", ".join(names))


class LedgerWatch(bootsteps.StartStopStep):
    """Takes on the queues of each new project file. A monitor also asks for the reconciler while there is work."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, consumer: Any, **options: Any) -> None:
        super().__init__(consumer, **options)
        self._selection: Duties | None = consumer.app.conf.get("tradex_selection")
        self._seen: set[str] = {*consumer.app.conf.get("tradex_excluded", ()), *(q.name for q in topology.SHARED)}
        self._timer: Any = None
        self._next_reconcile = 0.0
        self._trouble: str | None = None
        self._presence: tuple[str, Consumer] | None = None

    def start(self, consumer: Any) -> None:
        topology.INBOUND.declare(channel=consumer.connection.default_channel)
        self._presence = None
        self._look(consumer, is_starting=True)
        self._timer = consumer.timer.call_repeatedly(_WATCH_SECONDS, self._look, (consumer,))

    def stop(self, consumer: Any) -> None:
        if self._timer:
            self._timer.cancel()

    shutdown = stop

    def _look(self, consumer: Any, is_starting: bool = False) -> None:
        try:
            ledger = process_backend().ledger
            try:
                self._show_presence(consumer, identity.get(ledger).ledger_id)
                names = self._new_queues(self._selection) if self._selection else []
                _serve(consumer, names, is_starting)
                if _is_monitor(consumer):
                    self._ask_for_reconciler()
            finally:
                # An SQLite connection must not be open when the pool forks.
                if ledger.is_sqlite:
                    ledger.close()
            self._trouble = None
        except TradexError as error:
            if self._trouble != str(error):
                log.warning("%s", error)
            self._trouble = str(error)

    def _show_presence(self, consumer: Any, ledger_id: str) -> None:
        """Let submitters count the workers of each ledger."""
        if self._presence and self._presence[0] == ledger_id:
            return
        if self._presence:
            self._presence[1].cancel()
        queues = [topology.presence_queue(ledger_id), topology.presence_queue()]
        self._presence = ledger_id, Consumer(consumer.connection.default_channel, queues, no_ack=True)
        self._presence[1].consume()

    def _new_queues(self, selection: Duties) -> list[str]:
        with process_backend().ledger.read() as db:
            known = definitions.known_queues(db)
        new = [queue for queue in dict.fromkeys([*known, *selection.own_queues]) if queue.name not in self._seen]
        self._seen.update(queue.name for queue in new)
        if known and new and selection.stages:
            stages = {queue.stage for queue in known}
            for stage in sorted(selection.stages - stages):
                log.warning('No project file has the stage "%s" yet.%s', stage, suggest(stage, stages))
        return [queue.name for queue in new if selection.serves(queue)]

    def _ask_for_reconciler(self) -> None:
        if time.monotonic() < self._next_reconcile:
            return
        backend = process_backend()
        interval = backend.settings.lease_seconds / RECONCILES_PER_LEASE
        self._next_reconcile = time.monotonic() + interval
        if cluster_jobs(backend) or events.are_waiting(backend.ledger):
            broker_for(backend.settings).ask_monitor(RECONCILE, expires=interval)


class InboundEvents(bootsteps.ConsumerStep):
    """Turns the plain JSON events of other systems into tasks."""

    def get_consumers(self, channel: Any) -> list[Consumer]:
        return [Consumer(channel, [topology.INBOUND], on_message=_receive, prefetch_count=16)]

    def start(self, consumer: Any) -> None:
        if _is_monitor(consumer):
            super().start(consumer)


def _receive(message: Message) -> None:
    try:
        if message.properties.get("app_id") == APP_ID:
            log.debug("event dropped: it is our own")
        else:
            broker_for(process_settings()).ask_monitor(TAKE_EVENT, parse_event(message.body))
    except ConfigError as error:
        log.warning("event dropped: %s", error)
    except TransientError as error:
        log.warning("event put back: %s", error)
        message.requeue()
        return
    message.ack()
