"""What was added, revised and removed between two sets of rows."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from tradex.columnar.arrays import no_rows
from tradex.columnar.matching import row_ids, surplus
from tradex.columnar.ranking import sort_rows

CHANGE = "change"
ADDED, REVISED, REMOVED = "added", "revised", "removed"


def common_schema(old: pa.Schema, new: pa.Schema) -> pa.Schema:
    """Every column of either, in a type that holds both."""

    def widened(name: str) -> pa.DataType:
        kinds = [schema.field(name).type for schema in (new, old) if name in schema.names]
        if any(map(pa.types.is_decimal, kinds)):
            # Arrow would choose a decimal with too few digits for an integer.
            kinds = [pa.decimal128(20) if pa.types.is_integer(kind) else kind for kind in kinds]
        if all(pa.types.is_timestamp(kind) and kind.tz for kind in kinds):
            # Instants compare whatever their zones, and are shown in the newer.
            kinds = [pa.timestamp(kind.unit, kinds[0].tz) for kind in kinds]
        sides = [pa.schema([(name, kind)]) for kind in kinds]
        try:
            kind = pa.unify_schemas(sides, promote_options="permissive").field(0).type
        except pa.ArrowException:
            return pa.string()
        return pa.string() if pa.types.is_null(kind) else kind

    return pa.schema([(name, widened(name)) for name in dict.fromkeys([*new.names, *old.names])])


def conformed(pieces: Iterable[pa.Table], schema: pa.Schema) -> pa.Table:
    def column(piece: pa.Table, field: pa.Field) -> pa.ChunkedArray:
        if field.name not in piece.column_names:
            return pa.nulls(piece.num_rows, field.type)
        values = piece[field.name]
        if pa.types.is_decimal(values.type) and pa.types.is_floating(field.type):
            # Arrow's own cast makes 19.990000000000002 of 19.99.
            values = values.cast(pa.string())
        return values.cast(field.type, safe=False)

    tables = (pa.table([column(piece, field) for field in schema], schema=schema) for piece in pieces)
    return pa.concat_tables([no_rows(schema), *tables])


def unmatched(old: pa.Table, new: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Each side without the rows that the other has too. Equal rows count as often as they occur."""
    if not (old.num_rows and new.num_rows):
        return old, new
    ours, theirs = row_ids([old, new], old.column_names)
    return old.filter(surplus(ours, theirs)), new.filter(surplus(theirs, ours))


def changes(old: pa.Table, new: pa.Table, key: Sequence[str] | None) -> pa.Table:
    """The key, `change`, and each other column as old_… and new_…. With no key, a row is only added or removed."""
    old, new = unmatched(old, new)
    named_by = old.column_names if key is None else list(key)
    before, after = _pairs(old, new, key)
    removed = np.setdiff1d(np.arange(old.num_rows), before, assume_unique=True)
    added = np.setdiff1d(np.arange(new.num_rows), after, assume_unique=True)

    def block(change: str, was: pa.Table | None, now: pa.Table | None) -> pa.Table:
        rows = was if now is None else now
        assert rows is not None
        columns = {f"{name}_" if name == CHANGE else name: rows[name] for name in named_by}
        columns[CHANGE] = pa.repeat(change, rows.num_rows)
        for field in rows.schema:
            for prefix, side in (("old", was), ("new", now)) if field.name not in named_by else ():
                label = f"{prefix}_{field.name}"
                while label in columns:
                    label += "_"
                columns[label] = pa.nulls(rows.num_rows, field.type) if side is None else side[field.name]
        return pa.table(columns)

    table = pa.concat_tables(
        [
            block(REVISED, old.take(before), new.take(after)),
            block(REMOVED, old.take(removed), None),
            block(ADDED, None, new if len(added) == new.num_rows else new.take(added)),
        ]
    )
    return sort_rows(table, [(name, False) for name in table.column_names[: len(key)]]) if key else table


def _pairs(old: pa.Table, new: pa.Table, key: Sequence[str] | None) -> tuple[np.ndarray, np.ndarray]:
    """The places of the rows whose key each side has exactly once."""
    if key is None or not (old.num_rows and new.num_rows):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    sides = row_ids([old, new], key) if key else [np.zeros(table.num_rows, np.int64) for table in (old, new)]
    singles = []
    for ids in sides:
        values, places, counts = np.unique(ids, return_index=True, return_counts=True)
        singles.append((values[counts == 1], places[counts == 1]))
    (ours, our_places), (theirs, their_places) = singles
    _, here, there = np.intersect1d(ours, theirs, assume_unique=True, return_indices=True)
    return our_places[here], their_places[there]
