"""One spelling of a date or a period, as the day on which it starts."""

import re
import unicodedata
from contextlib import suppress
from datetime import date
from functools import lru_cache

from tradex.config.datasets import Frequency

_MONTH_NAMES = (
    "january enero janeiro januar janner janvier gennaio januari",
    "february febrero fevereiro februar fevrier febbraio februari",
    "march marzo marco marz maerz mrz mars maart mrt",
    "april abril avril aprile",
    "may mayo maio mai maggio mei maj",
    "june junio junho juni juin giugno",
    "july julio julho juli juillet luglio",
    "august agosto aout augustus augusti",
    "september septiembre setiembre setembro septembre settembre",
    "october octubre outubro oktober octobre ottobre",
    "november noviembre novembro novembre",
    "december diciembre dezembro dezember decembre dicembre",
)
_MONTHS = {
    spelling: number
    for number, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for spelling in (name, name[:3], name[:4])
    if spelling != "jui"
}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)(s|r|rs|day|sday|nesday|rsday|urday)?\b[.,]? *")
_FILLER = re.compile(r"\b(de|del|of)\b|(?<=\d)(st|nd|rd|th|er|do|ro|to|o)\b")
_YEAR = r"(?P<year>[12]\d{3})"
# In a run of digits, any other year is more likely part of an id.
_LIKELY_YEAR = r"(?P<year>1[6-9]\d\d|2[01]\d\d)"
_SEP = r"[-/. ,_:]*"
_YEAR_FIRST = re.compile(r"(\d{4})([-/. ])(\d\d?)\2(\d\d?)|(\d{4})([年md])(\d\d?)[月d](\d\d?)日?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_NAMED = [
    re.compile(rf"(?P<day>\d\d?){_SEP}(?P<name>[a-z]+){_SEP}(?P<year>\d{{4}}|\d\d)"),
    re.compile(rf"(?P<name>[a-z]+){_SEP}(?P<day>\d\d?)[-/. ,]+(?P<year>\d{{4}}|\d\d)"),
    re.compile(rf"{_YEAR}{_SEP}(?P<name>[a-z]+){_SEP}(?P<day>\d\d?)"),
]
_QUARTER = r"(?:q|t|k|qtr|quarter|trim|trimestre|quartal)"
_HALF = r"(?:h|s|sem|semestre|halbjahr)"
_ROMAN = {"i": 1, "ii": 2, "iii": 3, "iv": 4}
# Each with the months in one period.
_PERIODS = [
    (re.compile(pattern), months)
    for pattern, months in (
        (rf"(?:yr?|fy)? ?{_YEAR}(?:\.0|-?a1?| annual| \[yr\d{{4}}\])?", 12),
        (rf"{_YEAR}(?:{_SEP}m|[-/ ])(?P<n>\d\d?)", 1),
        (rf"{_YEAR}年(?P<n>\d\d?)月", 1),
        (rf"{_LIKELY_YEAR}[.:]?(?P<n>\d\d)(?:\.0)?", 1),
        (rf"m?(?P<n>\d\d?)[-/. ]{_YEAR}", 1),
        (rf"{_YEAR}{_SEP}{_QUARTER}{_SEP}0?(?P<n>[1-4])", 3),
        (rf"{_YEAR}{_SEP}(?P<n>[1-4]){_SEP}{_QUARTER}", 3),
        (rf"{_YEAR}[-. ]+(?P<n>i|ii|iii|iv)", 3),
        (rf"{_QUARTER} ?(?P<n>[1-4])[-/. ']*(?P<year>\d{{4}}|\d\d)", 3),
        (rf"(?P<n>[1-4]|i|ii|iii|iv)[°. ]*{_QUARTER}{_SEP}(?P<year>\d{{4}}|\d\d)", 3),
        (rf"{_YEAR}{_SEP}{_HALF}(?P<n>[12])", 6),
        (rf"{_HALF}(?P<n>[12]){_SEP}{_YEAR}", 6),
        (rf"(?P<n>[12])[°. ]*{_HALF}{_SEP}{_YEAR}", 6),
        (r"(?P<n>[a-z]{3,})[-/. ,']*(?P<year>\d{4}|\d\d)", 1),
        (rf"{_YEAR}{_SEP}(?P<n>[a-z]{{3,}})\.?", 1),
    )
]
_TWO_DIGITS = re.compile(r"\d\d")
_WEEK = re.compile(rf"{_YEAR}-?w(?P<week>\d\d?)")
_COMPACT = re.compile(rf"{_LIKELY_YEAR}(\d\d)(\d\d)(?:\.0)?")
_CLOCK = re.compile(r"(T|,? +|,? at | - |_)\d\d?:\d\d.*")
_CENTURY_PIVOT = 50
_LENGTHS: dict[int, Frequency] = {1: "month", 3: "quarter", 6: "half", 12: "year"}


