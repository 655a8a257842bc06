"""Staging the rows of a change feed, which may delete a key, repeat one, or say nothing of some columns."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from tradex.bronze.runs import BronzeFile, BronzeRun
from tradex.columnar.arrays import Mask, is_true, keep, run_starts, scalar, to_arrow
from tradex.columnar.hashing import among, hash_rows
from tradex.columnar.times import integers
from tradex.config.datasets import Dataset
from tradex.errors import DataError, FormulaError, MissingColumnError, suggest
from tradex.expressions.rows.parser import parse_row
from tradex.expressions.rows.values import mask
from tradex.publish.datasets import LogEntry, Role
from tradex.readers.tables import TableOptions, read_table, read_whole_table
from tradex.silver import quarantine
from tradex.silver.replay import NeedsReplay
from tradex.silver.tables import log
from tradex.silver.tables.deliveries import Delivery, Staged
from tradex.silver.tables.difference import hashes_of
from tradex.silver.tables.log import DELETE, GONE, LACKS, LINE, REMOVAL, STATE
from tradex.silver.tables.schemas import conform
from tradex.silver.tables.shaping import Shaped, read_shaped
from tradex.silver.tables.staging import Stager
from tradex.sources.fetches import key_renames

T = TypeVar("T")
_PARTS_PER_RANGE = 1 << 17


def warn_if_misspelt(dataset: Dataset, names: Sequence[str], staged: Sequence[Staged]) -> None:
    """Records leave out a field that is blank, so only a header can show that `delete_when` is misspelt."""
    if dataset.delete_when and staged and staged[-1].has_header:
        for name in sorted(parse_row(dataset.delete_when).columns.difference(names, dataset.drop)):
            problem = f'delete_when reads "{name}", which no file has had, so nothing is deleted.'
            staged[-1].warnings.append(problem + suggest(name, names))


class ChangeStager(Stager):
    """Its batches carry the mark GONE. A part whose rows cannot be shown as they are has marks, and the role log."""

    def options(self, run: BronzeRun, known: pa.Schema) -> TableOptions:
        options = super().options(run, known)
        return replace(options, spelt=(*options.spelt, *self._read_by_formula()), blank_times=True)

    def _read_by_formula(self) -> list[str]:
        formula = self.replay.dataset.delete_when
        return sorted(parse_row(formula).columns) if formula else []

    def without(self, run: BronzeRun, options: TableOptions, error: MissingColumnError) -> TableOptions | None:
        if (column := error.column) in options.required:
            return None
        declared = {name: kind for name, kind in options.declared.items() if name != column}
        return replace(
            options, declared=declared, event_time=() if column in options.event_time else options.event_time
        )

    def stage_piece(self, delivery: Delivery, start: pa.Schema) -> Staged:
        """Pages whose headers differ are read again, so that each row is marked with what its own page lacks."""
        staged = super().stage_piece(delivery, start)
        if self.replay.dataset.load != "upsert" or all(own == staged.stated for own in staged.headers.values()):
            return staged
        again, pending = Staged(delivery, staged.schema), list[pa.Table]()
        for file in (file for file in delivery.files if not file.is_empty):
            own = staged.headers.get(file.key, staged.stated)
            again.lacks = [name for name in staged.schema.names if name not in own]
            self._read(again, file, pending)
        self._flush(again, pending)
        return replace(staged, parts=again.parts)

    def _screen(self, staged: Staged, file: BronzeFile, table: pa.Table, offset: int, read: pa.Table) -> pa.Table:
        good = super()._screen(staged, file, table, offset, read)
        if staged.lacks is None:
            return good
        return good.append_column(LACKS, pa.repeat(scalar(json.dumps(staged.lacks)), good.num_rows))

    def _read(self, staged: Staged, file: BronzeFile, pending: list[pa.Table]) -> None:
        run = staged.delivery.run
        is_past = file.deletes and not self.replay.is_fresh(run)
        if is_past and set(self._deleted(run, file).column_names) != set(self.replay.dataset.key):
            staged.rekeyed.append(file)
        else:
            super()._read(staged, file, pending)

    def _deleted(self, run: BronzeRun, file: BronzeFile) -> pa.Table:
        options, renames = self.options(run, self.known), key_renames(self.replay.dataset)
        options = replace(options, required=(), declared={}, event_time=(), spelt=(), rename=renames)
        return read_whole_table(self.path(file), file.path, options)[0]

    def add_removals(self, staged: Staged) -> None:
        dataset, first = self.replay.dataset, len(staged.parts)
        # A bad row may be that of any key.
        is_whole = staged.delivery.run.run_id in self._taken_over and not staged.quarantined
        if not (dataset.key and (staged.rekeyed or is_whole)):
            return
        if self.replay.only is not None:
            raise NeedsReplay
        stated = np.sort(hashes_of(self.draft, staged.parts, dataset.key))
        stored = (self.draft.read(part, dataset.key) for part in self.draft.between())
        for keys in stored if is_whole else self._rekeyed(staged):
            if lacked := keep(keys, ~among(hash_rows(keys, dataset.key), stated)):
                gone = to_arrow(np.full(lacked.num_rows, REMOVAL))
                self.write(staged, conform(lacked, self.draft.schema).append_column(GONE, gone))
        self.index.extend([part for part in staged.parts[first:] if self.index.remembered(part) is not None])

    @cached_property
    def _taken_over(self) -> set[str]:
        """The runs of whole answers that a cursor or another source went on from.

        An upsert of the same answers may be meant to bring their rows back.
        """
        source = self.replay.dataset.effective_source
        found, has_cursor, system = set[str](), source.has_cursor, source.system
        for run in reversed(self.replay.runs) if self.replay.dataset.load == "upsert" else ():
            if run.is_whole_table:
                if has_cursor or system != run.source_system:
                    found.add(run.run_id)
            elif run.files or run.cursor_end:
                has_cursor, system = run.cursor_type != "none", run.source_system
        return found

    def _rekeyed(self, staged: Staged) -> Iterator[pa.Table]:
        """Today's keys of the stored rows that a delivery deletes by an earlier key."""
        draft, key = self.draft, self.replay.dataset.key
        for file in staged.rekeyed:
            deleted = self._deleted(staged.delivery.run, file)
            names = [name for name in deleted.column_names if name in draft.schema.names]
            if names != deleted.column_names and not set(key) <= set(names):
                raise DataError(
                    f"check_deletes found deleted rows by {', '.join(deleted.column_names)}, which {self.replay.name} "
                    "no longer has. Nothing was published. Keep those columns, or give the dataset another name."
                )
            wanted = np.sort(hash_rows(deleted, names))
            for part in draft.between():
                if (rows := among(hash_rows(draft.read(part, names), names), wanted)).any():
                    yield keep(draft.read(part, key), rows)

    def read(
        self, file: BronzeFile, options: TableOptions, consume: Callable[[Iterator[pa.Table]], T]
    ) -> tuple[T, Shaped]:
        stated: set[str] = set()

        def marked(batch: pa.Table) -> pa.Table:
            stated.update(batch.column_names)
            gone = np.full(batch.num_rows, REMOVAL) if file.deletes else self._deletes(file, batch) * DELETE
            kept = batch.select([name for name in batch.column_names if not options.hides(name)])
            return kept.append_column(GONE, to_arrow(gone))

        options = replace(
            options, hidden=self.replay.dataset.drop, can_spare=partial(self._can_spare, file, options.required)
        )
        path, spared = self.path(file), self._read_by_formula()
        if file.deletes:
            dataset = self.replay.dataset
            options = replace(options, required=dataset.key, rename=key_renames(dataset), declared={}, event_time=())
            result, reading = read_table(path, file.path, options, lambda batches: consume(map(marked, batches)))
            return result, Shaped(reading)
        result, shaped = read_shaped(self.replay, path, file, options, lambda rows: consume(map(marked, rows)), spared)
        # An update may leave the column out, so it takes a new one beside that to suggest a renaming.
        lacked = [name for name in spared if name not in stated]
        new = sorted(stated.difference(options.known.names, spared)) if options.known.names else []
        if lacked and new and shaped.reading.has_header:
            shaped.reading.warnings.append(
                f'{file.path} lacks "{lacked[0]}", which delete_when reads. '
                f'If it is "{new[0]}" there, set rename: {{{new[0]}: {lacked[0]}}}.'
            )
        return result, shaped

    def _can_spare(self, file: BronzeFile, required: Collection[str], batch: pa.Table, column: str) -> Mask:
        """A delete needs only its key and its order. What `derive` makes of the cells is not known yet."""
        dataset, read = self.replay.dataset, set(self._read_by_formula())
        needed = {*required, *read}
        is_known = needed.isdisjoint(dataset.derive) and read <= set(batch.column_names)
        if dataset.load == "upsert" and is_known and column not in needed:
            return self._deletes(file, batch)
        return np.zeros(batch.num_rows, np.bool_)

    def _deletes(self, file: BronzeFile, batch: pa.Table) -> Mask:
        replay, formula = self.replay, self.replay.dataset.delete_when
        if formula is None:
            return np.zeros(batch.num_rows, np.bool_)
        lacked = [name for name in self._read_by_formula() if name not in batch.column_names]
        # Or `deleted_at is null` would delete the rows of a file that says nothing of that column.
        if lacked and len(lacked) == len(self._read_by_formula()):
            return np.zeros(batch.num_rows, np.bool_)
        for name in lacked:
            batch = batch.append_column(name, pa.nulls(batch.num_rows))
        try:
            return is_true(mask(parse_row(formula), batch, replay.timezone))
        except FormulaError as error:
            where = replay.definition.where("datasets", replay.name, "delete_when")
            raise FormulaError(f"{where}, for {file.path}: {error}") from None

    def faults(self, run: BronzeRun, table: pa.Table, stated: Collection[str]) -> Iterator[tuple[str, str, Mask]]:
        gone = integers(table[GONE])
        for reason, advice, failing in self.blank_keys(table):
            yield reason, advice, failing
        for reason, advice, failing in self.blank_order(table):
            yield reason, advice, failing & (gone != REMOVAL)
        for name in filter(stated.__contains__, self.replay.dataset.event_time):
            reason = f'the column "{name}" is blank, and each row that is no delete needs its event_time'
            yield reason, quarantine.ADVICE, is_true(table[name].is_null()) & (gone == STATE)
        for reason, advice, failing in self.failed_checks(run, table, stated):
            yield reason, advice, failing & (gone == STATE)

    def write(self, staged: Staged, table: pa.Table) -> None:
        first, event_time, gone = len(staged.parts), self.replay.dataset.event_time, integers(table[GONE])
        place = staged.delivery.range_number * _PARTS_PER_RANGE + first
        entry = LogEntry(since=0, line=place << 32, gone=int(gone.min()))
        has_columns = set(event_time) <= set(table.column_names)
        timed = log.has_time(table, event_time) if has_columns else np.zeros(table.num_rows, np.bool_)
        role: Role = "rows"
        is_unmarked = staged.lacks is None and not gone.any()
        if timed.all() and is_unmarked and run_starts(np.sort(self.index.hashes(table))).all():
            table = log.unmarked(table)
        else:
            table, role = table.append_column(LINE, to_arrow(entry.line + np.arange(table.num_rows))), "log"
        if timed.any():
            super().write(staged, keep(table, timed))
        if not timed.all():
            self.write_part(staged, "", keep(table, ~timed))
        staged.parts[first:] = [part.replace(entry=entry, role=role) for part in staged.parts[first:]]
