"""A dataset's history as a table to read: every state of each row or observation, with `valid_from` and `valid_to`."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from tradex.bronze import checkpoints
from tradex.bronze.runs import history
from tradex.clock import EARLIEST, version_name
from tradex.columnar.arrays import is_true, to_arrow
from tradex.columnar.matching import row_ids
from tradex.columnar.times import integers
from tradex.config.definition import Definition
from tradex.errors import TradexError
from tradex.gold.cuts import Cut
from tradex.gold.inputs import Computed
from tradex.publish.coverage import Coverage, Limit
from tradex.publish.datasets import VALID_FROM, VALID_TO, Head
from tradex.publish.layout import DatasetLayout
from tradex.publish.pointers import read_pointer
from tradex.silver import series_states
from tradex.silver.kinds import build
from tradex.silver.parts import Parts
from tradex.silver.replay import Replay
from tradex.silver.tables.history import history_schema, read_history
from tradex.silver.views import View

# Among a query's tables, a history has this before its dataset's name, which holds no slash.
PREFIX = "history/"


class History(Computed):
    """`last` is where a report cuts it, which decides the states that are current there."""

    def __init__(self, view: View, definition: Definition, name: str, last: int | None = None) -> None:
        self.last = last
        self.view, self.definition, self.name, self.cutoff = view, definition, name, view.watermark
        self.schema = history_schema(view.empty.schema, view.snapshot.timezone)
        is_sparse = name in definition.datasets and definition.datasets[name].sparse
        self.coverage = Coverage(lowest=self.cutoff, limit=Limit(name), newest=self.cutoff, is_sparse=is_sparse)

    def tables(self) -> Iterator[pa.Table]:
        view = self.view
        if view.is_series:
            return iter([self.series().cast(self.schema)])
        return self._states(view.parts) if view.snapshot.log else self._replayed()

    def series(self) -> pa.Table:
        return series_states.of_view(self.view)

    def past_the_rows(self, cut: Cut | None) -> int | None:
        """The latest event time of its states, if the files show that it may lie after that of the current rows."""
        snapshot, names = self.view.snapshot, self.view.empty.column_names
        ends = [partition.last for partition in (*snapshot.partitions, *snapshot.logged)]
        if not (snapshot.event_time and ends) or max(ends) <= (self.view.last or EARLIEST):
            return None
        states = (table.select(range(len(names))).rename_columns(names) for table in self.tables())
        times = (self.view.parts.times_of(cut.apply(table) if cut else table) for table in states)
        return max((int(some.max()) for some in times if len(some)), default=None)

    def _replayed(self) -> Iterator[pa.Table]:
        """A table with no `load` keeps no log, so one is made from its runs and thrown away."""
        store, name = self.view.parts.store, self.name
        if name not in self.definition.datasets:
            raise TradexError(f"{name} has left the project file, and its history needs its definition. Put it back.")
        head = read_pointer(store, DatasetLayout.of(name, self.definition.datasets[name]).head, Head).value
        runs = history(store, name, head)
        # The runs after the newest version changed nothing, and a checkpoint may stand for some of them.
        checkpoint = checkpoints.read(store, name) if head and head.version_id == self.view.version else None
        start = checkpoint.sequence if checkpoint else 0
        runs = [run for run in runs if run.sequence <= start or version_name(run.created_at) <= self.view.version]
        with tempfile.TemporaryDirectory(prefix="tradex-") as folder:
            draft, _ = build(store, Replay(self.definition, name, runs, True, logs=True), Path(folder), None)
            if runs and draft.schema != self.view.parts.schema:
                raise TradexError(f"The definition of {name} has changed. Run `tradex run {name}` first.")
            yield from self._states(draft)

    def _states(self, parts: Parts) -> Iterator[pa.Table]:
        snapshot, last = parts.snapshot, self.last
        if last is None or not (snapshot.key and snapshot.log and snapshot.event_time == (snapshot.log.dated_by,)):
            return read_history(parts)
        places = [parts.schema.names.index(column) for column in snapshot.key]
        return (_current_at(states, [states.column_names[at] for at in places], last) for states in read_history(parts))


def _current_at(states: pa.Table, key: Sequence[str], last: int) -> pa.Table:
    """Where a key's current state lies past the cutoff, the one that held at the cutoff has not ended yet."""
    starts, ends, has_ended = (
        integers(states[VALID_FROM]),
        integers(states[VALID_TO]),
        is_true(states[VALID_TO].is_valid()),
    )
    if not (waiting := ~has_ended & (starts > last)).any():
        return states
    [keys] = row_ids([states], key)
    has_ended = has_ended & ~((ends > last) & np.isin(keys, keys[waiting]))
    valid_to = to_arrow(ends, has_ended, states[VALID_TO].type)
    return states.set_column(states.column_names.index(VALID_TO), VALID_TO, valid_to)
