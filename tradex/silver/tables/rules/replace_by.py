"""`replace_by`: a delivery replaces every stored row of each group that it holds."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from tradex.clock import DAY
from tradex.columnar.arrays import Mask
from tradex.columnar.hashing import Hashes, among, hash_rows
from tradex.config.datasets import Dataset
from tradex.errors import FormulaError
from tradex.expressions.rows.parser import parse_row
from tradex.expressions.rows.values import evaluate
from tradex.publish.datasets import Part
from tradex.silver.parts import Parts
from tradex.silver.replay import Replay
from tradex.silver.tables.rules.base import LoadRule

# How many days apart two rows can be that agree on this function of their event time.
_SPANS = {"date": 2, "year_month": 32, "year_quarter": 93, "year_half": 185, "year": 367}


def group_columns(dataset: Dataset) -> set[str]:
    return {name for text in dataset.replace_by for name in parse_row(text).columns}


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
        return stored.first <= last and stored.last >= first and among(self.groups(stored), groups)

    @cached_property
    def _held(self) -> tuple[Hashes, tuple[int, int]]:
        """The delivery's groups, and the times to which they can extend."""
        groups, reach = np.unique(np.concatenate([self.groups(part) for part in self.incoming])), self.reach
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
        column = f"`{dataset.event_time[0]}`"
        days = {parse_row(f"{name}({column})").canonical: span for name, span in _SPANS.items()}
        days[parse_row(column).canonical] = _SPANS["date"]
        return min(days.get(parse_row(text).canonical, 4_000_000) for text in dataset.replace_by) * DAY
