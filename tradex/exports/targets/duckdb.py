"""A DuckDB file. A writer shuts out every other process, so it is opened for writing only when it must change."""

import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any, ClassVar, Self

import duckdb
import pyarrow as pa
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_random

from tradex.exports.targets.databases import MARK, DatabaseTarget
from tradex.exports.targets.tables import VALUE, Columns
from tradex.store import disk

_WAIT_SECONDS = 5
_READ_ROWS = 100_000
_OF_TABLE = f"""WHERE database_name = current_database()
    AND lower(schema_name) = lower({VALUE}) AND lower(table_name) = lower({VALUE})"""
# One process cannot have a file open for reading and for writing at once.
_ONE_AT_A_TIME = threading.Lock()


class Duckdb(DatabaseTarget):
    errors = (duckdb.Error,)
    ignores_case = True
    table_ending = ")"
    types: ClassVar = {
        "bool": "BOOLEAN",
        "int64": "BIGINT",
        "double": "DOUBLE",
        "decimal": "DECIMAL(38,{scale})",
        "string": "VARCHAR",
        "date32": "DATE",
        "time64": "TIME",
        "timestamp": "TIMESTAMP",
        "instant": "TIMESTAMP WITH TIME ZONE",
    }

    @contextmanager
    def opened(self) -> Iterator[Self]:
        with _ONE_AT_A_TIME, super().opened():
            yield self

    def connect(self) -> None:
        self.path = self.local_path(self.address.partition(":///")[2] or self.address)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.namespace = self.export.namespace or "main"
        try:
            self._open(read_only=self.path.exists())
        except duckdb.ConnectionException:
            # This very process has it open for writing, as a notebook may.
            self._open(read_only=False)

    def _open(self, *, read_only: bool) -> None:
        waiting = Retrying(
            retry=retry_if_exception_type(duckdb.IOException),
            stop=stop_after_delay(_WAIT_SECONDS),
            wait=wait_random(0.005, 0.05),
            reraise=True,
        )
        self.connection = waiting(duckdb.connect, str(self.path), read_only=read_only)
        self._is_read_only, self._catalog = read_only, self.run("SELECT current_database()")[0][0]

    def purge(self) -> None:
        """Copy all that the file holds into a new one, since DuckDB never clears a free block."""
        fresh = self.path.with_name(f".{self.path.name}.tradex.tmp")
        fresh.unlink(missing_ok=True)
        with self.explained("Its free blocks cannot be cleared"):
            self.connection.close()
            self._open(read_only=False)
            self.connection.execute("CHECKPOINT")
            self.connection.execute(f"ATTACH '{str(fresh).replace(chr(39), 2 * chr(39))}' AS _tradex_fresh")
            self.connection.execute(f"COPY FROM DATABASE {self.quoted(self._catalog)} TO _tradex_fresh")
            self.connection.execute("DETACH _tradex_fresh")
        shutil.copymode(self.path, fresh)
        disk.flush(fresh)
        fresh.replace(self.path)

    def run(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        # A cursor of DuckDB is another connection, outside the transaction.
        return self.connection.execute(self.with_placeholders(statement), values).fetchall()

    def table(self, name: str) -> str:
        # The file's name is the catalog's, and a schema may share it.
        return f"{self.quoted(self._catalog)}.{super().table(name)}"

    def columns_of(self, name: str) -> Columns:
        query = f"SELECT column_name, data_type FROM duckdb_columns() {_OF_TABLE} ORDER BY column_index"
        return dict(self.run(query, self.namespace, name))

    def is_marked(self, name: str) -> bool:
        found = self.run(f"SELECT comment FROM duckdb_tables() {_OF_TABLE}", self.namespace, name)
        return any(MARK in (comment or "") for (comment,) in found)

    def has_namespace(self) -> bool:
        return self.namespace == "main"

    @contextmanager
    def writing(self, name: str) -> Iterator[None]:
        if self._is_read_only:
            self.connection.close()
            try:
                self._open(read_only=False)
            except duckdb.Error:
                self._open(read_only=True)
                raise
        with self.transaction():
            self.prepare("name text NOT NULL, state text NOT NULL)")
            yield

    def create(self, name: str, columns: Columns) -> None:
        super().create(name, columns)
        self.run(f"COMMENT ON TABLE {self.table(name)} IS '{MARK}'")

    def alter(self, name: str, found: Columns, wanted: Columns) -> None:
        """Make the table anew, since DuckDB cannot alter one whose rows were deleted in the same transaction."""
        self.run(f"DROP TABLE {self.table(name)}")
        self.create(name, wanted)

    def bound(self, start: date) -> object:
        return start.isoformat()

    def insert(self, name: str, tables: Iterable[pa.Table]) -> None:
        for table in tables:
            self.connection.register("_tradex_rows", table)
            self.run(
                f"INSERT INTO {self.table(name)} ({', '.join(map(self.quoted, table.column_names))}) FROM _tradex_rows"
            )

    def read(self, query: str, schema: pa.Schema) -> Iterator[pa.Table]:
        for batch in self.connection.sql(query).to_arrow_reader(_READ_ROWS):
            yield pa.table(batch).rename_columns(schema.names).cast(schema)
