"""One published version of a dataset or result, as an export reads it."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import pyarrow as pa
from msgspec import Struct

from tradex.columnar import parquet
from tradex.gold.inputs import StoredResult
from tradex.publish.results import Pin, Result
from tradex.silver.series import observations
from tradex.silver.views import View
from tradex.store.base import Store
from tradex.writers.rows import Rows


class StoredPart(Struct, frozen=True):
    """One stored file. Under one schema, equal hashes mean equal rows."""

    hash: str
    tables: Callable[[], Iterable[pa.Table]]


class Contents(Struct, frozen=True):
    name: str
    digest: str
    schema: pa.Schema
    row_count: int
    pieces: list[StoredPart]
    # The columns that are known to give its rows' time.
    time_columns: tuple[str, ...]
    # All the observations in the order of `show`, if it is made of series.
    series: Callable[[], pa.Table] | None = None

    def rows(self) -> Rows:
        """All its rows, as `show` gives them."""
        if self.series:
            return Rows.of(observations.as_shown(self.series()), is_series=True)
        return Rows(self.schema, (table for piece in self.pieces for table in piece.tables()))


def open_contents(store: Store, pin: Pin) -> Contents:
    return _of_dataset(store, pin) if pin.kind == "dataset" else _of_result(store, pin)


def _of_dataset(store: Store, pin: Pin) -> Contents:
    view = View.of(store, pin.manifest, pin.watermark)
    chunks = view.chunks()
    pieces = [StoredPart(chunk.hash, partial(map, view.read, [chunk])) for chunk in chunks]
    count, series = sum(chunk.rows for chunk in chunks), view.series if view.is_series else None
    return Contents(pin.name, pin.digest, view.empty.schema, count, pieces, view.snapshot.event_time, series)


def _of_result(store: Store, pin: Pin) -> Contents:
    result = Result.load(store, pin.manifest)
    stored = StoredResult(store, result, None)
    if result.kind == "metric":
        schema, pieces = next(stored.tables()).schema, [StoredPart(result.digest, stored.tables)]
        return Contents(pin.name, pin.digest, schema, result.row_count, pieces, (), stored.series)

    def read(key: str) -> Iterator[pa.Table]:
        return parquet.read_groups(store.path(key))

    pieces = [StoredPart(file.hash, partial(read, file.key)) for file in result.files if file.key]
    time_columns = pin.coverage.time.columns if pin.coverage and pin.coverage.time else ()
    return Contents(pin.name, pin.digest, stored.schema, result.row_count, pieces, time_columns)
