"""Plain SQL reports, beside DuckDB and beside hand-written incremental models in dbt and SQLMesh."""

import sys
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import duckdb
import yaml

from benchmarks.harness import (
    PROGRAMS,
    TRADEX,
    Answers,
    Bench,
    Contender,
    Measurement,
    Result,
    measure,
    require_agreement,
    run,
)
from benchmarks.programs.models_peers import QUERIES
from benchmarks.shop import TRANSACTIONS, Shop
from tests.support.sales import project_text
from tradex.demo.sales import FIRST_DAY, write_day


def sql(bench: Bench) -> Iterator[Result]:
    """A daily total, an all-time total and a join, in SQL. Its --peer-python has dbt-duckdb and SQLMesh."""
    shop = Shop.of_size(bench, transactions := bench.scaled(TRANSACTIONS))
    days: dict[int, str] = {}

    def whole(step: str) -> Measurement:
        return measure(sys.executable, PROGRAMS / "models_peers.py", step, shop.folder / "data", shop.folder / "duckdb")

    def incremental(peer: str, *day: str) -> Measurement:
        return bench.peer("models_peers", peer, shop.folder / "data", shop.folder / peer, *day)

    def reports_alone(_: int) -> Measurement:
        _configure(shop, with_reports=False)
        shop.tradex_from_nothing()
        _configure(shop, with_reports=True)
        return shop.tradex()

    def new_day(number: int) -> Measurement:
        days[number] = shop.add_day(number)
        return shop.tradex()

    def late_row(number: int) -> Measurement:
        write_day(shop.folder, FIRST_DAY + timedelta(number), 1)
        return shop.tradex()

    def check(*peers: str) -> None:
        whole("duckdb")
        shown = bench.empty_folder("shown")
        for name in QUERIES:
            run(TRADEX, "-C", shop.folder, "show", name, "--output", shown / f"{name}.parquet")
        require_agreement({"TradeX": _digests(shown)} | {p: _digests(shop.folder / p) for p in ("duckdb", *peers)})

    _configure(shop, with_reports=True)
    contenders = [Contender("TradeX", shop.tradex_from_nothing), Contender("DuckDB", lambda _: whole("duckdb"), 1.2)]
    yield bench.race(f"Three queries from CSV files, {transactions:,} transactions", contenders, check)
    contenders = [Contender("TradeX", reports_alone), Contender("DuckDB", lambda _: whole("queries"), 1.2)]
    yield bench.race("Their first build, from Parquet", contenders, check)
    for peer in ("dbt", "sqlmesh"):
        incremental(peer)
    contenders = [
        Contender("TradeX", new_day),
        Contender("dbt-duckdb", lambda number: incremental("dbt", days[number]), 0.5),
        Contender("SQLMesh", lambda number: incremental("sqlmesh", days[number]), 0.5),
    ]
    yield bench.race("One more day", contenders, lambda: check("dbt", "sqlmesh"))
    next_day = Contender("One more day", lambda number: new_day(bench.repeats + number), 2)
    yield bench.race("A row two years late", [Contender("TradeX", late_row), next_day], check)


def _configure(shop: Shop, *, with_reports: bool) -> None:
    demo = yaml.safe_load(project_text())
    project = {
        "shards": 2,
        "datasets": {name: demo["datasets"][name] for name in ("transactions", "transaction_items")},
    }
    if with_reports:
        project["reports"] = {name: {"sql": query.format("true")} for name, query in QUERIES.items()}
    (shop.folder / "tradex.yaml").write_text(yaml.safe_dump(project))


def _digests(folder: Path) -> Answers:
    """Each model's row count, and a hash of its rows that ignores their order and the columns' widths."""
    values = "COLUMNS(* EXCLUDE (total))::VARCHAR, total::DECIMAL(18, 2)"
    query = "SELECT count(*), sum(hash(rows)) FROM (SELECT {} FROM '{}.parquet') AS rows"
    return {name: duckdb.sql(query.format(values, folder / name)).fetchall()[0] for name in QUERIES}
