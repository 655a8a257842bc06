"""Making every version of a dataset again under its own name, after Bronze was changed on purpose."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from tradex.backend import Backend
from tradex.bronze.runs import BronzeRun
from tradex.config.definition import Definition
from tradex.errors import DataError, StoreError
from tradex.gold.cache import SCRATCH
from tradex.jobs.request import JobRequest
from tradex.jobs.submitters import Mark
from tradex.maintenance.inventory import DatasetFiles
from tradex.maintenance.local_jobs import run_here
from tradex.maintenance.repair.context import Repair
from tradex.maintenance.repair.history import Change, HistoryRepair
from tradex.models import upkeep
from tradex.publish.datasets import Head, Snapshot, Version
from tradex.silver import watermarks
from tradex.silver.draft import Draft
from tradex.silver.parts import Parts
from tradex.silver.projection import project
from tradex.silver.replay import Outcome


@contextmanager
def repairing(backend: Backend, definition: Definition) -> Iterator[Repair]:
    # What is written is named by no manifest for a moment, and vacuum must not take it.
    (mark := Mark(backend.store)).place()
    try:
        with backend.store.scratch(SCRATCH) as scratch:
            yield Repair(backend, definition, None, scratch, set(), set())
    finally:
        mark.remove()


def remake(repair: Repair, files: DatasetFiles, adjust: Callable[[Head], Head] = lambda head: head) -> list[str]:
    """Replay `files.runs` into versions, a head and a projection. Gives the versions that could not be made again."""
    layout, store, name, shown = files.layout, files.store, files.layout.name, files.projection.value
    remaker = _Remaker(repair, files, adjust)
    remaker.run()
    if (head := remaker.head) is None:
        raise StoreError(" ".join(repair.notes))
    made = [version.version_id for version in remaker.versions]
    if shown and made:
        is_behind = files.head.value and shown.version_id != files.head.value.version_id
        target = max((one for one in made if one <= shown.version_id), default=made[0]) if is_behind else made[-1]
        moment, fence = min(shown.last_projection_date, repair.backend.clock()), lambda: repair.fence(name)
        project(store, layout, replace(files.projection, value=None), head, moment, fence, version_id=target)
    others = [one for one in files.version_folders(f"{layout.root}versions/") if one not in made]
    dropped = [one for one in others if store.exists(layout.version_manifest(one))]
    # Their files are then named by nothing, and vacuum takes them.
    store.delete(map(layout.version_manifest, dropped))
    store.outdate_copies()
    with repair.backend.ledger.write() as db:
        upkeep.unsettle(db, name, forgets_runs=True)
    outcome = run_here(repair.backend, repair.definition, JobRequest(targets=()), [name], operation="rebuild")
    if error := outcome.exception():
        raise error
    return dropped


class _Remaker(HistoryRepair):
    def __init__(self, repair: Repair, files: DatasetFiles, adjust: Callable[[Head], Head]) -> None:
        super().__init__(repair, files)
        self.adjust = adjust
        self.head: Head | None = None

    def _is_sound(self, key: str, snapshot: str | None) -> bool:
        return False

    def _mend(self, change: Change) -> Version | None:
        if len(self.runs) < self.start:
            return None
        is_first = change.run is not None and change.run.sequence == self.start
        return super()._mend(replace(change, is_version=True) if is_first else change)

    def _build(self, definition: Definition, run: BronzeRun | None) -> tuple[Draft, Outcome]:
        try:
            return super()._build(definition, run)
        except DataError:
            if run is None:
                raise
            # It was accepted as it then was, though with fewer rows it may pass `max_loss`.
            self.runs[-1] = run.replace(accepted=True)
            return super()._build(definition, self.runs[-1])

    def _mend_head(self) -> None:
        files, name, newest = self.files, self.layout.name, self.versions[-1] if self.versions else None
        self.repair.put(last_run := files.copy_key(files.runs[-1]), files.runs[-1].to_bytes())
        if is_unversioned := self.replayed is None:
            self._save(self.repair.definition, *self._build(self.repair.definition, None), None)
        assert self.replayed
        parts = Parts(self.store, Snapshot.load(self.store, self.replayed.snapshot_key))
        head = self.adjust(files.head.value or self._head_from_runs(self.replayed)).replace(
            token=os.urandom(8).hex(),
            last_run=last_run,
            snapshot=self.replayed.snapshot_key,
            key_index=self.replayed.key_index,
            # Where no version has these rows, the job that follows takes the dataset for redefined, and makes one.
            definition=newest.definition if newest and not is_unversioned else "",
            version_id=newest and newest.version_id,
            bad_rows=self.bad_rows,
            held_rows=parts.snapshot.held_rows,
            notices=parts.snapshot.notices,
            checked="",
        )
        self.head = watermarks.measured(self.repair.definition.datasets[name], head, parts, None, head.committed_at)
        self.repair.commit(name, files.head, self.head)
