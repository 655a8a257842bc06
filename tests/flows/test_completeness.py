"""When a dataset counts as complete: groups, whole periods, rare rows, business days and the future."""

import logging
import random
from datetime import date, timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.sites import FakeClock
from tradex import TradexError, limits
from tradex.queries.measures import prometheus_text
from tradex.queries.status import project_status

TILLS = """
timezone: Europe/Lisbon
datasets:
  tills: {{source: {{files: "*.csv"}}, event_time: at, {keys}}}
aggregators:
  by_day: {{from: tills, by: {{day: date(at)}}, measures: {{cups: sum(cups)}}}}
reports:
  daily: {{from: by_day}}
  best: {{from: daily, top: {{n: 1, by: cups}}}}
"""
PER_CAFE = "complete: {per: cafe, whole: day}"


def tills(site, name, *lines):
    site.put(f"{name}.csv", "cafe,at,cups\n" + "".join(f"{line}\n" for line in lines))


def opened(site, keys=PER_CAFE):
    """Porto has sent two days, and Faro one."""
    site.configure(TILLS.format(keys=keys))
    tills(site, "porto", "Porto,2025-06-02 20:00,7", "Porto,2025-06-03 20:00,8")
    tills(site, "faro", "Faro,2025-06-02 15:00,3")
    project = site.project(clock=(clock := FakeClock("2025-06-04T06:00:00")))
    project.run()
    return project, clock


def status_of(project):
    return project_status(project._workspace.backend, project._workspace.definition)


@pytest.mark.both_runners
def test_a_day_waits_for_its_last_group_and_everything_names_it(site, caplog):
    project, _ = opened(site)
    assert site.rows("daily") == [("2025-06-02", "10")]
    status = site.status()
    assert [one["name"] for one in status["datasets"]["tills"]["awaited"]] == ["Faro"]
    for name in ("daily", "best"):
        hold = status["reports"][name]["hold"]
        assert (hold["input"], hold["groups"], hold["at"]) == ("tills", ["Faro"], "2025-06-02T22:59:59.999999Z")
    with caplog.at_level(logging.WARNING, "tradex"):
        project.read("daily")
    for text in (site.cli("status").out, site.cli("why", "best").out, site.cli("show", "daily").err, caplog.text):
        assert "cafe Faro" in text and "idle_timeout" in text and "Porto" not in text
    scraped = prometheus_text(project._workspace.backend, project._workspace.definition, {}).decode()
    samples = {family.name: family.samples for family in text_string_to_metric_families(scraped)}
    assert [one.labels["awaited"] for one in samples["tradex_dataset_awaited_lag_seconds"]] == ["Faro"]
    assert {one.labels["input"] for one in samples["tradex_result_held_back_by"]} == {"tills"}

    tills(site, "faro_2", "Faro,2025-06-03 09:00,1")
    project.run()
    assert site.rows("daily") == [("2025-06-02", "10"), ("2025-06-03", "9")]
    assert site.status()["attention"] == []


def test_setting_complete_takes_back_a_day_that_was_published_in_part(site):
    project, _ = opened(site, "allowed_lateness: 0s")
    assert site.rows("daily")[-1] == ("2025-06-03", "8")
    versions = site.cli("versions", "tills").out
    site.configure(TILLS.format(keys=PER_CAFE))
    project.run()
    assert site.rows("daily") == [("2025-06-02", "10")]
    assert site.cli("versions", "tills").out == versions


def test_a_silent_group_stops_holding_the_others_until_it_sends_again(site):
    project, clock = opened(site, f"{PER_CAFE}, idle_timeout: 2d")

    def send(cafe, day):
        tills(site, f"{cafe}_{day}", f"{cafe},2025-06-{day:02} 12:00,1")
        project.run()
        return site.rows("daily")[-1][0]

    clock.advance(days=1)
    assert send("Porto", 4) == "2025-06-02"
    clock.advance(days=1)
    assert send("Porto", 5) == "2025-06-05"
    assert not status_of(project).datasets["tills"].awaited
    clock.advance(days=1)
    assert send("Faro", 5) == "2025-06-05"
    assert send("Porto", 6) == "2025-06-05"


