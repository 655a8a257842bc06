"""Making the next draft of a dataset: on top of what is stored where that is sound, else from every run."""

import tempfile
from pathlib import Path

import pyarrow as pa
from msgspec import Struct

from tradex.columnar import parquet
from tradex.publish.datasets import KeySegment, Snapshot
from tradex.publish.layout import DatasetLayout
from tradex.silver.draft import Draft
from tradex.silver.parts import Parts
from tradex.silver.replay import Outcome, Replay
from tradex.silver.series import observations
from tradex.silver.tables.key_index import KeyIndex
from tradex.store.base import Store


class Built(Struct, frozen=True):
    draft: Draft
    index: KeyIndex
    outcome: Outcome
    replayed: bool


def empty_snapshot(replay: Replay) -> Snapshot:
    dataset = replay.dataset
    is_series = dataset.kind == "series"
    schema = observations.stored_schema(replay.timezone) if is_series else pa.schema([])
    return Snapshot(
        kind=dataset.kind,
        arrow_schema=parquet.schema_to_text(schema),
        timezone=replay.timezone,
        event_time=(observations.TIME,) if is_series else dataset.event_time,
        key=dataset.key,
        revisions=dataset.revisions or "first",
    )


def build(
    store: Store, replay: Replay, folder: Path, stored: Snapshot | None, keys: tuple[KeySegment, ...] = ()
) -> Built:
    """Raises NeedsReplay if `replay` holds only the newest run and that is not enough."""
    base = stored if stored and not replay.from_nothing else empty_snapshot(replay)
    draft = Draft(store, base, Path(tempfile.mkdtemp(dir=folder)))
    prefix = DatasetLayout.of(replay.name, replay.dataset).merged
    index = KeyIndex(draft, () if replay.from_nothing else keys, prefix)
    if replay.dataset.kind == "series":
        from tradex.silver.series.builder import build_series

        before = Parts(store, stored) if stored and stored.kind == "series" and replay.from_nothing else None
        outcome = build_series(replay, draft, before)
    else:
        from tradex.silver.tables.builder import build_table

        outcome = build_table(replay, draft, index)
    return Built(draft, index, outcome, replay.from_nothing)
