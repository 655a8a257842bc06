"""Folding an upsert's rows into the log, and bringing the visible rows to what the entries of their keys come to."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from tradex.columnar.arrays import Mask, is_true, keep, scalar, take, to_arrow
from tradex.columnar.hashing import among, hash_rows
from tradex.columnar.matching import row_ids, rows_equal, surplus
from tradex.columnar.times import integers
from tradex.parallel import cpu_map
from tradex.plurals import counted
from tradex.publish.datasets import LOG, LogEntry, Part
from tradex.silver import quarantine
from tradex.silver.replay import Outcome
from tradex.silver.tables import log, staging
from tradex.silver.tables.deliveries import Delivery
from tradex.silver.tables.difference import PartRows
from tradex.silver.tables.loads.base import Load
from tradex.silver.tables.loads.derived import require_inputs
from tradex.silver.tables.log import GONE, LACKS, RANK, REMOVAL, KeyedEntries
from tradex.silver.tables.repeats import tie_warnings


def entry_of(part: Part) -> LogEntry:
    assert part.entry, "ChangeStager gives one to each part"
    return part.entry


class _Current(Struct, frozen=True):
    """The rows that some entries come to, with the number of each one's key and the place of its last entry."""

    rows: pa.Table
    keys: np.ndarray
    places: np.ndarray


