"""The layouts in which series are published."""

import csv
import datetime as dt
import io
import json
import random

import openpyxl
import pandas as pd
import pytest

from tradex.config.datasets import Dataset
from tradex.errors import DataError, MissingColumnError
from tradex.readers.series.reader import looks_like_series, read_series


def seen(reading):
    """As `code date value`, sorted."""
    rows = reading.table.to_pylist()
    return sorted(f"{row['code']} {row['obs_time']:%Y-%m-%d} {row['value']:.10g}" for row in rows)


def monthly(**values):
    return sorted(
        f"{code} 2024-{month:02}-01 {value:.10g}" for code, row in values.items() for month, value in enumerate(row, 1)
    )


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append([None, *row])
    book.save(file := io.BytesIO())
    return file.getvalue()


def frame_file(frame, kind):
    getattr(frame, f"to_{kind}")(file := io.BytesIO())
    return file.getvalue()


JAN, FEB = dt.datetime(2024, 1, 1), dt.datetime(2024, 2, 1)
TWO = monthly(A=[1.5, 2.5], B=[3, 4])
LONG = pd.DataFrame({"obs_time": [JAN, FEB] * 2, "series": list("AABB"), "value": [1.5, 2.5, 3, 4]})
WIDE = pd.DataFrame({"A": [1.5, 2.5], "B": [3, 4]}, index=[JAN, FEB])
LAYOUTS = {
    "wide": "date,A,B\n2024-01-01,1.5,3\n2024-02-01,2.5,4\n2024-03-01,.,N/A\n",
    "newest first, with an index": ",when,A,B\n0,2024-02,2.5,4\n1,2024-01,1.5,3\n",
    "time last": "A,B,periodo\n1.5,3,202401\n2.5,4,202402\n",
    "long": LONG.to_csv(index=False),
    "long with any label": "when,what,n\n2024M01,A,1.5\n2024M02,A,2.5\n2024M01,B,3\n2024M02,B,4\n",
    "long with attributes": (
        "KEY,FREQ,REF_AREA,TIME_PERIOD,OBS_VALUE,OBS_STATUS,DECIMALS,UNIT_MULT,LAST UPDATE\n"
        "A,M,U2,2024-01,1.5,A,2,0,17/01/25 11:00:00\nA,M,U2,2024-02,2.5,P,2,0,17/01/25 11:00:00\n"
        "B,M,U2,2024-01,3,A,2,0,17/01/25 11:00:00\nB,M,U2,2024-02,4,A,2,0,17/01/25 11:00:00\n"
    ),
    "year and period": (
        "Series ID,Year,Period,Value\nA,2024,M01,1.5\nA,2024,M02,2.5\nA,2024,M13,2\nB,2024,M01,3\nB,2024,M02,4\n"
    ),
    "year and month": "año;mes;A;B\n2024;enero;1,5;3\n2024;febrero;2,5;4\n",
    "year and month as numbers": "year,month,A,B\n2024,1,1.5,3\n2024,2,2.5,4\n",
    "year written once": "Año,,A,B\n2024,Enero,1.5,3\n,Febrero,2.5,4\n",
    "period and day": "DATE,TIME PERIOD,A,B\n2024-01-31,2024Jan,1.5,3\n2024-02-29,2024Feb,2.5,4\n",
    "spaces and trailing commas": "Date, A, B, \n1 January 2024, 1.5, 3, \n1 February 2024, 2.5, 4, \n",
    "closing figures": 'Date,A,B\n01.02.2024,"2,5",4\n01.01.2024,"1,5",3\n""\n"","Highest:4"\n',
    "periods across": (
        '"Source","Bank",\n\n"Updated","2025-01-31",\n\n"Name","Country Code","2024M01","2024M02",\n'
        '"Aa","A","1.5","2.5",\n"Bb","B","3","4",\n"Cc","C","","",\n\nData from database: X\n'
    ),
    "flags": ("geo\\TIME\t2024-01 \t2024-02 \t2024-03 \nA\t1.5 p\t2.5 \t: \nB\t3 e\t4 \t: c\n"),
    "more flags": "geo\\TIME\t2024-01 \t2024-02 \t2024-03 \nA\t1.5 i\t2.5 \t: m\nB\t3 e\t4 \tN/E\n",
    "ids with their names": (
        "DATAFLOW,KEY,TIME_PERIOD: Time period,OBS_VALUE: Observation value,DECIMALS: Decimals\n"
        "X:Y(1.0),A,2024-01,1.5,2\nX:Y(1.0),A,2024-02,2.5,2\nX:Y(1.0),B,2024-01,3,2\nX:Y(1.0),B,2024-02,4,2\n"
    ),
    "periods across, after a date of update": (
        "Libellé;Dernière mise à jour;Période;2024-01;2024-02\nA;28/03/2024 08:45;;1.5;2.5\nB;28/03/2024 08:45;;3;4\n"
    ),
    "periods across, above a legend": workbook(
        [["TIME", "2024-01", "2024-02"], ["A", 1.5, 2.5], ["B", 3, 4], [], ["Special value"], [":", "not available"]]
    ),
    "month names across": ";ene-24;feb-24\nA;1,5;2,5\nB;3;4\n",
    "metadata below": (
        '"";A;A_FLAGS;B;B_FLAGS\n"";Kurs A;;Kurs B;\n'
        "Dezimalstellen;4;;4;\n\nEinheit;USD;;USD;\nQuelle;X;;X;\n"
        "Stand vom;14.04.2024 16:01:15 Uhr;;14.04.2024 16:01:16 Uhr;\n"
        '2023-12;.;Kein Wert;.;Kein Wert\n2024-01;1,5;;3;\n2024-02;2,5;;4;\n"";Bemerkung: vorläufig;;;\n'
    ),
    "metadata below, in English": (
        ",A,B\n,Rate A,Rate B\nDecimals,4,4\nlast update,2024-04-14 16:01:15,2024-04-15 16:01:15\n"
        "2024-01,1.5,3\n2024-02,2.5,4\n"
    ),
    "metadata above": (
        'Description,Rate A,Rate B\nUnit:,Percent,Percent\nMultiplier:,1,1\n"Time Period",A,B\n'
        "2023-12,ND,ND\n2024-01,1.5,3\n2024-02,2.5,4\n"
    ),
    "sections": (
        'TERMS\nhttps://example.org\n\nSERIES\nid,label,description\nA,a,aa\nB,b,bb\n\nOBSERVATIONS\n"date",A,B\n'
        "2024-01-01,1.5,3\n2024-02-01,2.5,4\n"
    ),
    "details and notes": (
        "Start,2024-01-01\nEnd,2024-02-01\n\nMonat,A,B\nJanuar 2024,1.5,3\nFebruar 2024,2.5,4\n\n"
        "Mean,2,3.5\n1) provisional, in part\nSource: the bank\n"
    ),
    "workbook": workbook([["Rates"], [], ["Mes", "A", "B"], [JAN, 1.5, 3], [FEB, 2.5, 4], ["Fuente: banco"]]),
    "workbook across": workbook([["Rates"], [], ["Region", JAN, FEB], ["A", 1.5, 2.5], ["B", 3, 4]]),
    "long parquet": frame_file(LONG, "parquet"),
    "long arrow": frame_file(LONG.astype({"series": "category"}), "feather"),
    "text in parquet": frame_file(
        pd.DataFrame({"d": ["2023-12", "2024-01", "2024-02"], "A": [".", "1.5", "2.5"], "B": ["NA", "3", "4"]}),
        "parquet",
    ),
    "wide frame": frame_file(WIDE, "parquet"),
    "json lines": LONG.to_json(orient="records", lines=True, date_format="iso"),
    "json by day": '{"rates": {"2024-01-01": {"A": 1.5, "B": 3}, "2024-02-01": {"A": 2.5, "B": 4}}}',
    "json by series": json.dumps(
        {
            "results": [
                {
                    "idVariable": code,
                    "detalle": [{"fecha": "2024-01-01", "valor": a}, {"fecha": "2024-02-01", "valor": b}],
                }
                for code, a, b in [("A", 1.5, 2.5), ("B", 3, 4)]
            ]
        }
    ),
    "json after a page": json.dumps(
        [
            {"page": 1},
            [
                {
                    "indicator": {"id": "X"},
                    "countryiso3code": code,
                    "date": date,
                    "value": value,
                    "decimal": 1,
                }
                for code, date, value in zip("AABB", ["2024M01", "2024M02"] * 2, LONG["value"], strict=True)
            ],
        ]
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_observations_with_no_hint(series, save, layout):
    reading = series(LAYOUTS[layout])
    assert seen(reading) == TWO
    assert (list(reading.catalog), reading.bad) == (["A", "B"], [])
    assert looks_like_series(save(LAYOUTS[layout]), "rates")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_damaged_series_file_is_read_or_refused_and_never_crashes(series, layout):
    whole = LAYOUTS[layout].encode() if isinstance(LAYOUTS[layout], str) else LAYOUTS[layout]
    chance = random.Random(layout)
    for _ in range(12):
        at = chance.randrange(len(whole))
        damaged = chance.choice([whole[:at], whole[:at] + bytes([chance.choice(b'",\n;x0')]) + whole[at + 1 :]])
        try:
            reading = series(damaged, bad_rows=chance.choice(["fail", "quarantine"]))
        except DataError as error:
            assert "rates.csv" in str(error)
        else:
            reading.table.validate(full=True)
            assert reading.table["value"].null_count == 0


@pytest.mark.parametrize(
    ("period", "start"),
    [
        *((text, "2024-01-01") for text in ["2024", "2024 [YR2024]", "2024-W01"]),
        *((text, "2024-03-01") for text in ["202403", "2024M3", "03/2024", "März 2024", "março/2024", "2024 MAR"]),
        *((text, "2024-07-01") for text in ["2024-Q3", "2024Q3", "Q3 2024", "2024T3", "3º trimestre 2024", "2024-S2"]),
    ],
)
def test_a_period_is_dated_at_local_midnight_of_its_start(series, period, start):
    reading = series(f"period,A\n{period},7.5\n", timezone="America/Bogota")
    assert reading.table["obs_time"][0].as_py().isoformat() == f"{start}T00:00:00-05:00"


def test_values_that_look_like_years_are_values(series):
    assert seen(series("year,A,B\n2020,1999,2000\n2021,2001,2002\n"))[:2] == [
        "A 2020-01-01 1999",
        "A 2021-01-01 2001",
    ]


def test_codes_that_look_like_other_things_are_still_series(series):
    assert list(series("Date,KEY,MO,T,V\n2024-01-01,1.5,2.5,3.5,4.5\n").catalog) == ["KEY", "MO", "T", "V"]
    assert len(series("year,M1*,M2*,M3*,M4*\n2024,1,2,3,4\n").catalog) == 4
    assert list(series("item,2023,2024\na,1K,2K\nb,3K,4K\nc,5K,6K\n").catalog) == ["a", "b", "c"]
    assert list(series("year,M1,M2,M3,M4\n2024,1,2,3,4\n").catalog) == ["M1", "M2", "M3", "M4"]
    assert list(series("year,series,value\n2024,M1,1\n2024,M2,2\n").catalog) == ["M1", "M2"]


def test_a_header_can_be_picked_though_the_file_also_has_an_id(series):
    text = '{"results": [{"idVariable": 1, "fecha": "2024-01-01", "valor": 5}]}'
    assert seen(series(text, series={"valor": "RESERVES"})) == monthly(RESERVES=[5])


def test_months_across_a_row_for_each_year_are_one_series(series):
    reading = series("Year,Jan,Feb,Mar,Apr,HALF1,Annual\n2024,1,2,3,4,9,9\n")
    assert seen(reading) == monthly(value=[1, 2, 3, 4])


@pytest.mark.parametrize("order", [1, -1])
def test_several_tickers_are_told_apart_by_the_header_rows(series, order):
    levels = ["Price,Close,Close,Open,Open\n", "Ticker,X,Y,X,Y\n"][::order]
    reading = series("".join(levels) + "Date,,,,\n2024-01-01,1,2,3,4\n")
    assert seen(reading) == monthly(**{"X.Close": [1], "Y.Close": [2], "X.Open": [3], "Y.Open": [4]})


def test_signs_and_suffixes_are_read(series):
    reading = series('Date,P,V,C\n"Jan 01, 2024","$1,229.80",199.65K,-0.8%\n"Feb 01, 2024",$2,1.1B,+1%\n')
    assert seen(reading) == monthly(P=[1229.8, 2], V=[199650, 1.1e9], C=[-0.8, 1])


@pytest.mark.parametrize(
    ("first", "second", "is_doubted"),
    [("273.5 K", "280 K", True), ("273.5K", "280K", False), ("273.5 K", "1.2 M", False), ("$273.5 K", "$9 K", False)],
)
def test_a_k_that_may_be_a_unit_gets_a_warning(series, first, second, is_doubted):
    reading = series(f"date,A,B\n2024-01-01,1,{first}\n2024-02-01,2,{second}\n2024-03-01,3,\n")
    assert "B 2024-01-01 273500" in seen(reading)
    assert [warning.count('column "B"') for warning in reading.warnings] == [1] * is_doubted


def test_epidemiological_weeks_are_read_as_iso_weeks_with_a_warning(series):
    reading = series("epiweek,A\n202401,1\n202402,2\n")
    assert "A 2024-01-08 2" in seen(reading)
    assert [warning.count("ISO weeks") for warning in reading.warnings] == [1]


def test_a_time_column_completes_the_date(series):
    times = series("Date,Time,A\n2024-01-01,09:00,1\n2024-01-01,09:30,2\n").table["obs_time"].to_pylist()
    assert [time.strftime("%d %H:%M") for time in times] == ["01 09:00", "01 09:30"]


def test_first_days_over_years_are_months_and_a_short_run_is_asked_about(series):
    assert seen(series("d,A\n12/01/2023,1\n01/01/2024,2\n"))[0] == "A 2023-12-01 1"
    assert seen(series("d,A\n01/12/2023,1\n01/01/2024,2\n"))[0] == "A 2023-12-01 1"
    with pytest.raises(DataError, match="dayfirst"):
        series("d,A\n01/02/2024,1\n01/03/2024,2\n")


REGIONS = "Codigo,Region,Periodo,level,change\n01,N,202401,1,2\n01,S,202401,3,4\n02,N,202401,5,6\n"


@pytest.mark.parametrize("keys", [{}, {"code": "Codigo"}])
def test_rows_that_a_code_would_merge_are_refused_with_the_template_that_parts_them(series, keys):
    with pytest.raises(DataError, match="line 2 and line 3") as refusal:
        series(REGIONS, **keys)
    assert 'code: "{Codigo}.{Region}.{column}"' in str(refusal.value)


def test_a_template_is_filled_then_picked_renamed_and_prefixed(series):
    picks = {"s.01.LEVEL": {"code": "south", "unit": "index"}, "N.02.change": "north"}
    reading = series(REGIONS, "in/ipc.csv.gz", code="{Region}.{Codigo}.{column}", series=picks, prefix="{stem}.")
    assert seen(reading) == monthly(**{"ipc.south": [3], "ipc.north": [6]})
    assert reading.catalog["ipc.south"].unit == "index"


def test_identical_repeats_pass_and_different_ones_can_be_quarantined(series):
    text = "date,A\n2024-01-01,1\n2024-01-01,1\n2024-02-01,2\n2024-02-01,3\n"
    reading = series(text, bad_rows="quarantine")
    assert seen(reading) == monthly(A=[1])
    assert [row.where for row in reading.bad] == ["line 4", "line 5"]


@pytest.mark.parametrize("position", range(4))
@pytest.mark.parametrize("line", ["2024-13-01,1,2", "2024-04-01,1x,2", ",1,2", "2024-04-01,1", "2024,1,2"])
def test_a_bad_line_anywhere_is_named_or_quarantined(series, line, position):
    lines = [f"2024-0{month}-01,{month},7" for month in (1, 2, 3)]
    lines.insert(position, line)
    text = "\n".join(["date,A,B", *lines, ""])
    with pytest.raises(DataError, match=f"line {position + 2}"):
        series(text)
    reading = series(text, bad_rows="quarantine")
    assert [row.text for row in reading.bad] == [line]
    assert seen(reading)[:3] == monthly(A=[1, 2, 3])


@pytest.mark.parametrize("keys", [{"time": "dat"}, {"value": "AA"}, {"code": "AA"}, {"series": {"AA": "X"}}])
def test_a_name_that_the_file_lacks_is_offered_the_nearest(series, keys):
    with pytest.raises(MissingColumnError, match="Did you mean"):
        series(LAYOUTS["wide"], **keys)


def test_of_several_dates_the_observation_date_is_taken_or_asked_for(series):
    record = {
        "realtime_start": "2025-05-05",
        "realtime_end": "9999-12-31",
        "date": "2024-01-01",
        "value": "1",
    }
    assert seen(series(json.dumps({"observations": [record]}))) == monthly(value=[1])
    with pytest.raises(DataError, match="time: issued"):
        series("issued,settled,A\n2024-01-01,2024-01-03,1\n")


@pytest.mark.parametrize(
    ("name", "text", "keys"),
    [
        ("a.csv", "DATE,A_20240305\n2024-01-01,1\n", {}),
        ("a.csv", "DATE,A,known\n2024-01-01,1,2024-03-05\n", {"vintage": "known"}),
        ("2020/a_2024-03-05.csv", "DATE,A\n2024-01-01,1\n", {"vintage": "filename"}),
        ("WPU1017_20240305.csv", "DATE,A\n2024-01-01,1\n", {"vintage": "filename"}),
    ],
)
def test_a_stated_vintage_is_local_midnight(series, name, text, keys):
    reading = series(text, name, "America/Bogota", **keys)
    assert seen(reading) == monthly(A=[1])
    assert reading.table["vintage"].to_pylist() == [dt.datetime(2024, 3, 5, 5, tzinfo=dt.UTC)]


@pytest.mark.parametrize(
    ("names", "vintage"),
    [
        ("a_2025-4-5|a_5Apr2025|a 05-APR-2025|a April 5th, 2025|2025-Apr-05|2025/04/05/a|2025/4/5", "2025-04-05"),
        ("year=2025/month=4/day=5/a|a_2025-04-05_0830|a_2025-04-05_12", "2025-04-05"),
        ("a_2025-04-05T0830|a_2025-04-05_08-30|a 2025-04-05 08.30.00", "2025-04-05 08:30"),
        ("a_Q3_2025|3Q2025|a_2025H2|a_07-2025|a_2025-7|WEOJul2025all|a_JUL2025|m2_july_2025|2025/07/a", "2025-07-01"),
        ("a_2025-W15", "2025-04-07"),
        ("a_2025_03_2|a_2025_march_2|covid_19_march_2025|covid-19-march-2025|eu27march2025", "2025-03-01"),
        ("table_10_2025|store_07_2025|store-07-2025|a_2025_2|2025/3", "2025-01-01"),
        ("a_Q1_2025_may_2025|a_2024Q4_may_2025|a_31Mar2025_2025-05|2025-05_a_Q1_2025|a_Q4_2024_202505", "2025-05-01"),
        ("a_2025Q1_15Apr2025|a_15Apr2025_12|a_15th_April_2025|a_15-Apr-2025", "2025-04-15"),
        ("MAR_2025|set_2025|v2_2025|a_2020-2025", "2025-01-01"),
    ],
)
def test_a_vintage_is_as_exact_as_the_name_of_its_file(series, names, vintage):
    for name in names.split("|"):
        reading = series("DATE,A\n2024-01-01,1\n", f"{name}.csv", vintage="filename")
        assert reading.table["vintage"].to_pylist() == [pd.Timestamp(vintage, tz="UTC")], name


@pytest.mark.parametrize(
    ("name", "warns"),
    [("cpi_15_April_2025", True), ("cpi 5 apr 2025", True), ("cpi_April_2025", False), ("m2_april_2025", False)],
)
def test_a_number_that_may_be_the_vintages_day_is_not_passed_over_in_silence(series, name, warns):
    reading = series("DATE,A\n2024-01-01,1\n", f"{name}.csv", vintage="filename")
    assert ["first of the month" in warning for warning in reading.warnings] == [True] * warns


def test_revisions_in_one_file_are_offered_their_vintage_column(series):
    with pytest.raises(DataError, match="vintage: released"):
        series("date,released,A\n2024-01-01,2024-02-05,1\n2024-01-01,2024-03-05,2\n")


@pytest.mark.parametrize(
    "content", ["date,A\n", '{"observations": []}', "date,A\n2024-01-01,.\n", '[{"page": 0}, null]']
)
def test_a_file_with_no_observation_gives_zero_rows(series, content):
    table = series(content).table
    assert (table.num_rows, table.column_names) == (0, ["obs_time", "code", "value"])


def test_a_line_of_text_is_not_an_empty_series(series):
    with pytest.raises(DataError, match="Too many requests"):
        series("Too many requests\n")


def test_sales_and_lookups_do_not_look_like_series(save):
    assert not looks_like_series(save("sale_id,at,amount\n1,2024-01-01 09:00,2.5\n2,2024-01-01 09:05,3\n"), "a")
    assert not looks_like_series(save("item,price\nTea,2.5\n"), "a")


def test_every_published_sample_gives_its_known_counts(samples):
    with (samples / "SOURCES.tsv").open(encoding="utf-8") as index:
        entries = [entry for entry in csv.DictReader(index, delimiter="\t") if entry["series_count"]]
    assert entries
    for entry in entries:
        file = entry["file"]
        dataset = Dataset(kind="series", code="{Region}.{Codigo}.{column}" if "indec" in file else None)
        table = read_series(samples / file, file, dataset, "UTC").table
        columns = table.drop_columns(["obs_time", "value"]).to_pandas()
        counts = len(columns.drop_duplicates()), table.num_rows
        assert counts == (int(entry["series_count"]), int(entry["observation_count"])), file


@pytest.mark.parametrize(
    ("file", "observation"),
    [
        ("fred/api_WPU1017.json", "value 2026-06-01 361.439"),
        ("intl/ecb_eurofxref_hist_2018.csv", "JPY 1999-01-04 133.73"),
        ("intl/worldbank_gdp_growth_a.csv", "ARG 2002-01-01 -10.89448483"),
        ("intl/bundesbank_usd_eur_de.csv", "BBEX3.D.USD.EUR.BB.AC.000 2022-04-14 1.0878"),
        ("intl/bcb_sgs24363_ibcbr_monthly.csv", "valor 2025-03-01 113.7438"),
        ("market/investing_gold_2018.csv", "Vol. 2018-11-28 199650"),
        ("market/nasdaq_AAPL_2022.csv", "Close/Last 2022-09-27 151.76"),
        ("market/yfinance_AAPL.csv", "Close 2025-12-11 278.0299988"),
    ],
)
def test_a_published_sample_gives_the_publisher_s_figure(samples, file, observation):
    dataset = Dataset(kind="series", series=[observation.split()[0]])
    assert observation in seen(read_series(samples / file, file, dataset, "UTC"))


def test_24_00_in_a_column_of_its_own_is_the_next_midnight(series):
    reading = series("date,hour ending,A\n2025-01-13,23:00,1\n2025-01-13,24:00,2\n2025-01-14,01:00,3\n")
    assert [f"{time:%d %H}" for time in reading.table["obs_time"].to_pylist()] == ["13 23", "14 00", "14 01"]


MIXED = {
    "down": "period,A\n2023,9\n2024,8\n2024 Q1,7\n2024 JAN,1\n2024 FEB,2\n",
    "named": "period,A\n2023 Annual,9\n2024 Annual,8\n2024 Jan,1\n2024 Feb,2\n",
    "across": "code,2023,2024,2024Q1,2024M01,2024M02\nA,9,8,7,1,2\n",
    "in two columns": "year,period,A\n2023,M13,9\n2024,M13,8\n2024,Q01,7\n2024,M01,1\n2024,M02,2\n",
    "in two tables": ",A\n202401,1\n202402,2\n\nWhole years\n,A\n2023,9\n2024,8\n",
}


@pytest.mark.parametrize("layout", MIXED)
def test_of_several_frequencies_the_finest_is_read_unless_a_hint_picks_another(series, layout):
    reading = series(MIXED[layout])
    assert (seen(reading), "frequency: year" in reading.warnings[0]) == (monthly(A=[1, 2]), True)
    reading = series(MIXED[layout], read={"frequency": "year"})
    assert (seen(reading), reading.warnings) == (["A 2023-01-01 9", "A 2024-01-01 8"], [])
    with pytest.raises(DataError, match="asks for a week"):
        series(MIXED[layout], read={"frequency": "week"})


def test_series_of_different_frequencies_are_all_read(series):
    reading = series("period,series,value\n2024-Q1,A,5\n2024-01,B,1\n2024-02,B,2\n")
    assert (seen(reading), reading.warnings) == (monthly(A=[5], B=[1, 2]), [])


@pytest.mark.parametrize(
    "text",
    [
        "Date,A,,Month,B\n2024-01-01,1,,2024-01,3\n2024-01-02,2,,2024-02,4\n2024-01-03,5,,,\n",
        "Date,A,Date,B\n2024-01-01,1,2024-01-01,3\n2024-01-02,2,2024-02-01,4\n2024-01-03,5,,\n",
        "Date,A\n2024-01-01,1\n2024-01-02,2\n2024-01-03,5\n\nMonthly\nMonth,B\n2024-01,3\n2024-02,4\n",
    ],
)
def test_a_second_table_of_series_is_never_joined_to_the_first(series, text):
    with pytest.raises(DataError, match="table: 1"):
        series(text)
    assert series(text, read={"table": 1}).table["value"].to_pylist() == [1, 2, 5]
    assert seen(series(text, read={"table": 2})) == monthly(B=[3, 4])


def test_tables_with_one_header_and_other_values_ask_which_to_read(series):
    text = "By value\nmonth,A\n2024-01,1\n2024-02,2\n\nBy count\nmonth,A\n2024-01,3\n2024-02,4\n"
    with pytest.raises(DataError, match="table: 1"):
        series(text, bad_rows="quarantine")
    assert seen(series(text, read={"table": 2})) == monthly(A=[3, 4])


@pytest.mark.parametrize("header", ["seq", "invoice"])
def test_numbers_that_count_things_are_no_years(save, header):
    first = 1001 if header == "seq" else 2001
    assert not looks_like_series(save(f"{header},shop,amount\n{first},a,2.5\n{first + 1},b,3\n"), "a")


@pytest.mark.parametrize(
    "text", ["Year,A\n2010-11,1\n2011-12,2\n", "Year,A\n2010/2011,1\n2011/2012,2\n", "Name,2010-11,2011-12\nA,1,2\n"]
)
def test_fiscal_years_are_not_months(series, text):
    reading = series(text)
    assert (seen(reading), "span two years" in reading.warnings[0]) == (["A 2010-01-01 1", "A 2011-01-01 2"], True)
    assert seen(series("Month,A\n2010-11,1\n2010-12,2\n")) == ["A 2010-11-01 1", "A 2010-12-01 2"]


def test_flags_in_brackets_stars_and_a_dated_footer_spoil_no_row(series):
    text = "Month,A,B\n2024-01,1,***\n2024-02 [r],2(P),[x]\n2024-03,3 [p],***\nUpdated: 12.04.2024 / 10:00:00\n"
    assert seen(series(text)) == monthly(A=[1, 2, 3])


def test_transactions_with_a_symbol_are_not_series(save):
    assert not looks_like_series(save("Date,Action,Symbol,Amount\n2024-01-02,Buy,A,5\n2024-01-03,Sell,B,6\n"), "a.csv")


@pytest.mark.parametrize(
    "months", [("2023.09", "2023.1", "2023.11"), ("2023年9月", "2023年10月", "2023年11月")], ids=["numbers", "kanji"]
)
def test_october_is_read_among_its_neighbours(series, months):
    reading = series("Date,A\n" + "".join(f"{month},5\n" for month in months))
    assert seen(reading) == ["A 2023-09-01 5", "A 2023-10-01 5", "A 2023-11-01 5"]


def test_a_bare_flag_for_an_estimate_is_dropped(series):
    flagged, plain = (series(f"Month,A\n2024-01,189.1{flag}\n2024-02,1E2\n") for flag in ("E", ""))
    assert flagged.table == plain.table


def test_a_blank_column_of_a_long_file_withdraws_its_values(series):
    text = "date,shop,sales,cost\n2024-01-01,N,1,\n"
    reading = series(text, "a_2024-03-05.csv", vintage="filename", code="{shop}.{column}")
    assert (seen(reading), reading.blanks["code"].to_pylist()) == (["N.sales 2024-01-01 1"], ["N.cost"])


@pytest.mark.parametrize(
    "header",
    [
        "item,2023,,2024,\n,Nov,Dec,Jan,Feb",
        ",2023,,2024,\nitem,Nov,Dec,Jan,Feb",
        "item,2023,2023,2024,2024\n,M11,M12,M01,M02",
        "item,2023,,2024,\n,Nov.,Dec.,Jan (r),Feb*",
        "item,Nov,Dec,Jan,Feb\n,2023,2023,2024,2024",
    ],
)
def test_periods_may_have_their_years_in_another_row(series, header):
    months = ["2023-11", "2023-12", "2024-01", "2024-02"]
    expected = [f"{code} {month}-01 {n}" for code, first in ("a1", "b5") for n, month in enumerate(months, int(first))]
    assert seen(series(f"{header}\na,1,2,3,4\nb,5,6,7,8\n")) == expected


def test_quarters_under_one_year_leave_out_its_total(series):
    reading = series(workbook([[None, 2024], ["item", "Q1", "Q2", "Total"], ["a", 1, 2, 3], ["b", 4, 5, 9]]))
    assert seen(reading) == ["a 2024-01-01 1", "a 2024-04-01 2", "b 2024-01-01 4", "b 2024-04-01 5"]


def test_several_columns_under_one_period_are_refused(series):
    with pytest.raises(DataError, match="column 3 holds numbers"):
        series("item,2023,,2024,\n,plan,actual,plan,actual\na,1,2,3,4\nb,5,6,7,8\n")


def test_two_levels_of_merged_headers_name_their_series(series):
    text = "day,N,,S,\n,qty,sum,qty,sum\n2024-01-01,1,2,3,4\n2024-02-01,5,6,7,8\n"
    assert seen(series(text)) == monthly(**{"qty.N": [1, 5], "sum.N": [2, 6], "qty.S": [3, 7], "sum.S": [4, 8]})


@pytest.mark.parametrize(
    "text",
    [
        "Year,Month,A\n2022-23,Dec,1\n2022-23,Jan,2\n2022-23,Feb,3\n2023-24,Mar,4\n",
        "code,2022-23,,,2023-24\n,Dec,Jan,Feb,Mar\nA,1,2,3,4\n",
    ],
)
def test_the_months_of_a_fiscal_year_go_on_into_its_second_year(series, text):
    assert seen(series(text)) == ["A 2022-12-01 1", "A 2023-01-01 2", "A 2023-02-01 3", "A 2023-03-01 4"]
    plain = series(text.replace("-23", "").replace("-24", ""))
    assert any("write both" in warning for warning in plain.warnings)


@pytest.mark.parametrize(
    ("header", "periods", "second"),
    [
        ("week", "202401 202402", "2024-01-08"),
        ("yearweek", "202401 202402", "2024-01-08"),
        ("Week", "2024-01 2024-02", "2024-01-08"),
        ("KW", "2024-01 2024-02", "2024-01-08"),
        ("KW", "202401 202414", "2024-04-01"),
        ("week", "2024-01 2024-14", "2024-04-01"),
        ("quarter", "2024-1 2024-2", "2024-04-01"),
        ("quarter", "2024-01 2024-04", "2024-04-01"),
    ],
)
def test_numbered_weeks_and_quarters_are_no_months(series, header, periods, second):
    text = "{},A\n{},1\n{},2\n".format(header, *periods.split())
    assert seen(series(text)) == ["A 2024-01-01 1", f"A {second} 2"]


@pytest.mark.parametrize("keys", [{}, {"time": "date", "value": "kw"}])
@pytest.mark.parametrize("values", [[1875.5, 2012.5], [18755, 20125], [2011.5, 2012.5]])
def test_kilowatts_are_no_weeks(series, keys, values):
    assert seen(series("date,kw\n2024-01-01,{}\n2024-02-01,{}\n".format(*values), **keys)) == monthly(kw=values)


def test_typed_numbers_keep_their_point_beside_text_with_commas(series):
    frame = pd.DataFrame({"date": ["2024-01-01"], "A": [1.234], "B": ["2,5"]})
    assert seen(series(frame_file(frame, "parquet"))) == monthly(A=[1.234], B=[2.5])


@pytest.mark.parametrize(
    ("second", "warns"), [("A,2024-02,2,9", True), ("B,2024-02,2,9", False), ("A,2024-02,2,", False)]
)
def test_a_scale_that_changes_within_a_series_gets_a_warning(series, second, warns):
    reading = series(f"KEY,TIME_PERIOD,OBS_VALUE,UNIT_MULT\nA,2024-01,1500,6\n{second}\n")
    assert ['both "6" and "9"' in warning for warning in reading.warnings] == [True] * warns


@pytest.mark.parametrize(
    "months", ["Jan.,Feb.,March,April,May", "Jan,Feb,Mar,Apr,May (p)", "Jan,Feb,Mar,Apr,May*", "Jan,Feb,Mar"]
)
def test_no_month_across_is_dropped_for_its_mark_or_taken_for_a_series(series, months):
    values = range(1, months.count(",") + 2)
    assert seen(series(f"Year,{months}\n2024,{','.join(map(str, values))}\n")) == monthly(value=values)


def test_a_month_beside_its_year_may_have_a_footnote(series):
    assert seen(series("Año,Mes,A\n2024,Enero,1\n,Febrero*,2\n,Marzo (1),3\n")) == monthly(A=[1, 2, 3])


@pytest.mark.parametrize("quarters", ["Q1,Q2,Q3", "I,II,III", "1º trimestre,2º trimestre,3º trimestre"])
def test_a_first_quarter_beside_whole_years_is_not_its_year(series, quarters):
    text = f"item,2022,2023,2024,,\n,,,{quarters}\nA,50,60,1,2,3\nB,70,80,4,5,6\n"
    reading = series(text)
    assert seen(reading)[:3] == ["A 2024-01-01 1", "A 2024-04-01 2", "A 2024-07-01 3"]
    assert "frequency: year" in reading.warnings[0]
    assert seen(series(text, read={"frequency": "year"}))[:3] == [
        "A 2022-01-01 50",
        "A 2023-01-01 60",
        "B 2022-01-01 70",
    ]


@pytest.mark.parametrize(
    ("header", "first", "second"), [("Month", "Jan", "Feb"), ("Mes", "1", "2"), ("", "Jan.", "Feb.")]
)
def test_months_down_with_years_across_are_times_once_time_names_them(series, header, first, second):
    text = f"{header},2023,2024\n{first},1.5,3.5\n{second},2.5,\nTotal,4,3.5\n"
    assert ["set time:" in warning for warning in series(text).warnings] == [True]
    assert series(text, code=header or "{}").warnings == []
    if header:
        expected = ["value 2023-01-01 1.5", "value 2023-02-01 2.5", "value 2024-01-01 3.5"]
        assert seen(series(text, time=header)) == expected


def test_measures_of_money_are_no_months(series):
    assert series("Aggregate,2023,2024\nM1,1.5,2\nM2,3.5,4\nM3,5.5,6\n").warnings == []


def test_months_down_go_on_into_the_second_year_of_a_span(series):
    reading = series("Month,2022-23,2023-24\nDec,1,3\nJan,2,4\nAnnual,3,7\n", time="Month")
    assert seen(reading) == ["value 2022-12-01 1", "value 2023-01-01 2", "value 2023-12-01 3", "value 2024-01-01 4"]


@pytest.mark.parametrize(
    ("header", "warns"),
    [("2024E", True), ("2024²", True), ("2024 (est.)", True), ("2023 share", False), ("2021-2023 CAGR", False)],
)
def test_a_period_that_is_left_out_for_its_mark_gets_a_warning(series, header, warns):
    text = f"item,2021,2022,2023,{header}\nA,1.5,2,3,4\nB,5.5,6,7,8\n"
    assert [header in warning for warning in series(text).warnings] == [True] * warns
    assert series(text, value=["2021", "2022", "2023"]).warnings == []


@pytest.mark.parametrize(
    ("times", "warning"),
    [
        ("Nov-49 Dec-49 Jan-50", "a century off"),
        ("1/31/50 12/31/49", "a century off"),
        ("Dec-99 Jan-00", None),
        ("1924 2024", None),
        ("20233 20234 20241", "spreadsheet's days"),
        ("20231 20262 20290", None),
        ("2023:03 2023:04 2024:01", "stops at 04"),
        ("2023-01 2023-04 2023-07 2023-10 2024-01", None),
        ("2024-01 2024-02 2024-03 2024-04", None),
    ],
)
def test_times_whose_neighbours_suggest_another_reading_get_a_warning(series, times, warning):
    reading = series("period,A\n" + "".join(f"{time},1.5\n" for time in times.split()))
    assert [warning in said for said in reading.warnings] == [True] * bool(warning)


@pytest.mark.parametrize("rows", [",,\nB,2.5x,4y", "B,high,low", "B,2.5 m,:", ",,\nB,high,low", ",,\nB,#REF!,"])
def test_a_last_row_of_unreadable_values_is_no_legend(series, rows):
    with pytest.raises(DataError, match="is not a number"):
        series(f"geo,2021,2022\nA,1.5,2\nC,3.5,4\n{rows}\n")


def test_years_stay_years_where_the_last_have_one_month_below_them(series):
    reading = series("item,2021,2022,2023\n,,Dec,Sep\nA,1.5,2,3\nB,4.5,5,6\n")
    assert seen(reading)[:3] == ["A 2021-01-01 1.5", "A 2022-01-01 2", "A 2023-01-01 3"]


@pytest.mark.parametrize(
    ("headers", "keys", "codes"),
    [
        ("Jan,Feb,Piet,Klaas", {}, "Jan,Feb,Piet,Klaas"),
        ("Jan,Feb,Mar", {"code": "{column}"}, "Jan,Feb,Mar"),
        ("Jan,Feb,Mar", {"series": {"Jan": "J"}}, "J"),
        ("Jan,Feb,Total", {"value": ["Total"]}, "Total"),
        ("Jan,Feb,Total", {}, "value"),
        ("Q1 (a),Q1 (b),Q2 (a),Q2 (b)", {}, "Q1 (a),Q1 (b),Q2 (a),Q2 (b)"),
        ("S1*,S2*,H1*,H2*", {}, "S1*,S2*,H1*,H2*"),
    ],
)
def test_headers_like_months_stay_series_beside_others_or_when_picked(series, headers, keys, codes):
    text = f"Year,{headers}\n2024{',1.5' * len(headers.split(','))}\n"
    assert list(series(text, **keys).catalog) == codes.split(",")


def test_roman_numerals_are_quarters_only_where_they_divide_a_year(series):
    numbered = series("item,2021,2022,2023\n,I,II,III\nA,1.5,2,3\nB,4.5,5,6\n")
    assert seen(numbered)[:3] == ["A 2021-01-01 1.5", "A 2022-01-01 2", "A 2023-01-01 3"]
    assert list(series("Base,2015\n,I,II,III\n2022,1,2,3\n2023,4,5,6\n").catalog) == ["I", "II", "III"]
    with pytest.raises(DataError):
        series("item,2022,,,,,\n,I,II,III,IV,V,VI\nA,1,2,3,4,5,6\nB,1,2,3,4,5,7\n")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mise à jour,annee,A\n2024-01-01,2024,1\n2024-02-01,2024,2\n", monthly(A=[1, 2])),
        ("Mise à jour,A\n20240101,1\n20240201,2\n", monthly(A=[1, 2])),
        ("Mise à jour,2025,2026\n2024-01-01,1,3\n2024-02-01,2,4\n", monthly(**{"2025": [1, 2], "2026": [3, 4]})),
        ("date,Obs value: A,B\n2024-01,1,2\n", monthly(**{"Obs value: A": [1], "B": [2]})),
        ("date,region,value\n2024-01,N/E,1\n2024-02,N/E,2\n", monthly(**{"N/E": [1, 2]})),
    ],
)
def test_words_that_mean_more_in_other_layouts_are_read_plainly(series, text, expected):
    assert seen(series(text)) == expected


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("date,units,price\n2024-01,5,1.5\n2024-02,6,2.5\n", {"value": ["price"]}),
        ("code,as_of,TIME_PERIOD,OBS_VALUE\na,2024-03-01,2024-01,1\na,2024-04-01,2024-01,2\n", {"vintage": "as_of"}),
        ("code,month,year,obs_value\na,1,2024,1\na,2,2024,2\n", {}),
        ("index,code,date,obs_value\n0,a,2024-01,1\n1,a,2024-02,2\n", {}),
        ("ticker,2021,2022\nMAR,1.5,2\n", {}),
    ],
)
def test_quantities_times_and_tickers_get_no_warning(series, text, keys):
    assert not series(text, **keys).warnings


