"""Creating runs and moving them between states. Nothing else changes a run's status."""

import uuid
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any, Literal, TypedDict

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import ColumnElement, Connection, Update, bindparam, select

from tradex.clock import iso, utc_now
from tradex.errors import ConfigError, IllegalTransitionError
from tradex.models import outbox
from tradex.models.nodes import mark_healthy
from tradex.models.statements import fetch, insert_new, select_as, update_each
from tradex.models.states import TRANSITIONS, UNFINISHED, WRITING, RunState
from tradex.models.tables.control import metric_runs
from tradex.models.tables.jobs import runs
from tradex.models.tables.state import bronze_runs, nodes, pipeline_state

RunKind = Literal["ingest", "projection", "report", "metric", "export"]


class NewRun(Struct, frozen=True):
    id: str
    kind: RunKind
    name: str
    status: RunState = RunState.QUEUED
    job_id: str | None = None
    request: Mapping[str, Any] | None = None
    # Only an ingest has one.
    source_system: str | None = None


class RunBrief(Struct, frozen=True):
    id: str
    kind: str
    name: str
    status: str


class StepRun(RunBrief, frozen=True):
    request: dict[str, Any] | None


class RunRow(RunBrief, frozen=True):
    job_id: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    error: str | None
    config_error: bool
    summary: dict[str, Any] | None


class RunChange(TypedDict, total=False):
    """What a move may set beside the status."""

    job_id: str
    step_id: str
    deadline: datetime | None
    summary: Mapping[str, Any]
    error: str
    config_error: bool
    # Only a metric's run keeps these.
    version_ts: str | None
    manifest_path: str | None
    row_count: int | None


_BRIEFS = select_as(RunBrief, runs)
_BRIEFS_OF_JOB = _BRIEFS.where(runs.c.job_id == bindparam("job"))
_UNFINISHED = _BRIEFS.where(runs.c.status.in_(UNFINISHED))
_BEING_WRITTEN = select(runs.c.name).where(runs.c.status.in_(WRITING))
_OF_JOB = select_as(RunRow, runs).where(runs.c.job_id == bindparam("job")).order_by(runs.c.created_at)
_OF_STEP = select_as(StepRun, runs).where(runs.c.step_id == bindparam("step"), runs.c.status.in_(WRITING))
_OVERDUE = _BRIEFS.where(runs.c.status == RunState.RUNNING, runs.c.deadline < bindparam("now"))


def new_id() -> str:
    return str(uuid.uuid4())


def create(db: Connection, new: Sequence[NewRun]) -> None:
    if not new:
        return
    db.execute(runs.insert(), [asdict(run) for run in new])
    insert_new(db, nodes, [{"name": run.name} for run in new])
    of_metrics = [
        {"id": run.id, "metric_id": run.name, "metric_code": run.name, "status": run.status}
        for run in new
        if run.kind == "metric"
    ]
    if of_metrics:
        db.execute(metric_runs.insert(), of_metrics)


def status(db: Connection, run_id: str) -> str | None:
    """A run's status, or None if the ledger does not know the run."""
    return db.scalar(select(runs.c.status).where(runs.c.id == run_id))


def of_job(db: Connection, job_id: str) -> list[RunRow]:
    """Oldest first."""
    return fetch(db, RunRow, _OF_JOB, job=job_id)


def briefs_of_job(db: Connection, job_id: str) -> list[RunBrief]:
    return fetch(db, RunBrief, _BRIEFS_OF_JOB, job=job_id)


def requests(db: Connection, ids: Collection[str]) -> dict[str, dict[str, Any] | None]:
    return {row.id: row.request for row in db.execute(select(runs.c.id, runs.c.request).where(runs.c.id.in_(ids)))}


def of_step(db: Connection, step_id: str) -> list[StepRun]:
    """The runs of a step that have not ended."""
    return fetch(db, StepRun, _OF_STEP, step=step_id)


def unfinished(db: Connection) -> list[RunBrief]:
    return fetch(db, RunBrief, _UNFINISHED)


def being_written(db: Connection) -> set[str]:
    """The datasets, reports and metrics that have a writer."""
    return set(db.scalars(_BEING_WRITTEN))


def assign(db: Connection, ids: Collection[str], job_id: str) -> None:
    update_each(db, runs, {run_id: {"job_id": job_id} for run_id in ids})


def move(db: Connection, state: RunState, changes: Mapping[str, RunChange]) -> None:
    """Move runs, by id, setting the same further columns on each. Raises if one may not make that move."""
    if stuck := changes.keys() - _move(db, state, changes):
        for run in fetch(db, RunBrief, _BRIEFS.where(runs.c.id.in_(stuck))):
            raise IllegalTransitionError(f"Run {run.id} is {run.status}, so it cannot become {state}.")


