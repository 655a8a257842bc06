"""`load: snapshot`: a delivery is the whole table, or the whole of each `replace_by` group that it holds."""

import shlex
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from tradex.bronze.runs import REMOTE
from tradex.clock import DAY, EARLIEST, LATEST, to_micros
from tradex.columnar.arrays import keep
from tradex.columnar.hashing import Hashes, among, hash_rows
from tradex.columnar.matching import row_ids, surplus
from tradex.columnar.times import integers
from tradex.config.datasets import FILENAME
from tradex.errors import DataError
from tradex.expressions.rows.parser import parse_row
from tradex.plurals import listed
from tradex.publish.datasets import LogOrder, Part
from tradex.readers.values.types import is_moment
from tradex.silver import attention, quarantine
from tradex.silver.replay import Outcome
from tradex.silver.tables import difference, log, losses, overlaps
from tradex.silver.tables.deliveries import Delivery, Staged
from tradex.silver.tables.difference import Difference, PartRows, content_of, count, hashes_of, key_hashes, narrowed
from tradex.silver.tables.loads import dumps, quarantined_keys
from tradex.silver.tables.loads.base import Load
from tradex.silver.tables.loads.changes import ChangeStager, warn_if_misspelt
from tradex.silver.tables.rules.replace_by import ReplaceBy
from tradex.silver.tables.schemas import conform
from tradex.silver.tables.staging import Stager


class _DumpStager(Stager):
    """Gives each part its `content`, and writes none whose rows the table has in one file already."""

    @cached_property
    def _stored(self) -> dict[tuple[str, int | None, int], Part]:
        return {(part.partition, part.content, part.rows): part for part in self.draft.between()}

    def make_part(self, delivery: Delivery, partition: str, rows: pa.Table) -> Part:
        content = content_of(hash_rows(rows, rows.column_names))
        if stored := self._stored.get((partition, content, rows.num_rows)):
            return stored.replace(origins=((delivery.file.origin, rows.num_rows),), ranks=())
        return super().make_part(delivery, partition, rows).replace(content=content)


class _MarkedDumpStager(ChangeStager, _DumpStager):
    """Puts the rows that `delete_when` chooses in parts of the role log. They date a file, and name keys that go."""

    without = Stager.without

    def write(self, staged: Staged, table: pa.Table) -> None:
        stands, table = integers(table[log.GONE]) == log.STATE, log.unmarked(table)
        if stands.any():
            Stager.write(self, staged, keep(table, stands))
        if not stands.all():
            staged.parts.append(Stager.make_part(self, staged.delivery, "", keep(table, ~stands)).replace(role="log"))


