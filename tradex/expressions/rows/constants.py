"""Python values as Arrow values. They go through buffers, because `pa.scalar` imports all of pandas."""

import struct
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa

from tradex.expressions import moments
from tradex.expressions.rows.nodes import Constant
from tradex.expressions.syntax import DECIMAL_DIGITS

_EPOCH = date(1970, 1, 1)


def null(arrow_type: pa.DataType) -> pa.Scalar:
    return pa.nulls(1, arrow_type)[0]


def scalar(value: Constant, timezone: str = "UTC") -> pa.Scalar:
    return single(value, timezone)[0]


def single(value: Constant, timezone: str = "UTC") -> pa.Array:
    """An array of that one value. A naive datetime is read in `timezone`."""
    match value:
        case None:
            return pa.nulls(1)
        case bool():
            return _from_bytes(pa.bool_(), bytes([value]))
        case int() if -(2**63) <= value < 2**63:
            return _from_bytes(pa.int64(), struct.pack("q", value))
        case int() | Decimal():
            return _decimal(Decimal(value))
        case float():
            return _from_bytes(pa.float64(), struct.pack("d", value))
        case str():
            encoded = value.encode(errors="replace")
            return _from_bytes(pa.string(), struct.pack("2i", 0, len(encoded)), encoded)
        case datetime():
            return single(moments.to_micros(value, timezone)).view(pa.timestamp("us", timezone))
        case date():
            return _from_bytes(pa.date32(), struct.pack("i", (value - _EPOCH).days))
        case time():
            return single(datetime.combine(_EPOCH, value, UTC)).view(pa.time64("us"))


def _decimal(value: Decimal) -> pa.Array:
    whole, _, fraction = f"{value:f}".partition(".")
    digits = max(len(whole.lstrip("-0")) + len(fraction), 1)
    if digits > DECIMAL_DIGITS:
        raise OverflowError
    units = int(whole + fraction).to_bytes(16, "little", signed=True)
    return _from_bytes(pa.decimal128(digits, len(fraction)), units)


def _from_bytes(arrow_type: pa.DataType, *contents: bytes) -> pa.Array:
    return pa.Array.from_buffers(arrow_type, 1, [None, *map(pa.py_buffer, contents)])
