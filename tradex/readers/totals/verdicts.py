"""Which of the suspects are left out.

A word makes a row a suspect. It is left out only if its numbers add up, or its shape is not that of the others.
The more it looks like any other row, the more proof that takes.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto

import numpy as np
import pyarrow as pa
from msgspec import Struct

from tradex.columnar.arrays import Mask
from tradex.readers.headers import fold, is_value, kinds_of
from tradex.readers.totals.labels import LabelKind, is_margin, subject_of
from tradex.readers.totals.sums import (
    RunSums,
    best_sum,
    chained_balances,
    is_difference,
    repeats_running_balance,
)
from tradex.readers.totals.survey import Survey, Suspect

_TIME_OF_DAY = re.compile(r"(?<![\d:+-])(?!00?:00|23:59)\d\d?:\d\d")
# No shop or product is called this.
_ONLY_A_TOTAL = re.compile(r"^grand|sub[ -]?total|zwischensumme|sous-total|\w ?: ?\w", re.IGNORECASE)


class Verdict(Enum):
    TOTAL = auto()
    HEADING = auto()
    # The rest are kept, with a warning.
    NO_SUM = auto()
    LONE_SUM = auto()
    BALANCE = auto()


class TotalRow(Struct, frozen=True):
    label: str
    verdict: Verdict
    # Set if the rows of data add up to a multiple of it, as they do where subtotals are among them.
    multiple: int = 0

    @property
    def is_left_out(self) -> bool:
        return self.verdict in (Verdict.TOTAL, Verdict.HEADING)


def find_totals(
    batches: Iterable[tuple[Sequence[pa.Array], Mask]], names: Sequence[str], has_margins: bool
) -> dict[int, TotalRow]:
    """The total rows, by number. Each batch is its columns of text, and the rows that are known not to be data."""
    survey = Survey(names, has_margins)
    for columns, skipped in batches:
        survey.add(columns, skipped)
    if survey.data_rows:
        return _Judge(survey).verdicts() if survey.suspects else {}
    # A closed day's export has only its total, of nothing.
    return {one.row: TotalRow(one.shown, Verdict.TOTAL) for one in survey.suspects if _is_nil_total(one)}


def _is_nil_total(suspect: Suspect) -> bool:
    others = "".join(text for index, text in enumerate(suspect.texts) if index != suspect.column)
    # With no blank, it may be a list of measures that has only this one.
    is_bare = "" in suspect.texts and not any(sign.isalnum() and sign != "0" for sign in others)
    return suspect.kind is LabelKind.TOTAL and is_bare


class _Judge:
    def __init__(self, survey: Survey) -> None:
        self._survey, self._suspects = survey, survey.suspects
        self._value_columns, self._filled, self._data_rows = survey.value_columns, survey.filled, survey.data_rows
        self._uses = Counter(suspect.name for suspect in self._suspects)
        self._usual = np.flatnonzero(self._filled >= 0.95 * self._data_rows).tolist()
        self._evidence = RunSums(survey, self._may_be_part).evidence
        self._headings = dict(self._named_headings())
        # Sums such as Total Income and Total Expenses vouch for each other.
        sections = [suspect for suspect in self._suspects if self._is_section_sum(suspect)]
        self._has_sections = len(sections) > 1
        # Any other table that has subtotals ends with a total, or starts with one.
        self._frame = [
            suspect
            for suspect in self._suspects
            if self._is_at_edge(suspect)
            and not suspect.may_head
            and (self._evidence(suspect).of_any.share or suspect.column in self._value_columns)
        ]

    def verdicts(self) -> dict[int, TotalRow]:
        found = dict.fromkeys(totals := self._totals(), Verdict.TOTAL)
        found |= dict.fromkeys([*self._differences(totals), *self._heading_totals(totals)], Verdict.TOTAL)
        found |= {heading.row: Verdict.HEADING for row, heading in self._headings.items() if row in totals}
        rows = {
            suspect.row: TotalRow(suspect.shown, verdict)
            for suspect in self._suspects
            if (verdict := found.get(suspect.row) or self._doubt(suspect))
        }
        if multiple := self._multiple(last := self._suspects[-1], found):
            rows[last.row] = TotalRow(last.shown, found.get(last.row, Verdict.NO_SUM), multiple)
        return rows

    def _totals(self) -> set[int]:
        chained, is_closed = chained_balances(self._suspects), False
        votes: dict[tuple[int, str], list[bool]] = defaultdict(list)
        for suspect in self._suspects:
            is_total = suspect.row in chained or self._is_total(suspect)
            is_total |= is_closed and suspect.is_footer
            is_closed |= is_total and suspect.rows_above == self._data_rows
            votes[suspect.name].append(is_total)
        # A label that mostly does not add up is a name, also where it happens to.
        left_out = {label for label, found in votes.items() if sum(found) * 2 > len(found)}
        return {suspect.row for suspect in self._suspects if suspect.name in left_out}

    def _differences(self, totals: set[int]) -> Iterator[int]:
        """Rows such as Net Income, where they follow from the totals above them."""
        terms: list[Suspect] = []
        for suspect in self._suspects:
            is_named = suspect.kind is LabelKind.DIFFERENCE and self._uses[suspect.name] == 1
            if is_named and terms and is_difference(suspect, terms):
                yield suspect.row
                terms.append(suspect)
            elif suspect.row in totals:
                terms.append(suspect)

    def _named_headings(self) -> Iterator[tuple[int, Suspect]]:
        """The row of each total that names a heading above it, with that heading."""
        headings: dict[str, Suspect] = {}
        for suspect in self._suspects:
            if suspect.may_head:
                headings[fold(suspect.texts[0])] = suspect
            elif suspect.label and (heading := headings.pop(fold(subject_of(suspect.label)), None)):
                # A figure that the total needs is no opening balance, and its row is data.
                without = best_sum(suspect, (suspect.sums - heading.sums)[np.newaxis])
                having = best_sum(suspect, (suspect.sums - heading.sums + np.nan_to_num(heading.values))[np.newaxis])
                if not np.isfinite(heading.values).any() or (without.share and having.share <= without.share):
                    yield suspect.row, heading

    def _heading_totals(self, totals: set[int]) -> list[int]:
        """The headings that hold the sums of the rows below them, as in a pivot table with a closing total."""
        headings = [suspect for suspect in self._suspects if suspect.may_head and np.isfinite(suspect.values).any()]
        are_sums = all(self._evidence(heading).of_any.share > 0.5 for heading in headings)
        last = self._suspects[-1]
        is_closed = last.row in totals and best_sum(last, self._survey.sums[np.newaxis]).share > 0.5
        return [heading.row for heading in headings] if are_sums and is_closed else []

    def _multiple(self, suspect: Suspect, left_out: Iterable[int]) -> int:
        """How many times a closing total goes into the rows of data, if that is a few times exactly."""
        is_nameless = suspect.kind is LabelKind.BLANK and not suspect.texts[0]
        if suspect.rows_above == self._data_rows > 3 and (
            is_nameless or suspect.kind in (LabelKind.TOTAL, LabelKind.MENTION)
        ):
            kept = (np.nan_to_num(one.values) for one in self._suspects if one.may_head and one.row not in left_out)
            sums = sum(kept, self._survey.sums)
            for times in range(1, 5):
                found = best_sum(suspect, sums[np.newaxis] / times)
                if found.share >= 0.5 and found.telling:
                    return times if times > 1 else 0
        return 0

    def _doubt(self, suspect: Suspect) -> Verdict | None:
        """Why a row that is kept may be no data."""
        if self._uses[suspect.name] > 1:
            return None
        if (self._is_section_sum(suspect) and not self._frame) or self._sums_of_all(suspect):
            return Verdict.LONE_SUM
        if not self._is_at_edge(suspect):
            return None
        if suspect.kind is LabelKind.BLANK:
            is_nameless = not suspect.texts[0] and self._filled[0] == self._data_rows and self._is_alone(suspect)
            sums = self._survey.sums
            if self._data_rows == 1:
                return Verdict.LONE_SUM if is_nameless and best_sum(suspect, sums[np.newaxis]).share > 0.5 else None
            # It may be the total of more rows than are listed.
            return Verdict.NO_SUM if is_nameless and ((suspect.values > sums) & (sums > 0)).any() else None
        if suspect.kind is LabelKind.BALANCE:
            return Verdict.BALANCE
        # A pivot table's margin may hold means.
        is_total = suspect.kind in (LabelKind.TOTAL, LabelKind.TOTAL_OF)
        return Verdict.NO_SUM if is_total or (is_margin(suspect.label) and self._blanks(suspect)) else None

    def _sums_of_all(self, suspect: Suspect) -> int:
        """In how many columns a first or last row has the sum of all the others, beyond luck."""
        is_asked = self._is_at_edge(suspect) and self._data_rows > 2
        return best_sum(suspect, self._survey.sums[np.newaxis]).telling if is_asked else 0

    def _is_at_edge(self, suspect: Suspect) -> bool:
        return suspect.rows_above in (0, self._data_rows)

    def _is_section_sum(self, suspect: Suspect) -> bool:
        if suspect.kind is not LabelKind.MENTION or self._uses[suspect.name] > 1:
            return False
        several = self._evidence(suspect).of_several
        return several.share > 0.5 and several.telling > 0 and not suspect.is_dated

    def _may_be_part(self, suspect: Suspect) -> bool:
        return self._is_like_data(suspect) or (suspect.kind is LabelKind.MENTION and self._is_record(suspect))

    def _is_like_data(self, suspect: Suspect) -> bool:
        return suspect.kind in (LabelKind.BLANK, LabelKind.DIFFERENCE) or (
            suspect.kind in (LabelKind.MENTION, LabelKind.BALANCE) and not self._blanks(suspect)
        )

    def _blanks(self, suspect: Suspect) -> int:
        """Its blanks in columns that the rows of data fill."""
        return sum(not suspect.texts[index] for index in self._usual)

    def _is_alone(self, suspect: Suspect) -> bool:
        """Whether it has no words but its label."""
        return not any(
            text and not is_value(text) and index not in (suspect.column, *self._value_columns)
            for index, text in enumerate(suspect.texts)
        )

    def _is_record(self, suspect: Suspect) -> bool:
        """Whether it has a date, and beside that no blanks, or words, a time of day or a number of its own."""
        texts = suspect.texts
        is_particular = not self._is_alone(suspect) or texts[0].isdecimal() or any(map(_TIME_OF_DAY.search, texts))
        is_misplaced = suspect.column in self._value_columns
        return not is_misplaced and (is_particular or not self._blanks(suspect)) and suspect.is_dated

    def _is_total(self, suspect: Suspect) -> bool:
        kind, frame, is_repeated = suspect.kind, self._frame, self._uses[suspect.name] > 1
        figures = sum(bool(suspect.texts[index]) for index in self._value_columns if index != suspect.column)
        blanks, is_misplaced = self._blanks(suspect), suspect.column in self._value_columns
        if kind is LabelKind.BLANK and blanks > 1 and self._is_apart(suspect):
            return True
        if not figures:
            is_named = kind not in (LabelKind.MENTION, LabelKind.DIFFERENCE, LabelKind.BLANK)
            return is_named and (is_misplaced or blanks > 1)
        if is_repeated and kind is LabelKind.DIFFERENCE:
            return False
        evidence = self._evidence(suspect)
        added, several = evidence.of_any.share, evidence.of_several
        if suspect.row in self._headings and (added > 0.5 or (added > 0 and blanks > 0)):
            return True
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
                return is_sum or is_misplaced or is_grand or (is_shaped and self._survey.rows > 3)
            case LabelKind.TOTAL_OF:
                is_bare = blanks > 0 and (added > 0 or (is_alone and (is_plain or not suspect.is_dated)))
                return added >= 0.5 or is_misplaced or is_bare or is_shaped
            case LabelKind.BALANCE:
                is_apart = blanks > 0 and (is_alone or self._is_at_edge(suspect))
                is_apart |= self._is_at_edge(suspect) and repeats_running_balance(suspect)
                return several.share > 0 or is_misplaced or is_apart or figures < self._survey.least_filled
            case LabelKind.AVERAGE:
                return is_alone and (is_misplaced or is_shaped)
            case LabelKind.MENTION:
                is_whole = suspect.rows_above == self._data_rows > 2 and several.share >= 0.5 and several.telling > 0
                if is_whole or (self._has_sections and added > 0.5 and not is_repeated):
                    return True
                if is_margin(suspect.label) and " " in suspect.label and not evidence.of_any.telling:
                    return False
                added = added if blanks or (is_repeated and is_margin(suspect.label)) else several.share
                stands_out = blanks > 1 or (blanks > 0 and (added >= 0.5 or is_misplaced))
                return (added > 0.5 and is_framed) or (stands_out and (added > 0 or (is_misplaced and is_alone)))
            case LabelKind.BLANK | LabelKind.DIFFERENCE:
                is_sum = is_alone and (several.share > 0.5 or (several.share == 0.5 and several.telling > 0))
                # Any word may name a total, as Net Amount does, but then its sum must be beyond luck.
                is_closing = suspect.rows_above == self._data_rows > 2 and blanks > 0 and not suspect.is_dated
                if is_closing and several.share > 0.5 and several.telling and not is_value(suspect.texts[0]):
                    return True
                is_nameless = (is_sum or several.telling > 1) and self._lacks_a_name(suspect, several.share)
                return is_nameless or (self._sums_of_all(suspect) > 1 and not is_record)

    def _is_apart(self, suspect: Suspect) -> bool:
        """Whether it has a figure, and fills only columns that no row of data does, as a balance may."""
        own = [index for index, text in enumerate(suspect.texts) if text]
        return self._data_rows > 1 and not self._filled[own].any() and any(map(is_value, suspect.texts))

    def _lacks_a_name(self, suspect: Suspect, added: float) -> bool:
        """Whether a row lacks what names all the others. One that has its first cell needs more than one sum."""
        lacked = {
            index for index, text in enumerate(suspect.texts) if not text and self._filled[index] == self._data_rows
        }
        numbers = np.isfinite(suspect.values).reshape(-1, 2).any(axis=1).sum()
        is_dated = bool(kinds_of(suspect.texts[:1]).get(0))
        return 0 in lacked or (is_dated and added * numbers > 1.5 and bool(lacked.difference(self._value_columns)))
