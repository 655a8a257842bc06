"""What the names of files say: which belong together, what to call them, and a glob for those to come."""

import glob
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from itertools import takewhile
from pathlib import PurePosixPath

from tradex.clock import from_micros, utc_now
from tradex.errors import DataError
from tradex.readers.series.vintages import file_vintage

_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|nov(ember)?|"
    "dec(ember)?|enero|febrero|marzo|abril|mayo|junio|julio|agosto|septiembre|octubre|noviembre|diciembre"
)
_DATE = re.compile(
    r"(?<!\d)(\d\d[-_.]\d\d[-_.])?(19|20)\d\d"
    r"([-_.]?(0[1-9]|1[012])([-_.]?[0-3]\d([T_ -]?\d\d([-_.:]?\d\d){1,2}Z?)?)?|[-_.]?[QHWM]\d\d?)?(?!\d)",
    re.IGNORECASE,
)
# MAR and DEC are as likely to be tickers.
_MONTH = re.compile(rf"(?<![^\W\d_])(?![A-Z]{{3}})(?i:{_MONTHS})((?![^\W\d_])|(?=[A-Z][a-z]))")
# Between a word and a year they are months.
_CAPITAL_MONTH = re.compile(rf"(?<=[^\W\d_][-_. ])(?=[A-Z]{{3}})(?i:{_MONTHS})(?=[-_. ]?(19|20)\d\d(?![-_.]?\d))")
# Sales 2024, 2024 Actuals, FY2024 and FY24.
_YEAR = re.compile(r"(?<=[^\W\d_][-_ ])20\d\d(?=/)|(?<![^/])20\d\d(?= [^/]*/)|(?<=(?<![^\W_])FY)(20)?\d\d(?!\d)")
_SHORT_DATE = re.compile(r"(?<![^\W_])\d\d([-_.]\d\d){1,2}(?![^\W_])")
# The folders of a month and a day, below that of a year, which may be open already.
_BELOW_YEAR = re.compile(
    rf"(?<![^/])(?P<year>(19|20)\d\d|\[0-9\]\*)/"
    rf"((?P<number>[01]?\d[-_ ]?)(?i:{_MONTHS})?|(?i:{_MONTHS}))/(?P<day>\d\d?/)?"
)
_MONTH_FOLDER = re.compile(rf"(?<![^/])(?i:{_MONTHS})(?=[-_ ]\[0-9\][^/]*/)")
_COPY = re.compile(r" ?\(\d+\)|(?<![^\W_])(copy|old|new|latest|revised|final|v\d+)(?![^\W_])", re.IGNORECASE)
_GENERATED_ID = re.compile(
    r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|(?<![^\W_])(?=\d*[a-f])(?=[a-f]*\d)[\da-f]{6,}(?![^\W_])"
)
# The numbers that count files, in a name whose dates are \0 and months \1. Those of top10, 5m or last_30_days do not.
_SERIAL = re.compile(
    r"(?<=[\0\1][-_. ])\d+([-_.]\d+)*(?![^\W_])|(?<![^\W_])\d+([-_.]\d+)*(?=[-_. ][\0\1])"  # beside a date
    r"|(?<=[\1])\d\d(?![^\W_])"  # Nov26
    r"|(?<![^\W_])\d\d?([-_.]\d\d?){1,2}(?![^\W_])"  # 05-01-24
    r"|(?<!\d)(\d\d[01]\d[0-3]\d|1\d{9}(\d{3})?)(?!\d)"  # 240105, and a time since 1970
    r"|(?<![^\W_])(?P<kept>(q|w|week|part|batch|page)[-_ ]?)\d+(?![^\W_])"
    r"|(?<![\dv])0\d+(?![^\W_])|(?<=[-_ ])1$",  # the first of many
    re.IGNORECASE,
)
# With fewer digits spelt out, it would find words such as "daily" and "backup".
_ANY_ID = "[0-9a-f]" * 6 + "*"
# It finds each English month and few words, such as ALL or YTD.
_ANY_CAPITAL_MONTH = "[ADFJMNOS][ACEOPU][A-Z]*"
_LOGS = (".jsonl", ".ndjson", ".log")
_LONGEST_NAME = 48
ANY_WORD = "[A-Za-z]*"


