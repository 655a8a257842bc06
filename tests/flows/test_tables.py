"""Table datasets: keys, revisions, columns, lookup tables, sources and the store."""

import gzip
import json
from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow.compute as pc
import pytest

from tests.support.sales import REPORTS, expected_reports, project_text, sorted_rows
from tests.support.shop import TOTALS, amounts, export, load, open_shop, state, stored_objects
from tradex.store.urls import open_store

pytestmark = pytest.mark.both_runners


def test_a_run_with_nothing_new_writes_nothing_and_starts_nothing(any_store):
    site = any_store
    open_shop(site, TOTALS, key=["id"])
    assert "2 rows read: 2 new, 0 duplicate" in load(site, "a", "1,2024-01-05,10", "2,2024-02-05,20").out
    before = stored_objects(site), site.runs()
    assert "Nothing new" in load(site, "a", "1,2024-01-05,10", "2,2024-02-05,20").out
    assert (stored_objects(site), site.runs()) == before


def test_the_same_bytes_under_another_name_are_skipped(site):
    open_shop(site)
    export(site, "a", "1,2024-01-05,10")
    assert "in/b.csv: the same bytes as in/a.csv" in load(site, "b", "1,2024-01-05,10").err
    version = state(site)["version"]
    assert "skipped" in load(site, "c", "1,2024-01-05,10").err
    assert (amounts(site), state(site)["version"]) == ([(1, 10)], version)


def test_a_row_absent_from_a_later_file_or_a_file_taken_away_deletes_nothing(site):
    open_shop(site, key=["id"])
    load(site, "a", "1,2024-01-05,10", "2,2024-01-05,20")
    (site.folder / "in/a.csv").unlink()
    assert "1 new, 1 duplicate" in load(site, "b", "2,2024-01-05,20", "3,2024-01-05,30").out
    (site.folder / "in/b.csv").unlink()
    assert "matches no file any more" in site.cli("run").err
    assert amounts(site) == [(1, 10), (2, 20), (3, 30)]


def test_without_a_key_equal_rows_all_count_and_a_file_that_repeats_another_is_pointed_out(site):
    open_shop(site)
    assert "repeats" not in load(site, "a", "1,2024-01-05,10", "1,2024-01-05,10", "2,2024-01-05,20").err
    answer = load(site, "b", "1,2024-01-05,10", "2,2024-01-05,20", "3,2024-01-05,30")
    assert "in/b.csv mostly repeats the rows of in/a.csv" in answer.err
    assert len(amounts(site)) == 6


STATEMENT = ["1,2024-01-03,5", "2,2024-01-29,6", "3,2024-01-29,7", "4,2024-01-31,8", "5,2024-01-31,9"]
STATEMENT += ["6,2024-01-31,1", "7,2024-02-02,2", "8,2024-02-03,3", "9,2024-02-04,4", "10,2024-02-05,5"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (STATEMENT[:5], STATEMENT[4:]),
        (STATEMENT[4:], STATEMENT[:5]),
        (STATEMENT[:5], [*STATEMENT[2:6], "11,2024-01-31,1", "12,2024-01-31,1"]),
        (["1,2024-01-05 09:00,1", "2,2024-01-06 09:30,2"], ["2,2024-01-06 09:30,2", "3,2024-01-07 09:00,3"]),
    ],
    ids=["one row", "the earlier file comes late", "from the middle of a day", "timestamps"],
)
def test_without_a_key_a_file_that_begins_with_the_end_of_another_is_pointed_out(site, first, second):
    open_shop(site)
    load(site, "a", *first)
    assert "rows where it meets in/a.csv, and with no key both count" in load(site, "b", *second).err


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (STATEMENT[:5], STATEMENT[5:]),
        ([STATEMENT[0], *STATEMENT[:5]], STATEMENT[4:]),
        (STATEMENT[:5], [STATEMENT[2], "20,2024-01-30,1", "21,2024-01-31,1", *STATEMENT[6:]]),
        (STATEMENT[3:6], [STATEMENT[3], "20,2024-01-31,1", "21,2024-01-31,1"]),
    ],
    ids=["cut within a day", "equal rows are usual", "two accounts", "two tills on one day"],
)
def test_without_a_key_files_that_meet_or_share_a_row_by_chance_are_quiet(site, first, second):
    open_shop(site)
    load(site, "a", *first)
    assert "Warning" not in load(site, "b", *second).err


