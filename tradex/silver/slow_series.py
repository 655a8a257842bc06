"""Series that one time cursor passes over, since their values come long after the dates that they bear."""

from collections.abc import Iterator

import numpy as np

from tradex.clock import DAY, to_micros
from tradex.config.datasets import Dataset
from tradex.plurals import listed
from tradex.readers.headers import fold
from tradex.silver.ends import RECENT
from tradex.silver.parts import Parts
from tradex.silver.series import observations
from tradex.silver.views import View

# Holidays alone leave a daily series some days behind the others.
_SHORTEST_STEP = 6 * DAY
# Against the shortest.
_LONGEST_MONTH = 32 / 28
# One that has missed more of its own values has ended.
_MOST_MISSED = 3
# Enough for two values of a yearly series that has not.
_LOOKED_AT = (_MOST_MISSED + 2) * 366 * DAY


def passed_over(name: str, dataset: Dataset, parts: Parts, newest: int) -> Iterator[str]:
    """A warning if the next request starts after the date of some series' next value."""
    source = dataset.effective_source
    if source.lookback is None or len(parts.snapshot.series_codes) < 2:
        return
    if source.time_field and fold(source.time_field) != fold(dataset.time or "date"):
        return
    view = View(parts, None)
    recent = observations.codes_in(view.series(None, newest - _SHORTEST_STEP, newest))
    if not (behind := set(parts.snapshot.series_codes).difference(recent)):
        return
    start, steps = newest - to_micros(source.lookback), {}
    for code, times in observations.times_by_code(view.series(behind, newest - _LOOKED_AT, newest)):
        gaps = np.diff(times[-RECENT:])
        if len(gaps) and gaps.min() >= _SHORTEST_STEP:
            step = int(gaps.min() * _LONGEST_MONTH)
            if times[-1] + step < start and newest - times[-1] <= (_MOST_MISSED + 1) * step:
                steps[code] = step
    if steps:
        yield (
            f"The cursor has passed the next date of {listed(list(steps), 4)}, so that value would never be fetched. "
            f"Set the cursor's lookback: {_MOST_MISSED * max(steps.values()) // DAY + 1}d, and run: "
            f"tradex backfill {name}"
        )
