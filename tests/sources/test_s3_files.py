"""Which objects a source on S3 takes, and objects that change while a run reads them."""

import pytest

from tradex.bronze import intake
from tradex.sources.files import find
from tradex.store.urls import open_store

PLAIN = ["in/a.csv", "in/_temporary_staff/a.csv", "in/not_temporary/a.csv", "in/x +%20é/a.csv"]
KEYS = [*PLAIN, "in/_temporary/0/a.csv", "in/.ipynb_checkpoints/a.csv", "in/.spark-staging-1f/a.csv", "in/._a.csv"]
KEYS += ["b/a[1].csv", "b/a1.csv", "b/a2.csv"]
FOUND = {
    "in/**/*.csv": PLAIN,
    "in/": ["in/a.csv"],
    "in/_temporary/0": ["in/_temporary/0/a.csv"],
    "in/_temporary/**": ["in/_temporary/0/a.csv"],
    "in/.ipynb_checkpoints": ["in/.ipynb_checkpoints/a.csv"],
    "b/a[1].csv": ["b/a[1].csv"],
    "b/a[12].csv": ["b/a1.csv", "b/a2.csv"],
    "b": ["b/a[1].csv", "b/a1.csv", "b/a2.csv"],
}


def test_a_pattern_finds_the_same_files_on_s3_as_in_a_folder(s3_url, tmp_path):
    for url in (s3_url, str(tmp_path)):
        store = open_store(url)
        for key in KEYS:
            store.put(key, b"x")
        for pattern, keys in FOUND.items():
            assert {file.path for file in find(f"{url}/{pattern}", tmp_path)} == {f"{url}/{key}" for key in keys}


@pytest.mark.parametrize(("step", "meanwhile"), [("copy_in", 30), ("only_touched", 10)])
def test_an_object_that_was_replaced_after_the_listing_is_read_when_put_back(
    site, s3_url, monkeypatch, step, meanwhile
):
    store, original = open_store(s3_url), getattr(intake, step)
    site.configure(f"datasets:\n  t: {{source: {{files: {s3_url}/a.csv}}, kind: table, load: replace_file}}")

    def put(value):
        store.put("a.csv", f"id,v\n1,{value}\n".encode())

    def run(value):
        put(value)
        site.project().run()
        return site.project().read("t")["v"].tolist()

    def replaced_first(*arguments):
        put(meanwhile)
        return original(*arguments)

    run(10)
    with monkeypatch.context() as patch:
        patch.setattr(intake, step, replaced_first)
        assert run(20) == [meanwhile]
    assert run(20) == [20]
