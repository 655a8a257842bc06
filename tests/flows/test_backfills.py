"""Held rows, and backfills of a range, of a dataset and of changed logic."""

import pytest

from tests.support.api_server import Answer, ApiServer
from tests.support.shop import TOTALS, amounts, export, load, open_shop, state, stored_objects

pytestmark = pytest.mark.both_runners

WITH_METRIC = TOTALS | {
    "reports": {"totals": {"from": "days", "series": {"time": "day", "code": "takings", "value": "total"}}},
    "metrics": {"half": "takings / 2"},
}


def halves(site):
    return {day: float(value) for day, _, value in site.rows("half")}


def test_a_late_row_inside_the_window_is_applied_and_one_outside_waits_for_its_backfill(any_store):
    site = any_store
    open_shop(site, WITH_METRIC, key=["id"], reprocess_window="7d")
    load(site, "a", "1,2024-03-20,10")
    answer = load(site, "late", "2,2024-03-13,20", "3,2024-03-12,30", "4,2024-01-31,40")
    assert "2 held" in answer.out and "tradex backfill sales" in answer.err
    assert halves(site) == {"2024-03-13": 10, "2024-03-20": 5}
    assert (state(site)["held_rows"], amounts(site, "--held")) == (2, [(3, 30), (4, 40)])

    site.project().backfill("sales", start="2024-01-01", end="2024-01-31")
    assert halves(site) == {"2024-01-31": 20, "2024-03-13": 10, "2024-03-20": 5}
    assert amounts(site, "--held") == [(3, 30)]
    site.cli("backfill", "sales")
    assert (state(site)["held_rows"], len(halves(site))) == (0, 4)

    before = stored_objects(site, "datasets/sales/versions/", "reports/", "metrics/"), state(site)["watermark"]
    site.cli("backfill", "sales")
    assert (
        stored_objects(site, "datasets/sales/versions/", "reports/", "metrics/"),
        state(site)["watermark"],
    ) == before


@pytest.mark.parametrize("key", [["id"], None], ids=["keyed", "keyless"])
def test_a_correction_outside_the_window_changes_nothing_until_a_backfill(site, key):
    open_shop(site, key=key, reprocess_window="7d")
    load(site, "a", "1,2024-01-05,10", "2,2024-01-05,20", "3,2024-03-20,30")
    assert "would replace 2 rows" in load(site, "a", "1,2024-01-05,11", "3,2024-03-20,31").err
    load(site, "a", "1,2024-01-05,11", "3,2024-03-20,31", "4,2024-03-21,40")
    assert (amounts(site), amounts(site, "--held")) == ([(1, 10), (2, 20), (3, 31), (4, 40)], [(1, 11)])
    site.cli("backfill", "sales")
    assert amounts(site) == [(1, 11), (3, 31), (4, 40)]


@pytest.mark.parametrize("mode", ["replace_file", "snapshot"])
def test_a_deletion_outside_the_window_needs_attention_until_its_backfill(site, mode):
    open_shop(site, load=mode, reprocess_window="7d")
    load(site, "a", "1,2024-01-05,10", "2,2024-01-06,20", "3,2024-03-20,30")
    load(site, "a", "1,2024-01-05,11", "2,2024-01-06,20", "3,2024-03-20,30")
    site.cli("status", "--check")
    load(site, "a", "1,2024-01-05,11", "3,2024-03-20,30")
    assert "would delete 1 row" in site.cli("status", "--check", status=1).out
    site.cli("backfill", "sales", "--from", "2024-01-01", "--to", "2024-01-31")
    site.cli("status", "--check")
    assert amounts(site) == [(1, 11), (3, 30)]


def test_rows_stay_held_when_the_window_is_removed_until_a_backfill(site):
    open_shop(site, reprocess_window="7d")
    load(site, "a", "1,2024-03-20,10")
    load(site, "b", "2,2024-01-05,20")
    open_shop(site)
    load(site, "c", "3,2024-01-05,30")
    assert amounts(site) == [(1, 10), (3, 30)]
    site.cli("backfill", "sales")
    assert amounts(site) == [(1, 10), (2, 20), (3, 30)]


