"""The choice of how a query is redone: the first plan that is proved for it, or else whole."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from tradex.clock import DAY, HOUR, to_micros
from tradex.config.results import Incremental
from tradex.gold.sql import engine, merging, syntax
from tradex.gold.sql.analysis import UNANALYSABLE, Events, Relation, analyse, depends_on_order, tables_read
from tradex.gold.sql.times import Time, Unit

Kind = Literal["chunks", "periods", "totals", "promise", "whole"]

# Past this, each month would read so many others that one run over all rows is quicker.
_LONGEST_REACH = 62 * DAY


class Reach(Struct, frozen=True):
    """A row of the result depends only on events at most this long before or after the time in one column."""

    place: int
    before: int
    after: int


class Recipe(Struct, frozen=True):
    """How to compute a query from slices of its event tables."""

    kind: Kind
    # The query for one slice.
    part: str
    # Why it is whole, if it is.
    doubt: str = ""
    # The tables that `part` reads a slice of, and those that it reads whole.
    events: frozenset[str] = frozenset()
    lookups: frozenset[str] = frozenset()
    # The query that makes the result of the slices' rows, and their types. Without it, each slice gives one file.
    merge: str | None = None
    types: tuple[str, ...] = ()
    unit: Unit = "month"
    # Set where a period needs rows of its neighbours.
    reach: Reach | None = None
    is_promised: bool = False
    is_descending: bool = False
    # The columns by which another query can take the result's files for periods: see `Work`.
    time_columns: tuple[str, ...] = ()
    # Whether ties or sums of floats may give the slices another right answer than one run over all rows.
    depends_on_order: bool = False

    @property
    def is_by_period(self) -> bool:
        return self.kind in ("periods", "promise")


@lru_cache(256)
def choose(query: engine.Query, events: Events, promise: Incremental | None) -> Recipe:
    with engine.over_no_rows(query) as db:
        try:
            return _Choice(db, query.text, events, query.timezone).best(promise)
        except UNANALYSABLE:
            return Recipe("whole", query.text, "DuckDB gives no plan of it that can be analysed")


class _Choice:
    def __init__(self, db: engine.Connection, query: str, events: Events, timezone: str) -> None:
        self.db, self.query, self.events, self.timezone = db, query, events, timezone
        asked = db.sql(query)
        self.names, self.types = engine.distinct_names(asked.columns), tuple(map(str, asked.types))
        ordered = syntax.in_fixed_order(query, len(self.names))
        self.plan = top = engine.plan_of(db, ordered)
        self.rows = analyse(self.plan, events, timezone)
        while top["type"] == "LOGICAL_MATERIALIZED_CTE":
            top = top["children"][1]
        # The result's order, if it is by its own columns: slices can then be put in that order too.
        self.orders = _orders(top) if _is_sorted(ordered) else None
        self.is_row_by_row = self.rows.is_row_by_row
        if self.orders:
            self.is_row_by_row = analyse(_without(self.plan, top), events, timezone).is_row_by_row
        self.base = Recipe(
            "whole",
            query,
            events=self.rows.events,
            lookups=frozenset(tables_read(self.plan) - self.rows.events - {""}),
            depends_on_order=depends_on_order(self.plan),
        )

    def best(self, promise: Incremental | None) -> Recipe:
        if not self.rows.events:
            return replace(self.base, doubt="it reads no table with an event time, and no report stored in parts")
        for node in syntax.nodes(syntax.select_node(self.query)):
            if node.get("class") == "COLLATE" or node.get("sample"):
                return replace(self.base, doubt=f"it has a {'SAMPLE' if node.get('sample') else 'COLLATE'}")
        unproved = replace(self.base, doubt=self._doubt())
        if proved := self._proved():
            return proved
        if promise:
            unproved = replace(unproved, reach=self._promised(promise), is_promised=True)
            return self._by_reach(replace(unproved, kind="promise")) or unproved
        if not (split := merging.split(self.db, self.query, self.events, self.timezone)):
            return unproved
        parts = {"part": split.part, "merge": split.merge, "types": split.types, "lookups": split.lookups}
        return replace(self.base, kind="totals", events=frozenset([split.event]), **parts)

    def _doubt(self) -> str:
        if self.rows.doubt:
            return self.rows.doubt
        if not self.orders:
            return "its rows are not ordered by its own columns"
        if not merging.are_plain(self.types):
            return "it has a column that is no number, text, date or time, and its first order is not by time"
        return "none of its columns tells a period that its rows stay near"

    def _proved(self) -> Recipe | None:
        rows = self.rows
        is_chunked = self.is_row_by_row and len(rows.events) == 1
        if not self.orders:
            return self._in_files(replace(self.base, kind="chunks")) if is_chunked else None
        times = {place: time for place, time in rows.times.items() if not time.blanked_by}
        periods = replace(self.base, kind="periods", unit=rows.unit or "month")
        leader = times.get(self.orders[0].place)
        if rows.unit and leader and leader.unit in ("month", rows.unit):
            return self._in_files(periods)
        reaches = {place: _reach(rows, place, time) for place, time in times.items()}
        if reach := reaches.get(self.orders[0].place):
            return self._by_reach(replace(periods, unit="month", reach=reach))
        if is_chunked or rows.unit:
            return self._gathered(replace(self.base, kind="chunks") if is_chunked else periods)
        reach = min(filter(None, reaches.values()), key=lambda reach: reach.before + reach.after, default=None)
        return self._by_reach(replace(periods, reach=reach))

    def _promised(self, promise: Incremental) -> Reach:
        place = self.names.index(promise.time)
        reach = to_micros(promise.reach)
        # A day may have 25 hours.
        reach += HOUR if reach >= DAY else 0
        # The reach of a week or a month begins at its ends.
        time = self.rows.times.get(place, Time())
        is_in_its_day = time.unit and time.grain in ("instant", "hour", "day")
        return Reach(place, reach, reach) if is_in_its_day else Reach(place, reach + time.before, reach + time.after)

    def _by_reach(self, recipe: Recipe) -> Recipe | None:
        if not (self.orders and recipe.reach):
            return None
        if self.orders[0].place != recipe.reach.place:
            return self._gathered(recipe)
        return replace(self._in_files(recipe), time_columns=(self.names[recipe.reach.place],))

    def _in_files(self, recipe: Recipe) -> Recipe:
        dated = {place: time for place, time in self.rows.times.items() if not (time.label or time.blanked_by)}
        finest = sorted(dated, key=lambda place: (dated[place].unit != "month", dated[place].width))
        in_step = [place for place in finest if dated[place].unit == self.rows.unit == "month"]
        names = tuple(self.names[place] for place in in_step or finest[:1])
        return replace(recipe, time_columns=names, is_descending=bool(self.orders and self.orders[0].is_descending))

    def _gathered(self, recipe: Recipe) -> Recipe | None:
        """The order mixes the slices' rows, so they are sorted into one file."""
        if not (self.orders and merging.are_plain(self.types)):
            return None
        columns = zip(merging.part_columns(len(self.names)), self.names, strict=True)
        items = ", ".join(f"{engine.quoted(column)} AS {engine.quoted(name)}" for column, name in columns)
        orders = ", ".join(order.text for order in self.orders)
        merge = f"SELECT {items} FROM {engine.quoted(merging.PARTS)} ORDER BY {orders}"
        # Written anew, the query has no semicolon or comment at its end, and can stand inside another.
        part = syntax.to_text(syntax.select_node(self.query))
        return replace(recipe, part=part, merge=merge, types=self.types)


