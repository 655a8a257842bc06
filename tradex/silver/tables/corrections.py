"""What the later copies of a file mean for an earlier one, and what a replay changes of the first release's rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tradex.plurals import counted, listed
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
        if replay.from_nothing:
            draft.snapshot = draft.snapshot.replace(replacers={})

    def prepare(self, staged: Staged) -> None:
        """Call it for each delivery in order, before that is applied."""
        replay, delivery, later = self.replay, staged.delivery, self._copies[staged.delivery.file.origin]
        if later and later[-1] is staged:
            later.pop()
        if not self._applies:
            return
        is_old = self._is_upgrade and delivery.run.format_version == 1 and not replay.is_fresh(delivery.run)
        if replay.dataset.replace_by and (rows := withdraw(replay, self.draft, staged, later)) and is_old:
            self._returned[delivery.label] = rows
        correction = Correction(replay, self.draft, staged.delivery, staged.parts)
        if is_old and correction.applies() and not replay.dataset.replace_by and (rows := correction.spared()):
            self._spared[delivery.label] += rows

    def changes(self) -> Iterator[str]:
        for rows, why in (
            (self._spared, "had rolled on, and was taken for a correction"),
            (self._returned, "replaced them, and no longer holds their group"),
        ):
            if rows:
                yield (
                    f"Back after the upgrade: {counted(sum(rows.values()), 'row')} that the earlier release took out. "
                    f"{listed(list(rows), _FILES_NAMED)} {why}."
                )
