"""The top of many groups, from the kept top of their total and the few that have changed since."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
from msgspec import Struct

from tradex.columnar.arrays import to_arrow
from tradex.columnar.matching import row_ids, surplus
from tradex.columnar.ranking import last_places
from tradex.config.results import Top
from tradex.errors import DataError
from tradex.gold.reports.aggregation import Aggregation, Total
from tradex.store.records import fingerprint

# With fewer, ranking them all again is as quick as finding those that changed.
_MANY_GROUPS = 100_000
# The changed groups are held in memory, all at once.
_FEW_CHANGES = 1_000_000

Watcher = Callable[[Iterable[pa.Table]], Iterator[pa.Table]]


def leaders_key(report_identity: str, total: Total) -> str:
    return f"reports/{report_identity}/{fingerprint(total.pieces)}"


class Leaders(Struct, frozen=True):
    aggregation: Aggregation
    report_identity: str
    spec: Top
    # The report's steps up to and including `top`, and `top` alone.
    narrow: Callable[[pa.Table], pa.Table]
    top: Callable[[pa.Table], pa.Table]

    def find(self, watched: Watcher) -> pa.Table | None:
        """The top groups, or None if every group must be ranked to tell."""
        total, changes = self.aggregation.catch_up()
        if total is None or total.groups < _MANY_GROUPS or changes.rows > _FEW_CHANGES:
            return None
        kept = self._kept(total, watched)
        if kept is None or not changes:
            return kept
        touched, left = self.aggregation.touched(total, changes)
        is_unchanged = surplus(*row_ids([kept, touched], list(self.aggregation.keys)))
        leaders = self.top(pa.concat_tables([kept.filter(to_arrow(is_unchanged)), self.narrow(left)]))
        # Every group that was not looked at ranks below a kept last place. If a leader now does too, look at all.
        bars = last_places(kept, self.spec.n, self.spec.per)
        return leaders if self.top(pa.concat_tables([leaders, bars])).equals(leaders) else None

    def _kept(self, total: Total, watched: Watcher) -> pa.Table | None:
        cache, key = self.aggregation.cache, leaders_key(self.report_identity, total)
        if (kept := cache.get_table(key)) is not None:
            return kept if kept.num_columns else None
        try:
            kept = self.top(pa.concat_tables(map(self.narrow, watched(self.aggregation.of(total)))))
        except DataError:
            # A later chunk may have put right the value that is too large. If none has, the full pass says so.
            return None
        # A table of no columns says that the leaders are too many to be worth keeping.
        cache.put_table(key, kept if kept.num_rows <= _FEW_CHANGES else pa.table({}))
        return kept
