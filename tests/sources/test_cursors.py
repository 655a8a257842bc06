import random
from datetime import UTC, datetime, timedelta

import pytest

from tests.sources.fetching import NOW, records_in
from tests.support.api_server import Answer, paged
from tradex.config.datasets import Dataset
from tradex.errors import SourceError
from tradex.sources.fetches import Position


def by_date(url, **cursor):
    return {
        "url": url,
        "params": {"since": "{cursor}"},
        "records": "data.items",
        "cursor": {"type": "date", "field": "date", **cursor},
        "paginate": {"type": "page_token", "param": "page", "path": "next"},
    }


def ids(fetched):
    return [record["id"] for record in records_in(fetched, "data", "items")]


def test_a_record_that_comes_later_with_the_same_cursor_value_is_fetched(server, poller):
    records = [{"id": 1, "date": "2024-06-01"}, {"id": 2, "date": "2024-06-02"}]
    source = by_date(server.route("/", paged(records, 10, "date")))
    assert ids(poller.fetch(**source)) == [1, 2]
    records.append({"id": 3, "date": "2024-06-02"})
    assert ids(poller.fetch(**source)) == [2, 3]
    assert [request.query for request in server.requests] == [{}, {"since": "2024-06-02"}]


def test_fifty_thousand_records_with_one_cursor_value_all_arrive(server, poller):
    records = [{"id": n, "date": "2024-06-01"} for n in range(50_000)]
    assert ids(poller.fetch(**by_date(server.route("/", paged(records, 5_000))))) == list(range(50_000))
    assert poller.position.cursor == "2024-06-01"


def test_a_page_that_fails_for_good_leaves_nothing_and_the_next_run_no_gap(server, poller):
    healthy = paged([{"id": day, "date": f"2024-06-{day:02}"} for day in range(10, 0, -1)], 2, "date")
    source = by_date(server.route("/", healthy, healthy, Answer("broken", 500)))
    with pytest.raises(SourceError, match="page=4 answered 500"):
        poller.fetch(**source)
    assert poller.files() == []
    server.route("/", healthy)
    assert ids(poller.fetch(**source)) == list(range(10, 0, -1))
    assert poller.position.cursor == "2024-06-10"


def test_the_cursor_ignores_the_future_and_never_goes_back(server, poller):
    records = [{"id": 1, "date": "2024-06-10"}, {"id": 2, "date": "2062-06-11"}]
    source = by_date(server.route("/", paged(records, 10), paged([{"date": "2024-06-01"}], 10), paged([], 10)))
    assert ids(poller.fetch(**source)) == [1, 2]
    assert [poller.fetch(**source).position.cursor for _ in range(2)] == ["2024-06-10"] * 2
    assert poller.fetch(**source).pages == []


def test_lookback_reaches_behind_the_cursor_but_not_behind_start(server, poller):
    source = by_date(server.route("/", paged([], 10)), start="2024-03-01", lookback="3d")
    for cursor in (None, "2024-03-02", "2024-03-12"):
        poller.position = Position(cursor)
        poller.fetch(**source, timezone="America/New_York")
    assert [request.query["since"] for request in server.requests] == [
        "2024-03-01",
        "2024-03-01",
        "2024-03-09",
    ]


@pytest.mark.parametrize(
    ("kind", "zone", "value", "cursor"),
    [
        ("start_time", "UTC", "2024-06-01T10:00:00.900+02:00", "2024-06-01T08:00:00Z"),
        ("start_time", "America/New_York", "2024-06-01 23:30:00", "2024-06-02T03:30:00Z"),
        ("start_time", "UTC", 1717236000, "2024-06-01T10:00:00Z"),
        ("start_time", "UTC", 1717236000123, "2024-06-01T10:00:00Z"),
        ("date", "America/New_York", "2024-06-02T03:30:00Z", "2024-06-01"),
        ("date", "Asia/Tokyo", "2024-06-01T23:30:00Z", "2024-06-01"),
        ("date", "Asia/Tokyo", "2024-06-15", "2024-06-15"),
        ("date", "UTC", "31/05/2024", "2024-05-31"),
        ("date", "UTC", "02/05/2024", "2024-02-05"),
        ("date", "UTC", "2024-Q2", "2024-04-01"),
    ],
)
def test_a_cursor_value_is_read_so_that_nothing_is_skipped(server, poller, kind, zone, value, cursor):
    source = by_date(server.route("/", paged([{"date": value}], 10)), type=kind)
    assert poller.fetch(**source, timezone=zone).position.cursor == cursor


