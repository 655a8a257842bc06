"""Creating jobs, reading them, and moving them from wave to wave until they end."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct, field
from msgspec.structs import asdict
from sqlalchemy import Connection, bindparam, select

from tradex.clock import TOLERANCE, utc_now
from tradex.models import barriers, runs, steps
from tradex.models.statements import fetch, select_as
from tradex.models.states import JobState, RunState
from tradex.models.tables.jobs import jobs
from tradex.models.tables.jobs import runs as runs_table


class JobRow(Struct, frozen=True):
    id: str
    client_id: str
    definition_hash: str
    request: dict[str, Any]
    owner: str | None = None
    lease_until: datetime | None = None
    status: str = JobState.RUNNING
    wave: int = 0
    passed: dict[str, str] = field(default_factory=dict)
    blocked_by: str | None = None
    plan_failures: int = 0
    error: str | None = None
    created_at: datetime = field(default_factory=utc_now)
    finished_at: datetime | None = None


_IS_RUNNING = jobs.c.status == JobState.RUNNING
_BY_ID = select_as(JobRow, jobs).where(jobs.c.id == bindparam("job"))
_RUNNING = select_as(JobRow, jobs).where(_IS_RUNNING).order_by(jobs.c.created_at)
_UPDATE_IF_RUNNING = jobs.update().where(jobs.c.id == bindparam("job"), _IS_RUNNING)
_UPDATE_IF_UNMOVED = _UPDATE_IF_RUNNING.where(jobs.c.wave == bindparam("seen"))
_QUEUED = (
    select(runs_table.c.name, jobs.c.created_at, jobs.c.id, jobs.c.owner)
    .join_from(runs_table, jobs)
    .where(_IS_RUNNING, runs_table.c.status == RunState.QUEUED)
)


def create(db: Connection, job: JobRow) -> None:
    """Date it after the jobs under way, since that is their order and their clients' clocks may differ a little."""
    ahead = [other.created_at for other in running(db) if other.created_at < job.created_at + TOLERANCE]
    created_at = max([job.created_at, *(moment + timedelta(microseconds=1) for moment in ahead)])
    db.execute(jobs.insert(), asdict(job) | {"created_at": created_at})


def find(db: Connection, job_id: str) -> JobRow | None:
    return next(iter(fetch(db, JobRow, _BY_ID, job=job_id)), None)


def get(db: Connection, job_id: str) -> JobRow:
    return JobRow(*db.execute(_BY_ID, {"job": job_id}).one())


def running(db: Connection) -> list[JobRow]:
    """Oldest first."""
    return fetch(db, JobRow, _RUNNING)


def queued_before(db: Connection, job: JobRow) -> set[str]:
    """The datasets that an earlier job has yet to start on.

    Maintenance runs in its own process, so that it needs no worker: it does not wait for those of a cluster.
    """
    earlier = (run for run in db.execute(_QUEUED) if (run.created_at, run.id) < (job.created_at, job.id))
    return {run.name for run in earlier if bool(run.owner) == bool(job.owner)}


def lease(db: Connection, job_id: str, owner: str, until: datetime) -> None:
    db.execute(_UPDATE_IF_RUNNING, {"job": job_id, "owner": owner, "lease_until": until})


def claim_wave(db: Connection, job: JobRow, blocked_by: Sequence[str]) -> bool:
    """Take the job's next wave, or note the names that it waits for. False if the job has moved since it was read."""
    values = {"wave": job.wave + (not blocked_by), "blocked_by": ", ".join(blocked_by) or None, "plan_failures": 0}
    return bool(db.execute(_UPDATE_IF_UNMOVED, {"job": job.id, "seen": job.wave, **values}).rowcount)


def count_plan_failure(db: Connection, job: JobRow) -> None:
    db.execute(_UPDATE_IF_UNMOVED, {"job": job.id, "seen": job.wave, "plan_failures": job.plan_failures + 1})


def finish(db: Connection, job_id: str, state: JobState, passed: Mapping[str, str]) -> None:
    """End a job that has nothing left to do."""
    db.execute(_UPDATE_IF_RUNNING, {"job": job_id, "status": state, "passed": passed, "finished_at": utc_now()})


def stop(db: Connection, job_id: str, state: JobState, reason: str) -> bool:
    """End a job early, under the whole ledger's lock. False if it had already ended.

    Its steps lose their leases, so they cannot publish.
    """
    ended = {"job": job_id, "status": state, "error": reason, "finished_at": utc_now()}
    if not db.execute(_UPDATE_IF_RUNNING, ended).rowcount:
        return False
    runs.fail_where(db, runs_table.c.job_id == job_id, reason, RunState(state))
    steps.skip_job(db, job_id)
    barriers.fail_job(db, job_id, reason)
    return True
