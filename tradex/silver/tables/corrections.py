"""Stored rows that a new file takes the place of: its own earlier rows, and the groups of `replace_by`."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct, field
from msgspec.structs import replace

from tradex.clock import DAY, EARLIEST, LATEST, day_start, to_micros
from tradex.columnar.hashing import hash_rows
from tradex.columnar.matching import surplus
from tradex.columnar.times import Flags, Integers
from tradex.errors import FormulaError
from tradex.expressions.rows.parser import parse_row
from tradex.expressions.rows.values import evaluate
from tradex.publish.datasets import Part, Role
from tradex.publish.summary import Counts
from tradex.readers.tables import read_table
from tradex.silver.tables.key_index import Hashes, among
from tradex.silver.tables.staging import Stager, Unit

_EVERY_ROLE: tuple[Role, ...] = ("rows", "shadow", "held")
# How far apart two rows can be that agree on this function of their event time.
_SPANS = {"date": 2, "year_month": 32, "year_quarter": 93, "year_half": 185, "year": 367}


def rows_from(part: Part, origin: str) -> Flags:
    return np.repeat([name == origin for name, _ in part.origins], [count for _, count in part.origins])


def within(times: Integers, spans: Sequence[tuple[int, int]]) -> Flags:
    inside = np.zeros(len(times), np.bool_)
    for first, last in spans:
        inside |= (times >= first) & (times <= last)
    return inside


def corrected_spans(stager: Stager, unit: Unit, parts: Sequence[Part]) -> list[tuple[int, int]]:
    """The times at which a changed file, staged as `parts`, replaces its own earlier rows."""
    draft, zone, now = stager.draft, stager.replay.timezone, to_micros(unit.run.created_at)
    if stager.replay.dataset.is_lookup:
        return [(EARLIEST, LATEST)]
    spans = [(now + 1, LATEST)]
    # A row dated in the future says nothing of which days the file covers.
    if past := [part for part in parts if part.first <= now]:
        first, last = min(part.first for part in past), draft.newest(past, now)
        spans.append((day_start(first, zone), day_start(last, zone, 1) - 1))
    if finished := unit.file.finishes:
        options = replace(stager.options(unit.lenient().run, pa.schema([])), declared={})
        last_times, _ = read_table(
            draft.store.path(finished),
            unit.label,
            options,
            lambda batches: [int(draft.times_of(batch.slice(len(batch) - 1))[0]) for batch in batches],
        )
        spans += [(time, time) for time in last_times[-1:]]
    return spans


class Correction(Struct, dict=True):
    """Takes out what a unit replaces. A row that the unit repeats stays where it is, and is not added again."""

    stager: Stager
    unit: Unit
    counts: Counts
    # The keys of the visible rows taken out, which another file's rows may now have.
    freed: list[pa.Table] = field(default_factory=list)
    withheld: int = 0

    def __post_init__(self) -> None:
        self.draft, self.replay = self.stager.draft, self.stager.replay

    def apply(self, parts: list[Part]) -> list[Part]:
        """The incoming rows that are left to add."""
        dataset, file = self.replay.dataset, self.unit.file
        # Polls overlap, and records without a key can be known again only by their content.
        recognises = self.unit.run.holds_records and not dataset.key
        if not file.corrects and not (parts and (dataset.replace_by or recognises)):
            return parts
        first = min((part.first for part in parts), default=LATEST)
        last = max((part.last for part in parts), default=EARLIEST)
        groups = (
            np.unique(np.concatenate([self._groups(part) for part in parts])) if dataset.replace_by and parts else None
        )
        reach = self._reach() if groups is not None else 0
        spans = corrected_spans(self.stager, self.unit, parts) if file.corrects else []
        searched = (EARLIEST, LATEST) if file.corrects else (first - reach, last + reach)

        own: dict[str, list[tuple[Part, Flags, Flags]]] = defaultdict(list)
        for part in list(self.draft.between(*searched, _EVERY_ROLE)):
            mine, doomed = rows_from(part, file.origin), np.zeros(part.rows, np.bool_)
            if file.corrects and part.role == "rows":
                self.counts.stayed += int(mine.sum())
            if mine.any() and (near := [(a, b) for a, b in spans if part.first <= b and part.last >= a]):
                doomed = mine & within(self.draft.times(part), near)
            if groups is not None and part.first <= last + reach and part.last >= first - reach:
                doomed |= among(self._groups(part), groups)
            comparable = mine if recognises else mine & doomed
            if doomed.any() or comparable.any():
                own[part.partition].append((part, comparable, doomed))

        remaining = [part for part in parts if part.partition not in own]
        for name, stored in own.items():
            remaining += self._pair_off(stored, [part for part in parts if part.partition == name])
        return remaining

    def _groups(self, part: Part) -> Hashes:
        formulas = [parse_row(text) for text in self.replay.dataset.replace_by]
        needed = set().union(*(formula.columns for formula in formulas))
        table = self.draft.read(part, sorted(needed) if needed <= set(self.draft.schema.names) else None)
        try:
            values = {str(n): evaluate(formula, table, self.replay.timezone) for n, formula in enumerate(formulas)}
        except FormulaError as error:
            where = self.replay.definition.where("datasets", self.replay.name, "replace_by")
            raise FormulaError(f"{where}: {error}") from None
        return hash_rows(pa.table(values), list(values))

    def _reach(self) -> int:
        """How far in time from a new file's rows its groups can extend."""
        dataset = self.replay.dataset
        if dataset.is_lookup:
            return 0
        column = f"`{dataset.event_time[0]}`"
        days = {parse_row(f"{name}({column})").canonical: span for name, span in _SPANS.items()}
        days[parse_row(column).canonical] = _SPANS["date"]
        return min(days.get(parse_row(text).canonical, 4_000_000) for text in dataset.replace_by) * DAY

    def _pair_off(self, stored: Sequence[tuple[Part, Flags, Flags]], incoming: Sequence[Part]) -> list[Part]:
        theirs = [self._contents(part, comparable) for part, comparable, _ in stored]
        if not sum(map(len, theirs)):
            for part, _, doomed in stored:
                self._remove(part, doomed)
            return list(incoming)
        ours = [self._contents(part, np.ones(part.rows, np.bool_)) for part in incoming]
        old, new = np.concatenate(theirs), np.concatenate([theirs[0][:0], *ours])
        unmatched, fresh = surplus(old, new), surplus(new, old)
        self.counts.duplicate += int((~fresh).sum())
        for (part, comparable, doomed), own in zip(stored, _split_like(unmatched, theirs), strict=True):
            doomed[comparable] &= own
            self._remove(part, doomed)
        kept = (self.draft.extract(part, own) for part, own in zip(incoming, _split_like(fresh, ours), strict=True))
        return [part for part in kept if part]

    def _contents(self, part: Part, rows: Flags) -> Hashes:
        if not rows.any():
            return np.empty(0, np.uint64)
        return hash_rows(self.draft.read(part), self.draft.schema.names)[rows]

    def _remove(self, part: Part, rows: Flags) -> None:
        if part.role == "rows" and rows.any():
            if self.unit.run.horizon is not None:
                frozen = self.replay.too_late(self.unit.run, self.draft.times(part))
                self.withheld += int((rows & frozen).sum())
                rows = rows & ~frozen
            self.counts.replaced += int(rows.sum())
            if self.unit.file.corrects:
                self.counts.stayed -= int((rows & rows_from(part, self.unit.file.origin)).sum())
            if key := self.replay.dataset.key:
                self.freed.append(self.draft.read(part, key).filter(rows))
        self.draft.drop_rows(part, rows)


def _split_like(flags: Flags, pieces: Sequence[Hashes]) -> list[Flags]:
    return np.split(flags, np.cumsum([len(piece) for piece in pieces], dtype=np.int64))[:-1]
