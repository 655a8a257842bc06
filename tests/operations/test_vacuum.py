import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.operations import shop
from tests.operations.shop import contents, keys, paused_at, sales
from tests.support.sites import FakeClock
from tradex import TradexError
from tradex.clock import utc_now
from tradex.errors import StoreError
from tradex.jobs import steps
from tradex.jobs.submission import Submission
from tradex.maintenance.cleanup.garbage import Kind
from tradex.maintenance.vacuum import vacuum
from tradex.store.local import LocalStore

HOUR = timedelta(hours=1)


def sweep(site, grace=timedelta(0), **options):
    project = site.project()
    return vacuum(project._workspace.backend, project._workspace.definition, grace, **options)


def test_orphans_go_and_every_answer_stays(any_store, monkeypatch):
    def refuse(*arguments):
        raise StoreError("no commit")

    project, clock = shop.first_day(any_store)
    published = keys(any_store)
    clock.advance(days=1)
    extra = any_store.put("sales/b.csv", sales((4, "02-12", 9)))
    with monkeypatch.context() as patch, pytest.raises(TradexError, match="no commit"):
        patch.setattr(type(any_store.store), "swap", refuse)
        project.run()
    extra.unlink()
    foreign = ["notes.txt", "datasets/sales/merged/mine.csv", "datasets/theirs/staging/a", "metrics/converted/x/y"]
    for key in (*foreign, "datasets/sales/staging/attempt-0123456789ab/a", "reports/daily/.0123456789ab.tmp"):
        any_store.store.put(key, b"x")
    littered = contents(any_store)

    assert "No file to remove" in any_store.cli("vacuum").out
    planned = any_store.cli("vacuum", "--dry-run", "--older-than", "0s", "--format", "json").json()
    assert contents(any_store).items() >= littered.items()
    any_store.cli("vacuum", "--older-than", "0s")

    assert set(keys(any_store)) - {"cache/unreferenced.json"} == {*published, *foreign}
    assert {one["key"] for one in planned} == littered.keys() - {*published, *foreign}
    assert any_store.ledger("SELECT count(*) FROM steps") == [(0,)]


def test_history_outlasts_a_vacuum_and_compaction_redoes_nothing(old_shop):
    versions, results = keys(old_shop, "datasets/sales/versions/"), contents(old_shop, "reports/")
    tree = keys(old_shop, "datasets/sales/projections/data/year=2025/month=02/")

    swept = sweep(old_shop)
    sweep(old_shop)

    assert {one.kind for one in swept.removed} == {Kind.SUPERSEDED, Kind.CACHE}
    assert swept.compacted == {"sales": (len(tree), 1)}
    assert len(keys(old_shop, "datasets/sales/projections/data/year=2025/month=02/")) == 1
    assert shop.answers(old_shop) == old_shop.expected
    assert "Nothing new" in old_shop.cli("run").out
    assert (keys(old_shop, "datasets/sales/versions/"), contents(old_shop, "reports/")) == (versions, results)


def test_the_grace_counts_from_when_a_file_was_last_named(site):
    project, clock = shop.first_day(site)
    [segment] = [key for key in keys(site) if "keys-" in key]
    between = utc_now()
    clock.advance(days=1)
    site.put("sales/b.csv", sales((4, "03-01", 9), (5, "03-01", 9)))
    project.run()

    assert sweep(site, HOUR, now=between + HOUR).removed == []
    sighted = utc_now()
    # A dataset that never rests must lose its old files all the same.
    site.put("sales/c.csv", sales((6, "03-02", 9)))
    project.run()
    assert segment in {one.entry.key for one in sweep(site, HOUR, now=sighted + HOUR).removed}


