"""Which plan a query gets, and what a change then costs."""

import json
from datetime import UTC, datetime

import duckdb
import pyarrow as pa
import pytest

from tests.flows.test_sql_properties import manifest
from tradex.clock import HOUR
from tradex.errors import FormulaError
from tradex.gold.sql import engine, recipes, slices, syntax
from tradex.gold.sql.lineage import looks_ahead, time_column
from tradex.gold.sql.times import Time
from tradex.publish.coverage import TimeColumn

EVENTS = pa.schema(
    {"ts": pa.timestamp("us", "UTC"), "shop": pa.int64(), "amount": pa.decimal128(18, 2), "weight": pa.float64()}
)
SCHEMAS = (("sales", EVENTS), ("visits", EVENTS), ("shops", pa.schema({"shop": pa.int64(), "name": pa.string()})))


@pytest.mark.parametrize(
    ("query", "plan"),
    [
        ("SELECT amount * 2 FROM sales WHERE shop > 1", "chunks"),
        ("SELECT name, amount FROM sales LEFT JOIN shops USING (shop)", "chunks"),
        ("SELECT ts::DATE, count(DISTINCT shop) FROM sales GROUP BY 1", "periods"),
        ("SELECT shop, date_trunc('week', ts), median(weight) FROM sales GROUP BY ALL", "periods"),
        ("SELECT year(ts), month(ts), sum(weight) FROM sales GROUP BY ALL", "periods"),
        ("SELECT ts::DATE, sum(s.weight) FROM sales s FULL JOIN visits USING (ts) GROUP BY 1", "periods"),
        ("FROM sales QUALIFY row_number() OVER (PARTITION BY shop, ts::DATE ORDER BY ts) = 1", "periods"),
        ("SELECT shop, sum(amount) AS total, avg(amount) FROM sales GROUP BY 1 HAVING total > 1 ORDER BY 2", "totals"),
        ("SELECT count(*), sum(1), max(ts) + INTERVAL 1 DAY FROM sales", "totals"),
        (
            "WITH a AS (FROM sales), b AS (SELECT shop, min(weight) w FROM a GROUP BY 1) FROM b NATURAL JOIN shops",
            "totals",
        ),
        ("SELECT shop, sum(weight) FROM sales GROUP BY 1", "sum() of floats"),
        ("SELECT count(DISTINCT shop) FROM sales", "count(DISTINCT)"),
        ("SELECT count(*), wavg(amount, shop) FROM sales", "across periods"),
        ("SELECT count(*), list(1) FROM sales", "list()"),
        ("SELECT sum(amount) OVER (ORDER BY ts) FROM sales", "a window"),
        ("FROM sales LIMIT 3", "LIMIT"),
        ("FROM sales JOIN visits USING (shop)", "joins rows of sales and visits"),
        ("FROM shops LEFT JOIN sales USING (shop)", "keeps rows that match none of sales"),
        ("FROM shops ASOF JOIN sales USING (shop)", "keeps rows that match none of sales"),
        ("SELECT shop FROM sales UNION ALL SELECT 1", "rows that have none"),
        ("FROM sales USING SAMPLE 10% (bernoulli, 1)", "SAMPLE"),
        ("SELECT shop FROM sales ORDER BY amount", "not ordered by its own columns"),
        ("FROM shops", "no table with an event time"),
    ],
)
def test_a_query_gets_the_first_plan_that_is_proved(query, plan):
    events = tuple((name, (("ts", Time()),)) for name in ("sales", "visits"))
    recipe = recipes.choose(engine.Query(query, SCHEMAS, "UTC"), events, None)
    assert plan == recipe.kind or plan in recipe.doubt


