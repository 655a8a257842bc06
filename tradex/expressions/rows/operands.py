"""What a formula asks of its columns, for whoever must type them before it is worked out."""

from collections.abc import Iterator

from tradex.expressions.rows.nodes import Arithmetic, Call, Column, Literal, Node, spell, walk
from tradex.expressions.rows.parser import DATE_FUNCTIONS, RowFormula, columns_given_by, duration_in, parse_row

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
    """The columns that a formula needs a value in: those for whose blanks it has made no provision."""
    match node:
        case Column(name):
            return {name}
        case Literal() | Call("coalesce" | "is_null"):
            return set()
    return set().union(*map(columns_needed, node.operands))


def parts_with_only(text: str, column: str) -> Iterator[RowFormula]:
    """The largest parts of a formula that read this column and no other."""
    formula = parse_row(text)
    if formula.columns == {column}:
        yield formula
    elif column in formula.columns and not isinstance(formula.root, Column | Literal):
        for operand in formula.root.operands:
            yield from parts_with_only(spell(operand), column)


def _is_words(node: Node) -> bool:
    """Whether it is a constant text that could not be meant as a date or a time."""
    return isinstance(node, Literal) and isinstance(node.value, str) and not node.value[:1].isdigit()
