import random
import shutil
import struct
import tempfile
from datetime import date, timedelta
from itertools import pairwise

import pyarrow.parquet as pq
import pytest

from tests.operations import shop
from tests.operations.shop import alter, answers, contents, keys, lose_ledger, one_key, problems, sales
from tests.support.api_server import ApiServer
from tests.support.sites import FakeClock
from tradex import TradexError
from tradex.store.local import LocalStore


def versions(site):
    return {key: data for key, data in contents(site, "datasets/").items() if "/versions/" in key}


def history(site, name):
    """Each version of a name, and how its rows differ from those of the one before."""
    listed = site.cli("versions", name, "--format", "json").json()
    names = sorted(entry["version"] for entry in listed)
    changes = [site.cli("diff", name, *pair, "--format", "json").json() for pair in pairwise(names)]
    return listed, changes


def test_a_lost_ledger_comes_back_with_the_same_answers_and_no_new_version(any_store):
    shop.with_history(any_store)
    before, stored = answers(any_store), keys(any_store)
    ingests = {run["id"] for run in any_store.runs() if run["kind"] == "ingest"}
    lose_ledger(any_store)
    assert all("tradex rebuild" in problem["repair"] for problem in problems(any_store))

    any_store.cli("rebuild")

    assert answers(any_store) == before
    assert keys(any_store) == stored
    assert ingests < {run["id"] for run in any_store.runs()}
    assert {run["kind"] for run in any_store.runs()} == {"ingest", "report", "metric"}
    assert "Nothing new" in any_store.cli("run").out


def _values(site, name):
    return site.project().read_arrow(name)["value"].to_pylist()


def _days(count):
    return "date,A\n" + "".join(f"{date(2020, 1, 1) + timedelta(n)},{n + 0.5}\n" for n in range(count))


def _spoil(site, key, value):
    """Put another number in the place of one, so that the file still reads."""
    path = site.store.path(key)
    data = path.read_bytes()
    assert struct.pack("<d", value) in data
    path.write_bytes(data.replace(struct.pack("<d", value), struct.pack("<d", -1)))


def test_a_damaged_file_reaches_no_new_version_of_its_metric(site):
    site.configure("datasets: {rates: {kind: series, source: {files: '*.csv'}}}\nmetrics: {twice: A * 2}")
    site.put("1.csv", _days(40))
    site.cli("run")
    _spoil(site, one_key(site, "metrics/twice/", "part-00000"), 7)
    site.put("2.csv", _days(41))
    site.cli("run")
    assert _values(site, "twice") == [2 * n + 1 for n in range(41)]
    site.cli("rebuild")


def test_rebuild_redoes_what_was_computed_from_a_damaged_file(site):
    project = "datasets: {rates: {kind: series, source: {files: '*.csv'}}}\nmetrics: {twice: A * 2%s}"
    site.configure(project % "")
    site.put("1.csv", _days(5))
    site.cli("run")
    _spoil(site, one_key(site, "metrics/twice/", "part-00000"), 7)
    site.configure(project % ", more: twice + 1, most: more + 1")
    site.cli("run")
    assert _values(site, "most") == [3, 5, 7, 1, 11]

    site.cli("rebuild")

    assert _values(site, "most") == [3, 5, 7, 9, 11]


@pytest.mark.parametrize(
    ("dataset", "column"), [("kind: series, revisions: latest", "value"), ("key: date, load: upsert", "A")]
)
def test_a_run_copies_no_damaged_rows_into_a_new_version(site, dataset, column):
    site.configure(
        f"""
        datasets:
          rates: {{source: {{files: "*.csv"}}, {dataset}}}
        reports:
          total: {{sql: SELECT sum({column}) AS value FROM rates}}
        """
    )
    project = site.project(clock=(clock := FakeClock("2025-03-01T12:00:00")))
    site.put("1.csv", "date,A\n2020-01-01,1.5\n2020-01-02,2.5\n")
    project.run()
    part = site.folder / ".tradex/store" / one_key(site, "datasets/rates/versions/", "part-00000")
    rows = pq.read_table(part, partitioning=None)
    pq.write_table(rows.set_column(rows.column_names.index(column), rows.field(column), [[1000.0, 1000.0]]), part)
    clock.advance(days=1)
    site.put("2.csv", "date,A\n2020-01-02,2\n")
    with pytest.raises(TradexError, match="is damaged"):
        project.run()

    site.cli("rebuild")
    project.run()

    assert _values(site, "total") == [3.5]
    site.cli("verify", "--deep")


