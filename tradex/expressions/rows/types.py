"""The kinds of value that row formulas meet."""

from typing import TypeAlias

import pyarrow as pa

from tradex.expressions.rows.nodes import Column, Node, spell
from tradex.expressions.syntax import shorten

# A constant stays a scalar until the end, so that it is converted once and not once for each row.
Value: TypeAlias = "pa.Array | pa.Scalar"

NUMBERS = ("integer", "decimal", "float")
_KINDS = (
    (pa.types.is_null, "null"),
    (pa.types.is_integer, "integer"),
    (pa.types.is_decimal, "decimal"),
    (pa.types.is_floating, "float"),
    (pa.types.is_boolean, "boolean"),
    (pa.types.is_timestamp, "timestamp"),
    (pa.types.is_date, "date"),
    (pa.types.is_time, "time"),
    (pa.types.is_string, "text"),
    (pa.types.is_large_string, "text"),
    (pa.types.is_string_view, "text"),
)


def kind_of(value: Value) -> str:
    """The value's type, in the words of `columns:`."""
    stored = value.type.value_type if pa.types.is_dictionary(value.type) else value.type
    return next((kind for test, kind in _KINDS if test(stored)), None) or str(stored)


def describe(node: Node, value: Value) -> str:
    name = f'column "{node.name}"' if isinstance(node, Column) else shorten(spell(node))
    return f"{name} ({kind_of(value)})"


def retype_advice(node: Node, kind: str) -> str:
    if not isinstance(node, Column) or kind not in (*NUMBERS, "text", "boolean", "date", "timestamp"):
        return "Correct the formula."
    declared = "decimal(2)" if kind == "decimal" else kind
    return f"Correct the formula, or set the type in its dataset: columns: {{{node.name}: {declared}}}."


def as_array(value: Value, length: int = 1) -> pa.Array:
    return pa.repeat(value, length) if isinstance(value, pa.Scalar) else value


def decoded(value: Value) -> Value:
    if not pa.types.is_dictionary(value.type):
        return value
    return as_array(value).dictionary_decode()[0] if isinstance(value, pa.Scalar) else value.dictionary_decode()