@pytest.mark.parametrize(
    ("form", "asked"),
    [("unix", "1717236000"), ("unix_ms", "1717236000000"), ("%d.%m.%Y %H", "01.06.2024 10")],
)
def test_the_cursor_is_sent_in_the_form_that_the_api_wants(server, poller, form, asked):
    poller.position = Position("2024-06-01T10:00:00Z")
    poller.fetch(**by_date(server.route("/", paged([], 10)), type="start_time", format=form))
    assert server.requests[0].query == {"since": asked}


def test_a_wrong_cursor_field_is_named(server, poller):
    with pytest.raises(SourceError, match='Did you mean "dated"'):
        poller.fetch(**by_date(server.route("/", paged([{"dated": "2024-06-01"}], 10))))
    fetched = poller.fetch(**by_date(server.route("/", paged([{"date": "red"}], 10))))
    assert fetched.position.cursor is None and "holds no dates" in fetched.warnings[0]


def test_a_backfill_asks_for_its_window_and_cannot_jump_the_cursor(server, poller):
    url = server.route("/", paged([{"id": 1, "date": "2024-05-20"}], 10))
    source = by_date(url + "?until={end}", start="2024-01-01")
    poller.position = Position("2024-03-01")
    poller.fetch(**source, window=(datetime(2024, 5, 1, tzinfo=UTC), datetime(2024, 5, 31, 23, 59, tzinfo=UTC)))
    assert poller.position.cursor == "2024-03-01"
    poller.fetch(**source, window=(None, None))
    assert [request.query for request in server.requests] == [
        {"since": "2024-05-01", "until": "2024-05-31"},
        {"since": "2024-01-01", "until": "2024-06-15"},
    ]


def test_an_offset_cursor_goes_on_from_the_last_record(server, poller):
    records = [{"id": n} for n in range(5)]
    url = server.route("/", lambda request: records[int(request.query["skip"]) :][:2])
    source = {"url": url, "cursor": "offset", "paginate": {"type": "offset", "param": "skip"}}
    assert records_in(poller.fetch(**source)) == records
    records.append({"id": 5})
    assert records_in(poller.fetch(**source)) == [{"id": 5}]
    assert poller.position.cursor == "6"


def test_a_token_cursor_resumes_at_the_last_page(server, poller):
    records = [{"id": n} for n in range(5)]
    source = by_date(server.route("/", paged(records, 2))) | {"params": {}, "cursor": "page_token"}
    poller.fetch(**source)
    records += [{"id": 5}, {"id": 6}]
    assert ids(poller.fetch(**source)) == [4, 5, 6]


@pytest.mark.parametrize(("where", "token"), [({"path": "sync"}, "abc"), ({"field": "id"}, "100")])
def test_a_token_cursor_comes_from_the_answer_or_the_highest_id(server, poller, where, token):
    url = server.route("/", {"items": [{"id": 100}, {"id": 99}], "sync": "abc"})
    for _ in range(2):
        poller.fetch(url=url + "?after={cursor}", cursor={"type": "page_token", **where})
    assert [request.query for request in server.requests] == [{}, {"after": token}]


def test_polling_a_growing_source_that_fails_at_random_misses_nothing(server, poller):
    chance, records, seen = random.Random(3), [], set()
    healthy = paged(records, 3, "date")
    url = server.route("/", lambda request: Answer(status=503) if chance.random() < 0.2 else healthy(request))
    source = by_date(url, lookback="2d") | {"retries": 0}
    for day in range(30):
        now = NOW + timedelta(days=day)
        for _ in range(chance.randrange(4)):
            dated = now.date() + timedelta(days=chance.choice([-2, -1, 0, 0, 400]))
            records.insert(chance.randint(0, len(records)), {"id": len(records), "date": str(dated)})
        try:
            seen.update(ids(poller.fetch(**source, now=now)))
        except SourceError:
            continue
        assert seen == set(range(len(records)))
    assert len(seen) > 20


@pytest.mark.parametrize(
    ("zone", "pattern", "changed", "asked"),
    [
        ("UTC", None, "2024-06-01 10:00", "2024-06-01T10:00:00Z"),
        ("Europe/Madrid", "%Y-%m-%d %H:%M", "2023-10-29 02:55", "2023-10-29 01:55"),
    ],
    ids=["another zone than the project's", "an hour that comes again"],
)
def test_a_time_with_no_offset_is_on_the_sources_clock(server, poller, zone, pattern, changed, asked):
    cursor = {"type": "start_time", "field": "changed", "format": pattern}
    source = {"url": server.route("/", [{"changed": changed}]), "params": {"since": "{cursor}"}, "cursor": cursor}
    for _ in range(2):
        poller.fetch(Dataset(source={"http": source}, read={"timezone": zone}), timezone="America/New_York")
    assert server.requests[-1].query == {"since": asked}


