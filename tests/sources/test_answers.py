import gzip
import io
import re
from datetime import timedelta
from email.utils import format_datetime

import pandas as pd
import pytest

from tests.sources.fetching import NOW
from tests.support.api_server import Answer, ApiServer
from tradex import limits
from tradex.config.datasets import Dataset, read_hints
from tradex.errors import SourceError

ROWS = [{"date": "2024-06-01", "value": 1}, {"date": "2024-06-02", "value": 2}]
CSV = b"date,value\n2024-06-01,1\n2024-06-02,.\n"
FEED = b'<rss version="2.0"><channel><item><guid>a</guid><pubDate>2024-06-01</pubDate></item></channel></rss>'


def workbook():
    content = io.BytesIO()
    pd.DataFrame(ROWS).assign(date=lambda frame: pd.to_datetime(frame["date"])).to_excel(content, index=False)
    return content.getvalue()


@pytest.mark.parametrize(
    ("body", "name"),
    [
        (CSV, "csv"),
        (b"Rates of the central bank\nIn percent\n\nDate;Rate\n31/05/2024;1,5\n02/06/2024;2,5\n", "csv"),
        (gzip.compress(CSV), "csv.gz"),
        (b'{"date": "2024-06-01"}\n{"date": "2024-06-02"}\n', "json"),
        (b'{"unit": "%", "observations": [{"date": "2024-06-01"}, {"date": "2024-06-02"}]}', "json"),
        (workbook, "xlsx"),
    ],
    ids=["csv", "titled", "gzip", "lines", "json", "workbook"],
)
def test_an_answer_is_kept_as_it_came_and_its_records_counted(server, poller, body, name):
    body = body() if callable(body) else body
    source = {"http": {"url": server.route("/", body), "cursor": {"type": "date", "field": "date"}}}
    fetched = poller.fetch(Dataset(kind="series", source=source, read={"dayfirst": True}))
    [page] = fetched.pages
    assert (page.name, page.records, page.path.read_bytes()) == (f"page-00001.{name}", 2, body)
    assert (fetched.position.cursor, fetched.cursor_type) == ("2024-06-02", "date")


@pytest.mark.parametrize("body", [b"", "date,value\n", [], {"data": []}, {"data": None}, {"meta": {"count": 0}}])
def test_a_quiet_source_is_no_failure(server, poller, body):
    records = "data" if isinstance(body, dict) else None
    assert poller.fetch(url=server.route("/", body), records=records).pages == poller.files() == []


@pytest.mark.parametrize(
    ("body", "records", "cause"),
    [
        (
            "<!DOCTYPE html><html><h1>Down for repairs</h1></html>",
            None,
            "HTML page, not data: Down for repairs",
        ),
        ("Service unavailable", None, "Service unavailable"),
        ({"error": "bad symbol"}, None, "bad symbol"),
        ({"errors": [{"detail": "too old"}], "data": None}, "data", "too old"),
        ({"Note": "slow down"}, None, "slow down"),
        ({"data": None, "success": False, "message": "rate limited"}, "data", "rate limited"),
        ({"data": [], "status": "ERROR", "message": "timed out"}, "data", "timed out"),
        ({"data": [], "message": "No data", "error": "timed out"}, "data", "timed out"),
        ({"date": ROWS, "count": 0}, "data", 'Did you mean "date"'),
        ('{"data": [{"a": 1}, {"a"', "data", "not valid JSON"),
    ],
)
def test_an_answer_of_200_that_is_not_data_fails(server, poller, body, records, cause):
    with pytest.raises(SourceError, match=cause):
        poller.fetch(url=server.route("/", body), records=records)
    assert poller.files() == []


@pytest.mark.parametrize(
    "headers",
    [
        {"Retry-After": "42"},
        {"Retry-After": format_datetime(NOW + timedelta(seconds=42), usegmt=True)},
        {"x-rate-limit-reset": int(NOW.timestamp()) + 42},
    ],
)
def test_a_429_is_waited_out(server, poller, headers):
    fetched = poller.fetch(url=server.route("/", Answer(status=429, headers=headers), ROWS))
    assert (poller.waits, fetched.pages[0].records) == ([42], 2)


def test_passing_faults_are_retried_with_back_off(server, poller):
    url = server.route("/", Answer(status=503), Answer(CSV, cut_after=24), Answer(status=502), CSV)
    assert poller.fetch(url=url).pages[0].path.read_bytes() == CSV
    assert poller.waits == [0.5, 1, 2]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (Answer("no such key", 401), "401 Unauthorized: no such key. Check the key"),
        (Answer(status=429, headers={"Retry-After": "86400"}), "asks for 86400s"),
        (Answer(status=302, headers={"Location": "/"}), "redirects more than"),
        (Answer(status=304), "304"),
    ],
)
def test_what_waiting_cannot_mend_fails_at_once(server, poller, answer, cause):
    with pytest.raises(SourceError, match=cause):
        poller.fetch(url=server.route("/", answer))
    assert poller.waits == []


