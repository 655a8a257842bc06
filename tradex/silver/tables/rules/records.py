"""Polls overlap, so a record with no key is known again by its content."""

from collections.abc import Iterator, Sequence

import numpy as np

from tradex.bronze.runs import BronzeRun
from tradex.columnar.arrays import Mask, is_true
from tradex.columnar.hashing import hash_rows
from tradex.plurals import counted, listed
from tradex.publish.datasets import Part
from tradex.silver.parts import Parts, rows_from
from tradex.silver.replay import Replay
from tradex.silver.tables.deliveries import Staged
from tradex.silver.tables.rules.base import LoadRule


class Records(LoadRule, frozen=True):
    def applies(self) -> bool:
        if not (self.incoming and self.delivery.run.holds_records) or self.replay.dataset.key:
            return False
        return not (self.replay.dataset.load == "append" and self._starts_past_all_fetched())

    def span(self) -> tuple[int, int]:
        return min(part.first for part in self.incoming), max(part.last for part in self.incoming)

    def recognises(self, stored: Part) -> Mask:
        return rows_from(stored, self.delivery.file.origin)

    def doubts(self, repeats: int) -> Iterator[str]:
        """A time cursor asks for some records again on purpose. An offset does not, and others need not."""
        run, dataset = self.delivery.run, self.replay.dataset
        is_past = run.cursor_type in ("offset", "text") or dataset.effective_source.has_sync_token
        resumes = run.operation == "ingest" and is_past and run.cursor_start
        if not repeats or dataset.replace_by or dataset.load == "replace_file":
            return
        is_idle = run.cursor_start == run.cursor_end and repeats == sum(part.rows for part in self.incoming)
        if resumes and not is_idle:
            mode = " or load: append" if run.cursor_type == "offset" and not dataset.load else ""
            yield (
                f"{counted(repeats, 'record')} came after the cursor with the values of a stored one, and with no key "
                f"counted as duplicate. If equal records can be new, set key{mode}, and run "
                f"`tradex backfill {self.replay.name}`."
            )
        elif (run.source_system, run.cursor_type) == ("python", "none") and self._lacks_rows_of_its_times(repeats):
            yield (
                f"{counted(repeats, 'record')} had the values of a stored one, and with no key counted as duplicate, "
                "though other stored rows of those times did not come again. If equal records can be new, give each "
                "an id and set key. If the function yields the whole table, set load: snapshot."
            )

    def _lacks_rows_of_its_times(self, repeats: int) -> bool:
        """A function that yields all rows, or all since some time, does not. One that empties a queue does."""
        if self.delivery.file.corrects or not self.replay.is_fresh(self.delivery.run):
            return False
        first, last = self.span()
        own = np.concatenate(list(map(self.files.times, self.incoming)))
        if repeats > int((own == first).sum()):
            # It goes back over several times. The latest so many records may begin in the middle of a day.
            first += 1
        times = map(self.files.times, self.files.between(first, last))
        # Its own new rows are stored by now.
        return sum(int(((t >= first) & (t <= last)).sum()) for t in times) > int((own >= first).sum())

    def _starts_past_all_fetched(self) -> bool:
        """A backfill, a reset or a fetch that stopped early can leave the offset before records that are loaded."""
        run = self.delivery.run
        if not (run.operation == "ingest" and run.cursor_type == "offset" and run.previous):
            return False
        last = BronzeRun.load(self.files.store, run.previous)
        has_moved = last.cursor_type == "offset" and last.cursor_end != last.cursor_start
        return has_moved and last.cursor_end == str(last.offset_reached)


def doubled_by_new_fields(replay: Replay, files: Parts, had: Sequence[str], staged: Staged) -> Iterator[str]:
    """A record that is fetched again with a further field no longer equals its stored row."""
    new, old = ([name for name in files.schema.names if (name in had) == was] for was in (False, True))
    run, parts = staged.delivery.run, staged.parts
    is_whole = staged.delivery.file.corrects or replay.dataset.load == "snapshot"
    if not (new and old and parts and run.holds_records) or replay.dataset.key or is_whole:
        return
    without, with_fields = [np.empty(0, np.uint64)], [np.empty(0, np.uint64)]
    for part in files.between(min(part.first for part in parts), max(part.last for part in parts)):
        table = files.read(part)
        hashes, is_blank = hash_rows(table, old), np.all([is_true(table[name].is_null()) for name in new], axis=0)
        without.append(hashes[is_blank])
        with_fields.append(hashes[~is_blank])
    if count := int(np.isin(np.concatenate(without), np.concatenate(with_fields)).sum()):
        yield (
            f"{counted(count, 'row')} may count twice: records came that differ from them only by the new "
            f"{listed(new, 3)}. Set key, or list what is new under drop."
        )
