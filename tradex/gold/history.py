"""A dataset's history as a table to read: every state of each row or observation, with `valid_from` and `valid_to`."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from tradex.bronze.runs import history
from tradex.clock import version_name
from tradex.config.definition import Definition
from tradex.errors import TradexError
from tradex.gold.inputs import Computed
from tradex.publish.coverage import Coverage, Limit
from tradex.publish.datasets import Head
from tradex.publish.layout import DatasetLayout
from tradex.publish.pointers import read_pointer
from tradex.silver import series_states
from tradex.silver.kinds import build
from tradex.silver.replay import Replay
from tradex.silver.tables.history import history_schema, read_history
from tradex.silver.views import View

# Among a query's tables, a history has this before its dataset's name, which holds no slash.
PREFIX = "history/"


class History(Computed):
    def __init__(self, view: View, definition: Definition, name: str) -> None:
        self.view, self.definition, self.name, self.cutoff = view, definition, name, view.watermark
        self.schema = history_schema(view.empty.schema, view.snapshot.timezone)
        is_sparse = name in definition.datasets and definition.datasets[name].sparse
        self.coverage = Coverage(lowest=self.cutoff, limit=Limit(name), newest=self.cutoff, is_sparse=is_sparse)

    def tables(self) -> Iterator[pa.Table]:
        view = self.view
        if view.is_series:
            return iter([self.series().cast(self.schema)])
        return read_history(view.parts) if view.snapshot.log else self._replayed()

    def series(self) -> pa.Table:
        return series_states.of_view(self.view)

    def _replayed(self) -> Iterator[pa.Table]:
        """A table with no `load` keeps no log, so one is made from its runs and thrown away."""
        store, name = self.view.parts.store, self.name
        if name not in self.definition.datasets:
            raise TradexError(f"{name} has left the project file, and its history needs its definition. Put it back.")
        head = read_pointer(store, DatasetLayout.of(name, self.definition.datasets[name]).head, Head).value
        runs = [run for run in history(store, name, head) if version_name(run.created_at) <= self.view.version]
        with tempfile.TemporaryDirectory(prefix="tradex-") as folder:
            draft, _ = build(store, Replay(self.definition, name, runs, True, logs=True), Path(folder), None)
            if runs and draft.schema != self.view.parts.schema:
                raise TradexError(f"The definition of {name} has changed. Run `tradex run {name}` first.")
            yield from read_history(draft)
