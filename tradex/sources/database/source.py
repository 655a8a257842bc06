"""A database as a source."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from tradex.config.datasets import Dataset
from tradex.config.names import Problem
from tradex.config.sources import Source
from tradex.sources.database.settings import DatabaseSource, anchored_url
from tradex.sources.fetches import Fetch, Fetched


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

    @property
    def has_cursor(self) -> bool:
        return self.database.cursor is not None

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
