"""Taking erased rows out of a stored state itself, where no replay can make that state without them."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from tradex.bronze.checkpoints import Checkpoint, CheckpointLayout
from tradex.columnar import parquet
from tradex.columnar.arrays import keep
from tradex.publish.datasets import LOG, Part, Snapshot
from tradex.silver import checkpoints
from tradex.silver.draft import Draft
from tradex.silver.replay import Replay
from tradex.silver.tables.key_index import KeyIndex
from tradex.silver.tables.sieve import Sieve
from tradex.store.base import Store


def bad_rows_of(store: Store, checkpoint: Checkpoint) -> list[pa.Table]:
    return [parquet.read(store.path(checkpoint.quarantine[0]))] if checkpoint.quarantine else []


def without_erased(store: Store, replay: Replay, old: Checkpoint, sieve: Sieve, folder: Path) -> Checkpoint:
    draft = Draft(store, Snapshot.load(store, old.snapshot), Path(tempfile.mkdtemp(dir=folder)))
    new = saved_without_erased(store, replay, draft, bad_rows_of(store, old), sieve)
    return old.replace(snapshot=new.snapshot, key_index=new.key_index, quarantine=new.quarantine)


def saved_without_erased(
    store: Store, replay: Replay, draft: Draft, bad: Sequence[pa.Table], sieve: Sieve
) -> Checkpoint:
    """Its key index is made afresh. Its notices go, since they quote rows."""
    draft.key_index, draft.attached = (), {}
    index, indexed = KeyIndex(draft, CheckpointLayout(replay.name).merged), list[Part]()
    for part in list(draft.files()):
        table = draft.read(part)
        rest: Part | None = part
        if (gone := sieve.erased(table)).any():
            rest = _rest(draft, part, keep(table, ~gone)) if not part.origins else draft.extract(part, ~gone)
            draft.exchange(part, rest and rest.replace(entry=part.entry))
        if rest and index.columns:
            partition = rest.partition.removeprefix(LOG)
            indexed.append(rest.replace(key=str(len(indexed)), partition=partition))
            index.remember(indexed[-1], keep(table, ~gone))
    index.extend(indexed)
    draft.snapshot = draft.snapshot.replace(notices=())
    return checkpoints.save(store, replay, draft, [keep(table, ~sieve.bad_rows(table)) for table in bad])


def _rest(draft: Draft, part: Part, rows: pa.Table) -> Part | None:
    """Of a part of the log, which does not say where its rows came from."""
    if not rows.num_rows:
        return None
    new = draft.write(rows, "")
    return part.replace(key=new.key, rows=new.rows, size=new.size, hash=new.hash)
