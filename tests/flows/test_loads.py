"""What a delivery does to a table under each `load`, and the history that this leaves."""

import json
import shutil

import pyarrow as pa
import pytest
import yaml

from tests.support.api_server import ApiServer
from tests.support.sites import FakeClock
from tradex.errors import TradexError
from tradex.silver.tables import staging
from tradex.silver.tables.loads import upsert

FEED = {"event_time": "placed", "key": ["id"], "load": "upsert", "newest_by": "at", "delete_when": 'op == "D"'}
HEADER = "op,id,placed,at,state\n"
FIRST = f"{HEADER}I,1,2024-01-05,2024-01-05,open\nI,2,2024-02-05,2024-02-05,open\n"


def configure(site, reports=None, source="*.csv", **keys):
    dataset = {"source": {"files": source} if isinstance(source, str) else source, **keys}
    site.configure(yaml.safe_dump({"datasets": {"orders": dataset}, "reports": reports or {}}))


def deliver(site, name, content, *flags, status=0):
    site.put(name, content)
    return site.cli("run", *flags, status=status)


def ask(site, query, *flags):
    return [tuple(row.values()) for row in site.cli("sql", query, "--format", "json", *flags).json()]


def numbered(header, line, numbers):
    return header + "\n" + "".join(line.format(number) + "\n" for number in numbers)


def test_an_upsert_counts_each_row_and_its_results_follow(site):
    reports = {"shown": {"from": "orders", "select": ["id", "state"]}}
    configure(site, reports, **FEED)
    deliver(site, "1.csv", FIRST)
    lines = "U,1,2024-02-05,2024-03-01,paid\nD,2,,2024-03-01,\nD,7,,2024-03-01,\nU,2,2024-02-05,2024-02-01,draft\n"
    said = deliver(site, "2.csv", f"{HEADER}{lines}I,1,2024-01-05,2024-01-05,open\n").out
    assert "5 rows read: 0 new, 1 updated, 1 deleted, 1 duplicate, 1 outdated, 1 for unknown keys" in said
    assert site.rows("shown") == [("1", "paid")]
    changes = site.cli("diff", "orders", "--format", "csv").out
    assert "1,revised" in changes and "2,removed" in changes
    site.cli("retract", "orders", "2.csv")
    assert site.rows("shown") == [("1", "open"), ("2", "open")]
    assert ask(site, "SELECT count(*), count(valid_to) FROM history.orders") == [(2, 0)]


def test_a_later_snapshot_with_retracted_bytes_is_skipped_with_a_warning_whose_advice_works(site):
    configure(site, load="snapshot", key=["sku"], newest_by="filename")
    site.put("p_2024-01-01.csv", "sku,price\na,10\n")
    deliver(site, "p_2024-01-02.csv", "sku,price\na,7\n")
    site.cli("retract", "orders", "p_2024-01-02.csv")
    assert "which was retracted" in deliver(site, "p_2024-02-01.csv", "sku,price\na,7\n").err
    assert site.rows("orders") == [("a", "10")]
    deliver(site, "p_2024-02-01.csv", "sku,price\na,7\n\n")
    assert site.rows("orders") == [("a", "7")]


@pytest.mark.parametrize("rotated", ["log.1.csv", "log.csv.1"])
def test_a_log_that_grew_before_it_was_rotated_gives_each_line_once(site, rotated):
    def lines(*span):
        return numbered("at,n", "2024-01-05,1{:03}", range(*span))

    configure(site, source="log*", event_time="at", load="append")
    deliver(site, "log.csv", lines(400))
    site.put(rotated, lines(410))
    deliver(site, "log.csv", lines(410, 420)[:-2])
    site.put(rotated, lines(410, 430))
    assert "it is log.csv under a new name" in deliver(site, "log.csv", lines(0)).err
    deliver(site, "log.csv", lines(430, 440))
    assert ask(site, "SELECT n FROM orders ORDER BY n") == [(n,) for n in range(1000, 1440)]
    # Caught at its header while it was written anew, it has not merely grown.
    deliver(site, "log.csv", lines(0))
    assert "repeats 10 of its earlier rows" in deliver(site, "log.csv", lines(430, 450), status=1).err


@pytest.mark.parametrize("keys", [{"event_time": "day"}, {}])
def test_finishing_a_line_takes_out_that_line_and_no_row_from_before_the_file_rolled_on(site, keys):
    configure(site, load="append", key=["id"], **keys)
    deliver(site, "log.csv", "day,id\n2024-01-05,1\n")
    deliver(site, "log.csv", "day,id\n2024-01-05,2\n2024-01-05,3")
    deliver(site, "log.csv", "day,id\n2024-01-05,2\n2024-01-05,35\n")
    assert ask(site, "SELECT id FROM orders ORDER BY id") == [(1,), (2,), (35,)]
    site.cli("backfill", "orders")
    assert ask(site, "SELECT id FROM orders ORDER BY id") == [(1,), (2,), (35,)]


