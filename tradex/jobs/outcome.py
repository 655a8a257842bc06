"""How a job is doing, and how it ended."""

from datetime import datetime
from typing import Any, Self

from msgspec import Struct
from sqlalchemy import func, select

from tradex.backend import Backend
from tradex.errors import ConfigError, JobFailedError, TradexError
from tradex.models.base import AnyRow
from tradex.models.job_tables import JOB_BY_ID, barriers, jobs, runs, steps
from tradex.models.states import JobState, RunState, StepState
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
    def from_row(cls, row: AnyRow) -> Self:
        stored = row.summary or {}
        summary = Summary(**{**stored, "counts": Counts(**stored["counts"]) if stored.get("counts") else None})
        columns: dict[str, Any] = {name: getattr(row, name) for name in cls.__struct_fields__}
        columns["summary"] = summary
        return cls(**columns)


RUN_COLUMNS = [runs.c[name] for name in Run.__struct_fields__]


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
        return db.execute(JOB_BY_ID, {"job": job_id}).one().status


def job_outcome(backend: Backend, job_id: str) -> JobOutcome:
    with backend.ledger.read() as db:
        job = db.execute(JOB_BY_ID, {"job": job_id}).one()
        rows = db.execute(select(*RUN_COLUMNS).where(runs.c.job_id == job_id).order_by(runs.c.created_at)).all()
    return JobOutcome(job.id, job.status, job.error, [Run.from_row(row) for row in rows], job.passed)


def job_progress(backend: Backend, job_id: str) -> Progress:
    totals = select(func.sum(barriers.c.chunks_done), func.sum(barriers.c.chunks_sent)).where(
        barriers.c.job_id == job_id
    )
    retrying = (steps.c.status == StepState.WAITING) & steps.c.error.is_not(None)
    active = select(barriers.c.stage, barriers.c.table_name, steps.c.progress, steps.c.error).join_from(steps, barriers)
    with backend.ledger.read() as db:
        done, sent = db.execute(totals).one()
        blocked_by = db.scalar(select(jobs.c.blocked_by).where(jobs.c.id == job_id))
        rows = db.execute(
            active.where(steps.c.job_id == job_id, (steps.c.status == StepState.RUNNING) | retrying)
        ).all()
    doing = [
        f"{stage} {table}".strip() + (f" (trying again: {error})" if error else f" ({progress})" if progress else "")
        for stage, table, progress, error in rows
    ]
    idle = "waiting for a worker" if backend.on_celery else "planning"
    waiting = f"waiting for another job to finish with {blocked_by}" if blocked_by else idle
    return Progress(done or 0, sent or 0, ", ".join(dict.fromkeys(doing)) or waiting)