def test_a_changed_request_warns_once_that_it_starts_at_the_old_cursor(server, poller):
    source = by_date(server.route("/", {"data": {"items": [{"date": "2024-06-01"}]}, "next": None}))
    narrow = source | {"params": {"since": "{cursor}", "shop": "north"}}
    warnings = [poller.fetch(**asked).warnings for asked in (narrow, narrow, source, source)]
    assert list(map(len, warnings)) == [0, 0, 1, 0] and "tradex backfill polled" in warnings[2][0]


def test_a_changed_variable_warns_unless_it_is_a_credential(server, poller, monkeypatch):
    source = by_date(server.route("/", {"data": {"items": [{"date": "2024-06-01"}]}, "next": None}))
    source["params"] |= {"shop": "${SHOP}", "api_key": "${PASS}"}
    for shop, key, warnings in [("north", "first-one", 0), ("north", "second-one", 0), ("south", "second-one", 1)]:
        monkeypatch.setenv("SHOP", shop)
        monkeypatch.setenv("PASS", key)
        assert len(poller.fetch(**source).warnings) == warnings


@pytest.mark.parametrize("limit", [1, 2])
def test_a_full_answer_with_no_paging_warns_that_the_cursor_may_have_passed_records(server, poller, limit):
    source = by_date(server.route("/", {"data": {"items": [{"date": "2024-06-01"}]}}))
    source |= {"params": {"since": "{cursor}", "limit": limit}, "paginate": None}
    assert bool(poller.fetch(**source).warnings) == (limit == 1)


@pytest.mark.parametrize("first_answer", [paged([], 10), {"data": {"items": []}, "next": "stuck"}])
def test_a_start_before_now_leaves_no_gap_while_no_record_has_set_the_cursor(server, poller, first_answer):
    source = by_date(server.route("/", first_answer), start="1d")
    poller.fetch(**source)
    records = [{"id": day, "date": f"2024-06-{day}"} for day in (15, 16, 19)]
    server.route("/", paged(records, 10, "date"))
    assert ids(poller.fetch(**source, now=NOW + timedelta(days=4))) == [15, 16, 19]


def test_a_start_before_now_follows_the_clock_while_a_source_stays_quiet(server, poller):
    source = by_date(server.route("/", paged([], 10)), start="2d")
    for days in range(3):
        poller.fetch(**source, now=NOW + timedelta(days=days))
    assert [request.query["since"] for request in server.requests] == ["2024-06-13", "2024-06-14", "2024-06-15"]


@pytest.mark.parametrize(("left", "warns"), [(5, False), (2, True)])
def test_a_list_that_has_become_shorter_than_its_offset_is_warned_of(server, poller, left, warns):
    url = server.route("/", {"items": [{"id": n} for n in range(5)], "n": 5}, {"items": [], "n": left})
    for _ in range(2):
        fetched = poller.fetch(url=url, records="items", cursor="offset", paginate={"type": "offset", "total": "n"})
    assert ("--reset-cursor" in str(fetched.warnings)) == warns


@pytest.mark.parametrize(
    ("kind", "group", "asked"),
    [
        ("start_time", "date(at)", ["2024-06-09T04:00:00Z", "2024-06-02T04:00:00Z", "2024-06-04T04:00:00Z"]),
        ("date", "year_month(at)", ["2024-06-01", "2024-06-01", "2024-06-15"]),
        ("start_time", "date(paid)", ["2024-06-09T15:30:00Z", "2024-06-02T12:00:00Z", "2024-06-03T12:00:00Z"]),
    ],
)
def test_a_period_that_an_answer_replaces_is_asked_for_whole(server, poller, kind, group, asked):
    url = server.route("/", paged([{"date": "2024-06-10T15:30:00Z"}], 10))
    http = by_date(url, type=kind, lookback="1d") | {"params": {"since": "{cursor}", "until": "{end}"}}
    dataset = Dataset(source={"http": http}, rename={"date": "at"}, event_time="at", replace_by=["shop", group])
    for window in None, None, (datetime(2024, 6, 2, 12, tzinfo=UTC), datetime(2024, 6, 3, 12, tzinfo=UTC)):
        poller.fetch(dataset, timezone="America/New_York", window=window, has_rows=True)
    _, resumed, backfill = (request.query for request in server.requests)
    assert [resumed["since"], backfill["since"], backfill["until"]] == asked


