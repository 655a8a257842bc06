from contextlib import suppress
from datetime import timedelta

import httpx
import pytest

from tests.operations.shop import contents, keys, one_key
from tests.operations.test_erase import dataset, erase, from_bronze_alone, ids, orders
from tests.operations.traces import traces
from tests.support.browsing import serving
from tests.support.sites import FakeClock, Site
from tradex.beat.rounds import Beat
from tradex.errors import TradexError
from tradex.job import runner_for
from tradex.maintenance.vacuum import vacuum
from tradex.publish.datasets import Version

PROJECT = """
%s
datasets:
  orders: {source: {files: in/*}, event_time: at, key: [id], columns: {total: integer}, bad_rows: quarantine, %s}
  rates: {kind: series, source: {files: rates/*}, revisions: latest}
reports:
  buyers: {sql: "SELECT email, sum(total) AS total FROM orders GROUP BY 1 ORDER BY 1"}
metrics:
  doubled: FX * 2
"""


def deliver(site, day):
    rows = [
        (day, 10, f"buyer{day}", day),
        (100, 10, "regular", day),
        (200 + day, 10, "leaver", "bad" if day == 1 else 1),
    ]
    site.put(f"in/{day}.csv", orders(*rows))
    site.put(f"rates/{day}.csv", f"date,FX\n2025-02-01,{day}\n2025-02-{day + 1:02},7\n")
    site.project(clock=on(day)).run()


def on(day):
    return FakeClock(f"2025-03-{day:02}T12:00:00")


def vacuumed(site, day, **options):
    workspace = site.project(clock=on(day))._workspace
    swept = vacuum(workspace.backend, workspace.definition, timedelta(0), **options)
    assert swept.warnings == []
    return swept


def answers(site, *days):
    project, moments = site.project(), [*(f"2025-03-{day:02}T13:00:00" for day in days), None]
    rows = [project.read_arrow(name, as_of=at) for name in ("orders", "buyers", "rates", "doubled") for at in moments]
    rows += [project.read_arrow(name, history=True) for name in ("orders", "rates", "doubled")]
    rows.append(project.read_arrow("rates", as_of="2025-03-01T13:00:00"))
    return [sorted(map(str, some.to_pylist())) for some in rows], site.status()["datasets"]["orders"][
        "quarantined_rows"
    ]


def shops(site, tmp_path, keep, options="revisions: latest", days=4):
    """The project under test, and one with the same deliveries that keeps everything."""
    twin = Site(tmp_path / "twin")
    for one, top in ((site, f"keep: {keep}"), (twin, "")):
        one.configure(PROJECT % (top, options))
        for day in range(1, days + 1):
            deliver(one, day)
    return twin


def versions(site, root):
    return [key.split("/")[-2][1:9] for key in keys(site, root) if key.endswith("manifest.json") and "/v2" in key]


def test_old_versions_go_and_every_answer_stays(site, tmp_path):
    twin = shops(site, tmp_path, "{versions: 36h}")
    before = contents(site)

    assert vacuumed(site, 4, dry_run=True).versions == dict.fromkeys(("buyers", "doubled", "orders", "rates"), 1)
    assert contents(site) == before
    vacuumed(site, 4)

    for root in ("datasets/orders/", "datasets/rates/", "reports/buyers/", "metrics/doubled/"):
        assert versions(site, root) == ["20250302", "20250303", "20250304"]
    assert not [key for key in keys(site, "reports/") if "v20250301" in key]
    site.cli("verify", "--deep")
    for one in (site, twin):
        deliver(one, 5)
    assert answers(site, 1, 2, 4) == answers(twin, 1, 2, 4)
    for command in (("why", "buyers"), ("diff", "orders"), ("status",), ("rebuild",)):
        site.cli(*command)
    assert len(versions(site, "datasets/orders/")) == 4


def test_why_and_the_page_answer_for_a_version_whose_inputs_have_gone(site):
    text = """
        keep: {versions: 1h}
        datasets: {orders: {source: {files: in/*}}}
        reports:
          every: {sql: SELECT total FROM orders}
          small: {sql: SELECT sum(total)::int AS total FROM every, checks: [total < 4], keep: {versions: forever}}
        """
    site.configure(text)
    for day in (1, 2, 3):
        site.put(f"in/{day}.csv", f"total\n{day}\n")
        with suppress(TradexError):
            site.project(clock=on(day)).run()
    vacuumed(site, 5)

    assert "dataset orders v20250302_120000_000000 (no longer kept)" in site.cli("why", "small").out
    oldest = "versions/small/v20250301_120000_000000"
    with serving(site.project()) as address:
        changes, first = (httpx.get(f"{address}/{path}", trust_env=False) for path in ("changes/small", oldest))
    assert ("cannot be told" in changes.text, "No longer kept" in first.text) == (True, True)


