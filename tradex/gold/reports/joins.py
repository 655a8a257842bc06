"""Joining rows to lookup tables."""

from collections.abc import Collection, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from tradex.columnar.arrays import is_text, is_true, plain, type_name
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


def hidden_columns(
    inputs: Inputs, empty: pa.Table, joins: Joins, wanted: Collection[str] | None
) -> dict[tuple[str, str], bool]:
    """For each wanted column that a lookup adds, whether another column has its name, so that it is `lookup.column`."""
    names = join_all(inputs, empty, joins, None).column_names
    return {
        (name, column): f"{name}.{column}" in names
        for name, pairs in joins.items()
        for column in inputs.view(name).empty.column_names
        if column not in pairs.values() and (wanted is None or column in wanted)
    }


def doubtful_keys(inputs: Inputs, empty: pa.Table, joins: Joins) -> Iterator[str]:
    """A warning for each integer that is joined to a text which may have leading zeros.

    Only a lookup's texts are looked at: to read the others would cost each run the whole history.
    """
    for name, pairs in joins.items():
        for ours, theirs in pairs.items():
            own, its = plain(empty[ours]).type, plain(inputs.view(name).empty[theirs]).type
            if pa.types.is_integer(own) and is_text(its):
                texts = plain(inputs.lookup(name, [theirs])[theirs])
                is_doubtful = bool(is_true(pc.match_substring_regex(texts, "^0[0-9]+$")).any())
            else:
                is_doubtful = is_text(own) and pa.types.is_integer(its)
            if is_doubtful:
                yield (
                    f'in the join to {name}, "{ours}" is {type_name(own)} and its "{theirs}" is {type_name(its)}. '
                    "They are compared as text, so 8 does not match 08. Give both one type under `columns:`."
                )
        empty = join_all(inputs, empty, {name: pairs}, None)
