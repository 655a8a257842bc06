"""`tradex plot`."""

import random
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.support.sites import Site
from tradex.charts.building import build_chart
from tradex.charts.chart import Chart, Line, panels, thinned
from tradex.charts.ticks import spelt, time_ticks, value_ticks
from tradex.instants import span

ODD = "_$x^{$ <b>&"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("plot"))
    site.configure("""
        timezone: Asia/Tokyo
        datasets:
          rates: {kind: series, source: {files: rates_*.csv}, vintage: filename}
          many: {kind: series, source: {files: many.csv}}
          sales: {source: {files: sales.csv}, event_time: at}
        aggregators:
          monthly: {from: sales, by: {month: year_month(at), shop: shop}, measures: {total: sum(amount)}}
          shops: {from: sales, by: [shop], measures: {total: sum(amount)}}
        reports:
          monthly: {from: monthly}
          shops: {from: shops, order_by: [shop]}
          busy: {sql: "SELECT 7 AS order_day, 3 AS orders_per_day, 2.5 AS mean FROM sales LIMIT 1"}
          names: {from: shops, select: [shop]}
        metrics:
          twice: A * 2
    """)
    site.put("rates_2024-02-01.csv", f"date,A,{ODD},BIG\n2024-01-01,1,2,5000\n2024-01-02,3,2,6000\n")
    site.put("rates_2024-03-01.csv", "date,A\n2024-01-02,4\n")
    site.put("many.csv", "date,code,value\n" + "".join(f"2024-01-01,S{n:02},{n + 50}\n" for n in range(40)))
    site.put("sales.csv", "at,shop,amount\n2024-01-05,north,10\n2024-01-06,south,-5\n2024-02-05,north,30\n")
    site.cli("run")
    return site


def lines_of(site, *names, start=None):
    project = site.project()
    chart = build_chart(project._workspace.reader(), names, None, span(start, None, "Asia/Tokyo"))
    return {
        line.label: [(str(np.datetime64(int(t), "us"))[:10], v) for t, v in zip(line.times, line.values, strict=True)]
        for line in chart.lines
    }


def test_series_and_metrics_are_drawn_at_their_local_dates(shop):
    assert lines_of(shop, "A", "twice", start="2024-01-02") == {"A": [("2024-01-02", 4)], "twice": [("2024-01-02", 8)]}


def test_a_report_by_period_has_a_line_for_each_label_and_can_be_cut(shop):
    assert lines_of(shop, "monthly") == {
        "north": [("2024-01-01", 10), ("2024-02-01", 30)],
        "south": [("2024-01-01", -5)],
    }
    assert lines_of(shop, "monthly", start="2024-02-01") == {"north": [("2024-02-01", 30)]}


def test_a_count_per_day_is_a_measure_and_a_day_is_not(shop):
    chart = build_chart(shop.project()._workspace.reader(), ["busy"], None, span(None, None, "UTC"))
    assert [bars.measure for bars in chart.bars] == ["orders_per_day", "mean"]


def test_a_report_with_no_time_has_bars_to_scale_on_both_sides_of_zero(shop):
    north, south = shop.cli("plot", "shops").out.splitlines()[-2:]
    assert north.split()[:2] == ["north", "40"] and south.rindex("▇") < north.index("▇")
    assert north.count("▇") / south.count("▇") == pytest.approx(8, rel=0.15)


def test_the_terminal_chart_fits_has_no_colour_in_a_pipe_and_follows_as_of(shop, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    out = shop.cli("plot", "rates", "--as-of", "2024-02-15").out
    assert "A (last 3)" in out and "\x1b" not in out and max(map(len, out.splitlines())) == 60
    assert out.count("┌") == 2, "BIG would flatten the others"


def test_of_many_series_the_first_are_drawn_and_a_note_says_so(shop):
    answer = shop.cli("plot", "many")
    assert "first 10 of the 40" in answer.err and "S09" in answer.out and "S10" not in answer.out


def test_images_show_names_as_text(shop, tmp_path):
    shop.cli("plot", "rates", "-o", tmp_path / "a.svg")
    assert {ODD, "A", "BIG"} <= set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    shop.cli("plot", "shops", "-o", tmp_path / "a.PNG")
    assert (tmp_path / "a.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["twise"], 2, 'Did you mean "twice"'),
        (["sales"], 2, "such as monthly"),
        (["names"], 2, "no column of numbers"),
        (["shops", "A"], 2, "Plot it alone"),
        (["shops", "--from", "2024-01-01"], 2, "no time"),
        (["A", "--from", "2030-01-01"], 1, "no values in that range"),
        (["monthly", "--from", "2030-01-01"], 1, "no values in that range"),
        (["A", "-o", "a.pdf"], 2, ".png or .svg"),
    ],
)
def test_what_cannot_be_drawn_says_why(shop, arguments, status, message):
    assert message in shop.cli("plot", *arguments, status=status).err


