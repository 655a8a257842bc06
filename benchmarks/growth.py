"""How time and memory grow with the rows, the size of one file, the files and the versions."""

import json
import shutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import duckdb
import yaml

from benchmarks.harness import TRADEX, Bench, Contender, Measurement, Result, measure, require_agreement, run
from benchmarks.shop import TRANSACTIONS, Shop
from benchmarks.year import Size
from tests.support.sales import project_text
from tradex.demo.sales import FIRST_DAY, NEXT_DAY, user_count, write_day, write_period, write_sales

BIG_FILE_BYTES = 5e9
FILES = 5_000
VERSIONS = 1_000
_ROW_BYTES = 82
_SMALL_DAY = 200
_MOST_COMPRESSED = 1.2


def rows(bench: Bench) -> Iterator[Result]:
    """The first load and one more day, at ten times, once and a tenth of the usual size."""
    sizes = [bench.scaled(TRANSACTIONS * factor) for factor in (10, 1, 0.1)]
    shops = {f"TradeX, {size:,} transactions": Shop.of_size(bench, size) for size in sizes}
    loads = [Contender(name, shop.tradex_from_nothing) for name, shop in shops.items()]
    yield bench.race("First load, by rows", loads, None)
    yield _one_more_day(bench, "One more day, by rows", shops)


def compression(bench: Bench) -> Iterator[Result]:
    """The sales store beside its CSV files, before and after a vacuum with `compress_after`."""
    shop = Shop.of_size(bench, bench.scaled(TRANSACTIONS))
    (shop.folder / "tradex.yaml").write_text(f"{project_text()}keep: {{compress_after: 1s}}\n")
    shop.tradex_from_nothing()

    def share() -> float:
        return Size.of(shop.folder / ".tradex/store").bytes / Size.of(shop.folder / "data").bytes

    def vacuum(_round: int) -> Measurement:
        before, measured = share(), measure(TRADEX, "-C", shop.folder, "vacuum", "--older-than", "0s")
        verdict = f"at most {_MOST_COMPRESSED}: {'met' if share() <= _MOST_COMPRESSED else 'missed'}"
        return replace(measured, note=f"The store goes from {before:.2f} times the CSV to {share():.2f}, {verdict}")

    def check() -> None:
        run(TRADEX, "-C", shop.folder, "backfill", "transactions")
        shop.check()

    yield replace(bench, repeats=1).race("Compressing Bronze", [Contender("TradeX", vacuum)], check)


def big_file(bench: Bench) -> Iterator[Result]:
    """One 5 GB file, with tens of millions of keys, of groups, and of distinct values in one group."""
    count = bench.scaled(BIG_FILE_BYTES / _ROW_BYTES)
    shop = Shop.linked_to(bench, bench.cached(f"big-file-{count}", partial(_write_big_file, count)))
    size = (shop.folder / "data/transactions/all.csv").stat().st_size
    contenders = [
        Contender("TradeX", shop.tradex_from_nothing),
        Contender("DuckDB", lambda _: shop.peer_from_nothing("duckdb")),
    ]
    yield bench.race(f"One file of {size / 1e9:.2f} GB", contenders, lambda: shop.check_against("duckdb"))

    def check() -> None:
        shown = json.loads(run(TRADEX, "-C", shop.folder, "show", "receipts", "--format", "json"))
        query = f"SELECT count(DISTINCT transaction_id) FROM '{shop.folder}/data/transactions/*.csv'"
        require_agreement(
            {"TradeX": {"receipts": [shown[0]["n"]]}, "DuckDB": {"receipts": duckdb.sql(query).fetchall()[0]}}
        )

    project = yaml.safe_load(project_text())
    project["aggregators"]["ids"] = {"from": "transactions", "measures": {"n": "count_distinct(transaction_id)"}}
    project["reports"]["receipts"] = {"from": "ids"}
    (shop.folder / "tradex.yaml").write_text(yaml.safe_dump(project))
    yield replace(bench, repeats=1).race(
        "Counting its distinct ids", [Contender("TradeX", lambda _: shop.tradex())], None
    )
    yield bench.race("One more day on top of both", [Contender("TradeX", shop.tradex_with_a_new_day)], check)


def files(bench: Bench) -> Iterator[Result]:
    """One more day after 5,000, 500 and 50 files."""
    shops = {}
    for days in _lengths(bench, FILES // 2):
        shop = Shop.linked_to(bench, bench.cached(f"days-{days}", partial(_write_days, days)))
        shop.tradex_from_nothing()
        shops[f"TradeX, {2 * days:,} files"] = shop
    yield _one_more_day(bench, "One more day, by files", shops)


def versions(bench: Bench) -> Iterator[Result]:
    """One more day after 1,000, 100 and 10 runs, each of which left versions and ledger rows."""
    from tradex import Project

    shops = {}
    for count in _lengths(bench, VERSIONS):
        print(f"Making {count:,} versions", file=sys.stderr)
        shop = Shop.linked_to(bench, bench.cached(f"versions-{count}", _write_lookups))
        project = Project(shop.folder)
        for days_ago in range(count, 0, -1):
            write_day(shop.folder, NEXT_DAY - timedelta(days_ago), _SMALL_DAY)
            project.run()
        shops[f"TradeX, {count:,} versions"] = shop
    yield _one_more_day(bench, "One more day, by versions", shops)


def _lengths(bench: Bench, longest: int) -> list[int]:
    return sorted({bench.scaled(longest / divisor) for divisor in (1, 10, 100)}, reverse=True)


def _one_more_day(bench: Bench, work: str, shops: Mapping[str, Shop]) -> Result:
    def check() -> None:
        for shop in shops.values():
            shop.check()

    contenders = [Contender(name, shop.tradex_with_a_new_day) for name, shop in shops.items()]
    return bench.race(work, contenders, check)


def _write_lookups(folder: Path) -> None:
    write_sales(folder, 0)
    for table in ("transactions", "transaction_items"):
        shutil.rmtree(folder / "data" / table)


def _write_days(days: int, folder: Path) -> None:
    _write_lookups(folder)
    for days_ago in range(1, days + 1):
        write_day(folder, NEXT_DAY - timedelta(days_ago), _SMALL_DAY)


def _write_big_file(transactions: int, folder: Path) -> None:
    """Join weekly files into one. Only the last week keeps its items."""
    _write_lookups(folder)
    weeks, users = (NEXT_DAY - FIRST_DAY).days // 7, user_count(transactions)
    with (folder / "all.csv").open("wb") as whole:
        for week in range(weeks):
            first = FIRST_DAY + timedelta(weeks=week)
            sales, _ = write_period(folder, "week", first, 7, transactions // weeks, users=users)
            with sales.open("rb") as part:
                if week:
                    part.readline()
                shutil.copyfileobj(part, whole)
            sales.unlink()
    (folder / "all.csv").rename(folder / "data/transactions/all.csv")
