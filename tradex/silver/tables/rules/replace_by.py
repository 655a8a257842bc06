"""`replace_by`: a delivery replaces every stored row of each group that it holds."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from tradex.bronze.runs import BronzeRun
from tradex.clock import DAY
from tradex.columnar.arrays import Mask
from tradex.columnar.hashing import Hashes, among, hash_rows
from tradex.config.datasets import Dataset
from tradex.errors import FormulaError
from tradex.expressions.rows.parser import parse_row
from tradex.expressions.rows.values import evaluate
from tradex.expressions.syntax import spell_name
from tradex.periods import MONTHS_IN, PERIOD_FUNCTIONS, Period
from tradex.publish.datasets import Part
from tradex.silver.parts import Parts
from tradex.silver.replay import Replay
from tradex.silver.tables.rules.base import LoadRule

# How many days apart two rows of one period can be.
_SPANS: dict[Period, int] = {"day": 2, "week": 8, "month": 32, "quarter": 93, "half": 185, "year": 367}


def group_columns(dataset: Dataset) -> set[str]:
    return {name for text in dataset.replace_by for name in parse_row(text).columns}


def group_periods(dataset: Dataset) -> set[Period]:
    """The periods of the event time within which each group lies."""
    column = spell_name(dataset.event_time[0])
    periods = {parse_row(f"{name}({column})").canonical: period for name, period in PERIOD_FUNCTIONS.items()}
    periods[parse_row(column).canonical] = "day"
    return {period for text in dataset.replace_by if (period := periods.get(parse_row(text).canonical))}


def shortest_period(dataset: Dataset) -> Period | None:
    """Of the `group_periods`, those of derived columns included."""
    spelt = dataset.model_copy(update={"replace_by": [dataset.derive.get(text, text) for text in dataset.replace_by]})
    return min(group_periods(spelt), key=_SPANS.__getitem__, default=None) if dataset.event_time else None


def may_cut_periods(dataset: Dataset, timezone: str, run: BronzeRun) -> bool:
    """Whether the whole periods that a run asked for, if any, may hold a part of one of today's groups."""
    if not (run.periods and run.has_only_changes and (now := shortest_period(dataset))):
        return False
    then, zone = run.periods
    if then is None or zone != timezone:
        return True
    return now not in ("day", then) and not MONTHS_IN.get(now, 12) < MONTHS_IN.get(then, 0)


def groups_of(replay: Replay, table: pa.Table) -> pa.Table:
    """Each row's values of the `replace_by` formulas."""
    formulas = map(parse_row, replay.dataset.replace_by)
    try:
        return pa.table({str(n): evaluate(formula, table, replay.timezone) for n, formula in enumerate(formulas)})
    except FormulaError as error:
        raise FormulaError(f"{replay.definition.where('datasets', replay.name, 'replace_by')}: {error}") from None


def stored_groups(replay: Replay, files: Parts, part: Part) -> pa.Table:
    needed = group_columns(replay.dataset)
    return groups_of(replay, files.read(part, sorted(needed) if needed <= set(files.schema.names) else None))


class ReplaceBy(LoadRule, frozen=True):
    def applies(self) -> bool:
        return bool(self.replay.dataset.replace_by and self.incoming)

    def span(self) -> tuple[int, int]:
        return self._held[1]

    def removes(self, stored: Part) -> Mask | bool:
        groups, (first, last) = self._held
        if stored.first > last or stored.last < first:
            return False
        rows = among(self.groups(stored), groups)
        if self._is_cut:
            times = self.files.times(stored)
            rows &= (times >= first) & (times <= last)
        return rows

    @cached_property
    def _is_cut(self) -> bool:
        """If so, the delivery speaks only for the times from its first row to its last."""
        return may_cut_periods(self.replay.dataset, self.replay.timezone, self.delivery.run)

    @cached_property
    def _held(self) -> tuple[Hashes, tuple[int, int]]:
        """The delivery's groups, and the times to which they can extend."""
        groups = np.unique(np.concatenate([self.groups(part) for part in self.incoming]))
        reach = 0 if self._is_cut else self.reach
        return groups, (min(p.first for p in self.incoming) - reach, max(p.last for p in self.incoming) + reach)

    def groups(self, part: Part) -> Hashes:
        values = stored_groups(self.replay, self.files, part)
        return hash_rows(values, values.column_names)

    @cached_property
    def reach(self) -> int:
        """How far apart in time two rows of one group can be."""
        dataset = self.replay.dataset
        if dataset.is_lookup:
            return 0
        return min((_SPANS[period] for period in group_periods(dataset)), default=4_000_000) * DAY
