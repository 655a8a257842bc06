"""Removing what nothing has named for a while, and joining small files.

For each dataset or result the order is: list its files, see what is under way, read its manifests, and see again.
The writer of a listed file is then either seen at work, or has ended and left its mark in the manifests.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime, timedelta
from functools import partial

from msgspec import Struct, field

from tradex.backend import Backend
from tradex.bronze.checkpoints import CheckpointLayout
from tradex.clock import utc_now
from tradex.config.definition import Definition
from tradex.config.keeping import Keep
from tradex.errors import ConflictError, StoreError
from tradex.jobs import submitters
from tradex.jobs.reconciler import sweep_orphans
from tradex.jobs.request import JobRequest
from tradex.maintenance.cleanup import caches, garbage, repacking
from tradex.maintenance.cleanup.activity import busy_since, trim_ledger
from tradex.maintenance.cleanup.garbage import Garbage, Kind
from tradex.maintenance.inventory import DatasetFiles, ResultFiles, bronze_prefixes, dataset_layouts, result_layouts
from tradex.maintenance.local_jobs import run_here
from tradex.models import audit, runs
from tradex.models.states import RunState
from tradex.publish.clocks import check_machine
from tradex.publish.datasets import Head, Snapshot
from tradex.publish.layout import CACHE, DatasetLayout, ResultLayout
from tradex.publish.pointers import parse, pointer_at
from tradex.silver.operations.compact import joinable
from tradex.silver.parts import Parts
from tradex.silver.spec import silver_fingerprint
from tradex.store.base import Entry
from tradex.store.records import Manifest, is_intact

_SIGHTINGS = f"{CACHE}unreferenced.json"
_DELETES_PER_TURN = 200
_FAILURES = (RunState.FAILED, RunState.CANCELED, RunState.TIMED_OUT)


class _Sightings(Manifest, frozen=True, kw_only=True):
    """When a vacuum first found each file unnamed: of a dataset that never rests, that is all there is to go by."""

    seen: dict[str, datetime]


class Swept(Struct):
    removed: list[Garbage] = field(default_factory=list)
    # Unnamed too, but too lately, or within reach of a job under way.
    spared: int = 0
    ledger_rows: int = 0
    # By name: how many versions `keep` has given up.
    versions: dict[str, int] = field(default_factory=dict)
    # Dataset -> how many files became how many.
    compacted: dict[str, tuple[int, int]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def vacuum(
    backend: Backend, definition: Definition, grace: timedelta, *, dry_run: bool = False, now: datetime | None = None
) -> Swept:
    """`now` is on the clock that dates the store's files, whatever the clock of the data says."""
    # To a clock that is ahead, everything looks old enough to remove.
    check_machine(backend)
    return _Vacuum(backend, definition, grace, dry_run, now or utc_now()).run()


def purge(backend: Backend, definition: Definition, names: Collection[str]) -> Swept:
    """Remove at once what these datasets and results no longer name, and all that is cached."""
    return _Vacuum(backend, definition, timedelta(0), False, utc_now()).purge(names)


