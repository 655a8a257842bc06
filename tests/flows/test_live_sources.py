"""APIs and feeds from a loopback server, all the way to what `show` prints."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.sources.recipes import recipe
from tests.support.api_server import Answer, ApiServer, Fred, XRecentSearch, paged
from tests.support.shop import TOTALS, amounts, open_shop, state, stored_objects
from tests.support.sites import FakeClock

pytestmark = pytest.mark.both_runners


@pytest.fixture
def server():
    with ApiServer() as server:
        yield server


def source(server, *script, **keys):
    http = {
        "url": server.route("/sales", *script),
        "params": {"since": "{cursor}"},
        "records": "data.items",
        "cursor": {"type": "date", "field": "at", "start": "2024-01-01"},
        "paginate": {"type": "page_token", "param": "page", "path": "next"},
        "retries": 0,
    }
    return {"http": {key: value for key, value in (http | keys).items() if value is not None}}


def sale(number, day=5):
    return {"id": number, "at": f"2024-01-{day:02}", "amount": number}


def page(*records, following=None):
    return {"data": {"items": list(records)}, "next": following}


@pytest.mark.parametrize("key", [["id"], None], ids=["keyed", "keyless"])
def test_a_record_that_arrives_later_with_the_last_cursor_value_is_loaded_once(site, server, key):
    records = [sale(1, day=4), sale(2)]
    open_shop(site, source=source(server, paged(records, 10, "at")), key=key)
    site.cli("run")
    records.append(sale(3))
    assert "1 new, 1 duplicate" in site.cli("run").out
    before = stored_objects(site)
    assert "Nothing new" in site.cli("run").out
    assert (amounts(site), stored_objects(site)) == ([(1, 1), (2, 2), (3, 3)], before)
    assert [request.query["since"] for request in server.requests] == ["2024-01-01", "2024-01-05", "2024-01-05"]


@pytest.mark.local_runner("the runner does not decide where a fetch starts")
@pytest.mark.parametrize(("zone", "since"), [("Asia/Tokyo", "10:00"), ("America/Lima", "05:00")])
def test_an_edit_of_the_timezone_passes_over_no_record(site, server, zone, since):
    records = [{"id": 1, "at": "2024-01-05 10:00"}]
    cursor = {"type": "start_time", "field": "at", "start": "2024-01-01", "format": "%Y-%m-%d %H:%M"}
    api = source(
        server, lambda request: page(*(r for r in records if r["at"] >= request.query["since"])), cursor=cursor
    )
    for timezone in ("UTC", zone, zone):
        site.configure(json.dumps({"timezone": timezone, "datasets": {"sales": {"source": api, "key": "id"}}}))
        site.cli("run")
        records.append({"id": len(records) + 1, "at": f"2024-01-05 1{len(records)}:00"})
    assert sorted(row[0] for row in site.rows("sales")) == ["1", "2", "3"]
    assert [request.query["since"][-5:] for request in server.requests] == ["00:00", since, "11:00"]


@pytest.mark.local_runner("the runner does not decide where a fetch starts")
def test_a_cursor_of_another_type_starts_afresh(site, server):
    records = [sale(3), sale(4)]

    def answer(request):
        return page(*records[int(request.query.get("offset", 0)) :])

    for cursor, paginate in [({"type": "page_token", "field": "id", "param": "after"}, None), ("offset", "offset")]:
        open_shop(site, source=source(server, answer, params=None, cursor=cursor, paginate=paginate), key=["id"])
        site.cli("run")
        records += [sale(5), sale(6)]
    assert amounts(site) == [(3, 3), (4, 4), (5, 5), (6, 6)]


def tip(amount):
    return {"at": "2024-01-05", "amount": amount}


def tips(site):
    return sorted(site.project().read_arrow("sales")["amount"].to_pylist())


def list_that_grows(site, server, **keys):
    records = [tip(1), tip(2)]
    settings = {"params": None, "cursor": "offset", "paginate": "offset"}
    api = source(server, lambda request: page(*records[int(request.query["offset"]) :][:2]), **settings)
    open_shop(site, source=api, **keys)
    site.cli("run")
    records += [tip(2), tip(3)]
    return records


@pytest.mark.local_runner("the runner does not decide what is a repeat")
def test_under_append_an_equal_record_past_the_offset_is_new_unless_a_backfill_has_fetched_it(site, server):
    records = list_that_grows(site, server, load="append")
    assert "Warning" not in site.cli("run").err
    assert tips(site) == [1, 2, 2, 3]
    records.append(tip(3))
    site.cli("backfill", "sales")
    site.cli("run")
    assert tips(site) == [1, 2, 2, 3, 3]
    site.cli("verify", "--deep")


@pytest.mark.local_runner("the runner does not decide what is a repeat")
def test_under_append_an_offset_that_was_reset_does_not_load_its_records_again(site, server):
    records = [tip(amount) for amount in range(3)]
    settings = {"params": None, "cursor": {"type": "offset", "param": "offset"}, "paginate": None}
    api = source(server, lambda request: page(*records[int(request.query["offset"]) :][:1]), **settings)
    open_shop(site, source=api, load="append")
    for _ in records:
        site.cli("run")
    site.cli("backfill", "sales", "--reset-cursor")
    records.append(tip(2))
    for _ in range(3):
        site.cli("run")
    assert tips(site) == [0, 1, 2, 2]


@pytest.mark.local_runner("the runner does not decide what is a repeat")
def test_with_no_load_an_equal_record_past_the_offset_is_warned_of_and_append_brings_it(site, server):
    list_that_grows(site, server)
    assert "1 record came after the cursor" in site.cli("run").err
    site.put("tradex.yaml", (site.folder / "tradex.yaml").read_text() + "    load: append\n")
    site.cli("run")
    assert tips(site) == [1, 2, 2, 3]


@pytest.mark.local_runner("slow")
def test_fifty_thousand_records_with_one_cursor_value_all_load(site, server):
    records = [sale(number) for number in range(50_000)]
    open_shop(site, TOTALS, source=source(server, paged(records, 5000, "at")), key=["id"])
    site.cli("run")
    records.append(sale(50_000))
    assert "1 new, 50,000 duplicate" in site.cli("run").out
    assert site.rows("totals") == [("2024-01-05", str(sum(range(50_001))))]
    assert len(server.requests) == 21


def test_when_page_three_of_five_fails_the_cursor_stays_and_the_next_run_leaves_no_gap(site, server):
    records = [sale(3, 3), sale(2, 2), sale(1, 1)]
    healthy = paged(records, 1, "at")
    open_shop(site, source=source(server, healthy), key=["id"])
    site.cli("run")
    assert state(site)["rows"] == 3

    records[:0] = [sale(day, day) for day in (7, 6, 5, 4)]
    server.route(
        "/sales", lambda request: Answer("down", 503) if request.query.get("page") == "2" else healthy(request)
    )
    assert "503" in site.cli("run", status=1).err
    assert [state(site)[name] for name in ("rows", "cursor", "consecutive_failures")] == [3, "2024-01-03", 1]
    server.route("/sales", healthy)
    site.cli("run")
    assert (amounts(site), state(site)["cursor"]) == ([(n, n) for n in range(1, 8)], "2024-01-07")


def test_paging_that_never_ends_stops_by_itself_and_says_why(site, server):
    open_shop(site, source=source(server, page(sale(1), following="x"), page(sale(2), following="x")), key=["id"])
    assert "repeated a page token" in site.cli("run").err
    server.route("/sales", lambda request: page(following=request.query.get("page", "") + "x"))
    assert "empty pages" in site.cli("run").err
    assert (amounts(site), state(site)["cursor"]) == ([(1, 1), (2, 2)], None)


def test_an_html_page_fails_the_run_and_a_429_is_waited_out(site, server):
    html = Answer("<html><body>Down for maintenance</body></html>", headers={"Content-Type": "text/html"})
    busy = Answer(status=429, headers={"Retry-After": "1"})
    open_shop(site, source=source(server, html, busy, page(sale(1)), retries=1))
    assert "HTML page" in site.cli("run", status=1).err
    site.cli("run")
    assert (amounts(site), len(server.requests)) == ([(1, 1)], 3)


def test_an_answer_is_the_whole_of_a_lookup_table_even_when_it_is_empty(site, server):
    tagged = Answer(page(sale(2)), headers={"ETag": "2"})
    answers = (page(), page(sale(1), sale(2)), tagged, Answer(status=304), page(), page(), page(sale(1)))
    whole = source(server, *answers, params=None, cursor=None, paginate=None)
    open_shop(site, source=whole, event_time=None, key=["id"])
    site.cli("run")
    for expected in ([1, 2], [2], [2], [], [], [1]):
        site.cli("run")
        assert [number for number, _ in amounts(site)] == expected
    site.cli("backfill", "sales")
    assert amounts(site) == [(1, 1)]


def test_records_may_leave_out_a_typed_field_and_a_bad_one_is_quarantined_once(site, server):
    records = [sale(1) | {"tip": 0.5}, sale(2), sale(3) | {"tip": "none yet"}]
    keys = {"key": ["id"], "columns": {"tip": "decimal(2)"}, "bad_rows": "quarantine"}
    open_shop(site, source=source(server, paged(records, 1, "at")), **keys)
    assert "1 quarantined" in site.cli("run").out
    assert "Nothing new" in site.cli("run").out
    assert [row[-1] for row in site.rows("sales")] == ["0.50", ""]
    assert len(site.rows("sales", "--quarantined")) == 1


def test_the_five_state_tables_follow_successful_runs_only(any_store, server):
    site = any_store
    script = (page(sale(1)), Answer("down", 500), page(sale(1), sale(2, day=6)))
    open_shop(site, TOTALS, source=source(server, *script), key=["id"])
    for status in (0, 1, 0):
        site.cli("run", status=status)

    runs = site.ledger("SELECT status, cursor_start, cursor_end, run_id, manifest_path FROM bronze_runs")
    first, last = sorted((run for run in runs if run[0] == "SUCCESS"), key=lambda run: run[2])
    assert (first[1:3], last[1:3]) == ((None, "2024-01-05"), ("2024-01-05", "2024-01-06"))
    assert [run[1:3] for run in runs if run[0] == "FAILED"] == [("2024-01-05", "2024-01-05")]
    assert site.ledger("SELECT DISTINCT source_system FROM bronze_runs") == [("http",)]
    manifest = json.loads(site.store.get(last[4]))
    assert (manifest["run_id"], manifest["cursor_start"], manifest["cursor_end"]) == (last[3], *last[1:3])
    columns = "last_success_cursor_type, last_success_cursor_value, last_success_run_id, last_success_event_time"
    [(*cursor, newest)] = site.ledger(f"SELECT {columns} FROM pipeline_state WHERE dataset_key = 'sales'")
    assert (cursor, str(newest)[:16]) == (["date", "2024-01-06", last[3]], "2024-01-06 00:00")
    assert sorted(site.ledger("SELECT record_key, run_id FROM bronze_record_index")) == [
        ("1", first[3]),
        ("2", last[3]),
    ]
    assert site.ledger("SELECT partition, row_count FROM silver_partitions") == [("year=2024/month=01", 2)]
    assert site.ledger("SELECT result_key, sum(row_count) FROM gold_partitions GROUP BY 1") == [("totals", 2)]


@pytest.mark.local_runner("its own environment")
def test_secrets_reach_no_file_of_the_store_no_ledger_row_and_no_output(site, server, monkeypatch):
    secrets = {"API_KEY": "k3y-in-the-query", "TOKEN": "t0ken-in-a-header"}
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)

    def echo(request):
        return page(sale(1)) | {"asked": request.target, "by": request.headers["authorization"]}

    script = (echo, lambda request: Answer(f"Refused {request.target} for {request.headers['authorization']}", 403))
    keys = {"params": {"since": "{cursor}", "k": "${API_KEY}"}, "headers": {"Authorization": "Bearer ${TOKEN}"}}
    open_shop(site, source=source(server, *script, **keys))
    answers = [site.cli("run"), site.cli("--debug", "run", status=1), site.cli("status", "--format", "json")]
    answers += [site.cli("runs", run["id"]) for run in site.runs()] + [site.cli("versions", "sales")]
    assert (server.requests[0].query["k"], "403" in answers[1].err) == (secrets["API_KEY"], True)
    written = [file.read_bytes() for file in (site.folder / ".tradex").rglob("*") if file.is_file()]
    for text in (*written, *((answer.out + answer.err).encode() for answer in answers)):
        assert not any(secret.encode() in text for secret in secrets.values())


def test_the_published_feeds_load_and_polling_again_adds_nothing(site, server, samples):
    known = {
        "rss_fed.xml": (15, "Federal Reserve issues FOMC statement", "2026-07-29T18:00:00+00:00"),
        "rss_ecb.xml": (
            15,
            "Cash remains most widely accepted payment method in euro area",
            "2026-08-13T09:00:00+00:00",
        ),
        "atom_usgs_hour.atom": (20, "M 1.2 - 10km NE of Aguanga, CA", "2018-12-07T06:00:28.027000+00:00"),
    }
    datasets, expected = {}, {}
    for number, (name, facts) in enumerate(known.items()):
        file = samples / "feeds" / name
        for way, place in {"url": server.route(f"/{name}", file.read_bytes()), "path": str(file)}.items():
            datasets[f"{way}{number}"], expected[f"{way}{number}"] = {"source": {"feed": place}}, facts
    site.configure(json.dumps({"datasets": datasets}))
    site.cli("run")
    assert "Nothing new" in site.cli("run").out
    for name, (count, title, published) in expected.items():
        table = site.project().read_arrow(name)
        assert (table.column_names, len(table)) == (["id", "published", "title", "link", "summary"], count)
        assert (title, published) in [(row["title"], row["published"].isoformat()) for row in table.to_pylist()]


def test_a_bad_row_is_mended_by_a_later_answer_that_is_the_whole_table(site, server):
    url = server.route("/", [{"id": 1, "n": 3}, {"id": 2, "n": "x"}], [{"id": 1, "n": 3}, {"id": 2, "n": 4}])
    dataset = {"source": {"http": url}, "load": "snapshot", "bad_rows": "quarantine", "columns": {"n": "integer"}}
    site.configure(json.dumps({"datasets": {"stock": dataset}}))
    for status in (1, 0):
        site.cli("run")
        site.cli("status", "--check", status=status)


def test_a_field_that_a_record_clears_in_vain_gets_a_warning(site, server):
    answers = [page(sale(1)), page({**sale(1, day=6), "amount": None}, sale(2, day=6))]
    open_shop(site, source=source(server, *answers), key=["id"], revisions="latest")
    site.cli("run")
    assert 'came again with no "amount"' in site.cli("run").err


def test_a_cursor_that_outruns_a_monthly_series_says_which_lookback_fetches_it(site, server):
    days = [f"2024-03-{day:02}" for day in range(1, 15)]
    known = [("FX", day) for day in days] + [("GBP", day) for day in days[:9]]
    known += [("CPI", month) for month in ("2023-11-01", "2023-12-01", "2024-01-01")]
    known += [("OLD", month) for month in ("2022-01-01", "2022-02-01")]

    def answer(request):
        since = request.query.get("since", "")
        return [{"code": code, "day": day, "value": 1} for code, day in known if day >= since]

    def run(*command, **cursor):
        http = {"url": url, "params": {"since": "{cursor}"}, "cursor": {"type": "date", **cursor}}
        dataset = {"kind": "series", "source": {"http": http}, "time": "day", "code": "code", "value": "value"}
        site.configure(json.dumps({"datasets": {"rates": dataset}}))
        return site.cli(*command).err

    url = server.route("/rates", answer)
    [lookback] = re.findall(r"next date of CPI, so .* lookback: (\w+),", run("run"))
    known += [("CPI", "2024-02-01"), ("FX", "2024-03-15")]
    assert "next date" not in run("run", lookback=lookback)
    assert len(site.rows("CPI")) == 4


@pytest.mark.local_runner("a fake clock")
def test_the_fred_recipe_loads_twenty_series_and_their_revisions(site, server, monkeypatch):
    monkeypatch.setenv("FRED_API_KEY", "k" * 32)
    server.route("/fred/series/observations", fred := Fred("k" * 32, today="2024-06-15", most_rows=2))
    site.configure(recipe("api.stlouisfed.org", server))
    project = site.project(clock=(clock := FakeClock("2024-06-15T12:00")))
    codes = [name.removeprefix("fred_") for name in site.status()["datasets"]]
    for number, code in enumerate(codes):
        fred.publish(code, "2020-02-01", {"1990-01-01": number})
        fred.publish(code, "2024-05-10", {"2024-03-01": 1.5, "2024-04-01": "."})
        fred.publish(code, "2024-06-10", {"2024-04-01": 5.5})
    project.run()
    assert (len(codes), len(project.read(codes))) == (20, 60)

    fred.today = "2024-06-20"
    clock.set("2024-06-20T12:00")
    fred.publish("GDP", "2024-06-19", {"1990-01-01": 99})
    project.run("fred_GDP")
    first = codes.index("GDP")
    for as_of, values in {"2024-06-09": [first, 1.5], "2024-06-18": [first, 1.5, 5.5], None: [99, 1.5, 5.5]}.items():
        assert project.read("GDP", as_of=as_of)["value"].tolist() == values
    versions = stored_objects(site, "datasets/fred_GDP/versions/")
    project.run("fred_GDP")
    assert stored_objects(site, "datasets/fred_GDP/versions/") == versions


@pytest.mark.local_runner("a fake clock")
def test_the_x_recipe_loads_every_post_once_and_its_watermark_follows_a_quiet_clock(site, server, monkeypatch):
    monkeypatch.setenv("X_BEARER_TOKEN", "AAAA%2Ftoken")
    now = datetime(2024, 6, 15, 12, tzinfo=UTC)
    server.route("/2/tweets/search/recent", api := XRecentSearch("AAAA%2Ftoken", now))
    site.configure(recipe("api.x.com", server))
    project = site.project(clock=lambda: api.now)
    posted = [api.post("prices", now - timedelta(minutes=minute)) for minute in range(1, 251)]
    project.run()
    posted.append(api.post("indexed late", now - timedelta(minutes=5)))
    for _ in range(2):
        api.now += timedelta(hours=2)
        project.run()
    assert sorted(project.read("posts")["id"]) == posted
    assert site.status()["datasets"]["posts"]["watermark"] == "2024-06-15T15:50:00Z"
