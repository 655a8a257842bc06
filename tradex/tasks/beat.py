"""For plain `celery beat`: it sends a tick, and a monitor does the round that `tradex beat` would."""

from functools import cache

from tradex.backend import Backend
from tradex.beat.rounds import Beat
from tradex.sharding import routes
from tradex.tasks.app import app, process_backend
from tradex.tasks.runner import CeleryRunner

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
