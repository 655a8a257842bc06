"""A store grows with its data, and its old versions can still be read."""

import random
from datetime import date, timedelta
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.operations.shop import alter, keys, problems
from tests.support.api_server import ApiServer
from tests.support.series import observed
from tests.support.sites import FakeClock
from tradex.publish.datasets import Projection
from tradex.silver.series import layers
from tradex.silver.views import View
from tradex.store import patches

SERIES = "datasets: {rates: {kind: series, time: day, code: code, value: value%s}}"


def size(site, prefix=""):
    """Bytes and files. A file with several names takes its bytes once."""
    found = [path.stat() for path in (site.store.root / prefix).rglob("*") if path.is_file()]
    return sum({status.st_ino: status.st_size for status in found}.values()), len(found)


def day(number):
    return date(2024, 1, 1) + timedelta(number)


def frame(values, **more):
    """From {(code, day): value}."""
    codes, days = zip(*values, strict=True)
    return pa.table({"day": days, "code": codes, "value": list(values.values()), **more})


def by_text(values):
    return {(code, str(when)): value for (code, when), value in values.items()}


def test_series_take_as_much_for_each_day_as_for_the_one_before_with_no_vacuum(site):
    site.configure(SERIES % "")
    project, chance, sizes = site.project(), random.Random(0), []
    for number in range(12):
        project.write("rates", frame({(f"S{code:04}", day(number)): chance.random() for code in range(1_000)}))
        sizes.append(size(site, "datasets/"))

    for early, middle, late in zip(sizes[3], sizes[7], sizes[11], strict=True):
        assert late - middle <= 1.1 * (middle - early)
    assert sizes[-1][0] <= 3 * size(site, "datasets/rates/projections/data")[0]
    assert keys(site, "datasets/rates/projections/data/") == ["datasets/rates/projections/data/year=2024/data.parquet"]


def test_a_version_of_a_metric_stores_its_newest_values_and_its_folder_has_them_all(site):
    site.configure(SERIES % "" + "\nmetrics: {twice: A * 2, more: twice + 1}")
    project, chance = site.project(), random.Random(0)
    values, costs = {("A", day(number)): chance.random() for number in range(-3_000, 0)}, []
    for number in range(4):
        before = size(site, "metrics/twice/")[0]
        values["A", day(number)] = chance.random()
        project.write("rates", frame(values))
        project.run()
        costs.append(size(site, "metrics/twice/")[0] - before)

    assert max(costs[1:]) < costs[0] / 5
    twice = [value * 2 for value in values.values()]
    assert project.read_arrow("more")["value"].to_pylist() == [value + 1 for value in twice]
    folders = sorted((site.store.root / "metrics/twice").glob("v*/data"))
    assert [pq.read_table(folder)["value"].to_pylist() for folder in folders] == [
        twice[:n] for n in range(3_001, 3_005)
    ]

    alter(site, next(key for key in keys(site, "metrics/twice/") if "/part-00001" in key))
    site.cli("rebuild")
    assert (problems(site), project.read_arrow("twice")["value"].to_pylist()) == ([], twice)
    assert len(site.cli("versions", "twice", "--format", "json").json()) == 4


@pytest.mark.parametrize("load", ["", ", load: upsert", ", projection: {partition_strategy: event_date}"])
def test_a_version_of_a_table_records_what_changed(site, load):
    site.configure(f"datasets: {{sales: {{event_time: at, key: [id]{load}}}}}")
    project, costs = site.project(), []
    for number in range(26):
        before = size(site, "datasets/")[0]
        project.write("sales", pa.table({"id": [number], "at": [day(number)]}))
        costs.append(size(site, "datasets/")[0] - before)

    assert sorted(costs[19:])[3] <= 1.1 * sorted(costs[8:15])[3]
    site.cli("vacuum", "--older-than", "0s")
    versions = sorted(one["version"] for one in site.cli("versions", "sales", "--format", "json").json())
    assert [row["id"] for row in site.cli("diff", "sales", *versions[20:22], "--format", "json").json()] == [21]


