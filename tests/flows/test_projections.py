"""Projections: the strategies, the separate stage, its failures, and what readers see."""

from concurrent.futures import ThreadPoolExecutor

import duckdb
import pandas as pd
import pyarrow as pa
import pytest

from tests.support.series import days, keys, manifest, shown, versions, wide
from tradex.errors import StoreError

pytestmark = pytest.mark.both_runners

ROOT = "datasets/rates/"
TREE = f"{ROOT}projections/data/"
LAYOUTS = {
    "year": ["year=2023", "year=2024"],
    "series_year_month": ["A/year=2023/month=12", "A/year=2024/month=01", "Close%2FLast/year=2024/month=01"],
    "event_date": ["event_date=2023-12-31", "event_date=2024-01-01"],
    "series_year": ["A/year=2023", "A/year=2024", "Close%2FLast/year=2024"],
    "year_month": ["year=2023/month=12", "year=2024/month=01"],
}


def configure(site, projection=""):
    site.configure(f"""
        datasets:
          rates: {{kind: series, source: {{files: in/*.csv}}, revisions: latest, projection: {{{projection}}}}}
        metrics:
          twice: A * 2
        """)


def projected(site):
    return manifest(site, f"{ROOT}projections/manifest.json")


def tree_values(site):
    store = site.store
    files = [pa.BufferReader(store.get(entry.key)) for entry in store.entries(TREE)]
    return sorted(value for file in files for value in pd.read_parquet(file)["value"])


def test_each_strategy_lays_out_the_same_rows_for_duckdb_and_pandas_and_a_change_keeps_the_history(site):
    configure(site)
    site.put("in/1.csv", wide(**{"A": days("2023-12-31", 1, 0), "Close/Last": days("2024-01-01", 3)}))
    site.cli("run")
    first = projected(site)["version_id"]
    site.put("in/2.csv", wide(A=days("2024-01-01", 2)))
    expected = [("2023-12-31", "A", 1.0), ("2024-01-01", "A", 2.0), ("2024-01-01", "Close/Last", 3.0)]
    for strategy, partitions in LAYOUTS.items():
        configure(site, f"partition_strategy: {strategy}, deduplication_key: [obs_time, internal_series_code]")
        site.cli("run")
        assert keys(site, TREE) == [f"{partition}/data.parquet" for partition in partitions]
        assert projected(site)["partitions"] == partitions
        assert versions(site, "rates")[-1]["partition_strategy"] == strategy
        tree = site.store.root / TREE
        frame = pd.read_parquet(tree)
        columns = frame["obs_time"].dt.strftime("%Y-%m-%d"), frame["internal_series_code"], frame["value"]
        assert sorted(zip(*columns, strict=True)) == expected
        query = "SELECT (obs_time AT TIME ZONE 'UTC')::DATE::TEXT, internal_series_code, value FROM read_parquet(?)"
        assert sorted(duckdb.execute(query, [f"{tree}/**/*.parquet"]).fetchall()) == expected
        assert shown(site, "Close/Last") == {"2024-01-01": 3}
        assert shown(site, "A", "--as-of", first) == days("2023-12-31", 1, 0)
        assert not keys(site, f"{ROOT}staging/")


def test_without_auto_project_readers_and_metrics_see_a_version_once_it_is_projected(any_store):
    site = any_store
    configure(site, "auto_project: false")
    for value in (1, 2):
        site.put(f"in/{value}.csv", wide(A={f"2024-01-0{value}": value}))
        assert "tradex project rates" in site.cli("run").err
    one, two = (version["version_id"] for version in versions(site, "rates"))
    assert "tradex project" in site.cli("show", "rates", status=1).err
    assert not keys(site, f"{ROOT}projections/")

    site.cli("project", "rates", one)
    assert (shown(site, "A"), shown(site, "twice")) == ({"2024-01-01": 1}, {"2024-01-01": 2})
    assert shown(site, "A", "--as-of", two) == {"2024-01-01": 1}
    assert "Did you mean" in site.cli("project", "rates", two[:-1] + "x", status=2).err
    site.cli("project", "rates")
    assert projected(site)["projected_versions"] == [one, two]
    assert shown(site, "twice") == days("2024-01-01", 2, 4)

    before = projected(site)
    assert "--force" in site.cli("project", "rates", one).err
    assert projected(site) == before
    site.store.delete([f"{TREE}year=2024/data.parquet"])
    site.cli("project", "rates", one, "--force")
    assert tree_values(site) == [1, 2]
    assert projected(site)["projected_versions"] == [one, two]
    assert len(site.ledger("SELECT id FROM dataset_updates WHERE dataset_id = 'rates'")) == 2


