"""The rows of a report that is a query."""

from collections.abc import Iterator

import pyarrow as pa

from tradex.columnar.arrays import no_rows
from tradex.gold.cuts import cut_results, cuts_of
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
        query, timezone, cuts = self.spec.sql or "", self.definition.timezone, cuts_of(self.inputs)
        lasts = {name: cut.last for name, cut in cuts.items() if isinstance(self.inputs.sources[name], View)}
        with self.located("sql"), engine.answer(query, cut_results(self.inputs, cuts), timezone, lasts) as (_, tables):
            yield from tables
