"""What the later copies of a file mean for an earlier one, and what a replay changes of the first release's rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tradex.plurals import counted, listed
from tradex.publish.summary import Counts
from tradex.silver.draft import Draft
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
        self._copies: dict[str, list[Staged]] = defaultdict(list)
        for one in reversed(staged):
            if one.delivery.file.corrects:
                self._copies[one.delivery.file.origin].append(one)
        self._spared: dict[str, int] = defaultdict(int)
        self._returned: dict[str, int] = defaultdict(int)
        self._outdated = 0
        if replay.from_nothing:
            draft.snapshot = draft.snapshot.replace(replacers={})

    def prepare(self, staged: Staged) -> None:
        """Call it for each delivery in order, before that is applied."""
        replay, delivery, later = self.replay, staged.delivery, self._copies[staged.delivery.file.origin]
        if later and later[-1] is staged:
            later.pop()
        if not self._applies:
            return
        is_old = self._is_old(staged)
        if replay.dataset.replace_by and (rows := withdraw(replay, self.draft, staged, later[::-1])) and is_old:
            self._returned[delivery.label] = rows
        correction = Correction(replay, self.draft, staged.delivery, staged.parts)
        if is_old and correction.applies() and not replay.dataset.replace_by and (rows := correction.spared()):
            self._spared[delivery.label] += rows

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