def test_a_disabled_projection_publishes_nothing_and_says_so(site):
    configure(site, "enabled: false")
    site.put("in/1.csv", wide(A=days("2024-01-01", 1)))
    site.cli("run")
    assert len(versions(site, "rates")) == 1 and not keys(site, f"{ROOT}projections/")
    assert "enabled: true" in site.cli("project", "rates", status=2).err
    configure(site)
    site.cli("run")
    assert shown(site, "twice") == {"2024-01-01": 2}


@pytest.mark.local_runner("patched code")
def test_a_failure_in_the_merge_the_commit_the_copy_or_the_clean_up_loses_nothing(any_store, monkeypatch):
    site = any_store
    configure(site)
    kind, project = type(site.store), site.project()

    def read():
        return project.read_arrow("A")["value"].to_pylist()

    def revise(value, method=None, part="", status=0):
        site.put(f"in/{value}.csv", wide(A=days("2023-12-31", value, value)))
        if method is None:
            return site.cli("run", "rates")
        original = getattr(kind, method)

        def failing(store, *arguments):
            if any(part in key for key in arguments if isinstance(key, str)):
                raise StoreError("The store said no.")
            return original(store, *arguments)

        with monkeypatch.context() as patch:
            patch.setattr(kind, method, failing)
            return site.cli("run", "rates", status=status)

    revise(0)
    scenarios = [
        ("put_file", f"{ROOT}merged/", 1, "old"),
        ("swap", "projections/manifest.json", 1, "old"),
        ("copy", f"{TREE}year=2024", 1, "new"),
        ("clear", f"{ROOT}staging/", 0, "new"),
    ]
    for value, (method, part, status, seen) in enumerate(scenarios, 1):
        assert "The store said no." in revise(value, method, part, status).err
        assert read() == [value - (seen == "old")] * 2
        assert len(tree_values(site)) == 2
        project.run("rates")
        assert read() == tree_values(site) == [value] * 2
        assert not keys(site, f"{ROOT}staging/")
    assert len(projected(site)["projected_versions"]) == 5


def test_a_version_whose_file_is_damaged_is_not_projected(site):
    configure(site, "auto_project: false")
    site.put("in/1.csv", wide(A=days("2024-01-01", 1)))
    site.cli("run")
    [file] = versions(site, "rates")[0]["parquet_files"]
    site.store.put(file, b"not Parquet")
    site.verifies = False
    assert "schema and row count" in site.cli("project", "rates", status=1).err
    assert not keys(site, f"{ROOT}projections/")


def test_a_reader_during_a_publish_sees_the_old_rows_or_the_new_and_never_a_mix(site):
    site.configure("datasets: {rates: {kind: series, revisions: latest}}")
    years = pd.date_range("2012", "2023", freq="YS")
    writer, reader = site.project(), site.project()
    writer.write("rates", pd.Series(0.0, years, name="A"))
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [writer.write("rates", pd.Series(n, years, name="A")) for n in (1.0, 2.0, 3.0)])
        seen = [0.0]
        while seen[-1] != 3 and not (writing.done() and writing.exception()):
            values = reader.read_arrow("rates")["value"].to_pylist()
            assert values == values[:1] * len(years)
            seen.append(values[0])
        writing.result()
    assert seen == sorted(seen)


@pytest.mark.parametrize("setting", ["partition_strategy: series_yaer", "deduplication_key: [obs_time]"])
def test_a_wrong_projection_setting_is_refused_with_its_line(site, setting):
    configure(site, setting)
    assert "line 2" in site.cli("run", status=2).err
