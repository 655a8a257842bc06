"""What one pass over a table's file shows about each of its columns."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field
from msgspec.structs import replace

from tradex.columnar.arrays import whole
from tradex.columnar.hashing import hash_rows
from tradex.errors import DataError
from tradex.readers.formats.base import Envelope
from tradex.readers.headers import fold
from tradex.readers.series import vocabulary
from tradex.readers.series.layout import TIME_OF_DAY
from tradex.readers.tables import TableOptions, read_table
from tradex.readers.values.moments import typed_moments
from tradex.readers.values.types import is_moment, is_number
from tradex.starter.advice import Advice
from tradex.starter.column_names import id_subject, names_money

MOST_PLACES = 4
# What a device or a program writes in the place of a value.
_FAULT = re.compile(r'"(#|err|fail|fault|invalid|offline|timeout|overflow)', re.IGNORECASE)


class ColumnFacts(Struct):
    name: str
    kind: pa.DataType
    blanks: int = 0
    # Numbers: the most decimal places, or one more than MOST_PLACES.
    places: int = 0
    is_clock: bool = True
    # Ids: a hash of each, until one is blank or repeats.
    hashes: list[np.ndarray] | None = None
    has_number_one: bool = False
    # Times: the first and the last of each batch, in microseconds.
    ends: list[int] = field(default_factory=list)


class TableFile(Struct):
    path: str
    location: Path
    advice: Advice
    rows: int = 0
    # By folded name.
    columns: dict[str, ColumnFacts] = field(default_factory=dict)
    # Columns of numbers or dates that hold some words too, and lose no row as text.
    mixed: dict[str, str] = field(default_factory=dict)
    envelope: Envelope | None = None

    @property
    def options(self) -> TableOptions:
        return TableOptions(hints=self.advice.hints, declared=self.mixed, quarantine=True)

    def row_hashes(self, columns: list[str]) -> np.ndarray:
        names = [self.columns[column].name for column in columns]

        def hashed(tables: Iterator[pa.Table]) -> np.ndarray:
            return np.concatenate([hash_rows(table, names) for table in tables])

        return read_table(self.location, self.advice.path, self.options, hashed)[0]


def survey_table(location: Path, path: str, advice: Advice) -> TableFile:
    file, name = TableFile(path, location, advice), advice.path
    while True:
        file.columns, reading = advice.follow(lambda: read_table(location, name, file.options, _facts))
        spoilt = {row.column for row in reading.bad if row.column and not _FAULT.match(row.reason)}
        if not (mixed := [column for column in sorted(spoilt) if _may_hold_words(column, reading.schema)]):
            break
        file.mixed |= dict.fromkeys(mixed, "text")
    file.rows = advice.rows = reading.rows
    file.envelope = reading.source.envelope
    advice.habits, advice.bad, advice.guess = reading.habits, reading.bad, reading.guess
    if len(reading.bad) > reading.rows:
        raise DataError(f"{reading.bad[0].message(name)}, and most rows are as bad.")
    for column in file.columns.values():
        is_named = vocabulary.names_time(column.name) or vocabulary.words(column.name) == "created"
        if is_named and not column.blanks and not any(map(is_moment, reading.schema.types)):
            column.kind = _type_as_time(file, column)
    return file


def _may_hold_words(column: str, schema: pa.Schema) -> bool:
    """A word among amounts of money, or among a table's first times, is a fault. Among sizes it is a size."""
    times = [other.name for other in schema if is_moment(other.type)]
    return column not in times[:1] and not names_money(column, has_cents=True)


def _type_as_time(file: TableFile, column: ColumnFacts) -> pa.DataType:
    """20240131 and seconds since 1970 are times only to a reader that expects one."""
    name = vocabulary.words(column.name) if is_number(column.kind) else ""
    if re.fullmatch(r"d|t|day|week|month|quarter|year", name):
        return column.kind
    options = replace(file.options, event_time=(column.name,))
    try:
        _, reading = read_table(file.location, file.advice.path, options, lambda tables: None)
    except DataError:
        return column.kind
    kind = reading.schema.field(column.name).type
    # A "time" of 2010 is a duration sooner than a year.
    return kind if reading.rows == file.rows and (name != "time" or pa.types.is_timestamp(kind)) else column.kind


def _facts(tables: Iterator[pa.Table]) -> dict[str, ColumnFacts]:
    columns: dict[str, ColumnFacts] = {}
    for table in tables:
        for name, values in zip(table.column_names, table.columns, strict=True):
            fresh = ColumnFacts(name, values.type, hashes=None if id_subject(name) is None else [])
            facts = columns.setdefault(fold(name), fresh)
            facts.blanks += values.null_count
            facts.is_clock = facts.is_clock and _are_clock_times(values)
            if pa.types.is_floating(values.type):
                facts.places = _places(values.drop_null().to_numpy(), facts.places)
            if is_moment(values.type) and len(values):
                times = typed_moments(whole(values)).micros
                facts.ends += [int(times.min()), int(times.max())]
            if facts.hashes is not None:
                hashes = hash_rows(table, [name])
                if pa.types.is_integer(values.type):
                    facts.has_number_one |= pc.min(values).as_py() == 1
                facts.hashes = None if values.null_count or repeats(hashes) else [*facts.hashes, hashes]
    for facts in columns.values():
        if facts.hashes and repeats(np.concatenate(facts.hashes)):
            facts.hashes = None
    return columns


def repeats(hashes: np.ndarray) -> int:
    ordered = np.sort(hashes)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def _are_clock_times(values: pa.ChunkedArray) -> bool:
    if pa.types.is_string(values.type):
        are_clocks = all(TIME_OF_DAY.fullmatch(text or "") for text in values[:50].to_pylist())
        # A column of times cannot hold 24:00, so its rows would be bad ones.
        return are_clocks and not pc.any(pc.starts_with(values, "24:")).as_py()
    return pa.types.is_time(values.type)


def _places(values: np.ndarray, least: int) -> int:
    # A float must have digits to spare, to show that no more places follow.
    shown = (n for n in range(least, MOST_PLACES + 1) if (abs(values) < 10 ** min(13, 15 - n)).all())
    fits = (n for n in shown if np.allclose(values.round(n), values, rtol=1e-15, atol=0))
    return next(fits, MOST_PLACES + 1)
