"""Between instants and wall times, which are what a clock in the zone shows, counted as if the zone were UTC.

Arrow's own functions will not do: they know no change of the clocks after 2037.
"""

from collections.abc import Sequence
from datetime import timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tradex.clock import DAY, SECOND, from_micros, to_micros
from tradex.columnar.arrays import stored, to_arrow, validity, whole

Integers = NDArray[np.int64]

# zoneinfo does not list a zone's clock changes, so they are found by probing, one block of time at once.
_PROBE = 3 * DAY
_BLOCK = 128 * _PROBE
_EARLIEST, _LATEST = -719_000 * DAY, 2_932_895 * DAY  # in the year 1, and 30 December 9999
# As DuckDB stores it. An offset would make it overflow, and so change its sign.
_INFINITY = 2**63 - 1


def to_wall(times: Integers, timezone: str) -> Integers:
    if timezone == "UTC" or not len(times):
        return times
    starts, offsets = _offsets(timezone, _blocks(times))
    return times + _in_force(times, starts[1:], offsets)


def from_wall(walls: Integers, timezone: str, *, second_turn: bool = False) -> Integers:
    """A wall time that came twice is the first of the two, unless asked; one that was skipped moves forward."""
    if timezone == "UTC" or not len(walls):
        return walls
    starts, offsets = _offsets(timezone, _blocks(walls))
    changes = starts[1:] + (offsets[1:] if second_turn else np.maximum(offsets[:-1], offsets[1:]))
    return walls - _in_force(walls, changes, offsets)


def without_zone(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Times with a zone as its clock shows them. Any other column stays as it is."""
    if not (pa.types.is_timestamp(column.type) and column.type.tz):
        return column
    times = whole(column.cast(pa.timestamp("us", column.type.tz), safe=False))
    valid = validity(times)
    instants = stored(times) if valid is None else np.where(valid, stored(times), 0)
    walls = to_wall(instants, column.type.tz)
    if len(instants) and (instants.min() == -_INFINITY or instants.max() == _INFINITY):
        walls = np.where(np.abs(instants) == _INFINITY, instants, walls)
    return pa.chunked_array([to_arrow(walls, valid, pa.timestamp("us"))])


def _in_force(times: Integers, changes: Integers, offsets: Integers) -> Integers:
    first, last = np.searchsorted(changes, [times.min(), times.max()], side="right")
    if first == last:
        return offsets[first : first + 1]
    return offsets[first:][np.searchsorted(changes[first:last], times, side="right")]


def _blocks(times: Integers) -> Sequence[int]:
    """The blocks that hold these times, give or take the day by which a wall time can differ."""
    low, high = (min(max(int(end), _EARLIEST), _LATEST) for end in (times.min(), times.max()))
    first, last = (low - DAY) // _BLOCK, (high + DAY) // _BLOCK
    if last - first < 150:
        return range(first, last + 1)
    # One row dated 9999 must not cost eight thousand years of probing.
    near = times.clip(low, high) - first * _BLOCK
    is_held = np.zeros(last - first + 1, bool)
    is_held[(near - DAY) // _BLOCK] = is_held[(near + DAY) // _BLOCK] = True
    return tuple((np.flatnonzero(is_held) + first).tolist())


@lru_cache(maxsize=256)
def _offsets(timezone: str, blocks: Sequence[int]) -> tuple[Integers, Integers]:
    """The times from which each offset from UTC holds, and those offsets."""
    starts, offsets = zip(*(change for block in blocks for change in _changes(timezone, block)), strict=True)
    keep = np.append(True, np.diff(offsets) != 0)
    return np.array(starts, np.int64)[keep], np.array(offsets, np.int64)[keep]


@lru_cache(maxsize=4096)
def _changes(timezone: str, block: int) -> tuple[tuple[int, int], ...]:
    start = block * _BLOCK
    changes = [(start, offset_at(start, timezone))]
    for high in range(start + _PROBE, start + _BLOCK + 1, _PROBE):
        before, low = changes[-1][1], high - _PROBE
        if offset_at(high, timezone) == before:
            continue
        while high - low > SECOND:
            middle = (low + high) // (2 * SECOND) * SECOND
            low, high = (middle, high) if offset_at(middle, timezone) == before else (low, middle)
        changes.append((high, offset_at(high, timezone)))
    return tuple(changes)


def offset_at(time: int, timezone: str) -> int:
    moment = from_micros(min(max(time, _EARLIEST), _LATEST)).astimezone(ZoneInfo(timezone))
    return to_micros(moment.utcoffset() or timedelta())
