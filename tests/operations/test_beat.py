import signal
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from tests.cluster.stall import answers, convert, open_stall, right_answers, write_day
from tests.operations.shop import sales
from tests.support.api_server import ApiServer
from tests.support.cluster import TRADEX, Cluster, wait_until
from tests.support.sites import FakeClock
from tradex import TradexError
from tradex.beat import schedules
from tradex.beat.rounds import Beat
from tradex.beat.schedules import due_slot, tick
from tradex.jobs import local
from tradex.jobs.local import LocalRunner

FILES = "datasets: {sales: {source: {files: '*.csv'}, event_time: at, %s}}\nreports: {every: {from: sales}}"
REMOTE = "datasets: {rates: {kind: series, source: {http: {url: '%s'}}, %s}}\nmetrics: {twice: FX * 2}"


@pytest.fixture
def clock():
    return FakeClock("2025-03-01T12:00:00")


def ticks(site, clock, count=1, **step):
    """Tick so many times, each a step later, and give the number of jobs."""
    project, jobs = site.project(clock=clock), 0
    for _ in range(count):
        clock.advance(**step)
        for job_id in tick(project._workspace.backend, project._workspace.definition, project.folder, clock()):
            local.drive(project._workspace.backend, job_id)
            jobs += 1
    return jobs


def test_a_schedule_runs_its_dataset_and_what_reads_it_once_in_each_period(site, clock):
    site.configure(FILES % "schedule: 1h")
    site.put("a.csv", sales((1, "02-10", 5)))
    assert ticks(site, clock) == 1
    site.put("b.csv", sales((2, "02-11", 5)))

    assert (ticks(site, clock, 2, minutes=25), len(site.rows("every"))) == (0, 1)
    assert (ticks(site, clock, minutes=25), len(site.rows("every"))) == (1, 2)
    assert ticks(site, clock, minutes=45) == 1
    assert ticks(site, clock, days=3) + ticks(site, clock, 3, seconds=1) == 1


def test_a_failing_schedule_backs_off_keeps_one_copy_and_takes_up_a_corrected_file_at_once(site, clock):
    site.configure(FILES % "schedule: 1m")
    site.put("a.csv", "id,at,amount\n1,never,5\n")
    workspace, memory, tried = site.project(clock=clock)._workspace, schedules.Memory(), []
    for minute in range(21):
        if minute == 20:
            assert [entry.key.rpartition("/")[2] for entry in site.store.entries("bronze/source_system=files/")] == [
                "a.csv"
            ]
            site.put("a.csv", sales((1, "02-10", 5)))
        clock.advance(minutes=1)
        for job_id in tick(workspace.backend, workspace.definition, site.folder, clock(), memory):
            local.drive(workspace.backend, job_id)
            tried.append(minute)
    assert (tried, len(site.rows("every"))) == ([0, 1, 2, 4, 8, 16, 20], 1)


def test_a_cron_line_goes_by_the_clocks_of_the_project():
    last = datetime(2025, 3, 8, 11, tzinfo=UTC)
    early, due = (datetime(2025, 3, 9, *time, tzinfo=UTC) for time in ((9, 59), (10, 0)))
    assert [due_slot("0 6 * * *", last, now, "America/New_York") for now in (early, due)] == [None, due]


@pytest.mark.parametrize(
    ("line", "zone", "day", "count"),
    [
        ("30 1 * * *", "America/New_York", "2025-11-02", 1),
        ("0 1 * * 0", "America/New_York", "2025-11-02", 1),
        ("30 2,14 * * *", "Europe/Berlin", "2025-10-26", 2),
        ("30 2 * * *", "Europe/Berlin", "2025-03-30", 1),
        ("30 * * * *", "Europe/Berlin", "2025-10-26", 24),
        ("30 0-23 * * *", "Europe/Berlin", "2025-10-26", 24),
        ("30 0/1 * * *", "Europe/Berlin", "2025-10-26", 24),
        ("@HOURLY", "Europe/Berlin", "2025-10-26", 24),
        ("*/20 2 * * *", "Europe/Berlin", "2025-10-26", 6),
    ],
)
def test_a_time_of_day_comes_once_when_the_clocks_change_and_an_interval_goes_on(line, zone, day, count):
    last = start = datetime.fromisoformat(f"{day}T00:00:00Z") - timedelta(minutes=5)
    runs = 0
    for now in (start + timedelta(minutes=10 * step) for step in range(24 * 6 + 1)):
        if slot := due_slot(line, last, now, zone):
            last, runs = slot, runs + 1
    assert runs == count