def test_a_late_state_alone_makes_the_readers_of_the_history_due(site):
    configure(
        site, {"states": {"sql": "SELECT count(*) AS n FROM history.orders"}, "now": {"sql": "FROM orders"}}, **FEED
    )
    deliver(site, "1.csv", FIRST)
    assert "1 report redone: states" in deliver(site, "2.csv", f"{HEADER}I,1,2024-01-05,2024-01-01,draft\n").out
    assert site.rows("states") == [("3",)]
    assert "redone: " not in deliver(site, "3.csv", f"{FIRST}I,1,2024-01-05,2024-01-01,draft\n").out
    assert "Nothing new" in site.cli("run").out


def test_a_header_that_lacks_a_column_keeps_it_and_a_record_that_lacks_a_field_clears_it(site):
    configure(site, source="in/*", key=["id"], event_time="placed", load="upsert")
    deliver(site, "in/1.csv", "id,placed,state,note\n1,2024-01-05,open,gift\n2,2024-01-05,open,rush\n")
    assert "Warning" not in deliver(site, "in/2.csv", "id,state\n1,paid\n").err
    deliver(site, "in/3.json", json.dumps([{"id": 2, "placed": "2024-01-05", "state": "paid"}]))
    assert sorted(site.rows("orders")) == [("1", "2024-01-05", "paid", "gift"), ("2", "2024-01-05", "paid", "")]


@pytest.mark.parametrize(
    "keys", [{"load": "upsert"}, {"revisions": "latest"}, {"revisions": "latest", "load": "append"}]
)
def test_newest_by_picks_the_higher_state_and_warns_of_a_tie(site, keys):
    configure(site, key=["id"], newest_by="at", **keys)
    deliver(site, "1.csv", "id,at,state\n1,2024-01-03,c\n1,2024-01-01,a\n2,2024-01-01,x\n")
    assert "Warning" not in deliver(site, "2.csv", "id,at,state\n1,2024-01-02,b\n").err
    assert "id=2, came in different states" in deliver(site, "3.csv", "id,at,state\n2,2024-01-01,y\n").err
    assert ask(site, "SELECT state FROM orders ORDER BY id") == [("c",), ("y",)]
    states = ask(site, "SELECT state, day(valid_from), day(valid_to) FROM history.orders ORDER BY 1")
    assert states == [("a", 1, 2), ("b", 2, 3), ("c", 3, None), ("y", 1, None)]


@pytest.mark.parametrize("keys", [{"load": "upsert"}, {"revisions": "latest"}, {"load": "snapshot"}])
def test_a_late_file_does_not_beat_a_later_one_that_only_confirmed_the_row(site, keys):
    configure(site, key=["id"], newest_by="filename", **keys)
    for day, price in (("01", 10), ("20", 10), ("10", 7)):
        deliver(site, f"p_2024-03-{day}.csv", f"id,price\nA,{price}\n")
    assert site.rows("orders") == [("A", "10")]
    assert ask(site, "SELECT price, day(valid_from) FROM history.orders ORDER BY 2") == [(10, 1), (7, 10), (10, 20)]
    assert "no clear date in its name" in deliver(site, "p.csv", "id,price\nA,1\n", status=1).err


def test_an_api_is_mirrored_by_its_cursor_s_field(site):
    def order(day, **fields):
        return {"id": 1, "changed": f"2024-03-0{day}T00:00:00Z", **fields}

    with ApiServer() as api:
        url = api.route("/orders", [order(3, state="sent"), order(2, state="paid")], [order(1, state="open")])
        http = {"url": url, "params": {"since": "{cursor}"}, "cursor": {"type": "start_time", "field": "changed"}}
        configure(site, source={"http": http}, key=["id"], load="upsert")
        for _ in range(3):
            said = site.cli("run").out
    assert ask(site, "SELECT state FROM orders") == [("sent",)]
    assert ask(site, "SELECT count(*) FROM history.orders") == [(3,)]
    assert "Nothing new" in said


def test_an_empty_answer_is_a_snapshot_that_waits_to_be_accepted(site):
    with ApiServer() as api:
        url = api.route("/orders", [{"id": 1, "placed": "2024-01-01"}], [])
        configure(site, source={"http": url}, event_time="placed", load="snapshot", max_loss="100%")
        site.cli("run")
        assert "would delete every row of orders" in site.cli("run", status=1).err
        assert len(site.rows("orders")) == 1
        site.cli("run", "--accept")
        assert site.rows("orders") == []
        site.cli("run")


@pytest.mark.parametrize(
    ("keys", "place"),
    [
        ({"load": "snapshot", "key": ["id"]}, "60 of the 100 rows of orders"),
        ({"load": "replace_file"}, "60 of the 100 rows of orders"),
        ({"max_loss": "10%"}, "60 of the 100 rows of orders"),
    ],
)
def test_a_large_loss_waits_to_be_accepted_and_then_replays(site, keys, place):
    configure(site, event_time="placed", **keys)
    deliver(site, "all.csv", numbered("id,placed", "{},2024-01-05", range(100)))
    refusal = deliver(site, "all.csv", numbered("id,placed", "{},2024-01-05", range(40)), status=1).err
    assert place in refusal and "--accept" in refusal
    assert len(site.rows("orders")) == 100
    site.cli("run", "--accept")
    site.cli("backfill", "orders")
    assert len(site.rows("orders")) == 40
    deliver(site, "all.csv", numbered("id,placed", "{},2024-01-05", range(20)))
    site.cli("status", "--check")


