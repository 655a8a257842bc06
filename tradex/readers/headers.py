"""Tell names from values, find the header among titles and notes, and give each column one name."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from datetime import date
from functools import lru_cache

from tradex.readers.problems import AmbiguityError, Offer
from tradex.readers.values.days import read_day, without_clock

_VALUE = re.compile(r"[-+($€£ ]*\d[\d\s.,:/'TZe+-]*[%)€]?")
_NUMBER = re.compile(r"[-+−(]?\D{0,4}\d[\d.,'’\s]*([eE][-+]?\d+)?\s?\D{0,3}")
_TIME = re.compile(r"\d+[-/:]\d|\d+\.\d\d?\.\d")
_DIGITS = re.compile(r"\d+")
_RULE = re.compile(r"[-=*_+:]{2,}")
_PERIOD = re.compile(r"(19|20)\d\d([-/]\d\d?){0,2}")


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.replace("\ufeff", "").split())).casefold()


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number, a date or a time."""
    return _VALUE.fullmatch(cell) is not None


def day_of(cell: str) -> date | None:
    """The day on which a date, time or period starts, by either order of day and month."""
    day_first, month_first = read_day(without_clock(cell), periods=True)
    return day_first or month_first


def is_period(cell: str) -> bool:
    """Whether a cell is a week, a month or longer, and not one day."""
    return bool(day_of(cell)) and not any(read_day(without_clock(cell))) and not re.match(r"\d{8}", cell)


def is_number(cell: str) -> bool:
    return len(cell) < 48 and _NUMBER.fullmatch(cell) is not None


def find_header(rows: Sequence[Sequence[str]], name: str, expected: Collection[str] = ()) -> int:
    """The row that names the columns: the widest row of labels above the data."""
    filled = [0 if is_comment(row) else sum(map(bool, row)) for row in rows]
    if not any(filled):
        filled = [sum(map(bool, row)) for row in rows]
    best = next(index for index, count in enumerate(filled) if count)
    wanted = {fold(column) for column in expected}
    widest = max(filled)
    for index in range(best + 1, len(rows)):
        row, count = rows[index], filled[index]
        if not count:
            continue
        if is_labels(row):
            gain = _matches(row, wanted) - _matches(rows[best], wanted)
            if (gain > 0 and count >= filled[best]) or (gain >= 0 and _outranks(rows, filled, index, best)):
                best = index
        elif count > max(2, widest * 0.6) and filled[best] > widest / 2:
            break
    below = [row for row in rows[best + 1 : best + 6] if any(row)]
    if _matches(rows[best], wanted) == 0 and (_is_data(rows[best]) or is_like_data(rows[best], rows[best + 1 :])):
        width = max(index + 1 for row in (rows[best], *below) for index, cell in enumerate(row) if cell)
        raise AmbiguityError(
            f"{name} seems to have no header: its first row holds values, not column names. Name its columns, as in "
            "read: {names: [day, amount]}, or set read: {header_row: N} to the line that has the names.",
            Offer("names", tuple(f"column_{number}" for number in range(1, width + 1))),
        )
    return best


def _outranks(rows: Sequence[Sequence[str]], filled: list[int], index: int, best: int) -> bool:
    """Whether a later row of labels shows that the best one so far was a title."""
    after_gap = filled[index - 1] == 0
    between = [rows[other] for other in range(best + 1, index) if filled[other]]
    below = [row for row in rows[index + 1 : index + 6] if any(row)]
    heads_values = bool(below) and all(any(map(is_value, row)) for row in below)
    if filled[index] > filled[best]:
        if len(rows[index]) > len(rows[best]):
            if filled[best] == 1 and filled[index] > 2 and _heads_sections(rows[index], below):
                return True
            # Unless this is a row with a stray separator, the rows below are as wide.
            return all(len(row) > len(rows[best]) for row in below[:1]) and (bool(below) or filled[best] == 1)
        return heads_values or after_gap or filled[index] >= 2 * filled[best]
    # A statement leaves the corner above its accounts blank.
    if filled[best] == 1 and len(rows[index]) == 2 and not rows[index][0] and after_gap:
        return any(kinds_of(row) == {1: False} for row in below)
    if filled[index] < filled[best] or not heads_values:
        return False
    first = next(cell for cell in rows[best] if cell)
    repeats_names = len(set(filter(None, rows[best]))) <= filled[best] / 2
    return first.endswith(":") or repeats_names or (after_gap and filled[best] == 2 and len(between) < 12)


