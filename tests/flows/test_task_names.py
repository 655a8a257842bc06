"""Each kind of step is a Celery task of its own."""

from collections import defaultdict

import pytest

from tests.cluster.stall import PROJECT, assert_right, open_stall
from tradex.config.settings import Settings
from tradex.jobs import local
from tradex.tasks import broker
from tradex.tasks.celery import app


def test_steps_are_sent_under_registered_names_that_say_what_they_do(site, monkeypatch):
    project = open_stall(site)
    project_file = PROJECT.format(shards=2) + "exports: {copy: {of: [daily], to: out/daily.csv}}\n"
    site.configure(project_file)
    groups, advance = [], local.advance
    monkeypatch.setattr(local, "advance", lambda *call: groups.extend(sent := advance(*call)) or sent)
    monkeypatch.setattr(local, "reconcile", lambda *call, **_: local.advance(*call))
    project.run()
    site.cli("project", "sales", "--force")
    unconnected = broker.Broker(Settings("", "", "amqp://unused.invalid", "redis://unused.invalid"))
    names = {unconnected._step(group, "id", 0).task for group in groups}
    kinds = ("ingest", "projection", "filter", "aggregator", "report", "metric", "export")
    assert names == {f"tradex.{kind}" for kind in kinds} and names <= app.tasks.keys()


@pytest.mark.both_runners
def test_a_step_sent_under_the_first_releases_name_is_run(site, monkeypatch):
    monkeypatch.setattr(broker, "STEP_TASKS", defaultdict(lambda: "tradex.run_step"))
    open_stall(site, days=1).run()
    assert_right(site)
