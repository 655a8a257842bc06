"""The newest event of each group that `complete.per` names. Only the files that a run changed are read."""

from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa

from tradex import limits
from tradex.clock import EARLIEST
from tradex.columnar.arrays import keep, to_arrow
from tradex.columnar.groups import Groups
from tradex.columnar.times import integers
from tradex.errors import ConfigError, DataError, suggest
from tradex.parallel import cpu_stream
from tradex.publish.datasets import Part
from tradex.silver.parts import Parts
from tradex.silver.series.observations import CODE

# The values of a group's columns, as text.
Key = tuple[str | None, ...]


class GroupScan:
    """Looks for events up to `now`, in the groups of the columns `per`."""

    def __init__(self, parts: Parts, per: Sequence[str], now: int) -> None:
        self.parts, self.now = parts, now
        self.columns = [CODE] if parts.snapshot.kind == "series" else list(per)

    def whole(self) -> dict[Key, int]:
        return self._newest(self.parts.between(last=self.now), {})

    def since(self, before: Parts, known: Mapping[Key, int], upcoming: int | None) -> dict[Key, int]:
        """The ends now, from those `known` of an earlier state, whose first future event was `upcoming`."""
        added, removed = _difference(self.parts, before)
        ripe = self.parts.between(upcoming, self.now) if upcoming is not None and upcoming <= self.now else ()
        found = self._newest([*added, *ripe], {})
        doubtful = set()
        for key, newest in known.items():
            if found.get(key, EARLIEST) >= newest:
                continue
            if any(part.first <= newest <= part.last for part in removed):
                doubtful.add(key)
            else:
                found[key] = newest
        if doubtful:
            for part in sorted(self.parts.between(last=self.now), key=lambda part: -part.last):
                if part.last <= min(found.get(key, EARLIEST) for key in doubtful):
                    break
                self._newest([part], found)
        return found

    def _newest(self, files: Iterable[Part], found: dict[Key, int]) -> dict[Key, int]:
        for ends in cpu_stream(self._of_part, list(files)):
            for key, newest in ends.items():
                found[key] = max(newest, found.get(key, EARLIEST))
            self._require_few(len(found))
        return found

    def _of_part(self, part: Part) -> dict[Key, int]:
        names = self.parts.schema.names
        if absent := next((column for column in self.columns if column not in names), None):
            raise ConfigError(f'complete.per names "{absent}", which is no column.{suggest(absent, names)}')
        table = self.parts.read(part, list(dict.fromkeys([*self.columns, *self.parts.snapshot.event_time])))
        times = self.parts.times_of(table)
        table, times = keep(table, times <= self.now), times[times <= self.now]
        if not table.num_rows:
            return {}
        groups = Groups([table[column] for column in self.columns], table.num_rows)
        self._require_few(len(groups))
        keys = zip(*(column.cast(pa.string()).to_pylist() for column in groups.keys), strict=True)
        ends = zip(keys, integers(groups.extreme(to_arrow(times), highest=True)).tolist(), strict=True)
        # Rows that name no group would otherwise hold the others until more such rows came.
        return {key: newest for key, newest in ends if any(key)}

    def _require_few(self, count: int) -> None:
        if count > limits.COMPLETE_GROUPS:
            raise DataError(
                f"complete.per makes more than {limits.COMPLETE_GROUPS:,} groups of {', '.join(self.columns)}. "
                "Nothing was published. Name the column that tells who sends the rows, such as the shop."
            )


def _difference(after: Parts, before: Parts) -> tuple[list[Part], list[Part]]:
    """The visible files that were added, and those that were removed."""
    added: list[Part] = []
    removed: list[Part] = []
    ours, theirs = ({one.name: one.digest for one in parts.snapshot.partitions} for parts in (after, before))
    for name in {*ours, *theirs}:
        if ours.get(name) != theirs.get(name):
            new, old = ({p.hash: p for p in parts.of(name) if p.role == "rows"} for parts in (after, before))
            added += [new[digest] for digest in new.keys() - old.keys()]
            removed += [old[digest] for digest in old.keys() - new.keys()]
    return added, removed
