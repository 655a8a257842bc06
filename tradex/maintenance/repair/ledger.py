"""Restoring what the ledger knew, as far as the store tells it."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import to_builtins

from tradex.backend import Backend
from tradex.bronze import index
from tradex.bronze.arrivals import sort_arrivals
from tradex.bronze.runs import BronzeFile
from tradex.clock import to_micros, utc_now
from tradex.config.definition import Definition
from tradex.errors import ConfigError, SourceError
from tradex.jobs.reconciler import end_orphans
from tradex.jobs.submission import Pending, Submission
from tradex.maintenance.inventory import DatasetFiles, ResultFiles
from tradex.maintenance.local_jobs import CLIENT
from tradex.models import audit, jobs, runs, upkeep
from tradex.models.ledger import Transaction
from tradex.models.states import JobState, RunState
from tradex.models.upkeep import PastRun
from tradex.plurals import listed
from tradex.publish.results import Result
from tradex.publish.summary import Summary
from tradex.store.local import LocalStore, modified_ns
from tradex.store.overlay import OverlayStore
from tradex.store.records import hash_stream


def end_broken_work(db: Transaction) -> None:
    end_orphans(db)
    for job_id in {barrier.job_id for barrier in audit.miscounted_barriers(db)}:
        jobs.stop(db, job_id, JobState.FAILED, "Its counts were wrong, so `tradex rebuild` ended it.")
        upkeep.delete_steps(db, [job_id])
    stuck = [run.id for run in audit.stuck_runs(db)]
    runs.fail(db, stuck, "No job was running it, so `tradex rebuild` ended it.", RunState.CANCELED)


def restore_dataset_runs(db: Transaction, files: DatasetFiles) -> None:
    past = {run.run_id: (run.created_at, Summary(files=len(run.files))) for run in files.runs}
    for version in filter(None, files.versions.values()):
        summary = Summary(version.version_id, version.total_rows, version.counts, len(version.source_files))
        past[version.run_id] = version.created_at, summary
    name = files.layout.name
    upkeep.restore_runs(db, [PastRun(run, "ingest", name, at, to_builtins(said)) for run, (at, said) in past.items()])


def restore_result_runs(db: Transaction, files: ResultFiles) -> None:
    name, current = files.layout.name, files.current.value
    past = [_past_run(result) for result in (*files.versions.values(), current) if result]
    upkeep.restore_runs(db, past)
    if files.layout.kind == "metric":
        upkeep.restore_metric_runs(db, name, past)
    if current:
        upkeep.restore_last_run(db, name, current.run_id)


def _past_run(result: Result) -> PastRun:
    summary = Summary(result.version_ts, result.row_count, trigger=result.trigger)
    return PastRun(
        result.run_id, result.kind, result.name, result.created_at, to_builtins(summary), result.manifest_key
    )


def note_repeats(
    backend: Backend, definition: Definition, folder: Path, files: DatasetFiles, *, forgot: bool
) -> list[str]:
    """Index again the files that were skipped for repeating another's bytes, of which only the ledger knew.

    `forgot` says that the ledger did not know the last run. Gives warnings.
    """
    name, loaded = (
        files.layout.name,
        {(file.fetched.size, file.fetched.hash) for run in files.runs for file in run.files},
    )
    sizes, twins = {size for size, _ in loaded}, []
    source = definition.datasets[name].source
    # The network may be off.
    if source is None or any(pattern.startswith("s3://") for pattern in source.patterns):
        return []
    try:
        pending = Submission(backend, definition, folder, CLIENT).look_at(name)
    except (ConfigError, SourceError, OSError):
        return []
    with tempfile.TemporaryDirectory(prefix="tradex-") as copies:
        for found in (file for file in pending.files if file.size in sizes and file.path not in pending.known):
            with found.open() as stream:
                digest = hash_stream(stream)
            if (found.size, digest) in loaded:
                # It takes a file's lines to tell whether it is a rotated log.
                with found.open() as stream, Path(copies, digest).open("wb") as copy:
                    shutil.copyfileobj(stream, copy)
                path = found.path
                twin = BronzeFile(key=digest, path=path, origin=path, size=found.size, hash=digest, seen_at=utc_now())
                twins.append(twin.replace(signature=found.signature))
        store = OverlayStore(backend.store, LocalStore(Path(copies)))
        arrivals = sort_arrivals(backend.ledger, store, name, definition.datasets[name], twins, lambda: files.runs)
    looked = max((to_micros(file.seen_at) for run in files.runs for file in run.files), default=0) * 1000
    warnings = []
    for file in (file for file in arrivals.to_load if forgot and file.repeats):
        # It passes for a value that went back. If it lay there at the last load, it was skipped then or before.
        if (modified_ns(file.signature) or looked) < looked:
            arrivals.skip(file.replace(repeats=None), file.repeats or "")
        else:
            warnings.append(
                f"{name}: {file.path} has the bytes of {file.repeats}, and the next run may load it as a newer state. "
                "If it is only a copy, take it out of the source first."
            )
    if forgot and definition.datasets[name].kind == "table" and not definition.datasets[name].lists_files:
        warnings += _maybe_renamed(pending, twins)
    with backend.ledger.write() as db:
        index.note_files(db, name, arrivals.repeats)
    return warnings


def _maybe_renamed(pending: Pending, twins: Sequence[BronzeFile]) -> Iterator[str]:
    """Only the ledger knew a file's new name. Once that file has changed too, its bytes no longer tell it."""
    paths, hashes = {twin.path for twin in twins}, {twin.hash for twin in twins}
    new = [file.path for file in pending.files if file.path not in pending.known and file.path not in paths]
    gone = [path for path, old in pending.known.items() if path not in pending.present and old.hash not in hashes]
    if new and gone:
        yield (
            f"{pending.name}: {listed(new, 3)} will be loaded as new, and the source no longer has "
            f"{listed(gone[::-1], 3)}. If a file was renamed and has changed since, give it its old name again, "
            "or both copies count."
        )
