"""The commands that keep a project in order."""

import logging
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tradex.cli.app import FormatOption, OutputFormat, app, open_workspace, options, printable, say, warn
from tradex.errors import ConfigError
from tradex.plurals import counted

if TYPE_CHECKING:
    from tradex.backend import Backend
    from tradex.jobs.runner import Runner
    from tradex.maintenance.findings import Finding
    from tradex.maintenance.vacuum import Swept

_FINDINGS_SHOWN = 40


def _print_findings(findings: Sequence["Finding"]) -> None:
    ordered = sorted(findings, key=lambda finding: finding.level != "problem")
    for finding in ordered[:_FINDINGS_SHOWN]:
        print(printable(f"{finding.level.capitalize()}: {finding.name}: {finding.what}\n  {finding.repair}"))
    if len(ordered) > _FINDINGS_SHOWN:
        print(f"{len(ordered) - _FINDINGS_SHOWN:,} more; `tradex verify --format csv` prints them all.")


@app.command()
def verify(
    style: FormatOption = OutputFormat.TABLE,
    deep: Annotated[
        bool, typer.Option("--deep", help="Also compute every dataset and result again from nothing, and compare.")
    ] = False,
) -> None:
    """Check every stored file, and the ledger against the store."""
    from tradex.cli.tables import print_records
    from tradex.maintenance import verify as checking

    workspace = open_workspace()
    verdict = checking.verify(workspace.backend, workspace.definition, deep=deep)
    checked = f"{counted(verdict.files, 'file')} checked"
    if style == OutputFormat.TABLE:
        _print_findings(verdict.findings)
        if not verdict.problems:
            print(f"All is in order: {checked}.")
    else:
        print_records(("level", "name", "what", "repair", "key"), verdict.findings, style)
    if verdict.problems:
        sys.stdout.flush()
        say(f"Error: {counted(len(verdict.problems), 'problem')}, in {checked}.")
        raise typer.Exit(1)


@app.command()
def rebuild(
    without_lost: Annotated[
        bool, typer.Option("--without-lost", help="Retract the Bronze files that are lost, and go on without them.")
    ] = False,
    redate: Annotated[
        bool, typer.Option("--redate", help="First bring back what a wrong clock has dated in the future.")
    ] = False,
) -> None:
    """Restore the ledger from the store, and Silver and Gold from Bronze. It reads no source."""
    from tradex.maintenance import rebuild as restoring

    workspace = open_workspace()
    if redate:
        from tradex.maintenance import redating

        print("\n".join(redating.redate(workspace.backend, workspace.definition)) or "Nothing is dated in the future.")
    done = restoring.rebuild(workspace.backend, workspace.definition, workspace.folder, without_lost=without_lost)
    for line in (*done.notes, *done.lost):
        warn(line)
    if done.repaired:
        print(f"Restored {counted(len(done.restored), 'file')}, and the state of {', '.join(done.repaired)}.")
    _print_findings(done.problems)
    sys.stdout.flush()
    if done.error:
        raise done.error
    if done.problems:
        say(f"Error: {counted(len(done.problems), 'problem')} could not be repaired.")
        raise typer.Exit(1)
    if done.lost:
        print(f"What is left is sound, but not all could be restored: see the {counted(len(done.lost), 'warning')}.")
    else:
        print("All is in order." if done.repaired else "Nothing to restore: all is in order.")


@app.command()
def vacuum(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be done.")] = False,
    older_than: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a file must have been out of use.")
    ] = "24h",
    style: FormatOption = OutputFormat.TABLE,
) -> None:
    """Delete the files that nothing needs any more, and join a table's small files."""
    from tradex.cli.tables import print_records
    from tradex.durations import parse_duration
    from tradex.maintenance import vacuum as sweeping

    grace, workspace = parse_duration(older_than), open_workspace()
    swept = sweeping.vacuum(workspace.backend, workspace.definition, grace, dry_run=dry_run)
    for warning in swept.warnings:
        warn(warning)
    if style == OutputFormat.TABLE:
        print("\n".join(_vacuum_lines(swept, dry_run)))
    else:
        removed = [{"kind": one.kind, "key": one.entry.key, "bytes": one.entry.size} for one in swept.removed]
        print_records(("kind", "key", "bytes"), removed, style)


def _vacuum_lines(swept: "Swept", dry_run: bool) -> Iterator[str]:
    removed, joined = ("Would remove", "Would join") if dry_run else ("Removed", "Joined")
    for kind in dict.fromkeys(one.kind for one in swept.removed):
        sizes = [one.entry.size for one in swept.removed if one.kind == kind]
        yield f"{removed} {kind}: {counted(len(sizes), 'file')}, {sum(sizes) / 1e6:,.1f} MB."
    for name, count in swept.versions.items():
        yield f"{removed} {counted(count, 'old version')} of {name}."
    if not swept.removed:
        yield "No file to remove."
    if swept.spared:
        yield f"Kept for now, as too recent or within reach of a job: {counted(swept.spared, 'unused file')}."
    if swept.ledger_rows:
        yield f"{removed} {swept.ledger_rows:,} steps, barriers and events of finished jobs from the ledger."
    for name, (before, after) in swept.compacted.items():
        yield f"{joined} {before:,} small files of {name} into {after:,}."


@contextmanager
def _serving() -> Iterator[tuple["Backend", Path | None, "Runner", threading.Event]]:
    """For a process that stays up: its backend, its project folder if it has one, its runner, and its cue to stop."""
    from tradex.backend import Backend
    from tradex.config.definition import PROJECT_FILE
    from tradex.config.settings import Settings
    from tradex.job import runner_for
    from tradex.tasks.logs import start_logging

    folder = options.folder.resolve()
    settings = Settings.from_environment(folder)
    has_project = (folder / PROJECT_FILE).exists()
    if has_project or not settings.broker_url:
        open_workspace()
    backend, stop = Backend.open(settings), threading.Event()
    start_logging(logging.DEBUG if options.debug else logging.INFO)
    for number in (signal.SIGINT, signal.SIGTERM):
        # Setting an event takes a lock, which the interrupted thread may hold.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    if not (backend.on_celery or options.debug):
        logging.getLogger("tradex.jobs.steps").setLevel(logging.WARNING)
    runner = runner_for(backend)
    try:
        yield backend, folder if has_project else None, runner, stop
    finally:
        runner.finish()


@app.command()
def beat() -> None:
    """Run the schedules, advance the watermarks, mend jobs and send alerts, until stopped."""
    from tradex.beat.rounds import Beat

    with _serving() as (backend, folder, runner, stop):
        Beat(backend, folder, runner).run(stop)


@app.command()
def bridge(
    queue_url: Annotated[str | None, typer.Option(metavar="URL", help="The SQS queue of projection updates.")] = None,
    topic_arn: Annotated[str | None, typer.Option(metavar="ARN", help="The SNS topic for metric events.")] = None,
) -> None:
    """Take events in from SQS, and send them out to SNS, until stopped."""
    if not (queue_url or topic_arn):
        raise ConfigError("Give --queue-url, --topic-arn or both.")
    from tradex.tasks.bridge import Inbound, Outbound, run_bridge

    with _serving() as (backend, _, runner, stop):
        outbound = [Outbound(backend, topic_arn)] if topic_arn else []
        run_bridge([*outbound, *([Inbound(backend, runner, queue_url)] if queue_url else [])], stop)
