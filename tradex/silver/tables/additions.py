"""Reading only the lines that a file has gained, where that comes to the same as reading all of it.

It does if the new lines read alone as the earlier copy did and, but for `upsert`, that copy's rows all stand and the
new lines meet no stored key.
"""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from tradex.bronze.copies import added_key, added_lines
from tradex.bronze.patching import LEAST_SHARED
from tradex.clock import DAY
from tradex.columnar.hashing import among
from tradex.columnar.times import integers
from tradex.columnar.zones import to_wall
from tradex.config.datasets import FILENAME
from tradex.errors import DataError
from tradex.publish.datasets import Growing
from tradex.publish.summary import Counts
from tradex.silver import attention
from tradex.silver.tables import overlaps
from tradex.silver.tables.copies import stage_copies, with_earlier_copy
from tradex.silver.tables.deliveries import Delivery, Staged
from tradex.silver.tables.loads.base import Load
from tradex.store.records import fingerprint

# The snapshot remembers this many files that may grow.
_MOST_FILES = 64
_TRIES = 3


class Additions:
    def __init__(self, load: Load) -> None:
        self.load, self.draft, dataset = load, load.draft, load.dataset
        is_in_order = not (dataset.is_lookup or dataset.replace_by or dataset.orders_by == FILENAME)
        self._applies = load.is_local and is_in_order
        # Its old lines are never applied again, so it does not matter which of their rows stand.
        self._is_feed = dataset.load == "upsert"
        # By rank: the deliveries of which only the new lines are staged.
        self._whole: dict[int, Delivery] = {}

    def stage(self, deliveries: Sequence[Delivery]) -> list[Staged]:
        """Stage every delivery. Lines that do not read as their file did are staged again with all of it."""
        stager, snapshot, schema = self.load.stager, self.draft.snapshot, self.draft.schema
        lines = self._candidates(deliveries) if self._applies else {}
        for tries in range(_TRIES, -1, -1):
            self._whole = {one.rank: one for one in deliveries if tries and one.rank in lines}
            asked = [self._new_lines(one) if one.rank in self._whole else one for one in deliveries]
            try:
                staged = stage_copies(stager, asked, replaces=self.load.replaces_copies)
                unlike = self._unlike(staged, lines)
            except DataError:
                if not (unlike := set(self._whole)):
                    raise
            if not unlike:
                break
            lines = {rank: count for rank, count in lines.items() if rank not in unlike}
            self.draft.set_schema(schema)
            self.draft.snapshot = snapshot
            stager.start_again()
        return staged

    def _candidates(self, deliveries: Sequence[Delivery]) -> dict[int, int]:
        """By rank: how many lines each delivery adds to the copy that was applied before it."""
        last, found = {origin: one.copy for origin, one in self.draft.snapshot.growing.items()}, {}
        for one in deliveries:
            file = one.file
            follows = file.whole and last.get(file.origin) == _short(file.whole.base)
            if follows and file.has_grown and not file.finishes:
                found[one.rank] = added_lines(self.draft.store, file.key, self.draft.folder)
            last[file.origin] = _short(file.key)
        return {rank: count for rank, count in found.items() if count}

    def _new_lines(self, delivery: Delivery) -> Delivery:
        file = delivery.file.replace(key=added_key(delivery.file.key), corrects=False, whole=None)
        return replace(delivery, files=(file.replace(size=self.load.stager.path(file).stat().st_size),))

    def _unlike(self, staged: Sequence[Staged], lines: dict[int, int]) -> Collection[int]:
        """The ranks of the additions that may read otherwise within their files."""
        # A replay that has lost its feeds has gone by which copies replace which, and new lines replace none.
        if not self._whole or (self.load.replay.from_nothing and self.draft.snapshot.feeds is None):
            return set(self._whole)
        readings, found = {origin: one.reading for origin, one in self.draft.snapshot.growing.items()}, set()
        for one in staged:
            rank, origin, own = one.delivery.rank, one.delivery.file.origin, _reading(one)
            if rank not in self._whole:
                readings[origin] = own
            elif not own or own != readings[origin] or one.read != lines[rank] or self._meets_clock_change(one):
                found.add(rank)
        return found

    def _meets_clock_change(self, staged: Staged) -> bool:
        """Only the rows before it tell which turn of a repeated hour a local time is in."""
        zone = self.load.dataset.read.timezone or self.load.replay.timezone
        names = [f.name for f in self.draft.schema if pa.types.is_timestamp(f.type)]
        for part in staged.parts if names and zone != "UTC" else ():
            for column in self.draft.read(part, names).columns:
                times, reach = integers(column.drop_null()), DAY // 8
                if (to_wall(times + reach, zone) - to_wall(times - reach, zone) < 2 * reach).any():
                    return True
        return False

    def settle(self, staged: Staged) -> Staged:
        """What to apply in a delivery's turn: as it was staged, or its whole file after all."""
        if (whole := self._whole.get(staged.delivery.rank)) is None:
            return staged
        earlier = self.draft.snapshot.growing.get(whole.file.origin)
        follows = earlier and whole.file.whole and earlier.copy == _short(whole.file.whole.base)
        if follows and (self._is_feed or not self._meets_a_key(staged)):
            for notice in overlaps.standing(attention.clear(self.draft, whole.file.origin)):
                attention.add(self.draft, notice)
            return staged
        schema = self.draft.schema
        [again] = self.load.stager.stage_all([whole.lenient() if staged.delivery.run.quarantine else whole])
        if self.draft.schema != schema or again.fault:
            # Rows of that schema have been applied already. These lines fit it, and are all that is new.
            self.draft.set_schema(schema)
            self.load.stager.known = schema
            return staged
        del self._whole[whole.rank]
        self.load.index.extend(again.parts)
        return replace(again, delivery=with_earlier_copy(self.load.stager, again.delivery))

    def _meets_a_key(self, staged: Staged) -> bool:
        draft, index = self.draft, self.load.index
        if not any(map(index.is_suspect, staged.parts)):
            return False
        ours = np.sort(np.concatenate([index.hashes(draft.read(part, index.columns)) for part in staged.parts]))
        stored = (part for name in index.partitions_for(ours) for part in draft.of(name))
        is_repeated = bool((ours[1:] == ours[:-1]).any())
        return is_repeated or any(among(index.hashes(draft.read(p, index.columns)), ours).any() for p in stored)

    def note(self, staged: Staged, counts: Counts) -> None:
        """Remember whether the lines that this delivery's file gains next can be read alone."""
        delivery, snapshot = staged.delivery, self.draft.snapshot
        file = self._whole.get(delivery.rank, delivery).file
        growing = {} if counts.replaced else dict(snapshot.growing)
        growing.pop(file.origin, None)
        may_grow = self._applies and file.signature and file.fetched.size >= LEAST_SHARED
        if may_grow and (reading := _reading(staged)) and self._all_stand(staged, counts):
            growing[file.origin] = Growing(copy=_short(file.key), reading=reading, has_grown=file.has_grown)
        if len(growing) > _MOST_FILES:
            del growing[min(growing, key=lambda origin: origin == file.origin or growing[origin].has_grown)]
        self.draft.snapshot = snapshot.replace(growing=growing)

    def _all_stand(self, staged: Staged, counts: Counts) -> bool:
        """Whether the rows of the delivery's file are all shown, and it has no others."""
        file = staged.delivery.file
        if self._is_feed:
            return True
        if not file.corrects:
            return counts.new == staged.read
        own = [(part.role, rows) for part in self.draft.files() for name, rows in part.origins if name == file.origin]
        is_shown = all(role == "rows" for role, _ in own) and sum(rows for _, rows in own) == staged.read
        return is_shown and counts.new + counts.duplicate == staged.read and counts.stayed <= counts.duplicate


def _short(key: str) -> str:
    return fingerprint(key)[:16]


def _reading(staged: Staged) -> str:
    """Stands for how a file was read. Empty if the reader had anything to say."""
    if staged.fault or staged.warnings or staged.quarantined or staged.encodings or staged.unfounded:
        return ""
    delivery = staged.delivery
    return fingerprint(delivery.label, staged.description, sorted(staged.columns), delivery.run.numeric)[:16]
