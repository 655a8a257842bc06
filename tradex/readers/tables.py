"""Read a file as a table: typed batches of one schema, and an account of the rows left out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
from msgspec import Struct, field
from msgspec.structs import replace

from tradex.columnar.arrays import Mask, to_arrow
from tradex.columnar.times import Integers
from tradex.config.datasets import ReadHints
from tradex.errors import DataError, MissingColumnError, suggest
from tradex.readers.formats.base import Batch, DataFile, Envelope, Format, Rows, row_text
from tradex.readers.formats.registry import open_file
from tradex.readers.headers import find_header, fold, name_columns
from tradex.readers.non_data import RowSorter
from tradex.readers.problems import BadRow, Offer, ReadAgain
from tradex.readers.ranges import Lesson, Seams, Span
from tradex.readers.streams import Bytes
from tradex.readers.text import EncodingGuess
from tradex.readers.values import cells
from tradex.readers.values.columns import ColumnReader, Role
from tradex.readers.values.conventions import Conventions
from tradex.readers.values.types import arrow_type, is_moment, is_number, stored_type

T = TypeVar("T")
_ONE_RECORD = 'If the whole file is one record, set read: {records: "."}'


class TableOptions(Struct, frozen=True):
    hints: ReadHints = field(default_factory=ReadHints)
    timezone: str = "UTC"
    declared: Mapping[str, str] = field(default_factory=dict)
    # The dataset's columns so far. Headers take their spelling, and types widen from theirs.
    known: pa.Schema = field(default_factory=lambda: pa.schema([]))
    # Columns that formulas use as numbers, so that anything else in them is a bad row.
    numeric: frozenset[str] = frozenset()
    # Other names from the project file, for a header in another letter case to take.
    spelt: tuple[str, ...] = ()
    event_time: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    # Columns that tell rows apart as the required ones do, since a key is made of them.
    identifying: tuple[str, ...] = ()
    quarantine: bool = False
    # Whether a row may have no event time, as a delete has none.
    blank_times: bool = False
    # Given rows whose bad cells are blank, and a column: the rows that do not need it, such as deletes.
    can_spare: Callable[[pa.Table, str], Mask] | None = None
    # The name of the format, where the source allows only one.
    format: str | None = None
    # The encoding that was guessed when the file was first read.
    guessed_encoding: str | None = None
    # New names for headers. The other options go by these.
    rename: Mapping[str, str] = field(default_factory=dict)
    # Columns whose values no bad row may show.
    hidden: tuple[str, ...] = ()
    # To read only one range of the file. That may raise NeedsWholeFile.
    span: Span | None = None

    def suits(self, rows: Rows) -> bool:
        """Whether a header, the first of `rows`, has the columns that the project file names."""
        renamed = {fold(old): new for old, new in self.rename.items()}
        found = {fold(renamed.get(fold(cell), cell)) for cell in rows[0]}
        return found.issuperset(map(fold, (*self.event_time, *self.required, *self.declared)))

    def hides(self, column: str) -> bool:
        """Whether a column is hidden, or is a field inside a record that is."""
        return any(f"{fold(column)}.".startswith(f"{fold(name)}.") for name in self.hidden)

    def spellings(self) -> list[str]:
        return [*self.known.names, *self.declared, *self.required, *self.event_time, *sorted(self.numeric), *self.spelt]


class TableReading(Struct, frozen=True):
    schema: pa.Schema
    rows: int
    bad: list[BadRow]
    description: str
    warnings: list[str]
    # The places of good rows, counted from 0. It may read the file again.
    locate_all: Callable[[Sequence[int]], list[str]]
    # The hints that would read another file as this one was read.
    habits: list[Offer]
    # Whether the file names its columns. Records do not: they leave out what is blank.
    has_header: bool
    guess: EncodingGuess
    seams: Seams
    # The file as its format gave it, the numbers of its rows that gave no good one, and those of the bad ones.
    source: Format
    left_out: Integers
    faulty: Integers
    decimal_mark: Lesson | None

    def locate(self, row: int) -> str:
        return self.locate_all([row])[0]


def rows_before_removal(rows: Sequence[int], removed: Integers) -> list[int]:
    """The numbers that rows had before those in `removed`, which is sorted, were taken out."""
    numbers = np.array(rows, np.int64)
    return (numbers + np.searchsorted(removed - np.arange(len(removed)), numbers, side="right")).tolist()


def open_table(path: Path, name: str, options: TableOptions) -> Format:
    """The file's cells as they are written."""
    header = partial(find_header, name=name, expected=[*options.spellings(), *options.rename])
    file = DataFile(Bytes(path, name), options.hints, options.timezone, header, options.suits)
    file.guess.name, file.is_private = options.guessed_encoding, bool(options.hidden)
    file.span = options.span
    return open_file(file, options.format)


