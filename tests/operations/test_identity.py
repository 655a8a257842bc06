"""A project, its ledger and its store know each other."""

import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.support.sites import Site
from tradex.beat.rounds import Beat
from tradex.job import runner_for

SALES = "datasets: {sales: {source: {files: '*.csv'}, event_time: at}}\n"


def shop(folder, amount, name=None):
    site = Site(folder)
    site.configure(SALES + (f"project: {name}\n" if name else ""))
    site.put(f"{amount}.csv", f"at,amount\n2025-05-01 10:00,{amount}\n")
    return site


def amounts(site):
    return sorted(site.project().read_arrow("sales")["amount"].to_pylist())


@pytest.fixture
def shared(tmp_path, monkeypatch):
    monkeypatch.setenv("TRADEX_DATABASE_URL", f"sqlite:///{tmp_path}/ledger.db")
    monkeypatch.setenv("TRADEX_STORE_URL", str(tmp_path / "store"))
    return tmp_path


def test_a_named_project_neither_writes_nor_reads_anothers_store(shared):
    (tea := shop(shared / "a", 3, "tea")).cli("run")
    books = shop(shared / "b", 40, "books")
    for command in (["run"], ["show", "sales"], ["vacuum"]):
        refusal = books.cli(*command, status=2).err
        assert '"books"' in refusal and '"tea"' in refusal and str(tea.folder) in refusal
    assert amounts(tea) == [3]


def test_projects_with_no_name_are_only_warned(shared):
    shop(shared / "tea", 3).cli("run")
    assert 'last written by "tea"' in (books := shop(shared / "books", 40)).cli("run").err
    assert "last written" not in books.cli("run").err


def test_a_project_may_be_renamed_in_place_or_moved_and_both_at_once_needs_a_word(shared):
    shop(shared / "a", 3, "tea").cli("run")
    assert "arning" not in shop(shared / "a", 4, "chai").cli("run").err
    (shared / "a").rename(shared / "b")
    assert "arning" not in shop(shared / "b", 5, "chai").cli("run").err
    (shared / "b").rename(shared / "c")
    site = shop(shared / "c", 6, "mate")
    assert "tradex adopt" in site.cli("run", status=2).err
    site.cli("adopt")
    site.cli("run")
    assert amounts(site) == [3, 4, 5, 6]


def test_a_copy_with_its_own_state_may_take_any_name(tmp_path):
    shop(tmp_path / "a", 3, "tea").cli("run")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert "arning" not in (copy := shop(tmp_path / "b", 4, "books")).cli("run").err
    assert (amounts(copy), amounts(Site(tmp_path / "a"))) == ([3, 4], [3])


def test_a_ledger_refuses_any_store_but_its_own_wherever_that_is_moved(shared, monkeypatch):
    (site := shop(shared / "a", 3)).cli("run")
    shop(shared / "a", 4)
    monkeypatch.delenv("TRADEX_STORE_URL")
    refusal = site.cli("run", status=2).err
    assert str(shared / "store") in refusal and str(site.folder / ".tradex" / "store") in refusal
    assert not list(site.folder.rglob("bronze"))

    (shared / "store").rename(shared / "moved")
    monkeypatch.setenv("TRADEX_STORE_URL", str(shared / "moved"))
    site.cli("run")
    assert amounts(site) == [3, 4]

    monkeypatch.setenv("TRADEX_STORE_URL", str(shared / "fresh"))
    site.cli("adopt")
    site.cli("run")
    assert amounts(site) == [3, 4]
    monkeypatch.setenv("TRADEX_STORE_URL", str(shared / "moved"))
    assert "another one" in site.cli("status", status=2).err


def test_a_second_ledger_on_one_store_is_warned_of(shared, monkeypatch):
    (site := shop(shared / "a", 3)).cli("run")
    monkeypatch.delenv("TRADEX_DATABASE_URL")
    assert f"last written with the ledger at {shared}/ledger.db" in site.cli("run").err


@pytest.mark.parametrize(("name", "astray"), [("what?now", "what"), ("May%20sales", "May sales/.tradex/ledger.db")])
def test_the_ledger_of_an_oddly_named_folder_lies_in_it_unless_it_is_elsewhere_already(tmp_path, name, astray):
    (site := shop(tmp_path / name, 3)).cli("run")
    assert [path.name for path in tmp_path.iterdir()] == [name]
    site.ledger("PRAGMA wal_checkpoint(TRUNCATE)")
    runs = site.runs()

    (tmp_path / astray).parent.mkdir(parents=True, exist_ok=True)
    (site.folder / ".tradex" / "ledger.db").rename(tmp_path / astray)
    assert site.runs() == runs != []
    assert not (site.folder / ".tradex" / "ledger.db").exists()


@pytest.mark.parametrize("rate", [1, 2])
def test_beat_exports_to_its_own_folder_after_a_run_from_a_copy(shared, caplog, rate):
    def tax(folder, rate):
        site = shop(shared / folder, 100, "tea")
        report = f"reports: {{tax: {{sql: SELECT sum(amount) * {rate} AS tax FROM sales}}}}\n"
        site.configure(f"{SALES}{report}exports: {{files: {{to: out/, of: [tax], format: csv}}}}\n")
        return site

    (own := tax("own", 1)).cli("run")
    os.utime(own.folder / "tradex.yaml", (0, 0))
    tax("copy", rate).cli("run")
    backend = own.project()._workspace.backend
    (beat := Beat(backend, own.folder, runner_for(backend)))._refresh()
    assert beat._definition.folder == str(own.folder.resolve())
    assert f"* {rate}" in beat._definition.reports["tax"].sql
    assert caplog.text.count("A newer project file") == rate - 1


def test_beat_in_a_stale_folder_keeps_a_colleagues_newer_definition(shared, caplog):
    def tax(folder, rate):
        site = shop(shared / folder, 100, "tea")
        aggregator = f"aggregators: {{all: {{from: sales, measures: {{tax: sum(amount * {rate})}}}}}}\n"
        site.configure(f"{SALES}project: tea\n{aggregator}reports: {{tax: {{from: all}}}}\n")
        return site

    def beat_for_a_while():
        for _ in range(3):
            beat.round()
            while stale.ledger("SELECT 1 FROM jobs WHERE status = 'running'"):
                time.sleep(0.02)

    (stale := tax("server", 1)).cli("run")
    os.utime(stale.folder / "tradex.yaml", (0, 0))
    tax("laptop", 2).cli("run")
    backend = stale.project()._workspace.backend
    beat = Beat(backend, stale.folder, runner_for(backend))
    beat_for_a_while()
    assert stale.rows("tax") == [("200",)]
    assert caplog.text.count("A newer project file") == 1

    tax("server", 3)
    beat_for_a_while()
    assert stale.rows("tax") == [("300",)]


@pytest.mark.parametrize(("kind", "warns"), [("nfs4", True), ("fuse.sshfs", True), ("ext4", False)])
def test_sqlite_on_a_network_folder_is_warned_of(tmp_path, monkeypatch, kind, warns):
    mounts = [SimpleNamespace(mountpoint="/", fstype="ext4"), SimpleNamespace(mountpoint=str(tmp_path), fstype=kind)]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    # Another device than the root's, as a mounted folder is.
    stat = Path.stat
    monkeypatch.setattr(Path, "stat", lambda path, **how: stat(Path("/dev/pts") if str(path) == "/" else path, **how))
    assert ("SQLite on a network folder" in shop(tmp_path / "a", 1).cli("run").err) == warns
