"""What the store's pointers say now. Each is read once, so one planning sees one state of it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from tradex.config.definition import Definition
from tradex.gold import recording
from tradex.models.ledger import Transaction
from tradex.models.updates import Update
from tradex.parallel import io_map
from tradex.publish.datasets import Projection, Snapshot, Version
from tradex.publish.layout import DatasetLayout, ResultLayout
from tradex.publish.pointers import read_pointer
from tradex.publish.results import Pin, Result
from tradex.store.base import Store


class Published:
    def __init__(self, store: Store, definition: Definition) -> None:
        self.store, self.definition = store, definition
        self._read: dict[str, Projection | Result | None] = {}

    def layout(self, dataset: str) -> DatasetLayout:
        return DatasetLayout.of(dataset, self.definition.datasets[dataset])

    def prefetch(self, names: Iterable[str]) -> None:
        if not self.store.copies_are_free:
            io_map(self.get, names)

    def get(self, name: str) -> Projection | Result | None:
        if name not in self._read:
            if name in self.definition.datasets:
                self._read[name] = read_pointer(self.store, self.layout(name).projection, Projection).value
            else:
                layout = ResultLayout(self.definition.result_kind(name), name)
                self._read[name] = read_pointer(self.store, layout.current, Result).value
        return self._read[name]

    def lacks_columns(self, name: str) -> bool:
        """Whether it is a table that has had nothing but empty lists of records."""
        if not isinstance(found := self.get(name), Projection) or found.total_data_points:
            return False
        from tradex.silver.parts import Parts

        return not Parts(self.store, Snapshot.load(self.store, found.snapshot)).schema.names

    def go_back(self, name: str, earlier: Projection | Result) -> None:
        """From now on, take an earlier version for the current one."""
        self._read[name] = earlier
        self.__dict__.pop("holders", None)

    def result(self, name: str) -> Result | None:
        found = self.get(name)
        return found if isinstance(found, Result) else None

    def pin(self, name: str) -> Pin | None:
        found = self.get(name)
        if not isinstance(found, Projection):
            return found.pin if found else None
        return Pin(
            name=name,
            kind="dataset",
            version=found.changed_in,
            manifest=found.snapshot,
            digest=found.digest,
            watermark=found.watermark,
            last=found.last,
        )

    def with_history(self, pin: Pin) -> Pin:
        found = self.get(pin.name)
        if not isinstance(found, Projection):
            return pin.with_history(pin.version)
        if self.definition.datasets[pin.name].kind == "table":
            # A table's history changes only with a version, though a run that makes none may move the snapshot.
            version = Version.load(self.store, self.layout(pin.name).version_manifest(found.version_id))
            pin = pin.replace(manifest=version.snapshot)
        return pin.with_history(found.version_id)

    def update(self, name: str) -> Update | None:
        found = self.get(name)
        if not isinstance(found, Projection):
            return found.update(self.store.bucket) if found else None
        return found.update(self.layout(name), self.store.bucket, self.definition.datasets[name].description)

    @cached_property
    def holders(self) -> dict[str, list[str]]:
        """Series code -> the datasets and reports that have it, or else those that had it before it was emptied."""
        self.prefetch(self.series_sources)
        holders, former = defaultdict(list), defaultdict(list)
        for name in self.series_sources:
            found = self.get(name)
            for code in found.series_codes if found else ():
                holders[code].append(name)
            for code in found.retracted_codes if found else ():
                former[code].append(name)
        return {**former, **holders}

    @cached_property
    def series_sources(self) -> list[str]:
        datasets = [name for name, dataset in self.definition.datasets.items() if dataset.kind == "series"]
        return [*datasets, *(name for name, report in self.definition.reports.items() if report.series)]


def record_results(db: Transaction, published: Sequence[Result], bucket: str | None) -> None:
    """Bring the ledger up to these pointers, by their stored partitions."""
    recording.record_results(db, published, {one.name: recording.stored_partitions(one) for one in published}, bucket)
