"""Event times as integers, and the calendar partitions that they fall in."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tradex.clock import DAY
from tradex.columnar.arrays import run_starts, stored, to_arrow, whole
from tradex.columnar.zones import from_wall, to_wall
from tradex.parallel import cpu_map

Integers = NDArray[np.int64]

_BLOCK_ROWS = 1 << 16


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
        local = to_wall(integers(first), timezone) // DAY * DAY
    else:
        local = integers(first) * DAY
    if len(columns) == 2:
        local = local + integers(table[columns[1]].cast(pa.time64("us")))
    return from_wall(local, timezone)


def _partition_of(period: np.datetime64, strategy: str) -> str:
    if strategy == "event_date":
        return f"event_date={period}"
    year, _, month = str(period).partition("-")
    return f"year={year}/month={month}" if month else f"year={year}"


def split_by_period(table: pa.Table, times: Integers, timezone: str, strategy: str) -> list[tuple[str, pa.Table]]:
    """Each partition's name, and its rows in their order."""
    if not len(times):
        return []
    unit = "M8[D]" if strategy == "event_date" else "M8[M]" if strategy.endswith("month") else "M8[Y]"
    lowest, highest = int(times.min()), int(times.max())
    first, last = to_wall(np.array([lowest, highest]), timezone).view("M8[us]").astype(unit)
    if first == last:
        return [(_partition_of(first, strategy), table)]
    # The calendar is slow, so it is asked once for each day that a zone could make of these times.
    base = lowest // DAY - 1
    period_of_day = np.arange(base, highest // DAY + 2).view("M8[D]").astype(unit)
    numbers = (period_of_day - period_of_day[0]).view(np.int64)
    numbers = numbers.astype(np.min_scalar_type(numbers[-1]))
    blocks = [times[start : start + _BLOCK_ROWS] for start in range(0, len(times), _BLOCK_ROWS)]
    periods = np.concatenate([numbers.take(to_wall(block, timezone) // DAY - base) for block in blocks])
    # Rows of one period mostly come in runs, which are fewer to sort than the rows.
    starts = np.flatnonzero(run_starts(periods))
    lengths, periods = np.diff(starts, append=len(times)), periods.take(starts)
    order = np.argsort(periods, kind="stable")
    runs_by_period = np.split(order, np.flatnonzero(run_starts(periods.take(order)))[1:])
    if len(runs_by_period) == len(starts):
        pieces = [table.slice(starts[run], lengths[run]) for [run] in runs_by_period]
    else:
        # Arrow would join a column's chunks anew for each partition.
        table = table.combine_chunks()
        pieces = cpu_map(lambda runs: table.take(to_arrow(_rows_in(starts[runs], lengths[runs]))), runs_by_period)
    firsts = periods[[runs[0] for runs in runs_by_period]] + period_of_day.view(np.int64)[:1]
    names = (_partition_of(period, strategy) for period in firsts.view(unit))
    return list(zip(names, pieces, strict=True))


def _rows_in(starts: Integers, lengths: Integers) -> Integers:
    rows = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    rows += np.arange(len(rows))
    return rows
