"""A history as states: each value that an observation has shown, from when and until when."""

from collections.abc import Collection
from typing import Literal

import numpy as np
import pyarrow as pa

from tradex.clock import LATEST
from tradex.columnar.arrays import distinct, keep, no_rows, run_starts, take, to_arrow
from tradex.columnar.ranking import sort_rows
from tradex.columnar.times import Integers, integers
from tradex.publish.datasets import VALID_FROM, VALID_TO
from tradex.silver.series import observations
from tradex.silver.series.observations import CODE, CODED, OBSERVATION, RETRACTED, TIME, VALUE, VINTAGE
from tradex.silver.views import View


def of_view(view: View, codes: Collection[str] | None = None) -> pa.Table:
    """The states of a dataset's series as users see them, by series, time and `valid_from`."""
    table = in_history(view, whole_history(view, codes))
    return as_shown(sort_rows(observations.plain(table), [(CODE, False), (TIME, False)]))


def whole_history(view: View, codes: Collection[str] | None = None) -> pa.Table:
    """The histories of all partitions, end to end."""
    schema = observations.stored_schema(view.snapshot.timezone).set(1, pa.field(CODE, CODED))
    empty = no_rows(pa.schema([*schema, (VINTAGE, pa.int64()), (RETRACTED, pa.int64())]))
    return pa.concat_tables([empty, *view.histories(codes)]).unify_dictionaries().combine_chunks()


def in_history(view: View, history: pa.Table) -> pa.Table:
    """The states as they were known at the view's moment."""
    if not history.num_rows:
        return history.rename_columns([*OBSERVATION, VALID_FROM, VALID_TO])
    table = _states_of(history, view.snapshot.revisions)
    ends = integers(table[VALID_TO])
    table = table.set_column(4, VALID_TO, to_arrow(np.where(ends > view.moment, LATEST, ends)))
    return keep(table, integers(table[VALID_FROM]) <= view.moment)


def vintages_in(history: pa.Table) -> Integers:
    """The moments at which values came or were retracted, or a stated vintage confirmed them."""
    moments = distinct(np.append(integers(history[VINTAGE]), integers(history[RETRACTED])))
    return moments[moments != LATEST]


def as_shown(states: pa.Table) -> pa.Table:
    kind, ends = states[TIME].type, integers(states[VALID_TO])
    table = observations.as_shown(states).append_column(VALID_FROM, states[VALID_FROM].cast(kind))
    return table.append_column(VALID_TO, to_arrow(ends, ends != LATEST, kind))


def _states_of(history: pa.Table, revisions: Literal["first", "latest"]) -> pa.Table:
    """What `known_at` gives at any moment, all at once. The current states are valid until LATEST."""
    table, moments = history.select(OBSERVATION), integers(history[VINTAGE])
    keys: Integers = np.cumsum(~observations.follows_in(history), dtype=np.int64)
    if (integers(history[RETRACTED]) != LATEST).any():
        rows, keys, moments, values = _with_retractions(history, keys, revisions)
    else:
        rows = np.flatnonzero(run_starts(keys)) if revisions == "first" else np.arange(len(keys))
        keys, moments, values = keys[rows], moments[rows], observations.floats(history[VALUE])[rows]
    # Of the values of one moment, only the last is ever seen.
    seen = np.flatnonzero(np.roll(run_starts(keys) | run_starts(moments), -1))
    changes = seen[run_starts(keys[seen]) | (values[seen] != np.roll(values[seen], 1))]
    ends = np.where(np.roll(run_starts(keys[changes]), -1), LATEST, np.roll(moments[changes], -1))
    table = take(table, rows[changes]).append_column(VALID_FROM, to_arrow(moments[changes]))
    return keep(table.append_column(VALID_TO, to_arrow(ends)), ~np.isnan(values[changes]))


def _with_retractions(
    history: pa.Table, keys: Integers, revisions: Literal["first", "latest"]
) -> tuple[Integers, Integers, Integers, np.ndarray]:
    """For each moment at which a claim came or went: the row that then held, its key, the moment and its value."""
    vintages, gone = integers(history[VINTAGE]), integers(history[RETRACTED])
    went = gone != LATEST
    keys_and_moments = np.stack([np.append(keys, keys[went]), np.append(vintages, gone[went])])
    event_keys, moments = np.unique(keys_and_moments, axis=1)
    first, end = keys.searchsorted(event_keys), keys.searchsorted(event_keys, "right")
    winners = np.full(len(moments), -1)
    for place in range(int((end - first).max())):
        rows = np.minimum(first + place, end - 1)
        holds = (vintages[rows] <= moments) & (gone[rows] > moments)
        winners = np.where(holds & ((winners < 0) | (revisions == "latest")), rows, winners)
    values = np.where(winners < 0, np.nan, observations.floats(history[VALUE])[winners])
    return np.where(winners < 0, first, winners), event_keys, moments, values
