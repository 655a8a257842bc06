"""status, runs, cancel, versions, diff, why and run --dry-run, as a user types them."""

import csv
import io
import os
import random
from collections import Counter

import pyarrow as pa
import pytest

from tests.support.sites import FakeClock
from tradex.jobs import local
from tradex.queries.changes import changes
from tradex.queries.status import project_status

SHOP = """
    datasets:
      sales: {source: {files: sales/*.csv}, event_time: at, key: [id]}
      rates: {kind: series, source: {files: rates/*.csv}, revisions: latest}
    filters: {paid: amount > 0}
    aggregators:
      shops: {from: sales, filters: [paid], by: [shop], measures: {total: sum(amount)}}
    reports:
      totals: {from: shops}
    metrics:
      spread: A - B
      doubled: spread * 2
"""
SALES = "id,at,shop,amount\n1,2025-01-02,north,10\n2,2025-01-03,south,20\n3,2025-02-01,north,5\n"
RATES = "date,A,B\n2025-01-01,5,1\n2025-01-02,6,2\n"
REVISED_RATES = "date,A,B\n2025-01-02,7,2\n2025-01-03,8,3\n"


@pytest.fixture
def shop(site):
    site.configure(SHOP)
    site.put("sales/a.csv", SALES)
    site.put("rates/first.csv", RATES)
    return site


def answer(site, *arguments):
    return site.cli(*arguments, "--format", "json").json()


def lines(site, *arguments):
    return [tuple(line) for line in csv.reader(io.StringIO(site.cli(*arguments, "--format", "csv").out))]


def standing(project):
    return project_status(project._workspace.backend, project._workspace.definition)


def submit_without_running(site):
    project = site.project()
    return project, project._workspace.orders().run(())


def test_status_goes_from_nothing_to_up_to_date(shop):
    before = shop.status()
    assert before["datasets"]["sales"]["state"] == "empty"
    assert before["reports"]["totals"]["waits_for"] == "waits for the first data of sales"
    assert shop.runs() == [] == answer(shop, "versions", "sales")

    shop.cli("run")
    after = shop.status()
    rates = after["datasets"]["rates"]
    assert (rates["state"], rates["rows"], rates["series"]) == ("ok", 4, 2)
    assert (rates["watermark"], rates["held_rows"], rates["consecutive_failures"]) == ("2025-01-02T00:00:00Z", 0, 0)
    totals = after["reports"]["totals"]
    assert (totals["status"], totals["rows"], totals["due"]) == ("succeeded", 2, False)
    assert after["attention"] == after["jobs"] == []
    assert "everything is up to date" in shop.cli("status").out
    assert [line[0] for line in lines(shop, "status")] == ["name", "sales", "rates", "totals", "spread", "doubled"]


@pytest.mark.parametrize("key", ["allowed_lateness: 7d", "complete: {per: [shop]}"])
def test_a_dataset_is_due_after_an_edit_of_when_it_is_complete(shop, key):
    shop.cli("run")
    shop.configure(SHOP.replace("event_time:", f"{key}, event_time:"))
    assert [(one["name"], one["state"]) for one in shop.status()["attention"]] == [("sales", "due"), ("totals", "due")]
    shop.cli("run")
    assert {one["state"] for one in shop.status()["attention"]} == {"held_back"}


def test_an_edited_dataset_and_what_reads_it_are_due_until_a_run_or_an_undo(shop):
    shop.cli("run")
    before = (shop.folder / "tradex.yaml").read_text()
    edited = before.replace("event_time:", "derive: {amount: amount * 100}, event_time:", 1)
    for text, due in [(edited, ["sales", "totals"]), (before, []), (edited, ["sales", "totals"])]:
        shop.put("tradex.yaml", text)
        assert [(one["name"], one["state"]) for one in shop.status()["attention"]] == [(name, "due") for name in due]
    shop.cli("run")
    assert shop.status()["attention"] == []


