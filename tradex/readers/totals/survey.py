"""One pass over a table: the rows that may be totals, and the sums and blanks of all the others."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from tradex.columnar.arrays import Floats, Mask, stored, texts_of, to_arrow
from tradex.readers.headers import is_value
from tradex.readers.totals.labels import (
    BARE_TOTAL,
    LabelKind,
    footer_rows,
    heading_rows,
    is_null_label,
    kind_of_label,
    names_measures,
    summing_rows,
    suspect_labels,
    unlabelled_rows,
)
from tradex.readers.values import cells
from tradex.readers.values.days import read_day, without_clock
from tradex.readers.values.numbers import read_numbers

_COMPACT_DAY = re.compile(r"(19|20)\d\d[01]\d[0-3]\d$")


class Suspect(Struct):
    row: int
    kind: LabelKind
    label: str
    column: int  # of the label, or -1
    texts: list[str]
    # For each reading of each column of numbers: its own value, the sum of the rows of data above it, and the value
    # in the row before it, or after a first row.
    values: Floats
    sums: Floats
    beside: Floats
    rows_above: int
    is_footer: bool
    # Whether it is laid out as the heading of the rows below it.
    may_head: bool

    @property
    def name(self) -> tuple[int, str]:
        """The same for rows that have one label, and so one meaning."""
        return self.column if self.label else -1 - self.row, self.label

    @property
    def shown(self) -> str:
        return self.label or ("" if is_value(self.texts[0]) else self.texts[0])

    @property
    def is_dated(self) -> bool:
        return any(_COMPACT_DAY.match(text) or any(read_day(without_clock(text))) for text in self.texts)


class Survey:
    def __init__(self, names: Sequence[str], has_margins: bool) -> None:
        self._has_margins = has_margins
        self._measures = {index for index, name in enumerate(names) if names_measures(name)}
        self.suspects: list[Suspect] = []
        self.rows = self.data_rows = 0
        # The rest are set by the first rows of data.
        self.value_columns: list[int] = []
        self.sums: Floats = np.zeros(0)
        self.filled = np.zeros(0, np.int64)
        self.least_filled = 1 << 30

    def add(self, columns: Sequence[pa.Array], skipped: Mask) -> None:
        """A batch of text, and its rows that are known not to be data."""
        live = np.flatnonzero(~skipped).tolist()
        labels = self._labelled_rows(columns, skipped)
        footer, headings = footer_rows(columns, live, labels), set(heading_rows(columns, skipped))
        ends = unlabelled_rows(columns, live[:1] + live[-1:])
        ends += [row for row in summing_rows(columns) if not skipped[row] and not self._measures]
        ends += [row for row in live[-1:] if is_null_label(columns, row)]
        labels = dict.fromkeys((*ends, *headings), -1) | footer | labels
        is_data = ~skipped
        is_data[list(labels)] = False
        if not self.data_rows:
            self._start(columns, is_data)
        rows = np.array(sorted(labels), np.int64)
        neighbours = np.minimum(np.abs(rows - 1), len(skipped) - 1)
        values, sums, beside = np.zeros((3, len(rows), len(self.sums)))
        for place, numbers in enumerate(n for index in self.value_columns for n in _readings(columns[index])):
            running = np.cumsum(np.where(is_data & np.isfinite(numbers), numbers, 0)) + self.sums[place]
            values[:, place], beside[:, place] = numbers[rows], numbers[neighbours]
            sums[:, place], self.sums[place] = running[rows], running[-1]
        above = np.cumsum(is_data)[rows] + self.data_rows
        texts = zip(*(column.take(to_arrow(rows)).to_pylist() for column in columns), strict=True)
        for at, (row, found) in enumerate(zip(rows.tolist(), texts, strict=True)):
            own = [text if text and text.casefold() not in cells.MISSING_MARKS else "" for text in found]
            label = own[labels[row]] if labels[row] >= 0 else ""
            if own[0].isdecimal() and 0 in self.value_columns:
                values[at, :2] = np.nan  # it is numbered, and 3 is no total of 1 and 2
            self.suspects.append(
                Suspect(
                    *(self.rows + row, kind_of_label(label), label, labels[row], own),
                    *(values[at], sums[at], beside[at], int(above[at])),
                    is_footer=row in footer,
                    may_head=row in headings and not label,
                )
            )
        filled = np.array([cells.present(column) & ~cells.is_one_of(column, cells.MISSING_MARKS) for column in columns])
        self.filled += filled[:, is_data].sum(axis=1)
        self.least_filled = int(filled[self.value_columns][:, is_data].sum(axis=0).min(initial=self.least_filled))
        self.rows, self.data_rows = self.rows + len(skipped), self.data_rows + int(is_data.sum())

    def _labelled_rows(self, columns: Sequence[pa.Array], skipped: Mask) -> dict[int, int]:
        """Each with the first column in which it has a label."""
        labels: dict[int, int] = {}
        for index, column in enumerate(columns):
            has_stars = not index and self._has_margins
            if has_stars or cells.raw(column)[1].view(np.uint8).max(initial=0) > ord("9"):
                pattern = BARE_TOTAL if index in self._measures else suspect_labels(self._has_margins)
                named = np.flatnonzero(cells.matches(column, pattern) & ~skipped).tolist()
                labels = dict.fromkeys(named, index) | labels
        return labels

    def _start(self, columns: Sequence[pa.Array], is_data: Mask) -> None:
        first = to_arrow(np.flatnonzero(is_data)[:200])
        samples = [_holds_values(cells.sample(column.take(first))) for column in columns]
        self.value_columns = [index for index, holds_values in enumerate(samples) if holds_values]
        self.sums, self.filled = np.zeros(2 * len(self.value_columns)), np.zeros(len(columns), np.int64)
        self.suspects.clear()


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
