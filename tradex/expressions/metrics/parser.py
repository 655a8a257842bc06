"""Parse metric formulas, such as `pct_change(CPI, "1y")`, and their JSON trees."""

import ast
import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

from tradex.errors import FormulaError, suggest
from tradex.expressions import syntax
from tradex.expressions.metrics import trees
from tradex.expressions.metrics.nodes import (
    COMPARISONS,
    COMPOSITES,
    FUNCTIONS,
    KEYWORDS,
    LEVELS,
    POINTWISE,
    Composite,
    Node,
    SeriesArithmetic,
    SeriesCall,
    SeriesRef,
    has_times,
    references,
    spell,
    walk,
)
from tradex.expressions.metrics.settings import check_setting
from tradex.expressions.syntax import Grammar, Name, Syntax

__all__ = ["MetricFormula", "SeriesRef", "parse_metric"]

_SYMBOLS = {symbol: symbol for symbol in (*"+-*/,()", "**", *COMPARISONS)} | {"&": "and", "|": "or", "~": "not"}
_ADVICE = {
    "=": "Compare with ==. Arguments have no names: write sma(x, 20).",
    "^": "Write a power as x ** 2.",
    **dict.fromkeys(("//", "%"), "Metrics have + - * / and **."),
}
_WITHOUT_KEYWORDS = Grammar(_SYMBOLS, _ADVICE, "(A - B) / 100")
_GRAMMAR = Grammar(_SYMBOLS | {word: word for word in KEYWORDS}, _ADVICE, _WITHOUT_KEYWORDS.example)
_COMPARED = dict(zip((ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq), COMPARISONS, strict=True))


@dataclass(frozen=True)
class MetricFormula:
    """A parsed formula. Two are equal when they have the same canonical spelling."""

    text: str = field(compare=False)
    canonical: str
    refs: tuple[SeriesRef, ...]
    root: Node = field(compare=False, repr=False)
    given_tree: str | None = field(default=None, compare=False, repr=False)  # as JSON

    @property
    def tree(self) -> dict[str, Any]:
        return json.loads(self.given_tree) if self.given_tree else trees.to_tree(self.root)

    @property
    def functions(self) -> set[str]:
        return {node.function for node in walk(self.root) if isinstance(node, SeriesCall)}

    def refs_in(self, functions: Collection[str]) -> list[SeriesRef]:
        """The series inside calls of these functions."""
        calls = (node for node in walk(self.root) if isinstance(node, SeriesCall) and node.function in functions)
        return list(dict.fromkeys(ref for call in calls for ref in references(call)))

    @property
    def expression_type(self) -> str:
        if isinstance(self.root, SeriesCall):
            return "window_op"
        return "composite" if isinstance(self.root, Composite) else "series_math"


def parse_metric(expression: str | Mapping[str, Any]) -> MetricFormula:
    if isinstance(expression, str):
        return _parse(expression)
    try:
        text = trees.to_formula(expression)
    except FormulaError as error:
        raise FormulaError(f"In the expression tree: {error}") from None
    formula = _parse(text)
    return replace(formula, text=formula.canonical, given_tree=json.dumps(trees.tidy(expression)))


@lru_cache(maxsize=4096)
def _parse(text: str) -> MetricFormula:
    with syntax.naming(text):
        root = _root(text)
        if not has_times(root):
            raise FormulaError(
                "no series gives the result its times: numbers and at() have none. "
                'Use a series too, as in x / at(x, "2019-04-01").'
            )
    return MetricFormula(text, spell(root), references(root), root)


def _root(text: str) -> Node:
    # A series may be called `or`, as Oregon's is, wherever that word cannot be the operator.
    with suppress(FormulaError):
        source = syntax.read(text, _WITHOUT_KEYWORDS)
        return _node(source, source.root, 0)
    source = syntax.read(text, _GRAMMAR)
    return _node(source, source.root, 0)


