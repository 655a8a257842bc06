import random

import numpy as np
import pandas as pd
import pytest

from tests.support.formula_model import Known, random_formula, random_history
from tradex.errors import DataError
from tradex.expressions.metrics.parser import SeriesRef, parse_metric
from tradex.expressions.metrics.values import Series, evaluate


def micros(dates, zone="UTC"):
    index = pd.DatetimeIndex(dates)
    local = index.tz_localize(zone, nonexistent="shift_forward", ambiguous=np.ones(len(index), bool))
    return local.as_unit("us").asi8


def series(values, watermark=None, zone="UTC"):
    values = pd.Series(values, dtype=float)
    times = micros(values.index, zone)
    return Series(times, values.to_numpy(), int(micros([watermark], zone)[0] if watermark else times[-1]))


def daily(first, last, watermark=None):
    return series(pd.Series(1.0, pd.date_range(first, last)), watermark)


def counted(*values):
    return series(pd.Series(values, pd.date_range("2024-01-01", periods=len(values))))


def run(expression, zone="UTC", **inputs):
    return evaluate(parse_metric(expression), {SeriesRef(code, None): one for code, one in inputs.items()}, zone)


def by_date(result):
    return dict(zip(pd.to_datetime(result.times, unit="us").strftime("%Y-%m-%d"), result.values, strict=True))


# Sao Paulo's clocks skipped midnight in 2017 and 2018; Havana's showed it twice.
@pytest.mark.parametrize("zone", ["UTC", "America/Sao_Paulo", "America/Havana", "Pacific/Auckland"])
def test_random_formulas_equal_the_pandas_model(zone):
    rng = random.Random(zone)
    with_rows = 0
    for _ in range(8):
        histories = {code: random_history(rng, "2017-01-01", 800) for code in "AB"}
        known = {
            code: Known(values, values.index[-1] + pd.Timedelta(days=rng.choice([0, 0, -20, 9])))
            for code, values in histories.items()
        }
        inputs = {code: series(one.values, one.watermark, zone) for code, one in known.items()}
        for _ in range(10):
            formula = random_formula(rng, "AB")
            expected, result = formula.compute(known), run(formula.text, zone, **inputs)
            assert result.times.tolist() == micros(expected.values.index, zone).tolist(), formula.text
            np.testing.assert_allclose(result.values, expected.values, rtol=1e-8, atol=1e-8, err_msg=formula.text)
            last_day = pd.Timestamp(result.watermark, unit="us", tz=zone).date()
            assert last_day == expected.watermark.date(), formula.text
            with_rows += len(result.times) > 0
    assert with_rows > 60


@pytest.mark.parametrize("watermark", [None, 0])
def test_any_formula_of_an_empty_series_is_empty(watermark):
    rng = random.Random(7)
    empty = Series(np.empty(0, np.int64), np.empty(0), watermark)
    texts = [random_formula(rng, "A").text for _ in range(100)]
    for text in [*texts, "B + A", "B * ffill(A)", 'B / at(A, "2024-01-01")']:
        result = run(text, "Europe/Paris", A=empty, B=counted(1, 2))
        assert (len(result.times), len(result.values), result.times.dtype) == (0, 0, np.int64), text


def test_a_zero_divisor_or_an_impossible_log_leaves_no_value():
    x = counted(0, 2, -1, np.nan)
    assert run("1 / (1 / x)", x=x).values.tolist() == [2, -1]
    assert run("min(1 / x, 0)", x=x).values.tolist() == [0, -1]
    assert run("log(x)", x=x).values.tolist() == [np.log(2)]
    assert run("pct_change(x)", x=x).values.tolist() == [-150]


def test_one_huge_value_spoils_no_later_window():
    x = counted(1e18, 0.1, 0.2, 0.3, 0.1, 0.1, 0.1, 5)
    assert run("rolling_sum(x, 2)", x=x).values[1:4].tolist() == [0.1 + 0.2, 0.2 + 0.3, 0.3 + 0.1]
    scores = by_date(run("zscore(x, 3)", x=x))
    assert scores["2024-01-05"] == pytest.approx(-1)
    assert "2024-01-08" not in scores


