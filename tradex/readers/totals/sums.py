"""Whether the numbers of a row follow from those of other rows."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from msgspec import Struct

from tradex.columnar.arrays import Floats, Mask
from tradex.readers.totals.labels import ROUNDING, LabelKind
from tradex.readers.totals.survey import Survey, Suspect

# How many earlier totals the rows of a later one may span.
_MOST_NESTED = 200
_MOST_TERMS = 40


class Sum(Struct, frozen=True):
    """How well a row's numbers match the sums of one run of rows."""

    share: float = 0.0
    # How many of the matches have too many digits to be luck.
    telling: int = 0


class Evidence(Struct, frozen=True):
    of_any: Sum
    of_several: Sum  # from a run of two rows or more


class RunSums:
    """The sums of the runs of rows that suspects start and end."""

    def __init__(self, survey: Survey, may_be_part: Callable[[Suspect], bool]) -> None:
        suspects, zeros = survey.suspects, np.zeros((1, len(survey.sums) + 1))
        self._first, self._places = suspects[0], {suspect.row: at for at, suspect in enumerate(suspects, 1)}
        # At the start, at each suspect and at the end: the sums of the data so far, and last the count of its rows.
        at_suspects = np.column_stack([[s.sums for s in suspects], [s.rows_above for s in suspects]])
        self._sums = np.vstack([zeros, at_suspects, [*survey.sums, survey.data_rows]])
        # A thing named Total Care may be one of the parts of a true total, so both sums are tried.
        own = np.column_stack([np.nan_to_num([s.values for s in suspects]), np.ones(len(suspects))])
        self._own = np.vstack([zeros, own * np.array(list(map(may_be_part, suspects)))[:, np.newaxis], zeros])
        self._through = self._sums + self._own.cumsum(axis=0)
        self._found: dict[int, Evidence] = {}

    def evidence(self, suspect: Suspect) -> Evidence:
        if suspect.row not in self._found:
            runs = self._runs(suspect)
            self._found[suspect.row] = Evidence(*(best_sum(suspect, runs[runs[:, -1] >= n, :-1]) for n in (1, 2)))
        return self._found[suspect.row]

    def _runs(self, suspect: Suspect) -> Floats:
        at, sums, through, own = self._places[suspect.row], self._sums, self._through, self._own
        above, below = np.append(0, np.arange(max(at - _MOST_NESTED, 1), at)), []
        if suspect.rows_above == 0 or (self._first.rows_above == 0 and suspect.kind is self._first.kind):
            below = [at + 1, len(sums) - 1]  # totals that stand above their parts
        return np.vstack(
            [
                sums[at] - sums[above],
                through[at] - own[at] - through[above],
                sums[below] - sums[at],
                through[below] - own[below] - through[at],
            ]
        )


def chained_balances(suspects: Sequence[Suspect]) -> set[int]:
    """The balances that differ from the one before or after them by just the rows between."""
    found = set()
    for first, second in pairwise(suspect for suspect in suspects if suspect.kind is LabelKind.BALANCE):
        moved, between = second.values - first.values, second.sums - first.sums
        # The newest rows may come first.
        if (_are_equal(between, moved) | _are_equal(-between, moved)).any():
            found |= {first.row, second.row}
    return found


def repeats_running_balance(suspect: Suspect) -> bool:
    """Whether a row has one figure as both its amount and its balance, which the row beside it has as its balance."""
    for values, beside in zip(suspect.values.reshape(-1, 2).T, suspect.beside.reshape(-1, 2).T, strict=True):
        for figure in values[_are_equal(beside, values)]:
            if (values == figure).sum() > (beside == figure).sum():
                return True
    return False


def is_difference(suspect: Suspect, terms: Sequence[Suspect]) -> bool:
    """Whether a row is one of the totals above it, or two of them added or subtracted, with any rows since the last."""
    known = np.array([np.nan_to_num(term.values) for term in terms[-_MOST_TERMS:]])
    others = np.vstack([np.zeros(len(suspect.values)), known, -known])
    pairs = (known[:, np.newaxis] + others).reshape(len(known) * len(others), -1)
    since = suspect.sums - terms[-1].sums
    return best_sum(suspect, np.vstack([pairs, pairs + since, pairs - since])).share > 0.5


def best_sum(suspect: Suspect, runs: Floats) -> Sum:
    """`runs` has a row of sums for each run of rows."""
    if any(text.upper().startswith(("=SUM", "=SUBTOTAL")) for text in suspect.texts):
        return Sum(1.0)
    values = suspect.values
    counted = (np.isfinite(values) & (values != 0)).reshape(-1, 2).any(axis=1)
    if not len(runs) or not counted.any():
        return Sum()
    equal = _are_equal(runs, values)
    best = equal[equal.reshape(len(runs), -1, 2).any(axis=2).sum(axis=1).argmax()]
    is_long = [len(f"{value:.11e}".partition("e")[0].strip("-0").replace(".", "")) > 2 for value in values.tolist()]
    matches, telling = (int(found.reshape(-1, 2).any(axis=1).sum()) for found in (best, best & np.array(is_long)))
    return Sum(matches / int(counted.sum()), telling)


def _are_equal(sums: Floats, values: Floats) -> Mask:
    with np.errstate(invalid="ignore"):
        slack = np.minimum(ROUNDING + np.abs(values) * 1e-6, np.abs(values) / 50)
        return (np.abs(sums - values) <= slack) & (values != 0)
