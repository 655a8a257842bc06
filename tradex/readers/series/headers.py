"""The headers of a series file: which row names the columns, and what the rows around it add."""

import re
from collections.abc import Sequence
from datetime import date
from itertools import pairwise

from tradex.readers.formats.base import Rows
from tradex.readers.headers import day_of, find_header, fold, is_comment, is_labels, is_like_data, is_number, is_value
from tradex.readers.series import vocabulary
from tradex.readers.series.split_periods import joined_header, spread

_LOOK_AHEAD = 8
_DETAIL = re.compile(r"[^\W\d]{4}[^\d:]*: ")  # Updated: 12.04.2024 10:00
# A thirteenth month or a fifth quarter holds the year's average.
WHOLE_YEAR = ("m13", "q05", "s03", "annual")


def is_meant_as_time(cell: str) -> bool:
    """Whether a cell that is no time looks like a failed one, rather than a label or a note."""
    if _DETAIL.match(cell):
        return False
    return sum(map(str.isdigit, cell)) >= max(sum(map(str.isalpha, cell)), 1) or bool(day_of(cell))


def period_columns(header: Sequence[str]) -> list[int]:
    """The columns whose headers are periods. A lone number such as 2000 needs its neighbours to agree."""
    found = [index for index, cell in enumerate(header) if day_of(cell)]
    has_other_numbers = any(is_value(cell) and not day_of(cell) for cell in header)
    return [] if has_other_numbers else found


def find_series_header(rows: Rows, name: str, expected: Sequence[str]) -> int:
    filled = [index for index, row in enumerate(rows) if any(row)]
    for position, index in enumerate(filled):
        below = [rows[other] for other in filled[position + 1 : position + 1 + _LOOK_AHEAD]]
        if len(below) > 1 and filled[position + 1] == index + 1 and joined_header(name, rows[index], *below[:2]):
            return index + 1
        if _heads_periods(rows[index], below) and not _is_under_names(rows[index], rows[:index]):
            return index
        if position and (column := _time_column(rows[index], below)) is not None:
            header = _name_row(rows, index, column, expected)
            if header is not None:
                return header
        elif not position and _time_column(rows[index], below) is not None:
            break
    return find_header(rows, name, expected)


