"""Replaying only the partitions of a table that a retraction or a backfill touches.

What a partition holds depends only on the deliveries that fed it, the other copies of their files, and the partitions
that have had one of its keys. Those deliveries are replayed aside, and the partitions take the place of the stored
ones. Wherever that cannot be shown to equal a whole replay, this raises NeedsReplay.
"""

from collections.abc import Collection, Sequence

import numpy as np
from msgspec.structs import replace

from tradex.bronze.runs import REMOTE
from tradex.columnar.hashing import Hashes
from tradex.periods import MONTHS_IN
from tradex.publish.datasets import LOG, PartitionFeed
from tradex.silver import attention, provenance
from tradex.silver.draft import Draft
from tradex.silver.parts import rows_from
from tradex.silver.replay import NeedsReplay, Outcome, Replay
from tradex.silver.tables import overlaps
from tradex.silver.tables.builder import build_table, load_of
from tradex.silver.tables.deliveries import Delivery, deliveries_of
from tradex.silver.tables.key_index import KeyIndex, slot_of
from tradex.silver.tables.rollback import state_before
from tradex.silver.tables.rules.replace_by import group_periods
from tradex.store.records import measure

# Each round reads its deliveries again, and takes in the partitions that share a key with those of the last.
_ROUNDS = 4
# Past this share of all bytes, a whole replay costs little more.
_MOST_READ = 0.6
# By partition strategy: the periods that lie within a partition.
_WITHIN = {"event_date": ("day",), "year_month": ("day", "month"), "year": ("day", *MONTHS_IN)}


def replay_table(replay: Replay, draft: Draft) -> Outcome:
    """Apply what the last run retracts or lets in to the partitions that it touches, and then its own files."""
    run = replay.runs[-1]
    if draft.snapshot.feeds is None or not (run.retracted or provenance.late_partitions(draft.snapshot, run)):
        raise NeedsReplay
    if before := state_before(replay, draft):
        draft.open(before)
        return Outcome()
    _Repair(replay, draft, draft.snapshot.feeds).run()
    draft.snapshot = draft.preview()
    return build_table(replace(replay, runs=[run], from_nothing=False), draft, None)


