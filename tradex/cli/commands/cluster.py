"""The cluster's processes."""

import os
import socket
from typing import Annotated

import typer

from tradex.cli.app import app, open_workspace, options, say, warn
from tradex.errors import ConfigError, TransientError


def _enter_folder() -> None:
    """Relative settings, and the default ledger and store, are under the folder that -C names."""
    if not options.folder.is_dir():
        raise ConfigError(f"There is no folder {options.folder}.")
    os.chdir(options.folder)


@app.command()
def worker(
    shard: Annotated[int | None, typer.Option(metavar="N", help="Of the sharded queues, serve only shard N.")] = None,
    stages: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Serve only these filters, aggregators, ingest, reports, metrics or monitor."),
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Steps at a time. Default: one for each core, at least 2.")
    ] = None,
) -> None:
    """Do the cluster's work. It needs the TRADEX_ settings, and no project folder."""
    from tradex.parallel import CORES
    from tradex.tasks.selection import Duties

    selection = Duties.of(shard, stages)
    _enter_folder()
    from tradex.tasks.celery import app as celery

    process = celery.Worker(
        hostname=f"{selection.label}-{os.getpid()}@{socket.gethostname()}",
        selection=selection,
        concurrency=concurrency or max(2, CORES),
        loglevel="DEBUG" if options.debug else "INFO",
        quiet=True,
        without_mingle=True,
        without_gossip=True,
    )
    process.start()
    raise typer.Exit(process.exitcode or 0)


@app.command()
def flower(
    address: Annotated[str, typer.Option(help="Any but loopback needs TRADEX_FLOWER_PASSWORD.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 5555,
) -> None:
    """Show the workers, tasks and queues in a browser. With a password, the user is tradex."""
    _enter_folder()
    from tradex.tasks.celery import serve_flower

    serve_flower(address, port)


@app.command()
def adopt() -> None:
    """Declare that this project, and the ledger and store that the settings name, belong together."""
    backend = open_workspace().adopt()
    say(f"The store at {backend.store.url} and the ledger at {backend.ledger.place} now belong to this project.")


@app.command()
def migrate() -> None:
    """Bring the ledger's tables up to date. Every other command does so too, when it must."""
    from tradex.config.settings import Settings
    from tradex.models.ledger import Ledger

    settings = Settings.from_environment(options.folder.resolve())
    Ledger(settings.database_url).close()
    say("The ledger is up to date.")
    if settings.broker_url:
        from tradex.tasks.broker import broker_for

        # From here on, an event from another system waits for the first worker.
        try:
            broker_for(settings).declare()
        except TransientError as error:
            warn(f"{error} The first worker will declare the queues.")
