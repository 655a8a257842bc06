from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.operations import shop
from tests.operations.shop import keys, sales
from tests.support.sites import FakeClock
from tradex.beat.schedules import due_slot
from tradex.clock import utc_now, version_name
from tradex.errors import ConfigError
from tradex.jobs.owners import is_orphan, process_name
from tradex.jobs.request import latest_definition, successor
from tradex.models import jobs


def test_a_run_on_a_clock_a_year_ahead_is_noticed_and_brought_back(site, monkeypatch):
    shop.first_day(site)
    ahead = utc_now() + timedelta(days=365)
    site.put("sales/b.csv", sales((4, "02-12", 9)))
    site.put("rates/b.csv", "date,FX\n2025-02-11,30\n")
    with monkeypatch.context() as wrong:
        wrong.setattr("tradex.bronze.intake.utc_now", lambda: ahead)
        site.project(clock=lambda: ahead).run()
    site.put("sales/b.csv", sales((4, "02-12", 10)))
    said = site.cli("run")
    assert "tradex rebuild --redate" in said.out + said.err
    rows = {name: site.rows(name) for name in shop.NAMES}
    assert rows["sales"][-1][-1] == "10.00"

    site.cli("rebuild", "--redate")

    now = utc_now()
    assert not [
        key for key in keys(site) if key.endswith("/manifest.json") and version_name(now) < key.split("/")[-2] < "w"
    ]
    assert {name: site.rows(name) for name in shop.NAMES} == rows
    assert {name: site.rows(name, "--as-of", now.isoformat()) for name in shop.NAMES} == rows
    assert [row[-1] for row in site.rows("FX", "--as-of", "2025-03-02")] == ["2", "3", "4"]
    assert len(site.rows("sales", "--history")) == 5
    site.put("sales/c.csv", sales((5, "02-13", 1)))
    said = site.cli("run")
    assert "redate" not in said.out + said.err
    assert site.store.get("datasets/sales/index/current_version.txt").decode() < version_name(utc_now())
    site.cli("verify", "--deep")
    assert "Nothing is dated in the future" in site.cli("rebuild", "--redate").out


TOTAL = """
datasets: {sales: {source: {files: a.csv}, event_time: at}}
reports: {total: {sql: "SELECT sum(amount) * %d FROM sales"}}
"""


def run_ahead(site, monkeypatch, **lead):
    """A first run, of which the ledger, the copy and the result have times so far ahead."""
    ahead = utc_now() + timedelta(**lead)
    site.configure(TOTAL % 1)
    site.put("a.csv", "id,at,amount\n1,2025-02-10,5\n")
    create = jobs.create
    with monkeypatch.context() as wrong:
        wrong.setattr("tradex.bronze.intake.utc_now", lambda: ahead)
        wrong.setattr("tradex.models.definitions.utc_now", lambda: ahead)
        wrong.setattr(jobs, "create", lambda db, job: create(db, replace(job, created_at=ahead)))
        return site.project().run()


def test_an_edit_and_a_correction_count_at_once_after_a_clock_was_set_back_a_little(site, monkeypatch):
    run_ahead(site, monkeypatch, minutes=3)
    site.configure(TOTAL % 2)
    site.cli("run")
    assert site.rows("total") == [("10",)]
    site.put("a.csv", "id,at,amount\n1,2025-02-10,7\n")
    site.cli("run")
    assert site.rows("total") == [("14",)]


def test_beat_does_not_go_back_to_a_project_file_that_was_run_on_a_clock_ahead(site, monkeypatch):
    run_ahead(site, monkeypatch, days=1)
    site.configure(TOTAL % 2)
    site.cli("run")
    workspace = site.project()._workspace
    ledger, own = workspace.backend.ledger, workspace.definition
    assert latest_definition(ledger).to_json() == own.to_json()
    site.configure(TOTAL % 1)
    written_at = utc_now()
    assert successor(ledger, own, written_at) is None
    site.cli("run")
    assert successor(ledger, own, written_at)


@pytest.mark.parametrize(("made", "leased", "is_gone"), [(24, 24, True), (24, 0.01, False), (0, 24, False)])
def test_a_job_that_died_on_a_clock_ahead_holds_nothing_after_a_restart(made, leased, is_gone):
    created_at, lease_until = (utc_now() + timedelta(hours=hours) for hours in (made, leased))
    job = jobs.JobRow("j", "", "", {}, "before-the-restart:7", lease_until, created_at=created_at)
    assert is_orphan(job) == is_gone
    assert not is_orphan(replace(job, owner=process_name()))


def test_a_clock_that_differs_from_the_servers_writes_nothing(database_url, site, monkeypatch):
    monkeypatch.setenv("TRADEX_DATABASE_URL", database_url)
    project, _ = shop.first_day(site)
    site.put("sales/b.csv", sales((4, "02-12", 9)))
    before = keys(site)
    monkeypatch.setattr("tradex.publish.clocks.utc_now", lambda: utc_now() + timedelta(hours=1))

    with pytest.raises(ConfigError, match=r"The clock of .* says .*, and that of the ledger at .* says"):
        project.run()
    assert "The clock of" in site.cli("vacuum", "--older-than", "0", status=2).err

    assert keys(site) == before


def test_a_turn_that_was_noted_in_the_future_does_not_stop_a_schedule():
    now = FakeClock()()
    assert due_slot("1h", now + timedelta(days=365), now, "UTC") == now
