"""The source files behind a dataset: in a version or at a time, and for all of it or for some series."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from itertools import chain, pairwise, takewhile
from pathlib import Path

from msgspec import Struct

from tradex.bronze.copies import copy_path
from tradex.bronze.runs import BronzeFile, BronzeRun, history
from tradex.clock import LATEST, MICROSECOND, to_micros
from tradex.config.datasets import read_hints
from tradex.errors import TradexError
from tradex.gold.published import Published
from tradex.publish.datasets import Head, Snapshot, Version
from tradex.publish.layout import DatasetLayout
from tradex.publish.pointers import read_pointer
from tradex.silver.parts import Parts
from tradex.silver.spec import silver_fingerprint
from tradex.silver.versions import versions_back

# Versions say which series a run changed, but not which of its files held them, so those are read again. One question
# reads this much at most.
_MOST_FILES, _MOST_BYTES = 100, 32 << 20
_REMEMBERED_CODES = 500_000
# (Bronze key, definition) -> code -> its first stated vintage, if the file states any.
_held: dict[tuple[str, str], dict[str, int | None]] = {}


class LoadedFile(Struct, frozen=True):
    """A file, or a request, as it was last loaded."""

    path: str
    size: int
    hash: str
    loaded_at: datetime
    run_id: str
    # False if some series were asked about, and it could not be opened to see whether it holds them.
    is_certain: bool = True


def loaded_files(
    published: Published,
    layout: DatasetLayout,
    version_id: str,
    codes: Collection[str] = (),
    as_of: int = LATEST,
    *,
    every_copy: bool = False,
) -> tuple[LoadedFile, ...]:
    """The files behind a version, in the order of loading, without those retracted or wholly replaced by then.

    `codes` and `as_of` are for series. `every_copy` keeps what was replaced.
    """
    store = published.store
    head = read_pointer(store, layout.head, Head).value
    version = Version.load(store, layout.version_manifest(version_id))
    newer = takewhile(
        lambda v: v.version_id > version_id, versions_back(store, layout, head.version_id if head else None)
    )
    later = {v.run_id for v in newer}
    runs = [
        run
        for run in takewhile(lambda run: run.run_id not in later, history(store, layout.name, head))
        if run.created_at <= version.created_at or run.run_id == version.run_id
    ]
    snapshot = Snapshot.load(store, version.snapshot)
    retracted = {key for run in runs if to_micros(run.created_at) <= as_of for key in run.retracted}
    # A file may state vintages from before it was loaded.
    runs = runs if snapshot.states_vintages else [run for run in runs if to_micros(run.created_at) <= as_of]
    found = [(run, file, True) for run in runs for file in run.files if file.key not in retracted]
    by_vintage = snapshot.states_vintages and as_of != LATEST
    if snapshot.kind == "series" and (codes or by_vintage) and layout.name in published.definition.datasets:
        holders = _Holders(published, layout, version, codes or snapshot.series_codes, as_of if by_vintage else None)
        found = list(holders.among(found))[::-1]
    elif snapshot.kind == "table" and not every_copy:
        origins = {origin for part in Parts(store, snapshot).between() for origin, _ in part.origins}
        found = [one for one in found if one[1].origin in origins]
    files: dict[str, LoadedFile] = {}
    for run, file, is_certain in found:
        files.pop(name := file.key if every_copy else file.path, None)
        files[name] = LoadedFile(
            file.path, file.fetched.size, file.fetched.hash, run.created_at, run.run_id, is_certain
        )
    return tuple(files.values())


_Candidate = tuple[BronzeRun, BronzeFile, bool]


class _Holders:
    """Tells which files gave some series values, by `as_of` if the dataset states vintages."""

    def __init__(
        self, published: Published, layout: DatasetLayout, version: Version, codes: Collection[str], as_of: int | None
    ) -> None:
        self.published, self.name, self.codes, self.as_of = published, layout.name, set(codes), as_of
        self.fingerprint = silver_fingerprint(published.definition, layout.name)
        self.files_left, self.bytes_left = _MOST_FILES, _MOST_BYTES
        # The loads that changed the series, back to the last replay that did: it may have drawn on any earlier file.
        self.changers: set[str] = set()
        self.told_after: datetime | None = None
        for one, parent in pairwise(chain(versions_back(published.store, layout, version.version_id), [None])):
            assert one
            changes = not self.codes.isdisjoint(one.series_codes)
            is_redefined = one.parent and (parent is None or parent.definition != one.definition)
            if is_redefined or (changes and one.reason != "ingest"):
                self.told_after = one.created_at
                break
            self.changers.update([one.run_id] if changes else [])
            if one.parent is None:
                # `keep` may have removed the versions of earlier runs.
                self.told_after = one.created_at - MICROSECOND

    def among(self, candidates: Sequence[_Candidate]) -> Iterator[_Candidate]:
        """Newest first."""
        for run, file, _ in reversed(candidates):
            is_told = self.told_after is None or run.created_at > self.told_after
            if is_told and run.run_id not in self.changers:
                continue
            if run.run_id in self.changers and len(run.files) == 1 and self.as_of is None:
                yield run, file, True
            elif (held := self._held_by(file)) is None:
                yield run, file, False
            elif vintages := [held[code] for code in self.codes & held.keys()]:
                first = min(to_micros(run.created_at) if one is None else one for one in vintages)
                if self.as_of is None or first <= self.as_of:
                    yield run, file, True

    def _held_by(self, file: BronzeFile) -> dict[str, int | None] | None:
        if (key := (file.key, self.fingerprint)) in _held:
            return _held[key]
        if not self.files_left or file.fetched.size > self.bytes_left:
            return None
        self.files_left, self.bytes_left = self.files_left - 1, self.bytes_left - file.fetched.size
        try:
            held = self._read(file)
        except (TradexError, OSError):
            return None
        if sum(map(len, list(_held.values()))) > _REMEMBERED_CODES:
            _held.clear()
        _held[key] = held
        return held

    def _read(self, file: BronzeFile) -> dict[str, int | None]:
        import numpy as np

        from tradex.columnar.times import integers
        from tradex.readers.series.codes import labels_of
        from tradex.readers.series.reader import read_series

        definition = self.published.definition
        dataset = definition.datasets[self.name]
        dataset = dataset.model_copy(update={"read": read_hints(dataset), "bad_rows": "quarantine"})
        with tempfile.TemporaryDirectory(prefix="tradex-") as folder:
            path = copy_path(self.published.store, file.key, Path(folder))
            table = read_series(path, file.path, dataset, definition.timezone, file.guessed_encoding).table
        codes = labels_of(table["code"].combine_chunks())
        has_vintages = "vintage" in table.column_names
        first = np.full(len(codes.words), LATEST)
        np.minimum.at(first, codes.indices, integers(table["vintage"]) if has_vintages else 0)
        pairs = zip(codes.words, first.tolist(), strict=True)
        return {code: vintage if has_vintages else None for code, vintage in pairs if vintage != LATEST}
