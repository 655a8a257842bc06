"""Files that come again with no `load` set: rolled on, repeated, stale, or without a group that they held."""

import os
import random
import re
import shutil
from contextlib import contextmanager
from unittest.mock import Mock

import pytest

from tests.support.shop import amounts, export, load, open_shop, state
from tradex.clock import EARLIEST
from tradex.silver import commit
from tradex.silver.tables import builder
from tradex.silver.tables.rules.correction import Correction
from tradex.silver.tables.rules.latest import Latest
from tradex.silver.write import Write


def ids(site):
    """Those that are stored, on which a replay must agree."""
    stored = amounts(site)
    site.cli("backfill", "sales")
    assert amounts(site) == stored
    return [number for number, _ in stored]


def test_an_export_that_rolls_on_keeps_the_morning_also_when_it_then_grows_or_is_corrected(site):
    open_shop(site)
    load(site, "a", "1,2024-01-04 13:00,1", "2,2024-01-05 09:00,1")
    said = load(site, "a", "3,2024-01-05 13:00,1", "4,2024-01-05 14:00,1").err
    assert "2 stayed. If it rolls on, say so with load: append" in said
    load(site, "a", "3,2024-01-05 13:00,1", "4,2024-01-05 14:00,1", "5,2024-01-06 09:00,1")
    load(site, "a", "4,2024-01-05 14:00,1", "5,2024-01-06 09:00,1")
    assert ids(site) == [1, 2, 4, 5]


@pytest.mark.parametrize(("key", "kept"), [(["id"], [1, 2]), (None, [2])])
def test_within_one_day_only_a_key_shows_that_an_export_has_rolled_on(site, key, kept):
    open_shop(site, key=key)
    load(site, "a", "1,2024-01-05 09:00,1")
    load(site, "a", "2,2024-01-05 10:00,1")
    assert ids(site) == kept


@contextmanager
def as_the_release(monkeypatch):
    def uncorrected(replay, draft, staged, before):
        return Mock(changes=list, in_turn=lambda: enumerate(staged))

    with monkeypatch.context() as release:
        new_run = Write.new_run
        release.setattr(Write, "new_run", lambda *arguments: new_run(*arguments).replace(format_version=1))
        release.setattr(Correction, "_start", lambda *arguments: EARLIEST)
        release.setattr(Latest, "wins", lambda *arguments: True)
        release.setattr(builder, "Corrections", uncorrected)
        yield


@pytest.fixture
def lost_a_row(site, monkeypatch):
    open_shop(site)
    with as_the_release(monkeypatch):
        load(site, "a", "1,2024-01-04 13:00,1", "2,2024-01-05 09:00,1")
        load(site, "a", "3,2024-01-05 13:00,1")
    assert amounts(site) == [(1, 1), (3, 1)]


def test_an_erasure_after_an_upgrade_says_which_rows_are_back(site, lost_a_row):
    assert "Back after the upgrade: 1 row" in site.cli("erase", "sales", "--column", "id", "--value", 1, "--yes").err
    assert ids(site) == [2, 3]


def test_a_rebuild_after_an_upgrade_says_that_rows_may_differ(site, lost_a_row):
    site.store.clear("datasets/")
    assert "sales: what was loaded before the upgrade" in site.cli("rebuild").err
    assert ids(site) == [1, 2, 3]


def test_the_first_replay_after_an_upgrade_says_that_older_states_no_longer_win(site, monkeypatch):
    open_shop(site, key=["id"], revisions="latest", newest_by="at")
    with as_the_release(monkeypatch):
        load(site, "a", "1,2024-01-05 13:00,2")
        load(site, "b", "1,2024-01-04 13:00,1")
    assert amounts(site) == [(1, 1)]
    assert "1 older state" in site.cli("backfill", "sales").err
    assert amounts(site) == [(1, 2)]


def test_the_first_replay_after_an_upgrade_says_which_rows_are_back(site, lost_a_row):
    assert "tradex backfill sales" in site.cli("verify", "--deep", status=1).out
    assert "Back after the upgrade: 1 row" in site.cli("backfill", "sales").err
    assert "upgrade" not in site.cli("backfill", "sales").err
    assert ids(site) == [1, 2, 3]


