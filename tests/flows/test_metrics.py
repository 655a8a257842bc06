"""Metrics are recomputed when their inputs change: those alone, and once."""

import pandas as pd
import pytest
import yaml

from tests.support.series import days, keys, manifest, metric_runs, redone, shown, wide
from tests.support.sites import FakeClock

pytestmark = pytest.mark.both_runners


def configure(site, metrics, **settings):
    """The datasets a and b, which hold the series A and B."""
    datasets = {n: {"kind": "series", "source": {"files": f"{n}.csv"}, "revisions": "latest", **settings} for n in "ab"}
    text = yaml.safe_dump({"datasets": datasets}, default_flow_style=True, width=999)
    site.configure(text[1:-2] + "\n" + yaml.safe_dump({"metrics": metrics}, sort_keys=False))


def put(site, **columns):
    for code, values in columns.items():
        site.put(f"{code.lower()}.csv", wide(**{code: days("2024-01-01", *values)}))


def update(site, status=0, **columns):
    put(site, **columns)
    return redone(site, lambda: site.cli("run", status=status))


def values(site, *arguments):
    return list(shown(site, *arguments).values())


def start(site, metrics, **settings):
    configure(site, metrics, **settings)
    put(site, A=[1, 2, 4], B=[10, 0, 20])
    return site.cli("run", status=None)


def test_the_specifications_trees_and_their_formulas_give_the_same_values(site):
    a, b = {"seriesCode": "A"}, {"series_code": "B"}
    cases = {
        "add": ({"op": "add", "left": a, "right": b}, "A + B", [11, 2, 24]),
        "subtract": ({"op": "subtract", "left": a, "right": b}, "a:A - `b:B`", [-9, 2, -16]),
        "multiply": ({"op": "multiply", "left": a, "right": b, "scale": 0.5}, "A * B * 0.5", [5, 0, 40]),
        "ratio": ({"op": "ratio", "left": a, "right": b, "scale": 100}, "100 * A / B", [10, 20]),
        "sma": ({"op": "sma", "series": a, "window": 2}, "sma(A, 2)", [1.5, 3]),
        "ema": ({"op": "ema", "series": a, "window": 3}, "ema(A, 3)", [1, 1.5, 2.75]),
        "lag": ({"op": "lag", "series": a, "window": 2}, "lag(A, 2)", [1]),
        "moving": ({"op": "sum", "series": a, "window": 3}, "rolling_sum(A, 3)", [7]),
        "lowest": ({"op": "min", "series": b, "window": 2}, "rolling_min(B, 2)", [0, 0]),
        "mean": ({"op": "avg", "operands": [a, b]}, "avg(A, B)", [5.5, 1, 12]),
        "highest": ({"op": "max", "operands": [a, b]}, "max(A, B)", [10, 2, 20]),
        "same": (a, 'A / at(A, "2024-01-01")', [1, 2, 4]),
    }
    trees = {f"tree.{name}": {"expression": tree} for name, (tree, _, _) in cases.items()}
    assert start(site, trees | {f"text.{name}": text for name, (_, text, _) in cases.items()}).status == 0
    found = site.project().read([f"{form}.{name}" for form in ("tree", "text") for name in cases])
    for name, (_, _, expected) in cases.items():
        assert [list(found["value"][found["series"] == f"{form}.{name}"]) for form in ("tree", "text")] == [
            expected
        ] * 2
    kinds = dict(site.ledger("SELECT code, expression_type FROM metrics"))
    assert [kinds[f"text.{name}"] for name in ("add", "sma", "mean")] == ["series_math", "window_op", "composite"]


def test_a_result_is_a_version_in_the_store_with_its_manifest(site):
    start(site, {"ratio.a_to_b": "A / B"})
    root = "metrics/ratio.a_to_b/"
    first = manifest(site, f"{root}current/manifest.json")
    update(site, B=[10, 1, 20])
    current = manifest(site, f"{root}current/manifest.json")
    assert (current["metric_code"], first["row_count"], current["row_count"]) == ("ratio.a_to_b", 2, 3)
    assert current["outputs"]["data_prefix"] == f"{root}{current['version_ts']}/data/"
    [file] = current["outputs"]["files"]
    stored = pd.read_parquet(site.store.path(file), partitioning=None)
    assert list(stored.columns) == ["obs_time", "internal_series_code", "value"]
    assert list(stored["value"]) == [0.1, 2, 0.2]
    assert manifest(site, f"{root}{first['version_ts']}/manifest.json") == first
    query = "SELECT version_ts, manifest_path, row_count FROM metric_runs WHERE id = :id"
    version = current["version_ts"]
    assert site.ledger(query, id=current["run_id"]) == [(version, f"{root}{version}/manifest.json", 3)]
    assert values(site, "ratio.a_to_b", "--as-of", first["version_ts"]) == [0.1, 0.2]