@pytest.mark.parametrize("options", ["revisions: latest", "load: upsert"])
def test_replays_start_from_a_checkpoint_once_raw_files_have_expired(site, tmp_path, options):
    twin = shops(site, tmp_path, "{raw: 36h}", options)

    vacuumed(site, 4)

    assert sorted(key[-5:] for key in keys(site, "bronze/") if key.endswith(".csv")) == ["3.csv"] * 2 + ["4.csv"] * 2
    assert answers(site, 1, 2, 3) == answers(twin, 1, 2, 3)
    for one in (site, twin):
        project = one.project(clock=on(5))
        for name, path in (("orders", "in/4.csv"), ("rates", "rates/4.csv")):
            project._finish(project._start(lambda orders, name=name, path=path: orders.retract(name, path)))
            project.backfill(name)
        deliver(one, 6)
    site.cli("verify", "--deep")
    assert answers(site, 3, 5) == answers(twin, 3, 5)
    vacuumed(site, 7)
    from_bronze_alone(site)
    assert answers(site, 5) == answers(twin, 5)


def test_work_that_needs_an_expired_file_says_so_and_changes_nothing(site, tmp_path):
    shops(site, tmp_path, "{raw: 1d, versions: 1d}", days=3)
    vacuumed(site, 3)
    before = site.rows("orders")

    assert "keep: raw has removed them" in site.cli("retract", "orders", "in/1.csv", status=1).err
    with pytest.raises(TradexError, match="cannot be had as it was before 2025-03-02"):
        site.project().read("orders", as_of="2025-03-01T13:00:00")
    site.configure(PROJECT % ("", "revisions: first"))
    assert "For its changed definition" in site.cli("run", status=1).err

    assert site.rows("orders") == before
    [bad] = [key for key in keys(site, "bronze/checkpoints/orders/") if "/bad-" in key]
    site.store.delete([bad])
    assert "restore it from a backup" in site.cli("verify", status=1).out
    site.verifies = False


def rewrite(site, day, text):
    site.put("in/a.csv", text)
    site.project(clock=on(day)).run()


def test_a_file_may_be_corrected_and_lose_a_column_after_its_copy_has_expired(site):
    site.configure(dataset("load: replace_file", "keep: {raw: 36h}"))
    rewrite(site, 1, orders((1, 10, "a", 1)))
    site.put("in/b.csv", orders((2, 10, "b", 2)))
    site.project(clock=on(3)).run()
    vacuumed(site, 3)

    rewrite(site, 4, "id,at,total\n1,2025-02-10 10:00,5\n")
    vacuumed(site, 5)

    assert [(row[0], *row[2:]) for row in sorted(site.rows("orders"))] == [("1", "", "5"), ("2", "b@example.org", "2")]
    site.cli("verify", "--deep")


def test_the_history_stays_when_the_last_run_to_expire_made_no_version(site):
    site.configure(dataset("key: id", "keep: {raw: 36h}"))
    rewrite(site, 1, orders((1, 10, "a", 1)))
    rewrite(site, 2, orders((1, 10, "a", 1)).replace("\n", "\r\n"))
    before = site.rows("orders", "--history")

    vacuumed(site, 5)

    assert site.rows("orders", "--history") == before


def test_copies_stay_while_the_history_that_readers_see_is_replayed_from_them(site):
    site.configure(dataset("projection: {auto_project: false}", "keep: {raw: 36h}"))
    for day in (1, 2):
        site.put(f"in/{day}.csv", orders((day, 10, "a", day)))
        site.project(clock=on(day)).run()
    site.cli("project", "orders", site.cli("versions", "orders", "--format", "json").json()[-1]["version"])

    vacuumed(site, 5)

    assert [row[0] for row in site.rows("orders", "--history")] == ["1"]
    assert [key[-5:] for key in keys(site, "bronze/") if key.endswith(".csv")] == ["2.csv"]


@pytest.mark.parametrize("is_erased", [False, True])
def test_a_table_that_has_had_no_rows_takes_its_first_after_its_files_are_old(site, is_erased):
    site.configure(dataset("load: append", "keep: {raw: 36h}"))
    rewrite(site, 1, orders((1, 10, "leaver", 1)) if is_erased else orders())
    if is_erased:
        erase(site)
    site.cli("vacuum")

    site.put("in/b.csv", orders((2, 10, "b", 2)))
    site.cli("run")

    assert [row[0] for row in site.rows("orders")] == ["2"]