@pytest.mark.parametrize(
    ("query", "column"),
    [
        ("SELECT ts::DATE AS d, ts AS t FROM sales", TimeColumn(("t",))),
        ("SELECT (ts - INTERVAL 7 HOUR)::DATE d, count(*) FROM sales GROUP BY 1", TimeColumn(("d",), "day", 7 * HOUR)),
        ("SELECT year(ts) y, month(ts) m, count(*) FROM sales GROUP BY ALL", TimeColumn(("y", "m"), "month")),
        ("SELECT shop, max(ts) FROM sales GROUP BY 1", None),
        ("SELECT name, ts FROM shops LEFT JOIN sales USING (shop)", None),
        ("SELECT date_trunc('week', ts::DATE + 1)::DATE - 1 w FROM sales", TimeColumn(("w",), "week", 6 * 24 * HOUR)),
        ("SELECT date_trunc('month', date_trunc('week', ts)) FROM sales", None),
        ("SELECT date_trunc('month', ts) - INTERVAL 1 DAY FROM sales", None),
        ("SELECT ts, sum(amount) OVER (ORDER BY ts) FROM sales", TimeColumn(("ts",))),
        ("FROM sales QUALIFY row_number() OVER (PARTITION BY shop ORDER BY ts) = 1", TimeColumn(("ts",))),
        ("FROM sales QUALIFY rank() OVER (PARTITION BY ts::DATE ORDER BY ts DESC) = 1", TimeColumn(("ts",))),
        ("FROM sales QUALIFY row_number() OVER (PARTITION BY shop ORDER BY ts DESC) = 1", None),
        ("FROM sales QUALIFY rank() OVER (PARTITION BY last_day(ts) ORDER BY ts DESC) = 1", None),
        ("FROM sales QUALIFY ts = max(ts) OVER (PARTITION BY shop)", None),
        ("SELECT DISTINCT ON (shop) * FROM sales ORDER BY shop, ts DESC", None),
        ("FROM sales WHERE ts > (SELECT max(ts) FROM sales) - INTERVAL 30 DAY", None),
        ("FROM sales s WHERE ts = (SELECT max(ts) FROM sales WHERE shop = s.shop)", None),
        ("FROM sales JOIN (SELECT shop, max(ts) ts FROM sales GROUP BY 1) USING (shop, ts)", None),
        ("FROM sales JOIN (SELECT shop, max(ts) m FROM sales GROUP BY 1) USING (shop)", TimeColumn(("ts",))),
        ("FROM sales ORDER BY amount DESC LIMIT 3", None),
        ("FROM sales ORDER BY ts DESC LIMIT 3", None),
        ("FROM sales JOIN (SELECT max(ts) m FROM sales) ON ts > m - INTERVAL 3 DAY", None),
        ("FROM sales ORDER BY ts LIMIT 10000", TimeColumn(("ts",))),
        ("SELECT ts, (SELECT max(ts) FROM sales) AS as_of FROM sales WHERE amount > 0", TimeColumn(("ts",))),
        ("SELECT ts, lead(amount) OVER (ORDER BY ts DESC) FROM sales", TimeColumn(("ts",))),
        ("SELECT ts::DATE d, max(ts) FROM sales GROUP BY 1", TimeColumn(("d",), "day")),
    ],
)
def test_a_report_is_cut_by_its_finest_column_that_comes_from_the_event_time(query, column):
    assert time_column(engine.Query(query, SCHEMAS, "UTC"), {"sales": TimeColumn(("ts",)), "shops": None}) == column


