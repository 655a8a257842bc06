"""What stays in the status until it is mended or dismissed."""

import json
import shutil

import httpx
import pytest

from tests.support.browsing import serving
from tests.support.shop import export, load, open_shop

SUM = {"reports": {"total": {"sql": "SELECT sum(amount) AS total FROM sales"}}}


def flagged(site):
    """The states that need attention, on which --check must agree."""
    answer = site.cli("status", "--check", "--format", "json", status=None)
    states = [concern["state"] for concern in answer.json()["attention"] if concern["needs_attention"]]
    assert answer.status == bool(states)
    return states


FAULTS = {
    "ignored": ("id,at,amount", "{n},2024-01-05,99"),
    "missing_column": ("id,at,net", "1{n},2024-01-06,5"),
    "quarantined": ("id,at,amount", "1{n},never,5"),
}


def spoil(site, kind, number):
    header, line = FAULTS[kind]
    return load(site, f"b{number}", line.format(n=number), header=header)


@pytest.fixture
def shop(site):
    open_shop(site, SUM, key=["id"], bad_rows="quarantine")
    load(site, "a", "1,2024-01-05,10", "2,2024-01-05,20")
    return site


@pytest.mark.parametrize("kind", FAULTS)
def test_a_notice_outlasts_good_runs_and_replays_until_its_file_is_corrected_or_retracted(shop, kind):
    spoil(shop, kind, 1)
    spoil(shop, kind, 2)
    load(shop, "c", "3,2024-01-07,30")
    shop.cli("backfill", "sales")
    assert "Needs attention: sales" in shop.cli("status").out
    load(shop, "b1", "21,2024-01-05,5", "22,2024-01-06,5")
    assert flagged(shop) == [kind]
    shop.cli("retract", "sales", "in/b2.csv")
    assert flagged(shop) == []
    assert "everything is up to date" in shop.cli("status").out


@pytest.mark.parametrize("kind", FAULTS)
def test_notices_and_dismissals_are_restored_from_bronze_and_a_new_fault_shows_again(shop, kind):
    def restore():
        state = shop.folder / ".tradex"
        for path in (*state.glob("ledger.db*"), *(path for path in state.glob("store/*") if path.name != "bronze")):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        shop.cli("rebuild")

    spoil(shop, kind, 1)
    restore()
    assert flagged(shop) == [kind]
    assert "in/b1.csv" in shop.cli("dismiss", "sales").out
    shop.cli("vacuum", "--older-than", "0s")
    restore()
    assert flagged(shop) == []
    spoil(shop, kind, 2)
    assert flagged(shop) == [kind]


def test_a_column_that_a_query_reads_is_missed_until_rename_brings_it_back(shop):
    assert "set rename: {net: amount}" in spoil(shop, "missing_column", 1).err
    open_shop(shop, SUM, key=["id"], rename={"net": "amount"})
    shop.cli("run")
    assert (flagged(shop), shop.rows("total")) == ([], [("35",)])


def test_an_edit_clears_the_quarantined_rows_that_it_mends_and_keeps_the_others(shop):
    load(shop, "b", ",2024-01-06,5", "4,never,5")
    load(shop, "c", "5,never,5")
    load(shop, "c", "5,2024-01-07,5")
    open_shop(shop, SUM, key=["id"], bad_rows="quarantine", derive={"id": "coalesce(id, 0)"})
    shop.cli("run")
    assert [row[-1] for row in shop.rows("sales", "--quarantined")] == ["4,never,5"]
    for path in shop.folder.glob(".tradex/store/datasets/sales/**/quarantine.parquet"):
        path.unlink()
    (shop.folder / ".tradex/store/datasets/sales/index/head.json").unlink()
    shop.cli("rebuild")
    assert [row[-1] for row in shop.rows("sales", "--quarantined")] == ["4,never,5"]


def test_a_column_that_no_result_reads_makes_no_noise_until_one_does(shop):
    load(shop, "b", "3,2024-01-06,1,web", header="id,at,amount,channel")
    assert "Warning" not in load(shop, "c", "4,2024-01-07,1").err
    assert "channel" not in load(shop, "d", "5,2024-01-08,1").err
    open_shop(shop, key=["id"])
    assert "Warning: sales: in/b1.csv lacks amount" in spoil(shop, "missing_column", 1).err
    assert flagged(shop) == []
    open_shop(shop, SUM, key=["id"])
    assert flagged(shop) == ["missing_column"]