def test_two_beats_that_look_at_the_same_moment_do_the_work_of_one(any_store, clock):
    any_store.configure(FILES % "schedule: 1h")
    any_store.put("a.csv", sales((1, "02-10", 5)))
    project = any_store.project(clock=clock)
    for _ in range(2):
        clock.advance(hours=1)
        both = [
            tick(project._workspace.backend, project._workspace.definition, project.folder, clock()) for _ in range(2)
        ]
        [job_id] = [job_id for one in both for job_id in one]
        local.drive(project._workspace.backend, job_id)


def test_a_beat_with_no_folder_leaves_local_files_to_one_that_has_it(site, clock):
    site.configure(FILES % "schedule: 1h")
    site.put("a.csv", sales((1, "02-10", 5)))
    project = site.project(clock=clock)
    assert list(tick(project._workspace.backend, project._workspace.definition, None, clock())) == []
    assert ticks(site, clock) == 1


def test_a_quiet_source_is_polled_once_in_each_idle_timeout_and_releases_its_metric(site, clock):
    with ApiServer() as server:
        url = server.route("/r", [{"date": "2025-02-27", "FX": 2}, {"date": "2025-02-28", "FX": 3}])
        site.configure(REMOTE % (url, "idle_timeout: 6h, allowed_lateness: 1d"))
        site.project(clock=clock).run()
        assert len(site.rows("twice")) == 1

        ticks(site, clock, 13, hours=1)

    assert len(server.requests) == 3
    assert site.status()["datasets"]["rates"]["watermark"] == "2025-03-01T00:00:00Z"
    assert site.rows("twice")[-1] == ("2025-02-28", "twice", "6")


def test_a_row_whose_time_has_come_is_released_with_no_poll(site, clock):
    with ApiServer() as server:
        url = server.route("/r", [{"date": "2025-02-28", "FX": 3}, {"date": "2025-03-02", "FX": 4}])
        site.configure(REMOTE % (url, "description: one row is ahead"))
        site.project(clock=clock).run()
        assert ticks(site, clock, hours=11) == 0
        assert ticks(site, clock, 3, hours=1) == 1

    assert len(server.requests) == 1
    assert site.rows("twice")[-1] == ("2025-03-02", "twice", "8")


def test_results_left_due_are_computed_and_a_failing_one_rests_ever_longer(site, clock):
    site.configure("""
        datasets: {rates: {kind: series}}
        metrics:
          twice: FX * 2
          small: {expression: FX, checks: [value < 1]}
          after: small + twice
    """)
    site.project(clock=clock).write("rates", pa.table({"date": ["2025-02-28"], "FX": [3.0]}))

    ticks(site, clock, 20, seconds=30)

    assert site.rows("twice") == [("2025-02-28", "twice", "6")]
    # At once, and then after one, two and four minutes.
    assert [run["status"] for run in site.runs() if run["name"] == "small"] == ["failed"] * 4


def test_what_a_run_held_back_goes_on_with_the_last_good_version_of_the_failing_source(site, clock):
    project = open_stall(site)
    project.run()
    before = right_answers(site.folder)
    write_day(site.folder, 0, seed=1)
    after = right_answers(site.folder)
    site.put("sales/0003.csv", "id,sold_at,amount\nx,2024-03-01 10:00:00,much\n")
    with pytest.raises(TradexError, match="much"):
        project.run()
    assert answers(project) == before | {"doubled": after["doubled"]}

    assert ticks(site, clock) == 1
    assert answers(project)["converted"] == convert(before["daily"], after["doubled"]) != before["converted"]