def resumed(site, day):
    """Both have been silent until the night of 10 June, and then send a day together."""
    project, clock = opened(site, f"{PER_CAFE}, idle_timeout: 2d")
    clock.set("2025-06-10T23:00:00")
    project.run()
    tills(site, "both", f"Porto,{day} 12:00,1", f"Faro,{day} 12:00,1")
    project.run()
    return project, clock


def test_after_all_were_silent_a_day_waits_for_its_last_group_again(site):
    project, _ = resumed(site, "2025-06-09")
    for cafe, last in [("Porto", ("2025-06-09", "2")), ("Faro", ("2025-06-10", "2"))]:
        tills(site, f"{cafe}_10", f"{cafe},2025-06-10 12:00,1")
        project.run()
        assert site.rows("daily")[-1] == last


def test_after_all_were_silent_a_new_group_publishes_no_day_alone(site):
    project, _ = resumed(site, "2025-06-09")
    tills(site, "braga", "Braga,2025-06-10 12:00,1")
    project.run()
    assert site.rows("daily")[-1] == ("2025-06-09", "2")


@pytest.mark.parametrize("idle", [35, 40])
def test_a_month_that_goes_on_without_a_group_needs_attention_before_the_next_comes(site, idle):
    site.configure(
        TILLS.format(keys=f"complete: {{per: cafe, whole: month}}, expect_every: 35d, idle_timeout: {idle}d")
    )
    project = site.project(clock=(clock := FakeClock("2025-02-01T06:00:00")))
    tills(site, "january", "Porto,2025-01-31 12:00,1", "Faro,2025-01-31 12:00,1")
    project.run()
    clock.set("2025-03-01T06:00:00")
    tills(site, "february", "Porto,2025-02-28 12:00,1")
    for _ in range(15):
        project.run()
        clock.advance(days=1)
    assert site.rows("daily")[-1] == ("2025-02-28", "1")
    assert [notice.subject for notice in status_of(project).datasets["tills"].notices] == ["Faro"]


def test_to_dismiss_a_silent_group_hides_no_other_that_ends_with_it(site):
    site.configure(TILLS.format(keys=f"{PER_CAFE}, expect_every: 2d, idle_timeout: 2d"))
    project = site.project(clock=(clock := FakeClock("2025-03-01T22:00:00")))
    tills(site, "first", "Faro,2025-03-01 12:00,1", "Braga,2025-02-28 12:00,1")
    for day in range(1, 10):
        tills(site, f"porto_{day}", f"Porto,2025-03-0{day} 12:00,1", *["Braga,2025-03-01 12:00,1"] * (day == 3))
        project.run()
        if day == 4:
            assert "Faro" in site.cli("dismiss", "tills").out
        clock.advance(days=1)
    assert [notice.subject for notice in status_of(project).datasets["tills"].notices] == ["Braga"]


def test_groups_that_send_together_after_a_silence_take_no_day_back(site):
    project, clock = resumed(site, "2025-06-05")
    assert status_of(project).datasets["tills"].watermark == clock.now


def test_groups_that_end_at_other_hours_of_one_day_are_offered_whole_days(site):
    site.configure(TILLS.format(keys="complete: {per: cafe}"))
    tills(site, "friday", "Porto,2025-06-06 20:00,7", "Faro,2025-06-06 15:00,3")
    site.cli("run")
    assert "`complete: {whole: day}`" in site.cli("show", "daily").err


def test_days_off_make_no_group_silent(site):
    site.configure(TILLS.format(keys=f"{PER_CAFE}, idle_timeout: 2d, business_days: [mon, tue, wed, thu, fri]"))
    tills(site, "friday", "Porto,2025-06-06 20:00,7", "Faro,2025-06-06 15:00,3")
    project = site.project(clock=(clock := FakeClock("2025-06-06T22:00:00")))
    project.run()
    clock.set("2025-06-09T21:00:00")
    project.run()
    tills(site, "monday", "Porto,2025-06-09 20:00,8")
    project.run()
    assert site.rows("daily") == [("2025-06-06", "10")]
    clock.set("2025-06-11T01:00:00")
    project.run()
    assert site.rows("daily")[-1] == ("2025-06-09", "8")