def split_ending(path: str) -> tuple[str, str]:
    """A path and its ending, such as ("data/sales", ".csv.gz")."""
    match = re.search(r"(?<=[^/])(\.[A-Za-z]\w{1,6})?(\.gz|\.zst)?$", path)
    return (path[: match.start()], match[0]) if match else (path, "")


def count_dates(path: str) -> int:
    return len(_DATE.findall(PurePosixPath(path).name))


def is_dated(path: str) -> bool:
    return count_dates(path) > 0


def names_a_period(path: str) -> bool:
    """Whether its name has a date or a month, or its folder is a day. A log may start afresh within any period."""
    place = PurePosixPath(path)
    is_month = _MONTH.search(place.stem) and not _MONTH.sub("", place.stem).strip("-_ 0123456789")
    is_day = has_sure_date(path) and len(re.sub(r"\D", "", place.parent.name)) == len("20240131")
    is_day |= re.search(r"(?<![^/])20\d\d/\d\d/\d\d$", str(place.parent)) is not None
    return is_dated(path) or (bool(is_month or is_day) and not path.endswith(_LOGS))


def has_sure_date(path: str) -> bool:
    """Whether its name, or the whole name of its folder, gives a month or a day as 2025-03-01 does."""
    place = PurePosixPath(path)
    dates = [*_DATE.finditer(place.name)] or [*filter(None, [_DATE.fullmatch(place.parent.name)])]
    if len(dates) != 1 or dates[0][1] or not dates[0][4]:
        return False
    try:
        # A run must read the same month in it.
        return from_micros(int(file_vintage(path, None).moments.micros[0])).month == int(dates[0][4])
    except DataError:
        return False


def undated(path: str) -> str:
    """What the files of successive days or months have in common."""
    return "/".join(map(_tidy, _MONTH.sub("", _DATE.sub("", split_ending(path)[0])).split("/")))


def family(path: str) -> str:
    """What the files of successive days, and the copies of one file, have in common."""
    stem, ending = split_ending(path)
    return undated(_COPY.sub(" ", stem) + ending)


def _tidy(text: str) -> str:
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not "\u0300" <= c <= "\u036f")
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", plain)))


def title(paths: Sequence[str]) -> str:
    """The words that start the name of each file, or else the name of their folder."""
    families = [PurePosixPath(family(path)) for path in paths]
    words = families[0].name.split("_")[: len(_common([path.name.lower().split("_") for path in families]))]
    while len(words) > 1 and len("_".join(words)) > _LONGEST_NAME:
        words.pop()
    shared = "_".join(words) or PurePosixPath(*_common([path.parent.parts for path in families])).name
    return shared.encode()[: 2 * _LONGEST_NAME].decode(errors="ignore") or "data"


def _common(sequences: Sequence[Sequence[str]]) -> list[str]:
    """What they all start with."""
    return [items[0] for items in takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))]


def unused(name: str, taken: set[str]) -> str:
    """The name, with a number if it is taken in any letter case. It is taken from now on."""
    free, number = name, 1
    while free.casefold() in taken:
        number += 1
        free = f"{name}_{number}"
    taken.add(free.casefold())
    return free


def patterns(paths: Sequence[str], matching: Callable[[str], Collection[str]], are_events: bool) -> list[str]:
    """Globs that find these files and their successors, and none of the other files that are there.

    Events also come under the next number. For series, such a file is another series.
    """
    wanted = set(paths)
    own = {path: _successors(path) for path in paths}
    distinct = list(dict.fromkeys(own.values()))
    if len(distinct) > 1 and (shared := _shared(paths)) and set(matching(shared)) == wanted:
        onward = _in_later_folders(shared)
        return [onward if are_events and set(matching(onward)) == wanted else shared]
    if are_events:
        opened = list(dict.fromkeys(_successors(path, is_numbered=True) for path in paths))
        for choice in (list(dict.fromkeys(map(_in_later_folders, opened))), opened):
            if {path for pattern in choice for path in matching(pattern)} == wanted:
                return choice
    safe = {pattern for pattern in distinct if set(matching(pattern)) <= wanted}
    return list(dict.fromkeys(own[path] if own[path] in safe else _literal(path) for path in paths))