@pytest.mark.parametrize(
    ("query", "does"),
    [
        ("SELECT ts, amount / sum(amount) OVER (PARTITION BY shop) FROM sales", True),
        ("SELECT ts, amount / sum(amount) OVER (PARTITION BY ts::DATE) FROM sales", True),
        ("SELECT ts, amount / (SELECT sum(amount) FROM sales) FROM sales", True),
        ("SELECT ts, rank() OVER (ORDER BY amount) FROM sales", True),
        ("SELECT ts, lead(amount) OVER (ORDER BY ts) FROM sales", True),
        ("SELECT ts, avg(amount) OVER (ORDER BY ts ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING) FROM sales", True),
        ("SELECT ts, sum(amount) OVER (ORDER BY ts), lag(amount) OVER (ORDER BY ts) FROM sales", False),
        ("SELECT ts::DATE d, sum(amount) / sum(sum(amount)) OVER (PARTITION BY d) FROM sales GROUP BY d, shop", False),
        ("SELECT year(ts) y, month(ts) m, count(*) FROM sales GROUP BY ALL", False),
        ("SELECT ts, min(ts) OVER (PARTITION BY shop) FROM sales", False),
        ("FROM sales JOIN (SELECT shop, min(ts) opened FROM sales GROUP BY 1) USING (shop)", False),
        ("FROM sales JOIN (SELECT shop, arg_min(amount, ts) FROM sales GROUP BY 1) USING (shop)", False),
        ("FROM sales JOIN (SELECT shop, first(amount ORDER BY ts) FROM sales GROUP BY 1) USING (shop)", False),
        ("FROM sales JOIN (SELECT shop, arg_min(ts, amount) FROM sales GROUP BY 1) USING (shop)", True),
        ("FROM sales JOIN (SELECT shop, list(amount ORDER BY ts) FROM sales GROUP BY 1) USING (shop)", True),
        ("SELECT ts, (SELECT count(*) FROM shops) FROM sales", False),
    ],
)
def test_a_query_is_known_to_look_ahead_of_its_rows(query, does):
    assert looks_ahead(engine.Query(query, SCHEMAS, "UTC"), {"sales": TimeColumn(("ts",)), "shops": None}) == does


@pytest.mark.parametrize(
    "query",
    [
        "FROM sales WHERE ts > ago(INTERVAL 1 DAY)",
        "SELECT age(ts) FROM sales",
        "SELECT ts.age() FROM sales",
        "SELECT system.main.age(ts) FROM sales",
        "SELECT pg_postmaster_start_time()",
        "FROM sales USING SAMPLE 3",
        "FROM (FROM sales TABLESAMPLE 10%)",
    ],
)
def test_a_report_cannot_read_the_clock_or_chance(query):
    with pytest.raises(FormulaError, match="A report cannot"):
        syntax.require_steady(syntax.parse(query))


def test_an_age_between_two_times_and_a_seeded_sample_are_steady():
    syntax.require_steady(syntax.parse("SELECT age(a, b), a.age(b) FROM t USING SAMPLE 3 (reservoir, 1)"))


def test_every_function_of_duckdbs_that_reads_the_clock_or_chance_is_refused():
    found = duckdb.sql(f"""
        SELECT function_name FROM duckdb_functions()
        WHERE stability = 'VOLATILE' OR (stability = 'CONSISTENT_WITHIN_QUERY' AND parameters = [])
           OR regexp_matches(macro_definition, '\\b({"|".join(syntax.UNSTEADY)}|age)\\b')""").fetchall()
    harmless = {"error", "current_database", "current_schema"}
    for name in {name for (name,) in found} - harmless:
        with pytest.raises(FormulaError, match="cannot"):
            syntax.require_steady(syntax.parse(f'SELECT "{name}"()'))


DAILY = "SELECT sold::DATE AS day, sum(amount) AS total FROM sales GROUP BY 1"


def configure(site, **reports):
    site.configure(
        "datasets:\n  sales: {source: {files: sales_*.csv}, event_time: sold}\n"
        "  items: {source: {files: items_*.csv}, event_time: sold}\n  shops: {source: {files: shops.csv}}\n"
        f"reports: {json.dumps({name: {'sql': it} if isinstance(it, str) else it for name, it in reports.items()})}"
    )
    site.put("shops.csv", "shop,name\n1,Mill\n")
    deliver(site, "sales_1", "01-05,1,1", "02-05,2,2", "03-05,3,4")
    deliver(site, "items_1", "01-05,1,1", "02-06,2,2", "03-05,3,4")


def deliver(site, name, *rows):
    lines = (f"2025-{day} 09:00,{ticket},{amount},1\n" for day, ticket, amount in (row.split(",") for row in rows))
    site.put(f"{name}.csv", "sold,ticket,amount,shop\n" + "".join(lines))


def recomputed(site, name):
    why = site.cli("why", name, "--format", "json").json()
    return why["recomputed"], why["recomputed_reason"]


def hashes(site, name):
    return {file.partition: file.hash for file in manifest(site, name).files}


