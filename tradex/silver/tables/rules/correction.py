"""A changed file replaces its own earlier rows on the days that it covers, and under the keys that it holds.

An export that has rolled on starts in the middle of a day, and says nothing of that day's earlier rows.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from tradex.clock import EARLIEST, LATEST, day_start, to_micros
from tradex.columnar.arrays import Mask
from tradex.columnar.hashing import among, hash_rows
from tradex.columnar.times import Integers
from tradex.publish.datasets import Part
from tradex.silver.parts import rows_from
from tradex.silver.tables.difference import hashes_of
from tradex.silver.tables.rules.base import LoadRule


class Correction(LoadRule, frozen=True):
    def applies(self) -> bool:
        return self.delivery.file.corrects

    def span(self) -> tuple[int, int]:
        return EARLIEST, LATEST

    def removes(self, stored: Part) -> Mask | bool:
        own = rows_from(stored, self.delivery.file.origin)
        is_near = own.any() and any(stored.first <= last and stored.last >= first for first, last in self._covered)
        if is_near:
            own[own] = self.covers(self.files.times(stored)[own])
        return own & is_near

    def keeps_blanks(self, is_own: Mask) -> Mask:
        return is_own

    def wins(self, stored: pa.Table, incoming: pa.Table, is_own: Mask) -> Mask:
        return is_own

    def covers(self, times: Integers) -> Mask:
        return self._on_covered_days(times) & ~self._before_its_start(times)

    def spared(self) -> int:
        """How many of its stored rows stay only for lying before its start."""
        parts = self.files.between(day_start(self._past[0], self.replay.timezone), self._past[0]) if self._past else ()
        origin = self.delivery.file.origin
        return sum(int(self._before_its_start(self.files.times(p)[rows_from(p, origin)]).sum()) for p in parts)

    def _on_covered_days(self, times: Integers) -> Mask:
        return np.logical_or.reduce([(times >= first) & (times <= last) for first, last in self._covered])

    def _before_its_start(self, times: Integers) -> Mask:
        if self._past is None:
            return np.zeros(len(times), np.bool_)
        first = self._past[0]
        early = (times >= day_start(first, self.replay.timezone)) & (times < first) & (times != self.delivery.cut_at)
        # Only now may the earlier copy have to be read.
        return early & (times < self._start(first)) if early.any() else early

    def _start(self, first: int) -> int:
        """The time before which it removes nothing, given that of its first row."""
        zone, earlier = self.replay.timezone, () if self.delivery.file.has_grown else self.delivery.earlier()
        if (span := self._span_of(earlier)) is None or day_start(span[0], zone) < day_start(first, zone):
            return first
        if day_start(span[0], zone) > first:
            return EARLIEST
        if first > span[1] and self.files.snapshot.key and not self._shares_a_key(earlier):
            return first
        # What lies before both copies is from one that had rolled on before.
        return min(first, span[0])

    def _shares_a_key(self, earlier: Sequence[Part]) -> bool:
        key = self.files.snapshot.key
        own = np.sort(hashes_of(self.files, self.stated, key))
        return any(among(hash_rows(self.files.read(part, key), key), own).any() for part in earlier)

    @cached_property
    def _past(self) -> tuple[int, int] | None:
        return None if self.replay.dataset.is_lookup else self._span_of(self.stated)

    def _span_of(self, parts: Sequence[Part]) -> tuple[int, int] | None:
        """A copy's first and last time. A row dated in the future says nothing of which days it covers."""
        now = to_micros(self.delivery.run.created_at)
        past = [part for part in parts if part.first <= now]
        return (min(part.first for part in past), self.files.newest(past, now)) if past else None

    @cached_property
    def _covered(self) -> list[tuple[int, int]]:
        zone, now, cut_at = self.replay.timezone, to_micros(self.delivery.run.created_at), self.delivery.cut_at
        if self.replay.dataset.is_lookup:
            return [(EARLIEST, LATEST)]
        spans = [(now + 1, LATEST), *([] if cut_at is None else [(cut_at, cut_at)])]
        if self._past:
            spans.append((day_start(self._past[0], zone), day_start(self._past[1], zone, 1) - 1))
        return spans
