"""Cutoffs through reports that a query reads."""

import json
import os
import random
from datetime import datetime, timedelta

import pytest

from tests.support.sites import FakeClock
from tradex.gold.sql import clocks

SEEDS = range(int(os.environ.get("TRADEX_TEST_SEEDS", "2")))


def configure(site, reports, aggregators=None, timezone="UTC", metrics=None, **keys):
    datasets = {name: {"source": {"files": f"{name}*.csv"}, "event_time": "t", **keys.get(name, {})} for name in "ab"}
    reports = {name: {"sql": spec} if isinstance(spec, str) else spec for name, spec in reports.items()}
    results = {"aggregators": aggregators, "reports": reports, "metrics": metrics}
    site.configure(json.dumps({"timezone": timezone, "datasets": datasets, **results}))


def deliver(site, name, *rows):
    site.put(f"{name}.csv", "t,k,n\n" + "".join(f"{time},{key},{n}\n" for time, key, n in rows))


def ragged(site):
    """b ends in the middle of 2 February, and a goes on."""
    times = ("01-30 10:00", "02-01 10:00", "02-02 03:00", "02-02 08:00", "02-02 20:00", "03-01 10:00")
    deliver(site, "a", *((f"2025-{time}", "x", 10**place) for place, time in enumerate(times)))
    deliver(site, "b", ("2025-02-02 12:00", "x", 0))
    site.cli("run")


TOTAL = "SELECT (SELECT sum(n) FROM {}) + (SELECT sum(n) FROM b)"


