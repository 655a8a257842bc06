"""Putting mistakes right: changed and growing files, replace_by, retract, and reading the past."""

from datetime import timedelta
from random import Random

import pytest

from tests.support.shop import TOTALS, amounts, export, load, open_shop, state
from tests.support.sites import FakeClock

pytestmark = pytest.mark.both_runners

keyed_or_not = pytest.mark.parametrize("key", [["id"], None], ids=["keyed", "keyless"])


@keyed_or_not
def test_a_changed_file_replaces_its_own_rows_from_its_start_to_the_end_of_its_last_day_and_in_the_future(site, key):
    open_shop(site, key=key)
    export(site, "other", "9,2024-01-02 12:00,90")
    old = ["1,2024-01-01 23:59,10", "2,2024-01-02 00:00,20", "3,2024-01-03 23:59,30", "4,2024-01-04 00:00,40"]
    load(site, "a", *old, "5,2062-01-01 00:00,50")
    answer = load(site, "a", "6,2024-01-02 12:00,60", "7,2024-01-03 12:00,70")
    assert "in/a.csv changed: 2 of its rows replaced, 3 stayed" in answer.err
    assert amounts(site) == [(1, 10), (2, 20), (4, 40), (6, 60), (7, 70), (9, 90)]


def test_a_correction_moves_a_keyed_row_to_another_month(any_store):
    site = any_store
    open_shop(site, TOTALS, key=["id"])
    load(site, "a", "1,2024-01-31,10", "2,2024-02-02,20")
    load(site, "a", "1,2024-02-01,10", "2,2024-02-02,20")
    assert site.rows("totals") == [("2024-02-01", "10"), ("2024-02-02", "20")]
    assert not list(site.store.entries("datasets/sales/projections/data/year=2024/month=01/"))


def test_a_row_that_a_correction_drops_stays_if_another_file_has_it(site):
    open_shop(site, key=["id"])
    export(site, "a", "1,2024-01-05,10", "2,2024-01-05,20")
    load(site, "b", "2,2024-01-05,20")
    load(site, "a", "1,2024-01-05,10")
    assert amounts(site) == [(1, 10), (2, 20)]


@keyed_or_not
@pytest.mark.parametrize("cut", ["2,20,2024-01-1", "2,20,2024-0", "2,2"])
def test_a_row_read_from_an_unfinished_line_is_replaced_when_its_file_grows(site, key, cut):
    open_shop(site, key=key, bad_rows="quarantine")
    start = "id,amount,at\n1,10,2024-01-15\n"
    site.put("in/a.csv", start + cut)
    site.cli("run")
    site.put("in/a.csv", start + "2,20,2024-01-16\n3,30,2024-01-16\n")
    site.cli("run")
    assert sorted(site.rows("sales")) == [
        ("1", "10", "2024-01-15"),
        ("2", "20", "2024-01-16"),
        ("3", "30", "2024-01-16"),
    ]


def test_a_slip_that_made_a_column_text_is_gone_once_the_file_is_corrected(site):
    open_shop(site, key=["id"])
    load(site, "a", "1,2024-01-05,10")
    assert "becomes text" in load(site, "b", "2,2024-01-06,2o", "3,2024-01-06,30").err
    load(site, "b", "2,2024-01-06,20", "3,2024-01-06,30")
    assert amounts(site) == [(1, 10), (2, 20), (3, 30)]
    open_shop(site, TOTALS, key=["id"], columns={"amount": "decimal(2)"})
    site.cli("run")
    assert site.rows("totals") == [("2024-01-05", "10.00"), ("2024-01-06", "50.00")]


def test_a_key_can_be_added_once_the_file_that_broke_it_is_corrected(site):
    open_shop(site)
    load(site, "a", "1,2024-01-05,10", "1,2024-01-05,20")
    open_shop(site, key=["id"])
    assert "in/a.csv, line 2 and line 3" in site.cli("run", status=1).err
    load(site, "a", "1,2024-01-05,10", "2,2024-01-05,20")
    assert amounts(site) == [(1, 10), (2, 20)]


def test_an_old_bad_row_that_no_correction_covers_is_not_dropped_in_silence(site):
    open_shop(site)
    load(site, "a", "1,2024-01-05,1o", "2,2024-01-06,20")
    load(site, "a", "2,2024-01-06,21")
    open_shop(site, columns={"amount": "integer"})
    assert 'in/a.csv, line 2, column "amount"' in site.cli("run", status=1).err


@keyed_or_not
def test_replace_by_lets_a_day_exported_again_replace_only_its_own_groups(site, key):
    open_shop(site, key=key, replace_by=["date(at)", "shop"])
    header = "id,at,amount,shop"
    first = ["1,2024-01-05 08:00,10,N", "2,2024-01-05 23:00,20,N", "3,2024-01-05 09:00,30,S", "4,2024-01-06 09:00,40,N"]
    load(site, "week", *first, header=header)
    assert "2 replaced" in load(site, "again", "1,2024-01-05 08:00,11,N", header=header).out
    assert amounts(site) == [(1, 11), (3, 30), (4, 40)]
    site.cli("retract", "sales", "in/again.csv")
    assert amounts(site) == [(1, 10), (2, 20), (3, 30), (4, 40)]


