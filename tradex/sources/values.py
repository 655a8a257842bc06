"""The values of a database or a program as Arrow columns, with no digit lost."""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tradex.columnar.arrays import is_true, scalar, texts_of
from tradex.limits import DECIMAL_DIGITS
from tradex.readers.values.cells import blank_out, try_cast

NAIVE, UTC = pa.timestamp("us"), pa.timestamp("us", "UTC")
_MOST_PADDED_PLACES = 20


def exact_numbers(texts: pa.Array, least_scale: int = 0) -> pa.Array:
    """Decimals with as many places as any of them has. Those that no decimal can hold stay text."""
    texts = blank_out(texts, is_true(pc.equal(texts, scalar("NaN"))))
    if (places := _places(texts)) > max(least_scale, _MOST_PADDED_PLACES):
        # The zeros of a DECIMAL(65, 30) would leave room for no value or total over eight digits.
        places = _places(texts := pc.replace_substring_regex(texts, r"(\.\d*[1-9])0+$|\.0+$", r"\1"))
    if (scale := max(places, least_scale)) > DECIMAL_DIGITS:
        return texts
    # Arrow's cast wraps round where the digits do not fit.
    whole = pc.max(pc.binary_length(pc.replace_substring_regex(texts, r"^-?0*|\..*", ""))).as_py() or 0
    typed = try_cast(texts, pa.decimal128(DECIMAL_DIGITS, scale)) if whole + scale <= DECIMAL_DIGITS else None
    return texts if typed is None else typed


def _places(texts: pa.Array) -> int:
    return (
        pc.max(pc.binary_length(pc.replace_substring_regex(texts, r"^[^.]*\.?", "", max_replacements=1))).as_py() or 0
    )


def from_python(values: Sequence[Any], declared: pa.DataType | None) -> pa.Array:
    """Python's values, in the type that their column declares if they all fit it. SQLite's need not."""
    kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return pa.nulls(len(values), declared or pa.null())
    is_decimal = declared is not None and pa.types.is_decimal(declared)
    if kinds <= {int, float, Decimal} and (is_decimal or Decimal in kinds):
        texts = texts_of([None if value is None else f"{Decimal(str(value)):f}" for value in values])
        return exact_numbers(texts, declared.scale if declared and is_decimal else 0)
    column = None
    if kinds == {int, float} or (len(kinds) == 1 and _is_native(next(iter(kinds)), values)):
        with suppress(OverflowError, pa.ArrowInvalid):
            column = pa.array(values)
    if column is None:
        column = texts_of([spelt(value) for value in values])
        return exact_numbers(column) if kinds <= {int, float} else column
    return _as_declared(column, declared) if declared else column


def _is_native(kind: type, values: Sequence[Any]) -> bool:
    if issubclass(kind, datetime):
        # Arrow would take a time with no zone for UTC, beside one that has a zone.
        return len({value.tzinfo is None for value in values if value}) == 1
    return issubclass(kind, str | int | float | date | time | np.number | np.bool_)


def spelt(value: Any) -> str | None:
    if isinstance(value, bytes | bytearray | memoryview):
        return f"\\x{value.hex()}"
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=str)
    return None if value is None else str(value)


def _as_declared(column: pa.Array, declared: pa.DataType) -> pa.Array:
    kind = column.type
    if pa.types.is_string(kind) and (pa.types.is_timestamp(declared) or pa.types.is_date(declared)):
        candidates = [declared, NAIVE, UTC]
    elif pa.types.is_integer(kind) and pa.types.is_boolean(declared):
        candidates = [declared] if set(column.unique().to_pylist()) <= {0, 1, None} else []
    else:
        is_same = pa.types.is_integer(kind) and pa.types.is_floating(declared)
        candidates = [declared] if is_same or (kind, declared) == (NAIVE, UTC) else []
    return next((typed for each in candidates if (typed := try_cast(column, each)) is not None), column)
