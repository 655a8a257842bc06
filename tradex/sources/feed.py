"""The `feed` source: RSS or Atom, polled by URL or copied like a file."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import Field, model_validator

from tradex.config.base import Section, Text
from tradex.config.sources import Source
from tradex.plurals import counted
from tradex.sources.fetches import Fetch, Fetched
from tradex.sources.http_settings import HttpSource, WebAddress

if TYPE_CHECKING:
    import pyarrow as pa

_NAMING = ("id", "link", "title", "summary")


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

        fetched = fetch_pages(HttpSource(url=self.feed.url, headers=self.feed.headers), fetch, is_feed=True)
        if fetch.dataset.key == ("id",) and (count := sum(_renamed_entries(p.path, fetch) for p in fetched.pages)):
            fetched.warnings.append(
                "An entry with no id is known by its link only while no other has that link, so "
                f"{counted(count, 'row')} came again under another id. Name the columns that tell entries apart, as in "
                "key: [link, title], and set drop: [id]."
            )
        return fetched


def _renamed_entries(page: Path, fetch: Fetch) -> int:
    """How many entries have their link for an id and are stored under a hash, or the other way round."""
    import pyarrow.compute as pc

    from tradex.columnar.arrays import texts_of
    from tradex.readers.formats.feeds import read_feed

    def unnamed(tables: Iterable["pa.Table"]) -> dict[str, tuple[str, ...]]:
        rows = (row for table in tables for row in zip(*(table[n].to_pylist() for n in _NAMING), strict=True))
        return {own: (link, *text) for own, link, *text in rows if link and (own == link or _is_hash(own))}

    if not (given := unnamed([read_feed(page, "the answer", fetch.timezone)])):
        return 0
    links = texts_of([link for link, *_ in given.values()])
    stored = unnamed(part.filter(pc.is_in(part["link"].cast("string"), links)) for part in fetch.stored(_NAMING))
    left = {(_is_hash(own), entry) for own, entry in stored.items() if own not in given}
    return sum(own not in stored and (not _is_hash(own), entry) in left for own, entry in given.items())


def _is_hash(identity: object) -> bool:
    return str(identity).startswith("sha256:")
