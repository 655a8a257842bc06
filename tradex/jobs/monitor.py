"""Moving a job on: close the barriers that are done, plan the next wave, or end it."""

import logging

from tradex.backend import Backend
from tradex.errors import TransientError
from tradex.failures import explain
from tradex.jobs.planning import Outdated, plan_wave, read_facts
from tradex.models import jobs
from tradex.models.states import JobState
from tradex.sharding import barriers
from tradex.sharding.barriers import StepGroup

log = logging.getLogger(__name__)

_MOST_PLAN_FAILURES = 30


def advance(backend: Backend, job_id: str) -> list[StepGroup]:
    """The steps that can now be sent. Safe to call at any time, from any number of processes."""
    while True:
        with backend.ledger.write(job=job_id) as db:
            job = jobs.find(db, job_id)
            if job is None or job.status != JobState.RUNNING:
                return []
            groups, is_busy = barriers.forward(db, job_id)
            if groups or (facts := read_facts(db, job, is_busy)) is None:
                return groups
        try:
            return plan_wave(backend, facts)
        except Outdated:
            continue
        except Exception as raw:
            error = explain(raw)
            log.debug("planning failed", exc_info=True, extra={"job": job_id})
            if is_busy:
                # The runs under way may mend it. If not, it comes again when they have ended.
                return []
            with backend.ledger.write() as db:
                if isinstance(error, TransientError) and job.plan_failures < _MOST_PLAN_FAILURES:
                    jobs.count_plan_failure(db, job)
                else:
                    jobs.stop(db, job_id, JobState.FAILED, str(error))
            return []
