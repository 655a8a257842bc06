"""The code of each series: from labels and headers, then picked, renamed and prefixed."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from tradex.columnar.arrays import Integers, Mask, is_true, plain, stored, to_arrow
from tradex.config.datasets import Dataset, SeriesSpec
from tradex.errors import DataError
from tradex.readers.headers import fold
from tradex.readers.problems import Offer
from tradex.readers.series import vocabulary
from tradex.readers.series.layout import PLACEHOLDER, Layout, Sheet
from tradex.readers.series.repeats import mix
from tradex.readers.values import cells

COLUMN = "{column}"


class Labels(Struct, frozen=True):
    """A column as numbers that stand for its words. A blank is the word ""."""

    words: list[str]
    indices: Integers


def labels_of(column: pa.Array) -> Labels:
    if pa.types.is_string(column.type) and len(column) > 64 and len(column.slice(0, 64).unique()) == 1:
        # Series usually come one after another, and finding the runs is quicker than hashing each row.
        starts = np.flatnonzero(np.append(True, ~is_true(pc.equal(column[1:], column[:-1]))))
        heads = _labels_by_hashing(column.take(to_arrow(starts)))
        return Labels(heads.words, np.repeat(heads.indices, np.diff(starts, append=len(column))))
    return _labels_by_hashing(column)


def _labels_by_hashing(column: pa.Array) -> Labels:
    encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    words = [word or "" for word in cells.tidy(cells.as_text(plain(encoded.dictionary))).to_pylist()]
    indices = stored(encoded.indices).astype(np.int32)
    if encoded.null_count:
        indices[~cells.present(encoded.indices)] = len(words)
        words.append("")
    positions = {word: position for position, word in enumerate(dict.fromkeys(words))}
    if len(positions) < len(words):
        indices = np.array([positions[word] for word in words], np.int32)[indices]
    return Labels(list(positions), indices)


class GuessedCode(Struct, frozen=True):
    """A template that was chosen by the rows of one file. Another file's rows may lead to another."""

    template: str
    # For each value header: that, the prefix, and the columns that the template was chosen from.
    kinds: list[str]
    # By placeholder: what the whole file is about, and the template leaves out.
    subjects: dict[str, str]


