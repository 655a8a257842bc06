"""Reports that a function of the project computes."""

import os
import shutil
import sys
from datetime import datetime
from zoneinfo import ZoneInfo

import httpx
import psutil
import pyarrow as pa
import pytest

from tests.support.browsing import serving
from tests.support.sites import FakeClock
from tradex.columnar import ipc
from tradex.gold.python.adapter import compute
from tradex.jobs.local import drive
from tradex.workspace import Workspace

PROJECT = """
timezone: Europe/Madrid
datasets:
  sales: {source: {files: "sales_*.csv"}, event_time: sold}
reports:
  total: {python: "models/total.py:total", inputs: [sales]}
"""
TOTAL = """
import pyarrow as pa
from rates import RATE
from .tools.sums import added

def total(sales: pa.Table):
    return pa.table({"total": [added(sales["amount"]) * RATE]})
"""


@pytest.fixture
def shop(site):
    return opened(site)


def opened(site):
    site.configure(PROJECT)
    site.put("models/total.py", TOTAL)
    site.put("rates.py", "RATE = 2\n")
    site.put("models/tools/sums.py", "def added(column):\n    return sum(column.to_pylist())\n")
    site.put("sales_1.csv", "sold,amount\n2025-01-01 09:00,10\n")
    return site


def test_a_steps_local_clock_is_the_projects_on_any_machine(shop, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    body = 'pa.table({"at": [datetime.fromtimestamp(86400)]})'
    shop.put("models/total.py", f"import pyarrow as pa\nfrom datetime import datetime\ndef total(sales): return {body}")
    shop.cli("run")
    assert shop.rows("total") == [("1970-01-02T01:00:00+01:00",)]


def test_a_step_runs_again_for_an_edit_to_what_it_imports_and_for_nothing_else(any_runner):
    site = opened(any_runner)
    site.cli("run")
    assert site.rows("total") == [("20",)]
    site.put("models/unused.py", "RATE = 9\n")
    site.configure(PROJECT.replace("[sales]}", "[sales], timeout: 1h}"))
    assert {line["action"] for line in site.cli("run", "--dry-run", "--format", "json").json()} == {"skip"}
    site.put("rates.py", "RATE = 3\n")
    site.cli("run")
    assert site.rows("total") == [("30",)]


def test_a_job_keeps_the_code_that_it_was_submitted_with(shop):
    workspace = Workspace(shop.folder)
    job_id = workspace.orders().run([])
    shutil.move(shop.folder / "models", shop.folder / "away")
    drive(workspace.backend, job_id)
    shutil.move(shop.folder / "away", shop.folder / "models")
    assert shop.rows("total") == [("20",)]


def test_frames_go_in_cut_at_one_time_and_come_back_as_rows_and_series(site):
    site.configure("""
        timezone: Europe/Madrid
        datasets:
          sales: {source: {files: sales.csv}, event_time: sold}
          prices: {kind: series, source: {files: prices.csv}}
        reports:
          real:
            python: "calendar.py:real"
            inputs: [sales, CPI]
            series: {time: day, code: real_sales, value: real}
        metrics:
          doubled: real_sales * 2
    """)
    site.put("sales.csv", "sold,amount\n2025-01-01,10\n2025-01-02,30\n2025-01-03,70\n")
    site.put("prices.csv", "date,CPI,OTHER\n2025-01-01,2,5\n2025-01-02,3,7\n")
    site.put(
        "calendar.py",
        """
        import pandas as pd

        def real(sales, cpi):
            assert len(sales) == 2 and set(cpi["series"]) == {"CPI"}
            sales.loc[0, "amount"] = 20
            days = pd.DatetimeIndex(pd.to_datetime(sales["sold"]), name="day")
            return pd.DataFrame({"real": sales["amount"].to_numpy() / cpi["value"].to_numpy()}, index=days)
        """,
    )
    site.cli("run")
    assert [str(day) for day in site.project().read("real")["day"]] == [
        "2025-01-01 00:00:00+01:00",
        "2025-01-02 00:00:00+01:00",
    ]
    assert site.project().read("doubled")["value"].tolist() == [20, 20]


@pytest.mark.parametrize("wall", [datetime(2050, 7, 1), datetime(2025, 10, 5, 2, 30), datetime(2025, 4, 6, 2, 30)])
def test_a_time_without_an_offset_is_placed_as_python_places_it(tmp_path, wall):
    compute(lambda: pa.table({"due": [wall, None]}), [], str(tmp_path / "answer"), "Australia/Sydney")
    placed = wall.replace(tzinfo=ZoneInfo("Australia/Sydney")).timestamp() * 1e6
    assert ipc.read((tmp_path / "answer").read_bytes())["due"].cast(pa.int64()).to_pylist() == [placed, None]


@pytest.mark.parametrize("rows", [slice(0), slice(1, 2)])
def test_a_column_that_comes_back_with_no_value_keeps_the_type_that_it_went_in_with(tmp_path, rows):
    kinds = {"day": pa.date32(), "amount": pa.decimal128(38, 2), "paid": pa.bool_(), "at": pa.time64("us")}
    table = pa.table({name: pa.array([0, None], pa.int32()).cast(kind) for name, kind in list(kinds.items())[:3]})
    table = table.append_column("at", pa.array([0, None], kinds["at"]))
    with pa.OSFile(given := str(tmp_path / "given"), "wb") as file:
        ipc.write(table, file)
    compute(lambda frame: frame[rows].assign(note=None), [given], str(tmp_path / "answer"), "UTC")
    assert ipc.read((tmp_path / "answer").read_bytes()).schema == pa.schema(kinds | {"note": pa.string()})


FAULTS = {
    "raises": ("{}['amont']", "line 3: KeyError: 'amont'"),
    "exits": ("sys.exit(0)", "line 3: It called sys.exit(0)"),
    "vanishes": ("time.sleep(0.5) or os._exit(0)", "line 3: Its process ended with status 0"),
    "hoards": ("bytearray(1 << 60)", "line 3: It ran out of memory"),
    "is_killed": ("time.sleep(0.5) or os.kill(os.getpid(), 9)", "line 3: It was killed, most likely for running out"),
    "crashes": ("os.abort()", "line 3: Its process crashed"),
    "lacks": ("import no_such_package", 'line 3: The package "no_such_package" is missing'),
    "is_misspelt": ("x = = 1", "line 3: SyntaxError"),
    "forgets": ("pass", "It returned None"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells how much memory is left.")
def test_a_step_is_stopped_before_it_fills_a_container(site, tmp_path, monkeypatch):
    monkeypatch.setattr("tradex.usercode.memory.GROUP", tmp_path)
    (tmp_path / "memory.max").write_text(f"{1050 << 20}\n")
    (tmp_path / "memory.stat").write_text(f"anon {1000 << 20}\nfile {5000 << 20}\n")
    site.put("m.py", "import time\ndef f():\n    time.sleep(0.3) or [b'x' * (200 << 20), time.sleep(60)]")
    site.configure('reports: {greedy: {python: "m.py:f"}, fine: {sql: SELECT 1}}')
    assert "m.py, line 3: It was killed, most likely for running out of memory" in site.cli("run", status=1).err
    assert site.rows("fine") == [("1",)]


def test_each_way_to_fail_gives_the_line_and_spares_the_other_results(any_runner):
    site = any_runner
    # A worker differs only in what could take it down.
    faults = {name: FAULTS[name] for name in (FAULTS if "TRADEX_BROKER_URL" not in os.environ else ["is_killed"])}
    reports = "".join(f'  {name}: {{python: "{name}.py:f"}}\n' for name in faults)
    site.configure(f"reports:\n{reports}  fine: {{sql: SELECT 1 AS one}}\n")
    for name, (line, _) in faults.items():
        site.put(f"{name}.py", f"import os, sys, time\ndef f():\n    {line}\n")
    said = site.cli("run", status=1)
    for name, (_, words) in faults.items():
        assert f"{name}.py{':f:' if name == 'forgets' else ','} {words}" in said.out + said.err
    assert site.rows("fine") == [("1",)]


def test_a_timeout_names_the_line_and_ends_all_that_the_function_started(site):
    site.configure('reports: {slow: {python: "slow.py:f", timeout: 2s}}')
    noted = site.folder / "pid"
    site.put(
        "slow.py",
        f"""
        import subprocess, time
        def f():
            print(subprocess.Popen(["sleep", "100"]).pid, file=open({str(noted)!r}, "w"), flush=True)
            time.sleep(100)
        """,
    )
    assert "slow.py, line 4: It was still running after its timeout of 2s" in site.cli("run", status=1).err
    pid = int(noted.read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('python: "models/nope.py:total"', "line 5, reports.total.python: There is no file models/nope.py"),
        ('python: "../total.py:total"', "must lie in the project's folder"),
        ("python: models/total.py", "Name a file and a function"),
        ('python: "models/total.py:total", inputs: [sails]', 'Did you mean "sales"?'),
        ('python: "models/total.py:totl", inputs: [sales]', 'no function "totl". Did you mean "total"?'),
        ('python: "models/total.py:total"', "It cannot take 0 inputs"),
    ],
)
def test_a_wrong_definition_says_what_to_do(shop, keys, words):
    shop.configure(PROJECT.replace('python: "models/total.py:total", inputs: [sales]', keys))
    assert words in shop.cli("run", status=None).err


def test_an_as_of_read_runs_the_function_but_on_the_page_only_if_allowed(shop):
    clock = FakeClock("2025-01-10T12:00")
    shop.project(clock=clock).run()
    clock.advance(days=2)
    shop.put("sales_2.csv", "sold,amount\n2025-01-02 09:00,5\n")
    shop.project(clock=clock).run()
    assert (shop.rows("total"), shop.rows("total", "--as-of", "2025-01-11")) == ([("30",)], [("20",)])

    download = "/download/total?format=csv&as_of=2025-01-11"
    with serving(shop.project()) as page:
        assert httpx.get(f"{page}/reports/total").status_code == 200
        for address in (download, "/changes/total?old=2025-01-11"):
            refused = httpx.get(page + address)
            assert refused.status_code == 400 and "--allow-python" in refused.text
    with serving(shop.project(), runs_code=True) as page:
        assert httpx.get(page + download, timeout=60).text.split() == ["total", "20"]
