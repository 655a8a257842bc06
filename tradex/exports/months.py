"""A table's rows by calendar month, to find the months in which two versions differ.

Months are compared by the hashes of their rows, so it does not matter how either version is split into files.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import UTC, date, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from tradex.clock import DAY
from tradex.columnar.arrays import Integers, keep, plain, stored, validity, value_type
from tradex.columnar.hashing import hash_rows
from tradex.columnar.zones import to_wall
from tradex.exports.contents import Contents, StoredPart
from tradex.parallel import cpu_map
from tradex.store.records import fingerprint
from tradex.writers.text import spelt

# A month is its year * 12 + its place in the year. The first and the last also take in all beyond them.
FIRST, LAST = 1800 * 12, 2200 * 12
# The rows with no time.
UNDATED = 0
_EPOCH = 1970 * 12
_BATCH_ROWS = 50_000


class Tally(NamedTuple):
    rows: int
    hash_sum: int


Tallies = dict[int, Tally]


def total(parts: Iterable[Tallies]) -> Tallies:
    found: Tallies = {}
    for part in parts:
        for month, (rows, hash_sum) in part.items():
            before = found.get(month, Tally(0, 0))
            found[month] = Tally(before.rows + rows, (before.hash_sum + hash_sum) % 2**64)
    return found


class MonthlyRows:
    """Contents in the few types that every database has, split by their time column or else their first date."""

    def __init__(self, contents: Contents, timezone: str) -> None:
        self.contents, self.timezone = contents, timezone
        self.schema = pa.schema([(field.name, _common_type(field.type, timezone)) for field in contents.schema])
        dated = [field for field in self.schema if pa.types.is_date(field.type) or pa.types.is_timestamp(field.type)]
        self.time: pa.Field | None = min(dated, key=lambda f: f.name not in contents.time_columns, default=None)
        # Tallies compare only under one shape.
        self.shape = fingerprint([str(field) for field in self.schema], self.time and self.time.name, timezone)

    def tallies(self, known: Mapping[str, Tallies]) -> dict[str, Tallies]:
        """The monthly tallies of each piece, by its hash. A piece that is `known` is not read."""
        unread = [piece for piece in self.contents.pieces if piece.hash not in known]
        found = cpu_map(lambda piece: (piece.hash, total(map(self._tally, self._tables(piece)))), unread)
        every = {**known, **dict(found)}
        return {piece.hash: every[piece.hash] for piece in self.contents.pieces}

    def batches(self) -> Iterator[pa.Table]:
        return _batched(table for piece in self.contents.pieces for table in self._tables(piece))

    def batches_of(self, months: Collection[int], tallies: Mapping[str, Tallies]) -> Iterator[pa.Table]:
        pieces = (piece for piece in self.contents.pieces if not tallies[piece.hash].keys().isdisjoint(months))
        tables = (table for piece in pieces for table in self._tables(piece))
        return _batched(keep(table, np.isin(self._months(table), list(months))) for table in tables)

    def start_of(self, month: int) -> date | datetime:
        """The start of a month, as a value of the time column."""
        assert self.time
        day = date(month // 12, month % 12 + 1, 1)
        if pa.types.is_date(self.time.type):
            return day
        start = datetime(day.year, day.month, 1)
        if not self.time.type.tz:
            return start
        zone = ZoneInfo(self.timezone)
        return start.replace(tzinfo=zone).astimezone(UTC).astimezone(zone)

    def _tables(self, piece: StoredPart) -> Iterator[pa.Table]:
        for table in piece.tables():
            yield pa.table(list(map(_converted, table.columns, self.schema.types)), self.schema)

    def _months(self, table: pa.Table) -> Integers:
        if self.time is None:
            return np.full(table.num_rows, UNDATED)
        column = plain(table[self.time.name])
        valid = validity(column)
        days = np.where(True if valid is None else valid, stored(column).astype(np.int64), 0)
        if pa.types.is_timestamp(column.type):
            days = to_wall(days, column.type.tz or "UTC") // DAY
        months = (days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) + _EPOCH).clip(FIRST, LAST)
        return months if valid is None else np.where(valid, months, UNDATED)

    def _tally(self, table: pa.Table) -> Tallies:
        if not table.num_rows:
            return {}
        months, sums = self._months(table), np.zeros(LAST + 1, np.uint64)
        np.add.at(sums, months, hash_rows(table, table.column_names))
        counts = np.bincount(months)
        return {int(month): Tally(int(counts[month]), int(sums[month])) for month in np.flatnonzero(counts)}


def _common_type(kind: pa.DataType, timezone: str) -> pa.DataType:
    kind = value_type(kind)
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and timezone)
    if pa.types.is_decimal(kind) and 0 <= kind.scale <= kind.precision <= 38:
        return pa.decimal128(38, kind.scale)
    choices = (
        (pa.types.is_uint64, pa.decimal128(38)),
        (pa.types.is_integer, pa.int64()),
        (pa.types.is_floating, pa.float64()),
        (pa.types.is_boolean, pa.bool_()),
        (pa.types.is_date, pa.date32()),
        (pa.types.is_time, pa.time64("us")),
    )
    return next((common for fits, common in choices if fits(kind)), pa.string())


def _converted(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if column.type == kind:
        return column
    return spelt(pa.table({"": column}), False)[0] if kind == pa.string() else column.cast(kind, safe=False)


def _batched(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for table in tables:
        yield from (table.slice(start, _BATCH_ROWS) for start in range(0, table.num_rows, _BATCH_ROWS))
