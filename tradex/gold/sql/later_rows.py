"""Whether the rows of a dataset after the cutoff could count in a query, going by the conditions on that dataset."""

from collections.abc import Iterator

import duckdb

from tradex.gold.sql import engine, syntax
from tradex.gold.sql.syntax import Node
from tradex.gold.sql.tables import Subset, table_files
from tradex.silver.views import View


def could_count(query: engine.Query, name: str, view: View, cutoff: int) -> bool:
    """False only if each SELECT that reads the dataset has a WHERE that none of those rows passes."""
    parts = list(syntax.nodes(syntax.select_node(query.text)))

    def is_it(node: Node) -> bool:
        return node.get("type") == "BASE_TABLE" and node["table_name"].lower() == name.lower()

    filtered = [
        (table, part["where_clause"])
        for part in parts
        if part.get("type") == "SELECT_NODE" and part["where_clause"]
        for table in filter(is_it, _kept_tables(part["from_table"]))
    ]
    if len(filtered) < sum(map(is_it, parts)):
        return True
    with table_files() as maker:
        paths = maker.of(view, None, Subset(first=cutoff + 1), query.timezone)
        with engine.session(query.timezone, maker, paths) as db:
            engine.define(db, query, {name: paths})
            try:
                return any(_passes(db, table, where) for table, where in filtered)
            except duckdb.Error:
                return True


def _kept_tables(source: Node) -> Iterator[Node]:
    """The tables of a FROM whose rows reach its WHERE as they are, and decide nothing about other rows."""
    if source["type"] != "JOIN":
        yield source
    elif source["ref_type"] in ("REGULAR", "CROSS") and source["join_type"] in ("INNER", "LEFT"):
        yield from _kept_tables(source["left"])
        if source["join_type"] == "INNER":
            yield from _kept_tables(source["right"])


def _passes(db: engine.Connection, table: Node, where: Node) -> bool:
    """Whether a row meets all those conditions that read this table alone."""
    probe = syntax.select_node("SELECT 1 FROM t LIMIT 1") | {"from_table": table}
    conjunction = syntax.select_node("SELECT true AND true")["select_list"][0]
    own = conjunction["children"]
    for condition in where["children"] if where["type"] == conjunction["type"] else [where]:
        if not any(part.get("class") == "SUBQUERY" for part in syntax.nodes(condition)):
            try:
                db.sql(syntax.to_text(probe | {"where_clause": condition}))
            except duckdb.BinderException:
                continue
            own.append(condition)
    return bool(db.sql(syntax.to_text(probe | {"where_clause": conjunction})).fetchall())
