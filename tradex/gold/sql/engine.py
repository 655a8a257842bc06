"""SQL over datasets, reports and metrics, on a DuckDB that can open their files and no other."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from tradex.config.definition import Definition
from tradex.errors import DataError, FormulaError, suggest
from tradex.gold.inputs import Computed
from tradex.gold.sql import syntax
from tradex.gold.sql.tables import TableFiles, schema_of
from tradex.silver.views import View

Sources = Mapping[str, View | Computed]

# Past this, joins and sorts spill to disk.
_MEMORY = "1GiB"
_BATCH_ROWS = 100_000


def table_names(query: str, definition: Definition) -> list[str]:
    """The datasets, reports and metrics that a query reads."""
    known = {name.lower(): name for name in (*definition.datasets, *definition.reports, *definition.metrics)}
    names = []
    for path in syntax.table_paths(syntax.parse(query)):
        spelt = ".".join(path)
        if spelt.lower() not in known:
            if spelt in definition.aggregators:
                raise FormulaError(f'"{spelt}" is an aggregator. To query its rows, add a report: {{from: {spelt}}}.')
            raise FormulaError(f'There is no dataset, report or metric "{spelt}".{suggest(spelt, known.values())}')
        if len(path) > 1:
            raise FormulaError(f'A name with a dot needs double quotes in SQL: "{spelt}".')
        names.append(known[spelt.lower()])
    return list(dict.fromkeys(names))


def columns_of(query: str, sources: Sources, timezone: str) -> pa.Schema:
    """A query's columns, found without reading a row."""
    with _relation(query, sources, timezone, None) as relation:
        return relation.limit(0).to_arrow_table().schema


@contextmanager
def answer(
    query: str, sources: Sources, timezone: str, lasts: Mapping[str, int]
) -> Iterator[tuple[pa.Schema, Iterator[pa.Table]]]:
    """The columns and rows of a query. `lasts` has the last time to read, for each source that is cut."""
    with _relation(query, sources, timezone, lasts) as relation:
        reader = relation.to_arrow_reader(_BATCH_ROWS)
        yield reader.schema, _tables(reader)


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
    return DataError(f"The query failed. {cause}")


@contextmanager
def _relation(
    query: str, sources: Sources, timezone: str, lasts: Mapping[str, int] | None
) -> Iterator[duckdb.DuckDBPyRelation]:
    """Without `lasts`, the tables are empty."""
    syntax.parse(query)
    with tempfile.TemporaryDirectory(prefix="tradex-") as scratch:
        maker = TableFiles(Path(scratch))
        files = {
            name: maker.no_rows(source) if lasts is None else maker.up_to(source, lasts.get(name))
            for name, source in sources.items()
        }
        settings = {**syntax.SEALED, "memory_limit": _MEMORY, "temp_directory": f"{scratch}/spilled"}
        try:
            with duckdb.connect(config=settings) as db:
                db.execute(
                    f"SET GLOBAL TimeZone = {_text(timezone)}; SET GLOBAL Calendar = 'gregorian';"
                    f"SET allowed_paths = {_paths([path for paths in files.values() for path in paths])};"
                    "SET enable_progress_bar = false; SET enable_external_file_cache = false;"
                    "SET enable_external_access = false; SET lock_configuration = true"
                )
                for name, paths in files.items():
                    columns = ", ".join(map(_name, _distinct(schema_of(sources[name]).names)))
                    scan = f"read_parquet({_paths(paths)}, hive_partitioning = false)"
                    db.execute(f"CREATE VIEW {_name(name)} ({columns}) AS FROM {scan}")
                asked = db.sql(query)
                columns = ", ".join(
                    f"CAST(#{place} AS {_our_type(kind)}) AS {_name(name)}"
                    for place, (name, kind) in enumerate(zip(_distinct(asked.columns), asked.types, strict=True), 1)
                )
                yield db.sql(syntax.in_fixed_order(query, len(asked.columns))).project(columns)
        except (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException) as error:
            raise FormulaError(str(error)) from None
        except duckdb.Error as error:
            raise _failed(error) from None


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


def _distinct(names: Sequence[str]) -> list[str]:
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


def _name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _paths(paths: Sequence[Path]) -> str:
    return f"[{', '.join(_text(str(path)) for path in paths)}]"
