"""The table that holds a grouping's work so far, and how several become one.

A column's name says how it merges:

    key:<n>                    the n-th key
    value:<n>                  a further key: one value that count_distinct measure n has seen
    count:<n>:<what>           adds up
    limb:<n>:<unit>:<place>    adds up, as a part of an exact sum
    min:<n>, max:<n>           keeps the extreme

Rows are unique and ascending in their keys, then their values. A row has at most one value, and only the
row without any holds its group's other measures. States of one grouping may differ in their columns
(an absent one is all zero) and in the width of their integers.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from tradex.columnar.arrays import Column, Integers, chain, stored, take, to_arrow, validity, whole
from tradex.columnar.codes import encode
from tradex.columnar.groups import Groups

_NARROW_TYPES = (np.int8, np.int16, np.int32)
# A state this many times longer than all the others together is patched instead of regrouped.
_PATCH_RATIO = 8


def build(columns: Mapping[str, Column]) -> pa.Table:
    return pa.Table.from_arrays([_narrowed(column) for column in columns.values()], names=list(columns))


def widened(column: Column) -> Column:
    return column.cast(pa.int64()) if pa.types.is_signed_integer(column.type) else column


def named(state: pa.Table, *prefixes: str) -> list[str]:
    return [name for name in state.column_names if name.startswith(prefixes)]


def sort_keys(state: pa.Table) -> list[str]:
    return named(state, "key:") + named(state, "value:")


def integers(state: pa.Table, name: str) -> Integers:
    return stored(whole(state[name]))


def stack(states: Sequence[pa.Table]) -> pa.Table:
    """The states' rows one after another, under the columns that any of them has."""
    names = list(dict.fromkeys(name for state in states for name in state.column_names))
    columns = [chain([_column_or_blank(state, name) for state in states]) for name in names]
    return pa.Table.from_arrays(columns, names=names)


def combine(states: Sequence[pa.Table]) -> pa.Table:
    """One state that stands for them all."""
    if len(states) == 1:
        return states[0]
    longest, *others = sorted(states, key=len, reverse=True)
    if sort_keys(longest) and len(longest) > _PATCH_RATIO * sum(map(len, others)):
        return _patched(longest, regroup(stack(others)))
    return regroup(stack(states))


def regroup(rows: pa.Table) -> pa.Table:
    """Makes a state of rows that are in any order and may repeat keys."""
    keys = sort_keys(rows)
    groups = Groups([rows[name] for name in keys], len(rows))
    columns = dict(zip(keys, groups.keys, strict=True))
    for name in named(rows, "count:"):
        columns[name] = to_arrow(groups.add(integers(rows, name)))
    for name in named(rows, "min:", "max:"):
        columns[name] = groups.extreme(rows[name], highest=name.startswith("max:"))
    for total, names in limb_columns(rows).items():
        limbs = groups.add_limbs((place, integers(rows, name)) for place, name in names.items())
        columns |= {f"{total}:{place}": to_arrow(limb) for place, limb in limbs.items()}
    return build(columns)


def negated(state: pa.Table) -> pa.Table:
    """The state that cancels one of only counts and sums."""
    columns = {name: state[name] for name in state.column_names}
    return build(columns | {n: to_arrow(-integers(state, n).astype(np.int64)) for n in named(state, "count:", "limb:")})


def rows_like(state: pa.Table, wanted: pa.Table) -> pa.Table:
    """The rows of a state that have the keys of another's. All are found at once, by bisection."""
    ours, theirs = state.select(sort_keys(state)), wanted.select(sort_keys(state))
    if len(state) and len(wanted):
        (first, last), sought = _codes_of(take(ours, np.array([0, len(state) - 1])), theirs)
        theirs = theirs[sought.searchsorted(first) : sought.searchsorted(last, "right")]
    if not (len(state) and len(theirs)):
        return state.slice(0, 0)
    # One look at evenly spaced rows stands for the first dozen halvings.
    halvings = (len(state) // (4 * len(theirs))).bit_length()
    spaced, sought = _codes_of(take(ours, np.arange(0, len(state), 1 << halvings)), theirs)
    places = (spaced.searchsorted(sought, "right") - 1) << halvings
    for bit in reversed(range(halvings)):
        further = np.minimum(places + (1 << bit), len(state) - 1)
        places = np.where(np.less_equal(*_codes_of(take(ours, further), theirs)), further, places)
    return take(state, places[np.equal(*_codes_of(take(ours, places), theirs))])


def _codes_of(ours: pa.Table, theirs: pa.Table) -> list[Integers]:
    """Two tables of keys, as integers that compare as their rows do."""
    both = stack([ours, theirs])
    return np.split(encode(both.columns, len(both)).values, [len(ours)])


def limb_columns(state: pa.Table, prefix: str = "limb:") -> dict[str, dict[int, str]]:
    """For each `limb:<n>:<unit>`, the name of its column at each place."""
    totals: dict[str, dict[int, str]] = defaultdict(dict)
    for name in named(state, prefix):
        total, _, place = name.rpartition(":")
        totals[total][int(place)] = name
    return totals


def _patched(state: pa.Table, patch: pa.Table) -> pa.Table:
    old, new = _codes_of(state.select(sort_keys(state)), patch.select(sort_keys(state)))
    places = old.searchsorted(new)
    known = old.take(places, mode="clip") == new
    patch = regroup(stack([take(state, places[known]), patch]))

    patch_rows = np.arange(len(state), len(state) + len(patch), dtype=np.uint32)
    rows = np.arange(len(state), dtype=np.uint32)
    rows[places[known]] = patch_rows[known]
    return take(stack([state, patch]), np.insert(rows, places[~known], patch_rows[~known]))


def _column_or_blank(state: pa.Table, name: str) -> Column:
    if name in state.column_names:
        return state[name]
    if name.startswith(("count:", "limb:")):
        return to_arrow(np.zeros(len(state), np.int8))
    return pa.nulls(len(state))


def _narrowed(column: Column) -> Column:
    if not pa.types.is_signed_integer(column.type):
        return column
    array = whole(column)
    values = stored(array)
    low, high = values.min(initial=0), values.max(initial=0)
    fitting = (kind for kind in _NARROW_TYPES if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max)
    return to_arrow(values.astype(next(fitting, np.int64), copy=False), validity(array))
