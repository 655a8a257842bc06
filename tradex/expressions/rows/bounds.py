"""Decide a filter for a whole chunk from the lowest and highest value of its columns.

The bounds become a table of two rows, which the ordinary evaluator works on. What only rises with its
column lies between its values on those two rows, so the verdict cannot differ from that on the real rows.
"""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import pyarrow as pa

from tradex.clock import DAY
from tradex.columnar.arrays import single
from tradex.columnar.zones import offset_at
from tradex.errors import FormulaError
from tradex.expressions.rows.nodes import Call, Column, Comparison, Literal, Logic, Membership, Node, walk
from tradex.expressions.rows.numbers import common_decimal, to_decimal
from tradex.expressions.rows.parser import RowFormula
from tradex.expressions.rows.types import as_array, kind_of
from tradex.expressions.rows.values import Evaluator

_RISING = ("year", "date", "year_week", "year_month", "year_quarter", "year_half")
# These start again, so they rise only while the other function stays the same.
_RISING_WITHIN = {
    "month": "year",
    "day": "year_month",
    "week": "year_week",
    "weekday": "date",
    "hour": "date",
    "time": "date",
}
_LONGEST_LIST = 64


def decide(formula: RowFormula, bounds: Mapping[str, tuple[Any, Any]], timezone: str) -> bool | None:
    """True if every row passes, False if none does, and None if the rows must be read.

    `bounds` holds only columns that have no nulls in the chunk.
    """
    known = {name: bounds[name] for name in formula.columns if name in bounds and _usable(*bounds[name])}
    table = pa.Table.from_arrays([_two_rows(*ends, timezone) for ends in known.values()], list(known))
    try:
        return _decide(formula.root, Evaluator(table, timezone))
    except (FormulaError, OverflowError):
        return None  # Reading the rows reports it.


def _usable(low: Any, high: Any) -> bool:
    return low is not None and high is not None and low == low and high == high  # NaN equals nothing.


def _two_rows(low: Any, high: Any, timezone: str) -> pa.Array:
    first, second = single(low, timezone), single(high, timezone)
    if first.type == second.type:
        return pa.concat_arrays([first, second])
    common = common_decimal(to_decimal(first).type, to_decimal(second).type)
    return pa.concat_arrays([to_decimal(end).cast(common) for end in (first, second)])


def _decide(node: Node, ends: Evaluator) -> bool | None:
    """False only if no row is null either, so that `not` may turn it round."""
    match node:
        case Logic("not", [operand]):
            return _opposite(_decide(operand, ends))
        case Logic(operator, operands):
            return _join((_decide(operand, ends) for operand in operands), decisive=operator == "or")
        case Comparison(operands, operators):
            pairs = zip(operators, pairwise(operands), strict=True)
            return _join((_compare(operator, *pair, ends) for operator, pair in pairs), decisive=False)
        case Membership([subject, *items]) if len(items) <= _LONGEST_LIST:
            return _join((_compare("==", subject, item, ends) for item in items), decisive=True)
        case Call("is_null", [operand]) if _rises(operand, ends):
            return False
        case Literal(bool(constant)):
            return constant
    return None


def _opposite(verdict: bool | None) -> bool | None:
    return None if verdict is None else not verdict


def _join(verdicts: Iterable[bool | None], *, decisive: bool) -> bool | None:
    seen = set(verdicts)
    if decisive in seen:
        return decisive
    return None if None in seen else not decisive


def _compare(operator: str, left: Node, right: Node, ends: Evaluator) -> bool | None:
    if not any(_is_constant(one) and _rises(other, ends) for one, other in ((left, right), (right, left))):
        return None

    def at_both_ends(test: str) -> bool | None:
        low, high = as_array(ends.value(Comparison((left, right), (test,))), 2).to_pylist()
        return low if low == high else None

    if operator not in ("==", "!="):
        return at_both_ends(operator)
    equal = _join((at_both_ends("<="), at_both_ends(">=")), decisive=False)
    return equal if operator == "==" else _opposite(equal)


def _is_constant(node: Node) -> bool:
    return not any(isinstance(part, Column) for part in walk(node))


def _rises(node: Node, ends: Evaluator) -> bool:
    """Whether the node's value on every row lies between its values on the two rows of `ends`."""
    if isinstance(node, Column):
        return node.name in ends.table.column_names
    if not isinstance(node, Call) or node.function not in (*_RISING, *_RISING_WITHIN):
        return False
    if not _rises(node.operands[0], ends):
        return False
    argument = ends.value(node.operands[0])
    if kind_of(argument) == "timestamp" and _clocks_go_back(argument, ends.timezone):
        return False
    if node.function in _RISING or kind_of(argument) == "time":
        return True
    low, high = ends.value(Call(_RISING_WITHIN[node.function], node.operands)).to_pylist()
    return low == high


def _clocks_go_back(timestamps: pa.Array, timezone: str) -> bool:
    """Near either end, where a row in between could then show an earlier or later time than the end does."""
    low, high = timestamps.view(pa.int64()).to_pylist()
    stretches = ((low, min(low + DAY, high)), (max(high - DAY, low), high))
    return timezone != "UTC" and any(offset_at(start, timezone) > offset_at(end, timezone) for start, end in stretches)
