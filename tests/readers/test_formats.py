"""Formats are found by content, through a registry that other packages can add to."""

import tests.plugins.toy_format  # noqa: F401


def test_a_format_from_outside_the_package_gets_types_and_bad_rows_like_any_other(site):
    site.put("tradex.yaml", "datasets: {cups: {source: {files: c.toy}, event_time: day, bad_rows: quarantine}}")
    site.put("c.toy", "TOY\nday=2024-01-05 sold=2\nsold=5 day=2024-01-06\nday=never sold=9\n")
    assert "c.toy, row 3" in site.cli("run").err
    assert site.cli("show", "cups", "--format", "csv").out == "day,sold\n2024-01-05,2\n2024-01-06,5\n"


def test_a_feed_is_read_whatever_its_name_and_source(table):
    item = "<item><guid>a</guid><title>Rates held</title><pubDate>Fri, 05 Jan 2024 10:00:00 GMT</pubDate></item>"
    rows, reading = table(f'<?xml version="1.0"?><rss version="2.0"><channel>{item}</channel></rss>', "news.csv")
    assert (reading.description, rows["title"].to_pylist()) == ("a feed", ["Rates held"])
