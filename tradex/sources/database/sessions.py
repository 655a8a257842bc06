"""One read-only snapshot of a database. The base class reads through any SQLAlchemy dialect."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from itertools import compress, starmap
from pathlib import Path
from typing import Any, ClassVar, TypeAlias
from urllib.parse import quote

import pyarrow as pa
import sqlalchemy as sa

from tradex.errors import SourceError
from tradex.limits import DECIMAL_DIGITS
from tradex.readers.values.types import is_number
from tradex.registry import Registry
from tradex.sources.database.urls import database_url, explained
from tradex.sources.values import NAIVE, UTC, from_python

CONNECT_SECONDS = 10
_BATCH_CELLS = 200_000
_FIRST_BATCH_ROWS = 100
_BATCH_BYTES = 32 << 20

Mark: TypeAlias = datetime | date | Decimal | int
Consumer: TypeAlias = Callable[[pa.Table], None]


class Session:
    options: ClassVar[dict[str, Any]] = {}

    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        # The types of the columns of the table that is read, by name.
        self._declared: dict[str, pa.DataType | None] = {}
        # The columns of numbers that had to be read as text.
        self.spelt_numbers: set[str] = set()

    @classmethod
    def engine(cls, url: sa.URL) -> sa.Engine:
        options = {name: value for name, value in cls.options.items() if name not in url.query}
        return sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True, connect_args=options)

    def begin(self) -> None:
        """Start the transaction, which is never committed."""
        connection = self.connection
        try:
            levels = connection.dialect.get_isolation_level_values(connection.connection.dbapi_connection)  # type: ignore[arg-type]
        except NotImplementedError:
            return
        if level := next((level for level in ("REPEATABLE READ", "SERIALIZABLE") if level in levels), None):
            connection.execution_options(isolation_level=level)

    def learn_types(self, name: str, schema: str | None) -> None:
        columns = sa.inspect(self.connection).get_columns(name, schema)
        self._declared = {column["name"]: arrow_type(column["type"]) for column in columns}

    def columns(self, origin: sa.FromClause) -> list[tuple[str, list[int]]]:
        """Each column's name, and the driver's numbers for its type and its places."""
        with self.connection.execute(everything(origin).where(sa.false())) as result:
            kinds = [[n for n in (it[1], it[5]) if isinstance(n, int)] for it in result.cursor.description or ()]
            return list(zip(result.keys(), kinds, strict=True))

    def indexed_columns(self, name: str, schema: str | None) -> set[str | None]:
        """The first column of each of a table's indexes."""
        try:
            indexes = sa.inspect(self.connection).get_indexes(name, schema)
        except NotImplementedError:
            return set()
        return {column for index in indexes for column in index["column_names"][:1]}

    def is_inherited(self, name: str, schema: str | None) -> bool:
        """Whether a table also gives the rows of others, for which its primary key does not hold."""
        return False

    def since(self, column: sa.ColumnClause[Any], start: Mark, spelt: str | None) -> sa.ColumnElement[bool]:
        """The rows from `start` on, and those with no value. `spelt` is the start for a column of text."""
        return sa.or_(column >= sa.bindparam(None, start if spelt is None else spelt), column.is_(None))

    def read(self, query: sa.Select[Any], consume: Consumer) -> None:
        """Hand over the rows in tables of bounded size, and at least one."""
        with self.connection.execute(query.execution_options(stream_results=True)) as result:
            names, size = list(result.keys()), _FIRST_BATCH_ROWS
            kinds = self._types(names, result.cursor.description or ())
            while True:
                rows = result.fetchmany(size)
                columns = list(zip(*rows, strict=True)) if rows else [()] * len(names)
                table = pa.Table.from_arrays(list(map(self._column, columns, kinds)), names)
                self._note_texts(table, map(_holds_numbers, columns, kinds))
                consume(table)
                if not rows:
                    return
                size = max(min(_BATCH_CELLS // len(names), _BATCH_BYTES * len(rows) // (table.nbytes + 1)), 1)

    def _note_texts(self, table: pa.Table, hold_numbers: Iterable[bool]) -> None:
        self.spelt_numbers |= {it.name for it in compress(table.schema, hold_numbers) if it.type == pa.string()}

    def _types(self, names: list[str], description: Sequence[Any]) -> list[pa.DataType | None]:
        return [self._declared.get(name) for name in names]

    def _column(self, values: Sequence[Any], kind: pa.DataType | None) -> pa.Array:
        return from_python(values, kind)


class SqliteSession(Session):
    options: ClassVar = {"timeout": 30, "isolation_level": None}

    @classmethod
    def engine(cls, url: sa.URL) -> sa.Engine:
        path = url.database or ""
        if not path.startswith("file:"):
            if not Path(path).is_file():
                raise SourceError(f"There is no SQLite file at {Path(path).absolute()}. Check the url.")
            path = f"file:{quote(path)}"
        return super().engine(url.set(database=path).update_query_dict({"mode": "ro", "uri": "true"}))

    def begin(self) -> None:
        self.connection.exec_driver_sql("BEGIN")

    def indexed_columns(self, name: str, schema: str | None) -> set[str | None]:
        # SQLAlchemy leaves out the index of a UNIQUE column, and warns of one on an expression.
        query = "SELECT c.name FROM pragma_index_list(?1, ?2) i, pragma_index_info(i.name, ?2) c WHERE c.seqno = 0"
        return set(self.connection.exec_driver_sql(query, (name, schema or "main")).scalars())

    def since(self, column: sa.ColumnClause[Any], start: Mark, spelt: str | None) -> sa.ColumnElement[bool]:
        if not isinstance(start, date):
            return super().since(column, start if isinstance(start, int) else float(start), None)  # type: ignore[arg-type]
        # Its times are text, in any mix of spellings and offsets.
        day = sa.func.julianday(column)
        return sa.or_(day >= sa.func.julianday(start.isoformat()), day.is_(None))

    def _column(self, values: Sequence[Any], kind: pa.DataType | None) -> pa.Array:
        if kind != pa.string() and "" in values and (kind is not None or _holds_numbers(values, kind)):
            # An import of CSV leaves empty text in a column of any type.
            values = [None if value == "" else value for value in values]
        return from_python(values, kind)


class MysqlSession(Session):
    options: ClassVar = {"connect_timeout": CONNECT_SECONDS}
    # By the protocol's code. A TIMESTAMP is an instant, and a DATETIME is a reading of a clock.
    _MOMENTS: ClassVar = {7: UTC, 10: pa.date32(), 12: NAIVE}
    # The server rounds a FLOAT to six digits, and the driver makes days and hours of a TIME.
    _FLOAT, _TIME = 4, 11
    _floats: Collection[str] = ()

    def begin(self) -> None:
        super().begin()
        self.connection.exec_driver_sql("SET time_zone = '+00:00', net_write_timeout = 600")
        self.connection.exec_driver_sql("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")

    def read(self, query: sa.Select[Any], consume: Consumer) -> None:
        with self.connection.execute(query.limit(0)) as result:
            codes = [(name, code) for name, code, *_ in result.cursor.description or ()]
        self._floats = {name for name, code in codes if code == self._FLOAT}

        def exact(name: str, code: int) -> Any:
            if code == self._FLOAT:
                return (sa.column(name) + sa.literal_column("0e0")).label(name)
            if code == self._TIME:
                return sa.cast(sa.column(name), sa.String).label(name)
            return query.selected_columns.get(name, sa.column(name))

        super().read(query.with_only_columns(*starmap(exact, codes)), consume)

    def _types(self, names: list[str], description: Sequence[Any]) -> list[pa.DataType | None]:
        declared = self._declared | dict.fromkeys(self._floats, pa.float32())
        return [self._MOMENTS.get(code, declared.get(name)) for name, code, *_ in description]

    def _column(self, values: Sequence[Any], kind: pa.DataType | None) -> pa.Array:
        if kind == pa.float32():
            # Through its shortest text, or 0.1 would be 0.10000000149.
            return pa.array(values, kind).cast(pa.string()).cast(pa.float64())
        if kind in self._MOMENTS.values():
            # The driver gives 0000-00-00, which stands for no date, as text.
            values = [None if isinstance(value, str) else value for value in values]
        return from_python(values, kind)


# By driver, or else by kind of database.
SESSIONS = Registry[type[Session]](
    psycopg2="tradex.sources.database.postgres:PostgresSession",
    sqlite=SqliteSession,
    mysql=MysqlSession,
    mariadb=MysqlSession,
)


@contextmanager
def snapshot(written_url: str, what: str) -> Iterator[Session]:
    """`what` is read through it, and is named in errors."""
    url = database_url(written_url)
    with explained(url, "The database cannot be opened", "Check the url, the password and the network."):
        kind = SESSIONS.get(url.get_driver_name()) or SESSIONS.get(url.get_backend_name(), Session)
        connection = kind.engine(url).connect()
    with explained(url, f"Reading {what} failed", "Nothing was loaded. Mend that, and run again."), connection:
        session = kind(connection)
        session.begin()
        yield session


def everything(origin: sa.FromClause) -> sa.Select[Any]:
    return sa.select(sa.literal_column("*")).select_from(origin)


def _holds_numbers(values: Sequence[Any], declared: pa.DataType | None) -> bool:
    if declared is not None:
        return is_number(declared)
    return isinstance(next((value for value in values if value not in (None, "")), None), int | float | Decimal)


def arrow_type(kind: sa.types.TypeEngine[Any]) -> pa.DataType | None:
    """The Arrow type for a column's type in the database, or None where its values must decide."""
    if isinstance(kind, sa.Numeric) and not isinstance(kind, sa.Float):
        if kind.precision is None:
            return None
        places = min(kind.scale or 0, DECIMAL_DIGITS) if kind.precision <= DECIMAL_DIGITS else 0
        return pa.decimal128(DECIMAL_DIGITS, places)
    plain = {
        sa.Boolean: pa.bool_(),
        sa.Integer: pa.int64(),
        sa.Float: pa.float64(),
        sa.DateTime: NAIVE,
        sa.Date: pa.date32(),
        sa.String: pa.string(),
    }
    return next((arrow for known, arrow in plain.items() if isinstance(kind, known)), None)
