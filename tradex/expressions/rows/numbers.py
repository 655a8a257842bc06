"""Arithmetic on columns. Integers and decimals stay exact; an overflow raises OverflowError."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tradex.columnar.arrays import null, scalar, stored, to_arrow, validity
from tradex.errors import FormulaError
from tradex.expressions.rounding import round_half_away
from tradex.expressions.rows.types import Value, as_array, kind_of
from tradex.limits import DECIMAL_DIGITS

_KERNELS = {"+": "add_checked", "-": "subtract_checked", "*": "multiply_checked"}
_INTEGER_DIGITS = 19
_EXACT_IN_FLOAT = 2**53
_EXACT_POWERS_OF_TEN = 22


def calculate(operator: str, left: Value, right: Value) -> Value:
    kinds = {kind_of(left), kind_of(right)}
    if operator in ("/", "**"):
        return _float_operation(operator, to_float(left), to_float(right))
    if "null" in kinds:
        return scalar(None)
    try:
        if "float" in kinds:
            left, right = to_float(left), to_float(right)
        elif "decimal" in kinds:
            return _decimal_operation(operator, to_decimal(left), to_decimal(right))
        if operator in _KERNELS:
            return pc.call_function(_KERNELS[operator], [left, right])
        return _floored(operator, left, right)
    except pa.ArrowInvalid as error:
        raise OverflowError from error


def apply_sign(function: str, array: pa.Array) -> pa.Array:
    if function == "-" and kind_of(array) == "float":
        return pc.subtract(scalar(0.0), array)  # Negating zero would print as -0.0.
    try:
        return pc.abs_checked(array) if function == "abs" else pc.negate_checked(array)
    except pa.ArrowInvalid as error:
        raise OverflowError from error


def round_number(array: pa.Array, digits: int) -> pa.Array:
    kind = kind_of(array)
    if kind == "float":
        return to_arrow(round_half_away(stored(array), digits), validity(array), pa.float64())
    exact = to_decimal(array)
    if digits >= exact.type.scale:
        return array
    # Rounding up can add a digit, and so can the unit that is rounded to.
    room = max(exact.type.precision, exact.type.scale - digits) + 1
    try:
        rounded = pc.round(exact.cast(decimal_type(room, exact.type.scale)), digits, "half_towards_infinity")
        return rounded.cast(pa.int64() if kind == "integer" else pa.decimal128(DECIMAL_DIGITS, max(digits, 0)))
    except pa.ArrowInvalid as error:
        raise OverflowError from error


def to_float(value: Value) -> Value:
    """The nearest float, which Arrow's own cast of a decimal can miss: 0.35 must equal 0.35."""
    if isinstance(value, pa.Scalar):
        return scalar(float(value.as_py())) if value.is_valid else null(pa.float64())
    if kind_of(value) != "decimal":
        return value.cast(pa.float64(), safe=False)
    low, high = stored(value).T
    small = (high == low >> 63) & (low < _EXACT_IN_FLOAT) & (low > -_EXACT_IN_FLOAT)
    if value.type.scale <= _EXACT_POWERS_OF_TEN and small.all():
        return to_arrow(low / 10.0**value.type.scale, validity(value), pa.float64())
    return value.cast(pa.string()).cast(pa.float64())


def to_decimal(value: Value) -> Value:
    return value if kind_of(value) == "decimal" else value.cast(pa.decimal128(_INTEGER_DIGITS, 0))


def decimal_type(precision: int, scale: int) -> pa.DataType:
    return pa.decimal128(precision, scale) if precision <= DECIMAL_DIGITS else pa.decimal256(precision, scale)


def common_decimal(left: pa.DataType, right: pa.DataType) -> pa.DataType:
    scale = max(left.scale, right.scale)
    return decimal_type(max(left.precision - left.scale, right.precision - right.scale) + scale, scale)


