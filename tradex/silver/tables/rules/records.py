"""Polls overlap, so a record with no key is known again by its content."""

from tradex.columnar.arrays import Mask
from tradex.publish.datasets import Part
from tradex.silver.parts import rows_from
from tradex.silver.tables.rules.base import LoadRule


class Records(LoadRule, frozen=True):
    def applies(self) -> bool:
        return bool(self.incoming) and self.delivery.run.holds_records and not self.replay.dataset.key

    def span(self) -> tuple[int, int]:
        return min(part.first for part in self.incoming), max(part.last for part in self.incoming)

    def recognises(self, stored: Part) -> Mask:
        return rows_from(stored, self.delivery.file.origin)
