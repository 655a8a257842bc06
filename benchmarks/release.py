"""Loads that only append, beside the first release, which had fewer rules to apply."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import duckdb
import yaml

from benchmarks.harness import Answers, Bench, Contender, Measurement, Result, require_agreement, run
from benchmarks.shop import TRANSACTIONS, Shop
from tests.support.sales import project_text

_COMMIT = "48ad77b"
_ROOT = Path(__file__).parents[1]


def first_release(bench: Bench) -> dict[str, str]:
    """The settings under which the command runs that release's code. It needs the repository's history."""

    def unpack(folder: Path) -> None:
        run("git", "-C", _ROOT, "archive", "--output", archive := bench.scratch / "release.tar", _COMMIT)
        shutil.unpack_archive(archive, folder, "tar")
        run(sys.executable, "-m", "compileall", "-q", folder / "tradex")

    return {"PYTHONPATH": str(bench.cached(f"release-{_COMMIT}", unpack))}


def release(bench: Bench) -> Iterator[Result]:
    """The first load, one more day, and one dataset alone, beside the first release."""
    ours = Shop.of_size(bench, bench.scaled(TRANSACTIONS))
    theirs = replace(ours, folder=ours.folder.with_name("released"), settings=first_release(bench))
    shutil.copytree(ours.folder, theirs.folder, copy_function=os.link)

    def contenders(action: Callable[[Shop, int], Measurement]) -> list[Contender]:
        return [Contender("TradeX", partial(action, ours)), Contender("The first release", partial(action, theirs), 1)]

    def check_reports() -> None:
        for shop in (ours, theirs):
            shop.check()

    def check_rows() -> None:
        require_agreement({"TradeX": _totals(ours), "The first release": _totals(theirs)})

    yield bench.race("First load", contenders(Shop.tradex_from_nothing), check_reports)
    yield bench.race("One more day", contenders(Shop.tradex_with_a_new_day), check_reports)
    transactions = yaml.safe_load(project_text())["datasets"]["transactions"]
    for shop in (ours, theirs):
        (shop.folder / "tradex.yaml").write_text(yaml.safe_dump({"datasets": {"transactions": transactions}}))
    yield bench.race("One dataset alone", contenders(Shop.tradex_from_nothing), check_rows)


def _totals(shop: Shop) -> Answers:
    files = f"{shop.folder}/.tradex/store/datasets/transactions/projections/data/**/*.parquet"
    digest = "sum(hash(transaction_id, final_amount, epoch(created_at)))"
    return {"transactions": duckdb.sql(f"SELECT count(*), {digest} FROM read_parquet('{files}')").fetchall()[0]}
