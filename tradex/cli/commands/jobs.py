"""The commands that change data."""

from typing import Annotated

import typer

from tradex.cli.app import FormatOption, OutputFormat, app, open_workspace
from tradex.cli.completion import Name, project_names
from tradex.errors import ConfigError

From = Annotated[str | None, typer.Option("--from", metavar="DATE", help="The first date or time, included.")]
To = Annotated[str | None, typer.Option("--to", metavar="DATE", help="The last date or time, included.")]
Targets = Annotated[
    list[str] | None,
    typer.Argument(metavar="[NAME]...", help="Only these, and their inputs.", autocompletion=project_names),
]


@app.command()
def run(
    names: Targets = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print the job's id, and do not wait.")] = False,
    client_id: Annotated[str, typer.Option(help="Keeps this job's routing and counts apart from others'.")] = "default",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would run and why, and change nothing.")] = False,
    accept: Annotated[bool, typer.Option("--accept", help="Apply a delivery that loses more than max_loss.")] = False,
    style: FormatOption = OutputFormat.TABLE,
) -> None:
    """Bring datasets, reports and metrics up to date."""
    if dry_run:
        from tradex.cli.history_text import print_preview
        from tradex.jobs.preview import preview

        print_preview(preview(open_workspace().orders(client_id), names or ()), style)
        return
    if style != OutputFormat.TABLE:
        raise ConfigError("--format goes with --dry-run. For what a run did, use `tradex runs --format`.")
    from tradex.cli.progress import follow

    follow(open_workspace(), lambda orders: orders.run(names or (), accept=accept), client_id, detach=detach)


@app.command()
def plan(
    names: Targets = None,
    style: FormatOption = OutputFormat.TABLE,
) -> None:
    """Show what the project as now written would publish from the stored data, and publish nothing."""
    from tradex.cli.plan_text import print_effects
    from tradex.queries.effects import effects

    found = effects(open_workspace().orders(), names or ())
    print_effects(found, style)
    if any(one.effect == "failed" for one in found):
        raise typer.Exit(1)


@app.command()
def project(
    dataset: Name,
    version: Annotated[str | None, typer.Argument(help="Up to this one. Default: the newest.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Check and lay out every partition again.")] = False,
) -> None:
    """Publish a dataset's versions to its readers."""
    from tradex.cli.progress import follow

    follow(open_workspace(), lambda orders: orders.project(dataset, version, force))


@app.command()
def backfill(
    name: Name,
    start: From = None,
    end: To = None,
    reset_cursor: Annotated[
        bool, typer.Option("--reset-cursor", help="Let the cursor and watermark move back.")
    ] = False,
) -> None:
    """Redo a range, or everything, and apply held rows."""
    from tradex.cli.progress import follow

    follow(open_workspace(), lambda orders: orders.backfill(name, start, end, reset_cursor))


@app.command()
def retract(dataset: Name, target: Annotated[str, typer.Argument(metavar="FILE-or-RUN")]) -> None:
    """Publish a version without a file or a run."""
    from tradex.cli.progress import follow

    follow(open_workspace(), lambda orders: orders.retract(dataset, target))
