import re
from decimal import Decimal

import pandas as pd
import pytest

from tests.support.sales import expected_reports
from tradex.demo.sales import write_day, write_sales
from tradex.demo.scaffold import write_demo
from tradex.errors import ConfigError


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def read(folder, table):
    return pd.concat(pd.read_csv(path, parse_dates=["created_at"]) for path in folder.glob(f"data/{table}/*"))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    write_sales(folder, 5_000)
    write_day(folder, transactions=50)
    return folder


def test_a_seed_decides_every_byte(tmp_path):
    for name, seed in (("first", 1), ("again", 1), ("other", 2)):
        write_sales(tmp_path / name, 10, seed=seed)
    assert contents(tmp_path / "first") == contents(tmp_path / "again") != contents(tmp_path / "other")


def test_each_sale_has_its_own_id_and_is_the_sum_of_its_items(shop):
    sales = read(shop, "transactions").set_index("transaction_id").sort_index()
    assert len(sales) == 5_050
    assert sales.index.is_unique
    totals = read(shop, "transaction_items").groupby("transaction_id").subtotal.sum()
    assert totals.to_dict() == sales.original_amount.to_dict()


def test_every_filter_keeps_some_rows_and_drops_some(shop):
    sales = read(shop, "transactions")
    assert 0.15 < (sales.final_amount >= 75).mean() < 0.25
    assert 0.1 < sales.user_id.isna().mean() < 0.3
    assert set(sales.created_at.dt.year) == {2023, 2024, 2025}
    assert {5, 23} < set(sales.created_at.dt.hour)


def test_duckdb_and_pandas_agree_on_the_expected_reports(shop):
    expected = expected_reports(shop)
    sales = read(shop, "transactions").query("created_at >= '2024-01-01'")
    in_hours = sales.set_index("created_at").between_time("06:00", "23:00")
    assert [row[0] for row in expected["large_sales"]] == sorted(in_hours.query("final_amount >= 75").transaction_id)
    assert sum(row[2] for row in expected["store_tpv"]) == Decimal(f"{in_hours.final_amount.sum():.2f}")
    visits = sales.groupby(["store_id", "user_id"]).size().groupby("store_id").nlargest(3)
    assert sorted(row[2] for row in expected["top_customers"]) == sorted(visits)


def test_the_demo_written_again_keeps_edits_and_restores_missing_files(tmp_path):
    write_demo(tmp_path)
    with (tmp_path / "tradex.yaml").open("a") as file:
        file.write("  doubled: SALES * 2\n")
    edited = contents(tmp_path)
    (tmp_path / "data/stores.csv").unlink()
    write_demo(tmp_path)
    assert contents(tmp_path) == edited


@pytest.mark.parametrize("name", ["tradex.yaml", "data/stores.csv"])
def test_the_demo_refuses_a_folder_with_another_project(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(ConfigError, match="is not the demo's"):
        write_demo(tmp_path)
    assert contents(tmp_path) == before


def test_the_demo_refuses_a_file_for_its_folder(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ConfigError, match="Name another folder"):
        write_demo(tmp_path / "notes")


def test_the_demo_shows_a_revision_a_delete_a_late_file_and_what_was_known_before(site):
    first, now, before = re.split(r"catering_days (?:now|as it was known)", site.cli("demo", ".").out)
    days = re.compile(r"(2025-06-0\d) +(\d) +([\d.]+)\n")
    assert days.findall(now) == [("2025-06-02", "3", "275.00"), ("2025-06-03", "1", "45.00")]
    assert days.findall(before) == days.findall(first) == [("2025-06-02", "2", "200.00"), ("2025-06-03", "2", "245.00")]
