"""Tables in Arrow's stream format, which is read back with no decoding."""

from typing import IO

import pyarrow as pa


def write(table: pa.Table, sink: pa.NativeFile | IO[bytes]) -> None:
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)


def read(data: bytes | memoryview) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(data)).read_all()
