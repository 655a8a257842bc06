import gzip
import io
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import zipfile
from contextlib import closing

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.operations.shop import contents, keys, lose_ledger
from tests.operations.traces import traces
from tests.support.api_server import Answer, ApiServer
from tests.support.sites import FakeClock, Site
from tradex.silver.views import View

LEAVER = "leaver@example.org"
HEADER = "id,at,email,total\n"


def orders(*rows):
    return HEADER + "".join(
        f"{key},2025-02-{day:02} 10:00,{who}@example.org,{total}\n" for key, day, who, total in rows
    )


def dataset(options="", more=""):
    return f"datasets:\n  orders: {{source: {{files: in/*}}, event_time: at, {options}}}\n{more}"


def erase(site, *values, column="email", **options):
    return site.cli("erase", "orders", "--column", column, "--value", *(values or [LEAVER]), "--yes", **options)


def ids(site, *arguments):
    return sorted(int(row[0]) for row in site.rows("orders", *arguments))


def from_bronze_alone(site):
    lose_ledger(site)
    site.store.delete(key for key in keys(site) if not key.startswith("bronze/"))
    site.cli("rebuild")


def test_a_read_that_an_erasure_overtakes_gives_the_rows_that_are_left(site, monkeypatch):
    site.configure(dataset("key: [id]"))
    site.put("in/1.csv", orders((1, 10, "leaver", 100), (2, 10, "stays", 20)))
    site.cli("run")

    def overtaken(view, *arguments):
        monkeypatch.undo()
        assert site.spawn("erase", "orders", "--column", "email", "--value", LEAVER, "--yes").wait() == 0
        return view.read(*arguments)

    monkeypatch.setattr(View, "read", overtaken)
    assert site.project().read_arrow("orders")["id"].to_pylist() == [2]


def test_a_metric_of_a_reports_past_loses_the_erased_values_too(site):
    query = 'SELECT "at"::DATE AS day, sum(total) AS t FROM orders GROUP BY 1'
    report = f"{{sql: '{query}', series: {{time: day, code: S, value: t}}}}"
    more = f"reports: {{daily: {report}}}\nmetrics: {{first: first_release(S), twice: first * 2}}"
    site.configure(dataset("key: [id]", more))
    for key, who, total in ((1, "stays", 10), (2, "leaver", 777777), (3, "stays", 30)):
        site.put(f"in/{key}.csv", orders((key, key, who, total)))
        site.cli("run")
    assert 2 * 777777 in site.project().read_arrow("twice")["value"].to_pylist()

    erase(site)

    # The report has one vintage left, and first releases start at its newest period.
    assert site.project().read_arrow("twice")["value"].to_pylist() == [60]
    site.cli("verify", "--deep")


def test_the_message_of_another_datasets_check_loses_the_value_and_old_exports_are_named(site):
    check = "{sql: 'SELECT email FROM orders WHERE total > 50', severity: warn}"
    more = f"  shops: {{source: {{files: shops.csv}}, checks: [{check}]}}\nexports: {{out: {{to: out/, of: [shops]}}}}"
    site.configure(dataset("key: [id]", more))
    site.put("in/1.csv", orders((1, 10, "leaver", 100), (2, 10, "stays", 20)))
    site.put("shops.csv", "id,name\n1,North\n")
    assert LEAVER in site.cli("run").err

    assert "an export once wrote" in erase(site).out

    assert not traces(site, LEAVER)
    site.cli("status", "--check")


RESULTS = """
aggregators:
  by_email: {from: orders, by: {email: email, day: date(at)}, measures: {total: sum(total)}}
reports:
  spent: {from: by_email, series: {time: day, code: email, value: total}}
  buyers: {sql: "SELECT email, sum(total) AS total FROM orders GROUP BY 1 ORDER BY 1"}
  best: {sql: "SELECT email FROM buyers ORDER BY total DESC LIMIT 1"}
"""
DAYS = [
    [(1, 10, "leaver", 100), (2, 10, "stays", 20), (3, 11, "other", 5)],
    [(4, 12, "leaver", "oops"), (5, 12, "stays", "bad"), (6, 1, "leaver", 7), (7, 1, "stays", 1), (2, 10, "stays", 21)],
    [(1, 10, "renamed", 100), (8, 13, "stays", 2)],
]