def test_a_copy_stays_while_a_replay_without_it_would_give_other_columns(site):
    site.configure(dataset("load: replace_file", "keep: {raw: 36h}"))
    rewrite(site, 1, "id,at\n1,2025-02-10\n")
    rewrite(site, 2, "id,at,total\n1,2025-02-10,oops\n")
    rewrite(site, 4, "id,at,total\n1,2025-02-10,5\n")

    workspace = site.project(clock=on(4))._workspace
    [warning] = vacuum(workspace.backend, workspace.definition, timedelta(0)).warnings
    vacuumed(site, 6)

    assert "keeps its old files for now" in warning
    site.cli("backfill", "orders")
    assert site.project().read_arrow("orders")["total"].to_pylist() == [5]


def test_a_file_that_may_have_rolled_on_since_its_copy_expired_is_refused_with_a_way_out(site):
    site.configure(dataset(more="keep: {raw: 1d}"))
    rewrite(site, 1, "id,at\n1,2025-02-10 08:00\n2,2025-02-10 12:00\n")
    vacuumed(site, 3)

    with pytest.raises(TradexError, match=r"keep: raw has removed them.* only its new rows"):
        rewrite(site, 3, "id,at\n2,2025-02-10 12:00\n3,2025-02-11 12:00\n")

    assert ids(site) == [1, 2]


def test_a_file_that_has_rolled_on_may_grow_after_its_copy_expired(site):
    site.configure(dataset(more="keep: {raw: 1d}"))
    rewrite(site, 1, "id,at\n1,2025-02-10 08:00\n")
    rewrite(site, 2, "id,at\n2,2025-02-11 08:00\n")
    vacuumed(site, 4)

    rewrite(site, 4, "id,at\n2,2025-02-11 08:00\n3,2025-02-12 08:00\n")

    assert ids(site) == [1, 2, 3]


@pytest.mark.parametrize("expires", [False, True])
def test_a_feed_with_erased_lines_that_grows_after_its_copy_expired_says_that_all_lines_count_again(site, expires):
    site.configure(dataset("load: upsert, key: [id], delete_when: total == 0", "keep: {raw: 1d}"))
    lines = [(1, 10, "stays", 5), (2, 10, "leaver", 5)]
    rewrite(site, 1, orders(*lines))
    site.put("in/b.csv", orders((1, 10, "stays", 0)))
    site.project(clock=on(1)).run()
    erase(site)
    vacuumed(site, 3 if expires else 1)

    site.put("in/a.csv", orders(*lines, (3, 10, "stays", 5)))

    assert ("all its lines were applied again" in " ".join(site.cli("run").err.split())) == expires
    assert ids(site) == ([1, 3] if expires else [3])


def test_an_erasure_reaches_the_checkpoint(site, tmp_path):
    shops(site, tmp_path, "{raw: 1d, compress_after: 0}", "load: upsert", days=3)
    vacuumed(site, 3)

    erase(site)
    assert traces(site, "leaver@") == []
    deliver(site, 4)
    site.cli("backfill", "orders")

    assert ids(site) == [1, 2, 3, 4, 100]
    assert len(site.rows("orders", "--history")) == 8
    assert traces(site, "leaver@") == []


def test_compressed_copies_are_verified_replayed_and_erased(any_store):
    site = any_store
    site.configure(PROJECT % ("keep: {compress_after: 1y, raw: forever}", "keep: {compress_after: 1d}"))
    site.put("in/0.csv", orders(*((key, 10, "many", 1) for key in range(1000, 1500)), (7, 10, "leaver", 1)))
    deliver(site, 1)
    rows = site.rows("orders")

    vacuumed(site, 3)

    [packed] = [entry for entry in site.store.entries("bronze/") if "/0.csv" in entry.key]
    assert packed.key.endswith("@zst") and packed.size * 5 < (site.folder / "in/0.csv").stat().st_size
    site.cli("backfill", "orders")
    assert site.rows("orders") == rows
    site.store.put(packed.key, site.store.get(packed.key)[:-9])
    assert "is damaged" in site.cli("verify", status=1).out
    site.cli("rebuild")
    vacuumed(site, 3)
    erase(site)
    assert traces(site, "leaver@") == []


def test_setting_keep_computes_nothing_again(site):
    site.configure(PROJECT % ("", ""))
    deliver(site, 1)
    before = contents(site)

    site.configure((PROJECT % ("vacuum: 1d", "keep: {raw: 1y}")).replace('BY 1"}', 'BY 1", keep: {versions: 9d}}'))
    site.cli("run")

    assert contents(site) == before


