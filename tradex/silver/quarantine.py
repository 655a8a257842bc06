"""Rows that break a rule: the conditions on them, and the file that keeps them."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from tradex.columnar.arrays import Mask, is_true
from tradex.columnar.frames import within_calendar
from tradex.errors import DataError, FormulaError
from tradex.expressions.rows.parser import parse_row
from tradex.expressions.rows.values import holds
from tradex.plurals import counted

if TYPE_CHECKING:
    from tradex.readers.problems import BadRow

SCHEMA = pa.schema([(name, pa.string()) for name in ("file", "where", "column", "reason", "row")])
ADVICE = "Nothing was published. Fix the row, or set bad_rows: quarantine."


def failed_checks(table: pa.Table, checks: Sequence[str], timezone: str, where: str) -> Iterator[tuple[str, Mask]]:
    """For each check that some rows fail: why, and which."""
    for check in checks:
        try:
            failing = ~is_true(holds(parse_row(check), table, timezone))
        except FormulaError as error:
            raise FormulaError(f"{where}: {error}") from None
        if failing.any():
            yield f'the check "{check}" does not hold', failing


def require_checks(table: pa.Table, checks: Sequence[str], timezone: str, where: str) -> None:
    for offence in _offences(table, checks, timezone, where):
        raise DataError(f"{offence} Nothing was published. Correct the data, or the check.")


def merged_warnings(table: pa.Table, checks: Sequence[str], timezone: str, where: str) -> Iterator[str]:
    """For an upsert's rows that fail only as merged. To set one aside would let a passing state undo a right one."""
    advice = "A check on a column that a delivery lacks sets no row aside. Send the whole rows, or correct the check."
    return (f"{offence} {advice}" for offence in _offences(table, checks, timezone, where))


def _offences(table: pa.Table, checks: Sequence[str], timezone: str, where: str) -> Iterator[str]:
    for reason, failing in failed_checks(table, checks, timezone, where):
        yield f"{where}: {reason} for {counted(int(failing.sum()), 'row')}, such as {spell(table.filter(failing))}."


def spell(table: pa.Table, row: int = 0) -> str:
    [values] = pa.table(list(map(within_calendar, table.slice(row, 1).columns)), table.column_names).to_pylist()
    return ", ".join(f"{name}={'(blank)' if value is None else value}" for name, value in values.items())[:400]


def from_reader(file: str, bad: Sequence["BadRow"]) -> pa.Table:
    rows = [{"file": file, "where": b.where, "column": b.column, "reason": b.reason, "row": b.text} for b in bad]
    return pa.Table.from_pylist(rows, SCHEMA)


def from_rows(file: str, reason: str, table: pa.Table) -> pa.Table:
    cells = [column.cast(pa.string()) for column in table.columns]
    text = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
    fixed = [pa.repeat(pa.scalar(value, pa.string()), table.num_rows) for value in (file, None, None, reason)]
    return pa.table([*fixed, text], SCHEMA)
