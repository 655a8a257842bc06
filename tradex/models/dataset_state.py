"""The ledger's copy of what a dataset's head and projection say."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, select

from tradex.clock import utc_now
from tradex.models.statements import upsert
from tradex.models.tables.state import bronze_runs, nodes, pipeline_state, silver_partitions


class StateRow(Struct, frozen=True):
    token: str
    cursor_type: str
    cursor: str | None
    event_time: datetime | None
    committed_at: datetime
    # None leaves the recorded run as it is.
    run_id: str | None


class PartitionRow(Struct, frozen=True):
    version_id: str
    row_count: int
    min_event_time: datetime | None = None
    max_event_time: datetime | None = None


def last_run_id(db: Connection, name: str) -> str | None:
    """The newest successful Bronze run that the ledger knows."""
    runs = bronze_runs.c
    successful = select(runs.run_id).where(runs.dataset_key == name, runs.sequence.is_not(None))
    return db.scalar(successful.order_by(runs.sequence.desc()).limit(1))


def record_head(db: Connection, name: str, state: StateRow | None) -> None:
    """Bring the ledger up to a dataset's head. None stands for a dataset with no head."""
    upsert(db, nodes, [{"name": name, "settled": state and state.token}])
    if state is None:
        db.execute(pipeline_state.delete().where(pipeline_state.c.dataset_key == name))
        return
    row = {
        "dataset_key": name,
        "last_success_cursor_type": state.cursor_type,
        "last_success_cursor_value": state.cursor,
        "last_success_event_time": state.event_time,
        "updated_at": state.committed_at,
    }
    upsert(db, pipeline_state, [row | ({"last_success_run_id": state.run_id} if state.run_id else {})])


def record_projection(
    db: Connection, name: str, token: str, changes: Mapping[str, PartitionRow | None], *, is_whole: bool
) -> None:
    """`changes` has None for a partition that is gone. If it `is_whole`, so is every one that it lacks."""
    outdated = silver_partitions.delete().where(silver_partitions.c.dataset_key == name)
    if is_whole:
        db.execute(outdated)
    for gone in (partition for partition, row in changes.items() if row is None):
        db.execute(outdated.where(silver_partitions.c.partition == gone))
    common = {"dataset_key": name, "updated_at": utc_now()}
    upsert(db, silver_partitions, [{**common, "partition": p, **asdict(row)} for p, row in changes.items() if row])
    upsert(db, nodes, [{"name": name, "settled_projection": token}])
