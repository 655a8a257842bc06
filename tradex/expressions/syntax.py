"""What row and metric formulas share: their words, and Python's grammar for putting them together.

Every name, number and text is swapped for a placeholder before `ast` sees the formula. So Python only
decides the order of operations, and nothing is ever compiled or run.
"""

import ast
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal

from msgspec import Struct

from tradex import limits
from tradex.errors import FormulaError
from tradex.limits import DECIMAL_DIGITS

Number = int | Decimal | float

_NAME = r"[^\W\d]\w*(?:\.\w+)*"
_TOKEN = re.compile(
    rf"""(?P<space>\s+)
    |(?P<name>{_NAME}(?::\w+(?:\.\w+)*)?)
    |(?P<number>(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
    |(?P<quoted>`(?:[^`]|``)*`)
    |(?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<symbol>\*\*|//|[<>=!]=|<>|&&|\|\||.)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", '"': '"', "'": "'"}
_OPERATORS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
}
PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "//": 2, "%": 2, "**": 3}


class Name(Struct, frozen=True):
    text: str
    quoted: bool


Atom = Name | Number | str


class Grammar(Struct, frozen=True):
    """The symbols and keywords of one kind of formula, as Python spells them, and advice on the others."""

    spellings: Mapping[str, str]
    advice: Mapping[str, str]
    example: str


class Syntax(Struct, frozen=True):
    """A formula as Python's tree, with what its placeholders stand for."""

    root: ast.expr
    atoms: Mapping[str, Atom]

    def atom(self, node: ast.expr) -> Atom | None:
        return self.atoms[node.id] if isinstance(node, ast.Name) else None


@contextmanager
def naming(text: str) -> Iterator[None]:
    """Start the message of any FormulaError with the formula that it is about."""
    try:
        yield
    except FormulaError as error:
        raise FormulaError(f"In `{shorten(text)}`: {error}") from None


def shorten(text: str) -> str:
    text = " ".join(text[:400].split())
    return text if len(text) <= 80 else text[:79] + "…"


def check_depth(depth: int) -> None:
    if depth > limits.FORMULA_DEPTH:
        raise FormulaError(
            f"the formula is nested more than {limits.FORMULA_DEPTH} levels deep, which is the limit. "
            "Split it into several definitions."
        )


def check_length(characters: int) -> None:
    if characters > limits.FORMULA_CHARACTERS:
        raise FormulaError(
            f"the formula is longer than the limit of {limits.FORMULA_CHARACTERS:,} characters. "
            "Split it into several definitions."
        )


def read(text: str, grammar: Grammar) -> Syntax:
    check_length(len(text))
    if not text.strip():
        raise FormulaError(f"the formula is empty. Write one such as {grammar.example}.")
    atoms: dict[str, Atom] = {}
    words: list[str] = []
    depth = 0
    previous = ""
    for token in _TOKEN.finditer(text):
        kind, word = token.lastgroup, token.group()
        if kind == "space":
            continue
        if word in grammar.spellings:
            depth += (word in "([") - (word in ")]")
            check_depth(depth)
            words.append(grammar.spellings[word])
        elif kind == "symbol":
            raise FormulaError(_refuse_symbol(word, grammar))
        elif words and (words[-1] in atoms or words[-1] in (")", "]")):
            advice = grammar.advice.get(word.lower(), "Put backticks round a name with spaces or odd signs.")
            raise FormulaError(f"an operator is missing between {shorten(previous)} and {shorten(word)}. {advice}")
        else:
            words.append(f"_{len(atoms)}")
            atoms[words[-1]] = _atom(kind, word)
        previous = word
    if depth:
        raise FormulaError(f"a bracket is never {'closed' if depth > 0 else 'opened'}. Check the brackets.")
    try:
        return Syntax(ast.parse(" ".join(words), mode="eval").body, atoms)
    except SyntaxError:
        raise FormulaError(
            f"an operator or a value is missing or misplaced. Write a formula such as {grammar.example}."
        ) from None
    except (RecursionError, MemoryError):
        raise FormulaError(
            f"the formula is nested past the limit of {limits.FORMULA_DEPTH} levels, or chains thousands of "
            "operators. Split it into several definitions."
        ) from None


def _refuse_symbol(symbol: str, grammar: Grammar) -> str:
    if symbol in "\"'`":
        return f"the quote {symbol} is never closed. Close it."
    advice = grammar.advice.get(symbol, "If it is part of a name, put backticks round the name.")
    return f"{symbol!r} has no meaning here. {advice}"


def _atom(kind: str | None, word: str) -> Atom:
    if kind == "name":
        return Name(word, quoted=False)
    if kind == "number":
        return _number(word)
    if kind == "text":
        return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), word[1:-1])
    if word == "``":
        raise FormulaError("there is no name between the backticks.")
    return Name(word[1:-1].replace("``", "`"), quoted=True)


def _number(word: str) -> Number:
    """An exact number wherever 38 digits can hold it."""
    if re.match(r"0[0-9]", word):
        raise FormulaError(f'{shorten(word)} starts with a zero. Put ids and dates in quotes: "2024-01-31".')
    rough = float(word)
    if not math.isfinite(rough) or re.search(r"[eE][+-]?[0-9]{4}", word):
        raise FormulaError(f"the number {shorten(word)} is out of range.")
    exact = Decimal(word)
    places = -int(exact.as_tuple().exponent)
    if max(exact.adjusted() + 1, 0) + max(places, 0) > DECIMAL_DIGITS:
        return rough
    return exact if places > 0 else int(exact)


def chain(node: ast.BinOp) -> tuple[list[ast.expr], tuple[str, ...]]:
    """The operands and operators of `a + b - c`, flat, so that a long sum does not count as nesting."""
    level = PRECEDENCE[_OPERATORS[type(node.op)]]
    operands, operators = [], []
    rest: ast.expr = node
    while isinstance(rest, ast.BinOp) and PRECEDENCE[_OPERATORS[type(rest.op)]] == level:
        operands.append(rest.right)
        operators.append(_OPERATORS[type(rest.op)])
        rest = rest.left
        if level == PRECEDENCE["**"]:
            break
    return [rest, *reversed(operands)], tuple(reversed(operators))


def interleave(operands: list[str], operators: tuple[str, ...]) -> str:
    return operands[0] + "".join(f" {op} {side}" for op, side in zip(operators, operands[1:], strict=True))


def spell_name(name: str, *, force_quotes: bool = False) -> str:
    bare = not force_quotes and re.fullmatch(rf"{_NAME}(?::\w+(?:\.\w+)*)?", name)
    return name if bare else "`" + name.replace("`", "``") + "`"


def spell_text(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
