"""A new line may change how a file's old lines are read, as by showing its decimal mark. Their old rows then go."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tradex.clock import EARLIEST, LATEST
from tradex.columnar.arrays import Mask
from tradex.columnar.hashing import Hashes, among
from tradex.columnar.matching import surplus
from tradex.publish.datasets import Part
from tradex.silver.parts import rows_from
from tradex.silver.tables.deliveries import has_grown
from tradex.silver.tables.difference import hashes_of
from tradex.silver.tables.rules.base import LoadRule


class Reread(LoadRule, frozen=True):
    def applies(self) -> bool:
        return has_grown(self.replay, self.delivery.file)

    def span(self) -> tuple[int, int]:
        return EARLIEST, LATEST

    def removes(self, stored: Part) -> Mask | bool:
        if not (own := rows_from(stored, self.delivery.file.origin)).any():
            return False
        hashes = self._hashes([stored])
        # Only now may the earlier copy have to be read.
        return bool((own & ~among(hashes, self._stated_hashes)).any()) and own & np.isin(hashes, self._lapsed)

    @cached_property
    def _stated_hashes(self) -> Hashes:
        return np.sort(self._hashes(self.stated))

    @cached_property
    def _lapsed(self) -> Hashes:
        """The rows that the earlier copy gave and this one does not. Its origin may have others, from before."""
        before = self._hashes(self.delivery.earlier())
        return before[surplus(before, self._stated_hashes)]

    def _hashes(self, parts: Sequence[Part]) -> Hashes:
        return hashes_of(self.files, parts, self.files.schema.names)
