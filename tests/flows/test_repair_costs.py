"""Cost follows the change: what a repair, a new column, a grown file and a few more rows read and write."""

import json
import os
import random

import duckdb
import pytest

from tradex.bronze import copies, patching
from tradex.gold.reports import aggregation, filters, leaders
from tradex.silver import tree
from tradex.silver.series import claims
from tradex.silver.tables import staging

PROJECT = """
    datasets:
      sales: {source: {files: "*.csv"}, event_time: day, key: [id], reprocess_window: 100d}
    aggregators:
      totals: {from: sales, by: [shop], measures: {total: sum(amount)}}
    reports:
      by_shop: {from: totals}
      best: {from: totals, top: {n: 1, by: total}}
      amounts: {from: sales, select: [id, amount]}
"""


def lines(first, count, day, shop="A", more=""):
    return "".join(f"{number},{day},{shop},{number % 7}{more}\n" for number in range(first, first + count))


HEADER = "id,day,shop,amount\n"


@pytest.fixture
def opened(monkeypatch):
    """The name and size of each Bronze copy that is parsed."""
    found = []

    def noting(store, key, folder):
        found.append((key.rpartition("/")[2], (path := copies.copy_path(store, key, folder)).stat().st_size))
        return path

    for module in (staging, claims):
        monkeypatch.setattr(module, "copy_path", noting)
    return found


@pytest.fixture
def chunks_read(monkeypatch):
    """The partition of each chunk that a built-in report reads."""
    found, rows = [], filters.Chain.rows
    monkeypatch.setattr(filters.Chain, "rows", lambda c, chunk, *a: found.append(chunk.partition) or rows(c, chunk, *a))
    return found


@pytest.fixture
def shop(site, monkeypatch):
    monkeypatch.setattr(leaders, "_MANY_GROUPS", 1)
    site.configure(PROJECT)
    for month in range(1, 9):
        site.put(f"m{month}.csv", HEADER + lines(month * 100, 7, f"2024-0{month}-10"))
    site.put("odd.csv", HEADER + lines(0, 7, "2024-02-11", "B") + "7,2024-02-11,B,900\n")
    site.cli("run")
    return site


def names(opened):
    return {name for name, _ in opened}


def stored(site, *prefixes):
    """The size of each file, counting hard links once."""
    files = (path for prefix in prefixes for path in (site.folder / ".tradex/store" / prefix).rglob("*"))
    return {path.stat().st_ino: path.stat().st_size for path in files if path.is_file() and path.suffix != ".json"}


def test_a_retraction_reads_its_own_file_and_is_taken_out_of_the_totals(shop, opened, monkeypatch):
    assert shop.rows("best") == [("B", "921")]
    merged, partial = [], aggregation.Aggregation.partial
    monkeypatch.setattr(aggregation.Aggregation, "partial", lambda a, chunk: merged.append(chunk) or partial(a, chunk))
    shop.cli("retract", "sales", "odd.csv")
    assert names(opened) == {"odd.csv"}
    assert {chunk.partition for chunk in merged} == {"year=2024/month=02"}
    assert shop.rows("by_shop") == shop.rows("best") == [("A", "168")]


def test_retracting_the_newest_snapshot_reads_none(site, opened):
    site.configure("datasets: {stock: {source: {files: '*.csv'}, load: snapshot, key: [id], newest_by: filename}}")
    for day, text in enumerate(("id,n\n1,5\n2,6\n", "id,n\n1,7\n2,6\n", "id,n,note\n1,0,oops\n"), 1):
        site.put(f"2024-01-0{day}.csv", text)
        site.cli("run")
    opened.clear()
    site.cli("retract", "stock", "2024-01-03.csv")
    assert not opened
    assert sorted(site.rows("stock")) == [("1", "7"), ("2", "6")]


def test_a_backfill_reads_only_the_months_in_which_rows_were_held(shop, opened):
    shop.cli("backfill", "sales", "--from", "2024-03-01", "--to", "2024-03-31")
    assert not opened
    shop.put("late.csv", HEADER + "1000,2024-03-05,C,5\n1001,2024-01-05,C,70\n")
    shop.cli("run")
    shop.cli("backfill", "sales", "--from", "2024-03-05", "--to", "2024-03-05")
    assert names(opened) == {"late.csv", "m3.csv"}
    assert shop.rows("by_shop")[-1] == ("C", "5")
    assert len(shop.rows("sales", "--held")) == 1


def test_a_key_that_moved_brings_its_other_month_into_the_replay(shop, opened):
    shop.put("moved.csv", HEADER + "700,2024-08-01,C,50\n")
    shop.cli("run")
    shop.cli("retract", "sales", "m7.csv")
    assert names(opened) == {"moved.csv", "m7.csv", "m8.csv"}
    assert shop.rows("by_shop")[-1] == ("C", "50")


def test_a_new_column_rewrites_nothing_and_redoes_no_report(shop, opened, chunks_read, monkeypatch):
    monkeypatch.setattr(tree, "_QUICK_BYTES", 0)
    before = stored(shop, "datasets/sales/versions", "datasets/sales/projections")
    shop.put("wide.csv", "id,day,shop,amount,note\n1000,2024-09-01,A,1,gift\n")
    assert "tradex project sales --force" in shop.cli("run").err
    assert names(opened) == {"wide.csv"}
    assert set(chunks_read) == {"year=2024/month=09"}
    assert len(stored(shop, "datasets/sales/versions", "datasets/sales/projections").keys() - before.keys()) == 1
    counted = "select count(*), count(note) from "
    assert shop.cli("sql", f"{counted} sales", "--format", "csv").out.split()[-1] == "65,1"
    shop.cli("verify", "--deep")
    shop.cli("project", "sales", "--force")
    assert duckdb.sql(f"{counted} '{shop.store.url}/datasets/sales/projections/data/**/*.parquet'").fetchall() == [
        (65, 1)
    ]


