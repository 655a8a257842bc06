"""The columns of a table that a query can read, so that a new one elsewhere leaves its kept pieces valid."""

import pyarrow as pa

from tradex.gold.sql import syntax


def read_by(query: str, schema: pa.Schema) -> pa.Schema:
    """The columns that a query names, or all of them if it can reach one without its name."""
    named, tables, alone = set[str](), set[str](), set[str]()
    for node in syntax.nodes(syntax.select_node(query)):
        is_unnamed = node.get("class") in ("STAR", "POSITIONAL_REFERENCE") or node.get("ref_type") == "NATURAL"
        if is_unnamed or node.get("type") in ("PIVOT", "SHOW_REF") or node.get("column_name_alias"):
            return schema
        if node.get("type") == "BASE_TABLE":
            tables |= {node["table_name"].lower(), node["alias"].lower()}
        path = [name.lower() for name in node.get("column_names", ())]
        named.update(path, (name.lower() for name in node.get("using_columns", ())))
        alone.update(path[-1:])
    # A table's name alone is its whole row.
    return schema if tables & alone else pa.schema([field for field in schema if field.name.lower() in named])
