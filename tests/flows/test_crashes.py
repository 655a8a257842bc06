"""Whenever a local run dies, readers see the old state or the new, and the next run finishes the work.

EVERY_CRASH=1 tries every write, and not only every few.
"""

import os
import random
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import duckdb
import pytest

from tests.support.sales import REPORTS, expected_reports, project_text, sorted_rows, write_some_months
from tests.support.shop import TOTALS, amounts, export, load, open_shop
from tradex.demo.sales import NEXT_DAY, write_day

OLD = [(1, 10), (2, 20)]


def crash_images(site, tmp_path, monkeypatch, *command, stride):
    """Point the site at what each crash of the command would leave, one after the other."""
    images = tmp_path / "images"
    program = [sys.executable, "-m", "tests.support.crash_images", site.folder, images, *command]
    subprocess.run(program, cwd=Path(__file__).parents[2], check=True, capture_output=True)
    kept = sorted(images.iterdir())
    assert len(kept) > 20
    for image in kept[:: 1 if os.environ.get("EVERY_CRASH") else stride]:
        print("crashed before write", image.name)
        monkeypatch.setenv("TRADEX_STORE_URL", str(image / "store"))
        monkeypatch.setenv("TRADEX_DATABASE_URL", f"sqlite:///{image / 'ledger.db'}")
        yield image


def assert_whole(site, image, expected):
    assert amounts(site) == expected
    assert sum(int(total) for _, total in site.rows("totals")) == sum(amount for _, amount in expected)
    tree = image / "store/datasets/sales/projections/data"
    assert duckdb.sql(f"SELECT id, amount FROM '{tree}/**/*.parquet' ORDER BY id").fetchall() == expected
    assert not list(site.store.entries("datasets/sales/staging/"))
    site.cli("verify")


def test_a_crash_between_the_writes_of_a_run_loses_and_repeats_nothing(site, tmp_path, monkeypatch):
    open_shop(site, TOTALS | {"shards": 1})
    load(site, "a", "1,2024-01-05,10", "2,2024-02-05,20")
    export(site, "a", "1,2024-01-05,11", "3,2024-03-05,30")
    export(site, "b", "4,2024-03-05,40")
    new = [(1, 11), (3, 30), (4, 40)]
    for image in crash_images(site, tmp_path, monkeypatch, "run", stride=5):
        assert amounts(site) in (OLD, new)
        site.cli("run")
        assert_whole(site, image, new)


def test_a_crash_in_the_first_run_of_all_is_made_good(site, tmp_path, monkeypatch):
    open_shop(site, TOTALS | {"shards": 1}, key=["id"])
    export(site, "a", "1,2024-01-05,10", "2,2024-02-05,20")
    for image in crash_images(site, tmp_path, monkeypatch, "run", stride=11):
        site.cli("run")
        assert_whole(site, image, OLD)


@pytest.mark.parametrize(
    ("command", "new"),
    [(["backfill", "sales"], [*OLD, (3, 30)]), (["retract", "sales", "in/b.csv"], OLD[:1])],
    ids=["backfill", "retract"],
)
def test_a_backfill_or_retraction_that_dies_halfway_leaves_no_hole(site, tmp_path, monkeypatch, command, new):
    open_shop(site, TOTALS | {"shards": 1}, key=["id"], reprocess_window="7d")
    export(site, "a", "1,2024-01-05,10")
    load(site, "b", "2,2024-02-05,20")
    load(site, "late", "3,2023-12-05,30")
    for image in crash_images(site, tmp_path, monkeypatch, *command, stride=13):
        site.cli("run")
        assert amounts(site) in (OLD, new)
        site.cli(*command)
        assert_whole(site, image, new)


def test_runs_killed_at_seeded_moments_still_end_in_the_right_reports(any_store):
    site, chance = any_store, random.Random(5)
    write_some_months(site.folder, 900)
    site.configure(project_text())
    project = site.project()
    project.run("stores")
    for day in range(3):
        write_day(site.folder, NEXT_DAY + timedelta(days=day), 50)
        # Counted in finished steps, so that the kill lands inside the work on a machine of any speed.
        done = "SELECT count(*) FROM steps WHERE finished_at IS NOT NULL"
        moment = site.ledger(done)[0][0] + chance.randint(1, 3 + 3 * day)
        with site.spawn("run") as process:
            while process.poll() is None and site.ledger(done)[0][0] < moment:
                time.sleep(0.02)
            process.kill()
    site.cli("run")
    assert {name: sorted_rows(project.read_arrow(name)) for name in REPORTS} == expected_reports(site.folder)
