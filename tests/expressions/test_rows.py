import subprocess
import sys

import pytest

from tradex import limits
from tradex.errors import FormulaError
from tradex.expressions.rows.parser import parse_measure, parse_row


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("a>1   and\n b<2", "(a > 1) and (b < 2)"),
        ("a > 1 & b < 2 | ~(c == 3)", "a > 1 and b < 2 or not c == 3"),
        ("x == TRUE", "x == true"),
        ("x == [1, 2]", "x in (1, 2)"),
        ("x != ['a']", 'x not in ("a")'),
        ("`a.b` + 1e3", "a.b + 1_000"),
        ('time("6:00")', 'time("06:00:00")'),
    ],
)
def test_two_spellings_of_one_formula_are_equal(text, same):
    assert parse_row(text).canonical == parse_row(same).canonical
    assert {parse_row(text), parse_row(parse_row(text).canonical)} == {parse_row(same)}


def test_formulas_that_differ_in_meaning_differ_in_canonical_spelling():
    texts = [
        "a - (b - c)",
        "a - b - c",
        "-2 ** a",
        "(-2) ** a",
        "x == 1",
        "x == true",
        "x == `true`",
        'x == "1"',
    ]
    assert len({parse_row(text).canonical for text in texts}) == len(texts)


def test_odd_names_and_keywords_are_columns():
    formula = parse_row('`Unit Price` * `and` > class and `a``b` == "`c` & d" and año.2 == `null` and ﬁ')
    assert formula.columns == {"Unit Price", "and", "class", "a`b", "año.2", "null", "ﬁ"}


def test_numeric_columns_are_those_used_as_numbers():
    formula = parse_row('a * 2 > b and 1 <= c < 3 and abs(d) == 1 and e == 5 and f > "x" and year(g) > 1 and h < i')
    assert formula.numeric_columns == {"a", "b", "c", "d"}


@pytest.mark.parametrize(
    ("text", "function", "columns", "numeric"),
    [
        ("count()", "count", "", ""),
        ("count(*)", "count", "", ""),
        ("count_distinct(a)", "count_distinct", "a", ""),
        ("sum(a)", "sum", "a", "a"),
        ("mean( a*b )", "mean", "ab", "ab"),
        ("max(a)", "max", "a", ""),
    ],
)
def test_a_measure_knows_its_function_and_columns(text, function, columns, numeric):
    measure = parse_measure(text)
    assert (measure.function, measure.columns, measure.numeric_columns) == (
        function,
        set(columns),
        set(numeric),
    )
    assert (measure.argument is None) == (not columns)
    assert parse_measure(measure.canonical) == measure


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_row, " ", "empty"),
        (parse_row, "a = 1", "write =="),
        (parse_row, "a is null", "is_null"),
        (parse_row, "a == null", "is_null"),
        (parse_row, "a > 1 AND b", "lower case"),
        (parse_row, "Unit Price > 1", "backticks"),
        (parse_row, "yaer(a)", 'Did you mean "year"'),
        (parse_row, "year(a, b)", "number of arguments"),
        (parse_row, "round(a, b)", "whole number"),
        (parse_row, "sum(a) > 1", "measures"),
        (parse_row, 'time("25:00")', "not a time"),
        (parse_row, 'date("31/01/2024")', "not a date"),
        (parse_row, "a > 2024-01-31", "quotes"),
        (parse_row, "a > 1e999999999", "out of range"),
        (parse_row, '"x" in a', "contains"),
        (parse_row, "(a > 1", "never closed"),
        (parse_row, 'a == "x', "never closed"),
        (parse_row, "a >", "missing"),
        (parse_row, "a[0]", "list"),
        (parse_row, "a # note", "no meaning"),
        (parse_row, '__import__("os")', "no function"),
        (parse_row, "(lambda: 1)()", "no meaning"),
        (parse_measure, "amount", "one call"),
        (parse_measure, "sum(a) / count()", "derive"),
        (parse_measure, "avg(a)", 'Did you mean "mean"'),
        (parse_measure, "sum()", "one argument"),
    ],
)
def test_a_wrong_formula_is_refused_with_advice(parse, text, message):
    with pytest.raises(FormulaError, match=message):
        parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "(" * 65 + "a" + ")" * 65,
        "abs(" * 3000 + "a" + ")" * 3000,
        "-" * 15_000 + "a",
        "not " * 100 + "a",
        "a" + "**a" * 5000,
        "a" * (limits.FORMULA_CHARACTERS + 1),
    ],
    ids=range(6),
)
def test_a_formula_past_a_limit_is_refused_in_a_short_message(text):
    with pytest.raises(FormulaError, match="limit") as refusal:
        parse_row(text)
    assert len(str(refusal.value)) < 300


def test_long_flat_formulas_do_not_count_as_nested():
    names = [f"c{number}" for number in range(1500)]
    for text in (" + ".join(names), " or ".join(names), f"1 in [{', '.join(names)}]"):
        assert parse_row(text).columns == set(names)


def test_parsing_imports_no_heavy_library():
    parsers = "tradex.expressions.rows.parser, tradex.expressions.metrics.parser"
    script = f"import sys, {parsers};" + "print({'numpy', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