def test_a_file_that_rolls_on_mends_nothing(shop):
    load(shop, "b", "1,2024-01-06,5", "11,2024-01-06,5", header="id,at,net")
    load(shop, "b", "20,2024-01-09,5")
    assert flagged(shop) == ["ignored", "missing_column"]


@pytest.mark.parametrize("mode", ["append", "replace_file", "upsert", "snapshot"])
def test_a_renamed_column_needs_attention_under_each_load(site, mode):
    open_shop(site, SUM, key=["id"], load=mode)
    load(site, "a", "1,2024-01-05,10")
    assert "set rename: {net: amount}" in spoil(site, "missing_column", 1).err
    load(site, "c", "3,2024-01-07,1")
    assert flagged(site) == ["missing_column"]
    load(site, "b1", "11,2024-01-06,5")
    assert flagged(site) == (["missing_column", "ignored"] if mode == "append" else [])


def test_a_large_loss_needs_attention_until_the_rows_are_back(site):
    open_shop(site, replace_by=["date(at)"])
    load(site, "a", *(f"{number},2024-01-05,1" for number in range(30)))
    load(site, "b", "40,2024-01-05,1", "41,2024-01-06,1")
    assert flagged(site) == ["loss"]
    load(site, "b", "41,2024-01-06,1")
    assert (flagged(site), len(site.rows("sales"))) == ([], 31)


def test_many_notices_of_a_kind_stay_few_and_are_not_forgotten(shop):
    for number in range(20):
        export(shop, f"b{number}", f"1,2024-01-05,{100 + number}")
    shop.cli("run")
    assert len(shop.status()["datasets"]["sales"]["notices"]) < 20
    for number in range(1, 20):
        export(shop, f"b{number}", f"{100 + number},2024-01-05,1")
    shop.cli("run")
    assert flagged(shop) == ["ignored"]


def test_an_ignored_revision_of_a_series_stays_until_revisions_apply(site):
    project = "datasets:\n  rates: {kind: series, source: {files: '*.csv'}%s}"
    site.configure(project % "")
    for number in (1, 2):
        site.put(f"{number}.csv", f"date,RATE\n2024-01-05,{number}\n")
        site.cli("run")
    site.cli("backfill", "rates")
    assert flagged(site) == ["ignored"]
    site.configure(project % ", revisions: latest")
    site.cli("run")
    assert flagged(site) == []


def test_the_overview_does_not_say_that_all_is_well_meanwhile(shop):
    spoil(shop, "ignored", 1)
    with serving(shop.project()) as address:
        assert "sales needs attention" in httpx.get(address, trust_env=False).text
        shop.cli("dismiss", "sales")
        assert "Everything is up to date" in httpx.get(address, trust_env=False).text


def test_check_fails_for_a_failing_dataset_and_dismiss_does_not_hide_that(site):
    open_shop(site)
    load(site, "a", "1,never,10", status=1)
    assert "Nothing in sales needs attention" in site.cli("dismiss", "sales").out
    site.cli("status", "--check", status=1)
    assert 'Did you mean "sales"' in site.cli("dismiss", "sale", status=2).err


def events(site, day, *records, flags=(), status=0):
    site.put(f"{day}.jsonl", "".join(json.dumps({"at": f"2024-01-0{day}", **one}) + "\n" for one in records))
    return site.cli("run", *flags, status=status)


def open_events(site, field, declares=False):
    dataset = {"source": {"files": "*.jsonl"}, "event_time": "at", "columns": {field: "integer"} if declares else {}}
    totals = {"sums": {"from": "log", "measures": {"total": f"sum(`{field}`)"}}}
    site.configure(
        json.dumps({"datasets": {"log": dataset}, "aggregators": totals, "reports": {"total": {"from": "sums"}}})
    )


