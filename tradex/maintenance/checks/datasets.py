"""Checking one dataset: its files, what follows from its pointers, and the ledger's account of it."""

from collections.abc import Iterator

from tradex import plurals
from tradex.bronze import erasures
from tradex.bronze.checkpoints import CheckpointLayout
from tradex.bronze.runs import SUCCESS, BronzeRun
from tradex.bronze.standins import ERASED
from tradex.config.datasets import Dataset
from tradex.maintenance.checks.rows import dataset_faults
from tradex.maintenance.findings import REBUILD, Finding, note, problem
from tradex.maintenance.inventory import DatasetFiles
from tradex.models import audit, runs
from tradex.models.audit import NodeState
from tradex.models.ledger import Ledger
from tradex.models.states import RunState
from tradex.parallel import io_map
from tradex.publish.datasets import Head, Projection, Snapshot
from tradex.publish.pointers import pointer_at
from tradex.silver.parts import Parts
from tradex.silver.tables.sieve import Sieve
from tradex.silver.tree import shows, tree_files


def file_findings(files: DatasetFiles, is_defined: bool) -> Iterator[Finding]:
    name, lost = files.layout.name, files.lost_files()
    sources = {file.key: file for run in files.runs for file in run.files}
    repair = REBUILD if is_defined else "Put the dataset back in tradex.yaml, then run `tradex rebuild`."
    for key, fault in files.faults.items():
        if key in sources:
            file = sources[key]
            what = f"{key} is {fault}: it is Bronze's copy of {file.path}, which nothing else can make again."
            if key not in lost:
                yield note(name, f"{file.path} was lost from Bronze, and given up.", "No replay reads it.", key)
                continue
            original = f", or put the original back at {file.path} and run `tradex rebuild`" if file.signature else ""
            without = "To go on without its rows, run `tradex rebuild --without-lost`."
            yield problem(name, what, f"Restore it from a backup{original}. {without}", key)
        elif key == files.checkpoint.key and files.has_foreign_checkpoint:
            what = f"{key} is of a run that the dataset does not have, as after copying an older backup over the store."
            way_out = f"Move {CheckpointLayout(name).root} out of the store, then run `tradex backfill {name}`."
            yield problem(name, what, way_out, key)
        elif key.startswith(CheckpointLayout(name).root):
            what = f"{key} is {fault}: it is part of the checkpoint that every replay starts from."
            yield problem(name, what, "Run `tradex rebuild`, and if that finds no copy, restore it from a backup.", key)
        elif key.startswith("bronze/") and not files.files[key].hash and key not in files.copies:
            what = f"{key} is {fault}, and so is its copy. Without it that run cannot be replayed."
            yield problem(name, what, "Restore it from a backup of the store.", key)
        else:
            yield problem(name, f"{key} is {fault}.", repair, key)
    for version in filter(None, files.versions.values()):
        key = files.layout.version_manifest(version.version_id)
        if left := version.counts.unaccounted:
            yield problem(name, f"The counts in {key} do not add up: {left:,} rows read are in none.", repair, key)
        if (rows := files.snapshot_rows.get(version.snapshot, version.total_rows)) != version.total_rows:
            yield problem(name, f"{key} states {version.total_rows:,} rows, and has {rows:,}.", repair, key)


def erasure_findings(files: DatasetFiles, dataset: Dataset | None) -> Iterator[Finding]:
    name = files.layout.name
    record = pointer_at(files.store, key := erasures.key_of(name), erasures.Erasures)
    if record.value and record.value.unfinished:
        yield note(name, "An erasure has not finished, so its rows may still be stored.", REBUILD)
    elif record.value and (back := files.unerased_paths()):
        yield problem(
            name, f"Bronze's copy of {plurals.listed(back, 3)} has erased rows again, as from an older backup."
        )
    elif record.value and dataset and (rows := _erased_rows_shown(files, Sieve(record.value, dataset))):
        what = f"Readers see {plurals.counted(rows, 'row')} with an erased value, as after a `rename` of its column."
        yield problem(name, what, f"Erase the values again with `tradex erase {name}`.", key)
    elif not record.value and (record.raw is not None or any(copy.endswith(ERASED) for copy in files.bronze_keys())):
        what = f"{key} is {'missing' if record.raw is None else 'damaged'}: it keeps erased rows out of deliveries."
        yield problem(name, what, "Restore it from a backup, or with that file gone, erase each value again.", key)


def _erased_rows_shown(files: DatasetFiles, sieve: Sieve) -> int:
    head = files.head.value
    snapshot = head and head.snapshot and files.is_whole(files.layout.head) and files.peek(Snapshot, head.snapshot)
    return sieve.shown_in(Parts(files.store, snapshot)) if snapshot else 0