def test_a_failure_comes_first_and_holds_back_only_what_reads_it(shop):
    shop.cli("run")
    shop.put("sales/b.csv", "id,at,shop,amount\n4,someday,north,1\n")
    shop.cli("run", status=1)
    shop.cli("run", status=1)
    status = shop.status()
    assert status["datasets"]["sales"]["consecutive_failures"] == 2
    assert [(c["name"], c["state"]) for c in status["attention"]] == [("sales", "failing"), ("totals", "waiting")]
    assert shop.cli("status").out.startswith("failing: sales: ")
    assert "someday" in shop.cli("why", "sales").out
    assert "waits for sales" in answer(shop, "why", "totals")["waits_for"]


def test_a_changed_formula_is_due_and_a_wrong_one_is_failing(shop):
    shop.cli("run")
    shop.configure(SHOP.replace("A - B", "A + B") + "      wrong: AA * 2\n")
    metrics = shop.status()["metrics"]
    assert (metrics["spread"]["due"], metrics["doubled"]["state"]) == (True, "due")
    assert metrics["wrong"]["state"] == "failing" and 'no series "AA"' in metrics["wrong"]["error"]


def test_a_quiet_dataset_turns_stale_and_its_gaps_are_listed(site):
    site.configure("""
        timezone: America/New_York
        datasets: {days: {source: {files: "*.csv"}, event_time: at, expect_every: 1d, allowed_lateness: 1h}}
    """)
    # The clocks went back on the 3rd, and the 31st to the 1st crosses a partition.
    site.put("a.csv", "at\n" + "\n".join(f"2024-{day}" for day in ("10-27", "10-30", "11-02", "11-03", "11-04")) + "\n")
    clock = FakeClock("2024-11-04T17:00:00")
    project = site.project(clock=clock)
    project.run()
    days = standing(project).datasets["days"]
    assert (days.state, days.event_lag_seconds, days.watermark_lag_seconds) == ("ok", 12 * 3600, 13 * 3600)
    assert [(gap.after.day, gap.before.day) for gap in days.gaps] == [(27, 30), (30, 2)]
    clock.advance(hours=25)
    assert standing(project).datasets["days"].state == "stale"
    assert "no row between 2024-10-27 and 2024-10-30" in site.cli("status").out


def test_rows_that_were_long_out_of_date_when_they_came_are_stale(site):
    site.configure("datasets: {rates: {kind: series, source: {files: a.csv}, expect_every: 1d}}")
    site.put("a.csv", RATES)
    project = site.project(clock=FakeClock("2025-03-01"))
    project.run()
    assert standing(project).datasets["rates"].reason.startswith("its newest row is 58 days old")


def test_versions_that_wait_for_their_projection_are_counted(site):
    site.configure("datasets: {rates: {kind: series, source: {files: '*.csv'}, projection: {auto_project: false}}}")
    for name, content in (("a.csv", RATES), ("b.csv", REVISED_RATES)):
        site.put(name, content)
        site.cli("run")
    rates = site.status()["datasets"]["rates"]
    assert (rates["state"], rates["unprojected_versions"], rates["rows"]) == ("unprojected", 2, 0)
    site.cli("project", "rates")
    assert site.status()["datasets"]["rates"]["state"] == "ok"


def test_a_run_shows_the_shards_and_barriers_of_its_job(shop):
    shop.cli("run")
    runs = shop.runs()
    # Newest first. The report starts when its own dataset is done, so it may come anywhere among the metrics.
    assert [run["name"] for run in runs if run["name"] not in ("sales", "totals")] == ["doubled", "spread", "rates"]
    assert [run["name"] for run in runs if run["name"] in ("sales", "totals")] == ["totals", "sales"]
    assert len(lines(shop, "runs")) == len(runs) + 1 == 6
    [report] = [run for run in runs if run["kind"] == "report"]
    stages = answer(shop, "runs", report["id"][:8])["stages"]
    assert [(s["shard"], s["chunks_done"], s["barrier"]) for s in stages if s["stage"] == "paid"] == [
        (1, 1, "BARRIER_FORWARD"),
        (2, 1, "BARRIER_FORWARD"),
    ]
    assert len(answer(shop, "runs", report["job_id"])["runs"]) == 5
    assert "to_agg_shops_shard_2" in shop.cli("runs", report["job_id"][:8]).out
    assert "no run or job" in shop.cli("runs", "%", status=2).err
    assert "already ended (succeeded)" in shop.cli("cancel", report["id"], status=1).err


