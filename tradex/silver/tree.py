"""The plain tree: a dataset's current rows, for readers that know nothing of manifests."""

from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tradex.columnar import parquet
from tradex.errors import StoreError
from tradex.parallel import io_map
from tradex.publish.datasets import Part, Partition, Projection, Snapshot
from tradex.publish.layout import DatasetLayout, within
from tradex.publish.pointers import read_pointer
from tradex.silver import older_files
from tradex.silver.parts import Parts
from tradex.silver.projection import changed_partitions, visible
from tradex.store.base import Store
from tradex.store.records import hash_bytes, is_intact

# Giving a new column to files of so many bytes costs less than the rest of the run.
_QUICK_BYTES = 4 << 20


def tree_files(store: Store, layout: DatasetLayout, partition: Partition | None) -> dict[str, Part]:
    return {
        within(layout.tree, part.partition, f"data-{place:05}.parquet" if place else "data.parquet"): part
        for place, part in enumerate(visible(store, partition))
    }


def shows(parts: Parts, key: str, part: Part) -> bool:
    """Whether a file of the tree has a part's rows: as they are stored, or in columns that the table has had since."""
    if is_intact(parts.store, key, part.hash):
        return True
    if not (parts.snapshot.has_older_files and (data := parts.store.find(key))):
        return False
    try:
        schema = pq.read_schema(pa.BufferReader(data))
        return hash_bytes(data) == hash_bytes(_encoded(parts.path(part), schema))
    except (pa.ArrowException, OSError, StoreError):
        return False


def _encoded(path: Path, schema: pa.Schema) -> bytes:
    return bytes(parquet.encode(older_files.read(path, schema, None)))


def refresh_tree(store: Store, layout: DatasetLayout, projection: Projection, shown: Projection | None) -> list[str]:
    """Bring the plain tree from `shown`, or from whatever it holds, to `projection`. Returns warnings."""
    while not layout.external:
        parts = Parts(store, Snapshot.load(store, projection.snapshot))
        old = Snapshot.load(store, shown.snapshot) if shown else None
        lacked = _lacked(parts, old) if old else []
        if old and old.arrow_schema != parts.snapshot.arrow_schema and not lacked:
            old = None if old.has_older_files or parts.snapshot.has_older_files else old
        wanted: dict[str, Part] = {}
        present = {} if old else dict.fromkeys((entry.key for entry in store.entries(layout.tree)), "")
        for _, partition, before in changed_partitions(parts.snapshot, old):
            wanted |= tree_files(store, layout, partition)
            present |= {key: part.key for key, part in tree_files(store, layout, before).items()}
        _place(parts, copies := {key: part for key, part in wanted.items() if present.get(key) != part.key})
        store.delete(key for key in present if key not in wanted)
        store.sync(copies)
        # An attempt that was frozen here may have written over a later tree, and must put that right.
        latest = read_pointer(store, layout.projection, Projection).value
        if latest is None or latest.snapshot == projection.snapshot:
            return [
                f"Earlier files in {layout.tree} lack {', '.join(lacked)}. To read that tree without TradeX, "
                f"use union_by_name, or first write them again: tradex project {layout.name} --force"
            ] * bool(lacked)
        projection, shown = latest, None
    return []


def _lacked(parts: Parts, old: Snapshot) -> list[str]:
    """The new columns that earlier files stay without. A wider type never waits: readers would round to the old one."""
    if not parts.snapshot.has_older_files or old.arrow_schema == parts.snapshot.arrow_schema:
        return []
    before = parquet.schema_from_text(old.arrow_schema)
    if list(parts.schema)[: len(before)] != list(before):
        return []
    is_large = any(size > _QUICK_BYTES for size in accumulate(part.size for part in parts.between()))
    return parts.schema.names[len(before) :] if is_large else []


def _place(parts: Parts, files: Mapping[str, Part]) -> None:
    def place(key: str) -> None:
        if parts.older_columns(files[key]):
            parts.store.put(key, _encoded(parts.path(files[key]), parts.schema))
        else:
            parts.store.copy(files[key].key, key)

    io_map(place, files)
