"""Which rows of its inputs a report may use, and how far its own rows then reach."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date
from typing import get_args

import numpy as np
import pyarrow as pa

from tradex.clock import DAY, day_start
from tradex.columnar.arrays import Mask, is_text, keep, plain, stored, texts_of, type_name, validity
from tradex.columnar.times import Integers, event_times, integers
from tradex.columnar.zones import from_wall, to_wall
from tradex.errors import DataError, FormulaError
from tradex.expressions import calendars
from tradex.gold.inputs import Computed, Inputs
from tradex.periods import MONTHS_IN, Period, Totals, period_end, period_start, period_to_complete
from tradex.publish.coverage import Coverage, TimeColumn
from tradex.silver.series.observations import TIME
from tradex.silver.views import View, newest_observation
from tradex.silver.watermarks import frontier
from tradex.store.records import Record

_LABEL = re.compile(r"([0-9]{4})(?:-([QHW]?)([0-9]{1,2})(?:-([0-9]{2}))?)?")
# One row to a period is at least this many days from the next, even if a day off has moved it.
_FEWEST_DAYS: dict[Period, int] = {"week": 5, **{period: 30 * months - 6 for period, months in MONTHS_IN.items()}}
_LETTERS: dict[str, Period] = {"": "month", "Q": "quarter", "H": "half"}


class Cut(Record, frozen=True):
    """The rows of one input up to the instant `last`. Of a report's periods, only those that end by then stay."""

    last: int
    time: TimeColumn
    timezone: str

    def apply(self, table: pa.Table) -> pa.Table:
        """A row with a blank time stays."""
        stays = np.ones(table.num_rows, np.bool_)
        if (timed := have_time(table, self.time)).any():
            stays[timed] = self._stays(keep(table.select(self.time.columns), timed))
        return keep(table, stays)

    def _stays(self, table: pa.Table) -> Mask:
        if is_text(plain(table.column(0)).type):
            starts, periods, places = _read_labels(table, self.timezone)
            return (starts < np.array([self.first_open(period) for period in periods]))[places]
        times = start_times(table, self.timezone)
        if self.time.grain == "instant":
            return times + self.time.shift <= self.last
        return times < self.first_open(self.time.grain)

    @property
    def splits_a_period(self) -> bool:
        if self.time.grain == "instant":
            return False
        return _moved(self.first_open(self.time.grain), self.time.shift, self.timezone) <= self.last

    def first_open(self, period: Period) -> int:
        """The start of the first period that does not end by the cutoff."""
        following = day_start(self.last, self.timezone, 1) if self.time.dated else self.last + 1
        return period_start(_moved(following, -self.time.shift, self.timezone), period, self.timezone)


def _moved(instant: int, by: int, timezone: str) -> int:
    """A shift is made on the wall clock."""
    if not by:
        return instant
    return int(from_wall(to_wall(np.array([instant]), timezone) + by, timezone)[0])


def have_time(table: pa.Table, time: TimeColumn) -> Mask:
    timed = np.ones(table.num_rows, np.bool_)
    for name in time.columns:
        if (valid := validity(plain(table[name]))) is not None:
            timed &= valid
    return timed