def test_a_silent_or_absent_server_fails_with_that_cause(poller):
    with ApiServer() as server, pytest.raises(SourceError, match="timed out"):
        poller.fetch(url=server.route("/", Answer(hangs=True)), timeout="0.05s", retries=1)
    with pytest.raises(SourceError, match="could not be fetched"):
        poller.fetch(url=server.url, retries=1)
    assert poller.waits == [0.5, 0.5]


@pytest.mark.parametrize("headers", [{}, {"Content-Encoding": "gzip"}])
def test_the_size_limit_counts_decompressed_bytes(server, poller, monkeypatch, headers):
    monkeypatch.setattr(limits, "ANSWER_BYTES", limits.MIB)
    with pytest.raises(SourceError, match="limit of 1 MiB"):
        poller.fetch(url=server.route("/", Answer(gzip.compress(CSV * 50_000), headers=headers)))


@pytest.mark.parametrize(("given", "asked"), [("ETag", "if-none-match"), ("Last-Modified", "if-modified-since")])
def test_an_unchanged_feed_is_not_fetched_again_except_by_a_backfill(server, poller, given, asked):
    stamp = format_datetime(NOW, usegmt=True)

    def answer(request):
        return Answer(status=304) if request.headers.get(asked) == stamp else Answer(FEED, headers={given: stamp})

    feed, moved = (Dataset(source={"feed": server.route(path, answer)}) for path in ("/a", "/b"))
    assert [page.name for page in poller.fetch(feed).pages] == ["page-00001.xml"]
    assert poller.fetch(feed).pages == poller.fetch(feed).pages == []
    assert poller.fetch(feed, window=(None, None)).pages
    assert poller.fetch(moved).pages


def test_the_sources_records_path_is_a_read_hint():
    dataset = Dataset(source={"http": {"url": "https://example.org", "records": "a.b"}}, read={"dayfirst": True})
    assert (read_hints(dataset).records, read_hints(dataset).dayfirst) == ("a.b", True)


def test_a_table_that_becomes_a_lookup_holds_only_the_last_answer_though_that_is_unchanged(site, server):
    def tagged(request):
        is_known = request.headers.get("if-none-match") == "2"
        return Answer(status=304) if is_known else Answer([{"at": "2024-01-02", "n": 2}], headers={"ETag": "2"})

    url = server.route("/", [{"at": "2024-01-01", "n": 1}], tagged)
    for keys in (", event_time: at", ", event_time: at", ""):
        site.configure(f"datasets: {{rates: {{source: {{http: '{url}'}}{keys}}}}}")
        site.cli("run")
    assert site.rows("rates") == [("2024-01-02", "2")]


def test_answers_that_were_replaced_stay_so_once_event_time_is_back(site, server):
    url = server.route("/", *([{"at": "2024-01-01", "n": n}] for n in (1, 2, 3, 3)))
    for keys in (", event_time: at", "", "", ", event_time: at"):
        site.configure(f"datasets: {{rates: {{source: {{http: '{url}'}}{keys}}}}}")
        site.cli("run")
    assert site.rows("rates") == [("2024-01-01", "3")]


def test_an_edit_of_event_time_that_loses_fetched_rows_says_how_to_get_them_back(site, server):
    def run(keys):
        site.configure(f"datasets: {{tips: {{source: {{http: '{url}'}}{keys}}}}}")
        return " ".join(site.cli("run").err.split())

    url = server.route("/", *([{"at": f"2024-01-01T0{n}:00:00Z", "n": n}] for n in (0, 1, 1)))
    assert "Warning" not in run(", event_time: at")
    retraction = re.search(r"tradex (retract tips \w+)", run(""))[1]
    site.configure(f"datasets: {{tips: {{source: {{http: '{url}'}}, event_time: at}}}}")
    site.cli(*retraction.split())
    assert "Warning" not in run(", event_time: at")
    assert [n for _, n in site.rows("tips")] == ["0", "1"]
    run("")
    assert "1 answer came while it had no event_time" in run(", event_time: at")


def test_a_lookup_table_gains_an_event_time_with_no_warning(site, server):
    url = server.route("/", *([{"at": "2024-01-01", "n": n}] for n in (1, 2)))
    for keys in ("", "", ", event_time: at"):
        site.configure(f"datasets: {{rates: {{source: {{http: '{url}'}}{keys}}}}}")
        assert "Warning" not in site.cli("run").err


def test_an_upsert_checks_a_field_that_a_whole_page_leaves_out(site, server):
    url = server.route("/", {"items": [{"id": 1, "n": 5}], "next": "/2"})
    server.route("/2", {"items": [{"id": 2}]})
    source = f"{{http: {{url: '{url}', records: items, paginate: {{type: next_link, path: next}}}}}}"
    site.configure(f"datasets: {{tips: {{source: {source}, key: id, load: upsert, checks: ['not is_null(n)']}}}}")
    assert "such as id=2" in site.cli("run", status=1).err
