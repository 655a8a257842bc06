"""A report's rows counted by date, for the ledger's `gold_partitions`."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from tradex.clock import DAY
from tradex.columnar import parquet
from tradex.columnar.arrays import keep
from tradex.columnar.zones import to_wall
from tradex.gold.cuts import have_time, start_times
from tradex.publish.coverage import TimeColumn
from tradex.publish.results import Result
from tradex.store.base import Store

_PREFIX = "date="
_BLANK = f"{_PREFIX}none"


def rows_by_date(
    store: Store, result: Result, time: TimeColumn, timezone: str, before: Result | None, known: Mapping[str, int]
) -> dict[str, int]:
    """`known` is the answer for the version `before`, so that only the files that differ from its files are read."""
    keys = {file.hash: file.key for one in (before, result) if one for file in one.files if file.key}
    copies, rows = Counter(file.hash for file in result.files if file.key), Counter[str]()
    is_alike = before and before.definition == result.definition and before.coverage and before.coverage.time == time
    if before and is_alike and known and all(name.startswith(_PREFIX) for name in known):
        changes = copies.copy()
        changes.subtract(file.hash for file in before.files if file.key)
        if sum(map(bool, changes.values())) < len(copies):
            copies, rows = changes, Counter(known)
    for digest, times in copies.items():
        for name, count in _count(store, keys[digest], time, timezone).items() if times else ():
            rows[name] += times * count
    return dict(+rows)


def _count(store: Store, key: str, time: TimeColumn, timezone: str) -> dict[str, int]:
    """A week, a month or a year counts for its first day."""
    table = parquet.read(store.path(key), time.columns).select(time.columns)
    timed = have_time(table, time)
    found = {_BLANK: int(len(timed) - timed.sum())}
    if timed.any():
        days = to_wall(start_times(keep(table, timed), timezone), timezone) // DAY
        counts = np.bincount(days - (first := days.min()))
        present = counts.nonzero()[0]
        dates = (present + first).astype("M8[D]").astype(str).tolist()
        found |= zip((_PREFIX + date for date in dates), counts[present].tolist(), strict=True)
    return found
