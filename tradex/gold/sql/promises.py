"""Testing the promise of `incremental`: rows computed from their neighbours alone must equal those of a whole run."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from tradex.clock import HOUR, day_start
from tradex.columnar.arrays import no_rows, type_name
from tradex.columnar.times import event_times
from tradex.errors import DataError, FormulaError
from tradex.gold.inputs import Inputs, StoredResult
from tradex.gold.problems import require_columns
from tradex.gold.rows import Destination
from tradex.gold.sql import engine
from tradex.gold.sql.comparison import Mismatch, compare
from tradex.gold.sql.pieces import Pieces
from tradex.gold.sql.slices import around
from tradex.publish.results import OutputFile
from tradex.silver.quarantine import spell
from tradex.silver.views import View

# Months alone would pass any promise while all the rows lie in one, so some days are tried on their own too.
_DAYS_TRIED = 6
# Days begin on a quarter of an hour in every zone.
_QUARTER_HOUR = HOUR // 4


def require_time(schema: pa.Schema, column: str) -> None:
    require_columns(no_rows(schema), [column], "The query has")
    if not (pa.types.is_timestamp(kind := schema.field(column).type) or pa.types.is_date(kind)):
        raise FormulaError(f'"{column}" is {type_name(kind)}. Name a date or a timestamp.')


def rows_in(inputs: Inputs, names: Collection[str]) -> int:
    sources = [inputs.sources[name] for name in names]
    rows = sum(source.snapshot.rows for source in sources if isinstance(source, View))
    return rows + sum(source.result.row_count for source in sources if isinstance(source, StoredResult))


def find_breach(
    pieces: Pieces, schema: pa.Schema, whole: OutputFile, in_parts: Sequence[OutputFile], destination: Destination
) -> str | None:
    """A row that shows the promise to be false, in words. All files lie in the destination's folder or the store."""
    reach, timezone, store = pieces.recipe.reach, pieces.timezone, pieces.cache.store
    assert reach
    column, times = schema.names[reach.place], np.empty(0, np.int64)
    for table in destination.read(store, whole):
        if table[column].null_count:
            return f"the row ({spell(table.filter(pc.is_null(table[column])))}) has no {column}"
        times = np.union1d(times, event_times(table, [column], timezone) // _QUARTER_HOUR * _QUARTER_HOUR)

    def paths(files: Sequence[OutputFile]) -> list[Path]:
        return [destination.path(store, file.key) for file in files if file.key]

    def differences() -> Iterator[Mismatch | None]:
        yield compare(paths([whole]), paths(in_parts), schema, timezone)
        alone = Pieces(pieces.inputs, pieces.cuts, pieces.query, replace(pieces.recipe, merge=None), pieces.definition)
        for time in np.unique(times[np.linspace(0, len(times) - 1, _DAYS_TRIED).astype(int)]) if len(times) else ():
            first, following = (day_start(int(time), timezone, later) for later in (0, 1))
            # A day that fails on its own proves nothing: such a slice is computed whole.
            with suppress(DataError):
                day = alone.compute([around("", first, following - 1, reach)], destination)
                where = engine.is_between(engine.quoted(column), first, following - 1)
                yield compare(paths([whole]), paths(day), schema, timezone, where)

    found = next(filter(None, differences()), None)
    return found.told("a run over all rows", "a run over the rows within reach") if found else None
