"""Publish a dataset afresh. Its runs are replayed if its head is lost or outdated, or with `force`."""

from tradex.silver.commit import commit
from tradex.silver.operations.base import Operation
from tradex.silver.write import Write


class Rebuild(Operation):
    republishes = True

    def change(self, write: Write) -> None:
        if write.request.force:
            write.stored = None
        commit(write, None)
