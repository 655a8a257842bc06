"""Search, filters and sorting, against plain Python."""

import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from tradex.queries.paging import page_of
from tradex.queries.selection import Filter, Selection, words_of
from tradex.writers.rows import Rows

ZONE = ZoneInfo("Asia/Tokyo")
CHANCE = random.Random(1)
CHOICES = {
    "text": ["Öl", "öl", "a.*", "50%", "it's", "Zed", "apple"],
    "whole": [-3, 0, 1234, 2**63 - 2, 2**63 - 1],
    "exact": [Decimal(text) for text in ("0.10", "0.11", "-5.00", "1234.50")],
    "real": [0.1, -2.5, 1e9, float("nan")],
    "day": [date(2024, 2, 29), date(2024, 3, 1), date(1960, 3, 31)],
    "at": [datetime(2024, 3, 1, tzinfo=ZONE) + timedelta(minutes=n) for n in (-1, 0, 1439, 1440)],
    "flag": [True, False],
}
RECORDS = [{"n": n, **{key: CHANCE.choice([*some, None]) for key, some in CHOICES.items()}} for n in range(2600)]
TABLE = pa.Table.from_pylist(RECORDS)
TABLE = TABLE.set_column(1, "text", TABLE["text"].dictionary_encode())


def page(selection, number):
    found = page_of(Rows(TABLE.schema, [TABLE[:7], TABLE[7:7], TABLE[7:2400], TABLE[2400:]]), number, selection)
    return found.total, found.rows.table()["n"].to_pylist()


@pytest.mark.parametrize(
    ("column", "test", "value", "meets"),
    [
        ("text", "is", "ÖL", lambda v: v.lower() == "öl"),
        ("text", "has", ".*", lambda v: v == "a.*"),
        ("text", "has", "%", lambda v: v == "50%"),
        ("whole", "is", "9223372036854775807", lambda v: v == 2**63 - 1),
        ("whole", "min", "-2.5", lambda v: v >= 0),
        ("whole", "max", "1,234", lambda v: v <= 1234),
        ("exact", "is", "0.105", lambda v: False),
        ("exact", "min", ".1", lambda v: v > 0),
        ("exact", "max", "9" * 38, lambda v: True),
        ("exact", "min", "1e-300", lambda v: v > 0),
        ("whole", "max", "1e+300", lambda v: True),
        ("real", "is", "1e9", lambda v: v == 1e9),
        ("real", "is", "0.1", lambda v: v == 0.1),
        ("day", "max", "2024-02", lambda v: v <= date(2024, 2, 29)),
        ("day", "is", "31 March 1960", lambda v: v.year == 1960),
        ("at", "is", "2024-03-01", lambda v: v.day == 1),
        ("at", "min", "2024-03-01 23:59", lambda v: v >= datetime(2024, 3, 1, 23, 59, tzinfo=ZONE)),
        ("flag", "is", "True", lambda v: v),
    ],
)
def test_a_filter_keeps_the_rows_that_meet_it(column, test, value, meets):
    right = [row["n"] for row in RECORDS if row[column] is not None and meets(row[column])]
    assert page(Selection(filters=(Filter(column, test, value),)), 2) == (len(right), right[50:100])
    if test == "is":
        assert page(Selection(filters=(Filter(column, "not", value),)), 1)[0] == len(RECORDS) - len(right)


def test_each_word_must_be_somewhere_in_the_row_as_the_page_spells_it():
    right = [
        row["n"]
        for row in RECORDS
        if row["text"] == "it's"
        and row["exact"] == Decimal("1234.5")
        and (row["day"] == date(2024, 2, 29) or (row["at"] and row["at"].day == 29))
    ]
    assert right and page(Selection(words_of("IT'S  1,234.50 29 feb 2024")), 1) == (len(right), right[:50])


@pytest.mark.parametrize("column", CHOICES)
@pytest.mark.parametrize("descending", [False, True])
def test_sorted_pages_keep_ties_in_order_and_put_blanks_last(column, descending):
    filled = [row for row in RECORDS if row[column] is not None and row[column] == row[column]]
    filled.sort(key=lambda row: row[column].lower() if column == "text" else row[column], reverse=descending)
    right = [row["n"] for row in filled]
    right += sorted(set(range(len(RECORDS))) - set(right))
    for number, start in ((1, 0), (2, 50), (30, 1450), (99, 2550)):
        assert page(Selection(sort=column, descending=descending), number) == (2600, right[start : start + 50])


@pytest.mark.parametrize(("word", "found"), [("1,234.50", [0]), ("7.6667", [1]), ("3.00", [2]), ("7.7", [])])
def test_a_number_is_found_as_the_page_rounds_it(word, found):
    rows = Rows.of(pa.table({"n": range(5), "real": [1234.5, 23 / 3, 3.0, None, float("nan")]}))
    assert page_of(rows, 1, Selection((word,))).rows.table()["n"].to_pylist() == found


@pytest.mark.parametrize(("word", "found"), [("1e-8", [0]), ("-2.5e-07", [1]), ("1.235e+20", [2]), ("12E45", [])])
def test_a_number_is_found_by_the_exponent_that_the_page_shows(word, found):
    exact = [Decimal("0.00000001"), None, None, None, None]
    rows = Rows.of(pa.table({"n": range(5), "real": [0.0, -2.5e-7, 1.23456e20, 1.2e46, 1.3e-8], "exact": exact}))
    assert page_of(rows, 1, Selection((word,))).rows.table()["n"].to_pylist() == found


def test_the_two_turns_of_a_repeated_hour_sort_in_the_order_they_came():
    times = [datetime(2025, 10, 26, tzinfo=UTC) + timedelta(minutes=25 * n) for n in range(6)]
    rows = Rows.of(pa.table({"n": range(6), "at": pa.array(times, pa.timestamp("us", "Europe/Madrid"))}))
    assert page_of(rows, 1, Selection(sort="at", descending=True)).rows.table()["n"].to_pylist() == [5, 4, 3, 2, 1, 0]
