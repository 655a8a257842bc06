"""Spellings whose usual reading is wrong for some files, which then say so."""

import datetime as dt

import pytest

from tradex.errors import DataError


def dated(*days):
    return "day,amount\n" + "".join(f"{day},1\n" for day in days)


@pytest.mark.parametrize(
    ("days", "spelling"),
    [(("24-03-01", "24-03-05", "24-03-18"), "%y-%m-%d"), (("24/04/02 09:30", "24/03/27 10:00"), "%y/%m/%d %H:%M")],
)
def test_dates_that_may_start_with_a_short_year_need_the_hint_that_the_error_gives(table, days, spelling):
    with pytest.raises(DataError, match=f'date_format: "{spelling}"'):
        table(dated(*days), event_time=("day",))
    rows, _ = table(dated(*days), read={"date_format": spelling}, event_time=("day",))
    assert {(day.year, day.month > 2) for day in rows["day"].to_pylist()} == {(2024, True)}
    rows, _ = table(dated(*days), read={"dayfirst": True}, event_time=("day",))
    assert {day.day for day in rows["day"].to_pylist()} == {24}


@pytest.mark.parametrize(
    "days",
    [
        ("20/03/24", "21/03/24", "22/03/24"),
        ("20/12/23", "20/01/24"),
        tuple(f"15/{month:02}/{year}" for year in range(20, 24) for month in range(1, 13)),
        ("31/12/20", "31/12/21"),
        ("28/06/22", "27/03/15", "29/01/19"),
    ],
)
def test_short_years_that_come_last_need_no_hint(table, days):
    rows, _ = table(dated(*days), event_time=("day",))
    assert [f"{day:%d/%m/%y}" for day in rows["day"].to_pylist()] == list(days)


def test_short_years_follow_another_column_and_are_doubted_on_one_day_long_ago(table):
    rows, reading = table("due,day\n15/04/22,31/01/22\n15/04/23,30/01/23\n")
    assert (rows["due"][0].as_py(), reading.warnings) == (dt.date(2022, 4, 15), [])
    reading = table(dated("24-03-05 10:00", "24-03-05 11:00"))[1]
    assert ('"%y-%m-%d %H:%M"' in reading.warnings[0], reading.habits) == (True, [])


@pytest.mark.parametrize("amounts", [("1150.-", "-20.50"), ("1.150,- €", "-20,50 €"), ("Fr. 1'150.–", "20.50-")])
def test_a_dash_for_no_cents_is_no_minus_sign(table, amounts):
    assert table("what;paid\na;{}\nb;{}\n".format(*amounts))[0]["paid"].to_pylist() == [1150, -20.5]


def test_money_with_three_decimals_is_doubted_until_something_shows_the_mark(table):
    amounts = "what,paid\na,Rp 25.000\nb,Rp 18.500\n"
    assert "decimal" in table(amounts)[1].warnings[0]
    rows, reading = table(amounts, read={"decimal": ","})
    assert (rows["paid"].to_pylist(), reading.warnings) == ([25000, 18500], [])
    assert table("what,price,paid\na,$3.499,$10.50\nb,$3.599,$20.25\n")[1].warnings == []


def test_a_header_that_says_utc_is_warned_of_until_the_hint_places_its_times(table, series):
    content, zone = "Created (UTC),amount\n2024-03-02 02:10,20\n", "America/New_York"
    assert "timezone: UTC" in table(content, timezone=zone)[1].warnings[0]
    assert "timezone: UTC" in series(content, timezone=zone).warnings[0]
    assert table(content.replace("UTC", "UTC-5"), timezone=zone)[1].warnings == []
    assert "timezone: Etc/GMT+5" in table(content.replace("UTC", "GMT-05:00"))[1].warnings[0]
    rows, reading = table(content, read={"timezone": "UTC"}, timezone=zone)
    observed = series(content, timezone=zone, read={"timezone": "UTC"})
    assert reading.warnings == observed.warnings == []
    for [time] in (rows.column(0).to_pylist(), observed.table["obs_time"].to_pylist()):
        assert time.isoformat() == "2024-03-01T21:10:00-05:00"


def test_months_across_a_years_end_go_on_into_the_second_year_that_a_row_names(series):
    content = "Year,Oct,Nov,Dec,Jan,Feb\n{},1,2,3,4,5\n{},6,7,8,9,10\n"
    rows = series(content.format("2022-23", "2023-24")).table.sort_by("obs_time")
    assert rows["value"].to_pylist() == list(range(1, 11))
    assert rows["obs_time"][3].as_py().date() == dt.date(2023, 1, 1)
    assert "from Oct to Feb" in series(content.format(2022, 2023)).warnings[0]


@pytest.mark.parametrize("declared", [{}, {"id": "integer"}, {"id": "text"}])
def test_a_key_that_a_spreadsheet_has_shortened_is_pointed_out(table, declared):
    cut = "id,amount\n1.23457E+11,3\n1.23457E+11,4\n55,1\n"
    assert "spreadsheet cuts" in table(cut, required=("id",), declared=declared)[1].warnings[0]
    assert table(cut, declared=declared)[1].warnings == []
    assert table("id,amount\n1.23456789012E+11,3\n", required=("id",), declared=declared)[1].warnings == []


def test_a_nameless_row_that_repeats_the_only_other_may_be_its_total(table):
    assert "may be a total" in table("item,qty,amount\nTea,2,3.00\n,2,3.00\n")[1].warnings[0]
    assert table("item,qty,amount\nTea,2,3.00\n,2,4.00\n")[1].warnings == []
