"""Periods whose year is written apart from their month or quarter."""

import re
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from tradex.columnar.times import Integers
from tradex.readers.headers import day_of, is_number, is_value
from tradex.readers.series import vocabulary
from tradex.readers.series.lookalikes import SPAN_WARNING
from tradex.readers.values.days import frequency_of, month_number

Row = Sequence[str]
_YEAR = re.compile(r"(?:FY ?)?((?:19|20)\d\d)([-/–](?:\d\d|\d{4}))?")
_FLAG = re.compile(r" ?(\*+|[(\[]\w+\.?[)\]])$")
_FOOTNOTE = re.compile(r" ?(\*+|[¹²³⁴-⁹]+|[(\[]([a-z]|\d\d?)\.?[)\]])$", re.IGNORECASE)


def month_of(cell: str) -> int | None:
    """The number of a month by name, as in `Jan.` or `March (p)`."""
    return month_number(_FOOTNOTE.sub("", cell))


def part_of_year(cell: str) -> int | None:
    """The first month of `March`, `M03` or `Q2`."""
    # M1* and S2 (a) are likelier to be series than periods.
    cell = cell if re.match(r"[MmSsHh]\d\D", cell) else _FOOTNOTE.sub("", cell)
    if found := re.fullmatch(r"m(0?[1-9]|1[0-2])|(?:q|t|qtr) ?0?([1-4])|[sh]0?([12])|a01", cell.casefold()):
        month, quarter, half = (int(part or 0) for part in found.groups())
        return month or (3 * quarter - 2 if quarter else 6 * half - 5 if half else 1)
    return month_number(cell)


def count_parts(headers: Sequence[str]) -> int:
    """How many of these months or quarters differ by more than a footnote, which `Q1 (a)` and `Q1 (b)` do not."""
    bare = [_FOOTNOTE.sub("", header) for header in headers]
    return sum(name == header or bare.count(name) == 1 for name, header in zip(bare, headers, strict=True))


def spread(row: Row, columns: Sequence[int]) -> list[str]:
    """The cells of these columns in a row of headers, where a merged cell holds its text in its first column."""
    cells, last = {}, ""
    for column in range(min(columns), max(columns) + 1):
        cells[column] = last = (row[column] if column < len(row) else "") or last
    return [cells[column] for column in columns]


def joined_header(file: str, upper: Row, lower: Row, data: Row) -> tuple[list[str], list[str]] | None:
    """One header for a row of years and a row of months or quarters, and its warnings. None for other rows."""
    for years, flagged in ((upper, lower), (lower, upper)):
        bare = [_FLAG.sub("", cell) for cell in flagged]
        # Without a III, I and II may be halves. With a V or an X, they are months or classes.
        are_quarters = "III" in bare and not any(re.fullmatch("VI*|I?XI*", cell) for cell in bare)
        parts = [_as_quarter(cell) if are_quarters or not set(cell) <= set("IV") else cell for cell in bare]
        columns = [index for index, cell in enumerate(parts) if part_of_year(cell)]
        if len(columns) < 2:
            continue
        start = columns[0]
        # Where the rows have times of their own, 2015 is a value or a part of a title.
        # With nothing below them, earlier years head columns of their own.
        before = zip(years[:start], parts, strict=False)
        others = [year for at, (year, part) in enumerate(before) if part or not at or not _YEAR.fullmatch(year)]
        if any(map(is_value, others)) or any(map(vocabulary.names_year, parts[:start])):
            continue
        found = [match for cell in spread(years, columns) if (match := _YEAR.fullmatch(_FOOTNOTE.sub("", cell)))]
        if len(found) < len(columns) or any(day_of(cell) and not cell.isdecimal() for cell in data[:start]):
            continue
        numbers = np.array([int(match[1]) for match in found])
        # Among whole years, a lone month below one only says how far that year's figure goes.
        # One numeral below each year numbers the columns.
        if (any(map(is_value, years[:start])) or parts != bare) and len(set(numbers)) == len(numbers):
            continue
        # Beside years that run down, numerals name series.
        if parts != bare and any(map(_YEAR.fullmatch, data[:start])):
            continue
        months = np.array([part_of_year(parts[index]) for index in columns])
        spans_years = any(match[2] for match in found)
        later, warnings = second_years(file, numbers, months, spans_years)
        if spans_years and not warnings:
            warnings = [f"{file}: {SPAN_WARNING}"]
        names = [part or year for part, year in zip_longest(flagged, years, fillvalue="")]
        for index, year in zip(columns, numbers + later, strict=True):
            names[index] = f"{year} {parts[index]}"
        return names, warnings
    return None


def _as_quarter(cell: str) -> str:
    """`2º trimestre` and `II` as `Q2`. 2K is a number."""
    period = f"2000 {cell}"
    start = day_of(period) if cell and not is_number(cell) else None
    return f"Q{start.month // 3 + 1}" if start and frequency_of(period) == "quarter" else cell


def second_years(file: str, years: Integers, months: Integers, spans_years: bool) -> tuple[Integers, list[str]]:
    """1 for each month that lies in the second year of a span such as 2023-24, and a warning if any may."""
    later = np.zeros_like(months)
    turns = np.flatnonzero((years[1:] == years[:-1]) & (months[1:] == 1) & (months[:-1] >= 10))
    if not len(turns):
        return later, []
    # The last year shows where each starts, as the first may lack its early months.
    first = months[(years == years.max()).argmax()]
    if first == 1:
        return later, []
    if spans_years:
        return later + (months < first), [f"{file}: its months from January on were dated in the second year."]
    return later, [
        f"{file}: January follows the end of a year, and was dated in the same year. "
        "If each spans two years, write both, as in 2023-24."
    ]
