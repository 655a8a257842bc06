"""Whether the last record of a key in a fetch is dated before an earlier record of that key."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tradex.columnar.arrays import is_true, keep, scalar, take, to_arrow
from tradex.columnar.hashing import hash_rows
from tradex.columnar.times import integers
from tradex.sources.cursors import TimeCursor


def states_of(key: Sequence[pa.Array], times: pa.Array) -> pa.Table:
    """A hash of each record's key, and its time as text. A record with a blank key is no state."""
    names = [str(place) for place in range(len(key))]
    table = pa.table([column.cast(pa.string()) for column in (*key, times)], [*names, "time"])
    table = keep(table, np.all([is_true(pc.not_equal(table[name], scalar(""))) for name in names], axis=0))
    return pa.table({"key": to_arrow(hash_rows(table, names).view(np.int64)), "time": table["time"]})


def ends_on_older_state(states: Sequence[pa.Table], clock: TimeCursor) -> bool:
    if not any(states):
        return False
    table = pa.concat_tables(states)
    table = take(table, np.argsort(integers(table["key"]), kind="stable"))
    keys = integers(table["key"])
    finals = take(table, np.searchsorted(keys, keys, "right") - 1)["time"]
    differs = pc.not_equal(table["time"], finals)
    pairs = set(zip(table["time"].filter(differs).to_pylist(), finals.filter(differs).to_pylist(), strict=True))
    moments = ((clock.read(earlier), clock.read(final)) for earlier, final in pairs)
    return any(earlier and final and earlier > final for earlier, final in moments)
