"""Series of one dataset that end at different times, and results with no rows."""

import pandas as pd
import pytest

from tests.support.sites import FakeClock
from tradex.queries.status import project_status


def load(site, metrics, keys="", **series):
    """Each series has the value 1 at each of its times."""
    lines = "".join(f"  {name}: {formula}\n" for name, formula in metrics.items())
    site.configure(f"datasets:\n  all: {{kind: series, source: {{files: all.csv}}, {keys}}}\nmetrics:\n{lines}")
    frame = pd.DataFrame({code: pd.Series(1, pd.DatetimeIndex(times)) for code, times in series.items()})
    site.put("all.csv", frame.to_csv(index_label="date"))
    return site.cli("run")


def dates(first, last, every):
    return pd.date_range(first, last, freq=every)


WORKING = dates("2024-01-02", "2024-09-30", "B").drop(["2024-03-29"])


@pytest.mark.parametrize(
    ("own", "others", "period", "last_period"),
    [
        (dates("2023-01-01", "2023-08-01", "MS"), dates("2023-01-01", "2023-09-01", "MS"), "quarter", "2023-04-01"),
        (dates("2023-01-01", "2023-09-01", "MS"), dates("2023-01-01", "2023-11-01", "MS"), "quarter", "2023-07-01"),
        (dates("2023-01-31", "2023-08-31", "ME"), dates("2023-01-31", "2023-12-31", "ME"), "quarter", "2023-04-01"),
        (dates("2022-01-01", "2023-10-01", "QS"), dates("2022-01-01", "2024-02-01", "MS"), "year", "2023-01-01"),
        (dates("2022-01-01", "2023-07-01", "QS"), dates("2022-01-01", "2024-02-01", "MS"), "year", "2022-01-01"),
        (dates("2024-01-01", "2024-05-01", "MS"), WORKING, "quarter", "2024-01-01"),
        (dates("2024-01-05", "2024-04-26", "W-FRI"), WORKING, "month", "2024-04-01"),
        (dates("2024-01-05", "2024-05-24", "W-FRI"), WORKING, "month", "2024-04-01"),
        (WORKING[WORKING <= "2024-06-28"], dates("2024-01-01", "2024-07-05", "D"), "month", "2024-06-01"),
        (WORKING[WORKING <= "2024-03-28"], WORKING, "month", "2024-03-01"),
        (WORKING[WORKING <= "2024-04-29"], WORKING, "month", "2024-03-01"),
        (dates("2024-01-01", "2024-06-28", "D"), dates("2024-01-01", "2024-07-05", "D"), "month", "2024-05-01"),
        (WORKING[WORKING <= "2024-04-26"], dates("2024-01-01", "2024-05-01", "MS"), "month", "2024-03-01"),
    ],
    ids=[
        *("a month short", "stopped at a quarter's end", "dated at month ends", "quarterly among monthly"),
        *("a quarter short", "monthly among daily", "weekly", "a week short", "before a weekend", "before a holiday"),
        *("a day short", "a weekend short", "a break that no other series shows"),
    ],
)
def test_resample_publishes_the_periods_that_the_series_itself_has_finished(site, own, others, period, last_period):
    formulas = {"direct": f'resample(OWN, "{period}", "sum")', "copy": "OWN * 1"}
    load(site, formulas | {"chained": f'resample(copy, "{period}", "sum")'}, OWN=own, OTHER=others)
    count = (own.to_period(period[0].upper()).start_time == last_period).sum()
    for name in ("direct", "chained"):
        assert site.rows(name)[-1] == (last_period, name, str(count))


def test_a_hold_is_told_once_and_in_the_zone_of_the_project(site):
    site.configure(
        "timezone: Europe/London\ndatasets: {all: {kind: series, source: {files: all.csv}}}\nmetrics: {both: A + B}"
    )
    site.put("all.csv", "date,A,B\n2025-09-29,1,1\n2025-09-30,1,1\n2025-10-01,1,\n")
    said = "at 2025-09-30 23:59:59 by the series B in all, which ends at 2025-09-30:"
    assert said in site.cli("run").err
    assert said in site.cli("show", "both").err
    assert f"both: held back {said}" in site.cli("why", "both").out
    assert f"held back: both: {said}" in site.cli("status").out
    assert site.status()["metrics"]["both"]["held_back"].startswith("held back at 2025-09-30T22:59:59.999999Z")