def test_a_correction_is_compared_with_the_last_copy_that_was_not_retracted(site):
    open_shop(site)
    load(site, "a", "1,2024-01-05 09:00,1", "2,2024-01-05 10:00,1")
    load(site, "a", "7,2023-01-05 09:00,1")
    site.cli("retract", "sales", site.runs()[0]["id"])
    load(site, "a", "2,2024-01-05 10:00,1")
    assert ids(site) == [2]


NEWEST_WINS = [{"key": ["id"], "revisions": "latest"}, {"replace_by": ["id"]}]


@pytest.mark.parametrize("keys", NEWEST_WINS)
@pytest.mark.parametrize("seed", range(2))
def test_values_that_go_back_and_forth_end_at_the_last_file_of_each_shop(site, keys, seed):
    open_shop(site, **keys)
    rng, newest = random.Random(seed), {}
    for number in range(7, 15):
        shop = rng.choice([1, 2])
        newest[shop] = rng.choice([5, 6])
        export(site, f"shop{shop}_{number}", f"{shop},2024-01-05,{newest[shop]}")
        if rng.random() < 0.6 or number == 14:
            site.cli("run")
            assert amounts(site) == sorted(newest.items())
    ids(site)


def test_the_same_bytes_stay_skipped_if_they_sort_earlier_were_moved_change_nothing_or_were_retracted(site):
    open_shop(site, source={"files": "**/*.csv"}, key=["id"], revisions="latest")
    first = export(site, "b", "1,2024-01-05,10")
    export(site, "c", "2,2024-01-05,20")
    load(site, "f", "1,2024-01-05,7")
    version = state(site)["version"]
    assert "skipped" in load(site, "e", "1,2024-01-05,10").err
    assert "skipped" in load(site, "g", "2,2024-01-05,20").err
    site.put("old/b.csv", first.read_bytes())
    assert "skipped" in site.cli("run").err
    assert (state(site)["version"], site.cli("run").out.startswith("Nothing new")) == (version, True)
    site.cli("retract", "sales", "in/b.csv")
    assert "skipped" in load(site, "h", "1,2024-01-05,10").err
    assert amounts(site) == [(1, 7), (2, 20)]


def test_a_series_that_goes_back_to_an_earlier_value_has_it_again(site):
    site.configure("datasets:\n  rates: {kind: series, source: {files: '*.csv'}, revisions: latest}")
    for number, value in enumerate((3, 4, 3)):
        site.put(f"{number}.csv", f"date,RATE\n2024-01-05,{value}\n")
        site.cli("run")
    assert site.project().read_arrow("RATE")["value"].to_pylist() == [3]


def test_a_stale_copy_is_skipped_until_it_is_saved_again(site):
    open_shop(site, key=["id"])
    load(site, "a", "1,2024-01-05,999")
    load(site, "a", "1,2024-01-05,10")
    stale = export(site, "a", "1,2024-01-05,999")
    os.utime(stale, (1_000_000_000, 1_000_000_000))
    assert "Warning: sales: in/a.csv is an earlier copy" in site.cli("run").err
    assert amounts(site) == [(1, 10)]
    load(site, "a", "1,2024-01-05,999")
    assert amounts(site) == [(1, 999)]


def test_files_of_one_run_apply_with_numbers_as_numbers(site):
    open_shop(site, key=["id"], revisions="latest")
    for number in (100, 9, 10):
        export(site, f"v{number}", f"1,2024-01-05,{number}")
    site.cli("run")
    assert amounts(site) == [(1, 100)]


def test_replaced_rows_come_back_one_file_at_a_time_as_each_lets_go_of_their_day(site):
    open_shop(site, replace_by=["date(at)"])
    load(site, "a", "1,2024-01-05 09:00,1", "2,2024-01-05 10:00,1")
    load(site, "b", "3,2024-01-05 23:00,1", "4,2024-01-06 09:00,1")
    load(site, "c", "5,2024-01-05 22:00,1", "6,2024-01-07 09:00,1")
    load(site, "c", "6,2024-01-07 09:00,1")
    assert ids(site) == [3, 4, 6]
    load(site, "b", "4,2024-01-06 09:00,1")
    assert ids(site) == [1, 2, 4, 6]


