"""The page, its JSON and its downloads, over HTTP."""

import html
import http.client
import io
import re
import socket
from urllib.parse import parse_qsl, urljoin, urlsplit

import httpx
import openpyxl
import pyarrow.parquet as pq
import pytest

from tests.support.browsing import serving
from tests.web.conftest import LONG


def test_every_link_leads_somewhere_and_no_text_becomes_markup(shown):
    seen, shapes, pending = {"/"}, set(), ["/"]
    while pending:
        answer = shown.client.get(path := pending.pop())
        assert answer.status_code == 200, (path, answer.text)
        assert "default-src 'none'" in answer.headers["content-security-policy"]
        if answer.headers["content-type"].startswith("text/html"):
            assert "<script>" not in answer.text and "<b>" not in answer.text
            for link in re.findall(r'(?:href|src)="([^"#]+)', answer.text):
                target = urljoin(path, html.unescape(link))
                assert not urlsplit(target).netloc
                # One of each sort: the same path with other values in its query takes the same code.
                parts = urlsplit(target)
                keys = frozenset(key for key, _ in parse_qsl(parts.query))
                place = re.sub(r"v\d{8}\w+|[\da-f-]{32,}", "", parts.path)
                is_alike = keys & {"sort", "format", "name", "only"}
                shape = place.split("/")[1] if is_alike else place, "code" in keys and "%" in parts.query, keys
                is_deep = len(keys - {"code", "old", "new"}) > 1
                pending += [] if shape in shapes or is_deep or (path.count("?") and "sort" in keys) else [target]
                seen.add(target)
                shapes.add(shape)
    assert {"/datasets/sales/held", "/series/rates?code=..%2F..", "/download/daily?format=xlsx"} <= seen


def test_every_view_is_also_json(shown, views):
    found = {path: shown.client.get("/api/status" if path == "/" else f"/api{path}") for path in views}
    assert {answer.status_code for answer in found.values()} == {200}
    assert found["/"].json()["reports"] == shown.status()["reports"]
    assert [row["total"] for row in found["/reports/daily"].json()["page"]["rows"]] == [10.5, 3, 4]
    assert [row["id"] for row in found["/datasets/sales/held"].json()["page"]["rows"]] == [4]
    metric = found["/metrics/doubled?as_of=2025-01-16"].json()
    assert [[row["value"] for row in metric[key]] for key in ("values_as_of", "values")] == [[10, 12], [10, 14, 16]]
    assert metric["revisions"] == [{"obs_time": "2025-01-02T00:00:00Z", "old_value": 12, "new_value": 14}]
    assert metric["vintages"] == ["2025-01-15T12:00:00Z", "2025-01-20T12:00:00Z"]
    assert [file["path"] for file in metric["lineage"][1]["files"]] == ["rates/a.csv", "rates/b.csv"]


def test_a_result_says_when_what_it_reads_is_incomplete(shown):
    concerns = shown.client.get("/api/metrics/per_rate").json()["attention_upstream"]
    assert [(c["name"], c["state"]) for c in concerns] == [("sales", s) for s in ("stale", "held", "quarantined")]


