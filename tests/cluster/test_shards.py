"""Queues, shards and barriers, on real workers."""

import json
import sys
import zlib
from collections import Counter, defaultdict

import pytest
import redis

from tests.cluster.stall import PROJECT, assert_right, open_stall, write_day
from tests.support.cluster import TRADEX, wait_until
from tests.support.meddling import sharing_small_files, without
from tradex.errors import ConfigError, WaitTimeoutError
from tradex.sharding.routes import INGEST, MONITOR, sharded
from tradex.tasks.runner import CeleryRunner
from tradex.tasks.selection import Duties


def shards_worked(worker):
    return {(line["stage"], line["shard"]) for line in worker.lines("step done") if line["shard"]}


def test_each_shard_has_its_own_worker_counters_and_barrier(cluster, site, listen, redis_url):
    heard = listen("tradex.coordination")
    project = open_stall(site, days=7)
    first = cluster.worker("--shard", 1)
    job = project.submit(client_id="branch-7")

    # With shard 2 unserved the job stops there, and says what to start.
    wait_until(lambda: ("large", 1) in shards_worked(first), "shard 1 has passed both filters")
    assert CeleryRunner(project._workspace.backend).unserved() == [
        f"No worker serves the queue {queue}. Start one with: tradex worker --shard 2"
        for queue in ("to_filter_year_shard_2", "to_filter_large_shard_2", "to_agg_days_shard_2")
    ]
    chunks = defaultdict(set)
    planned = "SELECT stage, shard, payload FROM steps JOIN barriers b ON b.id = barrier_id WHERE shard = 2"
    for stage, _, payload in site.ledger(planned):
        chunks[stage] |= {chunk["key"] for chunk in payload["chunks"]}
    assert chunks["year"] == chunks["large"] != set()

    second = cluster.worker(FILTER_SHARD_ID="2", AGGREGATOR_SHARD_ID="2")
    job.wait()
    assert_right(site)
    stages = ("year", "large", "days")
    assert [shards_worked(first), shards_worked(second)] == [{(stage, n) for stage in stages} for n in (1, 2)]

    # Each of the seven files is a chunk.
    sent = Counter((zlib.crc32(b"branch-7\0sales") + counter) % 2 + 1 for counter in range(7))
    counters = "SELECT stage, client_id, table_name, shard, queue, chunks_sent, chunks_done, status FROM barriers"
    assert sorted(site.ledger(f"{counters} WHERE shard > 0")) == sorted(
        (stage, "branch-7", "sales", n, f"to_{kind}_{stage}_shard_{n}", sent[n], sent[n], "BARRIER_FORWARD")
        for kind, stage in zip(("filter", "filter", "agg"), stages, strict=True)
        for n in (1, 2)
    )
    routes = {f"coordination.barrier.{stage}.shard.{n}" for stage in stages for n in (1, 2)}
    wait_until(lambda: routes <= {route for route, _ in heard()}, "each barrier's message has come")
    with redis.Redis.from_url(redis_url) as counts:
        assert counts.keys() and all(counts.ttl(key) != -1 for key in counts.scan_iter())

    password = redis_url.split("@")[0].rpartition(":")[2]
    assert password not in first.output
    assert all(json.loads(line)["message"] for line in first.output.splitlines())
    assert {line["job"] for line in first.lines("step done")} == {job.id}


def test_plain_celery_workers_serve_the_queues_they_name_or_else_all(cluster, site):
    project = open_stall(site)
    celery = (sys.executable, "-m", "celery", "-A", "tradex.tasks", "worker", "-c", 1, "--without-mingle")
    named = cluster.start(*celery, "-n", "named", "-Q", "to_filter_year_shard_1,to_agg_days_shard_2")
    rest = cluster.start(*celery, "-n", "rest", "-X", "to_filter_year_shard_1,to_agg_days_shard_2")
    project.run()
    assert_right(site)
    assert shards_worked(named) == {("year", 1), ("days", 2)}
    assert shards_worked(rest) == {("year", 2), ("large", 1), ("large", 2), ("days", 1)}


