"""Read a file as series: one row for each time, code and, where one is stated, vintage."""

import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from tradex.config.datasets import Dataset, ReadHints, SeriesSpec
from tradex.errors import DataError
from tradex.readers.formats.base import Format
from tradex.readers.headers import is_period
from tradex.readers.problems import BadRow, Offer, ReadAgain, quoted
from tradex.readers.ranges import Lesson
from tradex.readers.series import vocabulary
from tradex.readers.series.codes import COLUMN, GuessedCode
from tradex.readers.series.layout import Layout, Sheet, find_layout
from tradex.readers.series.qualifiers import Qualifiers
from tradex.readers.series.rows import open_series, read_body
from tradex.readers.series.unpivot import Observations, Unpivot
from tradex.readers.text import EncodingGuess
from tradex.readers.values.conventions import Conventions


class SeriesReading(Struct, frozen=True):
    # obs_time, code, value and, where the file or the dataset states them, vintage.
    table: pa.Table
    bad: list[BadRow]
    description: str
    warnings: list[str]
    catalog: dict[str, SeriesSpec]
    # The hints that would read another file as this one was read.
    habits: Sequence[Offer] = ()
    # Equal for files that are laid out alike, whatever their series.
    shape: Hashable = None
    # Like `table`, with NaN for a value: the cells that are blank under a stated vintage.
    blanks: pa.Table | None = None
    vintages_are_periods: bool = False
    guess: EncodingGuess = field(default_factory=EncodingGuess)
    guessed_code: GuessedCode | None = None
    # By code: the length of its periods, where the file spells one.
    periods: dict[str, str] = field(default_factory=dict)
    decimal_mark: Lesson | None = None
    qualifiers: Qualifiers = field(default_factory=dict)
    # Where `code` names a column: the headers of the values, which join the codes only if there are several.
    optional_headers: Sequence[str] = ()

    @property
    def subjects(self) -> dict[str, str]:
        """By column: labels that say what the whole file is about, where only its headers name its series."""
        return self.guessed_code.subjects if self.guessed_code and self.guessed_code.template == COLUMN else {}


def read_series(
    path: Path, name: str, dataset: Dataset, timezone: str, guessed_encoding: str | None = None
) -> SeriesReading:
    source = open_series(path, name, dataset, timezone, guessed_encoding)
    body = read_body(source, dataset)
    if all(column.null_count == body.rows for column in body.sheet.columns):
        for row, reason in body.broken.items():
            raise source.place(row).bad_row(None, reason).refusal(name)
        return _no_rows(source, dataset, timezone)
    layout = find_layout(body.sheet, dataset)
    source.require_one_mark([source.names[index] for index in layout.values])
    conventions = Conventions(source, dataset.read)
    conventions.recall(source.lessons)
    while True:
        unpivot = Unpivot(source, body, layout, dataset, timezone, conventions)
        with suppress(ReadAgain):
            found = unpivot.observations()
            break
    time, *naming = _describe(body.sheet.names, layout, unpivot.template, len(found.specs))
    shape = (source.describe(), *conventions.describe(), time)
    return SeriesReading(
        found.table(timezone),
        unpivot.bad_rows(),
        ", ".join([*shape, *naming]),
        [*source.all_warnings(), *unpivot.warnings, *conventions.doubts()],
        {spec.code: spec for spec in found.specs},
        conventions.habits(),
        shape,
        unpivot.blanks.table(timezone) if unpivot.blanks else None,
        unpivot.vintages_are_periods,
        source.file.guess,
        unpivot.guessed_code,
        unpivot.periods,
        conventions.decimal_mark(),
        unpivot.qualifiers,
        unpivot.optional_headers,
    )


def looks_like_series(path: Path, name: str, hints: ReadHints | None = None) -> bool:
    """Whether a file holds measurements over time, rather than events or things."""
    dataset = Dataset(kind="series", read=hints or ReadHints())
    sheet = read_body(open_series(path, name, dataset, "UTC"), dataset, only_start=True).sheet
    try:
        layout = find_layout(sheet, dataset)
    except DataError:
        return False
    if layout.time is None or layout.times_across:
        return True
    time = sheet.names[layout.time]
    # T101 may be the first quarter of 2001, and is more often an id.
    are_codes = all(re.fullmatch(r"\D\d{3}", word) for word in sheet.samples[layout.time])
    if are_codes and time and not vocabulary.names_time(time):
        return False
    labels = [sheet.names[index] for index in layout.labels]
    is_coded = any(vocabulary.code_rank(label) == 0 for label in labels)
    is_measured = any(vocabulary.names_value(sheet.names[index]) for index in layout.values)
    has_periods = all(map(is_period, sheet.samples[layout.time]))
    is_real_time = any(map(vocabulary.names_vintage, labels)) and all(map(vocabulary.names_other_time, labels))
    if not has_periods and vocabulary.name_entries(sheet.names):
        return False
    if is_coded or has_periods or is_real_time:
        return True
    if is_measured and vocabulary.names_time(time):
        return True
    times = sheet.columns[layout.time].drop_null()
    is_one_row_each = len(times.unique()) >= 0.98 * len(times) or layout.clock is not None or bool(layout.parts)
    labels = [sheet.names[index] for index in layout.labels if not _is_about_the_file(sheet, layout.time, index)]
    others = [label for label in labels if vocabulary.code_rank(label) <= vocabulary.UNRANKED]
    return is_one_row_each and not [label for label in others if not vocabulary.names_other_time(label)]


def _is_about_the_file(sheet: Sheet, time: int, index: int) -> bool:
    """Whether a column holds one label, such as a ticker, for a run of days."""
    words = set(sheet.samples[index])
    if len(words) != 1 or any(re.search(r"[1-9]\d?:\d\d", word[:16]) for word in sheet.samples[time]):
        return False
    label = words.pop()
    is_run = len(sheet.samples[index]) > 4 or vocabulary.is_named_for(sheet.file, label)
    return is_run and vocabulary.is_subject(sheet.names[index], label, sheet.file)


def _no_rows(source: Format, dataset: Dataset, timezone: str) -> SeriesReading:
    if source.above and len(source.names) < 2:
        raise DataError(
            f"{source.name} holds no data, only the text {quoted(source.names[0])}. Fetch it again, or remove it."
        )
    nothing = np.zeros(0, np.int64)
    found = Observations(nothing, nothing, np.zeros(0), nothing if dataset.vintage else None, [])
    return SeriesReading(found.table(timezone), [], f"{source.describe()}, no rows", source.all_warnings(), {})


def _describe(names: list[str], layout: Layout, template: str, count: int) -> list[str]:
    if layout.time is None:
        time = "periods as columns"
    else:
        columns = [index for index in (layout.time, *layout.parts, layout.clock) if index is not None]
        time = "time from " + " and ".join(f'"{names[i]}"' if names[i] else f"column {i + 1}" for i in columns)
    namer = {COLUMN: "header", "{}": "the column with no header"}.get(template, template)
    parts = [time, f"{count} series named by {namer}"]
    used = {layout.time, layout.clock, layout.vintage, *layout.parts, *layout.values}
    others = [name for index, name in enumerate(names) if name and index not in used]
    if unused := [name for name in others if f"{{{name}}}".casefold() not in template.casefold()]:
        parts.append(f"not read: {', '.join(unused[:4])}{', …' * (len(unused) > 4)}")
    return parts
