"""Columns of dates and times, as counts of microseconds, and their place in a time zone."""

import re
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from tradex.clock import DAY, HOUR, SECOND
from tradex.columnar.arrays import Mask, scalar, stored, to_arrow
from tradex.columnar.times import Integers
from tradex.columnar.zones import from_wall, to_wall
from tradex.readers.values.cells import as_text, blank_out, integers_of, matches, present, raw, try_cast
from tradex.readers.values.days import read_day
from tradex.readers.values.zones import second_turns

_EPOCH = date(1970, 1, 1).toordinal()
_NAIVE = pa.timestamp("us")
ISO_TYPES: tuple[pa.DataType, ...] = (_NAIVE, pa.timestamp("us", tz="UTC"))
_HALF_DAY = r"[ \x{a0}\x{202f}]?(?P<half>[AaPp])\.? ?[Mm]\.?"
_CLOCK = rf"(?P<h>\d\d?):(?P<m>\d\d)(?::(?P<s>\d\d)(?:[.,](?P<f>\d+))?)?(?:{_HALF_DAY})?"
_ZONE = r"(?P<zone>Z|[A-Z]{3,4}|Uhr|(?:UTC|GMT)? ?[-+]\d\d?(?::?\d\d)?(?: [A-Z]{3,4}| \(\pL[\pL ]+\))?)"
_STAMP = rf"^(?P<day>.*?)(?:(?:T|,? +|,? at | - |_){_CLOCK} ?{_ZONE}?)?$"
ZONE_HOURS = {"": 0, "Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EST": -5, "EDT": -4, "CDT": -5}
ZONE_HOURS |= {"MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "JST": 9}
_ROWS_IN_AN_HOUR = 20_000
# The first and the last second of 31 December 9999, as a count since 1970 in any unit.
_END_OF_TIME = r"^(253402214400|253402300799)(000|999){0,2}$"
_COMPACT = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)[T _]?([01]\d|2[0-3])([0-5]\d)?([0-5]\d)?(\d{3})?(Z?)$"


