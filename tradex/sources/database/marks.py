"""A cursor on a column: the highest value that was read, and where the next read starts."""

import re
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from tradex.clock import to_micros
from tradex.columnar.arrays import scalar, whole
from tradex.errors import SourceError
from tradex.readers.values.types import is_number
from tradex.sources.cursors import before_repeated_hour
from tradex.sources.database.sessions import Mark
from tradex.sources.database.settings import ColumnCursor

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_ISO_DAY = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}"
_WESTMOST = timezone(timedelta(hours=-12))
_TO_SECONDS = len("2024-01-31 06:00:00")
# September 2001, from when Unix times have ten digits.
_FIRST_UNIX_TIME = 10**9


class _UnixTimes:
    """Tells whether a column of numbers counts seconds, or thousandths, up to now. Most of its values then do."""

    def __init__(self, per_second: int, now: datetime, stored: str | None) -> None:
        self._first, self._now = _FIRST_UNIX_TIME * per_second, int(now.timestamp() * per_second)
        self._is_known = bool(stored and _NUMBER.fullmatch(stored) and self._first <= Decimal(stored) <= self._now)
        self._may_be = self._is_known or stored is None
        self._past = self._future = 0
        self.highest: list[pa.Scalar] = []

    @property
    def holds(self) -> bool:
        return self._is_known or self._past >= max(self._future, 1)

    def add(self, values: pa.Array) -> None:
        if not self._may_be:
            return
        numbers = values.cast(pa.float64(), safe=False)
        is_future = pc.greater(numbers, scalar(float(self._now)))
        past = values.filter(pc.and_not(pc.greater_equal(numbers, scalar(float(self._first))), is_future))
        self._past, self._future = self._past + len(past), self._future + is_future.true_count
        self.highest.append(pc.max(past))


class Highest:
    """Follows the cursor's column. A time in the future is passed over, or it would hide all changes until then."""

    def __init__(self, cursor: ColumnCursor, stored: str | None, is_text: bool, now: datetime, zone: ZoneInfo) -> None:
        self._cursor, self._now = cursor, now.astimezone(zone)
        self.value, self.is_text = stored, is_text
        # Whether a row has had the stored value, or a higher one.
        self.is_reached = stored is None
        self._highest: list[pa.Scalar] = []
        self._unix_times = [_UnixTimes(per_second, now, stored) for per_second in (1, 1_000)]

    def start(self, lower: str | None = None) -> tuple[Mark, str | None] | None:
        """The value, or a `lower` number, less the lookback, and how a column of text spells that."""
        if self.value is None:
            return None
        mark, lookback = self._parsed(lower or self.value), self._cursor.lookback
        if isinstance(mark, Decimal):
            start = mark - (lookback if isinstance(lookback, int) else 0)
            return int(start) if start == int(start) else start, None
        lookback = lookback if isinstance(lookback, timedelta) else timedelta(0)
        moment, is_day = mark - lookback, len(self.value) == len("2024-01-31")
        if not (mark.tzinfo or is_day):
            zone = self._now.tzinfo
            instant = mark.replace(tzinfo=zone).astimezone(UTC) - lookback
            moment = min(moment, before_repeated_hour(instant.astimezone(zone)).replace(tzinfo=None))
        # Text is compared letter by letter, and a later row may have another offset.
        lowest = moment.astimezone(_WESTMOST) if mark.tzinfo and not self.value.endswith("Z") else moment
        spelt = lowest.isoformat(self.value[10:11] or " ")[: min(len(self.value), _TO_SECONDS)]
        return moment.date() if is_day else moment, spelt if self.is_text else None

    def add(self, column: pa.ChunkedArray) -> None:
        if not len(values := whole(column).drop_null()):
            return
        field, lookback, kind = self._cursor.field, self._cursor.lookback, values.type
        self.is_text = pa.types.is_string(kind)
        if lookback and is_number(kind) != isinstance(lookback, int):
            holds, unit = ("numbers", "a number, such as 600") if is_number(kind) else ("times", "a duration, as 10m")
            raise SourceError(f'The cursor\'s field "{field}" holds {holds}. Write its lookback as {unit}.')
        self._highest.append(pc.max(self._past(values)))
        for times in self._unix_times if is_number(kind) else ():
            times.add(values)

    def finish(self) -> None:
        """Move `value` on, once all rows have been added."""
        for highest in next((times.highest for times in self._unix_times if times.holds), self._highest):
            if not highest.is_valid:
                continue
            # Arrow imports pandas to make a datetime.
            is_time = not is_number(highest.type)
            text = highest.cast(pa.string()).as_py() if is_time else f"{Decimal(str(highest.as_py())):f}"
            if self.value is None or self._order(text) > self._order(self.value):
                self.value = text
            self.is_reached |= self._order(text) == self._order(self.value)

    def _past(self, values: pa.Array) -> pa.Array:
        kind, clock = values.type, self._now.replace(tzinfo=None)
        if is_number(kind):
            return values
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            now = scalar(self._now if getattr(kind, "tz", None) else clock).cast(kind, safe=False)
            return values.filter(pc.less_equal(values, now))
        if not pa.types.is_string(kind):
            raise self._unfit(values[0].as_py())
        is_time = pc.match_substring_regex(values, _ISO_DAY)
        if len(others := values.filter(pc.and_not(pc.not_equal(values, scalar("")), is_time))):
            raise self._unfit(others[0].as_py())
        is_past = pc.less_equal(pc.replace_substring(values, "T", " "), scalar(str(clock)))
        return values.filter(pc.and_(is_time, is_past))

    def _parsed(self, text: str) -> datetime | Decimal:
        try:
            return Decimal(text) if _NUMBER.fullmatch(text) else datetime.fromisoformat(text)
        except ValueError:
            raise self._unfit(text) from None

    def _order(self, text: str) -> Decimal:
        mark = self._parsed(text)
        if isinstance(mark, Decimal):
            return mark
        return Decimal(to_micros(mark.replace(tzinfo=mark.tzinfo or self._now.tzinfo)))

    def _unfit(self, value: object) -> SourceError:
        return SourceError(
            f'The cursor\'s field "{self._cursor.field}" holds "{str(value)[:40]}", which is no number and no time '
            "such as 2024-01-31 06:00:00. Choose another field, or cast it in a query."
        )