def start_times(table: pa.Table, timezone: str) -> Integers:
    """Where each row's period begins. The table has only the time's columns, and no blank."""
    first, *second = (plain(column) for column in table.columns)
    if is_text(first.type):
        starts, _, places = _read_labels(table, timezone)
        return starts[places]
    if pa.types.is_integer(first.type):
        months = (integers(first) - 1970) * 12 + (integers(second[0]) - 1 if second else 0)
        return from_wall(calendars.first_days(months) * DAY, timezone)
    if second and pa.types.is_integer(second[0].type):
        return from_wall(integers(first) * DAY + integers(second[0]) * (DAY // 24), timezone)
    return event_times(table, table.column_names, timezone)


def _read_labels(table: pa.Table, timezone: str) -> tuple[Integers, list[Period], Integers]:
    """The start and the period of each distinct label in the first column, and which of them each row has."""
    coded = plain(table.column(0)).dictionary_encode()
    labels = [_read_label(text, table.column_names[0]) for text in coded.dictionary.to_pylist()]
    starts = texts_of([start.isoformat() for start, _ in labels]).cast(pa.date32())
    return event_times(pa.table({"": starts}), [""], timezone), [period for _, period in labels], stored(coded.indices)


def _read_label(text: str, column: str) -> tuple[date, Period]:
    """The first day and the length of a period such as 2025, 2025-03, 2025-Q1, 2025-W09 or 2025-03-01."""
    try:
        if not (match := _LABEL.fullmatch(text)):
            raise ValueError
        year, letter, number, day = int(match[1]), match[2], int(match[3] or 1), match[4]
        if day:
            return date.fromisoformat(text), "day"
        if letter == "W":
            return date.fromisocalendar(year, number, 1), "week"
        period = "year" if letter is None else _LETTERS[letter]
        return date(year, (number - 1) * MONTHS_IN[period] + 1, 1), period
    except ValueError:
        raise DataError(
            f'The time column "{column}" holds "{text}", which is no date or period. Name another with time.'
        ) from None


def named_time(column: pa.Field, period: Period | None, *, dated: bool) -> TimeColumn:
    """The column that `time:` names. Without a `period`, its type says what a value stands for."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_timestamp(kind):
        return TimeColumn((column.name,), period or "instant", dated=dated)
    if pa.types.is_date(kind) or is_text(kind) or pa.types.is_integer(kind):
        return TimeColumn((column.name,), "year" if pa.types.is_integer(kind) else period or "day", dated=dated)
    raise FormulaError(f'"{column.name}" is {type_name(kind)}. Name a timestamp, a date, a year or a period.')


def labelled_period(tables: Iterable[pa.Table], column: str) -> Period | None:
    """The period that the first label in a column of text stands for, as 2025-03 does for a month."""
    for table in tables:
        if len(labels := table[column].drop_null()):
            with suppress(DataError):
                return _read_label(labels[0].as_py(), column)[1]
            break
    return None


def cutoff_of(inputs: Inputs, own_time: Callable[[], TimeColumn | None]) -> int | None:
    """The lowest watermark, or the last instant before a period that the result would have from only some inputs."""
    if (cutoff := inputs.lowest_watermark(inputs.sources)) is None:
        return None
    timezone, coverages = inputs.definition.timezone, {name: inputs.coverage(name) for name in inputs.sources}
    timed = [
        (own, time) for name, own in coverages.items() if (time := inputs.time_column(name)) and own.lowest is not None
    ]
    is_set_by_a_date = any(time.dated and own.lowest == cutoff for own, time in timed)
    if is_set_by_a_date and any(_goes_on_by_the_hour(inputs, name, cutoff) for name in inputs.sources):
        # A date stands for its midnight, so one input would have all of that day and the other none.
        cutoff = day_start(cutoff + 1, timezone) - 1
    periods = get_args(Period)
    for place, period in enumerate(periods):
        alike = [(own, time) for own, time in timed if time.grain == period]
        # A finer result only looks such periods up, as a day does last year's total.
        if any(passes(own, cutoff) for own, _ in alike) and (shown := own_time()) and shown.grain in periods[place:]:
            # Days that begin at different hours are matched by their dates, so the latest to end decides.
            start, early = min((Cut(cutoff, time, timezone).first_open(period), -time.shift) for _, time in alike)
            cutoff = min(cutoff, _moved(start, -early, timezone) - 1)
    return cutoff


def _goes_on_by_the_hour(inputs: Inputs, name: str, cutoff: int) -> bool:
    """Whether an input has rows after the cutoff, with times of day. Series have a midnight in place of a date."""
    source, own = inputs.sources[name], inputs.coverage(name)
    if own.time is None or own.time.dated or own.newest is None or not passes(own, cutoff):
        return False
    is_series = source.is_series if isinstance(source, View) else name in inputs.definition.metrics
    return not (is_series and own.newest == day_start(own.newest, inputs.definition.timezone))


def cuts_of(inputs: Inputs, cutoff: int | None) -> dict[str, Cut]:
    """The cut of each input that is not read whole."""
    timezone = inputs.definition.timezone
    times = {name: time for name in inputs.sources if (time := inputs.time_column(name))}
    is_lowered = cutoff != inputs.lowest_watermark(inputs.sources)
    ends_a_shifted_day = is_lowered and any(time.shift and time.grain != "instant" for time in times.values())
    cuts, level = {}, {}
    for name, time in times.items():
        # A day that ends at 07:00 takes in no row that has only the next day's date.
        is_by_date = time.dated and ends_a_shifted_day
        last = day_start(cutoff + 1, timezone) - 1 if cutoff is not None and is_by_date else cutoff
        is_observed = name in inputs.definition.metrics and time.grain == "instant"
        if isinstance(inputs.sources[name], View):
            cuts[name] = Cut(inputs.cutoff(name) if last is None else min(inputs.cutoff(name), last), time, timezone)
        elif last is not None and (is_observed or passes(inputs.coverage(name), last)):
            cuts[name] = Cut(last, time, timezone)
        elif last is not None and time.grain != "instant":
            level[name] = Cut(last, time, timezone)
    # A report that ends at the cutoff has the right part of its last period. Beside one that has lost that period,
    # it must lose it too.
    return cuts | level if any(cut.splits_a_period for cut in cuts.values()) else cuts


def uneven_ends(inputs: Inputs, cutoff: int | None) -> Iterator[str]:
    """A warning for each input that loses an open period of which another keeps a part."""
    times = {name: time for name in inputs.sources if (time := inputs.time_column(name))}
    for name, cut in cuts_of(inputs, cutoff).items() if len(times) > 1 else ():
        kept = [other for other, time in times.items() if time.grain != cut.time.grain]
        if kept and cut.splits_a_period and passes(inputs.coverage(name), cut.last):
            yield (
                f"{name} is read without the {cut.time.grain} in which the cutoff lies, and {', '.join(kept)} may "
                f"have a part of that. To have the same span of each, read the dataset under {name} in its place."
            )


def longer_sums(inputs: Inputs, cutoff: int | None, shown: TimeColumn | None) -> Iterator[str]:
    """A warning for each metric whose last sum goes on well past the cutoff. It is not cut, as it may be a target."""
    timezone, periods = inputs.definition.timezone, get_args(Period)
    for name in filter(inputs.definition.metrics.__contains__, inputs.sources):
        period, last = (own := inputs.coverage(name)).summed, own.newest
        if cutoff is None or period is None or last is None or last < period_start(cutoff, period, timezone):
            continue
        # A finer result only looks the sum up.
        if shown and shown.grain not in periods[periods.index(period) :]:
            continue
        days_left = (period_end(cutoff, period, timezone) - cutoff) / DAY
        # A last row may stand for a week, or for the step between rows.
        setters = (other for other in inputs.sources if inputs.watermark(other) == cutoff)
        if short := [other for other in setters if days_left > max(7, 31 * inputs.months_apart(other)) + 1]:
            yield (
                f"{name} adds up all of the {period} in which the cutoff lies, and {short[0]} has only a part of "
                f"that. To have the same span of each, add up the series under {name} here, from its dataset."
            )


class CutResult(Computed):
    """A report or metric without the rows that a cut removes."""

    def __init__(self, whole: Computed, cut: Cut) -> None:
        self.whole, self.cut, self.schema, self.cutoff = whole, cut, whole.schema, cut.last

    def tables(self) -> Iterator[pa.Table]:
        return map(self.cut.apply, self.whole.tables())

    def series(self) -> pa.Table:
        return self.cut.replace(time=self.cut.time.replace(columns=(TIME,))).apply(self.whole.series())


def cut_results(inputs: Inputs, cuts: Mapping[str, Cut]) -> dict[str, View | Computed]:
    """The inputs, with each report and metric cut. Datasets are left to the caller, which can skip whole files."""
    return {
        name: CutResult(source, cuts[name]) if name in cuts and isinstance(source, Computed) else source
        for name, source in inputs.sources.items()
    }


def passes(coverage: Coverage, cutoff: int) -> bool:
    """Whether it has rows after the cutoff, other than those of the reports that it is known to mix."""
    is_level = bool(coverage.mixes) and coverage.lowest == cutoff
    return not is_level and coverage.newest is not None and coverage.newest > cutoff


def combined(inputs: Inputs, cutoff: int | None) -> Coverage:
    """The coverage of a report that reads these inputs, each as `cuts_of` says."""
    lowest = inputs.lowest_watermark(inputs.sources)
    timed = {name: own for name in inputs.sources if (own := inputs.coverage(name)).lowest is not None}
    if cutoff is None:
        return Coverage()
    ahead = [name for name, own in timed.items() if passes(own, cutoff)]
    uncut = [name for name in ahead if timed[name].time is None]
    setters = [own for own in timed.values() if own.lowest == lowest]
    setter = min(setters, key=lambda own: (own.is_sparse, not own.is_held))
    reached = [
        own.newest if name in uncut else min(own.newest, cutoff)
        for name, own in timed.items()
        if own.newest is not None
    ]
    newest = max(reached, default=None)
    steps = [_days_apart(inputs, name, newest) for name in timed] if newest is not None else []
    return Coverage(
        lowest=cutoff,
        limit=setter.limit,
        is_held=setter.is_held or len(ahead) > len(uncut),
        newest=newest,
        is_sparse=setter.is_sparse,
        mixes=tuple(dict.fromkeys([*uncut, *(name for own in timed.values() for name in own.mixes)])),
        months_apart=min(map(inputs.months_apart, timed), default=0),
        days_apart=min((step for step in steps if step is not None), default=None),
        lacks_whole=setter.lacks_whole,
    )


def _days_apart(inputs: Inputs, name: str, newest: int) -> int | None:
    """The step of an input's rows round a report's newest event, if that is the very start of a week or month."""
    if newest not in (period_start(newest, period, inputs.definition.timezone) for period in ("week", "month")):
        return None
    if isinstance(view := inputs.sources[name], View):
        before = newest_observation(view, newest - 1) if view.is_series else frontier(view.parts, newest - 1).newest
        return None if before is None else round((newest - before) / DAY)
    own = inputs.coverage(name)
    return (own.newest - newest) // DAY if own.newest is not None and own.newest > newest else own.days_apart


def lacking_whole(inputs: Inputs, cutoff: int | None, time: TimeColumn | None) -> Period | None:
    """The `complete.whole` that would bring in the period before which `cutoff_of` has ended a report."""
    lowest = inputs.lowest_watermark(inputs.sources)
    if cutoff is None or lowest is None or cutoff >= lowest:
        return None
    timezone = inputs.definition.timezone
    if time is None or time.grain == "instant" or cutoff + 1 == day_start(lowest, timezone):
        return "day"
    newest = max(inputs.coverage(name).newest or lowest for name in inputs.sources)
    return period_to_complete(lowest, time.grain, newest, timezone)


def totals_in(coverage: Coverage, column: str, timezone: str) -> tuple[Totals, ...]:
    """For the series of a report, if the column that dates them is a period of its events."""
    time, cutoff, newest = coverage.time, coverage.cutoff, coverage.newest
    if time is None or time.grain == "instant" or column not in time.columns or cutoff is None or newest is None:
        return ()
    # Silence takes a cutoff past the last rows, and a report follows that only once a day.
    if is_quiet := newest < day_start(cutoff, timezone):
        cutoff = period_end(cutoff, "day", timezone)
    start = Cut(cutoff, time, timezone).first_open(time.grain)
    # Monthly rows stand for all of their month.
    is_monthly = coverage.months_apart >= MONTHS_IN.get(time.grain, 1)
    if is_monthly and newest == period_start(newest, time.grain, timezone):
        # As in a budget: the times of its series are those of its rows, and hide nothing.
        return ()
    # A row at the very start of a period stands for all of that, unless rows are known to come more often.
    is_finer = coverage.days_apart is not None and coverage.days_apart < _FEWEST_DAYS.get(time.grain, 0)
    begins, reached = _moved(start, time.shift, timezone), newest if is_quiet else cutoff
    has_begun = begins < reached or (begins == reached and is_finer)
    is_open = has_begun and not (is_monthly or coverage.is_sparse)
    if time.dated:
        cutoff, newest = (period_end(one, "day", timezone) for one in (cutoff, newest))
    return (Totals(time.grain, cutoff, newest, start if is_open else None, coverage.is_held),)


def why_empty(inputs: Inputs, cutoff: int | None) -> str:
    """Why a report of these inputs has no rows."""
    for name, source in inputs.sources.items():
        if not isinstance(source, View):
            if inputs.coverage(name).why_empty:
                return f"{name} has none"
        elif not source.snapshot.rows:
            return f"{name} has none"
        elif source.snapshot.event_time:
            last = inputs.cutoff(name) if cutoff is None else min(cutoff, inputs.cutoff(name))
            if not source.chunks(last=last):
                return f"all the rows of {name} lie {'in the future' if cutoff is None else 'after its cutoff'}"
    return "no row of its inputs meets its conditions"
