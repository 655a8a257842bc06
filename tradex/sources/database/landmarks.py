"""Signs that rows have come behind a cursor of numbers. A time that is too high is in the future; a number is not."""

from decimal import Decimal
from functools import cached_property
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from msgspec import Struct

from tradex.columnar.hashing import hash_rows
from tradex.sources.database.sessions import Session, everything

_NEAREST = 32


class Landmarks(Struct, frozen=True):
    """What one fetch saw behind its cursor, for the next to compare."""

    # The highest values that the next read leaves out.
    nearest: list[Decimal]
    # The lowest value, and the hashes of a row with it and of one with the cursor's.
    lowest: tuple[Decimal, int] | None
    at_cursor: int | None


class Survey:
    """Each question is a short walk along the field's index. `is_table` is false for a query."""

    def __init__(self, session: Session, origin: sa.FromClause, field: str, *, is_table: bool) -> None:
        self._session, self._origin, self._field, self._is_table = session, origin, field, is_table
        self._column: Any = sa.column(field)

    def landmarks(self, start: object, cursor: str) -> Landmarks:
        return Landmarks(self._nearest(start), self._lowest, self._at(cursor))

    def is_refilled(self, old: Landmarks, cursor: str) -> bool:
        """Whether other rows have both the lowest number and the cursor's. A purge of old rows is no such sign."""
        if not (old.lowest and self._lowest) or self._lowest == old.lowest:
            return False
        return self._lowest[0] <= old.lowest[0] and self._at(cursor) != old.at_cursor

    def has_newcomers(self, old: Landmarks, start: object) -> bool:
        return any(value > floor_of(old) for value in set(self._nearest(start)) - set(old.nearest))

    def _nearest(self, start: object) -> list[Decimal]:
        below = sa.select(self._column).select_from(self._origin).where(self._column < sa.literal_column(str(start)))
        tables = self._read(below.order_by(self._column.desc()).limit(_NEAREST))
        return [value for table in tables for value in self._values(table)]

    @cached_property
    def _lowest(self) -> tuple[Decimal, int] | None:
        return self._first_row(self._column.is_not(None))

    def _at(self, cursor: str) -> int | None:
        found = self._first_row(self._column == sa.literal_column(cursor))
        return found[1] if found else None

    def _first_row(self, condition: sa.ColumnElement[bool]) -> tuple[Decimal, int] | None:
        # A query's rows may differ at each reading, as by a column of now().
        query = everything(self._origin).where(condition).order_by(self._column).limit(1)
        for table in self._read(query) if self._is_table else ():
            for value in self._values(table):
                return value, int(hash_rows(table, table.column_names)[0])
        return None

    def _values(self, table: pa.Table) -> list[Decimal]:
        return [Decimal(str(value)) for value in table[self._field].drop_null().to_pylist()]

    def _read(self, query: sa.Select[Any]) -> list[pa.Table]:
        tables: list[pa.Table] = []
        self._session.read(query, tables.append)
        return tables


def floor_of(old: Landmarks) -> Decimal:
    """Above this, `nearest` has every value that there was."""
    return min(old.nearest) if len(old.nearest) == _NEAREST else Decimal("-Infinity")