def test_a_rolling_export_keeps_the_days_in_which_it_replaced_nobody(site):
    open_shop(site, replace_by=["date(at)"])
    load(site, "a", "1,2024-01-05,1", "2,2024-01-06,1")
    load(site, "a", "2,2024-01-06,1", "3,2024-01-07,1")
    assert ids(site) == [1, 2, 3]


@pytest.mark.parametrize(
    "keys",
    [
        "load: upsert, key: day",
        "event_time: day, replace_by: day",
        "kind: series, revisions: latest",
        "event_time: day",
    ],
)
def test_a_file_that_is_corrected_to_the_bytes_of_an_earlier_one_applies_or_says_why_not(site, keys):
    site.configure(f"datasets: {{prices: {{source: {{files: '*.csv'}}, {keys}}}}}")
    for name, price in (("1.csv", 10), ("2.csv", 12), ("2.csv", 10)):
        site.put(name, f"day,price\n2024-01-01,{price}\n")
        said = site.cli("run").err
    is_skipped = keys == "event_time: day"
    assert [row[-1] for row in site.rows("prices")] == (["10", "12"] if is_skipped else ["10"])
    assert ("The rows of its earlier copy stay" in said) == is_skipped
    assert "nothing redone" in site.cli("run").out


@pytest.mark.parametrize("event_time", ["sold", None])
def test_the_reprocess_window_holds_no_row_by_the_times_of_another_column(site, event_time):
    header = "id,at,sold,amount"
    open_shop(site, reprocess_window="5d")
    load(site, "a", "1,2024-03-01,2024-01-01,1", header=header)
    load(site, "b", "2,2024-03-02,2024-01-02,1", header=header)
    open_shop(site, event_time=event_time, reprocess_window=event_time and "5d")
    load(site, "c", "3,2024-03-03,2024-01-03,1", header=header)
    assert amounts(site) == [(1, 1), (2, 1), (3, 1)]


@pytest.mark.parametrize(("old", "new"), [("at", "sold"), ("When", "at")])
def test_held_rows_stay_held_when_their_time_is_only_renamed(site, old, new):
    open_shop(site, reprocess_window="5d")
    load(site, "a", "1,2024-03-01,1")
    load(site, "b", "2,2024-01-01,1")
    open_shop(site, reprocess_window="5d", rename={old: new}, event_time=new)
    load(site, "c", "3,2024-01-02,1")
    assert amounts(site) == [(1, 1)]


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ({"key": ["id"]}, r"in/b.csv: 1 stored value arrived revised.* add a column to key"),
        ({"checks": ["amount < 5"], "bad_rows": "quarantine"}, "1 earlier row quarantined"),
    ],
)
def test_an_edit_that_sets_earlier_rows_aside_says_so_once(site, edit, said):
    open_shop(site)
    load(site, "a", "1,2024-01-01,1")
    load(site, "b", "1,2024-01-02,5")
    open_shop(site, **edit)
    assert re.search(f"Warning: .*{said}", site.cli("run").err)
    open_shop(site, **edit, derive={"twice": "amount * 2"})
    assert "Warning" not in site.cli("run").err


@pytest.mark.parametrize("source", [{"files": "in/a*.csv"}, None])
def test_an_edit_of_the_source_tells_once_of_the_files_whose_rows_stay(site, source):
    open_shop(site)
    export(site, "a", "1,2024-01-01,1")
    load(site, "trial", "2,2024-01-02,1000")
    open_shop(site, source=source)
    assert re.search(r"no longer matches (in/a.csv, )?in/trial.csv, .* still count", site.cli("run").err)
    assert "Warning" not in site.cli("run").err


