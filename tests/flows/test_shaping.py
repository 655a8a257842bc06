"""rename, derive, drop, and the columns that a path gives."""

import random

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest

from tests.support.api_server import ApiServer, paged
from tests.support.shop import TOTALS, amounts, export, load, open_shop, stored_objects


def columns(site, *names):
    return sorted(zip(*site.project().read_arrow("sales").select(names).to_pydict().values(), strict=True))


def test_renamed_columns_are_typed_keyed_and_checked_under_their_new_names(site):
    rename = {"No.": "id", "Paid": "at", "Net": "amount"}
    open_shop(site, TOTALS, key=["id"], rename=rename, columns={"amount": "decimal(2)"}, checks=["amount > 0"])
    export(site, "a", "1,2024-01-05,0.10")
    load(site, "b", "1,2024-01-05,0.10", "2,2024-01-05,0.20", header="no.,PAID,Net")
    assert site.rows("totals") == [("2024-01-05", "0.30")]
    assert 'line 2: the check "amount > 0"' in load(site, "c", "3,2024-01-06,-1", header="No.,Paid,Net", status=1).err
    assert 'both "Net" and "amount"' in load(site, "c", "3,2024-01-06,1,2", header="id,at,Net,amount", status=1).err


def test_a_derived_column_may_overwrite_be_the_event_time_and_read_the_path(site):
    derive = {"at": 'extract(_file, "[0-9-]{10}")', "id": "lower(id)", "amount": "amount / 100", "twice": "amount * 2"}
    open_shop(site, TOTALS, key=["id"], derive=derive, columns={"amount": "decimal(2)"})
    load(site, "2024-01-05", "7,1050", header="id,amount")
    load(site, "2024-02-06", "AB,10", "ab,10", "007,20", header="id,amount")
    assert site.rows("totals") == [("2024-01-05", "10.50"), ("2024-02-06", "0.30")]
    assert [(key, str(twice)) for key, twice in columns(site, "id", "twice")] == [
        ("007", "0.40"),
        ("7", "21.00"),
        ("ab", "0.20"),
    ]


@pytest.mark.parametrize(
    "keys",
    [
        "derive: {amount: Amount / 100}",
        "derive: {amount: id * 100}, drop: [Amount]",
        "derive: {amount: id * 2, Amount: id * 3}",
        "derive: {amount: id * 2}, columns: {Amount: decimal(2)}",
    ],
)
def test_a_derived_name_that_is_spelt_two_ways_is_refused_and_one_way_overwrites(site, keys):
    site.put("sales.csv", "id,Amount\n1,250\n")
    site.configure(f"datasets: {{sales: {{source: {{files: sales.csv}}, {keys}}}}}")
    assert '"amount" and "Amount" are one column' in site.cli("run", status=2).err
    site.configure("datasets: {sales: {source: {files: sales.csv}, derive: {amount: amount / 100}}}")
    site.cli("run")
    assert site.rows("sales") == [("1", "2.5")]


def test_a_derived_value_that_does_not_fit_is_a_bad_row_with_its_line(site):
    keys = {
        "derive": {"half": "amount / 2"},
        "columns": {"amount": "integer", "half": "integer"},
        "checks": ["half < 9"],
    }
    open_shop(site, **keys)
    lines = ("1,2024-01-05,2", "2,2024-01-05,3", "3,2024-01-05,20", "4,2024-01-05,4")
    assert 'in/a.csv, line 3, column "half": "1.5" is not a whole number' in load(site, "a", *lines, status=1).err
    open_shop(site, bad_rows="quarantine", **keys)
    load(site, "a", "0,2024-01-05,x", *lines)
    assert amounts(site) == [(1, 2), (4, 4)]
    bad = site.cli("show", "sales", "--quarantined", "--format", "json").json()
    assert {(row["where"], row["column"]) for row in bad} == {("line 2", "amount"), ("line 4", "half"), (None, None)}


