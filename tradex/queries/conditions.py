"""Whether the `alert_when` of a report or metric holds for its current version."""

from itertools import chain

import pyarrow as pa
from msgspec import Struct

from tradex.columnar.arrays import is_true, no_rows
from tradex.errors import ConfigError, DataError, StoreError
from tradex.expressions.rows.parser import parse_row
from tradex.expressions.rows.values import mask
from tradex.gold.inputs import StoredResult
from tradex.publish.results import Result
from tradex.store.base import Store
from tradex.writers.text import spelt

# A version never changes, so beat reads each once.
_REMEMBERED = 20_000
_COLUMNS_SHOWN = 8


class Condition(Struct, frozen=True):
    formula: str
    holds: bool = False
    # The first row for which it holds.
    row: str | None = None
    # Why it cannot be worked out.
    error: str | None = None

    @property
    def message(self) -> str | None:
        if self.error:
            return f"its alert_when cannot be checked. {self.error}"
        return f"{self.formula} holds, for {self.row}" if self.holds else None


_checked: dict[tuple[str, str, str], Condition] = {}


def check(store: Store, result: Result, formula: str, timezone: str) -> Condition:
    if (key := (result.digest, formula, timezone)) not in _checked:
        if len(_checked) >= _REMEMBERED:
            _checked.clear()
        try:
            _checked[key] = _search(store, result, formula, timezone)
        except (ConfigError, DataError) as error:
            _checked[key] = Condition(formula, error=str(error))
        except (pa.ArrowInvalid, OSError) as error:
            raise StoreError(f"{result.name} cannot be read. Run `tradex verify` to see how to repair it.") from error
    return _checked[key]


def _search(store: Store, result: Result, formula: str, timezone: str) -> Condition:
    stored = StoredResult(store, result, result.cutoff)
    # With no rows too, a column that is not there is an error.
    for table in chain([no_rows(stored.schema)] if result.kind == "report" else [], stored.tables()):
        rows = table.slice(max(table.num_rows - 1, 0)) if result.kind == "metric" else table
        if (meets := is_true(mask(parse_row(formula), _blanks_untyped(rows), timezone))).any():
            row = rows.slice(int(meets.argmax()), 1)
            row = row.drop_columns("series") if result.kind == "metric" else row
            [cells] = spelt(row.select(row.column_names[:_COLUMNS_SHOWN]), False).to_pylist()
            return Condition(formula, True, ", ".join(f"{name}={text or ''}" for name, text in cells.items()))
    return Condition(formula)


def _blanks_untyped(rows: pa.Table) -> pa.Table:
    """A column with no value may have any type, as text from SQL or float from pandas, and that is no error."""
    columns = [pa.nulls(len(rows)) if column.null_count == len(rows) else column for column in rows.columns]
    return pa.table(columns, names=rows.column_names)
