"""Running one step: claim it, keep its lease, do its work, and record how it ended."""

import logging
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta

from sqlalchemy import Connection, bindparam, select

from tradex.backend import Backend
from tradex.bronze.request import IngestRequest
from tradex.clock import iso, utc_now
from tradex.errors import LeaseLostError, TradexError, TransientError
from tradex.failures import explain
from tradex.jobs.owners import process_name
from tradex.jobs.request import load_definition
from tradex.models import outbox, runs
from tradex.models.base import AnyRow
from tradex.models.control_tables import metric_runs
from tradex.models.job_tables import barriers, jobs, steps
from tradex.models.job_tables import runs as runs_table
from tradex.models.states import WRITING, RunState, StepState
from tradex.publish.attempt import Attempt
from tradex.publish.results import Task

log = logging.getLogger(__name__)

MOST_ATTEMPTS = 8
_LONGEST_BACKOFF_SECONDS = 20
_BEATS_PER_LEASE = 6
_RUNS = runs_table.c

_THIS_STEP = steps.c.id == bindparam("step")
_SENT_STEP = (
    select(steps, jobs.c.definition_hash, barriers.c.stage, barriers.c.shard, barriers.c.table_name)
    .join_from(steps, barriers)
    .join(jobs, jobs.c.id == steps.c.job_id)
    .where(_THIS_STEP, steps.c.status == StepState.SENT)
)
_STATUS_IF_HELD = select(steps.c.status).where(_THIS_STEP, steps.c.token == bindparam("token"))
_RUNS_OF_STEP = select(_RUNS.id, _RUNS.kind, _RUNS.name, _RUNS.status, _RUNS.request).where(
    _RUNS.step_id == bindparam("step"), _RUNS.status.in_(WRITING)
)
_COUNT_CHUNKS = (
    barriers.update()
    .where(barriers.c.id == bindparam("barrier"))
    .values(chunks_done=barriers.c.chunks_done + bindparam("chunks"))
    .returning(barriers.c.chunks_done == barriers.c.chunks_sent)
)


def run_step(backend: Backend, step_id: str) -> bool:
    """Does nothing for a step that is done, or under way elsewhere. True if its barrier can now close."""
    token = os.urandom(8).hex()
    with backend.ledger.write() as db:
        if (step := _claim(db, step_id, token, backend.lease_end())) is None:
            return False
        attempt = Attempt(backend, load_definition(backend.ledger, step.definition_hash), step_id, token)
        own = _start_runs(db, attempt) if step.kind != "chunks" else []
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
        with _heartbeat(attempt, own):
            _perform(attempt, step, own)
    except Exception as raw:
        error = explain(raw)
        log.info("step failed: %s", error, extra=context, exc_info=log.isEnabledFor(logging.DEBUG))
    else:
        log.info("step done", extra=context)
    with backend.ledger.write() as db:
        if db.scalar(_STATUS_IF_HELD, {"step": step_id, "token": token}) != StepState.RUNNING:
            return False
        if isinstance(error, TransientError) and step.attempts + 1 < MOST_ATTEMPTS:
            put_back(db, step_id, str(error), min(2**step.attempts / 2, _LONGEST_BACKOFF_SECONDS))
            return False
        return end_step(db, step, None if isinstance(error, LeaseLostError) else error)


def _claim(db: Connection, step_id: str, token: str, lease_until: datetime) -> AnyRow | None:
    step = db.execute(_SENT_STEP, {"step": step_id}).first()
    if step:
        claimed = {
            "status": StepState.RUNNING,
            "token": token,
            "worker": process_name(),
            "attempts": step.attempts + 1,
        }
        runs.update_each(db, steps, {step_id: {**claimed, "lease_until": lease_until, "started_at": utc_now()}})
    return step


def _start_runs(db: Connection, attempt: Attempt) -> Sequence[AnyRow]:
    own = db.execute(_RUNS_OF_STEP, {"step": attempt.step_id}).all()

    def deadline(run: AnyRow) -> datetime | None:
        return utc_now() + attempt.definition.metrics[run.name].timeout if run.kind == "metric" else None

    starting = [run for run in own if run.status == RunState.DISPATCHED]
    runs.move(db, RunState.RUNNING, {run.id: {"deadline": deadline(run)} for run in starting})
    _beat_for_metrics(db, own, 0.0)
    return own


def _perform(attempt: Attempt, step: AnyRow, own: Sequence[AnyRow]) -> None:
    if step.kind == "ingest":
        from tradex.silver.ingest import Ingest

        for run in own:
            Ingest(attempt, run.id, run.name, IngestRequest.from_document(run.request)).run()
        return
    from tradex.gold import steps as gold

    if step.kind == "chunks":
        gold.process_chunks(attempt, gold.ChunkWork.from_document(step.payload))
        return
    unfinished = {run.id for run in own}
    tasks = [Task.from_document(task) for task in step.payload["tasks"] if task["run_id"] in unfinished]
    (gold.publish_reports if step.kind == "reports" else gold.publish_metrics)(attempt, tasks)


@contextmanager
def _heartbeat(attempt: Attempt, own: Sequence[AnyRow]) -> Iterator[None]:
    stop = threading.Event()

    def beat() -> None:
        while not stop.wait(attempt.backend.settings.lease_seconds / _BEATS_PER_LEASE):
            try:
                _renew(attempt, own)
            except LeaseLostError:
                attempt.lost.set()
                return
            except TradexError as error:
                log.info("heartbeat failed: %s", error, extra={"step": attempt.step_id})

    threading.Thread(target=beat, name="tradex-heartbeat", daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _renew(attempt: Attempt, own: Sequence[AnyRow]) -> None:
    with attempt.backend.ledger.write() as db:
        running = attempt.still_running(db, [run.id for run in own])
        if own and not running:
            raise LeaseLostError("Every run of the step has ended.")
        runs.update_each(
            db,
            steps,
            {attempt.step_id: {"lease_until": attempt.backend.lease_end(), "progress": attempt.progress}},
        )
        _beat_for_metrics(db, [run for run in own if run.id in running], attempt.fraction)


def _beat_for_metrics(db: Connection, own: Sequence[AnyRow], progress: float) -> None:
    if ids := [run.id for run in own if run.kind == "metric"]:
        now = utc_now()
        db.execute(metric_runs.update().where(metric_runs.c.id.in_(ids)).values(last_heartbeat_at=now))
        beat = {"type": "metric_run_heartbeat", "ts": iso(now), "progress": progress}
        outbox.add(db, "metric_run_heartbeat", ({**beat, "runId": run_id} for run_id in ids))


def put_back(db: Connection, step_id: str, error: str, delay_seconds: float) -> None:
    """The reconciler sends it again, since a delayed message would hold up its queue."""
    values = {"status": StepState.WAITING, "token": None, "error": error}
    runs.update_each(db, steps, {step_id: {**values, "not_before": utc_now() + timedelta(seconds=delay_seconds)}})


def end_step(db: Connection, step: AnyRow, error: TradexError | None) -> bool:
    text = error and str(error).replace("\0", "")
    ended = {"status": StepState.FAILED if error else StepState.DONE, "error": text, "finished_at": utc_now()}
    runs.update_each(db, steps, {step.id: {**ended, "payload": None, "token": None}})
    if error:
        runs.fail(db, _RUNS.step_id == step.id, error)
        runs.update_each(db, barriers, {step.barrier_id: {"error": text}})
    return bool(db.scalar(_COUNT_CHUNKS, {"barrier": step.barrier_id, "chunks": step.chunks}))
