"""Work out a row formula for every row of a table."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from tradex.columnar.arrays import scalar
from tradex.errors import DataError, FormulaError, suggest
from tradex.expressions import syntax
from tradex.expressions.rows import numbers, texts, times
from tradex.expressions.rows.choices import in_one_type, without_nan
from tradex.expressions.rows.comparisons import Operand, compare, is_among
from tradex.expressions.rows.nodes import (
    Arithmetic,
    Call,
    Column,
    Comparison,
    Literal,
    Logic,
    Membership,
    Node,
)
from tradex.expressions.rows.parser import DATE_FUNCTIONS, TIME_FUNCTIONS, RowFormula, duration_in
from tradex.expressions.rows.types import NUMBERS, Value, as_array, decoded, describe, kind_of, retype_advice
from tradex.limits import DECIMAL_DIGITS

_STANDARD_TYPES = {
    "integer": pa.int64(),
    "float": pa.float64(),
    "text": pa.string(),
    "date": pa.date32(),
    "time": pa.time64("us"),
}
# What a function needs, in words and in kinds. The first kind is the one that an error suggests.
_NUMBER = ("a number", ("decimal", *NUMBERS, "boolean"))
_TEXT = ("a text", ("text",))
_CONDITION = ("a condition", ("boolean",))
_DATE = ("a date or a timestamp", ("timestamp", "date"))
_TIME = ("a timestamp or a time", ("timestamp", "time"))
_MOMENT = ("a timestamp, a date or a time", ("timestamp", "date", "time"))
_SPELLABLE = ("a text, an exact number or a date", ("text", "integer", "decimal", "date"))
_TEXT_KERNELS = {"lower": "utf8_lower", "upper": "utf8_upper", "trim": "utf8_trim_whitespace"}


def evaluate(formula: RowFormula, table: pa.Table, timezone: str) -> pa.Array | pa.ChunkedArray:
    """One value for each row. Its type depends only on the types of the columns, never on the rows."""
    with syntax.naming(formula.text):
        if isinstance(formula.root, Column):
            return _column(table, formula.root.name)
        try:
            return as_array(Evaluator(table, timezone).value(formula.root), table.num_rows)
        except OverflowError:
            raise DataError(
                f"In `{syntax.shorten(formula.text)}`: a result is too large to hold exactly. "
                "Look for a wrong value in the data, or calculate with floats: write (x / 1) for x."
            ) from None


def mask(formula: RowFormula, table: pa.Table, timezone: str) -> pa.BooleanArray:
    """The rows that pass. An unknown answer does not, as in SQL's WHERE."""
    return _verdicts(formula, table, timezone, unknown=False)


def holds(formula: RowFormula, table: pa.Table, timezone: str) -> pa.BooleanArray:
    """The rows that do not fail. An unknown answer does not, as in SQL's CHECK."""
    return _verdicts(formula, table, timezone, unknown=True)


def _verdicts(formula: RowFormula, table: pa.Table, timezone: str, *, unknown: bool) -> pa.BooleanArray:
    values = _in_one_piece(evaluate(formula, table, timezone))
    if kind_of(values) not in ("boolean", "null"):
        with syntax.naming(formula.text):
            raise FormulaError(f"{describe(formula.root, values)} is not a condition. Compare it, as in x > 0.")
    values = values.cast(pa.bool_())
    return pc.coalesce(values, scalar(unknown)) if values.null_count else values


def _column(table: pa.Table, name: str) -> pa.ChunkedArray:
    if table.schema.get_field_index(name) < 0:
        raise FormulaError(f'there is no column "{name}".{suggest(name, table.column_names)}')
    return table.column(name)


