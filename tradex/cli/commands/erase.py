"""The command that erases rows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from tradex.cli.app import app, open_workspace, printable, warn
from tradex.cli.completion import Name
from tradex.plurals import counted, listed

if TYPE_CHECKING:
    from tradex.maintenance.erase.steps import Erasure


@app.command()
def erase(
    dataset: Name,
    column: Annotated[str, typer.Option(metavar="NAME", help="It may be a dropped one.")],
    value: Annotated[list[str], typer.Option(metavar="TEXT", help="Repeat it, or let more values follow.")],
    more: Annotated[list[str] | None, typer.Argument(metavar="[TEXT]...", hidden=True)] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do it. Otherwise only say what it would touch.")] = False,
) -> None:
    """Remove the rows that have a value from everything stored, and from each later delivery."""
    from tradex.maintenance.erase import steps

    workspace = open_workspace()
    done = steps.erase(workspace.backend, workspace.definition, dataset, column, [*value, *(more or ())], applies=yes)
    for warning in done.warnings:
        warn(warning)
    print("\n".join(map(printable, _lines(done, dataset, yes))))


def _lines(done: "Erasure", name: str, is_done: bool) -> Iterator[str]:
    if done.rows:
        current = "" if done.current_rows is None else f", of which readers see {done.current_rows:,}"
        yield f"{'Erased' if is_done else 'Would erase'} {counted(done.rows, 'delivered row')} of {name}{current}."
    else:
        yield f"No delivery of {name} in Bronze has such a row."
    for what, names in (
        ("Bronze's copies, rewritten", done.files),
        ("Results, computed again, without their earlier versions", done.results),
        ("Exports, written again", done.exports),
    ):
        yield from [f"  {what}: {listed(names, 10)}"] if names else []
    yield f"Such rows {'are' if is_done else 'would be'} left out of each later delivery."
    yield "Out of reach:"
    yield from (f"  {place}" for place in done.out_of_reach)
    yield from [] if is_done else ["Nothing was changed. To erase, which cannot be undone, add --yes."]
