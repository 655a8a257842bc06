"""The app with its tasks and its hooks, as a worker, beat and Flower load it."""

import gc
import logging
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

from celery import signals
from celery.utils.text import str_to_list

from tradex.config.definition import Definition
from tradex.config.settings import require_cluster
from tradex.errors import ConfigError, TradexError
from tradex.readers.formats.registry import FORMATS
from tradex.tasks import beat, consumers, topology, work  # noqa: F401 (importing work registers the tasks)
from tradex.tasks.app import app, process_backend, process_settings
from tradex.tasks.broker import broker_for
from tradex.tasks.logs import start_logging
from tradex.tasks.selection import Duties

__all__ = ["app"]

# Loaded once before the pool forks, so that its children share them.
_ENGINE = (
    "psycopg2.extras",
    "sqlalchemy.dialects.postgresql",
    "tradex.tasks.chords",
    "tradex.silver.step",
    "tradex.silver.commit",
    "tradex.silver.parse_step",
    "tradex.silver.tables.builder",
    "tradex.silver.tables.loads.ruled",
    "tradex.gold.steps",
    "tradex.gold.reports.stages",
    "tradex.gold.metrics.batches",
    "tradex.jobs.orders",
)

app.steps["consumer"].update((consumers.LedgerWatch, consumers.InboundEvents))
app.add_defaults({"beat_schedule": beat.BEAT_SCHEDULE})
# Flower's own command offers no hook, and reads its options right after it has loaded this module.
if "flower" in sys.argv:
    import_module("tradex.tasks.flower").install()


def serve_flower(address: str, port: int) -> None:
    from tradex.tasks import flower

    require_cluster(process_settings())
    flower.install()
    start_logging()
    app.start(["flower", f"--address={address}", f"--port={port}", "--logging=none"])


@signals.setup_logging.connect
def _log_as_json(loglevel: int | None = None, logfile: str | None = None, **_: Any) -> None:
    start_logging(min(loglevel or logging.INFO, logging.INFO), logfile)


@signals.celeryd_init.connect
def _prepare_worker(options: dict[str, Any], **_: Any) -> None:
    try:
        require_cluster(process_settings())
        if not options.get("queues"):
            selection = app.conf.tradex_selection = options.get("selection") or Duties.of()
            app.conf.tradex_excluded = str_to_list(options.get("exclude_queues")) or ()
            app.amqp.queues.deselect([queue.name for queue in topology.SHARED if not selection.serves(queue)])
    except ConfigError as error:
        # Celery would only log an exception, and go on to a broker of its own choice.
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    start_logging()
    for module in _ENGINE:
        import_module(module)
    # These two are otherwise loaded on first use, in each child.
    list(FORMATS.values())
    Definition.model_rebuild()
    gc.freeze()


@signals.worker_process_init.connect
def _connect_child(**_: Any) -> None:
    """So that no job waits for it. A server that is down is left for the first step to meet."""
    with suppress(TradexError):
        broker_for(process_backend().settings).declare()
