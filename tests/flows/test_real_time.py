"""First releases, and what was known on each day."""

import shutil

import pandas as pd
import pytest
import yaml

from tests.support.series import days, redone, shown, wide
from tests.support.sites import FakeClock

RELEASES = """date,OUT_20240210,OUT_20240310,OUT_20240325,OUT_20240410
2023-11-01,40,40,40,40
2023-12-01,50,50,50,50
2024-01-01,57,54,54,54
2024-02-01,.,60,60,61
2024-03-01,.,.,.,70
"""


def configure(site, settings="", **metrics):
    lines = "".join(f"  {name}: '{formula}'\n" for name, formula in metrics.items())
    site.configure(f"datasets:\n  out: {{kind: series, source: {{files: in/*.csv}}, {settings}}}\nmetrics:\n{lines}")


@pytest.mark.both_runners
def test_first_releases_and_newest_values_come_from_the_formula_as_of_each_vintage(site):
    configure(site, gain="change(OUT)", first="first_release(gain)", news="known(gain)", both="known(first * 2)")
    site.put("in/out.csv", RELEASES)
    assert "Warning" not in site.cli("run").err
    assert shown(site, "first") == {"2024-01-01": 7, "2024-02-01": 6, "2024-03-01": 9}
    # The third vintage changed nothing, and is one all the same.
    assert shown(site, "news") == {"2024-02-10": 7, "2024-03-10": 6, "2024-03-25": 6, "2024-04-10": 9}
    assert list(shown(site, "both").values()) == [14, 12, 12, 18]
    assert shown(site, "first", "--as-of", "2024-03-09") == {"2024-01-01": 7}


def test_history_lists_each_value_that_a_series_or_a_metric_has_had(site):
    configure(site, gain="change(OUT)")
    site.put("in/out.csv", RELEASES)
    site.cli("run")
    january = ("--history", "--from", "2024-01-01", "--to", "2024-01-31")
    assert site.rows("gain", "OUT", *january) == [
        ("2024-01-01", "OUT", "57", "2024-02-10T00:00:00Z", "2024-03-10T00:00:00Z"),
        ("2024-01-01", "OUT", "54", "2024-03-10T00:00:00Z", ""),
        ("2024-01-01", "gain", "7", "2024-02-10T00:00:00Z", "2024-03-10T00:00:00Z"),
        ("2024-01-01", "gain", "4", "2024-03-10T00:00:00Z", ""),
    ]
    then = site.rows("gain", "out", *january, "--as-of", "2024-03-09")
    assert [(value, until) for _, _, value, _, until in then] == [("57", ""), ("7", "")]
    query = "SELECT value FROM history.gain WHERE valid_to IS NOT NULL ORDER BY valid_from"
    assert site.cli("sql", query, "--format", "csv").out.split() == ["value", "7", "6"]


def test_filling_what_was_known_never_looks_ahead(site):
    configure(site, trap="PX * ffill(OUT)", safe="PX * ffill(known(OUT))")
    site.put("in/out.csv", RELEASES)
    site.put("in/px.csv", wide(PX={"2024-02-09": 1, "2024-03-09": 1, "2024-03-10": 1}))
    site.cli("run")
    assert shown(site, "trap") == {"2024-02-09": 61, "2024-03-09": 70, "2024-03-10": 70}
    assert shown(site, "safe") == {"2024-03-09": 57, "2024-03-10": 60}


def test_a_change_to_the_past_alone_or_to_an_inner_formula_makes_them_due(site):
    configure(site, "vintage: filename", inner="OUT + 0", first="first_release(inner)", news="known(OUT)")
    site.put("in/2024-03-10.csv", wide(OUT={"2024-01-01": 5}))
    site.cli("run")
    site.put("in/2024-02-10.csv", wide(OUT={"2024-01-01": 4}))
    assert redone(site, lambda: site.cli("run")) == ["first", "news"]
    assert shown(site, "first") == {"2024-01-01": 4}
    site.put("in/2024-04-10.csv", wide(OUT={"2024-01-01": 5}))
    site.cli("run")
    assert shown(site, "news") == {"2024-02-10": 4, "2024-03-10": 5, "2024-04-10": 5}
    configure(site, "vintage: filename", inner="max(OUT, 4.5)", first="first_release(inner)")
    site.cli("run")
    assert shown(site, "first") == {"2024-01-01": 4.5}
    assert redone(site, lambda: site.cli("run")) == []


