"""From Bronze files to staged parts that all have one schema."""

from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from tradex.bronze.copies import copy_path
from tradex.bronze.runs import BronzeFile, BronzeRun
from tradex.columnar.arrays import Mask, is_true, keep
from tradex.columnar.times import split_by_period
from tradex.errors import DataError, MissingColumnError
from tradex.expressions.rows.parser import parse_row
from tradex.expressions.syntax import spell_name
from tradex.parallel import cpu_map, cpu_stream, read_ahead
from tradex.publish.datasets import Part
from tradex.readers.headers import fold
from tradex.readers.ranges import one_mark
from tradex.readers.tables import TableOptions, TableReading
from tradex.readers.values.types import is_moment, is_number
from tradex.sharding import pieces
from tradex.silver import quarantine
from tradex.silver.draft import Draft
from tradex.silver.parts import Parts
from tradex.silver.replay import NeedsReplay, Replay
from tradex.silver.tables.deliveries import Delivery, Staged
from tradex.silver.tables.key_index import KeyIndex
from tradex.silver.tables.log import unmarked
from tradex.silver.tables.parsed import Parsed
from tradex.silver.tables.ranges import stage_in_ranges
from tradex.silver.tables.schemas import conform, unite
from tradex.silver.tables.shaping import Shaped, read_shaped
from tradex.silver.tables.widening import widen_table

T = TypeVar("T")

# A part is also a chunk, so these bound the memory of every later step.
PART_ROWS = 500_000
PART_BYTES = 48 << 20


def _how_to_fill(column: pa.Field) -> str:
    stand_in = "0" if is_number(column.type) else '"1900-01-01"' if is_moment(column.type) else '"none"'
    formula = f"coalesce({spell_name(column.name)}, {stand_in})"
    return f"If it may be blank, give it a value: derive: {{{column.name}: '{formula}'}}."


def partitioned(replay: Replay, files: Parts, table: pa.Table) -> list[tuple[str, pa.Table]]:
    """Each partition's name, and its rows in their order."""
    if replay.dataset.is_lookup:
        return [("", table)] if table.num_rows else []
    return split_by_period(table, files.times_of(table), replay.timezone, replay.dataset.partition_strategy)


