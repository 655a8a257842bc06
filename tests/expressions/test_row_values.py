import random
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tradex.errors import DataError, FormulaError
from tradex.expressions.rows.parser import parse_row
from tradex.expressions.rows.values import evaluate, holds, mask

ZONE = "America/New_York"


def values(text, timezone="UTC", **columns):
    return evaluate(parse_row(text), pa.table(columns), timezone).to_pylist()


def decimals(*texts, precision=18, scale=2):
    return pa.array([text and Decimal(text) for text in texts], pa.decimal128(precision, scale))


@pytest.fixture(scope="module")
def table():
    rng = random.Random(1)

    def column(make, arrow_type):
        cells = pa.array([None if rng.random() < 0.15 else make() for _ in range(203)], arrow_type)
        return pa.chunked_array([cells[3:70], cells[70:]])

    start = datetime(2024, 1, 1, tzinfo=UTC)
    return pa.table(
        {
            "i": column(lambda: rng.randint(-5, 5), pa.int64()),
            "d": column(lambda: Decimal(rng.randint(-60, 60) * 5).scaleb(-2), pa.decimal128(18, 2)),
            "w": column(lambda: Decimal(rng.randint(-3000, 3000)).scaleb(-3), pa.decimal128(38, 3)),
            "f": column(lambda: rng.randint(-12, 12) / 4, pa.float64()),
            "s": column(lambda: rng.choice(["Tea", "tea", "a.c", "abc", "", "ÑU"]), pa.string()),
            "b": column(lambda: rng.random() < 0.5, pa.bool_()),
            "t": column(lambda: start + timedelta(hours=rng.randrange(12_000)), pa.timestamp("us", ZONE)),
            "day": column(lambda: start.date() + timedelta(rng.randrange(500)), pa.date32()),
            "n": pa.nulls(200),
        }
    )


def random_number(rng, depth):
    """An exact number, as a formula and as SQL."""
    if depth == 0:
        leaf = rng.choice(["i", "d", "w", "i", "d", "2", "0.21", "(-1.5)", "hour(t)", "month(day)", "n"])
        return leaf, {"n": "NULL::INT", "d": "d::DECIMAL(38, 2)"}.get(leaf, leaf)
    shape = rng.choice(["({} + {})", "({} - {})", "({} * {})", "abs({})", "(-{})", "round({}, 1)", "round({}, -1)"])
    sides = [random_number(rng, rng.randrange(depth)) for _ in range(2)]
    return tuple(shape.format(*spellings) for spellings in zip(*sides, strict=True))


def random_condition(rng, depth):
    if depth:
        shape = rng.choice(["({} and {})", "({} or {})", "(not {})"])
        sides = [random_condition(rng, depth - 1) for _ in range(2)]
        return tuple(shape.format(*spellings) for spellings in zip(*sides, strict=True))
    (x, x_sql), (y, y_sql) = random_number(rng, rng.randrange(3)), random_number(rng, 1)
    op = rng.choice(["==", "!=", "<", "<=", ">", ">="])
    alike = [
        shape.replace("?", op)
        for shape in ("b", "f ? d", "f ? 0.25", "i ? f", "lower(s) ? 'tea'", "contains(s, '.')", "day ? t")
    ]
    alike += [f"t {op} '2024-06-01 12:00:00'", f"day {op} '2024-06-01'", "s in ('tea', '')", "f in (0, 0.5)"]
    return rng.choice(
        [
            *((f"({text})", f"({text})") for text in rng.sample(alike, 4)),
            (f"({x} {op} {y})", f"({x_sql} {op} {y_sql})"),
            (f"(-1 < {x} <= {y})", f"(-1 < {x_sql} and {x_sql} <= {y_sql})"),
            (f"({x} in [1, 0.5, 0.125, i])", f"({x_sql} in (1, 0.5, 0.125, i))"),
            (f"({x} not in [0, 2, null])", f"({x_sql} not in (0, 2, null))"),
            (f"is_null({x})", f"({x_sql} is null)"),
        ]
    )


@pytest.fixture(scope="module")
def ask_duckdb(table):
    with duckdb.connect() as connection:
        connection.register("source", table)
        connection.execute(f"set timezone = '{ZONE}'; create table rows as from source")
        yield lambda sql: [row[0] for row in connection.execute(f"select {sql} from rows").fetchall()]


