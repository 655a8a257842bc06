"""Alerts on the values of results, and the bodies that chat services take."""

import pytest

from tests.support.api_server import ApiServer
from tradex.beat.webhooks import body

DISCORD = "/api/webhooks/1234/t0ken"
TEAMS = "/powerautomate/automations/direct/workflows/9f/triggers/manual/paths/invoke"
PROJECT = """
datasets:
  river: {{kind: series, source: {{files: "*.csv"}}}}
reports:
  floods: {{from: river, alert_when: "{rows}"}}
metrics:
  metres: {{expression: LEVEL / 100, alert_when: "{newest}", checks: [value < 50]}}
"""


@pytest.fixture
def hook(monkeypatch):
    with ApiServer() as server:
        for path in ("/hook", DISCORD, TEAMS):
            server.route(path, {})
        monkeypatch.setenv("TRADEX_ALERT_URL", server.url + "/hook")
        yield server


def measure(site, hook, day, level, status=0):
    """The alerts that one more reading sets off."""
    sent = len(hook.requests)
    site.put(f"{day}.csv", f"date,LEVEL\n2025-04-{day:02},{level}\n")
    site.cli("run", status=status)
    return [request.json["text"].partition("): ")[2] for request in hook.requests[sent:]]


@pytest.mark.both_runners
def test_a_metric_alerts_when_its_newest_value_starts_and_stops_meeting_the_condition(site, hook):
    site.configure(PROJECT.format(rows="value < 0", newest="value > 4"))
    assert measure(site, hook, 1, 300) == []
    [text] = measure(site, hook, 2, 450)
    assert text == "metres needs a look: value > 4 holds, for obs_time=2025-04-02T00:00:00Z, value=4.5"
    assert measure(site, hook, 3, 500) == []
    assert "alert: metres: value > 4 holds" in site.cli("status").out
    assert measure(site, hook, 4, 200) == ["metres no longer meets its alert_when."]
    assert len(measure(site, hook, 5, 401)) == 1
    assert {run["status"] for run in site.runs()} == {"succeeded"}


def test_a_report_alerts_for_any_row_and_a_new_condition_recomputes_nothing(site, hook):
    site.configure(PROJECT.format(rows="value > 900", newest="value > 40"))
    assert measure(site, hook, 1, 600) + measure(site, hook, 2, 100) == []
    runs = site.runs()
    site.configure(PROJECT.format(rows="value > 500", newest="value > 41"))
    [text] = measure(site, hook, 2, 100)
    assert text.startswith("floods needs a look") and "2025-04-01" in text
    assert [run for run in site.runs() if run["kind"] != "ingest"] == [run for run in runs if run["kind"] != "ingest"]


def test_a_failure_in_between_neither_ends_nor_repeats_the_alert(site, hook):
    site.configure(PROJECT.format(rows="value < 0", newest="value > 4"))
    assert len(measure(site, hook, 1, 450)) == 1
    [failing] = measure(site, hook, 2, 9000, status=1)
    assert failing.startswith("metres is failing") and "\n" not in failing
    site.cli("retract", "river", "2.csv", status=None)
    site.put("2.csv", "date,LEVEL\n2025-04-03,460\n")
    site.cli("run")
    assert [request.json["text"].partition("): ")[2] for request in hook.requests[2:]] == ["metres recovered."]


def test_a_condition_that_cannot_be_worked_out_is_told_and_fails_no_run(site, hook):
    site.configure(PROJECT.format(rows="valeu > 1", newest="value > 40"))
    [text] = measure(site, hook, 1, 300)
    assert "cannot be checked" in text and 'Did you mean "value"' in text
    site.configure(PROJECT.format(rows="value > 1", newest="level > 40"))
    assert 'A metric has no column "level"' in site.cli("run", status=2).err


def test_each_service_gets_the_body_that_it_takes(site, hook, monkeypatch):
    for day, path in enumerate(("/hook", DISCORD, TEAMS), 1):
        monkeypatch.setenv("TRADEX_ALERT_URL", f"{hook.url}{path}?sig=1")
        site.configure(PROJECT.format(rows="value < 0", newest="value > 4"))
        measure(site, hook, day, 900 if day % 2 else 100)
    plain, discord, teams = (request.json for request in hook.requests)
    assert list(plain) == ["text"]
    assert (discord["content"], discord["allowed_mentions"]) == (discord["text"], {"parse": []})
    [attachment] = teams["attachments"]
    assert (teams["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    assert attachment["content"]["body"][0]["inlines"][0]["text"] == teams["text"]


def test_a_long_text_is_cut_to_what_discord_takes():
    assert body(DISCORD, "x" + "\N{WATER WAVE}" * 2000)["content"] == "x" + "\N{WATER WAVE}" * 999


@pytest.mark.parametrize("where", ["value > 0", "value < 0"])
def test_a_condition_on_a_missing_column_fails_the_status_check_with_or_without_rows(site, where):
    project = PROJECT.replace("from: river", f"from: river, where: {where}")
    site.configure(project.format(rows="valeu > 1", newest="value > 40"))
    site.put("1.csv", "date,LEVEL\n2025-04-01,300\n")
    site.cli("run")
    assert 'no column "valeu"' in " ".join(site.cli("status", "--check", status=1).out.split())
    site.configure(project.format(rows="value > 1", newest="value > 40"))
    site.cli("status", "--check")


@pytest.mark.parametrize("rows", ["", "north,\n"])
def test_a_column_that_has_no_value_yet_does_not_fail_the_status_check(site, rows):
    site.configure("""
        datasets: {sales: {source: {files: '*.csv'}}}
        reports: {refunds: {sql: select * from sales, alert_when: refund > 5}}
    """)
    site.put("1.csv", f"shop,refund\n{rows}")
    site.cli("run")
    site.cli("status", "--check")
    site.put("2.csv", "shop,refund\nsouth,9\n")
    site.cli("run")
    assert "refund > 5 holds" in " ".join(site.cli("status").out.split())
