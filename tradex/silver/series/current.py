"""The file of a partition's current rows. It follows from the history, so only the newest one is kept."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from tradex.clock import LATEST
from tradex.columnar import parquet
from tradex.columnar.arrays import keep, take
from tradex.columnar.times import integers
from tradex.errors import MissingObjectError, StoreError, TransientError
from tradex.publish.datasets import Head, Part, Projection, Snapshot
from tradex.silver.draft import is_disposable
from tradex.silver.parts import Parts
from tradex.silver.series import observations
from tradex.silver.series.observations import CODE, TIME
from tradex.store.base import Store
from tradex.store.records import hash_bytes

NOW = LATEST - 1


def read(parts: Parts, part: Part) -> pa.Table:
    """From the history, if a later run has removed the file."""
    try:
        return parts.read(part, coded=[CODE])
    except (MissingObjectError, FileNotFoundError):
        if not parts.snapshot.derives(part):
            raise
        return _derived(parts, part.partition)


def _derived(parts: Parts, partition: str) -> pa.Table:
    history = observations.read_layers(parts, observations.layers_of(parts, partition))
    return observations.known_at(history, NOW, parts.snapshot.revisions)


def with_span(parts: Parts, old: Part | None, first: int, last: int, new: pa.Table) -> pa.Table:
    """The rows of `old`, with `new` in the place of those in a span of time."""
    if old is None or (first <= old.first and old.last <= last):
        return new
    table = read(parts, old)
    times = integers(table[TIME])
    pieces = [piece for piece in (keep(table, times < first), new, keep(table, times > last)) if piece.num_rows]
    table = pa.concat_tables(pieces or [new]).unify_dictionaries().combine_chunks()
    ranks, codes = observations.code_ranks(table)
    return take(table, np.argsort(ranks.astype(np.uint16) if len(codes) < 1 << 16 else ranks, kind="stable"))


def restore(parts: Parts, part: Part) -> bool:
    """Store the file again, if the history gives its very bytes."""
    data = parquet.encode(observations.for_writing(_derived(parts, part.partition))).to_pybytes()
    if is_same := hash_bytes(data) == part.hash:
        parts.store.put(part.key, data)
        parts.store.sync([part.key])
    return is_same


def drop_superseded(store: Store, left: str | None, *pointers: Head | Projection | None) -> None:
    """Delete such files of the snapshot that one pointer has `left`, unless either still names them."""
    named = {pointer.snapshot for pointer in pointers if pointer and pointer.snapshot}
    if left and left not in named:
        # Vacuum takes whatever this leaves.
        with suppress(OSError, StoreError, TransientError):
            store.delete(_superseded(*(Parts(store, Snapshot.load(store, key)) for key in (left, *named))))


def _superseded(before: Parts, *others: Parts) -> set[str]:
    changed = [name for name, it in before.partitions.items() if all(one.partitions.get(name) != it for one in others)]
    keys = [{part.key for name in changed for part in one.of(name)} for one in (before, *others)]
    return set(filter(is_disposable, keys[0].difference(*keys[1:])))