def test_canceling_a_job_ends_all_its_runs(shop):
    _, job = submit_without_running(shop)
    assert [active["id"] for active in shop.status()["jobs"]] == [job]
    shop.cli("cancel", job[:8])
    assert {run["status"] for run in shop.runs()} == {"canceled"}
    assert "already ended (canceled)" in shop.cli("cancel", job, status=1).err
    shop.cli("run")
    assert shop.status()["attention"] == []


def test_canceling_one_run_lets_the_rest_of_its_job_go_on(shop):
    project, job = submit_without_running(shop)
    shop.cli("cancel", next(run["id"] for run in shop.runs() if run["name"] == "sales"))
    local.drive(project._workspace.backend, job)
    status = shop.status()
    assert (status["datasets"]["sales"]["rows"], status["metrics"]["doubled"]["rows"], status["jobs"]) == (0, 2, [])


def test_diff_names_each_change_of_series_tables_reports_and_metrics(any_store):
    any_store.configure(SHOP)
    any_store.put("sales/a.csv", SALES)
    any_store.put("rates/first.csv", RATES)
    any_store.project(clock=FakeClock("2025-03-01")).run()
    any_store.put("rates/second.csv", REVISED_RATES)
    any_store.put(
        "sales/a.csv", "id,at,shop,amount\n1,2025-01-02,north,11\n3,2025-02-01,north,5\n4,2025-02-02,east,7\n"
    )
    any_store.project(clock=FakeClock("2025-03-05")).run()

    assert lines(any_store, "diff", "rates") == [
        ("obs_time", "series", "change", "old_value", "new_value"),
        ("2025-01-02", "A", "revised", "6", "7"),
        ("2025-01-03", "A", "added", "", "8"),
        ("2025-01-03", "B", "added", "", "3"),
    ]
    assert lines(any_store, "diff", "B")[1:] == [("2025-01-03", "B", "added", "", "3")]
    assert [(r["id"], r["change"], r["old_amount"], r["new_amount"]) for r in answer(any_store, "diff", "sales")] == [
        (1, "revised", 10, 11),
        (2, "removed", 20, None),
        (4, "added", None, 7),
    ]
    assert lines(any_store, "diff", "totals")[1:] == [
        ("east", "added", "", "7"),
        ("north", "revised", "15", "16"),
        ("south", "removed", "20", ""),
    ]
    assert any_store.cli("diff", "doubled").out.endswith("1 added, 1 revised, 0 removed\n")
    for name in ("rates", "sales", "totals", "doubled"):
        new, old = (entry["version"] for entry in answer(any_store, "versions", name))
        expected = lines(any_store, "diff", name)
        assert lines(any_store, "diff", name, old, new) == expected
        assert lines(any_store, "diff", name, "2025-03-02", "2025-03-05") == expected
        assert lines(any_store, "diff", name, "2025-03-02") == expected
        assert answer(any_store, "diff", name, new, new) == []
    assert "has no version" in any_store.cli("diff", "rates", "v20200101_000000_000000", status=2).err


def test_three_downloads_of_the_price_index_revise_50_and_then_57_values(site, samples):
    site.configure("datasets: {cpi: {kind: series, source: {files: '*.csv'}, revisions: latest}}")
    revised = []
    for name in ("2023_old", "2024_old", "2025_new"):
        [file] = samples.rglob(f"CPIAUCSL_{name}.csv")
        site.put(file.name, file.read_bytes())
        site.cli("run")
        revised.append(sum(row["change"] == "revised" for row in answer(site, "diff", "cpi")))
    assert revised == [0, 50, 57] == [entry["revised"] for entry in answer(site, "versions", "cpi")][::-1]


