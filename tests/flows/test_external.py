"""Projections that another system writes, announced through Project.notify."""

import io
import json
import shutil
import sys
from subprocess import PIPE, Popen

import pandas as pd
import pytest

from tests.support.series import keys, metric_runs, shown
from tradex import TradexError
from tradex.store.urls import open_store

PROJECTIONS = "datasets/bank/projections/"


def configure(site, external="true"):
    site.configure(f"datasets:\n  bank: {{source: {{external: {external}}}}}\nmetrics:\n  ratio: RESERVES / BASE")


def publish(store, version, base="", bucket=None, extra=None, **series):
    """Write as the other system does, a file for each series and month, and give its event."""
    for code, values in series.items():
        frame = pd.DataFrame({"obs_time": pd.to_datetime(list(values)), "value": list(values.values())})
        frame = frame.assign(internal_series_code=code, **(extra or {}))
        for folder, rows in frame.groupby(frame["obs_time"].dt.strftime("year=%Y/month=%m")):
            rows.to_parquet(data := io.BytesIO())
            store.put(f"{base}{PROJECTIONS}{code}/{folder}/data.parquet", data.getvalue())
    path = f"{base}datasets/bank/versions/{version}/manifest.json"
    store.put(path, json.dumps({"version_id": version, "dataset_id": "bank"}).encode())
    store.put(f"{base}{PROJECTIONS}manifest.json", json.dumps({"projected_versions": [version]}).encode())
    return {
        "event": "projection_update",
        "dataset_id": "bank",
        "bucket": bucket,
        "version_manifest_path": path,
        "projections_path": base + PROJECTIONS,
    }


FIRST = {"RESERVES": {"2024-01-31": 10.0, "2024-02-01": 20.0}, "BASE": {"2024-01-31": 5.0, "2024-02-01": 5.0}}


def assert_follows(site, store, **options):
    project = site.project()
    first = publish(store, "v1", **options, **FIRST)
    project.notify(first)
    assert shown(site, "ratio") == {"2024-01-31": 2, "2024-02-01": 4}

    second = publish(store, "v2", **options, RESERVES={"2024-02-01": 30.0})
    theirs = contents(store, options.get("base", ""))
    project.notify(first)
    project.run()
    assert shown(site, "ratio")["2024-02-01"] == 4
    project.notify(json.dumps({"Type": "Notification", "Message": json.dumps(second)}))
    project.notify(second)
    assert shown(site, "ratio") == {"2024-01-31": 2, "2024-02-01": 6}
    assert metric_runs(site) == [("ratio", "succeeded")] * 2
    assert theirs == contents(store, options.get("base", ""))

    query = "SELECT event_key, bucket, projections_path FROM dataset_updates WHERE dataset_id = 'bank' ORDER BY 1"
    events = [(f"bank:{e['version_manifest_path']}", e["bucket"], e["projections_path"]) for e in (first, second)]
    assert site.ledger(query) == events
    assert not site.ledger("SELECT event_key FROM event_log WHERE processed_at IS NULL")


def contents(store, base=""):
    return {entry.key: store.get(entry.key) for entry in store.entries(f"{base}datasets/")}


def test_projections_in_the_projects_own_store_feed_metrics_and_are_left_as_they_are(any_store):
    configure(any_store)
    assert "waits for the first data of bank" in any_store.cli("run").err
    assert_follows(any_store, any_store.store, bucket=any_store.store.bucket or "some-bucket")


def test_projections_in_a_folder_beside_the_project_feed_metrics(site, tmp_path):
    configure(site, "../lake")
    assert_follows(site, open_store(str(tmp_path / "lake")), bucket="some-bucket")


def test_projections_in_the_bucket_that_the_event_names_feed_a_project_on_a_laptop(site, s3_url):
    configure(site)
    bucket, _, prefix = s3_url.removeprefix("s3://").partition("/")
    lost = {"dataset_id": "bank", "bucket": "no-such-bucket", "version_manifest_path": "v0", "projections_path": "p/"}
    with pytest.raises(TradexError, match="no-such-bucket"):
        site.project().notify(lost)
    assert_follows(site, open_store(f"s3://{bucket}"), base=f"{prefix}/", bucket=bucket)


def test_further_columns_in_the_files_are_not_taken_for_series(site):
    configure(site)
    extra = {"unit": "USD", "frequency": "D", "year": 2024, "quality": 3, "collection_date": pd.Timestamp("2024-03-01")}
    site.project().notify(publish(site.store, "v1", extra=extra, **FIRST))
    assert [code for _, code, _ in site.rows("bank")] == ["BASE", "BASE", "RESERVES", "RESERVES"]


