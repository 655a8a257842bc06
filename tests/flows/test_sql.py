"""SQL reports and `tradex sql`."""

import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import duckdb
import pyarrow as pa
import pytest

from tests.support.sites import Site
from tradex.config.loader import parse_project
from tradex.errors import FormulaError
from tradex.gold.sql import syntax as sql_syntax
from tradex.gold.sql.engine import table_names

PROJECT = """
timezone: America/Lima
datasets:
  sales: {source: {files: sales*.csv}, event_time: at, columns: {amount: decimal(2)}}
  Visits: {source: {files: visits*.csv}, event_time: at}
  shops: {source: {files: shops.csv}, key: [shop]}
  rates: {kind: series, source: {files: rates_*.csv}, vintage: filename}
aggregators:
  totals: {from: sales, by: [shop], measures: {total: sum(amount)}}
metrics:
  rate.doubled: R * 2
"""
DEFINITION = parse_project(PROJECT, "test")


def fill(site, reports=""):
    site.configure(PROJECT + reports)
    site.put("sales.csv", "at,shop,amount\n2024-01-30 23:30,2,1.10\n2024-01-31 10:00,1,2.20\n2024-02-02 10:00,1,4.40\n")
    site.put("visits.csv", "at,shop\n2024-01-30 09:00,1\n2024-01-31 09:00,2\n")
    site.put("shops.csv", "shop,name\n2,Mill\n1,Harbour\n")
    site.put("rates_2024-03-01.csv", "date,R\n2024-01-01,1\n2024-02-01,2\n")
    site.put("rates_2024-04-01.csv", "date,R\n2024-02-01,3\n")


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("sql") / "it's [a] year=1 *")
    fill(site)
    site.cli("run")
    return site


def ask(site, query, *options):
    return site.cli("sql", query, "--format", "csv", *options).out.splitlines()


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("select * from SALES a, sales b, visits -- shops", ["sales", "Visits"]),
        ("with sales as (from shops) from sales", ["shops"]),
        ("with sales as (from sales) from sales", ["sales"]),
        ("from (with shops as (select 1) from shops), shops", ["shops"]),
        ("with recursive n(i) as (select 1 union all select i + 1 from n where i < 3) from n", []),
        ("select 'from shops', (select max(value) from \"rate.doubled\")", ["rate.doubled"]),
    ],
)
def test_a_query_depends_on_the_tables_that_it_reads(query, names):
    assert table_names(query, DEFINITION) == names


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("from sale", 'Did you mean "sales"'),
        ("from rate.doubled", 'double quotes in SQL: "rate.doubled"'),
        ("from totals", "is an aggregator"),
        ("selec 1", "syntax error"),
        ("", "one SELECT"),
        ("select 1; select 2", "one SELECT"),
        ("set threads = 2", "one SELECT"),
        ("copy sales to 'out.csv'", "one SELECT"),
        ("load json", "one SELECT"),
        ("pivot sales on shop", "must list its columns"),
        ("from 'shops.csv'", "no dataset, report or metric"),
        ("select (from read_text('shops.csv'))", "cannot call read_text"),
        ("from query('select 1')", "cannot call query"),
        ("select current_setting('threads')", "cannot call current_setting"),
        pytest.param("select 1" + " " * 1_000_000, "at most 1,000,000", id="long"),
    ],
    ids=lambda value: value[:30],
)
def test_anything_but_one_select_over_the_projects_names_is_refused(query, message):
    with pytest.raises(FormulaError, match=message):
        table_names(query, DEFINITION)


def test_duckdb_itself_refuses_a_file_that_the_check_of_the_query_would_miss(filled, tmp_path, monkeypatch):
    (tmp_path / "other.csv").write_text("a\nprivate\n")
    monkeypatch.setattr(sql_syntax, "_ROW_MAKERS", {"read_csv"})
    answer = filled.cli("sql", f"from read_csv('{tmp_path}/other.csv')", status=1)
    assert "Permission Error" in answer.err and "private" not in answer.out


def test_days_are_cut_in_the_projects_timezone(filled):
    assert ask(filled, 'select "at"::date d, sum(amount) s from sales group by d limit 1') == ["d,s", "2024-01-30,1.10"]


def test_results_take_our_column_types(filled):
    query = "select sum(shop) a, timestamp '2024-01-01 12:00' b, [1, 2] c, 1.5::float d, 1 a from shops"
    assert ask(filled, query) == ["a,b,c,d,a_1", '3,2024-01-01T12:00:00-05:00,"[1, 2]",1.5,1']


def test_a_column_that_only_letter_case_tells_from_another_is_not_read_as_that_one(site):
    site.configure("datasets: {d: {source: {files: a.csv}}}\nreports: {a: {from: d, derive: {Shop: upper(shop)}}}")
    site.put("a.csv", "shop\nmill\n")
    site.cli("run")
    assert '"Shop_1"' in site.cli("sql", 'select "Shop" from a', status=2).err
    assert ask(site, "select shop, Shop_1 from a")[1:] == ask(site, "from a")[1:] == ["mill,MILL"]
    assert ask(site, "select plain.Shop from a, d as plain")[1:] == ["mill"]
    site.cli("sql", "select d.Shop from a as d, d as plain", status=2)


def test_rows_have_a_fixed_order_that_keeps_the_querys_own(filled):
    assert ask(filled, "select a.shop, b.shop from shops a, shops b")[1:] == ["1,1", "1,2", "2,1", "2,2"]
    assert ask(filled, "select shop, -amount from sales order by shop")[1:] == ["1,-4.40", "1,-2.20", "2,-1.10"]
    assert ask(filled, "with s as (from sales order by amount desc) select amount from s")[1:] == [
        "4.40",
        "2.20",
        "1.10",
    ]


