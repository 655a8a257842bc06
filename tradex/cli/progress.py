"""Showing a job while it runs, and what it did when it ends."""

import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import asdict

from tradex.cli.app import printable, say, warn
from tradex.jobs.outcome import JobOutcome, Run, job_progress
from tradex.models.states import RunState
from tradex.plurals import counted, listed
from tradex.queries.wall_clock import on_wall_clock
from tradex.workspace import DEFAULT_CLIENT, Order, Workspace

if TYPE_CHECKING:
    from rich.status import Status

_QUIET_SECONDS = 1.0
_LOG_EVERY_SECONDS = 5.0
_NAMES_SHOWN = 8
_NOTES_SHOWN = 12


class _Activity:
    """One line that is rewritten on a terminal, and repeated now and then in a log. Short work shows none."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self._due = self.started + (_QUIET_SECONDS if sys.stderr.isatty() else _LOG_EVERY_SECONDS)
        self._status: Status | None = None

    def show(self, describe: Callable[[], str]) -> None:
        if time.monotonic() < self._due:
            return
        line = f"{time.monotonic() - self.started:.0f} s: {describe()}"
        if not sys.stderr.isatty():
            self._due = time.monotonic() + _LOG_EVERY_SECONDS
            say(line)
            return
        from rich.console import Console
        from rich.text import Text

        if self._status is None:
            self._status = Console(stderr=True).status("")
            self._status.start()
        self._status.update(Text(printable(line), no_wrap=True, overflow="ellipsis"))

    def end(self) -> None:
        if self._status:
            self._status.stop()


def follow(workspace: Workspace, order: Order, client_id: str = DEFAULT_CLIENT, *, detach: bool = False) -> None:
    """Submit a job, show its progress, and print what it did. Raises its error, if it fails."""
    activity = _Activity()
    timezone = workspace.definition.timezone

    def describe() -> str:
        progress = job_progress(workspace.backend, job.id)
        return f"{progress.chunks_done:,} of {progress.chunks_sent:,} chunks done; {progress.activity}"

    try:
        job = workspace.start(order, client_id, detach=detach, report=lambda doing: activity.show(lambda: doing))
        if detach:
            print(job.id)
            say(f"Submitted. To follow it: tradex runs {job.id[:8]}")
            return
        try:
            outcome = job.follow(None, warn, lambda: activity.show(describe))
        except KeyboardInterrupt:
            job.cancel()
            say("Canceled. What was published stays, and the next run does the rest.")
            raise
    finally:
        activity.end()
    _summarise(outcome, time.monotonic() - activity.started, timezone)
    if error := outcome.exception():
        raise error


def _summarise(outcome: JobOutcome, seconds: float, timezone: str) -> None:
    done = [run for run in outcome.runs if run.status == RunState.SUCCEEDED]
    # An export has a note for each table or file that it wrote.
    done = [run for run in done if run.kind != "export" or run.summary.notes]
    for run in done:
        notes, warnings = run.summary.notes, run.summary.warnings
        for lines, tell in ((notes, say), (warnings, warn)):
            for line in lines[:_NOTES_SHOWN]:
                tell(f"{run.name}: {on_wall_clock(line, timezone)}")
            if len(lines) > _NOTES_SHOWN:
                tell(f"{run.name}: {len(lines) - _NOTES_SHOWN:,} more in `tradex runs {run.id[:8]}`")
    for name, why in outcome.passed.items():
        say(f"{name}: {why}")
    for run in done:
        if run.summary.counts:
            print(f"{run.name}: {_rows_read(run)}")
    for kind in ("report", "metric", "export"):
        # Their runs are in the order in which their inputs happened to finish.
        if names := sorted({run.name for run in done if run.kind == kind}):
            print(f"{counted(len(names), kind)} redone: {listed(names, _NAMES_SHOWN)}")
    if outcome.exception():
        print(f"Ended in {seconds:.1f} s, with errors.")
    else:
        print(
            f"Done in {seconds:.1f} s." if done else f"Nothing new: no rows read, nothing redone, in {seconds:.1f} s."
        )
    sys.stdout.flush()


def _rows_read(run: Run) -> str:
    assert run.summary.counts
    counts = asdict(run.summary.counts)
    always = ("new", "duplicate", "replaced", "quarantined")
    order = ("new", "updated", "deleted", "duplicate", "outdated", "unknown", "revised", "ignored", "replaced", "held")
    words = {"unknown": "for unknown keys"}
    shown = [name for name in (*order, "quarantined") if name in always or counts[name]]
    details = ", ".join(f"{counts[name]:,} {words.get(name, name)}" for name in shown)
    total = "" if run.summary.rows is None else f"; {run.summary.rows:,} in all"
    return f"{counted(counts['read'], 'row')} read: {details}{total}"