def test_a_missing_month_shifts_no_yearly_change():
    months = pd.Series(np.arange(1.0, 17), pd.date_range("2023-01-01", periods=16, freq="MS")).drop("2023-02-01")
    assert by_date(run('change(x, "1y")', x=series(months))) == dict.fromkeys(
        ["2024-01-01", "2024-03-01", "2024-04-01"], 12
    )


def test_month_ends_match_month_ends():
    x = series({"2024-01-29": 1, "2024-01-31": 2, "2024-02-29": 10, "2024-03-31": 100})
    assert by_date(run('change(x, "1mo")', x=x)) == {"2024-02-29": 8, "2024-03-31": 90}


@pytest.mark.parametrize("step", ["BME", "BMS"])
def test_a_monthly_series_on_working_days_is_compared_month_by_month(step):
    months = pd.Series(np.arange(30.0), pd.date_range("2023-01-01", periods=30, freq=step))
    x = series(months, zone="Asia/Tokyo")
    assert run('lag(x, "1mo")', "Asia/Tokyo", x=x).values.tolist() == months.shift().dropna().tolist()
    assert run('change(x, "1y")', "Asia/Tokyo", x=x).values.tolist() == months.diff(12).dropna().tolist()
    assert run('change(x, "1mo")', x=series(months.drop(months.index[5]))).values.tolist() == [1] * 27


def test_a_lag_keeps_the_time_of_day_when_the_clocks_change():
    x = series({"2024-03-30 12:00": 1, "2024-03-31 11:30": 2, "2024-03-31 12:00": 3}, zone="Europe/Paris")
    result = run("lag(x, 1)", "Europe/Paris", x=x)
    assert (result.times.tolist(), result.values.tolist()) == ([x.times[2]], [1])


@pytest.mark.parametrize(
    ("first", "last", "months"),
    [
        ("2024-01-02", "2024-02-29", {"2024-01-01": 30, "2024-02-01": 29}),
        ("2024-01-05", "2024-02-29", {"2024-02-01": 29}),
        ("2024-02-02", "2024-02-29", {}),
        ("2024-01-06", "2024-02-29", {"2024-02-01": 29}),
        ("2024-01-01", "2024-02-28", {"2024-01-01": 31}),
        ("2024-01-01", "2024-01-01", {}),
    ],
)
def test_only_whole_periods_are_published(first, last, months):
    assert by_date(run('resample(x, "month", "sum")', x=daily(first, last))) == months


@pytest.mark.parametrize(
    ("first", "step", "period", "start"),
    [
        ("2024-03-08", "D", "week", "2024-03-11"),
        ("2024-03-08", "B", "week", "2024-03-11"),
        ("2024-06-03", "B", "month", "2024-06-01"),
        ("2024-01-04", "B", "month", "2024-01-01"),
        ("2024-09-03", "B", "month", "2024-09-01"),
        ("2024-09-04", "B", "month", "2024-10-01"),
        ("2024-04-07", "W", "month", "2024-04-01"),
        ("2024-04-14", "W", "month", "2024-05-01"),
        ("2024-01-31", "ME", "quarter", "2024-01-01"),
        ("2024-02-29", "ME", "quarter", "2024-04-01"),
        ("2024-03-31", "QE", "year", "2024-01-01"),
        ("2024-03-04 15:00", "3h", "week", "2024-03-11"),
    ],
)
def test_the_first_period_lacks_no_observation_that_was_due(first, step, period, start):
    x = series(pd.Series(1.0, pd.date_range(first, periods=130, freq=step)))
    assert min(by_date(run(f'resample(x, "{period}", "sum")', x=x))) == start


def test_a_quarter_of_month_ends_waits_for_the_last_of_them():
    months = pd.Series(1.0, pd.date_range("2024-01-31", "2024-06-30", freq="ME"))
    for watermark, quarters in (("2024-06-29", [3]), ("2024-06-30", [3, 3])):
        assert run('resample(x, "quarter", "sum")', x=series(months, watermark)).values.tolist() == quarters


