"""What a formula asks of its columns, for whoever must type them before it is worked out."""

from collections.abc import Iterator

from tradex.expressions.rows.nodes import Arithmetic, Call, Column, Literal, Node, walk
from tradex.expressions.rows.parser import DATE_FUNCTIONS, columns_given_by, duration_in

_TEXT_FUNCTIONS = ("lower", "upper", "trim", "extract", "contains")


def columns_used_as_text(root: Node) -> Iterator[str]:
    for node in walk(root):
        match node:
            case Call(function, [operand, *_]) if function in _TEXT_FUNCTIONS:
                yield from columns_given_by(operand)
            case Call("coalesce", [*options]) | Call("where", [_, *options]) if any(map(_is_words, options)):
                yield from columns_given_by(node)


def columns_used_as_dates(root: Node) -> Iterator[str]:
    for node in walk(root):
        match node:
            case Call(function, [operand]) if function in DATE_FUNCTIONS:
                yield from columns_given_by(operand)
            case Arithmetic([operand, *others]) if any(map(duration_in, others)):
                yield from columns_given_by(operand)


def columns_needed(node: Node) -> set[str]:
    """Those for whose blanks the formula has made no provision."""
    match node:
        case Column(name):
            return {name}
        case Literal() | Call("coalesce" | "is_null"):
            return set()
    return set().union(*map(columns_needed, node.operands))


def _is_words(node: Node) -> bool:
    """Whether it is a constant text that could not be meant as a date or a time."""
    return isinstance(node, Literal) and isinstance(node.value, str) and not node.value[:1].isdigit()
