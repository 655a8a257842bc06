"""Refusing an update that gives only some of the columns that another is derived from."""

import json
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tradex.columnar.arrays import Mask, is_true, plain, scalar
from tradex.columnar.matching import rows_equal
from tradex.errors import DataError, FormulaError
from tradex.expressions.rows.parser import parse_row
from tradex.expressions.rows.values import evaluate
from tradex.silver import quarantine
from tradex.silver.replay import Replay
from tradex.silver.tables.deliveries import Delivery
from tradex.silver.tables.log import LACKS, RANK, KeyedEntries, previous


def require_inputs(replay: Replay, delivery: Delivery, line: KeyedEntries) -> None:
    """A formula sees one file's row, so its value is wrong for a row that keeps some of its inputs from before."""
    dataset, marks = replay.dataset, line.entries[LACKS]
    partial = [text for text in marks.unique().to_pylist() if json.loads(text)] if dataset.derive else []
    if not partial:
        return
    states, inputs = line.states(), dict[str, set[str]]()
    for name, text in dataset.derive.items():
        inputs[name] = set().union(*(inputs.get(column, {column}) for column in parse_row(text).columns))
    for name in filter(states.column_names.__contains__, inputs):
        stored = inputs[name].intersection(states.column_names).difference(dataset.key)
        has_value, is_right = _derived_again(replay, states, name)
        for text in partial:
            lacks = set(json.loads(text))
            wrong = is_true(pc.equal(marks, scalar(text))) & ~line.is_first & ~line.is_gone
            if name in lacks:
                # It keeps its value, though what it came from has changed.
                given = states.select(sorted(stored - lacks))
                wrong &= has_value & ~rows_equal(given, previous(given)) if given.num_columns else False
                # The value that a formula overwrote is lost, so nothing shows that it would give the same.
                wrong &= ~is_right | bool(stored.intersection(dataset.derive))
            else:
                kept = [is_true(states[column].is_valid()) for column in stored & lacks]
                wrong &= np.logical_or.reduce([np.zeros_like(wrong), *kept]) & ~is_right
            if wrong.any():
                row = quarantine.spell(states.select(dataset.key), place := int(wrong.argmax()))
                whose = "" if line.entries[RANK][place].as_py() == delivery.rank else ", from another file,"
                message = (
                    f"{delivery.label}: an update of {row}{whose} has only some of {', '.join(sorted(inputs[name]))}, "
                    f'from which "{name}" is derived. Nothing was published. '
                    "Send all of them, or compute it in a report."
                )
                raise DataError(replay.blame(delivery.run, delivery.file, message))


def _derived_again(replay: Replay, states: pa.Table, name: str) -> tuple[Mask, Mask]:
    """Which states have a value for a derived column or for its formula, and which have the same for both."""
    column, formula = states[name], parse_row(replay.dataset.derive[name])
    has_value, is_right = is_true(column.is_valid()), np.zeros(len(column), np.bool_)
    if formula.columns <= set(states.column_names):
        with suppress(FormulaError, pa.ArrowException):
            again = plain(evaluate(formula, states, replay.timezone))
            has_value |= is_true(again.is_valid())
            is_right = rows_equal(states.select([name]), pa.table({name: again.cast(column.type)}))
    return has_value, is_right
