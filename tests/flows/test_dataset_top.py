"""A top straight on a dataset is kept for the earlier partitions."""

import random

import duckdb
import pytest

from tradex.gold.reports.rows import ReportRows

PROJECT = """
datasets:
  sales: {source: {files: "*.csv"}, event_time: day, columns: {amount: integer}, allowed_lateness: 3d}
filters: {paid: amount > 0}
reports:
  largest: {from: sales, filters: [paid], top: {n: 3, by: amount, per: [shop]}}
"""
ANSWER = """
    WITH sales AS (FROM read_csv('{folder}/*.csv', columns = {{day: DATE, shop: VARCHAR, amount: BIGINT}}))
    FROM sales WHERE amount > 0 AND day <= (SELECT max(day) - 3 FROM sales)
    QUALIFY row_number() OVER (PARTITION BY shop ORDER BY amount DESC, day) <= 3 ORDER BY shop, amount DESC, day"""


def put(site, day, chance):
    lines = [f"{day},{chance.choice(['north', 'south', ''])},{chance.randint(-9, 30)}\n" for _ in range(6)]
    site.put(f"{day}.csv", "".join(["day,shop,amount\n", *lines]))


def run_and_compare(site):
    site.cli("run")
    found = [tuple(row.values()) for row in site.project().read_arrow("largest").to_pylist()]
    assert found == duckdb.sql(ANSWER.format(folder=site.folder)).fetchall()


def test_a_further_day_visits_no_chunk_of_the_months_before(site, monkeypatch):
    chance, visited = random.Random(0), set()
    site.configure(PROJECT)
    for day in ("2024-01-10", "2024-02-10", "2024-03-10", "2024-03-20"):
        put(site, day, chance)
    run_and_compare(site)
    site.cli("vacuum", "--older-than", "0s")
    original = ReportRows._top_key
    monkeypatch.setattr(ReportRows, "_top_key", lambda rows, part: visited.add(part.partition) or original(rows, part))
    for day in ("2024-04-10", "2024-04-20"):
        put(site, day, chance)
    run_and_compare(site)
    assert visited == {"year=2024/month=03", "year=2024/month=04"}


def test_each_new_month_displaces_the_oldest_kept_top(site):
    chance = random.Random(0)
    site.configure(PROJECT)
    for month in range(1, 7):
        put(site, f"2024-{month:02}-10", chance)
        put(site, f"2024-{month:02}-20", chance)
        run_and_compare(site)
    assert len(list(site.folder.glob(".tradex/store/cache/reports/*/past-*"))) == 3


@pytest.mark.parametrize("seed", range(2))
def test_the_top_is_duckdbs_through_late_files_corrections_and_a_cutoff_near_a_months_end(site, seed):
    chance = random.Random(seed)
    site.configure(PROJECT)
    days = ["2024-01-15", "2024-01-31", "2024-02-01", "2024-02-28", "2024-03-02", "2024-03-09", "2024-08-01"]
    for count, day in enumerate(days, 1):
        put(site, day, chance)
        if chance.random() < 0.5:
            put(site, chance.choice([*days[:count], "2023-12-24"]), chance)
        run_and_compare(site)
