"""Repairing a report or a metric, by computing each broken version again from the inputs that it names."""

from contextlib import suppress

from tradex.columnar import parquet
from tradex.config.definition import Definition
from tradex.errors import ConfigError, DataError, StoreError
from tradex.gold.cache import Cache
from tradex.gold.due import BACKFILL, FIRST
from tradex.gold.graph import Graph
from tradex.gold.inputs import Inputs
from tradex.gold.producer import result_fingerprint
from tradex.gold.published import Published
from tradex.gold.rows import Destination
from tradex.maintenance.inventory import DatasetFiles, ResultFiles
from tradex.maintenance.repair.context import Repair
from tradex.models import audit, runs, upkeep
from tradex.publish.layout import DatasetLayout, ResultLayout
from tradex.publish.results import OutputFile, Pin, Result
from tradex.store.records import fingerprint


class ResultRepair:
    def __init__(self, repair: Repair, layout: ResultLayout) -> None:
        self.repair, self.store, self.layout, self.name = repair, repair.backend.store, layout, layout.name
        self._inputs: dict[str, DatasetFiles | ResultFiles] = {}

    def mend_pointer(self) -> None:
        """Point a lost or damaged pointer at the version that the ledger names, or else at the newest."""
        files = ResultFiles(self.store, self.layout)
        if files.current.value:
            return
        with self.repair.backend.ledger.read() as db:
            noted = audit.result_listing(db, self.name).version
        stored = files.version_folders(self.layout.root)
        is_trusted = noted in stored and not self._is_unknown(files, max(stored))
        files.add_versions(noted if is_trusted else max(stored, default=None))
        newest = next(filter(None, files.versions.values()), None)
        gone = [name for name in files.versions if not newest or name > newest.version_ts]
        if noted and noted not in stored and self.layout.current in self.repair.suspects:
            gone.append(noted if newest else f"{noted} and any earlier version")
        self._report_lost(gone)
        if newest:
            self.repair.commit(self.name, files.current, newest.replace(basis=""))
        elif files.current.raw is not None:
            self.repair.fence(self.name)
            self.store.delete([self.layout.current])

    def _is_unknown(self, files: ResultFiles, version: str) -> bool:
        """Whether a run made it that the ledger never heard of, as one from an old backup has not."""
        result = files.peek(Result, self.layout.manifest(version))
        with self.repair.backend.ledger.read() as db:
            return result is not None and runs.status(db, result.run_id) is None

    def run(self) -> None:
        repair, files = self.repair, self._files()
        current = files.current.value
        if current and current.manifest_key in files.faults:
            repair.put(current.manifest_key, current.to_bytes())
            files = self._files()
        faulty = {files.files[key].hash for key in files.faults if key in files.files}
        for twin in (file for file in files.files.values() if file.hash in faulty and file in repair.intact):
            repair.add_stored_copy(twin.key)
        files.restore_faulty()
        newest, lost = None, []
        for name, version in sorted(files.versions.items()):
            if whole := version and self._made_whole(files, version, newest):
                newest = whole.replace(previous=newest and newest.version_ts)
                if newest != version:
                    repair.put(newest.manifest_key, newest.to_bytes())
            else:
                lost.append(name)
        self._report_lost(lost)
        self._point_at(files, newest)
        # Others read a version's folder whole, so a damaged file must not lie beside its replacement.
        named = ResultFiles(self.store, self.layout).files
        self.store.delete([key for key in files.faults if key.endswith(".parquet") and key not in named])

    def _files(self) -> ResultFiles:
        files = ResultFiles(self.store, self.layout, self.repair.restore)
        files.check_hashes(self.repair.intact)
        return files

    def _report_lost(self, versions: list[str]) -> None:
        if versions:
            self.repair.lost.append(f"{self.name}: {', '.join(versions)} cannot be made again, and left its history.")

    def _made_whole(self, files: ResultFiles, version: Result, previous: Result | None) -> Result | None:
        """None if the version's rows cannot be had any more."""
        with suppress(ConfigError, DataError, StoreError):
            return version if files.is_whole(version.manifest_key) else self._recompute(files, version, previous)
        return None

    def _recompute(self, files: ResultFiles, version: Result, previous: Result | None) -> Result:
        """The version with a new file in the place of each that is faulty."""
        known = (one for one in self.repair.definitions if one.kind_of(self.name) == self.layout.kind)
        definition = next((one for one in known if result_fingerprint(one, self.name) == version.definition), None)
        if definition is None:
            raise ConfigError(f"The definition of {version.manifest_key} is not known any more.")
        graph = Graph(Published(self.store, definition))
        if set(graph.needs(self.name).inputs) != {pin.name for pin in version.inputs}:
            raise ConfigError(f"{self.name} reads other inputs than it did.")
        pins = [self._checked(definition, pin) for pin in version.inputs]
        inputs = Inputs.pinned(self.store, definition, pins, Cache(self.store, reads=False, writes=False))
        # Frozen values come from the version before, and no manifest says which of them a backfill released.
        follows = version.trigger != BACKFILL and version.previous == (previous and previous.version_ts)
        # A later version that names none before it has lost that one to `keep`.
        follows &= previous is not None or version.trigger == FIRST
        rows = graph.rows(self.name, inputs)
        is_repeatable = follows or not rows.keeps_old_values
        (folder := self.repair.new_path()).mkdir()
        frozen = previous if follows and rows.keeps_old_values else None
        is_whole = version.work is None or (version.kind == "metric" and len(version.files) == 1)
        output = rows.write(Destination(folder, frozen, is_whole=is_whole))
        self.repair.add_copies(folder.iterdir())
        files.restore_faulty()
        is_repeatable &= output.schema.equals(parquet.schema_from_text(version.arrow_schema))
        made = {file.partition: file for file in output.files}

        def mended(old: OutputFile, new: OutputFile | None, stem: str) -> OutputFile:
            if old.key not in files.faults:
                return old
            if not (is_repeatable and new and new.key and new.rows == old.rows):
                raise DataError(f"The inputs of {version.manifest_key} no longer give its rows.")
            self.store.put_file(key := f"{stem}-{new.hash[:12]}.parquet", folder / new.key)
            self.repair.keep([key])
            return old.replace(key=key, hash=new.hash)

        prefix, series = self.layout.data(version.version_ts), version.series_file
        parts = [mended(old, made.get(old.partition), f"{prefix}part-{n:05}") for n, old in enumerate(version.files)]
        series = series and mended(series, output.series_file, f"{self.layout.root}{version.version_ts}/series")
        return version.replace(
            files=tuple(parts),
            series_file=series,
            outputs=version.outputs.replace(files=tuple(file.key for file in parts if file.key)),
            digest=fingerprint(version.arrow_schema, [file.hash for file in (*parts, series) if file and file.key]),
        )

    def _checked(self, definition: Definition, pin: Pin) -> Pin:
        """The pin, as its input's version is stored now. Raises unless that is whole and has the rows that it had."""
        if pin.name not in self._inputs:
            self._inputs[pin.name] = (
                DatasetFiles(self.store, DatasetLayout.of(pin.name, definition.datasets[pin.name]))
                if pin.kind == "dataset"
                else ResultFiles(self.store, ResultLayout(pin.kind, pin.name))
            )
            self._inputs[pin.name].check_hashes(self.repair.intact)
        files, key = self._inputs[pin.name], pin.manifest
        if isinstance(files, DatasetFiles) and (version := files.versions.get(pin.version)):
            key, pin = files.layout.version_manifest(pin.version), pin.replace(manifest=version.snapshot)
        if not files.versions.get(pin.version) or not files.is_whole(key) or key in self.repair.altered:
            raise StoreError(f"{pin.version} of {pin.name} cannot be had.")
        return pin

    def _point_at(self, files: ResultFiles, newest: Result | None) -> None:
        layout, old = self.layout, files.current.value
        if newest is None:
            self.repair.fence(self.name)
            self.store.delete([layout.current])
            with self.repair.backend.ledger.write() as db:
                upkeep.forget_result(db, self.name)
            return
        is_sound = files.is_whole(layout.current) and layout.current not in self.repair.suspects
        if old and is_sound and old.version_ts == newest.version_ts:
            current = old.replace(previous=newest.previous)
        else:
            # With no basis it is due, so the job that follows checks it against today's inputs.
            current = newest.replace(basis="")
        if current != old:
            self.repair.commit(self.name, files.current, current)
