"""The entry point: exit statuses, and errors without tracebacks."""

import os
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module

from typer.main import get_command

from tradex.cli.app import app, options, say
from tradex.cli.process import tune_process
from tradex.errors import ConfigError

# Importing one registers its commands, in this order.
_COMMAND_MODULES = ("starter", "jobs", "show", "status", "queries", "cluster", "maintenance", "erase")
_SERVERS = {"worker", "beat", "bridge", "flower", "serve"}


def _global_options_first(arguments: list[str]) -> list[str]:
    """Move -C and --debug to the front, so that they may be given after the command too."""
    first, rest, pending = [], [], iter(arguments)
    for argument in pending:
        if argument == "--":
            rest += [argument, *pending]
        elif argument == "-C":
            first += [argument, next(pending, ".")]
        elif argument == "--debug":
            first.append(argument)
        else:
            rest.append(argument)
    return first + rest


@cache
def _commands() -> Callable[..., object]:
    for name in _COMMAND_MODULES:
        import_module(f"tradex.cli.commands.{name}")
    return get_command(app)


def run(arguments: list[str]) -> int:
    """Run one command, and give its exit status."""
    try:
        _commands()(_global_options_first(arguments), prog_name="tradex")
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except Exception as error:
        if options.debug:
            import traceback

            traceback.print_exc()
        from tradex.failures import explain

        say(f"Error: {explain(error)}")
        return 2 if isinstance(error, ConfigError) else 1
    return 0


def main() -> None:
    tune_process()
    status = run(sys.argv[1:])
    if _SERVERS.intersection(sys.argv):
        sys.exit(status)
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except BrokenPipeError:
        pass
    # All is committed by now. Unloading the libraries, or waiting for canceled steps, would only take time.
    os._exit(status)