def test_series_and_metrics_are_read_as_show_gives_them_now_and_earlier(filled):
    query = 'select series, value from (from rates union all from "rate.doubled") where month(obs_time) = 2'
    assert ask(filled, query)[1:] == ["R,3", "rate.doubled,6"]
    assert ask(filled, query, "--as-of", "2024-03-15")[1:] == ["R,2", "rate.doubled,4"]


def test_errors_give_duckdbs_cause_and_leave_no_output_file(filled, tmp_path):
    assert '"amount"' in filled.cli("sql", "select amont from sales", status=2).err
    assert "Mill" in filled.cli("sql", "select name::int from shops", "-o", tmp_path / "x.csv", status=1).err
    late = "select if(range < 900000, range, error('too far')) from range(1000000)"
    assert "too far" in filled.cli("sql", late, "-o", tmp_path / "x.csv", status=1).err
    assert not list(tmp_path.iterdir())


@pytest.mark.both_runners
def test_a_report_reads_up_to_its_inputs_lowest_watermark_and_follows_them(site):
    counts = '(FROM visits SELECT count(*)), (FROM "rate.doubled" SELECT count(*))'
    query = f"SELECT sum(amount), {counts} FROM sales JOIN shops USING (shop)"
    fill(site, f"reports:\n  seen:\n    sql: {query}\n")
    site.cli("run")
    assert site.rows("seen") == [("1.10", "2", "1")]
    assert ask(site, query)[1:] == ["7.70,2,2"]
    site.put("visits2.csv", "at,shop\n2024-03-01 09:00,1\n")
    site.cli("run")
    assert site.rows("seen") == [("3.30", "2", "2")]


def test_a_wrong_report_fails_with_its_line_and_spares_the_others(site):
    reports = ["good: {sql: FROM shops}", "typo: {sql: SELECT nam FROM shops}", "dated: {sql: SELECT current_date}"]
    fill(site, "\n  ".join(["reports:", *reports]))
    answer = site.cli("run", status=None)
    assert answer.status and "line 13: Binder Error" in answer.err and "cannot use current_date" in answer.err
    assert len(site.rows("good")) == 2


def test_a_run_with_nothing_new_does_not_start_duckdb(site):
    fill(site, "reports:\n  all: {sql: FROM sales}\n")
    site.cli("run")
    code = "import sys, tradex; tradex.Project(sys.argv[1]).run(); print('duckdb' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, site.folder], text=True) == "False\n"
    site.configure(PROJECT + "reports:\n  all: {sql: FROM shops}\n")
    site.cli("run")
    assert len(site.rows("all")) == 2


def test_queries_over_many_chunks_and_a_new_column_equal_duckdbs_over_the_rows(site):
    draw, start = random.Random(3), datetime(2024, 1, 1, tzinfo=UTC)
    site.configure("datasets: {t: {event_time: ts}}")
    batches = []
    for more in ({}, {"w": list(range(300))}):
        times = [start + timedelta(minutes=draw.randrange(200_000)) for _ in range(300)]
        numbers = {name: [draw.choice([None, *range(9)]) for _ in times] for name in "kv"}
        batches.append(pa.table({"ts": times, **numbers, **more}))
        site.project().write("t", batches[-1])
    with duckdb.connect() as db:
        db.register("t", pa.concat_tables(batches, promote_options="default"))
        for query in (
            "select a.k, count(*) n, sum(b.w) s from t a join t b on a.k = b.v group by 1",
            "select distinct k, v from t where w is null",
            "select k, v from t except select v, k from t",
            "select distinct on (k) k, w from t order by k, w desc nulls last",
            "select k, sum(v) filter (w > 9) s from t group by rollup (k)",
            "select k, rank() over (order by v) r from t where k in (select v from t) qualify r > 99",
        ):
            found = [tuple(row.values()) for row in site.cli("sql", query, "--format", "json").json()]
            assert sorted(found, key=repr) == sorted(db.sql(query).fetchall(), key=repr), query


def test_lists_and_intervals_keep_their_types_from_query_to_query(site):
    site.configure("""
        datasets:
          trips: {source: {files: trips.csv}, event_time: day}
        reports:
          staged: {sql: "SELECT day, to_days(n) AS took, [note, NULL, ''] AS notes, {'n': n} AS more FROM trips"}
          passed_on: {sql: FROM staged}
          longest: {sql: "SELECT day(max(took)), sum(len(notes)), min(notes[1]), sum(more.n) FROM passed_on"}
          as_text: {sql: "SELECT count(*) FROM staged WHERE took LIKE '9%'"}
        """)
    site.put("trips.csv", 'day,n,note\n2024-01-01,9,NULL it\n2024-02-01,10,"A, b\']"\n')
    site.cli("run")
    assert (site.rows("longest"), site.rows("as_text")) == ([("10", "6", "A, b']", "19")], [("1",)])
    assert list(site.project().read("longest", as_of="2100-01-01").iloc[0]) == [10, 6, "A, b']", 19]
    assert site.cli("sql", "SELECT max(took) AS t FROM staged", "--format", "csv").out == "t\n10 days\n"


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ("(2::HUGEINT ** 63)::UBIGINT", "::VARCHAR"),
        ("1500.5::DECIMAL(38, 16) * 1.1::DECIMAL(38, 20)", "::DECIMAL(18, 6)"),
    ],
)
def test_a_number_that_does_not_fit_is_told_how_to(site, value, advice):
    site.configure("datasets: {sales: {}}")
    assert advice in site.cli("sql", f"SELECT {value}", status=1).err
