"""The commands that show the state and the history of a project."""

from typing import Annotated

import typer

from tradex.cli.app import FormatOption, OutputFormat, app, open_workspace, say
from tradex.cli.completion import Name

_RUNS_IN_A_TABLE = 40


@app.command()
def status(
    style: FormatOption = OutputFormat.TABLE,
    check: Annotated[
        bool,
        typer.Option("--check", help="Exit with 1 if anything is failing, has stopped, is stale or needs attention."),
    ] = False,
) -> None:
    """Show where everything stands. What is failing or waiting comes first."""
    from tradex.cli.status_text import print_status, print_status_csv
    from tradex.queries.documents import as_json
    from tradex.queries.status import project_status

    workspace = open_workspace()
    found = project_status(workspace.backend, workspace.definition, warnings=workspace.broker_warnings(probes=True))
    if style == OutputFormat.JSON:
        print(as_json(found))
    else:
        (print_status_csv if style == OutputFormat.CSV else print_status)(found)
    if check and not found.is_sound:
        raise typer.Exit(1)


@app.command()
def dismiss(name: Name) -> None:
    """Take what needs attention in a dataset, report or metric off the status. Anything new shows again."""
    from tradex.cli.tables import tell
    from tradex.queries import attention

    notices = attention.dismiss(open_workspace().reader().graph.published, name)
    for notice in notices:
        tell(f"dismissed: {name}: {notice.message}")
    if not notices:
        tell(f"Nothing in {name} needs attention.")


@app.command()
def runs(
    identifier: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A run or a job. The start of its id is enough.")
    ] = None,
    style: FormatOption = OutputFormat.TABLE,
) -> None:
    """List runs, newest first, or show one with its stages and shards."""

    from tradex.cli.status_text import RUN_FIELDS, print_detail, print_runs
    from tradex.cli.tables import print_csv, print_records
    from tradex.models.history import StageRow
    from tradex.queries.documents import as_json
    from tradex.queries.runs import detail_document, identify, job_detail, list_runs, run_document

    workspace = open_workspace()
    backend, zone = workspace.backend, workspace.definition.timezone
    if identifier is not None:
        found = identify(backend, identifier)
        job = job_detail(backend, found.job_id) if found.job_id else None
        if style == OutputFormat.JSON:
            print(as_json(detail_document(found.run, job)))
        elif style == OutputFormat.CSV:
            print_csv(StageRow.__struct_fields__, job.stages if job else ())
        else:
            print_detail(found.run, job, zone)
    elif style != OutputFormat.TABLE:
        print_records(RUN_FIELDS, map(run_document, list_runs(backend)), style)
    else:
        newest = list_runs(backend, limit=_RUNS_IN_A_TABLE + 1)
        print_runs(newest[:_RUNS_IN_A_TABLE], zone)
        if len(newest) > _RUNS_IN_A_TABLE:
            say(f"These are the newest {_RUNS_IN_A_TABLE}; --format csv prints them all.")


@app.command()
def cancel(identifier: Annotated[str, typer.Argument(metavar="ID", help="A job, or one run.")]) -> None:
    """Stop a job or a run that is waiting or under way. What it has published stays."""
    from tradex.jobs.cancellation import cancel_job, cancel_run
    from tradex.queries.runs import identify

    backend = open_workspace().backend
    found = identify(backend, identifier)
    if found.run:
        cancel_run(backend, found.run.id)
        print(f"Canceled the {found.run.kind} run {found.run.id} of {found.run.name}.")
    elif found.job_id:
        cancel_job(backend, found.job_id)
        print(f"Canceled job {found.job_id}.")


@app.command()
def versions(name: Name, style: FormatOption = OutputFormat.TABLE) -> None:
    """List the versions of a dataset, series, report or metric, newest first."""
    from tradex.cli.history_text import print_versions
    from tradex.queries.names import find
    from tradex.queries.versions import list_versions

    reader = open_workspace().reader()
    entries = list(list_versions(reader.store, find(reader.graph, name)))
    print_versions(entries, style, reader.definition.timezone)
    if not entries:
        say(f"{name} has no version yet.")


@app.command()
def diff(
    name: Name,
    old: Annotated[
        str | None, typer.Argument(help="A version or a time. Default: the version before the last.")
    ] = None,
    new: Annotated[str | None, typer.Argument(help="A version or a time. Default: the last version.")] = None,
    style: FormatOption = OutputFormat.TABLE,
) -> None:
    """Show what was added, revised and removed between two versions or times."""
    from tradex.cli.history_text import print_diff
    from tradex.queries.diff import diff as compare

    print_diff(compare(open_workspace().reader(), name, old, new), style)


@app.command()
def why(name: Name, style: FormatOption = OutputFormat.TABLE) -> None:
    """Say what triggered the last run, which versions and files it used, or what it waits for."""
    from tradex.cli.history_text import print_why
    from tradex.queries.status import project_status
    from tradex.queries.why import why as explain

    reader = open_workspace().reader()
    state = project_status(reader.backend, reader.definition, with_gaps=False)
    print_why(explain(reader, state, name), style, reader.definition.timezone)


@app.command()
def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. To share it, set TRADEX_PAGE_PASSWORD.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free one.")] = 8000,
    allowed: Annotated[
        list[str] | None, typer.Option("--allow-host", metavar="NAME", help="A name that the page answers to.")
    ] = None,
    runs_code: Annotated[
        bool, typer.Option("--allow-python", help="Let visitors read Python steps as of a time, which runs them.")
    ] = False,
) -> None:
    """Serve the read-only web page, its JSON routes and /metrics."""
    from tradex.web import server

    server.serve(open_workspace(outlives_mistakes=True), host, port, allowed or (), say, runs_code=runs_code)