@pytest.mark.parametrize(
    ("last", "is_included", "ends"),
    [
        ("02T23:00:00", True, ["03T00:00:00", "02T23:59:59"]),
        ("02T23:59:59.5", True, ["03T00:00:00", "15T12:00:00"]),
        ("02T23:59:59.5", False, ["03T00:00:00"]),
    ],
)
def test_a_backfill_brings_no_part_of_the_replaced_day_after_its_range(server, poller, last, is_included, ends):
    times = [datetime.fromisoformat(f"2024-06-{at}Z") for at in (last, "03T00:00:00", "03T09:00:00")]

    def answer(request):
        end = datetime.fromisoformat(request.query["until"])
        return [{"date": at.isoformat()} for at in times if at < end or (is_included and at == end)]

    http = {"url": server.route("/", answer), "params": {"until": "{end}"}, "cursor": "start_time"}
    dataset = Dataset(source={"http": http}, event_time="date", replace_by="date(date)")
    fetched = poller.fetch(dataset, window=(None, datetime(2024, 6, 2, 23, 59, 59, 999_999, UTC)), has_rows=True)
    assert [request.query["until"] for request in server.requests] == [f"2024-06-{end}Z" for end in ends]
    assert len(records_in(fetched)) in (1, 3) and len(poller.files()) == 1 and not fetched.warnings


def test_a_quiet_source_has_no_gap_though_its_lookback_passes_max_age(server, poller):
    source = by_date(server.route("/", paged([], 10)), start="1d", lookback="7d", max_age="6d")
    assert not any(poller.fetch(**source, now=NOW + timedelta(hours=hours)).warnings for hours in range(2))


@pytest.mark.parametrize(
    ("cursor", "keys", "window", "asked", "warns"),
    [
        ({}, {"replace_by": "year_week(date)"}, None, "10T00", False),
        ({}, {"derive": {"day": "date(date)"}, "replace_by": "day"}, None, "14T00", False),
        (
            {"field": "date"},
            {"rename": {"DATE": "at"}, "event_time": "at", "replace_by": "date(at)"},
            None,
            "14T00",
            False,
        ),
        ({"start": "2d"}, {}, (None, None), "13T00", False),
        ({"lookback": "7d", "max_age": "7d"}, {}, None, "09T00", False),
        ({"max_age": "7d"}, {}, (datetime(2024, 6, 1, tzinfo=UTC), None), "09T00", True),
        ({"max_age": "7d"}, {"replace_by": "year_month(date)"}, None, "08T12", True),
    ],
    ids=["week", "derived", "renamed", "moving start", "lookback", "backfill", "out of reach"],
)
def test_a_request_starts_in_no_replaced_period_without_a_warning(server, poller, cursor, keys, window, asked, warns):
    http = by_date(server.route("/", paged([{"date": "2024-06-14T15:30:00Z"}], 10)), type="start_time", **cursor)
    dataset = Dataset(source={"http": http}, **{"event_time": "date", "replace_by": "date(date)"} | keys)
    poller.fetch(dataset)
    fetched = poller.fetch(dataset, window=window, has_rows=True)
    assert (server.requests[-1].query["since"], bool(fetched.warnings)) == (f"2024-06-{asked}:00:00Z", warns)


def test_a_backfill_may_end_with_the_calendar(server, poller):
    source = by_date(server.route("/", paged([], 10)), type="start_time") | {"params": {"until": "{end}"}}
    poller.fetch(**source, window=(None, datetime.max.replace(tzinfo=UTC)))
    assert server.requests[0].query["until"] == "2024-06-15T12:00:00Z"


def poll_tips(site, server, times, keeps, kind, group, zone="UTC"):
    """An API of the tips at `times`, of which `keeps(at, since, until)` picks those that a request gets."""

    def answer(request):
        bounds = (datetime.fromisoformat(request.query[name]).replace(tzinfo=UTC) for name in ("since", "until"))
        since, until = bounds
        return [{"at": at} for at in times if keeps(datetime.fromisoformat(at).replace(tzinfo=UTC), since, until)]

    url = server.route("/", answer) + "?since={cursor}&until={end}"
    source = f"{{http: {{url: '{url}', cursor: {{type: {kind}, start: 2024-01-01}}}}}}"
    site.configure(f"timezone: {zone}\ndatasets: {{tips: {{source: {source}, event_time: at, replace_by: {group}}}}}")
    site.cli("run")


