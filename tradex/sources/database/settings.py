"""The settings of a `database` source."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, TypeAdapter, model_validator

from tradex.config.base import Duration, KeyProblem, Section, Text

_RELATIVE_SQLITE = re.compile(r"(sqlite(?:\+\w+)?:///)(?!/|file:|\$\{)([^?]+)(.*)")


def _count_or_duration(value: Any) -> Any:
    return int(value) if str(value).isdecimal() else TypeAdapter(Duration).validate_python(value)


class ColumnCursor(Section):
    """A column that rises whenever a row is added or changed."""

    short_form: ClassVar = {"type": "string"}
    main_key = "field"

    field: Text
    lookback: Annotated[int | Duration, BeforeValidator(_count_or_duration)] = 0


class DatabaseSource(Section):
    """A table or a query, behind a SQLAlchemy URL."""

    url: Text
    table: Text | None = None
    query: Text | None = None
    cursor: ColumnCursor | None = None
    check_deletes: Duration | None = None

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.table is None) == (self.query is None):
            raise ValueError("A database source has a table or a query. Give one of them.")
        if self.check_deletes is not None and self.cursor is None:
            raise KeyProblem("With no cursor, every run reads all rows and sees deletes. Remove it.", "check_deletes")
        return self

    @property
    def label(self) -> str:
        return f"table {self.table}" if self.table else "the query"


def anchored_url(url: str, folder: Path) -> str:
    """The URL, with the path of a SQLite file taken from `folder`."""
    if parts := _RELATIVE_SQLITE.fullmatch(url):
        return f"{parts[1]}{os.path.normpath(folder / Path(parts[2]).expanduser())}{parts[3]}"
    return url
