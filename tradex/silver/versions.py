"""Writing a version, and walking the chain of versions."""

from collections.abc import Iterator
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from tradex.bronze.index import RecordIndex
from tradex.bronze.runs import BronzeRun
from tradex.clock import iso
from tradex.columnar import parquet
from tradex.columnar.hashing import hash_rows
from tradex.config.definition import Definition
from tradex.publish.datasets import DateRange, Snapshot, Version
from tradex.publish.layout import DatasetLayout
from tradex.silver.draft import Stored
from tradex.silver.replay import Outcome
from tradex.silver.spec import silver_fingerprint
from tradex.store.base import Store
from tradex.store.records import hash_bytes


def versions_back(store: Store, layout: DatasetLayout, version_id: str | None) -> Iterator[Version]:
    while version_id:
        version = Version.load(store, layout.version_manifest(version_id))
        yield version
        version_id = version.parent


def quarantine_key(layout: DatasetLayout, version_id: str) -> str:
    return f"{layout.version(version_id)}quarantine.parquet"


def makes_version(before: Snapshot | None, after: Snapshot, outcome: Outcome, run: BronzeRun | None) -> bool:
    """Whether a run changed enough to be a version."""
    counts = outcome.counts
    has_news = counts.ignored or counts.held or counts.quarantined or outcome.codes or (run and run.retracted)
    # These may change a table's history and leave its rows as they were.
    has_news = has_news or counts.outdated or counts.revised
    return bool(has_news) or outcome.restates_bad_rows or before is None or _essence(before) != _essence(after)


def _essence(snapshot: Snapshot) -> tuple[str, int, list[str]]:
    return snapshot.digest, snapshot.held_rows, [partition.digest for partition in snapshot.logged]


def write_version(
    store: Store,
    definition: Definition,
    layout: DatasetLayout,
    stored: Stored,
    outcome: Outcome,
    *,
    version_id: str,
    parent: str | None,
    run_id: str,
    run: BronzeRun | None,
    reason: str,
    created_at: datetime,
    watermark: int | None,
) -> list[str]:
    """Write a version's manifest and its quarantined rows. Returns the keys written."""
    parts = stored.version_parts
    hashes = {part.key: part.hash for part in parts}
    written, quarantine = [layout.version_manifest(version_id)], None
    if any(table.num_rows for table in outcome.quarantined):
        quarantine = quarantine_key(layout, version_id)
        data = parquet.encode(pa.concat_tables(outcome.quarantined)).to_pybytes()
        store.put(quarantine, data)
        hashes[quarantine] = hash_bytes(data)
        written.append(quarantine)
    timed = parts if stored.snapshot.event_time else []
    version = Version(
        version_id=version_id,
        dataset_id=layout.name,
        created_at=created_at,
        data_points_count=sum(part.rows for part in parts),
        series_count=len(outcome.codes),
        series_codes=tuple(sorted(outcome.codes)),
        date_range=DateRange(
            min_obs_time=iso(min((part.first for part in timed), default=None)),
            max_obs_time=iso(max((part.last for part in timed), default=None)),
        ),
        parquet_files=tuple(part.key for part in parts),
        partitions=tuple(sorted({part.partition for part in parts})),
        partition_strategy=definition.datasets[layout.name].partition_strategy,
        file_hashes=hashes,
        parent=parent,
        run_id=run_id,
        reason=reason,
        source_files=tuple(file.path for file in run.files) if run else (),
        counts=outcome.counts,
        total_rows=stored.snapshot.rows,
        quarantine=quarantine,
        restates_bad_rows=outcome.restates_bad_rows,
        definition=silver_fingerprint(definition, layout.name),
        snapshot=stored.snapshot_key,
        watermark=watermark,
    )
    store.put(written[0], version.to_bytes())
    return written


def record_index(outcome: Outcome) -> RecordIndex:
    records: list[tuple[str, str]] = []
    for table in outcome.records:
        if table.num_rows:
            named_by = outcome.record_key or table.column_names[:1]
            cells = [table[name].cast(pa.string()) for name in named_by]
            names = pc.utf8_slice_codeunits(pc.binary_join_element_wise(*cells, "|", null_handling="replace"), 0, 500)
            hashes = hash_rows(table, table.column_names).astype(str).tolist()
            records += zip(hashes, pc.replace_substring(names, "\0", "").to_pylist(), strict=True)
    return RecordIndex(records=tuple(records))
