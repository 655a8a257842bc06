"""What a query gives for each slice of its inputs: computed a few to a session, and kept in the cache."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path

import duckdb
import msgspec
import pyarrow as pa

from tradex.clock import EARLIEST, HOUR, LATEST
from tradex.columnar import parquet
from tradex.columnar.times import event_times
from tradex.errors import DataError
from tradex.gold.cuts import Cut
from tradex.gold.inputs import Computed, Inputs, StoredResult
from tradex.gold.rows import Destination
from tradex.gold.sql import engine
from tradex.gold.sql.columns import read_by
from tradex.gold.sql.merging import PARTS, part_columns
from tradex.gold.sql.recipes import Recipe
from tradex.gold.sql.slices import Slice
from tradex.gold.sql.tables import Subset, schema_of, table_files
from tradex.parallel import cpu_map, io_map
from tradex.publish.results import OutputFile
from tradex.silver.views import View
from tradex.store.records import fingerprint

# Starting a session and a step costs tens of milliseconds, so small slices travel together.
_BATCH_ROWS = 2_000_000
_BATCH_SLICES = 50


def batches(slices: Sequence[Slice]) -> list[list[Slice]]:
    found: list[list[Slice]] = []
    for piece in slices:
        if not found or len(found[-1]) >= _BATCH_SLICES or sum(other.rows for other in found[-1]) >= _BATCH_ROWS:
            found.append([])
        found[-1].append(piece)
    return found


class Pieces:
    """Each piece is an `OutputFile`, whose key is None if it has no rows. `definition` is the report's fingerprint."""

    def __init__(
        self, inputs: Inputs, cuts: Mapping[str, Cut], query: engine.Query, recipe: Recipe, definition: str
    ) -> None:
        self.inputs, self.cuts, self.query, self.recipe, self.definition = inputs, cuts, query, recipe, definition
        self.cache, self.timezone = inputs.cache.of_chunks, inputs.definition.timezone

    @cached_property
    def identity(self) -> str:
        """Stands for all that decides a piece, but the rows of its slice."""
        recipe, sources = self.recipe, self.inputs.sources
        events = [
            (name, parquet.schema_to_text(read_by(recipe.part, schema_of(sources[name]))), _clock(sources[name]))
            for name in sorted(recipe.events)
        ]
        lookups = [(name, _digest(sources[name]), repr(self.cuts.get(name))) for name in sorted(recipe.lookups)]
        how = (recipe.kind, recipe.part, recipe.merge, repr(recipe.reach), recipe.time_columns)
        return fingerprint(self.definition, self.timezone, how, events, lookups)

    def source(self, piece: Slice) -> str:
        return fingerprint(self.identity, piece.tag)

    def _key(self, piece: Slice) -> str:
        return f"sql/{self.identity}/{piece.tag}"

    def is_kept(self, piece: Slice) -> bool:
        return self.cache.has(self._key(piece))

    def forget(self, slices: Sequence[Slice]) -> None:
        self.cache.drop(*map(self._key, slices))

    def visit(self, piece: Slice) -> None:
        if (file := self._entry(piece)) and file.key:
            self.cache.has(file.key)

    def _entry(self, piece: Slice) -> OutputFile | None:
        entry = self.cache.get(self._key(piece))
        return None if entry is None else msgspec.json.decode(entry, type=OutputFile)

    def keep(self, piece: Slice, file: OutputFile, folder: Path) -> None:
        """Put a piece that was just computed in the cache. Its file is consumed."""
        if file.key:
            self.cache.put_file(key := f"{self._key(piece)}-{file.hash}", folder / file.key)
            file = file.replace(key=key)
        self.cache.put(self._key(piece), msgspec.json.encode(file))

    def obtain(self, slices: Sequence[Slice], destination: Destination) -> list[OutputFile]:
        """The pieces as files in a folder: from the cache, or else computed now."""
        found = dict(zip(slices, io_map(lambda piece: self._fetch(piece, destination.folder), slices), strict=True))
        work = batches([piece for piece in slices if found[piece] is None])
        for batch, files in zip(work, cpu_map(lambda batch: self.compute(batch, destination), work), strict=True):
            for piece, file in zip(batch, files, strict=True):
                found[piece] = file
                if self.recipe.merge and file.key:
                    shutil.copyfile(destination.folder / file.key, destination.folder / (copy := f"{file.key}-kept"))
                    self.keep(piece, file.replace(key=copy), destination.folder)
        files = [file for file in found.values() if file]
        return [file.replace(partition=it.name, source=self.source(it)) for it, file in zip(slices, files, strict=True)]

    def _fetch(self, piece: Slice, folder: Path) -> OutputFile | None:
        if (file := self._entry(piece)) is None:
            return None
        name = fingerprint(file.key, piece.name)
        if file.key and not self.cache.get_file(file.key, file.hash, folder / name):
            return None
        if not self.recipe.merge:
            # It becomes a file of the result, and the next run finds it there.
            self.cache.drop(*filter(None, (self._key(piece), file.key)))
        return file.replace(key=file.key and name)

    def compute(self, slices: Sequence[Slice], destination: Destination) -> list[OutputFile]:
        recipe, sources = self.recipe, self.inputs.sources
        with table_files() as maker:

            def files_of(names: frozenset[str], rows: Subset) -> dict[str, list[Path]]:
                return {name: maker.of(sources[name], self.cuts.get(name), rows, self.timezone) for name in names}

            lookups, sliced = (
                files_of(recipe.lookups, Subset()),
                [files_of(recipe.events, it.reads) for it in slices],
            )
            paths = [path for files in (lookups, *sliced) for path in chain.from_iterable(files.values())]
            with engine.session(self.timezone, maker, paths) as db:
                if not recipe.reach or recipe.is_promised:
                    _require_same_days(db, slices)
                engine.define(db, self.query, lookups)
                computed, form = [], None
                for piece, files in zip(slices, sliced, strict=True):
                    engine.define(db, self.query, files)
                    query, columns = form = form or self._form(db)
                    computed.append(self._write(db.sql(query).project(columns), piece, destination))
                return computed

    def _form(self, db: engine.Connection) -> tuple[str, str]:
        """The query of a slice, and a select list over it. What is to be merged keeps DuckDB's types."""
        recipe = self.recipe
        if recipe.merge:
            return recipe.part, engine.casts(part_columns(len(recipe.types)), recipe.types)
        return engine.published_form(db, recipe.part)

    def _write(self, relation: duckdb.DuckDBPyRelation, piece: Slice, destination: Destination) -> OutputFile:
        recipe, spans = self.recipe, []
        if recipe.reach and piece.gives:
            column = engine.quoted(relation.columns[recipe.reach.place])
            relation = relation.filter(f"{column} IS NULL OR {engine.is_between(column, *piece.gives)}")

        def measured(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
            for table in tables:
                if recipe.reach and table.column(recipe.reach.place).null_count:
                    raise DataError("Some rows have no time.")
                if recipe.time_columns and table.num_rows:
                    times = event_times(table, recipe.time_columns[:1], self.timezone)
                    spans.extend([int(times.min()), int(times.max())])
                yield table

        destination.tick()
        schema, tables = engine.rows_of(relation)
        file = destination.write(destination.watched(measured(tables)), schema)
        # Totals keep a file with no rows, so that the merging query always has one.
        if not (file.rows or recipe.merge):
            return OutputFile(key=None, rows=0, hash="")
        return file.replace(first=min(spans, default=EARLIEST), last=max(spans, default=LATEST))

    def merged(self, files: Sequence[OutputFile], destination: Destination) -> Iterator[pa.Table]:
        """The rows of the result, from the pieces and whatever else the merging query reads."""
        recipe, sources = self.recipe, self.inputs.sources
        with table_files() as maker:
            others = {
                name: maker.of(source, self.cuts.get(name), Subset(), self.timezone)
                for name, source in sources.items()
                if name not in recipe.events
            }
            parts = [maker.stored(destination.folder / file.key) for file in files if file.key]
            with engine.session(self.timezone, maker, chain(parts, *others.values())) as db:
                engine.define(db, self.query, others)
                columns = part_columns(len(recipe.types))
                typed = f"SELECT {engine.casts(columns, recipe.types)} FROM {engine.scan(parts, columns)}"
                db.execute(f"CREATE VIEW {engine.quoted(PARTS)} AS {typed}")
                yield from engine.rows_of(engine.as_published(db, recipe.merge or ""))[1]


def _digest(source: View | Computed) -> str:
    if isinstance(source, View):
        return fingerprint(source.snapshot.digest, source.snapshot.arrow_schema)
    assert isinstance(source, StoredResult)
    return source.result.digest


def _clock(source: View | Computed) -> Sequence[str]:
    """The columns by which an event table's rows are put in slices."""
    if isinstance(source, View):
        return source.snapshot.event_time
    assert isinstance(source, StoredResult)
    return source.result.work.time_columns if source.result.work else ()


def _require_same_days(db: engine.Connection, slices: Sequence[Slice]) -> None:
    """DuckDB has rules of its own for each zone. Where they begin a period at another instant, a group would split."""
    spans = [piece.gives or (piece.reads.first, piece.reads.last) for piece in slices]
    starts = {start for first, last in spans for start in (first, last + 1) if EARLIEST < start <= LATEST}

    def day(offset: int) -> str:
        return f"make_timestamptz(start + {offset})::DATE"

    is_same = f"{day(-HOUR // 2)} = {day(-1)} AND {day(-1)} < {day(0)} AND {day(0)} = {day(HOUR // 2)}"
    # Outside these years, the text of a month does not sort as the month does.
    is_usual = f"year({day(0)}) BETWEEN 1000 AND 9999"
    query = f"FROM unnest({sorted(starts)}) AS starts (start) WHERE NOT ({is_same} AND {is_usual})"
    if starts and db.sql(query).fetchall():
        raise DataError("DuckDB's calendar begins a period at another time than TradeX's.")
