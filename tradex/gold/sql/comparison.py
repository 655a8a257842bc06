"""Comparing two sets of rows in Parquet files, in any order and of any size."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
from msgspec import Struct

from tradex.gold.sql import engine
from tradex.gold.sql.tables import table_files
from tradex.silver.quarantine import spell

# Floats that were summed in another order differ by far less than this share.
_TOLERANCE = 1e-9


class Mismatch(Struct, frozen=True):
    """A row that only the first side has, and one that only the second has, as text. Either may be None."""

    first: str | None
    second: str | None

    def told(self, first: str, second: str) -> str:
        """The difference in words, given a name for each side."""
        if self.first and self.second:
            return f"{first} has ({self.first}), where {second} has ({self.second})"
        one, other = (first, second) if self.first else (second, first)
        return f"{one} has ({self.first or self.second}), which {other} lacks"


def compare(
    first: Sequence[Path], second: Sequence[Path], schema: pa.Schema, timezone: str, where: str = "true"
) -> Mismatch | None:
    """How the rows that meet a condition differ. None if they are the same, but for the last digits of floats."""
    names = [engine.quoted(name) for name in engine.distinct_names(schema.names)]
    floats = [name for name, field in zip(names, schema, strict=True) if pa.types.is_floating(field.type)]
    exact = [name for name in names if name not in floats]
    place = f"row_number() OVER (PARTITION BY {', '.join(exact) or 'true'} ORDER BY {', '.join(floats) or 'true'})"
    is_alike = ['a."tradex place" = b."tradex place"', *(f"a.{name} IS NOT DISTINCT FROM b.{name}" for name in exact)]
    is_alike += [
        f"(a.{name} IS NOT DISTINCT FROM b.{name} OR (isfinite(a.{name} - b.{name})"
        f" AND abs(a.{name} - b.{name}) <= {_TOLERANCE} * greatest(abs(a.{name}), 1)))"
        for name in floats
    ]
    with table_files() as maker:
        sides = [[maker.stored(path) for path in paths] or [maker.written([], schema)] for paths in (first, second)]
        with engine.session(timezone, maker, [*sides[0], *sides[1]]) as db:
            rows = [f"(FROM {engine.scan(paths, schema.names)} WHERE {where})" for paths in sides]
            for table, (one, other) in {"first_only": rows, "second_only": rows[::-1]}.items():
                db.execute(
                    f'CREATE TABLE {table} AS SELECT *, {place} AS "tradex place" FROM ({one} EXCEPT ALL {other})'
                )
            found = []
            for one, other in (("first_only", "second_only"), ("second_only", "first_only")):
                lone = f"FROM {one} a ANTI JOIN {other} b ON {' AND '.join(is_alike)}"
                row = db.sql(f"SELECT {', '.join(names)} {lone} ORDER BY ALL LIMIT 1").to_arrow_table()
                found.append(spell(row) if row.num_rows else None)
    return Mismatch(*found) if any(found) else None