def test_no_other_machine_keeps_its_copy_of_a_file_that_rebuild_has_mended(any_store, tmp_path, monkeypatch):
    def on(machine):
        (tmp_path / machine).mkdir(exist_ok=True)
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / machine))
        return any_store

    on("first").configure("datasets: {rates: {kind: series, source: {files: '*.csv'}}}\nmetrics: {twice: A * 2}")
    any_store.put("1.csv", _days(5))
    any_store.cli("run")
    sound = any_store.store.get(key := one_key(any_store, "metrics/twice/", "part-00000"))
    any_store.store.put(key, sound.replace(struct.pack("<d", 7), struct.pack("<d", -1)))
    assert _values(on("second"), "twice") == [1, 3, 5, -1, 9]

    on("first").cli("rebuild")

    assert _values(on("second"), "twice") == [1, 3, 5, 7, 9]


def test_a_lost_pointer_goes_to_a_version_that_an_older_ledger_never_heard_of(site):
    site.configure(
        """
        datasets: {rates: {kind: series, source: {files: "*.csv"}, revisions: latest}}
        metrics: {frozen: {expression: A * 3, reprocess_window: 2d}}
        """
    )
    site.put("1.csv", _days(9))
    site.cli("run")
    site.ledger("VACUUM INTO :path", path=str(backup := site.folder / "backup"))
    site.put("2.csv", "date,A\n2020-01-01,1000\n")
    site.cli("run")
    site.cli("backfill", "frozen")
    lose_ledger(site)
    backup.rename(site.folder / ".tradex/ledger.db")
    site.store.delete(["metrics/frozen/current/manifest.json"])

    site.cli("rebuild")

    assert _values(site, "frozen")[0] == 3000


def test_bronze_alone_gives_back_every_version_byte_for_byte(old_shop):
    before = versions(old_shop)
    for folder in (
        "sales",
        "rates",
        *(f".tradex/store/{name}" for name in ("datasets", "reports", "metrics", "cache")),
    ):
        shutil.rmtree(old_shop.folder / folder)
    lose_ledger(old_shop)

    old_shop.cli("rebuild")

    assert versions(old_shop) == before
    assert answers(old_shop) == old_shop.expected
    assert "Nothing new" in old_shop.cli("run").out


FILES = {
    "head": ("datasets/sales/", "head.json", 0),
    "current version": ("datasets/sales/", "current_version", 0),
    "projection": ("datasets/rates/", "projections/manifest", 0),
    "first version's manifest": ("datasets/sales/versions/", "manifest", 0),
    "first version's part": ("datasets/sales/versions/", "part-", 0),
    "plain tree": ("datasets/sales/projections/", ".parquet", -1),
    "history": ("datasets/rates/versions/", "part-", -1),
    "current rows of series": ("datasets/rates/merged/", "current-", 0),
    "Bronze manifest": ("bronze/", "manifest", 0),
    "result's pointer": ("reports/daily/", "current/", 0),
    "result's current file": ("metrics/converted/", "part-", -1),
    "result's first file": ("reports/large_sales/", "part-", 0),
}


@pytest.mark.parametrize("what", FILES)
def test_a_damaged_file_is_named_by_verify_and_put_back_by_rebuild(old_shop, what):
    key, before, stored = one_key(old_shop, *FILES[what]), versions(old_shop), keys(old_shop)
    alter(old_shop, key)
    assert "tradex rebuild" in {problem["key"]: problem["repair"] for problem in problems(old_shop)}[key]

    old_shop.cli("rebuild")

    assert versions(old_shop) == before
    assert [key for key in keys(old_shop) if "/v20" in key] == [key for key in stored if "/v20" in key]
    assert old_shop.rows("converted") == [
        ("2025-02-10", "converted", "12"),
        ("2025-02-11", "converted", "210"),
        ("2025-02-12", "converted", "45"),
    ]


