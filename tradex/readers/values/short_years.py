"""Dates such as 24-03-05, which read as 24 March 2005 too."""

import re
from datetime import date

import numpy as np
import pyarrow as pa

from tradex.clock import DAY, utc_now
from tradex.columnar.times import Integers
from tradex.readers.values.moments import Moments

_SHORT = re.compile(r"(\d\d)([-/.])(\d\d)\2(\d\d)( \d\d?:\d\d(:\d\d)?)?")
_SAMPLE = 400
# A lower first number is far more often a day or a month.
_FIRST_YEAR = 2013


def year_first_format(words: pa.Array, day_first: Moments, month_first: Moments) -> str | None:
    """Their format, if these distinct texts lie much closer together with the year first, and are in no worse order."""
    if len(words) < 2 or not (first := _SHORT.fullmatch(words[0].as_py())):
        return None
    places = np.unique(np.linspace(0, len(words) - 1, _SAMPLE).astype(np.int64))
    days = [_with_year_first(words[place].as_py()) for place in places.tolist()]
    if not all(days):
        return None
    own = np.array(days)
    for other in (day_first, month_first):
        theirs = other.micros[places] // DAY
        is_rival = np.ptp(theirs) <= 2 * np.ptp(own) or (_is_sorted(theirs) and not _is_sorted(own))
        if other.valid[places].all() and is_rival:
            return None
    clock = " %H:%M" * bool(first[5]) + ":%S" * bool(first[6])
    return first[2].join(("%y", "%m", "%d")) + clock


def _with_year_first(text: str) -> int:
    """The number of its day, or 0."""
    if not (found := _SHORT.fullmatch(text)) or not _FIRST_YEAR <= (year := 2000 + int(found[1])) <= utc_now().year:
        return 0
    try:
        return date(year, int(found[3]), int(found[4])).toordinal()
    except ValueError:
        return 0


def _is_sorted(days: Integers) -> bool:
    steps = np.diff(days)
    return bool((steps >= 0).all() or (steps <= 0).all())
