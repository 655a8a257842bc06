"""The command group, and what its commands share."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec import Struct, field

if TYPE_CHECKING:
    from tradex.workspace import Workspace

app = typer.Typer(
    name="tradex",
    help="Keeps reports and metrics right while their data arrives late, twice, out of order or revised.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


class OutputFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


FormatOption = Annotated[OutputFormat, typer.Option("--format", help="How to print the result.")]


class Options(Struct):
    folder: Path = field(default_factory=Path)
    debug: bool = False


options = Options()


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tradex {version('tradex-pipeline')}")
        raise typer.Exit


@app.callback()
def _global_options(
    folder: Annotated[Path, typer.Option("-C", metavar="DIR", help="The project's folder.")] = Path(),
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks.")] = False,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    options.folder, options.debug = folder, debug
    if debug:
        import logging

        logging.basicConfig(format="%(name)s: %(message)s")
        logging.getLogger("tradex").setLevel(logging.DEBUG)


def open_workspace(folder: Path | None = None, *, outlives_mistakes: bool = False) -> "Workspace":
    from tradex.workspace import Workspace

    return Workspace((folder or options.folder).expanduser().resolve(), outlives_mistakes=outlives_mistakes)


def printable(text: str) -> str:
    """Text with its control characters escaped, so that users' data cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def warn(message: str) -> None:
    say(f"Warning: {message}")
