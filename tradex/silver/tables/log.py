"""A table's log: each state that a row has been given, and each deletion. Its history is read from there.

The log only gains files, and most of them are a version's own. What all rows of a file share is in its `Entry`;
a file whose rows differ in that has the marks as columns.
"""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from tradex.columnar.arrays import Integers, Mask, is_true, keep, run_starts, scalar, take, to_arrow
from tradex.columnar.codes import encode, sorting_order
from tradex.columnar.times import integers
from tradex.publish.datasets import LOG, LogEntry, Part
from tradex.silver.draft import Draft
from tradex.silver.parts import Parts

# The delivery, the row's place in it, its time, whether it deletes, and the columns of which it says nothing.
MARKS = RANK, LINE, SINCE, GONE, LACKS = "tradex:rank", "tradex:line", "tradex:since", "tradex:gone", "tradex:lacks"
# What GONE may hold. A delete is a row that `delete_when` chose, and a removal has no time but its delivery's.
STATE, DELETE, REMOVAL = 0, 1, 2


def unmarked(table: pa.Table) -> pa.Table:
    return table.select([name for name in table.column_names if name not in MARKS])


def read(files: Parts, part: Part, rows: Mask | None = None) -> pa.Table:
    """Entries, with every mark."""
    table, entry = files.read(part), part.entry or LogEntry(since=0)
    table = table if rows is None else keep(table, rows)
    shared: tuple[int | str, ...] = (part.rank, entry.line, entry.since, entry.gone, json.dumps(entry.lacks))
    marks = [
        table[name] if name in table.column_names else pa.repeat(scalar(value), table.num_rows)
        for name, value in zip(MARKS, shared, strict=True)
    ]
    if absent := [name for name, kind in files.older_columns(part, files.snapshot.unstated).items() if kind is None]:
        # The file is from before these columns came, so its entries say nothing of them.
        for stated in marks[-1].unique().to_pylist():
            more = json.dumps([*json.loads(stated), *absent])
            marks[-1] = pc.if_else(pc.equal(marks[-1], scalar(stated)), scalar(more), marks[-1])
    return pa.table([*unmarked(table).columns, *marks], [*files.schema.names, *MARKS])


def add(draft: Draft, part: Part, entry: LogEntry, rank: int, rows: Mask | None = None) -> None:
    """Put a part, or some of its rows, into the log."""
    if rows is not None and not rows.all():
        if not rows.any():
            return
        part = draft.write(keep(draft.read(part), rows), part.partition)
    draft.add(_as_log(part).replace(entry=entry, rank=rank))


def add_entries(draft: Draft, entries: pa.Table, partition: str) -> None:
    if entries.num_rows:
        draft.add(_as_log(draft.write(entries, partition)))


def _as_log(part: Part) -> Part:
    return part.replace(partition=LOG + part.partition, role="log", origins=(), ranks=(), content=None)


def join(draft: Draft, parts: Sequence[Part]) -> None:
    """Put one file in the place of several of a partition."""
    add_entries(draft, pa.concat_tables(read(draft, part) for part in parts), parts[0].partition.removeprefix(LOG))
    for part in parts:
        draft.exchange(part, None)


class KeyedEntries(Struct, frozen=True):
    """Entries by key, and within a key from the oldest to the newest."""

    entries: pa.Table
    # For each entry: a number for its key, and its place before the sorting.
    keys: Integers
    places: Integers

    @classmethod
    def of(cls, entries: pa.Table, key: Sequence[str], sorts_by: str | None) -> "KeyedEntries":
        rows = entries.num_rows
        keys = encode([entries[name] for name in key], rows).values
        order = [to_arrow(keys), *(entries[name] for name in (sorts_by, RANK, LINE) if name)]
        places = sorting_order(encode(order, rows))
        return cls(take(entries, places), keys[places], places)

    def only(self, rows: Mask) -> "KeyedEntries":
        return KeyedEntries(keep(self.entries, rows), self.keys[rows], self.places[rows])

    @property
    def is_first(self) -> Mask:
        return run_starts(self.keys)

    @property
    def is_last(self) -> Mask:
        return np.roll(self.is_first, -1)

    @property
    def is_gone(self) -> Mask:
        return integers(self.entries[GONE]) != STATE

    def ties(self, column: str) -> Mask:
        """The entries that have the key, and this column's value, of the one before."""
        values = encode([self.entries[column]], len(self.keys), ordered=False).values
        return ~self.is_first & ~run_starts(values)

    def states(self) -> pa.Table:
        """The row as it is after each entry. A column that an entry lacks has the value from the one before."""
        table, lacks, is_gone = unmarked(self.entries), self.entries[LACKS], self.is_gone
        absent: dict[str, Mask] = {}
        for names in lacks.unique().to_pylist():
            for name in json.loads(names):
                absent[name] = absent.get(name, False) | is_true(pc.equal(lacks, scalar(names)))
        for name, rows in absent.items():
            sources = np.maximum.accumulate(np.arange(len(rows)) * (~rows | is_gone | self.is_first))
            column = table[name].take(to_arrow(sources, ~(rows & is_gone[sources])))
            table = table.set_column(table.schema.get_field_index(name), name, column)
        return table


def previous(table: pa.Table) -> pa.Table:
    """For each row, the one before it. The first has itself."""
    return take(table, np.maximum(np.arange(table.num_rows) - 1, 0))


def has_time(table: pa.Table, event_time: Sequence[str]) -> Mask:
    return np.logical_and.reduce([np.ones(table.num_rows, bool), *(is_true(table[n].is_valid()) for n in event_time)])
