"""Group rows chunk by chunk: `partial` on each chunk, `merge` on their states, then `counted` and `finish`.

Nulls behave as in SQL, and the result is the same to the bit however the rows were chunked or ordered.
States are opaque, and their schemas differ: bring them together only with `merge`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
from msgspec import Struct

from tradex.columnar.arrays import Column, is_true, to_arrow
from tradex.columnar.groups import Groups
from tradex.columnar.measures import accumulate, result
from tradex.columnar.spilling import merge_in_pieces
from tradex.columnar.states import build, combine, named, regroup, rows_like, stack, widened
from tradex.errors import FormulaError, suggest

FUNCTIONS = ("count", "count_distinct", "sum", "mean", "min", "max")

# Slices of this size reuse each other's memory, which makes them quicker than a whole state.
_SLICE_ROWS = 1 << 18


class Grouping(Struct, frozen=True):
    """The names of the keys, and an (output name, function) for each measure. No keys give one total row."""

    keys: tuple[str, ...]
    measures: tuple[tuple[str, str], ...]

    @property
    def keeps_values(self) -> bool:
        """Whether its states have a row for each distinct value, until they are `counted`."""
        return any(function == "count_distinct" for _, function in self.measures)


def partial(
    grouping: Grouping, rows: int, keys: Mapping[str, Column], arguments: Mapping[str, Column | None]
) -> pa.Table:
    """The state of one chunk. `arguments` go by the measure's name, with None for `count()`."""
    key_columns = {f"key:{index}": keys[name] for index, name in enumerate(grouping.keys)}
    only_counts = all(arguments.get(name) is None for name, _ in grouping.measures)
    groups = Groups(list(key_columns.values()), rows, sizes_suffice=only_counts)
    columns = dict(zip(key_columns, groups.keys, strict=True))
    seen = []
    for index, (name, function) in enumerate(grouping.measures):
        argument = arguments.get(name)
        if function not in FUNCTIONS:
            raise FormulaError(f'Measure "{name}": there is no function "{function}".{suggest(function, FUNCTIONS)}')
        if argument is None and function != "count":
            raise FormulaError(f'Measure "{name}": {function} needs a column or a formula in its brackets.')
        if function == "count_distinct":
            columns[f"value:{index}"] = pa.nulls(len(groups))
            seen.append(_distinct_values(key_columns, f"value:{index}", argument, rows))
        else:
            columns |= accumulate(index, name, function, argument, groups)
    return regroup(stack([build(columns), *seen])) if seen else build(columns)


def merge(grouping: Grouping, states: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The merged state in one or more ascending pieces, each a state itself. A group's values may fill several."""
    pieces = merge_in_pieces(states)
    first = next(pieces, None)
    if first is None:
        nothing = pa.nulls(0)
        keys = dict.fromkeys(grouping.keys, nothing)
        first = partial(grouping, 0, keys, {name: nothing for name, _ in grouping.measures})
    yield first
    del first
    yield from pieces


def counted(pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The pieces of a merged state, with one row for each group: its distinct values give way to their count."""
    unfinished: list[pa.Table] = []
    for piece in pieces:
        if not named(piece, "value:"):
            yield piece
            continue
        for part in slices(piece):
            state = combine([*unfinished, _with_values_counted(part, 1)])
            # The last group may go on in the next slice.
            unfinished = [state.slice(max(len(state) - 1, 0))]
            if len(state) > 1:
                yield state.slice(0, len(state) - 1)
    yield from unfinished


def counted_beyond(added: Sequence[pa.Table], known: Iterable[pa.Table]) -> list[pa.Table]:
    """States that take the `counted` state of `known` to that of both. Each is given as the pieces of a merge."""
    changes = list(counted(added))
    for piece in known if named(added[0], "value:") else ():
        repeated = stack([rows_like(piece, wanted) for wanted in added])
        changes.append(_with_values_counted(repeated.select(named(repeated, "key:", "value:")), -1))
    return changes


def slices(state: pa.Table) -> list[pa.Table]:
    return [state.slice(start, _SLICE_ROWS) for start in range(0, max(1, len(state)), _SLICE_ROWS)]


def finish(grouping: Grouping, state: pa.Table) -> pa.Table:
    """Of a counted state: the keys, then the measures, in ascending order of the keys with nulls last."""
    keys = [widened(state[f"key:{index}"]) for index in range(len(grouping.keys))]
    measures = [result(index, *measure, state) for index, measure in enumerate(grouping.measures)]
    return pa.Table.from_arrays(keys + measures, names=[*grouping.keys, *(name for name, _ in grouping.measures)])


def _distinct_values(keys: Mapping[str, Column], label: str, values: Column, rows: int) -> pa.Table:
    pairs = Groups([*keys.values(), values], rows, sizes_suffice=True).keys
    return build(dict(zip([*keys, label], pairs, strict=True)))


def _with_values_counted(state: pa.Table, sign: int) -> pa.Table:
    for name in named(state, "value:"):
        seen = to_arrow(is_true(state[name].is_valid()).view("i1") * sign)
        state = state.append_column(f"count:{name.removeprefix('value:')}:values", seen).drop_columns(name)
    return regroup(state)
