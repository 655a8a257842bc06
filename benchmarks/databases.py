"""A PostgreSQL table as a source, beside dlt."""

import json
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import psycopg2

from benchmarks.cluster import started_servers
from benchmarks.harness import TRADEX, Bench, Contender, Measurement, Result, measure, require_agreement, run

ROWS = 5_000_000
CHANGED_ROWS = 1_000
_BACKENDS = ("connectorx", "pyarrow")
PROJECT = """\
datasets:
  orders:
    source: {database: {url: "${SHOP}", table: orders, cursor: {field: updated_at}}}
    event_time: placed_at
"""
ORDERS = """
CREATE TABLE orders AS
SELECT n::bigint AS id, md5(n::text)::uuid AS reference, (n * 7919::bigint %% 100000)::int AS customer,
    (ARRAY['open', 'paid', 'sent', 'returned'])[1 + n %% 4] AS state, 1 + n %% 9 AS quantity,
    ((n * 104729::bigint %% 50000) / 100.0)::numeric(12, 2) AS total, n %% 7 = 0 AS is_gift,
    at AS placed_at, at + interval '1 hour' AS updated_at
FROM generate_series(1, %(rows)s) n,
    LATERAL (SELECT '2023-01-01Z'::timestamptz + interval '730 days' * (n::float8 / %(rows)s)) t(at);
ALTER TABLE orders ADD PRIMARY KEY (id);
CREATE INDEX ON orders (updated_at);
"""
_CHANGE = "UPDATE orders SET quantity = quantity + 1, total = total + 1, updated_at = now() WHERE id IN (%s)"
_TOTALS = "SELECT count(*) AS n, sum(quantity) AS q, sum(total * 100)::BIGINT AS cents FROM orders"


def database(bench: Bench) -> Iterator[Result]:
    """A PostgreSQL table loaded whole, and then 1,000 changed rows, beside dlt into DuckDB."""
    rows, folders, answers = bench.scaled(ROWS, 10 * CHANGED_ROWS), {}, {}
    with (
        started_servers(bench) as servers,
        servers.new_database() as url,
        closing(psycopg2.connect(url)) as connection,
    ):
        connection.autocommit, cursor = True, connection.cursor()
        cursor.execute(ORDERS, {"rows": rows})
        cursor.execute("VACUUM ANALYZE orders")

        def tradex(is_first: bool, picked: str, number: int) -> Measurement:
            if is_first:
                folders["TradeX"] = bench.empty_folder("tradex")
                (folders["TradeX"] / "tradex.yaml").write_text(PROJECT)
            else:
                cursor.execute(_CHANGE % f"SELECT {picked} - {number} FROM generate_series(1, {CHANGED_ROWS}) n")
            return measure(TRADEX, "-C", folders["TradeX"], "run", settings={"SHOP": url})

        def dlt(is_first: bool, backend: str, _round: int) -> Measurement:
            if is_first:
                folders[backend] = bench.empty_folder(backend)
            # A first load has nothing to merge with, and appending is dlt's quickest way.
            done = bench.peer("database_dlt", folders[backend], url, backend, "append" if is_first else "merge")
            answers[backend] = {"totals": json.loads(done.output)}
            return done

        def check() -> None:
            cursor.execute(_TOTALS)
            ours = run(TRADEX, "-C", folders["TradeX"], "sql", _TOTALS, "--format", "csv").split()[1].split(",")
            own = {"PostgreSQL": cursor.fetchone(), "TradeX": ours}
            require_agreement({name: {"totals": list(map(int, totals))} for name, totals in own.items()} | answers)

        for work, is_first, picked, target in (
            (f"{rows:,} rows from PostgreSQL", True, "", 0.8),
            (f"{CHANGED_ROWS:,} recent rows changed", False, f"{rows} + 1 - n * 5", 0.5),
            (f"{CHANGED_ROWS:,} rows changed, in every month", False, f"n * {rows // CHANGED_ROWS}", 0.5),
        ):
            peers = [Contender(f"dlt, {backend}", partial(dlt, is_first, backend), target) for backend in _BACKENDS]
            yield bench.race(work, [Contender("TradeX", partial(tradex, is_first, picked)), *peers], check)
