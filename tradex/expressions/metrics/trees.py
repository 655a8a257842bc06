"""Translate between metric formulas and the JSON trees that other systems exchange."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from tradex import limits
from tradex.errors import FormulaError, suggest
from tradex.expressions import syntax
from tradex.expressions.metrics.nodes import (
    COMPOSITES,
    FUNCTIONS,
    KEYWORDS,
    Composite,
    Node,
    SeriesArithmetic,
    SeriesCall,
    SeriesRef,
    operands_of,
)

Tree = dict[str, Any]

_SYMBOLS = {
    **{"add": "+", "subtract": "-", "multiply": "*", "ratio": "/", "power": "**", "and": "and", "or": "or"},
    **{"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="},
}
_CHAINS = ({"+", "-"}, {"*", "/"}, {"and"}, {"or"})
_OPS = {symbol: op for op, symbol in _SYMBOLS.items()}
_FUNCTIONS = {signature.op: name for name, signature in FUNCTIONS.items()} | {name: name for name in FUNCTIONS}
_CODE_KEYS = ("seriesCode", "series_code")


def to_tree(root: Node) -> Tree:
    return _to_tree(root, flat=_depth_in_pairs(root) > limits.FORMULA_DEPTH)


def _depth_in_pairs(node: Node) -> int:
    levels = len(node.operators) if isinstance(node, SeriesArithmetic) else 1
    return max((levels + _depth_in_pairs(operand) for operand in operands_of(node)), default=0)


def _to_tree(node: Node, flat: bool) -> Tree:
    """With `flat`, arithmetic is a list: a long sum in left and right pairs would pass the nesting limit."""
    trees = [_to_tree(operand, flat) for operand in operands_of(node)]
    match node:
        case SeriesRef():
            return {"seriesCode": str(node)}
        case SeriesArithmetic(_, operators) if flat:
            return {"op": "chain", "operands": trees, "ops": [_OPS[symbol] for symbol in operators]}
        case SeriesArithmetic(_, operators):
            tree = trees[0]
            for symbol, right in zip(operators, trees[1:], strict=True):
                tree = {"op": _OPS[symbol], "left": tree, "right": right}
            return tree
        case Composite(function):
            return {"op": function, "operands": trees}
        case SeriesCall(function, _, settings):
            signature = FUNCTIONS[function]
            keys = (*signature.operands, *signature.settings)
            return {"op": signature.op, **dict(zip(keys, (*trees, *settings), strict=False))}
    return {"value": node}


def to_formula(tree: object, depth: int = 0) -> str:
    """The formula that a tree stands for. The formula's parser checks what is left to check."""
    syntax.check_depth(depth)
    if not isinstance(tree, Mapping):
        if isinstance(tree, str):
            return _name(tree)
        return _number(tree, "an operand that is not a tree such as {seriesCode: X}")
    if "op" in tree:
        formula = _operation(tree, depth + 1)
        syntax.check_length(len(formula))
        return formula
    for key in _CODE_KEYS:
        if key in tree:
            _check_keys(tree, "a series", [key])
            if type(tree[key]) not in (str, int) or tree[key] == "":
                raise FormulaError(f"{key} must be the code of a series. Put it in quotes.")
            return _name(str(tree[key]))
    if "value" in tree:
        _check_keys(tree, "a number", ["value"])
        return _number(tree["value"], "value")
    advice = suggest(str(next(iter(tree))), ["op", *_CODE_KEYS]) if tree else ""
    raise FormulaError(f'each part of an expression needs "op" or "seriesCode".{advice}')


