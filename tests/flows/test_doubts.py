"""Deliveries that would give a wrong total in silence, and are refused or pointed out."""

import pandas as pd
import pyarrow as pa
import pytest

from tests.flows.test_loads import ask, configure, deliver

SALES = "day,amount\n2025-03-01,10\n2025-03-02,20\n"


def needs_attention(site):
    notices = site.cli("status", "--format", "json").json()["attention"]
    return [one["state"] for one in notices if one["needs_attention"]]


def test_an_update_keeps_what_is_derived_from_columns_that_it_lacks(site):
    derive = {"state": 'coalesce(state, "open")', "total": "qty * price"}
    configure(site, load="upsert", key=["id"], derive=derive)
    deliver(site, "1.csv", "id,qty,price,state,note\n1,2,10,paid,\n")
    deliver(site, "2.csv", "id,qty,note\n1,2,gift\n2,1,rush\n")
    assert ask(site, "SELECT id, state, total FROM orders ORDER BY id") == [(1, "paid", 20), (2, "open", None)]


@pytest.mark.parametrize("formula", ["qty * price", "qty * coalesce(price, 0)"])
def test_an_update_of_only_some_inputs_of_a_derived_column_is_refused(site, formula):
    configure(site, load="upsert", key=["id"], derive={"total": formula})
    deliver(site, "1.csv", "id,qty,price\n1,2,10\n")
    assert "id=1 has only some of price, qty" in deliver(site, "2.csv", "id,qty\n1,3\n", status=1).err
    deliver(site, "2.csv", "id,qty,price\n1,3,10\n")
    assert ask(site, "SELECT total FROM orders") == [(30,)]


@pytest.mark.parametrize(("first", "drop"), [("1,,10", []), ("1,2,10", ["qty"])])
def test_so_is_one_that_fills_in_an_input_or_gives_a_dropped_one(site, first, drop):
    configure(site, load="upsert", key=["id"], derive={"total": "qty * price"}, drop=drop)
    deliver(site, "1.csv", f"id,qty,price\n{first}\n2,1,1\n")
    assert '"total"' in deliver(site, "2.csv", "id,qty\n1,3\n", status=1).err


def test_an_update_may_give_either_of_two_columns_that_stand_for_one(site):
    configure(site, load="upsert", key=["id"], derive={"email": "coalesce(email, mail)"})
    deliver(site, "1.csv", "id,mail\n1,a@x\n")
    deliver(site, "2.csv", "id,email\n1,b@x\n")
    assert ask(site, "SELECT email FROM orders") == [("b@x",)]


def test_files_that_overlap_need_attention_for_as_long_as_they_share_a_row(site):
    configure(site, load="replace_file", event_time="day")
    deliver(site, "a.csv", SALES)
    deliver(site, "b.csv", later := "day,amount\n2025-03-02,20\n2025-03-03,5\n")
    deliver(site, "b.csv", later + "2025-03-04,6\n")
    deliver(site, "a.csv", SALES.replace("10\n", "11\n"))
    assert needs_attention(site) == ["twice"]
    deliver(site, "b.csv", "day,amount\n2025-03-03,5\n2025-03-04,6\n")
    assert needs_attention(site) == []


def test_one_equal_sale_in_two_files_is_chance(site):
    configure(site, load="append", event_time="at")
    deliver(site, "north.csv", "at,amount\n2025-03-01 09:00,1\n2025-03-01 09:30,2\n2025-03-01 10:00,2.5\n")
    south = "at,amount\n2025-03-01 10:00,2.5\n2025-03-01 10:10,4\n2025-03-01 10:20,5\n"
    assert "Warning" not in deliver(site, "south.csv", south).err


def test_exports_that_share_a_day_need_attention_until_one_is_retracted(site):
    configure(site, load="append", event_time="day")
    deliver(site, "0.csv", "day,amount\n2024-06-01,7\n")
    deliver(site, "a.csv", SALES)
    later = "day,amount\n2025-03-02,20\n2025-03-03,5\n2025-03-04,6\n2025-03-05,7\n"
    said = deliver(site, "b (1).csv", later).err
    # Each has a day of its own, which a retraction would lose.
    assert "both count" in said and "tradex retract" not in said
    site.cli("backfill", "orders")
    assert needs_attention(site) == ["twice"]
    site.cli("retract", "orders", "a.csv")
    assert needs_attention(site) == []
    assert "Warning" not in deliver(site, "c.csv", "day,amount\n2025-03-03,8\n2025-03-04,9\n").err


