"""A dataset as its readers see it: now, in a version, or as of an earlier time."""

import tempfile
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec import Struct

from tradex.bronze.listings import with_listings
from tradex.bronze.runs import history
from tradex.clock import EARLIEST, LATEST, from_micros, to_micros, version_name
from tradex.columnar.arrays import keep, no_rows, take
from tradex.columnar.times import integers
from tradex.config.datasets import Dataset
from tradex.config.definition import Definition
from tradex.parallel import cpu_stream
from tradex.publish.datasets import Head, Part, Projection, Snapshot, Version
from tradex.publish.layout import DatasetLayout, segment
from tradex.publish.pointers import read_pointer
from tradex.silver import watermarks
from tradex.silver.kinds import build
from tradex.silver.parts import Parts
from tradex.silver.replay import Replay
from tradex.silver.series import current as current_rows
from tradex.silver.series import observations
from tradex.silver.series.observations import TIME, VINTAGE
from tradex.silver.spec import silver_fingerprint
from tradex.store.base import Store
from tradex.store.records import fingerprint


class View(Struct, frozen=True, dict=True):
    """Series come with the columns obs_time, series and value."""

    parts: Parts
    watermark: int | None
    # Series only: the moment up to which vintages count.
    as_of: int | None = None
    # Tables only: the runs that went into it are those up to this version.
    version: str = ""

    @classmethod
    def of(cls, store: Store, snapshot_key: str, watermark: int | None, version: str = "") -> "View":
        return cls(Parts(store, Snapshot.load(store, snapshot_key)), watermark, version=version)

    @property
    def snapshot(self) -> Snapshot:
        return self.parts.snapshot

    @property
    def is_series(self) -> bool:
        return self.snapshot.kind == "series"

    @cached_property
    def empty(self) -> pa.Table:
        table = no_rows(self.parts.schema)
        return observations.as_shown(table) if self.is_series else table

    def chunks(self, first: int = EARLIEST, last: int = LATEST) -> list[Part]:
        if self.as_of is None:
            return list(self.parts.between(first, last))
        names = {part.partition for part in self.parts.between(first, last, ("rows", "history"))}
        return [_as_one(observations.layers_of(self.parts, name)) for name in sorted(names)]

    def file(self, chunk: Part) -> Path | None:
        """The file with just the rows of a chunk, if there is one that no run will take away."""
        return None if self.as_of is not None or self.snapshot.derives(chunk) else self.parts.path(chunk)

    def history(self, chunk: Part, codes: Collection[str] | None = None) -> pa.Table:
        """Every value that series have had in the partition of a chunk."""
        return observations.read_layers(self.parts, observations.layers_of(self.parts, chunk.partition), codes)

    @property
    def moment(self) -> int:
        """The last vintage that counts."""
        return LATEST - 1 if self.as_of is None else self.as_of

    @cached_property
    def last(self) -> int | None:
        """The latest event time of its rows. A snapshot of series also spans withdrawn values, and later vintages."""
        if self.as_of is not None:
            return newest_observation(self, LATEST)
        if not self.is_series or (last := self.snapshot.last) is None:
            return self.snapshot.last
        return max(chunk.last for chunk in self.chunks(last) or self.chunks())

    def histories(self, codes: Collection[str] | None = None) -> Iterator[pa.Table]:
        """Every value that series have had, also after `as_of`, a partition at a time."""
        chunks = _with_series(View(self.parts, None, self.moment).chunks(), codes)
        return cpu_stream(partial(self.history, codes=codes), chunks)

    def read(self, chunk: Part, columns: Sequence[str] | None = None) -> pa.Table:
        if not self.is_series:
            return self.parts.read(chunk, columns)
        table = observations.as_shown(self._observations(chunk))
        return table if columns is None else table.select(columns)

    def _observations(self, chunk: Part, codes: Collection[str] | None = None) -> pa.Table:
        if self.as_of is not None:
            return observations.known_at(self.history(chunk, codes), self.as_of, self.snapshot.revisions)
        table = current_rows.read(self.parts, chunk)
        table = observations.with_nulls(table) if chunk.role == "held" else table
        return table if codes is None or not table.num_rows else observations.only(table, codes)

    def rows(self, first: int = EARLIEST, last: int = LATEST) -> Iterator[pa.Table]:
        """The rows with a time in a span, a chunk at a time."""

        def read(chunk: Part) -> pa.Table:
            table = self.read(chunk)
            if first <= chunk.first and chunk.last <= last:
                return table
            times = self.parts.times_of(table)
            return keep(table, (times >= first) & (times <= last))

        return cpu_stream(read, self.chunks(first, last))

    def series(self, codes: Collection[str] | None = None, first: int = EARLIEST, last: int = LATEST) -> pa.Table:
        """Observations in the stored columns, sorted by series and time."""

        def read(chunk: Part) -> pa.Table:
            table = self._observations(chunk, codes)
            if first <= chunk.first and chunk.last <= last:
                return table
            times = integers(table[TIME])
            return keep(table, (times >= first) & (times <= last))

        chunks = sorted(_with_series(self.chunks(first, last), codes), key=lambda chunk: chunk.first)
        pieces = [piece for piece in cpu_stream(read, chunks) if piece.num_rows]
        if not pieces:
            return no_rows(self.parts.schema)
        table = pa.concat_tables(pieces).unify_dictionaries().combine_chunks()
        ranks, present = observations.code_ranks(table)
        return take(table, np.argsort(ranks.astype(np.uint16) if len(present) < 1 << 16 else ranks, kind="stable"))


