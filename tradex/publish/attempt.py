"""One attempt at a step, and the fence that stops a replaced attempt from publishing."""

from collections.abc import Collection
from threading import Event

from msgspec import Struct, field

from tradex.backend import Backend
from tradex.config.definition import Definition
from tradex.errors import LeaseLostError
from tradex.models import steps
from tradex.models.ledger import Transaction


class Attempt(Struct):
    backend: Backend
    definition: Definition
    step_id: str
    token: str
    # Set by the heartbeat when the step is canceled or given to another worker.
    lost: Event = field(default_factory=Event)
    progress: str | None = None
    fraction: float = 0.0

    def report(self, progress: str) -> None:
        """Say how far the work is, and stop it if nobody wants it any more."""
        self.progress = progress
        if self.lost.is_set():
            raise LeaseLostError(f"Step {self.step_id} was canceled or taken over.")

    def still_running(self, db: Transaction, run_ids: Collection[str]) -> set[str]:
        """Those of the runs that this attempt may still publish."""
        running = steps.running_runs(db, self.step_id, self.token)
        if running is None:
            raise LeaseLostError(f"Step {self.step_id} was canceled or taken over.")
        return running.intersection(run_ids)

    def fence(self, run_id: str, db: Transaction | None = None) -> None:
        """Raise LeaseLostError unless this attempt may still publish the run."""
        if db is None:
            with self.backend.ledger.read() as fresh:
                self.fence(run_id, fresh)
        elif not self.still_running(db, [run_id]):
            raise LeaseLostError(f"Run {run_id} was canceled.")