def test_a_dropped_column_reaches_no_silver_file_and_spoils_no_row(site):
    derive = {"domain": 'extract(mail, "@.*")', "half": "amount / 2"}
    types = {"amount": "integer", "half": "integer"}
    open_shop(site, key=["id"], drop=["mail"], derive=derive, columns=types, checks=["id < 9"], bad_rows="quarantine")
    lines = [
        "1,2024-01-05,2",
        "2,2024-01-05,x",
        "3,2024-01-05,3",
        "9,2024-01-05,2",
        ",2024-01-05,2",
        "5,2024-01-05,2,2",
    ]
    load(site, "a", *(f"{line},secret@home" for line in lines), header="id,at,amount,Mail")
    assert columns(site, "id", "domain") == [(1, "@home")]
    bad = site.cli("show", "sales", "--quarantined", "--format", "csv").out
    assert len(bad.splitlines()) == 6
    assert "2,2024-01-05,x" in bad
    for key, data in stored_objects(site, "datasets/").items():
        held = str(pq.read_table(site.store.path(key)).to_pylist()).encode() if key.endswith(".parquet") else data
        assert b"secret" not in held, key


def test_a_misspelt_name_is_pointed_out(site):
    open_shop(site, derive={"gross": "amont * 2"})
    assert 'column "amont". Did you mean "amount"?' in load(site, "a", "1,2024-01-05,1", status=2).err
    open_shop(site, drop=["amont"])
    assert 'no column "amont" to drop, and its "amount" is stored' in site.cli("run").err
    open_shop(site, drop=["at"])
    assert '"at" is in event_time, so it cannot be dropped' in site.cli("run", status=2).err


def test_a_blank_part_of_a_key_is_mended_as_its_error_says(site):
    open_shop(site, key=["id", "till"])
    refusal = load(site, "a", "1,2024-01-05,5,A", "1,2024-01-05,6,", header="id,at,amount,till", status=1).err
    assert """derive: {till: 'coalesce(till, "none")'}""" in refusal
    open_shop(site, key=["id", "till"], derive={"till": 'coalesce(till, "none")'})
    load(site, "b", "2,2024-01-05,7,12", header="id,at,amount,till")
    load(site, "c", "3,2024-01-05,8")
    assert columns(site, "id", "till") == [(1, "A"), (1, "none"), (2, "12"), (3, "none")]


def test_folders_give_columns_once_load_is_set_and_tell_equal_files_apart(site):
    open_shop(site, source={"files": "in/**/*.csv"})
    export(site, "shop=Le%20Mans/year=2024/a", "1,2024-01-05,5")
    said = load(site, "shop=Nice/year=2024/a", "1,2024-01-05,5").err
    assert "to take shop, year from the names of the folders, set load" in said
    assert "in/shop=Nice/year=2024/a.csv was skipped as a copy" in said
    open_shop(site, source={"files": "in/**/*.csv"}, load="append", key=["shop", "id"])
    export(site, "shop=Nice/year=2024/copy", "1,2024-01-05,5")
    load(site, "shop=Nice/year=2025/a", "2,2025-01-05,5,Metz", header="id,at,amount,Shop")
    assert columns(site, "shop", "year", "id") == [("Le Mans", 2024, 1), ("Metz", 2025, 2), ("Nice", 2024, 1)]
    assert "Nothing new" in site.cli("run").out


def test_the_same_bytes_are_other_rows_only_where_derive_takes_another_value_from_the_path(site):
    open_shop(site, derive={"till": 'concat(id, "@", extract(_file, "till[0-9]"))'})
    for name in ("till1", "till2", "till2 (1)"):
        load(site, name, "1,2024-01-05,5")
    assert columns(site, "till") == [("1@till1",), ("1@till2",)]


def test_a_frame_and_json_records_are_shaped_like_a_file(site):
    keys = {"rename": {"paid": "at"}, "derive": {"at": 'date(at - "7h")'}, "drop": ["note"]}
    open_shop(site, TOTALS, source={"files": "in/*.json"}, **keys)
    site.put("in/a.json", '[{"id": 1, "paid": "2024-01-06T03:00:00", "amount": 1, "note": {"a": 1}}]')
    site.cli("run")
    frame = pd.DataFrame({"id": [2], "paid": pd.to_datetime(["2024-01-06 08:00"]), "amount": [2], "note": [0.5]})
    site.project().write("sales", frame)
    site.cli("run")
    assert site.rows("totals") == [("2024-01-05", "1"), ("2024-01-06", "2")]
    assert site.project().read_arrow("sales").column_names == ["id", "at", "amount"]