def test_a_poll_that_brings_nothing_leaves_nothing_in_the_store(site):
    item = "<item><guid>1</guid><title>One</title><pubDate>2025-01-01T06:00:00Z</pubDate></item>"
    builds = count()
    with ApiServer() as server:
        url = server.route("/", lambda _: f"<rss><channel><title>Build {next(builds)}</title>{item}</channel></rss>")
        site.configure(f"datasets: {{news: {{source: {{feed: '{url}'}}}}}}")
        project = site.project()
        project.run()
        before = keys(site)
        for _ in range(3):
            project.run()
    assert (keys(site), next(builds)) == (before, 4)


@pytest.mark.parametrize(("revisions", "is_stated"), [("first", False), ("latest", False), ("latest", True)])
def test_a_folded_history_gives_every_past_and_each_version_without_its_rows(site, monkeypatch, revisions, is_stated):
    monkeypatch.setattr(layers, "_FOLDED_FILES", 3)
    site.configure(SERIES % f", revisions: {revisions}{', vintage: told' * is_stated}")
    clock, chance, state, past = FakeClock(), random.Random(1), {}, []
    project = site.project(clock=clock)
    for number in range(8):
        clock.advance(days=1)
        cells = chance.sample([(code, day(n)) for code in "DCBA"[: number + 2] for n in range(number, number + 4)], 4)
        values = {cell: float(chance.randrange(3)) for cell in cells}
        project.write("rates", frame(values, **({"told": [clock.now] * 4} if is_stated else {})))
        state = values | state if revisions == "first" else state | values
        key = "datasets/rates/projections/manifest.json"
        past.append((clock.now, Projection.from_bytes(site.store.get(key), key).snapshot, by_text(state)))
        assert observed(pq.read_table(site.store.root / "datasets/rates/projections/data")) == by_text(state)

    assert len([key for key in keys(site) if "/current-" in key]) == 1
    site.cli("vacuum", "--older-than", "0s")
    for moment, snapshot, expected in past:
        assert observed(project.read_arrow("rates", as_of=moment + timedelta(hours=1))) == expected
        # As a metric does that pinned its input before the next run came.
        assert observed(View.of(site.store, snapshot, None).series()) == expected
    assert len(list(View.of(site.store, past[-1][1], None).parts.files())) <= 4


def test_a_version_that_waited_is_projected_with_its_own_rows(site):
    site.configure(SERIES % ", projection: {auto_project: false}")
    for number in range(4):
        site.project().write("rates", frame({("A", day(number)): 1.0}))
    versions = sorted(one["version"] for one in site.cli("versions", "rates", "--format", "json").json())

    site.cli("project", "rates", versions[1])
    site.project().write("rates", frame({("A", day(9)): 1.0}))

    assert pq.read_table(site.store.root / "datasets/rates/projections/data").num_rows == 2


def test_a_replay_that_changes_no_history_stores_none_again(site):
    site.configure(SERIES % "")
    for number in range(3):
        site.project().write("rates", frame({("A", day(number)): 1.0}))
    before = [key for key in keys(site, "datasets/") if key.endswith(".parquet")]
    site.cli("backfill", "rates")
    assert [key for key in keys(site, "datasets/") if key.endswith(".parquet")] == before


def test_a_damaged_base_of_many_listings_is_mended_by_rebuild(site):
    site.configure("datasets: {sales: {event_time: at, key: [id]}}")
    for number in range(7):
        site.project().write("sales", pa.table({"id": [number], "at": [day(number)]}))
    listings = [patches.read(site.store, key) for key in keys(site) if "/parts-" in key]
    alter(site, next(text.key for text in listings if text.base is None))
    assert len(problems(site)) == len(listings) == 4

    site.cli("rebuild")

    assert len(site.rows("sales")) == 7
