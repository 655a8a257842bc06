"""Canceling a job, or one run of it."""

from tradex.backend import Backend
from tradex.errors import TradexError
from tradex.models import jobs, runs
from tradex.models.states import JobState, RunState

REASON = "It was canceled."


def cancel_job(backend: Backend, job_id: str) -> None:
    with backend.ledger.write() as db:
        if not jobs.stop(db, job_id, JobState.CANCELED, REASON):
            raise _has_ended(f"Job {job_id}", jobs.find(db, job_id))


def cancel_run(backend: Backend, run_id: str) -> None:
    """Cancel one run. The rest of its job goes on, except what reads it."""
    with backend.ledger.write() as db:
        if not runs.fail(db, [run_id], REASON, RunState.CANCELED):
            raise _has_ended(f"Run {run_id}", runs.find(db, run_id))


def _has_ended(what: str, row: jobs.JobRow | runs.RunRow | None) -> TradexError:
    return TradexError(f"{what} has already ended ({row and row.status}), so there is nothing to cancel.")
