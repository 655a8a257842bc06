"""Move the watermark over rows that were dated in the future, without asking the source."""

from tradex.silver.commit import commit
from tradex.silver.operations.base import Operation
from tradex.silver.write import Write


class Advance(Operation):
    def change(self, write: Write) -> None:
        commit(write, None)
