"""Repairing a report or a metric, by computing each broken version again from the inputs that it names."""

from contextlib import suppress
from pathlib import Path

from tradex.columnar import parquet
from tradex.config.definition import Definition
from tradex.errors import ConfigError, DataError, StoreError
from tradex.gold.cache import Cache
from tradex.gold.graph import Graph
from tradex.gold.inputs import Inputs
from tradex.gold.producer import result_fingerprint
from tradex.gold.published import Published
from tradex.gold.rows import Destination, Output
from tradex.maintenance.inventory import DatasetFiles, ResultFiles
from tradex.maintenance.repair.context import Repair
from tradex.models import audit, upkeep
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
        files.add_versions(noted if noted in stored else max(stored, default=None))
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
        whole: dict[str, Result] = {}
        for name, version in sorted(files.versions.items()):
            if version and files.is_whole(version.manifest_key):
                whole[name] = version
            elif version:
                # Whatever stops this leaves the version to be reported as lost.
                with suppress(ConfigError, DataError, StoreError):
                    whole[name] = self._recompute(files, version, whole.get(version.previous or ""))
        self._report_lost(sorted(files.versions.keys() - whole.keys()))
        self._link(files, list(whole.values()))

    def _files(self) -> ResultFiles:
        files = ResultFiles(self.store, self.layout, self.repair.restore)
        files.check_hashes(self.repair.intact)
        return files

    def _report_lost(self, versions: list[str]) -> None:
        if versions:
            self.repair.lost.append(f"{self.name}: {', '.join(versions)} cannot be made again, and left its history.")

    def _recompute(self, files: ResultFiles, version: Result, previous: Result | None) -> Result:
        """The version with a new file in the place of each that is faulty. Raises if its rows cannot be had."""
        known = (one for one in self.repair.definitions if one.kind_of(self.name) == self.layout.kind)
        definition = next((one for one in known if result_fingerprint(one, self.name) == version.definition), None)
        if definition is None:
            raise ConfigError(f"The definition of {version.manifest_key} is not known any more.")
        cache = Cache(self.store, reads=False, writes=False)
        inputs = Inputs.pinned(
            self.store, definition, [self._checked(definition, pin) for pin in version.inputs], cache
        )
        (folder := self.repair.new_path()).mkdir()
        output = self._compute(inputs, version, previous, folder)
        self.repair.add_copies(folder.iterdir())
        files.restore_faulty()
        made = {file.partition: file for file in output.files}

        def mended(old: OutputFile, new: OutputFile | None, stem: str) -> OutputFile:
            if old.key not in files.faults:
                return old
            if not (new and new.key and new.rows == old.rows and same_schema):
                raise DataError(f"The inputs of {version.manifest_key} no longer give its rows.")
            self.store.put_file(key := f"{stem}-{new.hash[:12]}.parquet", folder / new.key)
            self.repair.keep([key])
            return old.replace(key=key, hash=new.hash)

        same_schema = output.schema.equals(parquet.schema_from_text(version.arrow_schema))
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

    def _compute(self, inputs: Inputs, version: Result, previous: Result | None, folder: Path) -> Output:
        graph = Graph(Published(self.store, inputs.definition))
        if not set(graph.needs(self.name).inputs) <= set(inputs.sources):
            raise ConfigError(f"{self.name} reads other inputs than it did.")
        rows = graph.rows(self.name, inputs)
        if not (rows.keeps_old_values and version.previous):
            return rows.write(Destination(folder))
        # Which frozen values a backfill released is not stored.
        if previous is None or version.trigger == "a backfill":
            raise DataError(f"The frozen values of {version.manifest_key} are not known.")
        return rows.write(Destination(folder, previous))

    def _link(self, files: ResultFiles, versions: list[Result]) -> None:
        """Make these versions the whole history, and point at the newest."""
        layout, old = self.layout, files.current.value
        newest: Result | None = None
        for version in versions:
            newest = version.replace(previous=newest and newest.version_ts)
            if newest != files.versions[version.version_ts]:
                self.repair.put(newest.manifest_key, newest.to_bytes())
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
        # Others read a version's folder whole, so a damaged file must not lie beside its replacement.
        named = ResultFiles(self.store, layout).files
        self.store.delete([key for key in files.faults if key.endswith(".parquet") and key not in named])
