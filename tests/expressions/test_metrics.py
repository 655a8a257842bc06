import json
import random
from datetime import date

import pytest

from tests.support.formula_model import random_formula
from tradex.errors import FormulaError
from tradex.expressions.metrics.parser import SeriesRef, parse_metric

A, B = {"seriesCode": "A"}, {"seriesCode": "B"}


def test_references_are_distinct_and_in_order():
    formula = parse_metric("sales.3 / BBEX3.D.AC.000 + fx:USD - `my set:a:b c` * sales.3 + in + sum + ds:10Y")
    assert formula.refs == (
        SeriesRef("sales.3", None),
        SeriesRef("BBEX3.D.AC.000", None),
        SeriesRef("USD", "fx"),
        SeriesRef("a:b c", "my set"),
        SeriesRef("in", None),
        SeriesRef("sum", None),
        SeriesRef("10Y", "ds"),
    )
    assert str(formula.refs[3]) == "my set:a:b c"


@pytest.mark.parametrize(
    ("tree", "text", "expression_type"),
    [
        (A, "A", "series_math"),
        (
            {"op": "subtract", "left": A, "right": {"op": "add", "left": A, "right": B}},
            "A - (A + B)",
            "series_math",
        ),
        ({"op": "add", "left": A, "right": B, "scale": 0.5}, "(A + B) * 0.5", "series_math"),
        ({"op": "ratio", "left": A, "right": {"value": -2}, "scale": 1}, "A / -2", "series_math"),
        ({"op": "sum", "series": A, "window": 3}, "rolling_sum(A, 3)", "window_op"),
        ({"op": "lag", "series": A, "window": 7}, "lag(A, 7)", "window_op"),
        ({"op": "lag", "series": A, "window": "3mo"}, 'lag(A, "3mo")', "window_op"),
        ({"op": "power", "left": {"value": -2}, "right": A}, "(-2) ** A", "series_math"),
        ({"op": "not", "series": {"op": "ge", "left": A, "right": B}}, "(not A >= B)", "window_op"),
        ({"op": "rolling_corr", "left": A, "right": B, "window": 5}, "rolling_corr(A, B, 5)", "window_op"),
        ({"op": "fill", "series": A, "value": 0, "period": "day"}, 'fill(A, 0, "day")', "window_op"),
        ({"op": "where", "operands": [A, B, {"value": 0}]}, "where(A, B, 0)", "composite"),
        ({"op": "max", "operands": [A, B]}, "max(A, B)", "composite"),
        (
            {"op": "pct_change", "series": {"seriesCode": "a b"}, "span": "1y"},
            'pct_change(`a b`, "1y")',
            "window_op",
        ),
    ],
)
def test_a_tree_means_its_formula_and_is_kept_as_written(tree, text, expression_type):
    formula = parse_metric(tree)
    assert (formula.text, formula.expression_type, formula.tree) == (text, expression_type, tree)
    assert {formula} == {parse_metric(text)}


def test_a_series_may_be_called_or():
    assert [ref.code for ref in parse_metric("or + and / not").refs] == ["or", "and", "not"]
    assert [ref.code for ref in parse_metric("`or` > 1 or ca").refs] == ["or", "ca"]


def test_a_tree_from_yaml_becomes_plain_json():
    base = {"op": "at", "series": "A", "date": date(2019, 4, 1)}
    formula = parse_metric({"op": "ratio", "left": {"series_code": "A"}, "right": base})
    assert formula.text == 'A / at(A, "2019-04-01")'
    assert formula.tree == {
        "op": "ratio",
        "left": A,
        "right": {"op": "at", "series": A, "date": "2019-04-01"},
    }


def test_any_formula_comes_back_from_its_tree_and_its_canonical_spelling():
    rng = random.Random(6)
    texts = [random_formula(rng, ["A", "x:b.1", "c d"], 4).text for _ in range(200)]
    texts += [
        "-A * -(B / 2) - -1e-7",
        "(A ** 2) ** B ** -A ** 2",
        "not (A - B) > 1 or 0 < A <= B and not A == (B < 1)",
        " - ".join(f"s{n} * 2" for n in range(900)),
        "abs(" * 64 + "A" + ")" * 64,
    ]
    for formula in map(parse_metric, texts):
        assert parse_metric(json.loads(json.dumps(formula.tree))) == formula
        assert parse_metric(formula.canonical) == formula


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("1 + 2", "no series"),
        ('at(A, "2020-01-01") * 2', "no series"),
        ("A + sma(3, 2)", "needs a series"),
        ("smaa(A, 2)", 'Did you mean "sma"'),
        ("sma(A)", r"sma\(x, 20\)"),
        ("sma(A, 0)", "whole number"),
        ("sma(A, 2.5)", "whole number"),
        ("sma(A, B)", "whole number"),
        ("sma(A, n=2)", "no names"),
        ("lag(A, -1)", "whole number"),
        ('change(A, "1m")', "not a span"),
        ("change(A, 12)", "in quotes"),
        ('resample(A, "monthly", "mean")', 'Did you mean "month"'),
        ('A / at(A, "April")', "not a date"),
        ('"A" + 1', "backticks"),
        ("A // 2", "Metrics have"),
        ("A ^ 2", r"x \*\* 2"),
        ("where(A > 1, A)", "wrong number"),
        ("rolling_corr(A, 5)", "wrong number"),
        ("rolling_std(A, 1)", "from 2"),
        ("shift(A, -1)", "whole number"),
        ('fill(A, B, "day")', "must be a number"),
        ('fill(A, 0, "days")', 'Did you mean "day"'),
        ("A, B", "comma"),
        ("sum()", "no arguments"),
        ('__import__("os")', "no function"),
        ("-" * 100 + "A", "limit"),
        ({}, '"op" or "seriesCode"'),
        ({"seriescode": "A"}, 'Did you mean "seriesCode"'),
        ({"seriesCode": None}, "code of a series"),
        ({"op": "multipy", "left": A, "right": B}, 'Did you mean "multiply"'),
        ({"op": "add", "left": A}, 'needs "right"'),
        ({"op": "add", "left": A, "right": B, "scale": "1) + (B"}, "must be a number"),
        ({"op": "sma", "series": A, "windw": 3}, 'Did you mean "window"'),
        ({"op": "sma", "series": A, "window": True}, "must be a number"),
        ({"op": "avg", "operands": []}, "must be a list"),
    ],
)
def test_a_wrong_metric_is_refused_with_advice(expression, message):
    with pytest.raises(FormulaError, match=message):
        parse_metric(expression)


@pytest.mark.parametrize("levels", [60, 5000])
def test_a_vast_or_deep_tree_is_refused(levels):
    tree = A
    for _ in range(levels):
        tree = {"op": "add", "left": tree, "right": tree}
    with pytest.raises(FormulaError, match="limit"):
        parse_metric(tree)
