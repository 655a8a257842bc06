"""A query as DuckDB parses it: the tables it reads, what it may not do, and a fixed order for its rows."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

import duckdb

from tradex import limits
from tradex.errors import FormulaError

Node = dict[str, Any]

SEALED: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    # With more threads, a sum of floats and the winner of a tie would differ from run to run.
    "threads": 1,
}
_ROW_MAKERS = {"range", "generate_series", "unnest", "json_each", "json_tree"}
_SETTINGS = {"current_setting", "getvariable", "getenv", "setseed", "sleep_ms", "write_log"}
_CLOCK_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
# The functions that read the clock, chance or the session. A test holds this against DuckDB's own catalog.
UNSTEADY = _CLOCK_WORDS | {
    *("now", "today", "ago", "get_current_time", "get_current_timestamp", "transaction_timestamp"),
    *("current_localtime", "current_localtimestamp", "pg_conf_load_time", "pg_postmaster_start_time"),
    *("random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "reservoir_quantile"),
    *("txid_current", "current_transaction_id", "current_connection_id", "current_query", "current_query_id"),
    *("nextval", "currval", "setval", "stats", "vector_type"),
}


@cache
def _parser() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={**SEALED, "enable_external_access": False})


def _call(function: str, text: str) -> str:
    with _parser().cursor() as cursor:
        return cursor.execute(f"SELECT {function}(?)", [text]).fetchall()[0][0]


def parse(query: str) -> Node:
    if len(query) > limits.QUERY_CHARACTERS:
        raise FormulaError(f"A query is at most {limits.QUERY_CHARACTERS:,} characters long. Split it into reports.")
    try:
        with _parser().cursor() as cursor:
            kinds = [statement.type.name for statement in cursor.extract_statements(query)]
        tree = json.loads(_call("json_serialize_sql", query))
    except duckdb.Error as error:
        raise FormulaError(str(error)) from None
    except RecursionError:
        raise FormulaError("The query is nested too deeply. Split it into reports.") from None
    if kinds != ["SELECT"] or tree["error"]:
        hint = " A PIVOT must list its columns: ON column IN ('a', 'b')." if "pivot" in query.lower() else ""
        raise FormulaError(f"A query is one SELECT, and changes nothing.{hint}")
    for node in nodes(tree):
        _require_allowed(node)
    return tree


def _walk(tree: Node) -> Iterator[tuple[Node, frozenset[str]]]:
    """Every node, with the names that WITH has defined there."""
    pending: list[tuple[Any, frozenset[str]]] = [(tree, frozenset())]
    while pending:
        node, defined = pending.pop()
        if isinstance(node, list):
            pending += [(child, defined) for child in reversed(node)]
        elif isinstance(node, dict):
            children = []
            for entry in node.get("cte_map", {}).get("map", ()):
                children.append((entry["value"], defined))
                defined |= {entry["key"].lower()}
            if node.get("type") == "RECURSIVE_CTE_NODE":
                defined |= {node["cte_name"].lower()}
            yield node, defined
            children += [(child, defined) for key, child in node.items() if key != "cte_map"]
            pending += reversed(children)


def nodes(tree: Node) -> Iterator[Node]:
    """Every node of a syntax tree or a plan."""
    return (node for node, _ in _walk(tree))


def select_node(query: str) -> Node:
    """The tree of a query that is known to be sound."""
    return json.loads(_call("json_serialize_sql", query))["statements"][0]["node"]


def to_text(node: Node) -> str:
    return _call("json_deserialize_sql", json.dumps({"error": False, "statements": [{"node": node}]}))


def _require_allowed(node: Node) -> None:
    called = node["function"].get("function_name", "") if node.get("type") == "TABLE_FUNCTION" else None
    if called is not None and called.lower() not in _ROW_MAKERS:
        raise FormulaError(f"A query reads only datasets, reports and metrics, by name. It cannot call {called}().")
    if node.get("function_name", "").lower() in _SETTINGS:
        raise FormulaError(f"A query cannot call {node['function_name']}().")
    if node.get("type") == "SHOW_REF" and not node["query"]:
        raise FormulaError("`tradex status` lists the tables, and DESCRIBE name gives the columns of one.")
    if node.get("type") in ("INSERT_QUERY_NODE", "UPDATE_QUERY_NODE", "DELETE_QUERY_NODE", "COPY_QUERY_NODE"):
        raise FormulaError("A query is one SELECT, and changes nothing.")


def require_steady(tree: Node) -> None:
    """A report is recomputed only when its inputs change, so nothing else may decide its rows."""
    for node in nodes(tree):
        if (sample := node.get("sample")) and not sample["repeatable"]:
            raise FormulaError(
                "A report cannot take a random sample, as its rows would differ from run to run. "
                "Pick rows by their key instead, as in WHERE hash(id) % 10 = 0."
            )
        word = ".".join(node["column_names"]).lower() if node.get("type") == "COLUMN_REF" else ""
        used = word if word in _CLOCK_WORDS else node.get("function_name", "").lower()
        if used in UNSTEADY or (used == "age" and _argument_count(node) < 2):
            raise FormulaError(
                f"A report cannot use {'age with one argument' if used == 'age' else used}, "
                "as its rows would depend on when it ran. "
                "For the present, use the newest time in the data, such as (SELECT max(day) FROM sales)."
            )


def _argument_count(call: Node) -> int:
    """In `sold.age()`, what looks like a schema is the first argument."""
    return len(call["arguments"]) + (call["schema"].lower() not in ("", "main", "system"))


def table_paths(tree: Node) -> list[tuple[str, ...]]:
    """The tables that a query names, each cut at its unquoted dots."""
    found = []
    for node, defined in _walk(tree):
        if node.get("type") == "BASE_TABLE":
            path = tuple(part for part in (node["catalog_name"], node["schema_name"], node["table_name"]) if part)
            if len(path) == 2 and path[0].lower() == "main":
                # A table, even where WITH defines its name.
                found.append(path[1:])
            elif len(path) > 1 or path[0].lower() not in defined:
                found.append(path)
    return list(dict.fromkeys(found))


def in_fixed_order(query: str, width: int) -> str:
    """The query, with its own columns to break the ties that its ORDER BY leaves, or to stand for one."""
    node = select_node(query)
    modifiers = node["modifiers"]
    order = next((modifier for modifier in modifiers if modifier["type"] == "ORDER_MODIFIER"), None)
    is_complete = order and order["orders"][0]["expression"]["type"] == "STAR"
    if is_complete or (order is None and _keeps_order(node, {})):
        return _unterminated(query)
    positions = ", ".join(str(place + 1) for place in range(width))
    [tie_breaks] = select_node(f"SELECT 1 ORDER BY {positions}")["modifiers"]
    if order:
        order["orders"] += tie_breaks["orders"]
    else:
        modifiers.insert(sum(modifier["type"] == "DISTINCT_MODIFIER" for modifier in modifiers), tie_breaks)
    return to_text(node)


def _unterminated(query: str) -> str:
    """A query up to its semicolon, so that it can stand inside another."""
    text = query.encode()
    return text[: next((at for at, _ in duckdb.tokenize(query) if text[at : at + 1] == b";"), None)].decode()


def _keeps_order(node: Node, defined: dict[str, Node]) -> bool:
    """Whether rows only pass through, from a table or a sorted subquery, whose order its reader expects to see."""
    modifiers = {modifier["type"] for modifier in node["modifiers"]}
    if "ORDER_MODIFIER" in modifiers:
        return True
    if node["type"] != "SELECT_NODE" or "DISTINCT_MODIFIER" in modifiers:
        return False
    if node["group_expressions"] or node["aggregate_handling"] != "STANDARD_HANDLING":
        return False
    formulas = {key: node[key] for key in ("select_list", "where_clause", "qualify")}
    if any(part.get("class") in ("WINDOW", "SUBQUERY") for part in nodes(formulas)):
        return False
    defined = defined | {entry["key"].lower(): entry["value"]["query_node"] for entry in node["cte_map"]["map"]}
    source = node["from_table"]
    if source["type"] == "SUBQUERY":
        return _keeps_order(source["subquery"]["node"], defined)
    is_bare = source["type"] == "BASE_TABLE" and not source["schema_name"]
    if is_bare and (inner := defined.pop(source["table_name"].lower(), None)):
        return _keeps_order(inner, defined)
    return source["type"] not in ("JOIN", "PIVOT")
