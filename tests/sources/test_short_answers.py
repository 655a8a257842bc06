"""No short answer is taken for a whole one, and no whole one is refused."""

import gzip
import zlib

import pytest

from tests.sources.fetching import records_in
from tests.support.api_server import Answer
from tradex.config.datasets import Dataset
from tradex.errors import SourceError
from tradex.readers.formats.feeds import read_feed

GZIPPED = {"Content-Encoding": "gzip"}
LINES = b"n,word\n" + b"".join(b"%d,w%d\n" % (n, n * 7919) for n in range(400))
TOKENS = {"type": "page_token", "param": "from", "path": "paging.token"}


def rows(*ids, **around):
    return {"items": [{"id": n} for n in ids], **around}


def ids_from(poller, url, **http):
    fetched = poller.fetch(url=url, records="items", **http)
    assert fetched.warnings == []
    return [record["id"] for record in records_in(fetched, "items")]


@pytest.mark.parametrize(
    "link",
    [
        '</b>; rel="last next"',
        "</b>; REL=NEXT",
        '</b>; title="a=b; c, <d>"; rel="next"',
        '</a>; rel="prev"; title="; rel=next", </b?fields=x,y;z>; type="text/x"; rel=next',
    ],
)
def test_a_next_link_is_found_however_it_is_spelt(server, poller, link):
    server.route("/b", rows(2))
    assert ids_from(poller, server.route("/a", Answer(rows(1), headers={"Link": link})), paginate="next_link") == [1, 2]


@pytest.mark.parametrize(
    ("packed", "headers"),
    [
        (gzip.compress(LINES[:999]) + gzip.compress(LINES[999:]), GZIPPED),
        (gzip.compress(LINES[:999]) + gzip.compress(LINES[999:]), {}),
        (zlib.compress(LINES), {"Content-Encoding": "deflate"}),
        (zlib.compress(LINES, wbits=-15), {"Content-Encoding": "deflate"}),
    ],
    ids=["members", "file", "zlib", "bare"],
)
@pytest.mark.parametrize("cut", [0, 3, 500])
def test_a_compressed_answer_counts_only_when_whole(server, poller, packed, headers, cut):
    url = server.route("/", Answer(packed[: len(packed) - cut], headers=headers))
    if cut:
        with pytest.raises(SourceError, match="cut short"):
            poller.fetch(url=url, retries=0)
    else:
        assert poller.fetch(url=url).pages[0].records == 400


@pytest.mark.parametrize("stated", ["bytes 0-99/5000", "bytes 0-99/*", "0-9/400", None])
def test_a_206_that_was_not_asked_for_fails(server, poller, stated):
    url = server.route("/", Answer(LINES[:100], 206, {"Content-Range": stated} if stated else {}))
    with pytest.raises(SourceError, match="206 Partial Content"):
        poller.fetch(url=url)


def test_a_202_with_no_records_is_no_last_page(server, poller):
    with pytest.raises(SourceError, match="202 Accepted"):
        poller.fetch(url=server.route("/", rows(1), Answer(rows(), 202)), records="items", paginate="offset")


def test_a_capped_total_does_not_hide_the_pages_after_it(server, poller):
    url = server.route("/", rows(1, 2, n=2, paging={"token": "a"}), rows(3, n=2))
    with pytest.raises(SourceError, match="remove total"):
        poller.fetch(url=url, records="items", paginate=TOKENS | {"total": "n"})


@pytest.mark.parametrize(("total", "warns"), [(1000, True), (1001, False)])
def test_numbered_pages_that_end_at_a_round_total_warn_of_a_cap(server, poller, total, warns):
    url = server.route("/", rows(*range(600), n=total), rows(*range(600, total), n=total))
    fetched = poller.fetch(url=url, records="items", paginate={"type": "offset", "total": "n"})
    assert ["exactly 1,000" in warning for warning in fetched.warnings] == [True] * warns


def test_a_206_that_was_asked_for_or_is_a_page_is_read(server, poller):
    part = Answer(rows(1), 206, {"Content-Range": "0-0/2"})
    assert ids_from(poller, server.route("/", part), headers={"Range": "0-0"}) == [1]
    assert ids_from(poller, server.route("/", part, rows(2), rows()), paginate="offset") == [1, 2]