def _operation(tree: Mapping[str, Any], depth: int) -> str:
    op = tree["op"] if isinstance(tree["op"], str) else ""
    if op in _SYMBOLS:
        _check_keys(tree, f"op {op}", ["op", "left", "right"], ["scale"])
        left, right = _operands([tree["left"], tree["right"]], depth)
        formula = f"({left}) ** {right}" if op == "power" else f"{left} {_SYMBOLS[op]} {right}"
        if tree.get("scale") is None or (scale := _number(tree["scale"], "scale")) == "1.0":
            return f"({formula})"
        return f"(({formula}) * {scale})"
    if op == "chain":
        _check_keys(tree, "op chain", ["op", "operands", "ops"])
        return _chain(_operands(tree["operands"], depth), tree["ops"])
    if op in COMPOSITES and (op not in _FUNCTIONS or not {"series", "window"} & set(tree) or "operands" in tree):
        _check_keys(tree, f"op {op}", ["op", "operands"])
        return f"{op}({', '.join(_operands(tree['operands'], depth))})"
    if op not in _FUNCTIONS:
        advice = suggest("ratio" if op == "divide" else op, [*_SYMBOLS, *COMPOSITES, *_FUNCTIONS])
        raise FormulaError(f'there is no op "{syntax.shorten(op)}".{advice}')
    signature = FUNCTIONS[_FUNCTIONS[op]]
    needed = ["op", *signature.operands, *signature.settings[: signature.required]]
    _check_keys(tree, f"op {op}", needed, signature.settings)
    operands = _operands([tree[key] for key in signature.operands], depth)
    settings = [_setting(tree[key], key) for key in signature.settings if key in tree]
    call = f"{_FUNCTIONS[op]}({', '.join([*operands, *settings])})"
    return f"({call})" if op in KEYWORDS else call


def _name(code: str) -> str:
    return syntax.spell_name(code, force_quotes=code in KEYWORDS)


def _operands(trees: object, depth: int) -> list[str]:
    if not isinstance(trees, list | tuple) or not trees:
        raise FormulaError("operands must be a list, such as [{seriesCode: A}, {seriesCode: B}].")
    formulas, characters = [], 0
    for tree in trees:
        formulas.append(to_formula(tree, depth))
        # Checked on the way, because YAML aliases can make a small file stand for a vast tree.
        characters += len(formulas[-1])
        syntax.check_length(characters)
    return formulas


def _chain(operands: list[str], ops: object) -> str:
    if isinstance(ops, list) and len(ops) == len(operands) - 1:
        symbols = tuple(_SYMBOLS.get(op, "") if isinstance(op, str) else "" for op in ops)
        if any(set(symbols) <= chain for chain in _CHAINS):
            return f"({syntax.interleave(operands, symbols)})"
    raise FormulaError("ops must list one op between each two operands: add and subtract, or multiply and ratio.")


def _setting(value: object, key: str) -> str:
    return syntax.spell_text(str(value)) if isinstance(value, str | date) else _number(value, key)


def _number(value: object, role: str) -> str:
    try:
        # YAML reads 1e6 as a text.
        if isinstance(value, int | float | str) and type(value) is not bool and abs(float(value)) < 1e308:
            return repr(float(value))
    except (ValueError, OverflowError):
        pass
    raise FormulaError(f"{role} must be a number.")


def _check_keys(tree: Mapping[str, Any], what: str, needed: list[str], optional: Sequence[str] = ()) -> None:
    valid = [*needed, *optional]
    for key in tree:
        if key not in valid:
            raise FormulaError(f'{what} has no key "{key}".{suggest(str(key), valid)}')
    for key in needed:
        if key not in tree:
            raise FormulaError(f'{what} needs "{key}". Add it.')


def tidy(tree: object) -> Any:
    """A checked tree as its author shaped it, in plain JSON and with one spelling of `seriesCode`."""
    if not isinstance(tree, Mapping):
        return {"seriesCode": tree} if isinstance(tree, str) else {"value": tree}
    tidied: Tree = {}
    for key, value in tree.items():
        if key in _CODE_KEYS:
            tidied["seriesCode"] = str(value)
        elif key in ("left", "right", "series"):
            tidied[key] = tidy(value)
        elif key == "operands":
            tidied[key] = [tidy(operand) for operand in value]
        else:
            tidied[key] = str(value) if isinstance(value, date) else value
    return tidied
