"""Series datasets: revisions, versions, held rows and retraction."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.series import days, keys, manifest, observed, shown, versions, wide
from tests.support.sites import FakeClock
from tradex.silver.series import builder

pytestmark = pytest.mark.both_runners


def configure(site, settings=""):
    site.configure(f"datasets:\n  rates: {{kind: series, source: {{files: in/*.csv}}, {settings}}}")


def load(site, name, **columns):
    site.put(f"in/{name}.csv", wide(**columns))
    return site.cli("run")


def test_show_prints_series_sorted_with_plain_dates_and_no_row_for_a_missing_value(site):
    configure(site)
    site.put("in/a.csv", "date,Z,A\n2024-02-01,1.5,.\n2024-01-31,-2,12345678901.5\n2023-12-29,,0.00001\n")
    answer = site.cli("run")
    [line] = answer.err.splitlines()
    assert "in/a.csv" in line and "2 series" in line
    assert site.cli("show", "rates", "--format", "csv").out.splitlines() == [
        "obs_time,series,value",
        "2023-12-29,A,0.00001",
        "2024-01-31,A,12345678901.5",
        "2024-01-31,Z,-2",
        "2024-02-01,Z,1.5",
    ]
    assert (
        shown(site, "Z", "--from", "2024-02-01")
        == shown(site, "rates:Z", "--from", "2024-02-01")
        == {"2024-02-01": 1.5}
    )
    assert shown(site, "Z", "--from", "2024-01-31", "--to", "2024-01-31") == {"2024-01-31": -2}
    assert site.rows("Z", "--to", "2020-01-01") == []
    assert 'Did you mean "rates"' in site.cli("show", "rats", status=2).err


def test_times_are_read_cut_and_partitioned_in_the_projects_zone(site):
    site.configure("""
        timezone: America/Argentina/Buenos_Aires
        datasets:
          ticks: {kind: series, source: {files: ticks.csv}}
          daily: {kind: series, source: {files: daily.csv}}
        """)
    site.put("ticks.csv", "time,T\n2023-12-31 23:30:00,1\n2024-01-01 00:00:00,2\n")
    site.put("daily.csv", "date,D\n2024-01-01,3\n")
    site.cli("run")
    assert shown(site, "T") == {"2023-12-31T23:30:00-03:00": 1, "2024-01-01T00:00:00-03:00": 2}
    assert shown(site, "T", "--to", "2023-12-31") == {"2023-12-31T23:30:00-03:00": 1}
    assert shown(site, "D") == {"2024-01-01": 3}
    assert keys(site, "datasets/ticks/projections/data/") == ["year=2023/data.parquet", "year=2024/data.parquet"]


def test_by_default_the_stored_value_stands_with_a_warning_and_switching_applies_to_history(site):
    configure(site)
    load(site, "1", A=days("2024-01-01", 1, 2, 3))
    warning = load(site, "2", A=days("2024-01-02", 20, 30, 4)).err
    assert all(part in warning for part in ("2 stored values", "A on 2024-01-02 is 2", "now 20", "revisions: latest"))
    assert shown(site, "A") == days("2024-01-01", 1, 2, 3, 4)

    configure(site, "revisions: latest")
    site.cli("run")
    assert shown(site, "A") == days("2024-01-01", 1, 20, 30, 4)
    assert shown(site, "A", "--as-of", versions(site, "rates")[0]["version_id"]) == days("2024-01-01", 1, 2, 3)

    configure(site, "revisions: first")
    site.cli("run")
    assert shown(site, "A") == days("2024-01-01", 1, 2, 3, 4)


def test_a_value_that_returns_to_the_stored_one_is_no_revision(site):
    configure(site)
    load(site, "1", A=days("2024-01-01", 1))
    load(site, "2", A=days("2024-01-01", 2))
    answer = load(site, "3", A=days("2024-01-01", 1, 5))
    assert "revised" not in answer.err and "1 new, 1 duplicate" in answer.out


def test_a_blank_an_absent_row_and_a_removed_file_erase_nothing(site):
    configure(site, "revisions: latest")
    load(site, "1", A=days("2024-01-01", 1, 2, 3))
    (site.folder / "in/1.csv").unlink()
    load(site, "2", A=days("2024-01-02", None, 30))
    assert shown(site, "A") == days("2024-01-01", 1, 2, 30)


@pytest.mark.parametrize(("revisions", "value"), [("first", 1), ("latest", 2)])
def test_files_of_one_run_count_in_the_order_of_their_paths(site, revisions, value):
    configure(site, f"revisions: {revisions}")
    site.put("in/b.csv", wide(A={"2024-01-01": 2}))
    load(site, "a", A={"2024-01-01": 1})
    assert shown(site, "A") == {"2024-01-01": value}


def test_a_version_holds_only_what_is_new_or_changed_and_never_changes(any_store):
    site = any_store
    configure(site, "revisions: latest")
    load(site, "1", A=days("2023-12-30", 1, 2, 3), B=days("2023-12-30", 7, 8, 9))
    root = "datasets/rates/versions/"
    before = {key: site.store.get(root + key) for key in keys(site, root)}
    answer = load(site, "2", A=days("2023-12-30", 1, 2.5, 3, 4), B=days("2023-12-30", 7, 8, 9))
    assert "1 new, 5 duplicate, 1 revised" in answer.out
    load(site, "3", A=days("2023-12-30", 1))

    first, second = versions(site, "rates")
    assert (first["data_points_count"], first["series_count"]) == (6, 2)
    assert {
        "dataset_id": "rates",
        "data_points_count": 2,
        "series_count": 1,
        "series_codes": ["A"],
        "date_range": {"min_obs_time": "2023-12-31T00:00:00Z", "max_obs_time": "2024-01-02T00:00:00Z"},
        "partitions": ["year=2023", "year=2024"],
        "partition_strategy": "year",
    }.items() <= second.items()
    assert all(key.startswith(f"{root}{second['version_id']}/data/year=") for key in second["parquet_files"])
    held = pa.concat_tables(pq.ParquetFile(site.store.path(key)).read() for key in second["parquet_files"])
    assert held.column_names == ["obs_time", "internal_series_code", "value"]
    assert observed(held) == {("A", "2023-12-31"): 2.5, ("A", "2024-01-02"): 4}
    assert site.store.get("datasets/rates/index/current_version.txt").decode() == second["version_id"]
    assert before == {key: site.store.get(root + key) for key in before}

    projection = manifest(site, "datasets/rates/projections/manifest.json")
    assert projection["projected_versions"] == [first["version_id"], second["version_id"]]
    assert (projection["total_data_points"], projection["partitions"]) == (7, ["year=2023", "year=2024"])
    assert projection["last_projection_date"] >= second["created_at"]
    manifests = [key for key in keys(site, "") if key.endswith(".json")]
    assert all("format_version" in json.loads(site.store.get(key)) for key in manifests)


def test_series_picks_renames_and_describes_and_the_catalog_follows(site):
    configure(site, "prefix: us., series: {A: {code: TEN, name: Ten years, unit: percent, frequency: daily}, B: TWO}")
    load(site, "1", A={"2024-01-01": 1}, C={"2024-01-01": 3})
    assert site.ledger("SELECT code, name, unit, frequency FROM series") == [
        ("us.TEN", "Ten years", "percent", "daily")
    ]
    load(site, "2", B={"2024-01-01": 2})
    assert site.rows("rates") == [("2024-01-01", "us.TEN", "1"), ("2024-01-01", "us.TWO", "2")]
    assert site.ledger("SELECT id FROM datasets") == [("rates",)]
    assert sorted(site.ledger("SELECT dataset_id, series_code FROM dataset_series")) == [
        ("rates", "us.TEN"),
        ("rates", "us.TWO"),
    ]


def test_a_prefix_of_the_files_name_keeps_equal_headers_apart(site):
    configure(site, 'prefix: "{stem}."')
    site.put("in/AAPL.csv", wide(Close={"2024-01-02": 1}))
    load(site, "MSFT", Close={"2024-01-02": 1})
    assert site.rows("rates") == [("2024-01-02", "AAPL.Close", "1"), ("2024-01-02", "MSFT.Close", "1")]


def test_a_failed_check_publishes_nothing_and_quarantine_keeps_the_rest(site):
    configure(site, "checks: [value > 0]")
    load(site, "1", A=days("2024-01-01", 1))
    site.put("in/2.csv", wide(A=days("2024-01-02", -2, 3)))
    error = site.cli("run", status=1).err
    assert "in/2.csv" in error and "value > 0" in error and "2024-01-02" in error
    assert shown(site, "A") == days("2024-01-01", 1)
    configure(site, "checks: [value > 0], bad_rows: quarantine")
    assert "1 quarantined" in site.cli("run").out
    assert shown(site, "A") == {"2024-01-01": 1, "2024-01-03": 3}


def test_rows_older_than_the_reprocess_window_are_held_until_a_backfill_of_their_range(site):
    configure(site, "revisions: latest, reprocess_window: 7d")
    stored = {"2023-06-01": 1, "2024-01-01": 2, "2024-03-01": 3}
    load(site, "1", A=stored)
    late = {"2023-06-01": 10, "2024-01-01": 2, "2024-01-15": 20, "2024-02-23": 30}
    answer = load(site, "2", A=late)
    assert "2 held" in answer.out and "tradex backfill rates" in answer.err
    assert shown(site, "A") == stored | {"2024-02-23": 30}
    assert [value for _, _, value in site.rows("rates", "--held")] == ["10", "20"]
    assert site.status()["datasets"]["rates"]["held_rows"] == 2

    site.cli("backfill", "rates", "--from", "2024-01-01")
    assert shown(site, "A") == stored | late | {"2023-06-01": 1}
    site.project().backfill("rates")
    assert shown(site, "A") == stored | late
    assert site.rows("rates", "--held") == []


@pytest.mark.parametrize("revisions", ["first", "latest"])
def test_a_retracted_file_leaves_the_present_and_stays_in_the_past(site, revisions):
    configure(site, f"revisions: {revisions}")
    load(site, "good", A=days("2024-01-01", 1))
    load(site, "bad", A=days("2024-01-01", 1, 99), B=days("2024-01-01", 5))
    mistaken = versions(site, "rates")[-1]["version_id"]
    site.cli("retract", "rates", "in/bad.csv")
    site.cli("run")
    assert site.rows("rates") == [("2024-01-01", "A", "1")]

    answer = load(site, "right", A=days("2024-01-01", 1, 2))
    assert "1 new, 1 duplicate, 0 replaced" in answer.out and "revised" not in answer.err
    site.cli("backfill", "rates")
    assert shown(site, "A") == days("2024-01-01", 1, 2)
    assert shown(site, "A", "--as-of", mistaken) == days("2024-01-01", 1, 99)
    assert shown(site, "B", "--as-of", mistaken) == days("2024-01-01", 5)


def test_a_value_cut_from_an_unfinished_last_line_is_replaced_when_the_file_grows(site):
    configure(site)
    site.put("in/a.csv", "date,A\n2024-01-01,1.25\n2024-01-02,4")
    site.cli("run")
    assert shown(site, "A") == days("2024-01-01", 1.25, 4)
    site.put("in/a.csv", "date,A\n2024-01-01,1.25\n2024-01-02,41.5\n2024-01-03,7\n")
    assert "revised" not in site.cli("run").err
    assert shown(site, "A") == days("2024-01-01", 1.25, 41.5, 7)


@pytest.mark.local_runner("a fake clock")
def test_a_row_in_the_future_is_stored_and_reaches_metrics_when_its_time_comes(site):
    site.configure("datasets: {rates: {kind: series, source: {files: a.csv}}}\nmetrics: {twice: A * 2}")
    site.put("a.csv", wide(A={"2025-01-10": 1, "2025-02-01": 2}))
    clock = FakeClock("2025-01-15")
    site.project(clock=clock).run()
    assert (len(shown(site, "A")), shown(site, "twice")) == (2, {"2025-01-10": 2})
    clock.set("2025-02-02")
    site.project(clock=clock).run()
    assert shown(site, "twice") == {"2025-01-10": 2, "2025-02-01": 4}
    assert shown(site, "twice", "--as-of", "2025-01-20") == {"2025-01-10": 2}


@pytest.mark.parametrize(
    ("header", "first", "second", "code", "codes"),
    [
        ("shop,sales", "N,1 S,2", "N,3", "{shop}", "N S"),
        ("shop,sales", "N,1", "N,3 S,2", "{shop}", "N S"),
        ("shop,sales,cost", "N,1,1 S,2,2", "N,3, S,3,", "{shop}.{column}", "N.cost N.sales S.cost S.sales"),
        ("country,metric,value", "FR,a,1 DE,a,2", "FR,b,3 DE,b,4", "{country}.{metric}", "DE.a DE.b FR.a FR.b"),
        ("country,metric,value", "FR,a,1 DE,a,2", "FR,a,3 FR,b,4", "{country}.{metric}", "DE.a FR.a FR.b"),
        ("ticker,close ticker,volume", "A,1", "A,900", "{ticker}.{column}", "A.close A.volume"),
    ],
)
def test_files_that_would_split_a_series_or_join_two_are_offered_the_code_for_both(
    site, header, first, second, code, codes
):
    configure(site)
    for day, rows in ((1, first), (2, second)):
        lines = [f"date,{header.split()[1 - day]}", *(f"2024-01-0{day},{row}" for row in rows.split())]
        site.put(f"in/{day}.csv", "\n".join(lines) + "\n")
        answer = site.cli("run", status=day - 1)
    assert f'set code: "{code}"' in answer.err
    configure(site, f'code: "{code}"')
    site.cli("run")
    assert sorted({code for _, code, _ in site.rows("rates")}) == codes.split()


def test_a_file_may_bring_a_label_after_the_earlier_files_have_expired(site):
    configure(site, "keep: {raw: 1d, versions: 1d}")
    for day, header in enumerate(["value", "value", "close"], 1):
        site.put(f"in/{day}.csv", f"date,ticker,{header}\n2024-01-0{day},A,{day}\n")
        site.project(clock=FakeClock(f"2025-0{day}-01")).run()
        site.cli("vacuum")
    assert list(shown(site, "A").values()) == [1, 2, 3]


def test_files_that_only_a_folder_tells_apart_are_no_revisions(site):
    site.configure("datasets:\n  rates: {kind: series, source: {files: 'in/**/*.csv'}, revisions: latest}")
    for year in (2023, 2024):
        site.put(f"in/ticker=A/year={year}/0.csv", f"date,close\n{year}-01-01,1\n")
        site.cli("run")
    site.put("in/ticker=B/year=2024/0.csv", "date,close\n2024-01-01,9\n")
    assert "a dataset for each folder" in site.cli("run", status=1).err
    assert list(shown(site, "close").values()) == [1, 1]


@pytest.mark.parametrize(
    ("settings", "second", "codes"),
    [
        ("", "date,country,exports,imports\n2024-01-01,US,1,3", "DE US exports imports"),
        ('prefix: "{stem}."', "date,country,cpi,core\n2024-01-01,US,1,3", "a.DE a.US b.core b.cpi"),
    ],
)
def test_files_of_other_measures_or_prefixes_may_have_other_templates(site, settings, second, codes):
    configure(site, settings)
    site.put("in/a.csv", "date,country,cpi\n2024-01-01,US,1\n2024-01-01,DE,2\n")
    site.put("in/b.csv", second + "\n")
    site.cli("run")
    assert sorted(code for _, code, _ in site.rows("rates")) == codes.split()


@pytest.mark.parametrize(
    ("folders", "headers", "labels", "warns"),
    [
        ("a b", "value,batch_id value,batch_id", ",b1 ,b2", False),
        ("run_id=1 run_id=2", "value value", " ", False),
        ("a b", "close ClosePrice", " ", False),
        ("a b", "price last", " ", True),
        ("a b", "value,currency value,currency", ",HRK ,EUR", True),
        ("feed_id=1 feed_id=2", "value value", " ", True),
    ],
)
def test_files_that_may_well_be_of_one_series_are_loaded(site, folders, headers, labels, warns):
    site.configure("datasets:\n  rates: {kind: series, source: {files: 'in/**/*.csv'}}")
    files = zip(folders.split(), headers.split(), labels.split(" "), strict=True)
    for day, (folder, header, label) in enumerate(files, 1):
        rows = "".join(f"2024-01-0{day},{country},{day}{label}\n" for country in ("FR", "DE"))
        site.put(f"in/{folder}/0.csv", f"date,country,{header}\n{rows}")
        answer = site.cli("run")
    assert (list(shown(site, "FR").values()), "keep them apart" in answer.err) == ([1, 2], warns)


@pytest.mark.local_runner("a patch")
def test_a_retraction_reads_only_its_periods_unless_it_takes_a_template_with_it(site, monkeypatch):
    configure(site)
    text = "date,shop,{0}\n{1}-01-01,N,1\n{1}-01-01,{2},2\n"
    for name, *cells in [("a", "sales", 2023, "S"), ("b", "sales", 2023, "S"), ("c", "value", 2024, "W")]:
        site.put(f"in/{name}.csv", text.format(*cells) + "2023-01-02,N,1\n" * (name == "b"))
    site.cli("run")
    read, original = set(), builder.read_claims
    monkeypatch.setattr(builder, "read_claims", lambda *given: read.add(given[-1].path) or original(*given))
    site.cli("retract", "rates", "in/b.csv")
    assert read == {"in/a.csv", "in/b.csv"}
    site.cli("retract", "rates", "in/a.csv")
    site.put("in/d.csv", "date,shop,sales\n2025-01-01,N,1\n")
    site.cli("run")


@pytest.mark.local_runner("the reading is the same on either")
@pytest.mark.parametrize(
    ("later", "warning"),
    [
        ("date,A\n2022,20\n2023,24\n", "in/b.csv has A by year, and an earlier file by month"),
        ("date,A\n2023-Q1,20\n2023-Q2,24\n", "in/b.csv has A by quarter, and an earlier file by month"),
        ("date,B\n2022,20\n2023,24\n", None),
        ("date,A\n2023-02-01,5\n2023-03-01,6\n", None),
        ("date,A\nMar 2023,5\nApr 2023,6\n", None),
    ],
)
def test_a_series_that_comes_in_another_length_of_period_gets_a_warning(site, later, warning):
    configure(site, "revisions: latest")
    site.put("in/a.csv", "date,A\n2023-01,1\n2023-02,2\n")
    site.cli("run")
    site.put("in/b.csv", later)
    said = site.cli("run").err
    assert warning in said if warning else "earlier file" not in said


@pytest.mark.local_runner("the reading is the same on either")
def test_a_retracted_file_is_not_compared_with_later_ones(site):
    configure(site, "revisions: latest")
    for name, text in {"a": "2023-01,1\n2023-02,2", "b": '2020,"1,25"\n2021,2'}.items():
        site.put(f"in/{name}.csv", f"date,A\n{text}\n")
        site.cli("run")
    site.cli("retract", "rates", "in/b.csv")
    site.put("in/c.csv", "date,A\n2024-01,1.500\n2024-02,2.500\n")
    assert "earlier file" not in site.cli("run").err


SDMX = "DATAFLOW,REF_AREA,ADJUSTMENT,TIME_PERIOD,OBS_VALUE,UNIT_MULT,OBS_STATUS\n"


@pytest.mark.local_runner("the reading is the same on either")
@pytest.mark.parametrize(
    ("settings", "text", "first", "second", "warns"),
    [
        ("", SDMX + "X(1.0),{},Y,2023-Q1,5,6,A\n", "DE", "FR", True),
        ("", SDMX + "X(1.0),DE,{0},2023-Q1,5,6,A\nX(1.0),FR,Y,2023-Q1,7,6,A\n", "Y", "N", True),
        ("code: REF_AREA", SDMX + "X(1.0),DE,Y,2023-Q1,5,{},A\n", "6", "9", True),
        ("code: REF_AREA", SDMX + "X(1.0),DE,{},2023-Q1,5,6,A\n", "Y", "N", False),
        ("", SDMX + "X(1.{0}),DE,Y,2023-Q1,5,6,A{0}\n", "0", "1", False),
        ("", "Code,Scale,2022,2023\nGDP,{},1,2\nPOP,Units,3,4\n", "Millions", "Billions", True),
        ("", "Code,Scale,2022,2023\nGDP,{},1,2\nPOP,Units,3,4\n", "Millions", "millions", False),
        ("", "Unit:,Percent,{}\nTime Period,A,B\n2023-01,1,2\n2023-02,3,4\n", "Millions", "Billions", True),
        ("", "Price,Close,Open\nTicker,{0},{0}\nDate,,\n2023-01-02,1,2\n2023-01-03,3,4\n", "X", "Y", True),
        ("", "Series Id:,{}\n\nYear,Jan,Feb,Mar,Apr\n2022,1,2,3,4\n2023,5,6,7,8\n", "CU1", "LN2", True),
        ("", "Line,,2022,2023\n1,GDP,1,2\n2,{},3,4\n", "Goods", "Services", True),
    ],
)
def test_a_series_whose_unit_or_subject_changes_gets_a_warning(site, settings, text, first, second, warns):
    configure(site, settings)
    said = []
    for name, label in {"a": first, "b": second}.items():
        site.put(f"in/{name}.csv", text.format(label))
        said.append(f'where an earlier file has "{first}"' in site.cli("run").err)
    assert said == [False, warns]


@pytest.mark.local_runner("the reading is the same on either")
def test_the_unit_of_a_retracted_file_is_forgotten(site):
    configure(site)
    for year, (name, unit) in enumerate({"a": "kg", "b": "t", "c": "kg"}.items(), 2021):
        site.put(f"in/{name}.csv", f"year,series,unit,value\n{year},A,{unit},1\n")
        assert ("earlier file" in site.cli("run").err) == (name == "b")
        if name == "b":
            site.cli("retract", "rates", "in/b.csv")


@pytest.mark.parametrize(("later", "warns"), [("2.5 2.4 2.2", True), ("1.5 1.6 1.8", False)])
def test_headers_by_quarter_that_share_no_value_may_be_contracts_and_not_vintages(site, later, warns):
    configure(site)
    rows = (f"2024-01-0{day},1.{day + 4},{value}\n" for day, value in enumerate(later.split(), 1))
    site.put("in/1.csv", "date,GAS25Q1,GAS25Q2\n" + "".join(rows))
    assert ("list them under series" in site.cli("run").err) == warns


def test_a_file_that_loses_a_series_gets_a_warning_whose_advice_removes_it(site):
    configure(site, "revisions: latest")
    site.put("in/other.csv", "date,Tax,Fees\n2024-01-01,1,1\n")
    for lines, warns in [("Rent,Heat,Van", False), ("Rent,Van,Heat", False), ("Rent,Heat,Car", True)]:
        site.put("in/budget.csv", f"date,{lines}\n2024-01-01,5,5,5\n")
        assert ("no longer has Van," in site.cli("run").err) == warns
    site.cli("retract", "rates", "in/budget.csv")
    site.put("in/budget.csv", "date,Rent,Heat,Car\n2024-01-01,5,5,5\n\n")
    site.cli("run")
    assert sorted(code for _, code, _ in site.rows("rates")) == ["Car", "Fees", "Heat", "Rent", "Tax"]


def test_a_file_that_moves_on_in_time_may_lack_a_series_with_no_warning(site):
    configure(site)
    for day, header in enumerate(["Rent,Heat,Van", "Rent,Heat,Car"], 1):
        site.put("in/latest.csv", f"date,{header}\n2024-01-0{day},5,5,5\n")
        assert "no longer has" not in site.cli("run").err