def test_a_group_s_loss_is_refused_and_rows_that_only_move_are_no_loss(site):
    configure(site, source="shops.csv", key=["id"], load="snapshot", replace_by=["shop"])
    deliver(site, "shops.csv", numbered("id,shop", "{},N", range(30)) + "".join(f"{n},S\n" for n in range(30, 130)))
    assert "29 of the 30 rows of N" in deliver(site, "shops.csv", "id,shop\n0,N\n", status=1).err
    deliver(site, "shops.csv", numbered("id,shop", "{},W", range(1, 31)) + "0,N\n")
    assert ask(site, "SELECT shop, count(*) FROM orders GROUP BY 1") == [("N", 1), ("S", 99), ("W", 30)]


def test_with_nothing_declared_a_large_loss_is_applied_and_needs_attention(site):
    configure(site, event_time="placed", replace_by=["date(placed)"])
    deliver(site, "1.csv", numbered("id,placed", "{},2024-01-05", range(30)))
    deliver(site, "2.csv", numbered("id,placed", "{},2024-01-06", range(90)))
    assert "29 of the 30 rows of 2024-01-05" in deliver(site, "3.csv", "id,placed\n1,2024-01-05\n").err
    site.cli("status", "--check", status=1)


def test_a_file_that_moves_all_its_rows_to_another_year_loses_none(site):
    configure(site, event_time="placed", load="replace_file")
    for year in (2014, 2024):
        deliver(site, "day.csv", numbered("id,placed", f"{{}},{year}-01-05", range(50)))
    assert ask(site, "SELECT year(placed), count(*) FROM orders GROUP BY 1") == [(2024, 50)]


def test_append_takes_new_lines_and_refuses_other_repeats(site):
    configure(site, load="append")
    for content in ("a,n\nx,1\ny,2", "a,n\nx,1\ny,25\nx,1\n"):
        deliver(site, "log.csv", content)
    refusal = deliver(site, "log.csv", "a,n\ny,25\nz,3\n", status=1).err
    assert "Set key" in refusal and "replace_file" in refusal
    deliver(site, "log.csv", "a,n\nz,3\n")
    assert sorted(site.rows("orders")) == [("x", "1"), ("x", "1"), ("y", "25"), ("z", "3")]


def test_two_whole_lists_under_one_pattern_are_refused_until_newest_by_orders_them(site):
    configure(site, key=["id"], load="snapshot")
    deliver(site, "list_1.csv", "id,edition\nA,1\nB,1\n")
    refusal = deliver(site, "list_2.csv", "id,edition\nA,2\n", status=1).err
    assert "list_1.csv" in refusal and "list_2.csv" in refusal and "newest_by" in refusal
    configure(site, key=["id"], load="snapshot", newest_by="edition")
    site.cli("run")
    assert site.rows("orders") == [("A", "2")]
    assert "is both 3 and 4" in deliver(site, "list_3.csv", "id,edition\nA,3\nB,4\n", status=1).err


def test_a_retracted_copy_of_a_snapshot_s_file_leaves_the_one_before_it(site):
    configure(site, key=["id"], load="snapshot")
    site.put("a.csv", "id,n\n1,1\n")
    deliver(site, "b.csv", "id,n\n2,1\n")
    deliver(site, "a.csv", "id,n\n1,99\n")
    wrong = site.runs()[0]["id"]
    deliver(site, "b.csv", "id,n\n2,2\n")
    site.cli("retract", "orders", wrong)
    assert sorted(site.rows("orders")) == [("1", "1"), ("2", "2")]
    deliver(site, "b.csv", "id,n\n2,3\n")
    assert sorted(site.rows("orders")) == [("1", "1"), ("2", "3")]


@pytest.mark.parametrize("newest_by", ["edition", "filename"])
def test_an_empty_file_is_an_empty_snapshot_under_newest_by(site, newest_by):
    configure(site, load="snapshot", newest_by=newest_by)
    deliver(site, "2024-01-01.csv", "id,edition\nA,1\n")
    assert "every row" in deliver(site, "2024-01-02.csv", "id,edition\n", status=1).err
    site.cli("run", "--accept")
    assert site.rows("orders") == []


def test_a_record_that_deletes_needs_only_its_key(site):
    configure(
        site,
        {"all": {"sql": "FROM orders"}},
        "*.json",
        key=["id"],
        event_time="placed",
        load="upsert",
        delete_when="gone",
    )
    deliver(site, "1.json", json.dumps([{"id": number, "placed": "2024-01-05", "n": 1} for number in (1, 2)]))
    assert "Warning" not in deliver(site, "2.json", json.dumps([{"id": 1, "gone": True}])).err
    assert ask(site, "SELECT id FROM orders") == [(2,)]


def test_the_last_line_of_a_key_wins_across_the_partitions_of_a_large_file(site, monkeypatch):
    monkeypatch.setattr(staging, "PART_ROWS", 1)
    configure(site, key=["id"], event_time="placed", load="upsert")
    deliver(site, "1.csv", "id,placed\n1,2024-01-05\n")
    deliver(site, "2.csv", "id,placed\n1,2024-02-05\n1,2024-01-05\n")
    assert site.rows("orders") == [("1", "2024-01-05")]


