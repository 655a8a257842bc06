"""One page of rows, read without the rest."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct

from tradex.columnar import parquet
from tradex.publish.datasets import Part, Projection
from tradex.queries.names import Named
from tradex.silver.views import View
from tradex.store.base import Store
from tradex.writers.rows import Rows

PAGE_ROWS = 50

# How many rows, and how to read a stretch of them: (start, length).
_Block = tuple[int, Callable[[int, int], pa.Table]]


class Page(Struct, frozen=True):
    number: int
    pages: int
    total: int
    # The place of its first row, from 0.
    start: int
    rows: Rows


def place(total: int, number: int) -> tuple[int, int, int]:
    """The nearest page that exists, how many there are, and where it starts."""
    pages = max(1, -(-total // PAGE_ROWS))
    number = min(max(number, 1), pages)
    return number, pages, (number - 1) * PAGE_ROWS


def page_of(rows: Rows, number: int) -> Page:
    """A page of rows that are few, or in memory already."""
    return _page([(piece.num_rows, piece.slice) for piece in rows.pieces], rows.schema, number, rows.is_series)


def stored_page(store: Store, named: Named, number: int) -> Page:
    """A page of a dataset or a report. Manifests and Parquet footers say which file and row group hold it."""
    current = named.require_data()
    if isinstance(current, Projection):
        view = View.of(store, current.snapshot, None)

        def read(chunk: Part, start: int, length: int) -> pa.Table:
            return view.read(chunk).slice(start, length)

        blocks: list[_Block] = [(chunk.rows, partial(read, chunk)) for chunk in view.chunks()]
        return _page(blocks, view.empty.schema, number, view.is_series)
    blocks = [(file.rows, partial(_read_stretch, store, file.key)) for file in current.files if file.key]
    return _page(blocks, parquet.schema_from_text(current.arrow_schema), number, False)


def _page(blocks: list[_Block], schema: pa.Schema, number: int, is_series: bool) -> Page:
    total = sum(rows for rows, _ in blocks)
    number, pages, start = place(total, number)
    pieces = [table.cast(schema) for table in _stretch(blocks, start, PAGE_ROWS)]
    return Page(number, pages, total, start, Rows.of(Rows(schema, pieces).table(), is_series=is_series))


def _stretch(blocks: Iterable[_Block], start: int, length: int) -> Iterator[pa.Table]:
    for rows, read in blocks:
        if (taken := min(rows - start, length)) > 0:
            yield read(start, taken)
            length -= taken
        start = max(start - rows, 0)


def _read_stretch(store: Store, key: str, start: int, length: int) -> pa.Table:
    with pq.ParquetFile(store.path(key), memory_map=True, pre_buffer=False) as file:

        def read(group: int, start: int, length: int) -> pa.Table:
            return file.read_row_group(group, use_threads=False).slice(start, length)

        groups = [(file.metadata.row_group(n).num_rows, partial(read, n)) for n in range(file.num_row_groups)]
        return pa.concat_tables(_stretch(groups, start, length))
