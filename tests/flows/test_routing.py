"""Which shards get the chunks, over a dataset's life and in a backfill."""

from collections import Counter
from datetime import date, timedelta

from tests.support.sites import Site
from tradex.columnar import ipc
from tradex.gold.cache import Cache

PROJECT = """
    shards: 4
    datasets: {sales: {source: {files: "in/*.csv"}, event_time: day}}
    filters: {large: amount > 1}
    aggregators: {days: {from: sales, filters: [large], by: {day: day}, measures: {total: sum(amount)}}}
    reports:
      daily: {from: days}
    """
QUERY = "  twice: {sql: 'SELECT day, amount * 2 AS amount FROM sales'}"
SENT = """
    SELECT stage, shard, chunks_sent FROM barriers JOIN jobs ON jobs.id = job_id
    WHERE shard > 0 AND chunks_sent > 0 AND (job_id = :job OR :job = '') ORDER BY created_at, stage, shard"""


def live(site, days, project=PROJECT):
    site.configure(project)
    opened = site.project()
    for number in range(days):
        site.put(f"in/{number}.csv", f"day,amount\n{date(2024, 1, 1) + timedelta(number)},{number + 2}\n")
        opened.run()
    return site.ledger(SENT, job="")


def by_shard(sent, stage):
    return sum((Counter({shard: chunks}) for own, shard, chunks in sent if own == stage), Counter())


def test_forty_daily_runs_go_round_the_shards_and_a_rerun_routes_the_same_way(site, tmp_path):
    sent = live(site, 40)
    assert by_shard(sent, "large") == by_shard(sent, "days") == {1: 10, 2: 10, 3: 10, 4: 10}
    assert live(Site(tmp_path / "again"), 5) == sent[:10]


def test_a_backfill_makes_each_chunk_again_on_its_shard_and_trusts_nothing_older(site):
    daily = live(site, 5, PROJECT + QUERY)
    assert len(by_shard(daily, "reports")) == 4
    right = site.rows("daily")
    cache = Cache(site.store)
    keys = [entry.key.removeprefix("cache/") for entry in site.store.entries("cache/")]
    states = [key for key in keys if key.startswith("aggregators/") and "/total" not in key]
    # With good checksums: every mask passes nothing, and every chunk has the sums of one.
    wrong = bytes(cache.get(states[0]))
    assert len(states) == 5 and ipc.read(wrong).num_rows == 1
    for key in keys:
        if key in states or key.startswith("filters/"):
            cache.put(key, wrong if key in states else b"none")

    sent = site.ledger(SENT, job=site.project().backfill("daily").id)
    assert [by_shard(sent, stage) for stage in ("large", "days")] == [by_shard(daily, "days")] * 2
    assert site.rows("daily") == right
    assert by_shard(site.ledger(SENT, job=site.project().backfill("twice").id), "reports")
    assert [row[1] for row in site.rows("twice")] == ["4", "6", "8", "10", "12"]


def test_a_backfills_last_step_computes_no_chunk(site, monkeypatch):
    from tradex.gold.reports.filters import Chain

    live(site, 2)
    read, rows = [], Chain.rows
    monkeypatch.setattr(Chain, "rows", lambda chain, chunk, wanted: read.append(chunk) or rows(chain, chunk, wanted))
    site.cli("backfill", "daily")
    assert len(read) == 2
