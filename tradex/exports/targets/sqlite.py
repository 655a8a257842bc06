"""A SQLite file. Times are ISO 8601 text, and a decimal is a number for as long as that loses no digit."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from decimal import Decimal
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from tradex.columnar.arrays import null
from tradex.exports.targets.databases import MARK, WAIT_SECONDS, DatabaseTarget
from tradex.exports.targets.tables import VALUE, Columns
from tradex.writers.text import spelt

_EXACT_DIGITS = 15
_AFTER_9999 = r"^\d{5}-..-..[T\d:.]*"
# SQLite keeps the text that it is given in any column whose type has TEXT in it.
_LONG_DECIMAL = "DECIMAL_TEXT"


class _TooManyDigits(Exception):
    """A decimal column has to be text."""


class Sqlite(DatabaseTarget):
    keys = ()
    namespace = "main"
    ignores_case = True
    errors = (sqlite3.Error,)
    types: ClassVar = {
        "bool": "BOOLEAN",
        "int64": "INTEGER",
        "double": "REAL",
        "decimal": "DECIMAL(38,{scale})",
        "string": "TEXT",
        "date32": "DATE",
        "time64": "TIME",
        "timestamp": "DATETIME",
        "instant": "DATETIME",
    }

    def connect(self) -> None:
        path = self.local_path(self.address.partition(":///")[2].partition("?")[0] or self.address)
        path.parent.mkdir(parents=True, exist_ok=True)
        self.connection = sqlite3.connect(path, timeout=WAIT_SECONDS, isolation_level=None)
        self._long: set[str] = set()

    def purge(self) -> None:
        with self.explained("Its free pages cannot be cleared"):
            self.run("VACUUM")
            self.run("PRAGMA wal_checkpoint(TRUNCATE)")

    def columns_of(self, name: str) -> Columns:
        return dict(self.run(f"SELECT name, type FROM pragma_table_info({VALUE})", name))

    def is_marked(self, name: str) -> bool:
        query = f"""SELECT 1 FROM sqlite_master
            WHERE type = 'table' AND name = {VALUE} COLLATE NOCASE AND instr(sql, {VALUE})"""
        return bool(self.run(query, name, f"CONSTRAINT {MARK}"))

    def has_namespace(self) -> bool:
        return True

    @contextmanager
    def writing(self, name: str) -> Iterator[None]:
        with self.transaction("BEGIN IMMEDIATE"):
            self.prepare()
            yield

    def retrying(self, write: Callable[[], str | None]) -> str | None:
        try:
            while True:
                try:
                    return write()
                except _TooManyDigits as error:
                    self._long.update(error.args)
        finally:
            self._long.clear()

    def columns_for(self, schema: pa.Schema, found: Columns) -> Columns:
        long = [name for name in _decimals(schema) if name in self._long or found.get(name) == _LONG_DECIMAL]
        return super().columns_for(schema, found) | dict.fromkeys(long, _LONG_DECIMAL)

    def sent(self, table: pa.Table) -> pa.Table:
        for place, field in enumerate(table.schema):
            if pa.types.is_temporal(field.type):
                # As text, the year 10000 would come before all others.
                last = "9999-12-31" if pa.types.is_date(field.type) else "9999-12-31T23:59:59.999999"
                text = pc.replace_substring_regex(spelt(table.select([place]), False)[0], _AFTER_9999, last)
                table = table.set_column(place, field.name, text)
            elif pa.types.is_floating(field.type):
                # SQLite stores NaN as a blank.
                table = table.set_column(
                    place, field, pc.if_else(pc.is_nan(table[place]), null(field.type), table[place])
                )
        return table

    def bound(self, start: date) -> object:
        return start.isoformat()[:10]

    def insert(self, name: str, tables: Iterable[pa.Table]) -> None:
        kinds = self.columns_of(name)

        def with_decimals_as_text(table: pa.Table) -> pa.Table:
            for column in _decimals(table.schema):
                text = table[column].cast(pa.string())
                digits = pc.utf8_trim(pc.replace_substring_regex(text, r"E.*|[-.]", ""), "0")
                if kinds[column] != _LONG_DECIMAL and (pc.max(pc.utf8_length(digits)).as_py() or 0) > _EXACT_DIGITS:
                    raise _TooManyDigits(column)
                table = table.set_column(table.schema.get_field_index(column), column, text)
            return table

        super().insert(name, map(with_decimals_as_text, tables))

    def received(self, values: Sequence[Any], kind: pa.DataType) -> pa.Array:
        if pa.types.is_decimal(kind):
            spelling = f"{{:.{_EXACT_DIGITS}g}}"
            values = [
                Decimal(spelling.format(v) if isinstance(v, float) else v) if v is not None else v for v in values
            ]
        return super().received(values, kind)


def _decimals(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if pa.types.is_decimal(field.type)]
