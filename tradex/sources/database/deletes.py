"""`check_deletes`: compare the database's keys with the dataset's, in eight bytes of memory for each."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from msgspec.structs import replace

from tradex.columnar import parquet
from tradex.columnar.arrays import is_true, keep
from tradex.columnar.hashing import Hashes, among, hash_rows
from tradex.readers.headers import fold
from tradex.readers.tables import TableOptions, read_whole_table
from tradex.sources.database.sessions import Consumer, Session
from tradex.sources.fetches import Fetch, FetchedPage, key_renames
from tradex.sources.spool import Spool

_IS_RECENT = "tradex_is_recent"
# What a decimal's text owes to its column's places, as in 2.50, 2.00, 1.0E-7 and 0E-8.
_PADDING = r"(?:(\.\d*[1-9])|\.)0*(E.*)?$|^(0)E.*"


def compare_keys(
    session: Session,
    rows: sa.Select[Any],
    columns: Mapping[str, str],
    stamp: Mapping[str, str],
    recent: sa.ColumnElement[bool] | None,
    fetch: Fetch,
    label: str,
    add_rows: Consumer,
) -> list[FetchedPage]:
    """Pages of the keys that the database no longer has. Rows that the dataset lacks go to `add_rows`.

    `columns` has the database's name for each column of the key, and `recent` picks those of `rows` just read.
    `stamp` has the cursor's column in the same way, if it can be compared: a key is lacking too if no row of it has
    the stored value. A log of changes has older rows beside that one.
    """
    key, state, theirs = list(columns), [*columns, *stamp], [*columns.values(), *stamp.values()]
    parts = iter(fetch.stored(state))
    if (first := next(parts, None)) is None:
        if recent is not None:
            # The recent ones too, since a key's newest row must come last.
            session.read(rows, add_rows)
        return []
    ours = _sorted(text_hashes(part) for part in chain([first], parts))
    flag: Any = sa.literal_column("1") if recent is None else sa.case((recent, 1), else_=0)
    keys = Spool(fetch.folder, "keys", label, fetch.tick, is_verbatim=True)
    query: Any = rows.with_only_columns(*map(sa.column, theirs), flag.label(_IS_RECENT)).order_by(None)
    session.read(query, lambda table: keys.add(table.rename_columns([*state, _IS_RECENT])))
    # Keys are compared as the dataset would store them: in its types and zone.
    declared = {name: kind for name, kind in fetch.dataset.columns.items() if name in state}
    options = TableOptions(fetch.dataset.read, fetch.timezone, declared, first.schema, format="arrow")
    settled, missed, missed_as_written = [], [], []
    for page in keys.finish():
        typed = read_whole_table(page.path, label, options)[0]
        is_settled = among(text_hashes(typed.select(state)), ours) | is_true(typed[_IS_RECENT].cast(pa.bool_()))
        hashes = text_hashes(typed.select(key))
        settled.append(hashes[is_settled])
        missed.append(hashes[~is_settled])
        missed_as_written.append(text_hashes(keep(parquet.read(page.path, key), ~is_settled)))
        page.path.unlink()
    standing = _sorted(settled)
    wanted = _sorted(written[~among(own, standing)] for own, written in zip(missed, missed_as_written, strict=True))
    if len(wanted):
        older = rows.where(flag == 0)
        their_key = theirs[: len(key)]
        session.read(older, lambda table: add_rows(keep(table, among(text_hashes(table.select(their_key)), wanted))))
        standing = _sorted([standing, *missed])
    gone = Spool(fetch.folder, "deleted", label, fetch.tick, is_verbatim=True)
    names = [own if fold(own) in key_renames(fetch.dataset) else name for name, own in columns.items()]
    for part in fetch.stored(key):
        gone.add(keep(part, ~among(text_hashes(part), standing)).rename_columns(names))
    return [replace(page, deletes=True) for page in gone.finish()]


def text_hashes(keys: pa.Table) -> Hashes:
    """By their text, so that a key is still itself once its column has widened."""
    return hash_rows(pa.table(list(map(_text, keys.columns)), keys.column_names), keys.column_names)


def _text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    # Times are slow to spell.
    text = (column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column).cast(pa.string())
    has_places = pa.types.is_decimal(column.type) and column.type.scale
    return pc.replace_substring_regex(text, _PADDING, r"\1\2\3") if has_places else text


def _sorted(hashes: Iterable[Hashes]) -> Hashes:
    return np.sort(np.concatenate([np.zeros(0, np.uint64), *hashes]))
