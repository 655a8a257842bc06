"""The shape of a series file: which columns hold its times, its values and its labels."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct

from tradex.columnar.arrays import stored
from tradex.config.datasets import Dataset
from tradex.errors import DataError, MissingColumnError, suggest
from tradex.readers.headers import day_of, fold, is_number, is_period, is_value
from tradex.readers.problems import AmbiguityError, Offer
from tradex.readers.series import vocabulary
from tradex.readers.series.headers import WHOLE_YEAR, period_columns
from tradex.readers.series.split_periods import count_parts, month_of, part_of_year
from tradex.readers.series.vintages import HEADERS, is_vintage_header
from tradex.readers.totals.labels import is_total_label
from tradex.readers.values import cells
from tradex.readers.values.days import frequency_of
from tradex.readers.values.types import is_moment
from tradex.readers.values.types import is_number as is_number_type

MISSING_MARKS = cells.MISSING_MARKS | {":", "nd", "n.d.", "n/d", "s/d", "nc", "///", "/", "x", "(na)", "(d)", "*"}
MISSING_MARKS |= {"n/e", "**", "***", "****", "[x]", "[z]", "[c]", "[:]"}
TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?")
_SHEET_FAULT = re.compile(r"#[A-Z/0]+[!?]|=[^\"]*")
_INDEX_NAME = re.compile(r"|unnamed: \d+|__index_level_\d+__|index|#|n[o°º]?\.?|row|column_?1")
# How sure it is that a column holds the times, from least to most.
_POSSIBLE, _LEADING_NUMBERS, _NAMED_YEARS, _DATES, _NAMED_DATES = range(1, 6)
# The columns of a projection. Any others in it describe the observation.
_PROJECTED = ("obs_time", "internal_series_code", "value")
PLACEHOLDER = re.compile(r"\{([^{}]*)\}")


class Sheet(Struct, frozen=True):
    """A file's columns, with a few values of each that are not marks for a missing one."""

    file: str
    names: list[str]
    columns: list[pa.Array]
    samples: list[list[str]]

    def index(self, column: str, key: str) -> int:
        folded = [fold(name) for name in self.names]
        if fold(column) not in folded:
            rename = " To name a series, use series: {its header: CODE}." if key == "code" else ""
            raise MissingColumnError(
                f'{self.file} has no column "{column}", which {key} names.'
                f"{suggest(column, filter(None, self.names))}{rename}",
                column,
            )
        return self.names.index(column) if column in self.names else folded.index(fold(column))


class Layout(Struct, frozen=True):
    # Where the time of a row is. None: the headers of `values` are periods.
    time: int | None
    values: list[int]
    labels: list[int]
    # Columns that complete the time: a month or quarter and a day after a year, or a time of day.
    parts: tuple[int, ...] = ()
    clock: int | None = None
    # The time is a year, and the headers of `values` are months or quarters.
    months_across: bool = False
    # The time is a month or a quarter, and the headers of `values` are years.
    years_across: bool = False
    vintage: int | None = None

    @property
    def times_across(self) -> bool:
        return self.time is None or self.months_across or self.years_across


def sheet_of(file: str, names: list[str], columns: list[pa.Array]) -> Sheet:
    return Sheet(file, names, columns, [_sample(name, column) for name, column in zip(names, columns, strict=True)])


def _sample(name: str, column: pa.Array) -> list[str]:
    words = cells.sample(column)
    # Under a name such as region, N/E is a label.
    marks = MISSING_MARKS - {"n/e"} if vocabulary.code_rank(name) < vocabulary.UNRANKED else MISSING_MARKS
    if pa.types.is_string(column.type) and any(word.casefold() in marks for word in words):
        words = cells.sample(cells.blank_out(column, cells.is_one_of(column, marks)))
    if vocabulary.code_rank(name) == 0:
        return words
    # A spreadsheet's errors and formulas stand where numbers should.
    return [word for word in words if not _SHEET_FAULT.fullmatch(word)]


def code_columns(sheet: Sheet, code: str | None) -> list[int]:
    """The columns that `code` names, alone or in a template."""
    if code is None:
        return []
    names = PLACEHOLDER.findall(code) if "{" in code else [code]
    return [sheet.index(name, "code") for name in names if name != "column" or "{" not in code]


