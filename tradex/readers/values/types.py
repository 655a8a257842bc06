"""The column types, and the least type that holds two others."""

import pyarrow as pa

from tradex.limits import DECIMAL_DIGITS

_PLAIN = {
    "text": pa.string(),
    "integer": pa.int64(),
    "float": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
}
_SHORT_SCALE = 4


def arrow_type(declared: str, timezone: str) -> pa.DataType:
    """The Arrow type for a type as `columns` spells it."""
    if declared == "timestamp":
        return pa.timestamp("us", tz=timezone)
    if declared.startswith("decimal"):
        return decimal_type(int(declared.removeprefix("decimal").strip("() ")))
    return _PLAIN[declared]


def decimal_type(scale: int) -> pa.DataType:
    return pa.decimal128(18 if scale <= _SHORT_SCALE else DECIMAL_DIGITS, scale)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_moment(kind: pa.DataType) -> bool:
    return pa.types.is_date(kind) or pa.types.is_timestamp(kind)


def widen(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    """The least type that holds both. The order of the two, and of repeated calls, does not matter."""
    if a == b or pa.types.is_null(b):
        return a
    if pa.types.is_null(a):
        return b
    if is_number(a) and is_number(b):
        if pa.types.is_floating(a) or pa.types.is_floating(b):
            return pa.float64()
        decimals = [kind for kind in (a, b) if pa.types.is_decimal(kind)]
        if not decimals:
            return pa.int64()
        return pa.decimal128(max(kind.precision for kind in decimals), max(kind.scale for kind in decimals))
    if is_moment(a) and is_moment(b):
        zones = [kind.tz or "UTC" for kind in (a, b) if pa.types.is_timestamp(kind)]
        return pa.timestamp("us", tz=min(zones)) if zones else pa.date32()
    return pa.string()


def stored_type(kind: pa.DataType, timezone: str) -> pa.DataType:
    """The column type for values that arrive already typed, as in Parquet."""
    if pa.types.is_integer(kind):
        return pa.int64()
    if pa.types.is_floating(kind):
        return pa.float64()
    if pa.types.is_decimal(kind):
        return decimal_type(max(kind.scale, 0))
    if pa.types.is_date(kind):
        return pa.date32()
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", tz=timezone)
    if pa.types.is_time(kind):
        return pa.time64("us")
    return kind if pa.types.is_boolean(kind) or pa.types.is_null(kind) else pa.string()
