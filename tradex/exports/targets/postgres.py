"""PostgreSQL. Rows go in through COPY, and a table is never dropped, so its views and grants stay."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tradex.clock import DAY, SECOND
from tradex.columnar.frames import within_calendar
from tradex.exports.targets.databases import MARK, WAIT_SECONDS
from tradex.exports.targets.servers import Server
from tradex.exports.targets.tables import STATES, VALUE, Columns
from tradex.parallel import read_ahead
from tradex.readers.values.types import is_moment
from tradex.sources.database import postgres
from tradex.writers.text import spelt

_COPY_BYTES = 1 << 18


class Postgres(Server):
    driver = "psycopg2"
    session = postgres.PostgresSession
    longest_name_bytes = 63
    types: ClassVar = {
        "bool": "boolean",
        "int64": "bigint",
        "double": "double precision",
        # With no scale, since a column that a view reads cannot be given a wider one. Each value keeps its places.
        "decimal": "numeric",
        "string": "text",
        "date32": "date",
        "time64": "time without time zone",
        "timestamp": "timestamp without time zone",
        "instant": "timestamp with time zone",
    }

    def connect(self) -> None:
        super().connect()
        self.connection.autocommit = True
        self.run("SET TimeZone = UTC; SET DateStyle = ISO; SET extra_float_digits = 3")
        # A worker that freezes in its transaction loses it, and with it the lock.
        self.run(f"SET lock_timeout = '{WAIT_SECONDS}s'; SET idle_in_transaction_session_timeout = '120s'")
        self.use_namespace(self.run("SELECT current_schema()")[0][0])

    def columns_of(self, name: str) -> Columns:
        query = f"""SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
            WHERE attrelid = to_regclass({VALUE}) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
        return dict(self.run(query, self.table(name)))

    def is_marked(self, name: str) -> bool:
        query = f"SELECT 1 FROM pg_constraint WHERE conrelid = to_regclass({VALUE}) AND conname = {VALUE}"
        return bool(self.run(query, self.table(name), MARK))

    @contextmanager
    def writing(self, name: str) -> Iterator[None]:
        with self._locked(STATES):
            self.prepare()
        with self._locked(name):
            yield

    @contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        with self.transaction("BEGIN ISOLATION LEVEL READ COMMITTED"):
            self.run(f"SELECT pg_advisory_xact_lock(hashtext({VALUE}), hashtext({VALUE}))", MARK, self.table(name))
            yield

    def alter(self, name: str, found: Columns, wanted: Columns) -> None:
        changes = self.changes(found, wanted, "ALTER COLUMN {} TYPE {} USING NULL")
        self.run(f"ALTER TABLE {self.table(name)} {', '.join(changes)}")

    def insert(self, name: str, tables: Iterable[pa.Table]) -> None:
        with closing(self.connection.cursor()) as cursor:
            for names, text in read_ahead((table.column_names, _as_csv(table)) for table in tables):
                statement = f"COPY {self.table(name)} ({', '.join(map(self.quoted, names))}) FROM STDIN (FORMAT csv)"
                cursor.copy_expert(statement, pa.BufferReader(text), _COPY_BYTES)

    def streaming_cursor(self) -> Any:
        return self.connection.cursor("exported", withhold=True)

    def selected(self, field: pa.Field) -> str:
        """Dates and times as Arrow counts them, since the driver has none past year 1 or 9999."""
        column = self.quoted(field.name)
        if not is_moment(field.type):
            return column
        count, infinity = f"({column}::date - '1970-01-01')::bigint", 2 ** (field.type.bit_width - 1) - 1
        if pa.types.is_timestamp(field.type):
            count += f" * {DAY} + (extract(epoch FROM {column}::time) * {SECOND})::bigint"
        return f"CASE {column} WHEN 'infinity' THEN {infinity} WHEN '-infinity' THEN -{infinity} ELSE {count} END"


def _as_csv(table: pa.Table) -> pa.Buffer:
    """Text is always in quotes, which tells an empty one from a blank."""
    columns = [_for_copy(column) if is_moment(column.type) else column for column in table.columns]
    options = csv.WriteOptions(include_header=False, batch_size=8192)
    csv.write_csv(pa.table(columns, table.column_names), sink := pa.BufferOutputStream(), options)
    return sink.getvalue()


def _for_copy(times: pa.ChunkedArray) -> pa.ChunkedArray:
    # The session is in UTC, and Arrow writes a time with no zone much faster.
    times = times.cast(pa.timestamp("us")) if pa.types.is_timestamp(times.type) else times
    if times.equals(within_calendar(times)):
        return times
    # PostgreSQL has no year 0.
    return pc.replace_substring_regex(spelt(pa.table({"": times}), False)[0], "^0000(.*)", r"0001\1 BC")
