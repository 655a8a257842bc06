"""Load what the source has that is new."""

from tradex.silver.commit import commit
from tradex.silver.operations.base import Operation
from tradex.silver.write import Write


class Ingest(Operation):
    is_always_recorded = False

    def change(self, write: Write) -> None:
        write.collect()
        commit(write, write.new_run("ingest") if write.has_news else None, polled=True)