def test_a_value_that_sdmx_deletes_is_not_loaded(series):
    text = "STRUCTURE,ACTION,KEY,TIME_PERIOD,OBS_VALUE\ndataflow,I,A,2024-01,1\ndataflow,D,A,2024-02,2\n"
    with pytest.raises(DataError, match=r"line 3.*deletes"):
        series(text)
    assert seen(series(text, bad_rows="quarantine")) == seen(series(text.replace(",2\n", ",\n"))) == monthly(A=[1])


def test_a_years_first_quarters_read_as_series_get_a_warning(series):
    assert "up to Q4" in series("Year,Q1,Q2\n2024,1,2\n").warnings[0]
    assert seen(series("Year,Q1,Q2,Q3,Q4\n2024,1,2,,\n")) == ["value 2024-01-01 1", "value 2024-04-01 2"]
    assert not series("Year,Q1,Q2\n2024,1,2\n", value=["Q1", "Q2"]).warnings
    assert not series("Year,Q1,Q2,Q3\n2023,1,2,3\n2024,1,2,3\n").warnings


def test_quarters_spelt_otherwise_get_a_warning_where_they_become_yearly_series(series):
    text = "Year,QUART1,QUART2,QUART3,QUART4,Total\n2024,1,2,3,4,10\n"
    assert "head them Q1 to Q4" in series(text).warnings[0]
    hints = {"header_row": 1, "names": ["Year", "Q1", "Q2", "Q3", "Q4", "Total"]}
    assert seen(series(text, read=hints))[1] == "value 2024-04-01 2"
    for other in (text.replace("QUART", "QTR"), text.replace("QUART", "Quartile"), text.replace("2024", "2024-01-05")):
        assert not series(other).warnings


