"""PostgreSQL's rows through COPY and Arrow's CSV parser, with no Python object for a value."""

import io
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from pyarrow import csv

from tradex.columnar.arrays import whole
from tradex.errors import SourceError
from tradex.limits import DECIMAL_DIGITS
from tradex.parallel import ThreadPool
from tradex.sources.database.sessions import CONNECT_SECONDS, Consumer, Session
from tradex.sources.values import NAIVE, UTC, exact_numbers

CHUNK_BYTES = 16 << 20
_NUMERIC, _MONEY, _PADDED_TEXT = 1700, 790, 1042
_CASTS = {_MONEY: "{}::numeric", _PADDED_TEXT: "{}::text"}
# By OID. Every other type keeps the text that PostgreSQL writes for it.
_TYPES = {
    **dict.fromkeys((20, 21, 23, 26), pa.int64()),
    **dict.fromkeys((700, 701), pa.float64()),
    16: pa.bool_(),
    1082: pa.date32(),
    1083: pa.time64("us"),
    1114: NAIVE,
    1184: UTC,
}
_SETTINGS = "SET DateStyle = ISO; SET IntervalStyle = iso_8601; SET extra_float_digits = 3; SET bytea_output = hex"
_INFINITE = {r"^infinity(\+00)?$": "9999-12-31", r"^-infinity(\+00)?$": "0001-01-02"}


class PostgresSession(Session):
    options: ClassVar = {
        "connect_timeout": CONNECT_SECONDS,
        "client_encoding": "utf8",
        "application_name": "tradex",
        # A link that has gone silent is given up after about two minutes.
        "keepalives_idle": 30,
        "keepalives_interval": 10,
    }

    def begin(self) -> None:
        self.connection.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
        self.connection.exec_driver_sql(_SETTINGS)

    def learn_types(self, name: str, schema: str | None) -> None:
        """Each answer describes its own columns."""

    def is_inherited(self, name: str, schema: str | None) -> bool:
        # A partitioned table is of another kind, and its key holds across its partitions.
        query = "SELECT 1 FROM pg_class WHERE oid = to_regclass(%s) AND relkind = 'r' AND relhassubclass"
        path = ".".join('"{}"'.format(part.replace('"', '""')) for part in (schema, name) if part)
        return self.connection.exec_driver_sql(query, (path,)).first() is not None

    def read(self, query: sa.Select[Any], consume: Consumer) -> None:
        cursor: Any = self.connection.connection.cursor()
        compiled = query.compile(self.connection)
        text = cursor.mogrify(str(compiled), compiled.params).decode()
        cursor.execute(f"SELECT * FROM ({text}) AS answer LIMIT 0")
        described = cursor.description
        cursor.execute(
            "SELECT oid FROM pg_type WHERE typcategory = 'A' AND oid IN %s", [tuple(c[1] for c in described)]
        )
        arrays = {oid for (oid,) in cursor}
        is_utc = cursor.connection.get_parameter_status("TimeZone") in ("UTC", "Etc/UTC")
        aliases = [f"c{place}" for place in range(len(described))]
        selected, fields = [], []
        for alias, column in zip(aliases, described, strict=True):
            kind = _type_of(column)
            form = "to_json({})" if column.type_code in arrays else _CASTS.get(column.type_code, "{}")
            if kind == UTC and not is_utc:
                # Old times have offsets with seconds, which Arrow cannot read.
                form = "({} AT TIME ZONE 'UTC') || '+00'"
            selected.append(form.format(alias))
            fields.append((column.name, kind))
        copy = (
            f"COPY (SELECT {', '.join(selected)} FROM ({text}) AS answer ({', '.join(aliases)})) TO STDOUT (FORMAT csv)"
        )

        def take(data: bytes) -> None:
            table = _parse(data, fields)
            self._note_texts(table, (column.type_code == _NUMERIC for column in described))
            consume(table)

        with ThreadPool(1, "tradex-copy") as pool:
            chunks = _Chunks(pool, take)
            buffered = io.BufferedWriter(chunks, CHUNK_BYTES)
            try:
                cursor.copy_expert(copy, buffered)
                buffered.flush()
                chunks.wait()
            finally:
                # The buffer would otherwise hand on its rest when it is collected.
                chunks.close()
        consume(pa.table([pa.nulls(0, kind or pa.decimal128(1)) for _, kind in fields], [name for name, _ in fields]))


def _type_of(column: Any) -> pa.DataType | None:
    """None for a number whose values must decide its places."""
    if column.type_code not in (_NUMERIC, _MONEY):
        return _TYPES.get(column.type_code, pa.string())
    is_bounded = column.precision is not None and column.scale <= column.precision <= DECIMAL_DIGITS
    return pa.decimal128(column.precision, column.scale) if is_bounded else None


class _Chunks(io.RawIOBase):
    """Hands whole rows of CSV to `work`, which runs on one chunk while the next arrives."""

    def __init__(self, pool: ThreadPool, work: Callable[[bytes], None]) -> None:
        self._pool, self._work = pool, work
        self._pending = b""
        self._running: Future[None] | None = None

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._pending += data
        if self._pending.endswith(b"\n") and self._pending.count(b'"') % 2 == 0:
            self.wait()
            self._running, self._pending = self._pool.submit(self._work, self._pending), b""
        return len(data)

    def wait(self) -> None:
        if self._running:
            self._running.result()


def _parse(data: bytes, fields: list[tuple[str, pa.DataType | None]]) -> pa.Table:
    try:
        table = _read_csv(data, [kind or pa.string() for _, kind in fields])
    except pa.ArrowInvalid:
        # A value such as infinity or NaN, which only its text can settle.
        table = _read_csv(data, [pa.bool_() if kind == pa.bool_() else pa.string() for _, kind in fields])
    columns = [_typed(whole(column), *field) for column, field in zip(table.columns, fields, strict=True)]
    return pa.Table.from_arrays(columns, [name for name, _ in fields])


def _read_csv(data: bytes, kinds: list[pa.DataType]) -> pa.Table:
    types = {str(place): kind for place, kind in enumerate(kinds)}
    return csv.read_csv(
        pa.py_buffer(data),
        csv.ReadOptions(column_names=list(types), use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=types,
            null_values=[""],
            true_values=["t"],
            false_values=["f"],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            check_utf8=False,
        ),
    )


def _typed(values: pa.Array, name: str, kind: pa.DataType | None) -> pa.Array:
    if values.type == kind:
        return values
    if kind is None or pa.types.is_decimal(kind):
        return exact_numbers(values, kind.scale if kind else 0)
    try:
        if pa.types.is_time(kind):
            return pc.replace_substring_regex(values, "^", "1970-01-01 ", max_replacements=1).cast(NAIVE).cast(kind)
        for pattern, day in _INFINITE.items() if pa.types.is_temporal(kind) else ():
            values = pc.replace_substring_regex(values, pattern, day + " 00:00:00+00" * (kind == UTC))
        return values.cast(kind)
    except pa.ArrowInvalid as error:
        raise SourceError(f'The column "{name}" cannot be read: {error}. Cast it to text in a query.') from None
