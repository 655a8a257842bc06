"""What the cells of a table are read as."""

import datetime as dt
import itertools
import random
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from tradex.errors import DataError
from tradex.readers.values.types import arrow_type, widen

DAY = dt.date(2024, 1, 31)
UTC = dt.UTC


@pytest.fixture
def column(table):
    def read(cells, delimiter=",", **options):
        text = f"row{delimiter}x\n" + "".join(f'1{delimiter}"{cell}"\n' for cell in cells)
        return table(text, **options)[0]["x"].to_pylist()

    return read


@pytest.mark.parametrize(
    "cells",
    [
        ["00123", "456"],
        ["+34911222333", "+34911222334"],
        ["12345678901234567890", "1"],
        ["1e5", "12"],
        ["0x1F", "12"],
        ["536365", "536366", "C536379"],
        ["NA", "EU"],
        ["NA", "NA"],
        ["1.2.10", "1.3.11"],
        ["01.1", "01.2"],
        ["612 345 678", "699 111 222"],
        ["5M", "6M"],
        ["2024-01", "2024-02"],
    ],
)
def test_ids_and_codes_stay_as_typed(column, cells):
    assert column(cells) == cells


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "", "NA", "-3"], [1, None, None, -3]),
        (["9007199254740993"], [9007199254740993]),
        (["17850.0"], [17850.0]),
        (["1,234.5", "(2.50)", "−3.5", "4.5-"], [1234.5, -2.5, -3.5, -4.5]),
        (["1.234,5", "2.000"], [1234.5, 2000.0]),
        (["1\u00a0234,5 €", "-2,5 €"], [1234.5, -2.5]),
        (["1'234.50", "CHF 2.50"], [1234.5, 2.5]),
        (["-$1,234", "$5"], [-1234, 5]),
        (["1.5e3", "1e-2"], [1500.0, 0.01]),
        (["TRUE", "false", ""], [True, False, None]),
        (["9:05", "1:02:03 PM", "12:00 am"], [dt.time(9, 5), dt.time(13, 2, 3), dt.time(0)]),
        (["", "NULL"], [None, None]),
    ],
)
def test_values_are_read_as_people_mean_them(column, cells, expected):
    found = column(cells)
    assert (found, list(map(type, found))) == (expected, list(map(type, expected)))


@pytest.mark.parametrize(
    "text",
    [
        *("2024/1/31", "31/01/2024", "1/31/24", "31.01.2024", "31-Jan-24", "Wed, 31 Jan 2024"),
        *("January 31st, 2024", "31 de enero de 2024", "31. Januar 2024", "31/jan/2024", "2024年1月31日"),
    ],
)
def test_a_date_is_read_in_any_usual_spelling(column, text):
    assert column([text]) == [DAY]
    assert column([f"{text} 3:04 PM"]) == [dt.datetime(2024, 1, 31, 15, 4, tzinfo=UTC)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("20240131", DAY),
        ("45322", DAY),
        ("45322.5", dt.datetime(2024, 1, 31, 12, tzinfo=UTC)),
        ("20240131120000", dt.datetime(2024, 1, 31, 12, tzinfo=UTC)),
        ("1706702400", dt.datetime(2024, 1, 31, 12, tzinfo=UTC)),
        ("1706702400000", dt.datetime(2024, 1, 31, 12, tzinfo=UTC)),
    ],
)
def test_numbers_are_times_only_in_a_column_known_to_hold_times(column, text, expected):
    assert column([text], event_time=("x",)) == [expected]
    assert column([text]) == [float(text)]


def test_day_or_month_first_is_decided_from_the_whole_file(column, table, small_blocks):
    early = ["01/02/2024"] * 100
    assert column([*early, "01/13/2024"])[0] == dt.date(2024, 1, 2)
    assert column([*early, "13/01/2024"])[0] == dt.date(2024, 2, 1)
    assert table("a,b\n01/02/2024,01/13/2024\n")[0]["a"][0].as_py() == dt.date(2024, 1, 2)
    assert column(early, read={"dayfirst": False})[0] == dt.date(2024, 1, 2)
    assert column(early, read={"date_format": "%d/%m/%Y"})[0] == dt.date(2024, 2, 1)
    with pytest.raises(DataError, match=r'"01/02/2024".*dayfirst'):
        column(early)
    with pytest.raises(DataError, match='"01/14/2024" is not a date with the day first'):
        column(["13/01/2024", *early, "01/14/2024"])


