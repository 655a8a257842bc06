"""Parquet and Arrow files, whose columns come typed."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from tradex.columnar.arrays import is_text, texts_of, whole
from tradex.errors import DataError
from tradex.readers.formats.base import Batch, DataFile, Format, cell_text

# In the metadata of a file that was read from a database.
VERBATIM = b"tradex.verbatim"
_BATCH_CELLS = 2_000_000


class ArrowFile(Format):
    typed = True
    has_header = True
    own_mark = "."

    def __init__(self, file: DataFile) -> None:
        super().__init__(file)
        content = self._content = file.content
        # The text in a series file repeats a few labels, and is quicker to use as dictionaries.
        self._labels = file.for_series
        self._format = "Parquet" if content.start.startswith(b"PAR1") else "Arrow"
        self.skips_infinity = self._format == "Parquet"
        with self._opened() as (schema, _):
            self.names = _flat(pa.Table.from_batches([], schema)).column_names
            self.stated_types = schema.types if VERBATIM in (schema.metadata or {}) else ()

    @staticmethod
    def recognises(file: DataFile) -> bool:
        return file.content.start.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"))

    def describe(self) -> str:
        return self._format

    def batches(self) -> Iterator[Batch]:
        with self._opened() as (_, batches):
            for batch in batches:
                batch.validate(full=True)  # a damaged file must not send later steps outside its buffers
                table = _flat(pa.Table.from_batches([batch]))
                yield Batch([_plain(whole(column)) for column in table.columns], table.num_rows)

    @contextmanager
    def _opened(self) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
        content = self._content
        with pa.BufferReader(content.whole()) if content.packing else pa.memory_map(str(content.path)) as file:
            try:
                if self._format == "Parquet":
                    from pyarrow.parquet import ParquetFile

                    # In nanoseconds, an old-style time after the year 2262 would wrap round.
                    parquet = ParquetFile(file, coerce_int96_timestamp_unit="us")
                    if self._labels:
                        texts = [column.name for column in parquet.schema_arrow if is_text(column.type)]
                        parquet = ParquetFile(file, read_dictionary=texts, coerce_int96_timestamp_unit="us")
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
    is_plain = pa.types.is_null(kind) or pa.types.is_primitive(kind) or is_text(kind) or pa.types.is_decimal(kind)
    if is_plain and not (pa.types.is_duration(kind) or pa.types.is_interval(kind)):
        return values
    return texts_of([cell_text(value) for value in values.to_pylist()])
