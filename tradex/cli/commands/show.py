"""The commands that print rows."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from tradex.cli.app import FormatOption, OutputFormat, app, open_workspace
from tradex.cli.commands.jobs import From, To
from tradex.cli.completion import project_names
from tradex.errors import ConfigError

AsOf = Annotated[str | None, typer.Option("--as-of", metavar="TIME", help="Only what was known by then.")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="A .csv, .json, .parquet or .xlsx.")
]


@app.command()
def show(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME...", help="One name, or several series or patterns.", autocompletion=project_names
        ),
    ],
    start: From = None,
    end: To = None,
    as_of: AsOf = None,
    output: Output = None,
    wide: Annotated[bool, typer.Option("--wide", help="A column for each series.")] = False,
    history: Annotated[bool, typer.Option("--history", help="Every state, with valid_from and valid_to.")] = False,
    held: Annotated[bool, typer.Option("--held", help="A dataset's rows that came too late.")] = False,
    quarantined: Annotated[bool, typer.Option("--quarantined", help="A dataset's bad rows.")] = False,
    style: FormatOption = OutputFormat.TABLE,
) -> None:
    """Print a dataset, series, report or metric."""
    from tradex.cli.tables import output_rows
    from tradex.queries.wide import widened

    reader = open_workspace().reader()
    if (held or quarantined) and (start or end or as_of or len(names) > 1 or held == quarantined):
        raise ConfigError("--held and --quarantined each take one dataset, and no range or --as-of.")
    if history and (held or quarantined or wide):
        raise ConfigError("--history goes with a range and --as-of, and not with --wide, --held or --quarantined.")
    aside = (reader.held if held else reader.quarantined)(names[0]) if held or quarantined else None
    with nullcontext(aside) if aside else reader.between(names, start, end, as_of, history=history) as rows:
        output_rows(widened(rows, names, as_dates=True) if wide else rows, output, style)