def fail(db: Connection, ids: Collection[str], error: Exception | str, state: RunState = RunState.FAILED) -> set[str]:
    """End those of the runs that have not ended yet, and give their ids."""
    change = RunChange(error=str(error).replace("\0", ""), config_error=isinstance(error, ConfigError))
    return _move(db, state, dict.fromkeys(ids, change))


def fail_where(
    db: Connection, which: ColumnElement[bool], error: Exception | str, state: RunState = RunState.FAILED
) -> None:
    """`fail`, for the other modules of this package."""
    fail(db, db.scalars(_UNFINISHED.where(which)).all(), error, state)


def overdue(db: Connection) -> list[RunBrief]:
    return fetch(db, RunBrief, _OVERDUE, now=utc_now())


def time_out(db: Connection, ids: Collection[str]) -> None:
    fail(db, ids, "It ran longer than its timeout. Raise timeout, and run again.", RunState.TIMED_OUT)


def record_heartbeat(db: Connection, own: Sequence[RunBrief], progress: float) -> None:
    """Only a metric's run has one."""
    if ids := [run.id for run in own if run.kind == "metric"]:
        now = utc_now()
        db.execute(metric_runs.update().where(metric_runs.c.id.in_(ids)).values(last_heartbeat_at=now))
        beat = {"type": "metric_run_heartbeat", "ts": iso(now), "progress": progress}
        outbox.add(db, "metric_run_heartbeat", ({**beat, "runId": run_id} for run_id in ids))


def discard(db: Connection, ids: Collection[str]) -> None:
    """Forget runs that found nothing to do."""
    if ids:
        db.execute(runs.delete().where(runs.c.id.in_(ids)))
        db.execute(metric_runs.delete().where(metric_runs.c.id.in_(ids)))


def _move(db: Connection, state: RunState, changes: Mapping[str, RunChange]) -> set[str]:
    if not changes:
        return set()
    common: dict[str, Any] = {"status": state}
    if state == RunState.RUNNING:
        common["started_at"] = utc_now()
    elif state not in UNFINISHED:
        common |= {"finished_at": utc_now(), "request": None}
    moved = fetch(db, RunBrief, _transition(state), ids=list(changes), **common)
    values = {run.id: {**common, **changes[run.id]} for run in moved}
    of_metrics = [run for run in moved if run.kind == "metric"]
    update_each(db, runs, {run.id: changes[run.id] for run in moved if changes[run.id]})
    update_each(db, metric_runs, {run.id: values[run.id] for run in of_metrics})
    if state == RunState.RUNNING:
        started = {"type": "metric_run_started", "startedAt": iso(common["started_at"])}
        outbox.add(db, "metric_run_started", ({**started, "runId": run.id} for run in of_metrics))
    elif state not in UNFINISHED:
        _record_outcomes(db, state, moved, values)
        outbox.add(db, "metric_run_completed", (_completed(run, values[run.id]) for run in of_metrics))
    return set(values)


@cache
def _transition(state: RunState) -> Update:
    is_legal = runs.c.status.in_([old for old, following in TRANSITIONS.items() if state in following])
    return runs.update().where(runs.c.id.in_(bindparam("ids")), is_legal).returning(*_BRIEFS.selected_columns)


def _record_outcomes(
    db: Connection, state: RunState, ended: Sequence[RunBrief], values: Mapping[str, Mapping[str, Any]]
) -> None:
    update_each(db, nodes, {run.name: {"last_run_id": run.id} for run in ended})
    if state == RunState.SUCCEEDED:
        mark_healthy(db, [run.name for run in ended])
        return
    for run in ended:
        error = values[run.id].get("error")
        failures = nodes.c.consecutive_failures + int(state != RunState.CANCELED)
        outcome = {"status": state, "error": error, "waits_for": None, "consecutive_failures": failures}
        db.execute(nodes.update().where(nodes.c.name == run.name).values(outcome))
        if run.kind == "ingest":
            _record_failed_ingest(db, run, error)


def _record_failed_ingest(db: Connection, run: RunBrief, error: str | None) -> None:
    """It leaves the cursor where it found it."""
    state = pipeline_state.c
    cursor = db.scalar(select(state.last_success_cursor_value).where(state.dataset_key == run.name))
    source = db.scalar(select(runs.c.source_system).where(runs.c.id == run.id))
    row = {"run_id": run.id, "dataset_key": run.name, "source_system": source, "status": "FAILED", "error": error}
    insert_new(db, bronze_runs, [row | {"cursor_start": cursor, "cursor_end": cursor}])


def _completed(run: RunBrief, values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "type": "metric_run_completed",
        "runId": run.id,
        "metricCode": run.name,
        "status": "SUCCESS" if values["status"] == RunState.SUCCEEDED else "FAILURE",
        "versionTs": values.get("version_ts"),
        "outputManifest": values.get("manifest_path"),
        "rowCount": values.get("row_count"),
        "error": values.get("error"),
    }