def find_layout(sheet: Sheet, dataset: Dataset) -> Layout:
    is_across = dataset.vintage == HEADERS and HEADERS not in map(fold, sheet.names)
    vintage = (
        None if is_across or dataset.vintage in (None, "filename") else sheet.index(dataset.vintage or "", "vintage")
    )
    is_projection = dataset.effective_source.mirrors_projection
    if is_projection and set(_PROJECTED) <= set(sheet.names) and not (dataset.time or dataset.code or dataset.value):
        time, code, value = map(sheet.names.index, _PROJECTED)
        return Layout(time, [value], [code], vintage=vintage)
    stated = [sheet.index(name, "value") for name in dataset.value]
    coded = code_columns(sheet, dataset.code)
    texts = {fold(name) for name, kind in dataset.columns.items() if kind == "text"}
    others = [index for index in range(len(sheet.names)) if index != vintage and index not in stated]
    periods = period_columns(sheet.names)
    updates = [index for index in others if periods and index and vocabulary.names_update(sheet.names[index])]
    free = sorted(set(others).difference(coded, periods, updates))
    if periods and not (dataset.time or is_across) and all(_time_rank(sheet, index) < _NAMED_YEARS for index in free):
        for index in () if stated else range(periods[0], periods[-1]):
            if not sheet.names[index] and sheet.samples[index] and _holds_numbers(sheet, index):
                raise DataError(
                    f"{sheet.file}: column {index + 1} holds numbers, and has no period above it as those beside it "
                    "do. Nothing was published. Give it one, or list the columns to read under value."
                )
        labels = [i for i in others if i not in periods and i not in updates and (i < periods[0] or sheet.names[i])]
        return Layout(None, stated or periods, [i for i in labels if not _is_index(sheet, i)], vintage=vintage)
    free = [index for index in others if index not in coded]
    time = sheet.index(dataset.time, "time") if dataset.time else _find_time(sheet, free)
    free = [index for index in free if index != time and not _is_index(sheet, index)]
    if holds_months_of(sheet, time, stated or periods):
        labels = [index for index in free if not _holds_numbers(sheet, index)]
        return Layout(time, stated or periods, labels + coded, years_across=True, vintage=vintage)
    parts = _time_parts(sheet, time, free)
    clock = next((i for i in free if sheet.samples[i] and all(map(TIME_OF_DAY.fullmatch, sheet.samples[i]))), None)
    free = [index for index in free if index not in parts and index != clock]
    months = [index for index in free if part_of_year(sheet.names[index])]
    # M1 to M4 are as likely to be measures of money.
    enough = 12 if any(re.fullmatch(r"[Mm]\d", sheet.names[index]) for index in months) else 4
    # Quarters and halves beside the months would land on the same days.
    named = [index for index in months if month_of(sheet.names[index])]
    are_months = count_parts([sheet.names[index] for index in months]) >= enough
    if (are_months or _starts_a_year(sheet, free, named, dataset)) and not parts and _are_years(sheet.samples[time]):
        labels = [index for index in free if not _holds_numbers(sheet, index)]
        return Layout(time, stated or named or months, labels + coded, months_across=True, vintage=vintage)
    values = stated or _find_values(sheet, [i for i in free if fold(sheet.names[i]) not in texts], dataset)
    labels = [index for index in free if index not in values and sheet.samples[index]]
    labels = [i for i in labels if _is_label(sheet, i)]
    if not stated and (not (labels or coded) or "{column}" in (dataset.code or "")):
        # Under a stated vintage, a column with nothing in it says something.
        is_dated = dataset.vintage or all(is_vintage_header(sheet.names[index]) for index in free)
        values = sorted({*values, *(i for i in free if is_dated and sheet.names[i] and not sheet.samples[i])})
    return Layout(time, values, sorted({*labels, *coded}), parts, clock, vintage=vintage)


def _starts_a_year(sheet: Sheet, free: Sequence[int], months: Sequence[int], dataset: Dataset) -> bool:
    """Whether the only numbers are of a year's first months and their total, and the dataset picks none by name."""
    if [month_of(sheet.names[index]) for index in months] not in ([1, 2], [1, 2, 3]):
        return False
    names = [sheet.names[index] for index in free if _holds_numbers(sheet, index)]
    picks = [part for pick in dataset.series for part in pick.split(".")]
    is_picked = dataset.value or "{column}" in (dataset.code or "") or set(map(fold, picks)) & set(map(fold, names))
    return not is_picked and all(month_of(name) or is_total_label(name) or fold(name) in WHOLE_YEAR for name in names)