class WholeTable(Load):
    is_local = False
    # By the rank of each snapshot: its time, and whether a newer one has replaced it already.
    _times: dict[int, int]
    _outdated: set[int]
    _flawed: dict[int, list[Staged]]
    _newest: Delivery | None

    def stager_type(self) -> type[Stager]:
        has_deletes = any(file.deletes for run in self.replay.runs for file in run.files)
        return _MarkedDumpStager if self.dataset.delete_when or has_deletes else _DumpStager

    def log_order(self) -> LogOrder:
        column, schema = self.dataset.newest_by, self.draft.schema
        is_dated = column == FILENAME or (column in schema.names and is_moment(schema.field(column).type))
        return LogOrder(sorts_by=log.SINCE if is_dated else None)

    def deliveries(self) -> list[Delivery]:
        return dumps.with_standing(self.replay, super().deliveries())

    def arrange(self, staged: Sequence[Staged]) -> Sequence[Staged]:
        if self.dataset.replace_by:
            self.index.extend([part for one in staged for part in one.parts if part.role == "rows"])
        warn_if_misspelt(self.dataset, self.draft.schema.names, staged)
        found = dumps.gather(self, staged)
        self._flawed = {dump.staged.delivery.rank: dump.flawed for dump in found}
        self._times = {dump.staged.delivery.rank: dump.since for dump in found}
        self._outdated = {dump.staged.delivery.rank for dump in found if dump.is_outdated}
        self._newest = found[-1].staged.delivery if found else None
        return [dump.staged for dump in found]

    def apply(self, staged: Staged, outcome: Outcome) -> None:
        draft, delivery, counts, had = self.draft, staged.delivery, outcome.counts, self.draft.rows
        marked = [part for part in staged.parts if part.role == "log"]
        parts = self._each_key_once(replace(staged, parts=[part for part in staged.parts if part.role == "rows"]))
        named = [*parts, *self._naming_groups(marked)] if self.dataset.replace_by else []
        groups = ReplaceBy(self.replay, draft, delivery, named) if self.dataset.replace_by else None
        stored = list(draft.between(*groups.span()) if groups and named else () if groups else draft.between())
        change = Difference.between(draft, stored, parts)
        for some in change.gone if groups else ():
            some.chosen &= groups is not None and groups.removes(some.part)
        if delivery.run.has_only_changes and (not groups or delivery.run.cursor_type == "column"):
            self._spare_unnamed(change, [*parts, *marked])
        if groups and marked and (key := draft.snapshot.key):
            # A key that is marked as deleted goes, even from a group that otherwise stays.
            keys = np.setdiff1d(hashes_of(draft, marked, key), hashes_of(draft, parts, key))
            self._take_out(change, keys, self._near(keys))
        self._hold_late(change, delivery, groups, outcome)
        self._displace(change, delivery, bool(groups))
        outcome.warnings += quarantined_keys.spare(self, change, self._flawed[delivery.rank])
        deleted = change.deleted(draft)
        came = [self._subset(some.part, some.chosen) for some in change.came if some.chosen.any()]
        for some in change.gone:
            if some.chosen.any():
                draft.exchange(some.part, None if some.chosen.all() else self._subset(some.part, ~some.chosen))
        for part in came:
            draft.add(part)
        difference.record(draft, map(PartRows.all_of, came), deleted, self._times[delivery.rank], delivery.rank)

        if delivery.rank in self._outdated and not groups:
            counts.outdated += count(change.came)
            outcome.warnings += self._beaten_by_the_future(delivery)
        else:
            counts.deleted = counts.lacked = count(deleted)
            counts.updated = count(change.gone) - count(deleted)
            counts.new = count(change.came) - counts.updated
        of_table = losses.Loss(losses.lost_rows(draft, change, deleted), had, self.replay.name)
        of_groups = losses.of_groups(draft, change, deleted, self.dataset.replace_by) if groups else ()
        losses.guard(self.replay, draft, delivery, of_table, (loss for loss, _ in of_groups), outcome)
        overlaps.forget_all(draft)
        if len(paths := [file.path for file in delivery.files if file.signature]) > 1:
            outcome.notes.append(f"the snapshot is {len(paths):,} files together: {listed(sorted(paths), 4)}")
            if not self.dataset.key:
                overlaps.among_members(draft, delivery, parts, groups)
                # Only the last snapshot's notices stay, and one is enough.
                if delivery.rank == max(self._times) and not overlaps.standing(draft.snapshot.notices):
                    overlaps.look_within(draft, delivery, parts, outcome)
        counts.duplicate += staged.read - sum(map(len, staged.quarantined)) - count(change.came) - counts.held
        outcome.records += [draft.read(part) for part in came if self.indexes_records(delivery)]

    def _beaten_by_the_future(self, delivery: Delivery) -> Iterator[str]:
        """One mistyped year would otherwise freeze the table."""
        newest = self._newest
        if newest and self.log_order().sorts_by and self._times[newest.rank] > to_micros(delivery.run.created_at) + DAY:
            # A path would take every copy of a file that is overwritten each day.
            is_alone = newest.file.signature and not newest.file.corrects and newest.label != delivery.label
            target = shlex.quote(newest.label) if is_alone else newest.run.run_id[:8]
            others = ", and each other file of its snapshot" if is_alone and len(newest.files) > 1 else ""
            yield (
                f"{delivery.label} changes only the history, since {newest.label} is dated in the future. "
                f"If that date is wrong: tradex retract {self.replay.name} {target}{others}"
            )

    def _spare_unnamed(self, change: Difference, parts: Sequence[Part]) -> None:
        """A read from a cursor that the dataset has lost since says nothing of other keys."""
        key = self.draft.snapshot.key
        named = np.sort(hashes_of(self.draft, parts, key)) if key else None
        for some in change.gone:
            some.chosen &= named is not None and among(key_hashes(self.draft, some.part), named)

    def _subset(self, part: Part, rows: np.ndarray) -> Part:
        if rows.all():
            return part.replace()
        table = self.draft.read(part)
        kept = self.draft.extract(part, rows, table=table)
        assert kept
        return kept.replace(content=content_of(hash_rows(table, table.column_names)[rows]))

    def _hold_late(self, change: Difference, delivery: Delivery, groups: ReplaceBy | None, outcome: Outcome) -> None:
        """Rows older than the reprocess window neither come nor go."""
        draft, run = self.draft, delivery.run
        earlier = list(draft.between(EARLIEST, LATEST, ("held",)))
        known = [np.empty(0, np.uint64), *(hash_rows(draft.read(part), draft.schema.names) for part in earlier)]
        held = []
        for some in change.came if run.horizon is not None else ():
            if (late := some.chosen & self.replay.too_late(run, draft.times(some.part))).any():
                held.append(PartRows(some.part, late))
                some.chosen = some.chosen & ~late
        if held or earlier:
            self._replace_held(earlier, held, groups)
            hashes = [known[0], *(hash_rows(draft.read(s.part), draft.schema.names)[s.chosen] for s in held)]
            outcome.counts.held = int(surplus(np.concatenate(hashes), np.concatenate(known)).sum())
        frozen = 0
        for some in change.gone if run.horizon is not None else ():
            late = some.chosen & self.replay.too_late(run, draft.times(some.part))
            frozen, some.chosen = frozen + int(late.sum()), some.chosen & ~late
        for notice in () if groups else draft.snapshot.notices:
            attention.clear(draft, notice.subject, losses.FROZEN)
        outcome.warnings += losses.note_withheld(self.replay, draft, delivery, frozen)

    def _replace_held(self, earlier: Sequence[Part], held: Sequence[PartRows], groups: ReplaceBy | None) -> None:
        for part in earlier:
            self.draft.drop_rows(part, np.ones(part.rows, np.bool_) & (groups.removes(part) if groups else True))
        for some in held:
            self.draft.add(self.draft.extract(some.part, some.chosen, "held"))

    def _displace(self, change: Difference, delivery: Delivery, has_groups: bool) -> None:
        """A key that comes takes the place of its stored row, even in a group or on a day that otherwise stays."""
        draft, key = self.draft, self.draft.snapshot.key
        if not (key and change.came and (has_groups or delivery.run.horizon is not None)):
            return
        keys = change.came_keys(draft)
        self._take_out(change, keys, self._near(keys) if has_groups else [some.part for some in change.gone])

    def _naming_groups(self, marked: Sequence[Part]) -> Iterator[Part]:
        """The marked rows that say of which group they are. One may have only its key."""
        needed = set(self.dataset.event_time).union(*(parse_row(text).columns for text in self.dataset.replace_by))
        for part in marked if needed <= set(self.draft.schema.names) else ():
            if rows := self.draft.read(part, sorted(needed)).drop_null():
                yield self.draft.write(conform(rows, self.draft.schema), "groups")

    def _near(self, keys: Hashes) -> list[Part]:
        names = self.index.partitions_for(self.index.shortened(keys))
        return [part for name in names for part in self.draft.of(name) if part.role == "rows"]

    def _take_out(self, change: Difference, keys: Hashes, stored: Sequence[Part]) -> None:
        gone = {id(some.part): some for some in change.gone}
        for part in stored:
            if (rows := among(key_hashes(self.draft, part), keys)).any():
                gone[id(part)] = PartRows(part, rows | gone[id(part)].chosen if id(part) in gone else rows)
        change.gone = list(gone.values())

    def _each_key_once(self, staged: Staged) -> list[Part]:
        """A repeated key is an error. Pages may overlap, though, and a past snapshot may predate the key."""
        draft, key, delivery = self.draft, self.draft.snapshot.key, staged.delivery
        if not key or not len(repeated := self.index.repeated(staged.parts)):
            return staged.parts
        chosen = [PartRows(part, among(self.index.hashes(draft.read(part, key)), repeated)) for part in staged.parts]
        involved = [some for some in chosen if some.chosen.any()]
        [keys] = row_ids([pa.concat_tables(keep(draft.read(s.part, key), s.chosen) for s in involved)], key)
        _, last, group = np.unique(keys[::-1], return_index=True, return_inverse=True)
        winner = (len(keys) - 1 - last)[group][::-1]
        loses = clashes = winner != np.arange(len(keys))
        if delivery.file.origin == REMOTE:
            rows = np.concatenate([hash_rows(draft.read(s.part), draft.schema.names)[s.chosen] for s in involved])
            clashes = rows != rows[winner]
        is_last = self.replay.fresh is not None and delivery.rank == max(self._times)
        if clashes.any() and (is_last or self.replay.is_fresh(delivery.run)):
            raise self._repeated_key(delivery, involved, keys == keys[clashes.argmax()], int(clashes.sum()))
        for some, losers in zip(involved, narrowed(involved, loses), strict=True):
            some.chosen = losers.chosen
        return [self._subset(some.part, ~some.chosen) for some in chosen if not some.chosen.all()]

    def _repeated_key(
        self, delivery: Delivery, involved: Sequence[PartRows], one_key: np.ndarray, total: int
    ) -> DataError:
        holders = [some for some in narrowed(involved, one_key) if some.chosen.any()]
        example = quarantine.spell(keep(self.draft.read(holders[0].part, self.draft.snapshot.key), holders[0].chosen))
        paths = {file.origin: file.path for file in reversed(delivery.files)}
        names = list(dict.fromkeys(paths[some.part.origins[0][0]] for some in holders))
        advice = (
            "Add a column to the key, or if these are changes to a row, set load: upsert and newest_by"
            if len(names) == 1
            else "If each file is a whole snapshot, give each its own time, as in prices_2024-01-31T0930.csv"
            if self.dataset.newest_by == FILENAME
            else "If each file is a whole snapshot, set newest_by: filename, or to a column that dates it"
        )
        return DataError(
            f"The key {example} is in {listed(names, 4)} more than once, and a snapshot holds each key once; "
            f"{total:,} rows repeat one. Nothing was published. {advice}."
        )
