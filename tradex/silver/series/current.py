"""The file of a partition's current rows. It follows from the history, so only the newest one is kept."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tradex.clock import LATEST
from tradex.columnar import parquet
from tradex.columnar.arrays import keep, take
from tradex.columnar.times import integers
from tradex.errors import MissingObjectError
from tradex.publish.datasets import Part, Partition, Snapshot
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


def superseded(store: Store, before: Sequence[str], after: Sequence[str]) -> list[str]:
    """The keys of such files that the snapshots `before` a run name, and those `after` it do not."""
    if not (gone := set(before) - set(after)):
        return []
    old, new = ([Parts(store, Snapshot.load(store, key)) for key in keys] for keys in (gone, set(after)))
    changed = {name for one in old for name, partition in one.partitions.items() if not _has(new, name, partition)}

    def keys_in(states: list[Parts]) -> Iterator[str]:
        return (part.key for one in states for name in changed for part in one.of(name) if is_disposable(part.key))

    return sorted(set(keys_in(old)) - set(keys_in(new)))


def _has(states: Sequence[Parts], name: str, partition: Partition) -> bool:
    return any(one.partitions.get(name) == partition for one in states)
