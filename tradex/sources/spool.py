"""Arrow tables as the Parquet pages of a fetch."""

from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tradex.readers.formats.arrow_files import VERBATIM
from tradex.sources.fetches import FetchedPage

_PAGE_BYTES = 8 << 20


class Spool:
    """Gathers small tables of one schema into one page. `label` is what errors and manifests call the pages.

    Readers take the types and the text of a page that `is_verbatim` as they are.
    """

    def __init__(self, folder: Path, stem: str, label: str, tick: Callable[[], None], *, is_verbatim: bool) -> None:
        self._is_verbatim = is_verbatim
        self._folder, self._stem, self._label, self._tick = folder, stem, label, tick
        self._pages: list[FetchedPage] = []
        self._pending: list[pa.Table] = []
        self._bytes = 0
        self._empty: pa.Table | None = None

    def add(self, table: pa.Table) -> None:
        self._tick()
        if not table.num_rows:
            self._empty = table
            return
        if self._pending and not table.schema.equals(self._pending[0].schema, check_metadata=True):
            self._flush()
        self._pending.append(table)
        self._bytes += table.nbytes
        if self._bytes >= _PAGE_BYTES:
            self._flush()

    def finish(self, *, keeps_empty: bool = False) -> list[FetchedPage]:
        """Close the last page, and give them all. With `keeps_empty`, an answer of no rows still makes one."""
        if keeps_empty and not (self._pages or self._pending) and self._empty is not None:
            self._pending.append(self._empty)
        if self._pending:
            self._flush()
        return self._pages

    def _flush(self) -> None:
        table, self._pending, self._bytes = pa.concat_tables(self._pending), [], 0
        path = self._folder / f"{self._stem}-{len(self._pages) + 1:05d}.parquet"
        if self._is_verbatim:
            table = table.replace_schema_metadata({VERBATIM: b""})
        pq.write_table(table, path, compression="lz4", use_dictionary=False, write_statistics=False)
        self._pages.append(FetchedPage(path, self._label, table.num_rows, states_types=self._is_verbatim))
