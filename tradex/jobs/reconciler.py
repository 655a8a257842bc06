"""Mending, from the ledger, what a crash, a lost message or a dead worker leaves."""

from collections.abc import Callable
from datetime import timedelta

from tradex.backend import Backend
from tradex.clock import utc_now
from tradex.errors import TradexError
from tradex.jobs.monitor import advance
from tradex.jobs.owners import ORPHANED, is_abandoned, orphan_ids
from tradex.jobs.steps import MOST_ATTEMPTS
from tradex.models import barriers, jobs, runs, steps
from tradex.models.ledger import Ledger, Transaction
from tradex.models.states import JobState
from tradex.models.steps import RunningStep
from tradex.sharding.barriers import StepGroup, grouped

# A step that has taken this many workers down is not given another.
_MOST_DEATHS = 4
_RESENDS_PER_LEASE = 6
# How often a process that stays up looks after every job.
RECONCILES_PER_LEASE = 6


def reconcile(backend: Backend, job_id: str, is_empty: Callable[[str], bool]) -> list[StepGroup]:
    """The steps to send, for the first time or again. `is_empty` says whether a queue holds no message."""
    sent_before = utc_now() - timedelta(seconds=backend.settings.lease_seconds / _RESENDS_PER_LEASE)
    ledger = backend.ledger
    with ledger.read() as db:
        has_orphans, overdue = bool(orphan_ids(db)), runs.overdue(db)
        abandoned = [step for step in steps.running(db, job_id) if is_abandoned(step.worker, step.lease_until)]
        queues, has_rested = steps.unclaimed_queues(db, job_id, sent_before), steps.has_rested(db, job_id)
    if has_orphans:
        sweep_orphans(ledger)
    if overdue:
        with ledger.write(names=[run.name for run in overdue]) as db:
            runs.time_out(db, [run.id for run in overdue])
    for step in abandoned:
        with ledger.write(step=step.id) as db:
            _take_back(db, step)
    groups = []
    # A step that nobody claims and no queue holds was lost. A copy too many is harmless.
    if (empty := [queue for queue in queues if is_empty(queue)]) or abandoned or has_rested:
        with ledger.write(job=job_id) as db:
            sent = steps.resend(db, job_id, sent_before, empty)
            groups = grouped(barriers.of_job(db, job_id), sent) if sent else []
    return groups + advance(backend, job_id)


def _take_back(db: Transaction, step: RunningStep) -> None:
    if not steps.count_death(db, step):
        return
    if step.deaths + 1 < _MOST_DEATHS and step.attempts < MOST_ATTEMPTS:
        steps.put_back(db, step, "Its worker died or stopped answering.", step.deaths)
    else:
        cause = (
            f"A step of this run was tried {step.attempts} times, and its worker died or stopped answering "
            f"{step.deaths + 1} times. It may need more memory than the worker has: see the worker's log."
        )
        steps.end(db, step, TradexError(cause))


def sweep_orphans(ledger: Ledger) -> None:
    """`end_orphans`, with no lock unless there are any."""
    with ledger.read() as db:
        if not orphan_ids(db):
            return
    with ledger.write() as db:
        end_orphans(db)


def end_orphans(db: Transaction) -> None:
    """Free what a local run holds once its process is gone. It needs the whole ledger's lock."""
    for job_id in orphan_ids(db):
        jobs.stop(db, job_id, JobState.FAILED, ORPHANED)


def cluster_jobs(backend: Backend) -> list[str]:
    """The jobs under way on Celery, oldest first."""
    with backend.ledger.read() as db:
        return [job.id for job in jobs.running(db) if job.owner is None]
