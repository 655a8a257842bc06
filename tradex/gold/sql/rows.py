"""The rows of a report that is a query."""

from collections.abc import Iterator

import pyarrow as pa

from tradex.columnar.arrays import no_rows
from tradex.gold.rows import TableRows
from tradex.gold.sql import engine, syntax
from tradex.silver.views import View


class SqlRows(TableRows):
    def no_rows(self) -> pa.Table:
        query = self.spec.sql or ""
        with self.located("sql"):
            syntax.require_steady(syntax.parse(query))
            return no_rows(engine.columns_of(query, self.inputs.sources, self.definition.timezone))

    def pieces(self) -> Iterator[pa.Table]:
        query, timezone = self.spec.sql or "", self.definition.timezone
        with self.located("sql"), engine.answer(query, self.inputs.sources, timezone, self._lasts()) as (_, tables):
            yield from tables

    def _lasts(self) -> dict[str, int]:
        """The last time to read of each input that has times: none is read past the lowest watermark."""
        inputs, cutoff, lasts = self.inputs, self.cutoff, {}
        for name, source in inputs.sources.items():
            if isinstance(source, View) and source.snapshot.event_time:
                lasts[name] = inputs.cutoff(name) if cutoff is None else min(cutoff, inputs.cutoff(name))
            elif name in self.definition.metrics and cutoff is not None:
                lasts[name] = cutoff
        return lasts
