"""Warnings of times that were read by rule, where the rest of the file suggests another meaning."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from tradex.clock import DAY
from tradex.columnar.arrays import plain, to_arrow
from tradex.config.datasets import Dataset, SeriesSpec
from tradex.readers.headers import day_of, is_number
from tradex.readers.problems import quoted
from tradex.readers.series import vocabulary
from tradex.readers.series.codes import prefix_of
from tradex.readers.series.layout import Layout, Sheet, code_columns, holds_months_of
from tradex.readers.series.respelling import are_respelt, unmarked
from tradex.readers.values import cells
from tradex.readers.values.moments import Moments
from tradex.readers.values.types import is_moment

# What may follow a period in a header: 2024E, 2024 Proj., 2024 (est.), 2024², 2024 1/.
_MARK = re.compile(r" ?([¹²³⁴-⁹]+|(?<= )\d[/)]|[(\[].*[)\]]|[^\W\d]+\.?)$")
_NUMBERED_QUARTER = re.compile(r"(19|20)\d\d[1-4]")
_NUMBERED_MONTH = re.compile(r"(19|20)\d\d[-/.:]?0[1-4]")
_QUARTER = "q|qtr|qrt|quart|quarter|quartal|trim|trimestre"
_SPELT_QUARTER = re.compile(rf"(?:{_QUARTER}) ?\d|\d(?:st|nd|rd|th|o|er)? ?(?:{_QUARTER})")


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
    """Q1 to Q3, or QUART1 to QUART4, may be quartiles, so they stay series. One year's last quarters may be to come."""
    if layout.time is None or layout.parts or layout.times_across:
        return
    names, times = [sheet.names[index] for index in layout.values], set(sheet.samples[layout.time])
    years = [time for time in times if re.fullmatch(r"\d{4}", time)]
    if names in (["Q1", "Q2"], ["Q1", "Q2", "Q3"]) and len(years) == len(times) == 1:
        fix = "add empty columns up to Q4"
    else:
        names = [name for name in names if years and _SPELT_QUARTER.fullmatch(vocabulary.words(name))]
        if re.sub("[^0-9]", "", "".join(names)) != "1234":
            return
        fix = "head them Q1 to Q4, in the file or with names and header_row under read"
    yield (
        f"{sheet.file}: each of {', '.join(names)} was read as a yearly series. If they are quarters, {fix}. "
        "If not, list them under value."
    )


def respelt_picks(file: str, dataset: Dataset, found: list[str], picked: list[SeriesSpec | None]) -> Iterator[str]:
    """A series that `series` no longer picks, as its name has gained or lost a mark."""
    prefix, codes = prefix_of(dataset, file), {spec.code for spec in picked if spec}
    lacking = {unmarked(name): name for name, to in dataset.series.items() if not codes & {to.code, prefix + to.code}}
    for name, spec in zip(found, picked, strict=True) if lacking else ():
        if not spec and (old := lacking.get(unmarked(name))) and are_respelt(old, name):
            yield (
                f"{file} lacks {quoted(old)}, which series picks, and has {quoted(name)}, which was left out. "
                f'If they are one, add "{name}": "{dataset.series[old].code}" to series.'
            )
            return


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