@pytest.mark.parametrize("seed", range(10))
def test_changes_turn_the_old_rows_into_the_new(seed):
    chance = random.Random(seed)
    schema = pa.schema([("k", pa.int64()), ("v", pa.string())])
    old, new = (
        [(chance.choice([None, *range(12)]), chance.choice([None, "a", "b"])) for _ in range(chance.randrange(20))]
        for _ in range(2)
    )
    tables = [pa.Table.from_pylist([{"k": k, "v": v} for k, v in rows], schema) for rows in (old, new)]
    found = changes(*tables, ["k"]).to_pylist()
    assert Counter((r["k"], r["old_v"]) for r in found if r["change"] != "added") == Counter(old) - Counter(new)
    assert Counter((r["k"], r["new_v"]) for r in found if r["change"] != "removed") == Counter(new) - Counter(old)
    assert changes(*tables, None).num_rows == (Counter(old) - Counter(new) + (Counter(new) - Counter(old))).total()


def test_why_goes_down_to_the_files_that_a_result_was_made_from(shop):
    def files():
        return [file["path"] for origin in answer(shop, "why", "doubled")["lineage"] for file in origin["files"]]

    shop.cli("run")
    shop.put("rates/second.csv", REVISED_RATES)
    shop.cli("run", "rates")
    assert files() == ["rates/first.csv"]
    shop.cli("run")
    why = answer(shop, "why", "doubled")
    assert [origin["name"] for origin in why["lineage"]] == ["doubled", "spread", "rates"]
    assert why["lineage"][2]["version"] == shop.status()["datasets"]["rates"]["version"]
    assert why["trigger"].startswith("spread was updated")
    assert files() == ["rates/first.csv", "rates/second.csv"]
    shop.cli("retract", "rates", "rates/first.csv")
    assert files() == ["rates/second.csv"]
    assert "rates/second.csv, loaded" in shop.cli("why", "A").out
    assert lines(shop, "why", "totals")[2][5] == "sales/a.csv"


def test_a_dry_run_says_what_would_run_and_changes_nothing(shop):
    def foreseen(*names):
        return {
            one["name"]: one["action"] for one in answer(shop, "run", "--dry-run", *names) if one["action"] != "skip"
        }

    assert foreseen("totals") == {"sales": "run", "totals": "run"}
    assert shop.runs() == [] == list(shop.store.entries(""))
    shop.cli("run")
    os.utime(shop.folder / "sales/a.csv", (1e9, 1e9))
    assert foreseen() == {}
    shop.put("rates/second.csv", REVISED_RATES)
    assert foreseen() == {"rates": "run", "spread": "may run", "doubled": "may run"}
    assert "rates/second.csv" in shop.cli("run", "--dry-run").out
    assert len(shop.runs()) == 5


def test_every_command_that_prints_data_does_so_in_every_format(shop):
    previewed = lines(shop, "run", "--dry-run")
    assert {"sales", "rates"} <= {line[previewed[0].index("name")] for line in previewed[1:]}
    job = shop.project().run().id
    shop.put("rates/second.csv", REVISED_RATES)
    shop.cli("run")
    assert len(lines(shop, "runs", job)) - 1 == len(answer(shop, "runs", job)["stages"]) > 0
    calls = [("run", "--dry-run"), ("runs",), ("runs", job), ("status",), ("verify",), ("vacuum",)]
    calls += [(command, name) for command in ("show", "versions", "why") for name in ("sales", "totals", "spread")]
    calls += [("diff", "rates"), ("sql", "FROM totals")]
    for call in calls:
        assert shop.cli(*call).out
        answer(shop, *call)
        assert len({len(line) for line in lines(shop, *call)}) == 1, call


ORDERS = "id,joined,day,amount\n1,2024-01-05,2025-03-01,19.99\n2,2025-03-01,2025-04-02,4\n3,,2025-03-03,8\n"


