"""Shell completion of the names in the project file."""

from pathlib import Path
from typing import Annotated

import typer

from tradex.errors import TradexError


def project_names(context: typer.Context, incomplete: str) -> list[str]:
    from tradex.config.loader import load

    try:
        definition = load(Path(context.find_root().params.get("folder") or ".").expanduser())
    except TradexError:
        return []
    return [
        name for name in (*definition.datasets, *definition.reports, *definition.metrics) if name.startswith(incomplete)
    ]


Name = Annotated[str, typer.Argument(autocompletion=project_names)]
