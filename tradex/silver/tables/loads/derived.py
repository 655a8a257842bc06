"""Refusing an update that gives only some of the columns that another is derived from."""

import json

import numpy as np
import pyarrow.compute as pc

from tradex.columnar.arrays import is_true, scalar
from tradex.columnar.matching import rows_equal
from tradex.errors import DataError
from tradex.expressions.rows.parser import parse_row
from tradex.silver import quarantine
from tradex.silver.replay import Replay
from tradex.silver.tables.deliveries import Delivery
from tradex.silver.tables.log import LACKS, KeyedEntries, previous


def require_inputs(replay: Replay, delivery: Delivery, line: KeyedEntries) -> None:
    """A formula sees one file's row, so its value is wrong for a row that keeps some of its inputs from before."""
    dataset, marks = replay.dataset, line.entries[LACKS]
    partial = [text for text in marks.unique().to_pylist() if json.loads(text)] if dataset.derive else []
    if not partial:
        return
    states, inputs = line.states(), dict[str, set[str]]()
    for name, text in dataset.derive.items():
        inputs[name] = set().union(*(inputs.get(column, {column}) for column in parse_row(text).columns))
    for text in partial:
        lacks = set(json.loads(text))
        updates = is_true(pc.equal(marks, scalar(text))) & ~line.is_first & ~line.is_gone
        for name in filter(states.column_names.__contains__, inputs):
            stored = inputs[name].intersection(states.column_names).difference(dataset.key)
            if name in lacks:
                # It keeps its value, though what it came from has changed.
                given = states.select(sorted(stored - lacks))
                wrong = updates & is_true(states[name].is_valid())
                wrong &= ~rows_equal(given, previous(given)) if given.num_columns else False
            else:
                kept = [is_true(states[column].is_valid()) for column in stored & lacks]
                wrong = updates & np.logical_or.reduce([np.zeros_like(updates), *kept])
            if wrong.any():
                row = quarantine.spell(states.select(dataset.key), int(wrong.argmax()))
                message = (
                    f"{delivery.label}: an update of {row} has only some of {', '.join(sorted(inputs[name]))}, from "
                    f'which "{name}" is derived. Nothing was published. Send all of them, or compute it in a report.'
                )
                raise DataError(replay.blame(delivery.run, delivery.file, message))
