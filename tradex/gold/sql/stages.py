"""The stages that bring due queries up to date: their slices on the shards, then one step for each to publish."""

from collections.abc import Iterator
from contextlib import suppress

from tradex.clock import DAY
from tradex.errors import ConfigError, DataError
from tradex.gold.cache import SCRATCH, Cache
from tradex.gold.inputs import Inputs
from tradex.gold.plans import Plan, Publication, age_of
from tradex.gold.published import Published
from tradex.gold.rows import Destination
from tradex.gold.sql.pieces import batches
from tradex.gold.sql.rows import SqlRows
from tradex.gold.sql.slices import Slice
from tradex.publish.attempt import Attempt
from tradex.publish.results import Pin, Task
from tradex.sharding import routes
from tradex.sharding.barriers import Barrier, Step
from tradex.silver.views import View
from tradex.store.records import Record


class SliceWork(Record, frozen=True, kw_only=True):
    """One step of a query. What it computes goes to the cache."""

    producer: str = "sql"
    report: str
    inputs: tuple[Pin, ...]
    slices: tuple[str, ...]
    # For a backfill, which trusts nothing that was kept before it.
    is_redo: bool = False

    def process(self, attempt: Attempt) -> None:
        store = attempt.backend.store
        rows = SqlRows(Inputs.pinned(store, attempt.definition, self.inputs, Cache(store)), self.report)
        slices = [piece for piece in rows.slices if piece.name in self.slices]
        if self.is_redo:
            rows.parts.forget(slices)
        # A query may fail on a part of its rows and not on all. The step that publishes finds out which it is.
        with store.scratch(SCRATCH) as folder, suppress(ConfigError, DataError):
            files = rows.parts.compute(slices, Destination(folder, tick=lambda: attempt.report(self.report)))
            for piece, file in zip(slices, files, strict=True):
                rows.parts.keep(piece, file, folder)


class SqlPlan(Plan):
    def __init__(self, published: Published, client_id: str) -> None:
        super().__init__(published, client_id, lambda inputs, name, _: SqlRows(inputs, name))
        self._outstanding: dict[str, list[tuple[int, Slice]]] = {}

    def add(self, task: Task) -> None:
        rows = SqlRows(self.inputs(task), task.name)
        rows.validate()
        current = self.published.result(task.name)
        slices = rows.slices if task.redo else [one for one in rows.stale(current) if not rows.parts.is_kept(one)]
        counters = routes.counters(len(slices), _age(rows, slices[-1])) if slices else ()
        self._outstanding[task.name] = list(zip(counters, slices, strict=True))
        self.tasks.append(task)

    def stages(self) -> Iterator[Barrier | Publication]:
        shards = self.definition.shards
        for task in self.tasks:
            routed: dict[int, list[Slice]] = {}
            for counter, piece in self._outstanding[task.name]:
                routed.setdefault(routes.shard_of(self.client_id, task.name, counter, shards), []).append(piece)
            barriers = [
                Barrier(routes.sql(shard), task.name, [_step(task, batch) for batch in batches(routed[shard])])
                for shard in sorted(routed)
            ]
            yield from barriers
            yield Publication(task.name, [[task]], barriers)


def _age(rows: SqlRows, newest: Slice) -> int:
    """By the chunks that the last slice reads. A report that it reads has none, so there the days count."""
    reads, sources = newest.reads, [rows.sources[name] for name in rows.recipe.events]
    if not (views := [source for source in sources if isinstance(source, View)]):
        return abs((rows.coverage.newest or 0) // DAY)
    if reads.partitions:
        return age_of(part for view in views for name in reads.partitions for part in view.parts.of(name))
    return age_of(chunk for view in views for chunk in view.chunks(reads.first, reads.last))


def _step(task: Task, batch: list[Slice]) -> Step:
    names = tuple(piece.name for piece in batch)
    work = SliceWork(report=task.name, inputs=task.inputs, slices=names, is_redo=bool(task.redo))
    return Step("chunks", work.to_document(), len(batch))
