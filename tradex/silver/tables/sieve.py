"""Telling which rows have an erased value or key, from keyed hashes alone."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tradex.bronze.erasures import Erased, Erasures
from tradex.columnar.arrays import Column, Mask, is_true, keep, plain, scalar, texts_of, to_arrow
from tradex.columnar.hashing import hash_rows
from tradex.config.datasets import Dataset
from tradex.readers.headers import fold
from tradex.readers.values import cells
from tradex.silver.parts import Parts

_BUCKETS = np.uint64(1 << 12)
_BETWEEN_CELLS = re.compile(r'[,;\t|"\':={}\[\]<>\r\n]')
_MOST_PIECES = 6


def spelt(values: Column) -> pa.Array:
    """As text, alike for a number of any type: 7, 7.0 and 7.00 are "7"."""
    values = plain(values)
    if pa.types.is_decimal(values.type):
        return pc.replace_substring_regex(values.cast(pa.string()), r"\.0*$|(\.\d*[1-9])0+$", r"\1")
    if pa.types.is_floating(values.type):
        is_whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), scalar(2.0**62)))
        return pc.if_else(is_whole, values.cast(pa.int64(), safe=False).cast(pa.string()), values.cast(pa.string()))
    texts = values.cast(pa.string())
    return cells.tidy(texts) if len(texts) else texts


def joined(table: pa.Table, names: Sequence[str]) -> pa.Array:
    """One text for each row's values in these columns. Null where one is blank."""
    return pc.binary_join_element_wise(*(spelt(table[name]) for name in names), scalar("\x1f"))


def names_in(names: Sequence[str], erased: Erased, rename: Mapping[str, str]) -> list[str] | None:
    """What a table calls the columns, if it has them all. `rename` is the dataset's now."""
    own = {fold(name): name for name in names}
    now = {fold(old): fold(new) for old, new in rename.items()}
    found = []
    for column in map(fold, erased.columns):
        headers = [fold(old) for old, new in erased.rename.items() if fold(new) == column] + [column]
        found += [own[name] for name in (column, *(now.get(header, header) for header in headers)) if name in own][:1]
    return found if len(found) == len(erased.columns) else None


def with_texts(
    erasures: Erasures, entries: Sequence[Erased], columns: Sequence[str], rename: Mapping[str, str], texts: pa.Array
) -> tuple[Erased, ...]:
    """The entries, with these texts among those of the columns."""
    texts = texts.drop_null().unique()
    blank = Erased(columns=tuple(columns), rename=dict(rename), digests=(), buckets=())
    old = next((entry for entry in entries if (entry.columns, entry.rename) == (blank.columns, rename)), blank)
    new = old.replace(
        digests=tuple(sorted({*old.digests, *erasures.digests_of(texts.to_pylist())})),
        buckets=tuple(sorted({*old.buckets, *_buckets(texts).tolist()})),
    )
    return tuple(entries) if new == old else (*(entry for entry in entries if entry is not old), new)


def _buckets(texts: pa.Array) -> np.ndarray:
    return (hash_rows(pa.table({"text": texts}), ["text"]) % _BUCKETS).astype(np.int64)


class Sieve:
    def __init__(self, erasures: Erasures, dataset: Dataset) -> None:
        self.erasures, self.rename, self.derived = erasures, dataset.rename, set(map(fold, dataset.derive))

    def stored_names(self, names: Sequence[str], entry: Erased) -> list[str] | None:
        """The entry's columns among these, if they hold what the files had, and not what a formula made of it."""
        found = names_in(names, entry, self.rename)
        return found if found and self.derived.isdisjoint(map(fold, found)) else None

    def tells(self, names: Sequence[str]) -> bool:
        """Whether stored rows with these columns show which of them are erased."""
        by_keys = self.erasures.keys and all(names_in(names, entry, self.rename) for entry in self.erasures.keys)
        return bool(by_keys) or all(self.stored_names(names, entry) for entry in self.erasures.values)

    def shown_in(self, parts: Parts) -> int:
        """How many of the rows that readers see have an erased value."""
        stored = parts.schema.names
        entries = [entry for entry in self.erasures.values if self.stored_names(stored, entry)]
        columns = sorted({name for entry in entries for name in self.stored_names(stored, entry) or ()})
        return sum(int(self.rows(parts.read(part, columns), entries).sum()) for part in parts.between() if entries)

    def rows(self, table: pa.Table, entries: Sequence[Erased]) -> Mask:
        found = np.zeros(table.num_rows, np.bool_)
        for entry in entries if table.num_rows else ():
            if names := names_in(table.column_names, entry, self.rename):
                found |= self._among(joined(table, names), entry)
        return found

    def erased(self, table: pa.Table) -> Mask:
        return self.rows(table, (*self.erasures.values, *self.erasures.keys))

    def only_by_earlier_key(self, table: pa.Table, key: Sequence[str]) -> Mask:
        """The rows that are erased only by a key that says less than `key`, and so may be someone else's."""
        entries, names = self.erasures.keys, table.column_names
        exact = [one for one in entries if key and set(key) <= set(names_in(names, one, self.rename) or ())]
        if len(exact) == len(entries):
            return np.zeros(table.num_rows, np.bool_)
        return self.rows(table, entries) & ~self.rows(table, (*self.erasures.values, *exact))

    def bad_rows(self, quarantined: pa.Table) -> Mask:
        return np.array([self.is_in(line or "") for line in quarantined["row"].to_pylist()], np.bool_)

    def columns(self, table: pa.Table) -> set[str]:
        """The columns of a table that `rows` may read."""
        entries = (*self.erasures.values, *self.erasures.keys)
        return {name for entry in entries for name in names_in(table.column_names, entry, self.rename) or ()}

    def is_in(self, line: str) -> bool:
        """Whether an erased value stands anywhere in a line whose cells cannot be told apart."""
        pieces = spelt(texts_of(list(_pieces(line))))
        return any(self._among(pieces, entry).any() for entry in self.erasures.values)

    def _among(self, texts: pa.Array, entry: Erased) -> Mask:
        near = texts.filter(to_arrow(np.isin(_buckets(texts), entry.buckets))).drop_null().unique()
        digests = set(entry.digests)
        is_erased = np.array([one in digests for one in self.erasures.digests_of(near.to_pylist())], np.bool_)
        return is_true(pc.is_in(texts, near.filter(to_arrow(is_erased))))


def keys_of(table: pa.Table, key: Sequence[str], rows: Mask) -> list[pa.Array]:
    own = {fold(name): name for name in table.column_names}
    has_key = key and all(fold(name) in own for name in key)
    return [joined(keep(table, rows), [own[fold(name)] for name in key])] if has_key and rows.any() else []


def _pieces(line: str) -> Iterator[str]:
    cuts = [-1, *(found.start() for found in _BETWEEN_CELLS.finditer(line)), len(line)]
    for place, start in enumerate(cuts):
        yield from (line[start + 1 : end] for end in cuts[place + 1 : place + 1 + _MOST_PIECES])
