"""The geometry of the chart, the graph and the pages of a table."""

import random
from datetime import UTC, datetime
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest

from tradex.clock import DAY
from tradex.queries.dataset_status import DatasetStatus
from tradex.queries.paging import page_of
from tradex.queries.result_status import ResultStatus
from tradex.queries.status import ProjectStatus
from tradex.web.chart import chart
from tradex.web.diagram import diagram
from tradex.writers.rows import Rows


def series(values, step):
    times = pa.array(np.arange(len(values)) * step, pa.timestamp("us", "UTC"))
    return Rows.of(pa.table({"obs_time": times, "series": ["A"] * len(values), "value": np.array(values, float)}))


@pytest.mark.parametrize("values", [[0], [5, 5], [-1e-9, 2e-9], [1e15, 3e15, float("inf")], list(range(40))])
@pytest.mark.parametrize("step", [1_000_000, DAY // 24, DAY, 30 * DAY, 3650 * DAY])
def test_any_series_stays_inside_its_chart(values, step):
    drawn = chart(series(values, step), None, None, "America/New_York")
    assert all(0 <= x <= 100 and 0 <= y <= 100 for x, y, *_ in drawn.points)
    assert len({text for _, text in drawn.values}) == len(drawn.values) >= 2
    assert len(drawn.times) <= 7


def test_a_long_series_is_thinned_without_losing_its_peaks():
    values = np.random.default_rng(1).random(100_001)
    values[[12_345, 99_999]] = 77, -55
    drawn = chart(series(values, DAY), None, None, "UTC")
    assert len(drawn.points) < 2000
    assert {"77", "-55"} <= {point[3] for point in drawn.points}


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
