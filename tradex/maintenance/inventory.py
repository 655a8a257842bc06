"""Every file that the manifests of a dataset or a result name, read from the store itself and never from a cache."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar

from msgspec import Struct

from tradex.bronze import standins
from tradex.bronze.checkpoints import Checkpoint, CheckpointLayout
from tradex.bronze.runs import MANIFEST, SUCCESS, BronzeFile, BronzeRun, retracted_keys
from tradex.config.definition import Definition
from tradex.errors import MissingObjectError, StoreError
from tradex.parallel import io_map
from tradex.publish.datasets import Head, HistoryCut, Listing, Part, Projection, Snapshot, Version
from tradex.publish.layout import DatasetLayout, ResultKind, ResultLayout
from tradex.publish.pointers import Pointer, parse, pointer_at
from tradex.publish.results import Result
from tradex.store import patches
from tradex.store.base import Store
from tradex.store.records import Manifest, hash_bytes, is_intact

M = TypeVar("M", bound=Manifest)

VERSION_NAME = re.compile(r"v\d{8}_\d{6}_\d{6}")
_ADDRESSED = re.compile(r"/(?:snapshot|parts|run|records)-([0-9a-f]{32})\.json$")
_RESULT_KINDS: tuple[ResultKind, ...] = ("report", "metric")


class File(Struct, frozen=True):
    key: str
    # None for a manifest that no other vouches for.
    hash: str | None = None
    rows: int | None = None


def addressed(key: str) -> File:
    """A manifest, with the hash that its name carries if it does."""
    found = _ADDRESSED.search(key)
    return File(key, found[1] if found else None)


class Inventory(ABC):
    """`restore` is asked for each faulty manifest as it is met, so that the walk can go on behind it."""

    def __init__(self, store: Store, restore: Callable[[File], bool] = lambda file: False) -> None:
        self.store, self._restore = store, restore
        self.files: dict[str, File] = {}
        # Key -> "missing" or "damaged". It holds manifests alone until `check_hashes` is called.
        self.faults: dict[str, str] = {}
        self._names: dict[str, list[str]] = {}
        self._read: set[str] = set()
        self._text_of = patches.reader(store.get)
        # The manifests that others stand on, and that reading those has proved sound.
        self._bases: set[str] = set()

    def _fault(self, key: str) -> None:
        self.faults[key] = "damaged" if self.store.exists(standins.stored_as(self.store, key)) else "missing"

    def peek(self, kind: type[M], key: str, is_sound: Callable[[M], bool] = lambda manifest: True) -> M | None:
        if expected := addressed(key).hash:
            text = self.text(key)
            data = text.data if text and hash_bytes(text.data) == expected else None
        else:
            data = self.store.find(key)
        found = parse(kind, data, key)
        return found if found and is_sound(found) else None

    def text(self, key: str) -> patches.ManifestText | None:
        """Of a manifest that is named by its hash. None if it, or one that it stands on, cannot be read."""
        try:
            return self._text_of(key)
        except StoreError as error:
            if not (isinstance(error, MissingObjectError) or isinstance(error.__cause__, ValueError | RecursionError)):
                raise
            return None

    def _load(self, kind: type[M], key: str, is_sound: Callable[[M], bool] = lambda manifest: True) -> M | None:
        self.files[key] = addressed(key)
        self._read.add(key)
        found = self.peek(kind, key, is_sound)
        if found is None and self._restore(self.files[key]):
            self._text_of = patches.reader(self.store.get)
            found = self.peek(kind, key, is_sound)
        if found is None:
            self._fault(key)
        elif self.files[key].hash and (text := self.text(key)):
            # Only the text of a base is needed, and not the files that it names.
            self._bases.update(one.key for one in text.chain())
            self.files |= {one.key: addressed(one.key) for one in text.chain()}
        return found

    def _name(self, by: str, *files: File) -> None:
        self._names.setdefault(by, []).extend(self.files.setdefault(file.key, file).key for file in files)

    def _pointer(self, key: str, kind: type[M]) -> Pointer[M]:
        pointer = pointer_at(self.store, key, kind)
        if pointer.raw is not None and pointer.value is None:
            self.faults[key] = "damaged"
        return pointer

    def check_hashes(self, intact: set[File]) -> None:
        """`intact` holds those that need not be read again, and gains the rest."""
        read = self._read | self._bases
        unread = [file for file in self.files.values() if file.key not in read and file not in intact]
        for file, is_sound in zip(unread, io_map(self._is_intact, unread), strict=True):
            if is_sound or (self._restore(file) and self._is_intact(file)):
                intact.add(file)
            else:
                self._fault(file.key)

    def restore_faulty(self) -> None:
        """Ask `restore` again for each faulty file. What a restored manifest names is not walked."""
        for key in list(self.faults):
            if key in self.files and self._restore(self.files[key]):
                del self.faults[key]

    def _is_intact(self, file: File) -> bool:
        return (standins.is_intact if "/run_id=" in file.key else is_intact)(self.store, file.key, file.hash or "")

    def is_whole(self, key: str) -> bool:
        """Whether a file, and all that it names, is free of faults."""
        return not self.faults or (key not in self.faults and all(map(self.is_whole, self._names.get(key, ()))))

    @abstractmethod
    def add_versions(self, version: str | None, /) -> None:
        """A version and those before it."""

    def version_folders(self, prefix: str) -> list[str]:
        return [name for name in self.store.folders(prefix) if VERSION_NAME.fullmatch(name)]


class DatasetFiles(Inventory):
    def __init__(
        self, store: Store, layout: DatasetLayout, restore: Callable[[File], bool] = lambda file: False
    ) -> None:
        super().__init__(store, restore)
        self.layout = layout
        # The projection follows the head, so in this order it is never the newer of the two.
        self.projection = self._pointer(layout.projection, Projection)
        self.head = self._pointer(layout.head, Head)
        self.snapshot_rows: dict[str, int] = {}
        head, projection = self.head.value, self.projection.value
        self.checkpoint = self._pointer(CheckpointLayout(layout.name).head, Checkpoint)
        self.runs = self._bronze_runs(head)
        self.versions: dict[str, Version | None] = {}
        known = projection.projected_versions[::-1] if projection else ()
        for version_id in (head.version_id if head else self._last_marked(), *known):
            self.add_versions(version_id)
        for pointer, key in ((head, layout.head), (projection, layout.projection)):
            if pointer and pointer.snapshot:
                self._add_snapshot(key, pointer.snapshot)
                self._add_derived(key, pointer.snapshot)
        self._name(layout.head, *(File(segment.key, segment.hash) for segment in (head.key_index if head else ())))
        if self.has_foreign_checkpoint:
            self.faults[self.checkpoint.key] = "damaged"
        elif checkpoint := self.checkpoint.value:
            self._add_checkpoint(checkpoint)
        if self.head.raw is None and (self.runs or self.versions):
            # A first run may have committed since the head was looked for.
            self.faults |= {} if store.exists(layout.head) else {layout.head: "missing"}

    @cached_property
    def has_foreign_checkpoint(self) -> bool:
        """Whether the checkpoint is of a run that was undone, as by an older backup that was copied over the store."""
        checkpoint, times = self.checkpoint.value, {run.sequence: run.created_at for run in self.runs}
        is_complete = self.runs and len(times) == self.runs[-1].sequence
        return bool(checkpoint and is_complete and times.get(checkpoint.sequence) != checkpoint.created_at)

    def _add_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._add_snapshot(key := self.checkpoint.key, checkpoint.snapshot)
        self._add_derived(key, checkpoint.snapshot)
        self._name(key, *(File(segment.key, segment.hash) for segment in checkpoint.key_index))
        self._name(key, *([File(*checkpoint.quarantine)] if checkpoint.quarantine else []))

    def kept_files(self, run: BronzeRun) -> list[BronzeFile]:
        """Those that have not expired."""
        checkpoint = self.checkpoint.value
        return [file for file in run.files if not (checkpoint and checkpoint.has_expired(run, file))]

    def _last_marked(self) -> str | None:
        text = (self.store.find(self.layout.current_version) or b"").decode(errors="replace")
        return text if VERSION_NAME.fullmatch(text) else None

    @cached_property
    def copies(self) -> dict[str, BronzeRun]:
        """The copies of Bronze manifests that commits left in merged/, by the key of the original."""
        keys = [entry.key for entry in self.store.entries(self.layout.merged) if "/run-" in entry.key]
        found = filter(None, io_map(lambda key: self.peek(BronzeRun, key), keys))
        return {run.manifest_key: run for run in sorted(found, key=lambda run: run.created_at)}

    def copy_key(self, run: BronzeRun) -> str:
        return f"{self.layout.merged}run-{hash_bytes(run.to_bytes())}.json"

    def _bronze_runs(self, head: Head | None) -> list[BronzeRun]:
        """The successful runs, oldest first."""
        runs: dict[str, BronzeRun] = {}
        newest = self._load(BronzeRun, head.last_run) if head and head.last_run else None
        if newest:
            runs[newest.manifest_key] = newest
        pending = [newest.previous] if newest else self._marked()
        seen = set(runs)
        while pending:
            if (key := pending.pop()) is None or key in seen:
                continue
            seen.add(key)
            if run := self._load_run(key):
                runs[key] = run
                pending.append(run.previous)
            else:
                pending += self._marked()
        if len({run.sequence for run in runs.values()}) < len(runs):
            runs = _line_to(newest or max(runs.values(), key=lambda run: run.created_at), runs)
        for run in runs.values():
            self._name(run.manifest_key, *(File(file.key, file.hash) for file in self.kept_files(run)))
            self._name(run.manifest_key, *([addressed(run.record_index)] if run.record_index else []))
        return sorted(runs.values(), key=lambda run: run.sequence)

    def _load_run(self, key: str) -> BronzeRun | None:
        def agrees(run: BronzeRun) -> bool:
            has_twin = self.store.exists(self.copy_key(run))
            return run.manifest_key == key and (has_twin or self.copies.get(key, run) == run)

        return self._load(BronzeRun, key, agrees) or self.copies.get(key)

    def _marked(self) -> list[str | None]:
        marks = (key for key in self.bronze_keys() if key.split("/")[5:] in ([SUCCESS], [MANIFEST]))
        return [f"{key.rpartition('/')[0]}/{MANIFEST}" for key in marks]

    def stray_runs(self) -> list[BronzeRun]:
        """Those in Bronze that do not lead to the head, as when the two are from backups of different times."""
        known = {run.manifest_key for run in self.runs}
        others = (self.peek(BronzeRun, key) for key in set(self._marked()) - known if key and known)
        return sorted(filter(None, others), key=lambda run: run.created_at)

    def bronze_keys(self) -> Iterator[str]:
        for prefix in bronze_prefixes(self.store, self.layout.name):
            yield from (entry.key for entry in self.store.entries(prefix))

    def unerased_paths(self) -> list[str]:
        """The files whose whole copy lies beside what an erasure left of it. A replay would read the whole one."""
        keys = set(self.bronze_keys())
        named = (file for run in self.runs for file in self.kept_files(run) if not file.key.endswith(standins.ERASED))
        return sorted({file.path for file in named if {file.key, standins.erased_key(file.key)} <= keys})

    def add_versions(self, version_id: str | None) -> None:
        while version_id and version_id not in self.versions:
            key = self.layout.version_manifest(version_id)
            version = self.versions[version_id] = self._load(Version, key, self._agrees_with(version_id))
            if version is None:
                return
            self._add_snapshot(key, version.snapshot)
            self._name(key, *(File(*named) for named in version.file_hashes.items()))
            version_id = version.parent

    def _agrees_with(self, version_id: str) -> Callable[[Version], bool]:
        def agrees(version: Version) -> bool:
            is_in_place = version.version_id == version_id and (version.parent or "") < version_id
            return is_in_place and set(version.parquet_files) <= set(version.file_hashes)

        return agrees

    def _add_snapshot(self, by: str, key: str) -> None:
        self._name(by, addressed(key))
        if key in self._read or not (snapshot := self._load(Snapshot, key)):
            return
        self.snapshot_rows[key] = snapshot.rows
        for partition in (*snapshot.partitions, *snapshot.logged):
            self._add_parts(key, snapshot, partition.parts)
            if partition.listing:
                self._name(key, addressed(partition.listing))
                if partition.listing not in self._read and (listing := self._load(Listing, partition.listing)):
                    self._add_parts(partition.listing, snapshot, listing.parts)

    def _add_parts(self, by: str, snapshot: Snapshot, parts: Sequence[Part]) -> None:
        if snapshot.kind == "series":
            parts = [kept for part in parts if not snapshot.derives(part) and (kept := self._uncut(by, part))]
        self._name(by, *(File(part.key, part.hash, part.rows) for part in parts))

    def _uncut(self, by: str, part: Part) -> Part | None:
        """The part, or the later history that it is read from."""
        if not self._cuts or (key := HistoryCut.key_for(part)) not in self._cuts:
            return part
        self._name(by, File(key))
        return self._uncut(by, cut.history) if (cut := self._load(HistoryCut, key)) else None

    @cached_property
    def _cuts(self) -> set[str]:
        return {entry.key for entry in self.store.entries(self.layout.merged) if "/cut-" in entry.key}

    def _add_derived(self, pointer: str, key: str) -> None:
        if (snapshot := self.peek(Snapshot, key)) and snapshot.kind == "series":
            parts = filter(snapshot.derives, self.parts_in(snapshot))
            self._name(pointer, *(File(part.key, part.hash, part.rows) for part in parts))

    def parts_in(self, snapshot: Snapshot) -> Iterator[Part]:
        """Those of its partitions, but for any whose listing is faulty."""
        for partition in snapshot.partitions:
            listing = self.peek(Listing, partition.listing) if partition.listing else None
            yield from listing.parts if listing else partition.parts

    @property
    def retracted(self) -> set[str]:
        return retracted_keys(self.runs)

    def lost_files(self) -> list[str]:
        """Bronze's faulty files, but for those that were given up: retracted, and replaced by an empty one."""
        faulty, retracted = [f.key for run in self.runs for f in run.files if f.key in self.faults], self.retracted
        return [key for key in faulty if not (key in retracted and is_intact(self.store, key, hash_bytes(b"")))]


