"""Moving a job on: close the barriers that are done, plan the next wave, or end it."""

import logging

from sqlalchemy import Connection

from tradex.backend import Backend
from tradex.clock import utc_now
from tradex.errors import TransientError
from tradex.failures import explain
from tradex.jobs.planning import plan_wave
from tradex.models import runs
from tradex.models.job_tables import JOB_BY_ID, jobs, steps
from tradex.models.job_tables import barriers as barriers_table
from tradex.models.job_tables import runs as runs_table
from tradex.models.states import BarrierState, JobState, RunState, StepState
from tradex.sharding import barriers
from tradex.sharding.barriers import Batch

log = logging.getLogger(__name__)

_MOST_PLAN_FAILURES = 30


def advance(backend: Backend, job_id: str) -> list[Batch]:
    """The steps that can now be sent. Safe to call at any time, from any number of processes."""
    while True:
        with backend.ledger.write() as db:
            job = db.execute(JOB_BY_ID, {"job": job_id}).first()
            if job is None or job.status != JobState.RUNNING:
                return []
            batches, is_busy = barriers.forward(db, job_id)
        if is_busy:
            return batches
        try:
            if not plan_wave(backend, job):
                return []
        except Exception as raw:
            error = explain(raw)
            log.debug("planning failed", exc_info=True, extra={"job": job_id})
            with backend.ledger.write() as db:
                if isinstance(error, TransientError) and job.plan_failures < _MOST_PLAN_FAILURES:
                    db.execute(jobs.update().where(jobs.c.id == job_id).values(plan_failures=job.plan_failures + 1))
                else:
                    end_job(db, job_id, JobState.FAILED, str(error))
            return []


def end_job(db: Connection, job_id: str, state: JobState, reason: str) -> None:
    """Stop a job early. Its steps under way lose their leases, so they cannot publish."""
    under_way = (jobs.c.id == job_id) & (jobs.c.status == JobState.RUNNING)
    if not db.execute(
        jobs.update().where(under_way).values(status=state, error=reason, finished_at=utc_now())
    ).rowcount:
        return
    runs.fail(db, runs_table.c.job_id == job_id, reason, RunState(state))
    unfinished = steps.c.status.in_((StepState.WAITING, StepState.SENT, StepState.RUNNING))
    db.execute(
        steps.update().where(steps.c.job_id == job_id, unfinished).values(status=StepState.SKIPPED, payload=None)
    )
    unclosed = (barriers_table.c.job_id == job_id) & barriers_table.c.status.not_in(barriers.CLOSED)
    db.execute(
        barriers_table.update().where(unclosed).values(status=BarrierState.FAILED, error=reason, closed_at=utc_now())
    )
