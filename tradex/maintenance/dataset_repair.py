"""Repairing a dataset's files: first with the very same bytes, and failing that with the same data."""

import os

from msgspec.structs import replace
from sqlalchemy import func, select

from tradex.bronze.runs import SUCCESS, BronzeRun
from tradex.config.definition import Definition
from tradex.jobs.request import load_definition
from tradex.maintenance.inventory import DatasetFiles, File, pointer_at
from tradex.maintenance.reenactment import Event, Reenactment, events_of
from tradex.maintenance.workshop import Workshop
from tradex.models.job_tables import jobs, runs
from tradex.models.state_tables import silver_partitions
from tradex.publish.datasets import Head, Snapshot
from tradex.publish.layout import DatasetLayout, ResultLayout
from tradex.publish.results import Pin, Result
from tradex.silver.projection import project, tree_files
from tradex.silver.spec import silver_fingerprint


class DatasetRepair:
    def __init__(self, shop: Workshop, name: str, *, gives_up: bool) -> None:
        self.shop, self.store, self.donors, self.name = shop, shop.backend.store, shop.donors, name
        self.dataset, self.gives_up = shop.definition.datasets[name], gives_up
        self.layout = DatasetLayout.of(name, self.dataset)
        self.replayed: Reenactment | None = None
        # Bronze keys that were given up, and are still to be retracted.
        self.to_retract: list[str] = []

    def run(self) -> bool:
        """Whether the dataset is now fit to be read and written."""
        self._restore_from_copies(self._look())
        files = self._look()
        lost = files.lost_files()
        if lost and self.gives_up:
            self._give_up(files, lost)
        elif lost:
            # A replay of altered bytes would publish wrong rows under good hashes.
            head = files.head.value
            is_current = head is not None and head.definition == silver_fingerprint(self.shop.definition, self.name)
            return is_current and files.is_whole(self.layout.head) and self._project(files)
        if self._needs_replay(files):
            files = self._replay(files)
        if files.head.value is None:
            return not files.faults
        return files.is_whole(self.layout.head) and self._project(files)

    def _look(self) -> DatasetFiles:
        files = DatasetFiles(self.store, self.layout, self._restore)
        files.check_hashes(self.shop.intact)
        return files

    def _restore(self, file: File) -> bool:
        versions = self.replayed.versions.values() if self.replayed and not file.hash else ()
        for version in versions:
            if file.key == self.layout.version_manifest(version.version_id):
                self.donors.put(file.key, version.to_bytes())
                return True
        return self.donors.restore(file)

    def _restore_from_copies(self, files: DatasetFiles) -> None:
        """Bronze's manifests and marks, its files from the originals, and parts from the plain tree."""
        head = files.head.value
        for run in files.runs:
            if run.manifest_key in files.faults or run.manifest_key in self.shop.suspects:
                self.donors.put(run.manifest_key, run.to_bytes())
            if not self.store.exists(run.prefix + SUCCESS) and self.store.exists(run.manifest_key):
                self.donors.put(run.prefix + SUCCESS, b"")
            if head and head.last_run in files.faults and head.last_run == files.copy_key(run):
                self.donors.put(head.last_run, run.to_bytes())
            if folder := self.shop.folder:
                self.donors.offer(folder / f.path for f in run.files if f.signature and f.key in files.faults)
        projection = files.projection.value
        if projection and files.faults and (snapshot := files.peek(Snapshot, projection.snapshot)):
            for partition in snapshot.partitions:
                listed = {} if partition.listing in files.faults else tree_files(self.store, self.layout, partition)
                for key in (key for key, part in listed.items() if part.key in files.faults):
                    self.donors.offer_stored(key)

    def _give_up(self, files: DatasetFiles, lost: list[str]) -> None:
        """An empty file stands in the place of each, and tells verify and every replay that it was given up."""
        for key in lost:
            self.store.put(key, b"")
        self.to_retract = [key for key in lost if key not in files.retracted]
        paths = sorted({file.path for run in files.runs for file in run.files if file.key in lost})
        self.shop.notes.append(f"{self.name}: goes on without the lost {', '.join(paths)}.")

    def _needs_replay(self, files: DatasetFiles) -> bool:
        head, sources = files.head.value, {file.key for run in files.runs for file in run.files}
        doubted = self.shop.suspects & {head and head.snapshot, *map(self.layout.version_manifest, files.versions)}
        is_complete = [run.sequence for run in files.runs] == list(range(1, len(files.runs) + 1))
        faulty = files.faults.keys() - sources - {self.layout.projection}
        return bool(files.runs) and is_complete and bool(faulty or doubted - set(self.donors.restored))

    def _replay(self, files: DatasetFiles) -> DatasetFiles:
        readable = [_without(run, set(files.faults)) for run in files.runs]
        replayed = self.replayed = Reenactment(self.shop.backend, files, self.donors.new_folder())
        replayed.play(events_of(files, readable), self._definition_of)
        # The head may name files that were joined after the last version.
        replayed.compacted(replayed.head)
        self.donors.offer(replayed.paths())
        if replayed.error:
            self.shop.notes.append(f"{self.name}: its runs cannot be replayed. {replayed.error}")
        files = self._look()
        if replayed.head and (head := self._new_head(files, replayed.head)):
            files.head.swap(head)
            self.donors.restored.append(self.layout.head)
            files = self._look()
        # Each new manifest may name a parent that the walk has not met yet.
        remade: list[str] = []
        while unsound := [name for name in files.versions if name not in remade and self._is_unsound(files, name)]:
            remade += unsound
            for name in unsound:
                self.donors.put(self.layout.version_manifest(name), replayed.versions[name].to_bytes())
            files = self._look()
        if remade:
            self.shop.notes.append(
                f"{self.name}: {', '.join(sorted(remade))} could not be put back byte for byte, "
                "and now hold what a replay of their runs gives."
            )
        return files

    def _is_unsound(self, files: DatasetFiles, name: str) -> bool:
        key, again = self.layout.version_manifest(name), self.replayed and self.replayed.versions.get(name)
        return bool(again) and again != files.versions[name] and (not files.is_whole(key) or key in self.shop.suspects)

    def _definition_of(self, event: Event) -> Definition:
        ledger = self.shop.backend.ledger
        with ledger.read() as db:
            digest = db.scalar(select(jobs.c.definition_hash).join_from(runs, jobs).where(runs.c.id == event.run_id))
        if digest:
            return load_definition(ledger, digest)
        stated = event.version and event.version.definition
        known = (one for one in self.shop.definitions if self.name in one.datasets)
        return next((one for one in known if silver_fingerprint(one, self.name) == stated), self.shop.definition)

    def _new_head(self, files: DatasetFiles, replayed: Head) -> Head | None:
        """None if the stored one will do."""
        old, last = files.head.value, files.runs[-1]
        is_doubted = old is not None and old.snapshot in self.shop.suspects - set(self.donors.restored)
        if old and files.is_whole(self.layout.head) and old.last_run not in files.faults and not is_doubted:
            return None
        self.store.put(copy := files.copy_key(last), last.to_bytes())
        self.store.sync([copy])
        head = replayed.replace(token=os.urandom(8).hex(), last_run=copy)
        if old:
            kept = ("cursor_type", "cursor", "validators", "watermark", "committed_at", "last_new_at", "events")
            return head.replace(**{name: getattr(old, name) for name in kept})
        # A watermark that followed the clock is in no Bronze run, but readers have seen it.
        projection = files.projection.value
        marks = [projection.watermark] if projection and projection.version_id == head.version_id else []
        marks += [pin.watermark for pin in self._pins() if self.dataset.idle_timeout and pin.version == head.version_id]
        return head.replace(watermark=max((m for m in (head.watermark, *marks) if m is not None), default=None))

    def _pins(self) -> list[Pin]:
        definition = self.shop.definition
        layouts = [ResultLayout("report", name) for name in definition.reports]
        layouts += [ResultLayout("metric", name) for name in definition.metrics]
        results = (pointer_at(self.store, layout.current, Result).value for layout in layouts)
        return [pin for result in results if result for pin in result.inputs if pin.name == self.name]

    def _project(self, files: DatasetFiles) -> bool:
        layout, head, old, spec = self.layout, files.head.value, files.projection.value, self.dataset.projection
        if head is None or (old and files.is_whole(layout.projection) and layout.projection not in self.shop.suspects):
            return True
        if any(not files.is_whole(layout.version_manifest(name)) for name in files.versions):
            return old is not None and files.is_whole(layout.projection)
        target = head.version_id if spec.enabled and spec.auto_project else self._last_projected(files)
        if target:
            pointer = replace(files.projection, value=None)
            project(self.store, layout, pointer, head, head.committed_at, lambda: None, version_id=target)
            self.donors.restored.append(layout.projection)
        elif head.version_id:
            self.store.delete([layout.projection])
            self.store.clear(layout.tree)
            self.shop.notes.append(
                f"{self.name}: no version is known to be projected. Run `tradex project {self.name}`."
            )
        return True

    def _last_projected(self, files: DatasetFiles) -> str | None:
        """Where projecting is its owner's decision, no later version may be shown than one that was."""
        with self.shop.backend.ledger.read() as db:
            newest = select(func.max(silver_partitions.c.version_id))
            noted = db.scalar(newest.where(silver_partitions.c.dataset_key == self.name))
        old = files.projection.value
        seen = [old and old.version_id, noted, *(pin.version for pin in self._pins())]
        return max((name for name in seen if name and name in files.versions), default=None)


def _without(run: BronzeRun, lost: set[str]) -> BronzeRun:
    def unless_lost(key: str | None) -> str | None:
        return None if key in lost else key

    kept = (file for file in run.files if file.key not in lost)
    return run.replace(
        files=tuple(f.replace(finishes=unless_lost(f.finishes), rewrites=unless_lost(f.rewrites)) for f in kept)
    )