@pytest.mark.parametrize("report", ["{from: orders}", "{sql: 'SELECT id, joined, day, amount FROM orders'}"])
def test_a_range_cuts_a_report_by_its_event_time_and_not_by_an_earlier_date_column(site, report):
    site.configure(f"datasets: {{orders: {{source: {{files: a.csv}}, event_time: day}}}}\nreports: {{all: {report}}}")
    site.put("a.csv", ORDERS)
    site.cli("run")
    march = ("--from", "2025-03-01", "--to", "2025-03-31")
    for as_of in ((), ("--as-of", "2100-01-01")):
        assert sorted(row[0] for row in site.rows("all", *march, *as_of)) == ["1", "3"]
    assert "(last 8)" in site.cli("plot", "all", *march).out


def test_a_file_and_a_query_come_with_the_notes_of_what_they_read(site, tmp_path):
    site.configure("""
        datasets:
          orders: {source: {files: a.csv}, event_time: day}
          visits: {source: {files: b.csv}, event_time: day}
        reports: {joint: {sql: "SELECT day, amount, n FROM orders LEFT JOIN visits USING (day)"}}
    """)
    site.put("a.csv", ORDERS)
    site.put("b.csv", "day,n\n2025-03-01,1\n")
    site.cli("run")
    assert "held back" in site.cli("show", "joint", "--output", str(tmp_path / "joint.csv")).err
    assert "joint: held back" in site.cli("sql", "SELECT sum(amount) FROM joint").err
    assert "nothing was known" in site.cli("sql", "SELECT count(*) FROM orders", "--as-of", "2020-01-01").err
    assert not site.cli("sql", "SELECT count(*) FROM orders").err


@pytest.mark.parametrize(
    ("old", "new", "cents"),
    [("float", "decimal(2)", ".99"), ("integer", "decimal(2)", ""), ("decimal(8)", "integer", "")],
)
def test_a_number_that_only_changes_its_type_is_not_revised(site, old, new, cents):
    site.put("a.csv", f"id,amount\n1,19{cents}\n")
    for kind in (old, new):
        site.configure(f"datasets: {{orders: {{source: {{files: a.csv}}, key: [id], columns: {{amount: {kind}}}}}}}")
        site.cli("run")
    assert answer(site, "diff", "orders") == []


def test_json_keeps_every_digit_of_a_decimal(site):
    site.configure("datasets: {coins: {source: {files: a.csv}}}\nreports: {all: {from: coins}}")
    site.put("a.csv", "id,amount\n1,1\n")
    site.cli("run")
    site.configure("""
        datasets: {coins: {source: {files: a.csv}}}
        reports: {all: {sql: "SELECT id, 1234.123456789012345678 AS amount FROM coins"}}
    """)
    assert 'amount": 1234.123456789012345678' in site.cli("plan", "--format", "json").out


def test_a_small_decimal_is_shown_with_all_its_places(site):
    site.configure("datasets: {coins: {source: {files: a.csv}, columns: {amount: decimal(8)}}}")
    site.put("a.csv", "id,amount\n1,0\n2,-0.00000012\n3,\n4,1.5\n")
    site.cli("run")
    assert [row[1] for row in site.rows("coins")] == ["0.00000000", "-0.00000012", "", "1.50000000"]
    assert [row["amount"] for row in site.cli("show", "coins", "--format", "json").json()] == [0, -1.2e-7, None, 1.5]


def test_diff_says_that_keep_may_have_removed_the_version_before(site):
    site.configure("keep: {versions: 1d}\ndatasets: {orders: {source: {files: a.csv}, key: [id], load: upsert}}")
    for day in (1, 2):
        site.put("a.csv", f"id,amount\n1,{day}\n")
        site.project(clock=FakeClock(f"2025-03-0{day}T12:00:00")).run()
    assert not site.cli("diff", "orders").err
    site.cli("vacuum", "--older-than", "0s")
    assert "tradex diff orders DATE" in site.cli("diff", "orders").err
    assert answer(site, "diff", "orders", "2025-03-01") == [
        {"id": 1, "change": "revised", "old_amount": 1, "new_amount": 2}
    ]


