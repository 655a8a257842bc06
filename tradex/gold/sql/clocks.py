"""DuckDB has its own rules for each zone. Where the machine's are older or newer, a query sees other times of day."""

from collections.abc import Iterator
from functools import lru_cache

import pyarrow as pa

from tradex.clock import DAY, SECOND, from_micros
from tradex.columnar.zones import offset_at
from tradex.gold.sql import engine


def disagreements(query: engine.Query, newest: int | None) -> Iterator[str]:
    """A warning if the two differ in the year up to the newest event, which is where a new rule shows."""
    zone, kinds = query.timezone, (kind for _, schema in query.schemas for kind in schema.types)
    if zone == "UTC" or newest is None or not any(map(pa.types.is_timestamp, kinds)):
        return
    if (differing := _first_difference(zone, (newest - DAY // 2) // DAY)) is not None:
        yield (
            f"DuckDB and this machine have different rules for {zone}, as on {from_micros(differing):%Y-%m-%d}, so "
            "the query may see other hours and days than the files give. Update the older of DuckDB and the system's "
            "tzdata, and then run `tradex backfill` on each dataset that has times of day."
        )


@lru_cache(64)
def _first_difference(zone: str, last_day: int) -> int | None:
    noons = f"range({max(last_day - 366, 0) * DAY + DAY // 2}, {(last_day + 1) * DAY}, {DAY}) AS noons(noon)"
    with engine.over_no_rows(engine.Query("", (), zone)) as db:
        rows = db.sql(f"SELECT noon, epoch_us(to_timestamp(noon // {SECOND})::TIMESTAMP) FROM {noons}").fetchall()
    return next((noon for noon, wall in rows if wall - noon != offset_at(noon, zone)), None)
