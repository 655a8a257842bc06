"""Finding the erased rows of a Bronze copy, and writing what is left of it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec import Struct, field
from msgspec.structs import replace

from tradex.bronze.copies import copy_path
from tradex.bronze.erasures import Erased, Erasures
from tradex.bronze.runs import BronzeFile, BronzeRun
from tradex.columnar.arrays import Integers, Mask, keep
from tradex.errors import MissingColumnError
from tradex.readers.formats.transcripts import transcribe
from tradex.readers.headers import fold
from tradex.readers.tables import TableOptions, TableReading, read_table
from tradex.readers.values.types import is_number
from tradex.silver.replay import Replay
from tradex.silver.tables.rules.replace_by import group_columns
from tradex.silver.tables.shaping import read_shaped
from tradex.silver.tables.sieve import Sieve, joined, keys_of
from tradex.sources.fetches import key_renames
from tradex.store.base import Store

_NONE: Integers = np.empty(0, np.int64)


class Found(Struct):
    reading: TableReading
    # Every name that its columns go by, dropped ones too.
    columns: set[str]
    # The numbers of the erased rows among all that the file's format gives.
    rows: Integers = _NONE
    # The keys of those that have an erased value.
    keys: list[pa.Array] = field(default_factory=list)
    # How the values that matched as they are written are stored, such as 1.5 for "1,50".
    spellings: list[tuple[Erased, pa.Array]] = field(default_factory=list)
    # Of its good rows, the columns that matter, and which rows are erased.
    tables: list[tuple[pa.Table, Mask]] = field(default_factory=list)

    def add(self, rows: Integers) -> None:
        self.rows = np.union1d(self.rows, rows)

    def write_rest(self, target: Path) -> None:
        """Totals and notes go too: a total that no longer adds up would pass for a row."""
        reading = self.reading
        without = np.union1d(self.rows, np.setdiff1d(reading.left_out, reading.faulty))
        bad = np.setdiff1d(reading.faulty, self.rows).tolist()
        transcribe(reading.source, target, without, reading.source.places(bad) if bad else {}, reading.seams.lessons)


class Finder:
    """Reads copies as a load would, with the columns that are `known`. It may make files in `folder`."""

    def __init__(self, store: Store, replay: Replay, known: pa.Schema, erasures: Erasures, folder: Path) -> None:
        self.store, self.replay, self.known, self.folder = store, replay, known, folder
        self.dataset, self.erasures = replay.dataset, erasures
        self.sieve = Sieve(erasures, self.dataset)

    def find(self, run: BronzeRun, file: BronzeFile) -> Found:
        """Find the erased rows of a file. Raises DataError if it cannot be read at all."""
        tables, reading = self._read(run, file)
        found = Found(reading, {*self._headers(reading), *reading.schema.names})
        written, first = self._as_written(found), 0
        good = np.setdiff1d(np.arange(reading.rows + len(reading.left_out)), reading.left_out, assume_unique=True)
        for table in tables:
            own, first = good[first : first + table.num_rows], first + table.num_rows
            has_value = self.sieve.rows(table, self.erasures.values)
            for entry, rows in zip(self.erasures.values, written, strict=True):
                has_value |= (is_written := np.isin(own, rows))
                if names := self.sieve.stored_names(table.column_names, entry):
                    found.spellings.append((entry, joined(keep(table, is_written), names)))
            found.keys += keys_of(table, self.dataset.key, has_value)
            found.add(own[is_erased := has_value | self.sieve.rows(table, self.erasures.keys)])
            found.tables.append((table, is_erased))
        return found

    def _as_written(self, found: Found) -> list[Integers]:
        """Go by the cells, which is all that tells a bad row. Gives the rows that have each entry of the values."""
        reading, entries, first = found.reading, self.erasures.values, 0
        # A number that a formula overwrites, as cents by euros, is another number.
        typed = {fold(column.name) for column in reading.schema if is_number(column.type)}
        changed, headers = typed.intersection(map(fold, self.dataset.derive)), self._headers(reading)
        written, broken = [_NONE] * len(entries), list[int]()
        for batch in reading.source.batches():
            cells = zip(headers, batch.columns, strict=False)
            table = pa.table({name: column for name, column in cells if fold(name) not in changed})
            own, first = np.arange(first, first + batch.rows), first + batch.rows
            broken += own[list(batch.broken)].tolist()
            if not table.num_rows:
                continue
            is_bad = np.isin(own, reading.faulty)
            for place, entry in enumerate(entries):
                has_value = self.sieve.rows(table, [entry])
                written[place] = np.concatenate([written[place], own[has_value]])
                found.keys += keys_of(table, self.dataset.key, has_value & is_bad)
                found.add(own[has_value])
            found.add(own[is_bad][self.sieve.rows(keep(table, is_bad), self.erasures.keys)])
        lines = reading.source.places(broken) if broken else {}
        found.add(np.array([row for row, place in lines.items() if self.sieve.is_in(place.text)], np.int64))
        return written

    def _headers(self, reading: TableReading) -> list[str]:
        renamed = {fold(old): new for old, new in self.dataset.rename.items()}
        return [renamed.get(fold(name), name) for name in reading.source.names]

    def _read(self, run: BronzeRun, file: BronzeFile) -> tuple[list[pa.Table], TableReading]:
        """Of its good rows, the columns that matter."""
        dataset, path = self.dataset, copy_path(self.store, file.key, self.folder)
        options = TableOptions(
            hints=self.replay.hints,
            timezone=self.replay.timezone,
            declared={} if file.deletes else dataset.columns,
            known=self.known,
            numeric=frozenset(run.numeric),
            spelt=run.spelt,
            event_time=() if file.deletes else dataset.event_time,
            required=dataset.key,
            quarantine=True,
            blank_times=True,
            format=run.format,
            guessed_encoding=file.guessed_encoding,
        )
        used = set(map(fold, (*dataset.key, *group_columns(dataset))))

        def narrowed(batches: Iterator[pa.Table]) -> list[pa.Table]:
            return [
                batch.select([n for n in batch.column_names if fold(n) in used or n in wanted] or [0])
                for batch in batches
                for wanted in [self.sieve.columns(batch)]
            ]

        asked = [column for entry in (*self.erasures.values, *self.erasures.keys) for column in entry.columns]
        while True:
            try:
                if file.deletes:
                    return read_table(path, file.path, replace(options, rename=key_renames(dataset)), narrowed)
                spared = [name for name in asked if TableOptions(hidden=dataset.drop).hides(name)]
                tables, shaped = read_shaped(self.replay, path, file, options, narrowed, spared)
            except MissingColumnError as error:
                if (fewer := _without(options, error.column)) == options:
                    raise
                options = fewer
            else:
                return tables, shaped.reading


def _without(options: TableOptions, column: str) -> TableOptions:
    return replace(
        options,
        spelt=(*dict.fromkeys((*options.spelt, column)),),
        declared={name: kind for name, kind in options.declared.items() if name != column},
        required=tuple(name for name in options.required if name != column),
        event_time=() if column in options.event_time else options.event_time,
    )