def staged(chance, source, name):
    """A report that keeps every row of `source`, and the query for those rows under their first names."""
    return chance.choice(
        [
            ({"sql": f"SELECT * FROM {source}"}, f"{name}"),
            ({"sql": f"WITH r AS (SELECT n, k, t AS seen FROM {source}) SELECT * FROM r"}, "seen"),
            ({"from": source}, name),
            ({"from": source, "derive": {"seen": "t"}, "select": ["seen", "k", "n"], "order_by": ["-n"]}, "seen"),
        ]
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_query_over_staging_reports_equals_the_same_over_their_datasets(site, seed):
    chance, reports, tables = random.Random(seed), {}, {}
    for source in "ab":
        table = source
        for depth in range(chance.randrange(1, 3)):
            reports[f"{source}{depth}"], column = staged(chance, table, "t")
            table = f"{source}{depth}"
            if column != "t":
                break
        tables[source] = f"(SELECT {column} AS t, k, n FROM {table})"
    queries = [
        "SELECT k, sum(x.n) - coalesce(sum(y.n), 0), count(*) FROM {a} x LEFT JOIN {b} y USING (k) GROUP BY k",
        "SELECT t::DATE, sum(n) FROM (SELECT t, n FROM {a} UNION ALL SELECT t, -n FROM {b}) GROUP BY 1",
        "SELECT (SELECT max(t) FROM {a}), (SELECT count(*) FROM {b})",
    ]
    for number, query in enumerate(queries):
        reports[f"direct{number}"], reports[f"staged{number}"] = query.format(a="a", b="b"), query.format(**tables)
    options = [{}, {"allowed_lateness": "5h"}, {"complete": {"per": ["k"]}}, {"complete": {"whole": "day"}}]
    keys = {"a": chance.choice(options), "b": chance.choice([*options, {"sparse": True}])}
    configure(site, reports, timezone=chance.choice(["UTC", "Asia/Kolkata", "America/Chicago"]), **keys)
    for turn in range(3):
        for source in chance.sample("ab", 2 if turn == 0 else 1):
            times = [datetime(2025, 1, 25) + timedelta(hours=chance.randrange(24 * 8 * (turn + 1))) for _ in range(8)]
            deliver(site, f"{source}_{turn}", *((time, chance.choice("xyz"), chance.randrange(99)) for time in times))
        site.cli("run")
        status = site.status()["reports"]
        for number in range(len(queries)):
            assert sorted(site.rows(f"staged{number}")) == sorted(site.rows(f"direct{number}"))
            assert status[f"staged{number}"]["cutoff"] == status[f"direct{number}"]["cutoff"] is not None


@pytest.mark.parametrize(
    ("by", "total"),
    [
        ({"t": "t"}, 1111),
        ({"day": "date(t)", "hour": "hour(t)"}, 1111),
        ({"day": "date(t)", "k": "k"}, 11),
        ({"day": 'date(t - "7h")'}, 111),
        ({"month": "year_month(t)"}, 1),
        ({"year": "year(t)", "month": "month(t)"}, 1),
        ({"week": "year_week(t)"}, None),
        ({"year": "year(t)"}, None),
    ],
)
def test_of_an_aggregate_only_the_periods_that_end_by_the_cutoff_stay(site, by, total):
    aggregators = {"sums": {"from": "a", "by": by, "measures": {"n": "sum(n)"}}}
    reports = {"periods": {"from": "sums"}, "copy": {"from": "periods"}, "total": TOTAL.format("copy")}
    configure(site, reports, aggregators, "Asia/Tokyo")
    ragged(site)
    assert site.rows("total") == [(str(total or ""),)]
    found = site.status()["reports"]["total"]
    assert (found["state"], found["hold"]["input"], found["cutoff"]) == ("held_back", "b", "2025-02-02T03:00:00Z")


@pytest.mark.parametrize(
    ("period", "total"),
    [
        ("t::DATE", "11"),
        ("date_trunc('month', t)", "1"),
        ("strftime(t, '%Y-%m')", "1"),
        ("date_trunc('week', t) + INTERVAL 6 DAY", ""),
        ("date_trunc('week', t + INTERVAL 1 DAY) - INTERVAL 1 DAY", "11"),
    ],
)
def test_the_periods_of_a_query_are_cut_alike(site, period, total):
    configure(site, {"sums": f"SELECT {period} AS p, sum(n) AS n FROM a GROUP BY 1", "total": TOTAL.format("sums")})
    ragged(site)
    assert site.rows("total") == [(total,)]
    assert site.rows("total", "--as-of", datetime.now().date() + timedelta(1)) == [(total,)]


MONTH, DAY, TRADING_DAY = "date_trunc('month', t)::DATE", "t::DATE", "(t - INTERVAL 7 HOUR)::DATE"


@pytest.mark.parametrize(
    ("ours", "theirs", "period", "times", "keys", "last"),
    [
        (MONTH, None, MONTH, "12:00", {}, "2025-01-01"),
        (DAY, MONTH, MONTH, "12:00", {}, "2025-01-01"),
        (DAY, MONTH, MONTH, "12:00", {"complete": {"whole": "day"}}, "2025-02-01"),
        (DAY, None, DAY, "10:00", {}, "2025-02-01"),
        (TRADING_DAY, DAY, DAY, "12:00", {}, "2025-02-01"),
        (TRADING_DAY, None, DAY, "", {"complete": {"whole": "day"}}, "2025-02-01"),
        (None, None, DAY, "", {}, "2025-02-01"),
        (None, None, DAY, "", {"complete": {"whole": "day"}}, "2025-02-02"),
    ],
)
def test_no_input_keeps_a_period_that_another_has_lost(site, ours, theirs, period, times, keys, last):
    """Each day of a is matched by one of b, which ends on 2 February."""
    reports = {
        name: f"SELECT {by} AS t, sum(n) AS n FROM {source} GROUP BY 1"
        for name, source, by in (("ours", "a", ours), ("theirs", "b", theirs))
        if by
    }
    rows = f"SELECT t, n FROM {'ours' if ours else 'a'} UNION ALL SELECT t, -n FROM {'theirs' if theirs else 'b'}"
    configure(site, reports | {"gap": f"SELECT {period}, sum(n) FROM ({rows}) GROUP BY 1"}, b=keys)
    days = ("2025-01-31", "2025-02-01", "2025-02-02", "2025-02-03")
    deliver(site, "a", *((f"{day} 12:00", "x", 1) for day in days))
    deliver(site, "b", *((f"{day} {times}".strip(), "x", 1) for day in days[:3]))
    site.cli("run")
    found = site.rows("gap")
    assert ({gap for _, gap in found}, found[-1][0]) == ({"0"}, last)


@pytest.mark.parametrize(("last", "is_said"), [("2025-02-02 12:00", True), ("2025-02-20 12:00", False)])
def test_a_total_says_that_one_of_its_inputs_lacks_the_open_month(site, last, is_said):
    configure(site, {"months": f"SELECT {MONTH} AS m, sum(n) AS n FROM a GROUP BY 1", "total": TOTAL.format("months")})
    deliver(site, "a", ("2025-01-10 12:00", "x", 1), ("2025-02-20 12:00", "x", 1))
    deliver(site, "b", (last, "x", 1))
    assert ("months is read without the month in which" in " ".join(site.cli("run").err.split())) == is_said


@pytest.mark.parametrize(("last", "is_said"), [("2025-02-02 12:00", True), ("2025-02-20 12:00", False)])
def test_a_run_warns_that_a_share_which_it_cuts_still_counts_the_later_rows(site, last, is_said):
    shares = "SELECT t, n / sum(n) OVER () AS n FROM a"
    configure(site, {"shares": shares, "copy": "FROM shares", "total": TOTAL.format("copy")})
    deliver(site, "a", ("2025-01-10 12:00", "x", 1), ("2025-02-20 12:00", "x", 1))
    deliver(site, "b", (last, "x", 1))
    assert " ".join(site.cli("run").err.split()).count("shares works out its rows from later ones") == is_said


@pytest.mark.parametrize(
    "query",
    [
        "SELECT t, sum(n) OVER (PARTITION BY k) AS n FROM a",
        "SELECT t, n FROM a ANTI JOIN (SELECT k FROM a WHERE n < 0) USING (k)",
        "SELECT t, s AS n FROM a JOIN (SELECT year(t) y, k c, sum(n) s FROM a GROUP BY ALL) ON y = year(t) AND c = k",
    ],
)
@pytest.mark.parametrize(("later", "is_said"), [("x", True), ("y", False)])
def test_that_warning_goes_by_the_rows_where_they_are_few(site, query, later, is_said):
    configure(site, {"orders": query, "total": TOTAL.format("orders")})
    deliver(site, "a", ("2025-01-10 12:00", "x", 5), ("2025-02-20 12:00", later, -1))
    deliver(site, "b", ("2025-02-02 12:00", "x", 1))
    assert ("orders works out its rows from later ones" in " ".join(site.cli("run").err.split())) == is_said


def test_that_warning_is_not_given_for_a_tie_that_falls_another_way_over_more_rows(site):
    configure(
        site, {"steps": "SELECT t, lag(n) OVER (PARTITION BY k ORDER BY t) AS n FROM a", "total": TOTAL.format("steps")}
    )
    chance = random.Random(0)
    deliver(site, "a", *((f"2025-01-{n // 20 + 1:02}", chance.choice("uvwxyz"), n) for n in range(600)))
    deliver(site, "b", ("2025-01-15", "x", 1))
    assert "later ones" not in " ".join(site.cli("run").err.split())


def test_that_warning_goes_by_the_query_where_the_rows_are_many(site, monkeypatch):
    monkeypatch.setattr("tradex.gold.sql.rows._FEW_ROWS", 1)
    configure(site, {"shares": "SELECT t, n / sum(n) OVER () AS n FROM a", "total": TOTAL.format("shares")})
    deliver(site, "a", ("2025-01-10 12:00", "x", 1), ("2025-02-20 12:00", "x", 1))
    deliver(site, "b", ("2025-02-02 12:00", "x", 1))
    assert "shares may work out its rows from later ones" in " ".join(site.cli("run").err.split())


def test_days_that_look_up_last_year_s_total_are_not_held_back_by_this_year_s(site):
    years = "SELECT date_trunc('year', t)::DATE AS y, sum(n) AS n FROM a GROUP BY 1"
    days = "SELECT t::DATE AS day, years.n FROM b JOIN years ON year(y) = year(t) - 1 ORDER BY 1"
    configure(site, {"years": years, "days": days})
    deliver(site, "a", ("2024-06-01 12:00", "x", 7), ("2025-03-10 12:00", "x", 1))
    deliver(site, "b", ("2025-03-06 12:00", "x", 1), ("2025-03-07 12:00", "x", 1))
    site.cli("run")
    assert site.rows("days") == [("2025-03-06", "7"), ("2025-03-07", "7")]


def test_a_report_that_ends_at_the_cutoff_keeps_its_last_period(site):
    reports = {"days": "SELECT t::DATE AS d, count(*) AS n FROM b GROUP BY 1"}
    configure(site, reports | {"total": "SELECT (SELECT sum(n) FROM a) + (SELECT sum(n) FROM days)"})
    ragged(site)
    assert site.rows("total") == [("1112",)]


@pytest.mark.parametrize(
    "timeless",
    [
        "SELECT k, sum(n) AS n FROM a GROUP BY k",
        "FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY t DESC) = 1",
        {"from": "a", "top": {"n": 1, "by": "n"}},
        {"from": "a", "select": ["n"]},
    ],
)
def test_a_result_that_mixes_cutoffs_says_so_and_claims_none(site, timeless):
    configure(site, {"timeless": timeless, "total": TOTAL.format("timeless"), "next": {"from": "total"}})
    ragged(site)
    for name in ("total", "next"):
        found = site.status()["reports"][name]
        assert found["cutoff"] is None and "mixes cutoffs: the rows of timeless" in found["mixes_cutoffs"]
        assert "mixes cutoffs" in site.cli("show", name).err
        assert site.cli("why", name, "--format", "json").json()["lineage"][0]["complete_to"] is None
    deliver(site, "b_later", ("2025-03-01 10:00", "x", 0))
    site.cli("run")
    assert site.status()["attention"] == []


def test_time_names_the_column_where_it_cannot_be_told(site):
    query = "SELECT make_date(year(t), month(t), 1) + (k = 'y')::INT AS first, sum(n) AS n FROM a GROUP BY 1"
    for time, total in ((None, "111111"), ("first", "11111"), ({"column": "first", "period": "month"}, "1")):
        configure(site, {"months": {"sql": query, "time": time}, "total": TOTAL.format("months")})
        ragged(site)
        assert site.rows("total") == [(total,)]
    configure(site, {"months": {"sql": query, "time": "frist"}})
    assert 'Did you mean "first"' in site.cli("run", status=None).err


def test_a_query_follows_the_cutoff_of_a_report_whose_rows_stay_the_same(site):
    reports = {"ours": {"from": "a"}, "theirs": {"from": "b", "where": "n > 0"}}
    configure(site, reports | {"total": "SELECT (SELECT sum(n) FROM ours) - (SELECT sum(n) FROM theirs)"})
    deliver(site, "a", *((f"2025-03-0{day}", "x", 10) for day in (1, 2, 3)))
    for day, n, total in ((1, 4, "6"), (2, 0, "16")):
        deliver(site, f"b_{day}", (f"2025-03-0{day}", "x", n))
        site.cli("run")
        assert site.rows("total") == [(total,)]


@pytest.mark.parametrize("keys", [{"load": "upsert", "delete_when": "n < 0"}, {"revisions": "latest"}])
def test_in_a_history_the_state_that_held_at_the_cutoff_is_current_while_a_later_one_waits(site, keys):
    current = "SELECT k, n FROM history.a WHERE valid_to IS NULL AND EXISTS (FROM b)"
    configure(site, {"current": current}, a={"key": "k", "newest_by": "t", **keys})
    deliver(site, "a", ("2025-03-01", "x", 1), ("2025-03-01", "y", 1), ("2025-03-01", "z", 1))
    deliver(site, "b", ("2025-03-03", "x", 0))
    site.cli("run")
    deliver(site, "a2", ("2025-03-03", "x", 2), ("2025-03-04", "z", 2))
    deliver(site, "a3", ("2025-03-05", "x", 3), *([("2025-03-06", "z", -1)] if "load" in keys else []))
    site.cli("run")
    # A deletion moves no watermark, so it does not wait for one.
    assert site.rows("current") == [("x", "2"), ("y", "1"), *([] if "load" in keys else [("z", "1")])]
    deliver(site, "b2", ("2025-03-05", "x", 0))
    site.cli("run")
    assert site.rows("current")[:2] == [("x", "3"), ("y", "1")]


@pytest.mark.parametrize("rows", [[], [("2999-01-01", "x", 1)]])
def test_a_run_warns_of_an_input_that_has_no_rows_yet_and_so_holds_nothing_back(site, rows):
    reports = {"staged": "FROM b", "direct": "FROM a UNION ALL FROM b", "through": "FROM a UNION ALL FROM staged"}
    configure(site, reports)
    deliver(site, "a", ("2025-03-01", "x", 1))
    deliver(site, "b", *rows)
    said = site.cli("run").err
    assert [name for name in reports if f"{name}: b has no rows" in said] == ["direct", "through"]
    configure(site, reports, b={"sparse": True})
    deliver(site, "a2", ("2025-03-02", "x", 1))
    assert "b has no rows" not in site.cli("run").err


def test_a_history_keeps_a_state_whose_mistyped_time_was_corrected(site):
    states = "SELECT k, n FROM history.a"
    reports = {"alone": states, "beside": f"{states} WHERE EXISTS (FROM b)", "over": "SELECT sum(n) FROM alone"}
    configure(site, reports, a={"key": "k", "load": "upsert"})
    deliver(site, "a", ("2025-03-01", "x", 1), ("2205-03-02", "y", 2))
    deliver(site, "b", ("2025-03-01", "x", 0))
    site.cli("run")
    assert site.rows("alone") == [("x", "1")]
    deliver(site, "a2", ("2025-03-02", "y", 3))
    site.cli("run")
    assert sorted(site.rows("alone")) == [("x", "1"), ("y", "2"), ("y", "3")]
    assert site.rows("beside") == [("x", "1")]
    assert (site.rows("over"), site.cli("show", "over").err) == ([("6",)], "")


@pytest.mark.parametrize("sparse", [False, True])
def test_deleted_rows_in_a_history_do_not_pass_the_cutoff_of_another_input(site, sparse):
    placed = "SELECT t AS day, count(*) AS placed FROM history.a GROUP BY 1"
    beside = "SELECT day, placed, (SELECT sum(n) FROM b WHERE t = day) FROM {}"
    reports = {"placed": placed, "direct": beside.format(f"({placed})"), "staged": beside.format("placed")}
    configure(site, reports, a={"key": "k", "load": "upsert", "delete_when": "n < 0", "sparse": sparse})
    deliver(site, "a", ("2025-03-03", "x", 1), ("2025-03-04", "y", 1), ("2025-03-05", "z", 1))
    deliver(site, "b", ("2025-03-03", "x", 7), ("2025-03-04", "x", 8))
    site.cli("run")
    deliver(site, "a2", ("2025-03-04", "y", -1), ("2025-03-05", "z", -1))
    site.cli("run")
    days = [("2025-03-03", "1", "7"), ("2025-03-04", "1", "8")]
    assert site.rows("direct") == site.rows("staged") == days
    assert len(site.rows("placed")) == 3


@pytest.mark.parametrize("keys", ["", ", complete: {whole: day}"])
def test_a_withdrawn_newest_value_is_in_the_history_also_as_of_a_time_and_waits_for_nothing(site, keys):
    site.configure(
        f"datasets:\n  s: {{kind: series, source: {{files: '*.csv'}}, vintage: filename{keys}}}\n"
        "reports:\n  states: {sql: SELECT value FROM history.s}\n  total: {sql: SELECT sum(value) FROM s}\n"
    )
    site.put("2025-03-05.csv", "date,X\n2025-02-01,2\n2025-03-01,3\n")
    site.put("2025-03-10.csv", "date,X\n2025-02-01,2\n2025-03-01,.\n")
    site.cli("run")
    assert site.rows("states") == [("2",), ("3",)]
    assert (site.rows("total"), site.cli("show", "total").err) == ([("2",)], "")
    site.put("2025-04-10.csv", "date,X\n2025-04-01,5\n")
    site.cli("run")
    assert site.rows("states", "--as-of", "2025-03-11") == [("2",), ("3",)]


def with_totals(site, period, metrics, readers=None, **keys):
    """The series A and B are the totals of a and b by a period."""
    query = f"SELECT date_trunc('{period}', t) AS p, sum(n) AS n FROM {{}} GROUP BY 1"
    reports = {
        f"{x}_totals": {"sql": query.format(x), "series": {"time": "p", "code": x.upper(), "value": "n"}} for x in "ab"
    }
    configure(site, reports | (readers or {}), metrics=metrics, **keys)


def values(site, name):
    return {time[:10]: float(value) for time, _, value in site.rows(name)}


JANUARY = ("2025-01-01 10:00", "x", 5)


@pytest.mark.parametrize(("period", "start"), [("day", "2025-03-07"), ("month", "2025-03-01")])
def test_a_metric_sets_no_total_against_one_that_has_less_of_its_period(site, period, start):
    metrics = {"net": "A - B", "doubled": "B * 2", "through": "A - doubled / 2"}
    with_totals(site, period, metrics)
    deliver(site, "a", JANUARY, ("2025-03-07 09:00", "x", 10), ("2025-03-07 20:00", "x", 100))
    deliver(site, "b", JANUARY, ("2025-03-07 09:00", "x", 1))
    site.cli("run")
    assert values(site, "net") == values(site, "through") == {"2025-01-01": 0}
    assert "watermark of b" in site.cli("show", "net").err
    assert "If b delivers whole days" in site.cli("show", "through").err
    assert values(site, "doubled")[start] == 2
    # No total changes, and both now have the same part of the period.
    deliver(site, "b2", ("2025-03-07 20:00", "x", 0))
    site.cli("run")
    assert values(site, "net") == values(site, "through") == {"2025-01-01": 0, start: 109}


def test_a_total_that_waited_counts_once_its_dataset_is_idle(site):
    with_totals(site, "day", {"net": "A - B"}, b={"idle_timeout": "1d"})
    deliver(site, "a", ("2025-03-07 20:00", "x", 100))
    deliver(site, "b", ("2025-03-07 09:00", "x", 1))
    project = site.project(clock=(clock := FakeClock("2025-03-08T00:00:00")))
    project.run()
    assert project.read("net").empty
    clock.advance(days=2)
    project.run()
    assert list(project.read("net")["value"]) == [99]


@pytest.mark.parametrize(("last", "is_whole"), [("03-07", False), ("03-31", True), ("03-01", True)])
def test_a_month_that_a_report_has_only_in_part_completes_no_quarter(site, last, is_whole):
    with_totals(site, "month", {"quarters": 'resample(B, "quarter", "sum")'})
    for name in "ab":
        deliver(site, name, ("2025-01-01", "x", 1), ("2025-02-01", "x", 2), (f"2025-{last}", "x", 4))
    site.cli("run")
    assert values(site, "quarters") == ({"2025-01-01": 7} if is_whole else {})
    assert ("If b delivers whole months" in site.cli("show", "quarters").err) != is_whole


@pytest.mark.parametrize(
    ("period", "before", "last", "is_whole"),
    [
        ("month", "02-28", "03-01", False),
        ("month", "02-15", "03-01", False),
        ("month", "02-01", "03-01", True),
        ("week", "02-28", "03-03", False),
        ("week", "02-24", "03-03", True),
        ("quarter", "03-01", "04-01", False),
        ("quarter", "01-01", "04-01", True),
    ],
)
def test_a_row_on_the_first_day_of_a_period_is_all_of_it_only_if_rows_come_that_rarely(
    site, period, before, last, is_whole
):
    with_totals(site, period, {"net": "A - B"})
    deliver(site, "a", (f"2025-{last}", "x", 10), (f"2025-{last[:2]}-06", "x", 20))
    deliver(site, "b", (f"2025-{before}", "x", 1), (f"2025-{last}", "x", 2))
    site.cli("run")
    assert values(site, "net") == ({f"2025-{last}": 28} if is_whole else {})


@pytest.mark.parametrize("source", ["a, b", "staged AS a, b", "(SELECT obs_time AS t, value AS n FROM m) AS a, b"])
def test_a_query_keeps_a_month_open_of_which_one_input_gives_only_the_first_day(site, source):
    query = f"SELECT date_trunc('month', a.t) AS p, sum(a.n) AS n FROM {source} WHERE a.t = b.t GROUP BY 1"
    time = {"column": "p", "period": "month"}
    reports = {
        "staged": {"sql": "SELECT t, n FROM a", "series": {"time": "t", "code": "A", "value": "n"}},
        "net": {"sql": query, "series": {"time": "p", "code": "N", "value": "n"}, "time": time},
    }
    configure(site, reports, metrics={"m": "A", "quarters": 'resample(N, "quarter", "sum")'})
    firsts = [(f"2025-0{month}-01", "x", 1) for month in "123"]
    deliver(site, "a", *firsts, ("2025-02-28", "x", 1), ("2025-03-20", "x", 1))
    deliver(site, "b", *firsts)
    site.cli("run")
    assert values(site, "quarters") == {}


@pytest.mark.parametrize(
    ("period", "formula"),
    [("month", "A * 1"), ("month", "same"), ("day", 'resample(fill(A, 0, "day"), "month", "sum")')],
)
def test_a_query_cuts_a_metric_of_totals_as_it_would_their_report(site, period, formula):
    monthly = "SELECT date_trunc('month', t) AS p, sum(n) AS n FROM b GROUP BY 1"
    net = f"SELECT p, value - n FROM m JOIN ({monthly}) ON p = obs_time"
    with_totals(site, period, {"m": formula, "same": "A"}, {"net": net, "alone": "SELECT obs_time, value FROM m"})
    deliver(site, "a", ("2025-02-01", "x", 5), ("2025-03-07", "x", 10), ("2025-03-31", "x", 100))
    deliver(site, "b", ("2025-02-01", "x", 1), ("2025-03-07", "x", 2))
    site.cli("run")
    assert [float(value) for _, value in site.rows("alone")] == [5, 110]
    assert [float(value) for _, value in site.rows("net")] == [4]
    assert "held back" in site.cli("show", "net").err
    deliver(site, "b2", ("2025-03-31", "x", 20))
    site.cli("run")
    assert [float(value) for _, value in site.rows("net")] == [4, 88]


@pytest.mark.parametrize("index", ["cpi", "rebased"])
def test_a_monthly_series_dated_on_the_first_holds_back_no_month_of_a_metric_of_totals(site, index):
    site.put("sales.csv", "t,n\n2025-02-10,6\n2025-03-01,2\n2025-03-20,10\n2025-04-02,1\n")
    site.put("cpi.csv", "date,CPI\n2025-01-01,1\n2025-02-01,2\n2025-03-01,3\n")
    site.configure(f"""
        datasets:
          sales: {{source: {{files: sales.csv}}, event_time: t}}
          cpi: {{source: {{files: cpi.csv}}, kind: series}}
        reports:
          monthly:
            sql: SELECT date_trunc('month', t) AS month, sum(n) AS n FROM sales GROUP BY 1
            series: {{time: month, code: SALES, value: n}}
          deflated: {{sql: SELECT doubled.value / i.value FROM doubled JOIN {index} i USING (obs_time) ORDER BY 1}}
        metrics: {{doubled: SALES * 2, rebased: CPI * 1}}
    """)
    site.cli("run")
    assert [float(value) for (value,) in site.rows("deflated")] == [6, 8]


@pytest.mark.parametrize("keys", [{}, {"time": "p"}])
def test_a_label_shows_the_period_of_totals_where_the_query_does_not(site, keys):
    query = "SELECT left(t::TEXT, 7) AS p, sum(n) AS n FROM a GROUP BY 1"
    totals = {"sql": query, "series": {"time": "p", "code": "A", "value": "n"}, **keys}
    reports = {"totals": totals, "net": "SELECT p, x.n - y.n FROM totals x FULL JOIN monthly y USING (p)"}
    reports["monthly"] = {"sql": query.replace("FROM a", "FROM b"), "time": "p"}
    configure(site, reports, metrics={"quarters": 'resample(A, "quarter", "sum")'})
    deliver(site, "a", ("2025-01-01", "x", 1), ("2025-02-10", "x", 2), ("2025-03-05", "x", 4))
    deliver(site, "b", ("2025-01-01", "x", 1), ("2025-02-10", "x", 1), ("2025-03-20", "x", 1))
    site.cli("run")
    assert values(site, "quarters") == {}
    assert not keys or [row[1] for row in site.rows("net")] == ["0", "1"]
    deliver(site, "a2", ("2025-03-31", "x", 8))
    site.cli("run")
    assert values(site, "quarters") == {"2025-01-01": 15}


@pytest.mark.parametrize(
    ("day", "keys"),
    [("15", {}), ("01 09:00", {}), ("01", {"business_days": ["mon", "fri"]}), ("01", {"idle_timeout": "1d"})],
)
def test_monthly_rows_stand_for_their_whole_month(site, day, keys):
    with_totals(site, "month", {"net": "A - B", "quarters": 'resample(B, "quarter", "sum")'}, b=keys)
    deliver(site, "a", ("2025-03-02", "x", 10), ("2025-03-16", "x", 20))
    deliver(site, "b", *((f"2025-0{month}-{day}", "x", month) for month in (1, 2, 3)))
    project = site.project(clock=(clock := FakeClock("2025-03-17T00:00:00")))
    for _ in range(2):
        project.run()
        assert (values(site, "net"), values(site, "quarters")) == ({"2025-03-01": 27}, {"2025-01-01": 6})
        clock.advance(days=2)


@pytest.mark.parametrize(("day", "shares"), [("01", {"2025-03-01": 10}), ("28", {})])
def test_a_month_so_far_is_set_against_monthly_rows_only_if_they_date_from_its_start(site, day, shares):
    with_totals(site, "month", {"share": "A / B"})
    deliver(site, "a", ("2025-03-02", "x", 10), ("2025-03-16", "x", 20))
    deliver(site, "b", *((f"2025-0{month}-{day}", "x", month) for month in (2, 3, 4)))
    site.cli("run")
    assert values(site, "share") == shares


def test_an_idle_dataset_holds_back_no_month_later_in_the_day(site):
    with_totals(site, "month", {"net": "A - B"}, b={"idle_timeout": "1d"})
    for name in "ab":
        deliver(site, name, ("2025-03-03 09:00", "x", 1))
    project = site.project(clock=(clock := FakeClock("2025-03-04T00:00:00")))
    project.run()
    clock.set("2025-03-07T00:05:00")
    project.run()
    deliver(site, "a2", ("2025-03-07 20:00", "x", 100))
    clock.set("2025-03-07T21:00:00")
    project.run()
    assert values(site, "net") == {"2025-03-01": 100}


@pytest.mark.parametrize("period", ["day", "month"])
def test_a_query_that_loses_its_last_period_offers_the_key_that_brings_it_in(site, period):
    totals = {f"{x}_totals": f"SELECT date_trunc('{period}', t) AS p, sum(n) AS n FROM {x} GROUP BY 1" for x in "ab"}
    reports = {**totals, "net": "SELECT x.p, x.n - y.n AS n FROM a_totals x JOIN b_totals y USING (p)"}
    configure(site, reports)
    deliver(site, "a", ("2025-03-07 20:00", "x", 10))
    deliver(site, "b", ("2025-03-07 17:00", "x", 1))
    site.cli("run")
    assert "If b delivers whole days, add `complete: {whole: day}`" in site.cli("why", "net").out
    configure(site, reports, b={"complete": {"whole": "day"}})
    site.cli("run")
    assert [row[1] for row in site.rows("net")] == ["9"]


@pytest.mark.parametrize(("lateness", "weeks"), [("0s", {"2025-03-24": 7}), ("2h", {})])
def test_a_week_is_not_whole_while_rows_of_its_last_day_wait(site, lateness, weeks):
    with_totals(site, "day", {"weeks": 'resample(B, "week", "sum")'}, b={"allowed_lateness": lateness})
    for name in "ab":
        deliver(site, name, ("2025-03-24 09:00", "x", 1), ("2025-03-30 09:00", "x", 2), ("2025-03-30 22:00", "x", 4))
    site.cli("run")
    assert values(site, "weeks") == weeks


@pytest.mark.parametrize("period", ["hour", "day"])
def test_a_day_is_not_whole_while_rows_of_it_wait(site, period):
    with_totals(site, period, {"days": 'resample(B, "day", "sum")'}, b={"allowed_lateness": "30m"})
    for name in "ab":
        deliver(site, name, *((datetime(2025, 3, 1) + timedelta(minutes=10 * n), "x", 1) for n in range(288)))
    site.cli("run")
    assert values(site, "days") == {"2025-03-01": 144}


def test_a_year_of_weekly_totals_waits_for_the_week_that_spans_its_end(site):
    with_totals(site, "week", {"years": 'resample(B, "year", "sum")'})
    days = [(datetime(2020, 1, 6, 12) + timedelta(n), "x", 1) for n in range(52 * 7)]
    deliver(site, "a", *days)
    deliver(site, "b", *days[:-1])
    site.cli("run")
    assert values(site, "years") == {}
    assert "If b delivers whole weeks" in site.cli("show", "years").err
    deliver(site, "b2", days[-1])
    site.cli("run")
    assert values(site, "years") == {"2020-01-01": 52 * 7}


def test_a_week_of_days_that_start_at_seven_waits_for_its_sunday(site):
    aggregators = {"days": {"from": "a", "by": {"day": 'date(t - "7h")'}, "measures": {"n": "sum(n)"}}}
    reports = {"days": {"from": "days", "series": {"time": "day", "code": "A", "value": "n"}}}
    configure(site, reports, aggregators, metrics={"weeks": 'resample(A, "week", "sum")'})
    nights = [(datetime(2025, 3, 4, 2) + timedelta(n), "x", 1) for n in range(7)]
    deliver(site, "a", *nights[:-1])
    site.cli("run", "weeks")
    assert values(site, "weeks") == {}
    deliver(site, "a2", nights[-1])
    site.cli("run", "weeks")
    assert values(site, "weeks") == {"2025-03-03": 7}


def test_a_metric_whose_series_has_gone_does_not_wait_in_silence_once_its_report_is_empty(site):
    reports = {"rows": {"from": "a", "series": {"time": "t", "code": "{k}", "value": "n"}}}
    configure(site, reports, metrics={"twice": "y * 2"}, a={"load": "replace_file", "max_loss": "100%"})
    rows = [("2025-03-01", "x", 1), ("2025-03-01", "y", 2)]
    for count, status in ((2, 0), (1, 2), (0, 2)):
        deliver(site, "a", *rows[:count])
        site.cli("run", "twice", "--accept", status=status)
    assert "not up to date" in site.cli("show", "twice").err


@pytest.mark.parametrize("differs", [False, True])
def test_a_query_warns_where_duckdb_has_other_rules_for_the_zone(site, monkeypatch, differs):
    monkeypatch.setattr(clocks, "_first_difference", clocks._first_difference.__wrapped__)
    if differs:
        monkeypatch.setattr("tradex.gold.sql.clocks.offset_at", lambda *_: 0)
    configure(site, {"days": "SELECT t::DATE AS day FROM a"}, timezone="America/St_Johns")
    deliver(site, "a", ("2024-12-31 23:30", "x", 1))
    assert ("different rules for America/St_Johns" in site.cli("run", "days").err) == differs


def test_a_report_of_monthly_series_has_whole_months(site):
    query = "SELECT date_trunc('month', obs_time) AS p, sum(value) AS n FROM s GROUP BY 1"
    reports = {"totals": {"sql": query, "series": {"time": "p", "code": "T", "value": "n"}}}
    datasets, metrics = {"s": {"kind": "series", "source": {"files": "s.csv"}}}, {"q": 'resample(T, "quarter", "sum")'}
    site.configure(json.dumps({"datasets": datasets, "reports": reports, "metrics": metrics}))
    site.put("s.csv", "date,X,Y\n2025-01-15,1,10\n2025-02-15,2,20\n2025-03-15,3,30\n")
    site.cli("run")
    assert values(site, "q") == {"2025-01-01": 66}


def test_a_query_keeps_its_last_period_beside_a_resampled_sum(site):
    """b has working days to Friday 30 May, and so all of its last week and month."""
    days = [datetime(2025, 3, 31) + timedelta(day) for day in range(70)]
    site.put("visits.csv", "date,N\n" + "".join(f"{day:%F},1\n" for day in days))
    deliver(site, "b", *((f"{day:%F}", "x", 1) for day in days[:61] if day.weekday() < 5))
    site.configure("""
        datasets:
          visits: {source: {files: visits.csv}, kind: series}
          b: {source: {files: b.csv}, event_time: t}
        metrics: {w: 'resample(N, "week", "sum")', m: 'resample(N, "month", "sum")'}
        reports:
          weekly: {sql: "SELECT sum(n), value FROM w JOIN b ON date_trunc('week', t) = obs_time GROUP BY obs_time, 2"}
          daily: {sql: "SELECT t, value FROM b LEFT JOIN m ON date_trunc('month', t) = obs_time ORDER BY t"}
          level: {sql: "SELECT sum(value), (SELECT sum(n) FROM b) FROM visits"}
    """)
    assert "adds up" not in site.cli("run").err
    assert len(site.rows("weekly")) == 9
    assert float(site.rows("daily")[-1][1]) == 31
    assert list(map(float, site.rows("level")[0])) == [61, 45]


def test_a_query_warns_of_a_whole_month_of_a_resampled_sum_beside_a_part_of_it(site):
    days = [datetime(2025, 2, 1) + timedelta(day) for day in range(64)]
    site.put("visits.csv", "date,N\n" + "".join(f"{day:%F},1\n" for day in days))
    deliver(site, "b", ("2025-02-20", "x", 1), ("2025-03-10", "x", 2))
    joined = "FROM b JOIN {} ON date_trunc('month', t) = obs_time"
    site.configure(f"""
        datasets:
          visits: {{source: {{files: visits.csv}}, kind: series}}
          b: {{source: {{files: b*.csv}}, event_time: t}}
        metrics: {{m: 'resample(N, "month", "sum")', twice: m * 2, mean: 'resample(N, "month", "mean")'}}
        reports:
          net: {{sql: "SELECT date_trunc('month', t), max(value) - sum(n) {joined.format("twice")} GROUP BY 1"}}
          rated: {{sql: "SELECT date_trunc('month', t), sum(n * value) {joined.format("mean")} GROUP BY 1"}}
          daily: {{sql: "SELECT t, n / value {joined.format("m")}"}}
    """)
    [warning] = [line for line in site.cli("run").err.splitlines() if "adds up" in line]
    assert "net: twice adds up all of the month in which the cutoff lies, and b has only a part" in warning
    deliver(site, "b2", ("2025-03-28", "x", 4))
    assert "adds up" not in site.cli("run").err
