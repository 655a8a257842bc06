"""An aggregator: one partial result for each chunk, merged onto a kept total."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain

import pyarrow as pa
from msgspec import Struct

from tradex.columnar import grouping
from tradex.columnar.arrays import keep
from tradex.columnar.states import integers, negated, rows_like
from tradex.errors import StoreError, TransientError
from tradex.expressions.rows.parser import parse_measure, parse_row
from tradex.expressions.rows.values import evaluate
from tradex.gold.fingerprints import aggregator_fingerprint
from tradex.gold.inputs import Inputs
from tradex.gold.problems import located
from tradex.gold.reports.filters import Chain
from tradex.gold.reports.joins import join_all, with_join_columns
from tradex.parallel import cpu_stream
from tradex.publish.datasets import Part, Partition
from tradex.silver.parts import parts_of
from tradex.store.records import Manifest, fingerprint

# The total is written again only when this much lies on top of it.
_FOLD_CHUNKS = 16
_FOLD_ROWS = 500_000
# A measure that no report sees. It tells when a group has lost its last row.
_ROWS = "tradex:rows"


class Total(Manifest, frozen=True, kw_only=True):
    """The merged partials of every chunk of these partitions that ends by the cutoff."""

    partitions: tuple[Partition, ...]
    cutoff: int
    pieces: tuple[str, ...]
    # The same with one row for each group, which takes pieces of its own only for a count_distinct.
    counted: tuple[str, ...]
    groups: int


class Changes(Struct, frozen=True):
    """The chunks that a total lacks, and those that it has and the dataset has no more."""

    added: list[Part]
    gone: Sequence[Part] = ()

    def __bool__(self) -> bool:
        return bool(self.added or self.gone)

    @property
    def rows(self) -> int:
        return sum(chunk.rows for chunk in (*self.added, *self.gone))


class Aggregation:
    def __init__(self, inputs: Inputs, name: str) -> None:
        self.inputs, self.name, self.cache = inputs, name, inputs.cache
        self.spec = spec = inputs.definition.aggregators[name]
        self.chain = Chain(inputs, spec.source, spec.filters)
        self.keys = {column: parse_row(text) for column, text in spec.by.items()}
        self.measures = {column: parse_measure(text) for column, text in spec.measures.items()}
        functions = tuple((column, measure.function) for column, measure in self.measures.items())
        # Counts and sums are exact, so a chunk can be taken out of their total again.
        self._can_subtract = all(function in ("count", "sum", "mean") for _, function in functions)
        counts_rows = [place for place, measure in enumerate(self.measures.values()) if measure.argument is None]
        if self._can_subtract and not counts_rows:
            functions, counts_rows = (*functions, (_ROWS, "count")), [len(functions)]
        self._row_count = f"count:{counts_rows[0]}:values" if self._can_subtract and self.keys else None
        self.grouping = grouping.Grouping(tuple(self.keys), functions)
        self.used = [column for formula in self.keys.values() for column in formula.columns]
        self.used += [column for measure in self.measures.values() for column in measure.columns]
        self.columns = with_join_columns(spec.join, self.used)
        self._caught_up: tuple[Total | None, Changes] | None = None

    @cached_property
    def identity(self) -> str:
        """Stands for all that decides a chunk's partial result, but the chunk."""
        snapshot = self.chain.view.snapshot
        lookups = [self.inputs.view(name).snapshot.digest for name in self.spec.join]
        spec = aggregator_fingerprint(self.inputs.definition, self.name)
        return fingerprint(spec, lookups, self.chain.types_read(self.columns), snapshot.event_time)

    @property
    def _folder(self) -> str:
        return f"aggregators/{self.identity}/"

    def _state_of(self, table: pa.Table, wanted: set[str] | None) -> pa.Table:
        definition, path = self.inputs.definition, ("aggregators", self.name)
        table = join_all(self.inputs, table, self.spec.join, wanted, *path)
        keys, arguments = {}, {}
        for column, formula in self.keys.items():
            with located(definition, *path, "by", column):
                keys[column] = evaluate(formula, table, definition.timezone)
        for column, measure in self.measures.items():
            with located(definition, *path, "measures", column):
                arguments[column] = measure.argument and evaluate(measure.argument, table, definition.timezone)
        with located(definition, *path, "measures"):
            return grouping.partial(self.grouping, table.num_rows, keys, arguments)

    @cached_property
    def _empty_state(self) -> pa.Table:
        return self._state_of(self.chain.no_rows(), None)

    def no_rows(self) -> pa.Table:
        return next(self._finish(grouping.counted([self._empty_state]))).slice(0, 0)

    def is_kept(self, chunk: Part) -> bool:
        return self.cache.has(self._folder + self.chain.tag(chunk))

    def forget(self, chunks: Iterable[Part]) -> None:
        self.cache.drop(*(self._folder + self.chain.tag(chunk) for chunk in chunks))

    def partial(self, chunk: Part) -> pa.Table:
        key = self._folder + self.chain.tag(chunk)
        if (state := self.cache.of_chunks.get_table(key)) is None:
            state = self._state_of(self.chain.rows(chunk, self.columns), self.columns)
            self.cache.put_table(key, state)
        return state

    def outstanding(self) -> tuple[Total | None, Changes]:
        """The kept total, if it can be brought up to date, and what that takes."""
        total = self._kept_total()
        changes = self._beyond(total) if total else None
        if total and changes is not None and all(map(self.cache.has, {*total.pieces, *total.counted})):
            return total, changes
        return None, Changes(self.chain.view.chunks(last=self.chain.cutoff))

    def _kept_total(self) -> Total | None:
        kept = self.cache.get(self._folder + "total")
        try:
            return None if kept is None else Total.from_bytes(bytes(kept), "total")
        except StoreError:
            return None  # Another release wrote it, and a cache needs no migration.

    def _beyond(self, total: Total) -> Changes | None:
        parts, cutoff = self.chain.view.parts, self.chain.cutoff
        before = {partition.name: partition for partition in total.partitions if partition.rows}
        if cutoff < total.cutoff:
            return None
        added, gone = [], list[Part]()
        for name in sorted({*parts.partitions, *before}):
            old, new = before.get(name), parts.partitions.get(name)
            if old and new and old.digest == new.digest and old.last <= total.cutoff:
                continue
            try:
                listed = parts_of(parts.store, old) if old else ()
            except StoreError:
                return None
            counted: dict[str, list[Part]] = defaultdict(list)
            for part in listed:
                counted[part.hash] += [part] if part.role == "rows" and part.last <= total.cutoff else []
            for part in parts.of(name):
                if part.role == "rows" and part.first <= cutoff:
                    if counted[part.hash]:
                        counted[part.hash].pop()
                    else:
                        added.append(part)
            gone += chain.from_iterable(counted.values())
        # The file of a chunk that has gone may have been deleted, so only its kept result will do.
        is_little = sum(part.rows for part in gone) * 2 <= sum(partition.rows for partition in before.values())
        if gone and not (self._can_subtract and is_little and all(map(self.is_kept, gone))):
            return None
        return Changes(added, gone)

    def catch_up(self) -> tuple[Total | None, Changes]:
        """Keep a new total if one is due, and give what is `outstanding` then."""
        if self._caught_up is None:
            self._caught_up = self._fold()
        return self._caught_up

    def _fold(self) -> tuple[Total | None, Changes]:
        total, changes = self.outstanding()
        whole = Changes([chunk for chunk in changes.added if chunk.last <= self.chain.cutoff], changes.gone)
        is_large = len(whole.added) + len(whole.gone) > _FOLD_CHUNKS or whole.rows > _FOLD_ROWS
        if not self.cache.writes or (total and not is_large):
            return total, changes
        kept = self._keep(map(self._with_rows, self._merge(self._read(total.pieces if total else ()), whole)))
        return kept, Changes([chunk for chunk in changes.added if chunk.last > self.chain.cutoff])

    def tables(self) -> Iterator[pa.Table]:
        """The groups in ascending order, in pieces."""
        total, changes = self.catch_up()
        if total is None:
            yield from self._finish(grouping.counted(self._merge((), changes)))
        elif changes:
            merged = self._sum(chain(self._read(total.counted), self._changes(total, changes)))
            yield from self._finish(map(self._with_rows, merged))
        else:
            yield from self.of(total)

    def of(self, total: Total) -> Iterator[pa.Table]:
        """The groups as a total has them."""
        return self._finish(self._read(total.counted))

    def touched(self, total: Total, changes: Changes) -> tuple[pa.Table, pa.Table]:
        """Only the groups that these chunks change in a total: all of them, and those that still have rows."""
        changed = list(self._sum(self._changes(total, changes)))
        earlier = [rows_like(piece, wanted) for piece in self._read(total.counted) for wanted in changed]
        merged = list(self._sum([*earlier, *changed]))
        groups = pa.concat_tables(self._finish(merged))
        return groups, pa.concat_tables(self._finish(map(self._with_rows, merged))) if changes.gone else groups

    def _changes(self, total: Total, changes: Changes) -> list[pa.Table]:
        return grouping.counted_beyond(list(self._merge((), changes)), self._read(total.pieces))

    def _sum(self, counted: Iterable[pa.Table]) -> Iterator[pa.Table]:
        return grouping.merge(self.grouping, chain(grouping.counted([self._empty_state]), counted))

    def _with_rows(self, state: pa.Table) -> pa.Table:
        """Without the groups whose every row was taken out."""
        if self._row_count is None or (counts := integers(state, self._row_count)).all():
            return state
        return keep(state, counts != 0)

    def _finish(self, states: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for piece in chain.from_iterable(map(grouping.slices, states)):
            table = grouping.finish(self.grouping, piece)
            yield table.drop_columns(_ROWS) if _ROWS in table.column_names else table

    def _merge(self, states: Iterable[pa.Table], changes: Changes) -> Iterator[pa.Table]:
        added, gone = cpu_stream(self.partial, changes.added), map(negated, map(self.partial, changes.gone))
        return grouping.merge(self.grouping, chain([self._empty_state], states, added, gone))

    def _keep(self, states: Iterable[pa.Table]) -> Total:
        pieces = counted = self._write(states)
        if self.grouping.keeps_values:
            counted = self._write(self._sum(grouping.counted(self._read(pieces))))
        total = Total(
            partitions=self.chain.view.snapshot.partitions,
            cutoff=self.chain.cutoff,
            pieces=tuple(pieces),
            counted=tuple(counted),
            groups=sum(counted.values()),
        )
        self.cache.put(self._folder + "total", total.to_bytes())
        return total

    def _write(self, states: Iterable[pa.Table]) -> dict[str, int]:
        """The key of each piece, and its rows."""
        return {self.cache.put_piece(f"{self._folder}total-", state): len(state) for state in states}

    def _read(self, pieces: Iterable[str]) -> Iterator[pa.Table]:
        for key in pieces:
            if (state := self.cache.get_piece(key)) is None:
                self.cache.drop(self._folder + "total")
                raise TransientError(f"The kept total of {self.name} was removed while it was read.")
            yield state