def row_findings(files: DatasetFiles) -> Iterator[Finding]:
    name, head, projection = files.layout.name, files.head.value, files.projection.value
    if (
        head
        and head.snapshot
        and files.is_whole(files.layout.head)
        and (snapshot := files.peek(Snapshot, head.snapshot))
    ):
        for fault in dataset_faults(Parts(files.store, snapshot)):
            yield problem(name, fault, key=head.snapshot)
    rows = files.snapshot_rows.get(projection.snapshot) if projection else None
    if projection and rows is not None and rows != projection.total_data_points:
        key = files.layout.projection
        yield problem(name, f"{key} states {projection.total_data_points:,} rows, and has {rows:,}.", key=key)


def consequence_findings(ledger: Ledger, files: DatasetFiles, state: NodeState, is_defined: bool) -> Iterator[Finding]:
    """Check what a writer brings up to date after it has swapped a pointer. Only for a dataset with no writer."""
    layout, head, projection = files.layout, files.head.value, files.projection.value
    name = layout.name
    if not is_defined:
        return
    if files.head.raw is None and state.settled and layout.head not in files.faults:
        yield problem(name, f"{layout.head} is missing, and so is all of its Bronze.", key=layout.head)
    if head is None:
        return
    with ledger.read() as db:
        listed, knows_run = audit.dataset_listing(db, name), runs.status(db, head.run_id) is not None
    if head.token == state.settled:
        yield from _marks(files, head)
        yield from _head_in_ledger(listed, files, head)
    elif knows_run:
        yield note(name, "A run was cut short after its commit.")
    else:
        yield problem(name, "The ledger does not know the runs that the store holds.")
        yield from _tree(files, projection) if projection else ()
        return
    if projection is None:
        if files.projection.raw is None and (state.settled_projection or any(files.store.entries(layout.tree))):
            yield problem(name, f"{layout.projection} is missing.", key=layout.projection)
    elif projection.token != state.settled_projection:
        yield note(name, "A run was cut short after its projection, so the plain tree may be behind.")
    else:
        yield from _tree(files, projection)
        yield from _projection_in_ledger(listed, files, projection)
        if projection.version_id != head.version_id and state.status != RunState.SUCCEEDED:
            yield note(name, f"{head.version_id} is not projected yet.")


def _marks(files: DatasetFiles, head: Head) -> Iterator[Finding]:
    store, layout = files.store, files.layout
    marks = [run.prefix + SUCCESS for run in files.runs]
    for key, exists in zip(marks, io_map(store.exists, marks), strict=True):
        if not exists:
            yield problem(layout.name, f"{key} is missing.", key=key)
    if files.runs and files.peek(BronzeRun, (last := files.runs[-1]).manifest_key) != last:
        yield problem(layout.name, f"{last.manifest_key} is missing or damaged.", key=last.manifest_key)
    if head.version_id and store.find(layout.current_version) != head.version_id.encode():
        what = f"{layout.current_version} does not name {head.version_id}."
        yield problem(layout.name, what, key=layout.current_version)


def _tree(files: DatasetFiles, projection: Projection) -> Iterator[Finding]:
    store, layout = files.store, files.layout
    if layout.external or any(key.endswith(".json") and "/merged/" in key for key in files.faults):
        return
    parts = Parts(store, Snapshot.load(store, projection.snapshot))
    wanted = {key: part for one in parts.partitions.values() for key, part in tree_files(store, layout, one).items()}
    # Parquet readers pass over hidden files.
    present = {entry.key for entry in store.entries(layout.tree) if not entry.key.rpartition("/")[2].startswith(".")}
    for key, is_sound in zip(wanted, io_map(lambda key: shows(parts, key, wanted[key]), wanted), strict=True):
        if not is_sound:
            fault = "damaged" if key in present else "missing"
            yield problem(layout.name, f"{key}, of the plain tree, is {fault}.", key=key)
    for key in sorted(present - set(wanted)):
        repair = "Move it away, or run `tradex rebuild`, which deletes it."
        yield problem(layout.name, f"{key} is in the plain tree, and not in the projection.", repair, key)


def _head_in_ledger(listed: audit.DatasetListing, files: DatasetFiles, head: Head) -> Iterator[Finding]:
    name = files.layout.name
    if not listed.has_cursor_row or listed.cursor != head.cursor:
        yield problem(name, "The ledger's pipeline_state does not have the cursor that the store has.")
    if not files.faults and listed.successful_runs != {run.run_id for run in files.runs}:
        yield problem(name, "The ledger's bronze_runs are not the successful runs that the store has.")


def _projection_in_ledger(
    listed: audit.DatasetListing, files: DatasetFiles, projection: Projection
) -> Iterator[Finding]:
    name, snapshot = files.layout.name, files.peek(Snapshot, projection.snapshot)
    if snapshot and listed.partition_rows != {one.name: one.rows for one in snapshot.partitions if one.rows}:
        yield problem(name, "The ledger's silver_partitions are not those of the projection.")
