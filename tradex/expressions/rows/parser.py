"""Parse row formulas, such as `final_amount >= 75`, and measures, such as `sum(quantity * price)`."""

import ast
from collections.abc import Container
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise

from tradex import limits
from tradex.durations import is_duration
from tradex.errors import FormulaError, suggest
from tradex.expressions import moments, syntax
from tradex.expressions.rows.nodes import (
    CONSTANT_WORDS,
    KEYWORDS,
    Arithmetic,
    Call,
    Column,
    Comparison,
    Literal,
    Logic,
    Membership,
    Node,
    spell,
    walk,
)
from tradex.expressions.syntax import Grammar, Name, Syntax
from tradex.limits import DECIMAL_DIGITS

MEASURES = ("count", "count_distinct", "sum", "mean", "min", "max")
DATE_FUNCTIONS = (
    "year",
    "month",
    "week",
    "day",
    "weekday",
    "date",
    "year_week",
    "year_month",
    "year_quarter",
    "year_half",
)
TIME_FUNCTIONS = ("hour", "time")
# For each function: how many arguments it may have, and how it is written.
_FUNCTIONS: dict[str, tuple[Container[int], str]] = {
    **{
        name: ((1,), f"{name}(x)")
        for name in ("is_null", "lower", "upper", "trim", "abs", *DATE_FUNCTIONS, *TIME_FUNCTIONS)
    },
    "coalesce": (range(2, limits.FORMULA_CHARACTERS), "coalesce(x, 0)"),
    "where": ((3,), "where(x > 0, a, b)"),
    "concat": (range(1, limits.FORMULA_CHARACTERS), 'concat(a, "-", b)'),
    "extract": ((2,), 'extract(x, "[0-9]+")'),
    "contains": ((2,), 'contains(x, "text")'),
    "round": ((1, 2), "round(x, 2)"),
}
_COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_NULL_ADVICE = "Write is_null(x), or not is_null(x)."
_GRAMMAR = Grammar(
    spellings={
        **{word: word for word in (*"+-*/%~,()[]", "//", "**", *_COMPARISONS.values(), *KEYWORDS)},
        "&": "and",
        "|": "or",
    },
    advice={
        **{word: f"Write {word} in lower case." for word in KEYWORDS},
        "=": "To compare, write ==. Arguments have no names.",
        "<>": "Write != instead.",
        "!": "Write not, or != to compare.",
        "&&": "Write and instead.",
        "||": "Write or instead.",
        "^": "For a power, write **.",
        "is": _NULL_ADVICE,
        "like": 'Write contains(x, "text").',
        "between": "Write low <= x <= high.",
    },
    example="amount >= 75",
)


@dataclass(frozen=True)
class RowFormula:
    """A parsed formula. Two are equal when they have the same canonical spelling."""

    text: str = field(compare=False)
    canonical: str
    columns: frozenset[str]
    numeric_columns: frozenset[str]
    root: Node = field(compare=False, repr=False)


@dataclass(frozen=True)
class Measure:
    text: str = field(compare=False)
    canonical: str
    function: str
    argument: RowFormula | None
    columns: frozenset[str]
    numeric_columns: frozenset[str]


@lru_cache(maxsize=4096)
def parse_row(text: str) -> RowFormula:
    with syntax.naming(text):
        source = syntax.read(text, _GRAMMAR)
        return _formula(text, _node(source, source.root, 0))


@lru_cache(maxsize=4096)
def parse_measure(text: str) -> Measure:
    with syntax.naming(text):
        source = syntax.read("count()" if text.strip() == "count(*)" else text, _GRAMMAR)
        call = source.root
        if not isinstance(call, ast.Call):
            raise FormulaError(
                f"a measure is one call of {', '.join(MEASURES)}, such as sum(amount). "
                "To calculate with measures, use derive: in a report."
            )
        function = _function_name(source, call)
        if function not in MEASURES:
            advice = ' Did you mean "mean"?' if function in ("avg", "average") else suggest(function, MEASURES)
            raise FormulaError(f'"{function}" is not a measure.{advice}')
        if function == "count" and not call.args:
            return Measure(text, "count()", function, None, frozenset(), frozenset())
        if len(call.args) != 1:
            raise FormulaError(f"{function} takes one argument. Write it as {function}(amount).")
        root = _node(source, call.args[0], 1)
    argument = _formula(spell(root), root)
    numeric = argument.numeric_columns | (columns_given_by(root) if function in ("sum", "mean") else set())
    return Measure(text, f"{function}({argument.canonical})", function, argument, argument.columns, numeric)


def _formula(text: str, root: Node) -> RowFormula:
    nodes = list(walk(root))
    columns = frozenset(node.name for node in nodes if isinstance(node, Column))
    numeric = frozenset().union(*(columns_given_by(operand) for node in nodes for operand in _numeric_operands(node)))
    return RowFormula(text, spell(root), columns, numeric, root)


def columns_given_by(node: Node) -> set[str]:
    """The columns whose values a node may hand on as they are."""
    match node:
        case Column(name):
            return {name}
        case Call("coalesce", [*options]) | Call("where", [_, *options]):
            return set().union(*map(columns_given_by, options))
    return set()


def duration_in(node: Node) -> str | None:
    """The text of a constant such as "7h"."""
    return node.value if isinstance(node, Literal) and isinstance(node.value, str) and is_duration(node.value) else None


