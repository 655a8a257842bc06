"""Totals, subtotals and balances among the rows of a table.

A word makes a row a suspect. It is left out only if its numbers add up, or its shape is not that of the others.
The more it looks like any other row, the more proof that takes.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from tradex.columnar.arrays import Floats, Mask, stored, texts_of, to_arrow
from tradex.readers.headers import is_value, kinds_of
from tradex.readers.total_labels import (
    ANY_LABEL,
    ANY_LABEL_OR_MARGIN,
    LabelKind,
    footer_rows,
    is_margin,
    is_null_label,
    kind_of_label,
    unlabelled_rows,
)
from tradex.readers.values import cells
from tradex.readers.values.days import read_day, without_clock
from tradex.readers.values.numbers import read_numbers

# How many earlier totals the rows of a later one may span.
_MOST_NESTED = 200
_TIME_OF_DAY = re.compile(r"(?<![\d:+-])(?!00?:00|23:59)\d\d?:\d\d")
_COMPACT_DAY = re.compile(r"(19|20)\d\d[01]\d[0-3]\d$")
# No shop or product is called this.
_ONLY_A_TOTAL = re.compile(r"^grand|sub[ -]?total|zwischensumme|sous-total|\w ?: ?\w", re.IGNORECASE)


class TotalRow(Struct, frozen=True):
    label: str
    is_left_out: bool
    # Set if the rows of data add up to a multiple of it, as they do where subtotals are among them.
    multiple: int = 0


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
    is_footer: bool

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


class _Sum(Struct, frozen=True):
    """How well a row's numbers match the sums of one run of rows."""

    share: float = 0.0
    # How many of the matches have too many digits to be luck.
    telling: int = 0


class _Evidence(Struct, frozen=True):
    of_any: _Sum
    of_several: _Sum  # from a run of two rows or more


def find_totals(batches: Iterable[tuple[Sequence[pa.Array], Mask]], has_margins: bool) -> dict[int, TotalRow]:
    """The total rows, by number. Each batch is its columns of text, and the rows that are known not to be data."""
    survey = _TotalSurvey(ANY_LABEL_OR_MARGIN if has_margins else ANY_LABEL)
    for columns, skipped in batches:
        survey.add(columns, skipped)
    return survey.verdicts()