def load_days(site, project_file, days=DAYS):
    site.configure(project_file)
    clock = FakeClock("2025-03-01T12:00:00")
    for number, rows in enumerate(days):
        site.put(f"in/{number}.csv", orders(*rows))
        site.project(clock=clock).run()
        clock.advance(days=1)


def answers(site, names=("orders",)):
    project, moments = site.project(), [*(f"2025-03-0{day}T13:00:00" for day in (1, 2, 3)), None]
    rows = [project.read_arrow(name, as_of=at).to_pylist() for name in names for at in moments]
    rows.append(project.read_arrow("orders", history=True).to_pylist())
    state = site.status()["datasets"]["orders"]
    return [sorted(map(str, some)) for some in rows], state["held_rows"], state["quarantined_rows"]


def without_leaver(days):
    return [[row for row in rows if row[2] not in ("leaver", "renamed")] for rows in days]


def test_nothing_is_left_and_the_rest_is_as_if_the_rows_had_never_come(any_store, tmp_path, monkeypatch):
    site, mirrors = any_store, tmp_path / "mirrors"
    mirrors.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(mirrors))
    options = "key: [id], load: upsert, columns: {total: integer}, bad_rows: quarantine, reprocess_window: 5d"
    load_days(site, dataset(options, RESULTS))
    site.put("in/0-again.csv", orders(*DAYS[0]))
    site.put("in/wrong.csv", f"id,when,email\n9,2025-02-14,{LEAVER}\n".replace("id", "no"))
    site.cli("run", status=None)
    (site.folder / "in/wrong.csv").unlink()
    before = contents(site)

    told = site.cli("erase", "orders", "--column", "email", "--value", LEAVER).out
    assert "Would erase 4 delivered rows of orders, of which readers see 1." in told
    assert "backups" in told and "in/0.csv" in told and "buyers" in told
    assert contents(site) == before and traces(site, LEAVER)

    erase(site)

    assert traces(site, "leaver@", mirrors) == traces(site, "renamed@", mirrors) == []
    site.cli("verify", "--deep")
    found = answers(site, ("orders", "buyers", "best"))
    with monkeypatch.context() as alone:
        for name in ("TRADEX_DATABASE_URL", "TRADEX_STORE_URL"):
            alone.delenv(name, raising=False)
        load_days(twin := Site(tmp_path / "twin"), dataset(options, RESULTS), without_leaver(DAYS))
        assert found == answers(twin, ("orders", "buyers", "best"))
    from_bronze_alone(site)
    site.cli("run")
    assert answers(site, ("orders", "buyers", "best")) == found
    assert traces(site, "leaver@", mirrors) == []


@pytest.mark.parametrize("options", ["", "load: replace_file", "key: [id], load: snapshot, newest_by: filename"])
def test_every_kind_of_load_keeps_its_past(site, tmp_path, options):
    days = [[(1, 10, "leaver", 1), (2, 10, "stays", 2)], [(2, 10, "stays", 3), (1, 10, "leaver", 4), (3, 11, "new", 5)]]
    for one, rows in ((site, days), (twin := Site(tmp_path / "twin"), without_leaver(days))):
        one.configure(dataset(options))
        for day, some in enumerate(rows, 1):
            one.put(f"in/2025-03-0{day if 'snapshot' in options else 1}.csv", orders(*some))
            one.project(clock=FakeClock(f"2025-03-0{day}T12:00:00")).run()

    erase(site)

    assert answers(site) == answers(twin)
    assert traces(site, "leaver@") == []
    from_bronze_alone(site)
    assert site.rows("orders") == twin.rows("orders")


