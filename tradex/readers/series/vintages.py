"""Vintages that a file states in its headers or in its name."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from msgspec import Struct

from tradex.columnar.arrays import texts_of
from tradex.errors import DataError
from tradex.readers.values.days import month_number, read_day
from tradex.readers.values.moments import Moments, iso_moments, read_moments

# As a dataset's `vintage`, where no column has that name: each column of values is headed by its date alone.
HEADERS = "headers"
_YEAR = r"(?<!\d)((?:19|20)\d\d)"
_DAY_HEADER = re.compile(r"(.+)_((?:19|20)\d{6})")
# The longer year is tried first, as GDP1965Q4 is not a vintage of GDP19.
_PERIOD_HEADERS = [
    re.compile(rf"(.*?[^\W\d].*?)[_ ]?({year})(?:Q([1-4])|M(0?[1-9]|1[0-2]))", re.IGNORECASE)
    for year in (r"(?:19|20)\d\d", r"\d\d")
]
_FIRST_SHORT_YEAR = 1950
_SHORT_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_FILE_STAMP = re.compile(
    rf"{_YEAR}([-_.]?)(0[1-9]|1[0-2])\2([0-3]\d)"
    r"(?:[T_ -]?([0-2]\d)[-:.h]?([0-5]\d)[-:.m]?([0-5]\d)(Z?))?(?!\d)"
)
# After a date. Four digits with nothing to mark them as a time may number a shop or a part.
_WITHOUT_SECONDS = re.compile(r"(?<=\d\d)(T[0-2]\d[-:.h]?|[_ ][0-2]\d[-:.h])[0-5]\d(?![-:.m]?\d)")
_DATED_FOLDERS = re.compile(rf"(?<![^/=]){_YEAR}/(?:month=)?(0[1-9]|1[0-2]|[1-9](?=/))(?:/(?:day=)?(\d\d?))?(?=[/.])")
_FILE_DATE = re.compile(r"(?<!\d)(\d\d?)[-_.](\d\d?)[-_.]((?:19|20)\d\d)(?!\d)")
_ALONE, _GAP, _WORD = r"(?<![^\W_])", "[-_., ]*", r"([^\W\d_]{3,})"
_WHOLE_YEAR, _NTH = rf"{_YEAR}(?!\d)", "(?:st|nd|rd|th)"
# Hyphens tie a number to a date only where they do not part all the words, as in store-07-2024.
_TIED = rf"{_ALONE}(?<!-)"
# Each with the spelling that `read_day` knows, from the surest. A number that merely stands beside a month or a year,
# as in covid_19_march_2024, table_10_2024 and gdp_2024_03_2, is no part of the date.
_FILE_DAYS = [
    (rf"{_YEAR}([-_.])([1-9])\2(\d\d?)(?!\d)", r"\1-\3-\4"),
    (rf"{_ALONE}(\d\d?)(?:{_NTH}{_GAP})?{_WORD}{_GAP}{_WHOLE_YEAR}", r"\3-\2-\1"),
    (rf"{_TIED}(\d\d?)-{_WORD}-{_WHOLE_YEAR}", r"\3-\2-\1"),
    (rf"{_WORD}{_GAP}(\d\d?){_NTH}?(?!\d){_GAP}{_WHOLE_YEAR}", r"\3-\1-\2"),
    (rf"{_YEAR}{_GAP}{_WORD}{_GAP}(\d\d)(?!\d)", r"\1-\2-\3"),
]
_YEAR_FIRST = rf"{_YEAR}[-_. ]?([QH][1-4]|W\d\d?|M[1-9]|M?(?:0[1-9]|1[0-2]))(?!\d)"
_FILE_PERIODS = [
    (_YEAR_FIRST, r"\1-\2"),
    (rf"{_ALONE}([QH][1-4]|[1-4]Q)[-_. ]?((?:19|20)\d\d)(?!\d)", r"\2-\1"),
    (rf"{_WORD}[-_. ]?{_WHOLE_YEAR}", r"\2-\1"),
    (rf"{_YEAR}[-_. ]?{_WORD}", r"\1-\2"),
    (rf"{_TIED}(0[1-9]|1[0-2])-{_WHOLE_YEAR}", r"\2-\1"),
    (rf"(?<!-){_YEAR}-([1-9])(?![^\W_])", r"\1-\2"),
]


class StatedVintages(Struct, frozen=True):
    moments: Moments
    # Whether they are only months or longer, and so dated before the values came out.
    are_periods: bool
    # A number before the month in a file's name, which was not read and may be the day.
    unread_day: str | None = None


def is_vintage_header(header: str) -> bool:
    return any(pattern.fullmatch(header) for pattern in (_DAY_HEADER, *_PERIOD_HEADERS))


def header_vintages(headers: Sequence[str]) -> tuple[list[str], StatedVintages] | None:
    """The codes and the vintages, where every header is CODE_YYYYMMDD, or one of a run such as CODE65Q4."""
    if found := _all_matches(_DAY_HEADER, headers):
        days = [match[2] for match in found]
    else:
        found = next(filter(None, (_all_matches(pattern, headers) for pattern in _PERIOD_HEADERS)), [])
        if min(Counter(match[1] for match in found).values(), default=0) < 2:
            return None
        days = list(map(_period_start, found))
    moments = read_moments(texts_of(days), sure=True)[0]
    if not moments.valid.all() or moments.has_clock:
        return None
    return [match[1] for match in found], StatedVintages(moments, found[0].re is not _DAY_HEADER)


def _all_matches(pattern: re.Pattern[str], headers: Sequence[str]) -> list[re.Match[str]]:
    found = [match for header in headers if (match := pattern.fullmatch(header))]
    return found if len(found) == len(headers) else []


def _period_start(header: re.Match[str]) -> str:
    _, digits, quarter, month = header.groups()
    year = int(digits) if len(digits) == 4 else _FIRST_SHORT_YEAR + (int(digits) - _FIRST_SHORT_YEAR) % 100
    return f"{year}-{int(month) if month else 3 * int(quarter) - 2:02}-01"


def file_vintage(name: str, dayfirst: bool | None) -> StatedVintages:
    """The last date in a file's name, or failing that in the name of a folder above it."""
    path = _DATED_FOLDERS.sub(lambda found: "-".join(filter(None, found.groups())), name.replace("\\", "/"))
    # A capital starts a word, as in WEOApr2024.
    path = re.sub(r"(?<=[^\W\d_])(?=[A-Z][a-z]{2})", "_", _WITHOUT_SECONDS.sub(r"\g<0>00", path))
    for part in reversed(PurePosixPath(path).parts):
        day = _day_in(name, part, dayfirst)
        stamp, is_period = (day, False) if day else _last_spelt(part)
        if stamp and (moments := iso_moments(texts_of([stamp]))) is not None:
            return StatedVintages(moments, is_period, _unread_day(part, stamp) if is_period else None)
    raise DataError(
        f"{name} has no date in its name, and the dataset has vintage: filename. "
        "Rename it with the day it was published, as in rates_2024-01-31.csv."
    )