def test_a_wider_type_is_read_into_the_stored_files_unless_only_their_text_tells(shop, opened, monkeypatch):
    monkeypatch.setattr(tree, "_QUICK_BYTES", 0)
    shop.put("cents.csv", HEADER + "1000,2024-09-01,A,0.25\n")
    shop.cli("run")
    assert names(opened) == {"cents.csv"}
    assert float(shop.rows("by_shop")[0][1]) == 168.25
    files = f"{shop.store.url}/datasets/sales/projections/data/**/*.parquet"
    assert duckdb.sql(f"select sum(amount) from '{files}'").fetchall() == [(1089.25,)]
    shop.put("code.csv", HEADER + "007,2024-09-01,A,1\n")
    shop.cli("run")
    assert "m1.csv" in names(opened)


@pytest.mark.parametrize("keys", ["key: [id]", "load: append", "load: upsert, key: [id]"])
def test_a_growing_file_stores_and_parses_only_its_new_lines(site, opened, keys):
    site.configure(f"datasets: {{log: {{source: {{files: log.csv}}, event_time: day, {keys}}}}}")
    text = HEADER
    for day in range(4):
        site.put("log.csv", text := text + lines(day * 300, 300, f"2024-01-0{day + 1}"))
        site.cli("run")
    assert sum(stored(site, "bronze").values()) < 1.1 * len(text)
    site.cli("backfill", "log")
    assert max(size for _, size in opened) < 0.3 * len(text)
    assert site.project().read_arrow("log")["id"].to_pylist() == list(range(1200))


def test_the_lost_copies_of_a_growing_file_come_back_from_the_file(site):
    site.configure("datasets: {log: {source: {files: log.csv}, event_time: day}}")
    for days in (1, 2, 3):
        site.put("log.csv", HEADER + lines(0, days * 300, "2024-01-01"))
        site.cli("run")
    for copy in sorted((site.folder / ".tradex/store/bronze").rglob("log.csv"), key=os.path.getmtime)[:2]:
        copy.unlink()
    site.cli("rebuild")
    site.cli("backfill", "log")
    assert len(site.rows("log")) == 900


def test_new_lines_that_would_read_otherwise_alone_are_read_with_their_file(site):
    site.configure("datasets: {log: {source: {files: log.csv}, event_time: day}}")
    text = "day;amount\n" + "25/03/2024;1,5\n" * 400
    for more in ("", "26/03/2024;2,5\n", "03/04/2024;1,250\n"):
        site.put("log.csv", text := text + more)
        site.cli("run")
    assert [(day, float(amount)) for day, amount in site.rows("log")[-1:]] == [("2024-04-03", 1.25)]


def test_an_answer_that_repeats_its_history_is_stored_by_what_is_new(site, tmp_path):
    chance, store, records, before, sizes = random.Random(1), site.store, [], (), []
    for poll in range(40):
        records.insert(poll % 2 * len(records), [chance.random() for _ in range(100)])
        data = json.dumps({"count": poll, "rows": records, "at": poll}).encode()
        store.put(key := f"bronze/x/run={poll}/0/page", data)
        page = patching.BronzeFile(key=key, path="", size=len(data), hash="", origin="(remote)", seen_at=None)
        (folder := tmp_path / str(poll)).mkdir()
        before = patching.as_patches(store, [page], before, folder)
        (fresh := tmp_path / f"fresh{poll}").mkdir()
        assert copies.copy_path(store, before[0].key, fresh).read_bytes() == data
        sizes.append((before[0].size, len(data)))
    assert sum(own for own, _ in sizes) < 0.2 * sum(whole for _, whole in sizes)
    site.verifies = False


def test_reports_keep_the_files_that_did_not_change(site):
    site.configure("""
        datasets: {sales: {source: {files: "*.csv"}, event_time: day}}
        aggregators: {totals: {from: sales, by: [id], measures: {total: sum(amount)}}}
        reports:
          rows: {from: sales}
          sorted: {from: sales, order_by: [-id]}
          grouped: {from: totals}
    """)
    site.put("0.csv", HEADER + lines(0, 100_000, "2024-01-01"))
    site.cli("run")
    first = sum(stored(site, "reports").values())
    for run in range(3):
        site.put(f"{run + 1}.csv", HEADER + lines(100_000 + run * 5, 5, "2024-01-02"))
        site.cli("run")
    assert sum(stored(site, "reports").values()) < 1.3 * first
    ids = list(range(100_015))
    for name, expected in (("rows", ids), ("sorted", ids[::-1]), ("grouped", ids)):
        assert site.project().read_arrow(name)["id"].to_pylist() == expected


def test_a_vintage_out_of_order_reads_only_the_files_of_its_years(site, opened):
    site.configure("datasets: {gdp: {kind: series, source: {files: '*.csv'}, vintage: filename}}")
    for year in range(2020, 2024):
        site.put(f"gdp_{year + 1}-06-01.csv", f"date,GDP\n{year}-01-01,{year}\n")
    site.cli("run")
    site.put("gdp_2022-12-01.csv", "date,GDP\n2021-01-01,2021\n")
    site.cli("run")
    opened.clear()
    site.put("gdp_2022-07-01.csv", "date,GDP\n2021-01-01,5\n")
    site.cli("run")
    assert names(opened) == {"gdp_2022-06-01.csv", "gdp_2022-07-01.csv", "gdp_2022-12-01.csv"}
    assert float(site.rows("gdp")[1][-1]) == 2021
    assert float(site.rows("gdp", "--as-of", "2022-08-01")[1][-1]) == 5
