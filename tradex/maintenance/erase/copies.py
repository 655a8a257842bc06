"""Bronze's part of an erasure: which copies have the rows, what is left of each, and whether that is the same table."""

import tempfile
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from tradex.bronze import standins
from tradex.bronze.erasures import Erasures
from tradex.bronze.runs import BronzeFile, BronzeRun
from tradex.clock import version_name
from tradex.columnar.arrays import keep
from tradex.columnar.hashing import Hashes, hash_rows
from tradex.columnar.matching import surplus
from tradex.config.definition import Definition
from tradex.errors import DataError, StoreError, TradexError
from tradex.maintenance.erase import states
from tradex.maintenance.inventory import DatasetFiles
from tradex.publish.datasets import LOG, Snapshot
from tradex.readers.formats.transcripts import write_blank
from tradex.silver.draft import Draft
from tradex.silver.kinds import build
from tradex.silver.parts import Parts
from tradex.silver.replay import Outcome, Replay
from tradex.silver.tables.redaction import Finder
from tradex.silver.tables.sieve import Sieve, keys_of, spelt, with_texts
from tradex.store.base import Store
from tradex.store.local import LocalStore
from tradex.store.overlay import OverlayStore


class _Afterwards(OverlayStore):
    """The store as it will be: a copy whose rest lies on top is gone."""

    def _holder(self, key: str) -> Store:
        return self.top if self.top.exists(standins.erased_key(key)) else super()._holder(key)


