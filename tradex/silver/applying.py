"""The cheapest way to a dataset's next state that equals a replay of all its runs."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from tradex.bronze import checkpoints
from tradex.bronze.runs import BronzeRun
from tradex.clock import EARLIEST, LATEST
from tradex.errors import ConfigError, DataError, MissingObjectError, StoreError
from tradex.publish.datasets import KeySegment, Snapshot
from tradex.registry import Registry
from tradex.silver import provenance
from tradex.silver.draft import Draft
from tradex.silver.kinds import build
from tradex.silver.replay import NeedsReplay, Outcome, Replay
from tradex.store.base import Store

# Given all runs, a kind replays those partitions of a stored draft that the last run touches, or raises NeedsReplay.
IN_PART = Registry[Callable[[Replay, Draft], Outcome]](
    table="tradex.silver.tables.partial:replay_table",
    series="tradex.silver.series.partial:replay_series",
)


def apply_in_part(
    store: Store,
    replay: Replay,
    folder: Path,
    stored: Snapshot,
    keys: tuple[KeySegment, ...],
    history: Callable[[], Sequence[BronzeRun]],
) -> tuple[Draft, Outcome] | None:
    """Apply the one run of `replay` to `stored`, which its definition made of `history`. None: replay all of that."""
    [run] = replay.runs
    # A backfill of everything is how a user says that nothing stored is to be trusted.
    may_repair = stored.feeds is not None and run.released != (EARLIEST, LATEST) and replay.dataset.key == stored.key
    if run.operation == "ingest" or (may_repair and not (run.retracted or provenance.late_partitions(stored, run))):
        try:
            return build(store, replay, folder, stored, keys)
        except NeedsReplay:
            pass
        except MissingObjectError:
            # The earlier copy of a file may have expired. A replay from the checkpoint does without, or says so.
            if not checkpoints.read(store, replay.name):
                raise
    # An error may come of rows that are out of their context, so only that of a whole replay is the user's.
    with suppress(NeedsReplay, ConfigError, DataError, StoreError):
        # The files before a checkpoint are gone, or no longer give what is stored.
        if may_repair and not checkpoints.read(store, replay.name):
            draft = Draft(store, stored, Path(tempfile.mkdtemp(dir=folder)), keys)
            outcome = IN_PART[stored.kind](replace(replay, runs=[*history(), run], from_nothing=True), draft)
            draft.snapshot = draft.preview()
            return draft, outcome
    return None
