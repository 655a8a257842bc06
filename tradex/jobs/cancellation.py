"""Canceling a job, or one run of it."""

from tradex.backend import Backend
from tradex.errors import TradexError
from tradex.models import jobs, runs
from tradex.models.states import JobState, RunState

REASON = "It was canceled."


def cancel_job(backend: Backend, job_id: str) -> None:
    with backend.ledger.write() as db:
        if not jobs.stop(db, job_id, JobState.CANCELED, REASON):
            raise _has_ended(f"Job {job_id}", jobs.get(db, job_id).status)


def cancel_run(backend: Backend, run_id: str) -> None:
    """Cancel one run. The rest of its job goes on, except what reads it."""
    with backend.ledger.write() as db:
        if not runs.fail(db, [run_id], REASON, RunState.CANCELED):
            raise _has_ended(f"Run {run_id}", runs.status(db, run_id))


def _has_ended(what: str, status: str | None) -> TradexError:
    return TradexError(f"{what} has already ended ({status}), so there is nothing to cancel.")
