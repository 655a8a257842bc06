"""The history of series: every value that each (series, time) has had, and when it was known.

A history is sorted by series, time, and then vintage and order of arrival. A value that only confirms
the one before it is left out, but for one in each stated vintage of a series. NaN withdraws the value before it.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import compress
from typing import Literal

import numpy as np
import pyarrow as pa
from msgspec import Struct
from numpy.typing import NDArray

from tradex.clock import LATEST
from tradex.columnar.arrays import Mask, distinct, keep, scalar, stored, texts_of, to_arrow, whole
from tradex.columnar.times import Integers, integers
from tradex.errors import MissingObjectError
from tradex.publish.datasets import HistoryCut, Part
from tradex.silver.parts import Parts

TIME, CODE, VALUE, VINTAGE, RETRACTED = "obs_time", "internal_series_code", "value", "vintage", "retracted_at"
OBSERVATION = [TIME, CODE, VALUE]
# Beside a claim that changes a value: that value.
WAS = "was"
HISTORY = [*OBSERVATION, VINTAGE, RETRACTED]
CODED = pa.dictionary(pa.int32(), pa.string())
_SHARED_ROWS = 250_000


def stored_schema(timezone: str) -> pa.Schema:
    return pa.schema([(TIME, pa.timestamp("us", timezone)), (CODE, pa.string()), (VALUE, pa.float64())])


def as_shown(table: pa.Table) -> pa.Table:
    """The three columns under the names that users see."""
    return plain(table.select([TIME, CODE, VALUE])).rename_columns([TIME, "series", VALUE])


def plain(table: pa.Table) -> pa.Table:
    return table.set_column(1, CODE, table[CODE].cast(pa.string()))


def constant(value: int, rows: int, kind: str = "int64") -> pa.Array:
    """Partitions share one buffer, since such columns would be half of a load's memory."""
    if rows > _SHARED_ROWS:
        return to_arrow(np.full(rows, value, kind))
    return _shared_constant(value, 1 << rows.bit_length(), kind).slice(0, rows)


@lru_cache(16)
def _shared_constant(value: int, rows: int, kind: str) -> pa.Array:
    return to_arrow(np.full(rows, value, kind))


def floats(column: pa.ChunkedArray) -> np.ndarray:
    return stored(whole(column))


def code_ranks(table: pa.Table) -> tuple[NDArray[np.int32], list[str]]:
    """Each row's series as its place among the sorted codes."""
    column = table[CODE] if table[CODE].type == CODED else table[CODE].dictionary_encode()
    coded = column.chunk(0) if column.num_chunks == 1 else column.unify_dictionaries().combine_chunks()
    codes, indices = coded.dictionary.to_pylist(), stored(coded.indices)
    if (ordered := sorted(codes)) == codes:
        return indices, codes
    place = {code: rank for rank, code in enumerate(ordered)}
    return np.array([place[code] for code in codes], np.int32).take(indices), ordered


def times_by_code(table: pa.Table) -> Iterator[tuple[str, Integers]]:
    """The table is sorted by series. A code that only its dictionary has comes with no times."""
    ranks, codes = code_ranks(table)
    pieces = np.split(integers(table[TIME]), ranks.searchsorted(np.arange(1, len(codes)))) if codes else []
    return zip(codes, pieces, strict=True)


def codes_in(table: pa.Table) -> list[str]:
    if not table.num_rows:
        return []
    ranks, codes = code_ranks(table)
    return [codes[rank] for rank in distinct(ranks).tolist()]


def are_blank(table: pa.Table) -> Mask:
    return np.isnan(floats(table[VALUE]))


def with_nulls(table: pa.Table) -> pa.Table:
    """With a null for each withdrawal, for other programs to read."""
    return table.set_column(2, VALUE, to_arrow(floats(table[VALUE]), ~are_blank(table)))


def for_writing(table: pa.Table) -> pa.Table:
    """In one piece and with a dictionary of just its codes, so that equal rows make an equal file."""
    ranks, codes = code_ranks(table)
    used = np.zeros(len(codes), np.bool_)
    used[distinct(ranks)] = True
    indices = ranks if used.all() else (np.cumsum(used, dtype=np.int32) - 1).take(ranks)
    column = pa.DictionaryArray.from_arrays(
        to_arrow(indices), texts_of(list(compress(codes, used)), keeps_empty=True), safe=False
    )
    return table.set_column(1, CODE, column).combine_chunks()


