"""MySQL and MariaDB. They commit at each change of a table's shape, so such a table is built aside and swapped in."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime
from typing import Any, ClassVar

import pyarrow as pa
from pymysql.cursors import SSCursor

from tradex.columnar.frames import within_calendar
from tradex.columnar.zones import without_zone
from tradex.errors import ExportError
from tradex.exports.targets.databases import MARK, WAIT_SECONDS
from tradex.exports.targets.servers import Server
from tradex.exports.targets.tables import VALUE, Columns
from tradex.sources.database import sessions
from tradex.store.records import fingerprint

_OPTIONS = "ENGINE = InnoDB DEFAULT CHARSET = utf8mb4"
_OF_TABLE = f"WHERE table_schema = {VALUE} AND table_name = {VALUE}"


class Mysql(Server):
    driver = "pymysql"
    session = sessions.MysqlSession
    quote = "`"
    longest_name_bytes = 64
    reshapes_in_transactions = False
    table_ending = f") {_OPTIONS} COMMENT = '{MARK}'"
    types: ClassVar = {
        "bool": "tinyint(1)",
        "int64": "bigint",
        "double": "double",
        "decimal": "decimal(38,{scale})",
        "string": "longtext",
        "date32": "date",
        "time64": "time(6)",
        "timestamp": "datetime(6)",
        "instant": "datetime(6)",
    }

    def connect(self) -> None:
        super().connect()
        self.connection.autocommit(True)
        # Unless it is strict, the server cuts a value that does not fit, and only warns.
        self.run(f"SET sql_mode = 'STRICT_ALL_TABLES', lock_wait_timeout = {WAIT_SECONDS}")
        self.use_namespace(self.url.database)

    def columns_of(self, name: str) -> Columns:
        query = f"SELECT column_name, column_type FROM information_schema.columns {_OF_TABLE} ORDER BY ordinal_position"
        return {
            column: re.sub(r"^bigint\(20\)", "bigint", kind) for column, kind in self.run(query, self.namespace, name)
        }

    def is_marked(self, name: str) -> bool:
        found = self.run(f"SELECT table_comment FROM information_schema.tables {_OF_TABLE}", self.namespace, name)
        return any(MARK in comment for (comment,) in found)

    @contextmanager
    def writing(self, name: str) -> Iterator[None]:
        self.prepare(f"name varchar(64) COLLATE utf8mb4_bin PRIMARY KEY, state longtext NOT NULL) {_OPTIONS}")
        lock = self._aside(name, "lock")
        if not self.run(f"SELECT GET_LOCK({VALUE}, {WAIT_SECONDS})", lock)[0][0]:
            raise ExportError(f'Another export is writing the table "{name}". Run again when it has ended.')
        try:
            # With no locks on gaps, exports of other tables cannot deadlock over their states.
            self.run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
            with self.transaction():
                yield
        finally:
            with suppress(*self.errors):
                self.run(f"SELECT RELEASE_LOCK({VALUE})", lock)

    def _aside(self, name: str, role: str) -> str:
        return f"_tradex_{role}_{fingerprint(self.namespace, name)[:16]}"

    def reshape(self, name: str, found: Columns, wanted: Columns, tables: Iterable[pa.Table]) -> None:
        """Views and grants go by name, so they come to the new table."""
        new = self._aside(name, "new")
        current, built, retired = self.table(name), self.table(new), self.table(self._aside(name, "old"))
        self.run(f"DROP TABLE IF EXISTS {built}, {retired}")
        if found:
            self.run(f"CREATE TABLE {built} LIKE {current}")
            self.run(f"ALTER TABLE {built} {', '.join(self.changes(found, wanted, 'MODIFY COLUMN {} {}'))}")
        else:
            self.create(new, wanted)
        self.run("BEGIN")
        self.insert(new, tables)
        self.run(f"RENAME TABLE {f'{current} TO {retired}, ' if found else ''}{built} TO {current}")
        self.run(f"DROP TABLE IF EXISTS {retired}")
        self.run("BEGIN")

    def sent(self, table: pa.Table) -> pa.Table:
        """A DATETIME has no zone, so it gets the project's clock. It ends with the year 9999."""
        return pa.table([within_calendar(without_zone(column)) for column in table.columns], table.column_names)

    def bound(self, start: date) -> object:
        return date(start.year, start.month, 1)

    def streaming_cursor(self) -> Any:
        return self.connection.cursor(SSCursor)

    def received(self, values: Sequence[Any], kind: pa.DataType) -> pa.Array:
        if pa.types.is_time(kind):
            values = [None if since is None else (datetime.min + since).time() for since in values]
        return super().received(values, kind)
