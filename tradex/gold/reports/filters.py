"""A chain of filters over a dataset's chunks. Each hands on a mask of rows, never the rows."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tradex.clock import FIRST_DATETIME, LAST_DATETIME, from_micros
from tradex.columnar import parquet
from tradex.columnar.arrays import Mask, is_true, to_arrow
from tradex.config.definition import Definition
from tradex.expressions.rows import values as row_values
from tradex.expressions.rows.bounds import decide
from tradex.expressions.rows.parser import parse_row
from tradex.gold.fingerprints import filters_fingerprint
from tradex.gold.inputs import Inputs
from tradex.gold.problems import located
from tradex.publish.datasets import Part
from tradex.store.records import fingerprint

# True and False stand for every row and no row.
Passing = Mask | bool
_WHOLE = {b"all": True, b"none": False}
_BITS = b"bits"


def passes(definition: Definition, name: str, table: pa.Table) -> Mask:
    with located(definition, "filters", name):
        return is_true(row_values.mask(parse_row(definition.filters[name]), table, definition.timezone))


class Chain:
    def __init__(self, inputs: Inputs, table: str, names: tuple[str, ...]) -> None:
        self.inputs, self.table, self.names = inputs, table, names
        self.view, self.cutoff = inputs.view(table), inputs.cutoff(table)
        self.parent = Chain(inputs, table, names[:-1]) if names else None

    @cached_property
    def _folder(self) -> str:
        return f"filters/{fingerprint(filters_fingerprint(self.inputs.definition, self.names), self.types_read(()))}/"

    def types_read(self, wanted: Collection[str] | None) -> list[tuple[str, str]]:
        """The types of the wanted columns, or of all, and of the filters'. No others change what a chunk gives."""
        formulas = [parse_row(self.inputs.definition.filters[name]) for name in self.names]
        read = set(self.view.snapshot.event_time).union(wanted or (), *(formula.columns for formula in formulas))
        return [(one.name, str(one.type)) for one in self.view.empty.schema if wanted is None or one.name in read]

    def tag(self, chunk: Part) -> str:
        """Stands for the rows of a chunk that Gold may use."""
        return chunk.hash if chunk.last <= self.cutoff else f"{chunk.hash}-{self.cutoff}"

    def is_kept(self, chunk: Part) -> bool:
        return self.inputs.cache.has(self._folder + chunk.hash)

    def forget(self, chunks: Iterable[Part]) -> None:
        self.inputs.cache.drop(*(self._folder + chunk.hash for chunk in chunks))

    def mask(self, chunk: Part) -> Passing:
        if self.parent is None:
            return True
        cache, key = self.inputs.cache.of_chunks, self._folder + chunk.hash
        if (kept := cache.get(key)) is not None:
            if kept[: len(_BITS)] != _BITS:
                return _WHOLE[bytes(kept)]
            return np.unpackbits(np.frombuffer(kept[len(_BITS) :], np.uint8), count=chunk.rows).view(np.bool_)
        before = self.parent.mask(chunk)
        mask = False if before is False else before & self._own(chunk)
        if np.all(mask) or not np.any(mask):
            mask = bool(np.any(mask))
        cache.put(
            key,
            _BITS + np.packbits(mask).tobytes() if isinstance(mask, np.ndarray) else b"all" if mask else b"none",
        )
        return mask

    def _own(self, chunk: Part) -> Passing:
        definition, name = self.inputs.definition, self.names[-1]
        formula = parse_row(definition.filters[name])
        verdict = decide(formula, self._bounds(chunk, formula.columns), definition.timezone)
        return passes(definition, name, self._read(chunk, formula.columns)) if verdict is None else verdict

    def _bounds(self, chunk: Part, columns: Collection[str]) -> dict[str, tuple[Any, Any]]:
        name, *others = self.view.snapshot.event_time or [""]
        is_event_time = not others and set(columns) == {name} and pa.types.is_timestamp(self.view.empty[name].type)
        if is_event_time and chunk.first >= FIRST_DATETIME and chunk.last <= LAST_DATETIME:
            # The manifest knows these, so a chunk that they decide is not even fetched.
            return {name: (from_micros(chunk.first), from_micros(chunk.last))}
        file = self.view.file(chunk)
        return parquet.bounds(file, columns) if file and not self.view.parts.older_columns(chunk, columns) else {}

    def _columns(self, wanted: Collection[str] | None) -> list[str]:
        names = self.view.empty.column_names
        # A table with no column would forget how many rows it has.
        return (
            [name for name in names if wanted is None or name in wanted]
            or list(self.view.snapshot.event_time[:1])
            or names[:1]
        )

    def _read(self, chunk: Part, wanted: Collection[str] | None) -> pa.Table:
        return self.view.read(chunk, self._columns(wanted))

    def rows(self, chunk: Part, wanted: Collection[str] | None) -> pa.Table:
        """The rows of a chunk that pass, up to the cutoff."""
        mask = self.mask(chunk)
        if mask is False:
            return self.view.empty.select(self._columns(wanted))
        if chunk.last > self.cutoff:
            times = self.view.parts.times_of(self._read(chunk, self.view.snapshot.event_time))
            mask = mask & (times <= self.cutoff)
        table = self._read(chunk, wanted)
        return table if isinstance(mask, bool) else table.filter(to_arrow(mask))

    def passes_later_rows(self) -> bool:
        """Whether any row after the cutoff passes."""
        for chunk in self.view.chunks(first=self.cutoff + 1):
            if isinstance(mask := self.mask(chunk), bool):
                if mask:
                    return True
            elif (self.view.parts.times_of(self._read(chunk, self.view.snapshot.event_time))[mask] > self.cutoff).any():
                return True
        return False

    def no_rows(self) -> pa.Table:
        """Every column and no row, after trying each filter on them."""
        for name in self.names:
            passes(self.inputs.definition, name, self.view.empty)
        return self.view.empty