def test_of_two_beats_one_vacuums_as_often_as_the_project_says(site):
    site.configure(PROJECT % ("vacuum: 2d\nkeep: {raw: 1h}", ""))
    clock, left = on(1), []
    backend = site.project(clock=clock)._workspace.backend
    beats = [Beat(backend, site.folder, runner_for(backend)) for _ in range(2)]
    for day in (1, 2, 3):
        deliver(site, day)
        clock.set(f"2025-03-0{day}T18:00:00")
        for beat in beats:
            beat.round()
            if beat.vacuuming.thread:
                beat.vacuuming.thread.join()
        left.append(sum(key.endswith(".csv") for key in keys(site, "bronze/")))

    assert left == [0, 2, 0]
    assert beats[1].vacuuming.thread is None


def test_an_erasure_reaches_the_versions_that_hold_rows_of_a_retracted_file_which_has_expired(site):
    site.configure(dataset("keep: {raw: 0}", "reports: {buyers: {sql: SELECT email FROM orders}}"))
    site.put("in/1.csv", orders((1, 10, "stays", 1)))
    site.put("in/2.csv", orders((2, 10, "leaver", 1)))
    site.cli("run")
    site.cli("retract", "orders", "in/2.csv")
    site.cli("vacuum")

    assert "may have held such rows" in erase(site).err

    assert traces(site, "leaver@") == []
    assert ids(site) == [1]


def test_an_erasure_says_that_expired_rows_have_only_the_value_that_derive_made(site):
    site.configure(dataset("keep: {raw: 0}, derive: {email: upper(email)}"))
    site.put("in/1.csv", orders((1, 10, "stays", 1), (2, 10, "leaver", 1)))
    site.cli("run")
    site.cli("vacuum")

    assert "erase the value that readers see too" in erase(site).out

    erase(site, "LEAVER@EXAMPLE.ORG")
    assert ids(site) == [1]


def test_an_as_of_read_never_takes_a_removed_version_for_a_time_before_the_first_load(site):
    site.configure(dataset("keep: {versions: 1d}"))
    for day in (1, 2):
        site.put(f"in/{day}.csv", orders((day, 10, "stays", 1)))
        site.project(clock=on(day)).run()
    vacuumed(site, 5)

    assert "nothing was known" not in site.cli("show", "orders", "--as-of", "2025-03-01").err
    assert "first loaded at 2025-03-01" in site.cli("show", "orders", "--as-of", "2025-02-28").err

    site.configure("datasets: {other: {}}")
    assert "Put it back" in site.cli("show", "orders", "--as-of", "2025-03-01", status=2).err


def test_rebuild_works_out_a_checkpoints_current_values_from_its_history(site):
    site.configure("datasets: {rates: {kind: series, source: {files: rates/*}, revisions: latest, keep: {raw: 0}}}")
    for day in (1, 2):
        site.put(f"rates/{day}.csv", f"date,FX\n2025-02-01,{day}\n2025-02-{day + 1:02},7\n")
        site.cli("run")
    site.cli("vacuum")
    site.store.delete([one_key(site, "bronze/checkpoints/", "/current-")])

    from_bronze_alone(site)

    assert [row[2] for row in site.rows("rates")] == ["2", "7", "7"]


def test_rebuild_keeps_the_bad_rows_of_versions_that_keep_has_removed(site):
    site.configure(dataset("columns: {total: integer}, bad_rows: quarantine, keep: {versions: 2d}"))
    for day in (1, 2, 3):
        site.put(f"in/{day}.csv", orders((day, 10, "stays", 1), (9, 10, "stays", "bad" if day == 1 else 1)))
        site.project(clock=on(day)).run()
    vacuumed(site, 4)
    site.store.delete([one_key(site, "datasets/orders/versions/", "manifest", -1)])

    site.cli("rebuild")

    assert [row[0] for row in site.rows("orders", "--quarantined")] == ["in/1.csv"]


def test_rebuild_keeps_the_bad_rows_of_an_edit_whose_version_keep_has_removed(site):
    for day, edit in ((1, ""), (2, "key: [id]"), (3, "key: [id]")):
        site.configure(dataset(f"columns: {{total: integer}}, bad_rows: quarantine, keep: {{versions: 1d}}, {edit}"))
        if day != 2:
            site.put(f"in/{day}.csv", orders((day, 10, "stays", 1), (9, 10, "stays", "bad" if day == 1 else 1)))
        site.project(clock=on(day)).run()
    vacuumed(site, 5)
    site.store.delete(["datasets/orders/index/head.json"])

    site.cli("rebuild")

    assert [row[0] for row in site.rows("orders", "--quarantined")] == ["in/1.csv"]