def holds_months_of(sheet: Sheet, index: int, columns: Sequence[int]) -> bool:
    """Whether a column holds months or quarters with no year, and those columns are headed by years."""
    words, headers = sheet.samples[index], [sheet.names[column] for column in columns]
    is_named = vocabulary.names_month(sheet.names[index]) or vocabulary.names_quarter(sheet.names[index])
    # Under another header, M1 may be money.
    pattern = r"[MQT]?\d\d?|I+|IV" if is_named else "Q[1-4]"
    spelt = [word for word in words if month_of(word) or re.fullmatch(pattern, word)]
    return len(spelt) * 2 > len(words) and _are_years(headers) and all(frequency_of(h) == "year" for h in headers)


def _is_label(sheet: Sheet, index: int) -> bool:
    name = sheet.names[index]
    return vocabulary.names_id(name) or vocabulary.names_vintage(name) or not _holds_numbers(sheet, index)


def may_be_time(sheet: Sheet, index: int, dataset: Dataset) -> bool:
    """Whether no other column has a better claim to be the time, though this one may not read as one yet."""
    name = fold(sheet.names[index])
    if dataset.time:
        return name == fold(dataset.time)
    if name in map(fold, dataset.value):
        return False
    own = max(_time_rank(sheet, index), 0 if _holds_numbers(sheet, index) else _LEADING_NUMBERS)
    if period_columns(sheet.names) and own < _NAMED_YEARS:
        return False
    return all(_time_rank(sheet, other) <= own for other in range(len(sheet.names)))


def _find_time(sheet: Sheet, free: Sequence[int]) -> int:
    ranks = {index: _time_rank(sheet, index) for index in free}
    if not (top := max(ranks.values(), default=0)):
        raise DataError(
            f"{sheet.file} has no column of dates or periods that TradeX can tell. Name it with time, and if "
            "its spelling is unusual, set read: {date_format: …}. If the rows have no time, it is a table."
        )
    best = [index for index in free if ranks[index] == top]
    # Where a file gives both the month and its last day, the month says where the period starts.
    best.sort(key=lambda index: top < _DATES or not all(map(is_period, sheet.samples[index])))
    rivals = [index for index in best[1:] if not _says_the_same(sheet, best[0], index)]
    if rivals and not (_are_years(sheet.samples[best[0]]) and best[0] == free[0]):
        names = ", ".join(f'"{sheet.names[index]}"' for index in (best[0], *rivals))
        raise AmbiguityError(
            f"{sheet.file} has several columns of dates: {names}. Say which dates the observations, "
            f"as in time: {sheet.names[best[0]]}.",
            Offer("time", sheet.names[best[0]]),
        )
    return best[0]


def _says_the_same(sheet: Sheet, first: int, second: int) -> bool:
    pairs = zip(sheet.samples[first], sheet.samples[second], strict=False)
    return all(
        (start := day_of(a))
        and (day := day_of(b))
        and (day.year == start.year and day >= start if is_period(a) else day == start)
        for a, b in pairs
    )


def _time_rank(sheet: Sheet, index: int) -> int:
    """0 for a column that cannot be the time; otherwise, the higher the likelier."""
    name, words, kind = sheet.names[index], sheet.samples[index], sheet.columns[index].type
    is_named = vocabulary.names_time(name)
    if not is_moment(kind) and sum(bool(day_of(word)) for word in words) * 2 < max(len(words), 1):
        # Serial numbers, and spellings for read.date_format, have only their name to show for them.
        is_long = any(len(word) > 4 and any(map(str.isdigit, word)) for word in words)
        return _POSSIBLE if is_named and is_long and not all(map(TIME_OF_DAY.fullmatch, words)) else 0
    if vocabulary.names_other_time(name):
        return _POSSIBLE if is_moment(kind) or not all(map(is_number, words)) else 0
    if _are_years(words) or all(word.replace(".", "", 1).isdecimal() for word in words):
        leads = all(_is_index(sheet, before) or not _holds_numbers(sheet, before) for before in range(index))
        if is_named:
            return _NAMED_YEARS if _are_years(words) else _NAMED_DATES
        is_likely = all(1600 <= day.year <= 2200 for day in map(day_of, words) if day)
        is_other = vocabulary.names_value(name) or vocabulary.names_record(name)
        return _LEADING_NUMBERS if leads and is_likely and not is_other else 0
    return _NAMED_DATES if is_named else _DATES


