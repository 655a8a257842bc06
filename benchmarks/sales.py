"""The sales reports on one machine, beside DuckDB and Polars."""

import sys
from collections.abc import Iterator

from benchmarks.harness import TRADEX, Bench, Contender, Result, measure
from benchmarks.shop import TRANSACTIONS, Shop

# What a run that reads rows cannot do without, in a process that is set up as the command's is.
_IMPORTS = (
    "from tradex.cli.process import tune_process; tune_process(); "
    "import os, msgspec, pyarrow.compute, pyarrow.csv, pyarrow.parquet, sqlalchemy.dialects.sqlite, typer, yaml; "
    "from pydantic import BaseModel; os._exit(0)"
)


def first_load(bench: Bench) -> Iterator[Result]:
    """CSV files to stored data to five reports."""
    shop = Shop.of_size(bench, transactions := bench.scaled(TRANSACTIONS))
    contenders = [
        Contender("TradeX", shop.tradex_from_nothing),
        Contender("DuckDB", lambda _: shop.peer_from_nothing("duckdb")),
        Contender("Polars", lambda _: shop.peer_from_nothing("polars"), 1.1),
        Contender("Parsing alone", lambda _: bench.peer("parse_only", shop.folder / "data")),
        Contender("Copying, parsing and writing alone", lambda _: shop.peer_from_nothing("storing")),
        Contender("The same with hashes and the reports", lambda _: shop.peer_from_nothing("arrow")),
    ]
    work = f"First load, {transactions:,} transactions"
    yield bench.race(work, contenders, lambda: shop.check_against("duckdb", "polars", "arrow"))


def one_more_day(bench: Bench) -> Iterator[Result]:
    """A further day on top of the first load."""
    shop = Shop.of_size(bench, bench.scaled(TRANSACTIONS))
    shop.tradex_from_nothing()
    shop.peer_from_nothing("duckdb")
    contenders = [
        Contender("TradeX", shop.tradex_with_a_new_day),
        Contender("DuckDB", shop.duckdb_with_a_new_day, 0.6),
        Contender("Importing the libraries alone", lambda _: measure(sys.executable, "-c", _IMPORTS)),
    ]
    yield bench.race("One more day", contenders, lambda: shop.check_against("duckdb"))


def nothing_new(bench: Bench) -> Iterator[Result]:
    """A run with nothing to do, and --help."""
    shop = Shop.of_size(bench, bench.scaled(TRANSACTIONS))
    shop.tradex_from_nothing()

    def imports(target: float) -> Contender:
        command = (sys.executable, "-c", "import pyarrow, sqlalchemy")
        return Contender("Importing pyarrow and SQLAlchemy", lambda _: measure(*command), target)

    yield bench.race("Nothing new", [Contender("TradeX", lambda _: shop.tradex()), imports(2)], shop.check)
    help_page = Contender("TradeX", lambda _: measure(TRADEX, "--help"))
    yield bench.race("`tradex --help`", [help_page, imports(0.5)], None)
