"""Giving back the rows that a file replaced through `replace_by`, once a correction no longer holds their group.

Only Bronze has them. So the correction asks for a replay, in which the earlier copy leaves that group alone.
"""

from collections.abc import Container, Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from tradex.bronze import checkpoints
from tradex.columnar.arrays import Mask
from tradex.columnar.hashing import Hashes, among
from tradex.publish.datasets import Part
from tradex.silver.draft import Draft
from tradex.silver.parts import rows_from
from tradex.silver.replay import NeedsReplay, Replay
from tradex.silver.tables.deliveries import Staged
from tradex.silver.tables.difference import hashes_of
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


def withdraw(
    replay: Replay, draft: Draft, staged: Staged, later_copies: Sequence[Staged], to_come: Container[int]
) -> tuple[int, int | None]:
    """Take from a copy its rows in each group that others hold and a later copy does not.

    The later copies come oldest first, and those with a rank in `to_come` withdraw nothing yet. Returns how many rows
    of others it leaves in place, and the first of those ranks that will withdraw more.
    """
    rule, origin = ReplaceBy(replay, draft, staged.delivery, staged.parts), staged.delivery.file.origin
    if not replay.from_nothing and staged.delivery.file.corrects and _lets_go_of_a_group(rule, draft):
        raise NeedsReplay
    if not (later_copies and staged.parts):
        return 0, None
    stored = (part for part in draft.between(*rule.span()) if any(name != origin for name, _ in part.origins))
    theirs = np.concatenate([_NONE, *(rule.groups(part)[~rows_from(part, origin)] for part in stored)])
    own = [rule.groups(part) for part in staged.parts]
    contested = np.intersect1d(theirs, np.concatenate(own))
    withdrawn, awaited = _NONE, None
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
        if len(ended := np.setdiff1d(contested, kept)) and copy.delivery.rank in to_come:
            awaited = copy.delivery.rank
            break
        withdrawn = np.union1d(withdrawn, ended)
        contested = np.intersect1d(contested, kept)
    if len(withdrawn):
        pieces = (draft.extract(part, ~among(one, withdrawn)) for part, one in zip(staged.parts, own, strict=True))
        staged.delivery = replace(staged.delivery, stated=staged.parts)
        staged.parts = [piece for piece in pieces if piece]
    return int(among(theirs, withdrawn).sum()), awaited


def _groups_of(rule: ReplaceBy, parts: Iterable[Part]) -> Hashes:
    return np.unique(np.concatenate([_NONE, *map(rule.groups, parts)]))


def _lets_go_of_a_group(rule: ReplaceBy, draft: Draft) -> bool:
    """Whether the file has or had rows, near those that it replaced, in a group that its new copy does not hold."""
    origin, replacers = rule.delivery.file.origin, draft.snapshot.replacers
    if replacers is None:
        return True
    if origin not in replacers:
        return False
    (first, last), held = replacers[origin], _groups_of(rule, rule.incoming)
    first, last = first - rule.reach, last + rule.reach

    def let_go(part: Part) -> Mask:
        if not (own := rows_from(part, origin)).any():
            return own
        times = draft.times(part)
        return own & (times >= first) & (times <= last) & ~among(rule.groups(part), held)

    def places(part: Part) -> Hashes:
        return hashes_of(draft, [part], draft.snapshot.key) ^ (rule.groups(part) * np.uint64(3))

    def has_lost_a_key(part: Part) -> bool:
        """Whether a key of those rows is no longer shown in its group."""
        if not (rows := let_go(part)).any():
            return False
        shown = map(places, draft.between(part.first - rule.reach, part.last + rule.reach))
        return not np.isin(places(part)[rows], np.concatenate([_NONE, *shown])).all()

    if any(let_go(part).any() for part in draft.between(first, last, ("rows", "shadow", "held"))):
        return True
    # Rows that have gone since may have decided which row of a key stands. No replay reaches behind a checkpoint.
    may_matter = draft.snapshot.key and not rule.delivery.file.has_grown
    return bool(may_matter and not checkpoints.read(draft.store, rule.replay.name)) and any(
        map(has_lost_a_key, rule.delivery.earlier())
    )
