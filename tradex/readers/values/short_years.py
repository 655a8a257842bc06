"""Dates such as 24-03-05, which read as 24 March 2005 too."""

import re
from datetime import date

import numpy as np
import pyarrow as pa
from msgspec import Struct

from tradex.clock import DAY
from tradex.columnar.times import Integers
from tradex.readers.values.moments import Moments

_SHORT = re.compile(r"(\d\d)([-/.])(\d\d)\2(\d\d)( \d\d?:\d\d(:\d\d)?)?")
_SAMPLE = 400
# Another first number is far more often a day or a month. The clock has no say, since a replay must read the same.
_YEARS = range(2013, 2030)


class ShortYears(Struct):
    """Whether the dates of one column may start with the year."""

    example: str = ""
    # Their format if they do. Empty once any date cannot.
    spelling: str | None = None
    # Whether some lie much closer together with the year first, and are in no worse order.
    lie_closer: bool = False
    # Whether all are of one day, which with the year last would be long ago.
    is_old: bool = True

    def add(self, words: pa.Array, day_first: Moments, month_first: Moments) -> None:
        """Distinct texts, and their other two readings."""
        if self.spelling == "" or not (first := _SHORT.fullmatch(words[0].as_py())):
            self.spelling = ""
            return
        places = np.unique(np.linspace(0, len(words) - 1, _SAMPLE).astype(np.int64))
        own = np.array([_with_year_first(words[place].as_py()) for place in places.tolist()])
        clock = " %H:%M" * bool(first[5]) + ":%S" * bool(first[6])
        self.example = self.example or first[0]
        self.spelling = first[2].join(("%y", "%m", "%d")) + clock if own.all() else ""
        rivals = [other.micros[places] // DAY for other in (day_first, month_first) if other.valid[places].all()]
        # A few days that are years apart either way show nothing.
        is_telling = len(own) > 1 and (len(own) >= 12 or np.ptp(own) < 366)
        self.lie_closer |= bool(is_telling) and all(_fits_worse(days, own) for days in rivals)
        self.is_old &= not np.ptp(own) and 2000 + int(first[4]) < _YEARS[0]


def _fits_worse(days: Integers, others: Integers) -> bool:
    return bool(np.ptp(days) > 2 * np.ptp(others)) and (_is_sorted(others) or not _is_sorted(days))


def _with_year_first(text: str) -> int:
    """The number of its day, or 0."""
    if not (found := _SHORT.fullmatch(text)) or (year := 2000 + int(found[1])) not in _YEARS:
        return 0
    try:
        return date(year, int(found[3]), int(found[4])).toordinal()
    except ValueError:
        return 0


def _is_sorted(days: Integers) -> bool:
    steps = np.diff(days)
    return bool((steps >= 0).all() or (steps <= 0).all())
