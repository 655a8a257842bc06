"""The stages that bring due reports up to date: filters, then aggregators, then one step for each input."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct, field

from tradex.gold.cache import Cache
from tradex.gold.inputs import Inputs
from tradex.gold.plans import Plan, Publication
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

    def process(self, attempt: Attempt) -> None:
        store = attempt.backend.store
        inputs = Inputs.pinned(store, attempt.definition, self.inputs, Cache(store))
        process = (
            Aggregation(inputs, self.aggregator).partial
            if self.aggregator
            else Chain(inputs, self.table, self.filters).mask
        )
        for chunk in self.chunks:
            attempt.report(chunk.partition)
            process(chunk)


class _Reader(Struct):
    """An aggregator with its reports, or one report that reads a dataset itself."""

    aggregator: str | None
    chain: Chain | None
    chunks: list[Part]
    tasks: list[Task] = field(default_factory=list)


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
            # A backfill trusts nothing that is kept, so its own step does all the work.
            self._readers[key] = _Reader(None, None, []) if task.redo else self._reader(rows)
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

    def _chunks_under(self, table: str, names: tuple[str, ...]) -> list[Part]:
        """What the readers whose filters begin with these need, each chunk once, in the table's order."""
        readers = (
            r
            for r in self._readers.values()
            if r.chain and (r.chain.table, r.chain.names[: len(names)]) == (table, names)
        )
        chunks = {chunk.key: chunk for reader in readers for chunk in reader.chunks}
        return sorted(chunks.values(), key=lambda chunk: (chunk.partition, chunk.rank, chunk.first, chunk.hash))

    def _filter_stages(self, chain: Chain, pins: Sequence[Pin]) -> Iterator[Barrier]:
        table, names = chain.table, chain.names
        if chain.parent is None or (table, names) in self._filters:
            return
        yield from self._filter_stages(chain.parent, pins)
        # One count for the whole table, so a chunk keeps its shard through the filters.
        counters = {chunk.key: place for place, chunk in enumerate(self._chunks_under(table, ()))}
        routed = self._route(
            table, [(counters[c.key], c) for c in self._chunks_under(table, names) if not chain.is_kept(c)]
        )
        work = ChunkWork(
            inputs=tuple(p for p in pins if p.name == table),
            table=table,
            filters=names,
            aggregator=None,
            chunks=(),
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
        work = ChunkWork(inputs=pins, table=table, filters=chain.names, aggregator=name, chunks=())
        routed = self._route(table, list(enumerate(reader.chunks)))
        return [Barrier(routes.sharded("agg", name, n), table, _steps(work, routed[n]), after) for n in self.shards]

    def _route(self, table: str, counted: Sequence[tuple[int, Part]]) -> dict[int, list[Part]]:
        routed = defaultdict(list)
        for counter, chunk in counted:
            routed[routes.shard_of(self.client_id, table, counter, len(self.shards))].append(chunk)
        return routed


def _steps(work: ChunkWork, chunks: Sequence[Part]) -> list[Step]:
    groups: list[list[Part]] = []
    for chunk in chunks:
        if not groups or len(groups[-1]) >= _STEP_CHUNKS or sum(part.rows for part in groups[-1]) >= _STEP_ROWS:
            groups.append([])
        groups[-1].append(chunk)
    return [Step("chunks", work.replace(chunks=tuple(group)).to_document(), len(group)) for group in groups]
