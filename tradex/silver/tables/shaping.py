"""Reading a file in its dataset's shape: with the columns of its folders, and `rename`, `derive` and `drop`."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from tradex.bronze.paths import folder_columns, path_for_rows
from tradex.bronze.runs import BronzeFile
from tradex.columnar.arrays import is_true, keep, no_rows, plain, scalar
from tradex.config.datasets import FILE_COLUMN, Dataset
from tradex.errors import DataError, FormulaError
from tradex.expressions.rows.operands import columns_needed, columns_used_as_dates, columns_used_as_text
from tradex.expressions.rows.parser import parse_row
from tradex.expressions.rows.values import evaluate, mask
from tradex.readers.formats.base import row_text
from tradex.readers.headers import fold
from tradex.readers.problems import BadRow, ReadAgain
from tradex.readers.tables import TableOptions, TableReading, complaint, new_column, read_table, rows_before_removal
from tradex.readers.values import cells
from tradex.readers.values.conventions import Conventions
from tradex.readers.values.types import arrow_type, is_moment, is_number
from tradex.silver.replay import Replay

T = TypeVar("T")


class Shaped(Struct, frozen=True):
    """A file's reading, in the dataset's columns."""

    reading: TableReading
    # Each derived column that stands for nothing, with the column that it needs and the file lacks.
    unfounded: Mapping[str, str] = {}


def read_shaped(
    replay: Replay,
    path: Path,
    file: BronzeFile,
    options: TableOptions,
    consume: Callable[[Iterator[pa.Table]], T],
    spared: Collection[str] = (),
) -> tuple[T, Shaped]:
    """`read_table`, with `options` and the rows in the dataset's columns. The rows still have what is `spared`."""
    dataset = replay.dataset
    folders = folders_of(dataset, file)
    if not (dataset.rename or dataset.derive or dataset.drop or folders):
        result, reading = read_table(path, file.path, options, consume)
        return result, Shaped(reading)
    shaper = _Shaper(replay, file, folders, options, spared)
    result, reading = read_table(path, file.path, shaper.file_options(), lambda rows: consume(shaper.shape_all(rows)))
    return result, shaper.account(reading)


def folders_of(dataset: Dataset, file: BronzeFile) -> dict[str, str]:
    """The columns that a file's folders give it. Only `load` turns them on, as the release had none."""
    if dataset.load is None or not file.signature:
        return {}
    renamed = {fold(old): new for old, new in dataset.rename.items()}
    return {renamed.get(fold(name), name): value for name, value in folder_columns(file.path).items()}


def folder_offer(dataset: Dataset, files: Iterable[BronzeFile], columns: Iterable[str]) -> Iterator[str]:
    """Point out the columns that folders would give, if `load` were set."""
    if dataset.load is None and not dataset.effective_source.mirrors_projection:
        taken = set(map(fold, (*columns, *dataset.drop, *dataset.rename)))
        offered = {name for file in files if file.signature for name in folder_columns(file.path)}
        if names := sorted(name for name in offered if fold(name) not in taken):
            yield f"to take {', '.join(names)} from the names of the folders, set load: append or replace_file"


class _Values(Struct):
    """Stands for the format of values that were never in a file, so that they are typed as cells are."""

    name: str
    own_mark: str | None = None
    delimiter: str | None = None


