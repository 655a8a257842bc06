"""From an update of a dataset to the one waiting run of each metric that reads it."""

import uuid
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, bindparam, select

from tradex.clock import utc_now
from tradex.models import catalog, outbox, runs
from tradex.models.event_log import key_of
from tradex.models.statements import insert_new, upsert
from tradex.models.states import WAITING, RunState
from tradex.models.tables.control import (
    dataset_updates,
    datasets,
    event_log,
    metric_inputs,
    metric_runs,
    run_dataset_updates,
)
from tradex.models.tables.control import metric_run_pending_datasets as pending
from tradex.models.tables.state import nodes

PROJECTION_UPDATE = "projection_update"


class Update(Struct, frozen=True):
    """A new published state of a dataset, or of a report or metric that holds series."""

    dataset_id: str
    version: str
    version_manifest_path: str
    projections_path: str
    bucket: str | None
    series_codes: tuple[str, ...] = ()
    description: str | None = None
    # Only a dataset's own updates go out as events.
    announce: bool = False

    @property
    def id(self) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_URL, f"tradex:{self.dataset_id}:{self.version}"))

    @property
    def event(self) -> dict[str, Any]:
        return {
            "event": PROJECTION_UPDATE,
            "dataset_id": self.dataset_id,
            "bucket": self.bucket,
            "version_manifest_path": self.version_manifest_path,
            "projections_path": self.projections_path,
        }


def record(db: Connection, updates: Collection[Update]) -> None:
    """Log updates and wake the metrics on them. An update seen before has no effect."""
    if not updates:
        return
    seen = set(db.scalars(select(dataset_updates.c.id).where(dataset_updates.c.id.in_([u.id for u in updates]))))
    if not (new := [update for update in updates if update.id not in seen]):
        return
    now = utc_now()
    upsert(db, datasets, [_dataset_row(update) | {"updated_at": now} for update in new])
    catalog.list_series(db, {update.dataset_id: update.series_codes for update in new})
    logged = {"event_type": PROJECTION_UPDATE, "processed_at": now}
    upsert(db, event_log, [{"event_key": key_of(u.event), "event_payload": u.event, **logged} for u in new])
    # A store rebuilt under a ledger that survived gives an old event a new version.
    db.execute(dataset_updates.delete().where(dataset_updates.c.event_key.in_([key_of(u.event) for u in new])))
    db.execute(dataset_updates.insert(), [_update_row(update) for update in new])
    upsert(db, nodes, [{"name": update.dataset_id, "latest_update_id": update.id} for update in new])
    outbox.add(db, PROJECTION_UPDATE, (update.event for update in new if update.announce))
    readers = select(metric_inputs.c.metric_id).where(metric_inputs.c.dataset_id.in_([u.dataset_id for u in new]))
    wake(db, set(db.scalars(readers)))


def waiting_runs(db: Connection, codes: Collection[str]) -> dict[str, tuple[str, str]]:
    """Metric -> (run id, status)."""
    columns = metric_runs.c
    chosen = select(columns.metric_id, columns.id, columns.status).where(columns.status.in_(WAITING))
    return {code: (run_id, status) for code, run_id, status in db.execute(chosen) if code in codes}


def wake(db: Connection, codes: Collection[str]) -> dict[str, tuple[str, str]]:
    """Give each metric its waiting run, note which inputs have come, and queue the runs that have all."""
    if not codes:
        return {}
    waiting = waiting_runs(db, codes)
    new = [
        runs.NewRun(runs.new_id(), "metric", code, RunState.PENDING) for code in sorted(codes) if code not in waiting
    ]
    runs.create(db, new)
    waiting |= {run.name: (run.id, run.status) for run in new}

    inputs = select(metric_inputs, nodes.c.latest_update_id).outerjoin(
        nodes, nodes.c.name == metric_inputs.c.dataset_id
    )
    rows, complete = [], dict.fromkeys(codes, True)
    for row in db.execute(inputs.where(metric_inputs.c.metric_id.in_(codes))):
        latest = row.latest_update_id
        received = latest is not None and (row.wait_for == "any" or latest != row.consumed_update_id)
        complete[row.metric_id] &= received
        rows.append(
            {
                "run_id": waiting[row.metric_id][0],
                "dataset_id": row.dataset_id,
                "received": received,
                "received_update_id": latest if received else None,
                "received_at": utc_now() if received else None,
            }
        )
    db.execute(pending.delete().where(pending.c.run_id.in_([run_id for run_id, _ in waiting.values()])))
    insert_new(db, pending, rows)
    ready = [code for code, (_, status) in waiting.items() if status == RunState.PENDING and complete[code]]
    runs.move(db, RunState.QUEUED, {waiting[code][0]: {} for code in ready})
    return waiting | {code: (waiting[code][0], RunState.QUEUED) for code in ready}


def pin(db: Connection, used: Mapping[str, Sequence[Update]]) -> None:
    """Record, by run id, the updates that a run will read."""
    links = [{"run_id": run_id, "dataset_update_id": u.id} for run_id, updates in used.items() for u in updates]
    insert_new(db, run_dataset_updates, links)


def consume(db: Connection, used: Mapping[str, Sequence[Update]]) -> None:
    """Record, by metric, the updates behind its result, so that `wait_for: all` can tell a newer one."""
    rows = [{"_code": code, "_input": u.dataset_id, "_update": u.id} for code, updates in used.items() for u in updates]
    if rows:
        columns = metric_inputs.c
        known = select(dataset_updates.c.id).where(dataset_updates.c.id == bindparam("_update")).scalar_subquery()
        chosen = (columns.metric_id == bindparam("_code")) & (columns.dataset_id == bindparam("_input"))
        db.execute(metric_inputs.update().where(chosen).values(consumed_update_id=known), rows)


def _dataset_row(update: Update) -> dict[str, Any]:
    name = update.dataset_id
    return {"id": name, "name": name, "description": update.description, "bucket": update.bucket}


def _update_row(update: Update) -> dict[str, Any]:
    return {
        "id": update.id,
        "dataset_id": update.dataset_id,
        "version_manifest_path": update.version_manifest_path,
        "projections_path": update.projections_path,
        "bucket": update.bucket,
        "event_key": key_of(update.event),
    }