@pytest.mark.parametrize("generate", [random_number, random_condition])
def test_random_formulas_equal_duckdb_and_keep_their_type_on_no_rows(generate, table, ask_duckdb):
    rng = random.Random(2)
    for _ in range(300):
        text, sql = generate(rng, rng.randrange(4))
        formula, expected = parse_row(text), ask_duckdb(sql)
        result = evaluate(formula, table, ZONE)
        assert result.to_pylist() == expected, text
        assert evaluate(parse_row(formula.canonical), table[5:60], ZONE).to_pylist() == expected[5:60], text
        assert evaluate(formula, table.schema.empty_table(), ZONE).type == result.type, text


def test_division_is_true_division_and_null_where_the_divisor_is_zero(table, ask_duckdb):
    for top, bottom in ("ii", "di", "wd", "df", "in"):
        expected = ask_duckdb(f"{top}::DOUBLE / nullif({bottom}::DOUBLE, 0)")
        assert evaluate(parse_row(f"{top} / {bottom}"), table, ZONE).to_pylist() == expected


@pytest.mark.parametrize("zone", ["UTC", ZONE, "America/Sao_Paulo", "Australia/Lord_Howe", "Asia/Kathmandu"])
@pytest.mark.parametrize(("first_year", "hours"), [(2018, 9000), (1969, 9000), (1890, 2_000_000)])
def test_the_parts_of_a_time_equal_pythons(zone, first_year, hours):
    rng = random.Random(3)
    start = datetime(first_year, 6, 1, tzinfo=UTC)
    moments = [start + timedelta(minutes=30 * rng.randrange(2 * hours)) for _ in range(1500)]
    column = pa.array([*moments, None], pa.timestamp("us", zone))
    local = [moment.astimezone(ZoneInfo(zone)) for moment in moments]
    for function, part in {
        "year": lambda m: m.year,
        "month": lambda m: m.month,
        "hour": lambda m: m.hour,
        "weekday": datetime.weekday,
        "date": datetime.date,
        "time": datetime.time,
        "year_month": lambda m: f"{m:%Y-%m}",
        "year_quarter": lambda m: f"{m.year}-Q{(m.month + 2) // 3}",
        "year_half": lambda m: f"{m.year}-H{1 + (m.month > 6)}",
    }.items():
        assert values(f"{function}(t)", zone, t=column) == [*map(part, local), None], function


def test_months_are_right_across_many_sorted_rows():
    days = [date(2024, 1, 31)] * 70_000 + [date(2024, 2, 1)] * 70_000
    assert values("year_month(day)", day=days) == ["2024-01"] * 70_000 + ["2024-02"] * 70_000


def test_texts_compare_with_times_in_the_projects_zone():
    t = pa.array([datetime(2024, 2, 1, 4, 59), datetime(2024, 2, 1, 5)], pa.timestamp("us", "UTC"))
    for text in (
        't >= "2024-02-01"',
        't >= date("2024-02-01")',
        't == "2024-02-01T05:00Z"',
        'time(t) < "6:00"',
    ):
        assert values(text, ZONE, t=t) == [False, True], text
    assert values('year_month(t) in ["2024-02"] and year_half(t) == "2024-H1"', ZONE, t=t) == [False, True]
    assert values('hour(c) == 6 and c <= time("06:30")', ZONE, c=[time(6, 30), time(6, 31)]) == [True, False]


def test_money_stays_exact_however_many_operations_it_meets():
    big = "9" * 16 + ".99"
    assert values("d * d * 0.5", d=decimals(big)) == [Decimal("49999999999999999900000000000000.00005")]
    assert values("d + d - d", d=decimals("4" * 36 + ".01", precision=38)) == [Decimal("4" * 36 + ".01")]
    assert values("d == f", d=decimals("0.35", "1.15"), f=[0.35, 1.15]) == [True, True]
    assert values("i == 9007199254740993.0", i=[2**53, 2**53 + 1]) == [False, True]


@pytest.mark.parametrize(
    "text",
    [
        "i + i",
        "i * 2",
        "-(-i - 1)",
        "abs(-i - 1)",
        "(-i - 1) // -1",
        "round(i, -1)",
        "d * d",
        "d + d",
        "round(d, 0) * 100 + 1",
    ],
)
def test_an_overflow_is_an_error(text):
    with pytest.raises(DataError, match="too large"):
        values(text, i=[2**63 - 1], d=decimals("9" * 36 + ".99", precision=38))


