"""One attempt at a step, and the fence that stops a replaced attempt from publishing."""

from collections.abc import Collection
from threading import Event

from msgspec import Struct, field
from sqlalchemy import Connection, bindparam, select

from tradex.backend import Backend
from tradex.config.definition import Definition
from tradex.errors import LeaseLostError
from tradex.models.job_tables import runs, steps
from tradex.models.states import RunState, StepState

_OWNED = (
    select(runs.c.id, runs.c.status)
    .select_from(steps.outerjoin(runs, runs.c.step_id == steps.c.id))
    .where(steps.c.id == bindparam("step"), steps.c.token == bindparam("token"), steps.c.status == StepState.RUNNING)
)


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

    def still_running(self, db: Connection, run_ids: Collection[str]) -> set[str]:
        """Those of the runs that this attempt may still publish."""
        rows = db.execute(_OWNED, {"step": self.step_id, "token": self.token}).all()
        if not rows:
            raise LeaseLostError(f"Step {self.step_id} was canceled or taken over.")
        return {run_id for run_id, status in rows if status == RunState.RUNNING and run_id in run_ids}

    def fence(self, run_id: str, db: Connection | None = None) -> None:
        if db is None:
            with self.backend.ledger.read() as fresh:
                self.fence(run_id, fresh)
        elif not self.still_running(db, [run_id]):
            raise LeaseLostError(f"Run {run_id} was canceled.")
