"""Applying runs to series: claims are merged into each partition's history, one partition at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from tradex.bronze.runs import BronzeFile, BronzeRun
from tradex.clock import LATEST
from tradex.columnar.arrays import Mask, keep
from tradex.columnar.times import integers, split_by_period
from tradex.parallel import cpu_map, cpu_stream
from tradex.publish.datasets import Snapshot
from tradex.publish.layout import segment
from tradex.silver import attention, bad_rows, provenance, spellings
from tradex.silver.draft import Draft
from tradex.silver.parts import Parts
from tradex.silver.provenance import RANKS_PER_RUN
from tradex.silver.replay import NeedsReplay, Outcome, Replay
from tradex.silver.series import observations, snapshots, splits, withdrawals
from tradex.silver.series.claims import LATE, Claims, Sources, lost_series, read_claims
from tradex.silver.series.merging import MergedPartition, Merger
from tradex.silver.series.observations import CODE, RETRACTED, TIME, are_blank
from tradex.silver.series.review import LOSS, Review
from tradex.silver.series.subjects import Subjects
from tradex.silver.series.successors import Successors

_FOLD_ROWS = 200_000


def build_series(replay: Replay, draft: Draft, before: Parts | None) -> Outcome:
    """Apply runs to series. A replay's version holds only what the state `before` did not."""
    if replay.from_nothing:
        draft.snapshot = draft.snapshot.replace(event_time=(TIME,), reads_blanks=True, feeds=draft.snapshot.feeds or {})
        draft.set_schema(observations.stored_schema(replay.timezone))
    elif replay.finished_by or _accepts_losses(replay, draft):
        raise NeedsReplay
    outcome, found = Outcome(record_key=(CODE, TIME)), draft.snapshot
    # A replay of some periods starts with no codes, and reads too few files to find them all again.
    known = (before.snapshot if before and replay.only is not None else found).series_codes
    incoming, sources = _gather(replay, draft, outcome, Successors(replay.dataset, known))
    review = Review(replay, draft, sources, incoming, outcome, before.snapshot if before else found)
    if replay.dataset.load == "snapshot" and found.last_vintage is not None:
        review.require_order(found.last_vintage)
    merger = Merger(replay, draft, before, found)
    results, changes = _merge(merger, incoming)
    if changes and not draft.snapshot.has_wide_changes:
        is_wide = are_blank(changes).any() or any(splits.rescalings(keep(changes, _stand(changes))))
        draft.snapshot = draft.snapshot.replace(has_wide_changes=bool(is_wide))
    if changes and (losses := review.large_losses(changes)):
        results, changes = _merge(merger, {name: withdrawals.without(one, losses) for name, one in incoming.items()})
    if changes and draft.snapshot.revisions == "latest":
        review.note_withdrawals(changes)
        review.note_splits(changes)
    _adopt(draft, results, outcome)
    attention.note_series_revisions(replay, draft, before, outcome)
    return outcome


def _stand(claims: pa.Table) -> Mask:
    return integers(claims[RETRACTED]) == LATEST


def _accepts_losses(replay: Replay, draft: Draft) -> bool:
    return replay.runs[-1].accepted and any(one.kind == LOSS for one in draft.snapshot.notices)


def _merge(merger: Merger, incoming: Mapping[str, pa.Table]) -> tuple[dict[str, MergedPartition], pa.Table | None]:
    """Each partition with its claims, and those of all the claims that change a value."""
    names = sorted(incoming)
    results = cpu_map(lambda name: merger.merge(name, incoming[name]), names)
    changes = [result.changes for result in results if result.changes]
    return dict(zip(names, results, strict=True)), pa.concat_tables(changes) if changes else None


def _adopt(draft: Draft, results: Mapping[str, MergedPartition], outcome: Outcome) -> None:
    codes, past_codes = set(draft.snapshot.series_codes), set(draft.snapshot.retracted_codes)
    for name, result in results.items():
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


def ranked_files(replay: Replay) -> dict[int, tuple[BronzeRun, BronzeFile]]:
    """The files to read, by their ranks."""
    files = {run.sequence * RANKS_PER_RUN + n: (run, file) for run in replay.runs for n, file in enumerate(run.files)}
    return {rank: pair for rank, pair in files.items() if replay.only is None or rank in replay.only}


def _read_files(replay: Replay, draft: Draft) -> Iterable[Claims]:
    files = list(ranked_files(replay).values())
    claims = cpu_stream(lambda pair: read_claims(replay, draft, *pair), files)
    return snapshots.with_blanks(claims, draft) if replay.dataset.load == "snapshot" else claims


