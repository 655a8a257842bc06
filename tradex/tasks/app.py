"""The Celery app. Importing it reads no setting and opens no connection."""

import os
import ssl
from collections.abc import Callable
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any
from urllib.parse import urlsplit

from celery import Celery

from tradex.backend import Backend
from tradex.config.settings import Settings, require_cluster
from tradex.sharding import routes
from tradex.tasks import topology

CLOSE_BARRIER = "tradex.close_barrier"
# The task for each kind of step, and for the chunks of each kind of queue. A step's row says what it is to do.
STEP_TASKS = {
    "ingest": "tradex.ingest",
    "parse": "tradex.parse",
    "projection": "tradex.projection",
    "filter": "tradex.filter",
    "agg": "tradex.aggregator",
    "reports": "tradex.report",
    "metrics": "tradex.metric",
    "export": "tradex.export",
}
# The one name that earlier releases sent every step under.
RUN_STEP = "tradex.run_step"
RECONCILE, TAKE_EVENT = "tradex.reconcile", "tradex.take_event"

_CONFIGURATION = {
    "accept_content": ["json"],
    "result_accept_content": ["json"],
    "task_serializer": "json",
    "result_serializer": "json",
    "event_serializer": "json",
    "task_create_missing_queues": False,
    "task_default_queue": routes.MONITOR.name,
    "task_default_exchange": topology.WORK.name,
    "task_default_priority": topology.TOP_PRIORITY,
    # A step is acknowledged as it starts. From then on its lease answers for it, however long it takes.
    "task_acks_late": False,
    "worker_prefetch_multiplier": 1,
    "worker_enable_prefetch_count_reduction": False,
    "worker_cancel_long_running_tasks_on_connection_loss": False,
    # A message that waits behind long steps can outlast RabbitMQ's consumer_timeout, which closes the channel.
    "broker_channel_error_retry": True,
    "broker_connection_retry_on_startup": True,
    "broker_connection_max_retries": None,
    "broker_connection_timeout": 10,
    # Senders give up soon: the reconciler sends again whatever did not arrive.
    "task_publish_retry_policy": {"max_retries": 1, "interval_start": 0},
    "task_ignore_result": True,
    "result_expires": 6 * 3600,
    "result_backend_thread_safe": True,
    "result_backend_transport_options": {"retry_policy": {"max_retries": 1, "interval_start": 0}},
    "redis_socket_timeout": 3,
    "redis_socket_connect_timeout": 3,
    "worker_send_task_events": True,
    "worker_proc_alive_timeout": 60,
}


class App(Celery):
    """A Celery app that takes its servers from TradeX's settings, and ignores the CELERY_ variables."""

    def __init__(self, read_settings: Callable[[], Settings]) -> None:
        super().__init__("tradex", set_as_current=False, fixups=[])
        self._read_settings = read_settings
        self.add_defaults(self._configuration)
        self.loader.override_backends = dict.fromkeys(("redis", "rediss"), "tradex.tasks.chords:ChordCounter")
        self.amqp.queues_cls = topology.TaskQueues

    def _configuration(self) -> dict[str, Any]:
        settings = self._read_settings()
        self.backend_cls = settings.result_backend
        is_redis_tls = (settings.result_backend or "").startswith("rediss://")
        other_nodes = (settings.broker_url or "").count(";")
        return {
            **_CONFIGURATION,
            # Celery refuses a rediss:// URL that does not say whether to check. One that says so overrides this.
            "redis_backend_use_ssl": {"ssl_cert_reqs": ssl.CERT_REQUIRED} if is_redis_tls else None,
            "broker_url": settings.broker_url,
            # One try for each node of a list.
            "broker_transport_options": {"confirm_publish": True, "max_retries": other_nodes},
            "result_backend": settings.result_backend,
            "task_queues": [topology.task_queue(queue.name) for queue in topology.SHARED],
        }

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        address = url or require_cluster(self._read_settings()).broker_url or ""
        if not address.startswith("amqps://"):
            return super().connection_for_write(address, **options)
        # Without a host name, py-amqp neither sends it nor checks the certificate against it.
        named = {"server_hostname": urlsplit(address.partition(";")[0]).hostname}
        # The argument is kept for the next node of a list, but `?ssl=1` in the URL would override it for this one.
        connection = super().connection_for_write(address, **{**options, "ssl": named})
        connection.ssl = named
        return connection

    connection_for_read = connection = connection_for_write

    def __reduce__(self) -> tuple[Any, ...]:
        """A pool that is spawned, as on macOS, loads the worker's app anew."""
        return resolve_name, ("tradex.tasks.celery:app",)


def process_settings() -> Settings:
    return Settings.from_environment(Path.cwd())


@cache
def process_backend() -> Backend:
    """The ledger and store of a worker's or beat's process, opened on first use."""
    return Backend.open(require_cluster(process_settings()))


os.register_at_fork(after_in_child=process_backend.cache_clear)

app = App(process_settings)