@pytest.mark.both_runners
def test_a_late_row_redoes_its_month_through_reports_that_read_reports(site):
    monthly = "SELECT date_trunc('month', day)::DATE AS month, median(total) AS middle FROM daily GROUP BY 1"
    running = "SELECT day, sum(total) OVER (ORDER BY day) FROM daily"
    configure(site, daily=DAILY, monthly=monthly, running=running, total="SELECT sum(amount) FROM sales")
    site.cli("run")
    assert recomputed(site, "daily")[0] == "whole"
    before = hashes(site, "daily")
    deliver(site, "sales_2", "01-06,4,8")
    site.cli("run")
    assert site.rows("monthly") == [("2025-01-01", "4.5"), ("2025-02-01", "2"), ("2025-03-01", "4")]
    assert [row[1] for row in site.rows("running")] == ["1", "9", "11", "15"]
    assert site.rows("total") == [("15",)]
    assert [name for name, hash in hashes(site, "daily").items() if before[name] != hash] == ["year=2025/month=01"]
    for name in ("daily", "monthly", "total"):
        extent, reason = recomputed(site, name)
        assert extent == "part" and "1 of 3" in reason
    assert recomputed(site, "running") == (
        "whole",
        "it has a window that is not partitioned by a period of the event time",
    )
    sent = "SELECT sum(chunks_sent), count(DISTINCT shard) FROM barriers WHERE table_name = 'daily' AND shard > 0"
    assert site.ledger(sent) == [(4, 2)]


def test_a_changed_lookup_redoes_all_that_reads_it(site):
    configure(site, named="SELECT ticket, name FROM sales JOIN shops USING (shop); -- with names")
    site.cli("run")
    deliver(site, "sales_2", "01-06,4,8")
    site.cli("run")
    assert recomputed(site, "named")[0] == "part"
    site.put("shops.csv", "shop,name\n1,Hill\n")
    site.cli("run")
    assert {row[1] for row in site.rows("named")} == {"Hill"}
    assert recomputed(site, "named")[0] == "whole"


def test_a_large_partition_is_redone_from_its_last_run_of_chunks(site, monkeypatch):
    monkeypatch.setattr(slices, "_SLICE_ROWS", 2)
    configure(site, all="SELECT amount FROM sales")
    for number in range(2, 6):
        deliver(site, f"sales_{number}", f"03-0{number + 4},{number + 2},{number * 10}")
        site.cli("run")
    assert [row[0] for row in site.rows("all")] == ["1", "2", "4", "20", "30", "40", "50"]
    assert "1 of 5 chunks" in recomputed(site, "all")[1]


def test_many_small_partitions_go_together(site, monkeypatch):
    monkeypatch.setattr(slices, "_MANY_SLICES", 2)
    configure(site, all="SELECT amount FROM sales", daily=DAILY)
    site.cli("run")
    deliver(site, "sales_2", "02-06,4,8")
    site.cli("run")
    assert [row[0] for row in site.rows("all")] == [row[1] for row in site.rows("daily")] == ["1", "2", "8", "4"]
    assert len(hashes(site, "all")) < 3 and list(hashes(site, "daily")) == ["year=2025"]


def test_kept_totals_may_be_damaged_or_lost_and_vacuum_spares_those_in_use(site):
    configure(site, total="SELECT sum(amount) FROM sales")
    site.cli("run")
    kept = sorted(
        path for path in (site.folder / ".tradex").rglob("*") if "/cache/sql/" in str(path) and path.is_file()
    )
    site.cli("vacuum", "--older-than", "0s")
    assert len(kept) == 6 and all(path.exists() for path in kept)
    kept[0].unlink()
    kept[3].write_bytes(b"other bytes")
    kept[4].write_bytes(b"")
    deliver(site, "sales_2", "04-01,4,8")
    site.cli("run")
    assert site.rows("total") == [("15",)]


def test_a_query_that_fails_only_on_a_part_of_its_rows_is_computed_whole(site):
    week = "date_trunc('week', sold)::DATE"
    configure(site, weeks=f"SELECT {week}, if(count(*) > 1, 2, error('alone')) FROM sales GROUP BY 1")
    deliver(site, "sales_1", "01-30,1,1", "02-01,2,1", "02-10,3,1", "02-11,3,1")
    site.cli("run")
    assert site.rows("weeks") == [("2025-01-27", "2"), ("2025-02-10", "2")]
    deliver(site, "sales_2", "03-20,4,1")
    assert "alone" in site.cli("run", status=1).err


