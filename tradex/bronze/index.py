"""The ledger's index of what Bronze holds, and what it says of a file that arrives."""

from collections.abc import Collection, Sequence

from msgspec import Struct, field

from tradex.bronze.runs import BronzeFile, BronzeRun
from tradex.config.datasets import Dataset
from tradex.models import bronze_runs, source_files
from tradex.models.ledger import Ledger, Transaction
from tradex.models.source_files import FileRow
from tradex.store.base import Store
from tradex.store.records import Manifest, fingerprint, hash_stream


class RecordIndex(Manifest, frozen=True, kw_only=True):
    """The records that a run was the first to bring, as (hash, key)."""

    records: tuple[tuple[str, str], ...]


class Arrivals(Struct):
    """A run's files, sorted into those to load and those whose bytes were sent before."""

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


def sort_arrivals(ledger: Ledger, store: Store, name: str, dataset: Dataset, files: Sequence[BronzeFile]) -> Arrivals:
    """Tell new files from corrections and from bytes that were sent before."""
    with ledger.read() as db:
        indexed = source_files.by_path(db, name, [file.path for file in files])
        identities = [_identity(dataset, file) for file in files]
        loaded = bronze_runs.loaded(db, name, identities)
        if dataset.is_lookup:
            # A lookup table holds what its files hold now, so bytes that it once had count for nothing.
            rewritten = {file.path for file in files if file.path in indexed and indexed[file.path].hash != file.hash}
            known = source_files.known(db, name).values()
            loaded = {old.hash: old.origin for old in known if old.origin not in rewritten}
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


def _identity(dataset: Dataset, file: BronzeFile) -> str:
    name_is_data = dataset.vintage == "filename" or "{stem}" in (dataset.prefix or "")
    # Writing a frame again is how a program says that an earlier value holds once more.
    is_keyed_write = not file.signature and (dataset.key or dataset.kind == "series")
    if name_is_data or is_keyed_write:
        return fingerprint(file.hash, file.path.rpartition("/")[2])
    return file.hash


def _as_correction(store: Store, file: BronzeFile, old: FileRow) -> BronzeFile:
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


def note_files(db: Transaction, name: str, files: Collection[BronzeFile]) -> None:
    """Remember the files, so that the next run can tell whether they have changed."""
    rows = (FileRow(f.signature, f.size, f.hash, f.origin, f.path, f.seen_at, f.key) for f in files if f.signature)
    source_files.put(db, name, rows)


def note_run(db: Transaction, dataset: Dataset, run: BronzeRun, records: RecordIndex | None) -> None:
    """Remember a successful run, with its files and the records that it was first to bring."""
    row = bronze_runs.BronzeRunRow(
        run_id=run.run_id,
        dataset_key=run.dataset_key,
        source_system=run.source_system,
        sequence=run.sequence,
        cursor_start=run.cursor_start,
        cursor_end=run.cursor_end,
        file_count=len(run.files),
        byte_count=sum(file.size for file in run.files),
        manifest_path=run.manifest_key,
        finished_at=run.created_at,
    )
    brought: list[bronze_runs.Hashed] = [("record", *record) for record in records.records] if records else []
    brought += [("file", _identity(dataset, f), f.origin) for f in run.files if f.signature or not run.holds_records]
    bronze_runs.put(db, row, brought, run.emptied)
    note_files(db, run.dataset_key, run.files)