@pytest.mark.parametrize(
    ("line", "left"),
    [
        ("D,1,0000-00-00,2024-03-01,", [2, 3]),
        ("U,1,0000-00-00,2024-03-01,", [1, 2, 3]),
        ("D,1,2024-01-05,0000-00-00,", [1, 2, 3]),
    ],
)
def test_a_delete_counts_though_a_cell_that_it_does_not_need_is_bad(site, line, left):
    configure(site, **FEED, bad_rows="quarantine", drop=["op"])
    deliver(site, "1.csv", FIRST)
    said = deliver(site, "2.csv", f"{HEADER}{line}\nI,3,2024-03-01,2024-03-01,open\n").out
    assert ask(site, "SELECT list(id ORDER BY id)::TEXT FROM orders") == [(str(left),)]
    assert ("1 quarantined" in said) == (1 in left)


def test_a_blank_does_not_meet_delete_when(site):
    configure(site, **FEED)
    deliver(site, "1.csv", FIRST)
    deliver(site, "2.csv", f"{HEADER},1,2024-01-05,2024-03-01,paid\n,3,2024-01-05,2024-03-01,open\n")
    assert ask(site, "SELECT id, state FROM orders ORDER BY id") == [(1, "paid"), (2, "open"), (3, "open")]


@pytest.mark.parametrize("name", ["o_20240105T{}00.csv", "o_2024-01-05_{}-30.csv", "o_2024-01-05_{}-30-15.csv"])
def test_the_time_of_day_in_a_name_tells_two_snapshots_apart(site, name):
    configure(site, load="snapshot", newest_by="filename")
    deliver(site, name.format("15"), "id,n\n1,7\n")
    deliver(site, name.format("09"), "id,n\n1,5\n")
    assert site.rows("orders") == [("1", "7")]


@pytest.mark.parametrize(
    ("line", "left"),
    [("2,2024-01-05,x", [1, 2]), ("2,someday,7", [1, 2]), ("2,2024-01-05,-7", [1, 2]), ("2,2024", [1, 2, 3])],
    ids=["a value", "the time", "a check", "cut short"],
)
def test_a_snapshot_does_not_delete_a_key_whose_row_it_spoilt(site, line, left):
    keys = {"event_time": "day", "columns": {"n": "integer"}, "checks": ["n > 0"], "bad_rows": "quarantine"}
    configure(site, load="snapshot", key=["id"], **keys)
    deliver(site, "a.csv", numbered("id,day,n", "{},2024-01-05,5", [1, 2, 3]))
    deliver(site, "a.csv", f"id,day,n\n{line}\n1,2024-01-05,5\n")
    assert ask(site, "SELECT id, n FROM orders ORDER BY id") == [(id, 5) for id in left]
    site.cli("backfill", "orders")
    assert ask(site, "SELECT id FROM history.orders WHERE valid_to IS NULL ORDER BY id") == [(id,) for id in left]


@pytest.mark.parametrize("derived_key", [{}, {"given": "id + 0", "id": "given"}])
def test_a_formula_over_a_spoilt_value_does_not_keep_a_snapshot_from_deleting(site, derived_key):
    keys = {"load": "snapshot", "key": ["id"], "columns": {"n": "integer"}, "bad_rows": "quarantine"}
    configure(site, **keys)
    deliver(site, "a.csv", numbered("id,n", "{},5", [1, 2, 3]))
    deliver(site, "a.csv", "id,n\n1,5\n3,pending\n")
    configure(site, derive={"twice": "n * 2", **derived_key}, **keys)
    site.cli("run")
    assert ask(site, "SELECT id, twice FROM orders ORDER BY id") == [(1, 10), (3, 10)]


def test_a_snapshot_lacks_the_rows_that_it_marks_as_deleted(site):
    keys = {"delete_when": "not is_null(gone)", "drop": ["gone"], "columns": {"n": "integer"}, "bad_rows": "quarantine"}
    configure(site, load="snapshot", key=["id"], event_time="day", **keys)
    deliver(site, "a.csv", numbered("id,day,n,gone", "{},2024-01-05,5,", [1, 2, 3]))
    said = deliver(site, "a.csv", "id,day,n,gone\n1,2024-01-05,6,\n2,,,yes\n3,2024-01-05,x,\n").out
    assert (ask(site, "SELECT id, n FROM orders ORDER BY id"), "1 deleted" in said) == ([(1, 6), (3, 5)], True)


@pytest.mark.parametrize("shop", ["a", "b", ""])
def test_a_snapshot_of_groups_deletes_a_marked_key_whatever_else_it_says_of_its_group(site, shop):
    configure(site, load="snapshot", key=["id"], replace_by=["shop"], delete_when='op == "D"')
    deliver(site, "a.csv", "id,shop,op\n1,a,U\n2,a,U\n3,b,U\n4,c,U\n")
    deliver(site, "a.csv", f"id,shop,op\n1,{shop},D\n2,{shop},D\n3,b,U\n")
    assert ask(site, "SELECT id FROM orders ORDER BY id") == [(3,), (4,)]
    site.cli("verify", "--deep")


