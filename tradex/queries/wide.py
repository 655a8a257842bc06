"""Series side by side."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tradex.clock import DAY
from tradex.columnar.arrays import distinct, stored, to_arrow, whole
from tradex.columnar.times import integers
from tradex.columnar.zones import to_wall
from tradex.errors import ConfigError
from tradex.limits import COLUMNS
from tradex.silver.series.observations import TIME, VALUE
from tradex.writers.rows import Rows


def widened(rows: Rows, asked: Sequence[str], *, as_dates: bool = False) -> Rows:
    """A row for each time and a column for each series, in the order asked for. With `as_dates`, days are dates."""
    if not rows.is_series or len(rows.schema) > 3:
        raise ConfigError(f"Only the current or as-of values of series can be wide. Ask for {asked[0]} without it.")
    table = rows.table()
    coded = whole(table["series"].cast(pa.string()).dictionary_encode().unify_dictionaries().combine_chunks())
    codes = coded.dictionary.to_pylist() if table.num_rows else []
    if len(codes) > COLUMNS:
        raise ConfigError(f"{len(codes):,} series are more than the limit of {COLUMNS:,} columns. Ask for fewer.")
    times = distinct(integers(table[TIME]))
    grid = np.full((len(codes), len(times)), np.nan)
    if codes:
        grid[stored(coded.indices), times.searchsorted(integers(table[TIME]))] = stored(whole(table[VALUE]))
    if np.isfinite(grid).sum() < table.num_rows:
        raise ConfigError("Two of these series have one code, and so would share a column. Ask for them apart.")
    wanted = [name if name in codes else name.partition(":")[2] for name in asked]
    values = dict(zip(codes, grid, strict=True))
    order = list(dict.fromkeys([*(code for code in wanted if code in values), *codes]))
    columns = [_times(times, table[TIME].type, as_dates), *(to_arrow(values[c], ~np.isnan(values[c])) for c in order)]
    result = pa.table(columns, names=[TIME, *order])
    return Rows(result.schema, [result], notes=rows.notes)


def _times(times: np.ndarray, kind: pa.TimestampType, as_dates: bool) -> pa.Array:
    days = to_wall(times, kind.tz) // DAY
    if as_dates and (days != to_wall(times - 1, kind.tz) // DAY).all():
        return to_arrow(days, kind=pa.date32())
    return to_arrow(times, kind=kind)