@pytest.mark.parametrize(
    ("values", "is_doubted"),
    [("2.4|2.5 B|2.6", True), ("2.5 B|900 M", False), ("950|12|2.5M", False), ("0|0|2.5B", False), ("5|2M|3M", False)],
)
def test_a_scale_that_may_be_a_flag_gets_a_warning(series, values, is_doubted):
    text = "year,A\n" + "".join(f"{2020 + n},{value}\n" for n, value in enumerate(values.split("|")))
    assert bool(series(text).warnings) == is_doubted


@pytest.mark.parametrize(
    "text",
    [
        "name,2022,2023\nRevenue,1.2B,1.3B\nEPS,2.5,2.6\n",
        "date,code,value\n2024-01,GDP,27.4T\n2024-01,UNRATE,3.7\n",
        "Year,q_1,q_2,q_3,q_4,q_5\n2024,1,2,3,4,5\n",
    ],
)
def test_series_of_unlike_sizes_and_quintiles_get_no_warning(series, text):
    assert not series(text).warnings


def test_a_lone_span_makes_no_column_one_of_years(series):
    assert seen(series("Year,A\n2011-11,5\n2011-12,6\n"))[1] == seen(series("Year,A\n2011-12,6\n"))[0]
    assert seen(series("Fiscal year,Date,A\n2023-24,45200,5\n")) == ["A 2023-10-01 5"]
    assert seen(series("Calendar year,Fiscal year,A\n2012,2012-13,5\n")) == ["A 2012-01-01 5"]
    with pytest.raises(DataError, match="no column of dates"):
        series("Fiscal year,Period,A\n2023-24,3,5\n")


def test_clashes_all_over_a_file_suggest_that_a_column_of_numbers_is_a_label(series):
    text = "date,region,sales\n2024-01,1,5\n2024-01,2,6\n"
    with pytest.raises(DataError, match="name it in code"):
        series(text)
    assert seen(series(text, code="region")) == ["1 2024-01-01 5", "2 2024-01-01 6"]


def test_a_picked_header_that_gains_a_mark_gets_a_warning(series):
    assert '"GDP*": "GDP"' in series("date,GDP*,CPI\n2024-01,1,2\n", series=["GDP", "CPI"]).warnings[0]
    assert not series("date,GDP*,GDP\n2024-01,1,2\n", series=["GDP", "CPI"]).warnings
