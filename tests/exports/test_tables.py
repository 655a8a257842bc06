"""Exports to databases, read back by each database's own driver."""

import random
import sqlite3
from datetime import date, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from sqlalchemy import make_url

from tradex.exports.targets.postgres import Postgres

FIRST = [("2025-01-31", Decimal("1.10")), ("2025-02-01", Decimal("2.25")), ("2025-03-05", Decimal("4.00"))]
LATE = "sold,amount\n2025-02-01 00:10:00,10.00\n"
WITH_LATE = [FIRST[0], ("2025-02-01", Decimal("12.25")), FIRST[2]]


def on(*kinds):
    return pytest.mark.parametrize("mart", kinds, indirect=True)


def totals(mart, table="daily"):
    return [(str(day), Decimal(str(total))) for day, total in mart.rows(f"SELECT day, total FROM {table} ORDER BY 1")]


def said(answer):
    return " ".join((answer.out + answer.err).split())


def test_a_late_row_rewrites_only_its_month(site, sales, mart):
    sales("to: '${MART}', of: [daily, sales]")
    site.cli("run")
    assert totals(mart) == FIRST
    assert "Nothing new" in site.cli("run").out
    # A row that is rewritten would lose this.
    mart.run("UPDATE daily SET total = 7 WHERE total <> 2.25", "UPDATE sales SET amount = 7 WHERE amount <> 2.25")
    site.put("in/b.csv", LATE)
    assert "sales: 1 month rewritten, with 2 rows" in said(site.cli("run"))
    assert [total for _, total in totals(mart)] == [7, Decimal("12.25"), 7]
    assert sorted(float(amount) for (amount,) in mart.rows("SELECT amount FROM sales")) == [2.25, 7, 7, 10]
    assert "tradex backfill bi" in said(site.cli("verify", "--deep", status=1))
    site.cli("backfill", "bi")
    assert totals(mart) == WITH_LATE
    site.cli("verify", "--deep")


def test_views_survive_new_and_removed_columns(site, sales, mart):
    site.cli("run")
    mart.run("CREATE VIEW seen AS SELECT day, total FROM daily")
    sales(columns=", count(*) AS n, 1 AS kind")
    site.cli("run")
    assert mart.rows("SELECT n, kind FROM daily") == [(1, 1)] * 3
    sales(columns=", 'one' AS kind")
    site.cli("run")
    assert [row[2:] for row in mart.rows("SELECT * FROM daily")] == [("one",)] * 3
    assert totals(mart, "seen") == FIRST
    assert "Nothing new" in site.cli("run").out


@on("postgres")
def test_grants_and_indexes_survive_and_money_is_numeric(site, sales, mart):
    sales("to: '${MART}', schema: marts, of: ['dai*']")
    site.cli("run")
    mart.run("GRANT SELECT ON marts.daily TO PUBLIC", "CREATE INDEX by_day ON marts.daily (day)")
    sales("to: '${MART}', schema: marts, of: ['dai*']", ", 1 AS one")
    site.cli("run")
    facts = "has_table_privilege('public', 'marts.daily', 'SELECT'), to_regclass('marts.by_day') IS NOT NULL"
    assert mart.rows(f"SELECT {facts}, total::text, one FROM marts.daily ORDER BY day")[0] == (True, True, "1.10", 1)


def test_a_dropped_or_emptied_table_is_written_again(site, sales, mart):
    site.cli("run")
    for harm in ("DELETE FROM daily", "DROP TABLE daily", "DROP TABLE _tradex_exports"):
        mart.run(harm)
        site.cli("run")
        assert totals(mart) == FIRST
    mart.run("DELETE FROM daily WHERE total = 4")
    site.put("in/b.csv", LATE)
    site.cli("run")
    assert totals(mart) == WITH_LATE


def test_anothers_table_is_left_alone_and_holds_nothing_back(site, sales, mart):
    sales("to: '${MART}', of: [daily, sales]")
    site.cli("run")
    mart.run("DROP TABLE daily", "CREATE TABLE daily (mine INTEGER)", "INSERT INTO daily VALUES (5)")
    site.put("in/b.csv", LATE)
    assert '"daily" was not made by TradeX' in said(site.cli("run", status=1))
    assert mart.rows("SELECT * FROM daily") == [(5,)]
    assert mart.rows("SELECT count(*) FROM sales") == [(4,)]
    status = site.cli("status", "--format", "json", status=None).json()
    assert (status["exports"]["bi"]["state"], status["reports"]["daily"]["state"]) == ("failing", "ok")
    mart.run("DROP TABLE daily")
    site.cli("run")
    assert totals(mart) == WITH_LATE
    assert (site.status()["exports"]["bi"]["state"], site.status()["exports"]["bi"]["rows"]) == ("ok", 7)


