"""A table's history, read from its log: every state of each row, with the time from which and until which it held."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from tradex.clock import LATEST
from tradex.columnar import ipc
from tradex.columnar.arrays import Integers, is_true, keep, places_in_runs, stored, take, to_arrow, whole
from tradex.columnar.hashing import hash_rows
from tradex.columnar.matching import rows_equal
from tradex.columnar.times import event_times, integers
from tradex.publish.datasets import VALID_FROM, VALID_TO, LogOrder
from tradex.silver.parts import Parts
from tradex.silver.tables import log
from tradex.silver.tables.log import GONE, RANK, REMOVAL, SINCE, KeyedEntries

_ROWS_AT_ONCE = 500_000


def history_schema(columns: pa.Schema, timezone: str) -> pa.Schema:
    """A column of the table that is itself named valid_from or valid_to gets an underscore."""
    ends = [pa.field(name, pa.timestamp("us", timezone)) for name in (VALID_FROM, VALID_TO)]
    own = [f.with_name(f"{f.name}_") if f.name.lower() in (VALID_FROM, VALID_TO) else f for f in columns]
    return pa.schema([*own, *ends])


def read_history(files: Parts) -> Iterator[pa.Table]:
    """The states, in pieces. All those of a key are in one piece, oldest first."""
    snapshot = files.snapshot
    order, schema = snapshot.log or LogOrder(), history_schema(files.schema, snapshot.timezone)
    identity = snapshot.key or files.schema.names
    for entries in _by_identity(files, identity):
        line = KeyedEntries.of(entries, identity, order.sorts_by)
        line = line if snapshot.key else _paired(line)
        yield _states(line, order, snapshot.event_time, snapshot.timezone).rename_columns(schema.names)


def _by_identity(files: Parts, identity: list[str] | tuple[str, ...]) -> Iterator[pa.Table]:
    """The log in shares that fit in memory, each with every entry of its rows."""
    parts = [part for name in files.log_names() for part in files.of(name)]
    shares = -(-sum(part.rows for part in parts) // _ROWS_AT_ONCE)
    if shares == 1:
        yield pa.concat_tables(log.read(files, part) for part in parts)
        return
    with tempfile.TemporaryDirectory(prefix="tradex-") as folder:
        spilled: list[list[Path]] = [[] for _ in range(shares)]
        for number, part in enumerate(parts):
            entries = log.read(files, part)
            share_of = hash_rows(entries, identity) % np.uint64(shares)
            for share in np.flatnonzero(np.bincount(share_of.view(np.int64))):
                spilled[share].append(path := Path(folder, f"{share}-{number}"))
                with path.open("wb") as file:
                    ipc.write(keep(entries, share_of == share), file)
        for paths in filter(None, spilled):
            yield pa.concat_tables(ipc.read(path.read_bytes()) for path in paths)


def _paired(line: KeyedEntries) -> KeyedEntries:
    """With no key, equal rows are told apart by their turn: the first to come is the first to go."""
    kinds = line.keys.astype(np.int64) * 2 + line.is_gone
    by_kind = np.argsort(kinds, kind="stable")
    turns = np.empty(len(kinds), np.int64)
    turns[by_kind] = places_in_runs(kinds[by_kind])
    keys = (np.cumsum(line.is_first) - 1) * len(turns) + turns
    places = np.argsort(keys, kind="stable")
    return KeyedEntries(take(line.entries, places), keys[places], places)


def _states(line: KeyedEntries, order: LogOrder, event_time: tuple[str, ...], timezone: str) -> pa.Table:
    states, times = line.states(), _times(line, order.dated_by, timezone)
    is_live = ~line.is_gone & log.has_time(states, event_time)
    # The loser of a tie never held, and neither did a state that its own delivery changed again.
    counts = ~np.roll(line.ties(order.sorts_by or RANK) & (times == np.roll(times, 1)), -1)
    line, states, times, is_live = line.only(counts), keep(states, counts), times[counts], is_live[counts]
    goes_on = ~line.is_first & is_live & np.roll(is_live, 1) & rows_equal(states, log.previous(states))
    line, states, is_live = line.only(~goes_on), keep(states, ~goes_on), is_live[~goes_on]
    starts = _never_after_the_next(times[~goes_on], line)
    kind = pa.timestamp("us", timezone)
    states = states.append_column(VALID_FROM, to_arrow(starts, kind=kind))
    return keep(states.append_column(VALID_TO, to_arrow(np.roll(starts, -1), ~line.is_last, kind)), is_live)


def _times(line: KeyedEntries, dated_by: str | None, timezone: str) -> Integers:
    entries, times = line.entries, integers(line.entries[SINCE]).copy()
    if dated_by and dated_by in entries.column_names and pa.types.is_temporal(kind := entries[dated_by].type):
        is_dated = is_true(entries[dated_by].is_valid()) & (stored(whole(entries[GONE])) != REMOVAL)
        if not pa.types.is_time(kind):
            times[is_dated] = event_times(keep(entries.select([dated_by]), is_dated), [dated_by], timezone)
    return times


def _never_after_the_next(times: Integers, line: KeyedEntries) -> Integers:
    """A state that came after a newer one, and is dated by its run, held for no time at all."""
    is_last = line.is_last
    while (late := times > (following := np.where(is_last, LATEST, np.roll(times, -1)))).any():
        times = np.where(late, following, times)
    return times
