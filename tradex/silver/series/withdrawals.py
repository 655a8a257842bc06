"""Withdrawals so large that they wait for the user's word."""

from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
from msgspec import Struct

from tradex.clock import LATEST
from tradex.columnar.arrays import Mask, distinct, keep, run_starts
from tradex.columnar.groups import Groups
from tradex.columnar.times import integers
from tradex.config.datasets import SMALL_LOSS
from tradex.silver.series import observations
from tradex.silver.series.claims import SOURCE
from tradex.silver.series.observations import CODE, RETRACTED, TIME, VALUE, VINTAGE


class LargeWithdrawal(Struct, frozen=True):
    """The blanks of one series in one vintage of one file, and how many of its values they would withdraw."""

    code: str
    source: int
    vintage: int
    lost: int
    size: int
    is_retracted: bool


def suspects(withdrawn: pa.Table, unaccepted: Collection[int]) -> list[str]:
    """The series that lose enough values at once for their share to matter."""
    withdrawn = keep(withdrawn, np.isin(integers(withdrawn[SOURCE]), list(unaccepted)))
    if withdrawn.num_rows <= SMALL_LOSS:
        return []
    groups = Groups([withdrawn[name] for name in (CODE, SOURCE, VINTAGE)], withdrawn.num_rows)
    codes = groups.keys[0].to_pylist()
    return sorted({codes[group] for group in np.flatnonzero(groups.count() > SMALL_LOSS)})


def too_large(code: str, claims: pa.Table, unaccepted: Collection[int], share: float) -> Iterator[LargeWithdrawal]:
    """Go through all the claims of a series, given in order of arrival. What stands is there to lose again."""
    order = np.argsort(integers(claims[VINTAGE]), kind="stable")
    times, vintages, sources, gone = (integers(claims[name])[order] for name in (TIME, VINTAGE, SOURCE, RETRACTED))
    is_blank, slots = np.isnan(observations.floats(claims[VALUE]))[order], distinct(times).searchsorted(times)
    has_value = np.zeros(slots.max() + 1, np.bool_)
    starts = np.flatnonzero(run_starts(vintages) | run_starts(sources))
    for start, rows in zip(starts.tolist(), np.split(np.arange(len(order)), starts[1:]), strict=True):
        lost, size = int(has_value[slots[rows[is_blank[rows]]]].sum()), int(has_value.sum())
        stays = rows[gone[rows] == LATEST]
        if int(sources[start]) in unaccepted and lost > max(SMALL_LOSS, share * size):
            yield LargeWithdrawal(
                code, int(sources[start]), int(vintages[start]), lost, size, is_retracted=not len(stays)
            )
            stays = stays[~is_blank[stays]]
        has_value[slots[stays]] = ~is_blank[stays]


def without(claims: pa.Table, losses: Collection[LargeWithdrawal]) -> pa.Table:
    """The claims, less the blanks of these losses."""
    dropped: Mask = np.zeros(claims.num_rows, np.bool_)
    sources = integers(claims[SOURCE])
    blanks = np.flatnonzero(np.isnan(observations.floats(claims[VALUE])))
    if len(blanks):
        ranks, codes = observations.code_ranks(claims)
        place, present = {code: rank for rank, code in enumerate(codes)}, set(distinct(sources).tolist())
        keys = ranks[blanks], sources[blanks], integers(claims[VINTAGE])[blanks]
        for loss in losses:
            if loss.source in present and loss.code in place:
                dropped[blanks] |= (keys[0] == place[loss.code]) & (keys[1] == loss.source) & (keys[2] == loss.vintage)
    return keep(claims, ~dropped)
