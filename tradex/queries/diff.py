"""How a dataset, series, report or metric differs between two versions or times."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field
from msgspec.structs import replace

from tradex.columnar import parquet
from tradex.config.definition import Definition
from tradex.errors import ConfigError, MissingObjectError, TradexError
from tradex.gold.inputs import StoredResult
from tradex.gold.producer import producer_of
from tradex.instants import VERSION, last_instant
from tradex.publish.datasets import Part, Version
from tradex.publish.layout import DatasetLayout
from tradex.publish.results import Result
from tradex.queries.changes import ADDED, CHANGE, REMOVED, REVISED, changes, common_schema, conformed, unmatched
from tradex.queries.names import Named, find
from tradex.queries.rows import RowReader
from tradex.queries.versions import list_versions
from tradex.readers.values.types import is_number
from tradex.silver.series import observations
from tradex.silver.views import View
from tradex.store.base import Store
from tradex.writers.rows import Rows

_SERIES_KEY = ("series", "obs_time")


class Diff(Struct, frozen=True):
    # None: before the first version.
    old: str | None
    new: str
    table: pa.Table
    is_series: bool
    notes: list[str]

    @property
    def rows(self) -> Rows:
        return Rows(self.table.schema, [self.table], self.is_series, self.notes)

    @property
    def counts(self) -> dict[str, int]:
        kinds = (ADDED, REVISED, REMOVED)
        return {kind: pc.sum(pc.equal(self.table[CHANGE], kind), min_count=0).as_py() for kind in kinds}

    def only(self, change: str) -> "Diff":
        return replace(self, table=self.table.filter(pc.equal(self.table[CHANGE], change)))


class _Piece(Struct, frozen=True):
    # Equal hashes, equal rows. None: it must be read to tell.
    hash: str | None
    read: Callable[[], Iterable[pa.Table]]


class _Side(Struct):
    schema: pa.Schema
    is_series: bool
    key: Sequence[str] | None = None
    pieces: Callable[[str], list[_Piece]] = lambda partition: []
    # Partition -> the digest of its rows, where that is known.
    digests: dict[str, str | None] = field(default_factory=dict)


def diff(reader: RowReader, name: str, old: str | None = None, new: str | None = None) -> Diff:
    """Compare two versions, or times as `--as-of` takes them. By default, the last version and the one before."""
    named = find(reader.graph, name)
    latest = next(list_versions(reader.store, named), None)
    if latest is None:
        raise TradexError(f"{named.name} has no version yet. Run `tradex run`; `tradex status` says more.")
    old, new = old or latest.previous, new or latest.version
    with ExitStack() as stack:
        after = _side(reader, named, new, stack)
        before = _side(reader, named, old, stack) if old else _Side(after.schema, after.is_series)
        table = changes(*_differing(before, after, named.code), _SERIES_KEY if after.is_series else after.key)
    if after.is_series:
        table = table.select(["obs_time", "series", *table.column_names[2:]])
    # The oldest version that is kept does not say whether others came before it.
    may_be_cut = old is None and reader.definition.keep_of(named.name).versions is not None
    note = (
        "every row shows as added, since there is one version. `keep` may have removed earlier ones. "
        f"To compare with what was known on a date: tradex diff {name} DATE"
    )
    return Diff(old, new, table, after.is_series, [note] * may_be_cut)


def _differing(before: _Side, after: _Side, code: str | None) -> tuple[pa.Table, pa.Table]:
    """The rows that only one side has. One partition is read at a time."""
    schema = common_schema(before.schema, after.schema)

    def read(pieces: Iterable[_Piece]) -> pa.Table:
        tables = (table for piece in pieces for table in piece.read())
        return conformed((t.filter(pc.equal(t["series"], code)) if code else t for t in tables), schema)

    left: list[tuple[pa.Table, pa.Table]] = []
    for name in sorted({*before.digests, *after.digests}):
        if before.digests.get(name) is None or before.digests[name] != after.digests.get(name):
            ours, theirs = _without_shared(before.pieces(name), after.pieces(name))
            left.append(unmatched(read(ours), read(theirs)))
    return conformed((old for old, _ in left), schema), conformed((new for _, new in left), schema)


def _without_shared(ours: list[_Piece], theirs: list[_Piece]) -> tuple[list[_Piece], list[_Piece]]:
    kept, unpaired = [], defaultdict(list)
    for piece in theirs:
        unpaired[piece.hash].append(piece)
    for piece in ours:
        if piece.hash and unpaired[piece.hash]:
            unpaired[piece.hash].pop()
        else:
            kept.append(piece)
    return kept, [piece for pieces in unpaired.values() for piece in pieces]


def _side(reader: RowReader, named: Named, when: str, stack: ExitStack) -> _Side:
    store, layout, definition = reader.store, named.layout, reader.definition
    if VERSION.fullmatch(when):
        try:
            if not isinstance(layout, DatasetLayout):
                return _of_result(reader, named, Result.load(store, layout.manifest(when)))
            version = Version.load(store, layout.version_manifest(when))
        except (MissingObjectError, FileNotFoundError):
            raise ConfigError(
                f"{named.name} has no version {when}. `tradex versions {named.name}` lists them."
            ) from None
        return _of_view(View.of(store, version.snapshot, version.watermark))
    as_of = last_instant(when, definition.timezone)
    if isinstance(layout, DatasetLayout):
        return _of_view(stack.enter_context(reader.view(named, as_of)))
    rows = stack.enter_context(reader.open([f"{named.name}:{named.code}" if named.code else named.name], as_of))
    key = _report_key(definition, named.name, rows.schema)
    return _of_rows(rows, key)


def _of_rows(rows: Rows, key: Sequence[str] | None = None) -> _Side:
    return _Side(
        rows.schema, rows.is_series, key, lambda name: [] if name else [_Piece(None, lambda: rows.pieces)], {"": None}
    )


def _of_view(view: View) -> _Side:
    def read(chunk: Part) -> list[pa.Table]:
        return [view.read(chunk)]

    side = _Side(view.empty.schema, view.is_series, view.snapshot.key or None)
    if view.as_of is None:
        side.digests = {partition.name: partition.digest for partition in view.snapshot.partitions}
        side.pieces = lambda name: [_Piece(p.hash, partial(read, p)) for p in view.parts.of(name) if p.role == "rows"]
    else:
        chunks = {chunk.partition: chunk for chunk in view.chunks()}
        side.digests = dict.fromkeys(chunks)
        side.pieces = lambda name: [_Piece(None, partial(read, chunks[name]))] if name in chunks else []
    return side


def _of_result(reader: RowReader, named: Named, result: Result) -> _Side:
    stored = StoredResult(reader.store, result, result.cutoff)
    if result.kind == "metric" or named.code:
        has_series = result.kind == "metric" or result.series_file
        empty = observations.stored_schema(reader.definition.timezone).empty_table()
        shown = observations.as_shown(stored.series() if has_series else empty)
        return _of_rows(Rows.of(shown, is_series=True))
    by_partition = defaultdict(list)
    for file in result.files:
        if file.key:
            by_partition[file.whole_partition].append(_Piece(file.hash, partial(_read_file, reader.store, file.key)))
    key = _report_key(reader.definition, named.name, stored.schema)
    return _Side(stored.schema, False, key, lambda name: by_partition.get(name, []), dict.fromkeys(by_partition))


def _read_file(store: Store, key: str) -> Iterable[pa.Table]:
    return parquet.read_groups(store.path(key))


def _report_key(definition: Definition, name: str, schema: pa.Schema) -> Sequence[str] | None:
    labels = [field.name for field in schema if not is_number(field.type)]
    if name not in definition.reports:
        return labels or None
    if (key := definition.reports[name].key) and set(key) <= set(schema.names):
        return key
    return producer_of(definition, name).row_key(definition, name, schema.names, labels)