class _Order(Struct, frozen=True):
    place: int
    is_descending: bool
    nulls: str

    @property
    def text(self) -> str:
        return f"{self.place + 1} {'DESC' if self.is_descending else 'ASC'} {self.nulls}"


def _is_sorted(query: str) -> bool:
    """Whether the outermost query has an ORDER BY. That of a subquery leaves ties to chance."""
    return any(modifier["type"] == "ORDER_MODIFIER" for modifier in syntax.select_node(query)["modifiers"])


def _orders(top: syntax.Node) -> Sequence[_Order] | None:
    orders = top["orders"] if top["type"] == "LOGICAL_ORDER_BY" else ()
    if not orders or any(order["expression"]["type"] != "BOUND_REF" for order in orders):
        return None
    return [_Order(it["expression"].get("index", 0), it["type"] == "DESCENDING", it["null_order"]) for it in orders]


def _without(plan: syntax.Node, top: syntax.Node) -> syntax.Node:
    """A plan less its last operator, which lies under its WITH entries."""
    if plan is top:
        return top["children"][0]
    return plan | {"children": [plan["children"][0], _without(plan["children"][1], top)]}


def _reach(rows: Relation, place: int, time: Time) -> Reach | None:
    if rows.spread is None or time.label or time.width + 2 * rows.spread > _LONGEST_REACH:
        return None
    # A day more, since a zone's offset has been known to change by as much.
    return Reach(place, time.before + rows.spread + DAY, time.after + rows.spread + DAY)