def test_downloads_hold_what_show_prints(shown):
    def get(query):
        return shown.client.get(f"/download/{query}")

    assert get("daily").text == shown.cli("show", "daily", "--format", "csv").out
    assert get("rates?code=A&as_of=2025-01-16").text == "obs_time,series,value\n2025-01-01,A,5\n2025-01-02,A,6\n"
    assert pq.read_table(io.BytesIO(get("sales?format=parquet").content))["id"].to_pylist() == [1, 2, 3]
    workbook = get("doubled?format=xlsx")
    assert workbook.headers["content-disposition"] == 'attachment; filename="doubled.xlsx"'
    assert [row[2] for row in openpyxl.load_workbook(io.BytesIO(workbook.content)).active.values][1:] == [10, 14, 16]


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/static/../app.py", 404),
        ("/static/%2e%2e/app.py", 404),
        ("/download/..%2F..%2Ftradex.yaml", 404),
        ("/download/..", 404),
        ("/download/rates?code=../../tradex.yaml", 404),
        ("/download/daily?format=../x", 400),
        ("/download/never", 404),
        ("/changes/daily?old=../../../tradex.yaml", 400),
        ("/changes/daily?old=v20200101_000000_000000", 400),
        ("/datasets/daily", 404),
        ("/datasets/a%00b", 404),
        ("/series/rates", 404),
        ("/runs/%25", 404),
        ("/runs?page=-1", 400),
        ("/runs?page=999999999", 200),
        ("/metrics/doubled?as_of=yesterday", 400),
        ("/metrics/doubled?as_of=1990-01-01", 200),
        ("/metrics/per_rate?as_of=1990-01-01", 200),
        ("/metrics/doubled?as_of=9999-12-31", 200),
        ("/metrics/doubled?as_of=0002-01-01", 200),
        ("/reports/daily?page=99", 200),
        ("/reports/daily?page=999999999&sort=total", 200),
        ("/reports/daily?sort=total;DROP", 400),
        ("/reports/daily?min.total=1%20OR%201", 400),
        ("/reports/daily?min.day=2025-13", 400),
        ("/reports/daily?q=%00%27%25(%5C&has.day=(%5B", 200),
        ("/api/reports/daily?is.nothing=1", 400),
        ("/reports/listed?as_of=2025-01-16", 400),
        ("/runs?q=%00%25_%27&sort=seconds", 200),
        ("/runs?name=%00", 400),
        ("/runs?sort=error", 400),
        ("/?sort=rows&min.changed=Jan%202025&has.state=up", 200),
        ("/versions/tills?q=b.csv&sort=made&min.added=1", 200),
        ("/versions/daily/..", 404),
        ("/versions/daily/v20200101_000000_000000", 404),
        ("/download/daily?version=../../x", 400),
        ("/compare?with=tills", 404),
        ("/compare?with=*", 400),
        ("/history/never", 404),
        (f"/history/{LONG}", 400),
        ("/series/lands?code=ARG&from=2030-01-01", 200),
        ("/exports/daily", 404),
    ],
)
def test_a_wrong_address_gets_a_plain_answer_and_reads_nothing_outside_the_store(shown, path, status):
    # httpx would tidy the dots away before sending.
    connection = http.client.HTTPConnection(urlsplit(shown.address).netloc)
    connection.request("GET", path)
    answer = connection.getresponse()
    text = answer.read().decode()
    connection.close()
    assert answer.status == status, text
    assert "reprocess_window:" not in text and "import " not in text and "Traceback" not in text


def test_it_only_reads_and_answers_only_to_its_own_names(shown):
    assert {shown.client.request(method, "/api/runs").status_code for method in ("POST", "PUT", "DELETE")} == {405}
    hosts = {"localhost:8000": 200, "[::1]:8000": 200, "other.test": 400, "127.0.0.1.other.test": 400}
    assert {host: shown.client.get("/api/runs", headers={"Host": host}).status_code for host in hosts} == hosts


def test_with_a_password_nothing_but_the_styles_is_served_without_it(shown, monkeypatch):
    monkeypatch.setenv("TRADEX_PAGE_PASSWORD", "sésame:1")
    with serving(shown.project()) as address, httpx.Client(base_url=address, trust_env=False) as client:
        for path in ("/", "/api/status", "/metrics", "/download/daily", "/nothing"):
            assert client.get(path).status_code == 401
        assert client.get("/static/page.css").status_code == 200
        assert client.get("/download/daily", auth=("anyone", "sésame:1")).text.startswith("day,total")
        signed_in = client.post(f"{address}//other.test/?a=1", data={"password": "sésame:1"})
        assert signed_in.headers["location"] == "/other.test/?a=1" and "HttpOnly" in signed_in.headers["set-cookie"]
        assert client.get("/api/runs").status_code == 200
        [(name, ticket)] = client.cookies.items()
        client.cookies.clear()
        assert client.get("/api/runs", headers={"Cookie": f"{name}=9{ticket}"}).status_code == 401
        answers = [client.get("/api/runs", auth=("", word)).status_code for word in (*["wrong"] * 10, "sésame:1")]
        assert answers == [*[401] * 10, 429]


def test_with_no_password_a_visitor_from_elsewhere_is_warned(shown):
    # The server believes a proxy on its own machine about who is asking.
    assert "has no password" in shown.client.get("/runs", headers={"X-Forwarded-For": "192.0.2.7"}).text
    assert "has no password" not in shown.client.get("/runs").text


