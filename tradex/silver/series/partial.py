"""Replaying only the periods of series that a retraction, a backfill or a vintage that came out of order touches.

A value's history depends only on the claims about that value, unless values are withdrawn or rescaled: those are
judged over a whole series. Then, and wherever else it might not equal a whole replay, this raises NeedsReplay.
"""

from msgspec.structs import replace

from tradex.clock import LATEST
from tradex.columnar.arrays import keep
from tradex.columnar.times import integers, split_by_period
from tradex.publish.datasets import Snapshot
from tradex.silver import attention, provenance
from tradex.silver.draft import Draft
from tradex.silver.parts import Parts
from tradex.silver.replay import NeedsReplay, Outcome, Replay
from tradex.silver.series import observations
from tradex.silver.series.builder import build_series, ranked_files
from tradex.silver.series.claims import read_claims
from tradex.silver.series.observations import CODE, RETRACTED, TIME, are_blank, codes_in


def replay_series(replay: Replay, draft: Draft) -> Outcome:
    stored, run, files = draft.snapshot, replay.runs[-1], ranked_files(replay)
    if run.retracted:
        # They may be the retracted file's.
        stored = stored.replace(periods={}, decimal_mark=None)
    if stored.feeds is None or stored.has_wide_changes or replay.dataset.load == "snapshot":
        raise NeedsReplay
    undone = {*run.retracted, *(file.finishes for file in run.files)}
    periods = provenance.fed_by(stored.feeds, [rank for rank, (_, file) in files.items() if file.key in undone])
    periods |= provenance.late_partitions(stored, run) | _periods_of_last_run(replay, draft)
    has_fed = provenance.ranges_of(stored.feeds, periods & stored.feeds.keys(), replay.runs)
    chosen = frozenset(rank for rank, (own, _) in files.items() if own is run or has_fed(rank))
    if len(chosen) == len(files) and periods >= stored.feeds.keys():
        raise NeedsReplay

    before = Parts(draft.store, stored)
    aside = Draft(draft.store, _emptied(stored), draft.folder)
    outcome = build_series(replace(replay, only=chosen, periods=frozenset(periods)), aside, before)
    made = aside.snapshot
    names = [name for name in {*before.names(), *aside.names()} if provenance.period_of(name) in periods]
    if not _agrees(stored, made):
        raise NeedsReplay
    if run.retracted and _loses_a_series(before, names, made):
        raise NeedsReplay
    provenance.take_over(draft, aside, names)
    draft.deltas, codes = aside.deltas, {*stored.series_codes, *made.series_codes}
    draft.snapshot = stored.replace(
        series_codes=tuple(sorted(codes)),
        retracted_codes=tuple(sorted({*stored.retracted_codes, *made.retracted_codes} - codes)),
        vintages_are_periods=made.vintages_are_periods,
        last_vintage=max((t for t in (stored.last_vintage, made.last_vintage) if t is not None), default=None),
        last_blank=max((t for t in (stored.last_blank, made.last_blank) if t is not None), default=None),
        templates=stored.templates | made.templates,
        notices=made.notices,
        periods=stored.periods | made.periods,
        decimal_mark=made.decimal_mark,
        feeds=made.feeds,
        held_before=made.held_before,
    )
    return outcome


def _periods_of_last_run(replay: Replay, draft: Draft) -> set[str]:
    run, zone, strategy = replay.runs[-1], replay.timezone, replay.dataset.partition_strategy
    tables = (table for file in run.files for table in read_claims(replay, draft, run, file).tables)
    return {
        name for one in tables for name, _ in split_by_period(one.select([TIME]), integers(one[TIME]), zone, strategy)
    }


def _emptied(stored: Snapshot) -> Snapshot:
    return stored.replace(
        partitions=(),
        series_codes=(),
        retracted_codes=(),
        described=(),
        subjects={},
        templates={},
        periods={},
        notices=(),
        last_vintage=None,
        last_blank=None,
    )


def _agrees(stored: Snapshot, made: Snapshot) -> bool:
    """Whether the files that were replayed say nothing new of the dataset as a whole."""
    return (
        (made.revisions, made.states_vintages) == (stored.revisions, stored.states_vintages)
        and not made.has_wide_changes
        and set(made.described) <= set(stored.described)
        and all(stored.subjects.get(code) == labels for code, labels in made.subjects.items())
        and all(stored.templates.get(kind, one) == one for kind, one in made.templates.items())
        and all(notice.kind == attention.IGNORED for notice in stored.notices)
    )


def _loses_a_series(before: Parts, names: list[str], made: Snapshot) -> bool:
    """Whether one may have no claim left. Most have others in the same periods, and need no further look."""
    histories = (history for name in names if (history := observations.read_history(before, name)))
    live = (keep(one, (integers(one[RETRACTED]) == LATEST) & ~are_blank(one)) for one in histories)
    if not (doubted := {code for one in live for code in codes_in(one)} - set(made.series_codes)):
        return False
    for name in sorted(set(before.names()).difference(names), reverse=True):
        for part in (part for part in before.of(name) if part.role == "rows"):
            if not (doubted := doubted.difference(codes_in(before.read(part, coded=[CODE])))):
                return False
    return True
