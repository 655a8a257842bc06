"""An export to PostgreSQL, beside a bare COPY of the same rows."""

from collections.abc import Iterator
from contextlib import closing

import psycopg2

from benchmarks.cluster import started_servers
from benchmarks.databases import ORDERS, PROJECT
from benchmarks.harness import TRADEX, Bench, Contender, Measurement, Result, measure, require_agreement, run

ROWS = 1_000_000
_EXPORT = 'exports:\n  bi: {to: "${SHOP}", schema: marts, of: [orders]}\n'
_TOTALS = "SELECT count(*), sum(quantity), sum(total * 100), sum(extract(epoch FROM placed_at)::bigint) FROM {}"


def export(bench: Bench) -> Iterator[Result]:
    """A whole `tradex run` that exports a stored table, beside COPY from a CSV file that is ready."""
    rows, folder = bench.scaled(ROWS, 1000), bench.empty_folder("tradex")
    with (
        started_servers(bench) as servers,
        servers.new_database() as url,
        closing(psycopg2.connect(url)) as connection,
    ):
        connection.autocommit, cursor, settings = True, connection.cursor(), {"SHOP": url}
        cursor.execute(ORDERS, {"rows": rows})
        (folder / "tradex.yaml").write_text(PROJECT + _EXPORT)
        run(TRADEX, "-C", folder, "run", settings=settings)
        # From here on the dataset is only stored, so that a run has nothing to do but export it.
        (folder / "tradex.yaml").write_text(f"datasets:\n  orders: {{event_time: placed_at}}\n{_EXPORT}")
        run(TRADEX, "-C", folder, "run", settings=settings)
        cursor.execute("CREATE TABLE copied (LIKE marts.orders)")
        with (text := folder / "orders.csv").open("wb") as file:
            cursor.copy_expert("COPY marts.orders TO STDOUT (FORMAT csv)", file)

        def tradex(_round: int) -> Measurement:
            cursor.execute("DROP SCHEMA marts CASCADE")
            cursor.execute("CHECKPOINT")
            return measure(TRADEX, "-C", folder, "run", settings=settings)

        def copy(_round: int) -> Measurement:
            cursor.execute("TRUNCATE copied")
            cursor.execute("CHECKPOINT")
            return bench.peer("bare_copy", text, url)

        def totals(table: str) -> dict[str, list[int]]:
            cursor.execute(_TOTALS.format(table))
            return {"totals": list(map(int, cursor.fetchall()[0]))}

        def check() -> None:
            require_agreement({table: totals(table) for table in ("orders", "marts.orders", "copied")})

        contenders = [Contender("TradeX", tradex), Contender("COPY", copy, 1.5)]
        yield bench.race(f"{rows:,} rows exported to PostgreSQL", contenders, check)
