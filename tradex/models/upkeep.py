"""What vacuum and rebuild change in the ledger: old steps and events are removed, and lost runs are put back."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, Table, func, select

from tradex.models.event_log import REJECTED
from tradex.models.statements import insert_new
from tradex.models.states import UNFINISHED, JobState, RunState
from tradex.models.tables.control import (
    dataset_updates,
    event_log,
    metric_inputs,
    metric_runs,
    metrics,
    run_dataset_updates,
)
from tradex.models.tables.control import metric_run_pending_datasets as pending
from tradex.models.tables.jobs import barriers, jobs, runs, steps
from tradex.models.tables.state import bronze_runs, gold_partitions, nodes

# A person may want to see why a message was no event.
_KEEP_REJECTED = timedelta(days=30)
_HAS_BARRIERS = select(barriers.c.id).where(barriers.c.job_id == jobs.c.id).exists()


class PastRun(Struct, frozen=True):
    """A successful run, as a manifest tells of it."""

    id: str
    kind: str
    name: str
    at: datetime
    summary: dict[str, Any]
    # Only a result's run has one.
    manifest_key: str | None = None


def jobs_with_steps(db: Connection, ended_before: datetime) -> set[str]:
    return set(db.scalars(select(jobs.c.id).where(jobs.c.finished_at <= ended_before, _HAS_BARRIERS)))


def count_steps(db: Connection, job_ids: Collection[str]) -> int:
    """The steps and barriers of these jobs."""
    counts = (select(func.count()).where(table.c.job_id.in_(job_ids)) for table in (steps, barriers))
    return sum(db.execute(count).scalar_one() for count in counts)


def delete_steps(db: Connection, job_ids: Collection[str]) -> None:
    for table in (steps, barriers):
        db.execute(table.delete().where(table.c.job_id.in_(job_ids)))


def delete_empty_jobs(db: Connection, ended_before: datetime) -> None:
    has_runs = select(runs.c.id).where(runs.c.job_id == jobs.c.id).exists()
    is_old = (jobs.c.finished_at <= ended_before) & (jobs.c.status == JobState.SUCCEEDED)
    db.execute(jobs.delete().where(is_old, ~has_runs, ~_HAS_BARRIERS))


def count_events(db: Connection, before: datetime) -> int:
    counts = (select(func.count()).select_from(table).where(is_old) for table, is_old in _old_events(before))
    return sum(db.execute(count).scalar_one() for count in counts)


def delete_events(db: Connection, before: datetime, most: int) -> int:
    """Remove up to about `most` rows of each kind that `count_events` counts, and give how many went."""
    count = 0
    for table, is_old in _old_events(before):
        key = next(iter(table.primary_key))
        some = select(key).where(is_old).limit(most).correlate(None)
        count += db.execute(table.delete().where(key.in_(some))).rowcount
    return count


def _old_events(before: datetime) -> list[tuple[Table, ColumnElement[bool]]]:
    """What a newer update had replaced by then, and what metric runs that had ended by then waited for.

    An update that a metric read stays as its lineage. So does another system's event, by which a repeat is known.
    """
    updates, events, newer = dataset_updates.c, event_log.c, dataset_updates.alias()
    ended = select(metric_runs.c.id).where(metric_runs.c.finished_at <= before)
    waiting = select(metric_runs.c.id).where(metric_runs.c.status.in_(UNFINISHED))
    follows = (newer.c.dataset_id == updates.dataset_id) & (newer.c.created_at > updates.created_at)
    is_replaced: ColumnElement[bool] = select(newer).where(follows, newer.c.created_at <= before).exists()
    is_replaced &= (
        ~select(nodes).where(nodes.c.name == updates.dataset_id, nodes.c.latest_update_id == updates.id).exists()
    )
    is_named = (
        select(run_dataset_updates).where(run_dataset_updates.c.dataset_update_id == updates.id).exists()
        | select(metric_inputs).where(metric_inputs.c.consumed_update_id == updates.id).exists()
        | select(pending).where(pending.c.received_update_id == updates.id, pending.c.run_id.in_(waiting)).exists()
    )
    is_current = select(updates.id).where(updates.event_key == events.event_key, ~is_replaced).exists()
    is_own = (events.event_type != REJECTED) & events.run_id.is_(None) & (events.processed_at <= before)
    is_forgotten = (events.event_type == REJECTED) & (events.created_at <= before - _KEEP_REJECTED)
    return [
        (pending, pending.c.run_id.in_(ended)),
        (event_log, (is_own & ~is_current) | is_forgotten),
        (dataset_updates, is_replaced & ~is_named),
    ]


def unsettle(db: Connection, name: str, *, forgets_runs: bool) -> None:
    """Make the dataset's next run write again all that follows from its pointers."""
    db.execute(nodes.update().where(nodes.c.name == name).values(settled=None, settled_projection=None))
    if forgets_runs:
        db.execute(bronze_runs.delete().where(bronze_runs.c.dataset_key == name, bronze_runs.c.sequence.is_not(None)))


def forget_result(db: Connection, name: str) -> None:
    db.execute(gold_partitions.delete().where(gold_partitions.c.result_key == name))


def restore_runs(db: Connection, past: Collection[PastRun]) -> None:
    """Add those that the ledger lacks."""
    rows = [
        {"id": run.id, "kind": run.kind, "name": run.name, "status": RunState.SUCCEEDED, "summary": run.summary}
        | {"created_at": run.at, "finished_at": run.at}
        for run in past
    ]
    insert_new(db, runs, rows)


def restore_metric_runs(db: Connection, name: str, past: Collection[PastRun]) -> None:
    if db.scalar(select(metrics.c.id).where(metrics.c.id == name)):
        rows = [
            {"id": run.id, "metric_id": name, "metric_code": name, "status": RunState.SUCCEEDED}
            | {"requested_at": run.at, "finished_at": run.at}
            | {
                "version_ts": run.summary["version"],
                "manifest_path": run.manifest_key,
                "row_count": run.summary["rows"],
            }
            for run in past
        ]
        insert_new(db, metric_runs, rows)


def restore_last_run(db: Connection, name: str, run_id: str) -> None:
    db.execute(nodes.update().where(nodes.c.name == name, nodes.c.last_run_id.is_(None)).values(last_run_id=run_id))