def test_a_month_that_duckdb_begins_at_another_time_is_not_split(site):
    # Here the clocks went back from 00:01 on the first of November to the day before.
    site.configure(
        f"timezone: America/St_Johns\ndatasets: {{sales: {{event_time: sold}}}}\nreports: {{d: {{sql: '{DAILY}'}}}}"
    )
    times = [datetime(2009, 11, 1, hour, minute, tzinfo=UTC) for hour, minute in ((2, 0), (2, 45), (9, 0))]
    site.project().write("sales", pa.table({"sold": times, "amount": [1, 2, 4]}))
    site.cli("run")
    assert site.rows("d") == [("2009-10-31", "3"), ("2009-11-01", "4")]


def test_the_files_of_a_report_are_placed_in_time_anew_when_the_zone_changes(site):
    reports = {"days": {"sql": "FROM sales"}, "counts": {"sql": "SELECT day, count(DISTINCT n) FROM days GROUP BY 1"}}
    site.put("sales.csv", "day,n\n2025-01-15,1\n2025-02-01,2\n")
    for zone in ("Asia/Tokyo", "America/Lima"):
        sales = {"source": {"files": "sales.csv"}, "event_time": "day", "projection": {"partition_strategy": "year"}}
        site.configure(json.dumps({"timezone": zone, "datasets": {"sales": sales}, "reports": reports}))
        site.cli("run")
        assert list(hashes(site, "counts")) == ["year=2025/month=01", "year=2025/month=02"]


BASKETS = "SELECT s.sold::DATE AS day, sum(i.amount) AS total FROM items i JOIN sales s USING (ticket) GROUP BY 1"


def test_a_promise_that_holds_redoes_the_periods_within_reach(site):
    configure(site, baskets={"sql": BASKETS, "incremental": {"time": "day", "reach": "1d"}})
    deliver(site, "sales_2", "01-31,4,0")
    site.cli("run")
    deliver(site, "items_2", "02-01,4,8")
    site.cli("run")
    assert site.rows("baskets") == [("2025-01-05", "1"), ("2025-01-31", "8"), ("2025-02-05", "2"), ("2025-03-05", "4")]
    extent, reason = recomputed(site, "baskets")
    assert extent == "part" and "2 of 3" in reason


@pytest.mark.parametrize("period", ["last_day(s.sold)", "time_bucket(INTERVAL 2 WEEK, s.sold::DATE)"])
def test_the_reach_of_a_promise_counts_from_the_ends_of_a_bucket(site, period):
    query = BASKETS.replace("s.sold::DATE", period)
    configure(site, baskets={"sql": query, "incremental": {"time": "day", "reach": "1d"}})
    site.cli("run")
    for name in ("sales_2", "items_2"):
        deliver(site, name, "02-01,4,8")
    site.cli("run")
    db = duckdb.connect()
    for name in ("sales", "items"):
        db.execute(f"CREATE VIEW {name} AS FROM '{site.folder}/{name}_*.csv'")
    assert site.rows("baskets") == [(str(day), str(total)) for day, total in db.sql(f"{query} ORDER BY 1").fetchall()]


@pytest.mark.parametrize(
    ("query", "row"),
    [
        (BASKETS, "has (day=2025-02-05, total=2), which a run over the rows within reach lacks"),
        ("SELECT sold::DATE AS day, sum(sum(amount)) OVER (ORDER BY sold::DATE) t FROM sales GROUP BY 1", "t=3"),
        ("SELECT s.sold AS day FROM items i LEFT JOIN sales s ON i.ticket = s.ticket + 1", "has no day"),
    ],
)
def test_a_false_promise_is_refused_with_a_row_that_shows_it(site, query, row):
    configure(site, promised={"sql": query, "incremental": {"time": "day"}})
    answer = site.cli("run", status=1)
    assert "the promise does not hold" in answer.err and row in answer.err
    assert not site.store.exists("reports/promised/current/manifest.json")


