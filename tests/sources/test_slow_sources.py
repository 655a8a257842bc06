import threading
import time

import pytest

PROJECT = """
datasets:
  slow: {source: {http: {url: "%s", timeout: 2m}}}
  quick: {source: {files: quick.csv}}
reports:
  first: {from: quick}
  second: {from: first}
  both: {sql: "SELECT (SELECT sum(n) FROM slow) + sum(n) AS n FROM second"}
"""


@pytest.mark.both_runners
def test_a_slow_source_holds_up_only_what_reads_it(site, server):
    released = threading.Event()
    site.configure(PROJECT % server.route("/", lambda request: released.wait(100) and [{"n": 10}]))
    site.put("quick.csv", "n,word\n1,a\n")
    runner = threading.Thread(target=site.project().run)
    runner.start()
    try:
        deadline = time.monotonic() + 60
        while not site.store.exists("reports/second/current/manifest.json"):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        assert not site.store.exists("reports/both/current/manifest.json")
    finally:
        released.set()
        runner.join()
    assert site.rows("both") == [("11",)]
    assert len(site.store.folders("reports/both/")) == 2
