"""`load: replace_file`: a file is all that it has to say. Its earlier rows go, whatever their dates."""

from collections.abc import Sequence

import pyarrow as pa

from tradex.clock import EARLIEST, LATEST
from tradex.columnar.arrays import Mask
from tradex.publish.datasets import Part
from tradex.silver.parts import rows_from
from tradex.silver.tables.loads.ruled import Ruled
from tradex.silver.tables.rules.base import LoadRule
from tradex.silver.tables.rules.latest import Latest


class EarlierCopies(LoadRule, frozen=True):
    def applies(self) -> bool:
        return self.delivery.file.corrects or self.delivery.run.holds_records

    def span(self) -> tuple[int, int]:
        return EARLIEST, LATEST

    def removes(self, stored: Part) -> Mask:
        return rows_from(stored, self.delivery.file.origin)

    def keeps_blanks(self, is_own: Mask) -> Mask:
        return is_own

    def wins(self, stored: pa.Table, incoming: pa.Table, is_own: Mask) -> Mask:
        return is_own


class ReplaceFile(Ruled):
    def rule_types(self) -> Sequence[type[LoadRule]]:
        return EarlierCopies, Latest