def with_rotated(pattern: str, matching: Callable[[str], Collection[str]]) -> str:
    """For one log, a pattern that also finds its earlier lines in app.jsonl.1 and app.jsonl.2.gz."""
    if "*" in pattern or not pattern.endswith(_LOGS):
        return pattern
    others = set(matching(f"{pattern}*")) - {*matching(pattern), *matching(f"{pattern}[-._][0-9]*")}
    return pattern if others else f"{pattern}*"


def _successors(path: str, *, is_numbered: bool = False) -> str:
    stem, ending = split_ending(path)
    *folders, name = stem.split("/")
    are_dates = [not path.startswith("/") and re.fullmatch(r"(\w+=)?[\d_-]+", folder) for folder in folders]
    parts = [
        re.sub(r"[\d_-]+$", "[0-9]*", folder) if dated else _literal(folder)
        for folder, dated in zip(folders, are_dates, strict=True)
    ]
    marked = _DATE.sub("\0", _CAPITAL_MONTH.sub("\3", _GENERATED_ID.sub("\2", name)) if is_numbered else name)
    # A name that is only a month would leave a pattern for any file.
    if _MONTH.sub("", marked):
        marked = _MONTH.sub("\1", marked)
    if is_numbered:
        # Before a whole month or day, a number is that of a shop or an account.
        is_whole = (date := _DATE.search(name)) and len(date[0]) > len("2024")
        start = max(marked.find("\0"), 0) if is_whole else 0
        marked = marked[:start] + _SERIAL.sub("\\g<kept>\0", marked[start:])
    pattern = _literal(marked).replace("\0", "[0-9]*").replace("\1", ANY_WORD).replace("\2", _ANY_ID)
    return "/".join([*parts, pattern.replace("\3", _ANY_CAPITAL_MONTH) + _literal(ending)])


def _in_later_folders(pattern: str) -> str:
    """The pattern with any date in the place of each folder that is one, such as 2024 or day=2024-01-31.

    A folder such as "Sales 2024" counts too if its year is recent. Other numbers are more likely those of shops.
    """
    if pattern.startswith("/"):
        return pattern
    last = utc_now().year + 1
    pattern = _BELOW_YEAR.sub(_any_month, pattern)
    pattern = _YEAR.sub(lambda year: "[0-9]" * len(year[0]) if (last - int(year[0])) % 100 <= 6 else year[0], pattern)
    pattern = _MONTH_FOLDER.sub(ANY_WORD, pattern)
    return re.sub(rf"(?<![^/=])(?:{_DATE.pattern})(?=/)", "[0-9]*", pattern, flags=_DATE.flags)


def _any_month(found: re.Match[str]) -> str:
    month, day = "[0-9]*" if found["number"] else ANY_WORD, "[0-9]*/" if found["day"] else ""
    return f"{found['year']}/{month}/{day}"


def _shared(paths: Sequence[str]) -> str | None:
    folders = {path.rpartition("/")[0] for path in paths}
    endings = {split_ending(path)[1] for path in paths}
    if len(folders) > 1 or len(endings) > 1:
        return None
    stems = [split_ending(path)[0] for path in paths]
    start = "".join(_common(stems))
    name_at = len(folders.pop())
    for dated in filter(None, (part.search(stems[0], name_at) for part in (_DATE, _SHORT_DATE, _MONTH))):
        start = start[: dated.start()]
    if start not in stems:
        # A word or a number that the names share only in part is the part that changes.
        start = start.rstrip("0123456789")
        if not all(stem[len(start) :][:1].isdigit() for stem in stems):
            start = re.sub(r"[^\W_]+$", "", start)
    digit = "[0-9]" * all(stem[len(start) :][:1].isdigit() for stem in stems)
    # In the project's own folder, *.csv would also find what `show --output` writes.
    return f"{_literal(start)}{digit}*{_literal(endings.pop())}" if start or digit else None


def _literal(text: str) -> str:
    """Text that neither a glob, nor ${NAME}, nor a leading ~ takes for anything else."""
    escaped = re.sub(r"^~", "[~]", glob.escape(text).replace("${", "$[{]"))
    return re.sub("[\ud800-\udfff]", "?", escaped)