@pytest.mark.parametrize("keys", [{}, {"load": "append"}, {"load": "replace_file"}, {"event_time": None}])
def test_without_a_key_a_file_into_which_another_was_merged_needs_attention(site, keys):
    open_shop(site, **keys)
    export(site, "a", *STATEMENT[:5])
    load(site, "b", *STATEMENT[5:])
    (site.folder / "in/b.csv").unlink()
    assert "tradex retract sales in/b.csv" in load(site, "a", *STATEMENT).err
    site.cli("status", "--check", status=1)
    site.cli("retract", "sales", "in/b.csv")
    assert [number for number, _ in amounts(site)] == list(range(1, 11))
    site.cli("status", "--check")


def test_a_file_that_has_rows_of_its_own_is_not_offered_for_retraction(site):
    open_shop(site)
    export(site, "a", *STATEMENT[:5])
    load(site, "b", *STATEMENT[5:])
    said = load(site, "a", *STATEMENT[:8]).err
    assert "3 of the 5 rows of in/b.csv" in said and "retract" not in said


def test_a_growing_file_that_shares_one_row_by_chance_is_quiet(site):
    open_shop(site)
    export(site, "a", "1,2024-01-01,1")
    load(site, "b", "1,2024-01-05,5", "1,2024-01-06,9", "1,2024-01-06,8")
    assert "Warning" not in load(site, "a", "1,2024-01-01,1", "1,2024-01-05,5", "1,2024-01-07,3").err


def test_without_a_key_rows_that_move_between_two_files_are_quiet(site):
    open_shop(site, load="replace_file")
    export(site, "a", *STATEMENT[:5])
    load(site, "b", *STATEMENT[5:9])
    export(site, "b", STATEMENT[9])
    assert "Warning" not in load(site, "a", *STATEMENT[:9]).err
    assert len(amounts(site)) == 10


@pytest.mark.parametrize("keys", [{}, {"newest_by": "filename"}, {"event_time": None}])
def test_without_a_key_an_old_copy_among_the_files_of_a_snapshot_is_pointed_out(site, keys):
    open_shop(site, load="snapshot", **keys)
    export(site, "2024-03-01_north", *STATEMENT[:5])
    assert "Warning" not in load(site, "2024-03-01_south", *STATEMENT[5:]).err
    said = load(site, "2024-03-01_south_new", *STATEMENT[5:9], "10,2024-02-05,50").err
    assert "added together as one snapshot. They repeat each other's rows" in said


@pytest.mark.parametrize(("empty", "status"), [(4, 0), (5, 1)])
def test_files_of_a_snapshot_need_attention_only_if_one_has_all_the_rows_of_another(site, empty, status):
    open_shop(site, load="snapshot")
    export(site, "north", *(f"{n},2024-01-05,0" for n in range(5)))
    load(site, "south", *(f"{n},2024-01-05,{int(n >= empty)}" for n in range(6)))
    site.cli("status", "--check", status=status)


def test_a_key_holds_across_partitions_and_the_first_value_stands_until_revisions_is_latest(site):
    open_shop(site, TOTALS, key=["id"])
    load(site, "a", "1,2024-01-05,10", "1,2024-01-05,10", "2,2024-06-01,1")
    warning = load(site, "b", "1,2024-03-05,11").err
    assert "id=1" in warning and "revisions: latest" in warning
    assert site.rows("totals") == [("2024-01-05", "10"), ("2024-06-01", "1")]

    open_shop(site, TOTALS, key=["id"], revisions="latest")
    site.cli("run")
    assert site.rows("totals") == [("2024-03-05", "11"), ("2024-06-01", "1")]
    export(site, "d", "1,2024-04-05,13")
    load(site, "c", "1,2024-05-05,12")
    assert site.rows("totals") == [("2024-04-05", "13"), ("2024-06-01", "1")]


def test_a_blank_in_a_revision_erases_nothing_and_one_in_a_correction_does(site):
    open_shop(site, key=["id"], revisions="latest")
    header = "id,at,amount,note"
    load(site, "a", "1,2024-01-05,10,x", "2,2024-01-05,20,y", "3,2024-01-05,30,z", header=header)
    assert "1 duplicate, 1 revised" in load(site, "b", "1,2024-01-05,,w", "2,2024-01-05,,", header=header).out
    load(site, "b", "1,2024-01-05,,w", "2,2024-01-05,,", "4,2024-01-05,,v", header=header)
    load(site, "a", "1,2024-01-05,10,x", "2,2024-01-05,20,y", "3,2024-01-05,,z", header=header)
    assert sorted(row[:1] + row[2:] for row in site.rows("sales")) == [
        ("1", "10", "w"),
        ("2", "20", "y"),
        ("3", "", "z"),
        ("4", "", "v"),
    ]


