"""The files of a metric. New values change only the last and smallest, so a version shares the others with the next."""

import os

import pyarrow as pa

from tradex.columnar import parquet
from tradex.gold.rows import Destination
from tradex.publish.results import OutputFile, numbered
from tradex.store.base import Store
from tradex.store.records import hash_bytes

# A file has as many times one of these as fit.
_SIZES = (1024, 32, 1)


def write_values(store: Store, table: pa.Table, destination: Destination) -> list[OutputFile]:
    # S3 has no links, and a reader may take a metric's `data_prefix` for all of it.
    if store.bucket or destination.is_whole or not table.num_rows:
        return [_write(table, destination)]
    before = destination.current.files if destination.current else ()
    # The same values must not make a new version of a metric that lies in one file.
    if len(before) == 1 and before[0].rows == table.num_rows:
        whole = _write(table, destination)
        if whole.hash == before[0].hash:
            return [whole]
    files = []
    for size in _SIZES:
        if rows := table.num_rows // size * size:
            files.append(_write(table[:rows], destination))
            table = table[rows:]
    return list(numbered("", files))


def _write(table: pa.Table, destination: Destination) -> OutputFile:
    key, data = os.urandom(8).hex(), memoryview(parquet.encode(table))
    (destination.folder / key).write_bytes(data)
    return OutputFile(key=key, rows=table.num_rows, hash=hash_bytes(data))
