"""A program's table as an Arrow file, so that it goes through Bronze like any source."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from tradex.errors import ConfigError, DataError

_SMALL_BATCH_ROWS = 10_000
_TIMES = frozenset({"datetime64", "datetime", "date", "period"})


def frame_writer(frame: Any) -> Callable[[Path], None]:
    """A function that writes the frame to a path. A frame that cannot be stored is refused at once."""
    table = _to_table(frame).replace_schema_metadata().unify_dictionaries()
    # Each batch has its price when it is read, and a filter can leave hundreds of them nearly empty.
    if table.num_columns and table.column(0).num_chunks > 1 + table.num_rows // _SMALL_BATCH_ROWS:
        table = table.combine_chunks()

    def write(path: Path) -> None:
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table)

    return write


def _to_table(frame: Any) -> pa.Table:
    if isinstance(frame, pa.Table):
        return frame
    try:
        if type(frame).__module__.partition(".")[0] == "pandas":
            return _from_pandas(frame)
        if hasattr(frame, "__arrow_c_stream__") or isinstance(frame, pa.RecordBatch):
            return pa.table(frame)
    except (pa.ArrowException, ValueError) as error:
        raise DataError(f"The frame cannot be stored: {error}. Give each column one name and one type.") from None
    raise ConfigError(f"write takes a pandas DataFrame or an Arrow table, not {type(frame).__name__}.")


def _from_pandas(frame: Any) -> pa.Table:
    import pandas as pd

    if isinstance(frame, pd.Series):
        frame = frame.to_frame(frame.name or "value")
    if isinstance(frame.columns, pd.MultiIndex):
        frame = frame.set_axis(
            [".".join(str(level) for level in name if level != "") for name in frame.columns], axis=1
        )
    frame = frame.rename_axis(_index_names(frame.index))
    if any(frame.index.names):
        frame = frame.reset_index(drop=set(frame.index.names) <= set(frame.columns))
    periods = {
        name: frame[name].dt.to_timestamp() for name, kind in frame.dtypes.items() if isinstance(kind, pd.PeriodDtype)
    }
    return pa.Table.from_pandas(frame.assign(**periods).rename(columns=str), preserve_index=False)


def _index_names(index: Any) -> list[Any]:
    """Name the levels of an index that hold times or text. One that only numbers the rows is no data."""
    kinds = [level.inferred_type for level in getattr(index, "levels", [index])]
    label = "series" if len(kinds) == 2 and _TIMES.intersection(kinds) else "index"
    names = list(index.names)
    for place, kind in enumerate(kinds):
        name = "obs_time" if kind in _TIMES else label if kind in ("string", "categorical") else None
        if names[place] is None and name not in names and (len(index) or kind in _TIMES):
            names[place] = name
    return names
