"""Bring the values that `coalesce` and `where` choose between to one type."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tradex.columnar.arrays import null
from tradex.errors import FormulaError
from tradex.expressions.rows.comparisons import Operand, as_timestamp, read_text
from tradex.expressions.rows.numbers import to_decimal, to_float
from tradex.expressions.rows.types import NUMBERS, Value, describe, kind_of, retype_advice
from tradex.limits import DECIMAL_DIGITS

_TIMES = ("date", "time", "timestamp")


def in_one_type(function: str, options: Sequence[Operand], timezone: str) -> list[Value]:
    timed = next((option for option in options if kind_of(option.value) in _TIMES), options[0])
    values = [read_text(option, timed.value, timezone) for option in options]
    typed = [(option, value) for option, value in zip(options, values, strict=True) if kind_of(value) != "null"]
    kinds = {kind_of(value) for _, value in typed}
    if "float" in kinds and kinds <= set(NUMBERS):
        return [to_float(value) for value in values]
    if "decimal" in kinds and kinds <= set(NUMBERS):
        return _as_decimals(values)
    if kinds == {"date", "timestamp"}:
        stamp = pa.timestamp("us", timezone)
        return [as_timestamp(value, timezone) if kind_of(value) == "date" else value.cast(stamp) for value in values]
    # An id may be all digits in one file and not in the next.
    if kinds == {"integer", "text"}:
        return [value.cast(pa.string()) for value in values]
    if len(kinds) > 1:
        first = typed[0][0]
        other = next(option for option, value in typed if kind_of(value) != kind_of(typed[0][1]))
        raise FormulaError(
            f"{function} cannot choose between {describe(first.node, first.value)} and "
            f"{describe(other.node, other.value)}. {retype_advice(first.node, kind_of(other.value))}"
        )
    return [value.cast(typed[0][1].type if typed else pa.null()) for value in values]


def without_nan(value: Value) -> Value:
    return pc.if_else(pc.is_nan(value), null(value.type), value) if kind_of(value) == "float" else value


def _as_decimals(values: Sequence[Value]) -> list[Value]:
    exact = [to_decimal(value) for value in values]
    common = pa.decimal128(DECIMAL_DIGITS, max(value.type.scale for value in exact))
    try:
        return [value.cast(common) for value in exact]
    except pa.ArrowInvalid as error:
        raise OverflowError from error
