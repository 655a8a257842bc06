"""What a later row shows must decide how the earlier ones are read, in one block or in many."""

from datetime import date

import pyarrow as pa
import pytest

from tradex.errors import DataError


@pytest.fixture(params=["one block", "many blocks"])
def read(request, table):
    if request.param == "many blocks":
        request.getfixturevalue("small_blocks")

    def column(values, **options):
        rows, reading = table("n,v\n" + "".join(f"{n},{value}\n" for n, value in enumerate(values)), **options)
        return rows["v"].to_pylist(), " ".join(reading.warnings)

    return column


@pytest.mark.parametrize(
    ("last", "hints", "first"),
    [
        ("01.25.2024", {}, date(2024, 1, 2)),
        ("25.01.2024", {}, date(2024, 2, 1)),
        ("03.04.2024", {}, date(2024, 2, 1)),
        ("03.04.2024", {"dayfirst": False}, date(2024, 1, 2)),
        ("25.01.2024", {"dayfirst": False}, date(2024, 2, 1)),
        ("01.25.2024", {"date_format": "%m.%d.%Y"}, date(2024, 1, 2)),
    ],
)
def test_dates_with_points_have_one_order(read, last, hints, first):
    days, _ = read(["01.02.2024"] * 60 + [last], read=hints)
    assert set(days[:-1]) == {first}
    assert "25" not in last or days[-1] == date(2024, 1, 25)


def test_points_with_the_month_first_are_pointed_out_and_turn_no_other_column(table, series):
    text = "day,due\n1.2.2024,1.25.2024 10:30\n"
    rows, reading = table(text)
    assert rows["day"].to_pylist() == [date(2024, 2, 1)] and "dayfirst: false" in reading.warnings[0]
    rows, reading = table(text, read={"dayfirst": False})
    assert (rows["day"].to_pylist(), reading.warnings) == ([date(2024, 1, 2)], [])
    times = series("date,USD\n01.02.2024,1.5\n01.25.2024,2.5\n").table["obs_time"].to_pylist()
    assert [time.date() for time in times] == [date(2024, 1, 2), date(2024, 1, 25)]


@pytest.mark.parametrize("mark", ["NA", "-", "."])
@pytest.mark.parametrize(("text", "value"), [("2.5", 2.5), ("7", 7), ("2024-01-02", date(2024, 1, 2))])
def test_marks_above_the_first_value_are_no_value(read, mark, text, value):
    assert read([mark] * 100 + [text] * 5) == ([None] * 100 + [value] * 5, "")


def test_marks_beside_words_are_words_and_marks_alone_are_pointed_out(read):
    assert read(["NA"] * 100 + ["ZA"]) == (["NA"] * 100 + ["ZA"], "")
    values, warnings = read(["NA"] * 100)
    assert values == ["NA"] * 100 and "missing: [NA]" in warnings
    assert read(["NA"] * 100, known=pa.schema([("v", pa.string())]))[1] == ""


@pytest.mark.parametrize("known", [[], [("v", pa.float64())]])
def test_keys_that_differ_by_a_zero_stay_apart(read, known):
    keys = [f"{n}.{tail}" for tail in ("1", "10") for n in range(60)]
    assert read(keys, required=("v",), known=pa.schema(known))[0] == keys


def test_a_key_that_another_file_could_merge_with_is_pointed_out_until_it_is_declared(read):
    values, warnings = read(["7.10", "7.11"], required=("v",))
    assert values == [7.1, 7.11] and "columns: {v: text}" in warnings
    assert read(["7.10", "7.11"], required=("v",), declared={"v": "float"})[1] == ""
    assert read(["7.1", "8.0"], required=("v",))[1] == ""


@pytest.mark.parametrize("quarantine", [False, True])
def test_a_header_far_down_in_another_order_is_refused(table, quarantine):
    text = "id,amount,price\n" + "1,2,3.5\n" * 20_000 + "Amount,id,price\n" + "2,1,3.5\n" * 5
    with pytest.raises(DataError, match=r"line 20,?002: the header comes again"):
        table(text, quarantine=quarantine)


def test_words_that_happen_to_be_the_headers_are_data(table):
    assert table("a,b\n" + "c,a\n" * 20_000 + "b,a\nc,b\n")[0].num_rows == 20_002
