"""A program's table as an Arrow file, so that it goes through Bronze like any source."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from tradex.columnar.frames import to_table
from tradex.errors import ConfigError
from tradex.store import disk

_SMALL_BATCH_ROWS = 10_000


def frame_writer(frame: Any) -> Callable[[Path], None]:
    """A function that writes the frame to a path. A frame that cannot be stored is refused at once."""
    if (table := to_table(frame)) is None:
        raise ConfigError(f"write takes a pandas DataFrame or an Arrow table, not {type(frame).__name__}.")
    table = table.replace_schema_metadata().unify_dictionaries()
    # Each batch has its price when it is read, and a filter can leave hundreds of them nearly empty.
    if table.num_columns and table.column(0).num_chunks > 1 + table.num_rows // _SMALL_BATCH_ROWS:
        table = table.combine_chunks()

    def write(path: Path) -> None:
        with disk.create(path) as file, pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table)

    return write
