import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from tests.config.projects import COFFEE, SHORT_FORMS
from tradex.config.definition import Definition
from tradex.config.loader import load, parse_project
from tradex.config.results import Order, Top


def parsed(text):
    return parse_project(text, "example")


def test_a_whole_project_loads_in_file_order():
    project = parsed(COFFEE)
    assert (project.project, project.timezone, project.shards) == ("example", "UTC", 2)
    assert list(project.datasets) == ["sales", "stores", "rates"]
    assert project.datasets["sales"].source.files == ("data/sales/*.csv",)
    assert project.datasets["stores"].is_lookup and not project.datasets["rates"].is_lookup
    assert [d.partition_strategy for d in project.datasets.values()] == ["year_month", "year_month", "year"]
    assert project.reports["best"].top == Top(n=3, by="total", per=("month",))
    assert project.reports["best"].join == {"stores": {"store_id": "store_id"}}
    assert project.metrics["spread"].timeout == timedelta(minutes=10)
    kinds = [project.kind_of(name) for name in ("sales", "monthly", "best", "spread", "year")]
    assert kinds == ["dataset", "aggregator", "report", "metric", None]


def test_short_forms_are_normalised():
    project = parsed(SHORT_FORMS)
    news, rates = project.datasets["news"], project.datasets["rates"]
    assert (news.key, news.event_time, news.source.system) == (("id",), ("published",), "feed")
    assert project.datasets["saved_news"].source.feed.path == "data/news.xml"
    assert project.datasets["written"].source is None
    assert project.datasets["orders"].key == ("order_id",)
    assert (rates.key, rates.revisions) == ((), None)
    assert {name: spec.code for name, spec in rates.series.items()} == {"a": "A", "b": "b"}
    assert project.aggregators["totals"].by == {
        "store": "store",
        "Sales Area": "`Sales Area`",
        "class": "`class`",
    }
    assert project.reports["totals"].join == {"shops": {"store": "id"}}
    assert project.reports["totals"].order_by == (
        Order(column="a"),
        *(Order(column=column, descending=True) for column in ("b", "c d", "e")),
    )


@pytest.mark.parametrize(
    ("source", "url"),
    [
        ("external", None),
        ("{external: true}", None),
        ("{external: {}}", None),
        ("{external: }", None),
        ("{external: ../other}", "../other"),
        ("{external: {bucket: lake}}", "s3://lake"),
        ("{external: {url: 's3://lake/a'}}", "s3://lake/a"),
    ],
)
def test_an_external_source_holds_series_whose_revisions_apply(source, url):
    dataset = parsed(f"datasets:\n  a:\n    source: {source}").datasets["a"]
    assert (dataset.source.system, dataset.source.external.url) == ("external", url)
    assert (dataset.kind, dataset.revisions) == ("series", "latest")


@pytest.mark.parametrize("text", [COFFEE, SHORT_FORMS])
def test_a_definition_survives_json_exactly(text):
    project = parsed(text)
    again = Definition.from_json(project.to_json())
    assert again == project
    assert again.to_json() == project.to_json()


def test_where_gives_the_line_of_a_key_or_of_its_nearest_parent():
    project, lines = parsed(COFFEE), COFFEE.splitlines()
    select = lines.index("    select: [month, store_name, total]") + 1
    assert project.where("reports", "best", "select") == f"tradex.yaml, line {select}"
    assert project.where("reports", "best", "select", 1) == f"tradex.yaml, line {select}"
    assert project.where("reports", "best", "derive") == f"tradex.yaml, line {lines.index('  best:') + 1}"
    assert project.where("shards") == "tradex.yaml"


@pytest.mark.parametrize("word", ["on", "no", "06:00", "007", "2024-01-31", "1.10", "1e3", "0x1F", "true"])
def test_words_that_yaml_would_convert_stay_text(word):
    text = f"datasets:\n  a:\n    kind: series\n    prefix: {word}\n    series:\n      {word}: {word}\n"
    dataset = parsed(text).datasets["a"]
    assert (dataset.prefix, dataset.series[word].code) == (word, word)


def test_a_metric_tree_holds_numbers_but_its_codes_stay_text():
    metric = parsed("metrics: {m: {expression: {op: sma, series: {seriesCode: 007}, window: 3}}}").metrics["m"]
    assert metric.expression == {"op": "sma", "series": {"seriesCode": "007"}, "window": 3}


