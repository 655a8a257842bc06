"""Merging claims into the history of one partition."""

import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from tradex.clock import EARLIEST, LATEST
from tradex.columnar.arrays import Mask, keep, take, to_arrow
from tradex.columnar.matching import row_ids
from tradex.columnar.times import integers
from tradex.publish.datasets import Part, Snapshot
from tradex.silver import quarantine
from tradex.silver.draft import Draft
from tradex.silver.parts import Parts
from tradex.silver.replay import NeedsReplay, Outcome, Replay
from tradex.silver.series import current, layers, observations
from tradex.silver.series.claims import EDGE, LATE, NEWEST, SOURCE, STORED, tagged
from tradex.silver.series.observations import (
    CODE,
    HISTORY,
    OBSERVATION,
    RETRACTED,
    TIME,
    VALUE,
    VINTAGE,
    WAS,
    are_blank,
    codes_in,
    for_writing,
)


class MergedPartition(Struct):
    # None: they are as they were.
    parts: list[Part] | None = None
    delta: Part | None = None
    codes: list[str] = field(default_factory=list)
    past_codes: list[str] = field(default_factory=list)
    # The claims that revise or withdraw a value, with what it was.
    changes: pa.Table | None = None
    outcome: Outcome = field(default_factory=Outcome)


class Merger(Struct, frozen=True):
    """Writes files, and leaves the draft's list of parts alone, so a merge can be thrown away."""

    replay: Replay
    draft: Draft
    before: Parts | None
    # The draft as it was before any of these claims.
    found: Snapshot

    def merge(self, name: str, claims: pa.Table) -> MergedPartition:
        self.replay.report(f"merging {name}")
        result = MergedPartition()
        if not claims.num_rows:
            return result
        late = integers(claims[LATE]).astype(np.bool_)
        times = integers(claims[TIME])
        span = int(times.min()), int(times.max())
        stored = observations.read_span(self.draft, name, *span)
        in_time = keep(claims, ~late)
        parts = [part for part in self.draft.of(name) if part.role != "held"]
        history = tagged(stored, STORED) if stored else in_time.slice(0, 0)
        if in_time.num_rows:
            merged = observations.merge(pa.concat_tables([history, in_time]))
            is_stored = integers(merged.table[SOURCE]) == STORED
            adds, marks = ~is_stored & ~merged.confirms, ~is_stored & self._marks(merged)
            self._require_order(merged, adds)
            self._count(merged, adds, result.outcome)
            result.changes = _changes(merged, adds)
            history = keep(merged.table, is_stored | adds | marks)
            if (adds | marks).any() and parts:
                rows = self._current(name, history, result, span)
                parts = result.parts = self._add(
                    name, rows, keep(merged.table, adds), keep(merged.table, marks), result
                )
            elif (adds | marks).any():
                parts = result.parts = self._write(name, history, result)
        held = [part for part in self.draft.of(name) if part.role == "held"]
        if late.any() and (more := self._hold(name, history, held, keep(claims, late), result.outcome)):
            held, result.parts = [*held, more], parts
        if result.parts is not None:
            result.parts = [*parts, *held]
        return result

    def _marks(self, merged: observations.Merged) -> Mask:
        """The confirmations to keep, so that a stated vintage is in the history even if it changed nothing."""
        if not self.draft.snapshot.states_vintages:
            return np.zeros_like(merged.confirms)
        is_newest = (integers(merged.table[EDGE]) & NEWEST) > 0
        return merged.confirms & is_newest & (np.diff(integers(merged.table[VINTAGE]), prepend=0) != 0)

    def _require_order(self, merged: observations.Merged, adds: Mask) -> None:
        """A later vintage may have had confirmations or blanks that were left out, and that would now count."""
        if self.found.last_vintage is None:
            return
        vintages, last_blank = integers(merged.table[VINTAGE]), self.found.last_blank or EARLIEST
        has_neighbour = merged.follows | np.roll(merged.follows, -1)
        is_early = (has_neighbour & (vintages < self.found.last_vintage)) | (vintages < last_blank)
        if (adds & is_early).any():
            raise NeedsReplay

    def _count(self, merged: observations.Merged, adds: Mask, outcome: Outcome) -> None:
        table, counts = merged.table, outcome.counts
        fresh = integers(table[SOURCE]) > STORED
        effects = observations.effects(merged, fresh, self.draft.snapshot.revisions)
        fresh &= ~are_blank(table)
        counts.new += effects.new
        counts.revised = counts.replaced = effects.revised
        counts.ignored = effects.ignored
        counts.duplicate += int(fresh.sum()) - effects.new - effects.revised - effects.ignored
        if effects.example:
            old, new = take(table.select(OBSERVATION), np.array(effects.example)).to_pylist()
            moment = new[TIME].replace(tzinfo=None).isoformat().removesuffix("T00:00:00")
            outcome.revision_example = f"{new[CODE]} on {moment} is {old[VALUE]}, and now {new[VALUE]}"
        if self.replay.runs[-1].holds_records:
            outcome.records.append(observations.plain(keep(table, fresh & adds).select(OBSERVATION)))

    def _current(self, name: str, history: pa.Table, result: MergedPartition, span: tuple[int, int]) -> pa.Table:
        """The rows of the partition, given the history of a span of it."""
        draft, replay = self.draft, self.replay
        rows = observations.known_at(history, current.NOW, draft.snapshot.revisions)
        rows = current.with_span(draft, self._stored_rows(name), *span, rows)
        if replay.dataset.rules and len(replay.runs) > 1:
            where = replay.definition.where("datasets", replay.name, "checks")
            quarantine.require_checks(observations.as_shown(rows), replay.dataset.rules, replay.timezone, where)
        # A series stays in the dataset when its values are withdrawn.
        result.codes = codes_in(keep(history, (integers(history[RETRACTED]) == LATEST) & ~are_blank(history)))
        result.past_codes = codes_in(history) if replay.retracted_at else []
        return rows

    def _stored_rows(self, name: str) -> Part | None:
        return next((part for part in self.draft.of(name) if part.role == "rows"), None)

    def _add(self, name: str, rows: pa.Table, adds: pa.Table, marks: pa.Table, result: MergedPartition) -> list[Part]:
        """The parts of a stored partition, whose history gains files."""
        draft, old = self.draft, self._stored_rows(name)
        # Within a vintage, a confirmation that is kept comes before any other claim.
        added = [layers.write(draft, name, marks)] if marks.num_rows else []
        if adds.num_rows:
            result.outcome.codes.update(codes_in(adds))
            result.delta = layers.write_delta(draft, name, adds)
            added.append(layers.as_layer(draft, result.delta, adds) or layers.write(draft, name, adds))
        shown = [draft.write(for_writing(rows), name, merged=True)] if rows.num_rows else []
        if old and shown and shown[0].hash == old.hash:
            shown = [old.replace(vintage=None)]
        return [*shown, *layers.folded(draft, [*observations.layers_of(draft, name), *added])]

    def _write(self, name: str, history: pa.Table, result: MergedPartition) -> list[Part]:
        """The parts of a new partition, or of one that is replayed."""
        draft, rows = self.draft, self._current(name, history, result, (EARLIEST, LATEST))
        known = observations.read_history(self.before, name) if self.before else None
        delta = self._delta(history, known)
        result.outcome.codes.update(codes_in(rows if delta is history else delta))
        vintages = integers(history[VINTAGE])
        has_one_vintage = rows.num_rows == history.num_rows and vintages.min() == vintages.max()
        if has_one_vintage and delta is history:
            # A first load is written once: the version's file is the partition's too.
            return [draft.write(for_writing(rows), name).replace(vintage=int(vintages[0]))]
        if delta.num_rows:
            result.delta = layers.write_delta(draft, name, delta)
        parts = [draft.write(for_writing(rows), name, merged=True)] if rows.num_rows else []
        if has_one_vintage:
            return [parts[0].replace(vintage=int(vintages[0]))]
        if self.before and known and observations.are_equal(history, known):
            return [*parts, *observations.layers_of(self.before, name)]
        own = layers.as_layer(draft, result.delta, delta) if result.delta and delta is history else None
        return [*parts, own or layers.write(draft, name, history)]

    def _delta(self, history: pa.Table, known: pa.Table | None) -> pa.Table:
        """What the previous state, whose history is `known`, lacked."""
        novel = np.ones(history.num_rows, np.bool_)
        if known:
            sides = [observations.plain(table.select(OBSERVATION)) for table in (history, known)]
            if sides[0].schema == sides[1].schema:
                ours, theirs = row_ids(sides, OBSERVATION)
                novel = ~np.isin(ours, theirs) | (integers(history[SOURCE]) > STORED)
        if self.draft.snapshot.states_vintages:
            novel &= ~observations.merge(history).confirms
        return keep(history, novel)

    def _hold(self, name: str, history: pa.Table, held: list[Part], late: pa.Table, outcome: Outcome) -> Part | None:
        earlier = [tagged(observations.read_part(self.draft, part), STORED) for part in held]
        # A held claim that was retracted never counted, so it must not make the next one look like a change.
        if not (late := keep(late, integers(late[RETRACTED]) == LATEST)).num_rows:
            return None
        merged = observations.merge(pa.concat_tables([history, *earlier, late]))
        is_late = integers(merged.table[LATE]).astype(np.bool_)
        fresh = is_late & (integers(merged.table[SOURCE]) > STORED) & ~are_blank(merged.table)
        keeps = is_late & ~merged.confirms
        outcome.counts.held += int((fresh & keeps).sum())
        outcome.counts.duplicate += int((fresh & ~keeps).sum())
        if not keeps.any():
            return None
        return self.draft.write(for_writing(keep(merged.table, keeps).select(HISTORY)), name, "held", merged=True)


def _changes(merged: observations.Merged, adds: Mask) -> pa.Table | None:
    rows = np.flatnonzero(adds & merged.follows)
    values = observations.floats(merged.table[VALUE])
    rows = rows[~np.isnan(values[rows - 1]) & (values[rows] != values[rows - 1])]
    return take(merged.table, rows).append_column(WAS, to_arrow(values[rows - 1])) if len(rows) else None
