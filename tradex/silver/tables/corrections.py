"""What the later copies of a file mean for an earlier one, and what a replay changes of the first release's rows."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from msgspec.structs import replace

from tradex.plurals import counted, listed
from tradex.publish.datasets import Part
from tradex.publish.summary import Counts
from tradex.silver.draft import Draft, Mark
from tradex.silver.parts import Parts
from tradex.silver.replay import Replay
from tradex.silver.tables.deliveries import Staged
from tradex.silver.tables.rules.correction import Correction
from tradex.silver.tables.withdrawn_groups import withdraw

_FILES_NAMED = 3


class Corrections:
    def __init__(self, replay: Replay, draft: Draft, staged: Sequence[Staged], before: Parts | None) -> None:
        self.replay, self.draft = replay, draft
        self._applies = replay.dataset.load is None
        # Only the first replay since the upgrade changes anything.
        self._is_upgrade = before is not None and before.snapshot.replacers is None
        self._staged = staged
        # By origin: the places of the copies that correct it.
        self._copies: dict[str, list[int]] = defaultdict(list)
        for place, one in enumerate(staged):
            if one.delivery.file.corrects:
                self._copies[one.delivery.file.origin].append(place)
        self._spared: dict[str, int] = defaultdict(int)
        self._returned: dict[str, int] = defaultdict(int)
        self._outdated = 0
        if replay.from_nothing:
            draft.snapshot = draft.snapshot.replace(replacers={})

    def in_turn(self) -> Iterator[tuple[int, Staged]]:
        """Each delivery with its place, ready to be applied.

        A log must show a group until its withdrawal. So with one, a copy withdraws nothing before its turn. The draft
        then goes back to the first delivery that it changes, and those from there on come again, with no logging.
        """
        draft, staged = self.draft, self._staged
        to_come = {one.delivery.rank for one in staged} if draft.snapshot.log else set()
        # By the rank of a copy that will withdraw a group: the place and the state to go back to.
        returns: dict[int, tuple[int, Mark]] = {}

        def turn(place: int, shown_before: list[Part] | None = None) -> tuple[int, Staged]:
            one = replace(staged[place], shown_before=shown_before, quarantined=[*staged[place].quarantined])
            if (awaited := self._prepare(place, one, to_come)) is not None and awaited not in returns:
                returns[awaited] = place, draft.mark()
            return place, one

        for place, one in enumerate(staged):
            shown = None
            if one.delivery.rank in returns:
                (start, mark), shown, order = returns[one.delivery.rank], list(draft.between()), draft.snapshot.log
                returns = {rank: found for rank, found in returns.items() if found[0] < start}
                to_come -= {other.delivery.rank for other in staged[: place + 1]}
                draft.go_back(mark)
                draft.snapshot = draft.snapshot.replace(log=None)
                yield from map(turn, range(start, place))
                draft.snapshot = draft.snapshot.replace(log=order)
            yield turn(place, shown)

    def _prepare(self, place: int, staged: Staged, to_come: Container[int]) -> int | None:
        """Gives the first rank `to_come` that will withdraw one of its groups."""
        replay, delivery, awaited = self.replay, staged.delivery, None
        if not self._applies:
            return None
        is_old = self._is_old(staged)
        if replay.dataset.replace_by:
            later = [self._staged[other] for other in self._copies[delivery.file.origin] if other > place]
            rows, awaited = withdraw(replay, self.draft, staged, later, to_come)
            if rows and is_old:
                self._returned[delivery.label] = rows
        correction = Correction(replay, self.draft, staged.delivery, staged.parts)
        if is_old and correction.applies() and not replay.dataset.replace_by and (rows := correction.spared()):
            self._spared[delivery.label] += rows
        return awaited

    def note(self, staged: Staged, counts: Counts) -> None:
        """Take note of what a delivery did."""
        if self._applies and self._is_old(staged):
            self._outdated += counts.outdated

    def _is_old(self, staged: Staged) -> bool:
        return self._is_upgrade and self.replay.is_from_release(staged.delivery.run)

    def changes(self) -> Iterator[str]:
        if self._outdated:
            yield (
                f"Since the upgrade, {self.replay.dataset.orders_by} says which state of a key is newest, and not the "
                f"order of arrival. That sets aside {counted(self._outdated, 'older state')} loaded before it."
            )
        for rows, why in (
            (self._spared, "had rolled on, and was taken for a correction"),
            (self._returned, "replaced them, and no longer holds their group"),
        ):
            if rows:
                yield (
                    f"Back after the upgrade: {counted(sum(rows.values()), 'row')} that the earlier release took out. "
                    f"{listed(list(rows), _FILES_NAMED)} {why}."
                )
