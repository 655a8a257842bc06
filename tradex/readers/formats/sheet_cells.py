"""What the text of a sheet's cells does not show: which are merged, and which hold a number or a date of their own."""

import datetime as dt
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from tradex.columnar.arrays import texts_of
from tradex.readers.formats.base import DataFile
from tradex.readers.formats.regions import Region
from tradex.readers.problems import AmbiguityError, Offer, quoted
from tradex.readers.totals.labels import is_total_label
from tradex.readers.values.days import read_day, without_clock
from tradex.readers.values.numbers import read_numbers

Cell = tuple[int, int]
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_PERCENTAGE = re.compile(r"[-+]?[\d.,]+\s?%")
# Headers under which a whole number is a label.
_NUMBERED = re.compile(
    r"(.*[\W_])?(id|code|no|nr)\.?|.*(?-i:[a-z]I[Dd])|(order|invoice|receipt|ticket|account)([ _]?(number|#))?|"
    r"year|quarter|month|week|año|ano|jahr|année",
    re.IGNORECASE,
)
_SHORT_DATE = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d\d")


class Sheet(Struct, frozen=True):
    cells: Sequence[Sequence[object]]
    # The same as text.
    rows: list[list[str]]
    # The first and the last cell of each merged range, by row and column.
    merged: Sequence[tuple[Cell, Cell]]


class Column(Struct, frozen=True):
    name: str
    cells: Sequence[object]
    fractions: list[float]
    texts: list[str]
    days: list[dt.date]


def columns_in(sheet: Sheet, body: Region, names: Sequence[str]) -> Iterator[Column]:
    rows = (row[body.left : body.right] for row in sheet.cells[body.top : body.bottom])
    for name, cells in zip(names, zip(*rows, strict=True), strict=False):
        distinct = dict.fromkeys(cells)
        yield Column(
            name,
            cells,
            [cell for cell in distinct if isinstance(cell, float) and not cell.is_integer()],
            [cell.strip() for cell in distinct if isinstance(cell, str) and cell],
            [_day(cell) for cell in distinct if isinstance(cell, dt.date)],
        )


def fill_merged(file: str, sheet: Sheet, body: Region, names: Sequence[str]) -> list[str]:
    """Give a label that is merged down several rows to each of them. An amount counts once, with a warning."""
    warnings: list[str] = []
    merged = [
        (top, bottom, column)
        for (top, column), (bottom, _) in sheet.merged
        if body.top <= top < min(body.bottom, len(sheet.cells))
        and body.left <= column < min(len(sheet.cells[top]), body.left + len(names))
    ]
    amounts = _amounts([sheet.rows[top][column] for top, _, column in merged])
    for top, bottom, column in merged:
        below = (row for row in sheet.rows[top + 1 : bottom + 1] if any(row[body.left : body.right]))
        # A total is known by its blanks.
        rows = [row for row in below if not any(is_total_label(cell) for cell in row if cell[:1].isalpha())]
        text = sheet.rows[top][column]
        if text not in amounts or (text.isdecimal() and _NUMBERED.fullmatch(names[column - body.left].strip())):
            for row in rows:
                row[column] = row[column] or text
        elif rows and not warnings:
            warnings.append(
                f"{file}, row {top + 1}: the number in column {column + 1} is merged down several rows, and was read "
                "in the first alone. If it is a label, write it in each."
            )
    return warnings


def _amounts(texts: list[str]) -> set[str]:
    """Those that are numbers under either decimal mark, with or without a currency."""
    readings = read_numbers(texts_of(texts), suffixes=True).by_mark.values() if texts else ()
    return {text for numbers in readings for text, number in zip(texts, numbers.to_pylist(), strict=True) if number}


def decimal_comma(columns: Sequence[Column]) -> str | None:
    """A text that is a number only with a decimal comma."""
    texts = texts_of([text for column in columns for text in column.texts if "," in text and len(text) < 32])
    shown = read_numbers(texts).only_with(",") if len(texts) else None
    return None if shown is None or not shown.any() else str(texts[int(shown.argmax())].as_py())


def like_thousands(columns: Sequence[Column]) -> str | None:
    """A cell's own number whose text, beside decimal commas, would be read as a thousand times more."""
    texts = (repr(number) for column in columns for number in column.fractions)
    return next(filter(_LIKE_THOUSANDS.fullmatch, texts), None)


def require_one_mark(file: DataFile, columns: Sequence[Column]) -> None:
    """Of columns that are read by one decimal mark."""
    if (comma := decimal_comma(columns)) and (number := like_thousands(columns)):
        which = "" if file.is_private else f", as {number} beside {quoted(comma)}"
        raise AmbiguityError(
            f"{file.content.name} has numbers beside texts with a comma{which}. Nothing was published. "
            'If that is a decimal comma, set read: {decimal: ","}; if not, read: {decimal: "."}.',
            Offer("decimal", ","),
        )


def mixed_percentages(file: str, column: Column) -> Iterator[str]:
    if column.fractions and (text := next(filter(_PERCENTAGE.fullmatch, column.texts), None)):
        yield (
            f'{file}, column "{column.name}": it has numbers beside texts such as {quoted(text)}. A number shown as '
            "10% is read as 0.1, and the text 10% as 10. If they are the same measure, make them all numbers."
        )


def turned_dates(column: Column, is_private: bool) -> dict[int, str]:
    """By row, the dates that have day and month the wrong way round.

    A spreadsheet that opens text in the other order leaves 13/03/2024 as text, and makes 11/03/2024 a day in November.
    """
    if not column.days or any(day.day > 12 for day in column.days):
        return {}
    readings = [read_day(without_clock(text)) for text in column.texts if _SHORT_DATE.match(text)]
    left = [day for pair in readings for day in pair if day]
    if not left or any(day.day <= 12 for day in left):
        return {}
    turned = {day: day.replace(month=day.day, day=day.month) for day in column.days}

    # Monthly dates share their day too, and one of them may have been typed. A swapped month goes on in its texts.
    if len({day.day for day in column.days}) == 1:
        last = max(turned.values())
        following = {day.day for day in left if (day.year, day.month) == (last.year, last.month)}
        if len(following) < 2 and last.day + 1 not in following:
            return {}

    def distance(days: Sequence[dt.date]) -> int:
        return sum(max((min(left) - day).days, (day - max(left)).days, 0) for day in days)

    if distance(list(turned.values())) >= distance(column.days):
        return {}
    reason = f"day and month seem to be swapped under {quoted(column.name)}, where the days past the 12th are text"
    return {
        row: reason if is_private else f"{reason}: {day} would be {turned[day]}"
        for row, cell in enumerate(column.cells)
        if isinstance(cell, dt.date) and turned[day := _day(cell)] != day
    }


def _day(cell: dt.date) -> dt.date:
    return cell.date() if isinstance(cell, dt.datetime) else cell
