"""The ledger's index of what Bronze holds, and what it says of a file that arrives."""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct, field
from sqlalchemy import Connection, select

from tradex.bronze.intake import KnownFile
from tradex.bronze.runs import BronzeFile, BronzeRun
from tradex.config.datasets import Dataset
from tradex.models.base import AnyRow, insert_new, upsert
from tradex.models.ledger import Ledger
from tradex.models.state_tables import bronze_record_index, bronze_runs, source_files
from tradex.store.base import Store
from tradex.store.records import Manifest, fingerprint, hash_stream

_NAMES_PER_QUERY = 5000


class RecordIndex(Manifest, frozen=True, kw_only=True):
    """The records that a run was the first to bring, as (hash, key)."""

    records: tuple[tuple[str, str], ...]


class Arrivals(Struct):
    to_load: list[BronzeFile] = field(default_factory=list)
    # Files whose bytes are loaded already: the index learns their names, and that is all.
    repeats: list[BronzeFile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # By path: each repeat that could be loaded after all, and the origin whose bytes it has.
    twins: dict[str, tuple[BronzeFile, str]] = field(default_factory=dict)

    def skip(self, file: BronzeFile, twin: str, origin: str) -> None:
        self.repeats.append(file.replace(origin=origin, key=""))
        self.notes.append(_skipped(file, twin))
        self.twins[file.path] = file, twin

    def revive(self, emptied: Collection[str]) -> bool:
        """Load the files that repeat a copy of which no row is left. True if there is one."""
        loading = {file.hash for file in self.to_load}
        count = len(self.to_load)
        for file, twin in self.twins.values():
            if twin in emptied and file.hash not in loading:
                loading.add(file.hash)
                self.to_load.append(file)
                self.repeats = [repeat for repeat in self.repeats if repeat.path != file.path]
                self.notes = [note for note in self.notes if note != _skipped(file, twin)]
        return len(self.to_load) > count


def _skipped(file: BronzeFile, twin: str) -> str:
    return f"{file.path}: the same bytes as {twin}, so it was skipped"


def known_files(db: Connection, name: str) -> dict[str, KnownFile]:
    files = source_files.c
    chosen = select(files.path, files.signature, files.size, files.hash, files.origin)
    return {path: KnownFile(*rest) for path, *rest in db.execute(chosen.where(files.dataset_key == name))}


def sort_arrivals(ledger: Ledger, store: Store, name: str, dataset: Dataset, files: Sequence[BronzeFile]) -> Arrivals:
    """Tell new files from corrections and from bytes that were sent before."""
    with ledger.read() as db:
        indexed = {row.path: row for row in _rows(db, source_files.c.path, name, [file.path for file in files])}
        identities = [_identity(dataset, file) for file in files]
        loaded = {
            row.record_hash: row.record_key for row in _rows(db, bronze_record_index.c.record_hash, name, identities)
        }
        if dataset.is_lookup:
            # A lookup table holds what its files hold now, so bytes that it once had count for nothing.
            rewritten = {file.path for file in files if file.path in indexed and indexed[file.path].hash != file.hash}
            loaded = {old.hash: old.origin for old in known_files(db, name).values() if old.origin not in rewritten}
    arrivals = Arrivals()
    for file, identity in zip(files, identities, strict=True):
        old = indexed.get(file.path)
        if old and old.seen_at > file.seen_at:
            continue  # Another job has loaded a later copy meanwhile.
        if old and old.hash == file.hash:
            arrivals.repeats.append(file.replace(origin=old.origin, key=old.bronze_key))
            if old.origin != file.origin:
                arrivals.twins[file.path] = file, old.origin
            continue
        corrects = old is not None and old.origin == file.origin
        twin = loaded.get(identity, file.origin)
        if twin != file.origin and not (corrects and dataset.is_lookup):
            arrivals.skip(file.replace(corrects=corrects), twin, file.origin if corrects else twin)
            continue
        loaded[identity] = file.origin
        arrivals.to_load.append(_as_correction(store, file, old) if old and corrects else file)
    return arrivals


def _rows(db: Connection, column: Any, name: str, values: Sequence[str]) -> list[AnyRow]:
    of_dataset = select(column.table).where(column.table.c.dataset_key == name)
    return [
        row
        for start in range(0, len(values), _NAMES_PER_QUERY)
        for row in db.execute(of_dataset.where(column.in_(values[start : start + _NAMES_PER_QUERY])))
    ]


def _identity(dataset: Dataset, file: BronzeFile) -> str:
    name_is_data = dataset.vintage == "filename" or "{stem}" in (dataset.prefix or "")
    # Writing a frame again is how a program says that an earlier value holds once more.
    is_keyed_write = not file.signature and (dataset.key or dataset.kind == "series")
    if name_is_data or is_keyed_write:
        return fingerprint(file.hash, file.path.rpartition("/")[2])
    return file.hash


def _as_correction(store: Store, file: BronzeFile, old: AnyRow) -> BronzeFile:
    has_grown = was_cut = False
    if 0 < old.size < file.size:
        with store.path(file.key).open("rb") as stream:
            has_grown = hash_stream(stream, old.size) == old.hash
            stream.seek(old.size - 1)
            was_cut = has_grown and not set(stream.read(2)) & set(b"\r\n")
    earlier = old.bronze_key or None
    return file.replace(
        corrects=True, finishes=earlier if was_cut else None, rewrites=earlier if was_cut or not has_grown else None
    )


def note_files(db: Connection, name: str, files: Collection[BronzeFile]) -> None:
    columns = ("path", "signature", "size", "hash", "origin", "seen_at")
    rows = [
        {"dataset_key": name, "bronze_key": file.key, **{column: getattr(file, column) for column in columns}}
        for file in files
        if file.signature
    ]
    upsert(db, source_files, rows)


def note_run(db: Connection, dataset: Dataset, run: BronzeRun, records: RecordIndex | None) -> None:
    row = {
        "run_id": run.run_id,
        "dataset_key": run.dataset_key,
        "source_system": run.source_system,
        "status": "SUCCESS",
        "sequence": run.sequence,
        "cursor_start": run.cursor_start,
        "cursor_end": run.cursor_end,
        "file_count": len(run.files),
        "byte_count": sum(file.size for file in run.files),
        "manifest_path": run.manifest_key,
        "error": None,
        "finished_at": run.created_at,
    }
    upsert(db, bronze_runs, [row])
    note_files(db, run.dataset_key, run.files)
    if run.emptied:
        entry = bronze_record_index.c
        db.execute(
            bronze_record_index.delete().where(entry.dataset_key == run.dataset_key, entry.record_key.in_(run.emptied))
        )
    entries = [("record", *record) for record in records.records] if records else []
    entries += [("file", _identity(dataset, f), f.origin) for f in run.files if f.signature or not run.holds_records]
    common = {"dataset_key": run.dataset_key, "run_id": run.run_id, "first_seen_at": run.created_at}
    rows = [{**common, "kind": kind, "record_hash": digest, "record_key": key} for kind, digest, key in entries]
    insert_new(db, bronze_record_index, rows)


def forget_dataset(db: Connection, name: str) -> None:
    for table in (source_files, bronze_record_index):
        db.execute(table.delete().where(table.c.dataset_key == name))
    db.execute(bronze_runs.delete().where(bronze_runs.c.dataset_key == name, bronze_runs.c.status == "SUCCESS"))