def _cell(row: Sequence[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def _heads_periods(row: Sequence[str], below: Rows) -> bool:
    columns = period_columns(row)
    if not columns or not below or (columns[0] == 0 and day_of(_cell(below[0], 0))):
        return False
    if len(columns) == 1 and (any(row[columns[0] + 1 :]) or sum(map(bool, row)) < 3):
        return False
    if len(columns) == 1 and row[columns[0]].isdecimal() and is_like_data(row, below):
        return False
    if any(day_of(cell) for other in below[-2:] for cell in other[:1]):
        return False
    under = [cell for other in below for column in columns[-20:] if (cell := _cell(other, column))]
    days = [day_of(row[column]) or date.min for column in columns]
    steps = {a < b for a, b in pairwise(days) if a != b}
    is_sequence = len(steps) <= 1 or len(columns) > 3
    times_under = sum(bool(day_of(cell)) for cell in under)
    has_figures = any(map(is_value, under)) or len(columns) > 3
    return is_sequence and has_figures and times_under * 2 <= len(under) and all(len(o) > 1 for o in below[:1])


def _is_under_names(row: Sequence[str], above: Rows) -> bool:
    """Whether a row with a year or two, such as a price of 1999, is one of a table whose header is above it."""
    columns = period_columns(row)
    is_plain = bool(row[0]) and len(columns) < 3 and all(row[index].isdecimal() for index in columns)
    names = (set(filter(None, other)) for other in above if is_labels(other) and not is_comment(other))
    return is_plain and any(len(found) >= sum(map(bool, row)) for found in names)


def _time_column(row: Sequence[str], below: Rows) -> int | None:
    """If this row starts a run of observations, the column of their times."""
    run = [row, *below]
    for column, cell in enumerate(row[:64]):
        if not day_of(cell):
            continue
        timed = [other for other in run if day_of(_cell(other, column))]
        has_figures = any(is_number(c) for other in timed for index, c in enumerate(other) if index != column)
        # Details such as "Updated,2024-01-31" have a label before the date, and nothing after it.
        is_detail = column > 0 and sum(map(bool, row)) <= 2 and not any(map(is_value, row[:column]))
        is_run = len(timed) * 2 > len(run) or (column == 0 and not any(_is_wider(o, row) for o in below))
        if is_run and (has_figures or column == 0) and not is_detail and len(row) > 1:
            heads_later = any(vocabulary.names_time(_cell(other, column)) for other in below[:3])
            if not heads_later or (has_figures and day_of(_cell(below[0], column))):
                return column
    return None


def _is_wider(row: Sequence[str], other: Sequence[str]) -> bool:
    return sum(map(bool, row)) > sum(map(bool, other))


def _is_name(cell: str) -> bool:
    return bool(cell) and not is_value(cell) and not day_of(cell)


def _name_row(rows: Rows, start: int, time: int, expected: Sequence[str]) -> int | None:
    """Among the rows above the first observation, the one that names the series."""
    body = [row for row in rows[start : start + 40] if day_of(_cell(row, time))]
    used = {index for row in body for index, cell in enumerate(row) if cell and index != time}
    names = {
        index: {cell for column in used if _is_name(cell := _cell(rows[index], column))}
        for index in range(start)
        if not is_comment(rows[index])
    }
    labelled = [index for index in names if names[index] and len(rows[index]) > max(used)]
    if not labelled:
        # Series may be named by numbers.
        numbered = [index for index in range(start) if sum(map(bool, rows[index])) > 1 or not used]
        return next((i for i in reversed(numbered) if not is_meant_as_time(_cell(rows[i], time))), None)
    wanted = {fold(column) for column in expected}
    for index in reversed(labelled):
        corner = _cell(rows[index], time)
        is_named = vocabulary.names_time(corner) or vocabulary.names_series_id(corner) or fold(corner) in wanted
        if is_named and sum(map(bool, rows[index])) > len(used) / 2:
            return index
    top = labelled[-1]
    while top and any(rows[top - 1]):
        top -= 1
    block = [index for index in labelled if index >= top]
    if start - top > 2 and not _cell(rows[labelled[0]], time):
        block = labelled  # an empty row among the metadata
    most = max(len(names[index]) for index in block)
    best = [index for index in block if len(names[index]) == most]
    # A row with nothing but the name of the time column ends a header of several levels.
    has_levels = sum(map(bool, rows[start - 1])) == 1
    if has_levels or not _cell(rows[best[0]], time):
        return best[0]
    return next((index for index in reversed(best) if _cell(rows[index], time)), best[0])


def distinct_names(header: Sequence[str], levels: Rows, columns: Sequence[int]) -> list[str]:
    """The names of those columns. Where they repeat, the other header rows go before them."""
    names = _with_levels([header[column] for column in columns], header, levels, columns)
    if len(set(names)) < len(names):
        merged = _with_levels(spread(header, columns), header, levels, columns)
        return merged if len(set(merged)) == len(merged) else names
    return names


def _with_levels(names: list[str], header: Sequence[str], levels: Rows, columns: Sequence[int]) -> list[str]:
    for level in levels:
        if len(set(names)) == len(names) and all(names):
            break
        if not any(level[1:]):
            continue
        step = -1 if vocabulary.code_rank(header[0]) == 0 else 1  # the ticker goes first
        joined = [".".join(filter(None, pair[::step])) for pair in zip(spread(level, columns), names, strict=True)]
        if len(set(filter(None, joined))) > len(set(filter(None, names))):
            names = joined
    return names
