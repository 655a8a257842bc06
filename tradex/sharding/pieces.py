"""Cutting files into pieces that are parsed apart, and dealing them out. Pure functions of names and sizes."""

from collections.abc import Sequence
from itertools import accumulate

from tradex.limits import MIB

# A range makes about one part. Neither the runner nor the shards decide it, so that all give the same parts.
RANGE_BYTES = 32 * MIB
# Less than this is one step.
SHARED_FROM_BYTES = 32 * MIB
_STEP_BYTES = 96 * MIB
# Only plain text can be entered in the middle. Under another name, these are found out when they are opened.
_UNCUT = (".gz", ".zst", ".zip", ".parquet", ".arrow", ".feather", ".json", ".jsonl", ".ndjson", ".xlsx", ".xml")


def range_sizes(path: str, size: int) -> list[int]:
    """The bytes in each of a file's ranges. Most files have one."""
    full = 0 if path.lower().endswith(_UNCUT) or size < 2 * RANGE_BYTES else round(size / RANGE_BYTES) - 1
    return [*[RANGE_BYTES] * full, size - full * RANGE_BYTES]


def deal(sizes: Sequence[int], shards: int) -> list[list[int]]:
    """The places of the pieces of each step: neighbours, of like weight, and as many steps for each shard."""
    total = sum(sizes)
    if total < SHARED_FROM_BYTES or len(sizes) < 2:
        return []
    count = max(-(-total // (_STEP_BYTES * shards)) * shards, 2)
    count = min(count, 4 * total // SHARED_FROM_BYTES)
    steps: list[list[int]] = [[] for _ in range(count)]
    for place, (size, end) in enumerate(zip(sizes, accumulate(sizes), strict=True)):
        steps[min((end - size // 2) * count // total, count - 1)].append(place)
    return [step for step in steps if step]