@on("sqlite")
def test_another_projects_table_is_left_alone(site, sales, mart):
    sales(top="project: north")
    site.cli("run")
    sales(top="project: south")
    assert 'exported by the project "north"' in said(site.cli("run", status=1))


@on("sqlite", "duckdb")
def test_a_name_in_another_case_is_the_same_table(site, sales, mart):
    text = (site.folder / "tradex.yaml").read_text()
    site.cli("run")
    site.configure(text.replace("daily", "Daily").replace("sum(amount)", "max(-amount)"))
    assert "no longer exported" not in said(site.cli("run"))
    assert totals(mart) == [(day, -total) for day, total in FIRST]
    site.configure(text)
    site.cli("run")
    assert totals(mart) == FIRST

    mart.run("INSERT INTO _tradex_exports SELECT 'DAILY', state FROM _tradex_exports", "UPDATE daily SET total = 7")
    site.cli("run")
    assert totals(mart) == FIRST
    assert "Nothing new" in site.cli("run").out


def test_names_and_values_stay_what_they_are(site, mart):
    name = 'a "b" `c` %s ? :d {}; --'
    texts = ["'); DROP TABLE x; --", 'q"\\N,\n\\.', "", None, "é😀 %s"]
    long = Decimal("12345678901234567890.12")
    site.configure("""
        datasets: {raw: {}}
        reports:
          my.odd-1:
            sql: >
              SELECT *, 9007199254740993 AS big, 0.1::DOUBLE / 3 AS third, id > 1 AS flag,
              CASE WHEN id > 0 THEN DATE '1500-01-01' + (id * 99999)::INT END AS day,
              TIMESTAMPTZ '2025-03-01 10:00:00.25+00' AS moment, 12345678901234567890.12 AS money,
              TIME '01:02:03.5' AS clock FROM raw
        exports: {bi: {to: "${MART}", of: ["my.*"]}}
    """)
    site.project().write("raw", pa.table({"id": range(5), name: texts}))
    site.cli("run")
    table = "`my.odd-1`" if mart.kind == "mariadb" else '"my.odd-1"'
    rows = mart.rows(f"SELECT * FROM {table} ORDER BY id")
    assert [row[1] or None for row in rows] == [text or None for text in texts]
    assert (*rows[4][2:5], Decimal(rows[4][7])) == (9007199254740993, 0.1 / 3, True, long)
    site.project().write("raw", pa.table({"id": [-1, 6], name: ["x", "y"]}))
    assert "2 months rewritten" in said(site.cli("run"))
    assert mart.rows(f"SELECT count(*) FROM {table}") == [(7,)]
    site.cli("verify", "--deep")


@on("sqlite", "duckdb")
def test_series_and_metrics_are_long_tables(site, mart):
    site.configure("""
        datasets: {prices: {kind: series, source: {files: p.csv}, time: date}}
        metrics: {twice: {expression: A * 2}}
        exports: {bi: {to: "${MART}", of: ["*"]}}
    """)
    for last in ("", "2025-02-01,3,4\n"):
        site.put("p.csv", f"date,A,B\n2025-01-01,1,2\n{last}")
        site.cli("run")
    assert mart.rows("SELECT series, value FROM prices ORDER BY value") == [("A", 1), ("B", 2), ("A", 3), ("B", 4)]
    assert mart.rows("SELECT value FROM twice ORDER BY obs_time") == [(2,), (6,)]
    site.cli("verify", "--deep")


@on("sqlite", "postgres")
def test_any_changes_leave_the_table_equal_to_a_model(site, mart):
    site.configure("""
        timezone: America/Santiago
        datasets: {log: {load: snapshot, key: [id], event_time: at_time, max_loss: 100%, source: {files: log.csv}}}
        exports: {bi: {to: "${MART}", of: log}}
    """)
    chance, model = random.Random(3), {}
    for turn in range(6):
        for key in chance.sample(range(14), 5):
            edge = date(2024, chance.randint(1, 7), 1) - timedelta(chance.randint(0, 1))
            model[key] = f"{edge} {chance.choice(['00:00', '22:59'])}:00", turn
        del model[chance.choice(sorted(model))]
        site.put("log.csv", "id,at_time,n\n" + "".join(f"{key},{at},{n}\n" for key, (at, n) in model.items()))
        assert ("rewritten" in said(site.cli("run"))) == bool(turn)
        assert sorted(mart.rows("SELECT id, n FROM log")) == sorted((key, n) for key, (_, n) in model.items())


