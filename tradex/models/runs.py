"""Creating runs and moving them between states. Nothing else changes a run's status."""

import uuid
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import ColumnElement, Connection, Table, Update, bindparam, select

from tradex.clock import iso, utc_now
from tradex.errors import ConfigError
from tradex.models import outbox
from tradex.models.base import AnyRow, insert_new, upsert
from tradex.models.control_tables import metric_runs
from tradex.models.job_tables import runs
from tradex.models.state_tables import bronze_runs, nodes
from tradex.models.states import UNFINISHED, RunState, check_transition

RunKind = Literal["ingest", "projection", "report", "metric"]

_BY_IDS = select(runs.c.id, runs.c.kind, runs.c.name, runs.c.status).where(runs.c.id.in_(bindparam("ids")))
_OVERDUE = select(runs.c.id).where(runs.c.status == RunState.RUNNING, runs.c.deadline < bindparam("now"))


class NewRun(Struct, frozen=True):
    id: str
    kind: RunKind
    name: str
    status: RunState = RunState.QUEUED
    job_id: str | None = None
    request: Mapping[str, Any] | None = None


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


def move(db: Connection, state: RunState, changes: Mapping[str, Mapping[str, Any]]) -> None:
    """Move runs, by id, setting the same further columns on each."""
    if not changes:
        return
    found = db.execute(_BY_IDS, {"ids": list(changes)}).all()
    for run in found:
        check_transition(run.id, run.status, state)
    common: dict[str, Any] = {"status": state}
    if state == RunState.RUNNING:
        common["started_at"] = utc_now()
    elif state not in UNFINISHED:
        common |= {"finished_at": utc_now(), "request": None}
    values = {run.id: {**common, **changes[run.id]} for run in found}
    of_metrics = [run for run in found if run.kind == "metric"]
    update_each(db, runs, values)
    update_each(db, metric_runs, {run.id: values[run.id] for run in of_metrics})
    if state == RunState.RUNNING:
        started = {"type": "metric_run_started", "startedAt": iso(common["started_at"])}
        outbox.add(db, "metric_run_started", ({**started, "runId": run.id} for run in of_metrics))
    elif state not in UNFINISHED:
        _record_outcomes(db, state, found, values)
        outbox.add(db, "metric_run_completed", (_completed(run, values[run.id]) for run in of_metrics))


def fail(db: Connection, which: ColumnElement[bool], error: Exception | str, state: RunState = RunState.FAILED) -> None:
    """End those of the chosen runs that have not ended yet."""
    ids = db.scalars(select(runs.c.id).where(which, runs.c.status.in_(UNFINISHED))).all()
    change = {"error": str(error).replace("\0", ""), "config_error": isinstance(error, ConfigError)}
    move(db, state, dict.fromkeys(ids, change))


def time_out(db: Connection) -> None:
    if overdue := db.scalars(_OVERDUE, {"now": utc_now()}).all():
        reason = "It ran longer than its timeout. Raise timeout, and run again."
        fail(db, runs.c.id.in_(overdue), reason, RunState.TIMED_OUT)


def discard(db: Connection, ids: Collection[str]) -> None:
    """Forget runs that found nothing to do."""
    if ids:
        db.execute(runs.delete().where(runs.c.id.in_(ids)))
        db.execute(metric_runs.delete().where(metric_runs.c.id.in_(ids)))


def mark_healthy(db: Connection, names: Collection[str]) -> None:
    healthy = {"status": RunState.SUCCEEDED, "error": None, "waits_for": None, "consecutive_failures": 0}
    upsert(db, nodes, [{"name": name, **healthy, "last_success_at": utc_now()} for name in names])


def update_each(db: Connection, table: Table, values: Mapping[str, Mapping[str, Any]]) -> None:
    """Update rows by primary key, with those of the values that the table has columns for."""
    rows = [
        {"_key": key, **{name: value for name, value in row.items() if name in table.c}} for key, row in values.items()
    ]
    if rows:
        db.execute(_update_by_key(table), rows)


@cache
def _update_by_key(table: Table) -> Update:
    [primary] = table.primary_key
    return table.update().where(primary == bindparam("_key"))


def _record_outcomes(
    db: Connection, state: RunState, ended: Sequence[AnyRow], values: Mapping[str, Mapping[str, Any]]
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
            failed = {"run_id": run.id, "dataset_key": run.name, "status": "FAILED", "error": error}
            insert_new(db, bronze_runs, [failed])


def _completed(run: AnyRow, values: Mapping[str, Any]) -> dict[str, Any]:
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
