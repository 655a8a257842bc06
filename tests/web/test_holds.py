"""The page words a hold from its values, in the project's time zone."""

import httpx

from tests.support.browsing import serving


def test_the_page_names_the_series_that_ends_a_metric_and_gives_its_own_end(site):
    site.configure("""
        timezone: Asia/Tokyo
        datasets:
          prices: {kind: series, source: {files: p.csv}}
        metrics:
          both: A + `<i>B`
        """)
    site.put("p.csv", "date,A,<i>B\n2025-01-06,1,1\n2025-01-07,1,1\n2025-01-08,1,\n2025-01-09,1,\n")
    site.cli("run")
    with serving(site.project()) as address, httpx.Client(base_url=address, trust_env=False) as client:
        metric, series = client.get("/metrics/both").text, client.get("/series/prices?code=<i>B").text
    assert "held back at 7 Jan 2025, 23:59 by the series &lt;i&gt;B in prices, which ends at 7 Jan 2025:" in metric
    assert "<i>B" not in metric
    assert "7 Jan 2025, 23:59" in series and "9 Jan 2025" not in series
