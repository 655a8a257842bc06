"""Keeping erased rows out of a new delivery, before it is loaded and before a manifest names its copy."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import starmap
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from tradex.bronze import standins
from tradex.bronze.arrivals import Arrivals
from tradex.bronze.erasures import Erasures
from tradex.bronze.runs import BronzeFile
from tradex.columnar.arrays import keep
from tradex.columnar.hashing import Hashes, hash_rows
from tradex.errors import FormulaError
from tradex.plurals import counted
from tradex.silver.parts import Parts
from tradex.silver.replay import Replay
from tradex.silver.tables.redaction import Finder, Found
from tradex.silver.tables.rules.replace_by import group_columns, groups_of, stored_groups
from tradex.silver.tables.sieve import spelt
from tradex.store.base import Store

_NONE: Hashes = np.empty(0, np.uint64)


class _Sifted(Struct, frozen=True):
    file: BronzeFile
    erased: int = 0
    by_earlier_key: int = 0
    # The `replace_by` groups in which all its rows are erased.
    erased_groups: Hashes = field(default_factory=_NONE.copy)


def sift(
    store: Store, replay: Replay, arrivals: Arrivals, stored: Parts | None, erasures: Erasures, folder: Path
) -> None:
    """Give each file that has erased rows the key of what is left of it. It keeps its hash, to be known by."""
    known, dataset = stored.schema if stored else pa.schema([]), replay.dataset

    def rest_of(file: BronzeFile) -> _Sifted:
        if file.is_empty:
            return _Sifted(file)
        with tempfile.TemporaryDirectory(dir=folder) as own:
            finder = Finder(store, replay, known, erasures, Path(own))
            if len((found := finder.find(replay.runs[-1], file)).rows):
                found.write_rest(rest := Path(own, "rest"))
                file = file.replace(key=standins.erased_key(file.key))
                store.put_file(file.key, rest)
        doubted = sum(int(finder.sieve.only_by_earlier_key(table, dataset.key).sum()) for table, _ in found.tables)
        if len(groups := _groups(replay, starmap(keep, found.tables))):
            groups = np.setdiff1d(groups, _kept_groups(replay, found))
        return _Sifted(file, len(found.rows), doubted, groups)

    @cache
    def groups_in(place: int) -> Hashes:
        """Read again, since few runs need them."""
        if (file := delivered[place]).is_empty:
            return _NONE
        with tempfile.TemporaryDirectory(dir=folder) as own:
            return _kept_groups(replay, Finder(store, replay, known, erasures, Path(own)).find(replay.runs[-1], file))

    delivered = list(arrivals.to_load)
    sifted = list(map(rest_of, delivered))
    arrivals.to_load[:] = [one.file for one in sifted]
    if total := sum(one.erased for one in sifted):
        arrivals.notes.append(f"{counted(total, 'erased row')} left out")
        arrivals.warnings += _doubts(replay, stored, sifted, groups_in)
    # A correction may have these loaded after all.
    if any(file.corrects for file in arrivals.to_load):
        arrivals.twins = {path: (rest_of(file).file, twin) for path, (file, twin) in arrivals.twins.items()}


def _kept_groups(replay: Replay, found: Found) -> Hashes:
    return _groups(replay, (keep(table, ~is_erased) for table, is_erased in found.tables))


def _groups(replay: Replay, tables: Iterable[pa.Table]) -> Hashes:
    needed = group_columns(replay.dataset)
    usable = (table for table in tables if table.num_rows and needed <= set(table.column_names)) if needed else ()
    try:
        return _hashes(groups_of(replay, table) for table in usable)
    except FormulaError:
        # These only serve a warning, and a file that is read alone may have other types than the load gives it.
        return _NONE


def _hashes(groups: Iterable[pa.Table]) -> Hashes:
    """By their spelling, since a new file may have wider types than the stored ones."""
    texts = (pa.table({name: spelt(table[name]) for name in table.column_names}) for table in groups)
    return np.unique(np.concatenate([_NONE, *(hash_rows(table, table.column_names) for table in texts)]))


def _doubts(
    replay: Replay, stored: Parts | None, sifted: Sequence[_Sifted], groups_in: Callable[[int], Hashes]
) -> Iterator[str]:
    """Where leaving out the erased rows may have changed other people's."""
    is_one_delivery, held = replay.runs[-1].holds_records or replay.dataset.load == "snapshot", None
    for place, one in enumerate(sifted):
        if one.by_earlier_key:
            yield (
                f"{one.file.path}: {counted(one.by_earlier_key, 'row')} left out by an earlier key, which was erased. "
                "If that key was too narrow, load the files into a dataset of another name, and erase the values "
                "there before its first run."
            )
        if not len(one.erased_groups):
            continue
        others = (other for other in range(0 if is_one_delivery else place, len(sifted)) if other != place)
        replaced = np.concatenate([_NONE, *map(groups_in, others)])
        if not len(spared := np.setdiff1d(one.erased_groups, replaced)):
            continue
        if held is None:
            held = _hashes(stored_groups(replay, stored, part) for part in stored.between()) if stored else _NONE
        if count := len(np.intersect1d(spared, np.concatenate([held, *map(groups_in, range(place))]))):
            yield (
                f"{one.file.path} has only erased rows of {counted(count, 'replace_by group')}, so it does not replace "
                "what other deliveries brought there. If those rows should go, correct or retract their files."
            )
