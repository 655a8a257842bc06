"""Column types and helpers that all the ledger's tables share."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    Column,
    DateTime,
    Dialect,
    ForeignKey,
    Index,
    MetaData,
    String,
    TypeDecorator,
    text,
)

from tradex.clock import utc_now

metadata = MetaData()

NAME = String(255)
PATH = String(500)
WORD = String(50)


class Moment(TypeDecorator[datetime]):
    """A time that comes back in UTC from SQLite too."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value.astimezone(UTC) if value else None

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


class Document(TypeDecorator[Any]):
    """JSONB on PostgreSQL, without importing that dialect on a laptop."""

    impl = JSON
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> Any:
        if dialect.name != "postgresql":
            return dialect.type_descriptor(JSON())
        from sqlalchemy.dialects.postgresql import JSONB

        return dialect.type_descriptor(JSONB())


def stamp(name: str = "created_at") -> Column[datetime]:
    return Column(name, Moment, nullable=False, default=utc_now, server_default=text("CURRENT_TIMESTAMP"))


def refers(name: str, target: str, *, primary_key: bool = False, nullable: bool = False) -> Column[str]:
    link = ForeignKey(target, ondelete="CASCADE")
    return Column(name, NAME, link, primary_key=primary_key, nullable=nullable)


def partial_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    """An index whose condition `Ledger` and Alembic complete with `for_postgresql`."""
    return Index(name, *columns, unique=unique, sqlite_where=text(where), info={"where": where})


def for_postgresql() -> None:
    """Give the partial indexes their conditions there; doing so at import would cost every start 60 ms."""
    for table in metadata.tables.values():
        for index in table.indexes:
            if "where" in index.info:
                index.dialect_options["postgresql"]["where"] = text(index.info["where"])


def one_of(column: str, values: Sequence[str]) -> str:
    return f"{column} IN ({', '.join(repr(str(value)) for value in values)})"
