"""What a table's snapshot remembers of its deliveries, for `partial` to tell what a repair can touch."""

from collections import defaultdict
from collections.abc import Sequence

from tradex.publish.summary import Counts
from tradex.silver import provenance
from tradex.silver.tables.deliveries import Staged
from tradex.silver.tables.loads.base import Load


class Trail:
    def __init__(self, load: Load, read: Sequence[Staged]) -> None:
        """Make it once the deliveries are read, and before they are arranged."""
        self.load, self.draft = load, load.draft
        self._fed: dict[str, set[int]] = defaultdict(set)
        for one in read:
            for part in one.parts:
                self._fed[part.partition].add(one.delivery.rank)
        self._horizons = {one.delivery.rank: one.delivery.run.horizon for one in read}
        self._headers = {one.has_header for one in read if one.parts}
        self._tangled = set(self._horizons)
        self._shapers = [*load.stager.widened_by, *self._first_to_lack(read)]

    def _first_to_lack(self, read: Sequence[Staged]) -> list[int]:
        """The deliveries that lack a column which all before them had."""
        found, sparse = [], set(self.draft.snapshot.sparse_columns)
        for one in (one for one in read if one.read and not one.only_deletes):
            own = {name.casefold() for name in one.stated}
            if lacked := {name for name in self.draft.schema.names if name.casefold() not in own} - sparse:
                found.append(one.delivery.rank)
                sparse |= lacked
        return found

    def note(self, staged: Staged, counts: Counts) -> None:
        """Take note of what a delivery did."""
        delivery, dataset = staged.delivery, self.load.dataset
        may_take_out = delivery.file.corrects or (dataset.replace_by and delivery.run.horizon is not None)
        # A file that was staged by its new lines may have been applied whole.
        for part in staged.parts if self.load.is_local else ():
            self._fed[part.partition].add(delivery.rank)
        if may_take_out or counts.replaced or not self.load.is_local:
            return
        rows = sum(part.rows for part in staged.parts)
        if counts.new == rows and not any(map(self.load.index.is_suspect, staged.parts)):
            self._tangled.discard(delivery.rank)

    def save(self) -> None:
        snapshot = self.draft.snapshot
        if snapshot.feeds is None:
            return
        horizons = [horizon for rank in self._tangled if (horizon := self._horizons[rank]) is not None]
        self.draft.snapshot = snapshot.replace(
            feeds=provenance.noted(snapshot.feeds, self._fed, self._tangled),
            shapers=provenance.with_ranks(snapshot.shapers, self._shapers),
            headers=tuple(sorted({*snapshot.headers, *self._headers})),
            held_before=max([snapshot.held_before, *horizons]),
        )
