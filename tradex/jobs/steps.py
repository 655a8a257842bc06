"""Running one step: claim it, keep its lease, do its work, and record how it ended."""

import logging
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING

from tradex.backend import Backend
from tradex.bronze.request import IngestRequest, ParseRequest
from tradex.clock import utc_now
from tradex.config.definition import Definition
from tradex.errors import LeaseLostError, TradexError, TransientError
from tradex.failures import explain
from tradex.jobs.owners import process_name
from tradex.jobs.request import load_definition
from tradex.models import runs, steps
from tradex.models.ledger import Transaction
from tradex.models.runs import StepRun
from tradex.models.states import RunState
from tradex.models.steps import RunningStep
from tradex.parallel import alongside
from tradex.publish.attempt import Attempt
from tradex.publish.identity import Deployment

if TYPE_CHECKING:
    from tradex.silver.write import Review

log = logging.getLogger(__name__)

MOST_ATTEMPTS = 8
_LONGEST_BACKOFF_SECONDS = 20
_BEATS_PER_LEASE = 6


def run_step(backend: Backend, step_id: str) -> bool:
    """Run a step, unless it is done or under way elsewhere. True if its barrier can now close."""
    token = os.urandom(8).hex()
    with backend.ledger.write(step=step_id) as db:
        if (step := steps.claim(db, step_id, token, process_name(), backend.lease_end())) is None:
            return False
        attempt = Attempt(backend, load_definition(backend.ledger, step.definition_hash, db), step_id, token)
        own = _start_runs(db, attempt) if step.kind not in ("parse", "chunks") else []
    context = {
        "job": step.job_id,
        "stage": step.stage,
        "shard": step.shard,
        "table": step.table_name,
        "step": step_id,
    }
    log.info("step started", extra=context)
    error = None
    try:
        if backend.on_celery:
            Deployment(backend).check_worker()
        with _heartbeat(attempt, step, own):
            _perform(attempt, step, own)
    except Exception as raw:
        error = explain(raw)
        log.info("step failed: %s", error, extra=context, exc_info=log.isEnabledFor(logging.DEBUG))
    else:
        log.info("step done", extra=context)
    with backend.ledger.write(step=step_id) as db:
        if isinstance(error, TransientError) and step.attempts < MOST_ATTEMPTS:
            steps.put_back(db, step, str(error), min(2**step.attempts / 4, _LONGEST_BACKOFF_SECONDS))
            return False
        return steps.end(db, step, None if isinstance(error, LeaseLostError) else error)


def _start_runs(db: Transaction, attempt: Attempt) -> Sequence[StepRun]:
    own = runs.of_step(db, attempt.step_id)

    def deadline(run: StepRun) -> datetime | None:
        return utc_now() + attempt.definition.metrics[run.name].timeout if run.kind == "metric" else None

    starting = [run for run in own if run.status == RunState.DISPATCHED]
    runs.move(db, RunState.RUNNING, {run.id: {"deadline": deadline(run)} for run in starting})
    runs.record_heartbeat(db, own, 0.0)
    return own


def _perform(attempt: Attempt, step: RunningStep, own: Sequence[StepRun]) -> None:
    if step.kind == "parse":
        from tradex.silver.parse_step import parse

        parse(attempt, step.table_name, ParseRequest.from_document(step.payload))
        return
    if step.kind in ("ingest", "projection"):
        from tradex.silver.step import write_dataset

        for run in own:
            request = IngestRequest.from_document(run.request)
            write_dataset(attempt, run.id, run.name, request, review_of(attempt.definition, run.name))
        return
    if step.kind == "export":
        from tradex.exports.step import run_export

        for run in own:
            run_export(attempt, run.id, run.name, **(step.payload or {}))
        return
    from tradex.gold.steps import perform

    perform(attempt, step.payload or {}, {run.id for run in own})


def review_of(definition: Definition, dataset: str) -> "Review | None":
    """The checks of all a dataset's rows. They need Gold's engine, which Silver does not know."""
    if not definition.datasets[dataset].table_checks:
        return None
    from tradex.gold.checks.datasets import review

    return review


@contextmanager
def _heartbeat(attempt: Attempt, step: RunningStep, own: Sequence[StepRun]) -> Iterator[None]:
    stop = threading.Event()

    def beat() -> None:
        while not stop.wait(attempt.backend.settings.lease_seconds / _BEATS_PER_LEASE):
            try:
                _renew(attempt, step, own)
            except LeaseLostError:
                attempt.lost.set()
                return
            except TradexError as error:
                log.info("heartbeat failed: %s", error, extra={"step": attempt.step_id})

    alongside(beat)
    try:
        yield
    finally:
        stop.set()


def _renew(attempt: Attempt, step: RunningStep, own: Sequence[StepRun]) -> None:
    with attempt.backend.ledger.write(step=step.id) as db:
        running = attempt.still_running(db, [run.id for run in own])
        if own and not running:
            raise LeaseLostError("Every run of the step has ended.")
        steps.renew(db, step, attempt.backend.lease_end(), attempt.progress)
        runs.record_heartbeat(db, [run for run in own if run.id in running], attempt.fraction)
