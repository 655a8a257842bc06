"""Order rows, and keep the best few of each group."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tradex.columnar.arrays import Integers, places_in_runs, take
from tradex.columnar.codes import Codes, encode, number, ordinals, sorting_order

_FEW_ROWS = 4096


def sort_rows(table: pa.Table, order: Sequence[tuple[str, bool]]) -> pa.Table:
    """Sort by (column, descending) pairs. Nulls come last, and equal rows keep their order."""
    if not order:
        return table
    codes = _encode(table, order)
    return table if (codes.values[1:] >= codes.values[:-1]).all() else take(table, sorting_order(codes))


def top(table: pa.Table, n: int, by: str, per: Sequence[str], ties: Sequence[str]) -> pa.Table:
    """The `n` rows of each `per` group with the highest `by`, then the lowest `ties`; by group, then rank."""
    if n <= 0:
        return table.slice(0, 0)
    grouped = [(name, False) for name in per]
    ranked = [(by, True), *((name, False) for name in ties)]
    if table.num_rows > _FEW_ROWS:
        table = _contenders(table, n, per, _highest_first(table[by]))
    if table.num_rows > _FEW_ROWS and ties:
        table = _contenders(table, n, per, _encode(table, ranked).values)
    table = sort_rows(table, grouped + ranked)
    return take(table, np.flatnonzero(places_in_runs(_encode(table, grouped).values) < n))


def last_places(ranked: pa.Table, n: int, per: Sequence[str]) -> pa.Table:
    """Of what `top` gave, the `n`-th row of each group that has one."""
    groups = _encode(ranked, [(name, False) for name in per]).values
    return take(ranked, np.flatnonzero(places_in_runs(groups) == n - 1))


def _encode(table: pa.Table, order: Sequence[tuple[str, bool]]) -> Codes:
    return encode([table[name] for name, _ in order], table.num_rows, [down for _, down in order])


def _highest_first(column: pa.ChunkedArray) -> Integers:
    scores = ordinals(column)
    ranks = ~scores.values
    return ranks if scores.valid is None else np.where(scores.valid, ranks, np.iinfo(ranks.dtype).max)


def _contenders(table: pa.Table, n: int, per: Sequence[str], ranks: Integers) -> pa.Table:
    """Drops rows that cannot be among the `n` lowest ranks of their group.

    Each group's rows are dealt into heats. The n-th best winner has n rows at least as good as itself, so
    no row that is worse can qualify.
    """
    rows = table.num_rows
    codes = encode([table[name] for name in per], rows, ordered=False)
    groups, count = codes.values, codes.size
    if count * n * 16 > rows:
        distinct, groups = number(codes)
        count = len(distinct)
    heats = min(4 * n - 3, rows // count)
    if heats < n:
        return table
    slots = np.multiply(groups, heats, dtype=np.intp)
    slots += np.tile(np.arange(heats, dtype=np.int32), rows // heats + 1)[:rows]
    winners = np.full(count * heats, np.iinfo(ranks.dtype).max, ranks.dtype)
    np.minimum.at(winners, slots, ranks)
    bars = np.partition(winners.reshape(count, heats), n - 1, axis=1)[:, n - 1]
    return take(table, np.flatnonzero(ranks <= bars.take(groups)))
