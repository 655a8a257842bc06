"""How a job is doing, and how it ended."""

from datetime import datetime
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import asdict, astuple

from tradex.backend import Backend
from tradex.errors import ConfigError, JobFailedError, TradexError
from tradex.models import barriers, jobs, runs, steps
from tradex.models.states import JobState, RunState
from tradex.publish.summary import Counts, Summary


class Run(Struct, frozen=True):
    id: str
    kind: str
    name: str
    status: str
    job_id: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    error: str | None
    config_error: bool
    summary: Summary

    @classmethod
    def from_row(cls, row: runs.RunRow) -> Self:
        stored = row.summary or {}
        summary = Summary(**{**stored, "counts": Counts(**stored["counts"]) if stored.get("counts") else None})
        columns: dict[str, Any] = asdict(row) | {"summary": summary}
        return cls(**columns)


class JobOutcome(Struct, frozen=True):
    id: str
    status: str
    error: str | None
    runs: list[Run]
    # Results that were held back or are waiting: name -> why.
    passed: dict[str, str]

    @property
    def failures(self) -> list[Run]:
        return [run for run in self.runs if run.status in (RunState.FAILED, RunState.TIMED_OUT, RunState.CANCELED)]

    def exception(self) -> TradexError | None:
        if self.status in (JobState.SUCCEEDED, JobState.RUNNING):
            return None
        names: dict[str | None, list[str]] = {}
        for run in self.failures:
            names.setdefault(run.error, []).append(run.name)
        lines = [f"{', '.join(failed)}: {error}" for error, failed in names.items()]
        if self.error and self.error not in names:
            lines.append(self.error)
        kind = ConfigError if any(run.config_error for run in self.failures) else JobFailedError
        return kind("\n".join(lines))


class Progress(Struct, frozen=True):
    chunks_done: int
    chunks_sent: int
    activity: str


def job_state(backend: Backend, job_id: str) -> str:
    with backend.ledger.read() as db:
        return jobs.get(db, job_id).status


def job_outcome(backend: Backend, job_id: str) -> JobOutcome:
    """A job that is still running is given without its runs."""
    with backend.ledger.read() as db:
        job = jobs.get(db, job_id)
        rows = [] if job.status == JobState.RUNNING else runs.of_job(db, job_id)
    return JobOutcome(job.id, job.status, job.error, [Run.from_row(row) for row in rows], job.passed)


def job_progress(backend: Backend, job_id: str) -> Progress:
    with backend.ledger.read() as db:
        own, blocked_by = barriers.of_job(db, job_id), jobs.get(db, job_id).blocked_by
        active = steps.activity(db, job_id)
    done, sent = sum(barrier.chunks_done for barrier in own), sum(barrier.chunks_sent for barrier in own)
    doing = [
        f"{stage} {table}".strip() + (f" (trying again: {error})" if error else f" ({progress})" if progress else "")
        for stage, table, progress, error in map(astuple, active)
    ]
    idle = "waiting for a worker" if backend.on_celery else "planning"
    waiting = f"waiting for another job to finish with {blocked_by}" if blocked_by else idle
    return Progress(done, sent, ", ".join(dict.fromkeys(doing)) or waiting)
