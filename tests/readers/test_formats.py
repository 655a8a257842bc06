"""Formats are found by content, through a registry that other packages can add to."""

import io
import json
from datetime import date

import pandas as pd
import pytest

import tests.plugins.toy_format  # noqa: F401
from tradex.errors import DataError


def saved(frame, kind="excel", **options):
    getattr(frame, f"to_{kind}")(file := io.BytesIO(), **options)
    return file.getvalue()


def sheet(**columns):
    return saved(pd.DataFrame(columns), index=False)


def test_a_format_from_outside_the_package_gets_types_and_bad_rows_like_any_other(site):
    site.put("tradex.yaml", "datasets: {cups: {source: {files: c.toy}, event_time: day, bad_rows: quarantine}}")
    site.put("c.toy", "TOY\nday=2024-01-05 sold=2\nsold=5 day=2024-01-06\nday=never sold=9\n")
    assert "c.toy, row 3" in site.cli("run").err
    assert site.cli("show", "cups", "--format", "csv").out == "day,sold\n2024-01-05,2\n2024-01-06,5\n"


def test_a_feed_is_read_whatever_its_name_and_source(table):
    item = "<item><guid>a</guid><title>Rates held</title><pubDate>Fri, 05 Jan 2024 10:00:00 GMT</pubDate></item>"
    rows, reading = table(f'<?xml version="1.0"?><rss version="2.0"><channel>{item}</channel></rss>', "news.csv")
    assert (reading.description, rows["title"].to_pylist()) == ("a feed", ["Rates held"])


def test_a_label_merged_down_several_rows_is_in_each_and_an_amount_in_one(table):
    rows = [(7, "N", 50, "tea", 1), (7, "N", 50, "pie", 2), (7, "N", 50, "Total", 3), (8, "S", 9, "tea", 4)]
    frame = pd.DataFrame(rows, columns=["id", "shop", "fee", "item", "sold"])
    found, reading = table(saved(frame.set_index(["id", "shop", "fee", "item"])))
    assert [tuple(row.values()) for row in found.to_pylist()] == [rows[0], (7, "N", None, "pie", 2), rows[3]]
    assert any("merged" in warning for warning in reading.warnings)


@pytest.mark.parametrize("index", [["shop", "fee", "item"], ["fee", "shop", "item"]])
@pytest.mark.parametrize(("fee", "amount"), [("$1,200.50", 1200.5), ("USD 5", 5), ("5,50 €", 5.5), (5.5, 5.5), (5, 5)])
def test_a_merged_amount_counts_once(table, index, fee, amount):
    frame = pd.DataFrame({"shop": "N", "fee": fee, "item": ["tea", "pie"], "sold": [1, 2]})
    found, reading = table(saved(frame.set_index(index)))
    assert (found["fee"].to_pylist(), found["shop"].to_pylist()) == ([amount, None], ["N", "N"])
    assert any("merged" in warning for warning in reading.warnings)


def test_the_margin_of_a_pivot_table_of_means_gets_a_warning(table):
    frame = pd.DataFrame({"shop": list("NNS"), "item": ["tea", "pie", "tea"], "sold": [1, 2, 9]})
    [warning] = table(saved(frame.pivot_table("sold", ["shop", "item"], margins=True)))[1].warnings
    assert '"All"' in warning


def test_a_typed_decimal_comma_never_turns_a_cells_number_into_thousands(table, series):
    mixed = sheet(item=["a", "b"], price=[1.234, "2,5"])
    with pytest.raises(DataError, match='decimal: ","'):
        table(mixed)
    assert table(mixed, read={"decimal": ","})[0]["price"].to_pylist() == [1.234, 2.5]
    with pytest.raises(DataError, match='decimal: ","'):
        series(sheet(day=[date(2024, 1, 1)], A=[1.234], B=["2,5"]))
    assert table(sheet(item=["a"], units=["1.234"], price=["2,5"]))[0]["units"].to_pylist() == [1234]


@pytest.mark.parametrize(("notes", "keys"), [(["a", "1,2", "b"], {}), (["1,2", "1,3", None], {"value": "rate"})])
def test_a_comma_in_a_column_that_is_not_read_casts_no_doubt(series, notes, keys):
    rates = [1.234, 1.25, 1.5]
    content = sheet(day=[date(2024, month, 1) for month in (1, 2, 3)], rate=rates, footnotes=notes)
    assert series(content, **keys).table["value"].to_pylist() == rates