def test_a_diamond_computes_its_tip_once_and_an_unchanged_result_wakes_nothing(site):
    start(
        site, {"tip": "left + right", "left": "A * 2", "right": "sma(mid, 1)", "mid": "min(A, B)", "end": "right + 1"}
    )
    assert [status for _, status in metric_runs(site)] == ["succeeded"] * 5
    assert update(site, A=[3, 2, 4]) == ["end", "left", "mid", "right", "tip"]
    assert values(site, "tip") == [9, 4, 12]
    stored = keys(site, "metrics/")
    assert update(site, B=[11, 0, 21]) == ["mid"]
    assert keys(site, "metrics/") == stored
    assert update(site) == []
    assert {status for _, status in metric_runs(site)} == {"succeeded"}


def test_a_failed_metric_keeps_its_last_result_and_holds_back_only_its_dependants(site):
    start(site, {"gap": {"expression": "A - 0.5", "checks": ["value > 0"]}, "after": "gap + B", "other": "A + 1"})
    put(site, A=[0, 2, 4], B=[11, 0, 20])
    error = site.cli("run", status=1).err
    assert "value > 0" in error and "2024-01-01" in error and "after: not run, since gap failed" in error
    assert [values(site, name)[0] for name in ("gap", "after", "other")] == [0.5, 10.5, 1]
    assert update(site, status=1) == []
    assert update(site, A=[5, 2, 4]) == ["after", "gap", "other"]
    assert values(site, "after")[0] == 15.5


def test_wait_for_all_waits_for_a_new_update_of_every_input(site):
    start(site, {"strict": {"expression": "A + B", "wait_for": "all"}, "eager": "A + B"})
    assert update(site, A=[2, 2, 4]) == update(site, A=[3, 2, 4]) == ["eager"]
    assert "strict: waits for a new update of b" in site.cli("run").err
    assert metric_runs(site).count(("strict", "pending_dependencies")) == 1
    assert values(site, "strict")[0] == 11
    assert update(site, B=[20, 0, 20]) == ["eager", "strict"]
    assert values(site, "strict")[0] == 23
    assert {status for _, status in metric_runs(site)} == {"succeeded"}


def test_of_100_metrics_over_10_datasets_an_update_runs_exactly_its_dependants(site):
    reads = {f"m{i}{j}": (i, j) for i in range(10) for j in range(10)}
    datasets = {f"d{i}": {"kind": "series", "source": {"files": f"s{i}.csv"}} for i in range(10)}
    metrics = {name: f"S{i} + sma(S{j}, 1)" for name, (i, j) in reads.items()}
    site.configure(yaml.safe_dump({"datasets": datasets, "metrics": metrics}))
    put(site, **{f"S{i}": [i] for i in range(10)})
    site.cli("run")
    assert len(metric_runs(site)) == 100
    assert update(site, S3=[3, 4]) == [name for name, pair in reads.items() if 3 in pair]
    assert update(site) == []
    assert len(metric_runs(site)) == 119
    assert (values(site, "m33"), values(site, "m37")) == ([6, 8], [10])


def test_running_one_metric_brings_only_it_and_its_inputs_up_to_date(site):
    start(site, {"one": "A * 2", "two": "one + 1", "other": "A + B"})
    put(site, A=[5], B=[7])
    assert redone(site, lambda: site.cli("run", "two")) == ["one", "two"]
    assert values(site, "B")[0] == 10
    assert update(site) == ["other"]


def test_a_changed_formula_is_recomputed_a_reworded_one_is_not_and_a_removed_one_keeps_its_history(site):
    start(site, {"one": "A * 2", "two": "A + 1", "gone": "A - 1"})
    configure(site, {"one": {"expression": "(A*2)", "description": "Twice", "unit": "%"}, "two": "B + 1"})
    assert update(site) == ["two"]
    assert site.ledger("SELECT description, unit FROM metrics WHERE code = 'one'") == [("Twice", "%")]
    assert update(site, A=[9]) == ["one"]
    assert values(site, "gone") == [0, 1, 3]
    assert {status for _, status in metric_runs(site)} == {"succeeded"}


def test_a_metric_defined_later_reads_as_of_any_date_from_what_was_known_then(site):
    site.configure("datasets: {a: {kind: series, source: {files: a.csv}}}")
    site.put("a.csv", "date,A_20240210,A_20240310,A_20240410\n2024-01-01,100,80,80\n2024-02-01,.,120,100\n")
    site.cli("run")
    site.configure("""
        datasets: {a: {kind: series, source: {files: a.csv}}}
        metrics: {growth: pct_change(A), doubled: growth * 2}
        """)
    site.cli("run")
    known = [
        values(site, "doubled", "--as-of", date) for date in ("2024-01-01", "2024-02-10", "2024-03-10", "2024-05-01")
    ]
    assert known == [[], [], [100], [50]]


def test_retracting_a_series_takes_its_values_out_of_the_metrics_on_it(site):
    start(site, {"total": "A + B"})
    version = manifest(site, "metrics/total/current/manifest.json")["version_ts"]
    site.cli("retract", "b", "b.csv")
    assert values(site, "total") == []
    assert values(site, "total", "--as-of", version) == [11, 2, 24]