@pytest.mark.parametrize("seed", range(4))
def test_any_loss_outside_the_raw_files_is_made_good(old_shop, seed):
    chance = random.Random(seed)
    if seed % 2:
        old_shop.cli("vacuum", "--older-than", "0s")
    for key in keys(old_shop):
        if not key.startswith("bronze/") and chance.random() < 0.25:
            alter(old_shop, key) if chance.random() < 0.5 else old_shop.store.delete([key])
    if seed >= 2:
        lose_ledger(old_shop)

    old_shop.cli("rebuild")

    assert answers(old_shop) == old_shop.expected
    assert "Nothing new" in old_shop.cli("run").out


def test_files_written_after_a_compaction_come_back_too(any_store):
    project, clock = shop.first_day(any_store)
    for day in (12, 13):
        clock.advance(days=1)
        any_store.put(f"sales/{day}.csv", sales((day, f"02-{day}", 9)))
        project.run()
        assert "Joined" in any_store.cli("vacuum", "--older-than", "0s").out
    before, stored = history(any_store, "sales"), keys(any_store, "datasets/sales/")
    any_store.store.delete(key for key in stored if not key.endswith(("head.json", "manifest.json")))

    any_store.cli("rebuild")

    assert history(any_store, "sales") == before
    assert [row[0] for row in any_store.rows("sales")] == ["1", "2", "3", "12", "13"]


@pytest.mark.parametrize("keeps_ledger", [True, False])
def test_versions_of_an_earlier_definition_are_made_again(site, keeps_ledger):
    project, clock = shop.first_day(site)
    clock.advance(days=1)
    site.configure(shop.PROJECT.replace("decimal(2)", "float"))
    project.run()
    before, stored = answers(site), versions(site)
    site.store.delete(key for key in stored if key.endswith(".parquet"))
    if not keeps_ledger:
        lose_ledger(site)

    said = site.cli("rebuild").err

    assert answers(site) == before
    assert (versions(site) == stored) == keeps_ledger
    assert ("cannot be had as they were" in said) != keeps_ledger


@pytest.fixture
def upgrade(monkeypatch):
    """From the call on, each Parquet footer differs, as it does under another version of pyarrow."""
    close = pq.ParquetWriter.close

    def close_with_a_mark(writer):
        if writer.is_open:
            writer.add_key_value_metadata({"written by": "a later library"})
        close(writer)

    return lambda: monkeypatch.setattr(pq.ParquetWriter, "close", close_with_a_mark)


@pytest.mark.parametrize("place", ["", "reports/"])
def test_a_rebuild_that_writes_other_bytes_loses_no_version(old_shop, upgrade, place):
    before, stored = {name: history(old_shop, name) for name in shop.NAMES}, contents(old_shop)
    data = [key for key in stored if key.endswith(".parquet") and "/projections/" not in key]
    old_shop.store.delete(key for key in stored if key.endswith(".parquet") and key.startswith(place))
    upgrade()

    said = old_shop.cli("rebuild")

    assert "All is in order" in said.out and not said.err
    assert problems(old_shop) == []
    assert answers(old_shop) == old_shop.expected
    for name, (listed, changes) in before.items():
        listed_now, changes_now = history(old_shop, name)
        assert listed_now[-len(listed) :] == listed
        assert changes_now[: len(changes)] == changes
    after = contents(old_shop)
    assert not [key for key in data if key.startswith("reports/") and key in after]
    assert not [key for key in data if after.get(key, stored[key]) != stored[key]]
    assert "Nothing new" in old_shop.cli("run").out


@pytest.mark.parametrize("seed", range(3))
def test_damage_to_some_files_is_mended_with_other_bytes(old_shop, upgrade, seed):
    chance = random.Random(seed)
    before = {name: history(old_shop, name)[0] for name in shop.NAMES}
    for key in keys(old_shop):
        if key.endswith(".parquet") and "/projections/" not in key and chance.random() < 0.3:
            old_shop.store.put(key, b"damaged")
    upgrade()

    assert "All is in order" in old_shop.cli("rebuild").out

    old_shop.cli("vacuum", "--older-than", "0s")
    assert answers(old_shop) == old_shop.expected
    assert all(history(old_shop, name)[0][-len(listed) :] == listed for name, listed in before.items())


