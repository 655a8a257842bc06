"""What vacuum and rebuild change in the ledger: old steps are removed, and lost runs are put back."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, func, select

from tradex.models.statements import insert_new
from tradex.models.states import JobState, RunState
from tradex.models.tables.control import metric_runs, metrics
from tradex.models.tables.jobs import barriers, jobs, runs, steps
from tradex.models.tables.state import bronze_runs, gold_partitions, nodes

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
