"""The stages that bring due reports up to date: filters, then aggregators, then one step for each input."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct, field

from tradex.gold.cache import Cache
from tradex.gold.inputs import Inputs
from tradex.gold.plans import Plan, Publication, age_of
from tradex.gold.published import Published
from tradex.gold.reports.aggregation import Aggregation
from tradex.gold.reports.files import partition_work
from tradex.gold.reports.filters import Chain
from tradex.gold.reports.rows import ReportRows
from tradex.publish.attempt import Attempt
from tradex.publish.datasets import Part
from tradex.publish.results import Pin, Task
from tradex.sharding import routes
from tradex.sharding.barriers import Barrier, Step
from tradex.store.records import Record

# A step's fixed cost is milliseconds, so small chunks travel together.
_STEP_ROWS = 1_000_000
_STEP_CHUNKS = 100


class ChunkWork(Record, frozen=True, kw_only=True):
    """One step of a filter or an aggregator. What it computes goes to the cache."""

    inputs: tuple[Pin, ...]
    table: str
    filters: tuple[str, ...]
    aggregator: str | None
    chunks: tuple[Part, ...]
    # For a backfill, which trusts nothing that was kept before it.
    is_redo: bool = False

    def process(self, attempt: Attempt) -> None:
        store = attempt.backend.store
        inputs = Inputs.pinned(store, attempt.definition, self.inputs, Cache(store))
        stage = Aggregation(inputs, self.aggregator) if self.aggregator else Chain(inputs, self.table, self.filters)
        process = stage.partial if isinstance(stage, Aggregation) else stage.mask
        if self.is_redo:
            stage.forget(self.chunks)
        for chunk in self.chunks:
            attempt.report(chunk.partition)
            process(chunk)


class _Reader(Struct):
    """An aggregator with its reports, or one report that reads a dataset itself."""

    aggregator: str | None
    chain: Chain | None
    chunks: list[Part]
    tasks: list[Task] = field(default_factory=list)
    is_redo: bool = False


class ReportPlan(Plan):
    def __init__(self, published: Published, client_id: str) -> None:
        super().__init__(published, client_id, lambda inputs, name, _: ReportRows(inputs, name))
        self.shards = range(1, self.definition.shards + 1)
        self._readers: dict[tuple[str, bool], _Reader] = {}
        self._filters: dict[tuple[str, tuple[str, ...]], list[Barrier]] = {}

    def add(self, task: Task) -> None:
        rows = ReportRows(self.inputs(task), task.name)
        rows.validate()
        shares = rows.aggregation is not None and not task.redo
        key = (rows.aggregation.name if rows.aggregation and shares else task.name, shares)
        if key not in self._readers:
            self._readers[key] = _reader_of_all(rows) if task.redo else self._reader(rows)
        self._readers[key].tasks.append(task)

    def _reader(self, rows: ReportRows) -> _Reader:
        if aggregation := rows.aggregation:
            chunks = [chunk for chunk in aggregation.outstanding()[1].added if not aggregation.is_kept(chunk)]
            return _Reader(aggregation.name, aggregation.chain, chunks)
        if rows.chain and rows.is_row_by_row:
            work = partition_work(rows.chain, rows.identity, self.published.result(rows.name))
            return _Reader(None, rows.chain, [chunk for partition in work for chunk in partition.chunks])
        return _Reader(None, rows.chain, [chunk for chunk in rows.outstanding() if not rows.is_kept(chunk)])

    def stages(self) -> Iterator[Barrier | Publication]:
        for reader in self._readers.values():
            after: Sequence[Barrier] = ()
            if chain := reader.chain:
                yield from self._filter_stages(chain, reader.tasks[0].inputs)
                after = self._filters.get((chain.table, chain.names), ())
                if reader.aggregator:
                    after = self._aggregator_stage(reader, chain, after)
                    yield from after
            yield Publication(reader.aggregator or reader.tasks[0].name, [reader.tasks], after)

    def _readers_under(self, table: str, names: tuple[str, ...]) -> list[_Reader]:
        """Those whose filters begin with these."""
        readers = self._readers.values()
        return [r for r in readers if r.chain and (r.chain.table, r.chain.names[: len(names)]) == (table, names)]

    def _filter_stages(self, chain: Chain, pins: Sequence[Pin]) -> Iterator[Barrier]:
        table, names = chain.table, chain.names
        if chain.parent is None or (table, names) in self._filters:
            return
        yield from self._filter_stages(chain.parent, pins)
        # One count for the whole table, so a chunk keeps its shard through the filters.
        counted = _counted(chunk for reader in self._readers_under(table, ()) for chunk in reader.chunks)
        readers = self._readers_under(table, names)
        wanted, is_redo = {chunk.key for r in readers for chunk in r.chunks}, any(r.is_redo for r in readers)
        routed = self._route(
            table, [(n, c) for n, c in counted if c.key in wanted and (is_redo or not chain.is_kept(c))]
        )
        work = ChunkWork(
            inputs=tuple(p for p in pins if p.name == table),
            table=table,
            filters=names,
            aggregator=None,
            chunks=(),
            is_redo=is_redo,
        )
        before = self._filters.get((table, names[:-1]))
        self._filters[table, names] = [
            Barrier(
                routes.sharded("filter", names[-1], n),
                table,
                _steps(work, routed[n]),
                [before[n - 1]] if before else (),
            )
            for n in self.shards
        ]
        yield from self._filters[table, names]

    def _aggregator_stage(self, reader: _Reader, chain: Chain, after: Sequence[Barrier]) -> list[Barrier]:
        name, table = reader.aggregator or "", chain.table
        pins = tuple(
            pin for pin in reader.tasks[0].inputs if pin.name in (table, *self.definition.aggregators[name].join)
        )
        work = ChunkWork(
            inputs=pins, table=table, filters=chain.names, aggregator=name, chunks=(), is_redo=reader.is_redo
        )
        routed = self._route(table, _counted(reader.chunks))
        return [Barrier(routes.sharded("agg", name, n), table, _steps(work, routed[n]), after) for n in self.shards]

    def _route(self, table: str, counted: Sequence[tuple[int, Part]]) -> dict[int, list[Part]]:
        routed = defaultdict(list)
        for counter, chunk in counted:
            routed[routes.shard_of(self.client_id, table, counter, len(self.shards))].append(chunk)
        return routed


def _reader_of_all(rows: ReportRows) -> _Reader:
    chain = rows.aggregation.chain if rows.aggregation else rows.chain
    chunks = chain.view.chunks(last=chain.cutoff) if chain else []
    return _Reader(rows.aggregation.name if rows.aggregation else None, chain, chunks, is_redo=True)


def _counted(chunks: Iterable[Part]) -> list[tuple[int, Part]]:
    """Each chunk once, with its counter."""
    ordered = sorted({c.key: c for c in chunks}.values(), key=lambda c: (c.rank, c.partition, c.first, c.hash))
    return list(zip(routes.counters(len(ordered), age_of(ordered)), ordered, strict=True))


def _steps(work: ChunkWork, chunks: Sequence[Part]) -> list[Step]:
    groups: list[list[Part]] = []
    for chunk in chunks:
        if not groups or len(groups[-1]) >= _STEP_CHUNKS or sum(part.rows for part in groups[-1]) >= _STEP_ROWS:
            groups.append([])
        groups[-1].append(chunk)
    return [Step("chunks", work.replace(chunks=tuple(group)).to_document(), len(group)) for group in groups]