def test_columns_may_be_reordered_recased_added_and_left_out_from_file_to_file(site):
    open_shop(site, TOTALS, key=["id"])
    load(site, "a", "1,2024-01-05,10")
    load(site, "b", "20,web,2024-01-05,2", header="AMOUNT,channel,At,Id")
    assert "in/c.csv lacks channel" in load(site, "c", "3,2024-01-05,30").err
    assert site.project().read_arrow("sales").drop_columns("at").sort_by("id").to_pydict() == {
        "id": [1, 2, 3],
        "amount": [10, 20, 30],
        "channel": [None, "web", None],
    }
    assert site.rows("totals") == [("2024-01-05", "60")]


def test_a_first_file_in_capitals_takes_the_project_files_spelling(site):
    open_shop(site, {"reports": {"web": {"from": "sales", "where": 'channel == "web"', "select": ["id"]}}})
    load(site, "a", "1,2024-01-05,web", "2,2024-01-05,till", header="ID,AT,CHANNEL")
    assert site.rows("web") == [("1",)]


def test_a_column_that_later_files_add_can_be_given_a_type(site):
    open_shop(site)
    load(site, "a", "1,2024-01-05,10")
    open_shop(site, columns={"tip": "decimal(2)"})
    load(site, "b", "2,2024-01-05,20,1.5", header="id,at,amount,tip")
    assert site.project().read_arrow("sales")["tip"].to_pylist() == [None, Decimal("1.50")]
    open_shop(site, columns={"tipp": "decimal(2)"})
    assert all(words in site.cli("run", status=2).err for words in ('"tipp"', 'mean "tip"', "tradex.yaml"))


def test_a_column_widens_to_hold_every_file_and_text_stays_as_typed(site):
    open_shop(site, TOTALS, key=["id"])
    load(site, "a", "7,2024-01-05,10", "8,2024-01-05,1")
    load(site, "b", "007,2024-01-05 08:30:00,0.25", "8,2024-01-05,1", "C9,2024-01-05,0.125")
    assert sorted(row[0] for row in site.rows("sales")) == ["007", "7", "8", "C9"]
    assert site.rows("totals") == [("2024-01-05", "11.375")]


def test_each_declared_type_is_the_type_that_is_read(site):
    types = {"a": "text", "b": "integer", "c": "float", "d": "decimal(3)", "e": "boolean", "f": "date"}
    open_shop(site, columns=types | {"at": "timestamp"})
    load(site, "a", "1,2.0,3,4,true,2024-01-31,2024-02-01", header="a,b,c,d,e,f,at")
    assert [str(kind) for kind in site.project().read_arrow("sales").schema.types] == [
        *("string", "int64", "double", "decimal128(18, 3)", "bool", "date32[day]", "timestamp[us, tz=UTC]")
    ]


def test_a_lookup_table_holds_what_its_file_holds_now(site):
    open_shop(site, event_time=None, key=["id"])
    load(site, "a", "1,Espresso,6,x", "2,Latte,tbc,y", "3,Mocha,9,z", header="id,name,price,old")
    assert "3 of its rows replaced" in load(site, "a", "1,Ristretto,6", "2,Latte,8", header="id,name,price").err
    now = {"id": [1, 2], "name": ["Ristretto", "Latte"], "price": [6, 8]}
    assert site.project().read_arrow("sales").to_pydict() == now
    site.cli("backfill", "sales")
    assert site.project().read_arrow("sales").to_pydict() == now
    load(site, "a", header="id,name,price")
    assert site.rows("sales") == []
    load(site, "a", "1,Ristretto,6", "2,Latte,8", header="id,name,price")
    assert site.project().read_arrow("sales").to_pydict() == now


def test_files_may_be_a_list_compressed_or_on_s3(site, s3_url):
    bucket = open_store(s3_url)
    bucket.put("in/a.csv.gz", gzip.compress(b"id,at,amount\n1,2024-01-05,10\n"))
    bucket.put("in/b.csv", b"id,at,amount\n2,2024-01-05,20\n")
    bucket.put("in/notes.txt", b"no table")
    open_shop(site, source={"files": [f"{s3_url}/in/*.csv*", "in/*.csv"]})
    load(site, "c", "3,2024-01-05,30")
    assert amounts(site) == [(1, 10), (2, 20), (3, 30)]
    assert "Nothing new" in site.cli("run").out
    bucket.put("in/b.csv", b"id,at,amount\n2,2024-01-05,21\n")
    site.cli("run")
    site.cli("retract", "sales", f"{s3_url}/in/a.csv.gz")
    assert amounts(site) == [(2, 21), (3, 30)]