def _float_operation(operator: str, left: Value, right: Value) -> Value:
    if operator == "/":
        return pc.divide(left, _null_if_zero(right))
    power = pc.power(left, right)
    return pc.if_else(pc.is_finite(power), power, null(power.type))


def _null_if_zero(value: Value) -> Value:
    return pc.if_else(pc.equal(value, scalar(0).cast(value.type)), null(value.type), value)


def _floored(operator: str, left: Value, right: Value) -> Value:
    """`//` and `%` as Python has them: the remainder takes the divisor's sign."""
    present = pc.if_else(pc.is_valid(_null_if_zero(right)), left, null(left.type))
    rows = as_array(present)
    if operator == "//" and kind_of(left) != "float":
        pc.divide_checked(present, right)  # NumPy would let the lowest integer over -1 wrap round.
    with np.errstate(all="ignore"):
        operation = np.floor_divide if operator == "//" else np.mod
        values = operation(stored(rows), stored(as_array(right)))
    result = to_arrow(values, validity(rows), left.type)
    return result[0] if isinstance(present, pa.Scalar) else result


def _floored_wide(operator: str, left: Value, right: Value) -> Value:
    """The same for whole decimals past 64 bits. Arrow's quotient has more decimals than the divisor has digits."""
    wide = pa.decimal256(DECIMAL_DIGITS, 0)
    left, right = left.cast(wide), _null_if_zero(right).cast(pa.decimal256(DECIMAL_DIGITS - 1, 0))
    quotient = pc.floor(pc.divide(left, right)).cast(wide)
    if operator == "//":
        return quotient.cast(pa.int64())
    taken = pc.multiply(quotient, right).cast(pa.decimal256(DECIMAL_DIGITS + 1, 0))
    return pc.subtract(left, taken).cast(pa.decimal128(DECIMAL_DIGITS, 0))


def _decimal_operation(operator: str, left: Value, right: Value) -> Value:
    """The result always has 38 digits, so that its type never depends on the rows at hand."""
    scale = left.type.scale + right.type.scale if operator == "*" else max(left.type.scale, right.type.scale)
    if scale > DECIMAL_DIGITS:
        raise FormulaError(f"a product has more than {DECIMAL_DIGITS} decimals. Put round() round a part of it.")
    result_type = pa.decimal128(DECIMAL_DIGITS, scale)
    if operator not in _KERNELS:
        units = [_relabel(side.cast(result_type), 0) for side in (left, right)]
        try:
            result = _floored(operator, *(side.cast(pa.int64()) for side in units))
        except pa.ArrowInvalid:
            result = _floored_wide(operator, *units)
        return result if operator == "//" else _relabel(to_decimal(result), scale)
    if _digits_needed(operator, left, right) > DECIMAL_DIGITS:
        left, right = _narrowed(left), _narrowed(right)
    if _digits_needed(operator, left, right) > DECIMAL_DIGITS:
        left, right = (side.cast(pa.decimal256(side.type.precision, side.type.scale)) for side in (left, right))
        return pc.call_function(_KERNELS[operator], [left, right]).cast(result_type)
    return _relabel(pc.call_function(_KERNELS[operator], [left, right]), scale)


def _digits_needed(operator: str, left: Value, right: Value) -> int:
    if operator == "*":
        return left.type.precision + right.type.precision + 1
    return common_decimal(left.type, right.type).precision + 1


def _narrowed(value: Value) -> Value:
    """The same numbers, declared with only the digits that they use."""
    extremes: list[Decimal | None] = list(pc.min_max(value).as_py().values())
    whole_digits = max((extreme.adjusted() + 1 for extreme in extremes if extreme), default=0)
    return _relabel(value, value.type.scale, max(max(whole_digits, 0) + value.type.scale, 1))


def _relabel(value: Value, scale: int, precision: int = DECIMAL_DIGITS) -> Value:
    array = as_array(value).view(pa.decimal128(precision, scale))
    return array[0] if isinstance(value, pa.Scalar) else array
