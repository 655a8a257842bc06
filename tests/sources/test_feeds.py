import gzip
from datetime import datetime

import pyarrow as pa
import pytest

from tradex.errors import DataError
from tradex.readers.formats.feeds import read_feed


def rss(*items, head=""):
    entries = "".join(f"<item>{item}</item>" for item in items)
    return f'<?xml version="1.0"?><rss version="2.0"><channel>{head}{entries}</channel></rss>'.encode()


@pytest.fixture
def read(tmp_path):
    def read(content, timezone="UTC"):
        (tmp_path / "feed").write_bytes(content)
        return read_feed(tmp_path / "feed", "news.xml", timezone)

    return read


@pytest.mark.parametrize(
    ("name", "count", "title", "published"),
    [
        ("rss_fed.xml", 15, "Federal Reserve issues FOMC statement", "2026-07-29T18:00:00Z"),
        (
            "rss_ecb.xml",
            15,
            "Cash remains most widely accepted payment method in euro area",
            "2026-08-13T09:00Z",
        ),
        ("atom_usgs_hour.atom", 20, "M 1.2 - 10km NE of Aguanga, CA", "2018-12-07T06:00:28.027Z"),
    ],
)
def test_published_feeds_give_their_counts_and_first_entries(samples, name, count, title, published):
    rows = read_feed(samples / "feeds" / name, name, "Asia/Tokyo").to_pylist()
    assert len(rows) == len({row["id"] for row in rows}) == count
    assert (rows[0]["title"], rows[0]["published"]) == (title, datetime.fromisoformat(published))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Mon, 01 Jul 2024 10:00:00 GMT", "10:00"),
        ("Mon, 01 Jul 2024 10:00:00 -0000", "10:00"),
        ("Mon, 01 Jul 2024 10:00:00 +02:00", "08:00"),
        ("Mon, 01 Jul 2024 10:00:00 CEST", "08:00"),
        ("Mon, 01 Jul 2024 10:00:00 PDT", "17:00"),
        ("Mon, 01 Jul 2024 10:00:00", "14:00"),
        ("Mon, 01 Jul 2024 1:00 PM EDT", "17:00"),
        ("Mon, 01 Jul 2024 12:30:00 AM", "04:30"),
        ("Mon, 01 Jul 2024 10:00:00 GMT+2", "08:00"),
        ("2024-07-01T10:00:00.25+01:00", "09:00:00.25"),
        ("2024-07-01", "04:00"),
    ],
)
def test_a_date_is_read_in_its_own_zone_or_else_the_projects(read, written, meant):
    table = read(rss(f"<guid>a</guid><pubDate>{written}</pubDate>"), "America/New_York")
    assert table.schema.field("published").type == pa.timestamp("us", tz="America/New_York")
    assert table["published"][0].as_py() == datetime.fromisoformat(f"2024-07-01T{meant}Z")


def test_entries_without_an_id_keep_theirs_from_poll_to_poll(read):
    items = ["<link>http://example.org/1</link>", "<title>One</title>", "<title>Two</title>"]
    ids = read(rss(*items))["id"].to_pylist()
    assert ids[0] == "http://example.org/1" and len(set(ids)) == 3
    assert read(rss("<title>New</title>", *items))["id"].to_pylist()[1:] == ids


def test_an_undated_entry_takes_the_feeds_date_and_a_misdated_one_has_none(read):
    head = "<lastBuildDate>Mon, 01 Jul 2024 10:00:00 GMT</lastBuildDate>"
    table = read(rss("<guid>a</guid>", "<guid>b</guid><pubDate>soon</pubDate>", head=head))
    assert table["published"].to_pylist() == [datetime.fromisoformat("2024-07-01T10:00Z"), None]


def test_of_entries_that_share_an_id_the_newest_stands(read):
    items = [f"<guid>a</guid><title>{day}</title><pubDate>2024-07-0{day}</pubDate>" for day in "132"]
    assert read(rss(*items))["title"].to_pylist() == ["3"]


def test_an_empty_a_compressed_and_a_sloppy_feed_are_read(read):
    assert read(rss()).column_names == ["id", "published", "title", "link", "summary"]
    assert read(gzip.compress(rss("<title>A</title>")))["title"].to_pylist() == ["A"]
    assert read(rss("<title>R & D</title>"))["title"].to_pylist() == ["R & D"]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"<!DOCTYPE html><html><body>Sorry</body></html>",
        b"a,b\n1,2\n",
        bytes(range(256)),
        rss("a", "b")[:-25],
    ],
)
def test_what_is_not_a_whole_feed_is_refused(read, content):
    with pytest.raises(DataError, match=r"news\.xml"):
        read(content)


def test_a_file_that_holds_a_path_is_not_followed(read, tmp_path):
    (tmp_path / "other.xml").write_bytes(rss("<title>A</title>"))
    with pytest.raises(DataError):
        read(bytes(tmp_path / "other.xml"))


@pytest.mark.parametrize(("polls", "warns"), [(("a", "ba"), True), (("ab", "b"), True), (("ab", "cab"), False)])
def test_an_entry_that_doubles_as_its_link_is_shared_or_no_longer_is_warned_of(site, server, polls, warns):
    item = "<title>{}</title><link>http://example.org/news</link><pubDate>2024-07-01</pubDate>"
    url = server.route("/", *(rss(*map(item.format, titles)) for titles in polls))
    site.configure(f"datasets: {{news: {{source: {{feed: '{url}'}}}}}}")
    site.cli("run")
    assert ("key: [link, title]" in " ".join(site.cli("run").err.split())) == warns
    site.configure(f"datasets: {{news: {{source: {{feed: '{url}'}}, key: [link, title], drop: [id]}}}}")
    assert "Warning" not in site.cli("run").err
    assert sorted(site.project().read("news")["title"]) == sorted(set("".join(polls)))
