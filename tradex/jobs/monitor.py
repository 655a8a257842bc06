"""Moving a job on: close the barriers that are done, plan the next wave, or end it."""

import logging
from datetime import timedelta

from tradex.backend import Backend
from tradex.clock import utc_now
from tradex.errors import TransientError
from tradex.failures import explain
from tradex.jobs.planning import plan_wave
from tradex.models import jobs
from tradex.models.states import JobState
from tradex.sharding import barriers, routes
from tradex.sharding.barriers import StepGroup

log = logging.getLogger(__name__)

_MOST_PLAN_FAILURES = 30
# After this long, the results that do not read a source stop waiting for it.
_SLOW = timedelta(seconds=1)


def advance(backend: Backend, job_id: str) -> list[StepGroup]:
    """The steps that can now be sent. Safe to call at any time, from any number of processes."""
    while True:
        with backend.ledger.write() as db:
            job = jobs.find(db, job_id)
            if job is None or job.status != JobState.RUNNING:
                return []
            groups, busy = barriers.forward(db, job_id)
        is_early = busy == {routes.INGEST.stage} and not groups and utc_now() - job.created_at > _SLOW
        if busy and not is_early:
            return groups
        try:
            if not plan_wave(backend, job, is_early):
                return []
        except Exception as raw:
            error = explain(raw)
            log.debug("planning failed", exc_info=True, extra={"job": job_id})
            with backend.ledger.write() as db:
                if isinstance(error, TransientError) and job.plan_failures < _MOST_PLAN_FAILURES:
                    jobs.count_plan_failure(db, job)
                else:
                    jobs.stop(db, job_id, JobState.FAILED, str(error))
            return []
