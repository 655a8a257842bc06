"""What `keep` asks of vacuum: give up old versions, let Bronze's old copies expire, and compress the others."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from tradex.backend import Backend
from tradex.bronze import checkpoints, standins
from tradex.bronze.checkpoints import Checkpoint, ExpiredError
from tradex.bronze.erasures import read as read_erasures
from tradex.bronze.runs import BronzeRun
from tradex.clock import version_name
from tradex.config.definition import Definition
from tradex.errors import ConflictError, StoreError, TradexError
from tradex.failures import explain
from tradex.maintenance import versions
from tradex.maintenance.checks.recomputed import replay_difference
from tradex.maintenance.cleanup.activity import busy_since
from tradex.maintenance.cleanup.garbage import Garbage, Kind
from tradex.maintenance.inventory import DatasetFiles, ResultFiles, bronze_prefixes, result_layouts
from tradex.maintenance.remaking import repairing
from tradex.models import audit
from tradex.publish.datasets import Snapshot
from tradex.publish.layout import DatasetLayout, ResultLayout
from tradex.publish.pointers import pointer_at
from tradex.publish.results import Result
from tradex.silver import checkpoints as resuming
from tradex.silver.kinds import build
from tradex.silver.parts import Parts
from tradex.silver.replay import Replay
from tradex.silver.spec import is_outdated
from tradex.store.base import Entry
from tradex.store.local import LocalStore
from tradex.store.overlay import OverlayStore


class Retention:
    """Ages go by the clock of the data. With `dry_run` it only tells what would go."""

    def __init__(self, backend: Backend, definition: Definition, *, dry_run: bool) -> None:
        self.backend, self.store, self.definition, self.dry_run = backend, backend.store, definition, dry_run
        self.now = backend.clock()
        self.removed: list[Garbage] = []
        self.versions: dict[str, int] = {}
        self.warnings: list[str] = []

    def apply(self, layouts: Sequence[DatasetLayout | ResultLayout]) -> None:
        for layout in layouts:
            if isinstance(layout, ResultLayout):
                with self._surviving(layout.name, "old versions"):
                    self._note(layout.name, self._cut_result(ResultFiles(self.store, layout)))
                continue
            with self._surviving(layout.name, "old versions"):
                self._note(layout.name, self._cut_dataset(DatasetFiles(self.store, layout)))
            for what, change in (("old files", self._expire), ("files uncompressed", self._compress)):
                with self._surviving(layout.name, what), self._scratch() as folder:
                    if not (files := DatasetFiles(self.store, layout)).faults:
                        prefixes = bronze_prefixes(self.store, layout.name)
                        self.removed.extend(change(files, [e for p in prefixes for e in self.store.entries(p)], folder))

    def _note(self, name: str, versions: int) -> None:
        self.versions |= {name: versions} if versions else {}

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        if self.dry_run:
            with tempfile.TemporaryDirectory(prefix="tradex-") as own:
                yield Path(own)
        else:
            with repairing(self.backend, self.definition) as repair:
                yield repair.scratch

    @contextmanager
    def _surviving(self, name: str, what: str) -> Iterator[None]:
        try:
            yield
        except (OSError, TradexError) as error:
            self.warnings.append(f"{name} keeps its {what} for now. {explain(error)}")

    def _cut_dataset(self, files: DatasetFiles) -> int:
        """Gives how many versions go."""
        name, shown = files.layout.name, files.projection.value
        needed = [shown.version_id, shown.changed_in] if shown else []
        if files.faults or not (first := self._first_to_stay(name, list(files.versions), needed)):
            return 0
        if not self.dry_run:
            versions.cut_dataset(files, first)
        return sum(one < first for one in files.versions)

    def _cut_result(self, files: ResultFiles) -> int:
        # The versions of a report's series are their vintages.
        has_vintages = files.layout.kind == "report" and any(one and one.series_file for one in files.versions.values())
        first = (
            None if has_vintages or files.faults else self._first_to_stay(files.layout.name, list(files.versions), ())
        )
        if not first:
            return 0
        if not self.dry_run:
            versions.cut_result(files, first)
        return sum(one < first for one in files.versions)

    def _first_to_stay(self, name: str, stored: Sequence[str], needed: Sequence[str]) -> str | None:
        """The version that was current when the time to keep began, unless something still reads an earlier one."""
        if (age := self.definition.keep_of(name).versions) is None:
            return None
        edge = version_name(min([self.now - age, *busy_since(self.backend)]))
        if not (old := [one for one in stored if one <= edge]) or self._has_writer(name):
            return None
        currents = (
            pointer_at(self.store, one.current, Result).value for one in result_layouts(self.store, self.definition)
        )
        pinned = [pin.version for result in currents if result for pin in result.inputs if pin.name == name]
        return min([max(old), *(one for one in (*needed, *pinned) if one in stored)])

    def _has_writer(self, name: str) -> bool:
        with self.backend.ledger.read() as db:
            return audit.node_state(db, name).has_writer

    def _fence(self, files: DatasetFiles) -> None:
        if self._has_writer(files.layout.name) or self.store.find(files.layout.head) != files.head.raw:
            raise ConflictError("A run is writing it.")

    def _expire(self, files: DatasetFiles, entries: Sequence[Entry], folder: Path) -> Iterator[Garbage]:
        """A checkpoint comes first, and only if a replay from it gives what is stored."""
        name, head = files.layout.name, files.head.value
        pointer, age = files.checkpoint, self.definition.keep_of(name).raw
        checkpoint, erasures = pointer.value, read_erasures(self.store, name)
        is_at_rest = head and not (erasures and erasures.unfinished)
        if age is not None and head and is_at_rest and not is_outdated(self.store, self.definition, name, head):
            replay = Replay(self.definition, name, files.runs, from_nothing=True, logs=True)
            last = _last_to_expire(replay, min([self.now - age, *_shown_at(files, replay)]), head.definition)
            # A later run may name an earlier copy that had expired before it came.
            kept = {file.key for run in files.runs for file in files.kept_files(run)}
            spared = tuple(key for key in _still_read(files.runs, last, replay.dataset.lists_files) if key in kept)
            if last > (checkpoint.expired_to if checkpoint else 0) and self.dry_run:
                checkpoint = Checkpoint(sequence=last, created_at=self.now, definition="", snapshot="")
                checkpoint = checkpoint.replace(expired_to=last, spared=spared)
            elif last > (checkpoint.expired_to if checkpoint else 0):
                is_current = checkpoint and checkpoint.definition == head.definition and checkpoint.sequence >= last
                state = checkpoint if checkpoint and is_current else self._checkpoint(files, replay, last, folder)
                state = state.replace(expired_to=last, spared=spared)
                self._prove(files, replay, state, folder)
                checkpoint = pointer.commit(state, (), lambda: self._fence(files)).value
        gone = {
            standins.original(f.key) for r in files.runs for f in r.files if checkpoint and checkpoint.has_expired(r, f)
        }
        found = [Garbage(Kind.EXPIRED, entry) for entry in entries if standins.original(entry.key) in gone]
        if not self.dry_run:
            self.store.delete(one.entry.key for one in found)
        yield from found

    def _checkpoint(self, files: DatasetFiles, replay: Replay, last: int, folder: Path) -> Checkpoint:
        # A replay of altered bytes would keep wrong rows for ever.
        files.check_hashes(set())
        if files.lost_files():
            raise StoreError(f"{files.lost_files()[0]} is missing or damaged. Run `tradex verify`.")
        earlier = replace(replay, runs=replay.runs[:last])
        draft, outcome = build(self.store, earlier, folder, None)
        if not (any(draft.files()) or any(bad.num_rows for bad in outcome.still_bad)):
            raise StoreError("They bring no rows, so the columns are not settled. They go with the first that do.")
        return resuming.save(self.store, earlier, draft, outcome.still_bad)

    def _prove(self, files: DatasetFiles, replay: Replay, checkpoint: Checkpoint, folder: Path) -> None:
        trial = OverlayStore(self.store, LocalStore(folder / "trial"))
        trial.put(checkpoints.CheckpointLayout(replay.name).head, checkpoint.to_bytes())
        try:
            draft, _ = build(trial, replace(replay, logs=False), folder, None)
        except ExpiredError:
            raise StoreError("A later run has changed what they brought. They go when it is as old.") from None
        head = files.head.value
        stored = Parts(self.store, Snapshot.load(self.store, head.snapshot)) if head and head.snapshot else None
        if stored and replay_difference(stored, draft, folder, replay.timezone):
            raise StoreError(
                "Without them, a replay does not give what is stored. If `tradex verify --deep` finds nothing, a "
                "later run has changed what they brought, and they go when it is as old."
            )

    def _compress(self, files: DatasetFiles, entries: Sequence[Entry], folder: Path) -> Iterator[Garbage]:
        """Gives the bytes that this frees."""
        if (age := self.definition.keep_of(files.layout.name).compress_after) is None:
            return
        listed = {entry.key: entry for entry in entries}
        for file in (file for run in files.runs if run.created_at <= self.now - age for file in run.files):
            if (entry := listed.get(file.key)) is None or file.key.endswith(standins.ERASED):
                continue
            if standins.is_worth_packing(self.store, entry) and not standins.is_erased(self.store, file.key):
                saved = entry.size if self.dry_run else standins.pack(self.store, file.key, file.hash, folder)
                yield from [Garbage(Kind.UNCOMPRESSED, replace(entry, size=saved))] if saved else []


def _shown_at(files: DatasetFiles, replay: Replay) -> list[datetime]:
    """When the version that readers see was made, if later ones wait and its history is replayed from its runs."""
    shown, head, dataset = files.projection.value, files.head.value, replay.dataset
    if not (shown and head) or shown.version_id == head.version_id or dataset.load or dataset.kind != "table":
        return []
    return [version.created_at] if (version := files.versions.get(shown.version_id)) else []


def _last_to_expire(replay: Replay, before: datetime, definition: str) -> int:
    """The last old run after which no run has taken out, or let in, what came before."""
    old = (run.sequence for run in reversed(replay.runs) if run.created_at <= before)
    return next((sequence for sequence in old if not resuming.obstacle_to(replay, sequence, definition)), 0)


def _still_read(runs: Sequence[BronzeRun], last: int, lists_files: bool) -> tuple[str, ...]:
    """The copies up to a run that later runs compare with or stand on, or that make the present snapshot."""
    files = {file.key: file for run in runs for file in run.files}
    later = [file for run in runs[last:] for file in (*run.files, *(run.standing or ()))]
    present = next((run for run in reversed(runs) if run.standing is not None), None) if lists_files else None
    later += [*present.files, *(present.standing or ())] if present else []
    pending = [key for file in later for key in (file.key, file.finishes, file.rewrites) if key]
    found: set[str] = set()
    while pending:
        if (key := pending.pop()) in files and key not in found:
            found.add(key)
            pending += [whole.base] if (whole := files[key].whole) else []
    return tuple(sorted(found.intersection(file.key for run in runs[:last] for file in run.files)))