@pytest.mark.parametrize(
    ("answer", "offer"),
    [
        (rows(1, meta={"next_token": "a"}), "try path: meta.next_token"),
        (rows(1, paging={"after": "a"}), "try path: paging.after"),
        (Answer(rows(1), headers={"X-Continuation": "a"}), "try header: x-continuation"),
        (rows(1, offset="itr7/rec9"), "try path: offset"),
        (rows(1, has_more=True, p="a"), "says that there is more"),
        (rows(1, total=5, p="a"), "1 of 5 records"),
        (rows(1, 2, p="a"), "the page is full"),
    ],
)
def test_a_token_that_lies_elsewhere_fails(server, poller, answer, offer):
    with pytest.raises(SourceError, match=offer):
        poller.fetch(url=server.route("/", answer), params={"limit": 2}, records="items", paginate=TOKENS)


@pytest.mark.parametrize(
    ("script", "keys", "warning"),
    [
        ([Answer(rows(1), headers={"Link": '<?p=2>; rel="next"'})], {}, "set paginate"),
        ([rows(1, has_more=True)], {}, "set paginate"),
        *(
            ([rows(1, **sign)], {}, "set paginate")
            for sign in (
                {"nextPageToken": "a"},
                {"meta": {"next_cursor": "a"}},
                {"@odata.nextLink": "https://example.com/2"},
                {"next": "/2"},
                {"pagination": {"has_more": True}},
                {"page": 1, "total_pages": 5},
                {"total_count": 50},
                {"total": 50, "maxResults": 1},
            )
        ),
        ([rows(1, errors=[{"message": "shard 2 timed out"}])], {}, "shard 2 timed out"),
        ([rows(1, next="https://example.com/2")], {}, "set paginate"),
        ([rows(3, 4, total=4), rows(total=4)], {"paginate": "page_number"}, "after 2 records"),
    ],
)
def test_records_that_the_answers_tell_of_are_not_left_in_silence(server, poller, script, keys, warning):
    [said] = poller.fetch(url=server.route("/", *script), records="items", **keys).warnings
    assert warning in said


def test_a_path_is_doubted_until_it_has_been_found(server, poller):
    url = server.route("/", rows(1, p="a"), rows(1, paging={"token": "a"}), rows(2), rows(3, next_steps="none"))
    assert '"paging.token"' in poller.fetch(url=url, records="items", paginate=TOKENS).warnings[0]
    assert ids_from(poller, url, paginate=TOKENS) == [1, 2]
    assert ids_from(poller, url, paginate=TOKENS) == [3]


@pytest.mark.parametrize(("path", "count"), [("n", 2), ("page_count", 3)])
def test_a_total_that_is_no_count_of_the_records_fails(server, poller, path, count):
    with pytest.raises(SourceError, match=f"write pages: {path}"):
        poller.fetch(url=server.route("/", rows(1, 2, 3, **{path: count})), paginate={"type": "offset", "total": path})


@pytest.mark.parametrize(
    ("http", "script"),
    [
        ({"paginate": {"type": "offset", "total": "n"}}, [rows(1, 2, n=3), rows(3), Answer(status=500)]),
        ({"paginate": {"type": "offset", "total": "n"}}, [rows(1, 2, n=3), rows(3, n=None), Answer(status=500)]),
        ({"paginate": {"type": "page_number", "pages": "n"}}, [rows(1, n=2), rows(2, 3), Answer(status=500)]),
        (
            {"paginate": {"type": "page_number", "pages": "X-Pages", "start": 0}},
            [Answer(rows(1), headers={"X-Pages": 2}), rows(2, 3), Answer(status=500)],
        ),
        ({"paginate": "page_number"}, [rows(1, 2), rows(3)]),
        ({"paginate": "page_number"}, [rows(1, 2), rows(3), rows(1, 2)]),
        ({"paginate": "page_number", "params": {"per_page": 50}}, [rows(1, 2, 3)]),
        ({"paginate": "page_number", "params": {"limit": 50}}, [rows(1, 2, 3), Answer(status=404)]),
        ({"paginate": "offset"}, [rows(1, total=3), rows(2), rows(3), Answer(status=404)]),
        ({"paginate": "offset"}, [Answer(rows(1, 2, 3), headers={"X-Total-Count": 3})]),
        ({"paginate": TOKENS}, [rows(1, 2, 3, total=3, paging={"token": "a"}), Answer(status=404)]),
        *(
            ({"paginate": TOKENS | {"total": "n"}}, [rows(1, 2, 3, n=3, paging={"token": "a"}), after])
            for after in (Answer(status=400), rows(n=3, paging={"token": "b"}), rows(1, 2, 3, n=3))
        ),
    ],
)
def test_a_proven_end_is_the_end(server, poller, http, script):
    assert ids_from(poller, server.route("/", *script), **http) == [1, 2, 3]


