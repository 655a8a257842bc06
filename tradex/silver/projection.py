"""Publishing versions to readers: validate, and swap the manifest."""

import os
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import takewhile

import pyarrow as pa
import pyarrow.parquet as pq

from tradex.errors import ConfigError, StoreError, suggest
from tradex.publish.datasets import Head, Part, Partition, Projection, Snapshot
from tradex.publish.layout import DatasetLayout
from tradex.publish.pointers import Pointer
from tradex.silver.parts import Parts, parts_of
from tradex.silver.series import current
from tradex.silver.versions import versions_back
from tradex.store.base import Store


def project(
    store: Store,
    layout: DatasetLayout,
    pointer: Pointer[Projection],
    head: Head,
    now: datetime,
    fence: Callable[[], None],
    *,
    version_id: str | None = None,
    force: bool = False,
) -> Pointer[Projection]:
    """Publish every version up to one, by default the newest. One that is published already is skipped."""
    old = pointer.value
    target = version_id or head.version_id
    if target is None or head.snapshot is None:
        return pointer
    snapshot_key, watermark = head.snapshot, head.watermark
    if target != head.version_id:
        known = {version.version_id: version for version in versions_back(store, layout, head.version_id)}
        if target not in known:
            raise ConfigError(f'{layout.name} has no version "{target}".{suggest(target, known)}')
        chosen = old if old and target in old.projected_versions else known[target]
        target, snapshot_key, watermark = chosen.version_id, chosen.snapshot, chosen.watermark
    if old and (old.version_id, old.snapshot, old.watermark) == (target, snapshot_key, watermark) and not force:
        return pointer

    published = set(old.projected_versions if old else ())
    pending = list(takewhile(lambda v: v.version_id not in published, versions_back(store, layout, target)))
    continues = old is not None and (not pending or pending[-1].parent is not None)
    snapshot = Snapshot.load(store, snapshot_key)
    earlier = Snapshot.load(store, old.snapshot) if old and continues and not force else None
    _validate(Parts(store, snapshot), earlier)
    carried = old.projected_versions if old and continues else ()
    same_rows = old is not None and continues and old.digest == snapshot.digest
    projection = Projection(
        dataset_id=layout.name,
        token=os.urandom(8).hex(),
        version_id=target,
        projected_versions=(*carried, *(version.version_id for version in reversed(pending))),
        last_projection_date=now,
        total_data_points=snapshot.rows,
        partitions=tuple(partition.name for partition in snapshot.partitions if partition.rows),
        series_codes=snapshot.series_codes,
        retracted_codes=snapshot.retracted_codes,
        snapshot=snapshot_key,
        digest=snapshot.digest,
        changed_in=old.changed_in if old and same_rows else target,
        event=old.event if old and same_rows else head.events[-1] if head.events else None,
        watermark=watermark,
        last=snapshot.last,
    )
    pointer = pointer.commit(projection, (), fence)
    if old and earlier and earlier.kind == "series":
        current.drop_superseded(store, old.snapshot, head, projection)
    return pointer


def changed_partitions(new: Snapshot, old: Snapshot | None) -> Iterator[tuple[str, Partition | None, Partition | None]]:
    before = {partition.name: partition for partition in old.partitions} if old else {}
    after = {partition.name: partition for partition in new.partitions}
    for name in sorted({*before, *after}):
        if before.get(name) != after.get(name):
            yield name, after.get(name), before.get(name)


def visible(store: Store, partition: Partition | None) -> list[Part]:
    return [part for part in parts_of(store, partition) if part.role == "rows"] if partition else []


def _validate(parts: Parts, earlier: Snapshot | None) -> None:
    """Each file that is new to readers has the dataset's schema and the rows that the manifest counts."""
    for name, partition, before in changed_partitions(parts.snapshot, earlier):
        shown, checked = visible(parts.store, partition), {part.key for part in visible(parts.store, before)}
        for part in shown:
            # A version that waited to be projected has lost its rows to the next.
            if parts.snapshot.derives(part) and part.key not in checked and not parts.store.exists(part.key):
                current.restore(parts, part)
        faulty = [part.key for part in shown if part.key not in checked and not _is_as_stated(parts, part)]
        if faulty or sum(part.rows for part in shown) != (partition.rows if partition else 0):
            raise StoreError(
                f"{faulty[0] if faulty else name} does not have the schema and row count that its version states, "
                "so readers keep the last projection. Run `tradex rebuild` to make it again from Bronze."
            )


def _is_as_stated(parts: Parts, part: Part) -> bool:
    try:
        with pq.ParquetFile(parts.path(part)) as file:
            rows, schema = file.metadata.num_rows, file.schema_arrow
        if schema != parts.schema and parts.older_columns(part):
            schema = parts.read(part).schema
        return bool(rows == part.rows and schema == parts.schema)
    except pa.ArrowInvalid:
        return False
