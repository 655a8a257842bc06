"""Cutting files into pieces that are parsed apart, and dealing them out. Pure functions of names and sizes."""

from collections.abc import Sequence
from itertools import accumulate, zip_longest

from tradex.limits import MIB

# A range makes about one part. Neither the runner nor the shards decide it, so that all give the same parts.
RANGE_BYTES = 32 * MIB
# Less than this is one step.
SHARED_FROM_BYTES = 32 * MIB
_STEP_BYTES = 32 * MIB
# A step is one thread, so even a modest load makes this many.
_STEPS_FOR_CORES = 8
# Only plain text can be entered in the middle. Under another name, these are found out when they are opened.
_UNCUT = (".gz", ".zst", ".zip", ".parquet", ".arrow", ".feather", ".json", ".jsonl", ".ndjson", ".xlsx", ".xml")


def range_sizes(path: str, size: int) -> list[int]:
    """The bytes in each of a file's ranges. Most files have one."""
    full = 0 if path.lower().endswith(_UNCUT) or size < 2 * RANGE_BYTES else round(size / RANGE_BYTES) - 1
    return [*[RANGE_BYTES] * full, size - full * RANGE_BYTES]


def deal(sizes: Sequence[int], shards: int) -> list[list[int]]:
    """The places of each step's pieces. If the steps go to the shards in turn, each gets a like share of the bytes."""
    total = sum(sizes)
    if total < SHARED_FROM_BYTES or len(sizes) < 2:
        return []
    most = 4 * total // SHARED_FROM_BYTES
    count = min(max(total // _STEP_BYTES, _STEPS_FOR_CORES), most)
    shares = _cut(range(len(sizes)), sizes, min(shards, most))
    by_shard = sorted((_cut(share, sizes, -(-count // len(shares))) for share in shares), key=len, reverse=True)
    return [step for turn in zip_longest(*by_shard) for step in turn if step]


def _cut(places: Sequence[int], sizes: Sequence[int], count: int) -> list[list[int]]:
    """Up to so many runs of neighbours, of like weight."""
    ends = list(accumulate(sizes[place] for place in places))
    runs: list[list[int]] = [[] for _ in range(count)]
    for place, end in zip(places, ends, strict=True):
        runs[(end - sizes[place] // 2) * count // (ends[-1] + 1)].append(place)
    return [run for run in runs if run]