def test_round_goes_half_away_from_zero():
    assert values("round(f, 2)", f=[2.675, -1.005, 0.124999, 1234567890123.455, None]) == [
        2.68, -1.01, 0.12, 1234567890123.46, None,
    ]  # fmt: skip
    assert values("round(d)", d=decimals("2.50", "-0.50", "9" * 16 + ".50")) == [3, -1, 10**16]
    assert values("round(i, -1)", i=[25, -25, 24]) == [30, -30, 20]


def test_remainders_and_powers_are_pythons():
    assert values("i % j", i=[7, -7, 7, None], j=[2, 2, 0, 1]) == [1, 1, None, None]
    assert values("-7 // j", j=[2, 0, None]) == [-4, None, None]
    assert values("d % 0.1", d=decimals("0.30", "0.35")) == [0, Decimal("0.05")]
    assert values("f ** 0.5", f=[4.0, -1.0]) == [2.0, None]


def test_decimals_of_many_digits_are_floored_exactly():
    left = decimals(
        "100.5", "-100.5", "100.5", "-21", "1e-18", "12345678901234567890", "50", None, precision=38, scale=18
    )
    right = decimals("7", "7", "-7", "7", "-30", "2", "0", "1", precision=38, scale=18)
    assert values("d // e", d=left, e=right) == [14, -15, -15, -3, -1, 6172839450617283945, None, None]
    rests = [Decimal(text) for text in ("2.5", "4.5", "-4.5", "0", "-29.999999999999999999", "0")]
    assert values("d % e", d=left, e=right) == [*rests, None, None]
    assert values("d // 10", d=left[:2]) == [10, -11]
    assert values("1000 // e", e=right[:3]) == [142, 142, -143]


def test_an_unknown_answer_fails_a_filter_and_passes_a_check():
    rows = pa.table({"x": [1, None, -1], "n": pa.nulls(3)})
    assert mask(parse_row("x > 0"), rows, "UTC").to_pylist() == [True, False, False]
    assert holds(parse_row("x > 0"), rows, "UTC").to_pylist() == [True, True, False]
    assert mask(parse_row("n"), rows, "UTC").to_pylist() == [False] * 3
    assert mask(parse_row("1 < 2"), rows, "UTC").to_pylist() == [True] * 3


@pytest.mark.parametrize(
    "function", ["lower", "abs", "round", "year", "hour", "time", "date", "year_month", "-", "not "]
)
def test_a_column_without_values_suits_every_function(function):
    assert values(f"{function}(n)", n=pa.nulls(2)) == [None, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dya > 1", 'no column "dya". Did you mean "day"'),
        ("s > 1", r'column "s" \(text\).*columns: \{s: integer\}'),
        ("i in [1, 'a']", r'column "i" \(integer\)'),
        ("s * 2 > 1", r'needs a number, not column "s" \(text\).*columns:'),
        ("year(s) == 1", r"columns: \{s: timestamp\}"),
        ("hour(day) == 1", r'column "day" \(date\)'),
        ('t > time("06:00")', r"Write time\(t\)"),
        ('t > "yesterday"', "not a date"),
        ("i and b", "needs a condition"),
        ("i + 1", "not a condition"),
    ],
)
def test_a_formula_that_does_not_fit_the_columns_is_refused_without_rows(text, message, table):
    with pytest.raises(FormulaError, match=message):
        mask(parse_row(text), table.schema.empty_table(), ZONE)


def test_evaluating_never_imports_pandas(table, tmp_path):
    pq.write_table(table, tmp_path / "rows.parquet")
    rng = random.Random(4)
    texts = [random_condition(rng, 2)[0] for _ in range(40)]
    texts += ["year_month(t) == '2024-01'", "time(t) > '06:00'", "round(d / i, 1) ** 2 > i % 2 + d // 2 + -f"]
    script = f"""
import sys, datetime, pyarrow.parquet as pq
from tradex.expressions.rows import parser as rows
from tradex.expressions.rows import bounds as row_bounds
from tradex.expressions.rows import values as row_values
table = pq.ParquetFile(sys.argv[1]).read()
now = datetime.datetime.now(datetime.UTC)
for formula in map(rows.parse_row, {texts!r}):
    row_values.mask(formula, table, {ZONE!r})
    row_values.mask(formula, table.slice(0, 0), {ZONE!r})
    row_bounds.decide(formula, dict(i=(1, 2), t=(now, now)), {ZONE!r})
print("pandas" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "rows.parquet"]) == b"False\n"