def test_for_each_makes_the_product_and_leaves_other_braces():
    project = parsed("""
datasets:
  d_{id}_{n}:
    for_each: {id: [A, NO], n: [01, 2]}
    kind: series
    prefix: "{stem}.{n}"
    description: {id}
    series: {"raw_{id}": "{id}"}
    source: {files: "${id}/${KEY_{id}}/{id}.csv"}
""")
    assert list(project.datasets) == ["d_A_01", "d_A_2", "d_NO_01", "d_NO_2"]
    dataset = project.datasets["d_NO_01"]
    assert (dataset.prefix, dataset.description, dataset.series["raw_NO"].code) == ("{stem}.01", "NO", "NO")
    assert dataset.source.files == ("${id}/${KEY_NO}/NO.csv",)
    assert project.where("datasets", "d_NO_2", "prefix") == "tradex.yaml, line 6"


def test_the_environment_is_read_at_load_except_under_source(monkeypatch):
    monkeypatch.setenv("SHARDS", "5")
    monkeypatch.setenv("KEY", "hunter2")
    project = parsed("shards: ${SHARDS}\ndatasets: {a: {source: {http: 'https://example.org?k=${KEY}${UNSET}'}}}")
    assert project.shards == 5
    assert "${KEY}" in project.to_json() and "hunter2" not in project.to_json()


def test_anchors_and_merge_keys_work():
    project = parsed("datasets:\n  a: &base {event_time: t, key: id}\n  b: {<<: *base, key: other}")
    assert (project.datasets["b"].event_time, project.datasets["b"].key) == (("t",), ("other",))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_project_is_named_after_its_folder_and_names_take_any_script(tmp_path, encoding):
    (tmp_path / "tradex.yaml").write_text("datasets:\r\n  売上:\r\n  बिक्री:\r\n  año-1.b:\r\n", encoding=encoding)
    project = load(tmp_path)
    assert (project.project, list(project.datasets)) == (tmp_path.name, ["売上", "बिक्री", "año-1.b"])


def test_loading_imports_nothing_heavy(tmp_path):
    (tmp_path / "tradex.yaml").write_text(COFFEE)
    program = (
        "import sys, pathlib, tradex.config.loader as loader; loader.load(pathlib.Path(sys.argv[1]));"
        "print(*{'pyarrow', 'numpy', 'pandas', 'croniter', 'httpx'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, tmp_path],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        check=True,
    )
    assert done.stdout.strip() == b""


@pytest.mark.parametrize(
    ("written", "query"),
    [
        (">-\n  FROM s -- it's\n  WHERE a\n  AND b -- too\n  OR c", "FROM s -- it's\nWHERE a AND b -- too\nOR c"),
        ("FROM s -- é\n  -- b\n  WHERE a", "FROM s -- é -- b\nWHERE a"),
        ('"FROM s -- a\n  WHERE a"', "FROM s -- a\nWHERE a"),
        (">-\n  FROM s -- a\n\n  WHERE '--\n  ' = /* -- */\n  b", "FROM s -- a\nWHERE '-- ' = /* -- */ b"),
        ("|-\n  FROM s -- a\n  WHERE a", "FROM s -- a\nWHERE a"),
        (">-\n  a, -- it's\n    b\n  FROM s -- c\n  WHERE 'd'", "a, -- it's\n  b\nFROM s -- c\nWHERE 'd'"),
        ("SELECT a -- all FROM s but b\n  FROM s", "SELECT a -- all FROM s but b\nFROM s"),
        ("FROM s -- a\n  WHERE a\n\n  LIMIT 1", "FROM s -- a\nWHERE a\nLIMIT 1"),
        ("'FROM s -- a\n  WHERE ''a'' = b\n  '", "FROM s -- a\nWHERE 'a' = b "),
        ('"FROM s -- a\n  WHERE \\"a\\" = b"', 'FROM s -- a\nWHERE "a" = b'),
        # As a program wraps a long line.
        ('"FROM s -- a long\\\n  \\ note"', "FROM s -- a long note"),
        ("'FROM s -- a long\n  note\n\n  WHERE a'", "FROM s -- a long note\nWHERE a"),
    ],
)  # fmt: skip
def test_a_comment_in_a_query_ends_with_its_line_though_yaml_joins_the_lines(written, query):
    assert parsed("reports:\n r:\n  sql: " + written.replace("\n", "\n  ")).reports["r"].sql == query
