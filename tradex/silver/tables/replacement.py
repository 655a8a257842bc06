"""Taking out the stored rows that the load rules remove. A row that the delivery repeats stays where it is."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from tradex.columnar.arrays import Mask, keep
from tradex.columnar.hashing import Hashes, hash_rows
from tradex.columnar.matching import surplus
from tradex.publish.datasets import Part
from tradex.publish.summary import Counts
from tradex.silver.draft import Draft
from tradex.silver.parts import Parts, rows_from
from tradex.silver.replay import Replay
from tradex.silver.tables.deliveries import Delivery
from tradex.silver.tables.rules.base import LoadRule, any_of


class Replacement(Struct):
    """What a delivery would do, before its keys are looked up."""

    # Stored parts with the rows that go, and incoming parts with those left to add (None: all).
    removed: list[tuple[Part, Mask]] = field(default_factory=list)
    added: list[tuple[Part, Mask | None]] = field(default_factory=list)
    # Rows that stay only for being older than the reprocess window.
    withheld: int = 0

    def apply(self, draft: Draft, delivery: Delivery, counts: Counts) -> tuple[list[Part], list[pa.Table]]:
        """Take the replaced rows out. Gives the parts left to add, and the keys of the visible rows that went."""
        freed, file = [], delivery.file
        if file.corrects:
            counts.stayed += sum(n for part in draft.between() for origin, n in part.origins if origin == file.origin)
        for part, rows in self.removed:
            if part.role == "rows" and rows.any():
                counts.replaced += int(rows.sum())
                counts.stayed -= int((rows & rows_from(part, file.origin)).sum()) if file.corrects else 0
                if key := draft.snapshot.key:
                    freed.append(keep(draft.read(part, key), rows))
            draft.drop_rows(part, rows)
        counts.duplicate += sum(int((~rows).sum()) for _, rows in self.added if rows is not None)
        kept = (part if rows is None else draft.extract(part, rows) for part, rows in self.added)
        return [part for part in kept if part], freed


def plan_replacement(
    replay: Replay, files: Parts, delivery: Delivery, incoming: Sequence[Part], rules: Sequence[LoadRule]
) -> Replacement:
    """Ask the rules about each stored part. Nothing is changed."""
    affected: dict[str, list[tuple[Part, Mask, Mask]]] = defaultdict(list)
    if spans := [span for rule in rules if (span := rule.span())]:
        firsts, lasts = zip(*spans, strict=True)
        for part in files.between(min(firsts), max(lasts), ("rows", "shadow", "held")):
            goes = any_of((rule.removes(part) for rule in rules), part.rows)
            comparable = any_of((rule.recognises(part) for rule in rules), part.rows)
            comparable |= goes & rows_from(part, delivery.file.origin)
            if goes.any() or comparable.any():
                affected[part.partition].append((part, comparable, goes))
    plan = Replacement(added=[(part, None) for part in incoming if part.partition not in affected])
    for name, stored in affected.items():
        plan.added += _pair_off(files, stored, [part for part in incoming if part.partition == name])
        for part, _, goes in stored:
            if part.role == "rows" and delivery.run.horizon is not None and goes.any():
                frozen = replay.too_late(delivery.run, files.times(part))
                plan.withheld += int((goes & frozen).sum())
                goes &= ~frozen
            plan.removed.append((part, goes))
    return plan


def _pair_off(
    files: Parts, stored: Sequence[tuple[Part, Mask, Mask]], incoming: Sequence[Part]
) -> list[tuple[Part, Mask | None]]:
    """Match equal rows one to one: the stored row is unflagged, and the incoming row is not added."""
    names, none = files.schema.names, np.empty(0, np.uint64)
    theirs = [hash_rows(files.read(part), names)[rows] if rows.any() else none for part, rows, _ in stored]
    if not sum(map(len, theirs)):
        return [(part, None) for part in incoming]
    ours = [hash_rows(files.read(part), names) for part in incoming]
    old, new = np.concatenate(theirs), np.concatenate([none, *ours])
    for (_, comparable, goes), unmatched in zip(stored, _split_like(surplus(old, new), theirs), strict=True):
        goes[comparable] &= unmatched
    return list(zip(incoming, _split_like(surplus(new, old), ours), strict=True))


def _split_like(flags: Mask, pieces: Sequence[Hashes]) -> list[Mask]:
    return np.split(flags, np.cumsum([len(piece) for piece in pieces], dtype=np.int64))[:-1]