def _as_one(layers: Sequence[Part]) -> Part:
    """A chunk that stands for the whole history of a partition."""
    return layers[-1].replace(
        rows=sum(part.rows for part in layers),
        hash=fingerprint([(part.hash, part.vintage) for part in layers]),
        first=min(part.first for part in layers),
        last=max(part.last for part in layers),
    )


def _with_series(chunks: list[Part], codes: Collection[str] | None) -> list[Part]:
    if codes is None or not chunks or chunks[0].partition.startswith(("year=", "event_date=")):
        return chunks
    folders = {segment(code) for code in codes}
    return [chunk for chunk in chunks if chunk.partition.partition("/")[0] in folders]


@contextmanager
def view_as_of(
    store: Store, definition: Definition, layout: DatasetLayout, projection: Projection, as_of: int, now: datetime
) -> Iterator[View]:
    """What the dataset would hold from only the vintages up to a time."""
    current = View.of(store, projection.snapshot, projection.watermark, projection.version_id)
    dataset = definition.datasets.get(layout.name)
    is_after_projection = as_of >= to_micros(projection.last_projection_date)
    if is_after_projection and (not current.is_series or as_of >= (current.snapshot.last_vintage or 0)):
        yield current
        return
    moment = min(as_of, to_micros(now))
    if current.is_series:
        yield View(current.parts, _series_watermark(current, dataset, as_of, moment), as_of)
        return
    place = bisect_right(projection.projected_versions, version_name(from_micros(moment)))
    key = layout.version_manifest(projection.projected_versions[place - 1]) if place else None
    version = read_pointer(store, key, Version).value if key else None
    if version and (dataset is None or version.definition == silver_fingerprint(definition, layout.name)):
        parts = Parts(store, Snapshot.load(store, version.snapshot))
        watermark = _table_watermark(parts, dataset, version.watermark, version.created_at)
        yield View(parts, watermark, version=version.version_id)
        return
    # No version was made from these runs by today's definition, so one is made now and thrown away.
    moment = min(moment, to_micros(projection.last_projection_date))
    head = read_pointer(store, layout.head, Head).value
    runs = history(store, layout.name, head)
    runs = list(with_listings(runs)) if dataset and dataset.lists_files else runs
    runs = [run for run in runs if to_micros(run.created_at) <= moment]
    if not runs or dataset is None:
        yield View(Parts(store, current.snapshot.replace(partitions=(), logged=())), None)
        return
    with tempfile.TemporaryDirectory(prefix="tradex-") as folder:
        draft, _ = build(store, Replay(definition, layout.name, runs, from_nothing=True), Path(folder), None)
        own = watermarks.of_rows(dataset, draft, to_micros(runs[-1].created_at))
        recorded = _table_watermark(draft, dataset, runs[-1].watermark, runs[-1].created_at)
        marks = [mark for mark in (own, recorded) if mark is not None and not dataset.is_lookup]
        yield View(draft, max(marks, default=None), version=version_name(runs[-1].created_at))


def _table_watermark(parts: Parts, dataset: Dataset | None, recorded: int | None, made_at: datetime) -> int | None:
    """The recorded one may be from before `complete` was set. It stands where it may have followed the clock."""
    if dataset and watermarks.rules_of(dataset) and dataset.idle_timeout is None:
        return watermarks.of_rows(dataset, parts, to_micros(made_at))
    return recorded


def _series_watermark(current: View, dataset: Dataset | None, as_of: int, moment: int) -> int | None:
    view = View(current.parts, None, as_of)
    until = watermarks.present(dataset, moment) if dataset else moment
    newest = newest_observation(view, until)
    if dataset is None or newest is None:
        return newest
    if dataset.complete.per:
        table = view.series(last=until)
        ranks, codes = observations.code_ranks(table)
        is_last = np.diff(ranks, append=-1) != 0
        ends = integers(table[TIME])[is_last]
        newest = int(ends.min())
        if dataset.idle_timeout is not None:
            from tradex.silver.silence import Silence

            silence = Silence(dataset, pa.concat_tables(view.histories()), view.snapshot.timezone)
            newest = silence.slowest([codes[rank] for rank in ranks[is_last]], ends, moment)
    quiet_since = partial(_newest_vintage, view, as_of)
    return watermarks.at_the_time(dataset, newest, view.snapshot.timezone, moment, quiet_since, current.watermark)


def _newest_vintage(view: View, moment: int) -> int:
    def newest(chunk: Part) -> int:
        vintages = integers(view.history(chunk)[VINTAGE])
        return int(vintages[vintages <= moment].max(initial=EARLIEST))

    return max(map(newest, view.chunks()))


def newest_observation(view: View, moment: int) -> int | None:
    newest = None
    for chunk in sorted(view.chunks(last=moment), key=lambda chunk: -chunk.last):
        if newest is not None and chunk.last <= newest:
            break
        times = integers(view.read(chunk, [TIME])[TIME])
        if len(past := times[times <= moment]):
            newest = max(int(past.max()), EARLIEST if newest is None else newest)
    return newest
