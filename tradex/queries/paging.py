"""One page of rows, read without the rest."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Generic

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct

from tradex.columnar import parquet
from tradex.columnar.arrays import no_rows
from tradex.publish.datasets import Part, Projection
from tradex.queries.names import Named
from tradex.queries.selection import EVERYTHING, Item, Selection, first_sorted, matching
from tradex.silver.views import View
from tradex.store.base import Store
from tradex.writers.rows import Rows

PAGE_ROWS = 50
# All the rows before a sorted page are held in memory.
_MOST_SORTED_PAGES = 20_000

# How many rows, and how to read a stretch of them: (start, length).
_Block = tuple[int, Callable[[int, int], pa.Table]]


class Page(Struct, frozen=True):
    number: int
    pages: int
    total: int
    # The place of its first row, from 0.
    start: int
    rows: Rows


class Listed(Struct, Generic[Item], frozen=True):
    """One page of a list."""

    number: int
    pages: int
    total: int
    start: int
    entries: list[Item]

    @classmethod
    def of(cls, items: Sequence[Item], number: int) -> "Listed[Item]":
        number, pages, start = place(len(items), number)
        return cls(number, pages, len(items), start, list(items[start : start + PAGE_ROWS]))


def place(total: int, number: int) -> tuple[int, int, int]:
    """The nearest page that exists, how many there are, and where it starts."""
    pages = max(1, -(-total // PAGE_ROWS))
    number = min(max(number, 1), pages)
    return number, pages, (number - 1) * PAGE_ROWS


def page_of(rows: Rows, number: int, selection: Selection = EVERYTHING) -> Page:
    """A page of the rows that a selection picks. They pass by once, and only those that may be on it are kept."""
    end = (min(number, _MOST_SORTED_PAGES) if selection.sort else number) * PAGE_ROWS
    kept, total = no_rows(rows.schema), 0
    for piece in matching(rows, selection).pieces:
        if selection.sort:
            kept = pa.concat_tables([kept, piece.cast(rows.schema)])
            kept = first_sorted(kept, selection, end) if kept.num_rows > 2 * end else kept
        elif total < end:
            kept = _last(pa.concat_tables([kept, piece[: end - total].cast(rows.schema)]), PAGE_ROWS)
        total += piece.num_rows
    number, pages, start = place(total, end // PAGE_ROWS)
    shown = _last(first_sorted(kept, selection, end), min(total, end) - start)
    return Page(number, pages, total, start, Rows.of(shown, is_series=rows.is_series))


def _last(table: pa.Table, count: int) -> pa.Table:
    return table[max(table.num_rows - count, 0) :]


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