@pytest.mark.parametrize(("row", "left"), [("1,a,2024-01-05,D", [3]), ("1,,,D", [2, 3])])
def test_a_marked_row_that_names_its_group_makes_the_snapshot_all_of_that_group(site, row, left):
    keys = {"event_time": "day", "replace_by": ["shop"], "delete_when": 'op == "D"', "newest_by": "filename"}
    configure(site, load="snapshot", key=["id"], **keys)
    deliver(site, "2024-02-01.csv", "id,shop,day,op\n1,a,2024-01-05,U\n2,a,2023-01-05,U\n3,,2024-01-05,U\n")
    deliver(site, "2024-02-02.csv", f"id,shop,day,op\n{row}\n")
    assert ask(site, "SELECT id FROM orders ORDER BY id") == [(id,) for id in left]


def test_a_file_of_only_deletes_belongs_to_the_snapshot_of_its_date(site):
    configure(site, load="snapshot", key=["id"], newest_by="taken", delete_when='op == "D"')
    deliver(site, "a.csv", "id,taken,op\n1,2024-01-02,U\n2,2024-01-02,U\n")
    deliver(site, "old.csv", "id,taken,op\n9,2024-01-01,D\n")
    assert ask(site, "SELECT id FROM orders ORDER BY id") == [(1,), (2,)]
    site.put("b1.csv", "id,taken,op\n1,2024-01-03,U\n")
    deliver(site, "b2.csv", "id,taken,op\n2,2024-01-03,D\n")
    assert ask(site, "SELECT id FROM orders") == [(1,)]
    site.cli("verify", "--deep")


@pytest.mark.parametrize("load", [{}, {"load": "append"}])
@pytest.mark.parametrize("rows", [2, 600])
def test_old_lines_that_a_new_one_has_read_otherwise_count_once(site, load, rows):
    configure(site, event_time="day", **load)
    lines = "day,n,note\n" + "".join(f"01.{n % 11 + 2:02}.2024,{n},{'x' * 40}\n" for n in range(rows))
    deliver(site, "a.csv", lines)
    deliver(site, "a.csv", f"{lines}01.13.2024,{rows},x\n")
    assert ask(site, "SELECT count(*), count(DISTINCT n), max(month(day)) FROM orders") == [(rows + 1, rows + 1, 1)]
    site.cli("verify", "--deep")


def test_a_file_that_grows_from_a_retracted_copy_leaves_the_rows_of_the_one_before(site):
    configure(site, load="append")
    deliver(site, "a.csv", "id,n\n1,1\n2,2\n")
    [[first]] = site.ledger("SELECT run_id FROM bronze_runs")
    deliver(site, "a.csv", "id,n\n3,3\n")
    [[second]] = site.ledger(f"SELECT run_id FROM bronze_runs WHERE run_id != '{first}'")
    site.cli("retract", "orders", second)
    deliver(site, "a.csv", "id,n\n3,3\n4,4\n")
    assert ask(site, "SELECT id FROM orders ORDER BY id") == [(1,), (2,), (3,), (4,)]
    site.cli("verify", "--deep")


@pytest.mark.parametrize("revision", ["id,price,qty\n1,,4\n", "id,qty\n1,4\n"])
@pytest.mark.parametrize("total", ["price * qty", "coalesce(price, 0) * qty"])
def test_a_derived_value_follows_the_stored_input_that_a_revision_keeps(site, revision, total):
    configure(site, load="append", key=["id"], revisions="latest", derive={"total": total, "twice": "total * 2"})
    deliver(site, "a.csv", "id,price,qty\n1,2,3\n")
    deliver(site, "b.csv", revision)
    assert ask(site, "SELECT price, qty, total, twice FROM orders") == [(2, 4, 8, 16)]
    site.cli("verify", "--deep")


def test_a_revision_that_would_leave_a_derived_value_stale_is_refused(site):
    configure(site, load="append", key=["id"], revisions="latest", derive={"total": "price * qty"}, drop=["price"])
    deliver(site, "a.csv", "id,price,qty,note\n1,2,3,new\n")
    deliver(site, "b.csv", "id,price,qty,note\n1,,3,paid\n")
    assert "only some of price, qty" in deliver(site, "c.csv", "id,price,qty,note\n1,,4,\n", status=1).err
    assert ask(site, "SELECT qty, total, note FROM orders") == [(3, 6, "paid")]


def test_a_corrected_feed_whose_lines_undo_a_later_file_is_pointed_out(site):
    configure(site, load="upsert", key=["id"])
    deliver(site, "a.csv", "id,n\n1,1\n")
    deliver(site, "b.csv", "id,n\n1,99\n")
    assert "set newest_by" in deliver(site, "a.csv", "id,n\n2,1\n1,1\n").err


@pytest.mark.parametrize("upkeep", [(), ("vacuum",), ("erase", "orders", "--column", "id", "--value", "5", "--yes")])
def test_the_old_lines_of_a_grown_feed_undo_nothing(site, upkeep):
    keep = {"keep": {"raw": "0d"}} if "vacuum" in upkeep else {}
    configure(site, load="upsert", key=["id"], delete_when="n == 0", **keep)
    deliver(site, "a.csv", lines := "id,n\n5,5\n1,1\n2,2\n3,3\n3,0\n4,4\n")
    deliver(site, "b.csv", "id,n\n1,99\n2,0\n3,99\n4,99\n")
    if upkeep:
        site.cli(*upkeep)
    said = deliver(site, "a.csv", f"{lines}4,4\n")
    assert "0 new, 1 updated" in said.out and "newest_by" not in said.err
    assert ask(site, "SELECT id, n FROM orders WHERE id < 5 ORDER BY id") == [(1, 99), (3, 99), (4, 4)]
    site.cli("verify", "--deep")