def test_a_wait_and_the_status_name_an_unserved_queue_and_the_command_for_it(site, caplog, monkeypatch):
    monkeypatch.setattr("tradex.tasks.runner._GRACE_SECONDS", 0)
    job = open_stall(site).submit()
    sentence = "No worker serves the queue tradex.ingest. Start one with: tradex worker --stages ingest"

    def has_warned():
        with pytest.raises(WaitTimeoutError):
            job.wait(0.3)
        return sentence in caplog.text

    wait_until(has_warned, "the wait warns")
    status = site.cli("status", status=None)
    assert sentence in status.out + status.err
    assert CeleryRunner(job._watch.backend).queue_depths()["tradex.ingest"] == (2, 0)
    job.cancel()


def test_a_changed_shard_count_leaves_a_job_under_way_alone_and_a_running_worker_takes_it_on(cluster, site):
    project = open_stall(site, days=5)
    hold = cluster.order("hold", "year")
    worker = cluster.meddled("worker", "--concurrency", 3)
    before = project.submit()
    wait_until(lambda: any(line["stage"] == "year" for line in worker.lines("step started")), "a filter starts")
    site.configure(PROJECT.format(shards=3))
    project.submit("rates")
    worker.wait_for("to_agg_days_shard_3")
    hold.unlink()
    before.wait()
    for number in (5, 7, 9):
        write_day(site.folder, number)
    after = project.run()
    assert_right(site)
    widest = dict(site.ledger("SELECT job_id, max(shard) FROM barriers WHERE shard > 0 GROUP BY job_id"))
    assert widest == {before.id: 2, after.id: 3}
    assert ("days", 3) in shards_worked(worker)


def test_a_small_job_overtakes_the_tail_of_a_large_one(cluster, site):
    names = [f"big{n}" for n in range(16)]
    site.put("one.csv", "id\n1\n")
    site.configure("datasets:\n" + "".join(f"  {name}: {{source: {{files: one.csv}}}}\n" for name in [*names, "small"]))
    project = site.project()
    large, small = project.submit(*names), project.submit("small")
    worker = cluster.worker("--concurrency", 1)
    small.wait()
    large.wait()
    assert [line["table"] for line in worker.lines("step started")].index("small") == 4


def test_shard_and_stage_options_narrow_only_their_own_queues(monkeypatch):
    queues = [INGEST, MONITOR, *(sharded(kind, kind[0], n) for kind in ("filter", "agg") for n in (1, 2))]

    def served(*options):
        return [f"{queue.stage}{queue.shard}" for queue in queues if Duties.of(*options).serves(queue)]

    assert served() == ["ingest0", "monitor0", "f1", "f2", "a1", "a2"]
    assert served(2) == ["ingest0", "monitor0", "f2", "a2"]
    assert served(1, "a, monitor") == ["monitor0", "a1"]
    monkeypatch.setenv("FILTER_SHARD_ID", "1")
    assert served() == ["ingest0", "monitor0", "f1", "a1", "a2"]
    assert served(2, "f") == ["f2"]
    monkeypatch.setenv("AGGREGATOR_SHARD_ID", "0")
    with pytest.raises(ConfigError, match='AGGREGATOR_SHARD_ID is "0"'):
        served()


