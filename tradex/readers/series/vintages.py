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
_FILE_DATE = re.compile(r"(?<!\d)(\d\d?)[-_.](\d\d?)[-_.]((?:19|20)\d\d)(?!\d)")
_FILE_PERIOD = re.compile(rf"{_YEAR}([-_.]?(?:[Qq][1-4]|[Mm]?(?:0[1-9]|1[0-2])|[Mm][1-9]))?(?!\d)")


class StatedVintages(Struct, frozen=True):
    moments: Moments
    # Whether they are only months or longer, and so dated before the values came out.
    are_periods: bool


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
    for part in reversed(PurePosixPath(name.replace("\\", "/")).parts):
        day = _day_in(name, part, dayfirst)
        if (stamp := day or _period_in(part)) and (moments := iso_moments(texts_of([stamp]))) is not None:
            return StatedVintages(moments, not day)
    raise DataError(
        f"{name} has no date in its name, and the dataset has vintage: filename. "
        "Rename it with the day it was published, as in rates_2024-01-31.csv."
    )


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


def _period_in(part: str) -> str | None:
    periods = sorted(_FILE_PERIOD.findall(part), key=lambda found: bool(found[1]))
    if periods and not periods[-1][1]:
        year = periods[-1][0]
        beside = re.search(rf"([^\W\d_]*)[-_. ]?{year}[-_. ]?([^\W\d_]*)", part)
        if month := next(filter(None, map(_month_named, beside.groups() if beside else ())), None):
            return f"{year}-{month:02}-01"
    return str(read_day("".join(periods[-1]).replace("_", "-"), periods=True)[0]) if periods else None


def _month_named(word: str) -> int | None:
    """Three letters count only in English, and not in capitals: "set" is as likely a word, and MAR a ticker."""
    return month_number(word) if len(word) > 3 or (word.lower() in _SHORT_MONTHS and not word.isupper()) else None
