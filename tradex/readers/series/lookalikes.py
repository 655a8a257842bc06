"""Periods that only their neighbours explain: 2010-11 as a fiscal year, 2010.1 as October, 2010-02 as a week."""

import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from tradex.readers.series import vocabulary
from tradex.readers.values import cells

_PAIR = r"^(?:FY ?)?([12]\d{3})[-/–](\d\d|\d{4})$"
_DOTTED_MONTH = re.compile(r"[12]\d{3}\.(0[1-9]|1[012]?)")
_NUMBERED = r"^((?:19|20)\d\d)[-/.:]?0?([1-9]\d?)$"
SPAN_WARNING = "its periods span two years, as 2010-11 does. Each was read as its first year."
EPI_WARNING = "these were read as ISO weeks, from Monday. If they start on Sunday, as the CDC's do, write their dates."


def as_first_years(names: list[str], columns: list[pa.Array]) -> tuple[list[str], list[pa.Array]] | None:
    """The header and the columns with each span as its first year. None if they have no spans."""
    if _are_spans(names):
        return [re.sub(_PAIR, r"\1", name) for name in names], columns
    for index, column in enumerate(columns[:8]):
        is_likely = pa.types.is_string(column.type) and _are_spans(cells.sample(column))
        if is_likely and _are_spans(column.drop_null().unique().to_pylist()):
            years = pc.replace_substring_regex(column, _PAIR, r"\1")
            return names, [*columns[:index], years, *columns[index + 1 :]]
    return None


def with_octobers(column: pa.Array) -> pa.Array:
    """A spreadsheet keeps 2010.09, 2010.10 and 2010.11 as numbers, and so drops October's zero."""
    words = cells.sample(column) if pa.types.is_string(column.type) else []
    dotted = [word for word in words if _DOTTED_MONTH.fullmatch(word)]
    if len(dotted) * 2 > len(words) and any(len(word) > 6 for word in dotted):
        return pc.replace_substring_regex(column, r"^[12]\d{3}\.1$", r"\00")
    return column


def as_weeks_or_quarters(name: str, column: pa.Array) -> pa.Array | None:
    """Under such a header 2024-02 is no month. Quarters may be dated by their months, which are three apart."""
    is_week = vocabulary.names_week(name)
    if not (is_week or vocabulary.names_quarter(name)) or column.type not in (pa.string(), pa.int32(), pa.int64()):
        return None
    texts = cells.as_text(column)
    numbers = {int(found[2]) for word in texts.unique().to_pylist() if (found := re.match(_NUMBERED, word or ""))}
    if numbers and (is_week or (max(numbers) <= 4 and len({number % 3 for number in numbers}) > 1)):
        return pc.replace_substring_regex(texts, _NUMBERED, r"\1-W\2" if is_week else r"\1-Q\2")
    return None


def _are_spans(words: Iterable[str]) -> bool:
    pairs = {(int(found[1]), int(found[2])) for word in words if (found := re.match(_PAIR, word))}
    return len(pairs) > 1 and all(second in (first + 1, (first + 1) % 100) for first, second in pairs)
