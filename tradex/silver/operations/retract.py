"""Take a file or a whole run out, by replaying the others."""

from tradex.bronze.intake import loaded_as
from tradex.bronze.runs import live_origin, to_retract
from tradex.clock import iso
from tradex.models import source_files
from tradex.plurals import counted
from tradex.publish.datasets import Snapshot
from tradex.silver.commit import commit
from tradex.silver.operations.base import Operation
from tradex.silver.write import Write


class Retract(Operation):
    def change(self, write: Write) -> None:
        target = live_origin(write.request.target or "")
        if present := write.request.present:
            with write.attempt.backend.ledger.read() as db:
                target = live_origin(loaded_as(write.name, target, source_files.known(db, write.name), present.count))
        keys = to_retract(write.name, target, lambda: write.history)
        before = write.stored
        commit(write, write.new_run("retract").replace(retracted=keys) if keys else None)
        head, notes = write.head, write.summary.notes
        if not keys:
            notes.append(f"{target} is retracted already")
        elif before and head and head.snapshot:
            after = Snapshot.load(write.store, head.snapshot)
            notes.append(f"{target} is retracted: {counted(before.rows, 'row')} before, {after.rows:,} now")
            if write.dataset.effective_source.has_cursor:
                notes.append(
                    f"the cursor stays, so those records are fetched again only by: tradex backfill {write.name}"
                )
            if head.watermark is not None and (head.newest is None or head.newest < head.watermark):
                notes.append(
                    f"the watermark stays at {iso(head.watermark)}, past the newest row. "
                    f"To move it back: tradex backfill {write.name} --reset-cursor"
                )
