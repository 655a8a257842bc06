"""A series in memory."""

import numpy as np
from msgspec import Struct

from tradex.expressions.calendars import Floats, Integers
from tradex.periods import Totals


class Series(Struct, frozen=True):
    times: Integers  # microseconds since 1970 in UTC, ascending and unique
    values: Floats
    watermark: int | None  # complete up to and including this time
    # How far its dataset is complete, where that is past the series' own end.
    horizon: int | None = None
    totals: tuple[Totals, ...] = ()

    @property
    def reach(self) -> int | None:
        """The time up to which a missing value means that there is none."""
        return self.watermark if self.horizon is None else self.horizon


def observed(times: Integers, values: Floats, watermark: int | None, horizon: int | None = None) -> Series:
    """The series without its missing values, and without what lies after its watermark."""
    if watermark is not None:
        end = np.searchsorted(times, watermark, side="right")
        times, values = times[:end], values[:end]
    present = np.isfinite(values)
    if not present.all():
        times, values = times[present], values[present]
    return Series(times, values, watermark, horizon)