@pytest.mark.parametrize(
    ("keys", "last"),
    [("complete: {per: [cafe], whole: month}", "2025-06-02"), (f"{PER_CAFE}, future: true", "2025-08-01")],
)
def test_a_group_that_reaches_far_ahead_falls_silent_in_the_usual_time(site, keys, last):
    site.configure(TILLS.format(keys=f"{keys}, idle_timeout: 10d, business_days: [mon, tue, wed, thu, fri]"))
    tills(site, "both", f"Porto,{last} 09:00,7", f"Faro,{last} 09:00,3")
    project = site.project(clock=(clock := FakeClock("2025-06-02T22:00:00")))
    project.run()
    clock.set("2025-07-01T22:00:00")
    tills(site, "one", "Porto,2025-07-01 09:00,8", "Porto,2025-08-05 09:00,9")
    project.run()
    assert site.rows("daily")[-1] == (("2025-08-05", "9") if "future" in keys else ("2025-07-01", "8"))


def test_a_group_that_first_appears_behind_the_watermark_takes_back_the_days_that_lack_it(site):
    opened(site)
    tills(site, "braga", "Braga,2025-06-01 10:00,2")
    assert "first rows of Braga end before the watermark" in site.cli("run").err
    assert site.rows("daily") == [("2025-06-01", "2")]
    site.cli("verify")
    tills(site, "braga_2", "Braga,2025-06-02 10:00,5")
    site.cli("run")
    assert site.rows("daily") == [("2025-06-01", "2"), ("2025-06-02", "15")]


@pytest.mark.parametrize("idle", ["", ", idle_timeout: 9999d"])
@pytest.mark.parametrize("undo", ["retract", "correct"])
def test_a_day_is_taken_back_when_a_group_loses_its_rows_of_it(site, undo, idle):
    opened(site, f"{PER_CAFE}, load: replace_file{idle}")
    tills(site, "faro_2", "Faro,2025-06-03 09:00,1")
    site.cli("run")
    if undo == "retract":
        site.cli("retract", "tills", "faro_2.csv")
    else:
        tills(site, "faro_2", "Faro,2025-06-02 09:00,0")
        site.cli("run")
    assert site.rows("daily") == [("2025-06-02", "10")]
    site.cli("verify")


@pytest.mark.parametrize("keys", ["load: append", "complete: {whole: hour}"])
def test_a_longer_allowed_lateness_takes_back_what_may_still_change(site, keys):
    opened(site, keys)
    site.configure(TILLS.format(keys=f"{keys}, allowed_lateness: 12h"))
    site.cli("run")
    assert site.rows("daily") == [("2025-06-02", "10")]


def test_with_no_such_keys_a_retraction_takes_back_no_published_day(site):
    site.configure("datasets: {orders: {source: {files: '*.csv'}, event_time: day, allowed_lateness: 3d}}")
    site.put("a.csv", "day,n\n2025-03-08,1\n")
    site.put("b.csv", "day,n\n2025-03-10,1\n")
    for command in (["run"], ["retract", "orders", "b.csv"], ["run"]):
        site.cli(*command)
        assert site.status()["datasets"]["orders"]["watermark"] == "2025-03-07T00:00:00Z"


@pytest.mark.parametrize("keys", ["", ", idle_timeout: 1d"])
def test_the_watermark_of_another_event_time_does_not_stand(site, keys):
    site.put("orders.csv", "placed,shipped\n2025-03-01,2025-03-09\n")
    for column, day in (("shipped", "09"), ("placed", "01")):
        site.configure(f"datasets: {{orders: {{source: {{files: orders.csv}}, event_time: {column}{keys}}}}}")
        site.cli("run")
        assert site.status()["datasets"]["orders"]["watermark"] == f"2025-03-{day}T00:00:00Z"


def test_a_late_group_makes_its_dataset_stale(site):
    project, clock = opened(site, f"{PER_CAFE}, expect_every: 2d")
    clock.advance(days=3)
    tills(site, "porto_2", "Porto,2025-06-06 20:00,1")
    project.run()
    found = status_of(project).datasets["tills"]
    assert found.state == "stale" and "Faro" in found.reason


