"""Where a fetch starts, and the cursor that it leaves. Pure: the clock is passed in."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from msgspec import Struct

from tradex.clock import from_micros, to_micros
from tradex.columnar.times import Integers
from tradex.config.datasets import ReadHints
from tradex.config.environment import expand
from tradex.durations import format_duration, is_duration, parse_duration
from tradex.errors import ConfigError
from tradex.periods import Period, period_end, period_start
from tradex.readers.values.days import read_day, without_clock
from tradex.sources.http_settings import Cursor

_EPOCH_UNITS = {"unix": 1, "unix_ms": 1_000}
_EPOCH = re.compile(r"([0-9]{9,10})(?:\.[0-9]+|[0-9]{3}|[0-9]{6}|[0-9]{9})?")
_NO_OFFSET = re.compile(r"(?!.*%:?z).*%.*[^Z]")


def before_repeated_hour(start: datetime) -> datetime:
    """A start from which the zone's clock never shows less. In the hour that comes twice, 02:05 may follow 02:55."""
    first, second = (start.replace(fold=turn).astimezone(UTC) for turn in (0, 1))
    return start - max(second - first, timedelta(0))


class TimeCursor(Struct, frozen=True):
    """A `date` or `start_time` cursor. It is stored in ISO 8601, whatever form the API is asked in."""

    spec: Cursor
    hints: ReadHints
    zone: ZoneInfo
    now: datetime
    # While no record has set the cursor: the time up to which the earlier fetches have looked.
    seen_until: str | None = None
    # The period of which an answer replaces all stored rows, and the zone in which that is cut.
    replaces: tuple[Period, str] | None = None

    @property
    def has_moving_start(self) -> bool:
        return self.spec.is_time and is_duration(expand(self.spec.start or ""))

    def start(self, stored: str | None) -> datetime | None:
        """The stored value less the lookback. The value itself is asked for again: more may have come."""
        first, last = self._first(), self.read(stored)
        if last is None:
            if not (first and self.has_moving_start):
                return first
            seen = self._seen()
            return self.widened(min(first, seen - self.spec.lookback) if seen else first, period_start)
        if self.spec.type == "date":
            # On the wall clock, so that a day of 23 or 25 hours is still one day.
            start = last.astimezone(self.zone) - self.spec.lookback
        else:
            start = last - self.spec.lookback
            if _NO_OFFSET.fullmatch(self.spec.format or ""):
                start = before_repeated_hour(start.astimezone(self.zone))
        start = self.widened(start, period_start)
        is_fixed = first is not None and not is_duration(self.spec.start or "")
        return max(start, min(first, last)) if first and is_fixed else start

    def widened(self, moment: datetime, edge: Callable[[int, Period, str], int]) -> datetime:
        """Moved to the edge of a period that is replaced, since a part of one would take the place of the whole."""
        return from_micros(edge(to_micros(moment), *self.replaces)) if self.replaces else moment

    def end_that_cuts_no_period(self, until: datetime, values: Iterable[object]) -> str | None:
        """Another `{end}`, if an API that includes it has given just the first instant of the period after `until`."""
        if not self.replaces or self.spec.type != "start_time":
            return None
        until = min(until.replace(tzinfo=until.tzinfo or self.zone), self.now)
        edge = self.widened(until, period_end) + timedelta(microseconds=1)
        moments = {moment for text in set(map(str, values)) if (moment := self.read(text))}
        # It may compare whole seconds or minutes.
        if edge >= self.now or not (moments and edge <= max(moments) < edge + timedelta(minutes=1)):
            return None
        sooner = self.spell(edge - timedelta(seconds=1))
        # If that would leave out a record, as one in the last second, only the present is a safe end.
        last = self.read(sooner)
        return sooner if last and not any(last < moment < edge for moment in moments) else self.spell(self.now)

    def past_start(self, start: str | None, lacked: Integers) -> str | None:
        """An earlier `{cursor}`, if an answer from `start` lacked stored times that the request may have left out."""
        if not ((bound := self.read(start)) and (lacked < to_micros(self._stepped(bound, 1))).any()):
            return start
        earlier = self._stepped(min(bound, from_micros(int(lacked.max()))), -1)
        return start if self.spec.max_age and earlier < self.now - self.spec.max_age else self.spell(earlier)

    def past_end(self, end: str | None, lacked: Integers) -> str | None:
        """The same for `{end}`. That of a `start_time` cursor is past its period already."""
        if not (self.spec.type == "date" and (bound := self.read(end)) and (lacked >= to_micros(bound)).any()):
            return end
        return self.spell_end(self._stepped(max(bound, from_micros(int(lacked.min()))), 1))

    def _stepped(self, bound: datetime, steps: int) -> datetime:
        if self.spec.type == "date":
            return bound.astimezone(self.zone) + timedelta(days=steps)
        return bound + timedelta(seconds=steps)

    def moved_from(self, zone: ZoneInfo, stored: str | None) -> str | None:
        """A value that was read in another zone: the earlier of its instant, and its clock time in this one."""
        last = self.read(stored)
        return self._stored(min(last, last.astimezone(zone).replace(tzinfo=self.zone, fold=0))) if last else None

    def within_reach(self, start: datetime | None, stored: str | None) -> tuple[datetime | None, list[str]]:
        """`start`, or the earliest time that the API serves, with a warning if that leaves a gap."""
        if start is None or self.spec.max_age is None or start >= self.now - self.spec.max_age:
            return start, []
        earliest, last = self.now - self.spec.max_age, self.read(stored)
        reach = f"The source reaches back {format_duration(self.spec.max_age)} (max_age)"
        if self.replaces and (cut := self.widened(earliest, period_start)) < earliest:
            following = self.widened(earliest, period_end) + timedelta(microseconds=1)
            if following <= (last or self.now):
                earliest = following
            elif last is None or last >= cut:
                return earliest, [
                    f"{reach}, so the records from {self.spell(earliest)} on replace all of their {self.replaces[0]}, "
                    "and its earlier rows go. To keep them, set key in place of replace_by."
                ]
        unseen = last or self._seen() or start
        if unseen >= earliest:
            return earliest, []
        return earliest, [
            f"{reach}, so any records from {self.spell(unseen)} to {self.spell(earliest)} cannot be fetched."
        ]

    def spell(self, moment: datetime) -> str:
        """A time in the form in which the API is asked."""
        if self.spec.type == "date":
            moment = datetime.combine(moment.astimezone(self.zone), time(), self.zone)
        if self.spec.format in _EPOCH_UNITS:
            return str(int(moment.timestamp()) * _EPOCH_UNITS[self.spec.format])
        if self.spec.format is None:
            return self._stored(moment)
        is_utc = self.spec.type == "start_time" and self.spec.format.endswith("Z")
        return moment.astimezone(UTC if is_utc else self.zone).strftime(self.spec.format)

    def spell_end(self, end: datetime | None) -> str:
        if end and end < self.now and end.microsecond and self.spec.type != "date":
            end += timedelta(seconds=1)
        return self.spell(min(end or self.now, self.now))

    def after(self, stored: str | None, values: Iterable[object]) -> tuple[str | None, list[str]]:
        """The highest value that is not in the future, and never lower than `stored`."""
        distinct = set(map(str, values))
        moments = {text: moment for text in distinct if (moment := self.read(text))}
        if distinct and not moments:
            return stored, [
                f'The cursor stays, because its field holds no dates: "{min(distinct)[:40]}". '
                "Set the cursor's field, or read: {date_format: …}."
            ]
        past = [self._earliest_reading(text, moment) for text, moment in moments.items() if moment <= self.now]
        highest = max(filter(None, [self.read(stored), *past]), default=None)
        return self._stored(highest) if highest else None, []

    def read(self, text: str | None) -> datetime | None:
        """An instant in UTC, or None. Of two readings the earlier is taken, which can skip nothing."""
        try:
            moment = self._parse(text.strip()) if text else None
            return moment and moment.replace(tzinfo=moment.tzinfo or self.zone).astimezone(UTC)
        except (ValueError, OverflowError):
            return None

    def _parse(self, text: str) -> datetime | None:
        for pattern in (self.hints.date_format, self.spec.format):
            try:
                if pattern and "%" in pattern:
                    moment = datetime.strptime(text, pattern)
                    return moment.replace(tzinfo=UTC) if pattern.endswith("Z") else moment
            except ValueError:
                continue
        if epoch := _EPOCH.fullmatch(text):
            return datetime.fromtimestamp(int(epoch[1]), UTC)
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            day_first, month_first = read_day(without_clock(text), periods=True)
        stated = {True: day_first, False: month_first, None: None}[self.hints.dayfirst]
        day = stated or min(filter(None, (day_first, month_first)), default=None)
        return datetime.combine(day, time()) if day else None

    def _earliest_reading(self, text: str, moment: datetime) -> datetime:
        """The earlier of a time and the start of its written day: an API that dates in UTC cuts its days there."""
        written = self._parse(text.strip())
        if self.spec.type != "date" or written is None or written.tzinfo is None:
            return moment
        return min(moment, datetime.combine(written.date(), time(), self.zone))

    def _stored(self, moment: datetime) -> str:
        if self.spec.type == "date":
            return moment.astimezone(self.zone).date().isoformat()
        return moment.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")

    def _seen(self) -> datetime | None:
        return self.read(self.seen_until) if self.has_moving_start else None

    def _first(self) -> datetime | None:
        if self.spec.start is None:
            return None
        start = expand(self.spec.start)
        if is_duration(start):
            return self.now - parse_duration(start)
        if (moment := self.read(start)) is None:
            raise ConfigError(f"The cursor's start, {self.spec.start}, is not a date. Write it as 2020-01-31.")
        return moment


def first_mark(spec: Cursor, stored: str | None) -> str | None:
    """Where a `page_token` or `offset` cursor starts."""
    if spec.type == "offset":
        start = stored if stored and stored.isdecimal() else expand(spec.start or "0")
        if not start.isdecimal():
            raise ConfigError(f"The cursor's start, {spec.start}, is not an offset. Write a whole number.")
        return start
    return (stored or (spec.start and expand(spec.start))) if spec.type == "page_token" else None


def last_token(stored: str | None, tokens: list[str]) -> str | None:
    """The highest of ids that are numbers; of opaque tokens, the last that was seen."""
    tokens = [token for token in (stored, *tokens) if token]
    if all(token.isdecimal() for token in tokens):
        return max(tokens, key=lambda token: (len(token), token), default=None)
    return tokens[-1]
