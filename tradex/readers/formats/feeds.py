"""An RSS or Atom feed as a table of id, published, title, link and summary."""

import hashlib
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode
from zoneinfo import ZoneInfo

import pyarrow as pa

from tradex.columnar.arrays import whole
from tradex.errors import DataError
from tradex.readers.formats.base import Batch, DataFile, Format
from tradex.readers.formats.unreadable import HTML
from tradex.readers.streams import Bytes

_OPENED = re.compile(r"<(rss|(\w+:)?(feed|RDF))[\s>]")
_CLOSED = re.compile(rb"</(rss|(\w+:)?(feed|RDF))\s*>")
_LINKS = re.compile(rb"<\?tradex-links ([!->@-~]+)\?>\Z")
_HALF_DAY = re.compile(r"\b([0-9]{1,2})((?::[0-9]{2}){1,2}) ?([AP])M\b", re.IGNORECASE)
# Zones that feeds use, and that the mail parser would take for no zone at all.
_ZONES = {
    "-0000": "+0000",
    "BST": "+0100",
    "CET": "+0100",
    "CEST": "+0200",
    "EET": "+0200",
    "EEST": "+0300",
    "JST": "+0900",
    "AEST": "+1000",
    "AEDT": "+1100",
}

Entry = dict[str, Any]


class FeedDocument(Format):
    typed = True

    def __init__(self, file: DataFile) -> None:
        super().__init__(file)
        self._entries = read_feed(file.content.path, self.name, file.timezone)
        self.names = self._entries.column_names

    @staticmethod
    def recognises(file: DataFile) -> bool:
        if not file.text.start().lstrip().startswith("<"):
            return False
        start = next(file.text.chunks(8192)).decode(errors="replace")
        return (found := _OPENED.search(start)) is not None and not HTML.search(start, 0, found.start())

    def describe(self) -> str:
        return "a feed"

    def batches(self) -> Iterator[Batch]:
        yield Batch([whole(column) for column in self._entries.columns], self._entries.num_rows)


def read_feed(path: Path, name: str, timezone: str) -> pa.Table:
    """One row for each entry, in the feed's order. `name` is what errors call the file.

    An entry with no id takes its link, or a hash of its text. One with no date takes the feed's. One whose
    date cannot be read has none. Of entries that share an id, the last updated stands.
    """
    content = Bytes(path, name).whole()
    feed = _parse(content, name)
    zone = ZoneInfo(timezone)
    entries = _by_id(feed["entries"], feed["feed"].get("link"), zone)
    feed_date = _date(feed["feed"], ("published", "updated"), zone)
    dates = [_date(entry, ("published", "updated", "created"), zone, default=feed_date) for entry in entries.values()]
    if note := _LINKS.search(content):
        links = dict(parse_qsl(note[1].decode()))
        for entry in entries.values():
            # An id that stands in for a missing link is no path.
            if (link := entry.get("link")) in links and link != entry.get("id"):
                entry["link"] = links[link]
    return pa.table(
        {
            "id": pa.array(list(entries), pa.string()),
            "published": pa.array(dates, pa.timestamp("us", tz="UTC")).cast(pa.timestamp("us", tz=timezone)),
            **{
                column: pa.array([entry.get(column) or None for entry in entries.values()], pa.string())
                for column in ("title", "link", "summary")
            },
        }
    )


def with_links(content: bytes, links: Mapping[str, str]) -> bytes:
    """A feed with a note after its end of what its relative links stand for, so that a replay needs no URL."""
    return content + f"\n<?tradex-links {urlencode(links)}?>".encode() if links else content


def _parse(content: bytes, name: str) -> Any:
    from xml.sax import SAXException

    import feedparser

    junk = DataError(f"{name}: this is not an RSS or Atom feed. Check that the source names the feed itself.")
    try:
        # A stream, because feedparser takes bytes or text for a path or a URL to open.
        feed = feedparser.parse(io.BytesIO(content))
    except (ValueError, OverflowError, LookupError):
        raise junk from None
    if not feed.get("version"):
        raise junk
    # A stray ampersand is forgiven, as feed readers do; half a feed would lose entries.
    if isinstance(feed.get("bozo_exception"), SAXException) and not _CLOSED.search(content.replace(b"\0", b"")):
        raise DataError(f"{name}: the feed ends before its closing tag, so it is cut short. Fetch it again.")
    return feed


def _by_id(entries: list[Entry], home_page: str | None, zone: ZoneInfo) -> dict[str, Entry]:
    def updated(entry: Entry) -> datetime:
        return _date(entry, ("updated", "published"), zone) or datetime.min.replace(tzinfo=UTC)

    links = Counter([home_page, *(entry.get("link") for entry in entries)])
    by_id: dict[str, Entry] = {}
    for entry in entries:
        link = entry.get("link")
        identity = entry.get("id") or (link if link and links[link] == 1 else _hash(entry))
        if identity not in by_id or updated(entry) > updated(by_id[identity]):
            by_id[identity] = entry
    return by_id


def _hash(entry: Entry) -> str:
    text = "\0".join(dict(entry).get(key) or "" for key in ("link", "title", "summary", "published", "updated"))
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()[:32]}"


def _date(entry: Entry, keys: tuple[str, ...], zone: ZoneInfo, default: datetime | None = None) -> datetime | None:
    """The first of the stated dates that can be read; `default` where none is stated."""
    # feedparser's own mapping answers for a missing date with another, and warns.
    fields = dict(entry)
    stated = [key for key in keys if fields.get(key)]
    for key in stated:
        if moment := _moment(fields[key].strip(), zone):
            return moment
        if (parsed := fields.get(f"{key}_parsed")) and re.search(r"[0-9]{4}", fields[key]):
            return datetime(*parsed[:6]).replace(tzinfo=UTC)
    return None if stated else default


def _moment(text: str, zone: ZoneInfo) -> datetime | None:
    """Unlike feedparser, keep fractions of a second, and read a time without an offset in `zone`."""
    rest, _, zone_name = text.rpartition(" ")
    if zone_name in _ZONES:
        text = f"{rest} {_ZONES[zone_name]}"
    # The mail parser would drop an offset that has a colon.
    as_mail = re.sub(r"(?:GMT|UTC)?([+-][0-9]{2}):?([0-9]{2})$", r"\1\2", text)
    # It would also take PM for a zone that it does not know, and so GMT+2.
    as_mail = re.sub(r"(?:GMT|UTC)([+-][0-9]{1,2})$", lambda found: f"{int(found[1]):+03}00", as_mail)
    as_mail = _HALF_DAY.sub(lambda found: f"{int(found[1]) % 12 + 12 * (found[3] in 'Pp')}{found[2]}", as_mail)
    for parse, spelling in ((datetime.fromisoformat, text), (parsedate_to_datetime, as_mail)):
        try:
            moment: datetime = parse(spelling)
            return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
        except (ValueError, OverflowError):
            continue
    return None
