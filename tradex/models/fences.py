"""What the holder of a step's lease may still publish."""

from sqlalchemy import Connection, bindparam, select

from tradex.models.job_tables import runs, steps
from tradex.models.states import RunState, StepState

_OWNED = (
    select(runs.c.id, runs.c.status)
    .select_from(steps.outerjoin(runs, runs.c.step_id == steps.c.id))
    .where(steps.c.id == bindparam("step"), steps.c.token == bindparam("token"), steps.c.status == StepState.RUNNING)
)


def running_runs(db: Connection, step_id: str, token: str) -> set[str] | None:
    """The step's runs that are still running, or None if the token no longer holds the step."""
    rows = db.execute(_OWNED, {"step": step_id, "token": token}).all()
    return {run_id for run_id, status in rows if status == RunState.RUNNING} if rows else None
