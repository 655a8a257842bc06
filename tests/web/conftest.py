"""One project with something of everything, which the tests only read."""

from contextlib import suppress

import httpx
import numpy as np
import pyarrow as pa
import pytest

from tests.support.browsing import chromium, emulate, serving
from tests.support.sites import FakeClock, Site
from tradex import TradexError

PROJECT = """
    project: "<script>alert(1)</script>"
    shards: 4
    datasets:
      prices: {kind: series, source: {files: prices/*.csv}, revisions: latest}
      output: {kind: series, source: {files: output.csv}}
      lands: {kind: series, source: {files: lands.csv}}
      tills:
        source: {files: tills/*.csv}
        event_time: at
        key: [id]
        load: upsert
        columns: {amount: decimal(2)}
        complete: {per: [shop]}
        checks: [amount > 0, {rule: amount < 1000, severity: warn}]
      rates: {kind: series, source: {files: rates/*.csv}, revisions: latest}
      sales:
        description: "<script>alert(1)</script>"
        source: {files: sales/*.csv}
        event_time: at
        key: [id]
        columns: {amount: decimal(2)}
        bad_rows: quarantine
        reprocess_window: 7d
        expect_every: 1d
      broken: {source: {files: broken.csv}, event_time: at}
    filters: {paid: amount > 0}
    aggregators:
      days: {from: sales, filters: [paid], by: {day: date(at)}, measures: {total: sum(amount)}}
    reports:
      daily: {from: days, series: {time: day, code: SALES, value: total}}
      never: {from: broken}
      takings_of_each_shop_since_the_start_of_the_financial_year:
        sql: SELECT shop, sum(amount) * 1000000 AS total, sum(amount)::DOUBLE / 7 AS seventh FROM tills GROUP BY 1
        alert_when: total > 5
      listed: {python: "steps.py:same", inputs: [tills]}
    metrics:
      doubled: A * 2
      per_rate: SALES / A
      tenth: {description: A tenth of the ended séries, expression: ENDED * 0.1}
    exports:
      finance: {to: out/, of: [daily]}
"""
SCRIPT = "<script>alert(1)</script>"
LONG = "takings_of_each_shop_since_the_start_of_the_financial_year"
TILLS = "id,at,shop,clerk,receipt_reference,payment_method,voucher,note,amount\n"
DAYS = np.arange("2010-01-01", "2025-01-01", dtype="datetime64[D]")


def _till(number, day, shop, amount):
    return f"{number},2025-01-{day:02} 10:00:00,{shop},Ann,{'0a1b2c3d' * 4}{number},credit card,none,ok,{amount}\n"


def _first_files(site):
    site.put("steps.py", "KEY = 'hidden'\n\ndef same(rows):\n    return rows[['id']]\n")
    site.put("prices/ended.csv", "date,ENDED\n2022-10-01,1\n2022-11-01,2\n2022-12-01,12.36125\n")
    site.put("prices/daily.csv", "date,DAILY\n" + "".join(f"{day},{n}\n" for n, day in enumerate(DAYS)))
    site.put(
        "lands.csv", "Country Name,Country Code,2000,2001,2002,2011,2012\nArgentina,ARG,1,2,3,4,5\nPerú,PER,9,8,7,6,4\n"
    )
    # The second vintage takes January's value back, and the third revises February's.
    site.put(
        "output.csv",
        "date,GDP_20240401,GDP_20240501,GDP_20240601\n2024-01-01,1,,\n2024-02-01,2,2,2.5\n2024-03-01,3,3,3\n",
    )
    shops = [(1, 2, "Leeds", 10), (2, 2, "Bath", 20), (3, 3, "Bath", 1234.5), (4, 9, "Leeds", 40)]
    site.put("tills/a.csv", TILLS + "".join(_till(*row) for row in shops))


@pytest.fixture(scope="session")
def shown(tmp_path_factory):
    site, clock = Site(tmp_path_factory.mktemp("shown")), FakeClock("2025-01-15T12:00:00")
    site.configure(PROJECT)
    site.put("broken.csv", f"at\n{SCRIPT}\n")
    site.put("rates/a.csv", f"date,A,{SCRIPT},../..\n2025-01-01,5,1,1\n2025-01-02,6,2,1\n")
    site.put("sales/a.csv", f"id,at,amount,<b>note\n1,2025-01-02,10.50,{SCRIPT}\n2,2025-01-14,3,x\n")
    _first_files(site)
    for _ in range(2):
        with suppress(TradexError):
            site.project(clock=clock).run()
        clock.advance(days=5)
        site.put("prices/later.csv", "date,DAILY\n2025-01-01,-1\n")
        site.put("tills/b.csv", TILLS + _till(2, 2, "Bath", 25))
        site.put("rates/b.csv", "date,A\n2025-01-02,7\n2025-01-03,8\n")
        site.put("sales/b.csv", f"id,at,amount,<b>note\n3,2025-01-15,4,x\n4,2024-01-01,1,x\n5,2025-01-15,{SCRIPT},x\n")
    with serving(site.project(clock=clock)) as address, httpx.Client(base_url=address, trust_env=False) as client:
        site.address, site.client = address, client
        yield site


@pytest.fixture(scope="session")
def views(shown):
    """An address of each kind."""
    run = shown.client.get("/api/runs?name=daily").json()["runs"][0]
    return [
        *("/", "/series", "/runs", f"/runs/{run['id']}", f"/runs/{run['job_id']}", "/versions/rates", "/changes/sales"),
        *("/datasets/rates", "/datasets/sales", "/datasets/sales/held", "/datasets/sales/quarantined"),
        *("/datasets/broken", "/reports/daily", "/reports/never", "/metrics/doubled?as_of=2025-01-16"),
        *("/search?q=a", "/compare?with=lands:ARG&with=tenth&add=r", "/exports/finance", "/history/tills"),
        *("/history/output?code=GDP&time=2024-02-01", f"/versions/daily/{run['version']}", "/changes/tills"),
        *("/datasets/tills", f"/reports/{LONG}"),
        str(httpx.URL("/series/rates", params={"code": SCRIPT})),
    ]


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """2,000 series, 100 metrics, and a report of a million rows."""
    site = Site(tmp_path_factory.mktemp("large"))
    metrics = "".join(f"\n  m{n}: S{n:04} * 2" for n in range(100))
    site.configure(
        f"datasets: {{wide: {{kind: series}}, long: {{}}}}\nreports: {{all: {{from: long}}}}\nmetrics:{metrics}"
    )
    project = site.project()
    days = np.arange("2024-01-01", "2024-01-11", dtype="datetime64[D]")
    project.write("wide", pa.table({"date": days, **{f"S{n:04}": np.arange(10.0) + n for n in range(2000)}}))
    project.write("long", pa.table({"n": np.arange(1_000_000)}))
    project.run()
    with serving(project) as address, httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
        site.address, site.client = address, client
        yield site


@pytest.fixture(scope="session")
def session(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def browser(session):
    """A test fails if it leaves anything in the console."""
    emulate(session, 1280)
    yield session
    logged = session.get_log("browser")
    session.get("about:blank")
    session.get_log("browser")
    assert logged == []