@keyed_or_not
@pytest.mark.local_runner("a fake clock")
def test_the_history_shows_a_group_that_a_correction_withdrew_until_then(site, key):
    open_shop(site, key=key, replace_by=["date(at)"])
    project = site.project(clock=(clock := FakeClock("2024-03-01T12:00")))
    for name, row in [
        ("a", "1,2024-01-05,10"),
        ("b", "2,2024-01-05,20"),
        *(("b", f"2,2024-01-06,{n}") for n in (21, 22)),
    ]:
        export(site, name, row)
        project.run()
        clock.advance(days=1)
    states = project.read_arrow("sales", history=True).to_pylist()
    days = [(one["amount"], one["valid_from"].day, one["valid_to"] and one["valid_to"].day) for one in states]
    assert sorted(days) == [(10, 1, 2), (10, 3, None), (20, 2, 3), (21, 3, 4), (22, 4, None)]


@pytest.mark.parametrize(("seed", "revisions"), [(1, None), (2, "latest")])
@pytest.mark.local_runner("a fake clock")
def test_the_history_of_replaced_groups_has_what_was_shown_at_each_moment(site, seed, revisions):
    open_shop(site, replace_by=["date(at)"], key="id", revisions=revisions)
    project, random, moments = site.project(clock=(clock := FakeClock("2024-03-01T12:00"))), Random(seed), []
    for _ in range(9):
        for name in random.sample("abc", random.randint(1, 2)):
            days = {n: random.choice(["01-05", "01-06", "02-07"]) for n in random.sample(range(6), 3)}
            export(site, name, *(f"{n},2024-{day},{random.randrange(1000)}" for n, day in days.items()))
        project.run()
        moments.append(clock.now + timedelta(hours=1))
        clock.advance(days=1)
    states = project.read_arrow("sales", history=True).to_pylist()
    for moment in moments:
        valid = (one for one in states if one["valid_from"] <= moment < (one["valid_to"] or clock.now))
        shown = project.read_arrow("sales", as_of=moment).to_pylist()
        assert sorted((one["id"], one["amount"]) for one in valid) == sorted((r["id"], r["amount"]) for r in shown)


def test_a_group_is_withdrawn_also_once_another_file_has_replaced_it(site):
    open_shop(site, replace_by=["date(at)"], key="id")
    load(site, "a", "1,2024-01-07,10")
    load(site, "b", "2,2024-01-05,20")
    load(site, "a", "1,2024-01-05,11")
    load(site, "b", "2,2024-01-05,21")
    load(site, "a", "3,2024-01-06,30")
    assert amounts(site) == [(1, 10), (2, 21), (3, 30)]
    site.cli("verify", "--deep")


@pytest.mark.local_runner("a fake clock")
def test_a_retracted_file_leaves_reports_and_replays_and_stays_in_earlier_reads(any_store):
    site = any_store
    open_shop(site, TOTALS, key=["id"])
    project = site.project(clock=(clock := FakeClock("2024-03-01T12:00")))
    export(site, "a", "1,2024-01-05,999", "2,2024-01-05,999")
    export(site, "b", "1,2024-01-05,10")
    project.run()
    site.cli("retract", "sales", "a.csv")
    assert site.rows("totals") == [("2024-01-05", "10")]
    assert "Nothing new" in site.cli("run").out
    assert "retracted already" in site.cli("retract", "sales", "in/a.csv").err

    open_shop(site, TOTALS, key=["id"], columns={"id": "text"})
    site.cli("run")
    assert amounts(site) == [("1", 10)]
    assert amounts(site, "--as-of", clock().date()) == [("1", 999), ("2", 999)]
    assert site.rows("totals", "--as-of", clock().date()) == [("2024-01-05", "1998")]


def test_retracting_a_run_undoes_a_correction(site):
    open_shop(site)
    load(site, "a", "1,2024-01-05,10")
    load(site, "a", "1,2024-01-05,999")
    site.cli("retract", "sales", site.runs()[0]["id"])
    assert amounts(site) == [(1, 10)]


def test_retracting_the_only_file_leaves_empty_reports_and_a_changed_file_loads_again(site):
    open_shop(site, TOTALS)
    load(site, "a", "1,2024-01-05,999")
    site.cli("retract", "sales", site.folder / "in/a.csv")
    assert (site.rows("totals"), state(site)["rows"]) == ([], 0)
    load(site, "a", "1,2024-01-05,10")
    assert site.rows("totals") == [("2024-01-05", "10")]


