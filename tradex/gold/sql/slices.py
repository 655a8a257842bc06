"""The slices in which a query is computed: periods of its event tables, or runs of chunks of one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from zlib import crc32

import numpy as np
import pyarrow as pa
from msgspec import Struct

from tradex.clock import DAY, EARLIEST, LATEST
from tradex.columnar.arrays import distinct, to_arrow
from tradex.columnar.times import event_times
from tradex.columnar.zones import to_wall
from tradex.gold.cuts import Cut
from tradex.gold.inputs import Computed, Inputs, StoredResult
from tradex.gold.sql.analysis import Events
from tradex.gold.sql.recipes import Reach, Recipe
from tradex.gold.sql.tables import Subset, spares
from tradex.gold.sql.times import LENGTHS, Time
from tradex.publish.datasets import Partition
from tradex.silver.views import View
from tradex.store.records import fingerprint

# Starting a query takes milliseconds, so small chunks of one partition go together.
_SLICE_ROWS = 1_000_000
# With more, small partitions go together too, and small months go by year.
_MANY_SLICES = 100
# An input whose files span more than this is partitioned by year, and each month would read them anew.
_LONG = 100 * DAY


class Slice(Struct, frozen=True):
    name: str
    # Stands for the rows that it reads.
    tag: str
    rows: int
    reads: Subset
    # Where a slice reads its neighbours' rows too: the first and last time of the rows that it is to give.
    gives: tuple[int, int] | None = None


class _Stretch(Struct, frozen=True):
    """The stored rows of a partition, a chunk or a result's file, as far as the cut leaves them."""

    name: str
    tag: str
    rows: int
    first: int
    last: int
    # A partition's chunks, which are listed only if they are asked for.
    chunks: Callable[[], list["_Stretch"]] | None = None

    def meets(self, span: Subset) -> bool:
        return self.first <= span.last and self.last >= span.first


def is_stored(inputs: Inputs, name: str) -> bool:
    """Whether an input is the files that a manifest names, so that its changes show there."""
    source = inputs.sources[name]
    if isinstance(source, View):
        return name in inputs.definition.datasets and source.as_of is None
    return isinstance(source, StoredResult)


def events_of(inputs: Inputs) -> Events:
    """The inputs that change in parts, each with the columns that tell which part a row is in."""
    found = {name: _event_columns(source) for name, source in inputs.sources.items()}
    return tuple((name, tuple(columns.items())) for name, columns in found.items() if columns is not None)


def _event_columns(source: View | Computed) -> dict[str, Time] | None:
    if isinstance(source, View):
        match source.snapshot.event_time:
            case [column]:
                return {column: Time()}
            case [day, _]:
                return {day: Time().truncated("day")} if pa.types.is_date(source.empty[day].type) else {}
        return None
    assert isinstance(source, StoredResult)
    if not any(file.source for file in source.result.files):
        return None
    columns = source.result.work.time_columns if source.result.work else ()
    in_same_month = Time(before=LENGTHS["month"], after=LENGTHS["month"])
    return {column: in_same_month if place else Time() for place, column in enumerate(columns)}


def slices_of(recipe: Recipe, inputs: Inputs, cuts: Mapping[str, Cut]) -> list[Slice]:
    """The slices of a query's inputs, in the order in which their rows are shown."""
    stored = {name: _stretches(inputs.sources[name], cuts.get(name)) for name in sorted(recipe.events)}
    if not recipe.is_by_period:
        return list(_runs_of_partitions(stored[min(stored)]))
    found = _periods(recipe, list(stored.values()), inputs.definition.timezone)
    return found[::-1] if recipe.is_descending else found


def around(name: str, first: int, last: int, reach: Reach) -> Slice:
    """A slice that gives the rows of a span, and is not kept."""
    reads = Subset(max(first - reach.before, EARLIEST), min(last + reach.after, LATEST))
    return Slice(name, "", 0, reads, (first, last))


def _stretches(source: View | Computed, cut: Cut | None) -> list[_Stretch]:
    if isinstance(source, View):
        last = cut.last if cut else LATEST
        partitions = sorted(source.snapshot.partitions, key=lambda partition: partition.name)
        return [
            _up_to(last, it.name, it.digest, it.rows, it.first, it.last, partial(_chunks, source, it, last))
            for it in partitions
            if it.rows and it.first <= last
        ]
    assert isinstance(source, StoredResult)
    result = source.result
    tags = {
        file: file.hash if spares(cut, result, file) else fingerprint(file.hash, repr(cut)) for file in result.files
    }
    return [_Stretch(it.partition, tags[it], it.rows, it.first, it.last) for it in result.files if it.key and it.rows]