def test_a_metric_is_empty_while_the_report_that_gave_its_series_is(site):
    site.configure("""
        datasets:
          sales: {source: {files: sales.csv}, event_time: day, load: replace_file}
        reports:
          daily:
            sql: SELECT day, sum(amount) AS total FROM sales WHERE amount > 0 GROUP BY ALL
            series: {time: day, code: S, value: total}
        metrics: {running: cumsum(S)}
    """)
    for first, second, running in [(1, 2, [1, 3]), (0, 0, []), (0, -1, []), (4, 5, [4, 9])]:
        site.put("sales.csv", f"day,amount\n2024-01-01,{first}\n2024-01-02,{second}\n")
        site.cli("run")
        assert values(site, "running") == running
        site.cli("verify", "--deep")


def test_results_older_than_a_metrics_reprocess_window_are_frozen_until_a_backfill(site):
    start(site, {"twice": {"expression": "A * 2", "reprocess_window": "1d"}, "after": "twice + 1"})
    put(site, A=[10, 20, 40, 50])
    assert "tradex backfill twice" in site.cli("run").err
    assert values(site, "twice") == [2, 40, 80, 100]
    site.cli("backfill", "twice", "--from", "2024-01-02")
    assert values(site, "twice")[0] == 2
    site.cli("backfill", "twice")
    assert values(site, "after") == [21, 41, 81, 101]
    assert update(site) == []


def test_only_an_edit_of_its_formula_thaws_a_metric_and_the_run_says_so(site):
    start(site, {"twice": {"expression": "A * 2", "reprocess_window": "1d"}})
    put(site, A=[10, 20, 40, 50])
    for edit in ({}, {"checks": ["value > 0"]}, {"reprocess_window": "2d"}):
        configure(site, {"twice": {"expression": "A * 2", "reprocess_window": "1d"} | edit})
        assert "stayed frozen" in site.cli("run").err
        assert values(site, "twice") == [2, 40, 80, 100]
    configure(site, {"twice": {"expression": "A + A", "reprocess_window": "1d"}})
    assert "1 result older than the reprocess_window changed" in site.cli("run").err
    assert values(site, "twice") == [20, 40, 80, 100]


def test_a_metric_stops_at_its_inputs_lowest_watermark_unless_it_fills_forward(site):
    configure(site, {"filled": "A + ffill(B)", "late": "A * 1"}, allowed_lateness="1d")
    put(site, A=[1, 2, 3, 4, 5], B=[10, 20])
    assert "held back" in site.cli("run").err
    assert values(site, "late") == [1, 2, 3, 4]
    assert len(values(site, "filled")) == 4


@pytest.mark.local_runner("a fake clock")
def test_idle_timeout_releases_the_last_month_of_a_source_that_went_quiet(site):
    configure(site, {"monthly": 'resample(A, "month", "sum")', "rounded": "round(monthly, 0)"}, idle_timeout="7d")
    put(site, A=[1] * 29, B=[1])
    clock = FakeClock("2024-01-30")
    project = site.project(clock=clock)
    for moment, expected in [("2024-01-30", {}), ("2024-02-05", {}), ("2024-02-07", {"2024-01-01": 29})]:
        clock.set(moment)
        project.run()
        assert shown(site, "rounded") == expected
    assert shown(site, "rounded", "--as-of", "2024-02-05") == {}
    clock.set("2024-02-20")
    project.run()
    assert shown(site, "rounded", "--as-of", "2024-02-10") == {"2024-01-01": 29}


@pytest.mark.parametrize(
    ("formula", "said"),
    [
        ("AA + B", 'Did you mean "A"'),
        ("frist * 2", 'Did you mean "first"'),
        ("a * 2", "`a:A`"),
        ("b:A", '"b:A"'),
        ("wrong + 1", "cycle"),
        ("smaa(A, 3)", 'Did you mean "sma"'),
        ("sma(A, 0)", "sma"),
        ('resample(A, "mnth", "mean")', 'Did you mean "month"'),
        ("abs(" * 200 + "A" + ")" * 200, "nest"),
        ("__import__('os').getcwd()", ""),
        ({"expression": {"op": "ratoi", "left": {"seriesCode": "A"}, "right": {"seriesCode": "B"}}}, '"ratio"'),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_wrong_formula_is_refused_with_its_line_and_the_nearest_name(site, formula, said):
    answer = start(site, {"first": "A + 1", "wrong": formula})
    line = "line 4" if isinstance(formula, str) else "line "
    assert answer.status == 2 and f"tradex.yaml, {line}" in answer.err and said in answer.err, answer.err


def test_a_code_in_two_datasets_must_be_qualified(site):
    configure(site, {"gap": "Close - 1"})
    site.put("a.csv", wide(Close={"2024-01-01": 5}))
    site.put("b.csv", wide(Close={"2024-01-01": 3}))
    assert "`a:Close` or `b:Close`" in site.cli("run", status=2).err
    assert "a:Close or b:Close" in site.cli("show", "Close", status=2).err
    configure(site, {"gap": "a:Close - b:Close"})
    site.cli("run")
    assert values(site, "gap") == [2]