def test_with_no_stated_vintage_the_runs_stand_in_and_it_is_said_once(site, caplog):
    site.configure("""
datasets:
  out: {kind: series, revisions: latest}
  sales: {event_time: day, key: [day], revisions: latest}
reports:
  daily: {from: sales, series: {time: day, code: SOLD, value: n}}
metrics:
  first: first_release(OUT + SOLD)
""")
    project = site.project(clock=(clock := FakeClock()))
    for values in ([1, 2], [1, 3, 4]):
        clock.advance(days=1)
        series = pd.Series(values, pd.date_range("2024-01-01", periods=len(values), name="day"))
        project.write("out", series.rename("OUT"))
        project.write("sales", (series * 10).rename("n").reset_index())
        project.run()
    assert shown(site, "first") == {"2024-01-02": 22, "2024-01-03": 44}
    assert caplog.text.count("No vintage is stated in daily, out") == 1


@pytest.mark.parametrize(
    ("headers", "dates"),
    [
        ("M199Q4,M100Q1", ["1999-10-15", "2000-01-15"]),
        ("M1_1999M12,M1_2000M1", ["1999-12-15", "2000-01-15"]),
    ],
)
def test_headers_of_months_and_quarters_are_vintages_that_known_wants_a_lag_for(site, headers, dates):
    configure(site, news="known(M1)")
    site.put("in/m1.csv", f"date,{headers}\n1999-06-01,1,2\n")
    assert "vintage_lag" in site.cli("run").err
    configure(site, "vintage_lag: 14d", news="known(M1)")
    assert "vintage_lag" not in site.cli("run").err
    assert shown(site, "news") == dict(zip(dates, [1, 2], strict=True))


def test_headers_that_share_no_code_are_series(site):
    configure(site, total="CL24M1 + NG24M1")
    site.put("in/px.csv", wide(CL24M1=days("2024-01-01", 1), NG24M1=days("2024-01-01", 2)))
    site.cli("run")
    assert shown(site, "total") == {"2024-01-01": 3}


def test_the_philadelphia_feds_vintages_give_its_own_first_releases(site, samples):
    shutil.copy(samples / "awkward/routputMvQd.xlsx", site.folder)
    site.configure("""
datasets:
  gdp: {kind: series, source: {files: routputMvQd.xlsx}}
metrics:
  growth: ((ROUTPUT / shift(ROUTPUT, 1)) ** 4 - 1) * 100
  first: first_release(growth)
""")
    site.cli("run")
    sheet = pd.read_excel(samples / "awkward/routput_first_second_third.xlsx", "DATA", header=4, engine="calamine")
    published = {str(pd.Period(row.Date.replace(":", "")).start_time.date()): row.First for row in sheet.itertuples()}
    published = {day: value for day, value in published.items() if pd.notna(value)}
    first = shown(site, "first")
    assert len(published) == 239
    assert {day: first[day] for day in published} == pytest.approx(published, abs=6e-5)
    assert min(shown(site, "growth", "--as-of", "1992-02-20")) == "1959-04-01"


MONTHLY = "sasdate,A,B\nTransform:,5,2\n12/1/2018,1,1\n1/1/2019,{},1\n"
LONG = "AREA,EDITION,TIME_PERIOD,OBS_VALUE\nA,201902,2018-Q4,7\nA,201903,2018-Q4,8\n"
PERIODS = "period_start_date,A,realtime_start_date,realtime_end_date\n2019-01-01,7,2019-02-01,2019-02-28\n"


