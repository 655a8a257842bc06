import json

import pytest

from tests.operations import shop
from tests.operations.shop import one_key, paused_at, problems, sales
from tradex import TradexError
from tradex.errors import StoreError
from tradex.silver import catch_up, step
from tradex.silver.tables import key_index
from tradex.store.local import LocalStore

LEDGER_FAULTS = {
    "UPDATE pipeline_state SET last_success_cursor_value = 'x'": "pipeline_state",
    "DELETE FROM bronze_runs WHERE sequence = 1": "bronze_runs",
    "UPDATE silver_partitions SET row_count = 99": "silver_partitions",
    "DELETE FROM gold_partitions": "gold_partitions",
    "UPDATE barriers SET chunks_done = 0 WHERE stage = 'large'": "barrier of large",
    "UPDATE runs SET status = 'running' WHERE id = (SELECT min(id) FROM runs)": "no job is running it",
}


def edit(site, key, **changes):
    site.store.put(key, json.dumps(json.loads(site.store.get(key)) | changes).encode())


def says(site, *phrases):
    found = " ".join(problem["what"] for problem in problems(site))
    assert [phrase for phrase in phrases if phrase not in found] == []


def test_each_fault_of_the_ledger_is_found_and_rebuild_mends_it(old_shop):
    for statement in LEDGER_FAULTS:
        old_shop.ledger(statement)
    stuck = old_shop.ledger("SELECT name FROM runs WHERE status = 'running'")
    says(old_shop, *LEDGER_FAULTS.values())
    assert stuck[0][0] in old_shop.cli("verify", "--format", "csv", status=1).out
    old_shop.cli("rebuild")


def test_manifests_that_still_parse_are_held_to_their_counts_and_cutoffs(old_shop):
    edit(old_shop, one_key(old_shop, "datasets/sales/versions/", "manifest"), counts={"read": 4, "new": 3})
    edit(old_shop, "datasets/rates/projections/manifest.json", total_data_points=77)
    edit(old_shop, "metrics/converted/current/manifest.json", cutoff=0)
    edit(old_shop, "reports/daily/current/manifest.json", row_count=55)
    edit(old_shop, bronze := one_key(old_shop, "bronze/", "manifest"), horizon=5)
    old_shop.store.put("datasets/sales/projections/data/extra.parquet", b"")
    old_shop.store.delete([mark := one_key(old_shop, "bronze/", "_SUCCESS", -1)])

    says(old_shop, "do not add up", "states 77 rows", "after its cutoff", "says 55", "extra.parquet", bronze, mark)
    old_shop.cli("rebuild")
    assert shop.answers(old_shop) == old_shop.expected


def test_a_key_that_is_stored_twice_is_found(site, monkeypatch):
    project, clock = shop.first_day(site)
    clock.advance(days=1)
    site.put("sales/b.csv", sales((3, "02-12", 9)))
    with monkeypatch.context() as patch:
        patch.setattr(key_index.KeyIndex, "is_suspect", lambda *_: False)
        project.run()
    says(site, "More than one row has the key id=3")

    site.cli("rebuild")

    assert [row[0] for row in site.rows("sales")] == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("owner", "method"), [(LocalStore, "swap"), (catch_up, "mark_successful"), (step, "refresh_tree")]
)
def test_a_run_under_way_and_one_cut_short_are_no_problem(old_shop, monkeypatch, owner, method):
    def crash(*arguments):
        raise StoreError("cut short")

    old_shop.put("sales/c.csv", sales((20, "02-13", 9)))
    with monkeypatch.context() as patch:
        patch.setattr(owner, method, crash)
        with paused_at(patch, owner, method) as reached:
            job = old_shop.project().submit("sales")
            reached()
            assert "A run is writing it" in old_shop.cli("verify").out
        with pytest.raises(TradexError, match="cut short"):
            job.wait()
    assert ("cut short" in old_shop.cli("verify").out) == (method != "swap")

    old_shop.cli("run")

    assert old_shop.cli("verify", "--format", "json").json() == []


@pytest.mark.parametrize(
    ("options", "first", "second"),
    [
        ("load: upsert, key: [id]", "id,total\n1,5\n", "id,total\n1,7\n"),
        ("kind: series, revisions: latest", "date,FX\n2025-01-01,5\n", "date,FX\n2025-01-01,7\n"),
        ("event_time: day, reprocess_window: 1d", "day,total\n2025-02-01,7\n", "day,total\n2025-01-01,5\n"),
    ],
    ids=["log", "vintages", "held"],
)
def test_deep_finds_a_wrong_history_or_held_row_behind_the_right_rows(site, monkeypatch, options, first, second):
    site.configure(f"datasets: {{t: {{source: {{files: in/*}}, {options}}}}}")
    for name, text in (("in/1.csv", first), ("in/2.csv", second)):
        site.put(name, text)
        site.cli("run")
    site.cli("verify", "--deep")
    [key] = [key for key, data in shop.contents(site, "bronze/").items() if data.endswith(b",5\n")]
    other, path = site.put("other.csv", site.store.get(key).replace(b",5\n", b",6\n")), LocalStore.path

    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "path", lambda store, asked: other if asked == key else path(store, asked))
        assert "a replay of its files" in site.cli("verify", "--deep", status=1).out


def test_deep_compares_an_emptied_metric_and_passes_over_one_whose_series_has_another_code(site):
    site.configure(shop.PROJECT)
    site.put("sales/a.csv", sales((1, "02-10", 5)))
    site.put("rates/a.csv", "date,FX\n2025-02-10,2\n")
    site.cli("run")
    assert site.rows("converted")
    site.cli("retract", "sales", "a.csv")
    assert site.rows("converted") == []
    assert site.cli("verify", "--deep").out.startswith("All is in order")
    site.configure(shop.PROJECT.replace("code: total", "code: takings"))
    site.put("sales/b.csv", sales((2, "02-10", 6)))
    site.cli("run", status=None)
    assert "converted: It reads total" in site.cli("verify", "--deep").out