def test_as_of_reads_wait_for_the_groups_too(site):
    project, clock = opened(site)
    clock.advance(days=1)
    tills(site, "faro_2", "Faro,2025-06-03 09:00,1")
    project.run()
    assert site.rows("daily", "--as-of", "2025-06-04") == [("2025-06-02", "10")]


@pytest.mark.parametrize("seed", range(3))
def test_the_groups_follow_additions_corrections_and_future_rows(site, seed):
    chance, files = random.Random(seed), {}
    keys = "complete: {per: cafe}, key: id, revisions: latest"
    site.configure(TILLS.format(keys=keys).replace("Europe/Lisbon", "UTC"))
    project = site.project(clock=(clock := FakeClock("2025-03-01T00:00:00")))
    for turn in range(8):
        clock.advance(days=9)
        name = chance.choice("xyz")
        files[name] = [(chance.choice("ABCDE"), date(2025, 1, 1) + timedelta(chance.randrange(120))) for _ in range(3)]
        lines = (f"{name}{place},{cafe},{day},1\n" for place, (cafe, day) in enumerate(files[name]))
        site.put(f"{name}_{turn}.csv", "id,cafe,at,cups\n" + "".join(lines))
        project.run("tills")
        ends = {}
        for cafe, day in (row for rows in files.values() for row in rows if row[1] <= clock().date()):
            ends[cafe] = max(day, ends.get(cafe, day))
        found = {one.name: one.newest_event.date() for one in status_of(project).datasets["tills"].awaited}
        assert found == {cafe: day for cafe, day in ends.items() if day < max(ends.values())}


@pytest.mark.parametrize(
    ("keys", "problem"),
    [("complete: {per: caffe}", '"caffe".*Did you mean "cafe"'), ("complete: {per: at}", "more than 2 groups")],
)
def test_groups_that_cannot_be_are_refused(site, monkeypatch, keys, problem):
    monkeypatch.setattr(limits, "COMPLETE_GROUPS", 2)
    with pytest.raises(TradexError, match=problem):
        opened(site, keys)
    site.configure(TILLS.format(keys=PER_CAFE))
    site.cli("run")
    assert site.rows("daily") == [("2025-06-02", "10")]


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ("complete: {whole: day}", "event_time"),
        ("kind: series, complete: {per: shop}", "per: [series]"),
        ("event_time: at, business_days: [monday]", "mon"),
    ],
)
def test_keys_that_do_not_fit_are_refused(site, keys, problem):
    site.configure(f"datasets:\n  rows: {{{keys}}}")
    assert problem in site.cli("run", status=2).err


@pytest.mark.parametrize(
    ("whole", "watermark"),
    [
        ("hour", "2025-06-03T19:59"),
        ("day", "2025-06-03T22:59"),
        ("week", "2025-06-08T22:59"),
        ("month", "2025-06-30T22:59"),
    ],
)
def test_a_row_completes_its_whole_period(site, whole, watermark):
    opened(site, f"complete: {{whole: {whole}}}")
    assert site.status()["datasets"]["tills"]["watermark"] == f"{watermark}:59.999999Z"


@pytest.mark.parametrize("table", ["returns", "staged"])
def test_rare_rows_hold_nothing_back_and_are_cut_like_the_rest(site, table):
    site.configure(f"""
        datasets:
          sold: {{source: {{files: sold.csv}}, event_time: at}}
          returns: {{source: {{files: returns*.csv}}, event_time: at, sparse: true}}
        reports:
          staged: {{from: returns}}
          kept: {{sql: "SELECT (SELECT sum(n) FROM sold) - (SELECT sum(n) FROM {table})"}}
        """)
    site.put("sold.csv", "at,n\n2025-01-05,20\n2025-02-05,30\n")
    site.put("returns.csv", "at,n\n2025-01-07,1\n")
    site.cli("run")
    assert site.rows("kept") == [("49",)]
    assert site.status()["reports"]["kept"]["state"] == "ok"
    site.put("returns_2.csv", "at,n\n2025-02-01,2\n2025-02-09,4\n")
    site.cli("run")
    assert site.rows("kept") == [("47",)]


