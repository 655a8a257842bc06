"""An HTTP API as a source."""

from collections.abc import Iterator
from datetime import timedelta

from tradex.config.datasets import Dataset
from tradex.config.names import Problem
from tradex.config.sources import Source
from tradex.sources.fetches import Fetch, Fetched
from tradex.sources.http_settings import HttpSource


class Http(Source):
    http: HttpSource

    holds_records = True

    @property
    def description(self) -> str:
        return "an HTTP API"

    @property
    def is_polled(self) -> bool:
        return True

    @property
    def records(self) -> str | None:
        return self.http.records

    @property
    def time_field(self) -> str | None:
        return self.http.cursor.field if self.http.cursor.is_time else None

    @property
    def lookback(self) -> timedelta | None:
        return self.http.cursor.lookback if self.http.cursor.is_time else None

    @property
    def has_cursor(self) -> bool:
        return self.http.cursor.type != "none"

    @property
    def has_sync_token(self) -> bool:
        # The token of the last page asks for that page again.
        return self.http.cursor.path not in (None, self.http.paginate and self.http.paginate.path)

    def problems(self, dataset: Dataset) -> Iterator[Problem]:
        cursor = self.http.cursor
        if cursor.is_time and not (cursor.field or dataset.event_time or dataset.time):
            yield ("source", "http", "cursor"), "Say which field of a record dates it, such as field: date."
        if self.has_cursor and dataset.load in ("snapshot", "replace_file") and not dataset.replace_by:
            yield ("load",), "With a cursor an answer holds only what changed. Set load: upsert, or remove the cursor."
        if self.records and dataset.read.records not in (None, self.records):
            yield ("read", "records"), "This differs from the source's records. Keep one."

    def fetch(self, fetch: Fetch) -> Fetched:
        from tradex.sources.remote import fetch_pages

        return fetch_pages(self.http, fetch)
