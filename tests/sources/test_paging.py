import itertools

import pytest

from tests.sources.fetching import records_in
from tests.support.api_server import Answer
from tradex import limits
from tradex.errors import SourceError

RECORDS = [{"id": n, "date": f"2024-06-{9 - n:02}"} for n in range(5)]
CURSOR = {"type": "date", "field": "date"}
TOKENS = {"type": "page_token", "param": "page", "path": "next"}


def page(start, **more):
    return {"items": RECORDS[start : start + 2], **more}


def by_number(request):
    return page((int(request.query["page"]) - 1) * 2)


@pytest.mark.parametrize(
    ("paginate", "script", "requests"),
    [
        ("offset", [lambda request: page(int(request.query["offset"]))], 4),
        ({"type": "offset", "total": "n"}, [lambda request: page(int(request.query["offset"]), n=5)], 3),
        ("page_number", [by_number], 4),
        ("page_number", [by_number, by_number, by_number, Answer(status=404)], 4),
        ({"type": "page_number", "more": "go"}, [page(0, go=True), page(2, go=True), page(4, go=False)], 3),
        (TOKENS, [page(0, next="a"), page(9, next="b"), {"next": "c"}, page(2, next=0), page(4)], 5),
        (
            {"type": "next_link", "path": "a.b"},
            [page(0, a={"b": "?p=2"}), page(2, a={"b": "/?p=3"}), page(4)],
            3,
        ),
        (
            "next_link",
            [Answer(page(n), headers={"Link": f'</?p={n}>; rel="next"'}) for n in (0, 2)] + [page(4)],
            3,
        ),
    ],
)
def test_every_page_is_read(server, poller, paginate, script, requests):
    fetched = poller.fetch(url=server.route("/", *script), records="items", paginate=paginate, cursor=CURSOR)
    assert records_in(fetched, "items") == RECORDS
    assert [page.name for page in fetched.pages] == [f"page-0000{n}.json" for n in (1, 2, 3)]
    assert (len(server.requests), fetched.warnings, fetched.position.cursor) == (requests, [], "2024-06-09")


def endless_empty_pages():
    tokens = itertools.count()
    return lambda _: page(9, next=f"t{next(tokens)}")


@pytest.mark.parametrize(
    ("paginate", "script", "count", "why"),
    [
        (TOKENS, [page(0, next="a"), page(2, next="a")], 4, "repeated a page token"),
        (TOKENS, [page(0, next="a")], 2, "repeated an earlier page"),
        (TOKENS, [page(0, next="a"), endless_empty_pages()], 2, "empty pages"),
        (TOKENS, [page(0, next="a"), page(2, has_more=True)], 4, "but not where"),
        ("offset", [page(0, has_more=True), page(9, has_more=True)], 2, "was empty"),
        ("page_number", [page(0)], 2, "repeated an earlier page"),
    ],
)
def test_paging_that_goes_wrong_ends_says_why_and_holds_the_cursor(server, poller, paginate, script, count, why):
    fetched = poller.fetch(url=server.route("/", *script), records="items", paginate=paginate, cursor=CURSOR)
    assert records_in(fetched, "items") == RECORDS[:count]
    assert why in fetched.warnings[0]
    assert fetched.position.cursor is None


@pytest.mark.parametrize(("paginate", "last"), [("page_number", Answer(status=404)), (TOKENS, b"")])
def test_a_missing_page_after_a_full_one_is_a_failure(server, poller, paginate, last):
    with pytest.raises(SourceError):
        poller.fetch(url=server.route("/", page(0, next="a"), page(2, next="b"), last), paginate=paginate)
    assert poller.files() == []


def test_pages_without_end_meet_the_limit(server, poller, monkeypatch):
    monkeypatch.setattr(limits, "PAGES", 5)
    with pytest.raises(SourceError, match="limit of 5 pages"):
        poller.fetch(url=server.route("/", lambda request: [request.query]), paginate="page_number")


def test_part_of_a_lookup_table_is_a_failure(server, poller):
    with pytest.raises(SourceError, match=r"repeated an earlier page.*lookup table"):
        poller.fetch(url=server.route("/", page(0, next="a")), paginate=TOKENS)
    assert poller.files() == []
