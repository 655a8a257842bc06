"""What targets of tables share: a connection, and the statements that differ between databases."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from datetime import date
from typing import Any, ClassVar, Self

import pyarrow as pa

from tradex.errors import ExportError
from tradex.exports.contents import Contents
from tradex.exports.targets.base import ExportedItem, Target
from tradex.exports.targets.tables import STATES, VALUE, Columns, Table

# Marks the tables that TradeX made.
MARK = "made_by_tradex"
# How long another's lock is waited for.
WAIT_SECONDS = 20
_FETCH_ROWS = 20_000


class DatabaseTarget(Target):
    keys: ClassVar[tuple[str, ...]] = ("schema",)
    quote = '"'
    placeholder = "?"
    longest_name_bytes = 1 << 16
    # As its catalog spells them, by Arrow's name for each common type. `instant` is a timestamp with a zone.
    types: ClassVar[dict[str, str]]
    # Whether a new table or a change of columns can be rolled back.
    reshapes_in_transactions = True
    # What follows the columns of a new table.
    table_ending = f", CONSTRAINT {MARK} CHECK (1 = 1))"

    # Set by `connect`: a DB-API connection that commits each statement, what it raises, and the schema in use.
    connection: Any
    errors: tuple[type[Exception], ...] = ()
    namespace: str

    @abstractmethod
    def connect(self) -> None: ...

    @abstractmethod
    def columns_of(self, name: str) -> Columns:
        """The columns of a table or view, which are empty if there is none of that name."""

    @abstractmethod
    def is_marked(self, name: str) -> bool: ...

    @abstractmethod
    def writing(self, name: str) -> AbstractContextManager[None]:
        """A transaction in which nobody else exports to this table. The table of states is there by then."""

    def cause(self, error: Exception) -> str:
        """The database's own words, with no secret."""
        return " ".join(str(error).split())[:500].rstrip(".")

    @contextmanager
    def explained(self, what: str) -> Iterator[None]:
        try:
            yield
        except self.errors as error:
            raise ExportError(f"{what}: {self.cause(error)}. Mend that, and run again.") from None

    @contextmanager
    def opened(self) -> Iterator[Self]:
        with self.explained("The database cannot be opened"):
            self.connect()
        try:
            yield self
        finally:
            with suppress(*self.errors):
                self.connection.close()

    def parts(self, contents: Sequence[Contents]) -> list[ExportedItem]:
        return [Table(self, one) for one in contents]

    def quoted(self, name: str) -> str:
        if VALUE in name or len(name.encode()) > self.longest_name_bytes:
            raise ExportError(
                f"{name!r} cannot be a name in this database, which takes {self.longest_name_bytes} bytes. Rename it."
            )
        return self.quote + name.replace(self.quote, self.quote * 2) + self.quote

    def table(self, name: str) -> str:
        return f"{self.quoted(self.namespace)}.{self.quoted(name)}"

    def with_placeholders(self, statement: str) -> str:
        escaped = statement.replace("%", "%%") if self.placeholder == "%s" else statement
        return escaped.replace(VALUE, self.placeholder)

    def run(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        """Each VALUE in the statement stands for the next of `values`."""
        with closing(self.connection.cursor()) as cursor:
            cursor.execute(self.with_placeholders(statement), values)
            return list(cursor.fetchall()) if cursor.description else []

    @contextmanager
    def transaction(self, begin: str = "BEGIN") -> Iterator[None]:
        self.run(begin)
        try:
            yield
            self.run("COMMIT")
        except BaseException:
            with suppress(*self.errors):
                self.run("ROLLBACK")
            raise

    def prepare(self, state_columns: str = "name text PRIMARY KEY, state text NOT NULL)") -> None:
        """Make the schema and the table of states. Asking for what is there already would need the right to make it."""
        if not self.columns_of(STATES):
            if not self.has_namespace():
                self.run(f"CREATE SCHEMA IF NOT EXISTS {self.quoted(self.namespace)}")
            self.run(f"CREATE TABLE IF NOT EXISTS {self.table(STATES)} ({state_columns}")

    def has_namespace(self) -> bool:
        return bool(self.run(f"SELECT 1 FROM information_schema.schemata WHERE schema_name = {VALUE}", self.namespace))

    def columns_for(self, schema: pa.Schema, found: Columns) -> Columns:
        """The columns that a table should have, given those that it has."""

        def type_of(kind: pa.DataType) -> str:
            if pa.types.is_decimal(kind):
                return self.types["decimal"].format(scale=kind.scale)
            return self.types["instant" if getattr(kind, "tz", None) else str(kind).partition("[")[0]]

        return {field.name: type_of(field.type) for field in schema}

    def create(self, name: str, columns: Columns) -> None:
        listed = ", ".join(f"{self.quoted(column)} {kind}" for column, kind in columns.items())
        self.run(f"CREATE TABLE {self.table(name)} ({listed}{self.table_ending}")

    def alter(self, name: str, found: Columns, wanted: Columns) -> None:
        """Give an empty table other columns. This suits a database whose views find their tables by name."""
        if found.items() <= wanted.items():
            for change in self.changes(found, wanted):
                self.run(f"ALTER TABLE {self.table(name)} {change}")
        else:
            self.run(f"DROP TABLE {self.table(name)}")
            self.create(name, wanted)

    def changes(self, found: Columns, wanted: Columns, retype: str = "") -> list[str]:
        """The clauses of an ALTER TABLE. `retype` has places for a column and its new type."""
        changes = [f"DROP COLUMN {self.quoted(column)}" for column in found if column not in wanted]
        for column, kind in wanted.items():
            if found.get(column) != kind:
                changes.append((retype if column in found else "ADD COLUMN {} {}").format(self.quoted(column), kind))
        return changes

    def reshape(self, name: str, found: Columns, wanted: Columns, tables: Iterable[pa.Table]) -> None:
        """Make a table, or change its columns, and write all its rows."""
        if found:
            self.run(f"DELETE FROM {self.table(name)}")
            self.alter(name, found, wanted)
        else:
            self.create(name, wanted)
        self.insert(name, tables)

    def retrying(self, write: Callable[[], str | None]) -> str | None:
        """A database that learns a column's type from its values may have to begin again."""
        return write()

    def sent(self, table: pa.Table) -> pa.Table:
        """Rows in the types that the database can take."""
        return table

    def bound(self, start: date) -> object:
        """The start of a month, to compare with the time column as it was sent."""
        return start

    def insert(self, name: str, tables: Iterable[pa.Table]) -> None:
        with closing(self.connection.cursor()) as cursor:
            for table in map(self.sent, tables):
                names, places = ", ".join(map(self.quoted, table.column_names)), ", ".join([VALUE] * table.num_columns)
                statement = self.with_placeholders(f"INSERT INTO {self.table(name)} ({names}) VALUES ({places})")
                cursor.executemany(statement, list(zip(*(column.to_pylist() for column in table.columns), strict=True)))

    def streaming_cursor(self) -> Any:
        return self.connection.cursor()

    def selected(self, field: pa.Field) -> str:
        """What to select, to read a column back."""
        return self.quoted(field.name)

    def received(self, values: Sequence[Any], kind: pa.DataType) -> pa.Array:
        """A column that was read back, in the type that it was sent in."""
        return pa.array(
            [None if value is None else bool(value) for value in values] if kind == pa.bool_() else values, kind
        )

    def read(self, query: str, schema: pa.Schema) -> Iterator[pa.Table]:
        with closing(self.streaming_cursor()) as cursor:
            cursor.execute(query)
            while rows := cursor.fetchmany(_FETCH_ROWS):
                yield pa.table(list(map(self.received, zip(*rows, strict=True), schema.types)), schema)
