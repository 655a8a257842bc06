"""Reading rows as structs, whose fields name the columns."""

from typing import Any, TypeVar

from msgspec import Struct
from sqlalchemy import Connection, Executable, Select, Table, select

Row = TypeVar("Row", bound=Struct)


def select_as(kind: type[Struct], *tables: Table) -> Select[*tuple[Any, ...]]:
    """Select each field from the first of the tables that has such a column."""
    return select(*(next(table.c[name] for table in tables if name in table.c) for name in kind.__struct_fields__))


def fetch(db: Connection, kind: type[Row], statement: Executable, **parameters: Any) -> list[Row]:
    return [kind(*row) for row in db.execute(statement, parameters)]