def test_a_basket_says_which_member_ended_it_and_nothing_else_is_held_back(site):
    metrics = {"basket": "avg(A, GONE)", "alone": "GONE * 2", "carried": "A + ffill(GONE)", "twice": "basket * 2"}
    load(site, metrics | {"monthly": 'resample(A, "month", "sum")'}, A=WORKING[:-3], GONE=WORKING[:60])
    found = site.status()["metrics"]
    assert [name for name, one in found.items() if one["state"] != "ok"] == ["basket", "twice"]
    for name in ("basket", "twice"):
        assert (found[name]["hold"]["series"], found[name]["hold"]["series_ends_at"][:10]) == ("GONE", "2024-03-25")
    assert found["alone"]["cutoff"][:10] == "2024-03-25"
    assert "series GONE in all, which ends at 2024-03-25" in site.cli("why", "basket").out
    assert site.cli("why", "GONE", "--format", "json").json()["lineage"][0]["complete_to"][:10] == "2024-03-25"


def test_a_series_that_catches_up_releases_its_period(site):
    months, metrics = dates("2023-01-01", "2023-06-01", "MS"), {"sums": 'resample(LATE, "quarter", "sum")'}
    load(site, metrics, LATE=months[:-1], PROMPT=months)
    assert site.status()["metrics"]["sums"]["hold"]["series"] == "LATE"
    load(site, metrics, LATE=months, PROMPT=months)
    assert [row[2] for row in site.rows("sums")] == ["3", "3"]
    assert site.status()["attention"] == []


def test_a_series_is_stale_by_its_own_frequency(site):
    series = {"DAILY": WORKING, "MONTHLY": dates("2024-01-01", "2024-08-01", "MS"), "STUCK": WORKING[:-15]}
    series["DISCONTINUED"] = dates("2019-01-01", "2019-12-31", "B")

    def status(keys):
        load(site, {"copy": "DAILY * 1"}, keys, **series)
        workspace = site.project(clock=FakeClock("2024-10-01T12:00:00"))._workspace
        return project_status(workspace.backend, workspace.definition).datasets["all"]

    found = status("expect_every: 2d")
    assert (found.state, [one.name for one in found.awaited]) == ("stale", ["STUCK"])
    assert "STUCK (last row 2024-09-09)" in found.reason and "idle_timeout" in found.reason
    assert status("expect_every: 2d, idle_timeout: 10d").state == "ok"


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ('resample(A, "year", "mean")', "A has no whole period"),
        ("sma(A, 50) * 2", "sma(A, 50) needs more than the 4 values that A has"),
        ("A + B", "no time that they share"),
        ('A / at(A, "2030-01-01")', "until its series reaches that date"),
        ("log(A - 1)", "log(A - 1) gives no number"),
    ],
)
def test_an_empty_metric_says_why(site, formula, cause):
    ran = load(site, {"none": formula, "next": "none + 1"}, A=WORKING[:4], B=WORKING[4:8])
    for text in (ran.out + ran.err, site.cli("why", "next").out, site.cli("show", "none").err, site.cli("status").out):
        assert cause in text


def test_a_read_from_before_the_first_vintage_says_so(site):
    site.configure("datasets:\n  out: {kind: series, source: {files: v.csv}}\nmetrics:\n  twice: OUT * 2")
    site.put("v.csv", "date,OUT_20200215,OUT_20200315\n2020-01-01,1,2\n")
    site.cli("run")
    for name in ("out", "OUT", "twice"):
        assert "its first vintage is 2020-02-15" in site.cli("show", name, "--as-of", "2020-02-01").err
        assert "first vintage" not in site.cli("show", name, "--as-of", "2020-02-20").err