class Fold:
    """Some parts of a delivery, put among the earlier entries of their keys."""

    def __init__(self, load: Load, delivery: Delivery, parts: Sequence[PartRows], outcome: Outcome) -> None:
        self.draft, self.replay, self.index = load.draft, load.replay, load.index
        self.delivery, self.parts, self.outcome, self.counts = delivery, parts, outcome, outcome.counts
        self.key, self.sorts_by = self.draft.snapshot.key, load.log_order().sorts_by
        self.indexes_records = load.indexes_records(delivery)
        self.incoming = pa.concat_tables(log.read(self.draft, some.part, some.chosen) for some in parts)

    def apply(self) -> int:
        """Fold the parts in, and give the number of stored rows that are deleted."""
        entries = pa.concat_tables([self.incoming, *self._earlier()])
        line = self._with_removals_placed(KeyedEntries.of(entries, self.key, self.sorts_by))
        before = self._current(line.only(~self._is_new(line)))
        line = self._without_repeats(self._without_ties(line))
        line = self._without_held(line, before)
        require_inputs(self.replay, self.delivery, line)
        self._count(line)
        self._log(line)
        return self._show(before, self._current(line))

    def _is_new(self, line: KeyedEntries) -> Mask:
        return line.places < self.incoming.num_rows

    def _earlier(self) -> list[pa.Table]:
        draft, wanted = self.draft, np.sort(self.index.hashes(self.incoming))

        def entries(part: Part) -> pa.Table | None:
            rows = among(self.index.hashes(draft.read(part, self.key)), wanted)
            return log.read(draft, part, rows) if rows.any() else None

        names = self.index.partitions_for(wanted, [name.removeprefix(LOG) for name in draft.log_names()])
        return [table for table in cpu_map(entries, [p for n in names for p in draft.of(LOG + n)]) if table is not None]

    def _with_removals_placed(self, line: KeyedEntries) -> KeyedEntries:
        """A bare key to delete has no `newest_by`, and so sorts last. It takes that of the state that it ends."""
        entries, column = line.entries, self.sorts_by
        is_bare = self._is_new(line) & (integers(entries[GONE]) == REMOVAL)
        if column is None or not is_bare.any():
            return line
        sources = np.maximum.accumulate(np.arange(len(is_bare)) * (~is_bare | line.is_first))
        values = entries[column].take(to_arrow(sources))
        entries = entries.set_column(entries.schema.get_field_index(column), column, values)
        is_unknown = is_bare[sources]
        self.counts.unknown += int(is_unknown.sum())
        return KeyedEntries(entries, line.keys, line.places).only(~is_unknown)

    def _same_as_previous(self, line: KeyedEntries) -> Mask:
        states, is_gone = line.states(), line.is_gone
        same_row = rows_equal(states, log.previous(states)) | is_gone
        return ~line.is_first & (is_gone == np.roll(is_gone, 1)) & same_row

    def _without_ties(self, line: KeyedEntries) -> KeyedEntries:
        """Of a delivery's states of a key that nothing but their lines puts in order, only the last counts."""
        is_new, ties, same = self._is_new(line), line.ties(self.sorts_by or RANK), self._same_as_previous(line)
        clashes = is_new & ties & ~same & (integers(line.entries[GONE]) != REMOVAL)
        if self.sorts_by:
            self.outcome.warnings += tie_warnings(self.replay, self.delivery.label, line.entries, clashes)
        if (beats := ties & is_new & np.roll(is_new, 1)).any():
            beats &= line.ties(LACKS)  # a page with other columns adds to the state before it
            # A delete stays if the next state lacks columns, which would otherwise keep the deleted values.
            is_partial = is_true(pc.not_equal(line.entries[LACKS], scalar("[]"))) & ~line.is_gone
            beats &= ~(is_partial & np.roll(line.is_gone, 1))
        self.counts.duplicate += int((beats & same).sum())
        self.counts.outdated += int((beats & ~same).sum())
        return line.only(~np.roll(beats, -1))

    def _without_repeats(self, line: KeyedEntries) -> KeyedEntries:
        """Leave out what the log says already. Under `newest_by`, the same state at another time is news."""
        is_new = self._is_new(line)
        repeats = is_new & self._same_as_previous(line)
        if self.sorts_by:
            repeats &= line.ties(self.sorts_by) & (line.ties(LACKS) | line.is_gone)
        # With nothing to order them by, no older state can come after a delete.
        is_idle = is_new & line.is_first & line.is_gone & (self.sorts_by is None)
        self.counts.duplicate += int(repeats.sum())
        self.counts.unknown += int(is_idle.sum())
        return line.only(~repeats & ~is_idle)

    def _without_held(self, line: KeyedEntries, before: _Current) -> KeyedEntries:
        """Hold each change to a row that is, or would be, older than the reprocess window."""
        draft, run = self.draft, self.delivery.run
        if run.horizon is None:
            return line
        timed = log.has_time(line.entries, draft.snapshot.event_time)
        late = np.isin(line.keys, before.keys[self.replay.too_late(run, draft.times_of(before.rows))])
        late[timed] |= self.replay.too_late(run, draft.times_of(keep(line.entries, timed)))
        late &= self._is_new(line)
        for partition, entries in self._by_partition(line.only(late)):
            rows, names = log.unmarked(entries), draft.schema.names
            known = [hash_rows(draft.read(part), names) for part in draft.of(partition) if part.role == "held"]
            fresh = keep(rows, surplus(hash_rows(rows, names), np.concatenate([np.empty(0, np.uint64), *known])))
            self.counts.held += fresh.num_rows
            self.counts.duplicate += rows.num_rows - fresh.num_rows
            draft.add(draft.write(fresh, partition, "held", merged=True) if fresh.num_rows else None)
        return line.only(~late)

    def _count(self, line: KeyedEntries) -> None:
        counts, is_new, places = self.counts, self._is_new(line), np.arange(len(line.keys))
        next_stored = np.minimum.accumulate(np.where(is_new, len(places), places)[::-1])[::-1]
        is_outdated = is_new & (next_stored < len(places)) & (line.keys.take(next_stored, mode="clip") == line.keys)
        applies, same = is_new & ~is_outdated, self._same_as_previous(line)
        is_live = ~line.is_gone & log.has_time(line.states(), self.draft.snapshot.event_time)
        was_live = ~line.is_first & np.roll(is_live, 1)
        counts.outdated += int(is_outdated.sum())
        counts.new += int((applies & is_live & ~was_live).sum())
        counts.updated += int((applies & is_live & was_live & ~same).sum())
        counts.duplicate += int((applies & is_live & was_live & same).sum())
        counts.deleted += int((applies & ~is_live & was_live).sum())
        counts.unknown += int((applies & ~is_live & ~was_live).sum())
        if (timeless := applies & ~is_live & ~line.is_gone).any():
            example = quarantine.spell(line.entries.select(self.key), int(timeless.argmax()))
            self.outcome.warnings.append(
                f"{self.delivery.label} has no event_time, and changes {counted(int(timeless.sum()), 'key')} that "
                f"{self.replay.name} does not hold, such as {example}. They show once a delivery gives their time."
            )

    def _by_partition(self, line: KeyedEntries) -> Iterator[tuple[str, pa.Table]]:
        """New entries in the order in which they came, for each staged part that has some."""
        order, start = np.argsort(line.places), 0
        for some in self.parts:
            first, end = line.places[order].searchsorted([start, start := start + int(some.chosen.sum())])
            if end > first:
                yield some.part.partition, take(line.entries, order[first:end])

    def _log(self, line: KeyedEntries) -> None:
        new = line.only(self._is_new(line))
        if self.indexes_records:
            self.outcome.records.append(log.unmarked(new.entries))
        if len(new.keys) == self.incoming.num_rows and not (integers(new.entries[GONE]) == REMOVAL).any():
            for some in self.parts:
                log.add(self.draft, some.part, entry_of(some.part), some.part.rank, some.chosen)
        else:
            for partition, entries in self._by_partition(new):
                log.add_entries(self.draft, entries, partition)

    def _current(self, line: KeyedEntries) -> _Current:
        states = line.states()
        shown = line.is_last & ~line.is_gone & log.has_time(states, self.draft.snapshot.event_time)
        return _Current(keep(states, shown), line.keys[shown], line.places[shown])

    def _show(self, before: _Current, after: _Current) -> int:
        """Bring the visible rows from one to the other, and say how many keys that deletes."""
        _, old, new = np.intersect1d(before.keys, after.keys, assume_unique=True, return_indices=True)
        same = rows_equal(take(before.rows, old), take(after.rows, new))
        self._take_out(take(before.rows, np.delete(np.arange(len(before.keys)), old[same])))
        changed = np.delete(np.arange(len(after.keys)), new[same])
        rows, replay = take(after.rows, changed[np.argsort(after.places[changed])]), self.replay
        if rows.num_rows and replay.is_fresh(self.delivery.run):
            self._check(rows)
        for name, piece in staging.partitioned(replay, self.draft, rows):
            origins = [(self.delivery.file.origin, piece.num_rows)]
            self.draft.add(self.draft.write(piece, name, origins=origins, rank=self.delivery.rank))
        return len(before.keys) - len(old)

    def _check(self, rows: pa.Table) -> None:
        """A check on a column that the delivery lacks can only be made now, when it is too late to set a row aside."""
        rules, timezone, label = self.replay.dataset.rules, self.replay.timezone, self.delivery.label
        if self.replay.quarantines(self.delivery.run):
            self.outcome.warnings += quarantine.merged_warnings(rows, rules, timezone, label)
        else:
            quarantine.require_checks(rows, rules, timezone, label)

    def _take_out(self, rows: pa.Table) -> None:
        draft = self.draft
        for name, piece in staging.partitioned(self.replay, draft, rows):
            wanted, keys, times = np.sort(self.index.hashes(piece)), piece.select(self.key), draft.times_of(piece)
            for part in list(draft.of(name)):
                if part.role == "rows" and part.first <= times.max() and part.last >= times.min():
                    stored = draft.read(part, self.key)
                    if (found := among(self.index.hashes(stored), wanted)).any():
                        theirs, ours = (ids.view(np.uint64) for ids in row_ids([keep(stored, found), keys], self.key))
                        found[found] = among(theirs, np.sort(ours))
                        draft.drop_rows(part, found)
