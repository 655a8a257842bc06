"""The time of each row of a series file, the rows that hold no observation, and stated vintages."""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from numpy.typing import NDArray

from tradex.columnar.arrays import plain, texts_of
from tradex.errors import DataError
from tradex.readers.series import vocabulary
from tradex.readers.series.headers import part_of_year
from tradex.readers.series.layout import Layout, Sheet
from tradex.readers.values import cells
from tradex.readers.values.cells import Integers, Mask, integers_of, present
from tradex.readers.values.conventions import Conventions
from tradex.readers.values.days import read_day
from tradex.readers.values.moments import DAY, Moments, iso_moments, read_clocks, read_moments, typed_moments
from tradex.readers.values.types import is_moment

_VINTAGE_HEADER = re.compile(r"(.+)_((?:19|20)\d{6})")
_YEAR = r"(?<!\d)((?:19|20)\d\d)"
_FILE_STAMP = re.compile(
    rf"{_YEAR}([-_.]?)(0[1-9]|1[0-2])\2([0-3]\d)"
    r"(?:[T_ -]?([0-2]\d)[-:.h]?([0-5]\d)[-:.m]?([0-5]\d)(Z?))?(?!\d)"
)
_FILE_DATE = re.compile(r"(?<!\d)(\d\d?)[-_.](\d\d?)[-_.]((?:19|20)\d\d)(?!\d)")
_FILE_PERIOD = re.compile(rf"{_YEAR}([-_.]?(?:[Qq][1-4]|[Mm]?(?:0[1-9]|1[0-2])))?(?!\d)")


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


def row_times(sheet: Sheet, layout: Layout, time: int, conventions: Conventions) -> Moments:
    column = plain(sheet.columns[time])
    if layout.parts:
        # A year is often written only beside its first month.
        has_neither = ~present(column) & ~present(sheet.columns[layout.parts[0]])
        column = cells.blank_out(pc.fill_null_forward(column), has_neither)
    moments = read_times(sheet.names[time], column, conventions)
    if layout.parts:
        month, *day = layout.parts
        step = 3 if vocabulary.names_quarter(sheet.names[month]) else 1
        months = _per_distinct(sheet.columns[month], lambda word: _month(word, step))
        micros = add_months(moments.micros, months - 1)
        valid = moments.valid & (months > 0)
        if day:
            days = _per_distinct(sheet.columns[day[0]], _small_number)
            start, micros = micros, micros + (days - 1) * DAY
            valid &= _days(micros).astype("M8[M]") == _days(start).astype("M8[M]")
        moments = replace(moments, micros=micros, valid=valid)
    if layout.clock is not None and not (moments.micros % DAY).any():
        clocks = read_clocks(cells.as_text(sheet.columns[layout.clock]))
        moments = Moments(moments.micros + integers_of(clocks), moments.valid & present(clocks), moments.absolute, True)
    return moments


def annual_rows(sheet: Sheet, layout: Layout) -> Mask | None:
    """Rows for a thirteenth month or a fifth quarter, which hold the year's average."""
    if not layout.parts:
        return None
    return cells.is_one_of(cells.as_text(sheet.columns[layout.parts[0]]), ("m13", "q05", "s03", "annual"))


def add_months(micros: Integers, months: Integers) -> Integers:
    return (_days(micros).astype("M8[M]") + months).astype("M8[us]").view(np.int64)


def _days(micros: Integers) -> NDArray[np.datetime64]:
    return (micros // DAY).view("M8[D]")


def _per_distinct(column: pa.Array, read: Callable[[str], int]) -> Integers:
    encoded = cells.as_text(plain(column)).dictionary_encode(null_encoding="encode")
    found = np.array([read(word or "") for word in encoded.dictionary.to_pylist()], np.int64)
    return found[integers_of(encoded.indices)]


def _small_number(word: str) -> int:
    return int(found[1]) if (found := re.fullmatch(r"([0-9]{1,2})(\.0)?", word)) else 0


def _month(word: str, step: int) -> int:
    number = _small_number(word) or {"I": 1, "II": 2, "III": 3, "IV": 4}.get(word, 0)
    return (number - 1) * step + 1 if 0 < number * step <= 12 else part_of_year(word) or 0


def header_vintages(headers: Sequence[str]) -> tuple[list[str], Moments] | None:
    """The codes and the vintages, where every header is CODE_YYYYMMDD."""
    found = [match for header in headers if (match := _VINTAGE_HEADER.fullmatch(header))]
    if not found or len(found) < len(headers):
        return None
    moments = read_moments(texts_of([match[2] for match in found]), sure=True)[0]
    return ([match[1] for match in found], moments) if moments.valid.all() and not moments.has_clock else None


def file_vintage(name: str, dayfirst: bool | None) -> Moments:
    """The last date in a file's name, or failing that in the name of a folder above it."""
    for part in reversed(PurePosixPath(name.replace("\\", "/")).parts):
        stamp = _stamp_in(name, part, dayfirst)
        if stamp and (moments := iso_moments(texts_of([stamp]))) is not None:
            return moments
    raise DataError(
        f"{name} has no date in its name, and the dataset has vintage: filename. "
        "Rename it with the day it was published, as in rates_2024-01-31.csv."
    )


def _stamp_in(name: str, part: str, dayfirst: bool | None) -> str | None:
    if stamps := _FILE_STAMP.findall(part):
        year, _, month, day, hour, minute, second, zone = stamps[-1]
        return f"{year}-{month}-{day}" + (f"T{hour}:{minute}:{second}{zone}" if hour else "")
    if dates := _FILE_DATE.findall(part):
        day_first, month_first = read_day("/".join(dates[-1]))
        if day_first and month_first and day_first != month_first and dayfirst is None:
            raise DataError(
                f"{name}: the date in its name may have the day or the month first. "
                "Spell it as in 2024-01-31, or set read: {dayfirst: true} or read: {dayfirst: false}."
            )
        return str((month_first or day_first) if dayfirst is False else (day_first or month_first))
    periods = sorted(_FILE_PERIOD.findall(part), key=lambda found: bool(found[1]))
    return str(read_day("".join(periods[-1]).replace("_", "-"), periods=True)[0]) if periods else None
