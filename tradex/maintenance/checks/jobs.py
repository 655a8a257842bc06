"""The invariants of jobs, barriers and runs. Each check is one query, so it sees one state of a busy ledger."""

from collections.abc import Iterator

from tradex.jobs.owners import is_orphan
from tradex.maintenance.findings import Finding, note, problem
from tradex.models import audit, jobs
from tradex.models.ledger import Transaction


def job_findings(db: Transaction) -> Iterator[Finding]:
    for run in audit.stuck_runs(db):
        yield problem(run.name, f"Run {run.id} is {run.status}, but no job is running it, so it holds up the next.")
    for barrier in audit.miscounted_barriers(db):
        yield problem(
            f"job {barrier.job_id[:8]}",
            f"The barrier of {barrier.stage}, shard {barrier.shard}, is {barrier.status} with {barrier.chunks_done:,} "
            f"of {barrier.chunks_sent:,} chunks done, which its steps do not bear out.",
        )
    for job in jobs.running(db):
        if is_orphan(job):
            yield note(f"job {job.id[:8]}", "The process that ran it was stopped.")
