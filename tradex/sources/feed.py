"""The `feed` source: RSS or Atom, polled by URL or copied like a file."""

from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from tradex.config.base import Section, Text
from tradex.config.sources import Source
from tradex.sources.fetches import Fetch, Fetched
from tradex.sources.http_settings import HttpSource, WebAddress


class FeedSource(Section):
    """An RSS or Atom feed, by URL or by path."""

    short_form: ClassVar = {"type": "string"}

    url: WebAddress | None = None
    path: Text | None = None
    headers: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _from_location(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return {"url" if value.lower().startswith(("http://", "https://", "${")) else "path": value}

    @model_validator(mode="after")
    def _has_one_location(self) -> Self:
        if (self.url is None) == (self.path is None):
            raise ValueError("A feed has a url or a path. Give one of them.")
        return self


class Feed(Source):
    feed: FeedSource

    holds_records = True
    format = "feed"

    @classmethod
    def implied_keys(cls, kind: Any, settings: Any) -> dict[str, Any]:
        return {} if kind == "series" else {"key": ("id",), "event_time": ("published",)}

    @property
    def description(self) -> str:
        return "a feed"

    @property
    def patterns(self) -> tuple[str, ...]:
        return (self.feed.path,) if self.feed.path else ()

    @property
    def is_polled(self) -> bool:
        return self.feed.url is not None

    def fetch(self, fetch: Fetch) -> Fetched | None:
        if self.feed.url is None:
            return None
        from tradex.sources.remote import fetch_pages

        return fetch_pages(HttpSource(url=self.feed.url, headers=self.feed.headers), fetch, is_feed=True)
