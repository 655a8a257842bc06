"""The data that a computation reads: pinned versions, or what was known at some time."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from tradex.clock import EARLIEST, LATEST
from tradex.columnar import parquet
from tradex.columnar.times import integers
from tradex.config.definition import Definition
from tradex.expressions.metrics.values import Series
from tradex.gold.cache import Cache
from tradex.parallel import cpu_map
from tradex.publish.results import Pin, Result, Task
from tradex.silver.series import observations
from tradex.silver.series.observations import CODE, TIME, VALUE
from tradex.silver.views import View
from tradex.store.base import Store

# Series as a formula spells it -> (input, code).
Providers = Mapping[str, tuple[str, str]]


class Computed(ABC):
    """A report's or a metric's rows."""

    schema: pa.Schema
    cutoff: int | None

    @abstractmethod
    def tables(self) -> Iterator[pa.Table]:
        """As `show` gives them, a piece at a time."""

    @abstractmethod
    def series(self) -> pa.Table:
        """In the stored columns, sorted by series and time."""


class StoredResult(Computed):
    def __init__(self, store: Store, result: Result, cutoff: int | None) -> None:
        self.store, self.result, self.cutoff = store, result, cutoff
        self.schema = parquet.schema_from_text(result.arrow_schema)

    def tables(self) -> Iterator[pa.Table]:
        if self.result.kind == "metric":
            return iter([observations.as_shown(self.series())])
        return chain.from_iterable(parquet.read_groups(self.store.path(key)) for key in self.result.outputs.files)

    def series(self) -> pa.Table:
        file = self.result.series_file or self.result.files[0]
        return parquet.read(self.store.path(file.key or ""), coded=[CODE])


class FreshResult(Computed):
    """Computed for one reader, and stored nowhere."""

    def __init__(self, table: pa.Table, observed: pa.Table | None, cutoff: int | None) -> None:
        self.table, self.observed, self.cutoff, self.schema = table, observed, cutoff, table.schema

    def tables(self) -> Iterator[pa.Table]:
        return iter([self.table])

    def series(self) -> pa.Table:
        return self.observed


class Inputs:
    """The open inputs of a computation, by name, with the cache that it may use."""

    def __init__(self, definition: Definition, cache: Cache, sources: dict[str, View | Computed]) -> None:
        self.definition, self.cache, self.sources = definition, cache, sources
        self._lookups: dict[tuple[str, ...], pa.Table] = {}

    @classmethod
    def pinned(cls, store: Store, definition: Definition, pins: Iterable[Pin], cache: Cache) -> "Inputs":
        def opened(pin: Pin) -> View | Computed:
            if pin.kind == "dataset":
                return View.of(store, pin.manifest, pin.watermark)
            return StoredResult(store, Result.load(store, pin.manifest), pin.watermark)

        return cls(definition, cache, {name: opened(pin) for name, pin in {p.name: p for p in pins}.items()})

    @classmethod
    def of_task(cls, store: Store, definition: Definition, task: Task) -> "Inputs":
        """A run's pinned inputs. A backfill reads nothing from the cache."""
        return cls.pinned(store, definition, task.inputs, Cache(store, reads=not task.redo))

    def view(self, name: str) -> View:
        source = self.sources[name]
        assert isinstance(source, View)
        return source

    def watermark(self, name: str) -> int | None:
        source = self.sources[name]
        return source.watermark if isinstance(source, View) else source.cutoff

    def lowest_watermark(self, names: Iterable[str]) -> int | None:
        return min((mark for name in names if (mark := self.watermark(name)) is not None), default=None)

    def cutoff(self, name: str) -> int:
        """The last time of a dataset that Gold may use."""
        view = self.view(name)
        if not view.snapshot.event_time:
            return LATEST
        return EARLIEST if view.watermark is None else view.watermark

    def lookup(self, name: str, columns: Sequence[str]) -> pa.Table:
        if (name, *columns) not in self._lookups:
            view = self.view(name)
            pieces = cpu_map(lambda chunk: view.read(chunk, columns), view.chunks())
            self._lookups[name, *columns] = pa.concat_tables([view.empty.select(columns), *pieces])
        return self._lookups[name, *columns]

    def series(self, name: str, codes: Collection[str]) -> dict[str, Series]:
        """A series that the input does not have comes back empty."""
        source, watermark = self.sources[name], self.watermark(name)
        table = source.series(codes) if isinstance(source, View) else source.series()
        found = dict.fromkeys(codes, Series(np.empty(0, np.int64), np.empty(0), watermark))
        # A dataset has no watermark while all its rows are in the future.
        if not table.num_rows or (watermark is None and isinstance(source, View)):
            return found
        ranks, present = observations.code_ranks(table)
        times, values = integers(table[TIME]), observations.floats(table[VALUE])
        edges = ranks.searchsorted(np.arange(len(present) + 1))
        for code, start, end in zip(present, edges, edges[1:], strict=False):
            if code in codes:
                found[code] = Series(times[start:end], values[start:end], watermark)
        return found
