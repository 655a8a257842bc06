"""The file of a partition's current rows. It follows from the history, so only the newest one is kept."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from tradex.clock import LATEST
from tradex.columnar import parquet
from tradex.columnar.arrays import keep, texts_of, to_arrow
from tradex.columnar.times import integers
from tradex.errors import MissingObjectError, StoreError, TransientError
from tradex.publish.datasets import Head, Part, Projection, Snapshot
from tradex.silver.draft import is_disposable
from tradex.silver.parts import Parts
from tradex.silver.series import observations
from tradex.silver.series.observations import CODE, OBSERVATION, TIME, VALUE
from tradex.store.base import Store
from tradex.store.records import hash_bytes

NOW = LATEST - 1


def read(parts: Parts, part: Part) -> pa.Table:
    """The rows of a part. They are worked out from the history if a later run has removed its file."""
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
    if first <= old.last:
        times = integers(table[TIME])
        table = keep(table, (times < first) | (times > last))
    return _inserted(table, new, last) if table.num_rows and new.num_rows else new if new.num_rows else table


def _inserted(old: pa.Table, new: pa.Table, last: int) -> pa.Table:
    """Both are sorted, and `new` fills a gap in time that ends at `last`, so nothing needs sorting again."""
    (ranks, old_codes), (new_ranks, new_codes) = observations.code_ranks(old), observations.code_ranks(new)
    codes = sorted({*old_codes, *new_codes})
    places = {code: place for place, code in enumerate(codes)}
    ranks, new_ranks = (
        own if known == codes else np.array([places[code] for code in known], np.int32).take(own)
        for own, known in ((ranks, old_codes), (new_ranks, new_codes))
    )
    times = integers(old[TIME])
    at = (2 * ranks + (times > last)).searchsorted(2 * new_ranks, "right")
    indices = to_arrow(np.insert(ranks, at, new_ranks))
    columns = [
        to_arrow(np.insert(times, at, integers(new[TIME])), kind=new[TIME].type),
        pa.DictionaryArray.from_arrays(indices, texts_of(codes, keeps_empty=True), safe=False),
        to_arrow(np.insert(observations.floats(old[VALUE]), at, observations.floats(new[VALUE]))),
    ]
    return pa.table(columns, OBSERVATION)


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
    changed = {name for name, it in before.partitions.items() if all(one.partitions.get(name) != it for one in others)}
    # Files are named by their content, so a new partition may have the file of an old one.
    changed |= {name for one in others for name in one.partitions.keys() - before.partitions.keys()}
    keys = [{part.key for name in changed for part in one.of(name)} for one in (before, *others)]
    # A replay keeps the files of its checkpoint, which the next replay needs too.
    return {key for key in keys[0].difference(*keys[1:]) if is_disposable(key) and not key.startswith("bronze/")}
