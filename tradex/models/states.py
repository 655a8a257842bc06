"""The states of runs, jobs, steps and barriers, and the one table of a run's legal transitions."""

from enum import StrEnum


class RunState(StrEnum):
    PENDING = "pending_dependencies"
    QUEUED = "queued"
    DISPATCHED = "dispatched"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELED = "canceled"


TRANSITIONS: dict[RunState, frozenset[RunState]] = {
    RunState.PENDING: frozenset({RunState.QUEUED, RunState.FAILED, RunState.CANCELED}),
    RunState.QUEUED: frozenset({RunState.DISPATCHED, RunState.FAILED, RunState.CANCELED}),
    RunState.DISPATCHED: frozenset({RunState.RUNNING, RunState.FAILED, RunState.CANCELED}),
    RunState.RUNNING: frozenset({RunState.SUCCEEDED, RunState.FAILED, RunState.TIMED_OUT, RunState.CANCELED}),
    RunState.SUCCEEDED: frozenset(),
    RunState.FAILED: frozenset(),
    RunState.TIMED_OUT: frozenset(),
    RunState.CANCELED: frozenset(),
}

WAITING = (RunState.PENDING, RunState.QUEUED)
# A run in one of these states is the only writer of its dataset, report or metric.
WRITING = (RunState.DISPATCHED, RunState.RUNNING)
UNFINISHED = (*WAITING, *WRITING)


class JobState(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELED = "canceled"


class StepState(StrEnum):
    # Behind a barrier, or backing off before another attempt.
    WAITING = "waiting"
    SENT = "sent"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    SKIPPED = "skipped"


class BarrierState(StrEnum):
    WAITING = "waiting"
    OPEN = "open"
    FORWARDED = "BARRIER_FORWARD"
    FAILED = "failed"


CLOSED = (BarrierState.FORWARDED, BarrierState.FAILED)
