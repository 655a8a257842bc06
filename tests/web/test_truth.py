"""In a browser, what the page says is so: after a kill, a typo or a dead worker, and of a series that has ended."""

import signal

import httpx
import pytest
from selenium.webdriver import Keys

from tests.cluster.stall import open_stall, right_answers
from tests.support.browsing import find, follow, serving, text_of, texts_of, wait_for
from tests.support.cluster import Cluster, wait_until

SHOP = "datasets:\n  sales: {source: {files: '*.csv'}, key: [id]}\n"


def test_a_run_whose_terminal_is_closed_has_stopped(browser, site, tmp_path):
    site.configure(SHOP)
    site.put("a.csv", "id,amount\n1,10\n")
    with Cluster(tmp_path / "terminal") as terminal, serving(site.project()) as address:
        terminal.order("hold", "ingest")
        site.status()
        run = terminal.meddled("-C", site.folder, "run")
        wait_until(lambda: site.ledger("SELECT id FROM steps WHERE status = 'running'"), "the load starts")
        browser.get(address)
        assert text_of(browser, "h1") == "An update is under way"
        run.signal_all(signal.SIGHUP)
        wait_for(browser, "h1", "The last update stopped before it was done")
        follow(browser, "See how far it got")
        assert "was stopped" in text_of(browser) and "Running" not in text_of(browser)
        said = site.cli("status", "--check", status=1).out
        assert "stopped: job" in said and "running" not in said
        assert [run["status"] for run in site.runs()] == ["failed"] and site.status()["jobs"] == []
        assert len(httpx.get(f"{address}/api/runs?status=failed", trust_env=False).json()["runs"]) == 1
        site.cli("run")
        browser.get(address)
        assert text_of(browser, "h1").startswith("Everything is up to date")


def test_a_series_that_has_ended_is_complete_to_its_own_end_and_comes_from_its_own_files(browser, shown):
    for path in ("/series/prices?code=ENDED", "/metrics/tenth"):
        browser.get(shown.address + path)
        assert "Complete to 31 Dec 2022" in text_of(browser, ".facts")
        assert "Complete to 1 Jan 2025" not in text_of(browser)
        assert texts_of(browser, "#origins code") == ["prices/ended.csv"]


def test_an_earlier_release_comes_from_the_files_of_its_time(browser, shown):
    browser.get(f"{shown.address}/series/prices?code=DAILY")
    assert texts_of(browser, "#origins code") == ["prices/later.csv", "prices/daily.csv"]
    follow(browser, "15 Jan 2025", ".vintages")
    assert texts_of(browser, "#origins code") == ["prices/daily.csv"]
    browser.get(f"{shown.address}/metrics/per_rate?as_of=2025-01-16")
    assert sorted(texts_of(browser, "#origins code")) == ["rates/a.csv", "sales/a.csv"]
    for day, files in (("2024-03-31", []), ("2024-04-01", ["output.csv"])):
        browser.get(f"{shown.address}/series/output?code=GDP&as_of={day}")
        assert texts_of(browser, "#origins code") == files


def test_a_value_that_was_removed_is_said_to_be(browser, shown):
    browser.get(f"{shown.address}/series/output?code=GDP&as_of=2024-04-15")
    assert text_of(browser, "#revisions h2") == "1 value revised and 1 removed since 15 Apr 2024"
    assert texts_of(browser, "#revisions td") == ["1 Jan 2024", "1", "Removed", "1 Feb 2024", "2", "2.5"]
    find(browser, ".chart").send_keys(Keys.HOME)
    assert text_of(browser, ".readout") == "1 Jan 2024 removed then: 1"


@pytest.mark.parametrize(("within", "strokes"), [("", 2), ("&from=2002-01-01&to=2011-01-01", 0)])
def test_no_line_runs_through_years_with_no_data(browser, shown, within, strokes):
    browser.get(f"{shown.address}/series/lands?code=ARG{within}")
    paths = browser.find_elements("css selector", ".chart path:not(.dots)")
    assert sum(path.get_attribute("d").count("M") for path in paths) == strokes


def test_an_ignored_correction_and_then_a_typo_are_both_told(browser, site):
    site.configure(SHOP)
    for name, amount in (("a", 10), ("b", 12)):
        site.put(f"{name}.csv", f"id,amount\n1,{amount}\n")
        site.cli("run")
    with serving(site.project()) as address:
        browser.get(address)
        assert "sales needs attention" in text_of(browser, ".verdict.warn")
        assert "Up to date" not in text_of(browser)
        site.cli("dismiss", "sales")
        browser.get(f"{address}/datasets/sales")
        assert "Set aside Corrections that were ignored" in text_of(browser, ".facts")
        site.configure(SHOP.replace("key", "kye"))
        browser.get(f"{address}/datasets/sales")
        assert "line 2" in text_of(browser, "#mistake") and "kye" in text_of(browser, "#mistake")
        assert texts_of(browser, "#rows td") == ["1", "10"]
        browser.get(address)
        assert text_of(browser, ".verdict.good") == ""
        site.configure(SHOP)
        browser.get(address)
        assert text_of(browser, "#mistake") == "" and text_of(browser, ".verdict.good")


def test_the_overview_is_not_green_above_a_result_that_waits(browser, site):
    site.configure("""
        timezone: Asia/Tokyo
        datasets:
          prices: {kind: series, source: {files: p.csv}}
        metrics:
          both: A + `<i>B`
        """)
    site.put("p.csv", "date,A,<i>B\n2025-01-06,1,1\n2025-01-07,1,1\n2025-01-08,1,\n2025-01-09,1,\n")
    site.cli("run")
    with serving(site.project()) as address:
        browser.get(address)
        assert text_of(browser, "h1") == "Up to date so far, but both waits for later data"
        assert "Stops at 7 Jan 2025, because the series <i>B in prices ends at 7 Jan 2025." in text_of(browser)
        browser.get(f"{address}/metrics/both")
        assert "because the series <i>B in prices ends at 7 Jan 2025." in text_of(browser, ".concerns")
        follow(browser, "<i>B", ".concerns")
        assert "Complete to 7 Jan 2025" in text_of(browser, ".facts") and "9 Jan 2025" not in text_of(browser)


def test_on_a_cluster_the_page_follows_a_job_through_the_death_of_its_worker(
    browser, cluster_settings, site, monkeypatch, tmp_path
):
    for name, value in {**cluster_settings, "TRADEX_LEASE_SECONDS": "6"}.items():
        monkeypatch.setenv(name, value)
    project = open_stall(site, days=2, shards=1)
    with Cluster(tmp_path / "workers") as cluster, serving(project) as address:
        hold = cluster.order("hold", "large")
        victim = cluster.meddled("worker", "--concurrency", 1).ready()
        job = project.submit("daily")
        wait_until(lambda: any(line["stage"] == "large" for line in victim.lines("step started")), "the filter starts")
        browser.get(address)
        assert text_of(browser, "h1") == "An update is under way"
        victim.kill()
        wait_for(browser, "h1", "Updates cannot go on")
        assert "No worker serves" in text_of(browser, ".concerns")
        browser.get(f"{address}/runs/{job.id}")
        assert "Running" in text_of(browser, ".heading")
        hold.unlink()
        cluster.worker("--concurrency", 1)
        job.wait(120)
        wait_for(browser, ".heading", "Succeeded")
        browser.get(f"{address}/reports/daily?sort=total")
        totals = sorted(right_answers(site.folder)["daily"].values())
        assert texts_of(browser, "#rows td.number") == [f"{total:,}" for total in totals]
        assert texts_of(browser, "#origins code") == ["sales/0001.csv", "sales/0000.csv"]
