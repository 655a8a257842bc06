"""The commands that print rows."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from tradex.cli.app import Format, FormatOption, app, open_project, say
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
        list[str], typer.Argument(metavar="NAME...", help="One name, or several series.", autocompletion=project_names)
    ],
    start: From = None,
    end: To = None,
    as_of: AsOf = None,
    output: Output = None,
    held: Annotated[bool, typer.Option("--held", help="A dataset's rows that came too late.")] = False,
    quarantined: Annotated[bool, typer.Option("--quarantined", help="A dataset's bad rows.")] = False,
    style: FormatOption = Format.TABLE,
) -> None:
    """Print a dataset, series, report or metric."""
    from tradex.cli.tables import print_rows
    from tradex.instants import last_instant, span
    from tradex.queries.exports import export
    from tradex.queries.rows import RowReader

    project = open_project()
    reader = RowReader(project._backend, project._definition)
    zone = reader.definition.timezone
    if (held or quarantined) and (start or end or as_of or len(names) > 1 or held == quarantined):
        raise ConfigError("--held and --quarantined each take one dataset, and no range or --as-of.")
    aside = (reader.held if held else reader.quarantined)(names[0]) if held or quarantined else None
    moment = None if as_of is None else last_instant(as_of, zone)
    with nullcontext(aside) if aside else reader.open(names, moment, span(start, end, zone)) as rows:
        if output:
            export(rows, output)
            say(f"Wrote {output}.")
        else:
            print_rows(rows, style)
