"""The files of a report that goes row by row: one for each partition, carried on from its last version."""

import itertools
from collections.abc import Callable, Iterator

import pyarrow as pa
from msgspec import Struct

from tradex.gold.reports.filters import Chain
from tradex.gold.rows import Destination
from tradex.parallel import cpu_map, cpu_stream
from tradex.publish.datasets import Part
from tradex.publish.results import OutputFile, Result
from tradex.store.records import fingerprint


class PartitionWork(Struct, frozen=True):
    """One partition of a report that goes row by row: what it keeps, and the chunks to add."""

    name: str
    kept: OutputFile | None
    chunks: list[Part]
    chunk_count: int
    source: str


def partition_work(chain: Chain, identity: str, current: Result | None) -> Iterator[PartitionWork]:
    """What each partition needs. `identity` stands for all that decides a chunk's rows, but the chunk."""
    view, cutoff, tag = chain.view, chain.cutoff, chain.tag
    before = {file.partition: file for file in current.files} if current and chain.inputs.cache.reads else {}
    for partition in view.snapshot.partitions:
        old = before.get(partition.name)
        # A partition's digest is the fingerprint of its chunks' hashes, so an untouched one is not even listed.
        if old and partition.last <= cutoff and old.source == identity + partition.digest:
            yield PartitionWork(partition.name, old, [], old.chunks, old.source)
            continue
        chunks = [part for part in view.parts.of(partition.name) if part.role == "rows" and part.first <= cutoff]
        tags = [tag(chunk) for chunk in chunks]
        kept = old if old and old.source == identity + fingerprint(tags[: old.chunks]) else None
        added = chunks[kept.chunks :] if kept else chunks
        yield PartitionWork(partition.name, kept, added, len(chunks), identity + fingerprint(tags))


def write_partitions(
    chain: Chain, identity: str, of_chunk: Callable[[Part], pa.Table], schema: pa.Schema, destination: Destination
) -> list[OutputFile]:
    def carry_on(work: PartitionWork) -> OutputFile:
        added = (table for table in destination.watched(cpu_stream(of_chunk, work.chunks)) if table.num_rows)
        file = work.kept or OutputFile(key=None, rows=0, hash="")
        if (first := next(added, None)) is not None:
            kept = destination.read(chain.inputs.cache.store, work.kept)
            file = destination.write(itertools.chain(kept, [first], added), schema)
        return file.replace(partition=work.name, chunks=work.chunk_count, source=work.source)

    files = cpu_map(carry_on, partition_work(chain, identity, destination.current))
    if not any(file.key for file in files):
        files.append(destination.write([], schema).replace(partition="(no rows)"))
    return files
