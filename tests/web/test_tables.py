"""What the page's tables and charts show of a night on which the clocks went back."""

import json
import re

import httpx
import pytest

from tests.support.browsing import serving
from tests.support.sites import Site

TIMES = ("01:00:00+02:00", "02:00:00+02:00", "02:00:00+01:00", "03:00:30+01:00")


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("night"))
    site.configure("""
        timezone: Europe/Madrid
        datasets:
          sales: {source: {files: sales.csv}, event_time: at}
          load: {kind: series, source: {files: sales.csv}, time: at, value: amount}
        reports:
          hourly: {sql: 'SELECT "at", amount FROM sales ORDER BY 1'}
    """)
    site.put("sales.csv", "at,shop,amount\n" + "".join(f"2025-10-26T{t},s{n},{n}\n" for n, t in enumerate(TIMES)))
    site.cli("run")
    with serving(site.project()) as address, httpx.Client(base_url=address, trust_env=False) as client:
        yield client


@pytest.mark.parametrize(
    ("query", "amounts"),
    [
        ("not.shop=s0&not.shop=s1", [2, 3]),
        ("is.shop=s0&is.shop=s1&is.shop=s2&min.amount=1", [1, 2]),
        ("not.shop=s0&column=shop&test=not&value=s1", [2, 3]),
        ("is.shop=s0&column=shop&test=is&value=s1", [1]),
        ("min.amount=3&column=amount&test=min&value=2", [2, 3]),
        ("sort=amount&desc=0", [0, 1, 2, 3]),
    ],
)
def test_each_filter_counts_in_the_table_and_in_its_download(night, query, amounts):
    assert [row["amount"] for row in night.get(f"/api/datasets/sales?{query}").json()["page"]["rows"]] == amounts
    link = re.search(r'href="(/download/[^"]*json)"', night.get(f"/datasets/sales?{query}").text)[1]
    assert [row["amount"] for row in night.get(link.replace("&amp;", "&")).json()] == amounts


def test_removing_a_filter_keeps_the_others_of_its_column(night):
    chips = re.findall(r'class="chip" href="([^"]*)"', night.get("/datasets/sales?not.shop=s0&not.shop=s1").text)
    assert chips == ["?not.shop=s1#rows", "?not.shop=s0#rows"]


def test_times_that_differ_look_different(night):
    def times(address, day):
        return re.findall(rf'<td class="time">{day} ([^<]*)', night.get(address).text)

    assert times("/datasets/sales", "2025-10-26") == ["01:00:00", "02:00:00 +02:00", "02:00:00 +01:00", "03:00:30"]
    assert times("/series/load?code=amount", "26 Oct 2025,") == ["03:00:30", "02:00 +01:00", "02:00 +02:00", "01:00"]


def test_the_chart_of_a_report_has_both_turns_of_the_hour(night):
    points = json.loads(re.search("data-points='([^']*)'", night.get("/reports/hourly").text)[1])
    assert points["lines"][0]["text"] == ["0", "1", "2", "3"]
    assert [ms // 3_600_000 % 24 for ms in points["ms"]] == [1, 2, 2, 3]