def test_a_sparse_series_holds_no_metric_back(site):
    site.configure("""
        datasets:
          prices: {kind: series, source: {files: p.csv}}
          payouts: {kind: series, source: {files: d.csv}, sparse: true}
        metrics:
          total: P + fill(D, 0, "day")
        """)
    site.put("p.csv", "date,P\n2025-01-01,10\n2025-01-02,11\n2025-01-03,12\n")
    site.put("d.csv", "date,D\n2025-01-01,1\n")
    site.cli("run")
    assert [row[2] for row in site.rows("total")] == ["11", "11", "12"]


def test_days_off_are_no_gap_make_nothing_stale_and_end_a_week_and_a_month(site):
    text = """
        datasets:
          px: {{kind: series, source: {{files: px.csv}}, expect_every: 1d, business_days: [{}]}}
        metrics:
          weekly: resample(PX, "week", "sum")
          monthly: resample(PX * 1, "month", "sum")
        """
    days = [day for n in range(30) if (day := date(2025, 5, 1) + timedelta(n)).weekday() < 5 and day.day != 14]
    site.put("px.csv", "date,PX\n" + "".join(f"{day},1\n" for day in days))
    site.configure(text.format(""))
    project = site.project(clock=(clock := FakeClock("2025-05-30T18:00:00")))
    project.run()
    clock.set("2025-06-02T09:00:00")
    before = status_of(project).datasets["px"]
    assert (before.state, len(before.gaps), site.rows("monthly")) == ("stale", 5, [])

    site.configure(text.format("mon, tue, wed, thu, fri"))
    project.run()
    after = status_of(project).datasets["px"]
    assert (after.state, [gap.after.day for gap in after.gaps]) == ("ok", [13])
    assert site.rows("monthly") == [("2025-05-01", "monthly", "21")]
    assert site.rows("weekly")[-1] == ("2025-05-26", "weekly", "5")
    clock.set("2025-06-02T19:00:00")
    assert status_of(project).datasets["px"].state == "stale"


def test_future_rows_count_at_once_where_the_dataset_says_so(site):
    text = """
        datasets:
          plan: {{source: {{files: plan.csv}}, event_time: month, future: {}}}
        reports:
          planned: {{sql: SELECT sum(amount) FROM plan}}
        """
    site.put("plan.csv", "month,amount\n2025-01-01,1\n2999-01-01,2\n")
    for future, total in (("false", "1"), ("true", "3"), ("false", "1")):
        site.configure(text.format(future))
        site.cli("run")
        assert site.rows("planned") == [(total,)]
        assert ("future: true" in site.cli("status").out) == (future == "false")


def test_a_report_whose_own_rows_are_all_there_is_not_held_back(site):
    site.configure("""
        datasets:
          tills: {source: {files: "*.csv"}, event_time: at, allowed_lateness: 1d}
        filters:
          last_year: year(at) == 2024
        reports:
          closed: {from: tills, filters: [last_year]}
          open: {from: tills}
          closed_sql: {sql: "SELECT count(*) FROM tills t, range(2) r (n) WHERE year(t.at) = 2024 AND n > 0"}
          open_sql: {sql: "SELECT count(*) FROM tills t WHERE year(t.at) > 2023"}
          read_twice: {sql: "SELECT (SELECT count(*) FROM tills) FROM tills t WHERE year(t.at) = 2024"}
          unmatched: {sql: "FROM range(2024, 2026) r (n) LEFT JOIN tills t ON n = year(t.at) WHERE t.at IS NULL"}
        """)
    tills(site, "all", "Faro,2024-12-01 10:00,1", "Faro,2025-06-02 10:00,1")
    site.cli("run")
    assert {name: one["state"] for name, one in site.status()["reports"].items()} == {
        "closed": "ok",
        "closed_sql": "ok",
        **dict.fromkeys(["open", "open_sql", "read_twice", "unmatched"], "held_back"),
    }
