"""What follows a commit: Bronze's marks, and the ledger. Any later writer can finish it after a crash."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from sqlalchemy import Connection, select

from tradex.backend import Backend
from tradex.bronze import index
from tradex.bronze.runs import BronzeRun, mark_successful
from tradex.clock import from_micros, utc_now
from tradex.config.datasets import Dataset
from tradex.models import catalog, updates
from tradex.models.base import upsert
from tradex.models.control_tables import event_log
from tradex.models.state_tables import bronze_runs, nodes, pipeline_state, silver_partitions
from tradex.publish.datasets import Head, Projection, Snapshot
from tradex.publish.layout import DatasetLayout
from tradex.publish.pointers import read_pointer
from tradex.silver.projection import changed_partitions
from tradex.sources.external import event_key, log_event


class Settled(Struct, frozen=True):
    """The tokens of the pointers that the ledger has caught up with."""

    head: str | None = None
    projection: str | None = None


def read_settled(db: Connection, name: str) -> Settled:
    row = db.execute(select(nodes.c.settled, nodes.c.settled_projection).where(nodes.c.name == name)).first()
    return Settled(*row) if row else Settled()


class Unsettled(Struct, frozen=True):
    runs: Sequence[tuple[BronzeRun, index.RecordIndex | None]]
    # The ledger's last run is not in the store, so all that it says of the dataset is suspect.
    from_nothing: bool


def settle_store(
    backend: Backend, layout: DatasetLayout, head: Head | None, newest_first: Iterable[BronzeRun]
) -> Unsettled:
    """Write the marks that follow from a head, and find the runs that the ledger lacks."""
    store, runs = backend.store, bronze_runs.c
    with backend.ledger.read() as db:
        successful = select(runs.run_id).where(runs.dataset_key == layout.name, runs.sequence.is_not(None))
        known = db.scalar(successful.order_by(runs.sequence.desc()).limit(1))
    missing, found = [], False
    for run in newest_first:
        if found := run.run_id == known:
            break
        missing.append((run, index.RecordIndex.load(store, run.record_index) if run.record_index else None))
    if missing:
        mark_successful(store, missing[0][0])
    while head and head.version_id and store.find(layout.current_version) != head.version_id.encode():
        store.put(layout.current_version, head.version_id.encode())
        store.sync([layout.current_version])
        # A frozen attempt may just have written an old name.
        head = read_pointer(store, layout.head, Head).value
    return Unsettled(missing[::-1], from_nothing=not found)


def record_head(db: Connection, name: str, dataset: Dataset, head: Head | None, unsettled: Unsettled) -> None:
    if unsettled.from_nothing:
        index.forget_dataset(db, name)
    for run, records in unsettled.runs:
        index.note_run(db, dataset, run, records)
        mark_processed(db, run.events, run.run_id)
    upsert(db, nodes, [{"name": name, "settled": head and head.token}])
    if head is None:
        db.execute(pipeline_state.delete().where(pipeline_state.c.dataset_key == name))
        return
    state = {
        "dataset_key": name,
        "last_success_cursor_type": head.cursor_type,
        "last_success_cursor_value": head.cursor,
        "last_success_event_time": None if head.newest is None else from_micros(head.newest),
        "updated_at": head.committed_at,
    }
    latest = {"last_success_run_id": unsettled.runs[-1][0].run_id} if unsettled.runs else {}
    upsert(db, pipeline_state, [state | latest])


def mark_processed(db: Connection, events: Iterable[dict[str, str]], run_id: str | None) -> None:
    for event in events:
        key = event_key(event)
        log_event(db, event)
        db.execute(event_log.update().where(event_log.c.event_key == key).values(processed_at=utc_now(), run_id=run_id))


def record_projection(
    db: Connection, update: updates.Update, projection: Projection, snapshot: Snapshot, shown: Snapshot | None
) -> None:
    name, table = projection.dataset_id, silver_partitions
    changes = list(changed_partitions(snapshot, shown))
    outdated = table.delete().where(table.c.dataset_key == name)
    if shown is None:
        db.execute(outdated)
    for gone in (partition for partition, new, _ in changes if not (new and new.rows)):
        db.execute(outdated.where(table.c.partition == gone))
    rows = [
        {
            "dataset_key": name,
            "partition": new.name,
            "version_id": projection.version_id,
            "row_count": new.rows,
            "min_event_time": from_micros(new.first) if snapshot.event_time else None,
            "max_event_time": from_micros(new.last) if snapshot.event_time else None,
            "updated_at": utc_now(),
        }
        for _, new, _ in changes
        if new and new.rows
    ]
    upsert(db, table, rows)
    updates.record(db, [update])
    if shown is None or shown.described != snapshot.described:
        catalog.describe_series(db, snapshot.described)
    upsert(db, nodes, [{"name": name, "settled_projection": projection.token}])
