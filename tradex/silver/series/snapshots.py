"""Deliveries that hold the whole history of their series: what one lacks becomes a blank."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
import pyarrow as pa

from tradex.columnar.arrays import distinct, run_starts, take, to_arrow
from tradex.columnar.ranking import sort_rows
from tradex.columnar.times import Integers, integers
from tradex.silver.parts import Parts
from tradex.silver.series import observations
from tradex.silver.series.claims import Claims
from tradex.silver.series.observations import CODE, OBSERVATION, TIME, VALUE, VINTAGE

# By series, every time that has been claimed.
_Times = dict[str, Integers]


def with_blanks(files: Iterable[Claims], stored: Parts) -> Iterator[Claims]:
    known: _Times = {}
    histories = (observations.read_history(stored, name) for name in stored.names())
    # A held value can be withdrawn too.
    held = (observations.read_part(stored, part) for part in stored.between(roles=("held",)))
    _add_times(known, [table for table in (*histories, *held) if table])
    waiting: list[list[Claims]] = []
    # The pages of one fetch are one delivery.
    for _, pages in groupby(files, lambda one: one.run.run_id if one.run.holds_records else one.file.key):
        waiting.append(delivery := list(pages))
        _add_times(known, [one.table for one in delivery if one.table.num_rows])
        # A stated vintage may lack times that only a later file brings, from an earlier vintage.
        if not any(one.states_vintages for one in delivery):
            yield from (one for earlier in waiting for one in _completed(earlier, known))
            waiting = []
    yield from (one for earlier in waiting for one in _completed(earlier, known))


def _add_times(known: _Times, tables: Sequence[pa.Table]) -> None:
    if tables:
        table = pa.concat_tables(observations.plain(one.select([TIME, CODE])) for one in tables)
        for code, _, times in _by_series(sort_rows(table, [(CODE, False)])):
            known[code] = distinct(np.append(known.get(code, times[:0]), times))


def _by_series(table: pa.Table) -> Iterator[tuple[str, int, Integers]]:
    """The code, first row and times of each series, and each vintage of it, in a table sorted by those."""
    ranks, codes = observations.code_ranks(table)
    are_starts = run_starts(ranks) | (VINTAGE in table.column_names and run_starts(integers(table[VINTAGE])))
    starts = np.flatnonzero(are_starts)
    for start, times in zip(starts.tolist(), np.split(integers(table[TIME]), starts[1:]), strict=True):
        yield codes[ranks[start]], start, times


def _completed(delivery: list[Claims], known: _Times) -> list[Claims]:
    """The delivery, whose last file has a blank for each time that none of them has."""
    if not (filled := [one for one in delivery if one.table.num_rows]) or filled[0].run.has_only_changes:
        return delivery
    vintage = [VINTAGE] * filled[-1].states_vintages
    table = pa.concat_tables(one.table.select(OBSERVATION + vintage) for one in filled)
    table = sort_rows(table, [(name, False) for name in (CODE, *vintage)])
    lacking = {row: known[code][~np.isin(known[code], times)] for code, row, times in _by_series(table)}
    if (flawed := next((one for one in delivery if one.quarantined), None)) and any(map(len, lacking.values())):
        flawed.warnings.append(
            f"{flawed.file.path} has bad rows, which may hold the values that it lacks. None of those is withdrawn."
        )
        return delivery
    blanks = take(table, np.repeat(list(lacking), [len(times) for times in lacking.values()]))
    blanks = blanks.set_column(0, TIME, to_arrow(np.concatenate(list(lacking.values())), kind=table[TIME].type))
    for one in delivery:
        one.blanks = None
    filled[-1].blanks = blanks.set_column(2, VALUE, to_arrow(np.full(blanks.num_rows, np.nan)))
    return delivery
