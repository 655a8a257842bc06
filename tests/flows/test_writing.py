"""Project.write, with the frames that people have."""

from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.support.series import keys, observed, shown, versions
from tradex import TradexError

pytestmark = pytest.mark.both_runners

TEXTS = ["2024-01-01", "2024-02-01"]
TIMES = pd.to_datetime(TEXTS)
VALUES = [1.5, 2.0]
FRAMES = {
    "long, as read gives it": pd.DataFrame({"obs_time": TIMES, "series": "A", "value": VALUES}),
    "long, as stored": pd.DataFrame(
        {"obs_time": TIMES.tz_localize("UTC"), "internal_series_code": "A", "value": VALUES}
    ),
    "long, of categories": pd.DataFrame({"date": TEXTS, "code": pd.Categorical(["A", "A"]), "value": VALUES}),
    "long, all in the index": pd.DataFrame({"date": TIMES, "ticker": "A", "value": VALUES}).set_index(
        ["ticker", "date"]
    ),
    "long, indexed by its parsed dates": pd.DataFrame(
        {"date": TEXTS, "code": "A", "value": VALUES}, TIMES.rename("date")
    ),
    "long, filtered": pd.DataFrame({"date": TIMES, "code": "A", "value": VALUES}, index=[7, 3]),
    "wide": pd.DataFrame({"date": TIMES, "A": VALUES, "B": np.nan}),
    "wide, of nullable numbers": pd.DataFrame({"A": pd.array([*VALUES, None])}, [*TIMES, pd.Timestamp("2024-03-01")]),
    "wide, of decimals": pd.DataFrame({"day": TIMES.date, "A": [Decimal("1.5"), Decimal(2)]}),
    "indexed by time": pd.DataFrame({"A": VALUES}, TIMES.as_unit("ns")),
    "indexed by periods": pd.DataFrame({"A": VALUES}, TIMES.to_period("M")),
    "indexed by dates": pd.DataFrame({"A": VALUES}, TIMES.date),
    "indexed by text": pd.DataFrame({"A": VALUES}, TEXTS),
    "in another zone": pd.DataFrame({"A": VALUES}, TIMES.tz_localize("UTC").tz_convert("Asia/Tokyo")),
    "a Series": pd.Series(VALUES, TIMES, name="A"),
    "a stacked Series": pd.DataFrame({"A": VALUES}, TIMES).stack(),
    "an Arrow table": pa.table({"date": [date(2024, 1, 1), date(2024, 2, 1)], "A": VALUES}),
    "an Arrow batch": pa.record_batch({"time": TIMES, "code": ["A", "A"], "value": VALUES}),
    "Arrow made from pandas": pa.Table.from_pandas(pd.DataFrame({"A": VALUES}, TIMES)),
}


@pytest.fixture
def project(site):
    site.configure("datasets: {rates: {kind: series, revisions: latest}}\nmetrics: {twice: A * 2}")
    return site.project()


@pytest.mark.parametrize("shape", FRAMES)
def test_a_frame_of_any_usual_shape_gives_the_same_series(project, shape):
    project.write("rates", FRAMES[shape])
    found = project.read("rates")
    assert found.to_dict("list") == {"obs_time": list(TIMES.tz_localize("UTC")), "series": ["A", "A"], "value": VALUES}


def test_a_write_goes_through_bronze_repeats_nothing_and_may_restore_an_earlier_value(site, project):
    for value in (1.0, 1.0, 2.0, 1.0):
        project.write("rates", pd.Series(value, TIMES[:1], name="A"))
    assert len(versions(site, "rates")) == 3
    assert sum(key.endswith("_SUCCESS") for key in keys(site, "bronze/")) >= 3
    project.run()
    assert shown(site, "twice") == {"2024-01-01": 2}


def test_a_column_of_vintages_in_a_frame_is_honoured(site):
    site.configure("datasets: {rates: {kind: series, vintage: published}}")
    frame = pd.DataFrame({"date": TIMES[0], "published": pd.to_datetime(["2024-03-01", "2024-02-01"]), "A": VALUES})
    site.project().write("rates", frame)
    assert shown(site, "A") == {"2024-01-01": 1.5}
    assert shown(site, "A", "--as-of", "2024-02-15") == {"2024-01-01": 2}


def test_values_come_back_to_the_last_bit(project):
    values = [0.1 + 0.2, 1e-300, -1.7976931348623157e308, 123456789.123456789]
    project.write("rates", pd.Series(values, pd.date_range("2024-01-01", periods=4), name="A"))
    assert list(project.read("A")["value"]) == values


@pytest.mark.parametrize("empty", [pd.DataFrame(), FRAMES["wide"].iloc[:0], FRAMES["an Arrow table"].slice(0, 0)])
def test_an_empty_frame_changes_nothing_even_as_the_first(site, project, empty):
    project.write("rates", empty)
    project.run()
    project.write("rates", FRAMES["a Series"])
    count = len(versions(site, "rates"))
    project.write("rates", empty)
    assert len(versions(site, "rates")) == count
    assert observed(project.read_arrow("rates")) == {("A", "2024-01-01"): 1.5, ("A", "2024-02-01"): 2}


