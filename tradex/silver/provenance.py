"""Which deliveries fed each partition, so that a repair can replay only those.

A delivery is known by its rank. A set of ranks is kept as a few ranges, which may take in others: that costs a
repair time, and never a row.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from tradex.bronze.runs import BronzeRun
from tradex.columnar.arrays import to_arrow
from tradex.columnar.times import event_times
from tradex.publish.datasets import PartitionFeed, Ranks, Snapshot
from tradex.silver.draft import Draft
from tradex.silver.replay import NeedsReplay

RANKS_PER_RUN = 1 << 24
_MOST_RANGES = 12


def with_ranks(ranges: Ranks, ranks: Iterable[int]) -> Ranks:
    merged: list[tuple[int, int]] = []
    for first, last in sorted([*ranges, *((rank, rank) for rank in ranks)]):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    by_gap = sorted(range(1, len(merged)), key=lambda place: merged[place - 1][1] - merged[place][0])
    starts = [0, *sorted(by_gap[: _MOST_RANGES - 1])] if merged else []
    return tuple((merged[a][0], merged[b - 1][1]) for a, b in zip(starts, [*starts[1:], len(merged)], strict=False))


def holds(ranges: Ranks, rank: int) -> bool:
    return any(first <= rank <= last for first, last in ranges)


def fed_by(feeds: Mapping[str, PartitionFeed], ranks: Collection[int]) -> set[str]:
    """The partitions that one of these deliveries may have fed."""
    return {name for name, feed in feeds.items() if any(holds(feed.ranks, rank) for rank in ranks)}


def noted(
    feeds: Mapping[str, PartitionFeed], ranks: Mapping[str, Collection[int]], tangled: Collection[int]
) -> dict[str, PartitionFeed]:
    """The feeds after these deliveries to each partition. Those that are `tangled` did more than add rows."""
    changed = {}
    for name, own in ranks.items():
        old = feeds.get(name, PartitionFeed())
        last = max([old.last_tangled, *(rank for rank in own if rank in tangled)])
        changed[name] = PartitionFeed(ranks=with_ranks(old.ranks, own), last_tangled=last)
    return dict(sorted({**feeds, **changed}.items()))


def ranges_of(
    feeds: Mapping[str, PartitionFeed], names: Iterable[str], runs: Sequence[BronzeRun]
) -> Callable[[int], bool]:
    """Tells the deliveries that may have fed these partitions. Raises NeedsReplay unless all their runs are at hand."""
    ranges = tuple(span for name in names for span in feeds[name].ranks)
    if any(first < runs[0].sequence * RANKS_PER_RUN for first, _ in ranges):
        raise NeedsReplay
    return partial(holds, ranges)


def late_partitions(snapshot: Snapshot, run: BronzeRun) -> set[str]:
    """The partitions in a backfill's range in which the reprocess window may have held something back."""
    if not run.released or run.released[0] >= snapshot.held_before:
        return set()
    start, end = run.released[0], min(run.released[1], snapshot.held_before)
    spans = {name: _span(name, snapshot.timezone) for name in snapshot.feeds or () if name}
    return {name for name, (first, after) in spans.items() if first <= end and after > start}


def _span(period: str, timezone: str) -> list[int]:
    first = np.datetime64(period.partition("=")[2].replace("/month=", "-"))
    days = np.array([first, first + 1]).astype("M8[D]").astype(np.int32)
    return event_times(pa.table({"day": to_arrow(days, kind=pa.date32())}), ["day"], timezone).tolist()


def period_of(partition: str) -> str:
    """The name of a partition of series, less its series' code. Their feeds go by that."""
    return partition if partition.startswith("year=") else partition.partition("/")[2] or partition


def take_over(draft: Draft, aside: Draft, names: Iterable[str]) -> None:
    """Give these partitions the parts that they have in `aside`. A file that is stored already is not stored again."""
    for name in sorted(names):
        stored = {part.hash: part.key for part in draft.of(name)}
        for part in list(draft.of(name)):
            draft.exchange(part, None)
        for part in aside.of(name):
            draft.add(part.replace(key=draft.stored_as(part, stored) or part.key))
    draft.added, draft.removed = [], []
