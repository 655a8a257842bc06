import errno
import os
import re
import shutil
import sqlite3
import time
from contextlib import closing, contextmanager

import pytest

from tests.operations import shop
from tests.operations.shop import contents, paused_at, sales
from tests.operations.test_erase import LEAVER, dataset, erase, from_bronze_alone, ids, orders
from tests.operations.traces import traces
from tests.support.sites import FakeClock
from tradex.errors import StoreError
from tradex.jobs import local
from tradex.maintenance.inventory import DatasetFiles, ResultFiles, dataset_layouts, result_layouts
from tradex.store.local import LocalStore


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


def named_files(site):
    """The bytes of each file that a manifest names."""
    store, definition = site.store, site.project()._workspace.definition
    found = [DatasetFiles(store, layout) for layout in dataset_layouts(store, definition)]
    found += [ResultFiles(store, layout) for layout in result_layouts(store, definition)]
    kept = (key for files in found for key in files.files if "/merged/" not in key)
    return {key: store.get(key) for key in kept}


def test_a_ledger_from_any_step_of_a_job_deletes_nothing_and_the_next_run_is_right(site, tmp_path, monkeypatch):
    project, clock = shop.first_day(site)
    state, backups, run_step = site.folder / ".tradex", [], local.run_step
    clock.advance(days=1)
    site.put("sales/b.csv", sales((4, "02-12", 9)))
    site.put("sales/a.csv", sales((1, "02-10", 6), (2, "02-11", 1), (3, "02-11", 7)))
    site.put("rates/b.csv", "date,FX\n2025-02-11,30\n")

    def backed_up(*arguments):
        copy_ledger(state / "ledger.db", backup := tmp_path / f"{arguments[-1]}.db")
        backups.append(backup)
        return run_step(*arguments)

    with monkeypatch.context() as watching:
        watching.setattr(local, "run_step", backed_up)
        job = project.run()
    clock.advance(days=1)
    site.put("sales/b.csv", sales((4, "02-12", 8)))
    site.put("rates/c.csv", "date,FX\n2025-02-11,31\n")
    project.run()
    named, wanted = named_files(site), {name: site.rows(name) for name in shop.NAMES}
    latest = shutil.copytree(state / "store", tmp_path / "store")
    assert len(backups) >= 5

    for backup in backups:
        shutil.rmtree(state / "store")
        shutil.copytree(latest, state / "store")
        copy_ledger(backup, state / "ledger.db")
        # A backup is older than any lease.
        site.ledger("UPDATE steps SET lease_until = '2000-01-01 00:00:00.000000' WHERE lease_until IS NOT NULL")
        local.drive(site.project(clock=clock)._workspace.backend, job.id)
        site.cli("vacuum", "--older-than", "0")
        assert named.items() <= contents(site).items()
        site.project(clock=clock).run()
        assert {name: site.rows(name) for name in shop.NAMES} == wanted
        site.cli("verify")


def test_a_store_from_an_older_copy_loads_again_what_is_there_and_names_what_is_not(site, tmp_path):
    project, clock = shop.first_day(site)
    store = site.folder / ".tradex/store"
    older, named = shutil.copytree(store, tmp_path / "older"), named_files(site)
    clock.advance(days=1)
    site.put("sales/b.csv", sales((4, "02-12", 9)))
    gone = site.put("sales/c.csv", sales((5, "02-12", 1)))
    site.put("rates/b.csv", "date,FX\n2025-02-11,30\n")
    project.run()
    wanted = {name: site.rows(name) for name in ("large_sales", "rates")}
    gone.unlink()
    shutil.rmtree(store)
    shutil.copytree(older, store)

    site.cli("vacuum", "--older-than", "0")
    said = site.cli("run")

    assert re.search(r"The store lacks 1 run .* sales/c\.csv", said.out + said.err)
    assert "b.csv" not in "".join(re.findall("The store lacks.*", said.out + said.err))
    assert named.items() <= contents(site).items()
    assert [row[0] for row in site.rows("sales")] == ["1", "2", "3", "4"]
    assert {name: site.rows(name) for name in wanted} == wanted


