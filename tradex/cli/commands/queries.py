"""The commands that ask questions of the data."""

import os
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from tradex.cli.app import FormatOption, OutputFormat, app, open_workspace, say
from tradex.cli.commands.jobs import From, To
from tradex.cli.commands.show import AsOf, Output
from tradex.cli.completion import project_names
from tradex.errors import ConfigError


@app.command()
def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="One SELECT, in DuckDB's dialect.")],
    as_of: AsOf = None,
    output: Output = None,
    style: FormatOption = OutputFormat.TABLE,
) -> None:
    """Query datasets, reports and metrics by name."""
    from tradex.cli.tables import output_rows
    from tradex.instants import as_of_instant

    reader = open_workspace().reader()
    with reader.query(query, as_of_instant(as_of, reader.definition.timezone)) as rows:
        output_rows(rows, output, style)


@app.command()
def plot(
    names: Annotated[
        list[str],
        typer.Argument(metavar="NAME...", help="Series, metrics, datasets or reports.", autocompletion=project_names),
    ],
    start: From = None,
    end: To = None,
    as_of: AsOf = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="A .png or .svg.")] = None,
) -> None:
    """Draw a chart, in the terminal or in a file."""
    from tradex.charts.building import build_chart
    from tradex.instants import as_of_instant, span

    if output and output.suffix.lower() not in (".png", ".svg"):
        raise ConfigError(f'"{output.name}" must end in .png or .svg.')
    if output and not output.parent.is_dir():
        raise ConfigError(f'There is no folder "{output.parent}" to write {output.name} in.')
    reader = open_workspace().reader()
    zone = reader.definition.timezone
    chart = build_chart(reader, names, as_of_instant(as_of, zone), span(start, end, zone))
    if as_of:
        chart.subtitle = "; ".join(filter(None, (chart.subtitle, f"as of {as_of}")))
    if output:
        from tradex.charts.image import render

        output.write_bytes(render(chart, output.suffix.lower()[1:]))
        say(f"Wrote {output}.")
    else:
        from tradex.charts.terminal import draw

        width, height = shutil.get_terminal_size((100, 24))
        print(draw(chart, min(max(width, 40), 160), height, sys.stdout.isatty() and not os.environ.get("NO_COLOR")))
    for note in chart.notes:
        say(f"Note: {note}")
