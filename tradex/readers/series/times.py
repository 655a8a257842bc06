"""The time of each row of a series file, and the rows that hold no observation."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from numpy.typing import NDArray

from tradex.clock import DAY
from tradex.columnar.arrays import Mask, plain
from tradex.columnar.times import Integers
from tradex.readers.series import vocabulary
from tradex.readers.series.headers import WHOLE_YEAR
from tradex.readers.series.layout import Layout, Sheet
from tradex.readers.series.split_periods import part_of_year, second_years
from tradex.readers.values import cells
from tradex.readers.values.cells import integers_of, present
from tradex.readers.values.conventions import Conventions
from tradex.readers.values.moments import Moments, clock_readings, read_moments, typed_moments
from tradex.readers.values.types import is_moment


def read_times(name: str, values: pa.Array, conventions: Conventions) -> Moments:
    if is_moment(values.type):
        return typed_moments(values)
    texts = cells.as_text(values)
    moments = conventions.moments(name, texts, sure=True)
    if name in conventions.dayfirst.guessed and conventions.dayfirst.of(name) is None:
        # 01/02/2003, 01/03/2003 … over years are months, and not the first days of each January.
        for order, reading in zip((True, False), read_moments(texts.unique(), sure=True), strict=True):
            days = _days(reading.micros[reading.valid])
            if (days == days.astype("M8[M]")).all() and len(np.unique(days.astype("M8[Y]"))) > 1:
                conventions.dayfirst.prove(name, {order: 1})
    return moments


def row_times(
    sheet: Sheet, layout: Layout, time: int, conventions: Conventions, spans_years: bool
) -> tuple[Moments, list[str]]:
    column = plain(sheet.columns[time])
    warnings: list[str] = []
    if layout.parts:
        # A year is often written only beside its first month.
        has_neither = ~present(column) & ~present(sheet.columns[layout.parts[0]])
        column = cells.blank_out(pc.fill_null_forward(column), has_neither)
    moments = read_times(sheet.names[time], column, conventions)
    if layout.parts:
        month, *day = layout.parts
        months = _months(sheet, month)
        valid = moments.valid & (months > 0)
        later, warnings = second_years(sheet.file, moments.micros[valid], months[valid], spans_years)
        months[valid] += 12 * later
        micros = add_months(moments.micros, months - 1)
        if day:
            days = _per_distinct(sheet.columns[day[0]], _small_number)
            start, micros = micros, micros + (days - 1) * DAY
            valid &= _days(micros).astype("M8[M]") == _days(start).astype("M8[M]")
        moments = replace(moments, micros=micros, valid=valid)
    if layout.clock is not None and not (moments.micros % DAY).any():
        clocks, is_clock = clock_readings(cells.as_text(sheet.columns[layout.clock]))
        moments = Moments(
            moments.micros + np.where(is_clock, clocks, 0), moments.valid & is_clock, moments.absolute, True
        )
    return moments, warnings


def months_across(file: str, names: list[str], spans_years: bool) -> tuple[Integers, list[str]]:
    """Each header's months since the start of its row's year, and a warning if they run over a year's end."""
    months = np.array([(part_of_year(name) or 1) - 1 for name in names])
    steps = np.diff(months, prepend=months[0] - 1)
    if np.count_nonzero(steps < 0) != 1 or months[-1] >= months[0] or len(months) < 3:
        return months, []
    start = f"{file}: its months run from {names[0]} to {names[-1]}"
    if spans_years:
        turn = int(steps.argmin())
        return months + 12 * (np.arange(len(months)) >= turn), [
            f"{start}. From {names[turn]} they are in the second year."
        ]
    advice = "If each row spans two years, write both, as in 2023-24."
    return months, [f"{start}, and all were dated in the year of their row. {advice}"]


def months_down(sheet: Sheet, time: int, spans_years: bool) -> tuple[Integers, Mask, list[str]]:
    """Each row's months since the start of its column's year, which rows have a month, and warnings."""
    months = _months(sheet, time)
    valid = (months > 0) & ~cells.is_one_of(cells.as_text(plain(sheet.columns[time])), WHOLE_YEAR)
    warnings: list[str] = []
    if valid.any():
        later, warnings = second_years(sheet.file, np.zeros_like(months[valid]), months[valid], spans_years)
        months[valid] += 12 * later
    return months - 1, valid, warnings


def _months(sheet: Sheet, index: int) -> Integers:
    step = 3 if vocabulary.names_quarter(sheet.names[index]) else 1
    return _per_distinct(sheet.columns[index], lambda word: _month(word, step))


def add_months(micros: Integers, months: Integers) -> Integers:
    return (_days(micros).astype("M8[M]") + months.astype("m8[M]")).astype("M8[us]").view(np.int64)


def _days(micros: Integers) -> NDArray[np.datetime64]:
    return (micros // DAY).view("M8[D]")


def _per_distinct(column: pa.Array, read: Callable[[str], int]) -> Integers:
    encoded = cells.as_text(plain(column)).dictionary_encode(null_encoding="encode")
    found = np.array([read(word or "") for word in encoded.dictionary.to_pylist()], np.int64)
    return found[integers_of(encoded.indices)]


def _small_number(word: str) -> int:
    return int(found[1]) if (found := re.fullmatch(r"([0-9]{1,2})(\.0)?", word)) else 0


def _month(word: str, step: int) -> int:
    if word.casefold() in WHOLE_YEAR:
        return 1
    number = _small_number(word) or {"I": 1, "II": 2, "III": 3, "IV": 4}.get(word, 0)
    return (number - 1) * step + 1 if 0 < number * step <= 12 else part_of_year(word) or 0