def test_thinning_keeps_the_spikes_and_panels_keep_every_line():
    values = np.random.default_rng(1).normal(size=50_000)
    thin = thinned(Line("x", np.arange(len(values)), values), 100)
    assert len(thin.values) <= 202 and (thin.values.min(), thin.values.max()) == (values.min(), values.max())
    groups = panels([Line(str(n), np.arange(1), np.array([100.0**n])) for n in range(10)])
    assert len(groups) <= 4 and sum(map(len, groups)) == 10


def test_ticks_are_distinct_and_fit_any_range():
    draw = random.Random(5)
    for _ in range(500):
        low = draw.uniform(-1, 1) * 10 ** draw.randint(-9, 18)
        high = low + abs(low) * draw.choice([0, 1e-3, 1, 50])
        scale = value_ticks(low, high, 5)
        slack = abs(low) * 1e-9
        assert min(scale) <= low + slack and high - slack <= max(scale) and len(set(scale.values())) == len(scale) > 1
        first = draw.randrange(-(10**15), 2 * 10**15)
        last = first + int(10 ** draw.uniform(7, 16))
        times = time_ticks(Chart("", lines=[Line("", np.array([first, last]), np.ones(2))]), 8)
        assert 1 <= len(times) <= 8 and first <= min(times) and max(times) <= last


def test_a_line_breaks_where_years_have_no_value(site):
    site.configure("datasets: {rates: {kind: series, source: {files: a.csv}}}")
    years = [*range(2000, 2005), 2010, *range(2016, 2021)]
    site.put("a.csv", "date,A\n" + "".join(f"{year}-01-01,{year}\n" for year in years))
    site.cli("run")
    site.cli("plot", "A", "--output", site.folder / "a.svg")
    paths = [path for path in ElementTree.parse(site.folder / "a.svg").iter() if path.get("d")]
    [line] = [path for path in paths if path.get("clip-path") and "#2563b8" in path.get("style")]
    assert line.get("d").count("M") == 3
    rows = [row.partition("│")[2] or row.partition("┤")[2] for row in site.cli("plot", "A").out.splitlines()]
    width = max(map(len, rows))
    assert not "".join(row[int(width * 0.25) : int(width * 0.45)] for row in rows).strip()
    assert "".join(row[int(width * 0.45) : int(width * 0.55)] for row in rows).strip()


@pytest.mark.parametrize(
    "report",
    ["{from: days}", "{sql: 'SELECT \"at\"::DATE AS day, shop, amount AS total FROM sales', key: [day, shop]}"],
)
def test_a_numbered_shop_gets_a_line_and_is_not_drawn_as_an_amount(site, report):
    site.configure(f"""
        timezone: Asia/Tokyo
        datasets: {{sales: {{source: {{files: a.csv}}, event_time: at}}}}
        aggregators: {{days: {{from: sales, by: {{day: date(at), shop: shop}}, measures: {{total: sum(amount)}}}}}}
        reports: {{daily: {report}}}
    """)
    site.put("a.csv", "at,shop,amount\n2024-01-01,1,10\n2024-01-01,2,20\n2024-01-02,1,11\n")
    site.cli("run")
    assert lines_of(site, "daily") == {
        "shop 1": [("2024-01-01", 10), ("2024-01-02", 11)],
        "shop 2": [("2024-01-01", 20)],
    }


def test_a_tiny_number_costs_the_others_no_digits():
    assert spelt([77378.53, 1e-13, 0.011, 0.014, 0.5]) == ["77,378.53", "1e-13", "0.011", "0.014", "0.50"]
