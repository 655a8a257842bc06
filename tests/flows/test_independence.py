"""What happens to one result or job does not reach another."""

from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import pytest

from tests.operations.shop import paused_at
from tests.support.cluster import wait_until
from tests.support.sites import FakeClock
from tradex import TradexError
from tradex.clock import utc_now
from tradex.gold.metrics.values import MetricValues
from tradex.jobs import local, steps
from tradex.jobs.monitor import advance
from tradex.jobs.orders import Orders
from tradex.jobs.outcome import job_state
from tradex.models.jobs import JobRow, create

pytestmark = pytest.mark.both_runners

RATES = "datasets: {rates: {kind: series, source: {files: rates.csv}}}\n"


@pytest.mark.local_runner("patched code")
def test_an_unexpected_error_in_one_metric_spares_the_rest_of_its_batch(site, monkeypatch):
    site.put("rates.csv", "date,A\n2024-01-01,2\n")
    site.configure(RATES + "metrics: {broken: A + 1, fine: A * 2}")
    compute = MetricValues.compute
    monkeypatch.setattr(MetricValues, "compute", lambda *call: 1 / 0 if call[1] == "broken" else compute(*call))
    assert "broken: TradeX met an error" in site.cli("run", status=1).err
    assert site.rows("fine") == [("2024-01-01", "fine", "4")]


def test_an_earlier_job_does_not_publish_its_formula_over_a_later_one(site):
    site.put("rates.csv", "date,A\n2024-01-01,2\n")
    site.configure(RATES + "metrics: {scaled: A * 2}")
    project = site.project()
    project.run("rates")
    earlier = Orders(project._workspace.backend, project._workspace.definition, site.folder, "slow").run(())
    site.configure(RATES + "metrics: {scaled: A * 3, added: A + 1}")
    project.run()
    local.drive(project._workspace.backend, earlier)
    assert site.rows("scaled") == [("2024-01-01", "scaled", "6")]
    assert site.ledger("SELECT series_code FROM metric_dependencies WHERE metric_id = 'added'") == [("A",)]


def stock(site, load="snapshot", factor=1):
    site.configure(f"""
        datasets: {{stock: {{source: {{files: "*.csv"}}, load: {load}, key: sku, derive: {{worth: n * {factor}}}}}}}
        reports: {{total: {{sql: SELECT sum(worth) AS worth FROM stock}}}}
        """)
    site.put("a.csv", "sku,n\na,1\n")
    return site.project()._workspace


def race(workspace, *jobs):
    """Run the jobs to their ends, always looking at the newest first."""
    while live := [job for job in reversed(jobs) if job_state(workspace.backend, job) == "running"]:
        for job in live:
            for step in [step for group in advance(workspace.backend, job) for step in group.step_ids]:
                steps.run_step(workspace.backend, step)
    assert {job_state(workspace.backend, job) for job in jobs} == {"succeeded"}


@pytest.mark.local_runner("a scripted order")
@pytest.mark.parametrize("load", ["snapshot", "upsert"])
def test_jobs_that_wait_for_a_dataset_write_it_in_the_order_of_their_submission(site, load):
    workspace = stock(site, load)
    jobs = [workspace.orders().run(())]
    (site.folder / "a.csv").unlink()
    site.put("b.csv", "sku,n\na,7\nb,20\n")
    race(workspace, *jobs, workspace.orders().run(()))
    assert site.rows("total") == [("27",)]


@pytest.mark.local_runner("a scripted order")
def test_a_job_from_a_client_whose_clock_is_behind_keeps_its_place(site, monkeypatch):
    workspace = stock(site)
    earlier = workspace.orders().run(())
    (site.folder / "a.csv").unlink()
    site.put("b.csv", "sku,n\nb,20\n")
    with monkeypatch.context() as patch:
        row = partial(JobRow, created_at=utc_now() - timedelta(seconds=30))
        patch.setattr("tradex.jobs.submission.jobs", SimpleNamespace(JobRow=row, create=create))
        later = workspace.orders().run(())
    race(workspace, earlier, later)
    assert site.rows("total") == [("20",)]


@pytest.mark.local_runner("a scripted order")
@pytest.mark.parametrize("slip", ["file", "definition"])
def test_a_run_after_an_undone_edit_follows_the_job_that_still_carries_the_edit(site, slip):
    workspace = stock(site)
    site.cli("run")
    site.put("a.csv", "sku,n\na,9\n") if slip == "file" else stock(site, factor=9)
    earlier = workspace.orders().run(())
    stock(site)
    race(workspace, earlier, workspace.orders().run(()))
    assert site.rows("total") == [("1",)]


