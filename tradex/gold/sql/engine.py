"""SQL over datasets, reports and metrics, on a DuckDB that can open their files and no other."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from pathlib import Path

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType
from msgspec import Struct
from msgspec.structs import replace

from tradex.config.definition import Definition
from tradex.errors import DataError, FormulaError, suggest
from tradex.gold import history
from tradex.gold.cuts import Cut
from tradex.gold.inputs import Computed
from tradex.gold.sql import syntax
from tradex.gold.sql.tables import ALL_COLUMNS, Subset, TableFiles, schema_of, table_files
from tradex.silver.views import View

Sources = Mapping[str, View | Computed]
Connection = duckdb.DuckDBPyConnection

# By what DuckDB says.
_ADVICE = {
    r"Type U?INT(64|128) .* destination type INT64": (
        "A result's whole numbers have up to 63 bits. Cast a larger one, as from hash(), with ::VARCHAR."
    ),
    r"Overflow in multiplication of DECIMAL": (
        "A column may have gained many decimal places. Cast it to fewer, as with ::DECIMAL(18, 6)."
    ),
}
# Past this, joins and sorts spill to disk.
_MEMORY = "1GiB"
_BATCH_ROWS = 100_000
# A column of one of these types is published as text. Its metadata keeps the type, for the queries that read it.
_KEPT_TYPES = ("list", "array", "struct", "map", "interval")
_SQL_TYPE = b"sql type"


def table_names(query: str, definition: Definition) -> list[str]:
    """The datasets, reports and metrics that a query reads."""
    known = {name.lower(): name for name in (*definition.datasets, *definition.reports, *definition.metrics)}
    names = []
    for path in syntax.table_paths(syntax.parse(query)):
        path = path[1:] if _is_history(path) else path
        spelt = ".".join(path)
        if spelt.lower() not in known:
            if spelt in definition.aggregators:
                raise FormulaError(f'"{spelt}" is an aggregator. To query its rows, add a report: {{from: {spelt}}}.')
            raise FormulaError(f'There is no dataset, report or metric "{spelt}".{suggest(spelt, known.values())}')
        if len(path) > 1:
            raise FormulaError(f'A name with a dot needs double quotes in SQL: "{spelt}".')
        names.append(known[spelt.lower()])
    return list(dict.fromkeys(names))


def history_names(query: str, definition: Definition, *, of_metrics: bool = False) -> list[str]:
    """The datasets whose history a query reads. A metric's is not stored, so no report can be pinned to it."""
    if "history" not in query.lower():
        return []
    known = {name.lower(): name for name in (*definition.datasets, *(definition.metrics if of_metrics else ()))}
    spelt = [path[1] for path in syntax.table_paths(syntax.parse(query)) if _is_history(path)]
    for name in spelt:
        if name.lower() not in known:
            raise FormulaError(
                f'Only datasets, and in `tradex sql` metrics, have a history. "{name}" has none here.'
                f"{suggest(name, known.values())}"
            )
    return list(dict.fromkeys(known[name.lower()] for name in spelt))


def _is_history(path: tuple[str, ...]) -> bool:
    return len(path) == 2 and path[0].lower() == "history"


def with_histories(
    query: str, sources: Sources, definition: Definition, cuts: Mapping[str, Cut] | None = None
) -> Sources:
    """The sources, and the history of each of them that the query asks for."""
    names = history_names(query, definition, of_metrics=True)
    views = {name: view for name in names if isinstance(view := sources[name], View)}
    lasts = {name: cut.last for name, cut in (cuts or {}).items()}
    return {
        **sources,
        **{
            history.PREFIX + name: history.History(view, definition, name, lasts.get(name))
            for name, view in views.items()
        },
    }


class Query(Struct, frozen=True):
    """A query with all that decides how DuckDB understands it. What is learnt about one is kept under it."""

    text: str
    schemas: tuple[tuple[str, pa.Schema], ...]
    timezone: str
    # For each table with columns of a kept type, the select list that gives it back to them.
    selects: tuple[tuple[str, str], ...] = ()

    @classmethod
    def over(cls, text: str, sources: Sources, timezone: str) -> "Query":
        """One that makes sense only if another's lists and intervals are text is given them as text."""
        schemas = tuple((name, schema_of(source)) for name, source in sources.items())
        _require_own_names(text, schemas)
        selects = tuple((name, select) for name, schema in schemas if (select := _with_kept_types(schema)))
        typed, plain = cls(text, schemas, timezone, selects), cls(text, schemas, timezone)
        return plain if selects and not _binds(typed) and _binds(plain) else typed

    def rows(self, name: str, paths: Sequence[Path]) -> str:
        """A query for the rows of one of its tables."""
        if not (columns := dict(self.schemas)[name].names):
            raise DataError(f"{name} has had no record yet, so its columns are not known. Ask again once it has.")
        return f"SELECT {dict(self.selects).get(name, '*')} FROM {scan(paths, columns)}"


