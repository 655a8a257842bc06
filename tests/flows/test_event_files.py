"""Files of events as programs write them: irregular records, quiet hours, and Spark's folders."""

import json
import os
import shutil
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.flows.test_loads import ask, configure, deliver


def lines(*records):
    return "".join(json.dumps({"at": "2024-01-05", **record}) + "\n" for record in records)


def events(site, query=None, **keys):
    configure(site, {"out": {"sql": query}} if query else None, "*.jsonl", **{"event_time": "at", **keys})


@pytest.mark.parametrize(
    ("query", "is_misread"),
    [
        ("SELECT count(error) FROM orders", True),
        ('SELECT count("error.code") FROM orders', False),
        ('SELECT "error.code" AS error FROM orders ORDER BY error', False),
        ("SELECT * FROM orders", False),
        ('SELECT count("error") AS error, count("error.code") FROM orders', True),
    ],
)
def test_to_read_a_field_that_is_null_or_an_object_needs_attention(site, query, is_misread):
    events(site, query)
    deliver(site, "1.jsonl", lines({"error": {"code": 1}}, {"error": None}))
    said = deliver(site, "2.jsonl", lines({"at": "2024-01-06", "error": {"code": 2}})).err
    assert ('such as "error.code"' in said) == is_misread
    site.cli("status", "--check", status=int(is_misread))
    events(site, 'SELECT count("error.code") FROM orders')
    site.cli("run")
    site.cli("status", "--check")


def test_a_key_may_be_derived_from_fields_that_no_one_file_has_together(site):
    derive = {"id": 'where(op == "d", before.id, after.id)'}
    configure(site, source="*.jsonl", load="upsert", key=["id"], derive=derive, delete_when='op == "d"')
    deliver(site, "1.jsonl", lines(*({"op": "r", "before": None, "after": {"id": n}} for n in (1, 2))))
    deliver(site, "2.jsonl", lines({"op": "d", "before": {"id": 1}, "after": None}))
    site.cli("backfill", "orders")
    assert ask(site, "SELECT id FROM orders") == [(2,)]


def test_a_column_that_is_derived_from_an_optional_field_is_optional(site):
    events(site, derive={"tips": "where(tip > 0, 1, 0)"}, columns={"tips": "integer"})
    deliver(site, "1.jsonl", lines({"tip": 5}, {}))
    deliver(site, "2.jsonl", lines({"at": "2024-01-06"}))
    assert ask(site, "SELECT tips FROM orders") == [(1,), (0,), (0,)]


def test_free_form_keys_are_no_renaming_of_an_optional_field(site):
    events(site, "SELECT sum(amount) FROM orders")
    deliver(site, "1.jsonl", lines({"amount": 5}, {}))
    deliver(site, "2.jsonl", lines({"at": "2024-01-06"}))
    assert "Warning" not in deliver(site, "3.jsonl", lines({"labels": {"k1": 1}})).err


@pytest.mark.parametrize("first", ["null", "[INFO] server started"])
def test_a_bad_first_line_costs_no_other(site, first):
    events(site, bad_rows="quarantine")
    assert "1 bad row" in deliver(site, "1.jsonl", f"{first}\n" + lines({"n": 1}, {"n": 2})).err
    assert ask(site, "SELECT n FROM orders") == [(1,), (2,)]


@pytest.mark.parametrize("load", ["append", "replace_file"])
def test_a_quiet_hours_file_stops_nothing_and_is_not_told_of_for_ever(site, load):
    events(site, load=load)
    deliver(site, "1.jsonl", lines({"n": 1}))
    assert "2.jsonl is empty" in deliver(site, "2.jsonl", "").err
    os.utime(site.folder / "2.jsonl", (1, 1))
    assert "Warning" not in deliver(site, "3.jsonl", lines({"n": 3})).err
    deliver(site, "2.jsonl", lines({"n": 2}))
    deliver(site, "1.jsonl", "", status=int(load == "replace_file"))
    assert ask(site, "SELECT n FROM orders ORDER BY n") == [(1,), (2,), (3,)]


def test_a_query_waits_while_there_have_been_only_empty_lists(site):
    configure(site, {"total": {"sql": "SELECT sum(n) FROM orders"}}, "*.json", event_time="at")
    assert "waits for the first data" in deliver(site, "1.json", "[]").err
    assert "no record yet" in site.cli("sql", "FROM orders", status=1).err
    deliver(site, "2.json", '[{"at": "2024-01-05", "n": 4}]')
    assert site.rows("total") == [("4",)]