def _are_years(words: Sequence[str]) -> bool:
    return sum(bool(re.fullmatch(r"[12]\d{3}(\.0)?", word)) for word in words) * 2 > len(words)


def _time_parts(sheet: Sheet, time: int, free: Sequence[int]) -> tuple[int, ...]:
    if not _are_years(sheet.samples[time]):
        return ()
    for index in free:
        name, words = sheet.names[index], sheet.samples[index]
        is_named = vocabulary.names_month(name) or vocabulary.names_quarter(name)
        is_spelt = (
            sum(bool(part_of_year(word)) or word.casefold() in WHOLE_YEAR for word in words) * 4 >= len(words) * 3
        )
        if words and (is_named or (is_spelt and vocabulary.code_rank(name) >= vocabulary.UNRANKED)):
            return index, *[other for other in free if vocabulary.names_day(sheet.names[other])][:1]
    return ()


def _holds_numbers(sheet: Sheet, index: int) -> bool:
    column, words = sheet.columns[index], sheet.samples[index]
    if not pa.types.is_string(column.type):
        return is_number_type(column.type)
    if not words:
        return column.null_count < len(column)
    figures = [word for word in words if is_number(word) and not re.match(r"[^\W\d]+\d+[^\W\d]*$|0\d+$", word)]
    figures = [word for word in figures if not day_of(word) or re.fullmatch(r"\d+(\.\d+)?", word)]
    return len(figures) * 2 >= len(words)


def _is_index(sheet: Sheet, index: int) -> bool:
    """Row numbers, as a data frame or a spreadsheet leaves them."""
    name, words = fold(sheet.names[index]), sheet.samples[index]
    if not _INDEX_NAME.fullmatch(name):
        return False
    whole = [word for word in words if re.fullmatch(r"[0-9]{1,15}([.,]0)?", word)]
    if not whole or len(whole) < len(words) - 2:
        return False
    if name.startswith(("unnamed: 0", "__")) or (index == 0 and not name):
        return not all(map(day_of, whole))
    numbers = cells.try_cast(sheet.columns[index].drop_null(), pa.int64())
    if numbers is None or (name and index) or stored(numbers)[0] > 1:
        return False
    return bool((np.diff(stored(numbers)) == 1).all())


def _describes(sheet: Sheet, index: int) -> bool:
    """Whether numbers identify or qualify a series. Fractions under KEY or MO are the prices of a share."""
    name = sheet.names[index]
    has_fractions = any(re.search(r"[.,]\d*[1-9]", word) for word in sheet.samples[index])
    return vocabulary.names_no_measure(name) and not (has_fractions and name.isupper() and len(name) < 6)


def _find_values(sheet: Sheet, free: Sequence[int], dataset: Dataset) -> list[int]:
    picked = {fold(name) for name in dataset.series}
    numeric = {fold(name) for name, kind in dataset.columns.items() if kind != "text"}
    if sole := [index for index in free if vocabulary.names_sole_value(sheet.names[index])]:
        return sole
    values = [
        index
        for index in free
        if fold(name := sheet.names[index]) in picked
        or vocabulary.names_value(name)
        or ((_holds_numbers(sheet, index) or fold(name) in numeric) and not _describes(sheet, index))
    ]
    named = [index for index in free if sheet.names[index]]
    if not values and all(sheet.samples[index] for index in named):
        example = next((word for index in named for word in sheet.samples[index] if not is_value(word)), None)
        holds = f' (it holds values such as "{example[:40]}")' if example else ""
        raise DataError(
            f"{sheet.file} has no column of numbers beside its times{holds}. Name the column with value, or "
            "check the file's separator. If the rows are not measurements, it is a table."
        )
    return values or [index for index in named if not sheet.samples[index]]