def test_typed_percentages_beside_a_cells_fractions_get_a_warning(table):
    [warning] = table(sheet(item=["a", "b"], rate=[0.105, "12.5%"]))[1].warnings
    assert "12.5%" in warning


def test_dates_that_a_spreadsheet_turned_round_are_bad_rows(table):
    with pytest.raises(DataError, match=r"row 2.*2024-03-11"):
        table(sheet(day=[date(2024, 11, 3), date(2024, 12, 3), "13/03/2024"], sold=[1, 2, 3]))
    assert table(sheet(day=[date(2024, 3, 11), date(2024, 3, 12), "13/03/2024"], sold=[1, 2, 3]))[0].num_rows == 3


@pytest.mark.parametrize("step", ["D", "W", "W-FRI", "M", "Q", "Q-MAR", "Y", "Y-JUN", "h", "min"])
def test_the_periods_of_pandas_are_dated_at_their_start(table, step):
    periods = pd.period_range("2024-01-01", periods=3, freq=step)
    found, _ = table(saved(pd.DataFrame({"day": periods}), "parquet"), event_time=("day",))
    assert pd.to_datetime(found["day"].to_pylist(), utc=True).tolist() == periods.start_time.tz_localize("UTC").tolist()


def test_a_named_index_that_pandas_saved_as_a_range_is_a_column(table):
    frame = pd.DataFrame({"sold": [4, 5]}, pd.RangeIndex(2020, 2030, 5, name="year"))
    assert table(saved(frame, "parquet"))[0].to_pydict() == frame.reset_index().to_dict("list")


def test_json_by_columns_keeps_the_names_and_the_index(table):
    frame = pd.DataFrame({"shop": ["N", "S"], "sold": [4, 5]}, ["2024-01-01", "2024-01-02"])
    found = table(frame.to_json())[0].to_pydict()
    assert found == {"key": [date(2024, 1, 1), date(2024, 1, 2)], **frame.to_dict("list")}


def test_json_rows_apart_from_their_names_keep_the_columns_that_the_release_gave(table):
    found, _ = table(json.dumps({"columns": ["shop", "sold"], "data": [["N", 4], ["S", 5]]}))
    assert found.to_pydict() == {"column_1": ["N", "S"], "column_2": [4, 5]}


def test_rows_in_json_may_leave_out_their_last_blanks(table):
    found, _ = table(json.dumps({"values": [["shop", "sold", "note"], ["N", "4"], ["S", "5", "late"]]}))
    assert found.to_pydict() == {"shop": ["N", "S"], "sold": [4, 5], "note": [None, "late"]}


@pytest.mark.parametrize("text", ['[{"a": 1.234, "b": "2,5"}]', '{"a": 1.234, "b": "2,5", "c": []}\n' * 2])
def test_the_numbers_of_json_keep_their_point_under_a_decimal_comma(table, text):
    found, _ = table(text, read={"decimal": ","})
    assert (found["a"][0].as_py(), found["b"][0].as_py()) == (1.234, 2.5)


def test_a_lone_record_with_an_empty_list_is_not_taken_for_no_records_in_silence(table):
    order = '{"id": 7, "amount": 5, "refunds": []}'
    assert 'records: "."' in table(order, required=("id",))[1].warnings[0]
    assert table(f"[{order}]", required=("id",))[0]["amount"].to_pylist() == [5]
    assert table(order, read={"records": "refunds"}, required=("id",))[1].warnings == []
    assert table('{"count": 0, "orders": []}', required=("id",))[1].warnings == []


def test_a_lone_record_with_a_filled_list_is_pointed_out_and_can_be_read_whole(table):
    order = '{"id": 7, "day": "2024-01-05", "amount": 9, "items": [{"id": 1, "amount": 5}, {"id": 2, "amount": 4}]}'
    earlier = table(f"[{order}]")[0]
    dated = order.replace('"id": 1,', '"id": 1, "day": "2024-01-06",').replace('"id": 2,', '"day": "2024-01-06",')
    assert 'records: "."' in table(dated, event_time=("day",))[1].warnings[0]
    for options in ({"required": ("id",)}, {"known": earlier.schema}):
        assert 'records: "."' in table(order, **options)[1].warnings[0]
        for content in (order, f"[{order}]"):
            rows, reading = table(content, read={"records": "."}, **options)
            assert (rows, reading.warnings) == (earlier, [])
    with pytest.raises(DataError, match="If the whole file is one record"):
        table(order, event_time=("day",))
    assert table('{"day": "2024-01-05", "sales": [{"day": "2024-01-05"}]}', event_time=("day",))[1].warnings == []
    answer = '{"value": [{"value": "high"}]}'
    assert table(answer, known=table(answer)[0].schema)[1].warnings == []
    assert table(f"{order}\n{order}\n", read={"records": "."})[0]["amount"].to_pylist() == [9, 9]