def _up_to(
    cut: int, name: str, digest: str, rows: int, first: int, last: int, chunks: Callable[[], list[_Stretch]] | None
) -> _Stretch:
    return _Stretch(name, digest if last <= cut else f"{digest}-{cut}", rows, first, min(last, cut), chunks)


def _chunks(view: View, partition: Partition, last: int) -> list[_Stretch]:
    parts = [part for part in view.parts.of(partition.name) if part.role == "rows" and part.first <= last]
    return [_up_to(last, partition.name, part.hash, part.rows, part.first, part.last, None) for part in parts]


def _runs_of_partitions(stretches: Sequence[_Stretch]) -> Iterator[Slice]:
    """A slice for each, or for each run of small ones where they are many. Names end a run, so changes move none."""
    length = 1
    while len(stretches) > _MANY_SLICES * length:
        length *= 8
    run: list[_Stretch] = []
    for stretch, following in zip_longest(stretches, stretches[1:]):
        if stretch.rows > _SLICE_ROWS and stretch.chunks:
            yield from _runs_of_chunks(stretch.name, stretch.chunks())
            continue
        run.append(stretch)
        rows = sum(one.rows for one in run)
        if not following or rows + following.rows > _SLICE_ROWS or crc32(following.name.encode()) % length == 0:
            reads = Subset(partitions=tuple(one.name for one in run))
            yield Slice(run[0].name, fingerprint([one.tag for one in run]), rows, reads)
            run = []


def _runs_of_chunks(partition: str, chunks: Sequence[_Stretch]) -> Iterator[Slice]:
    """A run ends once it is large enough, so a new chunk changes only the last."""
    start = 0
    for stop in range(1, len(chunks) + 1):
        if (rows := sum(chunk.rows for chunk in chunks[start:stop])) >= _SLICE_ROWS or stop == len(chunks):
            reads = Subset(partitions=(partition,), start=start, stop=stop)
            yield Slice(f"{partition}/chunk={start}", fingerprint([one.tag for one in chunks[start:stop]]), rows, reads)
            start = stop


def _periods(recipe: Recipe, tables: Sequence[list[_Stretch]], timezone: str) -> list[Slice]:
    stretches = [stretch for table in tables for stretch in table]
    if not stretches:
        return []
    ends = to_wall(np.array([(stretch.first, stretch.last) for stretch in stretches]).ravel(), timezone)
    spans = set(map(tuple, ends.view("M8[us]").astype("M8[M]").view(np.int64).reshape(-1, 2).tolist()))
    periods = np.array(sorted({month for first, last in spans for month in range(first, last + 1)}), "M8[M]")
    is_thin = len(periods) > _MANY_SLICES and 12 * sum(it.rows for it in stretches) < _SLICE_ROWS * len(periods)
    if is_thin or recipe.unit == "year" or any(stretch.last - stretch.first > _LONG for stretch in stretches):
        periods = distinct(periods.astype("M8[Y]").view(np.int64)).view("M8[Y]")
    starts, stops = _instants(periods, timezone), _instants(periods + 1, timezone)
    if recipe.reach:
        # A result's row may lie where no input has one, so these leave no time out.
        starts, stops = [EARLIEST, *starts[1:]], [*starts[1:], LATEST + 1]
    found = []
    for period, start, stop in zip(periods, starts, stops, strict=True):
        name = "/month=".join(f"year={period}".rsplit("-", 1))
        piece = around(name, start, stop - 1, recipe.reach or Reach(0, 0, 0))
        read = [list(_within(table, piece.reads)) for table in tables]
        tag = fingerprint(start, stop, [[stretch.tag for stretch in table] for table in read])
        rows = sum(stretch.rows for table in read for stretch in table)
        found.append(Slice(name, tag, rows, piece.reads, piece.gives if recipe.reach else None))
    return found


def _instants(periods: np.ndarray, timezone: str) -> list[int]:
    days = to_arrow(periods.astype("M8[D]").astype(np.int32), kind=pa.date32())
    return event_times(pa.table({"day": days}), ["day"], timezone).tolist()


def _within(stretches: Sequence[_Stretch], span: Subset) -> Iterator[_Stretch]:
    for stretch in stretches:
        if stretch.meets(span):
            is_inside = span.first <= stretch.first and stretch.last <= span.last
            chunks = [stretch] if is_inside or stretch.chunks is None else stretch.chunks()
            yield from (chunk for chunk in chunks if chunk.meets(span))
