"""A stretch of arithmetic in a formula: the series that it combines, and how far it is then complete."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, cast, get_args

from msgspec.structs import replace

from tradex.clock import EARLIEST
from tradex.expressions.metrics.nodes import (
    POINTWISE,
    Composite,
    Node,
    SeriesCall,
    SeriesRef,
    has_times,
    leading_refs,
    operands_of,
    walk,
)
from tradex.expressions.series import Series
from tradex.periods import Period, Totals

# These give a value at another time than that of its events.
_OF_OTHER_TIMES = ("ffill", "at", "lag", "shift", "known")
_TOTALLING = ("sum", "count")


class Marks(NamedTuple):
    watermark: int | None
    reach: int | None


def with_sparse(
    root: Node, inputs: Mapping[SeriesRef, Series], sparse: Collection[SeriesRef]
) -> dict[SeriesRef, Series]:
    """The inputs, with each sparse one complete as far as the others are."""
    marks = [mark for ref in leading_refs(root) if ref not in sparse and (mark := inputs[ref].reach) is not None]
    extended = {
        ref: replace(inputs[ref], watermark=max(min(marks), inputs[ref].watermark or EARLIEST))
        for ref in sparse
        if marks
    }
    return {**inputs, **extended}


def totals_of(node: Node, inputs: Mapping[SeriesRef, Series]) -> tuple[Totals, ...]:
    if not any(series.totals for series in inputs.values()):
        return ()
    return tuple(dict.fromkeys(totals for ref in leading_refs(node) for totals in inputs[ref].totals))


def period_of_totals(node: Node, of_ref: Callable[[SeriesRef], Period | None]) -> Period | None:
    """The period of the totals in a value, if its time is only the start of that."""
    if isinstance(node, SeriesRef):
        return of_ref(node)
    if isinstance(node, SeriesCall) and node.function in _OF_OTHER_TIMES:
        return None
    periods = [period for operand in operands_of(node) if (period := period_of_totals(operand, of_ref))]
    if isinstance(node, SeriesCall) and node.function == "resample" and (periods or node.settings[1] in _TOTALLING):
        periods.append(cast("Period", node.settings[0]))
    return max(periods, key=get_args(Period).index, default=None)


def without_uneven_periods(root: Node, inputs: Mapping[SeriesRef, Series]) -> dict[SeriesRef, Series]:
    """Those inputs that must end before their open period, since another's totals count later events."""
    if not (totals := totals_of(root, inputs)):
        return {}
    newest, shortened = max(one.newest for one in totals), {}
    for ref in leading_refs(root):
        series = inputs[ref]
        ends = [one.open_from - 1 for one in series.totals if one.open_from is not None and one.cutoff < newest]
        if ends and series.watermark is not None and (end := min(ends)) < (series.reach or end):
            horizon = end if series.watermark < end else None
            shortened[ref] = replace(series, watermark=min(series.watermark, end), horizon=horizon)
    return shortened


def marks_of(node: Node, terms: Mapping[Node, Series]) -> Marks:
    """How far a stretch of arithmetic is complete. Numbers and filled series hold nothing back."""
    if is_fill(node) or not has_times(node):
        return Marks(None, None)
    if node in terms:
        return Marks(terms[node].watermark, terms[node].reach)
    sides = [marks_of(operand, terms) for operand in operands_of(node)]
    lowest = lowest_of(sides)
    if not is_coalesce(node) or lowest.reach is None:
        return lowest
    # One side goes on where another ends, as far as all their datasets are complete.
    last = max(lowest.reach if side.watermark is None else side.watermark for side in sides)
    return Marks(min(last, lowest.reach), lowest.reach)


def lowest_of(marks: Sequence[Marks]) -> Marks:
    marks = [mark for mark in marks if mark.watermark is not None] or marks
    return marks[0] if len(marks) == 1 or marks[0].watermark is None else Marks(*map(min, zip(*marks, strict=True)))


def is_fill(node: Node) -> bool:
    return isinstance(node, SeriesCall) and node.function == "ffill"


def is_coalesce(node: Node) -> bool:
    return isinstance(node, Composite) and node.function == "coalesce"


# These are cached because a formula over vintages is worked out once for each.
@lru_cache(maxsize=4096)
def has_coalesce(node: Node) -> bool:
    return any(map(is_coalesce, walk(node)))


@lru_cache(maxsize=4096)
def terms_of(node: Node) -> tuple[Node, ...]:
    """The series that a stretch of arithmetic combines."""
    if not has_times(node):
        return ()
    if isinstance(node, SeriesRef) or (isinstance(node, SeriesCall) and node.function not in POINTWISE):
        return (node,)
    return tuple(dict.fromkeys(term for operand in operands_of(node) for term in terms_of(operand)))
