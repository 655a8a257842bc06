"""The local runner: a loop and a thread pool over the same steps that Celery runs."""

import sys
import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path

from tradex.backend import Backend
from tradex.config.settings import Settings
from tradex.errors import TransientError
from tradex.failures import explain
from tradex.jobs.monitor import advance, end_job
from tradex.jobs.outcome import job_state
from tradex.jobs.owners import process_name
from tradex.jobs.reconciler import reconcile
from tradex.jobs.steps import run_step
from tradex.models import runs
from tradex.models.job_tables import jobs
from tradex.models.states import JobState
from tradex.parallel import CPU_THREADS

_TICK_SECONDS = 0.2


def own(backend: Backend, job_id: str, pid: int | None = None) -> None:
    lease_until = backend.lease_end()
    with backend.ledger.write() as db:
        runs.update_each(db, jobs, {job_id: {"owner": process_name(pid), "lease_until": lease_until}})


def drive(backend: Backend, job_id: str) -> None:
    """Run a job to its end."""
    # One more than the cores, since a step also waits for the disk and the ledger.
    pool = ThreadPoolExecutor(CPU_THREADS + 1, thread_name_prefix="tradex-step")
    try:
        _loop(backend, job_id, pool)
    except BaseException as error:
        is_fault = isinstance(error, Exception)
        reason = str(explain(error)) if is_fault else "It was interrupted."
        with backend.ledger.write() as db:
            end_job(db, job_id, JobState.FAILED if is_fault else JobState.CANCELED, reason)
        if not is_fault:
            raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _always(queue: str) -> bool:
    return True


def _never(queue: str) -> bool:
    return False


def _loop(backend: Backend, job_id: str, pool: ThreadPoolExecutor) -> None:
    running: set[Future[bool]] = set()
    batches = advance(backend, job_id)
    tended = answered = time.monotonic()
    while True:
        running |= {pool.submit(run_step, backend, step_id) for batch in batches for step_id in batch.step_ids}
        batches = []
        try:
            if not running:
                if job_state(backend, job_id) != JobState.RUNNING:
                    return
                time.sleep(_TICK_SECONDS)
            done, running = wait(running, _TICK_SECONDS, FIRST_COMPLETED)
            if any([step.result() for step in done]):  # noqa: C419 (each must raise its error)
                batches = advance(backend, job_id)
            is_idle = not (running or batches)
            if is_idle or time.monotonic() - tended > 1:
                if job_state(backend, job_id) != JobState.RUNNING:
                    return
                own(backend, job_id)
                batches += reconcile(backend, job_id, is_empty=_always if is_idle else _never)
                tended = time.monotonic()
            answered = time.monotonic()
        except TransientError:
            if time.monotonic() - answered > 2 * backend.settings.lease_seconds:
                raise
            time.sleep(1)


if __name__ == "__main__":
    # `tradex run --detach` hands its job to a process of its own.
    detached = Backend.open(Settings.from_environment(Path(sys.argv[1])))
    drive(detached, sys.argv[2])
    if detached.settings.alert_url:
        from tradex.jobs.alerts import alert_after

        alert_after(detached, sys.argv[2])
