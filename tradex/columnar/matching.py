"""Tell exactly which rows are equal."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tradex.columnar.arrays import Integers, Mask, chain, is_true, places_in_runs, plain
from tradex.columnar.codes import encode

_MAX_SIEVE_BITS = 25


def row_ids(tables: Sequence[pa.Table], columns: Sequence[str]) -> list[NDArray[np.int64]]:
    """Ids that are equal exactly where the values are, among the tables of this one call. Nulls are equal."""
    if not tables:
        return []
    ends = np.cumsum([table.num_rows for table in tables])
    chained = [chain([table[name] for table in tables]) for name in columns]
    return np.split(encode(chained, int(ends[-1]), ordered=False).values.astype(np.int64), ends[:-1])


def surplus(ours: Integers, theirs: Integers) -> Mask:
    """Marks what is left of `ours` after each of `theirs` takes the earliest equal entry still free."""
    ours, theirs = ours.astype(np.uint64, copy=False), theirs.astype(np.uint64, copy=False)
    left = np.ones(len(ours), bool)
    if len(theirs) > len(ours):
        theirs = theirs[may_be_among(theirs, ours)]
    rows = np.flatnonzero(may_be_among(ours, theirs))
    rows = rows[np.argsort(ours[rows], kind="stable")]
    wanted, offered = ours[rows], np.sort(theirs)
    partners = offered.searchsorted(wanted) + places_in_runs(wanted)
    left[rows] = (partners >= len(offered)) | (offered.take(partners, mode="clip") != wanted)
    return left


def rows_equal(a: pa.Table, b: pa.Table) -> Mask:
    """Row by row, for tables of one schema and length. Nulls are equal, and so are NaNs."""
    equal = np.ones(a.num_rows, bool)
    for name in a.column_names:
        ours, theirs = plain(a[name]), plain(b[name])
        same = is_true(ours.is_null()) & is_true(theirs.is_null())
        if not (pa.types.is_null(ours.type) or pa.types.is_null(theirs.type)):
            same |= is_true(pc.equal(ours, theirs))
        if pa.types.is_floating(ours.type) and pa.types.is_floating(theirs.type):
            same |= is_true(pc.is_nan(ours)) & is_true(pc.is_nan(theirs))
        equal &= same
    return equal


def may_be_among(values: Integers, others: Integers) -> Mask:
    """Rules out most strangers by their low bits, so that they need no sorting."""
    sieve = np.zeros(1 << min(len(others).bit_length() + 4, _MAX_SIEVE_BITS), bool)
    sieve[others.view(np.int64) & (len(sieve) - 1)] = True
    return sieve[values.view(np.int64) & (len(sieve) - 1)]