def _node(source: Syntax, node: ast.expr, depth: int) -> Node:
    syntax.check_depth(depth)
    match node:
        case ast.Name():
            return _leaf(source.atoms[node.id])
        case ast.BinOp():
            operands, operators = syntax.chain(node)
            return _arithmetic([_node(source, operand, depth + 1) for operand in operands], operators)
        case ast.Compare():
            sides = pairwise(_node(source, operand, depth + 1) for operand in (node.left, *node.comparators))
            tests = [SeriesArithmetic(pair, (_COMPARED[type(op)],)) for op, pair in zip(node.ops, sides, strict=True)]
            return tests[0] if len(tests) == 1 else _arithmetic([*tests], ("and",) * (len(tests) - 1))
        case ast.BoolOp():
            words = ("and" if isinstance(node.op, ast.And) else "or",) * (len(node.values) - 1)
            return _arithmetic([_node(source, operand, depth + 1) for operand in node.values], words)
        case ast.UnaryOp(op=ast.Not()):
            return SeriesCall("not", (_node(source, node.operand, depth + 1),))
        case ast.UnaryOp():
            operand = _node(source, node.operand, depth + 1)
            if isinstance(node.op, ast.UAdd):
                return operand
            return -operand if isinstance(operand, float) else _arithmetic([operand, -1.0], ("*",))
        case ast.Call():
            return _call(source, node, depth + 1)
    raise FormulaError("a comma or bracket is misplaced. To combine several series, write sum(a, b).")


def _leaf(atom: syntax.Atom) -> Node:
    if isinstance(atom, str):
        code = syntax.shorten(atom)
        raise FormulaError(f'"{code}" is a text, not a series. Put a code in backticks: `{code}`.')
    if not isinstance(atom, Name):
        return float(atom)
    dataset, colon, code = atom.text.partition(":")
    if colon and not (dataset and code):
        raise FormulaError(f"`{atom.text}` lacks a name on one side of its colon. Write dataset:CODE.")
    return SeriesRef(code, dataset) if colon else SeriesRef(atom.text)


def _arithmetic(operands: list[Node], operators: tuple[str, ...]) -> SeriesArithmetic:
    first = operands[0]
    # So that `-a * b` has the same tree as its spelling, `a * -1 * b`.
    if isinstance(first, SeriesArithmetic) and LEVELS[first.operators[0]] == LEVELS[operators[0]] != LEVELS["**"]:
        return SeriesArithmetic((*first.operands, *operands[1:]), first.operators + operators)
    return SeriesArithmetic(tuple(operands), operators)


def _call(source: Syntax, call: ast.Call, depth: int) -> Node:
    name = source.atom(call.func)
    if not isinstance(name, Name) or any(isinstance(argument, ast.Starred) for argument in call.args):
        raise FormulaError("an operator is missing or misplaced next to a bracket.")
    function = name.text
    if function in COMPOSITES:
        if not call.args:
            raise FormulaError(f"{function} has no arguments. Write it as {function}(a, b).")
        if function == "where" and len(call.args) != 3:
            raise FormulaError("where has the wrong number of arguments. Write it as where(x > 0, x, 0).")
        return Composite(function, tuple(_node(source, argument, depth) for argument in call.args))
    if function not in FUNCTIONS or function in KEYWORDS:
        advice = suggest("avg" if function == "mean" else function, [*FUNCTIONS, *COMPOSITES])
        raise FormulaError(f'there is no function "{function}".{advice}')
    signature = FUNCTIONS[function]
    count = len(signature.operands)
    if not signature.required <= len(call.args) - count <= len(signature.settings):
        raise FormulaError(f"{function} has the wrong number of arguments. Write it as {signature.usage}.")
    operands = tuple(_node(source, argument, depth) for argument in call.args[:count])
    if function not in POINTWISE and not all(map(has_times, operands)):
        raise FormulaError(f"{function} needs a series first, not a number. Write it as {signature.usage}.")
    settings = tuple(
        check_setting(function, key, _setting(source, argument, depth))
        for key, argument in zip(signature.settings, call.args[count:], strict=False)
    )
    return SeriesCall(function, operands, settings)


def _setting(source: Syntax, node: ast.expr, depth: int) -> str | Node:
    atom = source.atom(node)
    return atom if isinstance(atom, str) else _node(source, node, depth)
