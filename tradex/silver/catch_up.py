"""Bringing Bronze's marks and the ledger up to a dataset's pointers. After a crash, the next writer does it."""

from tradex.bronze import index, standins
from tradex.bronze.runs import mark_successful, newest_first
from tradex.clock import from_micros
from tradex.models import bronze_runs, catalog, dataset_state, event_log, updates
from tradex.models.dataset_state import PartitionRow, StateRow
from tradex.models.ledger import Transaction
from tradex.publish.datasets import Head, Projection, Snapshot
from tradex.publish.pointers import read_pointer
from tradex.silver.projection import changed_partitions
from tradex.silver.write import Write


def catch_up(write: Write) -> None:
    """Write the marks that follow from the head, and record the runs that the ledger lacks."""
    store, ledger, head = write.store, write.attempt.backend.ledger, write.head
    with ledger.read() as db:
        known = dataset_state.last_run_id(db, write.name)
    missing, found = [], False
    for run in newest_first(store, head) if head else reversed(write.history):
        if found := run.run_id == known:
            break
        key = None if run.record_index and standins.is_erased(store, run.record_index) else run.record_index
        missing.append((run, index.RecordIndex.load(store, key) if key else None))
    if missing:
        mark_successful(store, missing[0][0])
    write.losses += () if head else index.gaps(write.history)
    _name_current_version(write)
    with ledger.write(names=[write.name]) as db:
        write.attempt.fence(write.run_id, db)
        if not found:
            # The ledger's last run is not in the store, so all that it says of the dataset is suspect.
            stored = {run.run_id for run, _ in missing}
            write.losses += index.losses(db, write.name, write.dataset, stored, write.request.files)
            bronze_runs.forget(db, write.name)
        for run, records in reversed(missing):
            index.note_run(db, write.dataset, run, records)
            event_log.mark_processed(db, run.events, run.run_id)
        state = _state_of(head, missing[0][0].run_id if missing else None) if head else None
        dataset_state.record_head(db, write.name, state)


def _name_current_version(write: Write) -> None:
    store, key, head = write.store, write.layout.current_version, write.head
    while head and head.version_id and store.find(key) != head.version_id.encode():
        store.put(key, head.version_id.encode())
        store.sync([key])
        # A frozen attempt may just have written an old name.
        head = read_pointer(store, write.layout.head, Head).value


def _state_of(head: Head, run_id: str | None) -> StateRow:
    newest = None if head.newest is None else from_micros(head.newest)
    return StateRow(head.token, head.cursor_type, head.cursor, newest, head.committed_at, run_id)


def record_projection(
    db: Transaction, write: Write, projection: Projection, snapshot: Snapshot, shown: Snapshot | None
) -> None:
    """`shown` is the snapshot that the ledger has, if that is known."""
    changes: dict[str, PartitionRow | None] = {}
    for name, new, _ in changed_partitions(snapshot, shown):
        span = (from_micros(new.first), from_micros(new.last)) if new and new.rows and snapshot.event_time else ()
        changes[name] = PartitionRow(projection.version_id, new.rows, *span) if new and new.rows else None
    dataset_state.record_projection(db, write.name, projection.token, changes, is_whole=shown is None)
    updates.record(db, [projection.update(write.layout, write.store.bucket, write.dataset.description)])
    if shown is None or shown.described != snapshot.described:
        catalog.describe_series(db, snapshot.described)