def test_a_frozen_metric_is_made_again_with_the_values_that_it_kept(site, upgrade):
    site.configure("""
        datasets: {rates: {kind: series, source: {files: '*.csv'}, revisions: latest}}
        metrics: {double: {expression: FX * 2, reprocess_window: 2d}}
    """)
    for name, rows in (("a", "2025-01-01,1\n2025-02-01,2\n"), ("b", "2025-01-01,5\n2025-02-02,3\n")):
        site.put(f"{name}.csv", f"date,FX\n{rows}")
        site.cli("run")
    site.store.delete(key for key in keys(site, "metrics/") if key.endswith(".parquet"))
    upgrade()

    assert "All is in order" in site.cli("rebuild").out

    assert [row[2] for row in site.rows("double")] == ["2", "4", "6"]
    assert len(history(site, "double")[0]) == 2


def test_frozen_values_whose_version_keep_removed_are_not_changed_in_silence(site):
    site.configure("""
        keep: {versions: 1d}
        datasets: {rates: {kind: series, source: {files: '*.csv'}, revisions: latest}}
        metrics: {double: {expression: FX * 2, reprocess_window: 2d}}
    """)
    project = site.project(clock=(clock := FakeClock("2025-03-01T12:00:00")))
    for name, rows in (("a", "2025-01-01,1\n2025-02-01,2\n"), ("b", "2025-01-01,5\n2025-02-02,3\n")):
        site.put(f"{name}.csv", f"date,FX\n{rows}")
        project.run()
        clock.advance(days=1)
    site.cli("vacuum", "--older-than", "0s")
    site.store.delete(key for key in keys(site, "metrics/") if key.endswith(".parquet"))

    assert "cannot be made again" in site.cli("rebuild").err


@pytest.mark.parametrize("part", ["manifest", ""])
def test_a_version_that_cannot_be_made_again_is_named_and_all_is_not_in_order(old_shop, part):
    listed = [entry["version"] for entry in history(old_shop, "daily")[0]]
    lost = listed[-1] if part else listed[0]
    old_shop.store.delete([f"reports/daily/{lost}/manifest.json"] if part else keys(old_shop, "reports/daily/"))

    said = old_shop.cli("rebuild")

    assert lost in said.err
    assert "in order" not in said.out and "not all could be restored" in said.out
    assert answers(old_shop) == old_shop.expected


def test_a_lost_raw_file_comes_back_from_its_original(old_shop):
    key = one_key(old_shop, "bronze/source_system=files/dataset=sales/", "b.csv")
    alter(old_shop, key)
    original = (old_shop.folder / "sales/b.csv").rename(old_shop.folder / "b.csv")

    refusal = old_shop.cli("rebuild", status=1)
    assert "put the original back at sales/b.csv" in refusal.out
    original.rename(old_shop.folder / "sales/b.csv")
    old_shop.cli("rebuild")

    assert old_shop.store.get(key) == (old_shop.folder / "sales/b.csv").read_bytes()


@pytest.mark.parametrize("loses_silver", [False, True])
def test_a_raw_file_that_is_gone_for_good_can_be_given_up(old_shop, loses_silver):
    for name in ("sales", "rates"):
        (old_shop.folder / name / "b.csv").unlink()
        old_shop.store.delete([one_key(old_shop, f"bronze/source_system=files/dataset={name}/", "b.csv")])
    if loses_silver:
        old_shop.store.clear("datasets/")
    assert "--without-lost" in old_shop.cli("rebuild", status=1).out

    old_shop.cli("rebuild", "--without-lost")

    assert [row[0] for row in sorted(old_shop.rows("sales"))] == ["1", "2", "3"]
    assert [row[2] for row in old_shop.rows("converted")] == ["12", "21"]
    old_shop.cli("backfill", "rates")


def test_a_cursor_and_an_idle_watermark_come_back_with_the_source_gone(site):
    clock = FakeClock("2025-03-01T12:00:00")
    with ApiServer() as server:
        url = server.route("/r", [{"date": "2025-02-27", "FX": 2}, {"date": "2025-02-28", "FX": 3}])
        site.configure(f"""
            datasets:
              rates:
                kind: series
                idle_timeout: 1d
                source: {{http: {{url: "{url}", params: {{since: "{{cursor}}"}}, cursor: {{type: date, field: date}}}}}}
        """)
        site.project(clock=clock).run()
        clock.advance(days=2)
        site.project(clock=clock).run()
    site.store.clear("datasets/rates/index/")
    site.store.delete([one_key(site, "bronze/", "records-")])
    lose_ledger(site)

    site.cli("rebuild")

    state = site.status()["datasets"]["rates"]
    assert (state["cursor"], state["watermark"]) == ("2025-02-28", "2025-03-03T12:00:00Z")
    assert site.ledger("SELECT last_success_cursor_value FROM pipeline_state") == [("2025-02-28",)]
    assert site.ledger("SELECT count(*) FROM bronze_record_index WHERE kind = 'record'") == [(2,)]


