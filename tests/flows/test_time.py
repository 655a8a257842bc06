"""Watermarks, late and future rows, and time zones, on an injected clock."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support.api_server import ApiServer, paged
from tests.support.shop import TOTALS, amounts, export, load, open_shop, state
from tests.support.sites import FakeClock

pytestmark = pytest.mark.both_runners

DAILY = TOTALS | {
    "reports": {"totals": {"from": "days", "series": {"time": "day", "code": "takings", "value": "total"}}},
    "metrics": {"weekly": 'resample(takings, "week", "sum")'},
}


@pytest.fixture
def api():
    """A source with a date cursor, and the list of records behind it."""
    records = []
    with ApiServer() as server:
        http = {
            "url": server.route("/sales", paged(records, 100, since_field="at")),
            "params": {"since": "{cursor}"},
            "records": "data.items",
            "cursor": {"type": "date", "field": "at", "start": "2024-01-01"},
            "paginate": {"type": "page_token", "param": "page", "path": "next"},
        }
        yield {"http": http}, records


def sell(records, *times):
    records += [{"id": len(records) + place, "at": time, "amount": 1} for place, time in enumerate(times)]


def test_allowed_lateness_keeps_the_newest_rows_out_of_reports_and_says_so(site):
    open_shop(site, TOTALS, allowed_lateness="1d")
    answer = load(site, "a", "1,2024-01-04 12:00:00,1", "2,2024-01-04 12:00:01,2", "3,2024-01-05 12:00:00,4")
    assert "held back at 2024-01-04T12:00:00Z by the watermark of sales" in answer.err
    assert (state(site)["watermark"], state(site)["rows"]) == ("2024-01-04T12:00:00Z", 3)
    assert site.rows("totals") == [("2024-01-04", "1")]
    load(site, "b", "4,2024-01-06 12:00:00,8", "5,2023-01-01 00:00:00,16")
    assert site.rows("totals") == [("2023-01-01", "16"), ("2024-01-04", "3"), ("2024-01-05", "4")]


@pytest.mark.local_runner("a fake clock")
def test_a_row_dated_2062_moves_no_watermark_or_cursor_and_makes_no_row_late(site, api):
    source, records = api
    open_shop(site, TOTALS, source=source, key=["id"], reprocess_window="2d")
    project = site.project(clock=(clock := FakeClock("2024-01-05T18:00")))
    sell(records, "2024-01-05", "2062-01-05")
    project.run()
    assert (state(site)["watermark"], state(site)["cursor"]) == ("2024-01-05T00:00:00Z", "2024-01-05")
    clock.advance(days=1)
    sell(records, "2024-01-06")
    project.run()
    assert (state(site)["rows"], state(site)["held_rows"], state(site)["cursor"]) == (3, 0, "2024-01-06")
    assert site.rows("totals") == [("2024-01-05", "1"), ("2024-01-06", "1")]


@pytest.mark.local_runner("a fake clock")
def test_a_future_row_is_pointed_out_and_reaches_reports_when_its_time_comes(site, caplog):
    open_shop(site, TOTALS)
    project = site.project(clock=(clock := FakeClock("2024-01-05T18:00")))
    export(site, "a", "1,2024-01-05,10", "2,2024-01-09,20")
    project.run()
    assert "dated in the future, from 2024-01-09" in caplog.text
    assert (amounts(site), site.rows("totals")) == ([(1, 10), (2, 20)], [("2024-01-05", "10")])
    clock.advance(days=4)
    project.run()
    assert site.rows("totals") == [("2024-01-05", "10"), ("2024-01-09", "20")]


@pytest.mark.local_runner("a fake clock")
@pytest.mark.parametrize(("idle_timeout", "weeks"), [("1d", [("2024-01-01", "weekly", "5")]), (None, [])])
def test_a_quiet_weekend_is_no_failure_and_with_idle_timeout_stalls_no_metric(site, api, idle_timeout, weeks):
    source, records = api
    open_shop(site, DAILY, source=source, key=["id"], idle_timeout=idle_timeout, allowed_lateness="1h")
    project = site.project(clock=(clock := FakeClock("2024-01-05T18:00")))
    sell(records, *(f"2024-01-0{day}T09:00:00" for day in range(1, 6)))
    for now in ("2024-01-05T18:00", "2024-01-06T12:00", "2024-01-08T06:00"):
        assert now.endswith("18:00") or site.rows("weekly") == []
        clock.set(now)
        project.run()
    assert [(day, name, value.removesuffix(".0")) for day, name, value in site.rows("weekly")] == weeks
    assert state(site)["watermark"] == ("2024-01-08T05:00:00Z" if idle_timeout else "2024-01-05T08:00:00Z")
    assert state(site)["consecutive_failures"] == 0


@pytest.mark.local_runner("a fake clock")
@pytest.mark.parametrize(("day", "hours"), [("2024-03-10", 23), ("2024-11-03", 25)])
def test_days_of_23_and_25_hours_lose_and_repeat_no_row(site, api, day, hours):
    source, records = api
    zone = ZoneInfo("America/New_York")
    partitions = {"partition_strategy": "event_date"}
    open_shop(site, TOTALS | {"timezone": zone.key}, source=source, key=["id"], projection=partitions)
    project = site.project(clock=(clock := FakeClock()))
    first = (datetime.fromisoformat(day) - timedelta(days=1)).replace(minute=30, tzinfo=zone).astimezone(UTC)
    times = [first + timedelta(hours=hour) for hour in range(48 + hours)]
    for poll in (times[:26], times[26:48], times[48:]):
        sell(records, *(time.astimezone(zone).isoformat() for time in poll))
        clock.now = poll[-1]
        project.run()
    assert [total for _, total in site.rows("totals")] == ["24", str(hours), "24"]
    assert len(site.rows("sales", "--from", day, "--to", day)) == hours
    assert site.ledger("SELECT row_count FROM silver_partitions WHERE partition = :p", p=f"event_date={day}") == [
        (hours,)
    ]


def test_half_past_eleven_belongs_to_its_local_day_and_month_however_it_is_written(site):
    open_shop(site, TOTALS | {"timezone": "America/New_York"})
    export(site, "local", "1,2024-01-31 23:30:00,1", "2,2024-02-01 00:30:00,2")
    load(site, "utc", "3,2024-02-01T04:30:00Z,4")
    assert site.rows("totals") == [("2024-01-31", "5"), ("2024-02-01", "2")]
    load(site, "local", "5,2024-01-31 00:00:00,8")
    assert amounts(site) == [(2, 2), (3, 4), (5, 8)]


@pytest.mark.local_runner("a fake clock")
@pytest.mark.parametrize("zone", ["Australia/Sydney", "America/St_Johns", "Europe/London"])
def test_the_clocks_still_change_after_2037(site, zone):
    due = [datetime(2050, 7, 1), datetime(2050, 12, 31, 23, 30), datetime(2400, 7, 1, 0, 0, 0, 500), None]
    due.append(datetime(9999, 12, 31))
    site.configure(f"""
        timezone: {zone}
        datasets: {{loans: {{source: {{files: loans.csv}}}}}}
        reports: {{days: {{sql: "SELECT due::DATE AS day, hour(due) AS hour FROM loans ORDER BY id"}}}}
    """)
    site.put("loans.csv", "id,due\n" + "".join(f"{n},{time or ''}\n" for n, time in enumerate(due)))
    site.cli("run")
    assert site.rows("days") == [(str(time.date()), str(time.hour)) if time else ("", "") for time in due]
    spelt = [time.replace(tzinfo=ZoneInfo(zone)).isoformat() if time else "" for time in due]
    assert [time for _, time in site.rows("loans")] == spelt


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "America/New_York"])
def test_an_infinite_time_is_shown_as_such_and_keeps_its_sign(site, zone):
    site.configure(f"""
        timezone: {zone}
        reports: {{ends: {{sql: "SELECT t::TIMESTAMPTZ a, t::DATE b FROM unnest(['-infinity', 'infinity']) u(t)"}}}}
    """)
    site.cli("run")
    assert site.rows("ends") == [("-infinity", "-infinity"), ("infinity", "infinity")]


def test_a_dataset_with_no_new_row_for_longer_than_expected_is_stale(site):
    open_shop(site, expect_every="2d")
    export(site, "a", "1,2024-01-05,10")
    site.project(clock=FakeClock("2024-01-05T18:00")).run()
    assert state(site)["state"] == "stale"
    load(site, "b", f"2,{datetime.now(UTC):%Y-%m-%d},10")
    assert state(site)["state"] == "ok"
    assert len(state(site)["gaps"]) == 1


def test_a_row_dated_at_the_end_of_9999_west_of_greenwich_waits_like_any_future_row(site):
    site.configure("""
        timezone: America/New_York
        datasets:
          sales: {source: {files: sales.csv}, event_time: at}
        filters: {late: hour(at) >= 20}
        reports:
          evenings: {from: sales, filters: [late], select: [id]}
    """)
    site.put("sales.csv", "id,at\n1,2024-01-05 21:00:00\n2,2024-01-05 09:00:00\n3,9999-12-31 23:59:59\n")
    site.cli("run")
    assert site.rows("evenings") == [("1",)]
    assert [row[0] for row in site.rows("sales")] == ["1", "2", "3"]
    assert site.status()["datasets"]["sales"]["rows"] == 3


def test_a_filter_reads_another_column_that_runs_to_the_end_of_9999_west_of_greenwich(site):
    site.configure("""
        timezone: America/New_York
        datasets:
          contracts: {source: {files: contracts.csv}, event_time: at}
        filters: {lasting: year(ends) > 2030}
        reports:
          lasting: {from: contracts, filters: [lasting], select: [id]}
    """)
    site.put("contracts.csv", "id,at,ends\n1,2024-01-05,2025-01-05 09:00:00\n2,2024-01-06,9999-12-31 23:59:59\n")
    site.cli("run")
    assert site.rows("lasting") == [("2",)]
