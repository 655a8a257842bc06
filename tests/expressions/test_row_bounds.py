import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from tradex.expressions.rows.bounds import decide
from tradex.expressions.rows.parser import parse_row
from tradex.expressions.rows.values import mask

# St John's put its clocks back from 00:01 to 23:01, so on this night its date went backwards.
NIGHT = datetime(2009, 11, 1, 2, 31, tzinfo=UTC)
SUBJECTS = {
    "i": ["0", "3", "2.5"],
    "d": ["0", "0.25", "1 / 0"],
    "f": ["0.5", "1 + 1"],
    "u": ["1"],
    "abs(i)": ["2"],
    "t": ['"2009-11-01"', '"2009-10-31 23:30"'],
    "date(t)": ['"2009-11-01"', 'date("2009-10-31")'],
    "year(t)": ["2009", "2010"],
    "month(t)": ["10", "11"],
    "hour(t)": ["0", "23", "2"],
    "time(t)": ['"23:30"', '"00:00"'],
    "weekday(t)": ["5", "6"],
    "year_month(t)": ['"2009-10"', '"2009-11"'],
    "year_quarter(date(t))": ['"2009-Q4"'],
}


def random_condition(rng, depth):
    if depth:
        shape = rng.choice(["({} and {})", "({} or {})", "(not {})"])
        return shape.format(random_condition(rng, depth - 1), random_condition(rng, depth - 1))
    x = rng.choice(list(SUBJECTS))
    a, b = rng.choices(SUBJECTS[x], k=2)
    op = rng.choice(["==", "!=", "<", "<=", ">", ">="])
    return rng.choice(
        [
            f"{x} {op} {a}",
            f"{a} {op} {x} <= {b}",
            f"{x} in [{a}, {b}]",
            f"{x} not in [{a}, null]",
            f"is_null({x})",
        ]
    )


@pytest.mark.parametrize("zone", ["UTC", "America/St_Johns"])
def test_a_verdict_on_the_bounds_is_the_verdict_on_every_row(zone):
    rng = random.Random(5)
    verdicts = Counter()
    for _ in range(1200):
        centre, width, minutes = rng.randint(-4, 4), rng.choice([0, 1, 4]), rng.choice([1, 40, 900, 300_000])
        numbers = [centre + rng.randint(-width, width) for _ in range(12)]
        columns = {
            "i": numbers,
            "d": [Decimal(number) / 4 for number in numbers],
            "f": [number / 2 for number in numbers],
            "t": [NIGHT + timedelta(minutes=(number + rng.random() - 0.5) * minutes / 4) for number in numbers],
        }
        bounds = {name: (min(cells), max(cells)) for name, cells in columns.items()}
        formula = parse_row(random_condition(rng, rng.randrange(3)))
        verdict = decide(formula, bounds, zone)
        verdicts[verdict] += 1
        if verdict is not None:
            table = pa.table({**columns, "u": [None, *numbers[1:]]})
            assert set(mask(formula, table, zone).to_pylist()) == {verdict}, (formula.text, bounds)
    assert min(verdicts[True], verdicts[False], verdicts[None]) > 100


@pytest.mark.parametrize(
    ("zone", "first", "last", "verdict"),
    [
        ("UTC", "2024-01-01", "2025-12-31", True),
        ("UTC", "2023-07-01", "2023-12-31", False),
        ("UTC", "2023-12-31", "2024-01-02", None),
        ("UTC", "2023-01-01", "2026-01-01", None),
        ("America/Lima", "2024-01-01", "2024-02-01", None),
    ],
)
def test_a_filter_on_years_is_decided_unless_the_chunk_crosses_its_edge(zone, first, last, verdict):
    ends = tuple(datetime.fromisoformat(end).replace(tzinfo=UTC) for end in (first, last))
    assert decide(parse_row("2024 <= year(t) <= 2025"), {"t": ends}, zone) is verdict


def test_a_date_that_goes_backwards_inside_the_chunk_is_not_decided():
    ends = (NIGHT - timedelta(minutes=10), NIGHT + timedelta(minutes=10))
    assert decide(parse_row('date(t) == "2009-10-31"'), {"t": ends}, "America/St_Johns") is None


@pytest.mark.parametrize("bounds", [{}, {"x": (float("nan"), 1.0)}, {"x": (None, None)}, {"x": ("a", "b")}])
def test_missing_or_unsuitable_bounds_decide_nothing(bounds):
    assert decide(parse_row("x < 5"), bounds, "UTC") is None
