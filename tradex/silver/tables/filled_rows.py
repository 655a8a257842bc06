"""Derived columns of revisions whose blanks have taken the stored values."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tradex.columnar.arrays import is_true, plain, to_arrow
from tradex.columnar.matching import rows_equal
from tradex.errors import DataError, FormulaError
from tradex.expressions.rows.parser import parse_row
from tradex.expressions.rows.values import evaluate
from tradex.readers.values.cells import blank_out
from tradex.silver.replay import Replay


def derive_again(replay: Replay, path: str, stored: pa.Table, given: pa.Table, filled: pa.Table) -> pa.Table:
    """Work each formula out anew where one of its inputs was filled in. If that cannot be, refuse a stale value."""
    dataset, names = replay.dataset, filled.column_names
    if not dataset.derive:
        return filled
    changed = {name: is_true(given[name].is_null()) & is_true(filled[name].is_valid()) for name in names}
    # A formula that comes later, or this one, may have overwritten an input.
    overwritten = set(dataset.derive)
    for name, text in dataset.derive.items():
        formula = parse_row(text)
        has_inputs = formula.columns <= set(names) - overwritten
        overwritten.discard(name)
        if name not in names or name in dataset.key:
            continue
        if not has_inputs or name in dataset.event_time:
            inputs = [column for column in formula.columns if column in names and column != name]
            if inputs and (changed[name] & ~rows_equal(stored.select(inputs), filled.select(inputs))).any():
                raise _refusal(path, name, formula.columns)
            continue
        if not np.any(rows := np.logical_or.reduce([changed[column] for column in formula.columns])):
            continue
        try:
            again = plain(evaluate(formula, filled, replay.timezone))
            again = blank_out(again, ~rows).cast(filled[name].type)
        except (FormulaError, pa.ArrowException):
            raise _refusal(path, name, formula.columns) from None
        filled = filled.set_column(names.index(name), name, pc.if_else(to_arrow(rows), again, filled[name]))
        changed[name] |= rows
    return filled


def _refusal(path: str, name: str, inputs: Iterable[str]) -> DataError:
    return DataError(
        f'{path}: a revision has only some of {", ".join(sorted(inputs))}, from which "{name}" is derived. '
        "Nothing was published. Send all of them, or compute it in a report."
    )