def test_a_million_rows_are_searched_filtered_and_sorted(large):
    def numbers(query):
        page = large.client.get(f"/api/reports/all?{query}").json()["page"]
        return page["total"], [row["n"] for row in page["rows"]]

    assert numbers("sort=n&desc=1&max.n=900,000&page=2") == (900_001, list(range(899_950, 899_900, -1)))
    assert numbers("q=99999") == (19, sorted({*range(99_999, 10**6, 10**5), *range(999_990, 10**6)}))


def test_prometheus_gets_the_same_state(shown):
    assert re.search(r'^tradex_dataset_rows\{dataset="sales"\} 3', shown.client.get("/metrics").text, re.MULTILINE)


def test_a_page_of_a_million_rows_reads_one_row_group(large, monkeypatch):
    read, original = [], pq.ParquetFile.read_row_group
    monkeypatch.setattr(pq.ParquetFile, "read_row_group", lambda *a, **k: read.append(a[1]) or original(*a, **k))
    for number in (1, 5001, 20_000):
        page = large.client.get(f"/api/reports/all?page={number}").json()["page"]
        assert [row["n"] for row in page["rows"]] == list(range(50 * number - 50, 50 * number))
    assert (page["total"], len(read)) == (1_000_000, 3)


def test_a_project_with_no_data_has_a_page_and_a_broken_file_is_told(site):
    site.configure("datasets: {a: {kind: series}, b: {}}\nreports: {r: {from: b}}\nmetrics: {m: X * 2}")
    with serving(site.project()) as address, httpx.Client(base_url=address, trust_env=False) as client:
        for path in ("", "series", "runs", "datasets/a", "datasets/b", "reports/r", "metrics/m", "versions/m"):
            assert client.get(path).status_code == 200, path
        site.configure("datasets: {a: {knd: series}}")
        answer = client.get("/api/status")
        assert answer.status_code == 200 and "line 1" in answer.json()["definition_error"]


def test_status_and_the_page_outlive_a_broker_that_is_down(site, monkeypatch, cluster_settings):
    site.verifies = False
    site.configure("datasets: {a: {source: {files: a.csv}}}")
    site.put("a.csv", "x\n1\n")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        broker = f"amqp://me:secret@127.0.0.1:{deaf.getsockname()[1]}"
        for name, value in {**cluster_settings, "TRADEX_BROKER_URL": broker}.items():
            monkeypatch.setenv(name, value)
        project = site.project()
        project._workspace.orders().run(())
        [warning] = site.status()["warnings"]
        assert "broker" in warning and "secret" not in warning
        with serving(project) as address:
            assert httpx.get(f"{address}/metrics", trust_env=False, timeout=60).status_code == 200
    monkeypatch.setenv("TRADEX_BROKER_URL", cluster_settings["TRADEX_BROKER_URL"])
    assert "No worker serves the queue tradex.monitor" in site.cli("status").out


def test_the_command_serves_on_loopback_and_says_when_its_port_is_taken(shown):
    taken = urlsplit(shown.address).port
    assert "Choose another --port" in shown.cli("serve", "--port", taken, status=1).err
    # It starts although the project file has a mistake, with the definition of the last run.
    good = (shown.folder / "tradex.yaml").read_text()
    shown.configure(good.replace("datasets:", "datsets:"))
    with shown.spawn("serve", "--port", "0", "--allow-host", "Numbers.test") as process:
        try:
            assert "datsets" in process.stdout.readline()
            [address] = re.findall(r"http://127\.0\.0\.1:\d+/", process.stdout.readline())
            answer = httpx.get(
                f"{address}metrics/doubled", headers={"Host": "numbers.test"}, trust_env=False, timeout=60
            )
            assert "A * 2" in answer.text
        finally:
            shown.configure(good)
            process.terminate()


@pytest.mark.parametrize(
    ("page", "values"),
    [
        ("/series/rates?code=A&min.value=7", ["7", "8"]),
        ("/metrics/doubled?from=2025-01-02&to=2025-01-02", ["14"]),
        ("/series/rates?code=../..&q=.", []),
    ],
)
def test_a_series_is_downloaded_as_its_table_is_narrowed(shown, page, values):
    links = re.findall(r'href="(/download/[^"]*format=csv)"', shown.client.get(page).text)
    link = html.unescape(links[0]) if links else page.replace("/series/", "/download/")
    assert [line.split(",")[2] for line in shown.client.get(link).text.splitlines()[1:]] == values