PRICED = """
    datasets:
      sales: {source: {files: a.csv}, event_time: at, schedule: 1d}
      prices: {source: {files: prices.csv}, derive: {price: %s}}
    reports:
      worth: {sql: "SELECT (sum(amount * price) / %s)::int AS euros FROM sales, prices"}
    """


@pytest.fixture
def priced(site, clock):
    """A report that is 15 euros, whether its dataset or its query turns the cents into euros."""
    site.configure(PRICED % ("cents", 100))
    site.put("a.csv", sales((1, "02-10", 5)))
    site.put("prices.csv", "cents\n300\n")
    site.project(clock=clock).run()
    ticks(site, clock)
    return site


def test_a_query_that_is_edited_with_its_dataset_waits_for_a_projection_by_hand(priced):
    edited = PRICED % ("cents / 100", 1)
    priced.configure(edited.replace("prices: {", "prices: {projection: {auto_project: false}, "))
    said = priced.cli("run")
    assert ("tradex project prices" in said.out + said.err, priced.rows("worth")) == (True, [("15",)])
    priced.put("a.csv", sales((1, "02-10", 5), (2, "02-11", 5)))
    priced.cli("run")
    priced.cli("project", "prices")
    assert priced.rows("worth") == [("30",)]


def test_a_query_that_is_edited_with_its_dataset_waits_for_that_datasets_run(priced, clock):
    priced.configure(PRICED % ("cents / 100", 1))
    assert (ticks(priced, clock, 2, minutes=2), priced.rows("worth")) == (0, [("15",)])
    priced.put("a.csv", sales((1, "02-10", 5), (2, "02-11", 5)))
    assert (ticks(priced, clock, days=1), priced.rows("worth")) == (1, [("15",)])
    priced.project(clock=clock).run("prices")
    assert (ticks(priced, clock, seconds=1), priced.rows("worth")) == (1, [("30",)])


@pytest.mark.parametrize("edit", ["cents + 100", "pence"])
def test_an_edit_of_a_dataset_with_no_schedule_neither_loads_its_files_nor_stops_its_readers(priced, clock, edit):
    priced.configure(PRICED % (edit, 100))
    priced.put("prices.csv", "cents\n99900\n")
    priced.put("a.csv", sales((1, "02-10", 5), (2, "02-11", 5)))
    assert (ticks(priced, clock, days=1), priced.rows("worth")) == (1, [("30",)])


@pytest.mark.parametrize("table", ["sales", "every"])
def test_a_result_waits_until_both_of_its_edited_datasets_have_run(site, clock, table):
    text = """
        datasets:
          sales: {source: {files: a.csv}, derive: {code: %(form)s(sku)}, schedule: 1d}
          prices: {source: {files: prices.csv}, derive: {code: %(form)s(sku)}}
        reports:
          every: {sql: SELECT * FROM sales}
          priced: {sql: SELECT count(*) AS n FROM %(table)s JOIN prices USING (code)}
        """
    site.configure(text % {"form": "lower", "table": table})
    site.put("a.csv", "sku\nTea\n")
    site.put("prices.csv", "sku\nTea\n")
    site.project(clock=clock).run()
    site.configure(text % {"form": "upper", "table": table})
    assert (ticks(site, clock, 2, minutes=2), site.rows("priced")) == (1, [("1",)])


def test_a_result_stops_failing_once_the_edit_that_broke_it_is_undone(priced, clock):
    for divisor, status in (("pence", 1), (100, 0)):
        priced.configure(PRICED % ("cents", divisor))
        assert ticks(priced, clock, 2, seconds=40) == 1
        priced.cli("status", "--check", status=status)


def test_a_backfill_does_not_compute_from_another_dataset_that_has_yet_to_follow_its_edit(priced):
    priced.configure(PRICED % ("cents / 100", 1))
    said = priced.cli("backfill", "sales").err
    assert priced.rows("worth") == [("15",)]
    assert "worth: not run, since the definition of prices has changed" in said


