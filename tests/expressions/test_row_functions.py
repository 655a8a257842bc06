"""Choices, texts and moved times, against DuckDB."""

import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from tradex.errors import FormulaError
from tradex.expressions.rows.parser import parse_measure, parse_row
from tradex.expressions.rows.values import evaluate

ZONE = "Europe/Berlin"


@pytest.fixture(scope="module")
def table():
    chance = random.Random(14)

    def column(make, kind):
        return pa.array([None if chance.random() < 0.2 else make() for _ in range(400)], kind)

    # Around the turn of three years and both changes of the clocks, but never in the hour that is skipped or repeated.
    days = [date(2020, 12, 27), date(2024, 12, 27), date(2025, 3, 27), date(2025, 10, 23), date(2026, 12, 28)]

    def day():
        return chance.choice(days) + timedelta(chance.randrange(9))

    def moment():
        return datetime(*day().timetuple()[:3], chance.randrange(3, 23), 30, tzinfo=UTC)

    return pa.table(
        {
            "n": column(lambda: chance.randrange(-5, 5), pa.int64()),
            "price": column(lambda: Decimal(chance.randrange(10_000)) / 100, pa.decimal128(18, 2)),
            "ratio": column(chance.random, pa.float64()),
            "word": column(lambda: chance.choice([" shop_north 12", "Café 7 ", "x\nshop_east", "shop_"]), pa.string()),
            "d": column(day, pa.date32()),
            "t": column(moment, pa.timestamp("us", ZONE)),
            "blank": pa.nulls(400),
        }
    )


@pytest.mark.parametrize(
    ("formula", "sql"),
    [
        ("coalesce(n, 0)", None),
        ("coalesce(blank, price, n, 0.125)", None),
        ("coalesce(ratio, price, 1)", None),
        ('coalesce(blank, word, "till")', "coalesce(word, 'till')"),
        ('coalesce(n, "none")', "coalesce(n::TEXT, 'none')"),
        ('coalesce(d, "2000-01-01")', "coalesce(d, DATE '2000-01-01')"),
        ("coalesce(t, d)", None),
        ("coalesce(blank, null)", None),
        ("coalesce(year_month(t), word)", "coalesce(strftime(t, '%Y-%m'), word)"),
        ("where(n > 0, price, -price)", "CASE WHEN n > 0 THEN price ELSE -price END"),
        ('where(n > 0, "up", null)', "CASE WHEN n > 0 THEN 'up' END"),
        ("where(true, 1, n) + 1", "2"),
        ("upper(trim(word))", None),
        ('concat(word, "/", n, blank, price, d)', "concat(word, '/', n, price, d)"),
        (r'extract(word, "\d+")', r"nullif(regexp_extract(word, '\d+'), '')"),
        ('extract(word, "shop_([a-z]*)")', "nullif(regexp_extract(word, 'shop_([a-z]*)', 1), '')"),
        ('extract(word, "^x|12$")', "nullif(regexp_extract(word, '^x|12$'), '')"),
        ("day(t)", None),
        ("day(d)", None),
        ("week(t)", None),
        ("week(d)", None),
        ("year_week(d)", "strftime(d, '%G-W%V')"),
        ('t - "7h"', "t - INTERVAL 7 HOUR"),
        ('date(t - "7h")', "(t - INTERVAL 7 HOUR)::DATE"),
        ('"24h" + t', "t + INTERVAL 24 HOUR"),
        ('t + "1d"', "t + INTERVAL 1 DAY"),
        ('t - "1w" + "30m"', "t - INTERVAL 7 DAY + INTERVAL 30 MINUTE"),
        ('d + "2w"', "d + 14"),
        ('d + "6h"', "d::TIMESTAMPTZ + INTERVAL 6 HOUR"),
        ('time(t) - "7h"', "t::TIMESTAMP::TIME - INTERVAL 7 HOUR"),
        ('t > date("2025-03-31") - "1d"', "t > DATE '2025-03-30'"),
    ],
)
def test_a_function_gives_what_sql_gives(table, formula, sql):
    with duckdb.connect() as db:
        db.execute(f"SET TimeZone = '{ZONE}'")
        db.register("rows", table)
        expected = db.sql(f"SELECT {sql or formula} FROM rows").to_arrow_table().column(0)
    parsed = parse_row(formula)
    values = evaluate(parsed, table, ZONE)
    assert values.to_pylist() == expected.to_pylist()
    assert evaluate(parsed, table.slice(0, 0), ZONE).type == values.type
    assert parse_row(parsed.canonical) == parsed


def test_coalesce_skips_what_is_null_takes_for_missing():
    table = pa.table({"x": [float("nan"), None, 2.0]})
    for formula in ("coalesce(x, 0)", "where(is_null(x), 0, x)"):
        assert evaluate(parse_row(formula), table, ZONE).to_pylist() == [0, 0, 2]


@pytest.mark.parametrize("places", [7, 8, 18])
def test_concat_spells_a_small_decimal_with_all_its_places(places):
    numbers = [Decimal(units).scaleb(-places) for units in (0, 1, -1, 25, -300, 10**places, -(10**18))]
    table = pa.table({"x": pa.array([*numbers, None], pa.decimal128(38, places))})
    assert evaluate(parse_row("concat(x)"), table, ZONE).to_pylist() == [*(f"{x:f}" for x in numbers), ""]
    assert evaluate(parse_row("concat(0.00000001)"), table, ZONE)[0].as_py() == "0.00000001"


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("coalesce(n)", "wrong number of arguments"),
        ("coalesce(price, word)", r'between column "price" \(decimal\) and column "word" \(text\)'),
        ("where(n, 1, 2)", "where needs a condition"),
        ("extract(word, word)", "pattern in quotes"),
        ('extract(word, "a)(b")', "regular expression"),
        ("concat(ratio)", "concat needs a text"),
        ("t - 7", "duration in quotes"),
        ('t - "7 hours"', "duration in quotes"),
        ('n + "1d"', "needs a timestamp, a date or a time"),
    ],
)
def test_a_misused_function_says_how_to_use_it(table, formula, message):
    with pytest.raises(FormulaError, match=message):
        evaluate(parse_row(formula), table, ZONE)


def test_only_what_is_calculated_with_must_be_read_as_a_number():
    assert parse_row('date(sold - "7h") > "2025-01-01"').numeric_columns == set()
    assert parse_row("coalesce(net, gross) * 2").numeric_columns == {"net", "gross"}
    assert parse_measure('sum(where(kind == "sale", amount, 0))').numeric_columns == {"amount"}
