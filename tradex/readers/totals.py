"""Totals, subtotals and balances among the rows of a table.

A word makes a row a suspect. It is left out only if its numbers add up, or its shape is not that of the others.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from tradex.columnar.arrays import Floats, Mask, stored, texts_of, to_arrow
from tradex.readers.headers import is_value, kinds_of
from tradex.readers.total_labels import ANY_LABEL, LabelKind, kind_of_label, unlabelled_rows
from tradex.readers.values import cells
from tradex.readers.values.numbers import read_numbers

# How many earlier totals the rows of a later one may span.
_MOST_NESTED = 200


class TotalRow(Struct, frozen=True):
    label: str
    is_left_out: bool


class _Suspect(Struct):
    row: int
    kind: LabelKind
    label: str
    column: int  # of the label, or -1
    texts: list[str]
    # For each reading of each column of numbers: its own value, and the sum of the rows of data above it.
    values: Floats
    sums: Floats
    rows_above: int

    @property
    def name(self) -> tuple[int, str]:
        """The same for rows that have one label, and so one meaning."""
        return self.column if self.label else -1 - self.row, self.label


def find_totals(batches: Iterable[tuple[Sequence[pa.Array], Mask]]) -> dict[int, TotalRow]:
    """By row. Each batch is its columns of text, and the rows that are known not to be data."""
    survey = _TotalSurvey()
    for columns, skipped in batches:
        survey.add(columns, skipped)
    return survey.verdicts()


class _TotalSurvey:
    def __init__(self) -> None:
        self._suspects: list[_Suspect] = []
        self._rows = self._data_rows = 0
        # The rest are set by the first rows of data.
        self._value_columns: list[int] = []
        self._sums: Floats = np.zeros(0)
        self._filled = np.zeros(0, np.int64)
        self._least_filled = 1 << 30

    def add(self, columns: Sequence[pa.Array], skipped: Mask) -> None:
        labels: dict[int, int] = {}
        for index, column in enumerate(columns):
            if cells.raw(column)[1].view(np.uint8).max(initial=0) > ord("9"):
                labels = (
                    dict.fromkeys(np.flatnonzero(cells.matches(column, ANY_LABEL) & ~skipped).tolist(), index) | labels
                )
        live = np.flatnonzero(~skipped).tolist()
        labels = dict.fromkeys(unlabelled_rows(columns, live[:1] + live[-1:]), -1) | labels
        is_data = ~skipped
        is_data[list(labels)] = False
        if not self._data_rows:
            first = to_arrow(np.flatnonzero(is_data)[:200])
            samples = [_holds_values(cells.sample(column.take(first))) for column in columns]
            self._value_columns = [index for index, holds_values in enumerate(samples) if holds_values]
            self._sums, self._filled = np.zeros(2 * len(self._value_columns)), np.zeros(len(columns), np.int64)
            self._suspects.clear()
        rows = np.array(sorted(labels), np.int64)
        values, sums = np.zeros((2, len(rows), len(self._sums)))
        for place, numbers in enumerate(n for index in self._value_columns for n in _readings(columns[index])):
            running = np.cumsum(np.where(is_data & np.isfinite(numbers), numbers, 0)) + self._sums[place]
            values[:, place], sums[:, place], self._sums[place] = numbers[rows], running[rows], running[-1]
        above = np.cumsum(is_data)[rows] + self._data_rows
        texts = zip(*(column.take(to_arrow(rows)).to_pylist() for column in columns), strict=True)
        for at, (row, found) in enumerate(zip(rows.tolist(), texts, strict=True)):
            own = [text if text and text.casefold() not in cells.MISSING_MARKS else "" for text in found]
            label = own[labels[row]] if labels[row] >= 0 else ""
            kind = kind_of_label(label)
            if own[0].isdecimal() and 0 in self._value_columns:
                values[at, :2] = np.nan  # it is numbered, and 3 is no total of 1 and 2
            suspect = _Suspect(self._rows + row, kind, label, labels[row], own, values[at], sums[at], int(above[at]))
            self._suspects.append(suspect)
        filled = np.array([cells.present(column) & ~cells.is_one_of(column, cells.MISSING_MARKS) for column in columns])
        self._filled += filled[:, is_data].sum(axis=1)
        self._least_filled = int(filled[self._value_columns][:, is_data].sum(axis=0).min(initial=self._least_filled))
        self._rows, self._data_rows = self._rows + len(skipped), self._data_rows + int(is_data.sum())

    def verdicts(self) -> dict[int, TotalRow]:
        suspects = self._suspects
        if not suspects or not self._data_rows:
            return {}
        # A thing named Total Care may be one of the parts of a true total, so both sums are tried.
        mentions = [np.nan_to_num(suspect.values) * self._is_like_data(suspect) for suspect in suspects]
        sums = np.array([np.zeros_like(self._sums), *(suspect.sums for suspect in suspects), self._sums])
        wider = sums + np.cumsum([np.zeros_like(self._sums), np.zeros_like(self._sums), *mentions], axis=0)
        counts = np.array([0, *(suspect.rows_above for suspect in suspects), self._data_rows])
        votes: dict[tuple[int, str], list[bool]] = defaultdict(list)
        ends_table = suspects[-1].rows_above == self._data_rows
        for at, suspect in enumerate(suspects, 1):
            others = [0, *range(max(at - _MOST_NESTED, 1), at)]
            if suspect.rows_above == 0 or (suspects[0].rows_above == 0 and suspect.kind is suspects[0].kind):
                others += [at + 1, len(counts) - 1]  # totals that stand above their parts
            least = 2 if self._is_like_data(suspect) else 1
            others = [other for other in others if abs(counts[other] - counts[at]) >= least]
            parts = np.concatenate(
                [(grid[at] - grid[others]) * np.sign(at - np.array(others))[:, None] for grid in (sums, wider)]
            )
            votes[suspect.name].append(self._is_total(suspect, _share_added(suspect, parts), ends_table))
        # A label that mostly does not add up is a name, also where it happens to.
        left_out = {label for label, found in votes.items() if sum(found) * 2 > len(found)}
        return {
            suspect.row: TotalRow(suspect.label, is_left_out)
            for suspect in suspects
            if (is_left_out := suspect.name in left_out)
            or (
                suspect.kind in (LabelKind.TOTAL, LabelKind.TOTAL_OF)
                and len(votes[suspect.name]) == 1
                and suspect.rows_above == self._data_rows
            )
        }

    def _is_like_data(self, suspect: _Suspect) -> bool:
        return suspect.kind is LabelKind.BLANK or (
            suspect.kind in (LabelKind.MENTION, LabelKind.BALANCE) and not self._blanks(suspect)
        )

    def _blanks(self, suspect: _Suspect) -> int:
        """Its blanks in columns that the rows of data fill."""
        usual = self._filled >= 0.95 * self._data_rows
        return sum(bool(is_usual) and not text for is_usual, text in zip(usual, suspect.texts, strict=True))

    def _is_total(self, suspect: _Suspect, added: float, ends_table: bool) -> bool:
        figures = sum(bool(suspect.texts[index]) for index in self._value_columns if index != suspect.column)
        is_alone = not any(
            text and not is_value(text) and index not in (suspect.column, *self._value_columns)
            for index, text in enumerate(suspect.texts)
        )
        blanks, is_misplaced = self._blanks(suspect), suspect.column in self._value_columns
        if not figures:
            return suspect.kind not in (LabelKind.MENTION, LabelKind.BLANK) and (is_misplaced or blanks > 1)
        match suspect.kind:
            case LabelKind.TOTAL:
                is_grand = suspect.label.casefold().startswith("grand")
                return added > 0 or is_misplaced or is_grand or (blanks > 1 and self._data_rows > 2)
            case LabelKind.TOTAL_OF:
                return added >= 0.5 or is_misplaced or (blanks > 0 and (added > 0 or is_alone)) or blanks > 1
            case LabelKind.BALANCE:
                return added > 0 or is_misplaced or blanks > 0 or figures < self._least_filled
            case LabelKind.AVERAGE:
                return is_alone and (is_misplaced or blanks > 1)
            case LabelKind.MENTION:
                is_shaped = blanks > 1 or (blanks > 0 and (added >= 0.5 or is_misplaced))
                return (added > 0.5 and ends_table) or (is_shaped and (added > 0 or (is_misplaced and is_alone)))
            case LabelKind.BLANK:
                return is_alone and added >= 0.5 and self._lacks_a_name(suspect, added)

    def _lacks_a_name(self, suspect: _Suspect, added: float) -> bool:
        """Whether a row lacks what names all the others. One that has its first cell needs more than one sum."""
        lacked = {
            index for index, text in enumerate(suspect.texts) if not text and self._filled[index] == self._data_rows
        }
        numbers = np.isfinite(suspect.values).reshape(-1, 2).any(axis=1).sum()
        is_dated = bool(kinds_of(suspect.texts[:1]).get(0))
        return 0 in lacked or (is_dated and added * numbers > 1.5 and bool(lacked.difference(self._value_columns)))


def _holds_values(words: list[str]) -> bool:
    """Whether a column holds numbers or dates."""
    words = [word for word in words if word.casefold() not in cells.MISSING_MARKS]
    if not words:
        return False
    is_number = cells.present(pc.coalesce(*read_numbers(texts_of(words)).by_mark.values()))
    return sum(found or is_value(word) for word, found in zip(words, is_number, strict=True)) * 2 > len(words)


def _readings(texts: pa.Array) -> list[Floats]:
    """A column's numbers under each decimal mark, with NaN where there is none."""
    encoded = texts.dictionary_encode(null_encoding="encode")
    plain = [numbers.cast(pa.float64()) for numbers in read_numbers(encoded.dictionary).by_mark.values()]
    return [np.where(cells.present(floats), stored(floats), np.nan)[stored(encoded.indices)] for floats in plain]


def _share_added(suspect: _Suspect, parts: Floats) -> float:
    """The share of a row's numbers that are sums of one run of rows. `parts` has a row for each run."""
    if any(text.upper().startswith(("=SUM", "=SUBTOTAL")) for text in suspect.texts):
        return 1.0
    values = suspect.values
    counted = (np.isfinite(values) & (values != 0)).reshape(-1, 2).any(axis=1)
    if not len(parts) or not counted.any():
        return 0.0
    with np.errstate(invalid="ignore"):
        # The parts may have been rounded after they were added.
        equal = (np.abs(parts - values) <= np.minimum(0.011 + np.abs(values) * 1e-6, np.abs(values) / 50)) & (
            values != 0
        )
    return float(equal.reshape(len(parts), -1, 2).any(axis=2).sum(axis=1).max() / counted.sum())