def test_a_feed_s_old_line_that_now_reads_otherwise_keeps_its_place(site):
    configure(site, load="upsert", key=["id"], columns={"day": "date"})
    deliver(site, "a.csv", lines := "id,day\n1,01.02.2024\n1,03.03.2024\n2,01.04.2024\n")
    assert "changed the reading of 2 old lines" in deliver(site, "a.csv", f"{lines}3,01.13.2024\n").err
    assert sorted(site.rows("orders")) == [("1", "2024-03-03"), ("2", "2024-01-04"), ("3", "2024-01-13")]


def test_an_update_with_no_event_time_may_be_read_half_written(site):
    configure(site, load="upsert", key=["id"], event_time="at")
    deliver(site, "a.csv", "id,n,at\n1,2,2024-01-01\n")
    deliver(site, "b.csv", "id,n\n1,3")
    assert "Warning" not in deliver(site, "b.csv", "id,n\n1,35\n").err
    assert site.rows("orders") == [("1", "35", "2024-01-01")]


def test_a_key_that_was_read_half_written_is_pointed_out_and_can_be_undone(site):
    configure(site, load="upsert", key=["id"])
    deliver(site, "a.csv", "n,id\n1,7\n2,12")
    [[cut]] = site.ledger("SELECT run_id FROM bronze_runs")
    assert "retract the run" in deliver(site, "a.csv", "n,id\n1,7\n2,123\n").err
    site.cli("retract", "orders", cut)
    assert sorted(site.rows("orders")) == [("1", "7"), ("2", "123")]


def test_a_newest_by_that_is_read_as_text_is_pointed_out(site):
    configure(site, load="upsert", key=["id"], newest_by="at")
    assert "was read as text" in deliver(site, "1.csv", "id,at\n1,v9\n").err
    configure(site, load="upsert", key=["id"], newest_by="at", columns={"at": "text"})
    assert "was read as text" not in deliver(site, "2.csv", "id,at\n1,w1\n").err


def test_a_misspelt_delete_when_is_pointed_out(site):
    configure(site, **FEED | {"delete_when": 'opp == "D"'})
    assert 'delete_when reads "opp"' in deliver(site, "1.csv", FIRST).err


def test_a_log_s_later_line_revises_a_key(site):
    configure(site, key=["id"], load="append", revisions="latest")
    for content in ("id,n\n1,1\n2,1\n", "id,n\n1,1\n2,1\n1,5\n"):
        deliver(site, "log.csv", content)
    assert sorted(site.rows("orders")) == [("1", "5"), ("2", "1")]


def test_a_repeated_key_is_found_in_the_run_in_which_a_log_repeats_a_line(site):
    configure(site, key=["id"], event_time="at", load="append")
    log = numbered("id,at", "{},2024-01-05", range(1000, 11_000))
    site.put("b.csv", numbered("id,at", "{},2024-01-05", range(200, 210)))
    deliver(site, "a.csv", log)
    deliver(site, "a.csv", log := f"{log}300,2024-01-05\n")
    for key in range(200, 210):
        site.put(f"c{key}.csv", f"id,at\n{key},2024-01-05\n")
    deliver(site, "a.csv", f"{log}1000,2024-01-05\n")
    assert ask(site, "SELECT count(*), count(DISTINCT id) FROM orders") == [(10_011, 10_011)]


def test_when_a_correction_drops_the_winner_the_next_newest_state_shows(site):
    configure(site, key=["id"], load="replace_file", revisions="latest", newest_by="version")
    for name, version in (("a", 3), ("b", 2), ("c", 1)):
        deliver(site, f"{name}.csv", f"id,version\n1,{version}\n")
    deliver(site, "a.csv", "id,version\n2,1\n")
    assert sorted(site.rows("orders")) == [("1", "2"), ("2", "1")]


def test_many_upserts_leave_few_files(site, monkeypatch):
    monkeypatch.setattr(upsert, "_JOINED_FILES", 4)
    configure(site, key=["id"], load="upsert")
    for number in range(20):
        site.put(f"{number}.csv", f"id,n\n{number},0\n{number + 100},1\n-1,{number}\n")
    site.cli("run")
    assert len(list(site.folder.glob(".tradex/store/datasets/orders/projections/data/*"))) < 8
    assert len(list(site.folder.glob(".tradex/store/datasets/orders/merged/log-*"))) < 8
    assert ask(site, "SELECT count(*), count(valid_to) FROM history.orders") == [(60, 19)]


def test_changing_load_replays_what_was_loaded(site):
    configure(site, key=["id"])
    deliver(site, "1.csv", "id,state\n1,open\n2,open\n")
    deliver(site, "2.csv", "id,state\n1,\n3,open\n")
    configure(site, key=["id"], load="upsert")
    site.cli("run")
    assert sorted(site.rows("orders")) == [("1", ""), ("2", "open"), ("3", "open")]
    (site.folder / "1.csv").unlink()
    configure(site, key=["id"], load="snapshot")
    site.cli("run")
    assert sorted(site.rows("orders")) == [("1", ""), ("3", "open")]


