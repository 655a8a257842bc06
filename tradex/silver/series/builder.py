"""Applying runs to series: claims are merged into each partition's history, one partition at a time."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from tradex.clock import LATEST
from tradex.columnar.arrays import distinct, keep, take
from tradex.columnar.matching import row_ids
from tradex.columnar.times import Flags, integers, split_by_period
from tradex.parallel import cpu_map, cpu_stream
from tradex.publish.datasets import Part
from tradex.publish.layout import segment
from tradex.silver import attention, quarantine
from tradex.silver.draft import Draft
from tradex.silver.parts import Parts
from tradex.silver.replay import NeedsReplay, Outcome, Replay
from tradex.silver.series import observations
from tradex.silver.series.claims import FRESH, LATE, SOURCE, STORED, read_claims, tagged
from tradex.silver.series.observations import CODE, HISTORY, OBSERVATION, RETRACTED, TIME, VALUE, VINTAGE, for_writing

_FOLD_ROWS = 200_000
_NOW = LATEST - 1


class _Result(Struct):
    parts: list[Part] | None = None
    delta: Part | None = None
    codes: list[str] = field(default_factory=list)
    past_codes: list[str] = field(default_factory=list)
    outcome: Outcome = field(default_factory=Outcome)


def build_series(replay: Replay, draft: Draft, before: Parts | None) -> Outcome:
    """Apply runs to series. A replay's version holds only what the state `before` did not."""
    if replay.from_nothing:
        draft.snapshot = draft.snapshot.replace(event_time=(TIME,))
        draft.set_schema(observations.stored_schema(replay.timezone))
    elif replay.finished_by:
        raise NeedsReplay
    outcome = Outcome(record_key=(CODE, TIME))
    last_vintage = draft.snapshot.last_vintage
    incoming = _gather(replay, draft, outcome)
    merger = _Merger(replay, draft, before, last_vintage)
    names = sorted(incoming)
    codes, past_codes = set(draft.snapshot.series_codes), set(draft.snapshot.retracted_codes)
    for name, result in zip(names, cpu_map(lambda n: merger.merge(n, incoming[n]), names), strict=True):
        outcome.absorb(result.outcome)
        codes.update(result.codes)
        past_codes.update(result.past_codes)
        if result.parts is not None:
            for part in list(draft.of(name)):
                draft.exchange(part, None)
            for part in result.parts:
                draft.add(part)
        if result.delta:
            draft.deltas.append(result.delta)
    draft.snapshot = draft.snapshot.replace(
        series_codes=tuple(sorted(codes)), retracted_codes=tuple(sorted(past_codes - codes))
    )
    attention.note_series_revisions(replay, draft, before, outcome)
    return outcome


def _gather(replay: Replay, draft: Draft, outcome: Outcome) -> dict[str, list[pa.Table]]:
    """Read every file, and sort its claims into partitions."""
    incoming: dict[str, list[pa.Table]] = defaultdict(list)
    snapshot, readings = draft.snapshot, []
    described = {spec.code: spec for spec in snapshot.described}
    stated, last_vintage = snapshot.states_vintages, snapshot.last_vintage
    files = [(run, file) for run in replay.runs for file in run.files]
    for claims in cpu_stream(lambda pair: read_claims(replay, draft.store, *pair), files):
        if replay.is_fresh(claims.run):
            outcome.counts.read += claims.read
            outcome.counts.quarantined += sum(table.num_rows for table in claims.quarantined)
            outcome.quarantined += claims.quarantined
            outcome.warnings += claims.warnings
            readings.append((claims.file.path, claims.description))
        if not claims.table.num_rows:
            continue
        described |= {spec.code: spec for spec in claims.described}
        stated |= claims.states_vintages
        last_vintage = claims.last_vintage if last_vintage is None else max(last_vintage, claims.last_vintage)
        for name, table in _split(claims.table, replay.timezone, replay.dataset.partition_strategy):
            incoming[name].append(claims.as_history(replay, table))
            if not stated and not replay.is_fresh(claims.run):
                _fold(incoming[name])
    revisions = replay.dataset.revisions or ("latest" if stated else "first")
    if revisions != snapshot.revisions and not replay.from_nothing:
        raise NeedsReplay
    draft.snapshot = snapshot.replace(
        described=tuple(described.values()),
        states_vintages=stated,
        last_vintage=last_vintage,
        revisions=revisions,
    )
    outcome.describe(readings)
    return incoming


def _fold(tables: list[pa.Table]) -> None:
    """Drop confirmations early, so that a replay of many overlapping downloads fits in memory."""
    if sum(table.num_rows for table in tables[1:]) > max(_FOLD_ROWS, tables[0].num_rows):
        claims = pa.concat_tables(tables)
        if not integers(claims[LATE]).any():
            merged = observations.merge(claims)
            tables[:] = [merged.table.filter(~merged.confirms)]


def _split(table: pa.Table, timezone: str, strategy: str) -> Iterator[tuple[str, pa.Table]]:
    for period, piece in split_by_period(table, integers(table[TIME]), timezone, strategy):
        if not strategy.startswith("series"):
            yield period, piece
            continue
        ranks, codes = observations.code_ranks(piece)
        piece, start = piece.take(np.argsort(ranks, kind="stable")), 0
        for code, count in zip(codes, np.bincount(ranks, minlength=len(codes)).tolist(), strict=True):
            if count:
                yield f"{segment(code)}/{period}", piece.slice(start, count)
            start += count


