"""Small vectorised steps on columns of text."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tradex.columnar.arrays import Mask, is_true, null, scalar, stored, text_parts, texts_of, to_arrow, validity
from tradex.columnar.times import Integers

# Marks for "no value" that could not be anything else, and those that could be a word or a code.
SURE_MARKS = frozenset({"null", "nan", "n/a", "#n/a", "\\n", "<na>", "nat", "(null)", "#n/d", "#nv"})
MISSING_MARKS = SURE_MARKS | {"na", "n.a.", "n.a", "none", "nil", "-", "--", "–", "—", ".", "..", "...", "…"}
_SAMPLE = 16
_SPACES = " \t\r\n\x00\u00a0\u2007\u202f\u3000\u200b\ufeff"


def raw(texts: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.int8]]:
    """Where each text starts, and the bytes of them all. Bytes outside ASCII are negative."""
    if not len(texts):
        return np.zeros(1, np.int32), np.zeros(0, np.int8)
    starts, data = text_parts(texts)
    content = data.view(np.int8)[starts[0] : starts[-1]]
    return (starts - starts[0] if starts[0] else starts), content


def tidy(texts: pa.Array) -> pa.Array:
    """Text with no outer spaces, accents composed, and null where nothing is left."""
    starts, content = raw(texts)
    lowest = content.min(initial=127)
    if lowest < 0:
        texts = pc.utf8_trim(pc.utf8_normalize(texts, "NFC"), _SPACES)
    elif lowest <= 32 and _has_outer_space(starts, content):
        texts = pc.ascii_trim(texts, _SPACES[:5])
    starts = raw(texts)[0] if lowest <= 32 else starts
    empty = starts[1:] == starts[:-1]
    return blank_out(texts, empty) if np.count_nonzero(empty) > texts.null_count else texts


def _has_outer_space(starts: NDArray[np.int32], content: NDArray[np.int8]) -> bool:
    """Each place where two texts meet has the end of one before it, and the start of the other after."""
    if min(content[0], content[-1]) <= 32:
        return True
    joints = starts[starts.searchsorted(0, "right") : starts.searchsorted(len(content))].astype(np.intp)
    return bool(len(joints)) and min(content[joints].min(), content[joints - 1].min()) <= 32


def present(values: pa.Array) -> Mask:
    valid = validity(values)
    return np.ones(len(values), np.bool_) if valid is None else valid


def matches(texts: pa.Array, pattern: str) -> Mask:
    return is_true(pc.match_substring_regex(texts, pattern))


def is_one_of(texts: pa.Array, words: Collection[str]) -> Mask:
    return is_true(pc.is_in(pc.ascii_lower(texts), texts_of(list(words))))


def blank_out(values: pa.Array, where: Mask) -> pa.Array:
    return pc.if_else(to_arrow(where), null(values.type), values) if where.any() else values


def without_marks(values: pa.Array, marks: Collection[str]) -> pa.Array:
    """Null wherever a value is one of the user's marks for none. -99 also stands for -99.0 and -99,00."""
    if not marks or pa.types.is_null(values.type):
        return values
    patterns = []
    for mark in marks:
        if number := re.fullmatch(r"(-?\d+)(?:[.,](\d*?)0*)?", mark):
            patterns.append(f"{number[1]}[.,]{number[2]}0*" if number[2] else f"{number[1]}([.,]0*)?")
        else:
            patterns.append(re.sub(r"[!-/:-@\[-^`{-~]", r"\\\g<0>", mark))
    return blank_out(values, matches(as_text(values), f"(?i)^({'|'.join(patterns)})$"))


def integers_of(values: pa.Array) -> Integers:
    """Integers, dates or times as their counts, with 0 for null."""
    counts = stored(values).astype(np.int64, copy=False)
    return np.where(present(values), counts, 0) if values.null_count else counts


def join(*parts: pa.Array | pa.Scalar) -> pa.Array:
    return pc.binary_join_element_wise(*parts, scalar(""))


def sample(values: pa.Array) -> list[str]:
    """A few of the values, as text, from all over a column."""
    if values.null_count:
        values = values.drop_null()
    if len(values) > _SAMPLE:
        values = values.take(to_arrow(np.arange(_SAMPLE) * (len(values) - 1) // (_SAMPLE - 1)))
    return [word for word in as_text(values).to_pylist() if word]


def as_text(values: pa.Array) -> pa.Array:
    return values if pa.types.is_string(values.type) else values.cast(pa.string())


def try_cast(values: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """The cast, if every value allows it. Arrow is slow to fail, so a few values go first."""
    try:
        if len(values) > 4096:
            values.slice(0, 32).cast(kind)
        return values.cast(kind)
    except pa.ArrowInvalid:
        return None
