"""Compare values of different types exactly, with nulls as in SQL."""

from collections.abc import Sequence
from datetime import time
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from tradex.columnar.arrays import null, scalar
from tradex.errors import FormulaError
from tradex.expressions import moments
from tradex.expressions.rows.nodes import Column, Literal, Node, spell
from tradex.expressions.rows.numbers import common_decimal, to_decimal, to_float
from tradex.expressions.rows.times import midnights
from tradex.expressions.rows.types import NUMBERS, Value, as_array, decoded, describe, kind_of, retype_advice

_KERNELS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_COMPARABLE = (*NUMBERS, "text", "boolean", "date", "time", "timestamp")


class Operand(Struct, frozen=True):
    """A value, with the part of the formula that gave it."""

    node: Node
    value: Value


def compare(operator: str, left: Operand, right: Operand, timezone: str) -> Value:
    if "null" in (kind_of(left.value), kind_of(right.value)):
        return null(pa.bool_())
    if isinstance(left.value, pa.DictionaryArray) and isinstance(right.value, pa.Scalar):
        labels = Operand(left.node, left.value.dictionary)
        return compare(operator, labels, right, timezone).take(left.value.indices)
    return pc.call_function(_KERNELS[operator], list(_alike(left, right, timezone)))


def is_among(subject: Operand, items: Sequence[Operand], timezone: str) -> Value:
    """As `subject == item or …`, with one pass over the rows for all the constants."""
    subject = Operand(subject.node, decoded(subject.value))
    constants, verdicts = [], []
    for item in items:
        if (constant := _in_type_of(subject, item, timezone)) is not None:
            constants.append(constant)
        else:
            verdicts.append(compare("==", subject, item, timezone))
    if constants:
        rows, wanted = subject.value, pa.concat_arrays([as_array(constant) for constant in constants])
        if kind_of(rows) == "float":
            rows, wanted = pc.add(rows, scalar(0.0)), pc.add(wanted, scalar(0.0))  # is_in tells -0.0 from 0.
        verdicts.append(pc.if_else(pc.is_valid(rows), pc.is_in(rows, value_set=wanted), null(pa.bool_())))
    return reduce(pc.or_kleene, verdicts) if verdicts else scalar(False)


def _in_type_of(subject: Operand, item: Operand, timezone: str) -> pa.Scalar | None:
    if not isinstance(item.value, pa.Scalar) or not item.value.is_valid or kind_of(subject.value) == "null":
        return None
    no_rows = Operand(subject.node, as_array(subject.value).slice(0, 0))
    constant = _alike(no_rows, item, timezone)[1]
    return constant if constant.type == subject.value.type else None


def _alike(left: Operand, right: Operand, timezone: str) -> tuple[Value, Value]:
    """Both sides in one type."""
    first, second = read_text(left, right.value, timezone), read_text(right, left.value, timezone)
    kinds = {kind_of(first), kind_of(second)}
    if kinds <= set(NUMBERS):
        return _alike_numbers(first, second)
    if kinds == {"date", "timestamp"}:
        return as_timestamp(first, timezone), as_timestamp(second, timezone)
    if len(kinds) == 1 and kinds <= set(_COMPARABLE):
        return first, second
    raise FormulaError(
        f"{describe(left.node, left.value)} cannot be compared with {describe(right.node, right.value)}. "
        + _advice(left, right)
    )


def read_text(operand: Operand, other: Value, timezone: str) -> Value:
    """A text in quotes is a date or a time when it is compared with one."""
    text = operand.node.value if isinstance(operand.node, Literal) else None
    if not isinstance(text, str) or kind_of(other) not in ("date", "time", "timestamp"):
        return decoded(operand.value)
    if kind_of(other) == "time":
        return scalar(moments.read_time(text))
    moment = moments.read_moment(text)
    if moment.time() == time() and not moment.tzinfo:
        return scalar(moment.date())
    return scalar(moment, timezone)


def as_timestamp(value: Value, timezone: str) -> Value:
    if kind_of(value) == "timestamp":
        return value
    starts = midnights(as_array(value), timezone)
    return starts[0] if isinstance(value, pa.Scalar) else starts


def _alike_numbers(left: Value, right: Value) -> tuple[Value, Value]:
    if left.type == right.type:
        return left, right
    if "float" in (kind_of(left), kind_of(right)):
        return to_float(left), to_float(right)
    # Converting the constant spares converting every row.
    if (fitted := _fit(right, left.type)) is not None:
        return left, fitted
    if (fitted := _fit(left, right.type)) is not None:
        return fitted, right
    left, right = to_decimal(left), to_decimal(right)
    common = common_decimal(left.type, right.type)
    return left.cast(common), right.cast(common)


def _fit(value: Value, target: pa.DataType) -> pa.Scalar | None:
    """A constant in the target type, if that loses nothing."""
    if not isinstance(value, pa.Scalar):
        return None
    try:
        return to_decimal(value).cast(target)
    except pa.ArrowInvalid:
        return None


def _advice(left: Operand, right: Operand) -> str:
    if not isinstance(left.node, Column) and isinstance(right.node, Column):
        left, right = right, left
    kinds = kind_of(left.value), kind_of(right.value)
    if kinds == ("timestamp", "time"):
        return f"Write time({spell(left.node)})."
    hint = ""
    if isinstance(right.node, Literal) and kinds[0] == "text" and kinds[1] in NUMBERS:
        hint = f'A text needs quotes: "{spell(right.node)}". '
    elif isinstance(right.node, Literal) and kinds[0] in NUMBERS and kinds[1] == "text":
        hint = "A number needs no quotes. "
    elif kinds[0] in ("date", "timestamp") and kinds[1] in NUMBERS:
        return f'Put a date in quotes, "2024-01-31", or compare a part of it: year({spell(left.node)}).'
    return hint + retype_advice(left.node, kinds[1])
