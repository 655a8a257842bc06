"""Arrow tables as pandas frames, and programs' frames as Arrow tables."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tradex.clock import DAY, to_micros
from tradex.columnar.arrays import range_indexes, stored, to_arrow, validity, whole
from tradex.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

_TIMES = frozenset({"datetime64", "datetime", "date", "period"})
_ROW_NUMBERS = frozenset({"integer", "integer-na", "empty"})
# As a number, a day has at least the eight digits of 20240131.
_LEAST_SPELT_DAY = 10**7
_DATES, _LOCAL_TIMES = "dates", "times with no zone"


def to_frame(table: pa.Table) -> "pd.DataFrame":
    """A frame whose integers stay integers beside a blank, where pandas would make floats and change long ids."""
    import pandas as pd

    frame = pa.Table.from_arrays([within_calendar(column) for column in table.columns], schema=table.schema).to_pandas()
    for place, column in enumerate(table.columns):
        if pa.types.is_integer(column.type) and column.null_count:
            frame.isetitem(place, pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy()))
    return frame


def within_calendar(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Dates and times past year 1 or 9999, which Python cannot hold, as the nearest that it can."""
    is_date = pa.types.is_date32(column.type)
    if not (is_date or (pa.types.is_timestamp(column.type) and column.type.unit == "us")):
        return column
    if column.null_count == len(column):
        return column
    zone = pa.lib.string_to_tzinfo(getattr(column.type, "tz", None) or "UTC")
    first, last = (
        pick(to_micros(end.replace(tzinfo=own)) for own in (zone, UTC)) // (DAY if is_date else 1)
        for pick, end in ((max, datetime.min), (min, datetime.max))
    )
    times = whole(column)
    return pa.chunked_array([to_arrow(stored(times).clip(first, last), validity(times), column.type)])


def to_table(frame: Any) -> pa.Table | None:
    """A pandas frame, or anything that speaks Arrow, as a table. None for what is neither."""
    if isinstance(frame, pa.Table):
        return _with_range_index(frame)
    try:
        if type(frame).__module__.partition(".")[0] == "pandas":
            return _from_pandas(frame)
        if hasattr(frame, "__arrow_c_stream__") or isinstance(frame, pa.RecordBatch):
            return _with_range_index(pa.table(frame))
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise DataError(f"The frame cannot be stored: {error}. Give each column one name and one type.") from None
    return None


def _with_range_index(table: pa.Table) -> pa.Table:
    """A table that was cut from a larger one still has the index of that, which is left out."""
    for name, index in range_indexes(table.schema).items():
        if len(index) == table.num_rows:
            table = table.add_column(0, name, to_arrow(np.arange(index.start, index.stop, index.step)))
    return table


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
        frame = frame.rename_axis(index=_hidden_labels(frame))
        is_repeated = set(frame.index.names) <= set(frame.columns)
        levels = 0 if is_repeated else frame.index.nlevels
        frame = frame.reset_index(drop=is_repeated)
        for place in range(levels):
            frame.isetitem(place, _of_one_type(frame.iloc[:, place]))
    frame = frame.rename(columns=str)
    for place, (name, column) in enumerate(frame.items()):
        if (storable := _storable(name, column)) is not column:
            frame.isetitem(place, storable)
    return pa.Table.from_pandas(frame, preserve_index=False)


def _hidden_labels(frame: Any) -> dict[Any, str]:
    """New names for the levels of an index that are called as a column is, as after `groupby("g").g.count()`."""
    levels = {name: frame.index.get_level_values(name) for name in frame.index.names if name in frame.columns}
    return {name: f"{name}_index" for name, level in levels.items() if not _repeats(level, frame.set_index(name).index)}


def _repeats(index: Any, column: Any) -> bool:
    """Whether an index has a column's values, or times that were made from it."""
    if index.inferred_type not in _TIMES:
        return bool(index.equals(column) or index.astype(str).equals(column.astype(str)))
    if column.inferred_type in ("integer", "floating"):
        numbers, years = column.to_numpy(float, na_value=_LEAST_SPELT_DAY), _instants(index).year
        return bool(((numbers >= _LEAST_SPELT_DAY) | (numbers // 100 == years) | (numbers // 1 == years)).all())
    if column.inferred_type not in _TIMES:
        return True
    # Another zone, or the start of the day, is within a day.
    times, day = _instants(column), timedelta(days=1)
    return not ((times < _instants(index) - day) | (times > _instants(index, "end") + day)).any()


def _instants(index: Any, end: str = "start") -> Any:
    import pandas as pd

    times = pd.to_datetime(index.to_timestamp(how=end) if isinstance(index, pd.PeriodIndex) else index, utc=True)
    # In nanoseconds there is no room for a day after `Timestamp.max`.
    return times.as_unit("us")


def _of_one_type(labels: Any) -> Any:
    """Labels that Arrow cannot hold, as a pivot table's "All" among years, become text."""
    try:
        if labels.dtype == "object":
            pa.array(labels)
    except (pa.ArrowException, TypeError):
        return labels.astype("string")
    return labels


def _storable(name: str, column: Any) -> Any:
    """A column in a type that Arrow takes without loss."""
    import pandas as pd

    kind = column.dtype.categories.dtype if isinstance(column.dtype, pd.CategoricalDtype) else column.dtype
    if isinstance(kind, pd.PeriodDtype):
        return column.astype(kind).dt.to_timestamp()
    if isinstance(kind, pd.IntervalDtype):
        return column.astype(object).astype("string")
    held = pd.api.types.infer_dtype(column) if kind == "object" else None
    if held == "integer":
        try:
            pa.array(column, from_pandas=True)
        except OverflowError:
            return column.map(lambda number: Decimal(int(number)), na_action="ignore")
    # Arrow goes by the first value, and would drop the others' time of day or zone, or date a 0 in 1970.
    if held in ("date", "datetime", "mixed", "mixed-integer"):
        forms = sorted(column.dropna().map(_form_of_time).unique())
        if forms == [_DATES, _LOCAL_TIMES]:
            return pd.to_datetime(column)
        if len(forms) > 1:
            raise ValueError(f'its column "{name}" mixes {" and ".join(forms)}')
    return column


def _form_of_time(value: object) -> str:
    if isinstance(value, datetime):
        return "times with a zone" if value.tzinfo else _LOCAL_TIMES
    return _DATES if isinstance(value, date) else "other values"


def _index_names(index: Any) -> list[Any]:
    """Name the levels of an index that hold times or labels. One that only numbers the rows is no data."""
    kinds = [level.inferred_type for level in getattr(index, "levels", [index])]
    label = "series" if len(kinds) == 2 and _TIMES.intersection(kinds) else "index"
    names = list(index.names)
    for place, kind in enumerate(kinds):
        name = "obs_time" if kind in _TIMES else None if kind in _ROW_NUMBERS else label
        if (
            names[place] is None
            and name not in names
            and (kind in _TIMES or index.get_level_values(place).notna().any())
        ):
            names[place] = name
    return names
