"""A table that changes: an upsert beside delta-rs's merge, and a new snapshot beside the first."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import duckdb
import yaml

from benchmarks.harness import (
    TRADEX,
    Bench,
    BenchmarkError,
    Contender,
    Measurement,
    Result,
    measure,
    require_agreement,
    run,
)
from benchmarks.year import Size

ORDERS = 5_000_000
CHANGED = 5_000
MOST_GROWTH = 0.1
_LAST_MONTH = "placed >= DATE '2024-12-01'"
_TOTALS = "SELECT count(*) AS n, sum(cents) AS cents, count(*) FILTER (status = 'refunded') AS refunded FROM {}"


def upsert(bench: Bench) -> Iterator[Result]:
    """5,000 changed rows over the last month of 5 million, beside delta-rs's merge."""
    count, changed = bench.scaled(ORDERS), bench.scaled(CHANGED)
    data = bench.cached(f"orders-{count}", partial(_write_orders, count))
    folder, delta = _project(bench, data / "first.csv", load="upsert", newest_by="updated"), bench.empty_folder("delta")
    run(TRADEX, "-C", folder, "run")
    bench.peer("orders_delta", "load", delta, data / "first.csv")

    def ours(number: int) -> Measurement:
        duckdb.sql(
            f"""COPY (
                SELECT * REPLACE (updated + INTERVAL {number + 1} DAY AS updated, 'refunded' AS status)
                FROM '{data}/first.csv' WHERE {_LAST_MONTH} ORDER BY hash(id, {number}) LIMIT {changed}
            ) TO '{folder}/orders_{number + 1}.csv'"""
        )
        return measure(TRADEX, "-C", folder, "run")

    def theirs(number: int) -> Measurement:
        return bench.peer("orders_delta", "merge", delta, folder / f"orders_{number + 1}.csv")

    def check() -> None:
        merged = json.loads(bench.peer("orders_delta", "totals", delta).output)
        require_agreement({"TradeX": {"orders": _totals(folder)}, "delta-rs": {"orders": merged}})

    contenders = [Contender("TradeX", ours), Contender("delta-rs merge", theirs, 1)]
    yield bench.race(f"Upsert of {changed:,} rows into {count:,}", contenders, check)


def snapshot(bench: Bench) -> Iterator[Result]:
    """A second dump of 5 million rows that differs only in its last month, beside the first."""
    count = bench.scaled(ORDERS)
    data, folder = bench.cached(f"orders-{count}", partial(_write_orders, count)), bench.scratch / "orders"
    firsts: dict[int, Measurement] = {}

    def second(number: int) -> Measurement:
        _project(bench, data / "first.csv", load="snapshot")
        firsts[number], before = measure(TRADEX, "-C", folder, "run"), _silver_bytes(folder)
        (folder / "orders_0.csv").unlink()
        (folder / "orders_0.csv").hardlink_to(data / "second.csv")
        measured, growth = measure(TRADEX, "-C", folder, "run"), _silver_bytes(folder) / before - 1
        if growth > MOST_GROWTH and bench.scale >= 1:
            raise BenchmarkError(f"The second snapshot added {growth:.0%} to Silver.")
        return replace(measured, note=f"adds {growth:.1%} to Silver")

    def check() -> None:
        [expected] = duckdb.sql(_TOTALS.format(f"'{data}/second.csv'")).fetchall()
        require_agreement({"TradeX": {"orders": _totals(folder)}, "DuckDB": {"orders": expected}})

    contenders = [Contender("TradeX, second snapshot", second), Contender("TradeX, first", firsts.__getitem__, 1)]
    yield bench.race(f"A snapshot of {count:,} rows", contenders, check)


def _write_orders(count: int, folder: Path) -> None:
    """Two years of orders. In the second dump, half of the last month's are refunded and a tenth are gone."""
    orders = f"""
        SELECT *, placed AS updated FROM (
            SELECT i AS id, TIMESTAMP '2023-01-01' + to_seconds(i * 731 * 86400 // {count}) AS placed,
                'c' || hash(i) % 200000 AS customer, ['paid', 'shipped', 'open'][1 + (hash(i, 1) % 3)::INT] AS status,
                (100 + hash(i, 2) % 20000)::INT AS cents
            FROM range({count}) AS numbers (i)
        )"""
    duckdb.sql(f"COPY ({orders}) TO '{folder}/first.csv'")
    duckdb.sql(
        f"""COPY (
            SELECT * REPLACE (if({_LAST_MONTH} AND id % 2 = 0, 'refunded', status) AS status)
            FROM ({orders}) WHERE NOT ({_LAST_MONTH} AND id % 10 = 1)
        ) TO '{folder}/second.csv'"""
    )


def _project(bench: Bench, first: Path, **keys: str) -> Path:
    folder = bench.empty_folder("orders")
    orders = {"source": {"files": "orders_*.csv"}, "event_time": "placed", "key": ["id"], **keys}
    (folder / "tradex.yaml").write_text(yaml.safe_dump({"datasets": {"orders": orders}}))
    (folder / "orders_0.csv").hardlink_to(first)
    return folder


def _totals(folder: Path) -> Sequence[int]:
    [row] = json.loads(run(TRADEX, "-C", folder, "sql", _TOTALS.format("orders"), "--format", "json"))
    return list(row.values())


def _silver_bytes(folder: Path) -> int:
    return Size.of(folder / ".tradex/store/datasets").bytes
