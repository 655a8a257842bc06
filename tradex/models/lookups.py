"""Finding rows by more values than one statement may hold."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select

from tradex.models.base import AnyRow

_VALUES_PER_QUERY = 5000


def rows_among(
    db: Connection, query: Select[*tuple[Any, ...]], column: ColumnElement[str], values: Sequence[str]
) -> Iterator[AnyRow]:
    for start in range(0, len(values), _VALUES_PER_QUERY):
        yield from db.execute(query.where(column.in_(values[start : start + _VALUES_PER_QUERY])))
