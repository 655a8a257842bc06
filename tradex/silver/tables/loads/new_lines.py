"""Telling the lines that a change feed has gained from its old ones, which would undo what came between its copies."""

from collections.abc import Iterator, Sequence

import numpy as np

from tradex.bronze import checkpoints, standins
from tradex.columnar.hashing import Hashes, among, hash_rows
from tradex.columnar.matching import surplus
from tradex.plurals import counted
from tradex.publish.datasets import Part
from tradex.silver.parts import Parts
from tradex.silver.replay import Outcome
from tradex.silver.tables import log
from tradex.silver.tables.deliveries import Delivery, Staged, has_grown
from tradex.silver.tables.difference import PartRows, count, hashes_of, narrowed
from tradex.silver.tables.loads.base import Load


def new_lines(load: Load, staged: Staged, outcome: Outcome) -> list[PartRows]:
    """The rows of a delivery that are to be applied. The others are counted as duplicates."""
    draft, delivery, rows = load.draft, staged.delivery, [PartRows.all_of(part) for part in staged.parts]
    if not (rows and has_grown(load.replay, delivery.file)):
        return rows
    earlier, key = delivery.earlier(), draft.snapshot.key
    if not (earlier or load.dataset.orders_by) and _has_lost_its_start(load, delivery):
        outcome.warnings.append(
            f"{delivery.label} has grown. It has erased rows and its earlier copy has expired, so all its lines were "
            "applied again. If another file has changed or deleted their keys since, deliver those changes again."
        )
    before, now = _hashes(draft, earlier), _hashes(draft, staged.parts)
    is_new, lapsed = surplus(now, before), surplus(before, now)
    if lapsed.any():
        keys, lapsed_keys = hashes_of(draft, staged.parts, key), np.sort(hashes_of(draft, earlier, key)[lapsed])
        outcome.warnings += _doubts(load, delivery, len(lapsed_keys), bool(np.isin(lapsed_keys, keys[is_new]).all()))
        # A line that now reads otherwise must not overtake the later lines of its key.
        is_new |= among(keys, lapsed_keys)
    rows = [some for some in narrowed(rows, is_new) if some.chosen.any()]
    outcome.counts.duplicate += len(now) - count(rows)
    return rows


def _has_lost_its_start(load: Load, delivery: Delivery) -> bool:
    store = load.draft.store
    return standins.is_erased(store, delivery.file.key) and checkpoints.read(store, load.replay.name) is not None


def _doubts(load: Load, delivery: Delivery, lapsed: int, have_their_keys: bool) -> Iterator[str]:
    """What stays wrong, or may, when some of the earlier copy's lines now read otherwise."""
    if not have_their_keys:
        yield (
            f"{delivery.label} has grown, and an old line now has another key, as when it was read half-written. "
            "What it did to the wrong key stands. To undo that, retract the run that last loaded this file before."
        )
    elif lapsed > bool(delivery.file.finishes) and not load.dataset.orders_by:
        yield (
            f"{delivery.label} has grown, which changed the reading of {counted(lapsed, 'old line')}, so their "
            "keys were applied again. If another file has changed those since, set newest_by."
        )


def _hashes(files: Parts, parts: Sequence[Part]) -> Hashes:
    names = [*files.schema.names, log.GONE]
    return np.concatenate([np.empty(0, np.uint64), *(hash_rows(log.read(files, part), names) for part in parts)])
