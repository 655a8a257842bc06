"""For plain `celery beat`: it sends ticks, at which a monitor does a round. Local files it must look at itself."""

import logging
import threading
import time
from functools import cache
from pathlib import Path
from typing import Any

from celery import signals

from tradex.backend import Backend
from tradex.beat.rounds import Beat, warn_of_local_files
from tradex.config.definition import PROJECT_FILE
from tradex.failures import explain
from tradex.jobs.request import latest_definition
from tradex.sharding import routes
from tradex.tasks.app import app, process_backend
from tradex.tasks.runner import CeleryRunner

log = logging.getLogger(__name__)

TICK = "tradex.tick"
_EVERY_SECONDS = 5

# A tick that has waited is worth nothing once the next is sent.
BEAT_SCHEDULE = {
    TICK: {
        "task": TICK,
        "schedule": _EVERY_SECONDS,
        "options": {"queue": routes.MONITOR.name, "expires": 2 * _EVERY_SECONDS},
    }
}


@cache
def _beat(backend: Backend) -> Beat:
    return Beat(backend, None, CeleryRunner(backend))


@app.task(name=TICK, shared=False)
def tick() -> None:
    _beat(process_backend()).round()


@signals.beat_init.connect
def _start_watching(**_: Any) -> None:
    threading.Thread(target=_watch, args=(Path.cwd(),), name="tradex-beat", daemon=True).start()


def _watch(folder: Path) -> None:
    """In a project's folder, be `tradex beat`. Anywhere else, say what the monitor's rounds cannot do."""
    told: object = "nothing"
    while True:
        try:
            backend = process_backend()
            if (folder / PROJECT_FILE).exists():
                Beat(backend, folder, CeleryRunner(backend)).run(threading.Event())
            if (definition := latest_definition(backend.ledger)) != told:
                if definition:
                    warn_of_local_files(definition)
                else:
                    log.warning(
                        "%s has no %s, and no project has been run, so nothing is scheduled.", folder, PROJECT_FILE
                    )
            told = definition
        except Exception as raw:
            if (trouble := str(explain(raw))) != told:
                log.warning("No dataset of local files is run on its schedule until this is mended: %s", trouble)
            told = trouble
        time.sleep(_EVERY_SECONDS)