@pytest.mark.parametrize("last", [Answer(status=404), rows(1, 2)])
@pytest.mark.parametrize(
    ("params", "script"),
    [
        ({"limit": 2}, [rows(1, 2)]),
        ({"limit": 50}, [rows(1, 2, limit=2)]),
        ({"limit": 50}, [rows(1, 2), rows(3, 4)]),
        ({}, [rows(1, 2, total=9), rows(3)]),
    ],
    ids=["full", "capped", "as-full-as-the-first", "total-unmet"],
)
def test_a_404_or_a_repeat_anywhere_else_is_not(server, poller, params, script, last):
    with pytest.raises(SourceError, match=r"404|repeated"):
        poller.fetch(url=server.route("/", *script, last), records="items", params=params, paginate="page_number")


def by_offset(*pages):
    return lambda request: pages[int(request.query["offset"]) // 2]


def test_a_record_that_moves_between_pages_fails_the_fetch(server, poller):
    with pytest.raises(SourceError, match="the record 2 came again on page 2"):
        poller.fetch(url=server.route("/", by_offset(rows(1, 2), rows(2, 4), rows())), paginate="offset")
    assert poller.files() == []


@pytest.mark.parametrize(
    "first_walk", [[rows(1, 2, n=4), rows(2, 4, n=4)], [rows(0, 1, n=5), rows(3, 4, n=4)]], ids=["moved", "deleted"]
)
def test_a_list_that_changed_meanwhile_is_read_again(server, poller, first_walk):
    url = server.route("/", *first_walk, by_offset(rows(1, 2, n=4), rows(3, 4, n=4)))
    assert ids_from(poller, url, paginate={"type": "offset", "total": "n"}) == [1, 2, 3, 4]


def test_a_log_may_hold_two_states_of_a_record(server, poller):
    log = [{"no": 1, "v": 1}, {"no": 2, "v": 1}], [{"no": 1, "v": 2}, {"no": 3, "v": 1}], []
    source = {"http": {"url": server.route("/", by_offset(*log)), "paginate": "offset"}}
    assert records_in(poller.fetch(Dataset(source=source, key="no"))) == log[0] + log[1]


@pytest.mark.parametrize(
    ("word", "stated", "actual"),
    [
        ("Łódź", "iso-8859-2", "iso-8859-2"),
        ("Łódź", "UTF-16LE", "utf-16-le"),
        ("5 €", "ISO-8859-1", "cp1252"),
        ("Łódź", "ISO-8859-1", "utf-8"),
        ("Łódź", "binary", "utf-8"),
    ],
)
def test_the_answers_charset_is_honoured(server, poller, word, stated, actual):
    answer = Answer(f'[{{"w": "{word}"}}]'.encode(actual), headers={"Content-Type": f"text/json; charset={stated}"})
    assert records_in(poller.fetch(url=server.route("/", answer))) == [{"w": word}]


def test_a_feeds_relative_links_start_where_it_was_found_and_its_ids_stay(server, poller):
    items = "<item><guid>a</guid><link>żuk.html</link></item><item><guid>b</guid><link>/top</link></item>"
    feed = f'<?xml version="1.0" encoding="iso-8859-2"?><rss version="2.0"><channel>{items}</channel></rss>'
    server.route("/news/rss", Answer(feed.encode("iso-8859-2"), headers={"Content-Type": "text/xml; charset=latin2"}))
    url = server.route("/old", Answer(status=301, headers={"Location": "/news/rss"}))
    [page] = poller.fetch(Dataset(source={"feed": url})).pages
    assert read_feed(page.path, "feed", "UTC").select(["id", "link"]).to_pydict() == {
        "id": ["a", "b"],
        "link": [f"{server.url}/news/żuk.html", f"{server.url}/top"],
    }


@pytest.mark.parametrize("proxy", ["ftp://me:hunter2@127.0.0.1:1", "http://me:hunter2@127.0.0.1:port"])
def test_a_proxy_that_cannot_be_used_is_named(server, poller, monkeypatch, proxy):
    monkeypatch.setenv("all_proxy", proxy)
    with pytest.raises(SourceError, match=r"ALL_PROXY cannot be used") as caught:
        poller.fetch(url=server.route("/", rows(1)))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("part", ["headers", "body"])
def test_a_server_that_trickles_times_out(server, poller, part):
    url = server.route("/", rows(1), Answer(trickles=part))
    with pytest.raises(SourceError, match="timed out"):
        poller.fetch(url=url, paginate="offset", timeout="0.5s", retries=0)


@pytest.mark.parametrize(
    "around",
    [
        {"next": None, "next_update": "tomorrow", "total_pages": 1, "total": 19, "total_count": 2},
        {"has_more": "false", "next_cursor": "abc"},
        {"next_page": -1, "next_cursor": "0", "more": "https://example.com/docs"},
    ],
)
def test_a_whole_answer_is_not_taken_for_a_first_page(server, poller, around):
    assert poller.fetch(url=server.route("/", rows(1, 2, **around))).warnings == []


def test_a_lone_record_may_tell_of_a_failure(server, poller):
    fetched = poller.fetch(url=server.route("/", {"time": "2024-01-01T00:00:00Z", "ok": False, "ms": 3}))
    assert [page.records for page in fetched.pages] == [1]


@pytest.mark.parametrize(("status", "warns"), [(200, True), (204, False)])
def test_a_blank_answer_where_a_page_was_promised_gets_a_warning(server, poller, status, warns):
    server.route("/b", Answer(b"", status=status))
    url = server.route("/a", Answer(rows(1), headers={"Link": "</b>; rel=next"}))
    fetched = poller.fetch(url=url, records="items", paginate="next_link")
    assert ["Page 2 had no content" in warning for warning in fetched.warnings] == [True] * warns


def test_a_blank_answer_where_a_page_was_promised_is_asked_for_again(server, poller):
    server.route("/b", Answer(b""), rows(2))
    url = server.route("/a", Answer(rows(1), headers={"Link": "</b>; rel=next"}))
    fetched = poller.fetch(url=url, records="items", paginate="next_link")
    assert ([page.records for page in fetched.pages], fetched.warnings) == ([1, 1], [])


@pytest.mark.parametrize(("second", "counts"), [(rows(2), [1, 1]), ({"items": None}, [1])])
def test_null_where_a_page_was_promised_is_asked_for_again(server, poller, second, counts):
    server.route("/b", {"items": None}, second)
    url = server.route("/a", Answer(rows(1), headers={"Link": "</b>; rel=next"}))
    fetched = poller.fetch(url=url, records="items", paginate="next_link")
    assert ([page.records for page in fetched.pages], fetched.warnings) == (counts, [])


def test_a_blank_answer_after_a_page_that_said_there_was_more_leaves_the_cursor(server, poller):
    url = server.route("/", rows(1, 2, has_more=True), Answer(b""))
    fetched = poller.fetch(
        url=url, records="items", paginate="page_number", cursor={"type": "page_token", "field": "id"}
    )
    assert fetched.position.cursor is None
    assert "stopped early" in fetched.warnings[0]


def test_a_list_may_end_by_saying_that_no_record_was_found(server, poller):
    url = server.route("/", rows(1, 2), {"items": [], "success": False, "message": "No records found"})
    fetched = poller.fetch(url=url, records="items", paginate="page_number")
    assert ([page.records for page in fetched.pages], fetched.warnings) == ([2], [])


def test_a_list_may_end_in_a_blank_answer_to_a_link_that_serves_only_once(server, poller):
    server.route("/b", Answer(b""), Answer(b"spent", status=410))
    url = server.route("/a", Answer(rows(1), headers={"Link": "</b>; rel=next"}))
    fetched = poller.fetch(url=url, records="items", paginate="next_link")
    assert len(fetched.pages) == 1 and "Page 2 had no content" in fetched.warnings[0]


@pytest.mark.parametrize("count", [5, 6, 7, 8])
@pytest.mark.parametrize(("first", "skipped"), [(1, 0), (0, 1)], ids=["counts from 1", "skips a record"])
def test_offsets_that_start_at_one_reach_the_last_record(server, poller, count, first, skipped):
    def answer(request):
        ids = range(count)[int(request.query["offset"]) - first :][:3]
        return rows(*ids, n=count) if ids else Answer("past the end", 400)

    paginate = {"type": "offset", "start": 1, "total": "n"}
    assert ids_from(poller, server.route("/", answer), paginate=paginate) == list(range(skipped, count))


def moving_list():
    """Record 1 changes once the first page is read, and moves to the end."""
    ids, asked = [1, 2, 3, 4, 5], []

    def answer(request):
        asked.append(start := int(request.query.get("offset", 0)))
        if len(asked) == 2:
            ids.append(ids.pop(0))
        return rows(*ids[start : start + 2], next=f"/?offset={start + 2}" if start + 2 < len(ids) else None)

    return answer


@pytest.mark.parametrize(
    "shaping", [{"rename": {"ID": "no"}}, {"rename": {"id": "own"}, "derive": {"half": "own * 2", "no": "half + 1"}}]
)
def test_a_moved_record_is_noticed_under_a_key_that_is_renamed_or_derived(server, poller, shaping):
    source = {"http": {"url": server.route("/", moving_list()), "records": "items", "paginate": "offset"}}
    fetched = poller.fetch(Dataset(source=source, key="no", **shaping))
    assert [record["id"] for record in records_in(fetched, "items")] == [2, 3, 4, 5, 1]


def test_a_list_that_changed_is_read_again_where_its_links_are_numbered(server, poller):
    url = server.route("/", moving_list())
    assert ids_from(poller, url, paginate={"type": "next_link", "path": "next"}) == [2, 3, 4, 5, 1]


@pytest.mark.parametrize(("param", "walks"), [("page", 2), ("after", 1)])
def test_a_record_that_always_comes_on_two_linked_pages_fails_nothing(server, poller, param, walks):
    url = server.route("/", lambda request: rows(2, 3) if request.query else rows(1, 2, next=f"/?{param}=2"))
    fetched = poller.fetch(url=url, records="items", paginate={"type": "next_link", "path": "next"})
    assert (len(fetched.pages), len(server.requests), len(fetched.warnings)) == (2, 2 * walks, walks - 1)


@pytest.mark.parametrize(("yes", "no"), [("True", "False"), ("1", "0")])
def test_a_flag_in_a_header_ends_the_pages_however_it_is_spelt(server, poller, yes, no):
    url = server.route("/", Answer(rows(1), headers={"X-More": yes}), Answer(rows(2), headers={"X-More": no}), rows())
    assert ids_from(poller, url, paginate={"type": "page_number", "more": "X-More"}) == [1, 2]


@pytest.mark.parametrize("has_more", [True, False, None])
def test_a_token_to_resume_from_is_no_next_page_unless_the_answer_says_so(server, poller, has_more):
    url = server.route("/", rows(1, next_cursor="a", has_more=has_more))
    fetched = poller.fetch(url=url, records="items", cursor={"type": "page_token", "path": "next_cursor"})
    assert len(fetched.warnings) == bool(has_more)


@pytest.mark.parametrize("message", ["Rate limit exceeded", "Your quota is 100 a day"])
def test_an_empty_page_that_tells_of_a_limit_is_not_the_end(server, poller, message):
    url = server.route("/", lambda request: rows(1) if request.query["offset"] == "0" else rows(message=message))
    if "exceeded" in message:
        with pytest.raises(SourceError, match="a message, not data"):
            ids_from(poller, url, paginate="offset")
    else:
        assert ids_from(poller, url, paginate="offset") == [1]