@pytest.mark.parametrize(("last", "quarters"), [("2024-03-30", {}), ("2024-03-31", {"2024-01-01": 91})])
def test_a_resample_of_a_resample_waits_for_the_last_day(last, quarters):
    x = daily("2024-01-01", last)
    assert by_date(run('resample(resample(x, "month", "sum"), "quarter", "sum")', x=x)) == quarters
    assert by_date(run('resample(m, "quarter", "sum")', m=run('resample(x, "month", "sum")', x=x))) == quarters


def test_a_monthly_series_finishes_a_quarter_with_its_last_month():
    x = series(pd.Series(1.0, pd.date_range("2024-01-01", "2024-05-01", freq="MS")))
    assert by_date(run('resample(x, "quarter", "sum")', x=x)) == {"2024-01-01": 3}


def test_the_cutoff_ignores_ffill_and_at_wherever_they_stand():
    sales, cpi = (
        daily("2024-02-01", "2024-02-20", "2024-02-10"),
        series({"2024-01-01": 100, "2024-02-01": 125}),
    )
    for text in ('sales / (ffill(cpi) / at(cpi, "2024-01-01"))', "100 / abs(ffill(cpi)) * sales"):
        result = run(text, sales=sales, cpi=cpi)
        assert (result.values.tolist(), result.watermark) == ([0.8] * 10, sales.watermark)
    assert run("sales / cpi", sales=sales, cpi=cpi).watermark == cpi.watermark
    assert len(run('sales / ffill(cpi, "3d")', sales=sales, cpi=cpi).times) == 4


def test_two_filled_series_meet_on_the_times_of_either():
    a, b = series({"2024-01-01": 1, "2024-01-03": 2}), series({"2024-01-02": 10, "2024-01-04": 20})
    assert by_date(run("ffill(a) + ffill(b)", a=a, b=b)) == {
        "2024-01-02": 11,
        "2024-01-03": 12,
        "2024-01-04": 22,
    }


def test_a_missing_value_is_neither_true_nor_false():
    x = counted(-1, 4, 0)
    assert by_date(run("log(x) > 0", x=x)) == {"2024-01-02": 1}
    assert by_date(run("sqrt(x) ** 0 or 1", x=x)) == {"2024-01-02": 1, "2024-01-03": 1}
    assert run("-x ** 2 + (0 <= x < 4)", x=x).values.tolist() == [-1, -16, 1]


def test_where_guards_a_division_or_a_logarithm():
    a, b = counted(4, 5, 6, 7, 8), counted(2, 0, 3, np.nan, 1)
    assert run("where(b == 0, 0, a / b)", a=a, b=b).values.tolist() == [2, 0, 2, 8]
    assert run("where(b > 0, log(b), -1) + coalesce(b, 0)", b=b).values[1] == -1
    assert run("coalesce(where(a > 0, a, 1 / b), 0)", a=a, b=b).values.tolist() == [4, 5, 6, 0, 8]


def test_a_number_or_a_filled_series_in_coalesce_stands_in_at_the_times_of_the_arithmetic():
    x, y = counted(1, 2, 3, 4), series({"2024-01-02": 10}, "2024-01-03")
    assert run("x + coalesce(y, 0)", x=x, y=y).values.tolist() == [1, 12, 3]
    assert run("x + coalesce(ffill(y), 0)", x=x, y=y).values.tolist() == [1, 12, 13, 14]


def test_coalesce_and_fill_go_past_the_end_of_a_series_as_far_as_its_dataset_is_complete():
    flash = counted(1, 2, 3)
    final = Series(flash.times[:1], np.array([9.0]), int(flash.times[0]), horizon=flash.watermark)
    assert run("coalesce(final, flash)", final=final, flash=flash).values.tolist() == [9, 2, 3]
    assert run('fill(final * 2, 0, "day")', final=final).values.tolist() == [18, 0, 0]