class Moments(Struct, frozen=True):
    micros: Integers
    valid: Mask
    # Which are counted in UTC. The others are as a wall clock showed them.
    absolute: Mask
    has_clock: bool

    def take(self, indices: Integers, valid: Mask) -> "Moments":
        return Moments(self.micros[indices], self.valid[indices] & valid, self.absolute[indices], self.has_clock)

    def timestamps(self, timezone: str) -> pa.Array:
        return self.placed(timezone)[0]

    def placed(self, timezone: str, before: "Moments | None" = None) -> tuple[pa.Array, bool]:
        """The timestamps, and whether any is the second turn of an hour. `before` has the rows above these."""
        micros, has_turned = self.micros, False
        if not self.absolute.all():
            local = from_wall(micros, timezone)
            if self.has_clock and timezone != "UTC" and (own := self.wall_times()).size:
                wall = np.concatenate([before.wall_times()[-_ROWS_IN_AN_HOUR:], own]) if before else own
                if (shifts := second_turns(wall, timezone)) is not None:
                    local[self.valid & ~self.absolute] += shifts[-len(own) :]
                    has_turned = bool(shifts.any())
            micros = np.where(self.absolute, micros, local) if self.absolute.any() else local
        return to_arrow(micros, self.valid, pa.timestamp("us", tz=timezone)), has_turned

    def wall_times(self) -> Integers:
        is_wall = self.valid & ~self.absolute
        return self.micros if is_wall.all() else self.micros[is_wall]

    def dates(self, timezone: str) -> pa.Array:
        micros = self.micros
        if self.absolute.any():
            micros = np.where(self.absolute, to_wall(micros, timezone), micros)
        return to_arrow(micros // DAY, self.valid, pa.date32())


def typed_moments(values: pa.Array) -> Moments:
    """From Arrow's own dates or timestamps."""
    is_date = pa.types.is_date(values.type)
    if is_date:
        days = values.cast(pa.date32(), safe=False)
        micros = np.multiply(integers_of(days) if days.null_count else stored(days), DAY, dtype=np.int64)
    else:
        micros = integers_of(values.cast(pa.timestamp("us", tz=values.type.tz), safe=False))
    absolute = np.full(len(values), not is_date and values.type.tz is not None)
    return Moments(micros, present(values), absolute, not is_date)


def has_nanoseconds(values: pa.Array) -> bool:
    """Whether any time, typed or written, has a part of a microsecond."""
    if pa.types.is_timestamp(values.type):
        return values.type.unit == "ns" and bool((integers_of(values) % 1000).any())
    return bool(matches(as_text(values), r":\d\d[.,]\d{6}0*[1-9]|^\d{16}([1-9]\d\d|0[1-9]\d|00[1-9])$").any())


def iso_moments(texts: pa.Array) -> Moments | None:
    """The quick way, for a column wholly in ISO 8601."""
    only_dates = len(raw(texts)[1]) == 10 * (len(texts) - texts.null_count)
    for kind in [pa.date32()] if only_dates else ISO_TYPES:
        if (values := try_cast(texts, kind)) is not None:
            return typed_moments(values)
    return None


def read_moments(texts: pa.Array, sure: bool, from_1904: bool = False) -> tuple[Moments, Moments]:
    """Any spelling, with the day first and with the month first.

    Where the column is `sure` to hold times, periods and counts since an epoch are read too.
    """
    day, *clock, zone = pc.extract_regex(texts, _STAMP).flatten()
    since_midnight, valid = _clock_micros(*clock)
    timed = matches(clock[0], ".")
    zones = pc.coalesce(zone, scalar("")).dictionary_encode()
    offsets = [_zone_offset(name) for name in zones.dictionary.to_pylist()]
    which_zone = integers_of(zones.indices)
    since_midnight = since_midnight - np.array([offset or 0 for offset in offsets], np.int64)[which_zone]
    valid &= np.array([offset is not None for offset in offsets], np.bool_)[which_zone]
    absolute = matches(zone, "^[^U]|^UT")
    days = pc.coalesce(day, scalar("")).dictionary_encode()
    readings = _read_days(days.dictionary.to_pylist(), sure)
    which_day = integers_of(days.indices)
    both = []
    for order in (0, 1):
        ordinals = np.array([(pair[order] or date.max).toordinal() for pair in readings], np.int64)[which_day]
        good = valid & np.array([pair[order] is not None for pair in readings], np.bool_)[which_day]
        micros = np.where(good, (ordinals - _EPOCH) * DAY + since_midnight, 0)
        both.append(Moments(micros, good, absolute, bool((timed & good).any())))
    if sure and not (both[0].valid.any() or both[1].valid.any()):
        both = [_counted_moments(texts, from_1904)] * 2
    return both[0], both[1]


def _read_days(texts: list[str], sure: bool) -> list[tuple[date | None, date | None]]:
    readings = [read_day(text) for text in texts]
    others = [index for index, pair in enumerate(readings) if not any(pair) and texts[index]]
    # Among whole dates, a lone "2024-01" is a date cut short, and not a month.
    if sure and (len(others) > 2 or not any(map(any, readings))):
        for index in others:
            readings[index] = read_day(texts[index], periods=True)
    return readings


def formatted_moments(texts: pa.Array, date_format: str) -> Moments:
    """By a `strptime` format."""
    micros = np.zeros(len(texts), np.int64)
    valid, absolute = np.zeros((2, len(texts)), np.bool_)
    for index, text in enumerate(texts.to_pylist()):
        try:
            moment = datetime.strptime(text or "", date_format)
        except (ValueError, re.error):
            continue
        valid[index], absolute[index] = True, moment.tzinfo is not None
        since = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.fromtimestamp(0, UTC)
        micros[index] = since // timedelta(microseconds=1)
    return Moments(micros, valid, absolute, bool(re.search("%[HIXcT]", date_format)))


def read_clocks(texts: pa.Array) -> pa.Array:
    """Times of day; null where a text is none."""
    micros, valid = clock_readings(texts)
    return to_arrow(micros, valid & (micros < DAY), pa.time64("us"))


def clock_readings(texts: pa.Array) -> tuple[Integers, Mask]:
    """Times of day up to 24:00, and which texts are one. Spreadsheets may put their day zero before one."""
    pattern = rf"^(?:(?:1899-12-3[01]|1900-01-01)[T ])?{_CLOCK}$"
    return _clock_micros(*pc.extract_regex(texts, pattern).flatten())


def _clock_micros(*parts: pa.Array) -> tuple[Integers, Mask]:
    *fields, fraction, half = parts
    hours, minutes, seconds = (integers_of(pc.ascii_lpad(part, 1, "0").cast(pa.int64())) for part in fields)
    micros = integers_of(pc.utf8_slice_codeunits(pc.ascii_rpad(fraction, 6, "0"), 0, 6).cast(pa.int64()))
    morning, afternoon = matches(half, "[Aa]"), matches(half, "[Pp]")
    valid = present(half) & (minutes < 60) & (seconds < 60) & ~(morning & (hours > 12))
    hours = np.where(morning | afternoon, hours % 12 + 12 * afternoon, hours)
    micros = micros + (hours * 3600 + minutes * 60 + seconds) * SECOND
    return micros, valid & (micros <= DAY)


def _zone_offset(zone: str) -> int | None:
    if found := re.search(r"([-+])(\d\d?):?(\d\d)?(?!\d)", zone):
        minutes = int(found[2]) * 60 + int(found[3] or 0)
        return int(f"{found[1]}{minutes}") * 60 * SECOND if minutes <= 15 * 60 else None
    hours = ZONE_HOURS.get(zone.removesuffix("Uhr"))
    return None if hours is None else hours * HOUR


def _counted_moments(texts: pa.Array, from_1904: bool) -> Moments:
    """Spreadsheet serial days, `2024013109` to `20240131093000`, or seconds to nanoseconds since 1970."""
    # As a count since 1970, such digits would be a time in 1976 or the 2030s.
    is_compact = matches(texts, _COMPACT)
    if is_compact.sum() * 2 > len(texts) - texts.null_count:
        spelt = pc.replace_substring_regex(blank_out(texts, ~is_compact), _COMPACT, r"\1-\2-\3 \4:\5:\6.\7\8")
        for gap, filled in (("::", ":00:"), (r":\.", ":00."), (r"\.(Z?)$", r"\1")):
            spelt = pc.replace_substring_regex(spelt, gap, filled)
        return read_moments(spelt, sure=False)[0]
    if (is_endless := matches(texts, _END_OF_TIME)).any():
        # It says nothing of the unit of the others, and in a smaller one would be a day in 1978.
        seconds = pc.utf8_slice_codeunits(blank_out(texts, ~is_endless), 0, 12).cast(pa.int64()).fill_null(0)
        ends = Moments(integers_of(seconds) * SECOND, is_endless, np.zeros(len(texts), np.bool_), True)
        return prefer(ends, _counted_moments(blank_out(texts, is_endless), from_1904))
    digits = pc.extract_regex(texts, r"^(?P<n>-?\d{1,19}(?:[.,]\d+)?)$").flatten()[0]
    counts = np.where(present(digits), stored(pc.replace_substring(digits, ",", ".").cast(pa.float64())), np.nan)
    largest = np.abs(counts[~np.isnan(counts)]).max(initial=0)
    if largest < 1e8:
        valid = (counts >= 10_000) & (counts < 80_000)
        day_zero = (date(1904, 1, 1) if from_1904 else date(1899, 12, 30)).toordinal() - _EPOCH
        micros = np.rint((np.where(valid, counts, 0) + day_zero) * 86_400).astype(np.int64) * SECOND
        return Moments(micros, valid, np.zeros(len(texts), np.bool_), bool((micros % DAY).any()))
    unit = next((unit for unit in (1e6, 1e3, 1.0) if largest * unit < 5e15), 1e-3)
    # A count in a smaller unit than the rest would land in January 1970.
    valid = (np.abs(counts) * unit < 5e15) & ((np.abs(counts) * unit > 5e12) | (counts * unit % DAY == 0))
    micros = np.rint(np.where(valid, counts, 0) * unit).astype(np.int64)
    return Moments(micros, valid & (largest * unit > 1e14), np.ones(len(texts), np.bool_), True)


def prefer(first: Moments, second: Moments) -> Moments:
    """The first reading of each value that has one, else the second."""
    if not first.valid.any():
        return second
    return replace(
        first,
        micros=np.where(first.valid, first.micros, second.micros),
        valid=first.valid | second.valid,
        absolute=np.where(first.valid, first.absolute, second.absolute),
        has_clock=first.has_clock or second.has_clock,
    )
