"""The ledger's index of published reports and metrics."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection

from tradex.clock import utc_now
from tradex.models.statements import upsert
from tradex.models.tables.state import gold_partitions, nodes


class ResultPartition(Struct, frozen=True):
    result_key: str
    partition: str
    version_ts: str
    row_count: int
    cutoff: datetime | None


def record(db: Connection, published_by: Mapping[str, str], partitions: Sequence[ResultPartition]) -> None:
    """Replace the partitions of these results, and note the id of the run that published each."""
    db.execute(gold_partitions.delete().where(gold_partitions.c.result_key.in_(published_by)))
    upsert(db, gold_partitions, [asdict(partition) | {"updated_at": utc_now()} for partition in partitions])
    upsert(db, nodes, [{"name": name, "settled": run_id} for name, run_id in published_by.items()])
