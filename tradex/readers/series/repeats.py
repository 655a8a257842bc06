"""Observations that share a time, a code and a vintage."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from tradex.columnar.arrays import Floats, Integers, Mask

_ODD = 0x9E3779B97F4A7C15 - (1 << 64)


class Repeats(Struct, frozen=True):
    # The first of those that agree, and none of those that do not.
    keep: Mask
    clashing: Integers
    # Pairs that disagree: an earlier observation, and a later one.
    earlier: Integers
    later: Integers


def mix(keys: Sequence[Integers]) -> Integers:
    """One number for several. Different rows very rarely share it."""
    mixed = keys[0].astype(np.int64)
    for key in keys[1:]:
        mixed *= _ODD
        mixed += key
    return mixed


def find_repeats(keys: Sequence[Integers], values: Floats) -> Repeats | None:
    """`keys` are times, codes and perhaps vintages."""
    times, codes = keys[:2]
    if _ascends(codes, times) or _ascends(times, codes):
        return None
    mixed = np.sort(mix(keys))
    if not (shared := mixed[1:][mixed[1:] == mixed[:-1]]).size:
        return None
    suspects = np.flatnonzero(np.isin(mix(keys), shared))
    order = suspects[np.lexsort([key[suspects] for key in keys])]
    starts = np.ones(len(order), np.bool_)
    starts[1:] = np.any([key[order[1:]] != key[order[:-1]] for key in keys], axis=0)
    group = np.cumsum(starts) - 1
    first = order[starts][group]
    differs = values[order] != values[first]
    clashing = order[np.isin(group, group[differs])]
    keep = np.ones(len(values), np.bool_)
    keep[order[~starts]] = keep[clashing] = False
    return Repeats(keep, clashing, first[differs], order[differs])


def _ascends(major: Integers, minor: Integers) -> bool:
    """Most files are in order, which proves at little cost that no key repeats."""
    if (major[1:] < major[:-1]).any():
        return False
    return bool(((major[1:] != major[:-1]) | (minor[1:] > minor[:-1])).all())
