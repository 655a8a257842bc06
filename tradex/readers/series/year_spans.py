"""Fiscal and school years, such as 2010-11, which one by one could pass for months."""

import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from tradex.readers.values import cells

_PAIR = r"^(?:FY ?)?([12]\d{3})[-/–](\d\d|\d{4})$"
WARNING = "its periods span two years, as 2010-11 does. Each is dated on 1 January of its first."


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


def _are_spans(words: Iterable[str]) -> bool:
    pairs = {(int(found[1]), int(found[2])) for word in words if (found := re.match(_PAIR, word))}
    return len(pairs) > 1 and all(second in (first + 1, (first + 1) % 100) for first, second in pairs)
