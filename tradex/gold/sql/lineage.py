"""The column of a query's result that shows the event time, by which its readers cut it."""

from collections.abc import Mapping
from functools import lru_cache

import pyarrow as pa

from tradex.gold.sql import engine
from tradex.gold.sql.analysis import UNANALYSABLE, Events, Relation, analyse, depends_on_order
from tradex.gold.sql.times import LENGTHS, Time
from tradex.publish.coverage import TimeColumn

# The labels that a cut can read, and one that stands for those of an input.
_PASSED_ON = "text"
_READABLE = (None, "%Y", "%Y-%m", "%Y-%m-%d", _PASSED_ON)


def time_column(query: engine.Query, inputs: Mapping[str, TimeColumn | None]) -> TimeColumn | None:
    """The finest that comes from the time of an input, and is never blank."""
    times = {name: time for name, time in _lineage(query, _events(query, inputs))[0].items() if not time.blanked_by}
    dated = all(column.dated for column in inputs.values() if column)
    found = [
        TimeColumn((name,), time.grain, -time.shift, dated)
        for name, time in times.items()
        if time.label in _READABLE and time.shift is not None
    ]
    labelled = {time.label: name for name, time in times.items()}
    if "%Y" in labelled and "%m" in labelled:
        found.append(TimeColumn((labelled["%Y"], labelled["%m"]), "month", dated=dated))
    return min(found, key=lambda column: LENGTHS[column.grain], default=None)


def looks_ahead(query: engine.Query, inputs: Mapping[str, TimeColumn | None]) -> bool:
    """Whether events after the time or period of a row count in it, which no cut of the rows takes out."""
    column = time_column(query, inputs)
    return column is not None and _lineage(query, _events(query, inputs))[1].foresight > LENGTHS[column.grain]


def may_look_ahead(query: engine.Query, inputs: Mapping[str, TimeColumn | None], column: TimeColumn) -> bool:
    """Whether the events behind a row may lie further apart than its period is long, and two runs could show it.

    They cannot where a tie or a rounded float may fall another way over more rows.
    """
    spread = _lineage(query, _events(query, inputs))[1].spread
    if spread is not None and spread <= LENGTHS[column.grain]:
        return False
    with engine.over_no_rows(query) as db:
        try:
            return not depends_on_order(engine.plan_of(db, query.text))
        except UNANALYSABLE:
            return False


def _events(query: engine.Query, inputs: Mapping[str, TimeColumn | None]) -> Events:
    schemas = dict(query.schemas)
    return tuple((name, tuple(_times(column, schemas[name]).items())) for name, column in inputs.items() if column)


def _times(column: TimeColumn, schema: pa.Schema) -> dict[str, Time]:
    first, *second = column.columns
    kind, shift = schema.field(first).type, -column.shift
    if pa.types.is_integer(kind):
        return {first: Time("year", label="%Y")} | {month: Time("month", label="%m") for month in second}
    if not pa.types.is_temporal(kind):
        return {first: Time(column.grain, shift, label=_PASSED_ON)}
    if second:
        return {first: Time("day")} if pa.types.is_date(kind) else {}
    return {first: Time(column.grain, shift, unit=None if shift else "month")}


@lru_cache(256)
def _lineage(query: engine.Query, events: Events) -> tuple[dict[str, Time], Relation]:
    """The columns that come from an event time, and all that is known of the rows."""
    with engine.over_no_rows(query) as db:
        names = engine.distinct_names(db.sql(query.text).columns)
        try:
            rows = analyse(engine.plan_of(db, query.text), events, query.timezone)
        except UNANALYSABLE:
            return {}, Relation(None)
    # A cut would not bring back the rows that later ones have displaced.
    return {} if rows.is_displaced else {names[place]: time for place, time in rows.times.items()}, rows