def _numeric_operands(node: Node) -> list[Node]:
    match node:
        case Arithmetic() if not _is_number(node):
            return []
        case Arithmetic(operands) | Call("abs" | "round" | "-", operands):
            return list(operands)
        case Comparison(operands, operators):
            return [
                side
                for operator, pair in zip(operators, pairwise(operands), strict=True)
                if operator not in ("==", "!=") and any(map(_is_number, pair))
                for side in pair
            ]
    return []


def _is_number(node: Node) -> bool:
    if isinstance(node, Literal):
        return type(node.value) in (int, float, Decimal)
    if isinstance(node, Arithmetic):
        return not any(map(duration_in, node.operands))
    numeric = ("abs", "round", "-", "year", "month", "week", "day", "hour", "weekday")
    return isinstance(node, Call) and node.function in numeric


def _node(source: Syntax, node: ast.expr, depth: int) -> Node:
    syntax.check_depth(depth)

    def below(*children: ast.expr) -> tuple[Node, ...]:
        return tuple(_node(source, child, depth + 1) for child in children)

    match node:
        case ast.Name():
            return _leaf(source.atoms[node.id])
        case ast.BinOp():
            operands, operators = syntax.chain(node)
            return Arithmetic(below(*operands), operators)
        case ast.BoolOp():
            return Logic("and" if isinstance(node.op, ast.And) else "or", below(*node.values))
        case ast.UnaryOp(ast.Not() | ast.Invert()):
            return Logic("not", below(node.operand))
        case ast.UnaryOp(ast.UAdd()):
            return below(node.operand)[0]
        case ast.UnaryOp():
            return _negate(*below(node.operand))
        case ast.Compare(left, [ast.In() | ast.NotIn() | ast.Eq() | ast.NotEq() as op], [right]) if isinstance(
            op, ast.In | ast.NotIn
        ) or isinstance(right, ast.List | ast.Tuple):
            membership = Membership(below(left, *_items(source, right)))
            return membership if isinstance(op, ast.In | ast.Eq) else Logic("not", (membership,))
        case ast.Compare():
            return _comparison(below(node.left, *node.comparators), node.ops)
        case ast.Call():
            return _call(_function_name(source, node), below(*node.args))
    raise FormulaError('a list belongs after in, as in: store in ["north", "south"].')


def _leaf(atom: syntax.Atom) -> Node:
    if not isinstance(atom, Name):
        return Literal(atom)
    if not atom.quoted and atom.text.lower() in CONSTANT_WORDS:
        return Literal(CONSTANT_WORDS[atom.text.lower()])
    return Column(atom.text)


def _negate(operand: Node) -> Node:
    match operand:
        case Literal(Decimal() as number):
            return Literal(number.copy_negate())  # Unary minus would round to 28 digits.
        case Literal(int() | float() as number) if not isinstance(number, bool):
            return Literal(-number)
    return Call("-", (operand,))


def _items(source: Syntax, node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.List | ast.Tuple):
        return node.elts
    if isinstance(source.atom(node), Name | None):
        raise FormulaError('in needs a list, such as x in [1, 2]. To look inside a text, write contains(x, "text").')
    return [node]  # `x in ("a")`


def _comparison(operands: tuple[Node, ...], operators: list[ast.cmpop]) -> Node:
    if any(type(operator) not in _COMPARISONS for operator in operators):
        raise FormulaError("in cannot be chained with another comparison. Join the two with and.")
    if Literal(None) in operands:
        raise FormulaError(f"a comparison with null is never true. {_NULL_ADVICE}")
    return Comparison(operands, tuple(_COMPARISONS[type(operator)] for operator in operators))


def _function_name(source: Syntax, call: ast.Call) -> str:
    name = source.atom(call.func)
    if not isinstance(name, Name) or call.keywords or any(isinstance(a, ast.Starred) for a in call.args):
        raise FormulaError("an operator is missing or misplaced next to a bracket.")
    return name.text


def _call(function: str, operands: tuple[Node, ...]) -> Node:
    if function in MEASURES:
        raise FormulaError(f"{function} works on many rows. Use it, outermost, in an aggregator's measures:.")
    if function not in _FUNCTIONS:
        raise FormulaError(f'there is no function "{function}".{suggest(function, _FUNCTIONS)}')
    counts, usage = _FUNCTIONS[function]
    if len(operands) not in counts:
        raise FormulaError(f"{function} has the wrong number of arguments. Write it as {usage}.")
    match function, operands:
        case "date", [Literal(str(text))]:
            return Literal(moments.read_date(text))
        case "time", [Literal(str(text))]:
            return Literal(moments.read_time(text))
        case "extract", [_, pattern] if not (isinstance(pattern, Literal) and isinstance(pattern.value, str)):
            raise FormulaError(f"extract needs a pattern in quotes. Write it as {usage}.")
        case "round", [operand]:
            return Call(function, (operand, Literal(0)))
        case "round", [_, digits]:
            value = digits.value if isinstance(digits, Literal) else None
            if type(value) is not int or abs(value) >= DECIMAL_DIGITS:
                raise FormulaError(f"round needs a whole number of digits below {DECIMAL_DIGITS}. Write it as {usage}.")
    return Call(function, operands)