def test_a_file_that_takes_over_the_rows_of_one_written_anew_is_no_double(site):
    configure(site, load="replace_file", event_time="day")
    deliver(site, "today.csv", SALES)
    site.put("2025-03-02.csv", SALES + "2025-03-02,1\n")
    assert "Warning" not in deliver(site, "today.csv", "day,amount\n2025-03-03,5\n2025-03-03,6\n").err
    assert ask(site, "SELECT sum(amount) FROM orders") == [(42,)]


def test_a_folder_that_is_renamed_needs_attention_until_the_old_file_is_retracted(site):
    configure(site, source="**/*.csv", load="replace_file", event_time="day")
    deliver(site, "shop=Lyn/a.csv", SALES)
    (site.folder / "shop=Lyn").rename(site.folder / "shop=Lyon")
    assert "tradex retract orders shop=Lyn/a.csv" in site.cli("run").err
    assert needs_attention(site) == ["twice"]
    site.cli("retract", "orders", "shop=Lyn/a.csv")
    assert (needs_attention(site), ask(site, "SELECT shop, sum(amount) FROM orders GROUP BY 1")) == ([], [("Lyon", 30)])


@pytest.mark.parametrize(
    ("keys", "names", "doubted"),
    [
        ({"newest_by": "filename"}, ("s_20250301_0900.csv", "s_20250301_1700.csv"), ["twice"]),
        ({"newest_by": "filename"}, ("s_2025-03-01.csv", "s_2025-03-01_v2.csv"), ["twice"]),
        ({"newest_by": "filename"}, ("s_20250301_0001.csv", "s_20250301_0002.csv"), []),
        ({"newest_by": "filename"}, ("s_20250301_1001.csv", "s_20250301_1002.csv"), []),
        ({"replace_by": ["day"]}, ("a.csv", "b.csv"), ["twice"]),
    ],
)
def test_files_that_look_like_several_snapshots_need_attention(site, keys, names, doubted):
    configure(site, load="snapshot", event_time="day", **keys)
    deliver(site, names[0], SALES)
    deliver(site, names[1], SALES.replace("20\n", "21\n"))
    assert needs_attention(site) == doubted


@pytest.mark.parametrize("drop", [[], ["deleted"]])
def test_a_file_that_renames_the_column_of_delete_when_is_warned_of(site, drop):
    configure(site, load="upsert", key=["id"], delete_when="deleted == true", drop=drop)
    deliver(site, "1.csv", "id,deleted,total\n1,false,10\n")
    assert "Warning" not in deliver(site, "2.csv", "id,total\n1,11\n").err
    assert "rename: {is_deleted: deleted}" in deliver(site, "3.csv", "id,is_deleted,total\n1,true,10\n").err


def test_a_corrected_file_that_undoes_a_later_one_is_warned_of(site):
    configure(site, load="upsert", key=["id"])
    deliver(site, "1.csv", "id,amount\n1,10\n2,20\n")
    deliver(site, "2.csv", "id,amount\n1,11\n")
    assert "1 row of 2.csv" in deliver(site, "1.csv", "id,amount\n1,10\n2,22\n").err


@pytest.mark.parametrize(("load", "said"), [("append", "so it was skipped"), ("replace_file", "none were replaced")])
def test_a_written_frame_that_may_not_do_what_was_meant_is_warned_of(site, caplog, load, said):
    site.configure(f"datasets: {{orders: {{load: {load}}}}}")
    for _ in range(2):
        site.project().write("orders", pa.table({"item": ["tea"]}))
    assert said in caplog.text


@pytest.mark.parametrize(
    ("first", "second", "warnings"),
    [([True], [1.0], 1), ([2**53 + 1], [0.5], 1), ([1], ["a"], 1), ([1], [0.5], 0), ([None], ["a"], 0)],
)
def test_a_stored_column_that_a_frame_turns_into_text_is_warned_of(site, caplog, first, second, warnings):
    site.configure("datasets:\n  rows: {load: append}\n")
    for values in (first, second):
        site.project().write("rows", pa.table({"id": [1], "x": values}))
    assert caplog.text.count("becomes text") == warnings


def test_whole_numbers_too_large_for_an_integer_stay_numbers(site):
    site.configure("datasets:\n  rows: {load: append}\n")
    site.project().write("rows", pd.DataFrame({"x": [2**70 + 1, None, 9]}))
    assert site.project().read("rows")["x"].tolist() == [2**70 + 1, None, 9]