@pytest.mark.local_runner("a scripted order")
def test_a_run_after_an_undone_edit_of_a_query_follows_the_job_that_is_computing_the_edit(site):
    workspace = stock(site)
    site.cli("run")
    site.configure((site.folder / "tradex.yaml").read_text().replace("sum(worth)", "sum(worth) * 9"))
    earlier = workspace.orders().run(["total"])
    under_way = advance(workspace.backend, earlier)
    stock(site)
    later = workspace.orders().run(())
    assert not advance(workspace.backend, later)
    for step in under_way[0].step_ids:
        steps.run_step(workspace.backend, step)
    race(workspace, earlier, later)
    assert site.rows("total") == [("1",)]


@pytest.mark.local_runner("a scripted order")
@pytest.mark.parametrize("edit", ["sum(worth) * 9", "sum(worth"])
def test_an_undone_edit_of_a_query_is_not_published_by_a_job_that_starts_it_late(site, edit):
    workspace = stock(site)
    site.cli("run")
    before = site.status()["reports"]["total"]["version"]
    site.configure((site.folder / "tradex.yaml").read_text().replace("sum(worth)", edit))
    earlier = workspace.orders().run(["total"])
    stock(site)
    race(workspace, workspace.orders().run(()))
    assert "Nothing new" in site.cli("run").out
    race(workspace, earlier)
    assert (site.rows("total"), site.status()["reports"]["total"]["version"]) == ([("1",)], before)


@pytest.mark.local_runner("patched code")
def test_a_job_on_a_clock_that_was_ahead_does_not_keep_later_edits_from_a_result(site, monkeypatch):
    stock(site)
    with monkeypatch.context() as patch:
        row = partial(JobRow, created_at=utc_now() + timedelta(days=365))
        patch.setattr("tradex.jobs.submission.jobs", SimpleNamespace(JobRow=row, create=create))
        site.cli("run")
    site.configure((site.folder / "tradex.yaml").read_text().replace("sum(worth)", "sum(worth) * 9"))
    site.cli("run")
    assert site.rows("total") == [("9",)]


@pytest.mark.local_runner("a scripted order")
@pytest.mark.parametrize(("load", "runs_between"), [("append", 1), ("append", 0), ("replace_file", 1)])
def test_a_file_that_is_renamed_and_grows_while_its_job_is_queued_counts_once(site, load, runs_between):
    site.configure(f"datasets: {{log: {{source: {{files: '*.csv'}}, load: {load}}}}}")
    site.put("app.csv", "n\n1\n")
    workspace = site.project()._workspace
    jobs = [workspace.orders().run(())]
    (site.folder / "app.csv").rename(site.folder / "app.1.csv")
    jobs += [workspace.orders().run(()) for _ in range(runs_between)]
    site.put("app.1.csv", "n\n1\n2\n")
    race(workspace, *jobs, workspace.orders().run(()))
    assert sorted(site.project().read_arrow("log")["n"].to_pylist()) == [1, 2]


@pytest.mark.local_runner("a scripted order")
def test_a_file_is_retracted_by_its_new_name_while_its_renaming_is_queued(site):
    workspace = stock(site, "upsert")
    site.put("b.csv", "sku,n\nb,20\n")
    site.cli("run")
    (site.folder / "b.csv").rename(site.folder / "c.csv")
    race(workspace, workspace.orders().run(()), workspace.orders().retract("stock", "c.csv"))
    assert site.rows("total") == [("1",)]


@pytest.mark.local_runner("a scripted order")
def test_a_deleted_file_is_retracted_while_its_first_load_is_queued(site):
    workspace = stock(site, "upsert")
    earlier = workspace.orders().run(())
    (site.folder / "a.csv").unlink()
    race(workspace, earlier, workspace.orders().retract("stock", "a.csv"))
    assert site.rows("stock") == []


@pytest.mark.local_runner("a scripted order")
def test_a_skipped_copy_is_not_retracted_while_a_job_is_queued_and_fails_no_run(site):
    workspace = stock(site, "upsert")
    site.put("copy.csv", "sku,n\na,1\n")
    site.cli("run")
    site.put("b.csv", "sku,n\nb,20\n")
    workspace.orders().run(())
    with pytest.raises(TradexError, match="same bytes as a"):
        workspace.orders().retract("stock", "copy.csv")


