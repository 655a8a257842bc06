"""The functions of text that Arrow does not have ready."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tradex.columnar.arrays import null, scalar
from tradex.columnar.texts import as_text
from tradex.errors import FormulaError
from tradex.expressions.rows.types import Value


def contains(texts: Value, part: Value) -> Value:
    if not isinstance(part, pa.Scalar):
        raise FormulaError('contains looks for a text in quotes. Write it as contains(x, "text").')
    return pc.match_substring(texts, part.as_py()) if part.is_valid else null(pa.bool_())


def concat(parts: Sequence[Value]) -> Value:
    return pc.binary_join_element_wise(*map(as_text, parts), scalar(""), null_handling="replace")


def extract(texts: Value, pattern: str) -> Value:
    """The first group of the first match, or the whole match if there is no group. Null where that is nothing."""
    try:
        matched = pc.match_substring_regex(texts, pattern)
    except pa.ArrowInvalid as error:
        raise FormulaError(f"extract needs a regular expression, as RE2 reads them. {error}.") from None
    anywhere = f"^(?s:.*?)({pattern})(?s:.*)"
    try:
        found = pc.replace_substring_regex(texts, anywhere, r"\2")
    except pa.ArrowInvalid:  # The pattern has no group of its own.
        found = pc.replace_substring_regex(texts, anywhere, r"\1")
    return pc.if_else(pc.and_(matched, pc.not_equal(found, scalar(""))), found, null(pa.string()))
