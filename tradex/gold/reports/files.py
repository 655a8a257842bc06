"""Writing a report's files. A report that goes row by row carries on the files of its last version."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa
from msgspec import Struct

from tradex.columnar import parquet
from tradex.columnar.times import integers
from tradex.gold.publishing import Output
from tradex.gold.reports.rows import ReportRows
from tradex.parallel import cpu_map, cpu_stream
from tradex.publish.datasets import Part
from tradex.publish.results import OutputFile, Result
from tradex.silver.series import observations
from tradex.store.records import fingerprint, seal


class PartitionWork(Struct, frozen=True):
    """One partition of a report that goes row by row: what it keeps, and the chunks to add."""

    name: str
    kept: OutputFile | None
    chunks: list[Part]
    chunk_count: int
    source: str


def partition_work(rows: ReportRows, current: Result | None) -> Iterator[PartitionWork]:
    assert rows.chain
    view, cutoff, tag = rows.chain.view, rows.chain.cutoff, rows.chain.tag
    before = {file.partition: file for file in current.files} if current and rows.inputs.cache.reads else {}
    for partition in view.snapshot.partitions:
        old = before.get(partition.name)
        # A partition's digest is the fingerprint of its chunks' hashes, so an untouched one is not even listed.
        if old and partition.last <= cutoff and old.source == rows.identity + partition.digest:
            yield PartitionWork(partition.name, old, [], old.chunks, old.source)
            continue
        chunks = [part for part in view.parts.of(partition.name) if part.role == "rows" and part.first <= cutoff]
        tags = [tag(chunk) for chunk in chunks]
        kept = old if old and old.source == rows.identity + fingerprint(tags[: old.chunks]) else None
        added = chunks[kept.chunks :] if kept else chunks
        yield PartitionWork(partition.name, kept, added, len(chunks), rows.identity + fingerprint(tags))


def write_file(folder: Path, tables: Iterable[pa.Table], schema: pa.Schema) -> OutputFile:
    name = os.urandom(8).hex()
    count = parquet.write_stream(folder / name, tables, schema)
    return OutputFile(key=name, rows=count, hash=seal(folder / name)[1])


def write_report(
    rows: ReportRows,
    current: Result | None,
    folder: Path,
    groups: Iterable[pa.Table] | None,
    tick: Callable[[], None] = lambda: None,
) -> Output:
    """`tick` is called for each piece, and may stop the work."""
    store, schema = rows.inputs.cache.store, rows.schema

    def ticking(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for table in tables:
            tick()
            yield table

    def read(file: OutputFile | None) -> Iterator[pa.Table]:
        if file and file.key:
            yield from parquet.read_groups(store.path(file.key) if "/" in file.key else folder / file.key)

    def carry_on(work: PartitionWork) -> OutputFile:
        added = (table for table in ticking(cpu_stream(rows.of_chunk, work.chunks)) if table.num_rows)
        file = work.kept or OutputFile(key=None, rows=0, hash="")
        if (first := next(added, None)) is not None:
            file = write_file(folder, chain(read(work.kept), [first], added), schema)
        return file.replace(partition=work.name, chunks=work.chunk_count, source=work.source)

    if rows.is_row_by_row:
        files = cpu_map(carry_on, partition_work(rows, current))
        if not any(file.key for file in files):
            files.append(write_file(folder, [], schema).replace(partition="(no rows)"))
    else:
        files = [write_file(folder, ticking(rows.tables(groups, ticking)), schema)]
    output = Output(files, schema, rows.inputs.lowest_watermark(rows.inputs.sources))
    if rows.spec.series:
        series = rows.series_of(chain.from_iterable(map(read, files)))
        output.series_file = write_file(folder, [series], series.schema)
        if series.num_rows:
            output.series_codes = tuple(observations.code_ranks(series)[1])
            output.last = int(integers(series[observations.TIME]).max())
    return output
