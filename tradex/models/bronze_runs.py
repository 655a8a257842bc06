"""The successful Bronze runs, and the hashes of the files and records that they brought."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, select

from tradex.models.statements import insert_new, rows_among, upsert
from tradex.models.tables.state import bronze_record_index, bronze_runs, source_files

_SUCCESS = "SUCCESS"
_entry = bronze_record_index.c
# What was hashed, its hash, and the file's origin or the record's key.
Hashed = tuple[Literal["file", "record"], str, str]


class BronzeRunRow(Struct, frozen=True, kw_only=True):
    run_id: str
    dataset_key: str
    source_system: str
    sequence: int
    cursor_start: str | None
    cursor_end: str | None
    file_count: int
    byte_count: int
    manifest_path: str
    finished_at: datetime


def put(db: Connection, run: BronzeRunRow, brought: Iterable[Hashed], emptied: Collection[str]) -> None:
    """Note a run and the hashes that it was first to bring. The earlier bytes of `emptied` files count no more."""
    upsert(db, bronze_runs, [{**asdict(run), "status": _SUCCESS, "error": None}])
    if emptied:
        db.execute(
            bronze_record_index.delete().where(_entry.dataset_key == run.dataset_key, _entry.record_key.in_(emptied))
        )
    common = {"dataset_key": run.dataset_key, "run_id": run.run_id, "first_seen_at": run.finished_at}
    rows = [{**common, "kind": kind, "record_hash": digest, "record_key": key} for kind, digest, key in brought]
    insert_new(db, bronze_record_index, rows)


def loaded(db: Connection, name: str, hashes: Sequence[str]) -> dict[str, str]:
    """Those of the hashes that a dataset has loaded, each with its origin or key."""
    chosen = select(_entry.record_hash, _entry.record_key).where(_entry.dataset_key == name)
    return {row.record_hash: row.record_key for row in rows_among(db, chosen, _entry.record_hash, hashes)}


def files_beyond(db: Connection, name: str, known: Collection[str]) -> dict[str, list[tuple[str, str]]]:
    """By each successful run that is not `known`, oldest first: the origin and hash of each file new in it."""
    successful = select(bronze_runs.c.run_id).where(bronze_runs.c.dataset_key == name, bronze_runs.c.status == _SUCCESS)
    lost = (run_id for run_id in db.scalars(successful.order_by(bronze_runs.c.sequence)) if run_id not in known)
    found: dict[str, list[tuple[str, str]]] = {run_id: [] for run_id in lost}
    files = select(_entry.run_id, _entry.record_key, _entry.record_hash)
    files = files.where(_entry.dataset_key == name, _entry.kind == "file")
    for row in rows_among(db, files, _entry.run_id, list(found)):
        found[row.run_id].append((row.record_key, row.record_hash))
    return found


def forget(db: Connection, name: str) -> None:
    """Forget a dataset's runs, hashes and files. Failed runs stay, because the store has no record of them."""
    db.execute(source_files.delete().where(source_files.c.dataset_key == name))
    db.execute(bronze_record_index.delete().where(_entry.dataset_key == name))
    db.execute(bronze_runs.delete().where(bronze_runs.c.dataset_key == name, bronze_runs.c.status == _SUCCESS))
