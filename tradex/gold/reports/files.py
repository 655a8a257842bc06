"""The files of a built-in report. Its rows alone decide where one ends, so that most are those of its last version."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct

from tradex.columnar.arrays import no_rows
from tradex.columnar.hashing import hash_rows
from tradex.gold.reports.filters import Chain
from tradex.gold.rows import Destination
from tradex.parallel import cpu_map, cpu_stream
from tradex.publish.datasets import Part
from tradex.publish.results import OutputFile, Result, numbered
from tradex.store.records import fingerprint

# A partition has as many files of the first size as fit, then one for a multiple of each other size, then the rest.
_SIZES = (1 << 18, 1 << 15, 1 << 12, 1 << 9)
# Other reports are cut after rows that their hashes pick, at least this far apart and on average twice as far.
_LEAST_ROWS = 1 << 11
# The files double in size after about this many, so that a large report does not have thousands.
_FILES_OF_A_SIZE = 32


class PartitionWork(Struct, frozen=True):
    """One partition of a report that goes row by row: the files that it has, and the chunks to add."""

    name: str
    kept: Sequence[OutputFile]
    chunks: list[Part]
    chunk_count: int
    source: str


def partition_work(chain: Chain, identity: str, current: Result | None) -> Iterator[PartitionWork]:
    """What each partition needs. `identity` stands for all that decides a chunk's rows, but the chunk."""
    view, cutoff, tag = chain.view, chain.cutoff, chain.tag
    before: dict[str, list[OutputFile]] = defaultdict(list)
    for file in current.files if current and chain.inputs.cache.reads else ():
        before[file.whole_partition].append(file)
    for partition in view.snapshot.partitions:
        files = before[partition.name]
        old = files[0] if files else None
        # A partition's digest is the fingerprint of its chunks' hashes, so an untouched one is not even listed.
        if old and partition.last <= cutoff and old.source == identity + partition.digest:
            yield PartitionWork(partition.name, files, [], old.chunks, old.source)
            continue
        chunks = [part for part in view.parts.of(partition.name) if part.role == "rows" and part.first <= cutoff]
        tags = [tag(chunk) for chunk in chunks]
        kept = files if old and old.source == identity + fingerprint(tags[: old.chunks]) else []
        added = chunks[kept[0].chunks :] if kept else chunks
        yield PartitionWork(partition.name, kept, added, len(chunks), identity + fingerprint(tags))


def write_partitions(
    chain: Chain, identity: str, of_chunk: Callable[[Part], pa.Table], schema: pa.Schema, destination: Destination
) -> list[OutputFile]:
    def carry_on(work: PartitionWork) -> list[OutputFile]:
        added = (table for table in destination.watched(cpu_stream(of_chunk, work.chunks)) if table.num_rows)
        files = list(work.kept) or [OutputFile(key=None, rows=0, hash="")]
        if (first := next(added, None)) is not None:
            full = list(itertools.takewhile(lambda file: file.rows == _SIZES[0], files))
            rest = (table for file in files[len(full) :] for table in destination.read(chain.inputs.cache.store, file))
            tables = itertools.chain(rest, [first], added)
            pieces = [tables] if destination.is_whole else ([piece] for piece in _by_size(tables, schema))
            files = [*full, *(destination.write(piece, schema) for piece in pieces)]
        return [file.replace(chunks=work.chunk_count, source=work.source) for file in numbered(work.name, files)]

    files = list(itertools.chain(*cpu_map(carry_on, partition_work(chain, identity, destination.current))))
    if not any(file.key for file in files):
        files.append(destination.write([], schema).replace(partition="(no rows)"))
    return files


def _by_size(tables: Iterable[pa.Table], schema: pa.Schema) -> Iterator[pa.Table]:
    """Rows that are added at the end change only the smallest pieces, and seldom a larger one."""
    pending = no_rows(schema)
    for table in tables:
        pending = pa.concat_tables([pending, table.cast(schema)])
        while pending.num_rows >= _SIZES[0]:
            yield pending[: _SIZES[0]]
            pending = pending[_SIZES[0] :]
    for size in (*_SIZES[1:], 1):
        if rows := pending.num_rows // size * size:
            yield pending[:rows]
            pending = pending[rows:]


def write_in_stretches(tables: Iterable[pa.Table], schema: pa.Schema, destination: Destination) -> list[OutputFile]:
    """A report that is computed whole. A row that changes, comes or goes anywhere changes only the file around it."""
    if destination.is_whole:
        return [destination.write(tables, schema)]
    files = cpu_stream(lambda piece: destination.write([piece], schema), _by_content(tables, schema))
    return list(numbered("", list(files))) or [destination.write([], schema)]


def _by_content(tables: Iterable[pa.Table], schema: pa.Schema) -> Iterator[pa.Table]:
    pending, hashes, done = no_rows(schema), np.empty(0, np.uint64), 0
    for table in (table.cast(schema) for table in tables):
        pending, hashes = pa.concat_tables([pending, table]), np.append(hashes, hash_rows(table, schema.names))
        while True:
            # Powers of two, so that the rows which end a large file would end a small one too.
            least = min(_LEAST_ROWS << (done // (2 * _FILES_OF_A_SIZE * _LEAST_ROWS)).bit_length(), _SIZES[0])
            picked = np.flatnonzero(hashes[least : 8 * least] % np.uint64(least) == 0)
            rows = least + int(picked[0]) + 1 if len(picked) else 8 * least
            if rows > pending.num_rows:
                break
            yield pending[:rows]
            pending, hashes, done = pending[rows:], hashes[rows:], done + rows
    if pending.num_rows:
        yield pending
