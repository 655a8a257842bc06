"""`tradex plan`: how each dataset and result would differ, were the project run as it is now written."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field

from tradex.columnar.arrays import type_name
from tradex.gold.published import Published
from tradex.jobs.orders import Orders
from tradex.jobs.request import latest_definition
from tradex.jobs.trial import TrialVerdict, on_trial
from tradex.plurals import listed
from tradex.publish.datasets import Projection
from tradex.queries.changes import ADDED, REMOVED, REVISED
from tradex.queries.diff import diff
from tradex.queries.rows import RowReader
from tradex.readers.values.types import is_number
from tradex.writers.rows import Rows

# Of each kind of change.
_ROWS_SHOWN = 5

Number = int | float


class Pair(Struct, frozen=True):
    """A count, a column's type or a column's total. None where that side does not have it."""

    old: Number | str | None
    new: Number | str | None


class Effect(Struct):
    name: str
    kind: str
    effect: Literal["new", "changed", "unchanged", "failed", "unknown", "removed"]
    reason: str
    notes: list[str]
    rows: Pair | None = None
    # The types of the columns that come, go or change, and the totals of all that hold numbers.
    columns: dict[str, Pair] = field(default_factory=dict)
    totals: dict[str, Pair] = field(default_factory=dict)
    # How many rows are added, revised and removed, and the first of each as `diff` shows them.
    changes: dict[str, int] = field(default_factory=dict)
    sample: Rows | None = None


class _Outline(Struct):
    rows: int | None = None
    types: dict[str, str] = field(default_factory=dict)
    totals: dict[str, Number] = field(default_factory=dict)


def effects(orders: Orders, names: Sequence[str]) -> list[Effect]:
    """Datasets, then results. It publishes nothing, and leaves nothing behind."""
    before = RowReader(orders.backend, orders.definition)
    # Now, so that a run which ends meanwhile is not taken for an effect.
    for name in (*orders.definition.datasets, *orders.graph.results):
        before.graph.published.get(name)
    with on_trial(orders, names) as (backend, verdicts):
        after = RowReader(backend, orders.definition)
        found = [_effect(before, after, name, verdict) for name, verdict in verdicts.items()]
    return found if names else [*found, *_removed(orders)]


def _removed(orders: Orders) -> Iterator[Effect]:
    """What the project had when it was last run, and has no more."""
    if last := latest_definition(orders.backend.ledger):
        for name in (*last.datasets, *last.reports, *last.metrics):
            if not orders.definition.has_rows(name):
                yield Effect(name, last.kind_of(name) or "", "removed", "it has left the project", [])


def _effect(before: RowReader, after: RowReader, name: str, verdict: TrialVerdict) -> Effect:
    effect = Effect(name, after.definition.kind_of(name) or "", "unchanged", verdict.reason, verdict.notes)
    if verdict.state != "done":
        effect.effect = verdict.state
        return effect
    old_version, new_version = (_version(reader.graph.published, name) for reader in (before, after))
    if old_version == new_version:
        return effect
    old, new = _outline(before, name) if old_version else _Outline(), _outline(after, name)
    found = diff(after, name, old_version, new_version)
    effect.rows, effect.changes = Pair(old.rows, new.rows), found.counts
    types = {column: Pair(old.types.get(column), new.types.get(column)) for column in new.types | old.types}
    effect.columns = {column: pair for column, pair in types.items() if pair.old != pair.new}
    effect.totals = {column: Pair(old.totals.get(column), new.totals.get(column)) for column in new.totals | old.totals}
    firsts = [found.only(change).table.slice(0, _ROWS_SHOWN) for change in (REVISED, REMOVED, ADDED)]
    effect.sample = Rows.of(pa.concat_tables(firsts), is_series=found.is_series)
    moved = list(_series_moved(before.graph.published, after.graph.published, name)) if old_version else []
    effect.notes += moved
    if old_version is None or effect.columns or found.table.num_rows or moved:
        effect.effect = "changed" if old_version else "new"
    return effect


def _version(published: Published, name: str) -> str | None:
    found = published.get(name)
    return found.changed_in if isinstance(found, Projection) else found.version_ts if found else None


def _series_moved(before: Published, after: Published, name: str) -> Iterator[str]:
    old, new = (set(found.series_codes if (found := side.get(name)) else ()) for side in (before, after))
    for verb, codes in (("gain", new - old), ("lose", old - new)):
        if codes:
            yield f"it would {verb} the series {listed(sorted(codes), _ROWS_SHOWN)}"


def _outline(reader: RowReader, name: str) -> _Outline:
    with reader.open([name]) as rows:
        sums: dict[str, float | Decimal] = {column.name: 0 for column in rows.schema if is_number(column.type)}
        count = 0
        for piece in rows.pieces:
            count += piece.num_rows
            for column in sums:
                sums[column] += _sum(piece[column])
        types = {column.name: type_name(column.type) for column in rows.schema}
    return _Outline(count, types, {c: int(n) if types[c] == "integer" else float(n) for c, n in sums.items()})


def _sum(values: pa.ChunkedArray) -> Any:
    """Of the finite floats. Integers are added as decimals, which do not wrap round."""
    if pa.types.is_floating(values.type):
        values = values.filter(pc.is_finite(values))
    elif pa.types.is_integer(values.type):
        values = values.cast(pa.decimal128(38, 0))
    return pc.sum(values, min_count=0).as_py()
