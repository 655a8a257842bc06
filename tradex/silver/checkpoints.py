"""Replaying from a checkpoint, and writing one."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow as pa
from msgspec.structs import replace

from tradex.bronze.checkpoints import Checkpoint, CheckpointLayout, ExpiredError
from tradex.bronze.runs import BronzeFile, BronzeRun
from tradex.columnar import parquet
from tradex.errors import MissingObjectError, StoreError
from tradex.publish.datasets import Snapshot
from tradex.silver import bad_rows
from tradex.silver.draft import Draft
from tradex.silver.replay import NeedsReplay, Outcome, Replay
from tradex.silver.spec import silver_fingerprint
from tradex.store.base import Store
from tradex.store.records import hash_bytes


def resume(
    store: Store, replay: Replay, folder: Path, checkpoint: Checkpoint, apply: Callable[[Replay, Draft], Outcome]
) -> tuple[Draft, Outcome] | None:
    """Replay the runs that follow the checkpoint. None if the earlier files must be read, and can be."""
    name, day = replay.name, f"{checkpoint.created_at:%Y-%m-%d %H:%M}"
    later = [run for run in replay.runs if run.sequence > checkpoint.sequence]
    if replay.runs[-1].sequence < checkpoint.sequence:
        why = "keep: raw has removed its files" if checkpoint.expired_to else "an erasure has removed its versions"
        raise ExpiredError(f"{name} cannot be had as it was before {day} UTC, since {why}. Ask for a later time.")
    if any(run.sequence == checkpoint.sequence and run.created_at != checkpoint.created_at for run in replay.runs):
        raise StoreError(f"The checkpoint of {name} is of a run that it does not have. Run `tradex verify`.")
    if not (obstacle := obstacle_to(replay, checkpoint.sequence, checkpoint.definition)):
        try:
            resumed = replace(replay, runs=later, from_nothing=False, resumes=True)
            return _apply_later(store, resumed, folder, checkpoint, apply)
        except NeedsReplay as error:
            cause, way_out = error.args or ("To fit this delivery among the earlier ones", "Take it out of the source")
            obstacle = cause, way_out
        except MissingObjectError as error:
            if not any(file.key in str(error) for run in replay.runs for file in _expired(checkpoint, run)):
                raise
            way_out = "Take the file out of the source and deliver only its new rows under another name"
            obstacle = "To compare a changed file with its earlier copy", way_out
    if not checkpoint.expired_to:
        return None
    raise ExpiredError(
        f"{obstacle[0]}, {name} would have to read its files up to {day} UTC again, and keep: raw has removed them. "
        f"Nothing was published. {obstacle[1]}, or load the original files into a dataset of another name."
    )


def obstacle_to(replay: Replay, sequence: int, definition: str) -> tuple[str, str] | None:
    """Why the later runs cannot be applied to the state after a run, and the way out."""
    if definition != silver_fingerprint(replay.definition, replay.name):
        return "For its changed definition", "Undo the change"
    earlier = [run for run in replay.runs if run.sequence <= sequence]
    keys = {file.key for run in earlier for file in run.files}
    horizon = max((run.horizon for run in earlier if run.horizon is not None), default=None)
    for run in replay.runs[len(earlier) :]:
        if not keys.isdisjoint(run.retracted):
            return "To retract that", "Deliver a correction instead"
        if run.released and horizon is not None and run.released[0] < horizon:
            return "To let in the rows that were held then", "Backfill --from a later date"
    return None


def _expired(checkpoint: Checkpoint, run: BronzeRun) -> list[BronzeFile]:
    return [file for file in run.files if checkpoint.has_expired(run, file)]


def _apply_later(
    store: Store, later: Replay, folder: Path, checkpoint: Checkpoint, apply: Callable[[Replay, Draft], Outcome]
) -> tuple[Draft, Outcome]:
    snapshot = Snapshot.load(store, checkpoint.snapshot)
    if not (later.logs or later.definition.datasets[later.name].load):
        snapshot = snapshot.replace(log=None, logged=())
    draft = Draft(store, snapshot, folder, checkpoint.key_index)
    if later.runs and later.dataset.key != snapshot.key:
        raise NeedsReplay
    outcome = apply(later, draft) if later.runs else Outcome()
    if checkpoint.quarantine and not bad_rows.has_read_all(later):
        bad = parquet.read(store.path(checkpoint.quarantine[0]))
        mended = {path for run in later.runs for path in bad_rows.put_right(run, list)}
        outcome.still_bad.insert(0, bad.filter(pa.array([path not in mended for path in bad["file"].to_pylist()])))
    return draft, outcome


def save(store: Store, replay: Replay, draft: Draft, still_bad: Sequence[pa.Table]) -> Checkpoint:
    """Store the state that a whole replay has given, with no file outside the checkpoint's own folder."""
    layout, last, written = CheckpointLayout(replay.name), replay.runs[-1], []
    segments = [one.replace(key=f"{layout.merged}keys-{one.hash}.bin") for one in draft.key_index]
    draft.attached = {
        new.key: draft.attached[old.key]
        for old, new in zip(draft.key_index, segments, strict=True)
        if old.key in draft.attached
    }
    draft.deltas = []
    saved, quarantine = draft.save(layout, None, {}), None
    if any(table.num_rows for table in still_bad):
        data = parquet.encode(pa.concat_tables(still_bad)).to_pybytes()
        quarantine = f"{layout.merged}bad-{hash_bytes(data)}.parquet", hash_bytes(data)
        store.put(quarantine[0], data)
        written.append(quarantine[0])
    store.sync([*saved.written, *written])
    return Checkpoint(
        sequence=last.sequence,
        created_at=last.created_at,
        definition=silver_fingerprint(replay.definition, replay.name),
        snapshot=saved.snapshot_key,
        key_index=tuple(segments),
        quarantine=quarantine,
    )