@pytest.mark.parametrize(
    "files",
    [
        {"2019-02.csv": MONTHLY.format(7), "2019-03.csv": MONTHLY.format(8)},
        {"md_2019m2.csv": MONTHLY.format(7), "md_2019m3.csv": MONTHLY.format(8)},
        {"a_2019-02-01.csv": "date,A\n2019-01-01,7\n", "a_2019-03-01.csv": "date,A\n2019-02-01,8\n"},
        {"editions.csv": LONG},
        {"periods.csv": PERIODS + "2019-01-01,8,2019-03-01,\n"},
        {"across.csv": "DATE,A19M2,A19M3\n2018:12,1,#N/A\n2019:01,7,8\n"},
    ],
)
def test_init_finds_the_vintages_of_the_usual_real_time_layouts(site, files):
    for name, text in files.items():
        site.put(f"in/{name}", text)
    site.cli("init", site.folder / "in")
    site.cli("run")
    [dataset] = yaml.safe_load((site.folder / "tradex.yaml").read_text())["datasets"]
    newest = [site.project().read(dataset, as_of=day, wide=True).iloc[-1, 1] for day in ("2019-02-28", "2019-03-01")]
    assert newest == [7, 8]


@pytest.mark.parametrize("headers", ["2020-04-29,2020-05-28,2020-07-30", "Apr 2020,May 2020,Jul 2020"])
def test_a_triangle_of_revisions_may_be_headed_by_dates_alone(site, headers):
    site.put("gdp.csv", f"date,{headers}\n2019-Q4,5,5,\n2020-Q1,10,11,11\n2020-Q2,,,12\n")
    site.cli("init")
    offered = (site.folder / "tradex.yaml").read_text().replace("# vintage", "vintage").replace("# series", "series")
    site.configure(offered + "metrics: {first: first_release(GDP)}")
    site.cli("run")
    read = site.project().read
    assert [list(read(name)["value"]) for name in ("GDP", "first")] == [[11, 12], [10, 12]]
    assert list(read("GDP", as_of="2020-04-30")["value"]) == [5, 10]
    site.put("gdp.csv", f"date,{headers},latest\n2020-Q2,,,12,13\n")
    assert '"latest" is not a date' in site.cli("run", status=1).err


def test_init_takes_no_name_for_a_vintage_that_is_the_month_of_its_rows(site):
    for month in ("01", "02"):
        site.put(f"in/a_2019-{month}.csv", wide(A=days(f"2019-{month}-01", 1, 2)))
    site.cli("init", site.folder / "in")
    assert "vintage" not in (site.folder / "tradex.yaml").read_text()


def test_a_silent_series_holds_back_no_past_vintage_longer_than_it_held_the_runs(site):
    configure(site, "vintage: filename, complete: {per: series}, idle_timeout: 3d", now="A * 1", news="known(A)")
    project, published = site.project(clock=(clock := FakeClock())), {}
    for day in range(1, 9):
        clock.set(f"2025-03-0{day}T00:00:00")
        # OLD is only revised, until it sends a later value on the seventh day.
        old = f"2025-02-0{1 + day // 7},OLD,{day}"
        site.put(f"in/2025-03-0{day}.csv", f"date,series,value\n2025-02-0{day},A,{day}\n{old}\n")
        project.run()
        published[f"2025-03-0{day}"] = project.read("now")["value"].iloc[-1]
    assert list(published.values()) == [1, 1, 1, 4, 5, 6, 6, 6]
    assert shown(site, "news") == published
    for day, newest in published.items():
        assert project.read("now", as_of=f"{day}T12:00")["value"].iloc[-1] == newest


def test_days_off_make_no_series_silent_at_a_past_vintage(site):
    keys = "complete: {per: series, whole: day}, idle_timeout: 2d, business_days: [mon, tue, wed, thu, fri]"
    configure(site, f"vintage: filename, {keys}", now="A * 1", news="known(A)")
    site.put("in/2025-03-07.csv", "date,A,B\n2025-03-07,1,1\n")
    site.put("in/2025-03-10.csv", "date,A\n2025-03-10,2\n")
    site.put("in/2025-03-12.csv", "date,A\n2025-03-11,3\n")
    site.cli("run")
    assert shown(site, "news") == {"2025-03-07": 1, "2025-03-10": 1, "2025-03-12": 3}
    assert shown(site, "now", "--as-of", "2025-03-10") == {"2025-03-07": 1}