class Rewrite:
    """Reads every copy, and stages what is left of it in `folder`. Only `apply` changes the store."""

    def __init__(self, definition: Definition, files: DatasetFiles, erasures: Erasures, folder: Path) -> None:
        self.files, self.store, self.name, self.erasures = files, files.store, files.layout.name, erasures
        self.folder, self.staged = folder, LocalStore(Path(tempfile.mkdtemp(dir=folder)))
        self.replay = Replay(definition, self.name, files.runs, from_nothing=True, logs=True)
        self.dataset, self.checkpoint = self.replay.dataset, files.checkpoint
        # By Bronze key: each copy that is rewritten, and how many rows it loses.
        self.copies: dict[str, tuple[BronzeFile, int]] = {}
        self.columns: set[str] = set()
        self.in_checkpoint = 0
        given_up = files.retracted.difference(files.lost_files())
        if lost := [key for key in files.faults if key.startswith("bronze/") and key not in given_up]:
            raise StoreError(f"{lost[0]} is missing or damaged. Run `tradex verify` to see how to repair it.")
        self.has_expired = bool(self.checkpoint.value and self.checkpoint.value.expired_to)
        # Whether a delivery can no longer be read, so that nothing tells what old versions and results have of it.
        self.has_unread = self.has_expired or not given_up.isdisjoint(files.faults)

    @cached_property
    def stored(self) -> Parts | None:
        head = self.files.head.value
        is_whole = head and head.snapshot and self.files.is_whole(self.files.layout.head)
        return Parts(self.store, Snapshot.load(self.store, head.snapshot or "")) if head and is_whole else None

    @property
    def sieve(self) -> Sieve:
        return Sieve(self.erasures, self.dataset)

    def scan(self) -> None:
        """A row that has a value gives a key, whose other states a second pass finds."""
        known, dataset = self.erasures, self.dataset
        keys = pa.concat_arrays([pa.nulls(0, pa.string()), *self._scan_copies(), *self._scan_checkpoint()])
        self.erasures = self.erasures.replace(keys=with_texts(known, known.keys, dataset.key, dataset.rename, keys))
        if self.erasures != known:
            self.scan()

    def _scan_copies(self) -> Iterator[pa.Array]:
        known, retracted = self.stored.schema if self.stored else pa.schema([]), self.files.retracted
        for run, file in [(one, kept) for one in self.files.runs for kept in self.files.kept_files(one)]:
            if file.key in self.files.faults:
                continue  # It was given up, and is empty.
            with tempfile.TemporaryDirectory(dir=self.folder) as own:
                rest, rows = Path(own, "rest"), 0
                try:
                    found = Finder(self.store, self.replay, known, self.erasures, Path(own)).find(run, file)
                except DataError as error:
                    if not (file.key in retracted or file.is_empty):
                        raise DataError(self.replay.blame(run, file, str(error))) from None
                    # Nothing can tell what it holds, and no replay reads it.
                    if file.key in retracted or self._loses_base(file):
                        write_blank(rest)
                        self.has_unread |= not standins.is_erased(self.store, file.key)
                else:
                    yield from found.keys
                    for entry, texts in found.spellings:
                        values = with_texts(self.erasures, self.erasures.values, entry.columns, entry.rename, texts)
                        self.erasures = self.erasures.replace(values=values)
                    self.columns |= found.columns
                    if (rows := len(found.rows)) or self._loses_base(file):
                        found.write_rest(rest)
                if rest.exists():
                    self.staged.put_file(standins.erased_key(file.key), rest)
                    self.copies[file.key] = file, rows

    def _loses_base(self, file: BronzeFile) -> bool:
        if file.whole is None or standins.stored_as(self.store, file.key).endswith(standins.ERASED):
            return False
        return file.whole.base in self.copies or standins.is_erased(self.store, file.whole.base)

    def _scan_checkpoint(self) -> Iterator[pa.Array]:
        self.in_checkpoint = 0
        if checkpoint := self.checkpoint.value:
            parts, sieve = Parts(self.store, Snapshot.load(self.store, checkpoint.snapshot)), self.sieve
            self.columns.update(parts.schema.names)
            # A row that readers see is in the log too.
            rows = {True: 0, False: 0}
            for part in parts.files():
                table = parts.read(part)
                rows[part.partition.startswith(LOG)] += int(sieve.erased(table).sum())
                yield from keys_of(table, self.dataset.key, sieve.rows(table, self.erasures.values))
            self.in_checkpoint = max(rows.values()) + sum(
                int(sieve.bad_rows(bad).sum()) for bad in states.bad_rows_of(self.store, checkpoint)
            )

    @property
    def rows(self) -> int:
        return sum(rows for _, rows in self.copies.values()) + self.in_checkpoint

    def apply(self) -> list[str]:
        """Put what is left in the place of each copy. Gives warnings."""
        warnings = self._move_checkpoint() if self.erasures.has_rows else []
        rests = [standins.erased_key(key) for key in self.copies]
        for key in rests:
            self.store.put_file(key, self.staged.path(key))
        # They name the records by their keys.
        indexes = [run.record_index for run in self.files.runs if run.record_index and self._may_name_one(run)]
        for key in indexes:
            self.store.put(standins.erased_key(key), standins.BLANK)
        self.store.sync([*rests, *map(standins.erased_key, indexes)])
        originals = [standins.original(key) for key in (*reversed(self.copies), *indexes)]
        self.store.delete(key + ending for key in originals for ending in ("", standins.PACKED))
        self.store.outdate_copies()
        return warnings

    def _may_name_one(self, run: BronzeRun) -> bool:
        has_expired = self.checkpoint.value and run.sequence <= self.checkpoint.value.expired_to
        rewritten = (file.key in self.copies or standins.is_erased(self.store, file.key) for file in run.files)
        return bool(has_expired and self.erasures.has_rows) or any(rewritten)

    def _move_checkpoint(self) -> list[str]:
        """A delivery may have replaced others' rows through the very rows that go. Only a checkpoint can keep that."""
        # Its notices may quote a row of an expired file that it does not hold.
        if (old := self.checkpoint.value) and (self.in_checkpoint or self.has_expired):
            earlier = replace(self.replay, runs=self.files.runs[: old.sequence])
            new = states.without_erased(self.store, earlier, old, self.sieve, self.folder)
            self.checkpoint = self.checkpoint.commit(new, (), lambda: None)
        before, outcome = self._replayed(self.store)
        # This may be the first replay since an upgrade, and other rows than the erased ones then change.
        warnings = outcome.warnings
        came, went = self._differences(before, self._replayed(_Afterwards(self.store, self.staged))[0])
        is_told = self.sieve.tells(before.schema.names)
        if not (came or (is_told and went)):
            return warnings
        if not is_told:
            back = f"{came:,} rows that a delivery had replaced are back, as only erased rows had replaced them."
            return [*warnings, back]
        self.require_projected(self.files.runs[-1].created_at)
        new = states.saved_without_erased(self.store, self.replay, before, outcome.still_bad, self.sieve)
        kept = {"expired_to": old.expired_to, "spared": old.spared} if old else {}
        self.checkpoint = self.checkpoint.commit(new.replace(**kept), (), lambda: None)
        return warnings

    def require_projected(self, start: datetime) -> None:
        """No version from before a checkpoint can be made again, so a later one would be shown in its place."""
        spec, shown = self.dataset.projection, self.files.projection.value
        if not shown or (spec.enabled and spec.auto_project):
            return
        if waiting := [one for one in self.files.versions if shown.version_id < one <= version_name(start)]:
            raise TradexError(
                f"Readers see {shown.version_id} of {self.name}, which cannot be made again without the erased rows, "
                f"and the erasure would publish a later version in its place. Run `tradex project {self.name} "
                f"{max(waiting)}`, and erase again."
            )

    def _replayed(self, store: Store) -> tuple[Draft, Outcome]:
        return build(store, self.replay, self.folder, self.stored.snapshot if self.stored else None)

    def _differences(self, before: Parts, after: Parts) -> tuple[int, int]:
        """How many rows would come, and how many would go that are not erased."""
        names, sieve = [name for name in before.schema.names if name in after.schema.names], self.sieve

        def hashes(parts: Parts) -> Hashes:
            tables = (keep(table, ~sieve.erased(table)) for table in map(parts.read, parts.between()))
            found = (hash_rows(pa.table({name: spelt(table[name]) for name in names}), names) for table in tables)
            return np.concatenate([np.empty(0, np.uint64), *found])

        old, new = hashes(before), hashes(after)
        return int(surplus(new, old).sum()), int(surplus(old, new).sum())
