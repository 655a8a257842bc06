"""Restoring what the ledger knew, as far as the store tells it."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec import to_builtins
from sqlalchemy import Connection, select

from tradex.backend import Backend
from tradex.bronze import index
from tradex.bronze.runs import BronzeFile
from tradex.clock import utc_now
from tradex.config.definition import Definition
from tradex.errors import ConfigError, SourceError
from tradex.jobs.monitor import end_job
from tradex.jobs.reconciler import end_orphans
from tradex.jobs.submission import Submission
from tradex.maintenance.chores import CLIENT
from tradex.maintenance.inventory import DatasetFiles, ResultFiles
from tradex.maintenance.ledger_checks import MISCOUNTED, STUCK
from tradex.models import runs
from tradex.models.base import insert_new
from tradex.models.control_tables import metric_runs, metrics
from tradex.models.job_tables import barriers, steps
from tradex.models.job_tables import runs as runs_table
from tradex.models.state_tables import bronze_runs, nodes
from tradex.models.states import JobState, RunState
from tradex.publish.results import Result
from tradex.publish.summary import Summary
from tradex.store.records import hash_stream


def end_broken_work(db: Connection) -> None:
    end_orphans(db)
    for job_id in set(db.scalars(select(barriers.c.job_id).where(MISCOUNTED))):
        end_job(db, job_id, JobState.FAILED, "Its counts were wrong, so `tradex rebuild` ended it.")
        for table in (steps, barriers):
            db.execute(table.delete().where(table.c.job_id == job_id))
    runs.fail(db, STUCK, "No job was running it, so `tradex rebuild` ended it.", RunState.CANCELED)


def unsettle(db: Connection, name: str, *, forgets_runs: bool) -> None:
    """Make the dataset's next run write again all that follows from its pointers."""
    db.execute(nodes.update().where(nodes.c.name == name).values(settled=None, settled_projection=None))
    if forgets_runs:
        db.execute(bronze_runs.delete().where(bronze_runs.c.dataset_key == name, bronze_runs.c.sequence.is_not(None)))


def _run(run_id: str, kind: str, name: str, at: datetime, summary: Summary) -> dict[str, Any]:
    ended = {"status": RunState.SUCCEEDED, "created_at": at, "finished_at": at, "summary": to_builtins(summary)}
    return {"id": run_id, "kind": kind, "name": name, **ended}


def restore_dataset_runs(db: Connection, files: DatasetFiles) -> None:
    name = files.layout.name
    rows = {r.run_id: _run(r.run_id, "ingest", name, r.created_at, Summary(files=len(r.files))) for r in files.runs}
    for version in filter(None, files.versions.values()):
        summary = Summary(version.version_id, version.total_rows, version.counts, len(version.source_files))
        rows[version.run_id] = _run(version.run_id, "ingest", name, version.created_at, summary)
    insert_new(db, runs_table, list(rows.values()))


def restore_result_runs(db: Connection, files: ResultFiles) -> None:
    name, current = files.layout.name, files.current.value
    results = [result for result in (*files.versions.values(), current) if result]
    insert_new(db, runs_table, [_run(r.run_id, r.kind, name, r.created_at, _summary(r)) for r in results])
    if files.layout.kind == "metric" and db.scalar(select(metrics.c.id).where(metrics.c.id == name)):
        insert_new(db, metric_runs, list(_metric_runs(results)))
    if current:
        db.execute(
            nodes.update().where(nodes.c.name == name, nodes.c.last_run_id.is_(None)).values(last_run_id=current.run_id)
        )


def _summary(result: Result) -> Summary:
    return Summary(result.version_ts, result.row_count, trigger=result.trigger)


def _metric_runs(results: Sequence[Result]) -> Iterator[dict[str, Any]]:
    for result in results:
        yield {
            "id": result.run_id,
            "metric_id": result.name,
            "metric_code": result.name,
            "status": RunState.SUCCEEDED,
            "requested_at": result.created_at,
            "finished_at": result.created_at,
            "version_ts": result.version_ts,
            "manifest_path": result.manifest_key,
            "row_count": result.row_count,
        }


def note_repeats(backend: Backend, definition: Definition, folder: Path, files: DatasetFiles) -> None:
    """Only the ledger knew of the files that were skipped for repeating another's bytes."""
    name, loaded = files.layout.name, {(file.size, file.hash) for run in files.runs for file in run.files}
    sizes, twins = {size for size, _ in loaded}, []
    source = definition.datasets[name].source
    # The network may be off.
    if source is None or any(pattern.startswith("s3://") for pattern in source.files):
        return
    try:
        pending = Submission(backend, definition, folder, CLIENT).look_at(name)
    except (ConfigError, SourceError, OSError):
        return
    for found in (file for file in pending.files if file.size in sizes and file.path not in pending.known):
        with found.open() as stream:
            digest = hash_stream(stream)
        if (found.size, digest) in loaded:
            path = found.path
            twin = BronzeFile(key="", path=path, origin=path, size=found.size, hash=digest, seen_at=utc_now())
            twins.append(twin.replace(signature=found.signature))
    arrivals = index.sort_arrivals(backend.ledger, backend.store, name, definition.datasets[name], twins)
    with backend.ledger.write() as db:
        index.note_files(db, name, arrivals.repeats)
