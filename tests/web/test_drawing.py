"""The geometry of the chart, the graph, and the cells and pages of a table."""

import random
import re
from datetime import UTC, datetime
from decimal import Decimal
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tradex.charts.chart import Line, before_gaps
from tradex.clock import DAY
from tradex.queries.dataset_status import DatasetStatus
from tradex.queries.paging import page_of
from tradex.queries.result_status import ResultStatus
from tradex.queries.status import ProjectStatus
from tradex.web.cells import change_grid, grid
from tradex.web.chart import series_chart
from tradex.web.diagram import diagram
from tradex.web.wording import tone
from tradex.writers.rows import Rows


def chart(values, step, zone):
    times = pa.array(np.arange(len(values)) * step, pa.timestamp("us", "UTC"))
    rows = Rows.of(pa.table({"obs_time": times, "series": ["A"] * len(values), "value": np.array(values, float)}))
    return series_chart(rows, None, {}, zone).panels[0]


@pytest.mark.parametrize("values", [[0], [5, 5], [-1e-9, 2e-9], [1e15, 3e15, float("inf")], list(range(40))])
@pytest.mark.parametrize("step", [1_000_000, DAY // 24, DAY, 30 * DAY, 3650 * DAY])
def test_any_series_stays_inside_its_chart(values, step):
    drawn = chart(values, step, "America/New_York")
    assert all(0 <= place <= 100 for place in (*drawn.points["x"], *drawn.points["lines"][0]["y"]))
    assert len({text for _, text in drawn.values}) == len(drawn.values) >= 2
    assert len(drawn.times) <= 7


def test_a_long_series_is_thinned_without_losing_its_peaks():
    values = np.random.default_rng(1).random(100_001)
    values[[12_345, 99_999]] = 77, -55
    drawn = chart(values, DAY, "UTC")
    assert drawn.is_thinned and len(drawn.points["x"]) < 2000
    assert {"77", "-55"} <= set(drawn.points["lines"][0]["text"])


@pytest.mark.parametrize(
    ("days", "gaps_after"),
    [
        ([0, 1, 2, 3, 4, 7, 8, 9, 10, 15, 16, 17], []),
        ([0, 1, 2, 3, 4, 30, 31, 32], [4]),
        ([0, 31, 59, 120, 151, 181], [59]),
        ([0, 365, 730, 1095, 1126, 1154, 1185, 1215, 1246], []),
        ([0, 365, 3650], [365]),
        ([0, 3285, 3650, 4015, 7300], [0, 4015]),
        ([0, 1095, 1825, 2190, 5475, 6205, 7300], [2190]),
        ([0, 42, 91, 110, 180, 225, 320], []),
    ],
)
def test_a_line_breaks_where_values_are_missing_and_not_at_weekends_or_a_change_of_frequency(days, gaps_after):
    assert (before_gaps(Line("", np.array(days) * DAY, np.zeros(len(days)))) // DAY).tolist() == gaps_after


@pytest.mark.parametrize(
    ("name", "values", "texts"),
    [
        ("x", [1.2361250000000001, 2.5, None], ["1.2361", "2.5000", ""]),
        ("x", [1234567.891, 0.1 + 0.2, 1e-7, 500.0], ["1,234,567.89", "0.30", "1e-07", "500.00"]),
        ("x", [Decimal("12345678901234567890.10"), Decimal("0.00")], ["12,345,678,901,234,567,890.10", "0.00"]),
        ("x", [Decimal(10**29 + 1)], [f"{10**29 + 1:,}"]),
        ("x", [2**63 - 1], ["9,223,372,036,854,775,807"]),
        ("x", [float("inf"), -0.0, 0.00012344], ["inf", "0", "0.0001234"]),
        ("customer_id", [17850], ["17850"]),
        ("year", [2024], ["2024"]),
    ],
)
def test_numbers_are_rounded_for_people(name, values, texts):
    assert [cell.text for (cell,) in grid(Rows.of(pa.table({name: values}))).lines] == texts


def test_a_change_that_rounding_would_hide_shows_all_its_digits():
    table = pa.table({"id": [1], "change": ["revised"], "old_x": [1.00001], "new_x": [1.00002]})
    [(_, cell)] = change_grid(Rows.of(table)).lines
    assert (cell.was, cell.text) == ("1.00001", "1.00002")


@pytest.mark.parametrize("seed", range(10))
def test_the_graph_shows_each_node_once_and_no_boxes_overlap(seed):
    chance = random.Random(seed)
    datasets = {f"d{n}": DatasetStatus(f"d{n}", "table", None, "") for n in range(chance.randrange(2, 20))}
    metrics = {}
    for n in range(chance.randrange(60)):
        metrics[f"m{n}"] = ResultStatus(f"m{n}", "metric", None, inputs=tuple(chance.sample([*datasets, *metrics], 2)))
    boxes = diagram(ProjectStatus("", "UTC", datetime.now(UTC), (), datasets, {}, metrics, ())).boxes
    column = {node.name: box.column for box in boxes for node in box.nodes}
    assert sum(len(box.nodes) for box in boxes) == len(column) == len(datasets) + len(metrics)
    assert all(column[source] < column[name] for name in metrics for source in metrics[name].inputs)
    assert all(a.x != b.x or a.y + a.height < b.y or b.y + b.height < a.y for a, b in combinations(boxes, 2))


def test_pages_cross_the_borders_between_files():
    table = pa.table({"n": range(170)})
    rows = Rows(table.schema, [table[:7], table[7:7], table[7:120], table[120:]])
    pages = [page_of(rows, number) for number in range(1, 5)]
    assert pa.concat_tables(page.rows.table() for page in pages).equals(table)
    assert page_of(rows, 99).number == pages[0].pages == 4


def test_every_kind_of_notice_has_a_label():
    docs = (Path(__file__).parents[2] / "docs/how-to/monitoring.md").read_text("utf-8")
    table = docs.split("| State | Cause | Mended by |")[1].split("\n\n")[0]
    kinds = re.findall(r"^\| `(\w+)`", table, re.MULTILINE)
    assert {kind: tone(kind) for kind in kinds} == dict.fromkeys(["text", *kinds], "warn")
