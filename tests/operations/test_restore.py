import sqlite3
from contextlib import closing

from tests.operations import shop
from tests.operations.shop import contents, paused_at, sales
from tradex.jobs import local


def copy_ledger(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def test_a_run_that_a_restored_ledger_revives_leaves_its_files_in_bronze(site, tmp_path, monkeypatch):
    project, clock = shop.first_day(site)
    ledger, backup = site.folder / ".tradex/ledger.db", tmp_path / "backup.db"
    clock.advance(days=1)
    site.put("sales/b.csv", sales((4, "02-12", 9)))
    with paused_at(monkeypatch, local, "run_step") as reached:
        job = project.submit("sales")
        reached()
        copy_ledger(ledger, backup)
    job.wait()
    clock.advance(days=1)
    site.put("sales/c.csv", sales((5, "02-13", 9)))
    project.run()
    before = contents(site, "bronze/")
    copy_ledger(backup, ledger)

    local.drive(project._workspace.backend, job.id)

    assert site.ledger(f"SELECT status FROM jobs WHERE id = '{job.id}'") == [("succeeded",)]
    assert contents(site, "bronze/") == before
    site.cli("rebuild")
    assert [row[0] for row in site.rows("sales")] == ["1", "2", "3", "4", "5"]