@pytest.mark.parametrize(
    ("kind", "group", "times"),
    [
        ("start_time", "date(at)", ["2024-06-01T23:00:00Z", "2024-06-02T00:00:00Z", "2024-06-02T09:00:00Z"]),
        ("date", "year_month(at)", ["2024-05-31", "2024-06-01", "2024-06-02"]),
    ],
)
@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_replaced_period_loses_its_first_row_only_if_that_is_deleted(site, server, kind, group, times, is_deleted):
    times = times.copy()
    poll_tips(site, server, times, lambda at, since, _: at > since or (is_deleted and at == since), kind, group)
    if is_deleted:
        del times[1]
    assert "Warning" not in site.cli("run").err
    assert len(site.rows("tips")) == len(times)


def test_a_backfill_keeps_the_next_day_though_the_api_compares_whole_seconds(site, server):
    times = ["2024-06-01T09:00:00Z", "2024-06-02T00:00:00.5Z", "2024-06-02T09:00:00Z"]
    poll_tips(site, server, times, lambda at, _, until: at.replace(microsecond=0) <= until, "start_time", "date(at)")
    site.cli("backfill", "tips", "--to", "2024-06-01")
    assert len(site.rows("tips")) == 3


def test_a_backfill_keeps_the_last_day_of_a_month_though_the_api_leaves_out_its_end(site, server):
    times = ["2024-05-30", "2024-05-31", "2024-06-01", "2024-06-02"]
    poll_tips(site, server, times, lambda at, since, until: since <= at < until, "date", "year_month(at)")
    times.remove("2024-05-30")
    times.insert(0, "2024-05-29")
    site.cli("backfill", "tips", "--from", "2024-05-01", "--to", "2024-05-31")
    assert sorted(site.rows("tips")) == [(at,) for at in times]


@pytest.mark.parametrize(("zone", "status"), [("UTC", 0), ("America/New_York", 1), ("Asia/Tokyo", 1)])
def test_days_of_another_zone_replace_no_day_by_a_part_of_it(site, server, zone, status):
    times = [f"2024-06-0{day}T{hour}:00:00Z" for day in range(1, 6) for hour in ("02", "12", "22")]
    poll_tips(site, server, times, lambda at, since, _: at >= since, "date", "date(at)", zone)
    assert ("load: upsert" in " ".join(site.cli("run", status=status).err.split())) == bool(status)
    assert len(site.rows("tips")) == len(times)


@pytest.mark.parametrize(("where", "warns"), [("path: sync", True), ("field: n", False)])
def test_a_record_after_a_token_that_is_taken_for_a_repeat_is_warned_of(site, server, where, warns):
    url = server.route("/", {"items": [{"n": 1}], "sync": "a"}, {"items": [{"n": 1}, {"n": 2}], "sync": "b"})
    site.configure(f"datasets: {{tips: {{source: {{http: {{url: '{url}', cursor: {{type: page_token, {where}}}}}}}}}}}")
    site.cli("run")
    assert ("1 record came after the cursor" in site.cli("run").err) == warns


@pytest.mark.parametrize("load", ["load: upsert", "revisions: latest"])
@pytest.mark.parametrize(("days", "warns"), [("21", True), ("12", False)])
def test_an_older_state_that_wins_by_its_place_in_an_answer_is_warned_of(site, server, load, days, warns):
    url = server.route("/", [{"id": 1, "at": f"2024-06-0{day}"} for day in days])
    keys = f"source: {{http: {{url: '{url}', cursor: date}}}}, event_time: at, key: id, {load}"
    site.configure(f"datasets: {{cases: {{{keys}}}}}")
    assert ("set newest_by: at" in " ".join(site.cli("run").err.split())) == warns
    site.configure(f"datasets: {{cases: {{{keys}, newest_by: at}}}}")
    assert "Warning" not in site.cli("run").err
    assert site.rows("cases") == [("1", "2024-06-02")]


@pytest.mark.parametrize("refuses", [False, True])
def test_a_deleted_first_row_costs_one_more_request_which_the_api_may_refuse(site, server, refuses):
    times, earliest = ["2024-06-01T09:00:00Z", "2024-06-02T08:00:00Z", "2024-06-02T09:00:00Z"], ""

    def answer(request):
        since = request.query["since"]
        return Answer(status=400) if since < earliest else [{"at": at} for at in times if at >= since]

    url = server.route("/", answer) + "?since={cursor}"
    source = f"{{http: {{url: '{url}', cursor: {{type: date, start: 2024-01-01}}}}}}"
    site.configure(f"datasets: {{tips: {{source: {source}, event_time: at, replace_by: date(at)}}}}")
    site.cli("run")
    del times[1]
    earliest = "2024-06-02" * refuses
    assert ("Warning" in site.cli("run").err) == refuses
    assert site.rows("tips") == [(at,) for at in times]
    assert len(server.requests) == 3
