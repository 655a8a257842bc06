"""Parquet and Arrow files, whose columns come typed."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import pyarrow as pa

from tradex.columnar.arrays import is_text, texts_of, whole
from tradex.errors import DataError
from tradex.readers.formats.documents import cell_text
from tradex.readers.source import Batch, Place, Source
from tradex.readers.streams import Bytes

_BATCH_CELLS = 2_000_000


class ArrowFile(Source):
    typed = True
    own_mark = "."

    def __init__(self, content: Bytes, labels: bool) -> None:
        """With `labels`, text is expected to repeat a few words, and is read as dictionaries."""
        super().__init__(content.name)
        self._content, self._labels = content, labels
        self._format = "Parquet" if content.start.startswith(b"PAR1") else "Arrow"
        with self._opened() as (schema, _):
            self.names = _flat(pa.Table.from_batches([], schema)).column_names
        self.check_width(len(self.names))

    def describe(self) -> str:
        return self._format

    def batches(self) -> Iterator[Batch]:
        for table in self._tables():
            yield Batch([_plain(whole(column)) for column in table.columns], table.num_rows)

    def places(self, rows: Collection[int]) -> dict[int, Place]:
        found, first = {}, 0
        for table in self._tables():
            for row in rows:
                if first <= row < first + table.num_rows:
                    cells = (cell_text(column[row - first].as_py()) or "" for column in table.columns)
                    found[row] = Place(f"row {row + 1}", ",".join(cells))
            first += table.num_rows
        return found

    def _tables(self) -> Iterator[pa.Table]:
        with self._opened() as (_, batches):
            for batch in batches:
                batch.validate(full=True)  # a damaged file must not send later steps outside its buffers
                yield _flat(pa.Table.from_batches([batch]))

    @contextmanager
    def _opened(self) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
        content = self._content
        with pa.BufferReader(content.whole()) if content.gzipped else pa.memory_map(str(content.path)) as file:
            try:
                if self._format == "Parquet":
                    from pyarrow.parquet import ParquetFile

                    parquet = ParquetFile(file)
                    if self._labels:
                        texts = [column.name for column in parquet.schema_arrow if is_text(column.type)]
                        parquet = ParquetFile(file, read_dictionary=texts)
                    size = max(_BATCH_CELLS // max(len(parquet.schema), 1), 1)
                    yield parquet.schema_arrow, parquet.iter_batches(size, use_threads=False)
                elif content.start.startswith(b"ARROW1"):
                    ipc = pa.ipc.open_file(file)
                    yield ipc.schema, (ipc.get_batch(index) for index in range(ipc.num_record_batches))
                else:
                    stream = pa.ipc.open_stream(file)
                    yield stream.schema, iter(stream)
            except (pa.ArrowException, OSError, UnicodeError) as error:
                raise DataError(
                    f"{self.name} is a {self._format} file that is damaged or cut short ({error}). "
                    "It may still be being written; otherwise, export it again."
                ) from error


def _flat(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def _plain(values: pa.Array) -> pa.Array:
    """The values in a type that the reader knows. Dictionaries of text stay, as they are quick to use."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        words = _plain(values.dictionary)
        if pa.types.is_string(words.type):
            return pa.DictionaryArray.from_arrays(values.indices, words, safe=False)
        return words.take(values.indices)
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return values.cast(pa.string())
    if pa.types.is_float16(kind):
        return values.cast(pa.float32())
    if pa.types.is_duration(kind) or pa.types.is_interval(kind):
        return texts_of([cell_text(value) for value in values.to_pylist()])
    if pa.types.is_null(kind) or pa.types.is_primitive(kind) or pa.types.is_string(kind) or pa.types.is_decimal(kind):
        return values
    return texts_of([cell_text(value) for value in values.to_pylist()])
