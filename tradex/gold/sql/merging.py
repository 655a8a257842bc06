"""Splitting an aggregate in two: a query for the totals of each chunk, and the original one over those totals."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

import duckdb
from msgspec import Struct

from tradex.gold.sql import engine
from tradex.gold.sql.analysis import Events, analyse, is_mergeable, tables_read
from tradex.gold.sql.syntax import Node, nodes, select_node, to_text

# The table from which a merging query reads what the slices gave.
PARTS = "tradex parts"

_AGGREGATES = ("count", "count_star", "count_if", "sum", "min", "max", "avg", "mean")
_OPAQUE = ("SUBQUERY", "STAR", "LAMBDA", "POSITIONAL_REFERENCE")
_PLAIN_TYPE = re.compile(
    r"BOOLEAN|U?(TINY|SMALL|BIG)INT|U?INTEGER|HUGEINT|DECIMAL\(.*\)|FLOAT|DOUBLE|VARCHAR|DATE|TIME"
    r"|TIMESTAMP( WITH TIME ZONE)?"
)


class SplitQuery(Struct, frozen=True):
    part: str
    merge: str
    # DuckDB's types of the columns of `part`.
    types: tuple[str, ...]
    event: str
    lookups: frozenset[str]


class _Unproved(Exception):
    """This part of the query cannot be merged."""


def part_columns(count: int) -> list[str]:
    return [f"part {number}" for number in range(1, count + 1)]


def are_plain(types: Sequence[str]) -> bool:
    """Whether values of these types come back from a Parquet file as they went in."""
    return all(map(_PLAIN_TYPE.fullmatch, types))


def split(db: engine.Connection, query: str, events: Events, timezone: str) -> SplitQuery | None:
    """The first aggregate in a query that can be merged, and that alone reads its event table."""
    root = select_node(query)
    for select, defined in _selects(root, []):
        original = dict(select)
        with suppress(_Unproved, duckdb.Error):
            return _split_at(db, query, root, select, defined, events, timezone)
        select.update(original)
    return None


def _selects(node: Node, defined: list[Node]) -> Iterator[tuple[Node, list[Node]]]:
    """Each SELECT that a query is built on, innermost first, with the WITH entries that it can see."""
    for entry in node["cte_map"]["map"]:
        yield from _selects(entry["value"]["query_node"], defined)
        defined = [*defined, entry]
    if node["type"] == "SELECT_NODE":
        tables = [node["from_table"]]
        for table in tables:
            if table["type"] == "JOIN":
                tables += [table["left"], table["right"]]
            elif table["type"] == "SUBQUERY":
                yield from _selects(table["subquery"]["node"], defined)
        if node["group_expressions"] or any(map(_aggregates, node["select_list"])):
            yield node, defined


def _split_at(
    db: engine.Connection, query: str, root: Node, select: Node, defined: list[Node], events: Events, timezone: str
) -> SplitQuery:
    alone = select | {"cte_map": select["cte_map"] | {"map": defined}}
    rows = select_node("SELECT *") | {key: alone[key] for key in ("cte_map", "from_table")}
    rewrite = _Rewrite(select, db.sql(to_text(rows)).columns)
    merging = rewrite.merging(db.sql(to_text(alone)).columns)
    part = to_text(alone | {"select_list": rewrite.items, "having": None, "qualify": None, "modifiers": []})
    types = tuple(map(str, db.sql(part).types))
    if not are_plain(types):
        raise _Unproved
    plan = engine.plan_of(db, part)
    event = _event_under(plan, rewrite.keys, events, timezone)

    rewrite.finish(types)
    select.update(merging)
    merge = to_text(root)
    columns = ", ".join(
        f"{engine.quoted(name)} {kind}" for name, kind in zip(part_columns(len(types)), types, strict=True)
    )
    db.execute(f"CREATE OR REPLACE TEMPORARY TABLE {engine.quoted(PARTS)} ({columns})")
    before, after = db.sql(query), db.sql(merge)
    if (before.columns, before.types) != (after.columns, after.types) or event in tables_read(
        engine.plan_of(db, merge)
    ):
        raise _Unproved
    return SplitQuery(part, merge, types, event, frozenset(tables_read(plan) - {event, ""}))


def _event_under(plan: Node, keys: Sequence[int], events: Events, timezone: str) -> str:
    """The event table of a plan that only takes exact totals of rows that pass one by one. Raises for any other."""
    holder = top = {"children": [deepcopy(plan)]}
    while holder["children"][-1]["type"] == "LOGICAL_MATERIALIZED_CTE":
        holder = holder["children"][-1]
    projection = holder["children"][-1]
    if projection["type"] != "LOGICAL_PROJECTION":
        raise _Unproved
    [totals] = projection["children"]
    if totals["type"] != "LOGICAL_AGGREGATE_AND_GROUP_BY" or not all(map(is_mergeable, totals.get("expressions", ()))):
        raise _Unproved
    groups = len(totals.get("groups", ()))
    # A macro may hide an aggregate in what looked like a key.
    used = [node for place in keys for node in nodes(projection["expressions"][place])]
    if any(node.get("type") == "BOUND_REF" and node.get("index", 0) >= groups for node in used):
        raise _Unproved
    holder["children"][-1] = totals["children"][0]
    rows = analyse(top["children"][0], events, timezone)
    if not rows.is_row_by_row or len(rows.events) != 1 or totals.get("grouping_sets") not in ([], [[*range(groups)]]):
        raise _Unproved
    return min(rows.events)


def _is_aggregate(node: Node) -> bool:
    return node.get("class") == "FUNCTION" and node["function_name"].lower() in _AGGREGATES


def _aggregates(expression: Node) -> bool:
    """Whether an expression looks at more than one row."""
    return any(_is_aggregate(node) or node.get("class") == "WINDOW" for node in nodes(expression))


def _is_constant(expression: Node) -> bool:
    """Literals, and operators, casts and intervals of them."""
    return all(
        node["class"] in ("CONSTANT", "CAST", "TYPE")
        or node.get("is_operator")
        or re.fullmatch(r"to_[a-z]+s|trunc", node.get("function_name", ""))
        for node in nodes(expression)
        if "class" in node
    )


def _expression(text: str) -> Node:
    return select_node(f"SELECT {text}")["select_list"][0]


def _column(place: int) -> str:
    return engine.quoted(part_columns(place + 1)[-1])


def _within(tree: Any, change: Callable[[Node], Node]) -> Any:
    """A copy of a tree with each outermost expression in it changed."""
    if isinstance(tree, list):
        return [_within(child, change) for child in tree]
    if not isinstance(tree, dict):
        return tree
    return change(tree) if "class" in tree else _inside(tree, change)


def _inside(node: Node, change: Callable[[Node], Node]) -> Node:
    return {key: child if key == "type_expr" else _within(child, change) for key, child in node.items()}


class _Rewrite:
    """One SELECT's formulas, written anew over columns that the query of a chunk is given as they are needed."""

    def __init__(self, select: Node, columns: Sequence[str]) -> None:
        self._select, self._columns = select, {column.lower() for column in columns}
        items = select["select_list"]
        self._aliases = [item["alias"].lower() for item in items]
        # Items keep their places and aliases, by which WHERE and GROUP BY may name them.
        self.items = [_expression("count(*)") if _aggregates(self._inlined(item, False)) else item for item in items]
        self.keys = [place for place, item in enumerate(self.items) if item is items[place]]
        self._totals: list[tuple[Node, str, list[int]]] = []

    def merging(self, names: Sequence[str]) -> Node:
        """The clauses that replace the SELECT's own. They are complete once `finish` has been called."""
        select = self._select
        items = [
            _expression(_column(place)) if place in self.keys else self._lifted(self._inlined(item, False))
            for place, item in enumerate(select["select_list"])
        ]
        for item, name in zip(items, names, strict=True):
            item["alias"] = name
        for group in select["group_expressions"]:
            if group["class"] != "CONSTANT":
                self._key(group)
        clauses = {key: _within(select[key], self._condition) for key in ("having", "qualify")}
        clauses["modifiers"] = [self._modifier(modifier) for modifier in select["modifiers"]]
        grouped = f"GROUP BY {', '.join(map(_column, self.keys))}" if self.keys else ""
        over_parts = select_node(f"SELECT 1 FROM {engine.quoted(PARTS)} {grouped}")
        return over_parts | clauses | {"select_list": items, "cte_map": select["cte_map"]}

    def finish(self, types: Sequence[str]) -> None:
        """Fill in how each aggregate is merged, now that the types of the chunks' totals are known."""
        for node, function, places in self._totals:
            column, kind = _column(places[0]), types[places[0]]
            if function in ("avg", "mean"):
                # DuckDB divides, so that the last digit is the one that it would give.
                unscaled = f"replace(sum({column})::VARCHAR, '.', '')::HUGEINT"
                state = f"{{'count': sum({_column(places[1])})::BIGINT, 'value': {unscaled}}}"
                text = f"finalize(to_aggregate_state({state}, 'avg', ['{'BIGINT' if kind == 'HUGEINT' else kind}']))"
            else:
                text = f"CAST({function if function in ('min', 'max') else 'sum'}({column}) AS {kind})"
            node.update(_expression(text) | {"alias": node.get("alias", "")})

    def _modifier(self, modifier: Node) -> Node:
        if modifier.get("distinct_on_targets"):
            raise _Unproved
        return _inside(modifier, self._order) if modifier["type"] == "ORDER_MODIFIER" else modifier

    def _order(self, expression: Node) -> Node:
        if expression["class"] == "STAR":
            return expression
        place = self._aliased(expression)
        return self._condition(expression) if place is None else _expression(str(place + 1))

    def _condition(self, expression: Node) -> Node:
        return self._lifted(self._inlined(expression, True))

    def _aliased(self, expression: Node) -> int | None:
        """The place of the item that an expression may name."""
        name, *more = expression.get("column_names") or [None]
        if more or name is None or name.lower() not in self._aliases:
            return None
        if self._aliases.count(name.lower()) > 1:
            raise _Unproved
        return self._aliases.index(name.lower())

    def _inlined(self, expression: Node, may_prefer_alias: bool) -> Node:
        """An expression with aliases written out. After the select list, a name that is also a column is unclear."""
        if expression["class"] in _OPAQUE:
            raise _Unproved
        if (place := self._aliased(expression)) is None:
            return _inside(expression, lambda e: self._inlined(e, may_prefer_alias and not _is_aggregate(expression)))
        item = self._select["select_list"][place]
        if self._aliases[place] not in self._columns:
            return self._inlined(item | {"alias": ""}, False)
        if may_prefer_alias and item.get("column_names") != expression["column_names"]:
            raise _Unproved
        return expression

    def _lifted(self, expression: Node) -> Node:
        if _is_aggregate(expression):
            return self._total(expression)
        if _aggregates(expression):
            return _inside(expression, self._lifted)
        return expression if _is_constant(expression) else self._key(expression)

    def _key(self, expression: Node) -> Node:
        is_all = self._select["aggregate_handling"] != "STANDARD_HANDLING"
        spelt = _spelt(expression)
        place = next((place for place in self.keys if _spelt(self.items[place]) == spelt), None)
        if place is None:
            # GROUP BY ALL would group by a further item as well.
            if is_all:
                raise _Unproved
            self.keys.append(place := self._added(expression))
        return _expression(_column(place))

    def _total(self, call: Node) -> Node:
        function = call["function_name"].lower()
        if len(call["arguments"]) > 1 or call["schema"]:
            raise _Unproved
        parts = ("sum", "count") if function in ("avg", "mean") else (function,)
        places = [self._added(call | {"function_name": name, "qualified_name": {"path": [name]}}) for name in parts]
        merged: Node = {}
        self._totals.append((merged, function, places))
        return merged

    def _added(self, expression: Node) -> int:
        self.items.append(expression | {"alias": ""})
        return len(self.items) - 1


def _spelt(expression: Node) -> str:
    return to_text(select_node("SELECT 1") | {"select_list": [expression | {"alias": ""}]})