def test_rebuild_gives_up_a_broken_version_whose_files_have_expired(site):
    site.configure(dataset("load: append, keep: {raw: 1d}"))
    for day in (1, 2, 3):
        site.put(f"in/{day}.csv", orders((day, 10, "stays", 1)))
        site.project(clock=on(day)).run()
    vacuumed(site, 3)
    site.store.delete([one_key(site, "datasets/orders/versions/", "manifest")])
    site.store.clear("datasets/orders/projections/")

    assert "left its history" in site.cli("rebuild").err

    assert ids(site) == [1, 2, 3]
    assert ids(site, "--as-of", "2025-03-02") == [1, 2]


def test_rebuild_makes_a_version_from_between_the_checkpoint_and_an_edit_by_the_checkpoints_definition(site):
    for day, edit in ((1, ""), (2, ""), (3, "key: [id]")):
        site.configure(dataset(f"load: append, keep: {{raw: 2d}}, {edit}"))
        site.put(f"in/{day}.csv", orders((day, 10, "stays", 1)))
        site.project(clock=on(day)).run()
    vacuumed(site, 3)
    site.store.delete([Version.load(site.store, one_key(site, "datasets/orders/versions/", "manifest", 1)).snapshot])

    site.cli("rebuild")

    assert ids(site) == [1, 2, 3]
    assert ids(site, "--as-of", "2025-03-02T18:00") == [1, 2]


def test_the_version_that_rebuild_makes_of_the_checkpoint_itself_keeps_the_bad_rows(site):
    site.configure(dataset("columns: {total: integer}, bad_rows: quarantine, keep: {raw: 0}"))
    for day in (1, 2):
        site.put(f"in/{day}.csv", orders((day, 10, "stays", 1), (9, 10, "stays", "bad")))
        site.cli("run")
    site.cli("vacuum")
    site.store.delete([one_key(site, "datasets/orders/versions/", "manifest", -1)])

    site.cli("rebuild")

    assert sorted(row[0] for row in site.rows("orders", "--quarantined")) == ["in/1.csv", "in/2.csv"]


@pytest.mark.parametrize("change", ["keep: {raw: 0}", "projection: {partition_strategy: year_month}"])
def test_a_series_keeps_a_file_of_current_values_that_a_new_partition_or_its_checkpoint_has(site, change):
    text = "datasets: {rates: {kind: series, source: {files: '*.csv'}, revisions: latest, %s}}"
    site.configure(text % "")
    for day, lines in enumerate(("2025-01-01,1\n2025-01-02,1\n", "2025-01-01,2\n")):
        site.put(f"{day}.csv", f"date,X\n{lines}")
        site.cli("run")
    site.configure(text % change)
    for command in (["run"], ["vacuum"], ["backfill", "rates"], ["verify"]):
        site.cli(*command)
    from_bronze_alone(site)
    site.put("2.csv", "date,X\n2025-01-01,3\n")
    site.cli("run")
    assert site.project().read_arrow("X")["value"].to_pylist() == [3, 1]


def test_an_erasure_does_not_publish_in_the_place_of_a_version_whose_files_have_expired(site):
    site.configure(PROJECT % ("keep: {raw: 1d}", "load: append, projection: {auto_project: false}"))
    deliver(site, 1)
    site.cli("project", "orders")
    deliver(site, 2)
    vacuumed(site, 9)
    shown = ids(site)

    assert "tradex project orders" in erase(site, status=1).err
    assert ids(site) == shown
    site.cli("project", "orders")
    erase(site)
    assert ids(site) == [1, 2, 100]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("at,n\n2025-03-20,many\n", 'in/new.csv has text in the column "n"'),
        ("at,units\n2025-03-20,3\n", 'in/new.csv lacks "n", and "units" is new'),
    ],
)
def test_a_file_that_needs_the_expired_ones_is_told_why(site, content, cause):
    site.configure("keep: {raw: 1d}\ndatasets: {counts: {source: {files: in/*}, event_time: at}}")
    for day in (1, 2):
        site.put(f"in/{day}.csv", f"at,n\n2025-03-0{day},{day}\n")
        site.project(clock=on(day)).run()
    vacuumed(site, 10)
    site.put("in/new.csv", content)
    with pytest.raises(TradexError, match=f"{cause}.* keep: raw has removed them"):
        site.project(clock=on(21)).run()
