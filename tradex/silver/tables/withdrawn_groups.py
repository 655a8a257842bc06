"""Giving back the rows that a file replaced through `replace_by`, once a correction no longer holds their group.

Only Bronze has them. So the correction asks for a replay, in which the earlier copy leaves that group alone.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from tradex.columnar.arrays import Mask
from tradex.columnar.hashing import Hashes, among
from tradex.columnar.matching import surplus
from tradex.publish.datasets import Part
from tradex.silver.draft import Draft
from tradex.silver.parts import rows_from
from tradex.silver.replay import NeedsReplay, Replay
from tradex.silver.tables.deliveries import Staged
from tradex.silver.tables.difference import PartRows, hashes_of, narrowed
from tradex.silver.tables.key_index import KeyIndex
from tradex.silver.tables.rules.replace_by import ReplaceBy

_NONE: Hashes = np.empty(0, np.uint64)


def note_replaced(draft: Draft, origin: str, removed: Iterable[tuple[Part, Mask]]) -> None:
    """Remember the times at which a file is about to take out the rows of others."""
    if (replacers := draft.snapshot.replacers) is None:
        return
    times = list(replacers.get(origin, ()))
    for part, rows in removed:
        if part.role == "rows" and (others := rows & ~rows_from(part, origin)).any():
            own = draft.times(part)[others]
            times += [int(own.min()), int(own.max())]
    if times:
        draft.snapshot = draft.snapshot.replace(replacers=replacers | {origin: (min(times), max(times))})


def withdraw(replay: Replay, draft: Draft, staged: Staged, later_copies: Sequence[Staged]) -> int:
    """Take from a copy its rows in each group that others hold and a later copy does not.

    The later copies come oldest first. Returns how many rows of others it then leaves in place.
    """
    rule, origin = ReplaceBy(replay, draft, staged.delivery, staged.parts), staged.delivery.file.origin
    if not replay.from_nothing and staged.delivery.file.corrects and _lets_go_of_a_group(rule, draft):
        raise NeedsReplay
    if not (later_copies and staged.parts):
        return 0
    stored = (part for part in draft.between(*rule.span()) if any(name != origin for name, _ in part.origins))
    theirs = np.concatenate([_NONE, *(rule.groups(part)[~rows_from(part, origin)] for part in stored)])
    own = [rule.groups(part) for part in staged.parts]
    contested = np.intersect1d(theirs, np.concatenate(own))
    withdrawn = _NONE
    for copy in later_copies:
        if not len(contested):
            break
        held = _groups_of(rule, copy.parts)
        # A correction that is held for being late withdraws nothing yet.
        late = (
            groups[replay.too_late(copy.delivery.run, draft.times(p))]
            for p, groups in zip(staged.parts, own, strict=True)
        )
        kept = np.concatenate([held, *late])
        withdrawn = np.union1d(withdrawn, ended := np.setdiff1d(contested, kept))
        if draft.snapshot.log and len(ended):
            staged.withdrawn[copy.delivery.rank] = _pieces(draft, staged.parts, (among(one, ended) for one in own))
        contested = np.intersect1d(contested, kept)
    if len(withdrawn):
        staged.delivery = replace(staged.delivery, stated=staged.parts)
        staged.parts = _pieces(draft, staged.parts, (~among(one, withdrawn) for one in own))
    return int(among(theirs, withdrawn).sum())


class Interim:
    """What the table showed of withdrawn groups until their correction came. Only its log needs that."""

    def __init__(self, replay: Replay, draft: Draft, index: KeyIndex) -> None:
        self.replay, self.draft, self.index = replay, draft, index
        # Newest first: withdrawn rows, with the rank of the copy that ends them.
        self._claims: list[tuple[int, list[Part]]] = []
        # The rows that were shown and are not in the draft, and those of the draft that they hid.
        self._shown: list[Part] = []
        self._hidden: list[Part] = []

    def after(self, staged: Staged) -> tuple[list[Part], list[Part]]:
        """The rows that went and came with a delivery, beside those that the draft lost and gained."""
        if not (self._claims or staged.withdrawn):
            return [], []
        draft, rule = self.draft, ReplaceBy(self.replay, self.draft, staged.delivery, staged.parts)
        held, rank = _groups_of(rule, staged.parts), staged.delivery.rank
        standing = [(end, _outside(rule, draft, parts, held)) for end, parts in self._claims if end != rank]
        self._claims = [claim for claim in (*staged.withdrawn.items(), *standing) if claim[1]]
        shown, hidden, covered = list[Part](), list[Part](), _NONE
        for _, parts in self._claims:
            shown += _outside(rule, draft, parts, covered)
            covered = np.union1d(covered, _groups_of(rule, parts))
        if shown:
            first, last = min(part.first for part in shown), max(part.last for part in shown)
            near = list(draft.between(first - rule.reach, last + rule.reach))
            hidden = _pieces(draft, near, (among(rule.groups(part), covered) for part in near))
            shown = self._with_free_keys(shown, hidden) if draft.snapshot.key else shown
        went, came = self._shown + hidden, shown + self._hidden
        self._shown, self._hidden = shown, hidden
        return went, came

    def _with_free_keys(self, shown: Sequence[Part], hidden: Sequence[Part]) -> list[Part]:
        """A key has one state at a time, so a row gives way to one that another group shows."""
        draft, index = self.draft, self.index

        def keys(parts: Iterable[Part]) -> Hashes:
            return index.shortened(hashes_of(draft, parts, index.columns))

        own = keys(shown)
        stored = (part for name in index.partitions_for(np.sort(own)) for part in draft.of(name) if part.role == "rows")
        is_first = ~surplus(own, np.unique(own))
        is_free = is_first & ~np.isin(own, np.setdiff1d(keys(stored), keys(hidden)))
        free = narrowed(map(PartRows.all_of, shown), is_free)
        return [piece for some in free if (piece := draft.extract(some.part, some.chosen))]


def _pieces(draft: Draft, parts: Sequence[Part], chosen: Iterable[Mask]) -> list[Part]:
    return [piece for part, rows in zip(parts, chosen, strict=True) if (piece := draft.extract(part, rows))]


def _outside(rule: ReplaceBy, draft: Draft, parts: Sequence[Part], groups: Hashes) -> list[Part]:
    return _pieces(draft, parts, (~among(rule.groups(part), groups) for part in parts))


def _groups_of(rule: ReplaceBy, parts: Iterable[Part]) -> Hashes:
    return np.unique(np.concatenate([_NONE, *map(rule.groups, parts)]))


def _lets_go_of_a_group(rule: ReplaceBy, draft: Draft) -> bool:
    """Whether the file has rows, near those that it replaced, in a group that its new copy does not hold."""
    origin, replacers = rule.delivery.file.origin, draft.snapshot.replacers
    if replacers is None:
        return True
    if origin not in replacers:
        return False
    (first, last), held = replacers[origin], _groups_of(rule, rule.incoming)
    first, last = first - rule.reach, last + rule.reach
    for part in draft.between(first, last, ("rows", "shadow", "held")):
        if (own := rows_from(part, origin)).any():
            times = draft.times(part)
            if (own & (times >= first) & (times <= last) & ~among(rule.groups(part), held)).any():
                return True
    return False
