"""Time TradeX beside its peers, check that the answers agree, and print a Markdown table."""

import argparse
import os
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    changes,
    cluster,
    databases,
    exports,
    growth,
    ledger,
    models,
    release,
    repairs,
    sales,
    series,
    sharing,
    table,
    vintages,
    year,
)
from benchmarks.harness import Bench, BenchmarkError, Case
from tests.support.servers import Servers, take_settings


def _by_name(*cases: Case) -> dict[str, Case]:
    return {case.__name__.replace("_", "-"): case for case in cases}


PEERS = _by_name(
    sales.first_load,
    sales.one_more_day,
    sales.nothing_new,
    series.series,
    series.metrics,
    vintages.vintages,
    changes.upsert,
    changes.snapshot,
    cluster.celery,
    sharing.two_workers,
    databases.database,
    exports.export,
)
GROWTH = _by_name(
    growth.rows,
    growth.compression,
    growth.big_file,
    growth.files,
    growth.versions,
    repairs.repairs,
    series.appends,
    year.year,
    cluster.s3,
    cluster.steps,
    ledger.ledger,
)
# These are in no group: dbt and SQLMesh need an environment of their own, and the release the repository's history.
CASES = PEERS | GROWTH | _by_name(models.sql, release.release, sharing.one_worker)
GROUPS = {"peers": PEERS, "growth": GROWTH, "all": PEERS | GROWTH}


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:14}{case.__doc__}" for name, case in CASES.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"cases:\n{listing}\n\n`peers`, the default, runs from first-load to export. "
        "`growth` runs from rows to ledger, and needs about 50 GB\nof disk. `all` is both. "
        "The cases that need servers install and start their own, with scripts/services.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", metavar="CASE", nargs="*", default=["peers"])
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size (default: 1)")
    parser.add_argument("--repeats", type=int, default=3, help="rounds of each case (default: 3)")
    parser.add_argument(
        "--data", type=Path, default=Path(".bench"), metavar="DIR", help="keeps generated files (.bench)"
    )
    parser.add_argument("--peer-python", default=sys.executable, help="the Python that has the peers")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - CASES.keys() - GROUPS.keys():
        parser.error(f"no case is called {min(unknown)}. Choose from: {', '.join([*CASES, *GROUPS])}")
    if arguments.scale <= 0 or arguments.repeats < 1:
        parser.error("--scale and --repeats must be above zero")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    take_settings(os.environ)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    (data := arguments.data.resolve()).mkdir(parents=True, exist_ok=True)
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    print(f"{machine}; scale {arguments.scale:g}, rounds {arguments.repeats}. {table.LEGEND}\n")
    print(table.HEADER, flush=True)
    status = 0
    for name in [name for chosen in arguments.cases for name in GROUPS.get(chosen, [chosen])]:
        with tempfile.TemporaryDirectory(dir=data, prefix="scratch-") as scratch:
            options = (arguments.scale, arguments.repeats, arguments.peer_python)
            try:
                # A case prints nothing until all its answers are checked.
                results = list(CASES[name](Bench(data, Path(scratch), *options, Servers.taken().settings)))
            except BenchmarkError as error:
                print(f"{name}: {error}", file=sys.stderr)
                status = 1
            else:
                print(*(line for result in results for line in table.lines(result)), sep="\n", flush=True)
    print("\nSome cases failed." if status else "\nIn every case the answers agreed.")
    return status


if __name__ == "__main__":
    sys.exit(main())
