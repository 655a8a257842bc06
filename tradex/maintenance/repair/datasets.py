"""Repairing a dataset: Bronze from copies, then its versions and head by replay, then its projection."""

from msgspec.structs import replace

from tradex.bronze.patching import remade
from tradex.bronze.runs import SUCCESS
from tradex.clock import version_name
from tradex.maintenance import versions
from tradex.maintenance.inventory import DatasetFiles, result_layouts
from tradex.maintenance.repair.context import Repair
from tradex.maintenance.repair.history import HistoryRepair
from tradex.models import audit
from tradex.publish.datasets import Snapshot
from tradex.publish.layout import DatasetLayout
from tradex.publish.pointers import pointer_at
from tradex.publish.results import Pin, Result
from tradex.silver.parts import Parts
from tradex.silver.projection import project
from tradex.silver.series import current
from tradex.silver.spec import silver_fingerprint
from tradex.silver.tree import tree_files


class DatasetRepair:
    def __init__(self, repair: Repair, name: str, *, gives_up: bool) -> None:
        self.repair, self.store, self.name = repair, repair.backend.store, name
        self.dataset, self.gives_up = repair.definition.datasets[name], gives_up
        self.layout = DatasetLayout.of(name, self.dataset)
        # Bronze keys that were given up, and are still to be retracted.
        self.to_retract: list[str] = []

    def run(self) -> bool:
        """Whether the dataset is now fit to be read and written."""
        self._restore_from_copies(self._files())
        files = self._files()
        if files.has_foreign_checkpoint:
            return False
        lost = files.lost_files()
        if lost and self.gives_up:
            self._give_up(files, lost)
        elif lost:
            # A replay of altered bytes would publish wrong rows under good hashes.
            head = files.head.value
            is_current = head is not None and head.definition == silver_fingerprint(self.repair.definition, self.name)
            return is_current and files.is_whole(self.layout.head) and self._project(files)
        if self._needs_replay(files):
            files = self._replay(files)
        if files.head.value is None:
            return not files.faults
        return files.is_whole(self.layout.head) and self._project(files)

    def _files(self) -> DatasetFiles:
        files = DatasetFiles(self.store, self.layout, self.repair.restore)
        files.check_hashes(self.repair.intact)
        return files

    def _restore_from_copies(self, files: DatasetFiles) -> None:
        """Bronze's manifests and marks, its files from the originals, and parts from the plain tree."""
        repair, head = self.repair, files.head.value
        for run in files.runs:
            if run.manifest_key in files.faults or run.manifest_key in repair.suspects:
                repair.put(run.manifest_key, run.to_bytes())
            if not self.store.exists(run.prefix + SUCCESS) and self.store.exists(run.manifest_key):
                repair.put(run.prefix + SUCCESS, b"")
            if head and head.last_run in files.faults and head.last_run == files.copy_key(run):
                repair.put(head.last_run, run.to_bytes())
            if folder := repair.folder:
                for file in (file for file in run.files if file.signature and file.key in files.faults):
                    repair.add_copies([folder / file.path, *remade(file, folder / file.path, repair.new_path())])
        projection = files.projection.value
        for pointer in (head, projection, files.checkpoint.value):
            if pointer and pointer.snapshot and files.faults and files.is_whole(pointer.snapshot):
                parts = Parts(self.store, Snapshot.load(self.store, pointer.snapshot))
                for part in filter(parts.snapshot.derives, parts.files()):
                    if part.key in files.faults and current.restore(parts, part):
                        repair.restored.append(part.key)
        if projection and files.faults and (snapshot := files.peek(Snapshot, projection.snapshot)):
            for partition in snapshot.partitions:
                listed = {} if partition.listing in files.faults else tree_files(self.store, self.layout, partition)
                for key in (key for key, part in listed.items() if part.key in files.faults):
                    repair.add_stored_copy(key)

    def _give_up(self, files: DatasetFiles, lost: list[str]) -> None:
        """Put an empty file in the place of each, which tells verify and every replay that it was given up."""
        lost = list(lost)
        for file in (file for run in files.runs for file in run.files):
            lost += [file.key] if file.whole and file.whole.base in lost and file.key not in lost else []
        for key in lost:
            self.store.put(key, b"")
        self.to_retract = [key for key in lost if key not in files.retracted]
        paths = sorted({file.path for run in files.runs for file in run.files if file.key in lost})
        self.repair.lost.append(f"{self.name}: goes on without the lost {', '.join(paths)}.")

    def _needs_replay(self, files: DatasetFiles) -> bool:
        head, sources = files.head.value, {file.key for run in files.runs for file in run.files}
        doubted = self.repair.doubted & {head and head.snapshot, *map(self.layout.version_manifest, files.versions)}
        is_complete = [run.sequence for run in files.runs] == list(range(1, len(files.runs) + 1))
        faulty = files.faults.keys() - sources - {self.layout.projection}
        return bool(files.runs) and is_complete and bool(faulty or doubted)

    def _replay(self, files: DatasetFiles) -> DatasetFiles:
        had_head = files.head.value is not None
        (history := HistoryRepair(self.repair, files)).run()
        if history.has_replayed_release:
            self.repair.notes.append(
                f"{self.name}: what was loaded before the upgrade was read again by today's rules. Its rows change "
                "where the first release was wrong: see docs/how-to/upgrading.md."
            )
        if self._cut_expired(files := self._files()):
            files = self._files()
        if altered := [name for name in files.versions if self.layout.version_manifest(name) in self.repair.altered]:
            self.repair.lost.append(
                f"{self.name}: the rows of {', '.join(sorted(altered))} cannot be had as they were, "
                "so a replay of the same runs takes their place."
            )
        if not had_head:
            self._restore_watermark(files)
        return self._files()

    def _cut_expired(self, files: DatasetFiles) -> bool:
        """Give up the broken versions from before the checkpoint, and those before them. True if there are any."""
        checkpoint, shown = files.checkpoint.value, files.projection.value
        start = version_name(checkpoint.created_at) if checkpoint else ""
        broken = [
            one for one in files.versions if one < start and not files.is_whole(self.layout.version_manifest(one))
        ]
        first = min((one for one in files.versions if broken and one > max(broken)), default=None)
        if first is None or (shown and shown.version_id < first):
            return False
        versions.cut_dataset(files, first)
        self.repair.lost.append(
            f"{self.name}: {max(broken)} cannot be made again, and left its history with all before it."
        )
        return True

    def _restore_watermark(self, files: DatasetFiles) -> None:
        """Take up a watermark that followed the clock: it is in no Bronze run, but readers have seen it."""
        if (head := files.head.value) is None:
            return
        projection = files.projection.value
        marks = [projection.watermark] if projection and projection.version_id == head.version_id else []
        marks += [pin.watermark for pin in self._pins() if self.dataset.idle_timeout and pin.version == head.version_id]
        highest = max((mark for mark in (head.watermark, *marks) if mark is not None), default=None)
        if highest != head.watermark:
            self.repair.commit(self.name, files.head, head.replace(watermark=highest))

    def _pins(self) -> list[Pin]:
        layouts = result_layouts(self.store, self.repair.definition)
        results = (pointer_at(self.store, layout.current, Result).value for layout in layouts)
        return [pin for result in results if result for pin in result.inputs if pin.name == self.name]

    def _project(self, files: DatasetFiles) -> bool:
        layout, head, old, spec = self.layout, files.head.value, files.projection.value, self.dataset.projection
        is_whole = old is not None and files.is_whole(layout.projection)
        if head is None or (is_whole and layout.projection not in self.repair.suspects):
            return True
        if any(not files.is_whole(layout.version_manifest(name)) for name in files.versions):
            return is_whole
        target = head.version_id if spec.enabled and spec.auto_project else self._last_projected(files)
        if target:
            pointer, now = replace(files.projection, value=None), head.committed_at
            project(self.store, layout, pointer, head, now, lambda: self.repair.fence(self.name), version_id=target)
            self.repair.restored.append(layout.projection)
        elif head.version_id:
            self.repair.fence(self.name)
            self.store.delete([layout.projection])
            self.store.clear(layout.tree)
            self.repair.notes.append(
                f"{self.name}: no version is known to be projected. Run `tradex project {self.name}`."
            )
        return True

    def _last_projected(self, files: DatasetFiles) -> str | None:
        """The newest version that readers are known to have seen, for a dataset that its owner projects by hand."""
        with self.repair.backend.ledger.read() as db:
            noted = audit.projected_version(db, self.name)
        old = files.projection.value
        seen = [old and old.version_id, noted, *(pin.version for pin in self._pins())]
        return max((name for name in seen if name and name in files.versions), default=None)
