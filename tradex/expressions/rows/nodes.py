"""The tree of a row formula, and its one spelling."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date, time
from decimal import Decimal

from msgspec import Struct

from tradex.expressions.syntax import Number, interleave, spell_name, spell_text

Constant = Number | str | bool | date | time | None
CONSTANT_WORDS: dict[str, Constant] = {"true": True, "false": False, "null": None}
KEYWORDS = ("and", "or", "not", "in")


class Column(Struct, frozen=True):
    name: str


class Literal(Struct, frozen=True):
    value: Constant


class Arithmetic(Struct, frozen=True):
    """Operators of one precedence, applied from the left."""

    operands: tuple[Node, ...]
    operators: tuple[str, ...]


class Comparison(Struct, frozen=True):
    """Each operand against the next, as in `1 <= x < 5`."""

    operands: tuple[Node, ...]
    operators: tuple[str, ...]


class Membership(Struct, frozen=True):
    """The first operand is one of the others."""

    operands: tuple[Node, ...]


class Logic(Struct, frozen=True):
    operator: str  # and, or, not
    operands: tuple[Node, ...]


class Call(Struct, frozen=True):
    function: str  # "-" is negation
    operands: tuple[Node, ...]


Node = Column | Literal | Arithmetic | Comparison | Membership | Logic | Call


def walk(node: Node) -> Iterator[Node]:
    yield node
    if not isinstance(node, Column | Literal):
        for operand in node.operands:
            yield from walk(operand)


def spell(node: Node) -> str:
    match node:
        case Column(name):
            return spell_name(name, force_quotes=name in KEYWORDS or name.lower() in CONSTANT_WORDS)
        case Literal(value):
            return _spell_constant(value)
        case Arithmetic(operands, operators) | Comparison(operands, operators):
            return interleave([_enclose(operand) for operand in operands], operators)
        case Membership(operands):
            return f"{_enclose(operands[0])} in [{', '.join(map(spell, operands[1:]))}]"
        case Logic("not", operands):
            return f"not {_enclose(operands[0])}"
        case Logic(operator, operands):
            return f" {operator} ".join(map(_enclose, operands))
        case Call(function, operands):
            return f"{function}({', '.join(map(spell, operands))})"


def _enclose(node: Node) -> str:
    text = spell(node)
    return text if isinstance(node, Column | Literal | Call) and text[0] != "-" else f"({text})"


def _spell_constant(value: Constant) -> str:
    match value:
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case str():
            return spell_text(value)
        case date() | time():
            return f'{type(value).__name__}("{value.isoformat()}")'
        case Decimal():
            return f"{value:f}"
    return repr(value)