@pytest.mark.parametrize("method", ["open", "swap"])
def test_a_store_that_fails_before_a_job_starts_raises_a_tradex_error(site, monkeypatch, method):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    site.configure(shop.PROJECT)
    with monkeypatch.context() as broken, pytest.raises(StoreError, match="Read-only file system"):
        broken.setattr(LocalStore, method, refuse)
        site.project().run()


@contextmanager
def undone_by_a_backup(site, options=""):
    """Put the store of the start back at the end, and leave the files that came meanwhile, as `cp -r` does."""
    site.configure(dataset(f"load: append, {options}"))
    site.put("in/1.csv", orders((1, 10, "stays", 1), (2, 10, "leaver", 1)))
    site.cli("run")
    backup = contents(site)
    yield
    for key, data in backup.items():
        site.store.put(key, data)


def leave_two_lines_of_runs(site):
    with undone_by_a_backup(site):
        site.put("in/2.csv", orders((3, 10, "stays", 1)))
        site.cli("run")
    site.cli("rebuild")
    site.cli("run")


def leave_an_undone_checkpoint(site):
    with undone_by_a_backup(site, "keep: {raw: 0}"):
        wrong = site.put("in/2.csv", orders((3, 10, "stays", 1)))
        site.cli("run")
        site.cli("vacuum")
    wrong.unlink()


def test_a_run_that_a_backup_undid_is_not_replayed_beside_the_one_that_took_its_place(site):
    leave_two_lines_of_runs(site)

    from_bronze_alone(site)

    assert ids(site) == [1, 2, 3]


def test_a_checkpoint_of_runs_that_a_backup_undid_is_a_problem_and_expires_no_later_file(site):
    leave_an_undone_checkpoint(site)

    assert "bronze/checkpoints/orders/" in site.cli("rebuild", status=1).out
    site.put("in/3.csv", orders((4, 10, "stays", 1)))
    site.cli("run")
    assert "left alone" in site.cli("vacuum").err

    site.store.clear("bronze/checkpoints/orders/")
    site.cli("backfill", "orders")
    assert ids(site) == [1, 2, 4]


def test_rebuild_erases_again_the_copies_that_a_backup_put_back(site):
    with undone_by_a_backup(site):
        erase(site)

    assert "in/1.csv" in site.cli("verify", status=1).out
    site.cli("rebuild")

    assert ids(site) == [1]
    assert traces(site, LEAVER) == []


def test_a_ledger_is_restored_beside_a_skipped_copy_that_could_be_a_rotated_log(site):
    site.configure(dataset("load: append"))
    for name in ("in/app.csv", "in/app.1.csv"):
        site.put(name, orders((1, 10, "stays", 1)))
        site.cli("run")

    from_bronze_alone(site)
    site.cli("run")

    assert ids(site) == [1]


def test_two_lines_of_runs_are_not_replayed_together_when_the_head_is_lost(site):
    leave_two_lines_of_runs(site)
    shop.lose_ledger(site)
    site.store.delete(key for key in shop.keys(site) if not key.startswith("bronze/"))

    assert "tradex rebuild" in site.cli("run", status=1).err
    site.cli("rebuild")
    assert ids(site) == [1, 2, 3]


def test_no_replay_starts_from_the_checkpoint_of_a_run_that_a_backup_undid(site):
    leave_an_undone_checkpoint(site)
    site.cli("rebuild", status=1)
    site.put("in/3.csv", orders((4, 10, "stays", 1)))
    site.cli("run")

    assert "is of a run that it does not have" in site.cli("backfill", "orders", status=1).err
    assert ids(site) == [1, 2, 4]
    site.verifies = False


def test_a_store_from_before_a_retraction_says_to_repeat_it(site):
    with undone_by_a_backup(site):
        before = set(shop.keys(site))
        site.cli("retract", "orders", "in/1.csv")
    site.store.delete(set(shop.keys(site)) - before)

    said = site.cli("rebuild")
    assert "If one was a retraction or a backfill, repeat it" in " ".join((said.out + said.err).split())