def test_a_frame_replaces_its_group_even_if_it_equals_an_earlier_one(site):
    site.configure("datasets: {takings: {event_time: day, replace_by: date(day)}}")
    project = site.project()
    for total in (1, 2, 1, 2, 1, 1):
        project.write("takings", pa.table({"day": ["2024-01-01"], "total": [total]}))
        assert project.read("takings")["total"].tolist() == [total]


def test_each_frame_is_a_snapshot_even_if_it_equals_an_earlier_one(site):
    configure(site, source=None, load="snapshot")
    project = site.project()
    for shops in (["N", "S"], ["N", "W"], ["N", "S"]):
        project.write("orders", pa.table({"shop": shops}))
    assert sorted(site.rows("orders")) == [("N",), ("S",)]
    past = project.read("orders", history=True)
    assert sorted(zip(past["shop"], past["valid_to"].isna(), strict=True)) == [
        ("N", True),
        ("S", False),
        ("S", True),
        ("W", False),
    ]
    empty = pa.table({"shop": pa.array([], pa.string())})
    with pytest.raises(TradexError, match="accept=True"):
        project.write("orders", empty)
    project.write("orders", empty, accept=True)
    assert site.rows("orders") == []


def test_a_table_with_no_load_has_a_history_by_its_runs_also_as_of_a_time(site):
    configure(site, {"past": {"sql": "SELECT count(*) AS n FROM history.orders"}}, key=["id"])
    clock = FakeClock("2024-05-01T12:00:00")
    for price in (10, 7, 10):
        site.put("prices.csv", f"id,price\nA,{price}\nB,20\n")
        site.project(clock=clock).run()
        clock.advance(days=1)
    query = "SELECT price, day(valid_from), day(valid_to) FROM history.orders WHERE id = 'A' ORDER BY 2"
    assert ask(site, query) == [(10, 1, 2), (7, 2, 3), (10, 3, None)]
    assert ask(site, query, "--as-of", "2024-05-02") == [(10, 1, 2), (7, 2, None)]
    assert len(site.rows("orders", "--history")) == 4
    assert site.rows("past") == [("4",)]
    assert site.rows("past", "--as-of", "2024-05-01") == [("2",)]


@pytest.mark.parametrize("load", ["upsert", "snapshot"])
def test_changes_to_closed_days_wait_for_a_backfill(site, load):
    keys = FEED if load == "upsert" else {"event_time": "placed", "key": ["id"], "load": load}
    configure(site, reprocess_window="7d", **keys)
    deliver(site, "all.csv", FIRST)
    said = deliver(site, "all.csv", f"{HEADER}U,1,2024-01-05,2024-03-01,paid\nU,2,2024-02-05,2024-03-01,paid\n")
    assert "1 updated" in said.out and "1 held" in said.out
    assert ask(site, "SELECT state FROM orders ORDER BY id") == [("open",), ("paid",)]
    site.cli("backfill", "orders")
    assert ask(site, "SELECT state FROM orders ORDER BY id") == [("paid",), ("paid",)]
    assert site.rows("orders", "--held") == []


def test_deletes_and_history_outlast_vacuum_and_a_rebuild_from_bronze(site):
    configure(site, **FEED)
    deliver(site, "1.csv", FIRST)
    deliver(site, "2.csv", f"{HEADER}D,1,,2024-03-01,\nI,3,2024-02-05,2024-03-01,open\n")
    expected = site.rows("orders"), site.rows("orders", "--history")
    site.cli("vacuum", "--older-than", "0s")
    site.cli("verify")
    assert (site.rows("orders"), site.rows("orders", "--history")) == expected
    shutil.rmtree(site.folder / ".tradex/store/datasets")
    site.cli("rebuild")
    assert (site.rows("orders"), site.rows("orders", "--history")) == expected
    deliver(site, "3.csv", f"{HEADER}U,1,2024-01-05,2024-02-01,paid\n")
    assert site.rows("orders") == expected[0]


@pytest.mark.parametrize(
    ("keys", "content", "message"),
    [
        ({"key": []}, FIRST, "line 6, datasets.orders.load: load: upsert needs a key"),
        ({}, f"{FIRST}U,1,2024-01-05,,paid\n", 'line 4: the newest_by column "at" is blank'),
        ({}, f"{FIRST}U,1,,2024-03-01,paid\n", 'line 4: the column "placed" is blank'),
        ({"event_time": "plced"}, FIRST, 'has a column "plced"'),
        ({"load": "append"}, FIRST, "Set load: upsert"),
        ({"max_loss": "half"}, FIRST, "such as 50%"),
    ],
)
def test_bad_input_says_where_and_publishes_nothing(site, keys, content, message):
    configure(site, **(FEED | keys))
    refusal = deliver(site, "1.csv", content, status=None)
    assert refusal.status and message in refusal.err
    assert not list(site.folder.glob(".tradex/store/datasets/orders/versions/*"))


