"""The ledger's index of what Bronze holds."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from tradex.bronze.paths import in_order
from tradex.bronze.runs import BronzeFile, BronzeRun
from tradex.config.datasets import Dataset
from tradex.models import bronze_runs, source_files
from tradex.models.ledger import Transaction
from tradex.models.source_files import FileRow
from tradex.plurals import counted, listed
from tradex.store.records import Manifest, fingerprint


class RecordIndex(Manifest, frozen=True, kw_only=True):
    """The records that a run was the first to bring, as (hash, key)."""

    records: tuple[tuple[str, str], ...]


def identity(dataset: Dataset, file: BronzeFile) -> str:
    """What tells that a file was sent before."""
    # Writing a frame again is how a program says that an earlier value holds once more.
    overrules = dataset.key or dataset.replace_by or dataset.kind == "series" or dataset.load == "snapshot"
    if dataset.reads_file_names or (overrules and not file.signature):
        return fingerprint(file.fetched.hash, file.path.rpartition("/")[2])
    return file.fetched.hash


def note_files(db: Transaction, name: str, files: Collection[BronzeFile]) -> None:
    """Remember the files, so that the next run can tell whether they have changed."""
    named = (file for file in files if file.signature)
    rows = (FileRow(f.signature, f.fetched.size, f.fetched.hash, f.origin, f.path, f.seen_at, f.key) for f in named)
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
    brought += [("file", identity(dataset, f), f.origin) for f in run.files if f.signature or not run.holds_records]
    bronze_runs.put(db, row, brought, run.emptied)
    note_files(db, run.dataset_key, run.files)
    source_files.forget_copies(db, run.dataset_key, run.retracted)


def losses(
    db: Transaction, name: str, dataset: Dataset, stored: Collection[str], coming: Collection[BronzeFile] = ()
) -> Iterator[str]:
    """Tell of the runs that the ledger knows and that are not `stored`, unless what is `coming` makes up for them."""
    lost = bronze_runs.files_beyond(db, name, stored)
    origins, hashes = {file.origin for file in coming}, {identity(dataset, file) for file in coming}
    lacked = {path for own in lost.values() for path, digest in own if digest not in hashes}
    said = []
    if missing := sorted(lacked - origins):
        said.append(f"The rows of {listed(missing, 10)} are missing until they are delivered again.")
    if not dataset.replaces_files and (changed := sorted(lacked & origins)):
        said.append(f"Rows that only earlier copies of {listed(changed, 10)} had are missing.")
    if not all(lost.values()):
        said += [] if said else ["The cursor is back where the store has it."]
        said.append("If one was a retraction or a backfill, repeat it.")
    if dataset.newest_wins and not (dataset.orders_by or dataset.lists_files):
        order = (path for own in lost.values() for path in sorted((path for path, _ in own), key=in_order))
        if swapped := next(((a, b) for a, b in pairwise(order) if in_order(b) < in_order(a)), None):
            said.append(
                f"{swapped[1]} had come after {swapped[0]}. One run loads files in the order of their paths, so where "
                "both have a row, the earlier file's then stands."
            )
    if said:
        lead = f"The store lacks {counted(len(lost), 'run')} that the ledger knew, as an older copy of it would."
        yield " ".join([lead, *said])


def gaps(runs: Sequence[BronzeRun]) -> Iterator[str]:
    """Tell of the runs that are missing between these, which were found with no head to name them."""
    if runs and (lacked := runs[-1].sequence - len(runs)):
        yield f"Bronze lacks {counted(lacked, 'run')}, whose rows are missing. `tradex verify` names what to restore."
