"""One file of series, and whether another holds the same series."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from tradex.clock import DAY
from tradex.columnar.arrays import Floats
from tradex.columnar.times import Integers, integers
from tradex.config.datasets import Dataset
from tradex.errors import DataError
from tradex.readers.problems import AmbiguityError, SeveralPartsError
from tradex.readers.series import vocabulary
from tradex.readers.series.reader import SeriesReading, read_series
from tradex.starter import file_names
from tradex.starter.advice import Advice

_COMPARED_SERIES = 8
# Headers that say what kind of number a column holds, and not of what.
_GENERIC = re.compile(
    r"(adj )?(open|high|low|close|last|price|bid|ask|vol|volume|change|rate|index|level|total|amount|count|"
    r"mean|avg|min|max|precio|cierre|compra|venta|tasa|indice)( last)?"
)
_AMOUNT = re.compile(r"amount|amt|debit|credit|importe|monto|betrag|montant|bedrag|belopp")
# How far apart two downloads of one series may typically be, as a share of their values.
_REVISED, _REVISED_WHEN_DATED = 0.02, 0.5


class SeriesFile(Struct, dict=True):
    path: str
    advice: Advice
    shape: Hashable
    codes: list[str]
    last: int
    has_vintages: bool
    # The times and values of a few of its series.
    samples: dict[str, tuple[Integers, Floats]]
    # By column: labels that say what the whole file is about, and that its codes leave out.
    subjects: dict[str, str]

    @cached_property
    def family(self) -> str:
        return file_names.family(self.path)


def survey_series(path: Path, name: str, advice: Advice) -> SeriesFile:
    def read(bad_rows: str) -> SeriesReading:
        stated = {"kind": "series", "read": advice.hints, "bad_rows": bad_rows, **advice.settings}
        return read_series(path, advice.path, Dataset.model_validate(stated), "UTC")

    try:
        reading = advice.follow(lambda: read("fail"))
    except (AmbiguityError, SeveralPartsError):
        raise  # several rows at one time are events, which a table keeps
    except DataError:
        reading = advice.follow(lambda: read("quarantine"))
        if len(reading.bad) * 4 > reading.table.num_rows:
            raise
    advice.habits, advice.bad, table = reading.habits, reading.bad, reading.table
    advice.rows, advice.guess = table.num_rows, reading.guess
    if not table.num_rows:
        raise DataError(f"{advice.path} has no observations.")
    labels = table["code"].cast(pa.string())
    codes = sorted(labels.unique().to_pylist())
    samples = {}
    for code in codes[:_COMPARED_SERIES]:
        rows = table.filter(pc.equal(labels, code))
        samples[code] = integers(rows["obs_time"]), rows["value"].to_numpy()
    last = int(integers(table["obs_time"]).max())
    return SeriesFile(
        name, advice, reading.shape, codes, last, "vintage" in table.column_names, samples, reading.subjects
    )


def lists_payments(file: SeriesFile) -> bool:
    """Whether it is amounts on scattered days or at scattered times, of which the next file may have two at once."""
    if not (amounts := [code for code in file.samples if _AMOUNT.fullmatch(vocabulary.words(code))]):
        return False
    gaps = (np.diff(np.unique(file.samples[amounts[0]][0])) / DAY).tolist()
    if len(gaps) > 1 and median(gaps) < 0.9:
        return len({round(gap * 24 * 60) for gap in gaps}) * 2 > len(gaps)
    return len(amounts) == len(file.codes) and len({round(gap) for gap in gaps}) > 1 and 1.5 < median(gaps) < 27


def telling_columns(files: Sequence[SeriesFile]) -> Iterator[tuple[SeriesFile, str]]:
    """The files that only a label tells from others with the same series, each with that label's column."""
    labels: dict[tuple[str, str], set[str]] = defaultdict(set)
    for file in files:
        for column, label in file.subjects.items():
            labels[file.codes[0], column].add(label)
    for file in files:
        for column, label in file.subjects.items():
            if len(labels[file.codes[0], column]) > 1 or vocabulary.is_named_for(file.path, label):
                yield file, column
                break


def is_generic(code: str) -> bool:
    return vocabulary.names_value(code) or _GENERIC.fullmatch(vocabulary.words(code)) is not None


def differences(a: SeriesFile, b: SeriesFile) -> Floats:
    """Where both have a value, how far apart the two are, as a share of the larger. Two zeros say nothing."""
    found = [np.empty(0)]
    for code in a.samples.keys() & b.samples.keys():
        (times, values), (other_times, other_values) = a.samples[code], b.samples[code]
        _, here, there = np.intersect1d(times, other_times, return_indices=True)
        larger = np.maximum(abs(values[here]), abs(other_values[there]))
        found.append(abs(values[here] - other_values[there])[larger > 0] / larger[larger > 0])
    return np.concatenate(found)


def hold_the_same_series(a: SeriesFile, b: SeriesFile) -> bool:
    """Equal headers are not enough: the values or the names must agree too."""
    shared = set(a.codes).intersection(b.codes)
    is_read_alike = (a.advice.settings, a.advice.read) == (b.advice.settings, b.advice.read)
    if not shared or not is_read_alike or a.has_vintages != b.has_vintages:
        return False
    if a.family == b.family and any(_is_ticker(code) and _is_named_for(a, code) for code in shared):
        return True
    apart = differences(a, b)
    typical = float(np.median(apart)) if len(apart) else 0.0
    if len(apart) >= 3 and typical == 0:
        return True
    if file_names.undated(a.path) == file_names.undated(b.path):
        return typical <= _REVISED_WHEN_DATED
    return (a.family == b.family or all(map(_is_ticker, shared))) and typical <= _REVISED


def _is_ticker(code: str) -> bool:
    return code.isupper() and not is_generic(code)


def _is_named_for(file: SeriesFile, code: str) -> bool:
    return vocabulary.words(PurePosixPath(file.family).name) == vocabulary.words(code)
