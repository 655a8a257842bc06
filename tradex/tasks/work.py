"""The tasks. Each is a few lines around one function that knows nothing of Celery."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from celery import Task
from celery.exceptions import Reject

from tradex.errors import ConfigError, TradexError, TransientError
from tradex.jobs import steps
from tradex.publish.identity import Deployment
from tradex.sources.external import parse_event
from tradex.tasks import events
from tradex.tasks.app import CLOSE_BARRIER, RECONCILE, RUN_STEP, STEP_TASKS, TAKE_EVENT, app, process_backend
from tradex.tasks.runner import CeleryRunner

log = logging.getLogger(__name__)


@contextmanager
def _left_to_the_reconciler(**context: str) -> Iterator[None]:
    try:
        yield
    except (TransientError, ConfigError) as error:
        log.warning("left to the reconciler: %s", error, extra=context)


def _planner() -> CeleryRunner:
    """From the wrong store, a plan would find nothing to do and end the job."""
    Deployment(process_backend()).check_worker()
    return CeleryRunner(process_backend())


def _register_step(name: str, *, may_add_events: bool) -> None:
    @app.task(name=name, shared=False)
    def run_step(step_id: str) -> None:
        with _left_to_the_reconciler(step=step_id):
            steps.run_step(process_backend(), step_id)
            if may_add_events:
                CeleryRunner(process_backend()).relay()


_register_step(RUN_STEP, may_add_events=True)
for _kind in STEP_TASKS.keys() - {"parse"}:
    _register_step(STEP_TASKS[_kind], may_add_events=_kind not in ("filter", "agg"))


@app.task(name=STEP_TASKS["parse"], shared=False, bind=True)
def parse(task: Task, step_id: str) -> None:
    with _left_to_the_reconciler(step=step_id):
        was_last = steps.run_step(process_backend(), step_id)
        # A step that was taken from another queue is in no chord, and its own chord may have ended already.
        CeleryRunner(process_backend()).after_parsing(
            step_id, task.request.delivery_info["routing_key"], closes_barrier=was_last and not task.request.chord
        )


@app.task(name=CLOSE_BARRIER, shared=False)
def close_barrier(job_id: str) -> None:
    with _left_to_the_reconciler(job=job_id):
        runner = _planner()
        runner.advance(job_id)
        runner.advance_blocked()


@app.task(name=RECONCILE, shared=False)
def reconcile() -> None:
    with _left_to_the_reconciler():
        _planner().reconcile_all()


# The ledger does not know of this event yet, so the broker must keep it until it does.
@app.task(name=TAKE_EVENT, shared=False, acks_late=True, reject_on_worker_lost=True)
def take_event(event: dict[str, Any]) -> None:
    try:
        if job_id := events.take(process_backend(), parse_event(event)):
            log.info("event taken", extra={"job": job_id})
            _planner().start(job_id)
    except TransientError as error:
        log.warning("event put back: %s", error)
        time.sleep(1)
        raise Reject(requeue=True) from None
    except TradexError as error:
        log.warning("event dropped: %s", error)