def test_changed_logic_is_replayed_from_bronze_into_a_new_version_with_the_files_gone(site):
    open_shop(site, TOTALS, read={"dayfirst": False})
    load(site, "a", "1,02/01/2024,10", "2,03/01/2024,20")
    (site.folder / "in/a.csv").unlink()
    earlier = stored_objects(site, "bronze/", "datasets/sales/versions/")
    open_shop(site, TOTALS, read={"dayfirst": True})
    assert "every run was replayed" in site.cli("run").err
    assert site.rows("totals") == [("2024-01-02", "10"), ("2024-01-03", "20")]
    assert earlier.items() < stored_objects(site).items()


def test_a_report_can_be_backfilled_alone_and_a_wrong_call_is_refused(site):
    open_shop(site, TOTALS)
    load(site, "a", "1,2024-01-05,10", "2,2024-02-05,20")
    version = state(site)["version"]
    assert "1 report redone" in site.cli("backfill", "totals", "--from", "2024-02-01").out
    assert (site.rows("totals"), state(site)["version"]) == ([("2024-01-05", "10"), ("2024-02-05", "20")], version)
    assert "no cursor" in site.cli("backfill", "totals", "--reset-cursor", status=2).err
    assert "2024-02-01" in site.cli("backfill", "sales", "--from", "2024-02-01", "--to", "2024-01-01", status=2).err


def test_only_reset_cursor_moves_a_watermark_back(site):
    open_shop(site)
    export(site, "a", "1,2024-01-05,10")
    load(site, "slip", "2,2024-11-05,20")
    site.cli("retract", "sales", "slip.csv")
    site.cli("backfill", "sales")
    assert state(site)["watermark"] == "2024-11-05T00:00:00Z"
    site.cli("backfill", "sales", "--reset-cursor")
    assert state(site)["watermark"] == "2024-01-05T00:00:00Z"


def test_a_range_is_fetched_again_whole_or_not_at_all_and_moves_no_cursor_unless_told(site):
    records = [{"id": day, "at": f"2024-01-0{day}", "amount": day} for day in range(1, 7)]
    broken_page = None

    def answer(request):
        page = int(request.query["page"])
        wanted = [record for record in records if request.query["since"] <= record["at"] <= request.query["until"]]
        return Answer("down", 500) if page == broken_page else {"items": wanted[2 * page - 2 : 2 * page]}

    with ApiServer() as server:
        http = {
            "url": server.route("/sales", answer),
            "params": {"since": "{cursor}", "until": "{end}"},
            "records": "items",
            "cursor": {"type": "date", "field": "at", "start": "2024-01-01"},
            "paginate": {"type": "page_number", "param": "page"},
            "retries": 0,
        }
        open_shop(site, TOTALS, source={"http": http}, key=["id"], revisions="latest", reprocess_window="1d")
        site.cli("run")
        loaded, earlier = amounts(site), stored_objects(site, "bronze/")
        for record in records:
            record["amount"] *= 10
        backfill = ("backfill", "sales", "--from", "2024-01-02", "--to", "2024-01-04")

        broken_page = 2
        assert "500" in site.cli(*backfill, status=1).err
        assert amounts(site) == loaded
        broken_page = None
        site.cli(*backfill)
        assert [total for _, total in site.rows("totals")] == ["1", "20", "30", "40", "5", "6"]
        assert state(site)["cursor"] == "2024-01-06"
        assert earlier.items() < stored_objects(site).items()

        version = state(site)["version"]
        site.cli(*backfill)
        assert state(site)["version"] == version
        site.cli(*backfill, "--reset-cursor")
        assert state(site)["cursor"] == "2024-01-04"
        site.cli("run")
        assert state(site)["cursor"] == "2024-01-06"
        assert amounts(site)[4:] == [(5, 50), (6, 60)]