@pytest.mark.parametrize("declares", [False, True])
@pytest.mark.parametrize(
    ("field", "filled", "blank"), [("tip", {"tip": 5}, {}), ("tip.cash", {"tip": {"cash": 5}}, {"tip": None})]
)
def test_a_file_of_records_may_leave_out_a_field_that_is_optional(site, field, filled, blank, declares):
    open_events(site, field, declares)
    events(site, 1, filled, {})
    events(site, 2, blank)
    assert flagged(site) == ["missing_column"]
    site.cli("dismiss", "log")
    for day, record in enumerate([blank, filled, blank], 3):
        assert "Warning" not in events(site, day, record).err
    site.cli("backfill", "log")
    assert (site.rows("total"), flagged(site)) == ([("10",)], [])


@pytest.mark.parametrize("files_without", [0, 1])
def test_an_optional_field_that_gives_way_to_a_like_one_gets_a_warning(site, files_without):
    open_events(site, "tip")
    events(site, 1, {"tip": 5}, {})
    for _ in range(files_without):
        events(site, 2, {})
    assert "rename: {tips: tip}" in events(site, 3, {"tips": 5}).err


def test_each_file_without_a_field_that_was_always_filled_needs_attention(site):
    reports = {"total": {"sql": "SELECT sum(tip) FROM log"}}
    site.configure(json.dumps({"datasets": {"log": {"source": {"files": "*.jsonl"}}}, "reports": reports}))
    for day, record in [(1, {"tip": 5}), (2, {}), (3, {}), (2, {"tip": 5})]:
        events(site, day, record)
    assert flagged(site) == ["missing_column"]
    events(site, 3, {"tip": 5})
    assert flagged(site) == []


def test_kinds_of_record_that_share_a_file_are_no_renaming(site):
    open_events(site, "amount")
    site.put("1.jsonl", '{"at": "2024-01-01", "ip": "a"}\n')
    site.put("2.jsonl", '{"at": "2024-01-02", "ip": "a"}\n{"at": "2024-01-02", "amount": 1}\n')
    events(site, 3, {"amount": 5})
    assert site.rows("total") == [("6",)]


def test_a_field_that_is_renamed_in_the_middle_of_a_file_needs_attention(site):
    open_events(site, "amount")
    events(site, 1, {"amount": 5}, {"total": 5})
    events(site, 2, {"total": 5})
    assert flagged(site) == ["missing_column"]


def test_a_first_load_refuses_the_records_that_have_a_field_under_its_old_name(site):
    open_events(site, "total")
    site.put("1.jsonl", '{"at": "2024-01-01", "amount": 5}\n')
    assert "rename: {amount: total}" in events(site, 2, {"total": 5}, status=1).err


def test_a_file_without_a_field_that_every_record_has_had_is_refused_until_it_is_accepted(site):
    open_events(site, "tip")
    events(site, 1, {"tip": 5})
    assert "--accept" in events(site, 2, {}, status=1).err
    site.cli("run", "--accept")
    assert "Warning" not in events(site, 3, {}).err
    assert (site.rows("total"), len(site.rows("log"))) == ([("5",)], 3)


@pytest.mark.parametrize(("mart", "states"), [("amount", []), ("\nextra", ["missing_column"])])
def test_a_column_that_one_file_had_is_missed_behind_a_star_only_if_a_query_names_it(site, mart, states):
    reports = {"staged": {"sql": "SELECT * FROM sales"}, "mart": {"sql": f"SELECT max({mart}) FROM staged"}}
    open_shop(site, {"reports": reports})
    site.put("in/a.csv", "id,at,amount\n1,2024-01-05,10\n")
    load(site, "b", "2,2024-01-06,10,7", header="id,at,amount,extra")
    load(site, "c", "3,2024-01-07,10")
    assert flagged(site) == states


@pytest.mark.parametrize("history", [[(1, {}), (2, {"tip": 5})], [(1, {"tip": 5}), (2, {}), (2, {"tip": 5})]])
def test_a_field_is_not_optional_for_having_begun_late_or_been_mended(site, history):
    reports = {"total": {"sql": "SELECT sum(tip) FROM log"}}
    site.configure(json.dumps({"datasets": {"log": {"source": {"files": "*.jsonl"}}}, "reports": reports}))
    for day, record in history:
        events(site, day, record, status=None)
    assert '3.jsonl lacks "tip"' in events(site, 3, {}).err