@lru_cache(maxsize=4096)
def read_day(text: str, periods: bool = False) -> tuple[date | None, date | None]:
    """The date if the day comes first, and if the month does. Most spellings give the same for both.

    With `periods`, for a column known to hold times, `2024`, `2024-Q1` and `20240131` count too.
    """
    if len(text) > 48 or not _TWO_DIGITS.search(text):
        return None, None
    text = _plain(text)
    if found := _YEAR_LAST.fullmatch(text):
        first, separator, second, year = found.groups()
        if separator == "." and len(year) == 2 and len(first + second) < 4 and not periods:
            return None, None  # a version number
        day_first = _date(_year(year), int(second), int(first))
        month_first = _date(_year(year), int(first), int(second))
        # Nobody who writes dates with points puts the month first, short of proof.
        return day_first, (day_first or month_first) if separator == "." else month_first
    day = _whole_date(text) or (_period(text)[0] if periods else None)
    return day, day


def frequency_of(text: str) -> Frequency:
    """The length of the period that a text spells. Anything else counts as a day."""
    return "day" if len(text) > 48 or any(read_day(text)) else _period(_plain(text))[1]


def without_clock(text: str) -> str:
    return _CLOCK.sub("", text)


def month_number(text: str) -> int | None:
    return _MONTHS.get(_plain(text).rstrip("."))


def _plain(text: str) -> str:
    text = text.casefold()
    if not text.isascii():
        text = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    return _FILLER.sub("", _WEEKDAY.sub("", text)).strip()


def _whole_date(text: str) -> date | None:
    if found := _YEAR_FIRST.fullmatch(text):
        year, _, month, day = (part for part in found.groups() if part)
        return _date(int(year), int(month), int(day))
    for pattern in _NAMED:
        if (found := pattern.fullmatch(text)) and found["name"] in _MONTHS:
            return _date(_year(found["year"]), _MONTHS[found["name"]], int(found["day"]))
    return None


def _period(text: str) -> tuple[date | None, Frequency]:
    # Publishers mark provisional figures beside the period.
    text = re.sub(r" ?(\*+|\([a-z*]\)|\[([a-z]|note \d+)\]| [pre])$", "", text)
    if found := _COMPACT.fullmatch(text):
        return _date(*map(int, found.groups())), "day"
    if found := _WEEK.fullmatch(text):
        with suppress(ValueError):
            return date.fromisocalendar(int(found["year"]), int(found["week"]), 1), "week"
    for pattern, months in _PERIODS:
        if found := pattern.fullmatch(text):
            part = found.groupdict().get("n", "1")
            number = int(part) if part.isdecimal() else (_ROMAN if months == 3 else _MONTHS).get(part)
            if number:
                return _date(_year(found["year"]), (number - 1) * months + 1, 1), _LENGTHS[months]
    return None, "day"


def _year(digits: str) -> int:
    year = int(digits)
    return year if len(digits) > 2 else year + (2000 if year < _CENTURY_PIVOT else 1900)


def _date(year: int, month: int, day: int) -> date | None:
    try:
        return date(year, month, day)
    except ValueError:
        return None
