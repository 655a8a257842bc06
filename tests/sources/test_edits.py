"""After an edit, each stored answer of an API still means what it was fetched for."""

from datetime import UTC, datetime, timedelta

import pytest
import yaml

from tests.support.api_server import Answer
from tests.support.sites import FakeClock

CURSOR = {"params": {"since": "{cursor}"}, "cursor": {"type": "start_time", "field": "at", "start": "2025-01-01"}}
DAYS = {"load": "snapshot", "replace_by": ["date(at)"]}


class Shop:
    def __init__(self, site, server):
        self.site, self.clock, self.orders, self.count = site, FakeClock("2025-01-30T00:00:00"), {}, 0
        self.url = server.route("/", self.answer)

    def answer(self, request):
        since = request.query.get("since", "")
        return [{"id": key, "at": at} for key, at in self.orders.items() if since <= at <= request.query.get("to", "9")]

    def edit(self, http, zone="UTC", **keys):
        dataset = {"source": {"http": {"url": self.url, **http}}, "event_time": "at", "key": ["id"], **keys}
        self.site.configure(yaml.safe_dump({"timezone": zone, "datasets": {"orders": dataset}}))

    def sell(self, runs):
        for _ in range(runs * 3):
            self.clock.advance(hours=3)
            self.count += 1
            self.orders[self.count] = f"{self.clock.now:%FT%TZ}"
            if not self.count % 3:
                self.project.run()

    @property
    def project(self):
        return self.site.project(clock=self.clock)

    def ids(self, **options):
        return sorted(self.project.read_arrow("orders", **options)["id"].to_pylist())


@pytest.fixture
def shop(site, server):
    return Shop(site, server)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (DAYS, DAYS | {"zone": "America/New_York"}),
        (DAYS, DAYS | {"replace_by": ["year_month(at)"]}),
        ({"load": "upsert"}, DAYS),
        ({}, {"replace_by": ["date(at)"]}),
    ],
)
def test_an_answer_replaces_no_period_of_which_it_was_asked_for_a_part(shop, before, after, caplog):
    shop.edit(CURSOR, **before)
    shop.sell(8)
    shop.edit(CURSOR, **after)
    shop.sell(1)
    assert shop.ids() == sorted(shop.orders) and "tradex backfill orders" in caplog.text
    del shop.orders[shop.count - 1]
    shop.sell(1)
    assert shop.ids() == sorted(shop.orders)
    shop.site.cli("verify", "--deep")


def test_rows_that_snapshots_deleted_stay_so_under_a_cursor(shop):
    shop.edit({}, load="snapshot")
    shop.sell(2)
    del shop.orders[2]
    shop.sell(1)
    shop.edit(CURSOR, load="upsert")
    shop.sell(1)
    assert shop.ids() == sorted(shop.orders)
    shop.orders[2] = f"{shop.clock.now:%FT%TZ}"
    shop.sell(1)
    assert shop.ids() == sorted(shop.orders)
    shop.site.cli("verify", "--deep")


def test_rows_that_snapshots_deleted_stay_so_under_another_source(shop, site):
    shop.edit({}, load="snapshot")
    shop.sell(1)
    del shop.orders[2]
    shop.sell(1)
    site.put("new.csv", "id,at\n9,2025-01-31T09:00:00Z\n")
    shop.edit({}, load="upsert", source={"files": "*.csv"})
    shop.project.run()
    assert shop.ids() == [*sorted(shop.orders), 9]
    site.cli("verify", "--deep")


def test_a_run_with_no_source_between_two_edits_leaves_what_a_replay_gives(shop, site):
    shop.edit({}, load="snapshot")
    shop.sell(1)
    del shop.orders[2]
    shop.sell(1)
    shop.edit({}, load="upsert", source=None)
    shop.project.run()
    shop.edit({}, load="upsert")
    shop.sell(1)
    assert 2 in shop.ids()
    site.cli("verify", "--deep")


def test_rows_that_upserts_have_brought_back_stay_under_a_cursor(shop):
    shop.edit({}, load="snapshot")
    shop.sell(2)
    del shop.orders[2]
    shop.sell(1)
    for http in ({}, CURSOR):
        shop.edit(http, load="upsert")
        shop.sell(1)
        assert shop.ids() == sorted([2, *shop.orders])
    shop.site.cli("verify", "--deep")


@pytest.mark.parametrize("group", ["date(at)", "year_month(at)"])
def test_a_deleted_first_row_stays_so_where_the_new_periods_lie_within_the_old(shop, group, caplog):
    shop.edit(CURSOR, load="snapshot", replace_by=["month"], derive={"month": "year_month(at)"})
    shop.sell(1)
    del shop.orders[1]
    shop.sell(1)
    shop.edit(CURSOR, load="snapshot", replace_by=[group])
    shop.sell(1)
    assert shop.ids() == sorted(shop.orders) and "tradex backfill" not in caplog.text


def test_answers_from_a_cursor_are_not_taken_for_snapshots(shop):
    shop.edit(CURSOR, load="upsert")
    shop.sell(3)
    then, had = shop.clock.now + timedelta(minutes=1), sorted(shop.orders)
    del shop.orders[2]
    shop.edit({}, load="snapshot")
    shop.sell(1)
    assert (shop.ids(), shop.ids(as_of=then)) == (sorted(shop.orders), had)


@pytest.mark.parametrize("load", ["snapshot", "replace_file"])
def test_a_backfill_of_a_range_cuts_no_whole_answer_short(shop, load):
    shop.edit({"params": {"to": "{end}"}}, load=load)
    shop.sell(4)
    shop.project.backfill("orders", end=datetime(2025, 1, 31, tzinfo=UTC))
    assert shop.ids() == sorted(shop.orders)


def test_a_first_load_whose_list_moved_between_tries_still_goes_on(site, server):
    orders, quota = list(range(12)), []

    def answer(request):
        if not quota:
            return Answer("", status=429, headers={"Retry-After": "86400"})
        quota.pop()
        return [{"id": n, "at": "2025-01-05"} for n in orders[::-1][int(request.query["offset"]) :][:4]]

    http = {"url": server.route("/", answer), "paginate": "offset", **CURSOR}
    site.configure(yaml.safe_dump({"datasets": {"orders": {"source": {"http": http}, "key": ["id"]}}}))
    for status, more in [(1, [12]), (0, []), (1, []), (0, [])]:
        quota[:] = range(3)
        site.cli("run", status=status)
        orders += more
    assert sorted(int(row[0]) for row in site.rows("orders")) == orders
