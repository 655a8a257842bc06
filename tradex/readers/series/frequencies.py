"""Years, quarters and months in one column, which all start on the first of January."""

import re
from typing import get_args

import numpy as np
import pyarrow as pa

from tradex.columnar.arrays import Integers, Mask, distinct, plain, stored
from tradex.config.datasets import Frequency
from tradex.errors import DataError
from tradex.readers.series.headers import WHOLE_YEAR
from tradex.readers.series.layout import Layout, Sheet
from tradex.readers.values import cells
from tradex.readers.values.days import frequency_of
from tradex.readers.values.types import is_moment

# From the finest.
FREQUENCIES: tuple[Frequency, ...] = get_args(Frequency)
_PARTS: dict[Frequency, str] = {
    "year": "|".join([*WHOLE_YEAR, "a01"]),
    "half": r"[sh]0?[12]",
    "quarter": r"(q|t|qtr) ?0?[1-4]",
}


def find_frequencies(sheet: Sheet, layout: Layout, is_quarterly: bool) -> Integers | None:
    """The grid of positions in FREQUENCIES. None where the times are all days or moments."""
    if layout.time is None:
        return np.array([[FREQUENCIES.index(frequency_of(sheet.names[index]))] for index in layout.values])
    column = sheet.columns[layout.parts[0] if layout.parts else layout.time]
    if layout.times_across or len(layout.parts) > 1 or is_moment(column.type):
        return None
    texts = cells.as_text(plain(column))
    if not layout.parts and (cells.try_cast(texts, pa.date32()) is not None or _has_clocks(sheet.samples[layout.time])):
        return None
    encoded = texts.dictionary_encode(null_encoding="encode")
    words = [word or "" for word in encoded.dictionary.to_pylist()]
    found = [_of_part(word, is_quarterly) if layout.parts else frequency_of(word) for word in words]
    return np.array([FREQUENCIES.index(frequency) for frequency in found])[stored(encoded.indices)][None, :]


def _has_clocks(words: list[str]) -> bool:
    return all(re.search(r"\d:\d\d:|\d[ T]\d\d?:\d\d|^\d{9,}", word) for word in words)


def _of_part(word: str, is_quarterly: bool) -> Frequency:
    spelt = (frequency for frequency, pattern in _PARTS.items() if re.fullmatch(pattern, word.casefold()))
    return next(spelt, "quarter" if is_quarterly else "month")


def spelt_frequencies(frequencies: Integers, codes: Integers, kept: Mask) -> dict[int, Frequency]:
    """By the place of its code: the length of period of each series in `kept`, unless it is a day."""
    own, series = (np.broadcast_to(grid, kept.shape)[kept] for grid in (frequencies, codes))
    finest = _finest(own, series, int(codes.max()) + 1)
    return {code: FREQUENCIES[index] for code, index in enumerate(finest.tolist()) if 0 < index < len(FREQUENCIES)}


def _finest(frequencies: Integers, series: Integers, count: int) -> Integers:
    np.minimum.at(finest := np.full(count, len(FREQUENCIES)), series, frequencies)
    return finest


def pick_frequency(
    file: str, frequencies: Integers, codes: Integers, kept: Mask, wanted: Frequency | None
) -> tuple[Mask, list[str]]:
    """The grid of cells that have the wanted frequency, or else the finest that their series has in `kept`."""
    every = np.ones((1, 1), np.bool_)
    if frequencies.min() == frequencies.max() and not wanted:
        return every, []
    own, series = (np.broadcast_to(grid, kept.shape)[kept] for grid in (frequencies, codes))
    present = [FREQUENCIES[index] for index in distinct(own).tolist()]
    if wanted and present not in ([], ["day"]):
        if wanted not in present:
            raise DataError(
                f"{file} has periods of a {' and a '.join(present)}, and read.frequency asks for a {wanted}."
            )
        return frequencies == FREQUENCIES.index(wanted), []
    if len(present) < 2:
        return every, []
    finest = _finest(own, series, int(codes.max()) + 1)
    is_coarser = own != finest[series]
    if not is_coarser.any():
        return every, []
    left = [FREQUENCIES[index] for index in distinct(own[is_coarser]).tolist()]
    return frequencies <= finest[codes], [
        f"{file} mixes periods of a {' and a '.join(present)}. The finest of each series were read, and "
        f"{int(is_coarser.sum()):,} values for a {' or a '.join(left)} were left out. To choose, set "
        f"read: {{frequency: {present[0]}}} or read: {{frequency: {left[-1]}}}."
    ]
