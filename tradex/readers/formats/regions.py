"""The tables in a grid of cells, which may be stacked or side by side."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile

from msgspec import Struct
from msgspec.structs import replace

from tradex.errors import DataError
from tradex.readers.formats.base import HEAD_ROWS, DataFile, Rows
from tradex.readers.headers import day_of, fold, is_comment, is_labels, is_number, is_period, is_value, kinds_of
from tradex.readers.values.cells import MISSING_MARKS

Row = Sequence[str]
_PERIOD_NAMES = ("week", "month", "quarter", "year", "period")


class Region(Struct, frozen=True):
    """One table with its titles. `bottom` and `right` are the first row and column that are not in it."""

    top: int
    bottom: int
    left: int = 0
    right: int | None = None
    # False where one table with blanks would look the same.
    is_certain: bool = True

    def cut(self, rows: Rows, most: int | None = None) -> Rows:
        own = rows[self.top : self.bottom if most is None else min(self.bottom, self.top + most)]
        return [row[self.left : self.right] for row in own] if self.is_beside_another else own

    @property
    def is_beside_another(self) -> bool:
        return bool(self.left or self.right)


def find_regions(file: DataFile, rows: Rows, may_stack: bool) -> list[Region]:
    """The tables among these rows, from left to right and from top to bottom."""
    bands = _side_by_side(file, rows, Region(0, len(rows)))
    if len(bands) == 1 and not may_stack:
        return bands
    stacks = [_stacked(file, rows, band) for band in bands]
    return [
        piece
        for stack in stacks
        for region in stack
        for piece in (_side_by_side(file, rows, region) if len(stack) > 1 else stack)
    ]


def guess_header(file: DataFile, rows: Rows) -> int:
    """The header among the first rows, or the first row if it cannot be told."""
    try:
        return file.find_header(rows[:HEAD_ROWS]) if any(map(any, rows[:HEAD_ROWS])) else 0
    except DataError:
        return 0


def _filled(row: Row) -> int:
    return len(row) - row.count("")


def _has_value(row: Row) -> bool:
    return any(map(is_value, row))


def _is_title(row: Row) -> bool:
    first = next(filter(None, row), "")
    return is_comment(row) or first.endswith(":") or (_filled(row) == 1 and not is_value(first))


def _stacked(file: DataFile, all_rows: Rows, band: Region) -> list[Region]:
    rows = band.cut(all_rows)
    header = guess_header(file, rows)
    above = [
        index
        for index in range(header)
        if _heads_a_list(rows, index) or (not file.for_series and _heads_words(rows, index, header))
    ]
    headers = [*above, header, *_later_headers(file, rows, header)]
    tops = [0, *(_top(rows, index, before) for before, index in pairwise(headers)), len(rows)]
    return [replace(band, top=band.top + top, bottom=band.top + bottom) for top, bottom in pairwise(tops)]


def _below(rows: Rows, index: int) -> list[Row]:
    return [row for row in rows[index + 1 : index + 6] if any(row)]


def _may_be_header(row: Row) -> bool:
    names = [cell for cell in row if cell]
    is_distinct = len(set(names)) == len(names) > 1
    return is_distinct and is_labels(row) and not _is_title(row) and MISSING_MARKS.isdisjoint(map(str.lower, names))


def _values_under(header: Row, row: Row) -> int:
    """How many values a row has under names. 0 if it has any under none, but for a first column."""
    named = [index < len(header) and bool(header[index]) for index in kinds_of(row) if index or header[0]]
    return len(named) if all(named) else 0


def _heads_a_list(rows: Rows, index: int) -> bool:
    """Whether a row above the main header starts a table of figures, and not a block of details."""
    header, (first, second) = rows[index], [*rows[index + 1 : index + 3], (), ()][:2]
    if not _may_be_header(header) or _has_value(header) or not _values_under(header, first) or _is_title(first):
        return False
    if all(kinds_of(first).values()):
        return False
    return kinds_of(second) == kinds_of(first) if any(second) else _filled(header) > 2


def _heads_words(rows: Rows, index: int, main: int) -> bool:
    """Whether a row above the main header starts a table with no figures. Pairs are details, if the main has any."""
    block = list(takewhile(any, rows[index:main]))
    if len(block) < 3 or index + len(block) == main or (index and _filled(rows[index - 1]) > 1):
        return False
    is_even = all(_filled(row) == _filled(block[0]) and not _is_title(row) and not _has_value(row) for row in block)
    return (
        is_even and _may_be_header(block[0]) and (_filled(block[0]) > 2 or not any(map(_has_value, _below(rows, main))))
    )


def _later_headers(file: DataFile, rows: Rows, header: int) -> Iterator[int]:
    first_titles = {tuple(filter(None, row)) for row in rows[:header]}
    last: int | None = None  # the last row of data under `header`
    for index in range(header + 1, len(rows)):
        row = rows[index]
        is_apart = last is not None and last < index - 1
        if last is not None and (is_apart or not _has_value(row)) and _may_be_header(row):
            if list(map(fold, filter(None, row))) == list(map(fold, filter(None, rows[header]))):
                # Exports that were joined into one file are one table, unless each has a title of its own.
                is_new = any(
                    any(title) and tuple(filter(None, title)) not in first_titles for title in rows[last + 1 : index]
                )
            else:
                is_new = _starts_table(row, rows[last], _below(rows, index), is_apart)
            if is_new:
                header, last = index, None
                yield index
                continue
        is_data = any(row) and not _is_title(row)
        # Rows of metadata may lie between the header of series and their first observation.
        if is_data and (
            last is not None or not file.for_series or index > header + 40 or file.suits([rows[header], row])
        ):
            last = index


def _starts_table(row: Row, before: Row, below: list[Row], is_apart: bool) -> bool:
    if not below:
        return False
    if not is_apart:
        # A row of data may have words in the place of its numbers, and then the rows around it are alike.
        is_other_width = len(below) > 1 and len(before) != len(row) == len(below[0]) == len(below[1])
        kinds, count = kinds_of(below[0]), _values_under(row, below[0])
        is_unlike = count == _filled(row) or (kinds != kinds_of(before) and [kinds] == list(map(kinds_of, below[1:2])))
        return _has_value(before) and ((count > 0 and is_other_width) or (count > 1 and is_unlike))
    if _has_value(row):  # periods, which must not be a row of data
        return kinds_of(row) != kinds_of(before) and not any(kinds_of(below[0]).values()) and _has_value(below[0])
    if _values_under(row, below[0]):
        return True
    is_list = len(below) > 1 and _filled(row) == _filled(below[0]) == _filled(below[1]) and not _is_title(below[0])
    return is_list and (_has_value(before) or len(row) != len(before))


def _top(rows: Rows, header: int, limit: int) -> int:
    """Where the titles above a header begin: at the first gap, if there is one."""
    top = header
    while top - 1 > limit and (not any(rows[top - 1]) or _is_title(rows[top - 1])):
        top -= 1
    return next((index for index in range(top, header) if not any(rows[index])), top)


def _side_by_side(file: DataFile, all_rows: Rows, region: Region) -> list[Region]:
    rows = region.cut(all_rows)
    head = [row for row in rows[:HEAD_ROWS] if len(row) > 3 and _filled(row) > 1]
    width = max(map(len, head), default=0)
    used = [any(index < len(row) and row[index] for row in head) for index in range(width)]
    for start in range(2, width - 1):
        if not used[start] or sum(used[:start]) < 2 or sum(used[start:]) < 2:
            continue
        has_gap = not used[start - 1]
        starts_series = file.names_time and any(
            map(file.names_time, (row[start] for row in head[:8] if start < len(row)))
        )
        around = (map(fold, row[start - 1 : start + 2]) for row in head[:8])
        starts_periods = [False, True, False] in ([name in _PERIOD_NAMES for name in names] for names in around)
        if not (has_gap or starts_series or starts_periods):
            continue
        if (is_certain := _are_two_tables(rows, start, has_gap, file.for_series)) is not None:
            rest = replace(region, left=region.left + start, is_certain=is_certain)
            return [replace(region, right=rest.left - has_gap), *_side_by_side(file, all_rows, rest)]
    return [region]


def _are_two_tables(rows: Rows, start: int, has_gap: bool, for_series: bool) -> bool | None:
    """Of the columns before `start` and the rest: True if they surely are, False if they may be, None if not."""
    left, right = (
        {index: row[side] for index, row in enumerate(rows) if _filled(row[side]) > 1}
        for side in (slice(start), slice(start, None))
    )
    ours, theirs = ([index for index, row in side.items() if _has_value(row)] for side in (left, right))
    if not ours or not theirs or min(right) == theirs[0] or not all(right[index][0] for index in theirs):
        return None
    if not any(is_number(cell) and not day_of(cell) for index in ours[:8] for cell in left[index][1:]) and not has_gap:
        return None
    pairs = [(next(filter(None, left[index])), right[index][0]) for index in theirs[:50] if index in left]
    are_times = bool(pairs) and sum(bool(day_of(a) and day_of(b)) for a, b in pairs) * 2 > len(pairs)
    if are_times and (for_series or has_gap) and not all(_may_be_one_time(a, b, for_series) for a, b in pairs):
        return True
    is_labelled = not all(is_number(cell := right[index][0]) and not day_of(cell) for index in theirs)
    is_unbroken = set(right).issuperset(index for index in ours if theirs[0] <= index <= theirs[-1])
    is_uneven = is_unbroken and (abs(ours[0] - theirs[0]) > 0 or abs(ours[-1] - theirs[-1]) > 1)
    if not has_gap:
        is_shorter = ours[0] == theirs[0] and len(theirs) * 2 <= len(ours)
        return False if is_uneven and is_shorter and not for_series else None
    corners = {fold(next(filter(None, side[min(side)]))) for side in (left, right)}
    if is_labelled and (is_uneven or (len(corners) == 1 and not are_times)):
        return True
    return False if not are_times and (is_labelled or (is_uneven and not for_series)) else None


def _may_be_one_time(first: str, second: str, for_series: bool) -> bool:
    """Whether two times may be of one row: the same, or a day and its period, or two dates of an event."""
    if not (day := day_of(first)) or not (other := day_of(second)):
        return True
    if is_period(second) and not is_period(first):
        return other.year == day.year and other <= day
    return day == other or (not for_series and abs((other - day).days) < 28)