def test_the_decimal_mark_is_decided_from_the_whole_file(column, small_blocks):
    early = ["1.234"] * 100
    assert column([*early, "2,5"], ";")[0] == 1234
    assert column([*early, "2.5"], ";")[0] == 1.234
    assert column(early, ";", read={"decimal": ","})[0] == 1234
    with pytest.raises(DataError, match=r'"1\.234".*decimal'):
        column(early, ";")


@pytest.mark.parametrize("zone", ["America/New_York", "America/Sao_Paulo", "Australia/Lord_Howe"])
def test_times_with_no_offset_are_local_through_every_clock_change(column, zone):
    times = [dt.datetime(2017, 1, 1) + dt.timedelta(minutes=45 * step) for step in range(11_700)]
    found = column(times, timezone=zone)
    assert [t.timestamp() for t in found] == [t.replace(tzinfo=ZoneInfo(zone)).timestamp() for t in times]


def test_offsets_are_converted_even_beside_local_times(column):
    cells = [
        "2024-01-31T12:00:00Z",
        "2024-01-31 09:00:00-03:00",
        "2024-01-31 13:00",
        "31 Jan 2024 12:00:00 GMT",
    ]
    assert set(column(cells, timezone="Europe/Madrid")) == {dt.datetime(2024, 1, 31, 12, tzinfo=UTC)}


@pytest.mark.parametrize("scale", [0, 2, 4, 8, 18])
def test_a_declared_decimal_is_exact_at_any_size(column, scale):
    chance = random.Random(scale)
    values = [Decimal(chance.randrange(-(10**n), 10**n)).scaleb(-scale) for n in [*range(1, 19)] * 20]
    assert column([f"{value:f}" for value in values], declared={"x": f"decimal({scale})"}) == values


def test_float_noise_fits_a_decimal_and_a_whole_float_fits_an_integer(column):
    noisy = ["2.5500000000000003", "3.5e-15", "98765432.09999999"]
    assert column(noisy, declared={"x": "decimal(2)"}) == [Decimal("2.55"), 0, Decimal("98765432.10")]
    assert column(["17850.0", "9007199254740993.0"], declared={"x": "integer"}) == [17850, 9007199254740993]


@pytest.mark.parametrize(
    ("cells", "options", "words"),
    [
        (["2.555"], {"declared": {"x": "decimal(2)"}}, "without rounding"),
        (["1000000000000.001"], {"declared": {"x": "decimal(2)"}}, "without rounding"),
        (["9" * 40], {"declared": {"x": "decimal(2)"}}, "does not fit"),
        (["2.5"], {"declared": {"x": "integer"}}, "not a whole number"),
        (["maybe"], {"declared": {"x": "boolean"}}, "not true or false"),
        (["1", "2", "C3"], {"numeric": frozenset("x")}, '"C3" is not a number'),
        (["1.5", "2.5", "inf"], {}, "columns: {x: text}"),
        (["1.5", "2.5", "3,5"], {}, '"3,5" is not a number'),
        (["2024-01-31", "2024-02-01", "2024-02-30"], {}, "columns: {x: text}"),
        (["soon"], {"known": pa.schema({"x": pa.float64()})}, "columns: {x: text}"),
        (["2024-01-31", ""], {"event_time": ("x",)}, "blank"),
    ],
)
def test_a_value_that_does_not_fit_its_column_is_a_bad_row(column, cells, options, words):
    with pytest.raises(DataError, match=f'line {len(cells) + 1}, column "x"') as refusal:
        column(cells, **options)
    assert words in str(refusal.value)


def test_a_date_and_a_time_column_each_keep_their_type(table):
    data, reading = table("d,t\n31/01/2024,7:05\n31/01/2024,noon\n", event_time=("d", "t"), quarantine=True)
    assert data.to_pylist() == [{"d": DAY, "t": dt.time(7, 5)}]
    assert [(row.where, row.column) for row in reading.bad] == [("line 3", "t")]


def test_mixed_currencies_get_a_warning(table):
    assert "mixes $ and €" in table("id,price\n1,$2.50\n2,€3.50\n")[1].warnings[0]


def test_widening_does_not_depend_on_the_order():
    names = [
        "text",
        "integer",
        "float",
        "decimal(0)",
        "decimal(2)",
        "decimal(6)",
        "boolean",
        "date",
        "timestamp",
    ]
    kinds = [pa.null(), pa.time64("us"), *(arrow_type(name, "UTC") for name in names)]
    for a, b, c in itertools.product(kinds, repeat=3):
        assert widen(a, b) == widen(b, a)
        assert widen(widen(a, b), c) == widen(a, widen(b, c))
    assert widen(pa.int64(), pa.decimal128(18, 2)) == pa.decimal128(18, 2)
    assert widen(pa.date32(), pa.int64()) == pa.string()
