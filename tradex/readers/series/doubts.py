"""Warnings of times that were read by rule, where the rest of the file suggests another meaning."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from tradex.clock import DAY
from tradex.columnar.arrays import plain, to_arrow
from tradex.readers.headers import day_of, is_number
from tradex.readers.problems import quoted
from tradex.readers.series import vocabulary
from tradex.readers.series.layout import Layout, Sheet, code_columns, holds_months_of
from tradex.readers.values import cells
from tradex.readers.values.moments import Moments
from tradex.readers.values.types import is_moment

# What may follow a period in a header: 2024E, 2024 Proj., 2024 (est.), 2024², 2024 1/.
_MARK = re.compile(r" ?([¹²³⁴-⁹]+|(?<= )\d[/)]|[(\[].*[)\]]|[^\W\d]+\.?)$")
_NUMBERED_QUARTER = re.compile(r"(19|20)\d\d[1-4]")
_NUMBERED_MONTH = re.compile(r"(19|20)\d\d[-/.:]?0[1-4]")


def unread_periods(sheet: Sheet, values: Sequence[int]) -> Iterator[str]:
    """A marked period may be a forecast or another measure, so it is not read. Its loss should be known."""
    read = {None, *(day_of(sheet.names[index]) for index in values)}
    for index, name in enumerate(sheet.names):
        is_unread = not day_of(name) and day_of(_MARK.sub("", name)) not in read
        if is_unread and any(map(is_number, sheet.samples[index])):
            yield (
                f"{sheet.file}: the column {quoted(name)} was left out, as is any whose header is more than a period. "
                "To read it, leave only the period there. If it should stay out, list the others under value."
            )
            return


def months_as_series(sheet: Sheet, layout: Layout, template: str) -> Iterator[str]:
    for index in code_columns(sheet, template) if layout.time is None else ():
        name = sheet.names[index]
        # Under ticker or name, MAR and Jan are no months.
        if vocabulary.code_rank(name) >= vocabulary.UNRANKED and holds_months_of(sheet, index, layout.values):
            fix = f"set time: {name}; if not, code: {name}" if name else "name their column, and set time: to that name"
            yield (
                f"{sheet.file}: each of its months or quarters, such as {quoted(sheet.samples[index][0])}, was read as "
                f"a yearly series. To read them as times, {fix}."
            )


def quarters_as_series(sheet: Sheet, layout: Layout) -> Iterator[str]:
    """Q1 to Q3 may be quartiles, so they stay series. In a file of one year, its other quarters may be yet to come."""
    names = [sheet.names[index] for index in layout.values]
    if names in (["Q1", "Q2"], ["Q1", "Q2", "Q3"]) and layout.time is not None and not layout.parts:
        times = set(sheet.samples[layout.time])
        if len(times) == 1 and re.fullmatch(r"\d{4}", times.pop()):
            yield (
                f"{sheet.file}: each of {', '.join(names)} was read as a yearly series. If they are quarters, "
                "add empty columns up to Q4. If not, list them under value."
            )


def of_times(sheet: Sheet, time: int, moments: Moments, has_format: bool) -> Iterator[str]:
    column, words = sheet.columns[time], sheet.samples[time]
    if is_moment(column.type) or not words or all(re.match(r"\d{4}-\d\d-", word) for word in words):
        return
    start, micros = f'{sheet.file}, column "{sheet.names[time]}"', moments.micros[moments.valid]
    for step in np.flatnonzero(abs(abs(np.diff(micros)) // DAY - 36_340) < 190)[:1]:  # from 99 to 100 years
        pair = cells.as_text(plain(column)).take(to_arrow(np.flatnonzero(moments.valid)[step : step + 2])).to_pylist()
        if not re.search(r"\d{4}", " ".join(word or "0000" for word in pair)):
            first, second = micros[step : step + 2].view("M8[us]").astype("M8[Y]")
            yield (
                f"{start}: {quoted(pair[0])} was read as of {first}, and {quoted(pair[1])} next to it as of {second}, "
                "so some of its dates are a century off. Write the years in four digits."
            )
    advice = 'If they are quarters, head the column "quarter", or write them as in 2024-Q1.'
    if len(set(words)) > 1 and not has_format and all(map(_NUMBERED_QUARTER.fullmatch, words)):
        yield f"{start}: times such as {words[0]} were read as a spreadsheet's days, in the 1950s. {advice}"
    elif not has_format and all(map(_NUMBERED_MONTH.fullmatch, words)):
        months = np.unique(micros).view("M8[us]").astype("M8[M]").view(np.int64)
        if (months % 12).max(initial=0) == 3 and np.count_nonzero(np.diff(months) == 9):
            yield (
                f"{start}: times such as {words[0]} were read as months, though each year stops at 04. {advice} "
                "If not, set date_format under read."
            )