def test_a_promise_over_few_rows_that_breaks_between_two_tests_gives_the_rows_of_a_whole_run(site):
    query = "SELECT day, n - lag(n, 7) OVER (ORDER BY day) AS gain FROM a"
    reports = {"gains": {"sql": query, "incremental": {"time": "day", "reach": "1d"}}}
    dataset = {"source": {"files": "a.csv"}, "event_time": "day"}
    site.configure(json.dumps({"datasets": {"a": dataset}, "reports": reports}))
    lines = [f"2024-11-{day},1\n" for day in range(10, 14)] + [f"2025-02-0{day},3\n" for day in range(1, 10)]
    for days in (6, 7, 8, 9):
        site.put("a.csv", "day,n\n" + "".join(lines[:days]))
        site.cli("run")
        assert [gain for _, gain in site.rows("gains")] == [""] * min(days, 7) + ["2"] * (days - 7)
    site.put("a.csv", "day,n\n" + "".join(lines) + "2025-02-10,3\n")
    assert "a run over all rows has (day=2025-02-04, gain=2)" in " ".join(site.cli("run", status=1).err.split())


@pytest.fixture
def many_rows(monkeypatch):
    """Inputs count as too large for a promise to be tested on each run."""
    monkeypatch.setattr("tradex.gold.sql.rows._FEW_ROWS", 0)


def test_a_promise_that_breaks_later_is_found_by_verify_and_once_the_input_has_doubled(site, many_rows):
    configure(site, baskets={"sql": BASKETS, "incremental": {"time": "day", "reach": "1d"}})
    site.cli("run")
    site.cli("verify", "--deep")
    deliver(site, "items_2", "03-01,1,8")
    site.cli("run")
    assert "total=9" in site.cli("verify", "--deep", status=1).out
    deliver(site, "items_3", *["03-05,3,1"] * 5)
    assert "total=9" in site.cli("run", status=1).err


def test_a_promise_is_tested_again_when_an_edit_under_it_redoes_every_period(site, many_rows):
    baskets = {"sql": BASKETS.replace("items", "lines"), "incremental": {"time": "day", "reach": "1d"}}
    configure(site, baskets=baskets, lines="SELECT sold, ticket, amount FROM items")
    site.cli("run")
    configure(site, baskets=baskets, lines="SELECT sold, ticket + 1 AS ticket, amount FROM items")
    assert "the promise does not hold" in site.cli("run", status=1).err


def test_the_doubling_that_tests_a_promise_counts_from_the_fewest_rows_since(site, many_rows):
    first = {"sql": "SELECT min(day) AS day, id FROM a GROUP BY id", "incremental": {"time": "day"}}
    dataset = {"source": {"files": "a.csv"}, "event_time": "day", "load": "replace_file"}
    site.configure(json.dumps({"datasets": {"a": dataset}, "reports": {"first": first}}))
    for march, status in (("2345678", 0), ("2", 0), ("21111", 1)):
        site.put("a.csv", "day,id\n2025-01-05,1\n" + "".join(f"2025-03-05,{id}\n" for id in march))
        answer = site.cli("run", status=status)
    assert "the promise does not hold" in answer.err


def test_a_promise_must_name_a_time_of_the_query(site):
    configure(site, a={"sql": DAILY, "incremental": "days"}, b={"sql": DAILY, "incremental": "total"})
    answer = site.cli("run", status=2)
    assert 'Did you mean "day"' in answer.err and "Name a date or a timestamp" in answer.err


def test_verify_deep_finds_a_result_that_its_inputs_do_not_give(site, monkeypatch):
    configure(site, daily=DAILY)
    site.cli("run")
    with monkeypatch.context() as patch:
        patch.setattr("tradex.gold.sql.slices.fingerprint", lambda start, *_: str(start))
        for number in (2, 3):
            deliver(site, f"sales_{number}", f"01-05,{number + 2},8")
            site.cli("run")
    site.cli("verify")
    answer = site.cli("verify", "--deep", status=1)
    assert "total=9" in answer.out and "total=17" in answer.out
    site.cli("backfill", "daily")
    site.cli("verify", "--deep")
