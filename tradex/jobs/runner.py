"""What gets a recorded job's steps done: threads of this process, or Celery's workers."""

from collections.abc import Sequence
from typing import Protocol


class Runner(Protocol):
    def start(self, job_id: str) -> None:
        """Set a job going, without waiting for it."""

    def tend(self, job_id: str, seconds: float) -> Sequence[str]:
        """Help a job along, taking about this long unless it ends. Gives warnings for its user."""

    def reconcile_all(self) -> None:
        """Mend what dead processes and lost messages have left of any job."""

    def finish(self) -> None:
        """End the jobs that cannot go on without this process, which is about to stop."""
