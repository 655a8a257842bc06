"""The settings of a `database` source."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, TypeAdapter, model_validator

from tradex.config.base import Duration, KeyProblem, Section, Text
from tradex.config.datasets import Dataset
from tradex.config.names import Problem
from tradex.config.sources import Source
from tradex.sources.fetches import Fetch, Fetched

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


class Database(Source):
    database: DatabaseSource

    holds_records = True
    is_bulk = True
    is_current = True
    format = "arrow"

    @classmethod
    def implied_keys(cls, kind: Any, settings: Any) -> dict[str, Any]:
        if not (settings.get("cursor") if isinstance(settings, dict) else getattr(settings, "cursor", None)):
            return {"load": "snapshot"}
        return {"revisions": "latest"} if kind == "series" else {"load": "upsert"}

    @property
    def description(self) -> str:
        return f"the database {self.database.label}" if self.database.table else "a database query"

    @property
    def is_polled(self) -> bool:
        return True

    @property
    def finds_key(self) -> bool:
        return self.database.table is not None

    @property
    def time_field(self) -> str | None:
        return self.database.cursor.field if self.database.cursor else None

    def problems(self, dataset: Dataset) -> Iterator[Problem]:
        if self.database.cursor and dataset.load in ("snapshot", "replace_file"):
            yield ("load",), "A cursor brings only what has changed, which cannot replace the rest. Remove one."
        if self.database.check_deletes is not None and dataset.load != "upsert":
            yield ("source", "database", "check_deletes"), "This is for a table with load: upsert. Remove it."

    def anchored(self, folder: Path) -> Self:
        return type(self)(database=self.database.model_copy(update={"url": anchored_url(self.database.url, folder)}))

    def fetch(self, fetch: Fetch) -> Fetched:
        from tradex.sources.database.reading import fetch_rows

        return fetch_rows(self.database, fetch)


def anchored_url(url: str, folder: Path) -> str:
    """The URL, with the path of a SQLite file taken from `folder`."""
    if parts := _RELATIVE_SQLITE.fullmatch(url):
        return f"{parts[1]}{os.path.normpath(folder / Path(parts[2]).expanduser())}{parts[3]}"
    return url
