"""Applying checks to all the rows of a table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import pyarrow as pa

from tradex.columnar.arrays import is_true, keep, no_rows
from tradex.config.checks import Check
from tradex.config.definition import Definition
from tradex.config.expansion import KeyPath
from tradex.errors import DataError, FormulaError, MissingColumnError, suggest
from tradex.expressions.rows.parser import parse_row
from tradex.expressions.rows.types import kind_of
from tradex.expressions.rows.values import holds
from tradex.gold.checks.scope import checks_of, tables_of
from tradex.gold.inputs import Computed
from tradex.gold.sql import engine, syntax
from tradex.gold.sql.engine import quoted
from tradex.gold.sql.tables import schema_of
from tradex.plurals import counted
from tradex.publish.attention import Notice
from tradex.silver.quarantine import spell
from tradex.silver.views import View
from tradex.store.records import fingerprint

KIND = "check"
_SQL_TYPES = {"float": "DOUBLE", "boolean": "BOOLEAN", "date": "DATE", "time": "TIME", "timestamp": "TIMESTAMPTZ"}


class Inspection:
    """The checks of one dataset or result. `tables` has its own rows, and each other table that has any data."""

    def __init__(self, definition: Definition, name: str, tables: Mapping[str, View | Computed]) -> None:
        self.definition, self.name, self.tables = definition, name, tables

    def notices(self) -> tuple[Notice, ...]:
        """One for each check that only warns, and does not hold. For any other that does not, a DataError."""
        found = []
        for path, check in checks_of(self.definition, self.name).items():
            where = self.definition.where(*path)
            try:
                offences = list(self._offences(path, check))
            except (FormulaError, MissingColumnError) as error:
                raise FormulaError(f"{where}: {error}") from None
            except DataError as error:
                raise DataError(f"{where}: {error}") from None
            if offences and check.severity == "error":
                advice = "Correct the data, or the " + ("key." if path[2] == "key" else "check.")
                raise DataError(f"{where}: {offences[0]}. Nothing was published. {advice}")
            # Two queries may find the same row, and to dismiss one is not to dismiss the other.
            asked = check.model_dump(exclude_defaults=True)
            found += [
                Notice(kind=KIND, subject=check.kind, message=f"{offence}.", cause=fingerprint(asked, offence))
                for offence in offences
            ]
        return tuple(found)

    def _offences(self, path: KeyPath, check: Check) -> Iterator[str]:
        read = [self.name, *tables_of(self.definition, path, check)]
        if absent := [name for name in read if name not in self.tables]:
            yield f"the check `{check.kind}` cannot be made, since {absent[0]} has no data yet"
        elif check.rule:
            yield from _summed(f'the check "{check.rule}" does not hold for', "row", self._breaking(check.rule))
        elif check.unique:
            yield from self._repeated(check.unique, counts_blanks=path[2] == "key")
        elif check.sql:
            syntax.require_steady(syntax.parse(check.sql))
            yield from self._found("the check `sql` found", "offending row", check.sql, read)
        for other, pairs in check.references.items() if not absent else ():
            yield from self._unmatched(other, pairs)

    def _breaking(self, rule: str) -> Iterator[pa.Table]:
        own, formula = self.tables[self.name], parse_row(rule)
        # With no rows too, a column that is not there is an error.
        for table in chain([no_rows(schema_of(own))], own.rows() if isinstance(own, View) else own.tables()):
            yield keep(table, ~is_true(holds(formula, table, self.definition.timezone)))

    def _repeated(self, columns: Sequence[str], *, counts_blanks: bool) -> Iterator[str]:
        names = self._columns(self.name, columns)
        filled = "true" if counts_blanks else " OR ".join(f"{name} IS NOT NULL" for name in names)
        groups = f"FROM {quoted(self.name)} WHERE {filled} GROUP BY {', '.join(names)} HAVING count(*) > 1"
        lead = f"{' and '.join(columns)} must be unique, and several rows share"
        for offence in self._found(lead, "value", f"SELECT {_as_written(names, columns)} {groups}", [self.name]):
            # So that a dismissed warning comes back when more rows repeat the same value.
            query = f"SELECT sum(n)::BIGINT FROM (SELECT count(*) AS n {groups})"
            with engine.answer(query, {self.name: self.tables[self.name]}, self.definition.timezone, {}) as (_, tables):
                rows = pa.concat_tables(tables)[0][0].as_py()
            yield f"{offence} ({counted(rows, 'row')} in all)"

    def _unmatched(self, other: str, pairs: Mapping[str, str]) -> Iterator[str]:
        ours = [f"a.{name}" for name in self._columns(self.name, pairs)]
        theirs = [f"b.{name}" for name in self._columns(other, pairs.values())]
        own_rows, other_rows = (no_rows(schema_of(self.tables[table])) for table in (self.name, other))
        matches = [
            f"{_comparable(a, own_rows[own], other_rows[its])} = {_comparable(b, other_rows[its], own_rows[own])}"
            for a, b, (own, its) in zip(ours, theirs, pairs.items(), strict=True)
        ]
        query = (
            f"SELECT {_as_written(ours, pairs)} FROM {quoted(self.name)} a ANTI JOIN {quoted(other)} b "
            f"ON {' AND '.join(matches)} WHERE {' AND '.join(f'{name} IS NOT NULL' for name in ours)}"
        )
        lead = f"{' and '.join(pairs)} references {other}, which has no match for"
        return self._found(lead, "row", query, [self.name, other])

    def _columns(self, table: str, columns: Iterable[str]) -> list[str]:
        """As SQL names them, in which two that differ only in letter case would be one."""
        names = schema_of(self.tables[table]).names
        known = dict(zip(names, engine.distinct_names(names), strict=True))
        for column in columns:
            if column not in known:
                raise FormulaError(f'{table} has no column "{column}".{suggest(column, known)}')
        return [quoted(known[column]) for column in columns]

    def _found(self, lead: str, noun: str, query: str, read: Sequence[str]) -> Iterator[str]:
        sources = {name: self.tables[name] for name in read}
        with engine.answer(query, sources, self.definition.timezone, {}) as (_, tables):
            yield from _summed(lead, noun, tables)


def _comparable(spelt: str, own: pa.ChunkedArray, other: pa.ChunkedArray) -> str:
    """A column in SQL. It matches only the very value that it has, where DuckDB's own cast would fail or round."""
    if (kind_of(own), kind_of(other)) == ("float", "integer"):
        return f"CASE WHEN {spelt} = trunc({spelt}) THEN TRY_CAST({spelt} AS HUGEINT) END"
    kind = kind_of(other) if kind_of(own) == "text" else None
    if kind in ("integer", "decimal"):
        scale = other.type.scale if kind == "decimal" else 0
        is_exact = rf"regexp_full_match({spelt}, '\s*[+-]?\d*(\.\d{{0,{scale}}}0*)?\s*')"
        return f"CASE WHEN {is_exact} THEN TRY_CAST({spelt} AS {f'DECIMAL(38, {scale})' if scale else 'HUGEINT'}) END"
    return f"TRY_CAST({spelt} AS {_SQL_TYPES[kind]})" if kind in _SQL_TYPES else spelt


def _as_written(spelt: Iterable[str], columns: Iterable[str]) -> str:
    return ", ".join(f"{one} AS {quoted(column)}" for one, column in zip(spelt, columns, strict=True))


def _summed(lead: str, noun: str, offending: Iterable[pa.Table]) -> Iterator[str]:
    """A sentence on the offending rows, if there are any."""
    count, example = 0, ""
    for table in filter(len, offending):
        count, example = count + table.num_rows, example or spell(table)
    if count:
        yield f"{lead} {counted(count, noun)}, such as {example}"
