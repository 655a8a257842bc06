"""The groups and series of a dataset that have fallen behind the others."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal

import numpy as np
from msgspec import Struct

from tradex.clock import from_micros, local_time
from tradex.columnar.times import Integers
from tradex.config.datasets import Dataset
from tradex.config.definition import Definition
from tradex.expressions.metrics.parser import parse_metric
from tradex.plurals import listed
from tradex.publish.datasets import Head
from tradex.queries.gaps import working_time
from tradex.silver import watermarks
from tradex.silver.series import current, observations
from tradex.silver.views import View
from tradex.store.base import Store

# A period is dated at its start and published after its end, so a fresh figure can be two periods old.
PERIODS_BEHIND = 3
# How many of a series' last times show how often it has a value.
_RECENT = 8
# Publishers keep discontinued series in their files, which must not make those stale for ever.
_FORGOTTEN_AFTER = timedelta(days=365)
_NAMES_SHOWN = 6
# A snapshot never changes, so a page that asks again and again reads each once.
_REMEMBERED = 64
_tails: dict[str, dict[str, Integers]] = {}


class Awaited(Struct, frozen=True):
    """A group of `complete.per`, or a series."""

    kind: Literal["group", "series"]
    name: str
    newest_event: datetime
    # Whether it is later than `expect_every` allows.
    stale: bool


def awaited_groups(dataset: Dataset, head: Head, timezone: str, now: datetime) -> list[Awaited]:
    """The groups that held the watermark back at the last run, the slowest first."""
    every = dataset.expect_every
    return [
        Awaited(
            "group",
            group.name,
            from_micros(group.newest),
            every is not None and working_time(group.heard_at, now, dataset.business_days, timezone) > every,
        )
        for group in watermarks.awaited_groups(dataset, head, head.committed_at)
    ]


def overdue_series(store: Store, definition: Definition, name: str, head: Head, until: datetime) -> list[Awaited]:
    """The series that have missed several values of their own frequency while others went on, and have not ended."""
    dataset = definition.datasets[name]
    if dataset.kind != "series" or dataset.sparse or dataset.complete.per:
        return []
    if not (dataset.expect_every and head.snapshot and head.newest is not None):
        return []
    found, newest = [], from_micros(head.newest)
    read = {ref.code for metric in definition.metrics.values() for ref in parse_metric(metric.expression).refs}
    for code, times in _last_times(store, head.snapshot).items():
        last, steps = from_micros(int(times[-1])), np.diff(times)
        step = max(timedelta(microseconds=int(np.median(steps)) if len(steps) else 0), dataset.expect_every)
        waited = working_time(last, until, dataset.business_days, definition.timezone)
        if last >= newest or waited <= PERIODS_BEHIND * step + dataset.lateness:
            continue
        is_forgotten = code not in read and newest - last > PERIODS_BEHIND * step + _FORGOTTEN_AFTER
        if not (is_forgotten or watermarks.is_idle(dataset, last + step, newest)):
            found.append(Awaited("series", code, last, stale=True))
    return sorted(found, key=lambda one: (one.newest_event, one.name))


def _last_times(store: Store, snapshot_key: str) -> dict[str, Integers]:
    """Each series' last few times. Files are read from the newest back, until each has shown two."""
    if snapshot_key in _tails:
        return _tails[snapshot_key]
    view = View.of(store, snapshot_key, None)
    codes = view.snapshot.series_codes
    seen: dict[str, Integers] = defaultdict(lambda: np.empty(0, np.int64))
    for chunk in sorted(view.chunks(), key=lambda chunk: -chunk.last) if len(codes) > 1 else ():
        if all(len(seen[code]) > 1 for code in codes):
            break
        for code, times in observations.times_by_code(current.read(view.parts, chunk)):
            seen[code] = np.concatenate([times[-_RECENT:], seen[code]])[-_RECENT:]
    if len(_tails) >= _REMEMBERED:
        _tails.clear()
    _tails[snapshot_key] = {code: times for code, times in seen.items() if len(times)}
    return _tails[snapshot_key]


def waiting_for(name: str, dataset: Dataset, awaited: Sequence[Awaited], timezone: str) -> str:
    """Who is waited for, and what to set if they will never come."""
    what = "/".join(dataset.complete.per) if awaited[0].kind == "group" else "series"
    names = listed([f"{one.name} (last row {local_time(one.newest_event, timezone)})" for one in awaited], _NAMES_SHOWN)
    if dataset.idle_timeout:
        return f"waits for {what} {names}, until silent for its idle_timeout"
    return f"waits for {what} {names}. If one will never come, set `idle_timeout` on {name}"