def _require_own_names(query: str, schemas: Sequence[tuple[str, pa.Schema]]) -> None:
    """DuckDB ignores letter case, even in quotes, and would give "Shop" the values of a "shop" before it."""
    inputs = {table.lower() for table, _ in schemas}
    for table, schema in schemas:
        pairs = zip(schema.names, distinct_names(schema.names), strict=True)
        renamed = {name: ours for name, ours in pairs if name != ours}
        nodes = list(syntax.nodes(syntax.parse(query))) if renamed else []
        read = [((it.get("alias") or name).lower(), name.lower()) for it in nodes if (name := it.get("table_name"))]
        own = {alias for alias, name in read if name == table.lower()}
        others = {alias for alias, name in read if name in inputs} - own
        for node in nodes:
            *qualifiers, column = node.get("column_names") or [""]
            if qualifiers and qualifiers[-1].lower() in others:
                continue
            for name in renamed.keys() & {column, *node.get("using_columns", ())}:
                raise FormulaError(
                    f'SQL ignores letter case, so it cannot tell "{name}" from an earlier column of {table}. '
                    f'Write "{renamed[name]}" for it.'
                )


def _with_kept_types(schema: pa.Schema) -> str | None:
    kinds = {it.name: it.metadata.get(_SQL_TYPE) for it in schema if it.metadata}
    restored = [f"{quoted(name)}::{kind.decode()} AS {quoted(name)}" for name, kind in kinds.items() if kind]
    return f"* REPLACE ({', '.join(restored)})" if restored else None


def _binds(query: Query) -> bool:
    try:
        columns_of(query)
    except (FormulaError, DataError):
        return False
    return True


@lru_cache(256)
def columns_of(query: Query) -> pa.Schema:
    """A query's columns, found without reading a row."""
    with over_no_rows(query) as db:
        try:
            schema = as_published(db, query.text).limit(0).to_arrow_table().schema
            return pa.schema(
                column.with_metadata({_SQL_TYPE: str(kind)}) if kind.id in _KEPT_TYPES else column
                for column, kind in zip(schema, db.sql(query.text).types, strict=True)
            )
        except (duckdb.BinderException, duckdb.CatalogException):
            # Asked this way, DuckDB also says on which line the error is.
            db.execute(query.text)
            raise


@contextmanager
def answer(
    query: str, sources: Sources, timezone: str, cuts: Mapping[str, Cut]
) -> Iterator[tuple[pa.Schema, Iterator[pa.Table]]]:
    """The columns and rows of a query. A source that has no cut is read whole."""
    asked = Query.over(query, sources, timezone)
    with table_files() as maker:
        files = {name: maker.of(source, cuts.get(name), Subset(), timezone) for name, source in sources.items()}
        with session(timezone, maker, chain.from_iterable(files.values())) as db:
            define(db, asked, files)
            yield rows_of(as_published(db, query))


def rows_of(relation: duckdb.DuckDBPyRelation) -> tuple[pa.Schema, Iterator[pa.Table]]:
    reader = relation.to_arrow_reader(_BATCH_ROWS)
    return reader.schema, _tables(reader)


def _tables(reader: pa.RecordBatchReader) -> Iterator[pa.Table]:
    try:
        for batch in reader:
            yield pa.Table.from_batches([batch])
    except (OSError, pa.ArrowException) as error:
        # Once rows flow, DuckDB's errors arrive as Arrow's.
        raise _failed(error) from None


def _failed(error: Exception) -> DataError:
    # The line that DuckDB quotes is of the query as it was rewritten here.
    cause = re.split(r"\n+LINE \d+:", str(error))[0]
    advice = "".join(f" {text}" for sign, text in _ADVICE.items() if re.search(sign, cause))
    return DataError(f"The query failed. {cause}{advice}")


@contextmanager
def session(timezone: str, maker: TableFiles, paths: Iterable[Path]) -> Iterator[Connection]:
    """A DuckDB that can open these files alone, and whose errors become ours."""
    with _our_errors(), _connect(timezone, maker, paths) as db:
        yield db


@contextmanager
def over_no_rows(query: Query) -> Iterator[Connection]:
    """A session with empty tables, which a plan names as they are named here. Others share them."""
    with _our_errors(), _empty_tables(replace(query, text="")).cursor() as db:
        yield db