def _gather(
    replay: Replay, draft: Draft, outcome: Outcome, successors: Successors
) -> tuple[dict[str, pa.Table], Sources]:
    """Read every file, and sort its claims into partitions."""
    incoming: dict[str, list[pa.Table]] = defaultdict(list)
    sources: Sources = {}
    snapshot, readings, dataset = draft.snapshot, [], replay.dataset
    described = {spec.code: spec for spec in snapshot.described}
    subjects, reread = Subjects(replay, snapshot), []
    fed: dict[str, set[int]] = defaultdict(set)
    for number, (rank, claims) in enumerate(zip(ranked_files(replay), _read_files(replay, draft), strict=True), 1):
        subjects.add(claims)
        if claims.guessed_encoding:
            outcome.encodings[claims.file.key] = claims.guessed_encoding
        if replay.is_from_release(claims.run):
            reread += claims.warnings
        if is_fresh := replay.is_fresh(claims.run):
            outcome.counts.read += claims.read
            outcome.counts.quarantined += sum(table.num_rows for table in claims.quarantined)
            outcome.quarantined += claims.quarantined
            outcome.warnings += [*claims.warnings, *lost_series(replay, draft, claims)]
            readings.append((claims.file.path, claims.description))
        else:
            bad_rows.note_earlier(replay, claims.run, claims.file, claims.quarantined, outcome)
        if not claims.tables:
            continue
        source = number if is_fresh else -number
        sources[source] = claims.run, claims.file
        described |= {spec.code: spec for spec in claims.described}
        snapshot = _with_vintages(snapshot, claims)
        if claims.file.key not in replay.retracted_at:
            snapshot, on_mark = spellings.note_mark(snapshot, claims.file.path, claims.decimal_mark)
            snapshot, on_periods = spellings.note_periods(snapshot, claims.file.path, claims.periods)
            outcome.warnings += [*on_mark, *on_periods] if is_fresh else ()
            outcome.warnings += successors.add(claims, is_fresh)
        for table in claims.tables:
            for name, piece in _split(table, replay.timezone, dataset.partition_strategy):
                fed[period := provenance.period_of(name)].add(rank)
                if replay.periods is not None and period not in replay.periods:
                    continue
                incoming[name].append(claims.as_history(replay, piece, source))
                if claims.run.horizon is not None and integers(incoming[name][-1][LATE]).any():
                    snapshot = snapshot.replace(held_before=max(snapshot.held_before, claims.run.horizon))
                if not snapshot.states_vintages and not is_fresh:
                    _fold(incoming[name])
    subjects.require_complete()
    revisions = dataset.revisions or ("latest" if snapshot.states_vintages or dataset.applies_revisions else "first")
    # A snapshot from before blanks were read may take its first stated vintage now.
    if not replay.from_nothing and (revisions != snapshot.revisions or snapshot.corrections):
        raise NeedsReplay
    draft.snapshot = snapshot.replace(
        described=tuple(described.values()),
        revisions=revisions,
        subjects=subjects.by_code,
        templates=subjects.templates,
        feeds=None if snapshot.feeds is None else provenance.noted(snapshot.feeds, fed, ()),
    )
    outcome.warnings += subjects.warnings
    outcome.note_rereading(reread)
    outcome.describe(readings)
    return {name: pa.concat_tables(tables) for name, tables in incoming.items()}, sources


def _with_vintages(snapshot: Snapshot, claims: Claims) -> Snapshot:
    def latest(known: int | None, *tables: pa.Table | None) -> int | None:
        found = [claims.last_vintage(table) for table in tables if table]
        return max(found if known is None else [known, *found], default=None)

    return snapshot.replace(
        states_vintages=snapshot.states_vintages or claims.states_vintages,
        vintages_are_periods=snapshot.vintages_are_periods or claims.vintages_are_periods,
        last_vintage=latest(snapshot.last_vintage, *claims.tables),
        last_blank=latest(snapshot.last_blank, claims.blanks),
    )


def _fold(tables: list[pa.Table]) -> None:
    """Drop confirmations early, so that a replay of many overlapping downloads fits in memory."""
    if sum(table.num_rows for table in tables[1:]) > max(_FOLD_ROWS, tables[0].num_rows):
        claims = pa.concat_tables(tables)
        if not integers(claims[LATE]).any():
            merged = observations.merge(claims)
            tables[:] = [keep(merged.table, ~merged.confirms | are_blank(merged.table))]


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