def _unread_day(part: str, start: str) -> str | None:
    found = re.findall(rf"{_ALONE}([0-2]?\d|3[01])[-_. ]{_WORD}{_GAP}{_WHOLE_YEAR}", part)
    return next((day for day, word, year in found if f"{year}-{month_number(word) or 0:02}-01" == start), None)


def _day_in(name: str, part: str, dayfirst: bool | None) -> str | None:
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
    return None


def _last_spelt(part: str) -> tuple[str | None, bool]:
    """The start of the last day or period in a name, or else of its last year, and whether that is a period."""
    dates: dict[int, tuple[str, bool]] = {}
    earliest = ("", True)
    for pattern, spelling in (*_FILE_DAYS, *_FILE_PERIODS):
        is_period = (pattern, spelling) in _FILE_PERIODS
        for found in re.finditer(pattern, part, re.IGNORECASE):
            # In capitals and apart from the year, MAR is as likely a ticker.
            is_sure = found[0].isalnum() or not is_period
            words = (word.lower() if is_sure else word for word in found.groups() if word.isalpha())
            if all(map(_is_month, words)) and (start := read_day(found.expand(spelling), periods=True)[0]):
                dates[found.start()] = str(start), is_period
                # No other spelling may share its year.
                part = part[: found.start()] + "#" * len(found[0]) + part[found.end() :]
                # In 2024-05_gdp_Q1_2024 the quarter is what the file covers, and taking it would look ahead.
                if pattern == _YEAR_FIRST:
                    earliest = dates[found.start()]
    if dates:
        return max(dates[max(dates)], earliest, key=lambda date: date[0])
    years = re.findall(_WHOLE_YEAR, part)
    return f"{years[-1]}-01-01" if years else None, True


def _is_month(word: str) -> bool:
    """Three letters count only in English, and not in capitals: "set" is as likely a word."""
    return bool(month_number(word)) if len(word) > 3 else word.lower() in _SHORT_MONTHS and not word.isupper()
