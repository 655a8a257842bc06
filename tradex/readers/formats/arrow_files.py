"""Parquet and Arrow files, whose columns come typed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from tradex.columnar.arrays import is_text, range_indexes, texts_of, to_arrow, whole
from tradex.errors import DataError
from tradex.readers.formats.base import Batch, DataFile, Format, cell_text

# In the metadata of a file that was read from a database.
VERBATIM = b"tradex.verbatim"
# In that of a file that was made of records, which leave out what is blank.
RECORDS = b"tradex.records"
_BATCH_CELLS = 2_000_000


class ArrowFile(Format):
    typed = True
    own_mark = "."

    def __init__(self, file: DataFile) -> None:
        super().__init__(file)
        content = self._content = file.content
        # The text in a series file repeats a few labels, and is quicker to use as dictionaries.
        self._labels = file.for_series
        self._format = "Parquet" if content.start.startswith(b"PAR1") else "Arrow"
        self.skips_infinity = self._format == "Parquet"
        # Known only of Parquet. A file that was cut from a larger one still has the index of that.
        self._rows: int | None = None
        self._has_old_times = False
        with self._opened() as (schema, _):
            self._ranges = {name: one for name, one in range_indexes(schema).items() if len(one) == self._rows}
            self.names = [*self._ranges, *_flat(pa.Table.from_batches([], schema)).column_names]
            self.stated_types = schema.types if VERBATIM in (schema.metadata or {}) else ()
            self._is_of_records = RECORDS in (schema.metadata or {})
        if self._has_old_times and file.timezone != "UTC" and not file.hints.timezone:
            self.warnings.append(
                f"{self.name} has INT96 times, which state no zone and were read in {file.timezone}. Spark and Hive "
                f"write them in UTC. Set read: {{timezone: UTC}}, or {file.timezone} if they are right."
            )

    @property
    def has_header(self) -> bool:
        return not self._is_of_records

    @staticmethod
    def recognises(file: DataFile) -> bool:
        return file.content.start.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"))

    def describe(self) -> str:
        return self._format

    def batches(self) -> Iterator[Batch]:
        with self._opened() as (_, batches):
            seen = 0
            for batch in batches:
                batch.validate(full=True)  # a damaged file must not send later steps outside its buffers
                table = _flat(pa.Table.from_batches([batch]))
                span = (seen, seen := seen + table.num_rows)
                indexes = [to_arrow(index.start + index.step * np.arange(*span)) for index in self._ranges.values()]
                columns = [
                    self._column(field, whole(cells)) for field, cells in zip(table.schema, table.columns, strict=True)
                ]
                yield Batch([*indexes, *columns], table.num_rows)

    def _column(self, field: pa.Field, values: pa.Array) -> pa.Array:
        """pandas saves a period as its number since 1970, which would pass for a spreadsheet's serial day."""
        if isinstance(field.type, pa.ExtensionType) and field.type.extension_name == "pandas.period":
            described, values = field.type.__arrow_ext_serialize__(), values.storage
        elif (field.metadata or {}).get(b"ARROW:extension:name") == b"pandas.period":
            described = field.metadata[b"ARROW:extension:metadata"]
        else:
            return _plain(values)
        import pandas as pd

        try:
            periods = pd.PeriodIndex.from_ordinals(values.fill_null(0).to_numpy(), freq=json.loads(described)["freq"])
        except (ValueError, KeyError) as error:
            raise DataError(
                f'{self.name}, column "{field.name}": its periods cannot be read ({error}). Save them as dates.'
            ) from error
        return pa.array(periods.to_timestamp().as_unit("us"), mask=values.is_null().to_numpy(zero_copy_only=False))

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
                    self._has_old_times = any(column.physical_type == "INT96" for column in parquet.schema)
                    self._rows = parquet.metadata.num_rows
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
