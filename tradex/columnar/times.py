"""Event times as integers, and the calendar partitions that they fall in."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tradex.clock import DAY
from tradex.columnar.arrays import stored, to_arrow, whole

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


def integers(column: pa.Array | pa.ChunkedArray) -> Integers:
    """A column of times or integers that has no nulls."""
    return stored(whole(column)).astype(np.int64, copy=False)


def event_times(table: pa.Table, columns: Sequence[str], timezone: str) -> Integers:
    """Each row's instant: a date is its local midnight. Rows of a lookup table are all at 0."""
    if not columns or not table.num_rows:
        return np.zeros(table.num_rows, np.int64)
    first = table[columns[0]]
    if pa.types.is_timestamp(first.type):
        if len(columns) == 1:
            return integers(first)
        local = local_times(integers(first), timezone) // DAY * DAY
    else:
        local = integers(first) * DAY
    if len(columns) == 2:
        local = local + integers(table[columns[1]].cast(pa.time64("us")))
    if timezone == "UTC":
        return local
    naive = to_arrow(local, kind=pa.timestamp("us"))
    return integers(pc.assume_timezone(naive, timezone, ambiguous="earliest", nonexistent="latest"))


def local_times(times: Integers, timezone: str) -> Integers:
    """What a wall clock in the zone shows at these instants."""
    if timezone == "UTC":
        return times
    return integers(pc.local_timestamp(to_arrow(times, kind=pa.timestamp("us", timezone))))


def _partition_of(period: np.datetime64, strategy: str) -> str:
    if strategy == "event_date":
        return f"event_date={period}"
    year, _, month = str(period).partition("-")
    return f"year={year}/month={month}" if month else f"year={year}"


def split_by_period(
    table: pa.Table, times: Integers, timezone: str, strategy: str
) -> Iterator[tuple[str, pa.Table, Integers]]:
    """Each partition's name, its rows in their order, and their times."""
    if not len(times):
        return
    unit = "M8[D]" if strategy == "event_date" else "M8[M]" if strategy.endswith("month") else "M8[Y]"
    first, last = local_times(np.array([times.min(), times.max()]), timezone).view("M8[us]").astype(unit)
    if first == last:
        yield _partition_of(first, strategy), table, times
        return
    days = local_times(times, timezone) // DAY
    base = int(days.min())
    days -= base
    # The calendar is slow, so it is asked once for each day and not for each row.
    period_of_day = np.arange(base, base + days.max() + 1).view("M8[D]").astype(unit)
    numbers = (period_of_day - period_of_day[0]).view(np.int64)
    periods = numbers.astype(np.min_scalar_type(numbers[-1])).take(days)
    is_ordered = bool((periods[1:] >= periods[:-1]).all())
    order = None if is_ordered else np.argsort(periods, kind="stable")
    # Arrow would join a column's chunks anew for each partition.
    table = table if is_ordered else table.combine_chunks()
    starts = periods.searchsorted(np.arange(numbers[-1] + 1, dtype=periods.dtype), sorter=order).tolist()
    for number, (start, stop) in enumerate(pairwise([*starts, len(times)])):
        if start == stop:
            continue
        name = _partition_of(period_of_day[0] + number, strategy)
        if order is None:
            yield name, table[start:stop], times[start:stop]
        else:
            yield name, table.take(to_arrow(order[start:stop])), times.take(order[start:stop])
