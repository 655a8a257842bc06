"""How far a query can be split, read off DuckDB's bound plan, in which names, types and macros are resolved.

Only what is listed here is taken as proved. Any other operator over rows with an event time is a doubt.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import count

import duckdb
from msgspec import Struct, field
from msgspec.structs import replace

from tradex.clock import LATEST
from tradex.gold.sql.syntax import Node, nodes
from tradex.gold.sql.times import LENGTHS, Time, Unit, coarsest, either, time_of

# For each input that changes in parts, its columns that come from its event time. Any other input is a lookup.
Events = tuple[tuple[str, tuple[tuple[str, Time], ...]], ...]

# DuckDB cannot give every plan, and one may have a form that is not known here.
UNANALYSABLE = (duckdb.Error, LookupError, RecursionError)

_KEEPS_RIGHT = ("RIGHT", "FULL")
_PAIRING = ("INNER", "LEFT", "RIGHT", "FULL", "SINGLE")
_EXACT_TYPES = ("BOOLEAN", "TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT", "DECIMAL")
_RANKS = ("WINDOW_RANK", "WINDOW_RANK_DENSE")
_TAKE_LOWEST = ("min", "arg_min", "argmin", "min_by")
_SEE_LATER_ROWS = ("WINDOW_LEAD", "WINDOW_NTILE", "WINDOW_PERCENT_RANK", "WINDOW_CUME_DIST")


class Relation(Struct, frozen=True):
    """What is proved of the rows that an operator gives."""

    # None if it is not known how many columns there are.
    width: int | None
    times: dict[int, Time] = field(default_factory=dict)
    events: frozenset[str] = frozenset()
    # Each row comes from one event row, whatever the others hold.
    is_row_by_row: bool = True
    # The events behind a row lie in one calendar month, or in one year.
    unit: Unit | None = "month"
    # The events behind a row lie at most this far apart.
    spread: int | None = 0
    # What in the query keeps it from being split, as a phrase for the user.
    doubt: str | None = None
    # Later events take the place of earlier ones, as in each customer's last order, the last 30 days, or a top ten.
    is_displaced: bool = False
    # It has the newest time of each group, by which a join may pick such rows.
    has_newest: bool = False
    # It has a column that counts from the newest of all its events, by which any condition may pick such rows.
    counts_back: bool = False
    # The length of the longest period whose later events count in a row, as in a share of its total.
    foresight: int = 0
    is_oldest_first: bool = False

    def seeing_all_of(self, keys: Iterable[Time | None]) -> "Relation":
        period = min((LENGTHS[key.grain] for key in keys if key and key.shift is not None), default=LATEST)
        return replace(self, foresight=max(self.foresight, period)) if self.events else self

    def displaced_if(self, holds: bool) -> "Relation":
        return replace(self, is_displaced=True) if holds and self.events else self

    def doubted(self, reason: str) -> "Relation":
        if not self.events:
            return self
        return replace(self, is_row_by_row=False, unit=None, spread=None, doubt=self.doubt or reason)

    def within(self, keys: Iterable[Time | None], otherwise: str) -> "Relation":
        """The relation once rows that agree on some keys have been looked at together."""
        known = [key for key in keys if key and not key.blanked_by]
        units = {key.unit for key in known}
        if {"%Y", "%m"} <= {key.label for key in known}:
            units.add("month")
        unit = coarsest([self.unit, "month" if "month" in units else "year" if "year" in units else None])
        widths = [key.width for key in known if not key.label]
        spread = min(widths) + 2 * self.spread if widths and self.spread is not None else None
        if not self.events or (unit is None and spread is None):
            return self.doubted(otherwise)
        return replace(self, is_row_by_row=False, unit=unit, spread=spread)


def analyse(plan: Node, events: Events, timezone: str) -> Relation:
    return _Analysis(events, timezone).of(plan)


def tables_read(plan: Node) -> set[str]:
    return {_table(node) for node in nodes(plan) if node.get("type") == "LOGICAL_GET"}


def is_mergeable(aggregate: Node) -> bool:
    """Whether an aggregate of all rows follows exactly from those of any parts of them."""
    if aggregate.get("aggregate_type") != "NON_DISTINCT" or aggregate.get("order_bys"):
        return False
    return _ignores_order(aggregate) and len(aggregate.get("children", ())) <= 1


def depends_on_order(plan: Node) -> bool:
    """Whether ties or sums of floats may let two right answers differ."""

    def may_differ(node: Node) -> bool:
        if node.get("expression_class") == "BOUND_AGGREGATE":
            return not _ignores_order(node)
        if node.get("expression_class") == "BOUND_WINDOW":
            return node["type"] not in _RANKS
        return node.get("distinct_type") == "DISTINCT_ON" or node.get("type") == "LOGICAL_ASOF_JOIN"

    below_root = nodes({"children": plan.get("children", [])})
    return any(map(may_differ, nodes(plan))) or any(node.get("type") == "LOGICAL_LIMIT" for node in below_root)


def _ignores_order(aggregate: Node) -> bool:
    function = aggregate["qname"]["path"][-1]
    if function in ("sum", "avg", "mean"):
        return all(kind in _EXACT_TYPES for kind in _argument_types(aggregate))
    return function in ("count", "count_star", "count_if", "min", "max")


def _spelt(aggregate: Node) -> str:
    function = aggregate["qname"]["path"][-1]
    if aggregate.get("aggregate_type") == "DISTINCT":
        return f"{function}(DISTINCT)"
    return f"{function}() of floats" if "DOUBLE" in _argument_types(aggregate) else f"{function}()"


def _argument_types(call: Node) -> list[str]:
    return [(it["value"]["type"] if "value" in it else it["return_type"])["id"] for it in call.get("children", ())]


def _table(scan: Node) -> str:
    return scan.get("function_data", {}).get("table", "")


def _together(sides: Sequence[Relation], width: int | None, times: dict[int, Time]) -> Relation:
    spreads = [side.spread for side in sides if side.spread is not None]
    return Relation(
        width,
        times,
        frozenset().union(*(side.events for side in sides)),
        all(side.is_row_by_row for side in sides),
        coarsest(side.unit for side in sides),
        max(spreads, default=0) if len(spreads) == len(sides) else None,
        next((side.doubt for side in sides if side.doubt), None),
        any(side.is_displaced for side in sides),
        any(side.has_newest for side in sides),
        any(side.counts_back for side in sides),
        max((side.foresight for side in sides), default=0),
    )


def _blanked(times: Mapping[int, Time], join: int | None, offset: int = 0) -> dict[int, Time]:
    more = {join} if join else set()
    return {place + offset: replace(time, blanked_by=time.blanked_by | more) for place, time in times.items()}


def _has_period(keys: Iterable[Time | None]) -> bool:
    """Whether one of them is a time or a period that a cut can go by."""
    return any(key and key.shift is not None for key in keys)


def _known(times: Iterable[Time | None]) -> dict[int, Time]:
    return {place: time for place, time in enumerate(times) if time}


class _Analysis:
    def __init__(self, events: Events, timezone: str) -> None:
        self.events, self.timezone = {name: dict(times) for name, times in events}, timezone
        self._defined: dict[int, Relation] = {}
        self._joins: Iterator[int] = count(1)
        self._rules: dict[str, Callable[..., Relation]] = {
            "GET": self._scan,
            "CTE_REF": self._reference,
            "FILTER": lambda _, rows: rows.displaced_if(rows.counts_back),
            "ORDER_BY": self._order,
            "LIMIT": lambda _, rows: rows.doubted("it has a LIMIT").displaced_if(not rows.is_oldest_first),
            "PROJECTION": self._projection,
            "UNNEST": self._widened,
            "WINDOW": self._window,
            "DISTINCT": self._distinct,
            "AGGREGATE_AND_GROUP_BY": self._groups,
            **dict.fromkeys(("COMPARISON_JOIN", "ANY_JOIN", "ASOF_JOIN", "CROSS_PRODUCT"), self._join),
            **dict.fromkeys(("UNION", "EXCEPT", "INTERSECT"), self._set_operation),
        }

    def of(self, node: Node) -> Relation:
        operator, children = node["type"].removeprefix("LOGICAL_"), node.get("children", [])
        if operator == "MATERIALIZED_CTE":
            self._defined[node.get("table_index", 0)] = self.of(children[0])
            return self.of(children[1])
        sides = [self.of(child) for child in children]
        # These would renumber the columns. A correlated subquery may bring them.
        is_remapped = any(value for key, value in node.items() if key.endswith(("projection_map", "projections")))
        if operator not in self._rules or is_remapped or (operator == "GET" and sides):
            what = "correlated subquery" if operator in self._rules else operator.replace("_", " ").lower()
            return _together(sides, None, {}).doubted(f"it has a {what}")
        return self._rules[operator](node, *sides)

    def _times(self, expressions: Iterable[Node], rows: Relation) -> list[Time | None]:
        return [time_of(expression, rows.times, self.timezone) for expression in expressions]

    def _takes_newest(self, call: Node, rows: Relation) -> bool:
        """Whether an aggregate, a window or a DISTINCT ON starts from the latest event time."""
        orders = (call.get("order_by") or call).get("orders", ())
        leading = [order["expression"] for order in orders if order["type"] == "DESCENDING"]
        if "qname" in call and call["qname"]["path"][-1] == "max":
            leading += call["children"]
        return any(self._times(leading, rows))

    def _looks_only_back(self, call: Node, rows: Relation) -> bool:
        """Whether later events leave an aggregate or a window as it is: a first time, or a running total."""
        function = call["qname"]["path"][-1] if "qname" in call else None
        if function in _TAKE_LOWEST and any(self._times(call["children"][-1:], rows)):
            return True
        if function == "first" and self._is_oldest_first(call.get("order_bys") or {}, rows):
            return True
        looks_on = call["type"] in _SEE_LATER_ROWS or "FOLLOWING" in call.get("end", "")
        return not looks_on and self._is_oldest_first(call, rows)

    def _is_oldest_first(self, node: Node, rows: Relation) -> bool:
        rising = [order["expression"] for order in node.get("orders", ())[:1] if order["type"] != "DESCENDING"]
        return any(self._times(rising, rows))

    def _scan(self, node: Node) -> Relation:
        if (table := _table(node)) not in self.events:
            return Relation(len(node["column_indexes"]) if table and node.get("column_indexes") else None)
        names = dict(enumerate(node["names"]))
        read = [self.events[table].get(names.get(column.get("index", 0), "")) for column in node["column_indexes"]]
        return Relation(len(read) or None, _known(read), frozenset([table]))

    def _reference(self, node: Node) -> Relation:
        rows = self._defined.get(node.get("cte_index", 0), Relation(None))
        # Two readers of one full join may each find another side blank.
        blank = {place: time for place, time in rows.times.items() if time.blanked_by}
        return replace(rows, times=rows.times | _blanked(blank, next(self._joins)))

    def _projection(self, node: Node, rows: Relation) -> Relation:
        return replace(rows, width=len(node["expressions"]), times=_known(self._times(node["expressions"], rows)))

    def _widened(self, node: Node, rows: Relation) -> Relation:
        return replace(rows, width=rows.width and rows.width + len(node["expressions"]))

    def _order(self, node: Node, rows: Relation) -> Relation:
        return replace(rows, is_row_by_row=not rows.events, is_oldest_first=self._is_oldest_first(node, rows))

    def _window(self, node: Node, rows: Relation) -> Relation:
        for window in node["expressions"]:
            keys = self._times(window.get("partitions", ()), rows)
            if not _has_period(keys) and self._takes_newest(window, rows):
                rows = replace(rows, counts_back=True)
            if not self._looks_only_back(window, rows):
                rows = rows.seeing_all_of(keys)
            rows = rows.within(keys, "it has a window that is not partitioned by a period of the event time")
        return self._widened(node, rows)

    def _distinct(self, node: Node, rows: Relation) -> Relation:
        keys = self._times(node["distinct_targets"], rows)
        rows = rows.displaced_if(not _has_period(keys) and self._takes_newest(node, rows))
        return rows.within(keys, "its DISTINCT spans periods of the event time")

    def _groups(self, node: Node, rows: Relation) -> Relation:
        keys, sets = self._times(node.get("groups", ()), rows), node.get("grouping_sets", [])
        if node.get("grouping_functions") or sets not in ([], [list(range(len(keys)))]):
            return replace(rows.doubted("it has ROLLUP, CUBE or GROUPING SETS"), width=None, times={})
        hindrances = [_spelt(total) for total in node.get("expressions", ()) if not is_mergeable(total)]
        what = f"takes {hindrances[0]}" if hindrances else "has a subquery or an aggregate that reaches"
        if not _has_period(keys) and any(self._takes_newest(total, rows) for total in node.get("expressions", ())):
            rows = replace(rows, has_newest=True, counts_back=rows.counts_back or not keys)
        if not _has_period(keys) and not all(
            self._looks_only_back(total, rows) for total in node.get("expressions", ())
        ):
            rows = rows.seeing_all_of(keys)
        grouped = rows.within(keys, f"it {what} across periods of the event time")
        return replace(grouped, width=len(keys) + len(node.get("expressions", ())), times=_known(keys))

    def _join(self, node: Node, left: Relation, right: Relation) -> Relation:
        kind, number = node.get("join_type", "INNER"), next(self._joins)
        if kind not in (*_PAIRING, "SEMI", "ANTI", "MARK"):
            return _together([left, right], None, {}).doubted(f"it has a {kind} join")
        times = _blanked(left.times, -number if kind in _KEEPS_RIGHT else None)
        added = right.width if kind in _PAIRING else int(kind == "MARK")
        if kind in _PAIRING and left.width:
            times |= _blanked(right.times, None if kind in ("INNER", "RIGHT") else number, left.width)
        joined = _together([left, right], None if left.width is None or added is None else left.width + added, times)
        joined = joined.displaced_if(joined.counts_back and node["type"] != "LOGICAL_CROSS_PRODUCT")
        if left.events and right.events:
            # Whether IN gives false or NULL depends on all the rows to its right.
            is_plain = node["type"] == "LOGICAL_COMPARISON_JOIN" and kind not in ("MARK", "SINGLE")
            equal = [pair for pair in node.get("conditions", ()) if pair.get("comparison") == "COMPARE_EQUAL"]
            lefts = self._times((pair["left"] for pair in equal), left)
            rights = self._times((pair["right"] for pair in equal), right)
            joined = joined.displaced_if((any(lefts) and right.has_newest) or (any(rights) and left.has_newest))
            keys = map(either, lefts, rights) if is_plain else ()
            names = " and ".join(sorted(joined.events))
            return joined.within(keys, f"it joins rows of {names} on something other than their time or period")
        if left.events:
            is_driven = kind not in _KEEPS_RIGHT
        else:
            is_driven = kind in ("INNER", "RIGHT") and node["type"] != "LOGICAL_ASOF_JOIN"
        names = " and ".join(sorted(joined.events))
        return joined if is_driven else joined.doubted(f"a join or subquery keeps rows that match none of {names}")

    def _set_operation(self, node: Node, *sides: Relation) -> Relation:
        places = range(node["column_count"])
        times = _known(reduce(either, [side.times.get(place) for side in sides]) for place in places)
        rows = _together(sides, len(places), times)
        if not all(side.events for side in sides):
            return rows.doubted("it combines rows that have an event time with rows that have none")
        if node["type"] == "LOGICAL_UNION" and node.get("setop_all"):
            return rows
        return rows.within(times.values(), "its UNION, EXCEPT or INTERSECT spans periods of the event time")