def test_diff_and_plan_compare_instants_across_a_change_of_time_zone(site):
    site.put("a.csv", "time,A\n2025-03-01T10:00:00Z,1\n")
    datasets = "datasets: {log: {source: {files: a.csv}}, rates: {kind: series, source: {files: a.csv}}}"
    site.configure(datasets)
    site.cli("run")
    site.configure(f"timezone: Asia/Tokyo\n{datasets}")
    assert [one["changes"].get("revised", 0) for one in answer(site, "plan")] == [0, 0]
    site.put("b.csv", "time,A\n2025-03-02T10:00:00Z,2\n")
    first = {name: answer(site, "versions", name)[0]["version"] for name in ("log", "rates")}
    site.configure(f"timezone: Asia/Tokyo\n{datasets.replace('a.csv', '[a.csv, b.csv]')}")
    site.cli("run")
    for name, version in first.items():
        [row] = answer(site, "diff", name, version)
        assert row["change"] == "added" and "2025-03-02T19:00:00+09:00" in row.values()


def test_what_has_left_the_project_says_that_its_rows_are_old(shop, caplog):
    shop.cli("run")
    shop.configure(
        SHOP.replace("totals:", "takings:")
        .replace("doubled:", "twice:")
        .replace("sales: {", "tills: {")
        .replace("from: sales", "from: tills")
    )
    shop.cli("run")
    for arguments in (["show", "totals"], ["show", "sales"], ["show", "doubled", "A"], ["plot", "totals"]):
        assert f"{arguments[1]} has left the project file" in shop.cli(*arguments).err
    assert shop.cli("show", "takings").err == ""
    assert len(shop.project().read("totals")) == 2 and "totals has left the project file" in caplog.text


def test_a_read_says_when_its_rows_are_not_up_to_date(shop):
    shop.cli("run")
    shop.put("rates/second.csv", REVISED_RATES)
    assert shop.cli("show", "doubled").err == ""
    shop.cli("run", "rates")
    for read in (("show", "doubled"), ("plot", "doubled"), ("sql", "FROM doubled")):
        assert "not up to date: spread is due, since rates was updated" in shop.cli(*read).err
    assert shop.cli("show", "totals").err == shop.cli("show", "doubled", "--as-of", "2999-01-01").err == ""
    shop.cli("run")
    assert shop.cli("show", "doubled").err == ""
    shop.configure(SHOP.replace("amount > 0", "amount > 5"))
    assert "totals is due, since its definition changed" in shop.cli("show", "totals").err


def test_a_read_says_when_an_edit_waits_for_an_input_with_no_data(shop):
    shop.cli("run")
    edited = SHOP.replace("datasets:", "datasets:\n      typed: {event_time: at}").replace("from: sales", "from: typed")
    shop.configure(edited)
    shop.cli("run")
    assert "not up to date: totals waits for the first data of typed" in shop.cli("show", "totals").err
    assert shop.cli("show", "doubled").err == ""


def test_a_metric_that_waits_for_all_its_inputs_is_read_with_no_note(site):
    site.configure("""
        datasets: {a: {kind: series, source: {files: a.csv}}, b: {kind: series, source: {files: b.csv}}}
        metrics: {both: {expression: A + B, wait_for: all}}
    """)
    site.put("b.csv", "date,B\n2025-01-01,1\n")
    for days in ("", "2025-01-02,3\n"):
        site.put("a.csv", f"date,A\n2025-01-01,2\n{days}")
        said = site.cli("run")
    assert "waits for a new update of b" in said.out + said.err
    assert site.cli("show", "both").err == ""


def test_the_end_of_a_day_is_spelt_as_a_time(shop):
    assert shop.cli("sql", "SELECT TIME '24:00:00' AS closes", "--format", "csv").out == "closes\n24:00:00\n"
