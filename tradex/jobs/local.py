"""The local runner: a loop and a thread pool over the same steps that Celery runs."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path

from tradex.backend import Backend
from tradex.errors import TransientError
from tradex.failures import explain
from tradex.jobs.monitor import advance
from tradex.jobs.outcome import job_state
from tradex.jobs.owners import process_name
from tradex.jobs.reconciler import reconcile, sweep_orphans
from tradex.jobs.steps import run_step
from tradex.models import jobs
from tradex.models.states import JobState
from tradex.parallel import CPU_THREADS, ThreadPool
from tradex.sharding import routes
from tradex.sharding.barriers import StepGroup

_TICK_SECONDS = 0.2
_STOP_SECONDS = 5


class LocalRunner:
    """Runs each job in a thread, which Python waits for before it exits.

    With `detach_from`, a project's folder, each job gets a process of its own instead.
    """

    def __init__(self, backend: Backend, detach_from: Path | None = None) -> None:
        self.backend, self.detach_from = backend, detach_from
        self._threads: dict[str, threading.Thread] = {}

    def start(self, job_id: str) -> None:
        if self.detach_from:
            command = [sys.executable, "-P", "-m", "tradex.detached", str(self.detach_from), job_id]
            quiet = subprocess.DEVNULL
            child = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
            _lease(self.backend, job_id, child.pid)
            return
        self._threads[job_id] = threading.Thread(target=drive, args=(self.backend, job_id), name="tradex-job")
        self._threads[job_id].start()

    def tend(self, job_id: str, seconds: float) -> Sequence[str]:
        if (thread := self._threads.get(job_id)) and thread.is_alive():
            thread.join(seconds)
            return ()
        time.sleep(seconds)
        if thread:
            _stop(self.backend, job_id, JobState.FAILED, "Its runner stopped before it was done.")
        self.reconcile_all()
        return ()

    def reconcile_all(self) -> None:
        self._threads = {job_id: thread for job_id, thread in self._threads.items() if thread.is_alive()}
        sweep_orphans(self.backend.ledger)

    def finish(self, seconds: float = _STOP_SECONDS) -> None:
        """Give the jobs under way this long, and cancel what is left."""
        deadline = time.monotonic() + seconds
        reason = "Its process was stopped. The next run does what is left."
        for job_id, thread in self._threads.items():
            thread.join(max(deadline - time.monotonic(), 0))
            if thread.is_alive():
                _stop(self.backend, job_id, JobState.CANCELED, reason)


def _lease(backend: Backend, job_id: str, pid: int | None = None) -> None:
    with backend.ledger.write(job=job_id) as db:
        jobs.lease(db, job_id, process_name(pid), backend.lease_end())


def _stop(backend: Backend, job_id: str, state: JobState, reason: str) -> None:
    with backend.ledger.write() as db:
        jobs.stop(db, job_id, state, reason)


def drive(backend: Backend, job_id: str) -> None:
    """Run a job to its end."""
    # One more than the cores, since a step also waits for the disk and the ledger.
    pool = ThreadPool(CPU_THREADS + 1, "tradex-step")
    # Apart, so that slow sources leave threads for the results that do not read them.
    loads = ThreadPool(CPU_THREADS + 1, "tradex-step")
    # Apart again, so that one dataset commits while the next is parsed.
    parsing = ThreadPool(CPU_THREADS, "tradex-step")

    def pool_for(group: StepGroup) -> ThreadPool:
        return pool if group.stage != routes.INGEST.stage else parsing if group.shard else loads

    try:
        _loop(backend, job_id, pool_for)
    except BaseException as error:
        is_fault = isinstance(error, Exception)
        reason = str(explain(error)) if is_fault else "It was interrupted."
        _stop(backend, job_id, JobState.FAILED if is_fault else JobState.CANCELED, reason)
        if not is_fault:
            raise
    finally:
        for each in (pool, loads, parsing):
            each.shutdown(wait=False, cancel_futures=True)


def _loop(backend: Backend, job_id: str, pool_for: Callable[[StepGroup], ThreadPool]) -> None:
    running: set[Future[bool]] = set()
    groups = advance(backend, job_id)
    tended = answered = time.monotonic()
    while True:
        running |= {pool_for(group).submit(run_step, backend, step) for group in groups for step in group.step_ids}
        groups = []
        try:
            if not running:
                if job_state(backend, job_id) != JobState.RUNNING:
                    return
                time.sleep(_TICK_SECONDS)
            done, running = wait(running, _TICK_SECONDS, FIRST_COMPLETED)
            if any([step.result() for step in done]):  # noqa: C419 (each must raise its error)
                groups = advance(backend, job_id)
            is_idle = not (running or groups)
            if is_idle or time.monotonic() - tended > 1:
                if job_state(backend, job_id) != JobState.RUNNING:
                    return
                _lease(backend, job_id)
                groups += reconcile(backend, job_id, is_empty=lambda _: is_idle)  # noqa: B023 (called at once)
                tended = time.monotonic()
            answered = time.monotonic()
        except TransientError:
            if time.monotonic() - answered > 2 * backend.settings.lease_seconds:
                raise
            time.sleep(1)
