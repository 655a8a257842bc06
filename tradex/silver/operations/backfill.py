"""Load a range again, and let in the rows that were held for being late."""

from tradex.clock import EARLIEST, LATEST
from tradex.silver.commit import commit
from tradex.silver.operations.base import Operation
from tradex.silver.write import Write


class Backfill(Operation):
    def change(self, write: Write) -> None:
        write.collect(backfills=True)
        start, end = write.request.start, write.request.end
        run = write.new_run("ingest") if write.has_news else None
        if write.last or write.collected.arrivals.to_load:
            span = (EARLIEST if start is None else start, LATEST if end is None else end)
            run = write.new_run("backfill").replace(released=span)
        commit(write, run, polled=True, resets_watermark=write.request.reset_cursor)