def test_the_pages_of_an_api_are_shaped_and_its_cursor_goes_by_its_own_names(site):
    records = [{"no": number, "paid": f"2024-01-0{number}", "amount": number, "card": "secret"} for number in (1, 2, 3)]
    records[2]["tip"] = 4
    with ApiServer() as server:
        http = {
            "url": server.route("/sales", paged(records, 2, "paid")),
            "params": {"since": "{cursor}"},
            "records": "data.items",
            "cursor": {"type": "date", "start": "2024-01-01"},
            "paginate": {"type": "page_token", "param": "page", "path": "next"},
        }
        shape = {"rename": {"no": "id", "paid": "at"}, "derive": {"amount": "amount + coalesce(tip, 0)"}}
        open_shop(site, source={"http": http}, key=["id"], drop=["card", "tip"], **shape)
        site.cli("run")
        records.append({"no": 4, "paid": "2024-01-04", "amount": 4})
        assert "2 rows read: 1 new, 1 duplicate" in site.cli("run").out
    assert amounts(site) == [(1, 1), (2, 2), (3, 7), (4, 4)]
    assert site.project().read_arrow("sales").column_names == ["id", "at", "amount"]


@pytest.mark.parametrize("seed", range(2))
def test_shaping_equals_duckdb_whether_it_was_set_from_the_start_or_later(site, seed):
    rng = random.Random(seed)
    derive = {"cents": "round(amount * 100)", "shop": 'coalesce(upper(shop), "WEB")', "id": 'concat(shop, "-", id)'}
    keys = {"rename": {"net": "amount"}, "derive": derive, "drop": ["amount"]}
    for number in range(4):
        open_shop(site, **(keys if number >= seed * 3 else {}))
        shops = rng.choice([["a", "b", ""], ["1", "2"], [""]])
        lines = [f"{row},2024-01-0{number + 1},{rng.randrange(999) / 100},{rng.choice(shops)}" for row in range(20)]
        load(site, f"f{number}", *lines, header=f"id,at,{rng.choice(['net', 'amount']) if number else 'net'},shop")
    query = """
        SELECT coalesce(upper(shop), 'WEB') || '-' || id, round(amount::DOUBLE * 100)
        FROM read_csv(?, header = false, skip = 1, all_varchar = true, names = ['id', 'at', 'amount', 'shop'])"""
    assert columns(site, "id", "cents") == sorted(duckdb.execute(query, [f"{site.folder}/in/*.csv"]).fetchall())


def test_folders_that_differ_by_a_last_zero_stay_apart(site):
    site.configure("datasets: {sales: {source: {files: '*/*.csv'}, load: append}}")
    for number, version in enumerate(("2.1", "2.10")):
        site.put(f"version={version}/a.csv", f"n\n{number}\n")
        site.cli("run")
    assert columns(site, "version", "n") == [("2.1", 0), ("2.10", 1)]


def test_values_that_differ_by_a_last_zero_stay_apart_in_a_key_that_is_derived(site):
    keys = "load: upsert, key: [id], derive: {code: 'coalesce(new, old)', id: code}"
    site.configure(f"datasets: {{sales: {{source: {{files: '*.csv'}}, {keys}}}}}")
    site.put("a.csv", "new,old,n\n2.1,,1\n2.10,,2\n")
    site.cli("run")
    assert columns(site, "id", "n") == [("2.1", 1), ("2.10", 2)]


def test_a_blank_update_clears_a_column_that_is_taken_from_two_names(site):
    keys = "load: upsert, key: [id], derive: {n: 'coalesce(n, old)'}, drop: [old]"
    site.configure(f"datasets: {{sales: {{source: {{files: '*.csv'}}, {keys}}}}}")
    site.put("a.csv", "id,old,x\n1,5,1\n2,6,1\n")
    site.put("b.csv", "id,n\n1,\n")
    site.put("c.csv", "id,x\n2,2\n")
    site.cli("run")
    assert columns(site, "id", "n") == [(1, None), (2, 6)]