@pytest.mark.parametrize(
    ("owner", "method", "when"),
    [
        (Submission, "record", lambda *_: True),
        (LocalStore, "swap", lambda store, key, *_: "head" in key),
        (LocalStore, "swap", lambda store, key, *_: "reports/" in key),
        (steps, "_perform", lambda attempt, step, own: step.kind == "chunks"),
    ],
    ids=["copied", "version written", "report written", "inputs pinned"],
)
def test_a_job_under_way_loses_nothing(old_shop, monkeypatch, owner, method, when):
    old_shop.put("sales/c.csv", sales((20, "02-20", 10)))
    with ThreadPoolExecutor(1) as pool, paused_at(monkeypatch, owner, method, when) as reached:
        before, job = set(keys(old_shop)), pool.submit(old_shop.project().run)
        reached()
        removed = {one.entry.key for _ in range(2) for one in sweep(old_shop).removed}
    job.result()

    assert removed <= before
    assert old_shop.rows("converted")[-1] == ("2025-02-20", "converted", "40")


def test_a_version_is_not_removed_because_the_ledger_says_that_its_run_failed(old_shop):
    old_shop.store.delete(["reports/daily/current/manifest.json"])
    before = keys(old_shop, "reports/daily/")
    # As in a ledger restored from a backup, whose unfinished runs were then ended.
    old_shop.ledger("UPDATE runs SET status = 'failed'")

    sweep(old_shop)

    assert keys(old_shop, "reports/daily/") == before
    old_shop.cli("rebuild")


def test_a_dataset_with_a_damaged_manifest_is_left_alone(old_shop):
    old_shop.store.delete([shop.one_key(old_shop, "datasets/sales/versions/", "manifest", 1)])
    before = keys(old_shop, "datasets/sales/")
    assert "sales was left alone" in old_shop.cli("vacuum", "--older-than", "0s").err
    assert keys(old_shop, "datasets/sales/") == before
    old_shop.verifies = False


@pytest.mark.parametrize("rules", ["key: [id]", "key: [id], revisions: latest", "description: no key"])
def test_corrections_come_to_the_same_rows_with_and_without_compaction(site, rules):
    dataset = f"{{source: {{files: '*.csv'}}, event_time: at, {rules}}}"
    site.configure(f"datasets: {{joined: {dataset}}}")
    plain = type(site)(site.folder.parent / "plain")
    plain.configure(f"datasets: {{joined: {dataset}}}")
    chance, clock = random.Random(rules), FakeClock("2025-03-01T12:00:00")
    projects, compactions = [one.project(clock=clock) for one in (site, plain)], 0
    for name in "abcbadac":
        content = sales(*((key, "02-10", chance.randrange(3)) for key in chance.sample(range(7), 3)))
        clock.advance(hours=1)
        for project in projects:
            (project.folder / f"{name}.csv").write_text(content)
            project.run()
        compactions += len(sweep(site).compacted)
        assert projects[0].read_arrow("joined") == projects[1].read_arrow("joined")
    assert compactions > 2


def test_replaced_events_go_and_a_metrics_lineage_and_its_next_run_stay(any_store):
    site = any_store
    site.configure("""
        datasets: {rates: {kind: series, source: {files: "*.csv"}}, plain: {source: {files: "*.csv"}}}
        metrics: {twice: {expression: A * 2, wait_for: all}}
        """)

    def add(day):
        site.put(f"{day}.csv", f"date,A\n2024-01-0{day},{day}\n")
        site.cli("run")

    def counts():
        by_name = dict(site.ledger("SELECT dataset_id, count(*) FROM dataset_updates GROUP BY 1"))
        tables = ("event_log", "metric_run_pending_datasets", "run_dataset_updates")
        return by_name, *(site.ledger(f"SELECT count(*) FROM {table}")[0][0] for table in tables)

    for day in (1, 2, 3):
        add(day)
    assert sweep(site, HOUR).ledger_rows == 0
    foreseen = sweep(site, dry_run=True).ledger_rows
    assert counts() == ({"rates": 3, "plain": 3, "twice": 3}, 9, 3, 3)
    assert sweep(site).ledger_rows == foreseen
    assert counts() == ({"rates": 3, "plain": 1, "twice": 1}, 3, 0, 3)
    add(4)
    assert [row[-1] for row in site.rows("twice")] == ["2", "4", "6", "8"]
