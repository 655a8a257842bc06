"""Which queue a stage's work goes to. Pure functions, so that every run routes alike."""

import zlib
from typing import Literal

from tradex.config.definition import Definition
from tradex.models.definitions import Queue

INGEST, REPORTS, METRICS, MONITOR = (
    Queue(f"tradex.{stage}", "shared", stage) for stage in ("ingest", "reports", "metrics", "monitor")
)


def sharded(kind: Literal["filter", "agg"], stage: str, shard: int) -> Queue:
    return Queue(f"to_{kind}_{stage}_shard_{shard}", kind, stage, shard)


def parse(shard: int) -> Queue:
    """The parse steps of all datasets share a queue for each shard. A worker of the ingest stage serves them too."""
    return Queue(f"to_parse_shard_{shard}", "filter", INGEST.stage, shard)


def is_parse(name: str) -> bool:
    return name.startswith("to_parse_")


def sql(shard: int) -> Queue:
    """The slices of all queries share a queue for each shard. A worker of the reports stage serves them too."""
    return Queue(f"to_sql_shard_{shard}", "agg", REPORTS.stage, shard)


def kind_of(name: str) -> Literal["filter", "agg"]:
    """Which of a worker's two shards a queue of a filter, an aggregator or the queries goes by."""
    return "filter" if name.startswith("to_filter_") else "agg"


def queues_of(definition: Definition) -> list[Queue]:
    shards = range(1, definition.shards + 1)
    filters = [sharded("filter", name, shard) for name in definition.filters for shard in shards]
    aggregators = [sharded("agg", name, shard) for name in definition.aggregators for shard in shards]
    has_queries = any(report.producer == "sql" for report in definition.reports.values())
    queries = [sql(shard) for shard in shards if has_queries]
    return [INGEST, REPORTS, METRICS, MONITOR, *map(parse, shards), *filters, *aggregators, *queries]


def counters(count: int, age: int) -> range:
    """The places of a plan's chunks in their dataset's life, oldest first. `age` is the runs before the newest one's.

    They follow each other, so one plan fills the shards evenly, and they move on with each run, so small plans do too.
    """
    return range(max(age + 1 - count, 0), max(age + 1, count))


def shard_of(client_id: str, table: str, counter: int, shards: int) -> int:
    """A chunk's shard. `counter` follows from the stored data, never from the order in which work is done."""
    return (zlib.crc32(f"{client_id}\0{table}".encode()) + counter) % shards + 1


def barrier_route(stage: str, shard: int) -> str:
    return f"coordination.barrier.{stage}.shard.{shard}"
