"""A 64-bit hash of rows. Hashes are stored, so nothing that this module computes may ever change.

A value is a list of little-endian 64-bit words: a number or time is one, a decimal is two (unscaled), and
text is its UTF-8 bytes padded with zeros. Its digest is the sum of mix(word + position * STEP), counting
from 1, plus mix(length) for text. A row starts at STEP, and takes in each digest as mix(hash ^ digest).
"""

from collections.abc import Callable, Sequence
from functools import cache
from time import thread_time
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tradex.columnar.arrays import Integers, canonical, chunks_of, is_text, stored, text_parts, validity
from tradex.columnar.matching import may_be_among

Hashes: TypeAlias = NDArray[np.uint64]
_Sort: TypeAlias = Callable[[Hashes], Hashes]

_STEP = np.uint64(0x9E3779B97F4A7C15)
_NULL_DIGEST = np.uint64(0x6A09E667F3BCC908)
# Work goes in blocks that stay in the processor's cache.
_BLOCK_ROWS = 1 << 15
_BLOCK_BYTES = 1 << 19
_FEW_RUNS = 4
_LAST_WORD_MASKS = np.array([(1 << 8 * (used or 8)) - 1 for used in range(8)], np.uint64)


def hash_rows(table: pa.Table, columns: Sequence[str]) -> Hashes:
    """One hash for each row. Hashes compare between columns of one type (for decimals, of one scale)."""
    hashes = np.full(table.num_rows, _STEP)
    for name in columns:
        done = 0
        for chunk in chunks_of(table[name]):
            digests = _digests(chunk)
            for start in range(0, len(chunk), _BLOCK_ROWS):
                block = digests[start : start + _BLOCK_ROWS]
                running = hashes[done : done + len(block)]
                running ^= block
                _mix(running)
                done += len(block)
    return hashes


def _mix(words: Hashes) -> Hashes:
    """Scramble in place, with the finalizer of SplitMix64."""
    shifted = words >> np.uint64(30)
    words ^= shifted
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= np.right_shift(words, np.uint64(27), out=shifted)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= np.right_shift(words, np.uint64(31), out=shifted)
    return words


def _digests(array: pa.Array) -> Hashes:
    if array.null_count == len(array):
        return np.full(len(array), _NULL_DIGEST)
    if pa.types.is_dictionary(array.type):
        digests = _digests(array.dictionary).take(stored(array.indices), mode="clip")
    elif is_text(array.type):
        digests = _text_digests(array)
    elif pa.types.is_decimal128(array.type):
        low, high = stored(array).view(np.uint64).T
        digests = _mix(low + _STEP) + _mix(high + _STEP + _STEP)
    elif pa.types.is_floating(array.type):
        digests = _mix(canonical(array).view(np.uint64) + _STEP)
    else:
        digests = _mix(stored(array).astype(np.uint64) + _STEP)
    if (valid := validity(array)) is not None:
        digests[~valid] = _NULL_DIGEST
    return digests


def _text_digests(array: pa.Array) -> Hashes:
    offsets, data = text_parts(array)
    digests = np.empty(len(array), np.uint64)
    start = 0
    while start < len(array):
        bounds = offsets[start : start + _BLOCK_ROWS + 1]
        limit = bounds.dtype.type(min(int(bounds[0]) + _BLOCK_BYTES, int(bounds[-1])))
        bounds = bounds[: max(2, int(bounds.searchsorted(limit, "right")))]
        text, lengths = data[bounds[0] : bounds[-1]], bounds[1:] - bounds[:-1]
        stop = start + len(lengths)
        if lengths[0] >= 8 and (lengths == lengths[0]).all():
            digests[start:stop] = _same_length_digests(text, int(lengths[0]))
        else:
            digests[start:stop] = _any_length_digests(text, lengths.astype(np.int64))
        start = stop
    return digests