def _zipped(data):
    with zipfile.ZipFile(sink := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("orders.csv", data)
    return sink.getvalue()


def _parquet(records):
    pq.write_table(pa.Table.from_pylist(records), sink := io.BytesIO())
    return sink.getvalue()


def _workbook(records):
    import xlsxwriter

    with xlsxwriter.Workbook(sink := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([records[0], *(record.values() for record in records)]):
            sheet.write_row(number, 0, list(row))
    return sink.getvalue()


def test_every_format_is_rewritten_and_later_files_of_it_are_sifted(site):
    def text(records):
        return HEADER + "".join(",".join(map(str, record.values())) + "\n" for record in records)

    writers = {
        "csv.gz": lambda records: gzip.compress(text(records).encode()),
        "zip": lambda records: _zipped(text(records)),
        "txt": lambda records: text(records).encode("utf-16"),
        "json": lambda records: json.dumps({"items": records}),
        "jsonl": lambda records: "".join(json.dumps(record) + "\n" for record in records),
        "parquet": _parquet,
        "xlsx": _workbook,
    }

    def deliver(first):
        for key, (ending, write) in enumerate(writers.items(), first):
            pairs = ((key, "stays@example.org"), (key + 1000, LEAVER))
            records = [{"id": key, "at": "2025-02-10 10:00", "email": email, "total": 1.5} for key, email in pairs]
            site.put(f"in/{key}.{ending}", write(records))
        return site.cli("run")

    site.configure(dataset())
    deliver(1)
    erase(site)
    said = deliver(8)
    site.cli("backfill", "orders")

    assert "7 erased rows left out" in said.out + said.err
    assert site.rows("orders") == [(str(key), *site.rows("orders")[0][1:]) for key in range(1, 15)]
    assert site.rows("orders")[0][2:] == ("stays@example.org", "1.5")
    assert traces(site, "leaver@") == []


def test_another_sheet_is_not_taken_from_a_transcript_and_another_datasets_copy_is_named(site):
    import xlsxwriter

    with xlsxwriter.Workbook(sink := io.BytesIO()) as book:
        for name, emails in (("May", [LEAVER, "may"]), ("June", ["june", "july"])):
            sheet = book.add_worksheet(name)
            sheet.write_column(0, 0, ["email", *emails])
            sheet.write_column(0, 1, ["total", 1, 2])
    book = site.put("in/a.xlsx", sink.getvalue())
    project = "datasets:\n" + "".join(
        f"  {n}: {{source: {{files: in/*}}, read: {{sheet: %s}}}}\n" for n in ("orders", "b")
    )
    site.configure(project % ("May", "June"))
    site.cli("run")

    told = erase(site).out
    assert "Bronze's copy of a.xlsx for b\n" in told and "for orders" not in told
    site.configure(project % ("June", "June"))
    assert "cannot be read with another `sheet`" in site.cli("run", status=1).err
    site.cli("retract", "orders", "in/a.xlsx")
    book.write_bytes(sink.getvalue() + b"\0")
    site.cli("run")

    assert site.rows("orders") == [("june", "1"), ("july", "2")]


def test_what_only_the_erased_row_proved_of_a_file_still_holds(site):
    site.configure(dataset("bad_rows: quarantine"))
    site.put(
        "in/a.csv",
        f"Orders of {LEAVER}\n\nid;at;email;total\n1;13/02/2025;{LEAVER};1,5\n2;03/02/2025;stays;2.000\n"
        f"3;04/02/2025;{LEAVER};1;too;many\n4;04/02/2025;stays;1;too;many\n5;05/02/2025;stays;3\nTotal;;;2.004,5\n",
    )
    site.cli("run")

    erase(site)
    site.cli("backfill", "orders")

    assert [(row[0], row[1], float(row[3])) for row in site.rows("orders")] == [
        ("2", "2025-02-03", 2000),
        ("5", "2025-02-05", 3),
    ]
    assert site.status()["datasets"]["orders"]["quarantined_rows"] == 1
    assert traces(site, "leaver@") == []


@pytest.mark.both_runners
def test_a_dropped_column_tells_the_rows_also_after_it_is_renamed(site):
    site.configure(dataset("rename: {email: contact}, drop: [contact]"))
    site.put("in/a.csv", orders((1, 10, "leaver", 1), (2, 10, "stays", 2)))
    site.cli("run")

    assert 'Did you mean "contact"' in erase(site, column="contakt", status=2).err
    erase(site, column="contact")
    site.configure(dataset("rename: {email: address}"))
    site.put("in/b.csv", orders((3, 11, "leaver", 1), (4, 11, "stays", 2)))
    site.cli("run")

    assert ids(site) == [2, 4]
    assert traces(site, "leaver@") == []


def test_numbers_match_by_value_and_other_places_are_named(site):
    site.configure(dataset("derive: {email: upper(email)}"))
    site.put("in/a.csv", f"{HEADER[:-1]},note\n1,2025-02-10,a,1.50,\n2,2025-02-10,b,15,\n3,2025-02-10,c,7,\n")
    site.put("in/b.csv", f"{HEADER[:-1]},note\n4,2025-02-10,{LEAVER},2,\n5,2025-02-10,d,2,ask {LEAVER}\n")
    site.cli("run")

    erase(site, "1.5", "7.0", column="total")
    told = erase(site).out

    assert ids(site) == [2, 5]
    assert '1 other row of orders, in the column "note"' in told


@pytest.mark.parametrize("options", ["replace_by: date(at)", "key: [id]"])
def test_rows_that_only_an_erased_row_had_replaced_stay_away(site, options):
    site.configure(dataset(options))
    for rows in ([(1, 10, "stays", 1), (2, 11, "stays", 2)], [(3, 10, "leaver", 1), (2, 11, "stays", 2)]):
        site.put(f"in/{rows[0][0] if 'replace' in options else 'a'}.csv", orders(*rows))
        site.cli("run")
    assert ids(site) == [2, 3]

    erase(site)
    assert ids(site) == [2]
    site.put("in/z.csv", orders((4, 12, "stays", 1)))
    site.cli("run")
    from_bronze_alone(site)
    site.cli("backfill", "orders")

    assert ids(site) == [2, 4]
    assert traces(site, "leaver@") == []


def test_a_group_that_only_erased_rows_would_have_replaced_is_warned_of(site):
    site.configure(dataset("replace_by: date(at)"))
    site.put("in/1.csv", orders((1, 10, "stays", 1), (2, 11, "stays", 2)))
    site.cli("run")
    erase(site)
    # One day has another row, and nothing is stored of the other.
    site.put("in/2.csv", orders((3, 11, "leaver", 1), (4, 11, "stays", 1), (5, 12, "leaver", 1)))
    assert "Warning" not in site.cli("run").err

    site.put("in/3.csv", orders((6, 10, "leaver", 1), (7, 12, "stays", 1)))
    assert "in/3.csv has only erased rows of 1 replace_by group" in site.cli("run").err
    site.put("in/4.csv", orders((8, 13, "stays", 1)))
    site.put("in/5.csv", orders((9, 13, "leaver", 1)))
    assert "in/5.csv has only erased rows of 1 replace_by group" in site.cli("run").err


def test_rows_that_only_an_earlier_key_leaves_out_are_warned_of(site):
    site.configure(dataset("key: [id]"))
    site.put("in/1.csv", orders((1, 10, "leaver", 1), (2, 10, "stays", 2)))
    site.cli("run")
    erase(site)
    site.put("in/2.csv", orders((1, 10, "renamed", 1)))
    assert "Warning" not in site.cli("run").err

    site.configure(dataset("key: [id, at]"))
    site.put("in/3.csv", orders((1, 11, "other", 1), (1, 12, "leaver", 1)))
    assert "in/3.csv: 1 row left out by an earlier key" in site.cli("run").err


def test_an_erasure_that_would_publish_a_version_that_waits_is_refused(site):
    site.configure(dataset("replace_by: date(at), projection: {auto_project: false}"))
    site.put("in/1.csv", orders((1, 10, "stays", 1), (2, 11, "stays", 2)))
    site.cli("run")
    site.cli("project", "orders")
    site.put("in/2.csv", orders((3, 10, "leaver", 1), (4, 12, "stays", 2)))
    site.cli("run")

    assert "tradex project orders" in erase(site, status=1).err
    assert ids(site) == [1, 2]
    site.cli("project", "orders")
    erase(site)
    assert (ids(site), traces(site, "leaver@")) == ([2, 4], [])


def test_a_growing_file_loses_the_rows_in_each_of_its_copies(site):
    site.configure(dataset("load: append"))
    rows = [(key, 10, "leaver" if key in (150, 420) else "stays", 1) for key in range(500)]
    for count in (140, 200, 300, 400, 450, 500):
        site.put("in/log.csv", orders(*rows[:count]))
        site.cli("run")
        if count == 300:
            erase(site)

    assert ids(site) == [key for key in range(500) if key not in (150, 420)]
    assert traces(site, "leaver@") == []
    site.cli("verify", "--deep")


def test_pages_are_erased_with_the_index_of_their_records_and_those_kept_for_a_second_try(site):
    def person(name):
        return {"email": f"{name}@example.org", "at": "2025-02-10T10:00:00Z"}

    with ApiServer() as server:
        first = {"items": [person("leaver"), person("stays")], "next": f"{server.url}/more"}
        server.route("/people", first)
        server.route("/more", Answer(status=403), {"items": [person("second")]})
        source = f'{{http: {{url: "{server.url}/people", records: items, paginate: {{type: next_link, path: next}}}}}}'
        site.configure(f"datasets:\n  orders: {{source: {source}, event_time: at, key: [email]}}")
        site.cli("run", status=1)
        assert any("staging/pages/" in place for place in traces(site, LEAVER))
        erase(site)
        assert traces(site, "leaver@") == []
        site.cli("run")
    assert traces(site, "leaver@") == []
    assert any("/records-" in place for place in traces(site, "second@"))

    erase(site, "second@example.org")

    assert [row[0] for row in site.rows("orders")] == ["stays@example.org"]
    assert traces(site, "second@") == []


def test_a_database_and_a_function_are_erased_and_stay_so(site):
    with closing(sqlite3.connect(site.folder / "shop.db")) as db, db:
        db.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, email TEXT)")
        db.executemany("INSERT INTO orders VALUES (?, ?)", [(1, LEAVER), (2, " 007 ")])
    site.put("made.py", "def fetch(cursor):\n    yield [{'email': 'leaver' + '@example.org'}, {'email': 'stays'}]\n")
    site.configure(f"""
        datasets:
          orders: {{source: {{database: {{url: "sqlite:///{site.folder}/shop.db", table: orders}}}}}}
          made: {{source: {{python: "made.py:fetch"}}}}
    """)
    site.cli("run")

    assert "1 other row of made" in erase(site).out
    site.cli("erase", "made", "--column", "email", "--value", LEAVER, "--yes")
    site.cli("run")

    assert (site.rows("orders"), site.rows("made")) == ([("2", " 007 ")], [("stays",)])
    assert traces(site, "leaver@") == []


def test_exports_and_results_that_have_left_the_project_file_are_reached(site):
    targets = {"files": "out/", "lite": "sqlite:///out/shop.db", "duck": "out/shop.duckdb", "book": "out/shop.xlsx"}
    exports = "exports:\n" + "".join(f'  {name}: {{of: [orders], to: "{to}"}}\n' for name, to in targets.items())
    load_days(site, dataset(more=exports + "reports: {old: {from: orders}}"), DAYS[:1])
    with duckdb.connect(site.folder / "out/shop.duckdb") as db:
        db.execute("CREATE TABLE own AS SELECT 7 AS n; CREATE VIEW seen AS SELECT id FROM orders")
    site.configure(dataset(more=exports))

    erase(site)

    assert traces(site, "leaver@", "out") == []
    with duckdb.connect(site.folder / "out/shop.duckdb") as db:
        assert db.execute("SELECT id, n FROM seen, own ORDER BY id").fetchall() == [(2, 7), (3, 7)]
    site.cli("run")
    site.cli("verify", "--deep")


def test_verify_tells_of_a_lost_record_of_erasures_and_erasing_again_mends_it(site):
    load_days(site, dataset(), DAYS[:1])
    erase(site)

    site.store.put(record := "bronze/erased/orders.json", b"?")
    assert "is damaged: it keeps erased rows out" in site.cli("verify", status=1).out
    site.store.delete([record])
    assert "erase each value again" in site.cli("verify", status=1).out
    erase(site)
    site.put("in/z.csv", orders((9, 10, "leaver", 1)))
    site.cli("run")

    assert ids(site) == [2, 3]


def test_a_result_that_fails_leaves_the_erasure_unfinished_and_says_so(site):
    report = 'reports: {all: {sql: "SELECT * FROM orders"%s}}'
    load_days(site, dataset(more=report % ""), DAYS[:1])
    site.configure(dataset(more=report % ', checks: ["total > 1000"]'))

    assert "all may still hold the rows" in erase(site, status=1).err
    assert "An erasure has not finished" in site.cli("verify").out
    site.configure(dataset(more=report % ""))
    site.cli("rebuild")

    assert traces(site, "leaver@") == []


def test_an_erasure_may_be_killed_at_any_write(site, tmp_path):
    report = 'reports: {buyers: {sql: "SELECT email FROM orders"}}'
    load_days(site, dataset("key: [id], revisions: latest", report), [DAYS[0], DAYS[2]])
    command = ["erase", "orders", "--column", "email", "--value", LEAVER, "--yes"]
    subprocess.run(
        [sys.executable, "-m", "tests.support.crash_images", site.folder, tmp_path / "at", *command], check=True
    )
    wanted, images = answers(site, ("orders", "buyers")), sorted((tmp_path / "at").iterdir())

    for number, image in enumerate(images[:: int(os.environ.get("TRADEX_TEST_STRIDE", "9"))]):
        shutil.rmtree(site.folder / ".tradex")
        image.rename(site.folder / ".tradex")
        site.cli("verify")
        if number % 2 and site.store.exists("bronze/erased/orders.json"):
            site.cli("rebuild")
        else:
            erase(site)
        assert traces(site, "leaver@") == traces(site, "renamed@") == [], image.name
        assert answers(site, ("orders", "buyers")) == wanted, image.name


def test_an_erasure_does_not_refuse_a_later_file_whose_own_types_do_not_fit_replace_by(site):
    text = "datasets: {t: {source: {files: '*.csv'}, replace_by: upper(shop), %s}}"
    site.configure(text % "")
    site.put("a.csv", "id,shop\n1,a\n2,b\n")
    site.cli("run")
    site.cli("erase", "t", "--column", "id", "--value", "2", "--yes")
    site.configure(text % "columns: {id: integer}")
    site.put("b.csv", "id,shop\n3,5\n")
    site.cli("run")
    assert sorted(site.rows("t")) == [("1", "a"), ("3", "5")]


def test_an_erasure_says_when_rows_with_another_value_go_by_their_key(site):
    site.configure(dataset("key: [id], revisions: latest"))
    site.put("in/1.csv", orders((1, 10, "leaver", 1), (2, 10, "leaver", 2)))
    site.cli("run")
    look = ("erase", "orders", "--column", "email", "--value", LEAVER)
    assert not site.cli(*look).err
    site.put("in/2.csv", orders((1, 10, "other", 1)))
    site.cli("run")
    assert 'Readers see 1 row with another "email"' in site.cli(*look).err


def test_the_run_and_verify_tell_of_an_erased_value_that_a_rename_has_brought_back(site):
    site.configure(dataset("key: [id]"))
    site.put("in/1.csv", orders((1, 10, "leaver", 1), (2, 10, "stays", 2)))
    site.cli("run")
    erase(site)
    site.put("in/2.csv", orders((3, 11, "leaver", 3), (4, 11, "stays", 4)).replace("email", "mail"))
    site.cli("run")
    site.configure(dataset("key: [id], rename: {mail: email}"))

    assert "readers see 1 row with an erased value" in site.cli("run").err
    assert "Readers see 1 row with an erased value" in site.cli("verify", status=1).out

    erase(site)
    site.cli("verify")
    assert ids(site) == [2, 4]
    assert not traces(site, LEAVER)