class _Vacuum:
    def __init__(
        self, backend: Backend, definition: Definition, grace: timedelta, dry_run: bool, now: datetime
    ) -> None:
        self.backend, self.store, self.definition = backend, backend.store, definition
        self.grace, self.dry_run, self.now = grace, dry_run, now
        self.swept = Swept()
        earlier = parse(_Sightings, self.store.find(_SIGHTINGS), _SIGHTINGS)
        self.seen_before = earlier.seen if earlier else {}
        self.seen: dict[str, datetime] = {}
        self.pointer_times: list[datetime] = []
        self.unsafe: set[str] = set()

    def run(self) -> Swept:
        datasets = [layout for layout in dataset_layouts(self.store, self.definition) if self._is_ours(layout.name)]
        results = [one for one in result_layouts(self.store, self.definition) if self._is_ours(one.name)]
        self._retain(datasets, results)
        # On a full disk, only removing files makes room for the rest.
        self._sweep(datasets, results, partial(caches.keys_in_use, self.store, self.definition))
        self.swept.ledger_rows = trim_ledger(self.backend, self.now - self.grace, dry_run=self.dry_run)
        if not self.dry_run and self.seen != self.seen_before:
            self.store.put(_SIGHTINGS, _Sightings(seen=self.seen).to_bytes())
        self._compact(datasets)
        return self.swept

    def purge(self, names: Collection[str]) -> Swept:
        datasets = [layout for layout in dataset_layouts(self.store, self.definition) if layout.name in names]
        self._sweep(datasets, [one for one in result_layouts(self.store, self.definition) if one.name in names], set)
        if self.seen:
            self.store.put(_SIGHTINGS, _Sightings(seen=self.seen_before | self.seen).to_bytes())
        return self.swept

    def _retain(self, datasets: Sequence[DatasetLayout], results: Sequence[ResultLayout]) -> None:
        stored: list[DatasetLayout | ResultLayout] = [*results, *datasets]
        layouts = [layout for layout in stored if self.definition.keep_of(layout.name) != Keep()]
        if layouts:
            from tradex.maintenance.cleanup.retention import Retention

            retention = Retention(self.backend, self.definition, dry_run=self.dry_run)
            retention.apply(layouts)
            self.swept.removed += retention.removed
            self.swept.warnings += retention.warnings
            self.swept.versions = retention.versions

    def _is_ours(self, name: str) -> bool:
        """Another project may share the store, and its jobs are in a ledger of its own."""
        with self.backend.ledger.read() as db:
            return self.definition.kind_of(name) is not None or audit.node_state(db, name).is_known

    def _sweep(
        self, datasets: Sequence[DatasetLayout], results: Sequence[ResultLayout], cached: Callable[[], Collection[str]]
    ) -> None:
        for dataset in datasets:
            self._sweep_dataset(dataset)
        for result in results:
            self._sweep_result(result)
        entries, busy = list(self.store.entries(CACHE)), busy_since(self.backend)
        found = list(garbage.of_cache(entries, cached()))
        found += [Garbage(Kind.TEMPORARY, mark) for mark, live in submitters.marks(self.store, utc_now()) if not live]
        self._remove(self._ripe(found, max(self.pointer_times, default=self.now), busy))

    def _sweep_dataset(self, layout: DatasetLayout) -> None:
        checkpoint = CheckpointLayout(layout.name)
        keys = layout.head, layout.projection, checkpoint.head

        def pointers() -> tuple[bytes | None, ...]:
            return tuple(map(self.store.find, keys))

        first = pointers()
        own = [*self.store.entries(layout.root), *self.store.entries(checkpoint.root)]
        bronze = [entry for prefix in bronze_prefixes(self.store, layout.name) for entry in self.store.entries(prefix)]
        busy = busy_since(self.backend)
        files = DatasetFiles(self.store, layout)
        if self._is_unsafe(layout.name, files.faults):
            return
        read = (files.head.raw, files.projection.raw, files.checkpoint.raw)
        changed = self._changed_at(own, *keys) if read == first else utc_now()
        self._repack(files, own)
        found = [*garbage.of_dataset(files, own, self._has_failed), *garbage.of_bronze(files, bronze)]
        ripe = self._ripe(found, changed, busy)
        self._remove([one for one in ripe if one.kind != Kind.SUPERSEDED])
        self._remove_in_turn(
            layout.name, [one for one in ripe if one.kind == Kind.SUPERSEDED], lambda: pointers() == read
        )

    def _repack(self, files: DatasetFiles, entries: Sequence[Entry]) -> None:
        try:
            repacking.cut_histories(files, dry_run=self.dry_run)
            self.swept.removed.extend(repacking.shrink_manifests(files, entries, dry_run=self.dry_run))
        except (OSError, StoreError, ConflictError) as error:
            self.swept.warnings.append(f"{files.layout.name} keeps some copies from before the upgrade: {error}")

    def _sweep_result(self, layout: ResultLayout) -> None:
        entries, busy = list(self.store.entries(layout.root)), busy_since(self.backend)
        files = ResultFiles(self.store, layout)
        if not self._is_unsafe(layout.name, files.faults):
            changed = self._changed_at(entries, layout.current)
            self._remove(self._ripe(garbage.of_result(files, entries), changed, busy))

    def _is_unsafe(self, name: str, faults: Iterable[str]) -> bool:
        if key := next(iter(faults), None):
            self.unsafe.add(name)
            self.swept.warnings.append(f"{name} was left alone, since {key} cannot be read. Run `tradex verify`.")
        return key is not None

    def _changed_at(self, entries: Sequence[Entry], *pointers: str) -> datetime:
        times = [entry.modified for entry in entries if entry.key in pointers]
        self.pointer_times += times
        return max(times or [entry.modified for entry in entries], default=self.now)

    def _has_failed(self, run_id: str) -> bool:
        with self.backend.ledger.read() as db:
            return runs.status(db, run_id) in _FAILURES

    def _ripe(self, found: Iterable[Garbage], changed: datetime, busy: Sequence[datetime]) -> list[Garbage]:
        """`changed` is when the pointers last moved: what they do not name, they have not named since."""
        if not (found := list(found)):
            return []
        limits = [*busy, *busy_since(self.backend), *([self.now - self.grace] if self.grace else [])]
        ripe = []
        for one in found:
            key, since = one.entry.key, one.entry.modified
            if one.kind.was_referenced:
                sighted = self.seen_before.get(key)
                since = max(since, min(changed, sighted) if sighted and sighted >= since else changed)
            if all(since <= limit for limit in limits):
                ripe.append(one)
            else:
                self.swept.spared += 1
                self.seen |= {key: since} if one.kind.was_referenced else {}
        return ripe

    def _remove(self, ripe: Sequence[Garbage]) -> None:
        if not self.dry_run:
            self.store.delete([one.entry.key for one in ripe])
        self.swept.removed += ripe

    def _remove_in_turn(self, name: str, ripe: Sequence[Garbage], is_unmoved: Callable[[], bool]) -> None:
        """Merged files are named by their content, so a new run could write one again. None can start meanwhile."""
        for start in range(0, len(ripe), _DELETES_PER_TURN):
            if not self.dry_run:
                sweep_orphans(self.backend.ledger)
            with self.backend.ledger.write(names=[name]) as db:
                if not self.dry_run and (audit.node_state(db, name).has_writer or not is_unmoved()):
                    self.swept.spared += len(ripe) - start
                    return
                self._remove(ripe[start : start + _DELETES_PER_TURN])

    def _compact(self, layouts: Iterable[DatasetLayout]) -> None:
        planned = {layout.name: counts for layout in layouts if (counts := self._joins(layout))}
        self.swept.compacted = planned
        if planned and not self.dry_run:
            request = JobRequest(targets=tuple(planned))
            if error := run_here(self.backend, self.definition, request, planned, operation="compact").exception():
                raise error

    def _joins(self, layout: DatasetLayout) -> tuple[int, int] | None:
        name, head = layout.name, pointer_at(self.store, layout.head, Head).value
        if name in self.unsafe or name not in self.definition.datasets or not (head and head.snapshot):
            return None
        with self.backend.ledger.read() as db:
            state = audit.node_state(db, name)
        # A run that succeeds would hide that the dataset is failing.
        is_at_rest = not state.has_writer and state.status == RunState.SUCCEEDED
        if not is_at_rest or head.definition != silver_fingerprint(self.definition, name):
            return None
        try:
            groups = list(joinable(Parts(self.store, Snapshot.load(self.store, head.snapshot))))
        except StoreError:
            return None
        # Joining a damaged file would give its rows a good hash.
        damaged = (part.key for group in groups for part in group if not is_intact(self.store, part.key, part.hash))
        return (sum(map(len, groups)), len(groups)) if groups and not self._is_unsafe(name, damaged) else None