class _TotalSurvey:
    def __init__(self, labels: str) -> None:
        self._labels = labels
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
            has_stars = not index and self._labels != ANY_LABEL
            if has_stars or cells.raw(column)[1].view(np.uint8).max(initial=0) > ord("9"):
                named = np.flatnonzero(cells.matches(column, self._labels) & ~skipped).tolist()
                labels = dict.fromkeys(named, index) | labels
        live = np.flatnonzero(~skipped).tolist()
        footer = footer_rows(columns, live, labels)
        ends = unlabelled_rows(columns, live[:1] + live[-1:])
        ends += [row for row in live[-1:] if is_null_label(columns, row)]
        labels = dict.fromkeys(ends, -1) | footer | labels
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
            self._suspects.append(
                _Suspect(
                    self._rows + row, kind, label, labels[row], own, values[at], sums[at], int(above[at]), row in footer
                )
            )
        filled = np.array([cells.present(column) & ~cells.is_one_of(column, cells.MISSING_MARKS) for column in columns])
        self._filled += filled[:, is_data].sum(axis=1)
        self._least_filled = int(filled[self._value_columns][:, is_data].sum(axis=0).min(initial=self._least_filled))
        self._rows, self._data_rows = self._rows + len(skipped), self._data_rows + int(is_data.sum())

    def verdicts(self) -> dict[int, TotalRow]:
        suspects = self._suspects
        if not suspects or not self._data_rows:
            return {}
        evidence, chained = self._evidence(), self._chained_balances()
        edges = [at for at, suspect in enumerate(suspects) if suspect.rows_above in (0, self._data_rows)]
        # A table that has subtotals ends with a total, or starts with one.
        frame = [
            suspects[at] for at in edges if evidence[at].of_any.share or suspects[at].column in self._value_columns
        ]
        uses = Counter(suspect.name for suspect in suspects)
        votes: dict[tuple[int, str], list[bool]] = defaultdict(list)
        is_closed = False
        for suspect, found in zip(suspects, evidence, strict=True):
            is_total = suspect.row in chained or self._is_total(suspect, found, frame, uses[suspect.name] > 1)
            is_total |= is_closed and suspect.is_footer
            is_closed |= is_total and suspect.rows_above == self._data_rows
            votes[suspect.name].append(is_total)
        # A label that mostly does not add up is a name, also where it happens to.
        left_out = {label for label, found in votes.items() if sum(found) * 2 > len(found)}
        totals = {
            suspect.row: TotalRow(suspect.shown, is_left_out)
            for at, suspect in enumerate(suspects)
            if (is_left_out := suspect.name in left_out)
            or (uses[suspect.name] == 1 and at in edges and self._is_doubtful(suspect))
        }
        if multiple := self._multiple(last := suspects[-1]):
            totals[last.row] = TotalRow(last.shown, last.name in left_out, multiple)
        return totals

    def _multiple(self, suspect: _Suspect) -> int:
        """How many times a closing total goes into the rows of data, if that is a few times exactly."""
        is_nameless = suspect.kind is LabelKind.BLANK and not suspect.texts[0]
        if suspect.rows_above == self._data_rows > 3 and (is_nameless or suspect.kind is LabelKind.TOTAL):
            for times in range(1, 5):
                found = _best_sum(suspect, self._sums[np.newaxis] / times)
                if found.share >= 0.5 and found.telling:
                    return times if times > 1 else 0
        return 0

    def _is_doubtful(self, suspect: _Suspect) -> bool:
        """Whether a first or last row that does not add up may be the total of more rows than are listed."""
        if suspect.kind is LabelKind.BLANK:
            is_nameless = not suspect.texts[0] and self._filled[0] == self._data_rows > 1 and self._is_alone(suspect)
            return bool(is_nameless and ((suspect.values > self._sums) & (self._sums > 0)).any())
        return suspect.kind in (LabelKind.TOTAL, LabelKind.TOTAL_OF)

    def _evidence(self) -> list[_Evidence]:
        suspects, zeros = self._suspects, np.zeros((1, len(self._sums) + 1))
        # At the start, at each suspect and at the end: the sums of the data so far, and last the count of its rows.
        sums = np.vstack([zeros, *([*s.sums, s.rows_above] for s in suspects), [*self._sums, self._data_rows]])
        # A thing named Total Care may be one of the parts of a true total, so both sums are tried.
        own = np.vstack(
            [zeros, *(np.append(np.nan_to_num(s.values), 1) * self._may_be_part(s) for s in suspects), zeros]
        )
        through = sums + own.cumsum(axis=0)
        found = []
        for at, suspect in enumerate(suspects, 1):
            above, below = [0, *range(max(at - _MOST_NESTED, 1), at)], []
            if suspect.rows_above == 0 or (suspects[0].rows_above == 0 and suspect.kind is suspects[0].kind):
                below = [at + 1, len(sums) - 1]  # totals that stand above their parts
            runs = np.vstack(
                [
                    sums[at] - sums[above],
                    through[at] - own[at] - through[above],
                    sums[below] - sums[at],
                    through[below] - own[below] - through[at],
                ]
            )
            found.append(_Evidence(*(_best_sum(suspect, runs[runs[:, -1] >= least, :-1]) for least in (1, 2))))
        return found

    def _chained_balances(self) -> set[int]:
        """The balances that differ from the one before or after them by just the rows between."""
        balances = [suspect for suspect in self._suspects if suspect.kind is LabelKind.BALANCE]
        found = set()
        for first, second in pairwise(balances):
            moved, between = second.values - first.values, second.sums - first.sums
            # The newest rows may come first.
            if (_are_equal(between, moved) | _are_equal(-between, moved)).any():
                found |= {first.row, second.row}
        return found

    def _may_be_part(self, suspect: _Suspect) -> bool:
        return self._is_like_data(suspect) or (suspect.kind is LabelKind.MENTION and self._is_record(suspect))

    def _is_like_data(self, suspect: _Suspect) -> bool:
        return suspect.kind is LabelKind.BLANK or (
            suspect.kind in (LabelKind.MENTION, LabelKind.BALANCE) and not self._blanks(suspect)
        )

    def _blanks(self, suspect: _Suspect) -> int:
        """Its blanks in columns that the rows of data fill."""
        usual = self._filled >= 0.95 * self._data_rows
        return sum(bool(is_usual) and not text for is_usual, text in zip(usual, suspect.texts, strict=True))

    def _is_alone(self, suspect: _Suspect) -> bool:
        """Whether it has no words but its label."""
        return not any(
            text and not is_value(text) and index not in (suspect.column, *self._value_columns)
            for index, text in enumerate(suspect.texts)
        )

    def _is_record(self, suspect: _Suspect) -> bool:
        """Whether it has a date, and beside that no blanks, or words, a time of day or a number of its own."""
        texts = suspect.texts
        is_particular = not self._is_alone(suspect) or texts[0].isdecimal() or any(map(_TIME_OF_DAY.search, texts))
        is_misplaced = suspect.column in self._value_columns
        return not is_misplaced and (is_particular or not self._blanks(suspect)) and suspect.is_dated

    def _is_total(self, suspect: _Suspect, evidence: _Evidence, frame: list[_Suspect], is_repeated: bool) -> bool:
        kind, added, several = suspect.kind, evidence.of_any.share, evidence.of_several
        figures = sum(bool(suspect.texts[index]) for index in self._value_columns if index != suspect.column)
        blanks, is_misplaced = self._blanks(suspect), suspect.column in self._value_columns
        if kind is LabelKind.BLANK and blanks > 1 and self._is_apart(suspect):
            return True
        if not figures:
            return kind not in (LabelKind.MENTION, LabelKind.BLANK) and (is_misplaced or blanks > 1)
        is_alone, is_record = self._is_alone(suspect), self._is_record(suspect)
        is_plain, is_framed = bool(_ONLY_A_TOTAL.search(suspect.label)), bool(frame)
        if is_record and kind in (LabelKind.TOTAL, LabelKind.TOTAL_OF, LabelKind.MENTION):
            if is_plain and kind is not LabelKind.MENTION:
                return added > 0 or blanks > 1
            if kind is LabelKind.MENTION:
                is_vouched = is_repeated or several.telling > 1 or not all(map(self._is_record, frame))
                return is_framed and is_vouched and (several.share > 0.5 or several.telling > 1)
            best = evidence.of_any if is_repeated else several
            return is_framed and (best.share > 0.5 or best.telling > 0)
        # Without a sum, blanks alone do not condemn a row that has its date.
        is_shaped = blanks > 1 and (is_plain or not suspect.is_dated)
        match kind:
            case LabelKind.TOTAL:
                is_sum = several.share > 0 or (added > 0 and (is_framed or is_plain or blanks > 0))
                is_grand = suspect.label.casefold().startswith("grand")
                return is_sum or is_misplaced or is_grand or (is_shaped and self._rows > 3)
            case LabelKind.TOTAL_OF:
                is_bare = blanks > 0 and (added > 0 or (is_alone and (is_plain or not suspect.is_dated)))
                return added >= 0.5 or is_misplaced or is_bare or is_shaped
            case LabelKind.BALANCE:
                is_apart = blanks > 0 and (is_alone or suspect.rows_above in (0, self._data_rows))
                return several.share > 0 or is_misplaced or is_apart or figures < self._least_filled
            case LabelKind.AVERAGE:
                return is_alone and (is_misplaced or is_shaped)
            case LabelKind.MENTION:
                added = added if blanks or (is_repeated and is_margin(suspect.label)) else several.share
                stands_out = blanks > 1 or (blanks > 0 and (added >= 0.5 or is_misplaced))
                return (added > 0.5 and is_framed) or (stands_out and (added > 0 or (is_misplaced and is_alone)))
            case LabelKind.BLANK:
                is_sum = is_alone and (several.share > 0.5 or (several.share == 0.5 and several.telling > 0))
                # Any word may name a total, as Net Amount does, but then its sum must be beyond luck.
                is_closing = suspect.rows_above == self._data_rows > 2 and blanks > 0 and not suspect.is_dated
                if is_closing and several.share > 0.5 and several.telling and not is_value(suspect.texts[0]):
                    return True
                return (is_sum or several.telling > 1) and self._lacks_a_name(suspect, several.share)

    def _is_apart(self, suspect: _Suspect) -> bool:
        """Whether it has a figure, and fills only columns that no row of data does, as a balance may."""
        own = [index for index, text in enumerate(suspect.texts) if text]
        return self._data_rows > 1 and not self._filled[own].any() and any(map(is_value, suspect.texts))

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


def _best_sum(suspect: _Suspect, runs: Floats) -> _Sum:
    """`runs` has a row of sums for each run of rows."""
    if any(text.upper().startswith(("=SUM", "=SUBTOTAL")) for text in suspect.texts):
        return _Sum(1.0)
    values = suspect.values
    counted = (np.isfinite(values) & (values != 0)).reshape(-1, 2).any(axis=1)
    if not len(runs) or not counted.any():
        return _Sum()
    equal = _are_equal(runs, values)
    best = equal[equal.reshape(len(runs), -1, 2).any(axis=2).sum(axis=1).argmax()]
    is_long = [len(f"{value:.11e}".partition("e")[0].strip("-0").replace(".", "")) > 2 for value in values.tolist()]
    matches, telling = (int(found.reshape(-1, 2).any(axis=1).sum()) for found in (best, best & np.array(is_long)))
    return _Sum(matches / int(counted.sum()), telling)


def _are_equal(sums: Floats, values: Floats) -> Mask:
    with np.errstate(invalid="ignore"):
        # The parts may have been rounded after they were added.
        slack = np.minimum(0.011 + np.abs(values) * 1e-6, np.abs(values) / 50)
        return (np.abs(sums - values) <= slack) & (values != 0)
