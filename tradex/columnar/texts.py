"""Rank text by its bytes, and spell values as text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tradex.columnar.arrays import Column, Integers, is_text, run_starts, scalar, stored, text_parts, to_arrow, validity

_SAMPLE_ROWS = 2048
_LEADING_BYTES_MASKS = np.array([(1 << 8 * used) - 1 for used in range(9)], np.uint64)
# With more places than this, Arrow spells a small decimal with an exponent, as 0E-8.
_PLAIN_PLACES = 6


def as_text(values: Column | pa.Scalar) -> Column | pa.Scalar:
    """As Arrow spells them, but a decimal always with all its places."""
    text = values.cast(pa.string())
    if not pa.types.is_decimal(values.type) or values.type.scale <= _PLAIN_PLACES:
        return text
    digits = pc.utf8_lpad(pc.replace_substring_regex(text, r"E.*|[-.]", ""), values.type.scale, "0")
    start = pc.if_else(pc.starts_with(text, "-"), scalar("-0"), scalar("0"))
    return pc.if_else(pc.match_substring(text, "E"), pc.binary_join_element_wise(start, digits, scalar(".")), text)


def rank(array: pa.Array, *, ordered: bool) -> tuple[Integers, pa.Array]:
    """The distinct values, ascending if `ordered`, and each row's place among them.

    Any type that Arrow can hash and sort will do. A null row's place may be anything.
    """
    if not ordered or not _is_mostly_unique_text(array):
        return _rank_by_hashing(array, ordered)
    if (valid := validity(array)) is None:
        return _rank_by_leading_bytes(array)
    places = np.zeros(len(array), np.int32)
    places[valid], entries = _rank_by_leading_bytes(array.filter(to_arrow(valid)))
    return places, entries


def _is_mostly_unique_text(array: pa.Array) -> bool:
    if not is_text(array.type) or len(array) < 4 * _SAMPLE_ROWS:
        return False
    sample = array.take(to_arrow(np.arange(0, len(array), len(array) // _SAMPLE_ROWS))).drop_null()
    return len(sample.unique()) > max(0.99 * len(sample), _SAMPLE_ROWS // 8)


def _rank_by_hashing(array: pa.Array, ordered: bool) -> tuple[Integers, pa.Array]:
    encoded = array.dictionary_encode()
    entries, places = encoded.dictionary, stored(encoded.indices)
    if not ordered or not len(entries):
        return places, entries
    order = pc.array_sort_indices(entries)
    rank_of = np.empty(len(entries), np.int32)
    rank_of[stored(order)] = np.arange(len(entries))
    return rank_of.take(places, mode="clip"), entries.take(order)


def _rank_by_leading_bytes(array: pa.Array) -> tuple[Integers, pa.Array]:
    """Sorts on eight bytes as one integer, and compares whole texts only where those are equal."""
    leading = _leading_bytes(array)
    order = np.argsort(leading)
    starts = run_starts(leading.take(order))
    tied = np.flatnonzero(~(starts & np.append(starts[1:], True)))
    ranks, _ = _rank_by_hashing(array.take(to_arrow(order[tied])), ordered=True)
    among_tied = np.argsort(ranks)
    order[tied], starts[tied] = order[tied[among_tied]], run_starts(ranks[among_tied])
    places = np.empty(len(array), np.int32)
    places[order] = np.cumsum(starts, dtype=np.int32) - 1
    return places, array.take(to_arrow(order[starts]))


def _leading_bytes(array: pa.Array) -> Integers:
    """The eight bytes that follow the prefix which all the texts share."""
    first, last = (end.encode() for end in pc.min_max(array).as_py().values())
    shared = next((index for index, byte in enumerate(first) if byte != last[index]), len(first))
    offsets, data = text_parts(array)
    padded = np.concatenate([data[offsets[0] : offsets[-1]], np.zeros(8, np.uint8)])
    word_at: Integers = np.ndarray(len(padded) - 7, "<u8", padded, 0, (1,))
    words = word_at[offsets[:-1] - offsets[0] + shared]
    words &= _LEADING_BYTES_MASKS[np.minimum(np.diff(offsets) - shared, 8)]
    return words.byteswap(inplace=True)
