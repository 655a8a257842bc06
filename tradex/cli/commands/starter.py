"""The commands that start a project."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tradex.cli.app import app, open_workspace, options, printable, say, warn

if TYPE_CHECKING:
    from tradex.workspace import Workspace

_DEMO_ROWS = 5
_PATTERNS_NAMED = 3


@app.command()
def demo(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("tradex-demo")) -> None:
    """Write an example project, run it, and show the results."""
    from tradex.cli.progress import follow
    from tradex.cli.tables import print_table
    from tradex.demo import catering
    from tradex.demo.scaffold import write_demo

    folder = options.folder / folder
    write_demo(folder)
    workspace = open_workspace(folder)
    follow(workspace, lambda orders: orders.run(()))
    reader = workspace.reader()
    for name, result in (reader.definition.reports | reader.definition.metrics).items():
        print(f"\n{name}: {result.description}")
        with reader.open([name]) as rows:
            print_table(rows, _DEMO_ROWS)
    if catering.REPORT in reader.definition.reports and catering.write_changes(folder):
        _show_changes(workspace)
    say(f"\nThe project is in {folder}. Next: cd {shlex.quote(str(folder))}; tradex status; tradex serve")


def _show_changes(workspace: "Workspace") -> None:
    from tradex.cli.progress import follow
    from tradex.cli.tables import print_table
    from tradex.clock import iso, to_micros
    from tradex.demo.catering import CHANGES, REPORT

    before = to_micros(workspace.backend.clock())
    print("\nNow two more files of catering orders arrive.", *CHANGES, "", sep="\n")
    follow(workspace, lambda orders: orders.run(()))
    for title, as_of in (
        ("now", None),
        (f"as it was known before: tradex show {REPORT} --as-of {iso(before)}", before),
    ):
        print(f"\n{REPORT} {title}")
        with workspace.reader().open([REPORT], as_of=as_of) as rows:
            print_table(rows, _DEMO_ROWS)


@app.command()
def init(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE]...", help="Files, folders or the URL of a database. Default: this folder."),
    ] = None,
) -> None:
    """Write a tradex.yaml for your files, or for the tables of a database."""
    from rich.console import Console
    from rich.text import Text

    from tradex.config.environment import variables_in
    from tradex.plurals import listed
    from tradex.starter.scaffold import start_project

    with Console(stderr=True).status("Looking for files") as status:
        started = start_project(
            options.folder, files or (), lambda path: status.update(Text(f"Reading {printable(path)}"))
        )
    for reason in started.left_out:
        warn(f"left out: {reason}")
    if not started.proposals:
        print("Wrote tradex.yaml, with no dataset, as there is no data here. Its comments show how to add one.")
        return
    print("Wrote tradex.yaml:")
    for proposal in started.proposals:
        print(printable(f"  {proposal.name}: {proposal.summary}"))
        if proposal.day and len(proposal.patterns) > 1:
            read = listed(proposal.patterns, _PATTERNS_NAMED)
            print(printable(f"    It reads only {read}. Add any other name, such as a new shop's, to its source."))
    if (zone := started.timezone).value != "UTC":
        print(f"  timezone: {zone.value}, as {zone.comment}.")
    for proposal in started.proposals:
        for question in proposal.questions:
            warn(f"choose in tradex.yaml, under {proposal.name}: {question}")
    with_most_to_show = sorted(started.proposals, key=lambda proposal: -len(proposal.measures))
    charts = [chart for proposal in with_most_to_show if (chart := proposal.first_chart)]
    command = ["tradex"] if options.folder == Path() else ["tradex", "-C", str(options.folder)]
    look = ["plot", charts[0]] if charts else ["show", started.proposals[0].name]
    print("\nNext:")
    for name in dict.fromkeys(variables_in(str([proposal.origin for proposal in started.proposals]))):
        if name not in os.environ:
            print(f"  export {name}=…")
    print(printable(f"  {shlex.join([*command, 'run'])}\n  {shlex.join([*command, *look])}"))


@app.command()
def schema() -> None:
    """Print the JSON Schema of tradex.yaml, for editors."""
    from importlib.resources import files

    print(files("tradex").joinpath("tradex.schema.json").read_text(), end="")