@lru_cache(8)
def _empty_tables(query: Query) -> Connection:
    with table_files() as maker:
        paths = {name: maker.written([], schema) for name, schema in query.schemas}
        db = _connect(query.timezone, maker, paths.values())
        for name, path in paths.items():
            db.execute(f"CREATE TABLE {_table(db, name)} AS {query.rows(name, [path])}").fetchall()
    return db


def _connect(timezone: str, maker: TableFiles, paths: Iterable[Path]) -> Connection:
    settings = {**syntax.SEALED, "memory_limit": _MEMORY, "temp_directory": f"{maker.scratch}/spilled"}
    db = duckdb.connect(config=settings)
    db.execute(
        f"SET GLOBAL TimeZone = {_text(timezone)}; SET GLOBAL Calendar = 'gregorian';"
        f"SET allowed_paths = {_paths(list(dict.fromkeys(paths)))};"
        "SET enable_progress_bar = false; SET enable_external_file_cache = false;"
        "SET enable_external_access = false; SET lock_configuration = true"
    )
    return db


@contextmanager
def _our_errors() -> Iterator[None]:
    try:
        yield
    except (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException) as error:
        raise FormulaError(str(error)) from None
    except duckdb.Error as error:
        raise _failed(error) from None


def define(db: Connection, query: Query, tables: Mapping[str, Sequence[Path]]) -> None:
    """Have these files stand for some of a query's tables."""
    for name, paths in tables.items():
        db.execute(f"CREATE OR REPLACE VIEW {_table(db, name)} AS {query.rows(name, paths)}")


def _table(db: Connection, name: str) -> str:
    """A source as SQL names it. The schema of the histories is made when it is first needed."""
    if not name.startswith(history.PREFIX):
        return quoted(name)
    db.execute("CREATE SCHEMA IF NOT EXISTS history")
    return f"history.{quoted(name.removeprefix(history.PREFIX))}"


def scan(paths: Sequence[Path], columns: Sequence[str]) -> str:
    names = ", ".join(map(quoted, distinct_names(columns)))
    by_name = any(path.suffix == ALL_COLUMNS for path in paths[:1])
    return f"read_parquet({_paths(paths)}, hive_partitioning = false, union_by_name = {by_name}) AS files ({names})"


def as_published(db: Connection, query: str) -> duckdb.DuckDBPyRelation:
    ordered, columns = published_form(db, query)
    return db.sql(ordered).project(columns)


def published_form(db: Connection, query: str) -> tuple[str, str]:
    """A query with its rows in a fixed order, and the select list that gives its columns our types."""
    syntax.parse(query)
    asked = db.sql(query)
    columns = casts(distinct_names(asked.columns), map(_our_type, asked.types))
    return syntax.in_fixed_order(query, len(asked.columns)), columns


def casts(names: Iterable[str], types: Iterable[str]) -> str:
    """A select list that gives columns these names and types, by their places."""
    pairs = enumerate(zip(names, types, strict=True), 1)
    return ", ".join(f"CAST(#{place} AS {kind}) AS {quoted(name)}" for place, (name, kind) in pairs)


def is_between(column: str, first: int, last: int) -> str:
    """The condition that a date or time lies in a span of instants."""
    return f"epoch_us({column}::TIMESTAMPTZ) BETWEEN {first} AND {last}"


def plan_of(db: Connection, query: str) -> syntax.Node:
    """A query's plan, bound but not optimized: the optimizer would take the tables for empty."""
    plan = json.loads(db.execute(f"SELECT json_serialize_plan({_text(query)}, optimize := false)").fetchall()[0][0])
    if plan["error"]:
        raise duckdb.Error(plan["error_message"])
    return plan["plans"][0]


def _our_type(kind: DuckDBPyType) -> str:
    """A time without an offset is in the project's timezone. What has no column type of ours becomes text."""
    if kind.id.endswith(("int", "integer")) or kind.id == "bignum":
        return "BIGINT"
    if kind.id in ("float", "double"):
        return "DOUBLE"
    if kind.id.startswith("timestamp"):
        return "TIMESTAMPTZ"
    if kind.id.startswith("time"):
        return "TIME"
    return str(kind) if kind.id in ("decimal", "boolean", "date") else "VARCHAR"


def distinct_names(names: Sequence[str]) -> list[str]:
    """A name that repeats, in any letter case, gets a number."""
    given = {name.lower() for name in names}
    taken: dict[str, str] = {}
    for name in names:
        free, number = name, 0
        while free.lower() in taken or (number and free.lower() in given):
            number += 1
            free = f"{name}_{number}"
        taken[free.lower()] = free
    return list(taken.values())


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _paths(paths: Sequence[Path]) -> str:
    return f"[{', '.join(_text(str(path)) for path in paths)}]"