def _same_length_digests(text: NDArray[np.uint8], length: int) -> Hashes:
    rows, (full, rest) = len(text) // length, divmod(length, 8)
    words = np.empty((full + bool(rest), rows), np.uint64)
    words[:full] = np.ndarray((full, rows), "<u8", text, 0, (8, length))
    if rest:
        words[full] = np.ndarray(rows, "<u8", text, length - 8, (length,))
        words[full] >>= np.uint64(64 - 8 * rest)
    words += (np.arange(1, len(words) + 1, dtype=np.uint64) * _STEP)[:, None]
    return _mix(words).sum(axis=0) + _mix(np.array([length], np.uint64))


def _any_length_digests(text: NDArray[np.uint8], lengths: Integers) -> Hashes:
    padded = np.concatenate([text, np.zeros(8, np.uint8)])
    word_at: Hashes = np.ndarray(len(text) + 1, "<u8", padded, 0, (1,))
    if lengths.max() <= 8:
        # Codes are mostly this short, and have one word each or none.
        words = word_at[np.cumsum(lengths) - lengths] & _LAST_WORD_MASKS[lengths & 7]
        return _mix(words + _STEP) * (lengths > 0) + _mix(lengths.astype(np.uint64))
    counts = (lengths + 7) >> 3
    ends = np.cumsum(counts)
    positions = np.arange(ends[-1]) - np.repeat(ends - counts, counts)
    words = word_at[np.repeat(np.cumsum(lengths) - lengths, counts) + (positions << 3)]
    filled = lengths > 0
    words[ends[filled] - 1] &= _LAST_WORD_MASKS[lengths[filled] & 7]
    words += (positions + 1).view(np.uint64) * _STEP
    running = np.zeros(len(words) + 1, np.uint64)
    np.cumsum(_mix(words), out=running[1:])
    return running[ends] - running[ends - counts] + _mix(lengths.astype(np.uint64))


def in_order(hashes: Hashes) -> Hashes:
    return _faster_sort()(hashes) if len(hashes) > _BLOCK_ROWS else np.sort(hashes)


def merge_runs(runs: Hashes, count: int) -> Hashes:
    """Sort in place so many runs that are each in order. The stable sort only merges them, which suits a few."""
    is_quicker_anew = count > _FEW_RUNS and len(runs) > _BLOCK_ROWS and _faster_sort() is np.sort
    runs.sort(kind=None if is_quicker_anew else "stable")
    return runs


@cache
def _faster_sort() -> _Sort:
    """NumPy's own takes a third of the radix sort's time on AMD's Zen 3, and three times as long on Zen 4."""
    sample = _mix(np.arange(_BLOCK_ROWS, dtype=np.uint64))

    def seconds(sort: _Sort) -> float:
        start = thread_time()
        sort(sample)
        return thread_time() - start

    sorts: list[_Sort] = [np.sort, _radix_sort]
    # Each twice, since a first call also pays for its memory.
    return min(sorts * 2, key=seconds)


def _radix_sort(hashes: Hashes) -> Hashes:
    """Hashes are spread evenly, so a radix sort of their first 16 bits leaves little to do for one chunk's."""
    nearly = hashes.take((hashes >> np.uint64(48)).astype(np.uint16).argsort(kind="stable"))
    nearly.sort(kind="stable")
    return nearly


def among(needles: Hashes, ordered: Hashes) -> NDArray[np.bool_]:
    """Which of the hashes are in a sorted array of them."""
    if not len(ordered):
        return np.zeros(len(needles), np.bool_)
    if len(needles) < max(_BLOCK_ROWS, len(ordered) // 4):
        return _search(needles, ordered)
    # By their high halves, since the key index clears the lowest bits.
    found = may_be_among(needles >> np.uint64(32), ordered >> np.uint64(32))
    near = np.flatnonzero(found)
    found[near] = _search(needles[near], ordered)
    return found


def _search(needles: Hashes, ordered: Hashes) -> NDArray[np.bool_]:
    return ordered[np.minimum(ordered.searchsorted(needles), len(ordered) - 1)] == needles
