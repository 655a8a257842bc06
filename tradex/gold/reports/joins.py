"""Joining rows to lookup tables."""

from collections.abc import Collection, Mapping

import pyarrow as pa

from tradex.columnar.joining import left_join
from tradex.gold.inputs import Inputs
from tradex.gold.problems import located, require_columns

Joins = Mapping[str, Mapping[str, str]]


def with_join_columns(joins: Joins, wanted: Collection[str]) -> set[str]:
    """Add the keys, and for `lookup.column` the column whose presence gives it that name."""
    keys = {column for pairs in joins.values() for column in pairs}
    names = {*wanted, *keys}
    return names | {name.removeprefix(f"{lookup}.") for name in names for lookup in joins}


def join_all(inputs: Inputs, table: pa.Table, joins: Joins, wanted: Collection[str] | None, *path: str) -> pa.Table:
    """Join rows to each lookup table. With `wanted`, only those columns of the lookup tables are read."""
    for name, pairs in joins.items():
        empty = inputs.view(name).empty
        columns = [c for c in empty.column_names if wanted is None or c in wanted or c in pairs.values()]
        with located(inputs.definition, *path, "join", name):
            require_columns(table, pairs)
            require_columns(empty, pairs.values(), f"{name} has")
            lookup = inputs.lookup(name, columns) if table.num_rows else empty.select(columns)
            table = left_join(table, lookup, pairs, name)
    return table