@pytest.mark.parametrize("was_there", [True, False])
def test_a_copy_that_only_a_lost_ledger_knew_as_skipped_undoes_no_revision(site, was_there):
    site.configure(dataset("key: [id], revisions: latest"))
    for name, total in (("1", 10), ("copy", 10), ("2", 12)):
        if was_there or name != "copy":
            site.put(f"in/{name}.csv", orders((1, 10, "stays", total)))
            site.cli("run")
    if not was_there:
        site.put("in/copy.csv", orders((1, 10, "stays", 10)))
    os.utime(site.folder / "in/copy.csv", (time.time() + (-60 if was_there else 60),) * 2)
    shop.lose_ledger(site)

    said = site.cli("rebuild").err
    site.cli("run")

    assert ("in/copy.csv has the bytes of in/1.csv" in said) != was_there
    assert site.rows("orders")[0][-1] == ("12" if was_there else "10")


def test_rebuild_tells_of_a_bronze_that_is_newer_than_the_rest_of_the_backup(site, tmp_path):
    site.configure(dataset())
    own, backup = site.folder / ".tradex", tmp_path / "backup"
    for key in (1, 2):
        site.put(f"in/{key}.csv", orders((key, 10, "stays", 10)))
        site.cli("run")
        (site.folder / f"in/{key}.csv").unlink()
        if key == 1:
            shutil.copytree(own / "store/datasets", backup)
    shop.lose_ledger(site)
    shutil.rmtree(own / "store/datasets")
    shutil.copytree(backup, own / "store/datasets")

    assert "delete datasets/orders/index/head.json" in site.cli("rebuild").err
    (own / "store/datasets/orders/index/head.json").unlink()

    assert not site.cli("rebuild").err
    assert ids(site) == [1, 2]


def test_the_times_before_a_table_became_a_snapshot_have_all_their_files_also_from_bronze_alone(site):
    site.configure(dataset("key: [id]"))
    for key in (1, 2, 3):
        site.put(f"in/{key}.csv", orders((key, 10, "stays", 10)))
        site.cli("run")
    site.configure(dataset("key: [id], load: snapshot"))
    site.put("in/4.csv", orders((4, 10, "stays", 10)))
    site.cli("run")
    history = site.project().read_arrow("orders", history=True)
    third = sorted(history["valid_from"].to_pylist())[2]
    assert site.project().read("orders", as_of=third)["id"].tolist() == [1, 2, 3]

    from_bronze_alone(site)

    assert [version["rows"] for version in site.cli("versions", "orders", "--format", "json").json()] == [4, 3, 2, 1]
    assert site.project().read_arrow("orders", history=True) == history
    site.cli("verify", "--deep")


@pytest.mark.parametrize("command", ["retract orders in/1.csv", "erase orders --column id --value 1 --yes"])
def test_the_first_run_after_an_edit_to_snapshot_mends_the_history_that_an_earlier_command_made(site, command):
    site.configure(dataset("key: [id]"))
    for key in (1, 2, 3):
        site.put(f"in/{key}.csv", orders((key, 10, "stays", 10)))
        site.cli("run")
    site.configure(dataset("key: [id], load: snapshot"))

    assert "rows may be missing" in site.cli(*command.split()).err
    assert "rows may be missing" not in site.cli("run").err

    history = site.project().read_arrow("orders", history=True).to_pylist()
    assert sorted((row["id"], row["valid_to"]) for row in history) == [(2, None), (3, None)]


def test_bronze_alone_gives_a_version_to_a_run_that_todays_definition_would_refuse_if_it_were_new(site):
    for day, rows in ((1, 200), (2, 2), (3, 3)):
        site.configure(dataset("key: [id], load: snapshot" if day == 3 else "key: [id]"))
        site.put("in/all.csv", orders(*((key, 10, "stays", day) for key in range(1, rows + 1))))
        site.project(clock=FakeClock(f"2025-03-0{day}T12:00:00")).run()
    assert ids(site, "--as-of", "2025-03-02T18:00") == [1, 2]

    from_bronze_alone(site)

    assert ids(site, "--as-of", "2025-03-02T18:00") == [1, 2]
    site.cli("verify", "--deep")


