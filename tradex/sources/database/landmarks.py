"""Signs that rows have come behind a cursor of numbers. A time that is too high is in the future; a number is not."""

from decimal import Decimal
from functools import cached_property
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from tradex.columnar.arrays import texts_of
from tradex.columnar.hashing import hash_rows
from tradex.readers.values.cells import try_cast
from tradex.readers.values.types import is_number
from tradex.sources.database.deletes import text_hashes
from tradex.sources.database.sessions import Session, everything

_NEAREST = 32
_NO_FLOOR = Decimal("-Infinity")
# The lowest row's distance from the cursor and its hash, and the hash of the cursor's row.
_Note = tuple[tuple[Decimal, int] | None, int | None]


class Nearest:
    """The highest values that have been read. A number that is too high hides rows, which then show up among them.

    It asks the database nothing itself, since with no index, or with a query, each question is a scan.
    """

    def __init__(self, start: Decimal | int | None, cursor: str | None = None, note: str | None = None) -> None:
        # Above `floor`, each value that a row has had is in `_values`, or is about to be read.
        self._start = self.floor = _NO_FLOOR if start is None else Decimal(start)
        self._values: list[Decimal] = []
        self.has_newcomers = False
        if cursor and note:
            floor, *values = (Decimal(cursor) - gap for gap in msgspec.json.decode(note, type=list[Decimal]))
            self.floor, self._values = min(floor, self._start), [value for value in values if value < self._start]

    def widened(self, recent: sa.ColumnElement[bool], column: sa.ColumnClause[Any]) -> sa.ColumnElement[bool]:
        """`recent`, and the rows behind it that have a new value."""
        if self.floor == self._start:
            return recent
        above = column > _literal(self.floor) if self.floor.is_finite() else sa.true()
        unknown = column.not_in(list(map(_literal, self._values))) if self._values else sa.true()
        return sa.or_(recent, sa.and_(above, unknown))

    def add(self, column: pa.ChunkedArray) -> None:
        if is_number(column.type) and len(column := column.drop_null()):
            highest = column.take(pc.top_k_unstable(column, _NEAREST + 1)).to_pylist()
            values = [it for value in (*highest, pc.min(column).as_py()) if (it := Decimal(str(value))).is_finite()]
            self.has_newcomers |= any(value < self._start for value in values)
            self._values = sorted(self._values + values[: len(highest)])[-_NEAREST - 1 :]

    def note(self, cursor: str) -> str:
        """As distances from the cursor, so that no manifest spells a key that is erased later."""
        floor = max(self.floor, self._values[0]) if len(self._values) > _NEAREST else self.floor
        values = [floor, *sorted({value for value in self._values if value > floor})]
        return msgspec.json.encode([Decimal(cursor) - value for value in values]).decode()


class Ends:
    """A table's lowest row and the cursor's. The field has an index, so each question is one look-up."""

    def __init__(self, session: Session, origin: sa.FromClause, field: str) -> None:
        self._session, self._origin, self._field = session, origin, field
        self._column: Any = sa.column(field)

    def note(self, cursor: str) -> str:
        lowest = self._lowest and (Decimal(cursor) - self._lowest[0], self._lowest[1])
        return msgspec.json.encode([lowest, self._at(cursor)]).decode()

    def is_refilled(self, cursor: str, note: str) -> bool:
        """Whether other rows have both the lowest number and the cursor's. A purge of old rows is no such sign."""
        lowest, at_cursor = msgspec.json.decode(note, type=_Note)
        if not (lowest and self._lowest) or self._lowest[1] == lowest[1]:
            return False
        return Decimal(cursor) - self._lowest[0] >= lowest[0] and self._at(cursor) != at_cursor

    @cached_property
    def _lowest(self) -> tuple[Decimal, int] | None:
        least = sa.select(sa.func.min(self._column)).select_from(self._origin).correlate(None)
        return self._only_row(least.scalar_subquery())

    def _at(self, cursor: str) -> int | None:
        found = self._only_row(_literal(Decimal(cursor)))
        return found[1] if found else None

    def _only_row(self, number: sa.ColumnElement[Any]) -> tuple[Decimal, int] | None:
        """Where several rows share a number, an update of one would look like another row in its place."""
        tables: list[pa.Table] = []
        self._session.read(everything(self._origin).where(self._column == number).limit(2), tables.append)
        found = [
            (Decimal(str(value)), int(hash_rows(table, table.column_names)[0]))
            for table in tables
            for value in table[self._field].drop_null().to_pylist()
        ]
        return found[0] if len(found) == 1 else None


class UnindexedEnds:
    """`Ends` where each question is a scan. It takes both rows from those that are read anyway."""

    def __init__(self, session: Session, origin: sa.FromClause, field: str, cursor: str | None, note: str | None):
        self._session, self._origin, self._field, self._cursor = session, origin, field, cursor
        self._noted = msgspec.json.decode(note, type=_Note) if cursor and note else (None, None)
        # For some numbers, the hashes of up to two of their rows from each table.
        self._rows: dict[Decimal, list[int]] = {}

    def add(self, table: pa.Table) -> None:
        if not is_number((column := table[self._field]).type):
            return
        wanted = {Decimal(str(end.as_py())): end for end in pc.min_max(column).values() if end.is_valid}
        if self._cursor and (at_cursor := try_cast(texts_of([self._cursor]), column.type)) is not None:
            wanted[Decimal(self._cursor)] = at_cursor[0]
        for number, value in wanted.items():
            if number.is_finite():
                self._rows.setdefault(number, []).extend(
                    text_hashes(table.filter(pc.equal(column, value))[:2]).tolist()
                )

    def note(self, cursor: str) -> str:
        lowest = self._noted[0] and (
            self._noted[0][0] + Decimal(cursor) - Decimal(self._cursor or 0),
            self._noted[0][1],
        )
        if self._cursor is None and (row := self._only_row(least := min(self._rows, default=_NO_FLOOR))) is not None:
            lowest = Decimal(cursor) - least, row
        return msgspec.json.encode([lowest, self._only_row(Decimal(cursor))]).decode()

    def is_refilled(self) -> bool:
        """It scans for the lowest row only if another row has the cursor's number."""
        lowest, at_cursor = self._noted
        if not (lowest and self._cursor and at_cursor) or self._only_row(Decimal(self._cursor)) in (None, at_cursor):
            return False
        found: list[int] = []
        rows = everything(self._origin).where(sa.column(self._field) <= _literal(Decimal(self._cursor) - lowest[0]))
        self._session.read(rows.limit(2), lambda table: found.extend(text_hashes(table).tolist()))
        return found not in ([], [lowest[1]])

    def _only_row(self, number: Decimal) -> int | None:
        found = self._rows.get(number, [])
        return found[0] if len(found) == 1 else None


def _literal(value: Decimal) -> sa.ColumnElement[Any]:
    return sa.literal_column(f"{value:f}")
