"""The Celery runner: it sends a job's steps to the workers, and mends what goes missing."""

import logging
import shlex
import time
from collections.abc import Iterable, Sequence
from typing import NoReturn

from tradex.backend import Backend
from tradex.errors import ConfigError, TradexError, TransientError
from tradex.jobs import monitor, reconciler
from tradex.jobs.outcome import job_state
from tradex.models import barriers, definitions, identity, jobs, runs, steps
from tradex.models.states import CLOSED, JobState, StepState
from tradex.sharding import routes
from tradex.tasks import events, topology
from tradex.tasks.app import CLOSE_BARRIER
from tradex.tasks.broker import Depth, broker_for

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_RECONCILE_SECONDS = 1.0
# A running worker takes a moment to learn of a new queue.
_GRACE_SECONDS = 3.0


class CeleryRunner:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._broker = broker_for(backend.settings)
        self._reconciled = self._helped = time.monotonic()
        self._unserved_since: dict[str, float] = {}

    def start(self, job_id: str) -> None:
        try:
            self._broker.declare()
            is_shared = self._shares_its_host()
        except TransientError as error:
            self._refuse(
                job_id, TransientError(f"{error} Nothing was run. Start RabbitMQ, or correct TRADEX_BROKER_URL.")
            )
        if is_shared:
            message = (
                f"A worker at {self._broker.place} goes by another ledger than {self.backend.ledger.place}, and would "
                "take this job's steps. Nothing was run. Give each project a virtual host of its own in "
                "TRADEX_BROKER_URL, and all of its workers the same TRADEX_DATABASE_URL."
            )
            self._refuse(job_id, ConfigError(message))
        try:
            self.advance(job_id)
        except TransientError as error:
            log.info("left to the reconciler: %s", error, extra={"job": job_id})

    def _shares_its_host(self) -> bool:
        ledger_id = identity.get(self.backend.ledger).ledger_id
        # Workers take a moment to notice that their ledger was made anew.
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._broker.foreign_workers(ledger_id) > 0:
            if time.monotonic() > deadline:
                return True
            time.sleep(_POLL_SECONDS)
        return False

    def _refuse(self, job_id: str, error: TradexError) -> NoReturn:
        with self.backend.ledger.write() as db:
            jobs.stop(db, job_id, JobState.FAILED, str(error))
        raise error from None

    def tend(self, job_id: str, seconds: float) -> Sequence[str]:
        deadline, warnings = time.monotonic() + seconds, []
        if time.monotonic() - self._reconciled >= _RECONCILE_SECONDS:
            warnings = self._look_after(job_id)
            self._reconciled = time.monotonic()
        while job_state(self.backend, job_id) == JobState.RUNNING:
            if (left := deadline - time.monotonic()) <= 0:
                return warnings
            time.sleep(min(left, _POLL_SECONDS))
        return ()

    def _look_after(self, job_id: str) -> list[str]:
        blocked = self._blocked()
        if job_id not in blocked:
            self._reconcile([job_id])
            return self._lasting(self._unserved([job_id]))
        # The jobs that this one waits for may have nobody else to look after them. Many may wait, so not too often.
        ahead = [other for other in reconciler.cluster_jobs(self.backend) if not blocked.get(other)]
        rest = self.backend.settings.lease_seconds / reconciler.RECONCILES_PER_LEASE
        if not blocked[job_id] or time.monotonic() - self._helped >= rest:
            self._reconcile(dict.fromkeys([*ahead, job_id]))
            self._helped = time.monotonic()
        return self._lasting(self._unserved(ahead))

    def _blocked(self) -> dict[str, bool]:
        """The jobs that wait for other writers, oldest first, each with whether all of those are still at it."""
        with self.backend.ledger.read() as db:
            waiting = {job.id: job.blocked_by for job in jobs.running(db) if job.blocked_by and not job.owner}
            locked = runs.being_written(db) if waiting else set()
        return {job_id: locked.issuperset(names.split(", ")) for job_id, names in waiting.items()}

    def advance(self, job_id: str) -> None:
        """Close the barriers that are done, and send what follows them."""
        self._broker.send(monitor.advance(self.backend, job_id))
        self.relay()

    def after_parsing(self, step_id: str, queue: str, *, closes_barrier: bool) -> None:
        """Tell the monitor if asked to. If `queue` has done its share, give it a step that another has not started."""
        with self.backend.ledger.read() as db:
            if (step := steps.find(db, step_id)) is None:
                return
            # A worker whose step failed would spoil the others' too.
            may_help = routes.is_parse(queue) and step.status in (StepState.RUNNING, StepState.DONE)
            spare = steps.spare_parsing(db, step.job_id, queue) if may_help else None
        if closes_barrier:
            self._broker.ask_monitor(CLOSE_BARRIER, step.job_id)
        if spare:
            self._broker.offer_parsing(spare, queue)

    def advance_blocked(self) -> None:
        for job_id in self._blocked():
            # Asked anew each time, since the job before may just have taken what this one waits for.
            if not self._blocked().get(job_id):
                self.advance(job_id)

    def relay(self) -> None:
        events.relay(self.backend.ledger, self._broker)

    def reconcile_all(self) -> None:
        self._broker.declare()
        self._reconcile(reconciler.cluster_jobs(self.backend))

    def finish(self) -> None:
        """Nothing to wait for: its jobs go on without this process."""

    def _reconcile(self, job_ids: Iterable[str]) -> None:
        def is_empty(queue: str) -> bool:
            # What waits to be parsed on a shard with no worker is as good as lost, and another will stand in.
            depth = self._broker.depths([queue])[queue]
            return not depth.messages or (routes.is_parse(queue) and not depth.consumers)

        for job_id in job_ids:
            try:
                self._broker.send(reconciler.reconcile(self.backend, job_id, is_empty))
            except TransientError:
                raise
            except TradexError as error:
                log.warning("a job cannot be reconciled: %s", error, extra={"job": job_id})
        self.relay()

    def queue_depths(self) -> dict[str, Depth]:
        """For each queue: the messages that wait in it, and the workers that serve it."""
        with self.backend.ledger.read() as db:
            names = topology.queue_names(definitions.known_queues(db))
        return self._broker.depths(names)

    def unserved(self) -> list[str]:
        """A sentence for each queue that a job under way needs and no worker serves."""
        return self._unserved(reconciler.cluster_jobs(self.backend))

    def _unserved(self, job_ids: Sequence[str]) -> list[str]:
        if not job_ids:
            return []
        with self.backend.ledger.read() as db:
            rows = [row for job_id in job_ids for row in barriers.of_job(db, job_id)]
        unfinished = [row for row in rows if row.status not in CLOSED and row.chunks_done < row.chunks_sent]
        needed = {row.queue: (row.stage, row.shard) for row in sorted(unfinished, key=lambda row: row.position)}
        needed = {name: where for name, where in needed.items() if not routes.is_parse(name)}
        needed[routes.MONITOR.name] = (routes.MONITOR.stage, 0)
        return [
            f"No worker serves the queue {name}. Start one with: {_worker_command(*needed[name])}"
            for name, depth in self._broker.depths(needed).items()
            if not depth.consumers
        ]

    def _lasting(self, sentences: Sequence[str]) -> list[str]:
        now = time.monotonic()
        self._unserved_since = {sentence: self._unserved_since.get(sentence, now) for sentence in sentences}
        return [sentence for sentence, since in self._unserved_since.items() if now - since >= _GRACE_SECONDS]


def _worker_command(stage: str, shard: int) -> str:
    return shlex.join(["tradex", "worker", *(("--shard", str(shard)) if shard else ("--stages", stage))])