@on("postgres", "mariadb")
def test_a_wrong_password_is_named_and_never_kept(site, sales, mart, monkeypatch):
    url = make_url(mart.url).set(username="nobody_here", password="hush-hush-77")
    monkeypatch.setenv("MART", url.render_as_string(hide_password=False))
    words = said(site.cli("run", status=1))
    assert "cannot be opened" in words and "nobody_here" in words and "hush" not in words
    assert not any(b"hush-hush" in file.read_bytes() for file in site.folder.rglob("*") if file.is_file())
    monkeypatch.setenv("MART", mart.url)
    site.cli("run")
    assert totals(mart) == FIRST


@pytest.mark.parametrize(
    ("export", "status", "cause"),
    [
        ("to: 'postgresql+pg8000://u:hush@/x', of: daily", 1, "driver (pg8000) that is not installed"),
        ("to: 'oracle://u:hush@/x', of: daily", 2, "no place that TradeX has a driver for"),
        ("to: 'host=x password=hush', of: daily", 2, "no place that TradeX has a driver for"),
        ("to: a.db, schema: s, of: daily", 2, "schema has no meaning"),
        ("to: a.csv, of: '*'", 2, "Give a folder"),
        ("to: out/, of: dayly", 2, 'Did you mean "daily"'),
    ],
)
def test_a_wrong_export_says_why(site, sales, export, status, cause):
    sales(export)
    words = said(site.cli("run", status=status))
    assert cause in words and "hush" not in words


@on("postgres")
def test_a_dropped_connection_keeps_the_old_rows(site, sales, mart, monkeypatch):
    site.cli("run")
    site.put("in/b.csv", LATE)
    insert = Postgres.insert

    def cut_off(db, *arguments):
        mart.run(f"SELECT pg_terminate_backend({db.connection.get_backend_pid()}, 5000)")
        insert(db, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Postgres, "insert", cut_off)
        words = said(site.cli("run", status=1))
    assert '"daily" was not written' in words and "connection" in words
    assert totals(mart) == FIRST
    site.cli("run")
    assert totals(mart) == WITH_LATE


@on("sqlite")
def test_a_full_database_keeps_the_old_rows(site, sales, mart, monkeypatch):
    site.cli("run")
    sales(columns=", repeat('x', 50000) AS filler")
    connect = sqlite3.connect

    def with_no_room(path, **options):
        db = connect(path, **options)
        if str(path).endswith("shop.db"):
            db.execute("PRAGMA max_page_count = 1")
        return db

    monkeypatch.setattr(sqlite3, "connect", with_no_room)
    assert "database or disk is full" in said(site.cli("run", status=1))
    assert totals(mart) == FIRST


@on("sqlite")
def test_a_nan_that_is_written_as_a_blank_is_no_difference(site, sales, mart):
    sales(columns=", 'nan'::DOUBLE AS share")
    site.cli("run")
    assert mart.rows("SELECT DISTINCT share FROM daily") == [(None,)]
    site.cli("verify", "--deep")


def test_the_first_and_last_days_of_the_calendar_are_exported_and_verified(site, mart):
    site.configure("""
        timezone: Asia/Tokyo
        datasets: {spans: {source: {files: in.csv}}}
        reports: {ends: {sql: "SELECT *, day + 1 AS next, 'infinity'::TIMESTAMPTZ AS never FROM spans"}}
        exports: {bi: {to: '${MART}', of: [ends]}}
    """)
    days = ("0001-01-01", "9999-12-31")
    rows = [
        f"{n},{day} {clock},{day}T{clock}Z,{day}\n"
        for n, day, clock in zip((1, 2), days, ("00:00:00", "23:59:59"), strict=True)
    ]
    site.put("in.csv", "id,here,there,day\n" + "".join(rows))
    site.cli("run")
    site.cli("verify", "--deep")
    for column in ("here", "there", "next"):
        assert mart.rows(f"SELECT id FROM ends WHERE {column} > '9999-12-30'") == [(2,)]
        assert mart.rows(f"SELECT id FROM ends WHERE {column} < '0001-01-03'") == [(1,)]
    assert site.project().read("ends")["next"].max() == date.max
