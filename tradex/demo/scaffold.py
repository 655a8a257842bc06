"""Write the example project into a folder."""

import tempfile
from importlib.resources import files
from pathlib import Path

from tradex.demo.catering import write_orders
from tradex.errors import ConfigError

_TRANSACTIONS = 20_000


def write_demo(folder: Path) -> None:
    """Write the example. In a folder that already holds it, add what is missing and keep any edits."""
    template = files("tradex.demo").joinpath("tradex.yaml").read_bytes()
    project_file = folder / "tradex.yaml"
    try:
        if not (project_file.is_file() and project_file.read_bytes().startswith(template.splitlines()[0])):
            _refuse_if_taken(folder)
            folder.mkdir(parents=True, exist_ok=True)
            project_file.write_bytes(template)
        _add_missing_data(folder)
    except OSError as error:
        raise ConfigError(
            f"Cannot write the demo in {folder}: {error.strerror or error}. Name another folder."
        ) from error


def _refuse_if_taken(folder: Path) -> None:
    for name in ("tradex.yaml", "data", ".tradex"):
        if (folder / name).exists():
            raise ConfigError(
                f"{folder / name} exists and is not the demo's. Nothing was written. "
                "Name a new or empty folder: tradex demo DIR"
            )


def _add_missing_data(folder: Path) -> None:
    from tradex.demo.sales import write_price_index, write_sales

    # Whole files are moved in, so an interrupted demo leaves no half of one.
    with tempfile.TemporaryDirectory(dir=folder, prefix=".demo-") as name:
        scratch = Path(name)
        write_sales(scratch, _TRANSACTIONS)
        write_price_index(scratch)
        write_orders(scratch)
        for written in sorted(scratch.rglob("*.csv")):
            if not (target := folder / written.relative_to(scratch)).exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                written.rename(target)
