"""Add the columns of a lookup table to rows."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tradex.columnar.arrays import (
    Integers,
    Mask,
    canonical,
    chain,
    is_text,
    is_true,
    plain,
    stored,
    take,
    to_arrow,
    type_name,
    validity,
)
from tradex.columnar.codes import encode, number
from tradex.errors import DataError, MissingColumnError, suggest


def left_join(left: pa.Table, lookup: pa.Table, on: Mapping[str, str], name: str) -> pa.Table:
    """Keeps the rows of `left` and their order. `on` maps its columns to those of the lookup table `name`."""
    pairs = [_comparable(left, ours, lookup, theirs, name) for ours, theirs in on.items()]
    rows = _candidates(pairs, left.num_rows, lookup.num_rows)
    keys = [chain([ours, theirs.take(to_arrow(rows))]) for ours, theirs in pairs]
    distinct, places = number(encode(keys, left.num_rows + len(rows), ordered=False))
    wanted, offered = places[: left.num_rows], places[left.num_rows :]

    row_of = np.full(len(distinct), -1)
    row_of[offered] = rows
    matches = row_of.take(wanted)
    offers = np.bincount(offered, minlength=len(distinct))
    if offers.max(initial=0) > 1 and len(ambiguous := np.flatnonzero(offers[wanted] > 1)):
        row = int(matches[ambiguous[0]])
        key = " and ".join(f'{column} "{lookup[column][row].as_py()}"' for column in on.values())
        raise DataError(
            f'Cannot join "{name}": {offers[wanted[ambiguous[0]]]} of its rows have {key}. '
            "Remove the repeats, or join on columns that identify one row."
        )

    others = lookup.select([column for column in lookup.column_names if column not in on.values()])
    added = take(_nullable(others), matches, matches >= 0)
    for column, values in zip(added.column_names, added.columns, strict=True):
        label = f"{name}.{column}" if column in left.column_names else column
        if label in left.column_names:
            raise DataError(f'Cannot join "{name}": there is already a column "{label}". Rename that one.')
        left = left.append_column(label, values)
    return left


def _nullable(table: pa.Table) -> pa.Table:
    return pa.Table.from_arrays(table.columns, names=table.column_names)


def _candidates(pairs: list[tuple[pa.Array, pa.Array]], left_rows: int, lookup_rows: int) -> Integers:
    """The lookup's rows that could match: never one with a null key, and few if `left` is the smaller."""
    keep = np.ones(lookup_rows, bool)
    for ours, theirs in pairs:
        if (valid := validity(theirs)) is not None:
            keep &= valid
        if left_rows < lookup_rows and not pa.types.is_null(theirs.type):
            keep &= _may_be_among(theirs, ours)
    return np.flatnonzero(keep)


def _may_be_among(values: pa.Array, wanted: pa.Array) -> Mask:
    if not pa.types.is_int64(values.type):
        return is_true(pc.is_in(values, value_set=wanted))
    # Looking up the low bits is several times quicker than hashing, and the join compares what passes.
    marked = np.zeros(1 << 16, bool)
    marked[stored(wanted).astype(np.uint16)] = True
    return marked.take(stored(values).astype(np.uint16))


def _comparable(left: pa.Table, ours: str, lookup: pa.Table, theirs: str, name: str) -> tuple[pa.Array, pa.Array]:
    for table, column, owner in ((left, ours, "the rows to join have"), (lookup, theirs, "it has")):
        if column not in table.column_names:
            hint = suggest(column, table.column_names)
            raise MissingColumnError(f'Cannot join "{name}": {owner} no column "{column}".{hint}', column)
    a, b = plain(left[ours]), plain(lookup[theirs])
    kind = _shared_type(a.type, b.type) or _shared_type(b.type, a.type)
    if kind is None:
        raise DataError(
            f'Cannot join "{name}": "{ours}" is {type_name(a.type)}, but its column "{theirs}" is '
            f"{type_name(b.type)}. Give both one type under `columns:`."
        )
    return _converted(a, kind), _converted(b, kind)


def _shared_type(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """The type in which to compare the two, if a rule names them in this order."""
    types = pa.types
    if a == b or types.is_null(b) or (types.is_timestamp(a) and types.is_timestamp(b)):
        return a
    if is_text(a) and (is_text(b) or types.is_integer(b)):
        return a
    if types.is_integer(a) and (types.is_integer(b) or types.is_floating(b)):
        return pa.int64()
    if types.is_floating(a) and (types.is_floating(b) or types.is_decimal(b)):
        return pa.float64()
    if types.is_decimal(a) and (types.is_decimal(b) or types.is_integer(b)):
        digits, scale = (b.precision, b.scale) if types.is_decimal(b) else (19, 0)
        precision = max(a.precision - a.scale, digits - scale) + max(a.scale, scale)
        return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, max(a.scale, scale))
    return None


def _converted(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """A value that has no equal in `kind` becomes null, and so matches nothing."""
    if pa.types.is_decimal(array.type) and pa.types.is_floating(kind):
        # By way of text, since Arrow's direct cast does not always give the nearest float.
        return array.cast(pa.string()).cast(kind)
    if not pa.types.is_floating(array.type):
        return array.cast(kind)
    values, valid = canonical(array), validity(array)
    if pa.types.is_floating(kind):
        return to_arrow(values, valid, kind)
    exact = (values == np.trunc(values)) & (values >= -(2.0**63)) & (values < 2.0**63)
    return to_arrow(np.where(exact, values, 0).astype(np.int64), exact if valid is None else exact & valid)