def test_a_log_that_comes_again_with_a_further_column_gets_a_warning(site):
    site.configure("datasets: {sales: {source: {files: '*.csv'}, load: append}}")
    said = []
    for text in ("id,n\n1,5\n", "id,n,x\n2,5,a\n3,5,a\n", "id,n,x,y\n2,5,a,b\n3,5,a,b\n4,5,a,b\n"):
        site.put("a.csv", text)
        said.append(site.cli("run").err)
    assert "twice" not in said[1]
    assert "2 rows may count twice: a.csv has all its earlier rows again, but for values in y" in said[2]


def test_an_update_of_an_overwritten_column_needs_the_other_inputs(site):
    keys = "load: upsert, key: [id], derive: {n: n * rate}"
    site.configure(f"datasets: {{sales: {{source: {{files: '*.csv'}}, {keys}}}}}")
    site.put("a.csv", "id,n,rate,x\n1,5,2,1\n")
    site.put("b.csv", "id,x\n1,2\n")
    site.cli("run")
    site.put("c.csv", "id,n\n1,7\n")
    assert 'c.csv has "n" and not "rate"' in site.cli("run", status=1).err
    site.put("c.csv", "id,n,rate\n1,7,2\n")
    site.cli("run")
    assert columns(site, "n", "x") == [(14, 2)]


@pytest.mark.parametrize(
    ("formula", "update", "left"),
    [("n * rate", "id,op,n\n1,D,5\n", []), ("coalesce(n, rate * 5)", "id,op,n\n1,U,\n", [(1, 10)])],
)
def test_a_delete_or_a_blank_that_has_a_fallback_needs_no_other_input(site, formula, update, left):
    keys = f"load: upsert, key: [id], delete_when: 'op == \"D\"', derive: {{n: '{formula}'}}"
    site.configure(f"datasets: {{sales: {{source: {{files: '*.csv'}}, {keys}}}}}")
    site.put("a.csv", "id,op,n,rate\n1,U,10,2\n2,U,1,1\n")
    site.put("b.csv", update)
    site.cli("run")
    assert sorted(columns(site, "id", "n")) == [*left, (2, 1)]


@pytest.mark.parametrize("formula", ["concat(n, x)", 'where(x == "b", upper(n), n)'])
@pytest.mark.parametrize("drop", ["[]", "[x]"])
def test_an_update_is_not_lost_to_a_formula_that_gives_a_value_without_its_other_input(site, formula, drop):
    keys = f"load: upsert, key: [id], derive: {{n: '{formula}'}}, drop: {drop}"
    site.configure(f"datasets: {{sales: {{source: {{files: '*.csv'}}, {keys}}}}}")
    site.put("a.csv", "id,n,x\n1,a,b\n2,c,\n")
    site.cli("run")
    site.put("b.csv", "id,n\n1,new\n")
    assert "Nothing was published" in site.cli("run", status=1).err
    if formula.startswith("concat") and drop == "[]":
        site.put("b.csv", "id,n\n2,new\n3,more\n")
        site.cli("run")
        assert sorted(columns(site, "id", "n")) == [(1, "ab"), (2, "new"), (3, "more")]


@pytest.mark.parametrize(("update", "warns"), [("1,7,,2", True), ("1,,,2", False), ("1,7,2,2", False)])
def test_a_revision_that_derive_makes_blank_gets_a_warning(site, update, warns):
    keys = "revisions: latest, key: [id], derive: {n: n * rate}"
    site.configure(f"datasets: {{sales: {{source: {{files: '*.csv'}}, {keys}}}}}")
    site.put("a.csv", "id,n,rate,x\n1,5,2,1\n")
    site.cli("run")
    site.put("b.csv", f"id,n,rate,x\n{update}\n")
    assert ('rows with "n" and no "rate"' in site.cli("run").err) == warns
