"""One schema for files whose columns differ."""

import pyarrow as pa

from tradex.readers.values.types import is_number, widen


def unite(known: pa.Schema, other: pa.Schema) -> pa.Schema:
    fields = {known_field.name.casefold(): known_field for known_field in known}
    for new in other:
        old = fields.get(new.name.casefold(), new)
        fields[new.name.casefold()] = pa.field(old.name, widen(old.type, new.type))
    return pa.schema(fields.values())


def turns_to_text(known: pa.Schema, other: pa.Schema) -> bool:
    texts = {column.name.casefold() for column in other if column.type == pa.string()}
    return any(is_number(column.type) and column.name.casefold() in texts for column in known)


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    present = set(table.column_names)
    columns = [table[f.name] if f.name in present else pa.nulls(table.num_rows, f.type) for f in schema]
    return pa.table(columns, schema)
