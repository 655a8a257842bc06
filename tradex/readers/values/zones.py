"""What a file shows of its clock: the second turn of a repeated hour, and a zone in a header."""

import re

import numpy as np

from tradex.clock import DAY, HOUR
from tradex.columnar.arrays import distinct
from tradex.columnar.times import Integers
from tradex.columnar.zones import from_wall

SECOND_TURN = "an hour comes twice as the clocks go back, and the order of the rows was used to tell its two turns."


def _offsets(wall: Integers, timezone: str) -> Integers:
    return wall - from_wall(wall, timezone)


def _repeated_hours(wall: Integers, timezone: str) -> tuple[Integers, list[Integers]] | None:
    """How much later each time comes again, and each run of the rows whose times do."""
    first, last = int(wall.min()) // DAY - 1, int(wall.max()) // DAY + 2
    days = (
        np.arange(first, last + 1)
        if last - first < 400
        else distinct(np.add.outer(distinct(wall // DAY), [-1, 0, 1]).ravel())
    )
    autumn = days[:-1][np.diff(_offsets(days * DAY, timezone)) < 0]
    if not autumn.size:
        return None
    hours = np.add.outer(autumn * 24, np.arange(-3, 28)).ravel()
    changes = hours[:-1][np.diff(_offsets(hours * HOUR, timezone)) < 0]
    near = np.flatnonzero(np.isin(wall // HOUR, np.add.outer(changes, [-2, -1, 0, 1])))
    shifts = np.zeros(len(wall), np.int64)
    shifts[near] = from_wall(wall[near], timezone, second_turn=True) - from_wall(wall[near], timezone)
    repeated = np.flatnonzero(shifts)
    return shifts, np.split(repeated, np.flatnonzero(np.diff(repeated) > 1) + 1) if repeated.size else []


def needs_rows_above(wall: Integers, timezone: str) -> bool:
    """Whether `second_turns` would look at rows before the first of these."""
    found = _repeated_hours(wall, timezone) if timezone != "UTC" and wall.size else None
    return bool(found and any(run[0] < 2 * len(run) for run in found[1]))


def second_turns(wall: Integers, timezone: str) -> Integers | None:
    """What to add to each time that the order of the rows shows to be the second turn of a repeated hour."""
    if (found := _repeated_hours(wall, timezone)) is None:
        return None
    shifts, runs = found
    for run in runs:
        start, end = int(run[0]), int(run[-1]) + 1
        before, after = wall[max(start - 2 * len(run), 0) : start], wall[end : end + 2 * len(run)]
        shift = int(shifts[start])
        oldest_first = _later_turn(before, wall[run], after, shift)
        shifts[run] *= (
            oldest_first if oldest_first.any() else _later_turn(after[::-1], wall[run][::-1], before[::-1], shift)[::-1]
        )
    return shifts


def _later_turn(before: Integers, run: Integers, after: Integers, shift: int) -> Integers:
    """1 for each time of the second turn, if the rows go forward in time into the repeated hour and out of it."""
    later = np.zeros(len(run), np.int64)
    # Rows of another day, or of another meter, may lie around them.
    before, after = (side[np.abs(side - run[0]) < 6 * HOUR] for side in (before, after))
    into, out_of = np.append(before[-3:], run.min()), np.append(run.max(), after[:3])
    if len(run) < 2 or not len(before) + len(after) or (np.diff(into) < 0).any() or (np.diff(out_of) < 0).any():
        return later
    if len(back := np.flatnonzero(np.diff(run) < 0)):
        # A row that is a little late is no step of the clock.
        steps = [at for at in back.tolist() if run[at] - run[at + 1] >= shift // 4]
        later[steps[0] + 1 if len(steps) == 1 else len(run) :] = 1
        return later
    # Readings at even steps, where each time of the repeated hour comes twice as often as the others.
    times, firsts, counts = np.unique(run, return_index=True, return_counts=True)
    step = shift // len(times)
    usual = np.count_nonzero(before == times[0] - step) or np.count_nonzero(after == times[-1] + step)
    if (counts == 2 * usual).all() and (np.diff(times) == step).all():
        later[:] = np.arange(len(run)) - np.repeat(firsts, counts) >= usual
    return later


def says_utc(name: str) -> bool:
    """Whether a column's name does, as `Created (UTC)` and `timeUTC` do, and `Time (UTC+2)` does not."""
    return re.search(r"((?<![A-Za-z])(?i:utc|gmt)|(?<=[a-z])(UTC|Utc|GMT))(?![a-z]| ?[-+\u2212] ?\d)", name) is not None


def named_offset(name: str) -> int | None:
    """The whole hours from UTC that a column's name gives, as `Date Time, GMT-05:00` does."""
    found = re.search(r"\b(?:UTC|GMT) ?([-+]\d\d?)(:?00)?(?![\d:])", name)
    return int(found[1]) if found and -12 <= int(found[1]) <= 14 else None