def only(table: pa.Table, wanted: Collection[str]) -> pa.Table:
    """Some series of a table that is sorted by series."""
    ranks, codes = code_ranks(table)
    places = np.array([rank for rank, code in enumerate(codes) if code in wanted], np.int32)
    spans = zip(ranks.searchsorted(places).tolist(), ranks.searchsorted(places, "right").tolist(), strict=True)
    # A copy, since a slice would keep the whole table in memory.
    return table.take(to_arrow(np.concatenate([np.arange(0), *(np.arange(*span) for span in spans)])))


def of_series(table: pa.Table, wanted: Collection[str]) -> pa.Table:
    """Some series of a table that is in any order."""
    if not table.num_rows:
        return table
    ranks, codes = code_ranks(table)
    return keep(table, np.array([code in wanted for code in codes]).take(ranks))


def layers_of(parts: Parts, partition: str) -> list[Part]:
    """The files of a partition's history, in order of arrival. The rows of a single vintage are their own."""
    listed = parts.of(partition)
    layers = [part for part in listed if part.role == "history"]
    return layers or [part.replace(role="history") for part in listed if part.role == "rows"]


def read_history(parts: Parts, partition: str, codes: Collection[str] | None = None) -> pa.Table | None:
    layers = layers_of(parts, partition)
    return read_layers(parts, layers, codes) if layers else None


def read_span(parts: Parts, partition: str, first: int, last: int) -> pa.Table | None:
    """The history of the times in a span, from only the files that may have any."""
    layers = [part for part in layers_of(parts, partition) if part.first <= last and part.last >= first]
    if not layers:
        return None
    history = read_layers(parts, layers)
    times = integers(history[TIME])
    return keep(history, (times >= first) & (times <= last))


def read_layers(parts: Parts, layers: Sequence[Part], codes: Collection[str] | None = None) -> pa.Table:
    if len(layers) == 1:
        return read_part(parts, layers[0]) if codes is None else only(read_part(parts, layers[0]), codes)
    table = pa.concat_tables(read_part(parts, part) for part in layers).unify_dictionaries().combine_chunks()
    table = table if codes is None else of_series(table, codes)
    return _in_order(table)[0] if table.num_rows else table


def read_part(parts: Parts, part: Part) -> pa.Table:
    """One file of a history, or of held claims, with every column."""
    try:
        table = parts.read(part, coded=[CODE])
    except (MissingObjectError, FileNotFoundError):
        if not parts.store.exists(key := HistoryCut.key_for(part)):
            raise
        cut = HistoryCut.load(parts.store, key)
        return up_to(read_part(parts, cut.history), cut.vintage)
    if RETRACTED in table.column_names:
        return table
    if table[VALUE].null_count:
        table = table.set_column(2, VALUE, table[VALUE].fill_null(scalar(np.nan)))
    vintages = table[VINTAGE].cast(pa.int64()) if part.vintage is None else constant(part.vintage, part.rows)
    table = table.select(OBSERVATION).append_column(VINTAGE, vintages)
    return table.append_column(RETRACTED, constant(LATEST, part.rows))


def up_to(history: pa.Table, vintage: int) -> pa.Table:
    return keep(history, integers(history[VINTAGE]) <= vintage)


def are_equal(ours: pa.Table, theirs: pa.Table) -> bool:
    """Whether two histories say the same, in the same order."""
    others = [name for name in HISTORY if name != VALUE]
    if ours.num_rows != theirs.num_rows or not plain(ours.select(others)).equals(plain(theirs.select(others))):
        return False
    return np.array_equal(floats(ours[VALUE]), floats(theirs[VALUE]), equal_nan=True)


