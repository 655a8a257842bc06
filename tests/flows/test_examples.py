"""The examples and the tutorials do what they say."""

import re
import shlex
import shutil
from pathlib import Path

import duckdb
import pandas as pd
import pytest

from tests.support.tutorials import PAGES, followed, steady

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(site, name):
    """Also types the commands that its project file suggests."""
    shutil.copytree(EXAMPLES / name, site.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".tradex"))
    site.cli("run")
    suggested = re.findall(r"^#   tradex (.+)", (site.folder / "tradex.yaml").read_text(), re.MULTILINE)
    assert suggested and all(site.cli(*shlex.split(command)).out.count("\n") > 2 for command in suggested)


def test_the_best_seller_per_shop_equals_duckdbs_on_the_csv_files(any_store):
    run_example(any_store, "sales")
    data = any_store.folder / "data"
    expected = duckdb.sql(f"""
        SELECT shop_name, first(product_name ORDER BY sold DESC, product_name), max(sold)::TEXT
        FROM (SELECT shop_id, product_id, sum(quantity) AS sold
              FROM '{data}/items/*.csv' JOIN '{data}/transactions/*.csv' USING (transaction_id) GROUP BY ALL)
        JOIN '{data}/shops.csv' USING (shop_id) JOIN '{data}/products.csv' USING (product_id)
        GROUP BY 1 ORDER BY 1""").fetchall()
    assert any_store.rows("best_seller_per_shop") == expected


def test_the_economy_example_gives_the_inflation_of_each_release(site):
    run_example(site, "economy")
    for release in ("2025-02-14", "2025-04-15"):
        index = pd.read_csv(site.folder / f"data/cpi_{release}.csv")["CPI"]
        found = [float(value) for *_, value in site.rows("inflation", "--as-of", release)]
        assert found == pytest.approx(list(index.pct_change(12).dropna() * 100), abs=0.0051)


def test_the_fridges_example_finds_the_warm_afternoon_in_summer_time(site):
    run_example(site, "fridges")
    assert [row[:2] for row in site.rows("too_warm")] == [("dairy", f"2025-03-30T{h}:00:00+02:00") for h in (12, 15)]


def test_the_bakery_example_bakes_whole_trays_of_each_weekdays_median(site):
    run_example(site, "bakery")
    data = site.folder / "data"
    expected = duckdb.sql(f"""
        SELECT (max(day) + 7)::TEXT, product,
               (ceil(median(sold * if(sold = baked, 1.1, 1)::DOUBLE) / per_tray) * per_tray)::INT::TEXT
        FROM '{data}/sales.csv' JOIN '{data}/products.csv' USING (product) WHERE day >= '2025-03-10'
        GROUP BY product, per_tray, weekday(day) ORDER BY 1, 2""").fetchall()
    assert site.rows("next_week") == expected


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_tutorial_shows_what_its_commands_print(site, page):
    text = page.read_text()
    assert steady(followed(text, site)) == steady(text), "If the change is meant: python -m tests.support.tutorials"
