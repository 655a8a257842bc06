"""Errors in a result's definition that show only once its inputs are known."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import pyarrow as pa

from tradex.config.definition import Definition
from tradex.errors import FormulaError, MissingColumnError, suggest


@contextmanager
def located(definition: Definition, *path: str) -> Iterator[None]:
    """Give a formula's error its line in the project file."""
    try:
        yield
    except (FormulaError, MissingColumnError) as error:
        raise FormulaError(definition.located(str(error), *path)) from None


def require_columns(table: pa.Table, names: Collection[str], owner: str = "There is") -> None:
    for name in names:
        if name not in table.column_names:
            raise FormulaError(f'{owner} no column "{name}".{suggest(name, table.column_names)}')
