"""`load: upsert`: each row is a new state of its key. A key's row is what its states in the log come to."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import pyarrow as pa

from tradex.errors import DataError, MissingColumnError, suggest
from tradex.expressions.rows.parser import parse_row
from tradex.publish.datasets import LOG, Part
from tradex.silver import quarantine
from tradex.silver.replay import Outcome
from tradex.silver.tables import log, losses, staging
from tradex.silver.tables.deliveries import Delivery, Staged
from tradex.silver.tables.difference import PartRows
from tradex.silver.tables.loads.base import Load
from tradex.silver.tables.loads.changes import ChangeStager, warn_if_misspelt
from tradex.silver.tables.loads.fold import Fold, entry_of
from tradex.silver.tables.loads.new_lines import new_lines

_JOINED_FILES = 12
_JOINED_ROWS = 100_000


class Upsert(Load):
    def stager_type(self) -> type[staging.Stager]:
        return ChangeStager

    def arrange(self, staged: Sequence[Staged]) -> Sequence[Staged]:
        dataset, names = self.dataset, self.draft.schema.names
        if any(one.read for one in staged) and not dataset.key:
            raise DataError(
                f"{self.replay.name} has no key yet, which load: upsert needs. Nothing was published. Set key, or "
                f"learn the table's primary key with: tradex run {self.replay.name}"
            )
        if any(one.read for one in staged) and (absent := [name for name in dataset.event_time if name not in names]):
            problem = f'No file of {self.replay.name} has a column "{absent[0]}".{suggest(absent[0], names)}'
            raise MissingColumnError(f"{problem} Nothing was published.", absent[0])
        warn_if_misspelt(dataset, names, staged)
        return super().arrange(staged)

    def apply(self, staged: Staged, outcome: Outcome) -> None:
        draft, delivery, had = self.draft, staged.delivery, self.draft.rows
        stated = staged.stated
        lacks = tuple(name for name in draft.schema.names if name not in stated) if staged.has_header else ()
        # Only a fold makes the checks on a column that the delivery lacks, as any one page of records may.
        checked = stated if staged.has_header or len(delivery.files) == 1 else set()
        is_checked = all(parse_row(text).columns <= checked for text in self.dataset.rules)
        since, suspect, lost = self.since(delivery), [], 0
        for some in new_lines(self, staged, outcome):
            part = some.part.replace(entry=entry_of(some.part).replace(since=since, lacks=lacks))
            if is_checked and self._is_plain(part, delivery) and some.chosen.all() and not self.index.is_suspect(part):
                self._add_new(part, delivery, outcome)
            else:
                suspect.append(PartRows(part, some.chosen))
        for parts in _batches(suspect):
            lost += Fold(self, delivery, parts, outcome).apply()
        # Each later delivery opens the files that may hold its keys, so these must not grow in number.
        for name in sorted({part.partition for part in draft.added}):
            if tail := _small_tail([part for part in draft.of(name) if part.role == "rows"]):
                draft.join(tail)
        for name in sorted({part.partition for part in staged.parts}):
            if tail := _small_tail(draft.of(LOG + name)):
                log.join(draft, tail)
        draft.added, draft.removed = [], []
        losses.guard(self.replay, draft, delivery, losses.Loss(lost, had, self.replay.name), (), outcome)

    def check_shown(self, rows: pa.Table, where: str, outcome: Outcome) -> None:
        # A run has let them through with a warning, so they must not stop a retraction or an erasure.
        if self.dataset.bad_rows == "quarantine":
            outcome.warnings += quarantine.merged_warnings(rows, self.dataset.rules, self.replay.timezone, where)
        else:
            super().check_shown(rows, where, outcome)

    @staticmethod
    def _is_plain(part: Part, delivery: Delivery) -> bool:
        horizon = delivery.run.horizon
        return part.role == "rows" and (horizon is None or part.first >= horizon)

    def _add_new(self, part: Part, delivery: Delivery, outcome: Outcome) -> None:
        outcome.counts.new += part.rows
        outcome.records += [self.draft.read(part)] if self.indexes_records(delivery) else []
        self.draft.add(part.replace(entry=None))
        log.add(self.draft, part, entry_of(part), delivery.rank)


def _small_tail(parts: Sequence[Part]) -> Sequence[Part]:
    """The newest files, if they are many and small. One is joined only to as much again, so seldom."""
    start, rows = len(parts), 0
    while start and rows + parts[start - 1].rows <= _JOINED_ROWS:
        start, rows = start - 1, rows + parts[start - 1].rows
    while start < len(parts) and parts[start].rows * 2 > rows:
        start, rows = start + 1, rows - parts[start].rows
    return parts[start:] if len(parts) - start >= _JOINED_FILES else ()


def _batches(parts: Sequence[PartRows]) -> Iterator[list[PartRows]]:
    """Parts that were cut from the same lines stay together, so that a key's states are folded in their order."""
    batch: list[PartRows] = []
    for _, group in groupby(parts, key=lambda some: entry_of(some.part).line):
        together = list(group)
        if batch and sum(some.part.rows for some in (*batch, *together)) > staging.PART_ROWS:
            yield batch
            batch = []
        batch += together
    if batch:
        yield batch
