"""The tree of a metric formula, the functions it may call, and its one spelling."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct

from tradex.expressions.syntax import PRECEDENCE, interleave, spell_name, spell_text

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
KEYWORDS = ("and", "or", "not")
LEVELS = {"or": -2, "and": -1, **dict.fromkeys(COMPARISONS, 0), **PRECEDENCE}


class SeriesRef(Struct, frozen=True):
    code: str
    dataset: str | None = None

    def __str__(self) -> str:
        return self.code if self.dataset is None else f"{self.dataset}:{self.code}"


class SeriesArithmetic(Struct, frozen=True):
    """Operators of one precedence, applied from the left."""

    operands: tuple[Node, ...]
    operators: tuple[str, ...]


class Composite(Struct, frozen=True):
    function: str
    operands: tuple[Node, ...]


class SeriesCall(Struct, frozen=True):
    """A function of one or two series, with settings such as a window or a span."""

    function: str
    operands: tuple[Node, ...]
    settings: tuple[float | str, ...] = ()


Node = SeriesRef | float | SeriesArithmetic | Composite | SeriesCall


class Signature(Struct, frozen=True):
    op: str  # the function's name in a JSON tree
    usage: str
    settings: tuple[str, ...] = ()  # their keys in a JSON tree
    required: int = 0
    operands: tuple[str, ...] = ("series",)  # and the keys of these


COMPOSITES = ("sum", "avg", "max", "min", "where", "coalesce")
POINTWISE = ("log", "abs", "round", "sqrt", "exp", "not")
REAL_TIME = ("first_release", "known")
CUMULATIVE = ("cumsum", "cumprod", "cummax", "cummin")
FUNCTIONS = {
    "sma": Signature("sma", "sma(x, 20)", ("window",), 1),
    "ema": Signature("ema", "ema(x, 20)", ("window",), 1),
    "rolling_sum": Signature("sum", "rolling_sum(x, 20)", ("window",), 1),
    "rolling_max": Signature("max", "rolling_max(x, 20)", ("window",), 1),
    "rolling_min": Signature("min", "rolling_min(x, 20)", ("window",), 1),
    "rolling_std": Signature("rolling_std", "rolling_std(x, 20)", ("window",), 1),
    "rolling_corr": Signature("rolling_corr", "rolling_corr(x, y, 20)", ("window",), 1, ("left", "right")),
    "zscore": Signature("zscore", "zscore(x, 20)", ("window",), 1),
    "lag": Signature("lag", "lag(x, 7)", ("window",), 1),
    "shift": Signature("shift", "shift(x, 1)", ("window",), 1),
    "change": Signature("change", 'change(x, "1y")', ("span",)),
    "pct_change": Signature("pct_change", 'pct_change(x, "1y")', ("span",)),
    "resample": Signature("resample", 'resample(x, "month", "mean")', ("period", "method"), 2),
    "ffill": Signature("ffill", 'ffill(x, "90d")', ("limit",)),
    "fill": Signature("fill", 'fill(x, 0, "day")', ("value", "period"), 2),
    "at": Signature("at", 'at(x, "2019-04-01")', ("date",), 1),
    "round": Signature("round", "round(x, 2)", ("digits",)),
    **{name: Signature(name, f"{name}(x)") for name in ("log", "abs", "sqrt", "exp", "not", *CUMULATIVE, *REAL_TIME)},
}


def operands_of(node: Node) -> tuple[Node, ...]:
    return node.operands if isinstance(node, SeriesArithmetic | Composite | SeriesCall) else ()


def walk(node: Node) -> Iterator[Node]:
    yield node
    for operand in operands_of(node):
        yield from walk(operand)


def references(node: Node) -> tuple[SeriesRef, ...]:
    return tuple(dict.fromkeys(one for one in walk(node) if isinstance(one, SeriesRef)))


def leading_refs(node: Node) -> Iterator[SeriesRef]:
    """The series whose ends count."""
    if isinstance(node, SeriesRef):
        yield node
    elif not (isinstance(node, SeriesCall) and node.function in ("ffill", "at")):
        for operand in operands_of(node):
            yield from leading_refs(operand)


@lru_cache(maxsize=4096)
def has_times(node: Node) -> bool:
    """Whether the node is a series, rather than one number."""
    if isinstance(node, SeriesCall) and node.function == "at":
        return False
    return isinstance(node, SeriesRef) or any(map(has_times, operands_of(node)))


def spell(node: Node) -> str:
    match node:
        case SeriesRef():
            return spell_name(str(node))
        case SeriesArithmetic(operands, operators):
            return interleave([_enclose(operand, operators[0]) for operand in operands], operators)
        case Composite(function, operands):
            return f"{function}({', '.join(map(spell, operands))})"
        case SeriesCall("not", [operand]):
            return f"(not {_enclose(operand, 'and')})"
        case SeriesCall(function, operands, settings):
            spelt = [spell_text(value) if isinstance(value, str) else spell(value) for value in settings]
            return f"{function}({', '.join([*map(spell, operands), *spelt])})"
    return repr(node).removesuffix(".0")


def _enclose(node: Node, operator: str) -> str:
    looser = isinstance(node, SeriesArithmetic) and LEVELS[node.operators[0]] <= LEVELS[operator]
    is_signed = operator == "**" and isinstance(node, float) and spell(node).startswith("-")
    return f"({spell(node)})" if looser or is_signed else spell(node)
