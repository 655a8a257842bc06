"""Beat's rounds: reconcile, tick and alert, whatever goes wrong in any of them."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tradex.backend import Backend
from tradex.beat import schedules
from tradex.beat.alerts import send_alerts
from tradex.beat.outages import Outage
from tradex.beat.vacuuming import Vacuuming
from tradex.clock import utc_now
from tradex.config.definition import PROJECT_FILE, Definition
from tradex.config.loader import Loader
from tradex.failures import explain
from tradex.jobs.outcome import job_outcome, job_state
from tradex.jobs.reconciler import RECONCILES_PER_LEASE
from tradex.jobs.request import latest_definition, successor
from tradex.jobs.runner import Runner
from tradex.models.states import JobState
from tradex.publish.identity import Deployment

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_ALERTS_PER_LEASE = 2


def warn_of_local_files(definition: Definition) -> None:
    """Name the datasets that a beat outside the project's folder cannot reach."""
    for name, dataset in definition.datasets.items():
        if (dataset.schedule or dataset.idle_timeout) and dataset.effective_source.has_local_files:
            log.warning("%s reads local files, so only a beat in the project's folder can run it.", name)


class Beat:
    """Does the rounds. With no `folder` it goes by the project file that was last submitted."""

    def __init__(self, backend: Backend, folder: Path | None, runner: Runner) -> None:
        self.backend, self.folder, self.runner = backend, folder, runner
        self._loader = Loader(folder.resolve()) if folder else None
        self._definition = self._own = self._loader.load() if self._loader else None
        self._written_at = self._loader.written_at() if self._loader else utc_now()
        self._memory = schedules.Memory()
        self.vacuuming = Vacuuming(backend)
        self._started: list[str] = []
        self._troubles: dict[str, str] = {}
        self._next_reconcile = self._next_alert = 0.0

    def run(self, stop: threading.Event) -> None:
        log.info("beat ready.")
        outage = Outage(url) if (url := self.backend.settings.alert_url) else None
        while not stop.is_set():
            self.round()
            if outage and self._definition:
                with self._surviving("telling of an outage"):
                    trouble = self._troubles.get("reconciling") or self._troubles.get("alerting")
                    outage.note(self._definition.project, trouble, self.backend.clock())
            stop.wait(_TICK_SECONDS)

    def round(self) -> None:
        lease, now = self.backend.settings.lease_seconds, time.monotonic()
        if now >= self._next_reconcile:
            self._next_reconcile = now + lease / RECONCILES_PER_LEASE
            with self._surviving("reconciling"):
                self._check_deployment()
                self.runner.reconcile_all()
        with self._surviving("reading the project file"):
            self._refresh()
        if (definition := self._definition) is None:
            return
        # With the broker down a job would fail at once, and its turn be lost.
        if "reconciling" not in self._troubles:
            with self._surviving("scheduling"):
                self._tick(definition)
            with self._surviving("vacuuming"):
                self.vacuuming.tick(definition)
        with self._surviving("following jobs"):
            self._follow()
        if now >= self._next_alert:
            self._next_alert = now + lease / _ALERTS_PER_LEASE
            with self._surviving("alerting"):
                for warning in send_alerts(self.backend, definition):
                    log.warning("%s", warning)

    def _refresh(self) -> None:
        """Read the project file again. One that does not load leaves the last good one in force."""
        if self._loader:
            self._refresh_from(self._loader)
            return
        latest = latest_definition(self.backend.ledger)
        if latest and latest != self._definition:
            warn_of_local_files(latest)
        self._definition = latest

    def _refresh_from(self, loader: Loader) -> None:
        """A stale folder must not undo the project file that a colleague has submitted since."""
        file = loader.path / PROJECT_FILE
        if (own := loader.load()) is not self._own:
            self._own, self._written_at = own, utc_now()
        if newer := successor(self.backend.ledger, own, self._written_at):
            # Its exports go where its files are read: here, and not in the copy of the folder that it was run from.
            project = newer.project if newer.states_project else own.project
            newer = newer.model_copy(update={"folder": newer.folder and str(loader.path), "project": project})
            newer = None if newer.to_json() == own.to_json() else newer
        if newer and newer != self._definition:
            log.warning("A newer project file was run from elsewhere, and beat goes by that. Update %s.", file)
        self._definition = newer or own

    def _check_deployment(self) -> None:
        deployment = Deployment(self.backend)
        if not (self.folder and self._definition):
            deployment.check_worker()
            return
        for warning in deployment.claim(self._definition, self.folder):
            log.warning("%s", warning)

    def _tick(self, definition: Definition) -> None:
        for job_id in schedules.tick(self.backend, definition, self.folder, self.backend.clock(), self._memory):
            self._started.append(job_id)
            self.runner.start(job_id)

    def _follow(self) -> None:
        for job_id in [job_id for job_id in self._started if job_state(self.backend, job_id) != JobState.RUNNING]:
            self._started.remove(job_id)
            outcome = job_outcome(self.backend, job_id)
            for run in outcome.runs:
                for warning in run.summary.warnings:
                    log.warning("%s: %s", run.name, warning, extra={"job": job_id})
            if error := outcome.exception():
                log.warning("%s", error, extra={"job": job_id})
            elif outcome.runs:
                log.info(
                    "updated %s", ", ".join(dict.fromkeys(run.name for run in outcome.runs)), extra={"job": job_id}
                )
            if outcome.runs:
                self._next_alert = 0.0

    @contextmanager
    def _surviving(self, doing: str) -> Iterator[None]:
        """Catch any error. It is logged when it first occurs, and again when it has passed."""
        try:
            yield
        except Exception as raw:
            if self._troubles.get(doing) != (text := str(explain(raw))):
                log.warning("%s failed: %s", doing, text, exc_info=log.isEnabledFor(logging.DEBUG))
            self._troubles[doing] = text
        else:
            if self._troubles.pop(doing, None):
                log.info("%s works again", doing)