class _Merger(Struct, frozen=True):
    replay: Replay
    draft: Draft
    before: Parts | None
    last_vintage: int | None

    def merge(self, name: str, tables: list[pa.Table]) -> _Result:
        self.replay.report(f"merging {name}")
        result = _Result()
        claims = pa.concat_tables(tables)
        late = integers(claims[LATE]).astype(np.bool_)
        stored = observations.read_history(self.draft, name)
        in_time = keep(claims, ~late)
        parts = [part for part in self.draft.of(name) if part.role != "held"]
        history = tagged(stored, STORED) if stored else in_time.slice(0, 0)
        if in_time.num_rows:
            merged = observations.merge(pa.concat_tables([history, in_time]))
            adds = self._count(merged, result.outcome)
            history = keep(merged.table, ~merged.confirms)
            if adds.any():
                parts = result.parts = self._write(name, history, result)
        held = [part for part in self.draft.of(name) if part.role == "held"]
        if late.any() and (more := self._hold(name, history, held, keep(claims, late), result.outcome)):
            held, result.parts = [*held, more], parts
        if result.parts is not None:
            result.parts = [*parts, *held]
        return result

    def _count(self, merged: observations.Merged, outcome: Outcome) -> Flags:
        """Count the fresh claims, and say which incoming claims add to the history."""
        table, counts = merged.table, outcome.counts
        source = integers(table[SOURCE])
        adds, fresh = (source != STORED) & ~merged.confirms, source == FRESH
        # Behind a later vintage there may have been confirmations, which this claim would now contradict.
        if (
            self.last_vintage is not None
            and (integers(table[VINTAGE])[adds & merged.follows] < self.last_vintage).any()
        ):
            raise NeedsReplay
        effects = observations.effects(merged, fresh, self.draft.snapshot.revisions)
        counts.new += effects.new
        counts.revised = counts.replaced = effects.revised
        counts.ignored = effects.ignored
        counts.duplicate += int(fresh.sum()) - effects.new - effects.revised - effects.ignored
        if effects.example:
            old, new = take(table.select(OBSERVATION), np.array(effects.example)).to_pylist()
            moment = new[TIME].replace(tzinfo=None).isoformat().removesuffix("T00:00:00")
            outcome.revision_example = f"{new[CODE]} on {moment} is {old[VALUE]}, and now {new[VALUE]}"
        if self.replay.runs[-1].holds_records:
            outcome.records.append(observations.plain(table.filter(fresh & adds).select(OBSERVATION)))
        return adds

    def _write(self, name: str, history: pa.Table, result: _Result) -> list[Part]:
        draft, replay = self.draft, self.replay
        current = observations.known_at(history, _NOW, draft.snapshot.revisions)
        if replay.dataset.checks and len(replay.runs) > 1:
            where = replay.definition.where("datasets", replay.name, "checks")
            quarantine.require_checks(observations.as_shown(current), replay.dataset.checks, replay.timezone, where)
        result.codes = _codes(current)
        result.past_codes = _codes(history) if replay.retracted_at else []
        delta = self._delta(name, history)
        result.outcome.codes.update(result.codes if delta is history else _codes(delta))
        vintages = integers(history[VINTAGE])
        has_one_vintage = current.num_rows == history.num_rows and vintages.min() == vintages.max()
        if has_one_vintage and delta is history:
            # A first load is written once: the version's file is the partition's too.
            return [draft.write(for_writing(current), name).replace(vintage=int(vintages[0]))]
        if delta.num_rows:
            shown = for_writing(delta.select(OBSERVATION))
            if draft.snapshot.states_vintages:
                shown = shown.append_column(VINTAGE, delta[VINTAGE].cast(pa.timestamp("us", "UTC")))
            result.delta = draft.write(shown, name, "delta")
        parts = [draft.write(for_writing(current), name, merged=True)] if current.num_rows else []
        if has_one_vintage:
            return [parts[0].replace(vintage=int(vintages[0]))]
        return [*parts, draft.write(for_writing(history.select(HISTORY)), name, "history", merged=True)]

    def _delta(self, name: str, history: pa.Table) -> pa.Table:
        """What the previous state did not know."""
        novel = integers(history[SOURCE]) != STORED
        if self.before and (known := observations.read_history(self.before, name)):
            sides = [observations.plain(table.select(OBSERVATION)) for table in (history, known)]
            if sides[0].schema == sides[1].schema:
                ours, theirs = row_ids(sides, OBSERVATION)
                novel = ~np.isin(ours, theirs) | (integers(history[SOURCE]) == FRESH)
        return keep(history, novel)

    def _hold(self, name: str, history: pa.Table, held: list[Part], late: pa.Table, outcome: Outcome) -> Part | None:
        earlier = [tagged(observations.read_part(self.draft, part), STORED) for part in held]
        merged = observations.merge(pa.concat_tables([history, *earlier, late]))
        is_late = integers(merged.table[LATE]).astype(np.bool_)
        fresh = is_late & (integers(merged.table[SOURCE]) == FRESH)
        keeps = is_late & ~merged.confirms & (integers(merged.table[RETRACTED]) == LATEST)
        outcome.counts.held += int((fresh & keeps).sum())
        outcome.counts.duplicate += int((fresh & ~keeps).sum())
        if not keeps.any():
            return None
        return self.draft.write(for_writing(keep(merged.table, keeps).select(HISTORY)), name, "held", merged=True)


def _codes(table: pa.Table) -> list[str]:
    if not table.num_rows:
        return []
    ranks, codes = observations.code_ranks(table)
    return [codes[rank] for rank in distinct(ranks).tolist()]
