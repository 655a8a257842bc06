"""Merge more states than fit in memory: write sorted runs to a temporary file, and merge by key range."""

import tempfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
from msgspec import Struct

from tradex.columnar import ipc
from tradex.columnar.arrays import take
from tradex.columnar.codes import encode, sorting_order
from tradex.columnar.states import combine, sort_keys, stack

WORKING_BYTES = 300 << 20
# A merge holds up to one block of every run on top of its own share.
_BLOCKS_IN_MEMORY = 256


class _SpilledBlock(Struct, frozen=True):
    """Consecutive rows of one sorted run, in the temporary file."""

    run: int
    offset: int
    length: int
    weight: int
    first_key: pa.Table


def merge_in_pieces(states: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The merged state, in ascending pieces. Nothing, if there are no states."""
    pending: list[pa.Table] = []
    blocks: list[_SpilledBlock] = []
    weight = 0
    with tempfile.TemporaryFile(prefix="tradex-") as file:
        for state in states:
            added = _weight(state)
            if pending and weight + added > WORKING_BYTES:
                pending = [combine(pending)]
                weight = _weight(pending[0])
                if weight > WORKING_BYTES // 2 or weight + added > WORKING_BYTES:
                    blocks += _write_run(file, pending.pop(), run=len(blocks))
                    weight = 0
            pending.append(state)
            weight += added
        if not pending:
            return
        del state
        pending = [combine(pending)]
        if not sort_keys(pending[0]) and blocks:
            pending = [combine(pending + [_read(file, block) for block in blocks])]
        elif blocks:
            blocks += _write_run(file, pending.pop(), run=len(blocks))
            yield from _merge_runs(file, blocks)
        yield from pending


def _weight(state: pa.Table) -> int:
    """About how many bytes it takes to regroup these rows. Text needs a hash table on top."""
    texts = sum(not pa.types.is_primitive(kind) for kind in state.schema.types)
    return 3 * state.nbytes + len(state) * (28 + 4 * state.num_columns + 96 * texts)


def _write_run(file: IO[bytes], state: pa.Table, run: int) -> list[_SpilledBlock]:
    step = max(1, len(state) * WORKING_BYTES // (_BLOCKS_IN_MEMORY * max(1, _weight(state))))
    blocks = []
    for start in range(0, max(1, len(state)), step):
        rows, offset = state.slice(start, step), file.tell()
        ipc.write(rows, file)
        # A copy: a slice would keep the whole state in memory.
        first_key = take(rows.select(sort_keys(state)), np.arange(min(1, len(rows))))
        blocks.append(_SpilledBlock(run, offset, file.tell() - offset, _weight(rows), first_key))
    return blocks


def _read(file: IO[bytes], block: _SpilledBlock) -> pa.Table:
    file.seek(block.offset)
    return ipc.read(file.read(block.length))


def _merge_runs(file: IO[bytes], blocks: Sequence[_SpilledBlock]) -> Iterator[pa.Table]:
    """Loads blocks in the order of their first keys. Rows before the next block's first key are final."""
    blocks = [block for block in blocks if len(block.first_key)] or blocks[:1]
    firsts = stack([block.first_key for block in blocks])
    order = sorting_order(encode(firsts.columns, len(firsts))) if len(firsts) else [0]
    loaded: dict[int, list[pa.Table]] = {}
    weight = 0
    for block in (blocks[index] for index in order):
        if weight > WORKING_BYTES // 2:
            merged = combine([stack(loaded.pop(run)) for run in list(loaded)])
            final = _rows_before(merged, block.first_key)
            loaded, weight = {-1: [take(merged, np.arange(final, len(merged)))]}, 0
            if final:
                yield merged.slice(0, final)
            del merged
        loaded.setdefault(block.run, []).append(_read(file, block))
        weight += block.weight
    yield combine([stack(loaded.pop(run)) for run in list(loaded)])


def _rows_before(state: pa.Table, key: pa.Table) -> int:
    keys = state.select(key.column_names)

    def has_reached(row: int) -> bool:
        ours, theirs = encode(stack([keys.slice(row, 1), key]).columns, 2).values
        return bool(ours >= theirs)

    return bisect_left(range(len(state)), True, key=has_reached)