class _Repair:
    def __init__(self, replay: Replay, draft: Draft, fed: dict[str, PartitionFeed]) -> None:
        *earlier, self.last = replay.runs
        self.replay = replace(replay, runs=[*earlier, self.last.replace(files=(), standing=None)], fresh=None)
        self.draft, self.feeds, self.load = draft, fed, load_of(replay, draft)
        self.before = list(deliveries_of(replace(replay, runs=earlier)))
        gone = set(self.last.retracted)
        self.retracted = [one for one in self.before if any(file.key in gone for file in one.files)]

    def run(self) -> None:
        snapshot = self.draft.snapshot
        names = provenance.late_partitions(snapshot, self.last)
        if not self._is_local() or any(provenance.holds(snapshot.shapers, one.rank) for one in self.retracted):
            raise NeedsReplay
        if overlaps.standing(snapshot.notices):
            raise NeedsReplay  # Such a notice is on two files.
        copies = self._with_copies(self.retracted)
        names |= provenance.fed_by(self.feeds, [one.rank for one in copies]) | self._shared_with_retracted()
        if self._only_added(names, copies):
            self._drop(names)
        else:
            self._replay(names)
        self.draft.added, self.draft.removed = [], []

    def _is_local(self) -> bool:
        """Whether a delivery reaches into other partitions than its own only by keys and by its earlier copies."""
        dataset = self.replay.dataset
        if not self.load.is_local or any(one.file.origin == REMOTE and one.file.corrects for one in self.before):
            return False
        if dataset.is_lookup or not dataset.replace_by:
            return True
        within = _WITHIN.get(dataset.partition_strategy, ())
        return len(dataset.event_time) == 1 and not group_periods(dataset).isdisjoint(within)

    def _with_copies(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        ranks, origins = {one.rank for one in deliveries}, {one.file.origin for one in deliveries} - {REMOTE}
        return [one for one in self.before if one.rank in ranks or one.file.origin in origins]

    def _aside(self) -> Draft:
        """An empty table with the stored one's columns."""
        snapshot = self.draft.snapshot.replace(
            partitions=(), logged=(), notices=(), newest_dump=None, has_older_files=False, growing={}
        )
        return Draft(self.draft.store, snapshot.replace(sparse_columns=(), last_lacked=()), self.draft.folder)

    def _shared_with_retracted(self) -> set[str]:
        """The partitions that have had a key of a retracted delivery. Only its files tell all of those."""
        if not (self.draft.snapshot.key and self.retracted):
            return set()
        load = load_of(self.replay, self._aside())
        for file in (file for one in self.retracted for file in one.files):
            if measure(load.stager.path(file))[1] != file.fetched.hash:
                raise NeedsReplay
        parts = [part for one in load.stager.stage_all(self.retracted) for part in one.parts]
        if load.draft.schema != self.draft.schema:
            raise NeedsReplay
        load.index.extend(parts)
        return self._sharing(load.draft, {part.partition for part in parts})

    def _sharing(self, aside: Draft, names: Collection[str]) -> set[str]:
        """The partitions that have had a key which these have in `aside`."""
        slots, found = np.array([slot_of(name) for name in names], np.uint64), set[str]()
        for segment in aside.key_index:
            entries: Hashes = np.fromfile(aside.attached[segment.key], np.uint64)
            hashes = KeyIndex.shortened(entries)
            found.update(self.load.index.partitions_for(hashes[np.isin(entries - hashes, slots)], list(self.feeds)))
        return found

    def _only_added(self, names: Collection[str], copies: Sequence[Delivery]) -> bool:
        """Whether the retracted files only added rows, which no later delivery has met."""
        if not copies or len(copies) > len({one.file.origin for one in self.retracted} - {REMOTE}):
            return False
        first = min(one.rank for one in copies)
        # A file of the log that was joined from several does not say whose entries it has.
        is_joined = any(part.entry is None for name in names for part in self.draft.of(LOG + name))
        # Files that are dated by name apply out of order, and a group that is replaced may have had only hidden rows.
        if self.draft.snapshot.newest_dump is not None or self.replay.dataset.replace_by:
            first = 1
        return not is_joined and all(self.feeds[name].last_tangled < first for name in names)

    def _drop(self, names: Collection[str]) -> None:
        draft, ranks = self.draft, {one.rank for one in self.retracted}
        origins = {one.file.origin for one in self.retracted}
        for name in sorted(names):
            for part in list(draft.of(name)):
                if own := origins.intersection(origin for origin, _ in part.origins):
                    draft.drop_rows(part, np.logical_or.reduce([rows_from(part, origin) for origin in own]))
            for part in [part for part in draft.of(LOG + name) if part.rank in ranks]:
                draft.exchange(part, None)
        for origin in origins:
            attention.clear(draft, origin)

    def _replay(self, names: set[str]) -> None:
        total = sum(file.fetched.size for one in self.before for file in one.files)
        for _ in range(_ROUNDS):
            ranges = provenance.ranges_of(self.feeds, names, self.replay.runs)
            chosen = self._with_copies([*self.retracted, *(one for one in self.before if ranges(one.rank))])
            if sum(file.fetched.size for one in chosen for file in one.files) > _MOST_READ * total:
                break
            aside = self._aside()
            build_table(replace(self.replay, only=frozenset(one.rank for one in chosen)), aside, None)
            if aside.schema != self.draft.schema or aside.snapshot.feeds is None:
                break
            # A notice is on a whole file, so all that such a file fed must be replayed.
            subjects = self._subjects(aside, chosen)
            noticed = [one.rank for one in chosen if one.file.origin in subjects]
            if (wider := names | self._sharing(aside, names) | provenance.fed_by(self.feeds, noticed)) == names:
                self._adopt(aside, names, subjects)
                return
            names = wider
        raise NeedsReplay

    def _subjects(self, aside: Draft, chosen: Sequence[Delivery]) -> set[str]:
        """The replayed files that have or had a notice. Only one on ignored revisions is the same in part."""
        origins = {one.file.origin for one in chosen} | {attention.EARLIER}
        notices = [one for one in (*self.draft.snapshot.notices, *aside.snapshot.notices) if one.subject in origins]
        if any(one.kind != attention.IGNORED or one.subject in (attention.EARLIER, REMOTE) for one in notices):
            raise NeedsReplay
        return {one.subject for one in notices}

    def _adopt(self, aside: Draft, names: Collection[str], subjects: Collection[str]) -> None:
        draft, theirs = self.draft, aside.snapshot
        provenance.take_over(draft, aside, [*names, *(LOG + name for name in names)])
        for subject in subjects:
            attention.clear(draft, subject)
        for notice in theirs.notices:
            attention.add(draft, notice)
        # Spans that are too wide only make a later correction look more closely.
        replacers = dict(draft.snapshot.replacers or {})
        for origin, span in (theirs.replacers or {}).items():
            times = (*span, *replacers.get(origin, ()))
            replacers[origin] = min(times), max(times)
        draft.snapshot = draft.snapshot.replace(
            feeds=theirs.feeds, held_before=theirs.held_before, replacers=replacers, growing={}
        )
