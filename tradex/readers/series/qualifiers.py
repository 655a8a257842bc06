"""What a file says of each series beside its code: its unit, scale, adjustment or id. A change is no revision."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from tradex.columnar.arrays import Integers, Mask, distinct
from tradex.readers.formats.base import Rows
from tradex.readers.headers import fold
from tradex.readers.problems import quoted
from tradex.readers.series import vocabulary
from tradex.readers.series.codes import labels_of
from tradex.readers.series.layout import Layout, Sheet, code_columns

# By code, then by the name of a column or of a row of metadata.
Qualifiers = dict[str, dict[str, str]]


class Qualifying:
    """`codes` is the grid of positions in `names`, and `kept` that of the observations."""

    def __init__(self, sheet: Sheet, layout: Layout, codes: Integers, kept: Mask, names: Sequence[str]) -> None:
        self._sheet, self._layout, self._codes, self._kept, self._names = sheet, layout, codes, kept, names
        self.found: Qualifiers = defaultdict(dict)
        self.warnings: list[str] = []

    def read_columns(self, template: str, is_guessed: bool) -> None:
        """A stated `code` settles what tells series apart, and leaves only their units in doubt."""
        sheet, layout = self._sheet, self._layout
        coded = code_columns(sheet, template)
        columns = {index for index in layout.labels if vocabulary.names_unit(sheet.names[index])}
        columns.update(index for index, name in enumerate(sheet.names) if vocabulary.names_scale(name))
        if is_guessed:
            columns.update(index for index in layout.labels if vocabulary.names_variant(sheet.names[index]))
            columns.update(self._dimensions(), self._numbered(coded))
        columns.difference_update(layout.values)
        columns.update(self._numbers_of_the_file() if is_guessed else ())
        for column in sorted(columns.difference(coded, [layout.vintage])):
            label, name = labels_of(sheet.columns[column]), sheet.names[column]
            pairs = self._used
            if len(label.words) > 1:
                pairs = self._distinct(self._codes.astype(np.int64) * len(label.words) + label.indices)
            places, words = np.divmod(pairs, len(label.words))
            self._note(name, places.tolist(), [label.words[word] for word in words.tolist()])

    def read_rows(self, rows: Rows, is_guessed: bool) -> None:
        """Metadata such as `Unit,Millions,Percent` or `Ticker,AAPL,AAPL`, where no labels tell the rows apart."""
        for row in rows if self._codes.shape[1] == 1 else ():
            name = row[0].rstrip(":") if row else ""
            if vocabulary.names_unit(name) or (is_guessed and vocabulary.code_rank(name) == 0):
                columns = [1] if self._layout.times_across else self._layout.values
                for column, code, kept in zip(columns, self._codes[:, 0], self._kept, strict=False):
                    if kept.any() and 0 < column < len(row) and row[column]:
                        self.found[self._names[code]].setdefault(fold(name), row[column])

    @cached_property
    def _used(self) -> Integers:
        return self._distinct(self._codes)

    def _distinct(self, grid: Integers) -> Integers:
        return distinct(np.broadcast_to(grid, self._kept.shape)[self._kept])

    def _note(self, name: str, places: list[int], words: list[str]) -> None:
        key = fold(name)
        for place, word in zip(places, words, strict=True):
            if (code := self._names[place]) == name:
                continue
            other = word and self.found[code].setdefault(key, word)
            if other != word and fold(other) != fold(word) and not self.warnings:
                self.warnings.append(
                    f"{self._sheet.file}: series {quoted(code)} has both {quoted(other)} and {quoted(word)} under "
                    f'"{name}". Its values were read as they stand. '
                    f"To keep them apart, put {{{name}}} in a code template."
                )

    def _dimensions(self) -> list[int]:
        """SDMX puts all that identifies a series before its time, and the one measure after that."""
        names, time = self._sheet.names, self._layout.time
        if time is None or not vocabulary.names_sdmx_time(names[time]):
            return []
        if self._layout.values[0] < time or not vocabulary.names_sole_value(names[self._layout.values[0]]):
            return []
        return [index for index in range(time) if vocabulary.may_be_dimension(names[index])]

    def _numbers_of_the_file(self) -> Iterator[int]:
        """Columns that are taken for values, and hold one whole number at all times, as that of a region does."""
        sheet, time = self._sheet, self._layout.time
        if time is None or len(set(sheet.samples[time])) < 3:
            return
        for index, (name, words) in enumerate(zip(sheet.names, sheet.samples, strict=True)):
            is_likely = words and words[0].isdecimal() and words[0].strip("0") and vocabulary.names_numbered(name)
            is_likely = is_likely and index not in self._layout.labels
            if is_likely and len(set(labels_of(sheet.columns[index]).words) - {""}) == 1:
                yield index

    def _numbered(self, coded: Sequence[int]) -> list[int]:
        """The labels beside a code that may be a line number or a rank, which the next edition gives to another."""
        sheet = self._sheet
        if len(coded) != 1 or vocabulary.code_rank(sheet.names[coded[0]]) < vocabulary.UNRANKED:
            return []
        if self._layout.time is not None or not all(re.fullmatch(r"\d+", word) for word in sheet.samples[coded[0]]):
            return []
        return [index for index in self._layout.labels if not all(map(str.isdigit, sheet.samples[index]))][:1]
