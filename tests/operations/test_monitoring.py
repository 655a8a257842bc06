import json
import os
import re
import shutil
import subprocess
import sys
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.operations.shop import sales
from tests.support.browsing import serving
from tests.support.cluster import CHECKOUT, free_port
from tests.support.servers import unavailable
from tests.support.sites import FakeClock
from tradex import TradexError
from tradex.beat.alerts import send_alerts
from tradex.beat.rounds import Beat
from tradex.beat.schedules import tick
from tradex.errors import TransientError
from tradex.jobs.local import LocalRunner, drive
from tradex.queries.measures import prometheus_text

RULES = CHECKOUT / "deploy" / "alerts.yml"
PROJECT = """
datasets:
  sales: {source: {files: '*.csv'}, event_time: at, columns: {amount: integer}, expect_every: 2d, allowed_lateness: 1h}
reports:
  every: {from: sales, checks: [amount < 100]}
"""


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.texts.append(body["text"])
        self.send_response_only(self.server.status)
        self.end_headers()


@pytest.fixture
def hook(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.texts, server.status = [], 200
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("TRADEX_ALERT_URL", f"http://127.0.0.1:{server.server_port}/hooks/s3cr3t-path")
        yield server
        server.shutdown()


def started(site):
    site.configure(PROJECT)
    site.put("a.csv", sales((1, "02-27", 5), (2, "03-01", 5)))
    project = site.project(clock=(clock := FakeClock("2025-03-01T12:00:00")))
    project.run()
    return project, clock


def fails(project):
    with pytest.raises(TradexError):
        project.run()


def test_a_failure_is_told_once_and_so_is_its_end(any_store, hook):
    project, _ = started(any_store)
    assert hook.texts == []
    any_store.put("b.csv", sales((3, "02-28", "oops")))
    fails(project)
    fails(project)
    [failure] = hook.texts
    assert "sales is failing" in failure
    assert "oops" in failure

    any_store.put("b.csv", sales((3, "02-28", 7)))
    project.run()
    project.run()

    assert hook.texts[1:] == ["TradeX (project): sales recovered."]


def test_beat_tells_of_a_stale_dataset_once_and_new_rows_end_it(site, hook):
    project, clock = started(site)
    clock.advance(days=3)
    for _ in range(2):
        Beat(project._workspace.backend, site.folder, LocalRunner(project._workspace.backend)).round()
    site.put("b.csv", sales((3, "03-04", 7)))
    project.run()
    assert [re.findall("stale|recovered", text) for text in hook.texts] == [["stale"], ["recovered"]]


def test_a_shop_that_stays_silent_is_no_recovery_and_needs_attention_until_it_is_dismissed(site, hook):
    keys = "event_time: at, complete: {per: shop, whole: day}, expect_every: 2d, idle_timeout: 4d"
    site.configure(f"datasets: {{sales: {{source: {{files: '*.csv'}}, {keys}}}}}")
    project = site.project(clock=(clock := FakeClock("2025-03-01T22:00:00")))
    site.put("south.csv", "at,shop\n2025-03-01,South\n")
    for day in range(1, 8):
        site.put(f"{day}.csv", f"at,shop\n2025-03-0{day},North\n")
        project.run()
        clock.advance(days=1)
    assert [re.findall(r"is (\w+):.* shop (\w+)", text) for text in hook.texts] == [
        [("stale", "South")],
        [("incomplete", "South")],
    ]
    with serving(project) as address:
        assert 'tradex_notices{name="sales"} 1.0' in httpx.get(f"{address}/metrics", trust_env=False, timeout=60).text
    assert "without shop South" in site.cli("dismiss", "sales").out
    assert not site.status()["datasets"]["sales"]["notices"]


@pytest.mark.parametrize(("minutes", "told"), [(3, []), (20, ["cannot work", "works again"])])
def test_beat_tells_once_of_an_outage_that_lasts_and_of_its_end(site, hook, monkeypatch, minutes, told):
    project, clock = started(site)
    backend, stop, passed = project._workspace.backend, threading.Event(), []
    runner = LocalRunner(backend)

    def reconcile_all():
        if len(passed) < minutes:
            raise TransientError("The ledger does not answer.")

    def wait(_):
        passed.append(clock.advance(minutes=1))
        hook.status = 500 if len(passed) < 7 else 200
        if len(passed) > minutes + 3:
            stop.set()

    monkeypatch.setattr("tradex.beat.rounds.RECONCILES_PER_LEASE", float("inf"))
    runner.reconcile_all, stop.wait = reconcile_all, wait
    Beat(backend, site.folder, runner).run(stop)
    assert [re.findall("beat (cannot work|works again)", text)[0] for text in hook.texts] == told


def test_the_measures_show_a_turn_that_no_beat_has_taken(site):
    site.configure(PROJECT.replace("expect_every: 2d", "schedule: 1h"))
    site.put("a.csv", sales((1, "02-27", 5)))
    project = site.project(clock=(clock := FakeClock(f"{datetime.now(UTC):%FT%T}")))
    project.run()
    workspace = project._workspace

    def hours_overdue():
        text = prometheus_text(workspace.backend, workspace.definition, {}).decode()
        return round(float(re.findall(r'overdue_seconds{dataset="sales"} (\S+)', text)[0]) / 3600)

    assert hours_overdue() == 0
    clock.advance(hours=4)
    assert hours_overdue() == 3
    for job_id in tick(workspace.backend, workspace.definition, site.folder, clock()):
        drive(workspace.backend, job_id)
    assert hours_overdue() == 0


def test_a_webhook_that_is_down_fails_nothing_and_is_tried_again_and_stays_secret(site, hook):
    project, _ = started(site)
    hook.status = 503
    said = site.cli("--debug", "run").err
    assert "answered 503" in said
    assert "s3cr3t" not in said

    hook.status = 200
    now = site.project()
    assert send_alerts(now._workspace.backend, project._workspace.definition) == []
    assert ["is stale" in text for text in hook.texts] == [True]


def scraped(project):
    text = prometheus_text(project._workspace.backend, project._workspace.definition, {"ingest": (7, 0)}).decode()
    families = list(text_string_to_metric_families(text))
    return text, families, {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_the_measures_say_where_things_stand(any_store):
    project, _ = started(any_store)
    any_store.put("b.csv", sales((3, "02-28", 500)))
    fails(project)

    _, _, values = scraped(project)

    assert values["tradex_dataset_event_lag_seconds", "sales"] == 2 * 3600
    assert values["tradex_dataset_watermark_lag_seconds", "sales"] == 3 * 3600
    assert values["tradex_dataset_expect_every_seconds", "sales"] == 2 * 86400
    assert values["tradex_dataset_consecutive_failures", "sales"] == 0
    assert values["tradex_result_consecutive_failures", "report", "every"] == 1
    assert values["tradex_result_state", "report", "every", "failing"] == 1
    assert (values["tradex_queue_messages", "ingest"], values["tradex_queue_consumers", "ingest"]) == (7, 0)
    assert values["tradex_run_seconds_count", "ingest", "succeeded"] == 2
    assert (
        values["tradex_run_seconds_sum", "ingest", "succeeded"] > values["tradex_last_run_seconds", "ingest", "sales"]
    )


def test_every_measure_that_the_rules_and_the_manual_name_is_exported(old_shop):
    exported = {family.name for family in scraped(old_shop.project())[1]}
    for file in (RULES, CHECKOUT / "docs" / "how-to" / "monitoring.md"):
        named = set(re.findall(r"tradex_[a-z_]+", file.read_text()))
        assert named
        assert named <= exported


@pytest.fixture
def promtool():
    folder = subprocess.check_output([sys.executable, CHECKOUT / "scripts" / "services", "path"], text=True).strip()
    promtool = shutil.which("promtool", path=os.pathsep.join([folder, os.environ["PATH"]]))
    if promtool is None:
        unavailable("promtool is not installed: scripts/services install --checks")
    return promtool


def test_the_rules_fire_on_a_stall_and_not_on_slow_data(promtool):
    cases = CHECKOUT / "tests" / "operations" / "alert_cases.yml"
    subprocess.run([promtool, "test", "rules", cases], check=True)
    assert set(re.findall(r'alertname="(\w+)', cases.read_text())) == set(
        re.findall(r"alert: (\w+)", RULES.read_text())
    )


def test_the_measures_say_when_the_broker_cannot_be_asked(old_shop, monkeypatch):
    def measures():
        with serving(old_shop.project()) as address:
            return httpx.get(f"{address}/metrics", trust_env=False, timeout=60).text

    assert "tradex_broker_unreachable 0.0" in measures()
    monkeypatch.setenv("TRADEX_BROKER_URL", f"amqp://127.0.0.1:{free_port()}//")
    monkeypatch.setenv("TRADEX_RESULT_BACKEND", f"redis://127.0.0.1:{free_port()}/0")
    assert "tradex_broker_unreachable 1.0" in measures()
    assert "No job can go on" in old_shop.cli("status", "--check", status=1).out


def test_promtool_accepts_the_rules_and_the_measures(old_shop, promtool):
    subprocess.run([promtool, "check", "rules", RULES], check=True)
    subprocess.run([promtool, "check", "metrics"], input=scraped(old_shop.project())[0], text=True, check=True)