def test_a_variable_that_leads_elsewhere_tells_once_of_the_files_whose_rows_stay(site, monkeypatch):
    open_shop(site, source={"files": "${SALES}/*.csv"})
    export(site, "a", "1,2024-01-01,1")
    export(site, "trial", "2,2024-01-02,1000")
    monkeypatch.setenv("SALES", "in")
    assert "Warning" not in site.cli("run").err
    site.put("live/a.csv", (site.folder / "in/a.csv").read_bytes())
    monkeypatch.setenv("SALES", "live")
    assert "no longer matches in/trial.csv, and" in site.cli("run").err
    site.put("live/b.csv", "id,at,amount\n3,2024-01-03,7\n")
    assert "no longer matches" not in site.cli("run").err
    site.cli("retract", "sales", "in/trial.csv")
    for day in (4, 5):
        site.put(f"day_{day}/a.csv", f"id,at,amount\n{day},2024-01-0{day},7\n")
        monkeypatch.setenv("SALES", f"day_{day}")
        assert ("no longer matches in/a.csv, live/b.csv, and" in site.cli("run").err) == (day == 4)


def test_a_rebuild_after_an_edit_of_the_source_leaves_that_warning_to_the_run(site):
    open_shop(site)
    load(site, "a", "1,2024-01-01,10")
    load(site, "b", "2,2024-01-02,5")
    (site.folder / "in").rename(site.folder / "new")
    site.put("new/a.csv", (site.folder / "new/a.csv").read_text().replace(",10", ",11"))
    open_shop(site, source={"files": "new/*.csv"})
    shutil.rmtree(site.folder / ".tradex/store/datasets/sales/projections")
    site.cli("rebuild")
    assert "no longer matches in/a.csv, and" in site.cli("run").err


def test_loads_that_an_edit_made_unreadable_can_be_retracted_as_the_error_says(site):
    open_shop(site)
    load(site, "a", "1,2024-01-01,10")
    load(site, "b", "2,2024-01-02,5")
    site.put("new/c.csv", "id,sold,amount\n3,2024-01-03,7\n")
    edit = {"source": {"files": "new/*.csv"}, "event_time": "sold"}
    open_shop(site, **edit)
    assert "undo it until all are retracted" in site.cli("retract", "sales", "in/a.csv", status=2).err
    open_shop(site)
    for name in "ab":
        site.cli("retract", "sales", f"in/{name}.csv")
    open_shop(site, **edit)
    site.cli("run")
    assert amounts(site) == [(3, 7)]


@pytest.mark.parametrize("pattern", ["./new/*.csv", "new", "FOLDER/new/*.csv"])
def test_a_source_that_follows_its_files_to_another_folder_is_quiet(site, pattern):
    open_shop(site)
    load(site, "a", "1,2024-01-01,1")
    (site.folder / "in").rename(site.folder / "new")
    open_shop(site, source={"files": pattern.replace("FOLDER", str(site.folder))})
    assert "Warning" not in site.cli("run").err
    assert amounts(site) == [(1, 1)]


@pytest.mark.parametrize("edit", [{"revisions": "latest"}, {"load": "upsert"}])
@pytest.mark.parametrize("prices", [(10, 7, 10), (10, 7, 10, 8)])
def test_a_value_that_went_back_counts_once_the_newest_wins(site, edit, prices):
    open_shop(site, key=["id"])
    for number, price in enumerate(prices):
        export(site, f"p{number}", f"1,2024-01-01,{price}")
    site.cli("run")
    open_shop(site, key=["id"], **edit)
    load(site, "p9", "2,2024-01-02,1")
    assert amounts(site) == [(1, prices[-1]), (2, 1)]


def skip_then_edit(site, loaded, coming=()):
    """Each file is its name, and the amounts of the ids 1 and up. The newest wins once the `loaded` have run."""
    for files, edit in ((loaded, {}), (coming, {"revisions": "latest"})):
        if edit:
            site.cli("run")
        open_shop(site, key=["id"], **edit)
        for name, *values in files:
            export(site, name, *(f"{n},2024-01-01,{value}" for n, value in enumerate(values, 1) if value))