@pytest.mark.parametrize(
    ("name", "frame", "said"),
    [
        ("rats", FRAMES["wide"], 'Did you mean "rates"'),
        ("rates", [1, 2], "not list"),
        ("rates", pd.DataFrame({"A": VALUES}), "time"),
        ("rates", pd.Series(VALUES, TIMES[[0, 0]], name="A"), "2024-01-01"),
        ("rates", pd.Series(VALUES, [TIMES[0], pd.NaT], name="A"), "row 2"),
        ("rates", pd.Series([1, np.inf], TIMES, name="A"), "row 2"),
        ("rates", pd.Series([1.5, "oops"], TIMES, name="A"), "oops"),
    ],
)
def test_a_frame_that_cannot_be_series_is_refused_and_publishes_nothing(site, project, name, frame, said):
    with pytest.raises(TradexError, match=said):
        project.write(name, frame)
    assert not versions(site, "rates")


@pytest.mark.local_runner("the frame is converted before any step")
def test_an_index_that_repeats_the_last_time_of_pandas_is_left_out(site):
    site.configure("datasets: {counts: {}}")
    site.project().write("counts", pd.DataFrame({"until": [pd.Timestamp.max]}).set_index("until", drop=False))
    assert list(site.project().read("counts").columns) == ["until"]


@pytest.mark.local_runner("the frame is converted before any step")
def test_a_frame_keeps_its_labels_and_is_refused_where_its_times_would_change(site):
    site.configure("datasets: {counts: {}, quantiles: {}, times: {}, bands: {}}")
    project, sales = site.project(), pd.DataFrame({"shop": ["a", "a", "b"], "n": [1, 2, 3]})
    project.write("counts", sales.groupby("shop").shop.count())
    project.write("quantiles", sales.n.quantile([0.25, 0.5]))
    project.write("bands", sales.groupby(pd.cut(sales.n, [0, 2, 9]).rename("band"), observed=True).n.sum())
    assert site.rows("counts") == [("a", "2"), ("b", "1")]
    assert site.rows("quantiles") == [("0.25", "1.5"), ("0.5", "2")]
    assert site.rows("bands") == [("(0, 2]", "3"), ("(2, 9]", "3")]
    noon = datetime(2024, 1, 1, 12)
    project.write("times", pd.DataFrame({"at": [noon.date(), noon]}))
    assert [time.hour for time in project.read("times")["at"]] == [0, 12]
    for times in ([noon, noon.replace(tzinfo=UTC)], [noon, 0]):
        with pytest.raises(TradexError, match='column "at" mixes'):
            project.write("counts", pd.DataFrame({"at": pd.Series(times, dtype=object)}))


@pytest.mark.local_runner("the frame is converted before any step")
@pytest.mark.parametrize(
    ("frame", "rows"),
    [
        (pd.DataFrame({"day": [7, 4]}, TIMES.date).rename_axis("day"), [(TEXTS[0], "7"), (TEXTS[1], "4")]),
        (pd.DataFrame({"day": TIMES.date[::-1]}, TIMES.date).rename_axis("day"), [(*TEXTS,), (*TEXTS[::-1],)]),
        (pd.DataFrame({"day": [20240101, 20240201]}, TIMES.rename("day")), [("20240101",), ("20240201",)]),
        (pd.Series([7, 4], [Decimal("0.10"), Decimal("0.21")]), [("0.10", "7"), ("0.21", "4")]),
        (pd.Series([7, 4], [2024, "later"]), [("2024", "7"), ("later", "4")]),
        (pd.DataFrame({"day": [202401, 202402]}, TIMES.rename("day")), [("202401",), ("202402",)]),
        (pd.DataFrame({"day": TIMES.date}, TIMES.tz_localize("Asia/Tokyo").rename("day")), [(t,) for t in TEXTS]),
        (pd.Series([7, 4], [None, None]), [("7",), ("4",)]),
        (
            pd.Series([7, 4], [[2024, "all"], ["a", "b"]]).rename_axis(["y", "g"]),
            [("2024", "a", "7"), ("all", "b", "4")],
        ),
    ],
    ids=[
        "days of a count",
        "days of other days",
        "days of their spelling",
        "decimals",
        "mixed labels",
        "months of their spelling",
        "days in a zone",
        "blanks",
        "mixed level",
    ],
)
def test_an_index_is_kept_unless_a_column_says_the_same(site, frame, rows):
    site.configure("datasets: {counts: {}}")
    site.project().write("counts", frame)
    assert site.rows("counts") == rows


@pytest.mark.local_runner("the frame is converted before any step")
def test_an_arrow_table_keeps_the_named_index_that_pandas_put_in_its_metadata(site):
    site.configure("datasets: {counts: {}}")
    site.project().write("counts", pa.Table.from_pandas(pd.DataFrame({"n": [7, 4]}, pd.RangeIndex(5, 7, name="id"))))
    assert site.rows("counts") == [("5", "7"), ("6", "4")]
