"""The kinds of dataset, table and series, and the one call that applies runs to either."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from tradex.bronze import checkpoints
from tradex.columnar import parquet
from tradex.publish.datasets import KeySegment, Snapshot
from tradex.registry import Registry
from tradex.silver.checkpoints import resume
from tradex.silver.draft import Draft
from tradex.silver.parts import Parts
from tradex.silver.replay import NeedsReplay, Outcome, Replay
from tradex.store.base import Store

# A kind applies runs to a draft, which is blank if they are all the runs. It is then given the state before.
KINDS = Registry[Callable[[Replay, Draft, Parts | None], Outcome]](
    table="tradex.silver.tables.builder:build_table",
    series="tradex.silver.series.builder:build_series",
)


def blank_snapshot(replay: Replay) -> Snapshot:
    dataset = replay.dataset
    return Snapshot(
        kind=dataset.kind,
        arrow_schema=parquet.schema_to_text(pa.schema([])),
        timezone=replay.timezone,
        event_time=dataset.event_time,
        key=dataset.key,
        revisions=dataset.revisions or "first",
    )


def build(
    store: Store, replay: Replay, folder: Path, stored: Snapshot | None, keys: tuple[KeySegment, ...] = ()
) -> tuple[Draft, Outcome]:
    """The next state of a dataset. Raises NeedsReplay if `replay` holds only the newest run and needs all."""
    dataset, folder = replay.dataset, Path(tempfile.mkdtemp(dir=folder))
    if stored and not replay.from_nothing:
        if dataset.effective_source.finds_key and dataset.key != stored.key:
            raise NeedsReplay
        draft = Draft(store, stored, folder, keys)
        outcome = KINDS[dataset.kind](replay, draft, None)
    else:
        before = Parts(store, stored) if stored and stored.kind == dataset.kind else None
        draft, outcome = _replayed(store, replay, folder, before)
    outcome.replayed = replay.from_nothing
    draft.snapshot = draft.preview()
    return draft, outcome


def _replayed(store: Store, replay: Replay, folder: Path, before: Parts | None) -> tuple[Draft, Outcome]:
    """From the dataset's checkpoint if it has one that serves, and else from nothing."""
    apply = KINDS[replay.dataset.kind]
    checkpoint = checkpoints.read(store, replay.name) if replay.runs else None
    if checkpoint and (
        resumed := resume(store, replay, folder, checkpoint, lambda later, at: apply(later, at, before))
    ):
        return resumed
    outcome = apply(replay, draft := Draft(store, blank_snapshot(replay), folder), before)
    if checkpoint:
        outcome.warnings.append(
            "Some deliveries had replaced rows only through rows that were erased since. They were read again, so "
            f"the replaced rows may be back: see `tradex diff {replay.name}`."
        )
    return draft, outcome