class _Shaper:
    def __init__(
        self, replay: Replay, file: BronzeFile, folders: dict[str, str], options: TableOptions, spared: Collection[str]
    ) -> None:
        self.replay, self.dataset, self.file, self.spared = replay, replay.dataset, file, spared
        self.formulas = {name: parse_row(text) for name, text in self.dataset.derive.items()}
        self.inputs = sorted({column for formula in self.formulas.values() for column in formula.columns})
        spelt = (*self.formulas, *self.inputs, *self.dataset.drop, *spared, *options.spelt)
        self.options = replace(options, spelt=spelt, hidden=self.dataset.drop)
        spellings = {fold(name): name for name in reversed(self.options.spellings())}
        self.folders = {spellings.get(fold(name), name): value for name, value in folders.items()}
        self.made = {*self.folders, *self.formulas}
        self.conventions = Conventions(_Values(file.path), options.hints)
        numeric = options.numeric.union(*(formula.numeric_columns for formula in self.formulas.values()))
        self.as_input = self._input_options(numeric)
        # The date and the time of day of an event are typed together.
        times = set(options.event_time) if self.made.intersection(options.event_time) else set()
        self.before = {
            name: new_column(name, self.as_input if name in self.formulas else self._kept(numeric), self.conventions)
            for name in (*self.folders, *sorted(times - self.made))
        }
        for name in self.folders:
            # A folder names a group, so 2.10 there is not the 2.1 of another.
            self.before[name].is_key = self.before[name].is_quoted = True
        self.after = {name: new_column(name, options, self.conventions, typed=True) for name in self.formulas}
        self.faults: dict[int, tuple[str, str, str]] = {}
        self.filled: set[str] = set()
        self.overwritten: set[str] = set()
        # Each overwritten column whose own value was lost to a blank in another, with that other.
        self.blanked: dict[str, str] = {}

    def _kept(self, numeric: frozenset[str]) -> TableOptions:
        return replace(self.options, numeric=numeric - self.formulas.keys())

    def _input_options(self, numeric: frozenset[str]) -> TableOptions:
        """The options for values before `derive`. One that it overwrites has not the type of its result."""
        options, roots = self.options, [formula.root for formula in self.formulas.values()]
        types = {name: pa.date32() for root in roots for name in columns_used_as_dates(root)}
        types |= {name: pa.date32() for name in options.event_time[:1] if name in self.formulas}
        for name in self.formulas.keys() & options.declared.keys():
            if is_number(kind := arrow_type(options.declared[name], options.timezone)) or is_moment(kind):
                types[name] = kind
            elif kind == pa.string():
                types.setdefault(name, kind)
        types |= {name: pa.string() for root in roots for name in columns_used_as_text(root)}
        # Text can hold anything, so a value that nobody reads spoils no row.
        unread = {*self.dataset.drop, *self.formulas} - {*self.inputs, *self.spared}
        types |= dict.fromkeys(unread, pa.string())
        types |= {f.name: f.type for f in options.known if f.name not in self.formulas and f.type != pa.null()}
        as_results = self.formulas.keys() - {name for f in self.formulas.values() for name in f.numeric_columns}
        return replace(
            options,
            known=pa.schema(types.items()),
            spelt=(*options.spellings(),),
            declared={name: kind for name, kind in options.declared.items() if name not in self.formulas},
            numeric=numeric - as_results,
            identifying=tuple(self._under_keys()),
            event_time=(),
        )

    def _under_keys(self) -> set[str]:
        """The columns that derived keys come from. A time is left out, as a key takes only its period."""
        found = set(self.options.required)
        for name, formula in reversed(self.formulas.items()):
            if name in found:
                found |= formula.columns.difference(columns_used_as_dates(formula.root))
        return found

    def file_options(self) -> TableOptions:
        """What the file itself must have."""
        options = self.options
        is_timed = not self.made.intersection(options.event_time)
        return replace(
            self.as_input,
            rename=self.dataset.rename,
            declared={name: kind for name, kind in self.as_input.declared.items() if name not in self.made},
            required=tuple(name for name in (*options.required, *options.event_time) if name not in self.made),
            event_time=options.event_time if is_timed else (),
        )

    def shape_all(self, batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
        self.faults, sent, offset = {}, None, 0
        for reader in (*self.before.values(), *self.after.values()):
            reader.last_moments = None
        for batch in batches:
            table = self._shape(batch, offset)
            offset += batch.num_rows
            if sent is not None and table.schema != sent:
                raise ReadAgain
            sent = table.schema
            if table.num_rows and (self.options.quarantine or not self.faults):
                yield table
        self.conventions.settle()

    def _shape(self, batch: pa.Table, offset: int) -> pa.Table:
        rows, columns = batch.num_rows, dict(zip(batch.column_names, batch.columns, strict=True))
        faults: dict[int, tuple[str, str]] = {}
        # What formulas see beside the columns: the path, and blanks for what this file lacks.
        extras = {name: pa.nulls(rows) for name in self.inputs}
        if FILE_COLUMN in extras:
            extras[FILE_COLUMN] = pa.repeat(scalar(path_for_rows(self.dataset, self.file)), rows)
        for name, reader in (*self.before.items(), *self.after.items()):
            if reader is self.after.get(name):
                values = plain(self._evaluate(name, pa.table({"": pa.nulls(rows)} | extras | columns)))
            else:
                values = plain(columns[name]) if name in columns else pa.repeat(scalar(self.folders[name]), rows)
            if rows and pa.types.is_string(values.type):
                values = cells.tidy(values)
            columns[name], bad = reader.read(values)
            if values.null_count < rows:
                self.filled.add(name)
            if bad is not None:
                for row in np.flatnonzero(bad)[: None if self.options.quarantine else 1].tolist():
                    faults.setdefault(row, (name, complaint(reader, values[row].as_py(), self.options)))
        self._note_overwritten(batch, columns)
        table = pa.table({n: c for n, c in columns.items() if not self.options.hides(n) or n in self.spared})
        good, shown = np.ones(rows, np.bool_), self._dropped(table).columns
        for row, fault in faults.items():
            self.faults[offset + row] = (*fault, row_text(shown, row))
            good[row] = False
        return keep(table, good)

    def _note_overwritten(self, batch: pa.Table, columns: dict[str, pa.Array | pa.ChunkedArray]) -> None:
        """Note the columns whose own values `derive` has read and overwritten, in rows that are no deletes."""
        for name, formula in self.formulas.items():
            if name not in batch.column_names or name not in formula.columns or not self.dataset.newest_wins:
                continue
            given = is_true(batch[name].is_valid())
            if given.any() and (text := self.dataset.delete_when) and parse_row(text).columns <= columns.keys():
                given = given & ~is_true(mask(parse_row(text), pa.table(columns), self.options.timezone))
            if given.any():
                self.overwritten.add(name)
            if (lost := given & is_true(columns[name].is_null())).any():
                for other in sorted(formula.columns - {name, FILE_COLUMN}):
                    if other not in columns or (lost & is_true(columns[other].is_null())).any():
                        self.blanked.setdefault(name, other)

    def _evaluate(self, name: str, table: pa.Table) -> pa.Array | pa.ChunkedArray:
        try:
            return evaluate(self.formulas[name], table, self.options.timezone)
        except FormulaError as error:
            where = self.replay.definition.where("datasets", self.replay.name, "derive", name)
            raise FormulaError(f"{where}, for {self.file.path}: {error}") from None

    def _dropped(self, table: pa.Table) -> pa.Table:
        return table.select([name for name in table.column_names if not self.options.hides(name)])

    def account(self, reading: TableReading) -> Shaped:
        """The reader's account of the file, with what shaping has added to it."""
        faults = sorted(self.faults.items())
        places = reading.locate_all([row for row, _ in faults])
        bad = [BadRow(place, *fault) for place, (_, fault) in zip(places, faults, strict=True)]
        if bad and not self.options.quarantine:
            raise bad[0].refusal(self.file.path)
        schema = self._dropped(self._shape(no_rows(reading.schema), 0)).schema
        if not schema.names and reading.rows:
            raise DataError(f"{self.file.path} has no column left after drop. Nothing was published. Keep one.")
        left_out = np.array(sorted(self.faults), np.int64)
        lessons = (replace(lesson, habit=f"derived {lesson.habit}") for lesson in self.conventions.lessons())
        seams = replace(
            reading.seams,
            types=(*reading.seams.types, *(str(reader.type) for reader in self.before.values())),
            lessons=(*reading.seams.lessons, *lessons),
            has_bad_rows=bool(reading.bad or bad),
        )
        own = np.array(rows_before_removal(left_out.tolist(), reading.left_out), np.int64)
        shaped = replace(
            reading,
            schema=schema,
            seams=seams,
            left_out=np.union1d(reading.left_out, own),
            faulty=np.union1d(reading.faulty, own),
            rows=reading.rows - len(bad),
            bad=[*reading.bad, *bad],
            warnings=[*reading.warnings, *self._misspelt_drops(reading.schema.names), *self._doubts()],
            locate_all=lambda rows: reading.locate_all(rows_before_removal(rows, left_out)),
        )
        return Shaped(shaped, self._unfounded(reading.schema.names, reading.has_header and reading.rows > 0))

    def _doubts(self) -> Iterator[str]:
        for name, reader in (*self.before.items(), *self.after.items()):
            if reader.doubt:
                yield f'{self.file.path}, column "{name}": {reader.doubt}'
        for name, other in self.blanked.items() if self.dataset.revisions == "latest" else ():
            yield (
                f'{self.file.path} has rows with "{name}" and no "{other}", so derive makes "{name}" blank there, '
                "and a stored row keeps its old value. Send both, or give a default with coalesce."
            )

    def _unfounded(self, own: Collection[str], has_header: bool) -> dict[str, str]:
        # A default for a column that an update leaves out must not take the place of the stored value.
        keeps, key = has_header and self.dataset.load == "upsert", set(self.dataset.key)
        present, found = {*own, *self.folders, FILE_COLUMN}, dict[str, str]()
        for name, formula in self.formulas.items():
            is_default = keeps and name not in key and present.isdisjoint(formula.columns - key)
            # An update that has the column itself clears it by a blank, even if no other row has a value.
            is_own = keeps and name in formula.columns.intersection(own)
            is_stated = name in self.filled or (is_own and all(map(self.options.hides, formula.columns - present)))
            needed = columns_needed(formula.root) if is_stated and not is_default else formula.columns
            if is_own and name in self.filled and not any(map(self.options.hides, needed - present)):
                # It gave values without them, and the load refuses those that a stored input would have changed.
                needed = set()
            if absent := sorted(needed - present):
                found[name] = found.get(absent[0], absent[0])
                if keeps:
                    self._refuse_half(name, formula.columns.intersection(own), columns_needed(formula.root) - present)
                present.discard(name)
            else:
                present.add(name)
        return {name: lacked for name, lacked in found.items() if not self.options.hides(name)}

    def _refuse_half(self, name: str, given: Iterable[str], lacked: Collection[str]) -> None:
        """A dropped or overwritten column is not stored, so nothing would show later that an update has changed it."""
        unstored = ({name} & self.overwritten) - set(self.dataset.key)
        if lacked and (lost := min((one for one in given if self.options.hides(one) or one in unstored), default=None)):
            raise DataError(
                f'{self.file.path} has "{lost}" and not "{min(lacked)}", so an update would leave "{name}", '
                "which is derived from both, as it was. Nothing was published. Send both, or neither."
            )

    def _misspelt_drops(self, own: Collection[str]) -> Iterator[str]:
        from difflib import get_close_matches

        kept = [name for name in own if not self.options.hides(name)]
        for name in self.dataset.drop:
            if name not in own and name not in self.made and (near := get_close_matches(name, kept, 1, 0.75)):
                yield f'{self.file.path} has no column "{name}" to drop, and its "{near[0]}" is stored.'
