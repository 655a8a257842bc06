"""The ledger's index of published reports and metrics."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection, bindparam, select

from tradex.clock import utc_now
from tradex.models.statements import upsert
from tradex.models.tables.state import gold_partitions, nodes


class ResultRow(Struct, frozen=True):
    name: str
    run_id: str
    version_ts: str
    cutoff: datetime | None
    partition_rows: Mapping[str, int]


_row = gold_partitions.c
_ROWS = select(_row.result_key, _row.partition, _row.row_count)
_OF_RESULT = _row.result_key == bindparam("result")
_DELETE = gold_partitions.delete().where(_OF_RESULT, _row.partition == bindparam("gone"))


def partition_rows(db: Connection, name: str, run_id: str) -> dict[str, int]:
    """The row count of each partition of a result. Empty unless the ledger has it as this run left it."""
    chosen = _ROWS.join(nodes, nodes.c.name == _row.result_key).where(nodes.c.name == name, nodes.c.settled == run_id)
    return {partition: rows for _, partition, rows in db.execute(chosen)}


def record(db: Connection, published: Sequence[ResultRow]) -> None:
    """Give these results their partitions, and note the run that published each. A report may have thousands."""
    if not published:
        return
    stored = db.execute(_ROWS.where(_row.result_key.in_([result.name for result in published])))
    known = {(name, partition): rows for name, partition, rows in stored}
    stamps = {r.name: {"version_ts": r.version_ts, "cutoff": r.cutoff, "updated_at": utc_now()} for r in published}
    wanted = {(r.name, partition): rows for r in published for partition, rows in r.partition_rows.items()}
    if gone := [{"result": name, "gone": partition} for name, partition in known.keys() - wanted.keys()]:
        db.execute(_DELETE, gone)
    if kept := {name for (name, partition), rows in wanted.items() if known.get((name, partition)) == rows}:
        db.execute(gold_partitions.update().where(_OF_RESULT), [{"result": name, **stamps[name]} for name in kept])
    changed = [
        {"result_key": name, "partition": partition, "row_count": rows, **stamps[name]}
        for (name, partition), rows in wanted.items()
        if known.get((name, partition)) != rows
    ]
    upsert(db, gold_partitions, changed)
    upsert(db, nodes, [{"name": result.name, "settled": result.run_id} for result in published])