@pytest.mark.parametrize(
    ("loaded", "coming", "amount"),
    [
        ([("2024-01", 10), ("2024-02", 7), ("Copy of 2024-01", 10)], [], 7),
        ([("p1", 10), ("p2", 7), ("p3", 10), ("p4", 7)], [], 7),
        ([("p1", 10), ("p2", 7), ("p3", 10), ("p4", 8)], [("p5", 10)], 10),
        ([*((f"p{n}", n % 4 + 1) for n in range(12)), ("p12", 99)], [], 99),
    ],
    ids=["a backup", "back twice", "back with the edit", "often back, then new"],
)
def test_no_skipped_copy_overrules_the_newest_file(site, monkeypatch, loaded, coming, amount):
    skip_then_edit(site, loaded, coming)
    monkeypatch.setattr(commit, "build", replays := Mock(wraps=commit.build))
    assert "Warning" not in site.cli("run").err
    assert amounts(site) == [(1, amount)] and replays.call_count == 1


def test_a_skipped_copy_before_a_loaded_file_is_named_and_undoes_none_of_it(site):
    skip_then_edit(site, [("p1", 10, 5), ("p2", 7, 6), ("p3", 10, 5), ("p4", 7, 5)])
    assert "in/p3.csv: still skipped" in site.cli("run").err
    assert amounts(site) == [(1, 7), (2, 5)]


def test_plan_counts_the_skipped_copy_that_an_edit_loads(site):
    skip_then_edit(site, [("p1", 10), ("p2", 7), ("p3", 10)])
    assert "sales would stay the same" in site.cli("plan").out


@pytest.mark.parametrize("keys", [*NEWEST_WINS, {"key": ["id"], "load": "upsert"}])
def test_a_copy_that_overrules_a_file_of_another_naming_says_so_and_can_be_retracted(site, keys):
    open_shop(site, **keys)
    for month, amount in ((1, 10), (2, 7), (3, 10), (4, 8)):
        assert "Warning" not in load(site, f"2024-0{month}", f"1,2024-01-05,{amount}").err
    said = load(site, "Copy of 2024-01", "1,2024-01-05,10").err
    assert re.search(r"Warning: .* put back values that in/2024-04.csv .* retract sales 'in/Copy of 2024-01.csv'", said)
    site.cli("retract", "sales", "in/Copy of 2024-01.csv")
    assert amounts(site) == [(1, 8)]


@pytest.mark.parametrize("keys", NEWEST_WINS)
def test_copies_that_leave_the_values_as_they_were_are_quiet(site, keys):
    open_shop(site, **keys)
    files = {"1": "1,2024-01-05,10", "2": "1,2024-01-05,7", "3": "2,2024-01-05,1", "4": "3,2024-01-05,1"}
    for prefix in ("", "done_"):
        for name, line in files.items():
            export(site, prefix + name, line)
        assert "Warning" not in site.cli("run").err
    assert "Warning" not in load(site, "spare", files["3"]).err
    assert amounts(site) == [(1, 7), (2, 1), (3, 1)]


def test_an_old_copy_beside_its_correction_says_that_it_overrules_it(site):
    open_shop(site, key=["id"], revisions="latest")
    load(site, "sales", "1,2024-01-05,10")
    export(site, "sales_old", "1,2024-01-05,10")
    assert "put back values that in/sales.csv" in load(site, "sales", "1,2024-01-05,7").err


def test_a_copy_of_a_series_file_says_that_it_overrules_a_later_one(site):
    site.configure("datasets:\n  rates: {kind: series, source: {files: '*.csv'}, revisions: latest}")
    for name, value in (("1", 3), ("2", 4), ("3", 3), ("4", 5), ("Copy of 1", 3)):
        site.put(f"{name}.csv", f"date,RATE\n2024-01-05,{value}\n")
        assert ("put back values that 4.csv" in site.cli("run").err) == (name == "Copy of 1")


def test_a_skipped_copy_is_a_warning_while_rows_stand_that_it_may_have_changed(site):
    skip_then_edit(site, [("p1", 10), ("p2", 7), ("p3", 10), ("p4", None, 5)])
    assert re.search("Warning: .*in/p3.csv: still skipped.* in/p2.csv", site.cli("run").err)


