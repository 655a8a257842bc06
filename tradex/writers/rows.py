"""Rows on their way to a reader."""

from collections.abc import Iterable

import pyarrow as pa
from msgspec import Struct, field

from tradex.columnar.arrays import no_rows


class Rows(Struct):
    """A result, as tables of one schema. Series have the columns obs_time, series and value, and come in one piece."""

    schema: pa.Schema
    pieces: Iterable[pa.Table]
    is_series: bool = False
    notes: list[str] = field(default_factory=list)
    # Of a report: the column that gives its rows' time, where that is known.
    time: str | None = None

    @classmethod
    def of(cls, table: pa.Table, *, is_series: bool = False) -> "Rows":
        return cls(table.schema, [table], is_series)

    def table(self) -> pa.Table:
        return pa.concat_tables([no_rows(self.schema), *self.pieces])