@pytest.mark.parametrize("zeros", ["", "000", "000000"])
def test_the_end_of_time_says_nothing_of_the_unit_of_other_counts(site, zeros):
    events(site, columns={"until": "timestamp"})
    usual, endless = ({"until": int(f"{seconds}{zeros}")} for seconds in (1_790_000_000, 253_402_300_799))
    deliver(site, "1.jsonl", lines(usual, endless))
    deliver(site, "2.jsonl", lines(endless))
    assert ask(site, "SELECT year(until) FROM orders") == [(2026,), (9999,), (9999,)]


def test_days_since_1970_get_a_warning_whose_advice_reads_them(site):
    events(site, columns={"due": "date"})
    assert "due * 86400 + 36000" in deliver(site, "1.jsonl", lines({"due": 20727})).err
    events(site, derive={"day": "due * 86400 + 36000"}, columns={"day": "date"})
    assert "Warning" not in site.cli("run").err
    assert ask(site, "SELECT day FROM orders") == [("2026-10-01",)]


@pytest.mark.parametrize(("hints", "day"), [({}, 2), ({"timezone": "UTC"}, 1)])
def test_sparks_times_get_a_warning_until_their_zone_is_stated(site, hints, day):
    dataset = {"source": {"files": "*.parquet"}, "event_time": "sold", "read": hints}
    site.configure(json.dumps({"timezone": "America/New_York", "datasets": {"orders": dataset}}))
    table = pa.table({"sold": [datetime(2024, 10, 2, 2, tzinfo=UTC)]})
    pq.write_table(table, site.folder / "1.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert ("INT96" in site.cli("run").err) == (not hints)
    assert ask(site, "SELECT day(sold) FROM orders") == [(day,)]


def test_a_partition_that_is_written_anew_gets_a_warning_whose_advice_mends_it(site):
    configure(site, source="**/*.jsonl", event_time="at", load="append")
    deliver(site, "dt=1/part-0-aaa.jsonl", lines({"n": 1}))
    assert "Warning" not in deliver(site, "dt=1/part-0-bbb.jsonl", lines({"n": 2})).err
    shutil.rmtree(site.folder / "dt=1")
    assert "set load: snapshot" in deliver(site, "dt=1/part-0-ccc.jsonl", lines({"n": 10}, {"n": 20})).err
    configure(site, source="**/*.jsonl", event_time="at", load="snapshot")
    site.cli("run")
    assert ask(site, "SELECT sum(n) FROM orders") == [(30,)]


def test_a_feed_may_delete_its_newest_row_with_no_warning(site):
    events(site, load="upsert", key=["id"], delete_when='op == "d"')
    deliver(site, "1.jsonl", lines({"id": 1, "op": "c"}, {"id": 2, "op": "c", "at": "2024-01-06"}))
    assert "Warning" not in deliver(site, "2.jsonl", lines({"id": 2, "op": "d"})).err


@pytest.mark.parametrize("formula", ["amount - pay.fees", "where(tip > 0, tip, tipp)"])
def test_a_misspelt_field_is_refused_beside_optional_ones(site, formula):
    events(site, derive={"net": formula})
    site.put("1.jsonl", lines({"amount": 5, "pay": {"fee": 1}}, {"amount": 5, "pay": None}))
    assert "Did you mean" in deliver(site, "2.jsonl", lines({"amount": 1, "tip": 2}), status=2).err


@pytest.mark.parametrize("keys", [{}, {"event_time": "at"}])
def test_a_file_that_becomes_an_empty_list_leaves_no_total_standing(site, keys):
    configure(site, {"total": {"sql": "SELECT count(n) FROM orders"}}, "*.json", load="replace_file", **keys)
    deliver(site, "1.json", '[{"at": "2024-01-05", "n": 4}]')
    deliver(site, "1.json", "[]", "--accept")
    assert site.rows("total") == [("0",)]


def test_to_retract_the_only_records_leaves_no_total_standing(site):
    configure(site, {"total": {"sql": "SELECT count(n) FROM orders"}}, "*.json", event_time="at")
    deliver(site, "1.json", "[]")
    deliver(site, "2.json", '[{"at": "2024-01-05", "n": 4}]')
    site.cli("retract", "orders", "2.json")
    assert site.rows("total") == [("0",)]


def test_a_file_that_becomes_an_empty_list_takes_its_text_out_of_a_column(site):
    configure(site, source="*.json", load="replace_file")
    site.put("a.json", '[{"n": "n.n."}]')
    deliver(site, "b.json", '[{"n": 9}, {"n": 10}]')
    deliver(site, "a.json", "[]")
    assert ask(site, "SELECT max(n) FROM orders") == [(10,)]