@pytest.mark.parametrize("start", ['"id": "a1", "data"', '"error": [], "trades"', '"query": {"tags": []}, "trades"'])
def test_what_an_answer_says_of_itself_gets_no_warning(table, start):
    rows, reading = table(f'{{{start}: [{{"id": 1}}]}}', required=("id",))
    assert (rows.to_pylist(), reading.warnings) == ([{"id": 1}], [])


def test_a_list_is_not_read_in_silence_in_the_place_of_an_empty_one_before_it(table):
    assert 'Read: "refunds". Left out: "sales"' in table('{"sales": [], "refunds": [{"id": 2}]}')[1].warnings[0]
    for quiet in ('"sales": [{"id": 1}], "refunds": []', '"errors": [], "sales": [{"id": 1}]', '"a": [], "data": [{}]'):
        assert table(f"{{{quiet}}}")[1].warnings == []


def test_the_links_or_errors_of_an_empty_answer_are_no_records(table):
    assert table('{"orders": [], "links": [{"rel": "self"}]}')[0].num_rows == 0
    for data in ("", '"data": null, ', '"data": [], '):
        with pytest.raises(DataError, match="error message"):
            table(f'{{{data}"errors": [{{"message": "rate limit"}}]}}')


def test_one_typed_date_among_monthly_ones_shows_no_swap(table):
    months = [date(2024, month, 1) for month in range(2, 13)]
    assert table(sheet(due=["15/01/2024", *months], sold=1))[0]["due"].to_pylist() == [date(2024, 1, 15), *months]
    with pytest.raises(DataError, match="swapped"):
        table(sheet(due=[*months, "15/01/2024", "16/01/2024"], sold=1))


def test_dated_records_under_a_key_for_data_are_no_column(table, series):
    reading = series(json.dumps({"data": {"2024-01-01": 1.1}, "count": {"2024-01-01": 7}}))
    assert (list(reading.catalog), reading.table["value"].to_pylist()) == (["value"], [1.1])
    assert table(pd.DataFrame({"shop": ["N"], "value": [4]}).to_json())[0].column_names == ["key", "shop", "value"]


@pytest.mark.parametrize(("from_1904", "serial"), [(True, 43860), (False, 45322)])
def test_serial_days_count_from_the_workbooks_own_start(table, series, from_1904, serial):
    options = {"engine": "xlsxwriter", "engine_kwargs": {"options": {"date_1904": from_1904}}, "index": False}
    book = saved(pd.DataFrame({"date": [serial], "sold": [2.5]}), **options)
    assert table(book, event_time=("date",))[0]["date"].to_pylist() == [date(2024, 1, 31)]
    assert series(book).table["obs_time"][0].as_py().date() == date(2024, 1, 31)


@pytest.mark.parametrize(("blank", "is_told"), [("Today", True), ("Sheet1", False), ("Лист1", False)])
def test_a_blank_first_sheet_is_named_unless_it_came_with_the_workbook(table, blank, is_told):
    with pd.ExcelWriter(content := io.BytesIO()) as book:
        pd.DataFrame().to_excel(book, sheet_name=blank)
        pd.DataFrame({"item": ["tea"], "sold": [4]}).to_excel(book, sheet_name="Last month", index=False)
        pd.DataFrame().to_excel(book, sheet_name="Spare")
    told = 'sales.csv: sheet "Last month" was read, and not "Today". Set read: {sheet: …} to choose.'
    assert table(content.getvalue())[1].warnings == [told] * is_told


def test_a_chart_sheet_is_no_blank_sheet(table):
    with pd.ExcelWriter(content := io.BytesIO(), engine="xlsxwriter") as writer:
        chart = writer.book.add_chart({"type": "bar"})
        chart.add_series({"values": "=Sales!$B$2:$B$2"})
        writer.book.add_chartsheet("Chart1").set_chart(chart)
        pd.DataFrame({"item": ["tea"], "sold": [4]}).to_excel(writer, sheet_name="Sales", index=False)
    assert table(content.getvalue())[1].warnings == []
