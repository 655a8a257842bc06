"""Downloads that put the end of a series on another scale than its past, as after a share split."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from msgspec import Struct

from tradex.columnar.arrays import keep, stored, to_arrow
from tradex.columnar.groups import Groups
from tradex.columnar.matching import row_ids
from tradex.columnar.times import integers
from tradex.silver.series import observations
from tradex.silver.series.claims import EDGE, OLDEST, SOURCE
from tradex.silver.series.observations import CODE, TIME, VALUE, VINTAGE, WAS

# Rounded values do not give quite one factor. Their logarithms may differ by this share of it, up to a limit.
_SPREAD, _WIDEST_SPREAD = 0.02, 0.01
# A few values are often revised a little, and alike, by chance.
_LARGE_FACTOR, _MANY_VALUES = 0.05, 5


class Split(Struct, frozen=True):
    code: str
    source: int
    vintage: int
    # The first time on the new scale.
    start: int
    factor: float
    count: int


def rescalings(revised: pa.Table) -> Iterator[Split]:
    """Where a file revises a series from its own first value on, all by one factor."""
    if not (integers(revised[EDGE]) & OLDEST).any():
        return
    with np.errstate(all="ignore"):
        logs = np.log(observations.floats(revised[VALUE]) / observations.floats(revised[WAS]))
    groups = Groups([revised[name] for name in (CODE, SOURCE, VINTAGE)], revised.num_rows)
    logs = to_arrow(np.where(np.isfinite(logs), logs, np.inf))
    low, high = (stored(groups.extreme(logs, highest=highest)) for highest in (False, True))
    starts, counts = integers(groups.extreme(revised[TIME], highest=False)), groups.count()
    with np.errstate(invalid="ignore"):
        is_one_factor = high - low <= np.minimum(_SPREAD * abs(low), _WIDEST_SPREAD)
    from_start = groups.count((integers(revised[EDGE]) & OLDEST) > 0) > 0
    if not (is_one_factor & from_start).any():
        return
    # Equal values that are revised alike, as rounded rates often are, show no more than one does.
    is_first = np.zeros(revised.num_rows, np.bool_)
    is_first[np.unique(row_ids([revised], [CODE, SOURCE, VINTAGE, WAS])[0], return_index=True)[1]] = True
    is_telling = groups.count(is_first) >= np.where(abs(low) < _LARGE_FACTOR, _MANY_VALUES, 2)
    for group in np.flatnonzero(is_one_factor & is_telling & from_start).tolist():
        code, source, vintage = (key[group].as_py() for key in groups.keys)
        factor = float(np.exp((low[group] + high[group]) / 2))
        yield Split(code, source, vintage, int(starts[group]), factor, int(counts[group]))


def leaves_older(split: Split, claims: pa.Table) -> bool:
    """Whether the series, whose claims these are, had values before the split."""
    older = keep(claims, integers(claims[TIME]) < split.start)
    return bool(older.num_rows and observations.known_at(observations.merge(older).table, split.vintage, "latest"))


def is_mended(code: str, start: int, vintage: int, changes: pa.Table) -> bool:
    """Whether values before a split have been revised or withdrawn since."""
    since = keep(changes, (integers(changes[TIME]) < start) & (integers(changes[VINTAGE]) >= vintage))
    return bool(since.num_rows and observations.of_series(since, [code]).num_rows)
