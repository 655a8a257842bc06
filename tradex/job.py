"""A handle on a submitted job, whichever runner has it."""

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tradex.backend import Backend
from tradex.errors import TransientError, WaitTimeoutError
from tradex.jobs import cancellation
from tradex.jobs.local import LocalRunner
from tradex.jobs.outcome import JobOutcome, job_outcome, job_state
from tradex.jobs.runner import Runner
from tradex.models import jobs
from tradex.models.states import JobState

log = logging.getLogger("tradex")

# How long a wait outlasts a ledger that does not answer, in leases.
_PATIENCE = 10


def runner_for(backend: Backend, detach_from: Path | None = None) -> Runner:
    """The runner that the settings choose. A job on Celery is detached as it is."""
    if not backend.on_celery:
        return LocalRunner(backend, detach_from)
    from tradex.tasks.runner import CeleryRunner

    return CeleryRunner(backend)


class JobWatch:
    """A submitted job with its runner, for whoever waits for it."""

    def __init__(self, backend: Backend, runner: Runner, job_id: str, warnings: Sequence[str] = ()) -> None:
        self.id, self.backend = job_id, backend
        self._runner, self._warnings = runner, list(warnings)

    def cancel(self) -> None:
        with self.backend.ledger.write() as db:
            jobs.stop(db, self.id, JobState.CANCELED, cancellation.REASON)

    def _alert(self, warn: Callable[[str], None]) -> None:
        if self.backend.settings.alert_url:
            from tradex.beat.alerts import alert_after

            for warning in alert_after(self.backend, self.id):
                warn(warning)

    def follow(
        self, timeout: float | None, warn: Callable[[str], None], tick: Callable[[], None] = lambda: None
    ) -> JobOutcome:
        """Wait for the job's end, helping it along. `tick` is called a few times a second meanwhile."""
        started = answered = time.monotonic()
        said: set[str] = set()
        pending: Sequence[str] = self._warnings
        self._warnings = []
        while True:
            for warning in pending:
                if warning not in said:
                    said.add(warning)
                    warn(warning)
            try:
                if (outcome := job_outcome(self.backend, self.id)).status != JobState.RUNNING:
                    self._alert(warn)
                    return outcome
                answered = time.monotonic()
                left = float("inf") if timeout is None else started + timeout - answered
                if left <= 0:
                    raise WaitTimeoutError(f"Job {self.id} is still running after {timeout} seconds.")
                tick()
                pending = self._runner.tend(self.id, min(left, 0.25))
            except TransientError as error:
                waited = time.monotonic() - answered
                is_overdue = timeout is not None and time.monotonic() - started > timeout
                if is_overdue or waited > _PATIENCE * self.backend.settings.lease_seconds:
                    raise
                pending = [f"{error} Trying again."]
                time.sleep(0.5)


class Job:
    """Public: `id`, `status`, `wait` and `cancel`."""

    def __init__(self, watch: JobWatch) -> None:
        self.id, self._watch = watch.id, watch
        self._is_logged = False

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.status}>"

    @property
    def status(self) -> str:
        """running, succeeded, failed or canceled."""
        return job_state(self._watch.backend, self.id)

    def wait(self, timeout: float | None = None) -> "Job":
        """Wait for the end. Raises a TradexError if the job fails, or is still running after `timeout` seconds."""
        outcome = self._watch.follow(timeout, log.warning)
        if not self._is_logged:
            self._is_logged = True
            for run in outcome.runs:
                for warning in run.summary.warnings:
                    log.warning("%s: %s", run.name, warning)
        if error := outcome.exception():
            raise error
        return self

    def cancel(self) -> None:
        """What the job has published stays. A job that has ended is left as it is."""
        self._watch.cancel()