def test_a_writers_unfinished_files_are_left_out_and_a_code_may_start_with_a_dot(site):
    configure(site)
    unfinished = {"_temporary/0/BASE": {"2024-03-01": 99.0}}
    site.project().notify(publish(site.store, "v1", **FIRST, **unfinished, **{".SPX": {"2024-01-31": 1.0}}))
    assert {code for _, code, _ in site.rows("bank")} == {".SPX", "BASE", "RESERVES"}


def test_an_event_that_names_no_files_fails_and_gives_way_to_the_next(site):
    configure(site)
    project = site.project()
    event = publish(site.store, "v1", **FIRST)
    with pytest.raises(TradexError, match="holds no Parquet file"):
        project.notify(event | {"version_manifest_path": "v0.json", "projections_path": "elsewhere/"})
    project.notify(event)
    assert len(shown(site, "ratio")) == 2


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"dataset_id": "bnak"}, 'Did you mean "bank"'),
        ({"event": "other"}, "Only projection_update"),
        ({"projections_path": None}, "projections_path"),
        ({"projections_path": "../private/"}, "inside the bucket"),
    ],
)
def test_a_malformed_event_is_refused_and_leaves_no_trace(site, change, said):
    configure(site)
    with pytest.raises(TradexError, match=said):
        site.project().notify(publish(site.store, "v1", **FIRST) | change)
    assert not site.ledger("SELECT * FROM event_log") and not keys(site, "bronze/")


NOTIFY = """
import sys
from tradex import Project
project = Project(sys.argv[1])
print(flush=True)
project.notify(sys.stdin.read())
print(project.read_arrow("ratio").num_rows)
"""


def test_the_same_event_at_once_from_two_processes_has_the_effect_of_one(any_store):
    site = any_store
    configure(site)
    event = json.dumps(publish(site.store, "v1", **FIRST))
    command = [sys.executable, "-c", NOTIFY, str(site.folder)]
    with (
        Popen(command, stdin=PIPE, stdout=PIPE, text=True) as one,
        Popen(command, stdin=PIPE, stdout=PIPE, text=True) as two,
    ):
        for process in (one, two):
            process.stdout.readline()
            process.stdin.write(event)
        for process in (one, two):
            process.stdin.close()
        assert [process.stdout.read() for process in (one, two)] == ["2\n", "2\n"]
    assert metric_runs(site) == [("ratio", "succeeded")]
    assert len(site.ledger("SELECT id FROM dataset_updates WHERE dataset_id = 'bank'")) == 1
    assert len(site.ledger("SELECT event_key FROM event_log WHERE event_key LIKE 'bank%'")) == 1


@pytest.mark.parametrize("path", ["p/part-%s.parquet", "%s/part.parquet"])
def test_a_value_goes_back_under_a_name_that_sorts_earlier(site, path):
    site.configure("datasets: {bank: {source: {external: theirs}}}")
    for name, value in zip("cba", (1.0, 2.0, 1.0), strict=True):
        shutil.rmtree(site.folder / "theirs", ignore_errors=True)
        (file := site.folder / "theirs" / (path % name)).parent.mkdir(parents=True)
        row = {"obs_time": pd.to_datetime(["2024-01-31"]), "value": value, "internal_series_code": "X"}
        pd.DataFrame(row).to_parquet(file)
        event = {"dataset_id": "bank", "version_manifest_path": name, "projections_path": file.parent.name}
        site.project().notify(event)
        assert shown(site, "X") == {"2024-01-31": value}


def test_events_that_wait_together_apply_in_the_order_of_their_arrival(site):
    site.configure("datasets: {bank: {source: {external: theirs}}}")

    def announce(name):
        site.project().notify({"dataset_id": "bank", "version_manifest_path": name, "projections_path": name})

    (site.folder / "theirs").mkdir()
    with pytest.raises(TradexError):
        announce("z")
    for name, value in (("z", 2.0), ("a", 1.0)):
        (site.folder / "theirs" / name).mkdir()
        row = {"obs_time": pd.to_datetime(["2024-01-31"]), "value": value, "internal_series_code": "X"}
        pd.DataFrame(row).to_parquet(site.folder / "theirs" / name / "part.parquet")
    announce("a")
    assert shown(site, "X") == {"2024-01-31": 1}