def test_the_workers_of_two_shards_parse_one_large_file_and_one_alone_stands_in_for_the_other(cluster, site):
    site.configure("shards: 2\ndatasets: {notes: {source: {files: '*.csv'}, key: id}}")
    lines = [f"{number},{number:x<1000}\n" for number in range(140_000)]
    site.put("a.csv", "".join(["id,text\n", *lines[:70_000]]).encode())
    first = cluster.meddled("worker", "--shard", 1).ready()
    assert "70,000 new" in site.cli("run").out
    assert shards_worked(first) == {("ingest", 1), ("ingest", 2)}

    second = cluster.meddled("worker", "--shard", 2)
    second.wait_for("to_parse_shard_2")
    site.put("b.csv", "".join(["id,text\n", *lines[69_990:]]).encode())
    hold = cluster.order("hold", "ingest")
    run = cluster.start(*TRADEX, "-C", site.folder, "run")
    wait_until(lambda: len(site.ledger("SELECT 1 FROM steps WHERE status = 'running'")) == 2, "both are parsing")
    hold.unlink()
    run.wait_for("70,000 new, 10 duplicate")
    assert shards_worked(second) == {("ingest", 2)}


@pytest.fixture
def held_load(cluster, site, monkeypatch):
    """Eight parse steps on two shards, whose workers are each held in their first. No reconciler helps."""
    for patch in (*sharing_small_files(), *without("reconciler")):
        monkeypatch.setattr(*patch)
    site.configure("shards: 2\ndatasets: {notes: {source: {files: '*.csv'}, key: id}}")
    for file in range(8):
        site.put(f"{file}.csv", "id,text\n" + "".join(f"{file * 20 + n},note {n:x<20}\n" for n in range(20)))
    holds, workers, meddling = {}, {}, {"MEDDLING_SHARES": "1", "MEDDLING_REMOVES": "reconciler"}
    for shard, stages in {1: "ingest,monitor", 2: "ingest"}.items():
        cluster.orders = cluster.folder / f"orders-{shard}"
        holds[shard] = cluster.order("hold", "ingest")
        workers[shard] = cluster.meddled("worker", "--shard", shard, "--stages", stages, "--concurrency", 1, **meddling)
    cluster.ready()
    job = site.project().submit()
    wait_for_parsing(site, running=2, sent=6)
    yield job, workers, holds
    assert [int(row[0]) for row in site.rows("notes")] == list(range(160))


def wait_for_parsing(site, **states):
    query = "SELECT status, count(*) FROM steps WHERE kind = 'parse' GROUP BY status"
    wait_until(lambda: dict(site.ledger(query)) == states, f"the parse steps are {states}")


def shards_parsed(workers):
    done = {own: [line["shard"] for line in worker.lines("step done")] for own, worker in workers.items()}
    return {own: [shard for shard in shards if shard] for own, shards in done.items()}


def test_a_worker_that_has_parsed_its_share_takes_what_a_slow_one_has_not_started(site, held_load):
    job, workers, holds = held_load
    holds[2].unlink()
    wait_for_parsing(site, running=1, done=7)
    holds[1].unlink()
    job.wait()
    assert shards_parsed(workers) == {1: [1], 2: [2, 2, 2, 2, 1, 1, 1]}


def test_a_taken_parse_step_closes_its_barrier_if_it_outlasts_its_chord(site, held_load, listen):
    job, workers, holds = held_load
    heard = listen("tradex.coordination")
    taken = holds[2].rename(holds[2].with_name("hold.ingest.1"))
    wait_for_parsing(site, running=2, sent=2, done=4)
    holds[1].unlink()
    wait_for_parsing(site, running=1, done=7)
    wait_until(lambda: "coordination.barrier.ingest.shard.1" in dict(heard()), "the chord has ended")
    taken.unlink()
    job.wait(60)
    assert shards_parsed(workers) == {1: [1, 1, 1], 2: [2, 2, 2, 2, 1]}


def test_another_worker_parses_what_is_left_in_the_queues_of_workers_that_have_gone(cluster, held_load):
    job, workers, _ = held_load
    for worker in workers.values():
        worker.kill()
    cluster.orders = cluster.folder / "no-orders"
    other = cluster.meddled("worker", "--shard", 3, MEDDLING_SHARES="1", TRADEX_LEASE_SECONDS="2")
    job.wait(100)
    assert sorted(shards_parsed({3: other})[3]) == [1, 1, 1, 1, 2, 2, 2, 2]
