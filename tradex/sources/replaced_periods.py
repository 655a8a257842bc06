"""Under `replace_by`, whether an answer has all of its first and last period. A part would replace the whole."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from msgspec import Struct

from tradex.clock import DAY, SECOND, to_micros
from tradex.columnar.times import Integers, event_times
from tradex.expressions.rows.parser import parse_row
from tradex.expressions.syntax import spell_name
from tradex.periods import PERIOD_FUNCTIONS, Period, period_end, period_start
from tradex.readers.headers import fold
from tradex.sources.cursors import TimeCursor
from tradex.sources.fetches import Fetch


class ReplacedPeriods(Struct, frozen=True):
    """The shortest period of the cursor's field under `replace_by`. `column` is the dataset's name for that field."""

    fetch: Fetch
    column: str
    period: Period

    def passed_over(self, times: Integers) -> tuple[Integers, Integers]:
        """The stored times that an answer with these would take away: before its first, and after its last."""
        if not len(times):
            return times, times
        first, last = int(times.min()), int(times.max())
        before = [stored[stored < first] for stored in self._stored_beside(first)]
        # A time that is a number is read to the second.
        after = [stored[stored >= last + SECOND] for stored in self._stored_beside(last)]
        return np.concatenate([times[:0], *before]), np.concatenate([times[:0], *after])

    def _stored_beside(self, moment: int) -> Iterator[Integers]:
        """The stored times in the period of this one."""
        fetch = self.fetch
        first, last = self._bounds(moment - DAY, fetch.timezone)[0], self._bounds(moment + DAY, fetch.timezone)[1]
        for part in fetch.stored_times(self.column, (first, last)):
            if (is_date := pa.types.is_date(kind := part.schema.field(0).type)) or pa.types.is_timestamp(kind):
                # The cursor reads a date on the source's clock.
                zone = fetch.source_zone.key if is_date else fetch.timezone
                times, (start, end) = event_times(part.drop_null(), [self.column], zone), self._bounds(moment, zone)
                yield times[(times >= start) & (times <= end)]

    def _bounds(self, moment: int, zone: str) -> tuple[int, int]:
        return period_start(moment, self.period, zone), period_end(moment, self.period, zone)


def replaced_periods(fetch: Fetch, field: str | None) -> ReplacedPeriods | None:
    dataset = fetch.dataset
    if not (fetch.has_rows and dataset.replace_by and field):
        return None
    column = next((new for old, new in dataset.rename.items() if fold(old) == fold(field)), field)
    groups = {parse_row(dataset.derive.get(text, text)).canonical.casefold() for text in dataset.replace_by}
    for name, period in PERIOD_FUNCTIONS.items():
        if parse_row(f"{name}({spell_name(column)})").canonical.casefold() in groups:
            stored = next((own for own in dataset.event_time if fold(own) == fold(column)), column)
            return ReplacedPeriods(fetch, stored, period)
    return None


def times_in(marks: Iterable[object], clock: TimeCursor) -> Integers:
    return np.array([to_micros(moment) for text in set(map(str, marks)) if (moment := clock.read(text))], np.int64)