def test_a_query_follows_the_cutoff_of_a_report_whose_rows_did_not_change(site):
    site.configure("""
        datasets:
          sales: {source: {files: sales*.csv}, event_time: day}
          visits: {source: {files: visits*.csv}, event_time: day}
        reports:
          large: {from: sales, where: amount > 10}
          amounts: {from: large, select: [amount]}
          both: {sql: "SELECT (SELECT count(*) FROM amounts) AS large, count(*) AS visits FROM visits"}
        """)
    for day, amount in ((1, 20), (2, 5)):
        site.put(f"sales{day}.csv", f"day,amount\n2024-01-0{day},{amount}\n")
        site.put(f"visits{day}.csv", f"day,door\n2024-01-0{day},front\n")
        site.cli("run")
    assert site.rows("both") == [("1", "2")]


@pytest.mark.local_runner("a fake clock")
def test_an_update_of_one_input_leaves_a_new_metric_pending_on_the_other(site):
    site.put("rates.csv", "date,A\n2024-01-01,2\n")
    site.configure("""
        datasets: {rates: {kind: series, source: {files: rates.csv}}, later: {kind: series}}
        metrics: {total: A + B}
        """)
    site.project(clock=FakeClock()).run("rates")
    assert site.ledger("SELECT metric_code, status FROM metric_runs") == [("total", "pending_dependencies")]
    assert site.ledger("SELECT dataset_id FROM metric_run_pending_datasets WHERE NOT received") == [("later",)]


def test_a_retraction_says_what_it_removed_and_what_it_left_alone(site):
    site.configure("datasets: {sales: {source: {files: '*.csv'}, event_time: day}}")
    site.put("a.csv", "day,amount\n2024-01-01,5\n")
    site.put("b.csv", "day,amount\n2024-01-02,6\n2024-01-03,7\n")
    site.cli("run")
    said = site.cli("retract", "sales", "b.csv").err
    assert "b.csv is retracted: 3 rows before, 1 now" in said
    assert "the watermark stays at 2024-01-03T00:00:00Z" in said


def test_a_correction_that_takes_the_newest_day_away_says_that_the_watermark_stays(site):
    site.configure("datasets: {sales: {source: {files: '*.csv'}, event_time: day, load: replace_file}}")
    for last, is_said in (("2024-01-02", False), ("2024-11-02", False), ("2024-01-03", True)):
        site.put("a.csv", f"day,amount\n2024-01-01,5\n{last},6\n")
        assert ("the watermark stays at 2024-11-02" in site.cli("run").err) == is_said


@pytest.mark.local_runner("patched code")
def test_a_result_and_its_reader_are_published_while_an_unrelated_dataset_still_loads(any_store, monkeypatch):
    site = any_store
    site.configure("""
        datasets: {quick: {source: {files: a.csv}}, slow: {source: {files: b.csv}}}
        reports:
          first: {from: quick}
          second: {from: first, select: [n]}
          both: {from: quick, join: {slow: id}}
        """)
    site.put("a.csv", "id,n\n1,5\n")
    site.put("b.csv", "id,m\n1,6\n")
    done = "SELECT name FROM runs WHERE status = 'succeeded' ORDER BY name"
    with paused_at(monkeypatch, steps, "_perform", lambda attempt, step, own: step.table_name == "slow"):
        job = site.project().submit()
        wait_until(lambda: ("second",) in site.ledger(done), "the second report is published")
        assert site.ledger(done) == [("first",), ("quick",), ("second",)]
    job.wait()
    assert site.rows("both") == [("1", "5", "6")]
    assert site.ledger(done) == [("both",), ("first",), ("quick",), ("second",), ("slow",)]


@pytest.mark.local_runner("patched code")
def test_a_metric_waits_for_a_first_load_that_may_hold_its_series_too(site, monkeypatch):
    site.configure("""
        datasets: {quick: {kind: series, source: {files: a.csv}}, slow: {kind: series, source: {files: b.csv}}}
        metrics: {vague: A * 2, exact: "`quick:A` * 2"}
        """)
    site.put("a.csv", "date,A\n2024-01-01,2\n")
    site.put("b.csv", "date,A\n2024-01-01,3\n")
    done = "SELECT name FROM runs WHERE status = 'succeeded' AND kind = 'metric'"
    with paused_at(monkeypatch, steps, "_perform", lambda attempt, step, own: step.table_name == "slow"):
        job = site.project().submit()
        wait_until(lambda: site.ledger(done), "a metric is published")
    with pytest.raises(TradexError, match="is in 2 datasets"):
        job.wait()
    assert site.ledger(done) == [("exact",)]