@pytest.mark.both_runners
def test_a_snapshot_of_several_files_loses_a_file_s_rows_when_accepted(any_store):
    site = any_store
    configure(site, {"past": {"sql": "SELECT count(valid_to) AS n FROM history.orders"}}, key=["id"], load="snapshot")
    site.put("a.csv", numbered("id,n", "{},1", range(30)))
    deliver(site, "b.csv", "id,n\n99,1\n")
    (site.folder / "a.csv").unlink()
    assert "30 of the 31 rows" in site.cli("run", status=1).err
    assert "1 row read: 0 new, 30 deleted, 1 duplicate" in site.cli("run", "--accept").out
    assert (site.rows("orders"), site.rows("past")) == ([("99", "1")], [("30",)])
    assert "Nothing new" in site.cli("run").out


def test_a_lookup_s_file_may_be_corrected_after_another_brought_a_column(site):
    configure(site, key=["id"])
    deliver(site, "1.csv", "id,n\n1,1\n2,1\n")
    deliver(site, "2.csv", "id,n,note\n1,2,x\n3,1,x\n")
    deliver(site, "3.csv", "id,n\n2,5\n4,1\n")
    deliver(site, "3.csv", "id,n\n2,6\n4,1\n5,1\n")
    deliver(site, "1.csv", "id,n\n1,4\n")
    assert ask(site, "SELECT id, n FROM orders ORDER BY id") == [(1, 4), (2, 6), (3, 1), (4, 1), (5, 1)]


def test_a_snapshot_may_gain_a_file_with_no_rows(site):
    configure(site, load="snapshot", event_time="day", replace_by=["day"])
    deliver(site, "1.csv", "day,n\n2025-03-01,5\n")
    assert "has no column" not in deliver(site, "2.csv", "day,n\n").err
    assert site.rows("orders") == [("2025-03-01", "5")]


@pytest.mark.parametrize("newest_by", ["filename", "at"])
def test_a_snapshot_that_loses_to_one_dated_in_the_future_says_so(site, newest_by):
    configure(site, key=["id"], load="snapshot", newest_by=newest_by)
    for day in ("2024-01-02", "2024-01-01", "2072-01-03"):
        assert "Warning" not in deliver(site, f"{day}.csv", f"id,at\n1,{day}\n").err
    said = deliver(site, "2024-01-04.csv", "id,at\n1,2024-01-04\n").err
    assert "2024-01-04.csv changes only the history, since 2072-01-03.csv is dated in the future" in said
    site.cli("retract", "orders", "2072-01-03.csv")
    assert site.rows("orders") == [("1", "2024-01-04")]


@pytest.mark.parametrize("keys", [{}, {"load": "upsert"}, {"event_time": "at"}])
def test_keys_that_lost_their_leading_zeros_are_pointed_out(site, keys):
    configure(site, key=["id", "at"], **keys)
    deliver(site, "1.csv", "id,at\n007,2024-01-05\n123,2024-01-05\n")
    assert "Warning" not in deliver(site, "2.csv", "id,at\n8,2024-01-05\n7,2024-01-06\n").err
    said = deliver(site, "3.csv", "id,at\n7,2024-01-05\n123,2024-01-05\n").err
    assert '1 key is there twice, with and without leading zeros in "id"' in said
    configure(site, key=["id", "at"], columns={"id": "integer"}, **keys)
    assert "Warning" not in site.cli("run").err
    assert len(site.rows("orders")) == 4


def test_codes_that_one_file_tells_apart_by_leading_zeros_are_quiet(site):
    configure(site, key=["id"], load="upsert")
    assert "Warning" not in deliver(site, "1.csv", "id,n\n01,1\n1,1\n").err
    assert "Warning" not in deliver(site, "2.csv", "id,n\n1,2\n5,1\n").err
    assert "Warning" not in deliver(site, "3.csv", "id,n\n6,1\n").err


def test_a_snapshot_of_the_future_is_to_be_retracted_whole(site):
    configure(site, key=["id"], load="snapshot", newest_by="filename")
    deliver(site, "2072-01-03_a.csv", "id,n\n1,1\n")
    deliver(site, "2072-01-03_b.csv", "id,n\n2,1\n")
    assert "and each other file of its snapshot" in deliver(site, "2024-01-04_a.csv", "id,n\n1,2\n").err


def test_an_upsert_that_fails_a_check_only_as_merged_warns_and_stops_no_retraction(site):
    configure(site, load="upsert", key="id", bad_rows="quarantine", checks=["paid <= due"])
    deliver(site, "a.csv", "id,paid,due\n1,0,10\n")
    deliver(site, "b.csv", "id,paid,due\n2,0,10\n")
    assert "such as id=1, paid=15, due=10" in deliver(site, "c.csv", "id,paid\n1,15\n").err
    assert "such as id=1, paid=15, due=10" in site.cli("retract", "orders", "b.csv").err
    deliver(site, "d.csv", "id,due\n1,20\n")
    assert site.rows("orders") == [("1", "15", "20")]


def test_a_key_that_one_file_deletes_and_brings_again_keeps_no_deleted_value(site):
    configure(site, load="upsert", key="id", delete_when='op == "D"', drop=["op"])
    deliver(site, "a.csv", "op,id,paid,due\nU,1,5,10\n")
    deliver(site, "b.csv", "op,id,paid\nD,1,\nU,1,6\n")
    assert site.rows("orders") == [("1", "6", "")]