def test_a_table_with_no_source_takes_frames(site):
    open_shop(site, TOTALS, source=None, key=["id"], revisions="latest")
    project, day = site.project(), pd.Timestamp("2024-01-05")
    for amount in (10, 11, 10):
        project.write("sales", pd.DataFrame({"id": [1, 2], "at": day, "amount": [amount, 5]}))
    project.run()
    assert project.read("totals")["total"].tolist() == [15]


@pytest.mark.parametrize(
    ("strategy", "partitions"),
    [
        (None, ["year=2023/month=12", "year=2024/month=01"]),
        ("year", ["year=2023", "year=2024"]),
        ("event_date", ["event_date=2023-12-31", "event_date=2024-01-05", "event_date=2024-01-06"]),
    ],
)
def test_the_plain_tree_gives_the_current_rows_to_duckdb_and_pandas(site, strategy, partitions):
    open_shop(site, projection={"deduplication_key": ["id"], "partition_strategy": strategy})
    export(site, "a", "1,2023-12-31,10", "2,2024-01-05,20", "4,2022-02-01,40")
    load(site, "b", "2,2024-01-05,99", "3,2024-01-06,30")
    load(site, "a", "1,2023-12-31,11", "2,2024-01-05,20", "4,2024-01-05,40")
    folder = site.folder / ".tradex/store/datasets/sales"
    tree, expected = folder / "projections/data", [(1, 11), (2, 20), (3, 30), (4, 40)]
    assert duckdb.sql(f"SELECT id, amount FROM '{tree}/**/*.parquet' ORDER BY id").fetchall() == expected
    assert sorted(pd.read_parquet(tree)[["id", "amount"]].itertuples(index=False, name=None)) == expected
    manifest = json.loads((folder / "projections/manifest.json").read_text())
    assert (manifest["partitions"], manifest["total_data_points"]) == (partitions, 4)
    assert manifest["projected_versions"][-1] == (folder / "index/current_version.txt").read_text()
    assert not list(folder.glob("staging/*"))


def test_appending_rewrites_no_file_and_bronze_keeps_the_bytes(site):
    open_shop(site, key=["id"])
    load(site, "a", "1,2024-01-05,10")
    before = stored_objects(site, "datasets/sales/versions/", "bronze/")
    load(site, "b", "2,2024-01-06,20")
    assert before.items() <= stored_objects(site).items()
    [copy] = site.folder.glob(".tradex/store/bronze/source_system=*/dataset=sales/ingest_date=*/run_id=*/*/b.csv")
    assert copy.read_bytes() == (site.folder / "in/b.csv").read_bytes()
    assert (copy.parents[1] / "_SUCCESS").exists()
    [file] = json.loads((copy.parents[1] / "manifest.json").read_text())["files"]
    assert (file["path"], file["size"]) == ("in/b.csv", copy.stat().st_size)


def test_the_published_sales_files_give_their_known_answers(site, samples):
    site.configure(f"""
        datasets:
          retail: {{source: {{files: {samples}/sales/online_retail_2010-12-01.csv}}, event_time: InvoiceDate}}
          coffee:
            source: {{files: {samples}/sales/ibm_coffee_201904_dmy.csv}}
            event_time: [transaction_date, transaction_time]
        aggregators:
          takings: {{from: retail, measures: {{rows: count(), total: sum(Quantity * UnitPrice)}}}}
          days:
            from: coffee
            by: {{day: date(transaction_date)}}
            measures: {{rows: count(), total: sum(line_item_amount)}}
        reports: {{retail_total: {{from: takings}}, coffee_days: {{from: days}}}}
        """)
    site.cli("run")
    assert site.rows("retail_total") == [("3108", "58635.56")]
    days = site.project().read_arrow("coffee_days")
    assert (len(days), pc.sum(days["rows"]).as_py(), str(pc.sum(days["total"]))) == (29, 49_894, "233635.95")


def test_the_published_coffee_shop_files_load_and_join(site, samples):
    for file in (samples / "gcoffee").glob("*.csv"):
        folder = file.name.partition("_2023")[0] + "/" if file.name.startswith("transaction") else ""
        site.put(f"data/{folder}{file.name}", file.read_bytes().replace(b",2023-07", b",2024-07"))
    site.configure(project_text())
    project = site.project()
    project.run()
    assert {name: sorted_rows(project.read_arrow(name)) for name in REPORTS} == expected_reports(site.folder)
    assert [len(project.read_arrow(name)) for name in ("transactions", "transaction_items", "users")] == [49, 58, 1518]
