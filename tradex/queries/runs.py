"""Runs and jobs, as the ledger has them."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from tradex.backend import Backend
from tradex.errors import ConfigError
from tradex.jobs.outcome import Run
from tradex.jobs.owners import ORPHANED, is_orphan, orphan_ids
from tradex.models import history, jobs, runs
from tradex.models.history import RunFilter, StageRow
from tradex.models.states import CLOSED, UNFINISHED, BarrierState, JobState, RunState


class JobDetail(Struct, frozen=True):
    id: str
    status: str
    client_id: str
    created_at: datetime
    finished_at: datetime | None
    error: str | None
    blocked_by: str | None
    # Results that were held back or are waiting: name -> why.
    passed: dict[str, str]
    runs: list[Run]
    stages: list[StageRow]


class Identified(Struct, frozen=True):
    """A job, or a run and its job. A metric's waiting run has no job yet."""

    run: Run | None
    job_id: str | None


def _run(row: runs.RunRow, orphans: Collection[str]) -> Run:
    """A killed process cannot record its end. Until the next run does, its work is shown as it will then be."""
    run = Run.from_row(row)
    is_stopped = run.job_id in orphans and run.status in UNFINISHED
    return replace(run, status=RunState.FAILED, error=ORPHANED) if is_stopped else run


def list_runs(
    backend: Backend, wanted: RunFilter | None = None, *, limit: int | None = None, skip: int = 0
) -> list[Run]:
    """The wanted runs, by default all, newest first."""
    with backend.ledger.read() as db:
        orphans = orphan_ids(db)
        return [_run(row, orphans) for row in history.chosen_runs(db, wanted or RunFilter(), orphans, limit, skip)]


def identify(backend: Backend, prefix: str) -> Identified:
    """The one run or job whose id starts like this."""
    start = prefix.strip().lower()
    found: list[Identified] = []
    if start and start.isprintable():
        with backend.ledger.read() as db:
            rows = history.runs_starting_with(db, start, 2)
            found += [Identified(_run(row, orphan_ids(db)), row.job_id) for row in rows]
            found += [Identified(None, job_id) for job_id in history.job_ids_starting_with(db, start, 2)]
    if not found:
        raise ConfigError(f'There is no run or job "{prefix}". `tradex runs` lists them.')
    if len(found) > 1:
        raise ConfigError(f'Several runs or jobs start with "{prefix}". Give more of the id.')
    return found[0]


def job_detail(backend: Backend, job_id: str) -> JobDetail:
    with backend.ledger.read() as db:
        job, rows, stages = jobs.get(db, job_id), runs.of_job(db, job_id), history.stages(db, job_id)
    orphans = [job.id] if job.status == JobState.RUNNING and is_orphan(job) else []
    if orphans:
        job = replace(job, status=JobState.FAILED, error=ORPHANED, blocked_by=None)
        stages = [s if s.barrier in CLOSED else replace(s, barrier=BarrierState.FAILED, activity=None) for s in stages]
    own = (job.id, job.status, job.client_id, job.created_at, job.finished_at, job.error, job.blocked_by, job.passed)
    return JobDetail(*own, runs=[_run(row, orphans) for row in rows], stages=stages)


def by_stage(stages: Iterable[StageRow]) -> list[list[StageRow]]:
    """The shards of each stage together. A stage comes again where another wave or another filter led to it."""
    lines: list[list[StageRow]] = []
    for stage in stages:
        last = lines[-1][-1] if lines else None
        if last and (last.stage, last.table, last.shard + 1) == (stage.stage, stage.table, stage.shard) and last.shard:
            lines[-1].append(stage)
        else:
            lines.append([stage])
    return lines


def seconds_taken(work: Run | JobDetail) -> float | None:
    start = work.started_at if isinstance(work, Run) else work.created_at
    return round((work.finished_at - start).total_seconds(), 3) if start and work.finished_at else None


def outcome_of(run: Run) -> str:
    """What a run did, or why it did not, in one line."""
    if run.error:
        return run.error
    if counts := run.summary.counts:
        return ", ".join(f"{count:,} {name}" for name, count in asdict(counts).items() if count or name == "read")
    return run.summary.trigger or ""


def run_document(run: Run) -> dict[str, Any]:
    own = {name: value for name, value in asdict(run).items() if name not in ("summary", "config_error")}
    return {**own, "seconds": seconds_taken(run), "outcome": outcome_of(run), **asdict(run.summary)}


def detail_document(run: Run | None, job: JobDetail | None) -> dict[str, Any]:
    """A run with the stages of its job, or a job with its runs."""
    if run:
        return {**run_document(run), "stages": job.stages if job else []}
    assert job
    of_runs = [run_document(run) for run in job.runs]
    return {"id": job.id, "kind": "job", **asdict(job), "seconds": seconds_taken(job), "runs": of_runs}