def _heads_sections(header: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether the rows below fit a header, but for the titles of their sections."""
    rows = [row for row in below if len(row) > 1]
    return bool(rows) and all(len(row) == len(header) and any(map(is_value, row)) for row in rows)


def is_comment(row: Sequence[str]) -> bool:
    return bool(row) and (row[0].startswith(("# ", "##", "```")) or is_rule(row))


def is_rule(row: Sequence[str | None]) -> bool:
    """Whether a row only draws a line, as query tools do below a header."""
    return any(cell and len(cell) > 2 for cell in row) and all(not cell or _RULE.fullmatch(cell) for cell in row)


def is_labels(row: Sequence[str]) -> bool:
    values = [cell for cell in row if is_value(cell)]
    return not values or (len(values) > 1 and all(map(_PERIOD.fullmatch, values)) and not is_value(row[0]))


def _is_data(row: Sequence[str]) -> bool:
    values = [cell for cell in row if is_value(cell)]
    is_counting = values == [str(number) for number in range(len(values))]
    return not is_labels(row) and not is_counting and len(values) * 2 >= sum(map(bool, row))


def is_like_data(row: Sequence[str], later: Sequence[Sequence[str]]) -> bool:
    """Whether a row has its values where the rows below do, and a date, a fraction, or a word such as they have."""
    if not has_values_in_place(row, later):
        return False
    if any(is_value(cell) and not cell.isdecimal() for cell in row):
        return True
    words = {index: cell for index, cell in enumerate(row) if cell and not is_value(cell)}
    # A row with all its words may be the header again.
    others = (other for other in later if not words.items() <= set(enumerate(other)))
    shapes = {(index, _DIGITS.sub("0", word)) for index, word in words.items()}
    return any((index, _DIGITS.sub("0", cell)) in shapes for other in others for index, cell in enumerate(other))


def has_values_in_place(row: Sequence[str], later: Sequence[Sequence[str]]) -> bool:
    """Whether a row has values, in the same columns as the rows below."""
    kinds, below = kinds_of(row), [other for other in later[:5] if any(other)]
    return bool(kinds and below) and sum(kinds_of(other) == kinds for other in below) * 2 >= len(below)


def kinds_of(row: Sequence[str]) -> dict[int, bool]:
    """For each column in which a row has a value, whether that is a date or a time."""
    return {index: _TIME.match(cell) is not None for index, cell in enumerate(row) if cell and is_value(cell)}


def _matches(row: Sequence[str], wanted: set[str]) -> int:
    return len(wanted.intersection(map(fold, row))) if wanted else 0


def name_columns(name: str, header: Sequence[str], spellings: Iterable[str]) -> tuple[list[str], list[str]]:
    """Distinct names, spelt as the first of `spellings` that matches, and warnings about repeats."""
    spellings = list(spellings)
    by_fold = {fold(spelling): spelling for spelling in reversed(spellings)}
    folded = [fold(cell) for cell in header]
    in_header = set(folded)
    cells = [unicodedata.normalize("NFC", " ".join(cell.replace("\ufeff", "").split())) for cell in header]
    # Of names that differ only by case, each keeps the column that it had, in whatever order they come.
    numbered = {found[1]: found[0] for spelling in spellings if (found := re.fullmatch(r"(.+)_\d+", spelling))}
    spelt = set(cells)
    names: list[str] = []
    taken: set[str] = set()
    warnings = []
    for position, (column, key) in enumerate(zip(cells, folded, strict=True), 1):
        known = by_fold.get(key, column)
        had = numbered.get(column) if known != column else None
        if had and fold(had) not in taken and fold(had) not in in_header:
            key, column = fold(had), had
        elif not column or key in taken or (known != column and known in spelt):
            stem, number = (column, 2) if column else ("column", position)
            while (key := fold(f"{stem}_{number}")) in taken or key in in_header:
                number += 1
            if column:
                warnings.append(f'{name} has two columns named "{stem}". The later one is "{stem}_{number}".')
            column = f"{stem}_{number}"
        taken.add(key)
        names.append(by_fold.get(key, column))
    return names, warnings
