"""The statements that several modules of this package need. A row is a struct whose fields name its columns."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, Executable, Select, Table, Update, bindparam, select

Row = TypeVar("Row", bound=Struct)

_VALUES_PER_QUERY = 5000


def select_as(kind: type[Struct], *tables: Table) -> Select[*tuple[Any, ...]]:
    """Select each field from the first of the tables that has such a column."""
    return select(*(next(table.c[name] for table in tables if name in table.c) for name in kind.__struct_fields__))


def fetch(db: Connection, kind: type[Row], statement: Executable, **parameters: Any) -> list[Row]:
    return [kind(*row) for row in db.execute(statement, parameters)]


def rows_among(
    db: Connection, query: Select[*tuple[Any, ...]], column: ColumnElement[str], values: Sequence[str]
) -> Iterator[Any]:
    """Find rows by more values than one statement may hold."""
    for start in range(0, len(values), _VALUES_PER_QUERY):
        yield from db.execute(query.where(column.in_(values[start : start + _VALUES_PER_QUERY])))


@cache
def _insert(dialect: str, table: Table, changed: tuple[str, ...]) -> Any:
    """An insert that updates `changed` on a conflict. Cached, since building it takes longer than running it."""
    statement = import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
    keys = [column.name for column in table.primary_key]
    if changes := {name: statement.excluded[name] for name in changed if name not in keys}:
        return statement.on_conflict_do_update(index_elements=keys, set_=changes)
    return statement.on_conflict_do_nothing()


def insert_new(db: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert those of the rows that break no unique rule."""
    if rows:
        db.execute(_insert(db.dialect.name, table, ()), list(rows))


def upsert(db: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert rows, or set the given columns of those already there."""
    if rows:
        db.execute(_insert(db.dialect.name, table, tuple(rows[0])), list(rows))


def update_each(db: Connection, table: Table, values: Mapping[str, Mapping[str, Any]]) -> None:
    """Update rows by primary key, with those of the values that the table has columns for."""
    rows = [
        {"_key": key, **{name: value for name, value in row.items() if name in table.c}} for key, row in values.items()
    ]
    if rows:
        db.execute(_update_by_key(table), rows)


@cache
def _update_by_key(table: Table) -> Update:
    [primary] = table.primary_key
    return table.update().where(primary == bindparam("_key"))