def test_an_erasure_applies_the_whole_of_an_edit_and_loads_no_file(priced):
    priced.put("a.csv", sales((1, "02-10", 5), (2, "02-11", 5)))
    priced.cli("run")
    priced.configure(PRICED % ("cents / 100", 1))
    priced.put("prices.csv", "cents\n99900\n")
    said = priced.cli("erase", "sales", "--column", "id", "--value", "2", "--yes").err
    assert (priced.rows("worth"), "the edit of prices" in said) == ([("15",)], True)


def test_an_erasure_leaves_an_edit_that_its_results_can_do_without(priced):
    priced.put("a.csv", sales((1, "02-10", 5), (2, "02-11", 5)))
    priced.cli("run")
    priced.configure(PRICED % ("cents + 100", 100))
    priced.cli("erase", "sales", "--column", "id", "--value", "2", "--yes")
    assert priced.rows("worth") == [("15",)]


def test_an_erasure_does_not_compute_from_half_of_an_edit_and_says_what_is_left(priced):
    priced.put("a.csv", sales((1, "02-10", 5), (2, "02-11", 5)))
    priced.cli("run")
    priced.configure((PRICED % ("cents / 100", 1)).replace("prices: {", "prices: {projection: {auto_project: false}, "))
    said = priced.cli("erase", "sales", "--column", "id", "--value", "2", "--yes", status=1).err
    assert "the definition of prices has changed" in said
    assert priced.rows("worth") == [("30",)]
    priced.cli("project", "prices")
    priced.cli("rebuild")
    assert priced.rows("worth") == [("15",)]


def test_beat_outlasts_an_error_and_a_broken_project_file_and_takes_up_a_mended_one(site, clock, monkeypatch, caplog):
    site.configure(FILES % "schedule: 1h")
    site.put("a.csv", sales((1, "02-10", 5)))
    backend = site.project(clock=clock)._workspace.backend
    beat = Beat(backend, site.folder, runner := LocalRunner(backend))

    def rounds():
        for _ in range(2):
            beat.round()
            runner.finish(120)

    with monkeypatch.context() as patch:
        patch.setattr(schedules.Orders, "run", lambda *_, **__: 1 / 0)
        rounds()
    site.configure("datasets: [")
    rounds()
    site.configure(FILES.replace("every", "renamed") % "schedule: 1h")
    rounds()

    assert [run["name"] for run in site.runs()] == ["renamed", "every", "sales"]
    assert [caplog.text.count(text) for text in ("scheduling failed", "reading the project file failed")] == [1, 1]


def test_the_command_runs_on_a_laptop_and_stops_cleanly(site, tmp_path):
    site.configure(FILES % "schedule: 1s")
    site.put("a.csv", sales((1, "02-10", 5)))
    with Cluster(tmp_path / "logs") as processes:
        beat = processes.start(*TRADEX, "-C", site.folder, "beat").wait_for("updated sales, every")
        beat.popen.send_signal(signal.SIGTERM)
        assert beat.popen.wait() == 0
    assert len(site.rows("every")) == 1


@pytest.mark.parametrize("any_runner", ["celery"], indirect=True)
def test_in_a_cluster_either_beat_needs_no_project_folder(any_runner, tmp_path):
    rows = [{"date": "2025-02-27", "FX": 2}]
    with ApiServer() as server, Cluster(tmp_path / "beats") as cluster:
        any_runner.configure(REMOTE % (server.route("/r", lambda _: rows), "schedule: 1s"))
        any_runner.cli("run")
        celery = (*TRADEX[:2], "celery", "-A", "tradex.tasks", "beat")
        for command in ((*TRADEX, "beat"), celery):
            rows.append({"date": f"2025-03-0{len(rows)}", "FX": 2})
            beat = cluster.start(*command)
            wait_until(lambda: len(any_runner.rows("twice")) == len(rows), f"{command} has polled")
            beat.kill()
