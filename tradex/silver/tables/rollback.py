"""Retracting a table's newest run: the table is then what the version before that run holds, whatever its `load`."""

from itertools import islice

from tradex.clock import version_name
from tradex.publish.datasets import Snapshot
from tradex.publish.layout import DatasetLayout
from tradex.silver.parts import Parts
from tradex.silver.replay import Replay
from tradex.silver.spec import silver_fingerprint
from tradex.silver.versions import versions_back


def state_before(replay: Replay, stored: Parts) -> Snapshot | None:
    """If the last of the runs retracts all of the one before it: the table before that one, where a version has it."""
    if len(replay.runs) < 3:
        return None
    earlier, undone, last = replay.runs[-3:]
    if undone.operation != "ingest" or not last.retracted or set(last.retracted) != {f.key for f in undone.files}:
        return None
    # The first listing of a snapshot's files also tells which were there before it.
    if (undone.standing is not None and earlier.standing is None) or undone.key != earlier.key:
        return None
    store, layout = stored.store, DatasetLayout.of(replay.name, replay.dataset)
    if not store.exists(layout.version_manifest(name := version_name(undone.created_at))):
        return None
    parent = next(islice(versions_back(store, layout, name), 1, None), None)
    if not parent or parent.created_at < earlier.created_at:
        return None
    if parent.definition != silver_fingerprint(replay.definition, replay.name):
        return None
    before = Parts(store, Snapshot.load(store, parent.snapshot))
    # The key index stays, and has the hashes of today's types.
    if before.snapshot.feeds is None or not before.snapshot.rows:
        return None
    return (
        before.snapshot if all(before.schema.field(n) == stored.schema.field(n) for n in replay.dataset.key) else None
    )
