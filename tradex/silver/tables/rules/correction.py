"""A changed file replaces its own earlier rows on the days that it covers, and under the keys that it holds."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from tradex.clock import EARLIEST, LATEST, day_start, to_micros
from tradex.columnar.times import Flags, Integers
from tradex.publish.datasets import Part
from tradex.silver.parts import rows_from
from tradex.silver.tables.rules.base import LoadRule


class Correction(LoadRule, frozen=True):
    def applies(self) -> bool:
        return self.delivery.file.corrects

    def span(self) -> tuple[int, int]:
        return EARLIEST, LATEST

    def removes(self, stored: Part) -> Flags | bool:
        own = rows_from(stored, self.delivery.file.origin)
        is_near = own.any() and any(stored.first <= last and stored.last >= first for first, last in self._covered)
        return own & self.covers(self.files.times(stored)) if is_near else False

    def keeps_blanks(self, is_own: Flags) -> Flags:
        return is_own

    def wins(self, stored: pa.Table, incoming: pa.Table, is_own: Flags) -> Flags:
        return is_own

    def covers(self, times: Integers) -> Flags:
        return np.logical_or.reduce([(times >= first) & (times <= last) for first, last in self._covered])

    @cached_property
    def _covered(self) -> list[tuple[int, int]]:
        zone, now, cut_at = self.replay.timezone, to_micros(self.delivery.run.created_at), self.delivery.cut_at
        if self.replay.dataset.is_lookup:
            return [(EARLIEST, LATEST)]
        spans = [(now + 1, LATEST), *([] if cut_at is None else [(cut_at, cut_at)])]
        # A row dated in the future says nothing of which days the file covers.
        if past := [part for part in self.incoming if part.first <= now]:
            first, last = min(part.first for part in past), self.files.newest(past, now)
            spans.append((day_start(first, zone), day_start(last, zone, 1) - 1))
        return spans
