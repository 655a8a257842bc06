"""Repairing a report's or a metric's files, by computing each version again from the inputs that it names."""

from contextlib import suppress
from pathlib import Path

from sqlalchemy import func, select

from tradex.columnar import parquet
from tradex.config.definition import Definition
from tradex.errors import ConfigError, DataError, StoreError
from tradex.gold.cache import Cache
from tradex.gold.due import result_fingerprint
from tradex.gold.graph import Graph
from tradex.gold.inputs import Inputs
from tradex.gold.metrics.values import MetricValues
from tradex.gold.published import Published
from tradex.gold.reports.files import write_report
from tradex.gold.reports.rows import ReportRows
from tradex.maintenance.inventory import ResultFiles
from tradex.maintenance.workshop import Workshop
from tradex.models.state_tables import gold_partitions
from tradex.publish.datasets import Version
from tradex.publish.layout import DatasetLayout, ResultLayout
from tradex.publish.results import Pin, Result


class ResultRepair:
    def __init__(self, shop: Workshop, layout: ResultLayout) -> None:
        self.shop, self.store, self.donors, self.layout = shop, shop.backend.store, shop.donors, layout

    def mend_pointer(self) -> None:
        files = ResultFiles(self.store, self.layout)
        if files.current.value:
            return
        files.add_versions(self._newest(files))
        if newest := next(filter(None, files.versions.values()), None):
            files.current.swap(newest.replace(basis=""))
            self.donors.restored.append(self.layout.current)
        else:
            self.store.delete([self.layout.current])

    def run(self) -> None:
        files = self._look()
        current = files.current.value
        if current and current.manifest_key in files.faults:
            self.donors.put(current.manifest_key, current.to_bytes())
            files = self._look()
        faulty = {files.files[key].hash for key in files.faults if key in files.files}
        for twin in (file for file in files.files.values() if file.hash in faulty and file in self.shop.intact):
            self.donors.offer_stored(twin.key)
        files = self._look()
        for version in filter(None, files.versions.values()):
            if not files.is_whole(version.manifest_key):
                # Whatever stops this leaves the version to be dropped.
                with suppress(ConfigError, DataError, StoreError):
                    self._compute(version)
        self._link(self._look())

    def _look(self) -> ResultFiles:
        files = ResultFiles(self.store, self.layout, self.donors.restore)
        files.check_hashes(self.shop.intact)
        return files

    def _newest(self, files: ResultFiles) -> str | None:
        """With no pointer, the ledger knows best which version was published."""
        with self.shop.backend.ledger.read() as db:
            newest = select(func.max(gold_partitions.c.version_ts))
            noted = db.scalar(newest.where(gold_partitions.c.result_key == self.layout.name))
        stored = files.version_folders(self.layout.root)
        return noted if noted in stored else max(stored, default=None)

    def _compute(self, version: Result) -> None:
        name, folder = self.layout.name, self.donors.new_folder()
        known = (one for one in self.shop.definitions if one.kind_of(name) == self.layout.kind)
        if definition := next((one for one in known if result_fingerprint(one, name) == version.definition), None):
            pins = [self._readable(definition, pin) for pin in version.inputs]
            inputs = Inputs.pinned(self.store, definition, pins, Cache(self.store, reads=False, writes=False))
            (self._report if self.layout.kind == "report" else self._metric)(inputs, folder)
            self.donors.offer(folder.iterdir())

    def _readable(self, definition: Definition, pin: Pin) -> Pin:
        """A snapshot between two versions may be gone, and the version before it has the same rows."""
        if pin.kind != "dataset" or self.store.exists(pin.manifest):
            return pin
        layout = DatasetLayout.of(pin.name, definition.datasets[pin.name])
        return pin.replace(manifest=Version.load(self.store, layout.version_manifest(pin.version)).snapshot)

    def _report(self, inputs: Inputs, folder: Path) -> None:
        rows = ReportRows(inputs, self.layout.name)
        write_report(rows, None, folder, rows.aggregation.tables() if rows.aggregation else None)

    def _metric(self, inputs: Inputs, folder: Path) -> None:
        name = self.layout.name
        needs = Graph(Published(self.store, inputs.definition)).needs(name)
        if not (needs.error or needs.missing) and set(needs.inputs) <= set(inputs.sources):
            values = MetricValues(inputs, [needs.providers])
            table = values.table(name, values.compute(name, needs.providers))
            parquet.write(table, folder / "values")

    def _link(self, files: ResultFiles) -> None:
        """Leave out of the history what is past repair, and point at the newest version that is whole."""
        layout, old = self.layout, files.current.value
        newest: Result | None = None
        dropped = []
        for name, version in sorted(files.versions.items()):
            if version is None or not files.is_whole(version.manifest_key):
                dropped.append(name)
                continue
            newest = version.replace(previous=newest and newest.version_ts)
            if newest != version:
                self.donors.put(newest.manifest_key, newest.to_bytes())
        if dropped:
            self.shop.notes.append(f"{layout.name}: {', '.join(dropped)} cannot be made again, and left its history.")
        if newest is None:
            self.store.delete([layout.current])
            with self.shop.backend.ledger.write() as db:
                db.execute(gold_partitions.delete().where(gold_partitions.c.result_key == layout.name))
            return
        is_sound = files.is_whole(layout.current) and layout.current not in self.shop.suspects
        if old and is_sound and old.version_ts == newest.version_ts:
            current = old.replace(previous=newest.previous)
        else:
            # With no basis it is due, so the job that follows checks it against today's inputs.
            current = newest.replace(basis="")
        if current != old:
            files.current.swap(current)
            self.donors.restored.append(layout.current)