def test_retract_follows_a_rename_and_explains_a_copy_or_an_unknown_name(site):
    open_shop(site)
    export(site, "other", "2,2024-01-05,20")
    load(site, "march", "1,2024-01-05,10")
    load(site, "renamed", "1,2024-01-05,10")
    assert 'Did you mean "in/march.csv"' in site.cli("retract", "sales", "in/marc.csv", status=2).err
    assert "same bytes as in/march.csv" in site.cli("retract", "sales", "in/renamed.csv", status=2).err
    (site.folder / "in/march.csv").unlink()
    site.cli("retract", "sales", "in/renamed.csv")
    assert amounts(site) == [(2, 20)]


@pytest.mark.local_runner("a fake clock")
def test_a_table_and_its_reports_can_be_read_as_of_any_earlier_time(site):
    open_shop(site, TOTALS, key=["id"])
    project = site.project(clock=(clock := FakeClock("2024-03-01T12:00")))
    for amount in (10, 11, 12):
        export(site, "a", f"1,2024-01-05,{amount}")
        project.run()
        clock.advance(days=1)
    known = {
        "2024-02-29": [],
        "2024-03-01": [10],
        "2024-03-02T11:59": [10],
        "2024-03-02T12:00": [11],
        "2030-01-01": [12],
    }
    for moment, expected in known.items():
        assert project.read("sales", as_of=moment)["amount"].tolist() == expected
        assert project.read("totals", as_of=moment)["total"].tolist() == expected


@pytest.mark.parametrize("right_file_comes", ["with the mistake", "with the fix", "after the fix"])
def test_an_export_saved_under_another_shops_name_is_not_lost_when_that_is_put_right(site, right_file_comes):
    site.configure("datasets: {sales: {source: {files: '*.csv'}, event_time: day}}")
    north, south = "day,shop\n2024-03-01,north\n", "day,shop\n2024-03-01,south\n"
    for moment, saved_as_north in (("with the mistake", south), ("with the fix", north), ("after the fix", north)):
        site.put("north.csv", saved_as_north)
        if moment == right_file_comes:
            site.put("south.csv", south)
        site.cli("run")
        if moment == "with the fix" and right_file_comes != "after the fix":
            assert len(site.rows("sales")) == 2
    assert sorted(site.rows("sales")) == [("2024-03-01", "north"), ("2024-03-01", "south")]


def test_retracting_the_run_of_a_wrong_copy_drops_the_first_day_that_its_correction_left_out(site):
    site.configure("datasets: {sales: {source: {files: a.csv}, event_time: day, key: [id]}}")
    site.put("a.csv", "id,day\n1,2025-01-01\n2,2025-01-02\n")
    site.cli("run")
    (wrong,) = site.runs()
    site.put("a.csv", "id,day\n2,2025-01-02\n")
    assert "1 row read" in site.cli("run").out
    assert len(site.rows("sales")) == 2
    assert wrong["id"][:8] in site.cli("why", "sales").out
    site.cli("retract", "sales", wrong["id"])
    assert site.rows("sales") == [("2", "2025-01-02")]


@pytest.mark.parametrize("mend", ["correct", "retract", "declare"])
def test_a_word_that_made_numbers_text_needs_attention_while_a_report_reads_them(site, mend):
    least = {"reports": {"least": {"sql": "SELECT min(amount) AS least FROM sales"}}}
    open_shop(site)
    load(site, "a", "1,2024-01-05,9", "2,2024-01-05,10")
    load(site, "b", "3,2024-01-06,pending")
    site.cli("status", "--check")
    open_shop(site, least)
    load(site, "c", "4,2024-01-07,11")
    site.cli("backfill", "sales")
    assert 'in/b.csv turned "amount" from numbers into text' in site.cli("status", "--check", status=1).out
    if mend == "correct":
        export(site, "b", "3,2024-01-06,12")
    elif mend == "retract":
        site.cli("retract", "sales", "in/b.csv")
    else:
        open_shop(site, least, columns={"amount": "text"})
    site.cli("run")
    site.cli("status", "--check")
    assert site.rows("least") == [("10" if mend == "declare" else "9",)]


@pytest.mark.parametrize("code", ["A17", "007"])
def test_codes_whose_first_file_had_only_digits_need_no_attention(site, code):
    open_shop(site, {"reports": {"each": {"sql": "SELECT amount, count(*) FROM sales GROUP BY 1"}}})
    load(site, "a", "1,2024-01-05,1001")
    load(site, "b", f"2,2024-01-06,{code}", "3,2024-01-06,POST")
    site.cli("status", "--check")


@pytest.mark.parametrize(("cell", "is_told"), [("pending", True), ("A17", False), ("NA", False)])
def test_a_word_among_the_numbers_of_the_first_file_is_told(site, cell, is_told):
    open_shop(site)
    said = load(site, "a", "1,2024-01-05,9", "2,2024-01-05,10", f"3,2024-01-05,{cell}").err
    assert ("a few words among its numbers make it text" in " ".join(said.split())) == is_told