@pytest.mark.parametrize(
    ("dates", "period", "added"),
    [
        (["2024-01-01", "2024-01-03", "2024-01-17"], "week", "2024-01-08"),
        (["2024-01-05", "2024-01-19"], "week", "2024-01-12"),
        (["2024-01-01", "2024-03-01"], "month", "2024-02-01"),
        (["2024-01-31", "2024-03-31"], "month", "2024-02-29"),
    ],
)
def test_a_filled_period_is_dated_as_the_series_dates_the_others(dates, period, added):
    given = dict.fromkeys(dates, 1)
    assert by_date(run(f'fill(x, 0, "{period}")', x=series(given))) == {**given, added: 0}


@pytest.mark.parametrize(
    ("first", "last", "counts"),
    [
        ("2024-10-26 00:00", "2024-10-27 23:00", [24, 25]),
        ("2024-10-26 00:00", "2024-10-27 22:00", [24]),
        ("2024-10-26 05:00", "2024-10-28 01:00", [25]),
    ],
)
def test_only_whole_days_and_hours_are_published(first, last, counts):
    times = pd.date_range(first, last, freq="h", tz="Europe/Berlin").as_unit("us").asi8
    x = Series(times, np.ones(len(times)), int(times[-1]))
    assert run('resample(x, "day", "count")', "Europe/Berlin", x=x).values.tolist() == counts
    assert run('resample(x, "hour", "sum")', "Europe/Berlin", x=x).times.tolist() == times.tolist()
    quarters = series(pd.Series(1.0, pd.date_range("2024-01-01 09:00", periods=7, freq="15min")))
    assert run('resample(x, "hour", "count")', x=quarters).values.tolist() == [4]


@pytest.mark.parametrize(("last", "totals"), [("2024-01-07 22:00", []), ("2024-01-07 23:00", [168])])
def test_a_week_of_hours_waits_for_its_last_hour(last, totals):
    x = series(pd.Series(1.0, pd.date_range("2024-01-01", last, freq="h")))
    assert run('resample(x, "week", "sum")', x=x).values.tolist() == totals


def test_a_base_date_without_a_value_is_an_error_once_the_series_has_passed_it():
    x = series({"2024-01-05": 2, "2024-01-08": 4, "2024-01-09 16:00": 8})
    assert run('x / at(x, "2024-01-09")', x=x).values.tolist() == [0.25, 0.5, 1]
    assert len(run('x / at(x, "2024-02-01")', x=x).times) == 0
    with pytest.raises(DataError, match='"2024-01-05" or "2024-01-08"'):
        run('x / at(x, "2024-01-06")', x=x)


def read_sample(path):
    return pd.read_csv(path, index_col=0, parse_dates=True, na_values=".").iloc[:, 0].dropna()


@pytest.mark.parametrize(
    ("text", "files", "published", "count"),
    [
        ("round(a - b, 2)", ["DGS10_2026_5y_new", "DGS2_2026_5y_new"], "T10Y2Y_2026_5y_new", 1249),
        ('round(resample(a, "month", "mean"), 2)', ["DGS10_2022_old"], "GS10_2023_old", 728),
        ('round(pct_change(a, "1y"), 5)', ["CPIAUCSL_2025_new"], "CPIAUCSL_PC1_2025", 932),
    ],
)
def test_freds_published_figures_are_reproduced(samples, text, files, published, count):
    inputs = [series(read_sample(samples / "fred" / f"{name}.csv")) for name in files]
    ours = by_date(run(text, **dict(zip("ab", inputs, strict=False))))
    theirs = by_date(series(read_sample(samples / "fred" / f"{published}.csv")))
    shared = ours.keys() & theirs.keys()
    assert len(shared) == count
    assert {date: ours[date] for date in shared} == {date: theirs[date] for date in shared}


def test_the_reserves_to_base_tree_gives_the_known_ratio(samples):
    reserves, rate, base = names = ("reservas", "a3500", "base")
    inputs = {name: series(read_sample(samples / "argentina" / f"bcra_{name}_2026-02.csv")) for name in names}
    product = {"op": "multiply", "left": {"seriesCode": reserves}, "right": {"seriesCode": rate}, "scale": 1}
    ratios = by_date(run({"op": "ratio", "left": product, "right": {"seriesCode": base}, "scale": 1}, **inputs))
    assert (len(ratios), round(ratios["2026-02-11"], 6)) == (55, 1.507504)
