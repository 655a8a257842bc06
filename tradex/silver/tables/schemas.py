"""One schema for files whose columns differ."""

import pyarrow as pa

from tradex.readers.values.types import widen


def unite(known: pa.Schema, other: pa.Schema) -> pa.Schema:
    fields = {known_field.name.casefold(): known_field for known_field in known}
    for new in other:
        old = fields.get(new.name.casefold(), new)
        fields[new.name.casefold()] = pa.field(old.name, widen(old.type, new.type))
    return pa.schema(fields.values())


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    present = set(table.column_names)
    columns = [table[f.name] if f.name in present else pa.nulls(table.num_rows, f.type) for f in schema]
    return pa.table(columns, schema)