def read_table(
    path: Path, name: str, options: TableOptions, consume: Callable[[Iterator[pa.Table]], T]
) -> tuple[T, TableReading]:
    """Stream the rows into `consume`, which is called afresh whenever an early guess proves wrong."""
    source = open_table(path, name, options)
    conventions = Conventions(source, options.hints)
    conventions.recall(source.lessons)
    columns: dict[str, ColumnReader] = {}
    sorter = RowSorter(source)
    while True:
        attempt = _Attempt(source, options, conventions, columns, sorter)
        try:
            batches = attempt.batches()
            result = consume(batches)
            for _ in batches:  # the account covers the whole file, even if `consume` stopped early
                pass
        except ReadAgain:
            continue
        return result, attempt.reading()


def read_whole_table(path: Path, name: str, options: TableOptions) -> tuple[pa.Table, TableReading]:
    tables, reading = read_table(path, name, options, list)
    return pa.concat_tables(tables) if tables else pa.Table.from_batches([], reading.schema), reading


class _Attempt:
    """One pass over the file. What it learns stays in `conventions`, `columns` and `sorter`."""

    def __init__(
        self,
        source: Format,
        options: TableOptions,
        conventions: Conventions,
        columns: dict[str, ColumnReader],
        sorter: RowSorter,
    ) -> None:
        self._source, self._options, self._conventions, self._sorter = source, options, conventions, sorter
        names, self._warnings = name_columns(source.name, _renamed(source, options.rename), options.spellings())
        for name in names:
            if name not in columns:
                columns[name] = new_column(name, options, conventions, typed=source.typed)
                columns[name].is_quoted = source.quotes_text
        self._columns = [columns[name] for name in names]
        for column in self._columns:
            column.last_moments = None
        for column, kind in zip(self._columns, source.stated_types, strict=False):
            column.expect(stored_type(kind, options.timezone))
        self._rows_seen = 0
        self._left_out: list[Integers] = []
        self._faults: dict[int, tuple[str | None, str]] = {}
        self._bad: list[BadRow] = []
        # What bad rows show in the place of their text, where that has hidden columns.
        self._shown: dict[int, str] = {}

    def batches(self) -> Iterator[pa.Table]:
        if self._source.above:
            self._check_columns()
        sent: pa.Schema | None = None
        for batch in self._source.parsed_batches(self._parser_types):
            table = self._convert(batch) if batch.rows else None
            self._rows_seen += batch.rows
            if table is None or not table.num_rows:
                continue
            if sent is None:
                self._check_columns()
            elif table.schema != sent:
                raise ReadAgain
            sent = table.schema
            yield table
        for column in self._columns:
            column.finish()
        if sent is not None and sent != self._schema():
            raise ReadAgain
        self._conventions.settle()
        if self._faults:
            places = self._source.places(self._faults)
            places |= {row: replace(places[row], text=text) for row, text in self._shown.items()}
            self._bad = [places[row].bad_row(*fault) for row, fault in sorted(self._faults.items())]

    def reading(self) -> TableReading:
        left_out = np.concatenate([np.zeros(0, np.int64), *self._left_out])
        source = self._source

        def locate_all(good_rows: Sequence[int]) -> list[str]:
            rows = rows_before_removal(good_rows, left_out)
            places = source.places(rows) if rows else {}
            return [places[row].where for row in rows]

        description = ", ".join([source.describe(), *self._conventions.describe()])
        warnings = [*source.all_warnings(), *self._warnings, *self._sorter.warnings(), *self._doubts()]
        warnings += self._conventions.doubts()
        rows, habits = self._rows_seen - len(left_out), self._conventions.habits()
        types = tuple(str(column.type) for column in self._columns)
        return TableReading(
            self._schema(),
            rows,
            self._bad,
            description,
            warnings,
            locate_all,
            habits,
            source.has_header,
            source.file.guess,
            Seams(source.file.extent, types, self._conventions.lessons(), bool(self._bad)),
            source,
            left_out,
            np.array(sorted(self._faults), np.int64),
            self._conventions.decimal_mark(),
        )

    def _parser_types(self, first_cells: Mapping[int, pa.Array]) -> dict[int, pa.DataType]:
        if self._options.hints.missing:
            return {}
        types = {index: self._columns[index].parser_type(texts) for index, texts in first_cells.items()}
        return {index: kind for index, kind in types.items() if kind is not None}

    def _read_parsed(self, batch: Batch, values: list[pa.Array]) -> bool:
        """Give the parsed columns among `values` their final types. False if the rows must be read as text."""
        if self._sorter.needs_text(values, batch.parsed):
            return False
        for index in batch.parsed:
            if (typed := self._columns[index].from_parser(values[index])) is None:
                return False
            values[index] = typed
        return True

    def _convert(self, batch: Batch) -> pa.Table:
        values = list(map(self._tidy, self._columns, batch.columns))
        if batch.as_text and not self._read_parsed(batch, values):
            return self._convert(batch.as_text())
        left_out = self._sorter.left_out(batch, values, self._rows_seen, self._warnings)
        faults: dict[int, tuple[ColumnReader | None, str]] = {
            row: (None, reason) for row, reason in batch.broken.items() if not left_out[row]
        }
        left_out[list(faults)] = True
        rows = np.flatnonzero(~left_out)
        if len(rows) < batch.rows:
            values = [column.take(to_arrow(rows)) for column in values]
        values = [cells.without_marks(column, self._options.hints.missing) for column in values]
        read = [
            column.accept(given) if place in batch.parsed else column.read(given)
            for place, (column, given) in enumerate(zip(self._columns, values, strict=True))
        ]
        table = pa.Table.from_arrays([read[index][0] for index in self._kept()], schema=self._schema())
        for column, given, (_, bad) in zip(self._columns, values, read, strict=True):
            if bad is not None:
                if self._options.can_spare:
                    bad = bad & ~self._options.can_spare(table, column.name)
                complaints: dict[object, str] = {}
                for index in np.flatnonzero(bad)[: None if self._options.quarantine else 1].tolist():
                    if (value := given[index].as_py()) not in complaints:
                        complaints[value] = complaint(column, value, self._options)
                    faults.setdefault(int(rows[index]), (column, complaints[value]))
        if faults:
            self._record(faults, batch)
            left_out[list(faults)] = True
            table = table.filter(to_arrow(~left_out[rows])) if table.num_rows else table
        self._left_out.append(np.flatnonzero(left_out) + self._rows_seen)
        return table

    def _tidy(self, column: ColumnReader, values: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if self._source.stated_types and pa.types.is_string(column.type):
            return values
        return cells.tidy(values) if pa.types.is_string(values.type) else values

    def _record(self, faults: dict[int, tuple[ColumnReader | None, str]], batch: Batch) -> None:
        if not self._options.quarantine:
            row = min(faults)
            column, reason = faults[row]
            place = self._source.place(self._rows_seen + row)
            may_be_text = column is not None and column.role is Role.FREE
            raise place.bad_row(column.name if column else None, reason).refusal(self._source.name, may_be_text)
        hides = self._options.hides
        shown = [own for own, column in zip(batch.columns, self._columns, strict=True) if not hides(column.name)]
        for row, (column, reason) in faults.items():
            if self._options.hidden:
                # In a row that does not split into its columns, any cell could be a hidden one.
                self._shown[self._rows_seen + row] = row_text(shown, row) if column else ""
            self._faults[self._rows_seen + row] = column.name if column else None, reason

    def _kept(self) -> list[int]:
        """All columns but those with neither a name nor a value."""
        pairs = enumerate(zip(self._source.names, self._columns, strict=True))
        return [index for index, (header, column) in pairs if header or not pa.types.is_null(column.type)]

    def _schema(self) -> pa.Schema:
        return pa.schema([(self._columns[index].name, self._columns[index].type) for index in self._kept()])

    def _check_columns(self) -> None:
        options, names = self._options, [column.name for column in self._columns]
        found = set(map(fold, names))
        for needed in (*options.event_time, *options.required, *options.declared):
            if fold(needed) not in found:
                may_be_blank = not self._source.has_header
                faulty = "file" if may_be_blank else "file's header"
                advice = f"Fix the {faulty}, or the name in the project file."
                if (envelope := self._source.envelope) and options.suits([envelope.names]):
                    advice, may_be_blank = f'The list at "{envelope.path}" was read. {_ONE_RECORD}.', False
                raise MissingColumnError(
                    f'{self._source.name} has no column "{needed}".{suggest(needed, names)} '
                    f"Nothing was published. {advice}",
                    needed,
                    may_be_blank=may_be_blank,
                )

    def _may_be_a_record(self, envelope: Envelope) -> bool:
        """Whether a document has the columns that the project names, or its list was a column of earlier files."""
        options = self._options
        # The list of one day is often sent beside its date, and perhaps its shop.
        is_dated = self._rows_seen and len({column.name for column in self._columns}.intersection(envelope.names)) < 3
        named = (*options.required, *options.declared, *(() if is_dated else options.event_time))
        was_column = any(column.name == envelope.path and column.type == pa.string() for column in options.known)
        is_own = any(column.name == envelope.path for column in self._columns)
        return (was_column and not is_own) or (bool(named) and options.suits([envelope.names]))

    def _doubts(self) -> Iterator[str]:
        if (envelope := self._source.envelope) and self._may_be_a_record(envelope):
            yield (
                f'{self._source.name} was read as the list at "{envelope.path}", though it has the dataset\'s columns '
                f"beside that. {_ONE_RECORD}; if not, read: {{records: {envelope.path}}}."
            )
        known = {column.name: column.type for column in self._options.known}
        for column in self._columns:
            if is_number(column.type) and (currencies := self._conventions.mixed_currencies(column.name)):
                yield (
                    f'{self._source.name}, column "{column.name}": it mixes {" and ".join(currencies)}, and '
                    f"only the amounts were kept. To keep the signs, set columns: {{{column.name}: text}}."
                )
            if column.doubt:
                yield f'{self._source.name}, column "{column.name}": {column.doubt}'
            if column.has_only_marks:
                yield (
                    f'{self._source.name}, column "{column.name}": it holds only marks such as NA or -, so it is text, '
                    "and will be in later files too. If they mean no value, list them in read: {missing: [NA]}."
                )
            was = known.get(column.name, pa.null())
            if column.role is Role.FREE and pa.types.is_string(column.type) and is_number(was):
                yield (
                    f'{self._source.name}, column "{column.name}": it held numbers until now, and holds '
                    f"text here, so it becomes text. To refuse that, set columns: {{{column.name}: integer}}."
                )
            elif column.has_stray_words and not self._options.hides(column.name):
                yield (
                    f'{self._source.name}, column "{column.name}": a few words among its numbers make it text, in '
                    f"which 9 is above 10. Set columns: {{{column.name}: integer}} to refuse them, or text to keep it."
                )


def complaint(column: ColumnReader, value: object, options: TableOptions) -> str:
    return "it is not of this column's type" if options.hides(column.name) else column.complaint(value)


def _renamed(source: Format, rename: Mapping[str, str]) -> list[str]:
    new_names, old_names = {fold(old): new for old, new in rename.items()}, dict[str, str]()
    names = [new_names.get(fold(header), header) for header in source.names]
    for header, name in zip(source.names, names, strict=True):
        if fold(first := old_names.setdefault(fold(name), header)) != fold(header):
            raise DataError(
                f'{source.name} has both "{first}" and "{header}", which rename would both call "{name}". '
                "Nothing was published. To take whichever has a value, use coalesce under derive instead."
            )
    return names


def new_column(name: str, options: TableOptions, conventions: Conventions, *, typed: bool = False) -> ColumnReader:
    key = fold(name)
    declared = next((kind for column, kind in options.declared.items() if fold(column) == key), None)
    position = options.known.get_field_index(name)
    kind = pa.null() if position < 0 else options.known.field(position).type
    kind = kind if pa.types.is_decimal(kind) else stored_type(kind, options.timezone)
    event_time = [fold(column) for column in options.event_time]
    role = Role.FREE
    if key in event_time:
        role = Role.CLOCK if event_time.index(key) else Role.MOMENT
        kind = arrow_type(declared, options.timezone) if declared else kind
        kind = kind if role is Role.MOMENT and is_moment(kind) else pa.null()
    elif declared:
        role, kind = Role.DECLARED, arrow_type(declared, options.timezone)
    elif key in map(fold, options.numeric) and not pa.types.is_string(kind):
        role = Role.NUMBER
    is_key = key in map(fold, (*options.required, *options.identifying))
    return ColumnReader(
        name,
        role,
        kind,
        options.timezone,
        conventions,
        typed,
        not pa.types.is_null(kind),
        is_key=is_key,
        may_be_blank=options.blank_times,
        span=options.span,
    )
