"""Adding rows to a table: each is new, a duplicate, a revision, or held for being too late."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from tradex.columnar.arrays import Mask, keep, run_starts, take, to_arrow
from tradex.columnar.codes import encode, sorting_order
from tradex.columnar.hashing import Hashes, among, hash_rows
from tradex.columnar.matching import row_ids, rows_equal, surplus
from tradex.columnar.times import Integers
from tradex.publish.datasets import Part
from tradex.silver import quarantine
from tradex.silver.parts import rows_from
from tradex.silver.replay import Outcome
from tradex.silver.tables.deliveries import Delivery
from tradex.silver.tables.difference import PartRows, count, narrowed
from tradex.silver.tables.filled_rows import derive_again
from tradex.silver.tables.repeats import tie_warnings
from tradex.silver.tables.rules.base import LoadRule, any_of
from tradex.silver.tables.staging import Stager


class _Match(Struct, frozen=True):
    """Rows of a stored part, and the incoming rows that have their keys."""

    part: Part
    stored: Integers
    incoming: Integers


class Admission:
    def __init__(self, stager: Stager, delivery: Delivery, rules: Sequence[LoadRule], outcome: Outcome) -> None:
        self.draft, self.index, self.replay = stager.draft, stager.index, stager.replay
        self.run, self.file, self.rules = delivery.run, delivery.file, rules
        self.outcome, self.counts = outcome, outcome.counts
        self.is_bulk = self.replay.dataset.effective_source.is_bulk
        self.applies_revisions = self.draft.snapshot.revisions == "latest"
        self._has_kept_values = False

    def admit_all(self, parts: Sequence[Part], freed: Sequence[pa.Table]) -> None:
        """Add a delivery's parts. `freed` are the keys of the rows that it has just taken out."""
        if self.file.corrects:
            self._forget_own_shadows(parts)
        # Under `first` a file keeps the keys that it holds. Under `latest` it revises what others still say.
        if self.applies_revisions:
            self._restore(freed)
        for part in parts:
            self._admit(part)
        if not self.applies_revisions:
            self._restore(freed)

    def _forget_own_shadows(self, parts: Sequence[Part]) -> None:
        """Drop a corrected file's shadow rows for the keys that it now holds, whatever their day."""
        shadows = list(self.draft.between(roles=("shadow",))) if parts and self.index.columns else []
        own = [(shadow, rows) for shadow in shadows if (rows := rows_from(shadow, self.file.origin)).any()]
        if own:
            stated = np.sort(np.concatenate([self._key_hashes(part) for part in parts]))
            for shadow, rows in own:
                self.draft.drop_rows(shadow, rows & among(self._key_hashes(shadow), stated))

    def _key_hashes(self, part: Part) -> Hashes:
        return hash_rows(self.draft.read(part, self.index.columns), self.index.columns)

    def _admit(self, part: Part) -> None:
        may_be_late = self.run.horizon is not None and part.first < self.run.horizon
        if not may_be_late and not self.run.holds_records and not self.index.is_suspect(part):
            self.counts.new += part.rows
            self.draft.add(part)
            return
        table = self.draft.read(part)
        late = self.replay.too_late(self.run, self.draft.times_of(table))
        matches = list(self._matches(part, table, is_staged=True))
        stated, (part, table) = part, self._with_blanks_filled(part, table, matches)
        matched, same, wins = self._meet_stored(part, table, matches, late)
        loses = matched & ~same & ~wins
        held = late & (~matched | wins)
        if self.index.columns:
            held = self._absent(part, table, held, "held")
        shown = ~late & (~matched | wins)
        self.counts.new += int((shown & ~matched).sum())
        self.counts.revised += int((shown & matched).sum())
        self.counts.held += int(held.sum())
        self.counts.duplicate += int((~shown & ~loses & ~held).sum())
        self.draft.add(self.draft.extract(part, shown, "rows", table))
        self.draft.add(self.draft.extract(part, held, "held", table))
        if self.run.holds_records:
            self.outcome.records += [] if self.is_bulk else [table.filter(shown | held)]
            known = ~self._absent(part, table, loses, "shadow")
            self._count_losers(loses & ~known)
            self.counts.duplicate += int((loses & known).sum())
            self.draft.add(self.draft.extract(part, loses & ~known, "shadow", table))
        else:
            self._count_losers(loses)
            # If a correction later takes the winning row away, this file still says what it said.
            self.draft.add(self.draft.extract(stated, same | loses, "shadow", table if stated is part else None))

    def _count_losers(self, rows: Mask) -> None:
        if self.applies_revisions:
            self.counts.outdated += int(rows.sum())
        else:
            self.counts.ignored += int(rows.sum())

    def _with_blanks_filled(self, part: Part, table: pa.Table, matches: Sequence[_Match]) -> tuple[Part, pa.Table]:
        """Give each blank the value stored under its key, unless a rule keeps it."""
        gaps = [name for name in table.column_names if table[name].null_count and table[name].type != pa.null()]
        if not gaps or not matches:
            return part, table
        names = table.column_names if self.replay.dataset.derive else gaps
        places, pieces = np.full(part.rows, -1), [table.select(names).slice(0, 0)]
        for match in matches:
            own = rows_from(match.part, self.file.origin)[match.stored]
            others = ~any_of((rule.keeps_blanks(own) for rule in self.rules), len(own))
            places[match.incoming[others]] = sum(map(len, pieces)) + np.arange(others.sum())
            pieces.append(take(self.draft.read(match.part, names), match.stored[others]))
        stored, filled = pa.concat_tables(pieces).take(to_arrow(places, places >= 0)), table
        for name in gaps:
            if (column := pc.coalesce(table[name], stored[name])).null_count < table[name].null_count:
                filled = filled.set_column(table.schema.get_field_index(name), name, column)
        if filled is table:
            return part, table
        if self.run.holds_records and self.applies_revisions and not self._has_kept_values:
            self._has_kept_values = True
            kept = next(name for name in gaps if filled[name].null_count < table[name].null_count)
            self.outcome.warnings.append(
                f'A record came again with no "{kept}", and under revisions: latest the stored value stands. '
                "If the source has cleared it, set load: upsert."
            )
        filled = derive_again(self.replay, self.file.path, stored, table, filled)
        return self.draft.write(filled, part.partition, origins=part.origins, rank=part.rank), filled

    def _meet_stored(
        self, part: Part, table: pa.Table, matches: Sequence[_Match], late: Mask
    ) -> tuple[Mask, Mask, Mask]:
        """Which rows have a stored key, which of them repeat the stored row, and which take its place."""
        matched, same, wins = (np.zeros(part.rows, np.bool_) for _ in range(3))
        for match in matches:
            whole = self.draft.read(match.part)
            stored, incoming = take(whole, match.stored), take(table, match.incoming)
            equal = rows_equal(stored, incoming)
            own = rows_from(match.part, self.file.origin)
            winning = ~equal & any_of((r.wins(stored, incoming, own[match.stored]) for r in self.rules), len(equal))
            matched[match.incoming], same[match.incoming], wins[match.incoming] = True, equal, winning
            if (~equal & ~winning).any() and not self.outcome.revision_example:
                self.outcome.revision_example = self._example(stored, incoming, int((~equal & ~winning).argmax()))
            if (column := self.replay.dataset.ranks_by) in table.column_names and not self.file.corrects:
                ties = winning & rows_equal(stored.select([column]), incoming.select([column]))
                self.outcome.warnings += tie_warnings(self.replay, self.file.path, incoming, ties)
            displaced = np.zeros(match.part.rows, np.bool_)
            displaced[match.stored[winning & ~late[match.incoming]]] = True
            self.counts.replaced += int(displaced.sum())
            if self.file.corrects:
                self.counts.stayed -= int((displaced & own).sum())
            for origin in {name for name, _ in match.part.origins} if displaced.any() else ():
                rows = displaced & ~own & rows_from(match.part, origin)
                self.draft.add(self.draft.extract(match.part, rows, "shadow", whole))
            self.draft.exchange(match.part, self.draft.extract(match.part, ~displaced, table=whole))
        return matched, same, wins

    def _matches(self, part: Part, table: pa.Table, *, is_staged: bool = False) -> Iterator[_Match]:
        key = self.index.columns
        if not key:
            return
        hashes = self.index.hashes(table)
        ordered, left = np.sort(hashes), self.index.most_matches(part, hashes) if is_staged else part.rows
        if not left:
            return
        candidates = [p for name in self.index.partitions_for(hashes) for p in self.draft.of(name) if p.role == "rows"]
        # A repeated key nearly always keeps its time, so those parts come first.
        for stored in sorted(candidates, key=lambda other: other.first > part.last or other.last < part.first):
            keys = self.draft.read(stored, key)
            theirs = self.index.hashes(keys)
            if not len(near := np.flatnonzero(among(theirs, ordered))):
                continue
            ours = np.flatnonzero(among(hashes, np.sort(theirs[near])))
            their_ids, our_ids = row_ids([take(keys, near), take(table.select(key), ours)], key)
            _, in_theirs, in_ours = np.intersect1d(their_ids, our_ids, assume_unique=True, return_indices=True)
            yield _Match(stored, near[in_theirs], ours[in_ours])
            if not (left := left - len(in_ours)):
                return

    def _absent(self, part: Part, table: pa.Table, rows: Mask, role: str) -> Mask:
        """Those of the rows that the partition does not keep in this role already."""
        kept = [other for other in self.draft.of(part.partition) if other.role == role]
        if not kept or not rows.any():
            return rows
        names = table.column_names
        theirs = np.concatenate([hash_rows(self.draft.read(other), names) for other in kept])
        return rows & surplus(hash_rows(table, names), theirs)

    def _example(self, stored: pa.Table, incoming: pa.Table, row: int) -> str:
        [old], [new] = stored.slice(row, 1).to_pylist(), incoming.slice(row, 1).to_pylist()
        column = next((name for name in old if old[name] != new[name]), stored.column_names[-1])
        key = quarantine.spell(stored.select(self.index.columns), row)
        was, now = ("blank" if value is None else value for value in (old[column], new[column]))
        return f"{key} has {column} {was}, and now {now}"

    def _newest(self, found: list[PartRows]) -> list[PartRows]:
        """Under `newest_by`, only the highest row of each key."""
        key, column = self.index.columns, self.replay.dataset.ranks_by
        if not column or column not in self.draft.schema.names or not count(found):
            return found
        table = pa.concat_tables(keep(self.draft.read(some.part), some.chosen) for some in found)
        order = sorting_order(encode([table[name] for name in (*key, column)], table.num_rows))
        is_highest = np.empty(table.num_rows, np.bool_)
        is_highest[order] = np.roll(run_starts(row_ids([table], key)[0][order]), -1)
        return list(narrowed(found, is_highest))

    def _restore(self, freed: Sequence[pa.Table]) -> None:
        """Show another file's row for each key that a correction took out and did not put back."""
        shadows = sorted(self.draft.between(roles=("shadow",)), key=lambda part: part.rank) if freed else []
        if not shadows:
            return
        wanted = np.sort(self.index.hashes(pa.concat_tables(freed)))
        found = [PartRows(p, among(self.index.hashes(self.draft.read(p, self.index.columns)), wanted)) for p in shadows]
        for some in self._newest(found)[:: -1 if self.applies_revisions else 1]:
            part, rows = some.part, some.chosen
            if not rows.any():
                continue
            table = self.draft.read(part)
            for match in self._matches(part, table):
                rows[match.incoming] = False
            self.draft.add(self.draft.extract(part, rows, "rows", table))
            self.draft.drop_rows(part, rows)