def test_a_version_that_its_owner_has_not_projected_stays_unseen(site):
    site.configure("datasets: {sales: {source: {files: '*.csv'}, event_time: at, projection: {auto_project: false}}}")
    site.put("a.csv", sales((1, "02-10", 5)))
    site.cli("run")
    site.cli("project", "sales")
    site.put("b.csv", sales((2, "02-11", 5)))
    site.cli("run")
    site.store.clear("datasets/sales/projections/")

    site.cli("rebuild")

    assert [row[0] for row in site.rows("sales")] == ["1"]


def test_rebuilding_a_sound_project_changes_nothing(old_shop):
    before, runs = contents(old_shop), old_shop.runs()
    assert "Nothing to restore" in old_shop.cli("rebuild").out
    assert (contents(old_shop), old_shop.runs()) == (before, runs)


def test_results_can_be_checked_deeply_once_the_snapshot_that_they_read_was_made_again(site):
    site.configure("datasets: {sales: {source: {files: '*.csv'}, event_time: at}}\nreports: {all: {from: sales}}")
    for number in (1, 2):
        site.put(f"{number}.csv", sales((number, "02-10", 5)))
        site.cli("run")
    site.cli("vacuum", "--older-than", "0s")
    site.cli("backfill", "all")
    site.store.clear("datasets/")

    site.cli("rebuild")

    assert site.cli("verify", "--deep", "--format", "json").json() == []


def test_an_edit_lists_a_bad_record_once_though_the_same_run_fetches_it_again(site):
    text = "datasets: {t: {source: {http: {url: '%s'}}, key: [id], bad_rows: quarantine, checks: ['n < %s']}}"
    with ApiServer() as server:
        records = [{"id": 1, "n": 1}, {"id": 2, "n": 50}]
        site.configure(text % (server.route("/old", records), 100))
        site.cli("run")
        site.configure(text % (server.route("/new", [*records, {"id": 3, "n": 1}]), 10))
        site.cli("run")
    assert len(site.rows("t", "--quarantined")) == 1

    site.store.clear("datasets/t/versions/")
    site.cli("rebuild")

    assert len(site.rows("t", "--quarantined")) == 1


@pytest.mark.parametrize("damage", [bytes(16), bytes(8), b""], ids=len)
def test_a_run_stops_at_a_key_index_that_was_blanked_or_cut_short(site, damage):
    site.configure("datasets: {t: {source: {files: '*.csv'}, key: [id], event_time: at, load: upsert}}")
    site.put("1.csv", "id,at\n1,2024-01-01\n2,2024-01-02\n")
    site.cli("run")
    site.store.put(one_key(site, "datasets/t/merged/", "keys-"), damage)
    site.put("2.csv", "id,at\n1,2024-03-01\n")

    assert "is damaged" in site.cli("run", status=1).err

    site.cli("rebuild")
    site.cli("run")
    assert sorted(site.rows("t")) == [("1", "2024-03-01"), ("2", "2024-01-02")]


def test_a_run_names_a_damaged_local_copy_of_a_sound_file(site, monkeypatch, tmp_path):
    site.configure("datasets: {t: {source: {files: '*.csv'}, key: [id], revisions: latest}}")
    site.put("1.csv", "id,n\n1,1\n2,1\n")
    site.cli("run")
    part, path = one_key(site, "datasets/t/versions/", "part-"), LocalStore.path
    (copy := tmp_path / "copy").write_bytes(b"other bytes")
    site.put("2.csv", "id,n\n1,2\n")

    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "path", lambda store, key: copy if key == part else path(store, key))
        assert f"Delete the folder {tmp_path}" in site.cli("run", status=1).err