class Stager:
    def __init__(self, replay: Replay, draft: Draft, index: KeyIndex) -> None:
        self.replay, self.draft, self.index = replay, draft, index
        self.start_again()
        self.parsed = Parsed(replay, draft, index)

    def start_again(self) -> None:
        self.known = self.draft.schema
        # The ranks of the deliveries that brought a column or a wider type.
        self.widened_by: list[int] = []
        # By column: the delivery whose text ended its being one of numbers.
        self.made_text: dict[str, Delivery] = {}
        self._has_staged = False

    def _take_columns(self, staged: Staged) -> None:
        if (known := unite(self.known, staged.schema)) != self.known:
            for old, new in zip(self.known, known, strict=False):
                if is_number(old.type) and pa.types.is_string(new.type):
                    self.made_text[new.name] = staged.delivery
            self.known = known
            self.widened_by.append(staged.delivery.rank)

    def stage_all(self, deliveries: Sequence[Delivery]) -> list[Staged]:
        staged: list[Staged] = []
        if self.replay.fresh and sum(one.file.fetched.size for one in deliveries) >= pieces.SHARED_FROM_BYTES // 2:
            self.parsed.load()
        for result in cpu_stream(self._stage, deliveries):
            if self._is_premature(result):
                result = self._stage(result.delivery)
            self._take_columns(result)
            staged.append(result)
            self.replay.report(f"read {len(staged):,} of {len(deliveries):,} files")
        # Files read before another widened a column are read again, so that text stays as typed.
        while stale := [place for place, one in enumerate(staged) if one.parts and one.schema != self.known]:
            for place, result in zip(stale, cpu_map(self._stage, [deliveries[p] for p in stale]), strict=True):
                staged[place] = replace(result, warnings=[*dict.fromkeys(staged[place].warnings + result.warnings)])
                self._take_columns(result)
        if self.known != self.draft.schema and not self.replay.from_nothing:
            if self._has_staged:
                raise NeedsReplay
            labels = [one.label for one in deliveries if one.rank in self.widened_by]
            widen_table(self.replay, self.draft, self.known, " or ".join(labels[-3:]))
        self._has_staged = True
        self.draft.set_schema(self.known)
        return staged

    def _is_premature(self, staged: Staged) -> bool:
        """Whether it was read before the files ahead of it, and what they show might have mattered."""
        is_remarkable = staged.warnings or staged.quarantined or staged.fault
        return staged.known != self.known and bool(is_remarkable or unite(self.known, staged.schema) != self.known)

    def read(
        self, file: BronzeFile, options: TableOptions, consume: Callable[[Iterator[pa.Table]], T]
    ) -> tuple[T, Shaped]:
        """Stream a file's rows into `consume`, in the dataset's columns."""
        options = replace(options, guessed_encoding=file.guessed_encoding)
        return read_shaped(self.replay, self.path(file), file, options, consume)

    def path(self, file: BronzeFile) -> Path:
        return copy_path(self.draft.store, file.key, self.draft.folder)

    def options(self, run: BronzeRun, known: pa.Schema) -> TableOptions:
        dataset = self.replay.dataset
        return TableOptions(
            hints=self.replay.hints,
            timezone=self.replay.timezone,
            declared=dataset.columns,
            known=known,
            numeric=frozenset(run.numeric),
            spelt=run.spelt,
            event_time=dataset.event_time,
            required=(*dataset.key, *filter(None, [self._needed_order()])),
            quarantine=self.replay.quarantines(run),
            format=run.format,
        )

    def _needed_order(self) -> str | None:
        """The column of `newest_by`. One that a cursor implies is optional, unless the dataset has a `load`."""
        dataset = self.replay.dataset
        return dataset.ranks_by if dataset.newest_by or dataset.load else None

    def without(self, run: BronzeRun, options: TableOptions, error: MissingColumnError) -> TableOptions | None:
        """The options for a file that lacks a column, if it may."""
        # A column may have been added after this file was loaded, and records leave out blank fields.
        column, may_lack = error.column, error.may_be_blank or run.holds_records or not self.replay.is_fresh(run)
        if not may_lack or column in (*options.required, *options.event_time):
            return None
        return replace(options, declared={name: kind for name, kind in options.declared.items() if name != column})

    def _stage(self, delivery: Delivery) -> Staged:
        known = self.known
        try:
            return (
                self.parsed.take(delivery)
                or stage_in_ranges(delivery, known, self.stage_piece, self.parsed.take)
                or self.stage_piece(delivery, known)
            )
        except DataError as error:
            if known != self.known:
                return self._stage(delivery)
            if not delivery.has_later_copy:
                raise
            try:
                return replace(self.stage_piece(delivery.lenient(), known), fault=error)
            except DataError:
                return Staged(delivery, known, fault=error, known=known)

    def stage_piece(self, delivery: Delivery, start: pa.Schema) -> Staged:
        """Read a delivery, or the range that it names, in a dataset that has the columns of `start`."""
        known = start
        while True:
            staged = Staged(delivery, known, known=start)
            pending: list[pa.Table] = []
            for place, file in enumerate(file for file in delivery.files if not file.is_empty):
                self._read(staged, file, pending)
                if place and staged.schema != known:
                    break
                known = staged.schema
            else:
                self._flush(staged, pending)
                return staged
            known = staged.schema

    def _read(self, staged: Staged, file: BronzeFile, pending: list[pa.Table]) -> None:
        run, known, span = staged.delivery.run, staged.schema, staged.delivery.span
        before = (list(staged.parts), list(staged.quarantined), list(pending))

        def consume(batches: Iterator[pa.Table]) -> None:
            # The reader starts again when a guess proves wrong.
            staged.parts[:], staged.quarantined[:], pending[:] = before
            staged.first_bad, offset = None, 0
            for batch in read_ahead(batches) if file.size > 2 * PART_BYTES and not span else batches:
                self.replay.report(f"reading {file.path}")
                good = self._screen(staged, file, conform(batch, unite(known, batch.schema)), offset, batch)
                offset += batch.num_rows
                if good.num_rows and not staged.first_bad:
                    pending.append(good)
                if sum(map(len, pending)) >= PART_ROWS or sum(t.get_total_buffer_size() for t in pending) >= PART_BYTES:
                    self._flush(staged, pending)

        options = replace(self.options(run, known), span=span)
        try:
            self._note_reading(staged, file, self._read_table(run, file, options, consume))
        except MissingColumnError as error:
            raise MissingColumnError(self.replay.blame(run, file, str(error)), error.column) from None
        except DataError as error:
            raise DataError(self.replay.blame(run, file, str(error))) from None

    def add_removals(self, staged: Staged) -> None:
        """In its turn, have a delivery from before an edit delete the stored rows that it deleted then."""

    def _read_table(
        self, run: BronzeRun, file: BronzeFile, options: TableOptions, consume: Callable[[Iterator[pa.Table]], None]
    ) -> Shaped:
        while True:
            try:
                return self.read(file, options, consume)[1]
            except MissingColumnError as error:
                if (fewer := self.without(run, options, error)) is None or fewer == options:
                    raise
                options = fewer

    def _note_reading(self, staged: Staged, file: BronzeFile, shaped: Shaped) -> None:
        reading = shaped.reading
        if staged.first_bad:
            row, reason = staged.first_bad
            # A database's rows come in no order, and a number would be taken for an id.
            place = "" if self.replay.dataset.effective_source.is_current else f", {reading.locate(row)}"
            raise DataError(f"{file.path}{place}: {reason}")
        staged.schema = unite(staged.schema, reading.schema)
        # A derived column stands if any page had what it needs.
        lacking = {name: lacked for name, lacked in shaped.unfounded.items() if name in staged.unfounded}
        if reading.rows:
            staged.unfounded = lacking if staged.read else dict(shaped.unfounded)
        staged.columns |= set(reading.schema.names)
        staged.has_header |= reading.has_header
        if reading.has_header and reading.rows and not file.deletes:
            staged.headers[file.key] = set(reading.schema.names) - shaped.unfounded.keys()
        staged.read += reading.rows + len(reading.bad)
        staged.description, staged.seams = reading.description, reading.seams
        staged.decimal_mark = one_mark([staged.decimal_mark, reading.decimal_mark])
        staged.warnings += reading.warnings
        staged.doubts += self._numbers_kept_as_text(file, reading)
        if reading.guess.name:
            staged.encodings[file.key] = reading.guess.name
        if reading.bad:
            staged.quarantined.append(quarantine.from_reader(file.path, reading.bad))

    def _numbers_kept_as_text(self, file: BronzeFile, reading: TableReading) -> Iterator[str]:
        """A database states its types, but earlier text still decides that of the dataset's column."""
        dataset = self.replay.dataset
        if not reading.source.stated_types or file.deletes:
            return
        renamed = {fold(old): new for old, new in dataset.rename.items()}
        # A formula may make text of a number on purpose.
        inputs = (column for text in dataset.derive.values() for column in parse_row(text).columns)
        settled = set(map(fold, (*dataset.columns, *dataset.derive, *inputs)))
        texts = {fold(column.name) for column in reading.schema if column.type == pa.string()} - settled
        for written, kind in zip(reading.source.names, reading.source.stated_types, strict=False):
            if is_number(kind) and fold(name := renamed.get(fold(written), written)) in texts:
                declared = f"decimal({kind.scale})" if pa.types.is_decimal(kind) else "float"
                yield (
                    f'{file.path}, column "{name}": it holds numbers here, but has held other values, so it stays '
                    f"text, where 9 is above 10. Set columns: {{{name}: "
                    f"{'integer' if pa.types.is_integer(kind) else declared}}}, or text to keep it so."
                )

    def _screen(self, staged: Staged, file: BronzeFile, table: pa.Table, offset: int, read: pa.Table) -> pa.Table:
        """Take out the rows that have no key or fail a check."""
        bad = np.zeros(table.num_rows, np.bool_)
        for reason, advice, failing in self.faults(staged.delivery.run, table, read.column_names):
            if not failing.any():
                continue
            if self.replay.quarantines(staged.delivery.run):
                staged.quarantined.append(
                    quarantine.from_rows(file.path, reason, keep(unmarked(table), failing & ~bad))
                )
            elif staged.first_bad is None:
                row = int(failing.argmax())
                staged.first_bad = (offset + row, f"{reason} ({quarantine.spell(unmarked(table), row)}). {advice}")
            bad |= failing
        return table.filter(~bad) if bad.any() else table

    def faults(self, run: BronzeRun, table: pa.Table, stated: Collection[str]) -> Iterator[tuple[str, str, Mask]]:
        """Why rows are bad, what to do about it, and which they are. The file has only the `stated` columns."""
        yield from self.blank_keys(table)
        yield from self.blank_order(table)
        # A file that lacks a column is read again once another has brought it.
        yield from self.failed_checks(run, table, table.column_names)

    def blank_keys(self, table: pa.Table) -> Iterator[tuple[str, str, Mask]]:
        for name in self.replay.dataset.key if table.num_rows else ():
            if table[name].null_count:
                advice = f"{quarantine.ADVICE} {_how_to_fill(table.field(name))}"
                yield f'the key column "{name}" is blank', advice, is_true(table[name].is_null())

    def blank_order(self, table: pa.Table) -> Iterator[tuple[str, str, Mask]]:
        if (name := self._needed_order()) in table.column_names and table[name].null_count:
            advice = f"{quarantine.ADVICE} {_how_to_fill(table.field(name))}"
            yield f'the newest_by column "{name}" is blank', advice, is_true(table[name].is_null())

    def failed_checks(
        self, run: BronzeRun, table: pa.Table, columns: Collection[str]
    ) -> Iterator[tuple[str, str, Mask]]:
        replay = self.replay
        # An old row may have been corrected since, so a replay checks the rows that it ends with instead.
        if table.num_rows and (replay.is_fresh(run) or replay.quarantines(run)):
            where = replay.definition.where("datasets", replay.name, "checks")
            checks = [text for text in replay.dataset.rules if parse_row(text).columns <= set(columns)]
            for reason, failing in quarantine.failed_checks(table, checks, replay.timezone, where):
                yield reason, quarantine.ADVICE, failing

    def _flush(self, staged: Staged, pending: list[pa.Table]) -> None:
        if pending:
            table = pa.concat_tables(pending)
            pending.clear()
            self.write(staged, table)

    def write(self, staged: Staged, table: pa.Table) -> None:
        """Add rows to a delivery's parts."""
        for partition, rows in partitioned(self.replay, self.draft, table):
            self.write_part(staged, partition, rows)

    def write_part(self, staged: Staged, partition: str, rows: pa.Table) -> None:
        staged.parts.append(part := self.make_part(staged.delivery, partition, rows))
        self.index.remember(part, rows)

    def make_part(self, delivery: Delivery, partition: str, rows: pa.Table) -> Part:
        return self.draft.write(rows, partition, origins=[(delivery.file.origin, rows.num_rows)], rank=delivery.rank)
