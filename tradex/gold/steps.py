"""Gold's steps: filter chunks, aggregate chunks, publish reports, publish metrics."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import pyarrow as pa

from tradex.columnar import parquet
from tradex.gold.cache import SCRATCH, Cache
from tradex.gold.inputs import Inputs
from tradex.gold.metrics.values import MetricValues, freeze
from tradex.gold.publishing import Output, Publisher
from tradex.gold.reports.aggregation import Aggregation
from tradex.gold.reports.files import write_report
from tradex.gold.reports.filters import Chain
from tradex.gold.reports.rows import ReportRows
from tradex.publish.attempt import Attempt
from tradex.publish.datasets import Part
from tradex.publish.results import OutputFile, Pin, Result, Task
from tradex.store.records import Record, hash_bytes

_SHARED_GROUPS_BYTES = 256 << 20


class ChunkWork(Record, frozen=True, kw_only=True):
    inputs: tuple[Pin, ...]
    table: str
    filters: tuple[str, ...]
    aggregator: str | None
    chunks: tuple[Part, ...]


def _inputs(attempt: Attempt, pins: Sequence[Pin], *, trusts_cache: bool = True) -> Inputs:
    store = attempt.backend.store
    return Inputs.pinned(store, attempt.definition, pins, Cache(store, reads=trusts_cache))


def process_chunks(attempt: Attempt, work: ChunkWork) -> None:
    inputs = _inputs(attempt, work.inputs)
    process = (
        Aggregation(inputs, work.aggregator).partial
        if work.aggregator
        else Chain(inputs, work.table, work.filters).mask
    )
    for chunk in work.chunks:
        attempt.report(chunk.partition)
        process(chunk)


def publish_reports(attempt: Attempt, tasks: Sequence[Task]) -> None:
    """The reports of one step read the same aggregator, whose groups are merged once if they fit in memory."""
    shared: list[pa.Table] = []

    def remember(groups: Iterable[pa.Table]) -> Iterator[pa.Table]:
        seen: list[pa.Table] = []
        size = 0
        for table in groups:
            size += table.get_total_buffer_size()
            seen = [*seen, table] if size <= _SHARED_GROUPS_BYTES else []
            yield table
        shared[:] = seen

    def compute(task: Task, current: Result | None) -> Output:
        rows = ReportRows(_inputs(attempt, task.inputs, trusts_cache=not task.redo), task.name)
        groups = (shared or remember(rows.aggregation.tables())) if rows.aggregation else None
        return write_report(rows, current, folder, groups, lambda: attempt.report(task.name))

    with attempt.backend.store.scratch(SCRATCH) as folder:
        Publisher(attempt, "report", folder).publish(tasks, compute)


def publish_metrics(attempt: Attempt, tasks: Sequence[Task]) -> None:
    inputs = _inputs(attempt, list(chain.from_iterable(task.inputs for task in tasks)))
    values = MetricValues(inputs, [task.providers for task in tasks])

    def compute(task: Task, current: Result | None) -> Output:
        name, warnings = task.name, []
        series = values.compute(name, task.providers)
        window = attempt.definition.metrics[name].reprocess_window
        if window is not None and current and current.definition == task.definition:
            old = _inputs(attempt, [current.pin]).series(name, [name])[name]
            series, withheld = freeze(series, old, window, task.redo)
            if withheld:
                warnings.append(
                    f"{withheld:,} results older than the reprocess_window would change, and are frozen. "
                    f"To recompute them: tradex backfill {name}"
                )
        table = values.table(name, series)
        values.check(name, table)
        data = memoryview(parquet.encode(table))
        (folder / task.run_id).write_bytes(data)
        file = OutputFile(key=task.run_id, rows=table.num_rows, hash=hash_bytes(data))
        last = int(series.times[-1]) if len(series.times) else None
        shown = table.schema.set(1, pa.field("series", pa.string()))
        return Output([file], shown, series.watermark, series_codes=(name,), last=last, warnings=warnings)

    with attempt.backend.store.scratch(SCRATCH) as folder:
        Publisher(attempt, "metric", folder).publish(tasks, compute)
