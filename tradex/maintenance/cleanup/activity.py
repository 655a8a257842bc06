"""The work under way, which vacuum must stay clear of, and the ledger's rows of work long ended."""

import time
from datetime import datetime, timedelta

from tradex.backend import Backend
from tradex.clock import utc_now
from tradex.errors import TradexError
from tradex.jobs import submitters
from tradex.jobs.owners import is_dead
from tradex.maintenance.repair.ledger import end_broken_work
from tradex.models import audit, jobs, upkeep
from tradex.models.ledger import Transaction

# The store's clock is not the ledger's, and S3 counts in whole seconds.
_CLOCK_SLACK = timedelta(minutes=1)
# A program may ask after its job for this long, even if the job did nothing.
_KEEP_EMPTY_JOBS = timedelta(days=1)
_JOBS_PER_TRANSACTION = 200
_EVENTS_PER_TRANSACTION = 2000


def _active_jobs(db: Transaction) -> dict[str, datetime]:
    found = [*jobs.running(db), *audit.ending_jobs(db, utc_now())]
    return {job.id: job.created_at for job in found if not is_dead(job.owner)}


def busy_since(backend: Backend) -> list[datetime]:
    """For each piece of work under way, a time before it could have written or pinned a file."""
    # A mark goes only once its job is recorded, so in this order one of the two is seen.
    starts = [entry.modified for entry, is_live in submitters.marks(backend.store, utc_now()) if is_live]
    with backend.ledger.read() as db:
        return [start - _CLOCK_SLACK for start in (*starts, *_active_jobs(db).values())]


def wait_for_writers(backend: Backend) -> None:
    deadline = time.monotonic() + backend.settings.lease_seconds
    while True:
        with backend.ledger.write() as db:
            end_broken_work(db)
            writer = audit.any_writer(db)
        if writer is None or writer.job_id is None:
            return
        if time.monotonic() > deadline:
            raise TradexError(
                f"A job is writing {writer.name}. Try again when it ends, or `tradex cancel {writer.job_id[:8]}`."
            )
        time.sleep(0.2)


def trim_ledger(backend: Backend, before: datetime, *, dry_run: bool) -> int:
    """Remove the steps and barriers of jobs that ended before a time, and the events replaced by then. Counts them."""
    with backend.ledger.read() as db:
        active = _active_jobs(db)
        old = sorted(upkeep.jobs_with_steps(db, before) - active.keys())
        # A job under way may have read a pointer, and would record its update anew.
        replaced_by = min([before, *(start - _CLOCK_SLACK for start in active.values())])
        count = upkeep.count_events(db, replaced_by) if dry_run else 0
    for start in range(0, len(old), _JOBS_PER_TRANSACTION):
        with backend.ledger.write() as db:
            count += upkeep.count_steps(db, chosen := old[start : start + _JOBS_PER_TRANSACTION])
            if not dry_run:
                upkeep.delete_steps(db, chosen)
    if not dry_run:
        with backend.ledger.write() as db:
            upkeep.delete_empty_jobs(db, min(before, utc_now() - _KEEP_EMPTY_JOBS))
        while True:
            with backend.ledger.write() as db:
                if not (deleted := upkeep.delete_events(db, replaced_by, _EVENTS_PER_TRANSACTION)):
                    break
            count += deleted
    return count