class Naming:
    """Chooses the template of the codes, given what identifies a row apart from its labels."""

    def __init__(self, sheet: Sheet, layout: Layout, keys: list[Integers], filled: Mask) -> None:
        self._sheet, self._layout, self._keys, self._filled = sheet, layout, keys, filled
        self._labels: dict[int, Labels] = {}

    def template(self, dataset: Dataset, headers: Sequence[str]) -> str:
        """`headers` are those of the value columns, where they name series."""
        stated, several = dataset.code, len(set(headers)) > 1
        if stated and "{" in stated:
            if several and COLUMN not in stated:
                raise DataError(
                    f"{self._sheet.file} has several columns of values ({', '.join(headers[:6])}), which "
                    f'code would merge. Set code: "{stated}.{COLUMN}", or choose one with value.'
                )
            return stated
        picks_headers = not set(map(fold, dataset.series)).isdisjoint(map(fold, headers))
        if picks_headers and not stated and self._distinct([]) == self._most:
            return COLUMN
        column = self._sheet.index(stated, "code") if stated else self._code_column(headers)
        if column is None:
            return COLUMN
        return f"{{{self._placeholder(column)}}}" + (f".{COLUMN}" if several else "")

    def row_codes(self, template: str) -> Labels:
        """The template filled in for each row, with `{column}` still to do; "" where a label is blank."""
        pieces = PLACEHOLDER.split(template)
        columns = {name: self._label(self._column(name)) for name in pieces[1::2] if name != "column"}
        if not columns:
            return Labels([template], np.zeros(len(self._filled), np.int64))
        if len(columns) == 1:
            ((name, only),) = columns.items()
            choices, indices = [{name: word} for word in only.words], only.indices
        else:
            indices = np.zeros(len(self._filled), np.int64)
            for label in columns.values():
                combined = indices * len(label.words) + label.indices
                _, first, indices = np.unique(combined, return_index=True, return_inverse=True)
            choices = [{name: c.words[c.indices[row]] for name, c in columns.items()} for row in first]
        words = [
            "".join(choice.get(piece, COLUMN) if at % 2 else piece for at, piece in enumerate(pieces))
            if any(choice.values())
            else ""
            for choice in choices
        ]
        return Labels(words, indices)

    def row_names(self, template: str, codes: Labels, dataset: Dataset) -> list[str]:
        """For each of the codes, what its rows call the series. Empty if no column names series."""
        if dataset.names:
            columns = [self._sheet.index(dataset.names, "names")]
        else:
            coded = [self._column(name) for name in PLACEHOLDER.findall(template) if name != "column"]
            headers = self._sheet.names
            columns = [
                label
                for code in coded
                for label in self._layout.labels
                if label not in coded and vocabulary.names_code_of(headers[label], headers[code])
            ]
        if not columns:
            return []
        rows = np.zeros(len(codes.words), np.int64)
        rows[codes.indices[self._filled]] = np.flatnonzero(self._filled)
        cells_of = [self._sheet.columns[column].take(to_arrow(rows)).to_pylist() for column in columns]
        return [", ".join(str(word).strip() for word in words if word) for words in zip(*cells_of, strict=True)]

    def offer(self, template: str, headers: Sequence[str]) -> Offer | None:
        """The setting that would tell apart the rows which `template` merges, if there is one."""
        used = [self._column(name) for name in PLACEHOLDER.findall(template) if name != "column"]
        chosen = list(used)
        while (count := self._distinct(chosen)) < self._most:
            unused = [column for column in self._ranked if column not in chosen]
            chosen.append(max(unused, key=lambda column: self._distinct([*chosen, column])))
            if self._distinct(chosen) == count:
                return None
        names = [self._placeholder(column) for column in chosen]
        if chosen == used:
            return None
        if vintage := next(filter(vocabulary.names_other_time, names[len(used) :]), None):
            return Offer("vintage", vintage)
        parts = [f"{{{name}}}" for name in names] + [COLUMN] * (len(set(headers)) > 1)
        return Offer("code", ".".join(parts))

    def guess(self, template: str, headers: Sequence[str], dataset: Dataset) -> GuessedCode:
        names = self._sheet.names
        choices = [names[c] for c in self._candidates if vocabulary.code_rank(names[c]) <= vocabulary.UNRANKED]
        columns, subjects = self._ranked, {}
        if template != COLUMN:
            coded = self._column(PLACEHOLDER.findall(template)[0])
            # A column that is headed as the code is all of it.
            columns = [c for c in columns if c != coded and vocabulary.code_rank(names[coded])]
            columns = [c for c in columns if not vocabulary.names_code_of(names[c], names[coded])]
            if COLUMN not in template and headers and not vocabulary.names_value(headers[0]):
                subjects["column"] = vocabulary.words(headers[0])
        shared = f"{prefix_of(dataset, self._sheet.file)}|{','.join(sorted(map(fold, choices)))}"
        kinds = [f"{fold(header)}|{shared}" for header in dict.fromkeys(headers or [""])] if choices else []
        return GuessedCode(template, kinds, self._subjects(columns) | subjects)

    def _subjects(self, columns: Sequence[int]) -> dict[str, str]:
        """By column: a label that every row has, and that says what the whole file is about."""
        found = {}
        for column in columns if self._filled.any() else ():
            label, name = self._label(column), self._sheet.names[column]
            indices = label.indices[self._filled]
            if (indices == indices[0]).all() and vocabulary.is_subject(name, label.words[indices[0]], self._sheet.file):
                found[self._placeholder(column)] = label.words[indices[0]]
        return found

    def _code_column(self, headers: Sequence[str]) -> int | None:
        names, candidates = self._sheet.names, self._candidates
        rank = {column: vocabulary.code_rank(names[column]) for column in candidates}
        if len(self._ranked) == 1 and candidates and rank[candidates[0]] == 0:
            return candidates[0]
        if not candidates:
            return None
        needs_label = self._distinct([]) < self._most
        is_nameless = not headers or all(map(vocabulary.names_value, headers))
        for column in candidates:
            is_wanted = needs_label or rank[column] == 0 or not headers
            is_wanted |= is_nameless and rank[column] < vocabulary.UNRANKED
            if is_wanted and self._is_whole(column) and self._distinct([column]) == self._most:
                return column
        return candidates[0] if needs_label and rank[candidates[0]] < vocabulary.UNRANKED else None

    def _is_whole(self, column: int) -> bool:
        """Whether every row has a label. The last is not asked, as it may be a total."""
        label = self._label(column)
        indices = label.indices[self._filled]
        return all(label.words[index] for index in np.unique(indices[: max(len(indices) - 1, 1)]))

    @cached_property
    def _ranked(self) -> list[int]:
        return sorted(self._layout.labels, key=lambda column: vocabulary.code_rank(self._sheet.names[column]))

    @cached_property
    def _candidates(self) -> list[int]:
        return [column for column in self._ranked if not vocabulary.names_other_time(self._sheet.names[column])]

    @cached_property
    def _most(self) -> int:
        return self._distinct(self._layout.labels)

    def _distinct(self, columns: Sequence[int]) -> int:
        keys = [np.zeros(len(self._filled), np.int64), *self._keys, *(self._label(c).indices for c in columns)]
        mixed = np.sort(mix(keys)[self._filled])
        return int(np.count_nonzero(mixed[1:] != mixed[:-1]))

    def _label(self, column: int) -> Labels:
        if column not in self._labels:
            self._labels[column] = labels_of(self._sheet.columns[column])
        return self._labels[column]

    def _placeholder(self, column: int) -> str:
        name = self._sheet.names[column]
        return "Column" if name == "column" else name

    def _column(self, name: str) -> int:
        return self._sheet.index(name, "code")


def final_codes(found: Sequence[str], dataset: Dataset, file: str) -> list[SeriesSpec | None]:
    """What each series is called in the dataset; None for one that `series` does not pick."""
    prefix = prefix_of(dataset, file)
    if not dataset.series:
        return [SeriesSpec(code=prefix + code) if code else None for code in found]
    exact = set(found)
    loose = {fold(name): spec for name, spec in dataset.series.items() if name not in exact}
    specs = [dataset.series.get(code) or loose.get(fold(code)) for code in found]
    return [
        spec.model_copy(update={"code": prefix + spec.code}) if spec else dataset.series.get(prefix + code)
        for code, spec in zip(found, specs, strict=True)
    ]


def prefix_of(dataset: Dataset, file: str) -> str:
    base = PurePosixPath(file.replace("\\", "/"))
    stem = PurePosixPath(base.stem).stem if base.suffix.casefold() in (".gz", ".zst") else base.stem
    return (dataset.prefix or "").replace("{stem}", stem)