def known_at(history: pa.Table, moment: int, revisions: Literal["first", "latest"]) -> pa.Table:
    """One value for each (series, time), from the vintages up to a moment."""
    usable = (integers(history[VINTAGE]) <= moment) & (integers(history[RETRACTED]) > moment)
    table = keep(history, usable).select(OBSERVATION)
    if not table.num_rows:
        return table
    follows = follows_in(table)
    chosen = ~follows if revisions == "first" else ~np.append(follows[1:], False)
    return keep(table, chosen & ~are_blank(table))


class Merged(Struct, frozen=True):
    """Claims in the order of a history, and what each adds to those before it."""

    table: pa.Table
    follows: Mask
    confirms: Mask


def _in_order(claims: pa.Table) -> tuple[pa.Table, NDArray[np.int32], Integers]:
    """Claims that are given in order of arrival, in that of a history, with their series' ranks and their times."""
    codes, times, vintages = code_ranks(claims)[0], integers(claims[TIME]), integers(claims[VINTAGE])
    steps = np.diff(codes)
    if not ((steps > 0) | ((steps == 0) & (np.diff(times) > 0))).all():
        in_vintage_order = (np.diff(vintages) >= 0).all()
        order = np.argsort(codes.astype(np.uint16) if codes.max() < 1 << 16 else codes, kind="stable")
        if not in_vintage_order or not ((np.diff(codes[order]) > 0) | (np.diff(times[order]) > 0)).all():
            order = np.lexsort((times, codes) if in_vintage_order else (vintages, times, codes))
        claims, codes, times = claims.take(to_arrow(order)), codes[order], times[order]
    return claims, codes, times


def merge(claims: pa.Table) -> Merged:
    """Sort claims that are given in order of arrival."""
    claims, codes, times = _in_order(claims)
    follows, values = _follows(codes, times), floats(claims[VALUE])
    blank = np.isnan(values)
    repeats = (values[1:] == values[:-1]) | (blank[1:] & blank[:-1])
    # What a retracted value said must be said again, or it would go with it.
    confirms = follows & np.append(False, repeats & (integers(claims[RETRACTED])[:-1] == LATEST))
    if blank.any():
        # A blank says nothing of a time that has had no value yet.
        confirms |= blank[np.maximum.accumulate(np.arange(len(blank)) * (~follows | ~blank))]
    return Merged(claims, follows, confirms)


class Effects(Struct, frozen=True):
    """How many fresh claims do what. The rest are duplicates."""

    new: int
    revised: int = 0
    ignored: int = 0
    # The rows of a value that stands, and of one that was ignored for it.
    example: tuple[int, int] | None = None


def effects(merged: Merged, fresh: Mask, revisions: Literal["first", "latest"]) -> Effects:
    blank = are_blank(merged.table)
    if not merged.follows.any():
        return Effects(int((fresh & ~blank).sum()))
    # A retracted value is none to revise.
    rows = np.flatnonzero((integers(merged.table[RETRACTED]) == LATEST) & ~(blank & merged.confirms))
    keys, values, fresh = np.cumsum(~merged.follows)[rows], floats(merged.table[VALUE])[rows], fresh[rows]
    places, leads = np.arange(len(rows)), np.diff(keys, prepend=0) > 0
    new = fresh & leads & (np.bincount(keys, ~fresh)[keys] == 0)
    new, fresh = new & ~blank[rows], fresh & ~blank[rows]
    earlier = np.maximum.accumulate(places * leads) if revisions == "first" else places - 1
    # An older vintage that comes later has nothing before it, and is set against the one after.
    rivals = np.where(leads, np.minimum(places + 1, len(rows) - 1), earlier)
    differs = fresh & ~new & ~merged.confirms[rows] & (values != values[rivals])
    ignored = np.flatnonzero(differs & ~leads & (revisions == "first"))
    example = (int(rows[rivals[ignored[0]]]), int(rows[ignored[0]])) if len(ignored) else None
    return Effects(int(new.sum()), int(differs.sum()) - len(ignored), len(ignored), example)


def follows_in(history: pa.Table) -> Mask:
    """Which rows have the series and the time of the row before."""
    return _follows(code_ranks(history)[0], integers(history[TIME]))


def _follows(codes: NDArray[np.int32], times: Integers) -> Mask:
    return np.append(False, (codes[1:] == codes[:-1]) & (times[1:] == times[:-1]))