def _in_one_piece(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    if not len(values):
        return pa.nulls(0, values.type)
    return values.chunk(0) if values.num_chunks == 1 else pa.concat_arrays(values.chunks)


class Evaluator(Struct, frozen=True):
    """Works out the parts of a formula over one table."""

    table: pa.Table
    timezone: str

    def value(self, node: Node) -> Value:
        match node:
            case Column(name):
                return self._standard(_in_one_piece(_column(self.table, name)))
            case Literal(constant):
                return scalar(constant)
            case Arithmetic(operands, operators):
                return self._calculate(operands, operators)
            case Comparison(operands, operators):
                pairs = zip(operators, pairwise(map(self.operand, operands)), strict=True)
                return reduce(pc.and_kleene, (compare(op, *pair, self.timezone) for op, pair in pairs))
            case Membership(operands):
                subject, *items = map(self.operand, operands)
                return is_among(subject, items, self.timezone)
            case Logic(operator, operands):
                conditions = (self._typed(one, operator, _CONDITION).cast(pa.bool_()) for one in operands)
                if operator == "not":
                    return pc.invert(next(conditions))
                return reduce(pc.and_kleene if operator == "and" else pc.or_kleene, conditions)
            case Call():
                return self._call(node)

    def operand(self, node: Node) -> Operand:
        return Operand(node, self.value(node))

    def _standard(self, array: pa.Array) -> pa.Array:
        """One type for each kind of column, whatever width or encoding it came in."""
        kind = kind_of(array)
        if kind == "text" and pa.types.is_dictionary(array.type) and array.type.value_type == pa.string():
            return array
        array = decoded(array)
        if kind == "timestamp":
            return times.in_zone(array, self.timezone)
        if kind == "decimal" and not pa.types.is_decimal128(array.type):
            return array.cast(pa.decimal128(DECIMAL_DIGITS, array.type.scale))
        return array.cast(_STANDARD_TYPES.get(kind, array.type))

    def _typed(self, node: Node, user: str, need: tuple[str, tuple[str, ...]]) -> Value:
        value = decoded(self.value(node))
        wording, kinds = need
        if kind_of(value) not in (*kinds, "null"):
            raise FormulaError(f"{user} needs {wording}, not {describe(node, value)}. {retype_advice(node, kinds[0])}")
        return value

    def _number(self, node: Node, user: str) -> Value:
        value = self._typed(node, user, _NUMBER)
        return value.cast(pa.int64()) if kind_of(value) == "boolean" else value

    def _text(self, node: Node, user: str) -> Value:
        return self._typed(node, user, _TEXT).cast(pa.string())

    def _calculate(self, operands: Sequence[Node], operators: Sequence[str]) -> Value:
        if operators[0] == "+" and duration_in(operands[0]):
            operands = (operands[1], operands[0], *operands[2:])
        steps = list(zip(operators, operands[1:], strict=True))
        if all(operator in "+-" and duration_in(operand) for operator, operand in steps):
            start = self._typed(operands[0], f"{operators[0]} with a duration", _MOMENT)
            result = as_array(start)
            for operator, operand in steps:
                result = times.moved(result, duration_in(operand) or "", -1 if operator == "-" else 1, self.timezone)
            return result[0] if isinstance(start, pa.Scalar) else result
        if isinstance(operands[1], Literal) and kind_of(self.value(operands[0])) in _MOMENT[1]:
            raise FormulaError('a time moves by a duration in quotes, such as "30m", "7h", "1d" or "2w".')
        result = self._number(operands[0], operators[0])
        for operator, operand in steps:
            result = numbers.calculate(operator, result, self._number(operand, operator))
        return result

    def _options(self, function: str, nodes: Sequence[Node]) -> list[Value]:
        return in_one_type(function, [self.operand(node) for node in nodes], self.timezone)

    def _call(self, call: Call) -> Value:
        function = call.function
        match function, call.operands:
            case "is_null", [argument]:
                return pc.is_null(decoded(self.value(argument)), nan_is_null=True)
            case "coalesce", options:
                return pc.coalesce(*map(without_nan, self._options(function, options)))
            case "where", [condition, *branches]:
                chosen = pc.coalesce(self._typed(condition, function, _CONDITION).cast(pa.bool_()), scalar(False))
                return pc.if_else(chosen, *self._options(function, branches))
            case "concat", parts:
                return texts.concat([self._typed(part, function, _SPELLABLE) for part in parts])
            case "contains", [text, part]:
                return texts.contains(self._text(text, function), self._text(part, function))
            case "extract", [text, Literal(str(pattern))]:
                return texts.extract(self._text(text, function), pattern)
            case _, [text] if function in _TEXT_KERNELS:
                return pc.call_function(_TEXT_KERNELS[function], [self._text(text, function)])
        return self._call_on_array(call)

    def _call_on_array(self, call: Call) -> Value:
        """The functions that take no scalar, so that a constant goes in as one row."""
        function, argument = call.function, call.operands[0]
        if function in DATE_FUNCTIONS:
            value = self._typed(argument, function, _DATE)
            result = times.date_part(function, as_array(value), self.timezone)
        elif function in TIME_FUNCTIONS:
            value = self._typed(argument, function, _TIME)
            result = times.time_part(function, as_array(value), self.timezone)
        elif kind_of(value := self._number(argument, function)) == "null":
            return value
        elif function == "round":
            result = numbers.round_number(as_array(value), self.value(call.operands[1]).as_py())
        else:
            result = numbers.apply_sign(function, as_array(value))
        return decoded(result)[0] if isinstance(value, pa.Scalar) else result