def test_rebuild_names_a_new_file_that_may_be_a_loaded_one_renamed_and_its_advice_works(site):
    site.configure(dataset("load: replace_file"))
    site.put("in/1.csv", orders((1, 10, "stays", 10)))
    site.cli("run")
    (site.folder / "in/1.csv").rename(site.folder / "in/one.csv")
    site.cli("run")
    site.put("in/one.csv", orders((2, 10, "stays", 12)))
    shop.lose_ledger(site)

    said = " ".join(site.cli("rebuild").err.split())
    assert "in/one.csv will be loaded as new, and the source no longer has in/1.csv" in said
    (site.folder / "in/one.csv").rename(site.folder / "in/1.csv")
    site.cli("run")

    assert ids(site) == [2]


def _day(site, name, number, amount=1):
    site.put(f"{name}.csv", f"id,amount\n{number},{amount}\n")
    return site.cli("run").err


def _older_store(site, tmp_path, keys, later):
    """Load a file, back the store up, load the `later` ones, and put the backup in place."""
    site.configure(f"datasets: {{sales: {{source: {{files: '*.csv'}}, {keys}}}}}")
    _day(site, "today", 1)
    older = shutil.copytree(store := site.folder / ".tradex/store", tmp_path / "older")
    for number, name in enumerate(later, 2):
        _day(site, name, number)
    shutil.rmtree(store)
    shutil.copytree(older, store)


@pytest.mark.parametrize(("load", "warns"), [("append", True), ("replace_file", False)])
def test_an_older_store_tells_of_lost_copies_of_a_file_that_comes_again(site, tmp_path, load, warns):
    _older_store(site, tmp_path, f"load: {load}", ["today", "today"])
    assert ("earlier copies of today.csv" in _day(site, "today", 9)) == warns


@pytest.mark.parametrize(("later", "warns"), [(["x", "fixes"], True), (["x_9", "x_10"], False)])
def test_an_older_store_tells_of_files_that_apply_in_another_order(site, tmp_path, later, warns):
    _older_store(site, tmp_path, "load: upsert, key: [id]", later)
    assert ("had come after" in site.cli("run").err) == warns


def test_a_run_over_a_gap_in_bronze_says_that_rows_are_missing(site):
    site.verifies = False
    site.configure("datasets: {sales: {source: {files: '*.csv'}, load: append}}")
    for number in range(3):
        _day(site, f"day_{number}", number)
    shutil.rmtree(site.folder / ".tradex/store/datasets")
    shutil.rmtree(next((site.folder / ".tradex/store/bronze").rglob("day_1.csv")).parents[1])
    assert "Bronze lacks 1 run" in _day(site, "day_3", 3)


def test_rebuild_names_the_runs_that_a_backup_undid_after_the_dataset_has_gone_on(site, tmp_path):
    site.configure("datasets: {sales: {source: {files: '*.csv'}, load: append}}")
    _day(site, "a", 1)
    backup = shutil.copytree(site.folder / ".tradex/store", tmp_path / "backup")
    _day(site, "b", 2)
    (site.folder / "b.csv").unlink()
    shutil.copytree(backup, site.folder / ".tradex/store", dirs_exist_ok=True)
    _day(site, "c", 3)
    assert "1 run that a backup undid" in site.cli("rebuild").err


def test_a_metric_over_a_lost_report_verifies_after_a_rebuild_and_a_lost_one_says_that_it_thawed(site):
    site.configure("""
        datasets: {sales: {source: {files: '*.csv'}, event_time: day}}
        reports: {daily: {sql: "FROM sales", series: {time: day, code: T, value: amount}}}
        metrics: {closed: {expression: T * 1, reprocess_window: 10d}}
    """)
    site.put("a.csv", "day,amount\n2024-01-01,10\n2024-03-01,20\n")
    site.cli("run")
    for lost in ("reports", "metrics"):
        shutil.rmtree(site.folder / ".tradex/store" / lost)
        assert ("closed is computed afresh" in site.cli("rebuild").err) == (lost == "metrics")
        site.cli("verify", "--deep")
