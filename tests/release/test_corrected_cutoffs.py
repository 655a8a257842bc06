"""Results that the release cut wrongly are redone, and no others.

The archives beside the main one are projects after one `tradex run` of the release, packed by `archive.pack`.
"""

from tests.release import archive


def test_only_what_was_wrong_is_redone_and_the_run_says_why(site):
    archive.unpack(site.folder, archive.RECORDED / "ragged.tar.xz")
    assert (site.rows("owed"), site.rows("coal_quarters")[-1][2]) == ([("730",)], "10")
    assert site.status()["reports"]["owed_direct"]["hold"]["input"] == "repaid"
    earlier = {run["id"] for run in site.runs()}

    said = site.cli("run").err
    assert "owed: its rows have changed, since an earlier TradeX read all_loans past its cutoff" in said
    assert "coal_quarters: its rows have changed, since an earlier TradeX took COAL to be complete" in said
    redone = {run["name"] for run in site.runs() if run["id"] not in earlier and run["kind"] != "ingest"}
    assert redone == {"owed", "coal_quarters", "coal_tonnes", "tonnes_quarters"}
    assert site.rows("owed") == site.rows("owed_direct") == [("30",)]
    assert [row[2] for row in site.rows("coal_quarters", "tonnes_quarters")] == ["15", "15000"]
    assert site.status()["metrics"]["tonnes_quarters"]["hold"]["series"] == "COAL"
    assert "nothing redone" in site.cli("run").out


def test_a_day_that_only_the_table_with_dates_had_is_taken_back(site):
    archive.unpack(site.folder, archive.RECORDED / "dated.tar.xz")
    assert site.rows("profit") == [("2025-03-01", "6"), ("2025-03-02", "-4")]
    assert "since an earlier TradeX took its last day from only some inputs" in site.cli("run").err
    assert site.rows("profit") == [("2025-03-01", "6")]
    assert "nothing redone" in site.cli("run").out


def test_a_month_that_a_report_had_only_in_part_is_taken_back(site):
    archive.unpack(site.folder, archive.RECORDED / "totals.tar.xz")
    assert [row[2] for row in site.rows("net")] == ["0", "0", "13"]
    assert "net" in site.cli("verify", "--deep", status=1).out
    earlier = {run["id"] for run in site.runs()}

    said = site.cli("run").err
    assert "net: its rows have changed, since an earlier TradeX took a report's last period to be whole" in said
    assert "beside_b: its rows have changed, since an earlier TradeX read sales past its cutoff" in said
    redone = {run["name"] for run in site.runs() if run["id"] not in earlier and run["kind"] != "ingest"}
    assert redone == {"net", "quarters", "beside_b"}
    assert [len(site.rows(name)) for name in ("net", "quarters", "beside_b", "beside_a", "sales")] == [2, 0, 2, 3, 3]
    assert "nothing redone" in site.cli("run").out


def test_series_from_after_2037_are_dated_again_and_meet_their_next_delivery(site):
    archive.unpack(site.folder, archive.RECORDED / "forecast.tar.xz")
    site.put("data/b.csv", "date,POP\n2040-07-01,31\n")
    assert "summer time" in (said := site.cli("run")).out + said.err
    assert site.rows("people") == [("2024-07-01", "POP", "27"), ("2040-07-01", "POP", "31")]
    assert "nothing redone" in site.cli("run").out