class ResultFiles(Inventory):
    def __init__(
        self, store: Store, layout: ResultLayout, restore: Callable[[File], bool] = lambda file: False
    ) -> None:
        super().__init__(store, restore)
        self.layout = layout
        self.current = self._pointer(layout.current, Result)
        self.versions: dict[str, Result | None] = {}
        if result := self.current.value:
            self._add_outputs(layout.current, result)
            self.add_versions(result.version_ts)
            self.add_versions(result.previous)

    def add_versions(self, version: str | None) -> None:
        while version and version not in self.versions:
            key = self.layout.manifest(version)
            result = self.versions[version] = self._load(Result, key, self._lies_at(key))
            if result:
                self._add_outputs(key, result)
                version = result.previous
            else:
                version = max((name for name in self.version_folders(self.layout.root) if name < version), default=None)

    @staticmethod
    def _lies_at(key: str) -> Callable[[Result], bool]:
        return lambda result: result.manifest_key == key and (result.previous or "") < result.version_ts

    def _add_outputs(self, by: str, result: Result) -> None:
        self._name(by, *(File(f.key, f.hash, f.rows) for f in (*result.files, result.series_file) if f and f.key))


def _line_to(last: BronzeRun, runs: dict[str, BronzeRun]) -> dict[str, BronzeRun]:
    """The runs that led to one, or all if that line is broken. The others were undone by an older backup."""
    line = [last]
    while line[-1].previous in runs and len(line) < len(runs):
        line.append(runs[line[-1].previous])
    return runs if line[-1].previous else {run.manifest_key: run for run in line}


def bronze_prefixes(store: Store, name: str) -> list[str]:
    return [f"bronze/{system}/dataset={name}/" for system in store.folders("bronze/")]


def dataset_layouts(store: Store, definition: Definition) -> list[DatasetLayout]:
    """Those of the project file, then those that have left it. Another system's datasets have no head."""
    layouts = [DatasetLayout.of(name, dataset) for name, dataset in definition.datasets.items()]
    stored = [DatasetLayout(name) for name in store.folders("datasets/")]
    stored += [DatasetLayout(name, external=True) for name in store.folders("external/")]
    return layouts + [old for old in stored if old.name not in definition.datasets and store.exists(old.head)]


def result_layouts(store: Store, definition: Definition) -> list[ResultLayout]:
    layouts = [ResultLayout("report", name) for name in definition.reports]
    layouts += [ResultLayout("metric", name) for name in definition.metrics]
    stored = [ResultLayout(kind, name) for kind in _RESULT_KINDS for name in store.folders(f"{kind}s/")]
    return layouts + [old for old in stored if old not in layouts and pointer_at(store, old.current, Result).value]