def test_a_changed_file_that_takes_a_group_back_from_a_later_one_says_so(site):
    open_shop(site, replace_by=["date(at)"])
    load(site, "sales", "1,2024-01-05,10")
    load(site, "sales_fixes", "1,2024-01-05,7")
    said = load(site, "sales", "1,2024-01-05,10", "2,2024-01-06,1").err
    assert re.search("Warning: .* took the place of 1 row of in/sales_fixes.csv", said)
    assert "Warning" not in load(site, "sales", "2,2024-01-06,1").err
    assert amounts(site) == [(1, 7), (2, 1)]


def test_a_file_that_takes_over_each_day_from_another_is_quiet(site):
    open_shop(site, replace_by=["date(at)"])
    for day in (5, 6, 7):
        export(site, "month", *(f"{n},2024-01-0{n},2" for n in range(4, day)))
        assert "Warning" not in load(site, "today", f"{day},2024-01-0{day},1").err
    assert amounts(site) == [(4, 2), (5, 2), (6, 2), (7, 1)]


@pytest.mark.parametrize("mode", [None, "replace_file", "snapshot"])
def test_a_stale_copy_with_a_new_date_says_that_it_undoes_the_correction(site, mode):
    open_shop(site, load=mode)
    for amount in (5, 999, 10):
        assert "Warning" not in load(site, "a", f"1,2024-01-05,{amount}").err
    said = load(site, "a", "1,2024-01-05,999").err
    # A snapshot is a state, and may well go back.
    assert ("in/a.csv has the bytes that it had before its last change" in said) == (mode != "snapshot")


def test_a_file_of_new_records_that_is_empty_again_undoes_nothing(site):
    site.configure("datasets: {sales: {source: {files: new.json}, event_time: day}}")
    for records in ("[]", '[{"id": 1, "day": "2024-01-05"}]', "[]"):
        site.put("new.json", records)
        assert "Warning" not in site.cli("run").err
    assert site.rows("sales") == [("1", "2024-01-05")]


def test_a_stale_copy_that_only_takes_a_row_away_says_so(site):
    open_shop(site)
    lines = ["1,2024-01-05,1", "2,2024-01-05,2", "3,2024-01-05,3"]
    load(site, "a", *lines[::2])
    load(site, "a", *lines)
    assert "has the bytes that it had before" in load(site, "a", *lines[::2]).err


@pytest.mark.parametrize("key", ["id", None])
def test_a_file_goes_back_to_its_own_bytes_though_a_backup_had_them(site, key):
    open_shop(site, key=key)
    export(site, "backup", "1,2024-01-05,10")
    load(site, "a", "1,2024-01-05,10")
    load(site, "a", "1,2024-01-05,7")
    if not key:
        site.cli("retract", "sales", "in/backup.csv")
    load(site, "a", "1,2024-01-05,10")
    assert amounts(site) == [(1, 10)]


@pytest.mark.parametrize(
    ("before", "edit", "shown"),
    [
        ("kind: series", "vintage: filename", [("GDP", "10")]),
        ("kind: series", "load: snapshot", [("GDP", "10")]),
        (
            "kind: series",
            "prefix: '{stem}.'",
            [("g_2024-05-01.GDP", "10"), ("g_2024-06-01.GDP", "12"), ("g_2024-07-01.GDP", "10")],
        ),
        ("event_time: date", "replace_by: [date]", [("10",)]),
    ],
)
def test_an_edit_that_gives_a_skipped_copy_a_meaning_loads_it(site, before, edit, shown):
    for month, value in [(5, 10), (6, 12), (7, 10)]:
        site.put(f"g_2024-0{month}-01.csv", f"date,GDP\n2024-04-01,{value}\n")
    for keys in (before, f"{before}, {edit}"):
        site.configure(f"datasets: {{growth: {{source: {{files: '*.csv'}}, {keys}}}}}")
        site.cli("run")
    assert sorted(row[1:] for row in site.rows("growth")) == shown
    site.cli("verify", "--deep")


def test_an_edit_that_takes_earlier_rows_away_says_so(site):
    open_shop(site)
    for day in (1, 2, 3):
        load(site, "today", f"{day},2024-01-0{day},10")
    open_shop(site, load="replace_file")
    assert "it had 3, and has 1" in site.cli("run").err
    open_shop(site)
    assert "Warning" not in site.cli("run").err and len(site.rows("sales")) == 3
