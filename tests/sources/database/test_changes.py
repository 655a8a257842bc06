"""A dataset follows its table: by a cursor, by comparing keys, or whole."""

import random
import re
import signal
import threading
import time

import pytest
import sqlalchemy as sa

from tests.support.databases import Shop
from tests.support.sites import FakeClock
from tradex import TradexError

ORDERS = "CREATE TABLE orders (id INTEGER PRIMARY KEY, note VARCHAR(20), changed TIMESTAMP NULL)"
CURSOR = "cursor: {field: changed, lookback: 10m}"


def on(*kinds):
    return pytest.mark.parametrize("shop", kinds, indirect=True)


def configure(site, source, *keys):
    source = f"{{database: {{url: '${{SHOP}}', {source}}}}}"
    site.configure(f"datasets:\n  orders:\n    source: {source}\n" + "".join(f"    {key}\n" for key in keys))


def insert(*rows):
    values = (f"({n}, '{note}', {f'{chr(39)}2024-05-01 {at}:00{chr(39)}' if at else 'NULL'})" for n, note, at in rows)
    return f"INSERT INTO orders VALUES {', '.join(values)}"


def notes(site, columns=("id", "note")):
    return sorted(site.project().read("orders")[list(columns)].itertuples(index=False, name=None))


def assert_follows(site, shop):
    site.cli("run")
    assert notes(site) == sorted(shop.rows("SELECT id, note FROM orders"))


def versions(site):
    return site.store.folders("datasets/orders/versions/")


@on("sqlite")
@pytest.mark.parametrize(("source", "command"), [("", ["run"]), (f", {CURSOR}", ["backfill", "orders"])])
def test_a_bad_row_needs_attention_until_a_read_of_all_rows_lacks_it(site, shop, source, command):
    def attention():
        return re.findall(r"(\d+) bad rows?", site.cli("status").out)

    shop.run(ORDERS, insert((1, "a", "09:00"), (7, "bad", None), (8, "bad", "08:00")))
    source, check = f"table: orders{source}", """checks: ['note != "bad"']"""
    configure(site, source, check)
    with pytest.raises(TradexError, match=r"orders: the check .*changed=\(blank\)\).* Fix the row"):
        site.project().run()
    configure(site, source, check, "bad_rows: quarantine")
    site.cli("run")
    shop.run(insert((2, "b", "09:30")))
    site.cli("run")
    assert attention() == ["2"]
    shop.run("UPDATE orders SET note = 'good' WHERE id = 7")
    site.cli(*command)
    assert attention() == ["1"]
    configure(site, source, check, "bad_rows: quarantine", "derive: {twice: id * 2}")
    site.cli("run")
    assert attention() == ["1"]
    shop.run("DELETE FROM orders WHERE id = 8")
    site.cli(*command)
    assert attention() == []
    assert notes(site) == [(1, "a"), (2, "b"), (7, "good")]
    site.store.delete(["datasets/orders/index/head.json"])
    site.cli("rebuild")
    assert attention() == []


def test_a_cursor_brings_ties_late_commits_and_blanks_once(site, shop):
    shop.run(ORDERS, insert((1, "old", "08:00"), (2, "a", "09:00"), (3, "blank", None)))
    configure(site, f"table: orders, {CURSOR}")
    assert_follows(site, shop)
    site.cli("run")
    site.cli("run")
    assert len(versions(site)) == 1
    shop.run(insert((4, "tie", "09:00"), (5, "late", "08:51")), "UPDATE orders SET note = 'b' WHERE id = 3")
    assert_follows(site, shop)
    # A transaction that started earlier may commit later.
    shop.run("UPDATE orders SET note = 'slow', changed = '2024-05-01 08:55:00' WHERE id = 2")
    assert_follows(site, shop)
    shop.run("UPDATE orders SET note = 'unseen', changed = changed WHERE id = 1")
    site.cli("run")
    assert (1, "old") in notes(site)


def test_with_no_cursor_the_dataset_is_the_table(site, shop):
    shop.run(ORDERS, insert((1, "a", "08:00"), (2, "b", None)))
    configure(site, "table: orders")
    assert_follows(site, shop)
    shop.run("UPDATE orders SET note = 'x' WHERE id = 1", "UPDATE orders SET note = 'a' WHERE id = 1")
    assert_follows(site, shop)
    assert len(versions(site)) == 1
    shop.run("DELETE FROM orders WHERE id = 1", insert((3, "c", None)))
    assert_follows(site, shop)
    shop.run("DELETE FROM orders")
    assert "--accept" in repr(site.cli("run", status=1))
    site.cli("run", "--accept")
    assert notes(site) == []


def test_check_deletes_finds_what_the_cursor_cannot_when_it_is_due(site, shop):
    shop.run(ORDERS, insert((1, "a", "07:00"), (2, "b", "08:00"), (3, "c", "09:00")))
    configure(site, f"table: orders, {CURSOR}, check_deletes: 1d", "rename: {id: no}", "columns: {no: text}")
    project = site.project(clock=(clock := FakeClock()))
    project.run()
    shop.run("DELETE FROM orders WHERE id = 1", insert((4, "backdated", "01:00")))
    for hours, expected in ((23, "123"), (2, "234")):
        clock.advance(hours=hours)
        project.run()
        assert "".join(sorted(project.read("orders")["no"])) == expected
    shop.run(insert((1, "back", "02:00")))
    clock.advance(days=1)
    project.run()
    site.cli("verify", "--deep")
    assert notes(site, ("no", "note")) == [("1", "back"), ("2", "b"), ("3", "c"), ("4", "backdated")]


@on("sqlite")
def test_a_table_that_has_gone_back_is_read_whole(site, shop):
    shop.run(ORDERS, insert((1, "a", None), (2, "b", None), (3, "c", None)))
    configure(site, "table: orders, cursor: id, check_deletes: 1d")
    site.cli("run")
    shop.run("DELETE FROM orders", insert((1, "anew", None)))
    assert_follows(site, shop)
    shop.run(insert((2, "next", None)))
    assert_follows(site, shop)


@pytest.mark.parametrize(
    ("shop", "origin"),
    [
        *((kind, "table: orders") for kind in ("sqlite", "postgres", "mariadb")),
        ("sqlite", "query: SELECT * FROM orders"),
    ],
    indirect=["shop"],
)
def test_check_deletes_finds_rows_that_changed_behind_the_cursor(site, shop, origin):
    shop.run(ORDERS, insert((1, "a", "05:00"), (2, "b", "08:00"), (3, "c", "09:00"), (4, "d", "01:00")))
    configure(
        site, f"{origin}, {CURSOR}, check_deletes: 0", "rename: {changed: at}", *["key: id"] * ("query" in origin)
    )
    site.cli("run")
    shop.run("DELETE FROM orders WHERE id < 3", insert((1, "restored", "04:00"), (2, "slow", "08:30")))
    assert "3 rows read: 0 new, 2 updated" in site.cli("run").out
    assert notes(site) == sorted(shop.rows("SELECT id, note FROM orders"))


@on("postgres")
def test_a_column_of_another_type_is_read_again(site, shop):
    shop.run(ORDERS, "ALTER TABLE orders ADD price numeric(6, 2) DEFAULT 1.25")
    shop.run(insert((1, "a", "08:00"), (2, "b", "09:00")))
    configure(site, f"table: orders, {CURSOR}")
    site.cli("run")
    shop.run("ALTER TABLE orders ALTER price TYPE integer USING price * 100")
    site.cli("run")
    assert notes(site, ("id", "price")) == [(1, 125), (2, 125)]


@on("sqlite")
@pytest.mark.parametrize("came_later", [False, True])
def test_a_dropped_column_that_a_report_reads_needs_attention(site, shop, came_later):
    shop.run(ORDERS, insert((1, "a", "08:00")))
    configure(site, f"table: orders, {CURSOR}")
    if came_later:
        shop.run("ALTER TABLE orders DROP note")
        site.cli("run")
        shop.run("ALTER TABLE orders ADD note TEXT DEFAULT 'a'")
    site.configure((site.folder / "tradex.yaml").read_text() + "reports: {n: {sql: SELECT count(note) FROM orders}}")
    site.cli("run")
    shop.run("ALTER TABLE orders DROP note", "INSERT INTO orders VALUES (2, '2024-05-02')")
    assert 'lacks "note", which a result reads' in site.cli("run").err
    shop.run("INSERT INTO orders VALUES (3, '2024-05-03')")
    site.cli("run")
    assert 'lacks "note"' in site.cli("status", "--check", status=1).out


@on("sqlite")
def test_with_no_key_a_new_column_doubles_no_row(site, shop):
    shop.run(ORDERS.replace("PRIMARY KEY", ""), insert((1, "a", None), (2, "b", None)))
    configure(site, "table: orders, cursor: id", "load: append")
    site.cli("run")
    shop.run(insert((3, "c", None)), "ALTER TABLE orders ADD tier INTEGER DEFAULT 7")
    assert "['tier']" in site.cli("run", status=1).err
    site.cli("backfill", "orders", status=1)
    configure(site, "table: orders, cursor: id", "load: append", "drop: [tier]")
    assert_follows(site, shop)
    configure(site, "table: orders, cursor: id", "load: append")
    site.cli("run", status=1)
    configure(site, "table: orders")
    assert_follows(site, shop)


def test_a_query_keeps_its_own_text_and_takes_a_number_for_its_cursor(site, shop):
    shop.run(ORDERS, insert((10, "a:b", None), (9, "skip", None)))
    query = "\"SELECT id, note FROM orders WHERE note LIKE '%:b' OR note = ':c' -- the rest is noise\""
    configure(site, f"query: {query}, cursor: {{field: ID, lookback: 2}}", "load: append")
    site.cli("run")
    shop.run(insert((8, ":c", None), (7, ":c", None), (100, "x:b", None)))
    site.cli("run")
    assert notes(site) == [(7, ":c"), (8, ":c"), (10, "a:b"), (100, "x:b")]
    shop.run(insert((98, ":c", None)))
    assert "2 rows read: 1 new" in site.cli("run").out


@on("sqlite")
def test_of_a_keys_rows_in_a_log_the_newest_stands(site, shop):
    shop.run(ORDERS.replace("PRIMARY KEY", ""), insert((1, "new", "09:00"), (1, "old", "08:00")))
    configure(site, f"table: orders, {CURSOR}, check_deletes: 0", "key: id")
    site.cli("run")
    shop.run(insert((2, "new", "10:00"), (2, "old", "01:00"), (3, "new", "02:00"), (3, "old", "01:00")))
    site.cli("run")
    assert notes(site) == [(1, "new"), (2, "new"), (3, "new")]


@on("sqlite", "postgres")
def test_a_row_from_the_future_or_a_new_column_hides_no_change(site, shop):
    shop.run(ORDERS, insert((1, "a", "08:00"), (2, "b", "09:00")), "INSERT INTO orders VALUES (3, 'c', '2999-01-01')")
    configure(site, f"table: orders, {CURSOR}")
    site.cli("run")
    shop.run(insert((4, "d", "10:00")))
    assert_follows(site, shop)
    shop.run("ALTER TABLE orders ADD tier INTEGER DEFAULT 7")
    site.cli("run")
    assert notes(site, ("id", "tier")) == [(n, 7) for n in (1, 2, 3, 4)]


@on("sqlite")
@pytest.mark.parametrize(("start", "stray"), [(1_714_000_000, 1_714_000_000_000), (1_714_000_000_000, 10**15)])
@pytest.mark.parametrize("comes_first", [True, False])
def test_a_unix_time_that_is_too_high_hides_no_change(site, shop, start, stray, comes_first):
    strays = [f"INSERT INTO orders VALUES (9, 'z', {stray})"]
    shop.run(ORDERS.replace("TIMESTAMP", "BIGINT"), f"INSERT INTO orders VALUES (1, 'a', {start})")
    configure(site, "table: orders, cursor: changed")
    for later, statements in enumerate([strays, []] if comes_first else [[], strays], 1):
        shop.run(*statements, f"INSERT INTO orders VALUES ({later + 1}, 'b', {start + later})")
        assert_follows(site, shop)
    shop.run(f"UPDATE orders SET note = 'c', changed = {start + 60} WHERE id = 1")
    assert_follows(site, shop)


@pytest.mark.parametrize(
    ("shop", "first", "count"),
    [("sqlite", 1, 0), ("postgres", 1, 50), ("mariadb", 1_714 * 10**12, 3)],
    indirect=["shop"],
)
def test_a_number_that_is_too_high_hides_no_later_row(site, shop, first, count):
    def add(*numbers):
        shop.run(f"INSERT INTO orders VALUES {', '.join(f'({n}, {n % 7}, {n})' for n in numbers)}")

    shop.run(ORDERS.replace("TIMESTAMP", "BIGINT").replace("INTEGER", "BIGINT"))
    add(first * 999, first * 1999, *range(first, first + count))
    configure(site, "table: orders, cursor: changed")
    site.cli("run")
    add(*range(first + count, first + count + 40))
    assert_follows(site, shop)
    add(first + count + 40)
    assert "34 rows read: 1 new" in site.cli("run").out


def test_a_table_that_is_filled_anew_past_its_highest_id_is_read_whole(site, shop):
    shop.run(ORDERS, insert(*((n, "old", None) for n in (1, 2, 3))))
    configure(site, "table: orders, cursor: id")
    site.cli("run")
    shop.run("DELETE FROM orders", insert(*((n, "anew", None) for n in (1, 2, 3, 4))))
    assert_follows(site, shop)
    # Old rows that are purged, and a newest one that changes, are no sign of that.
    shop.run("DELETE FROM orders WHERE id = 1", "UPDATE orders SET note = 'paid' WHERE id = 4")
    assert "1 row read" in site.cli("run").out


@on("sqlite")
@pytest.mark.parametrize("origin", ["table: orders", "query: 'SELECT * FROM orders'"])
def test_a_cursor_of_numbers_scans_once_though_the_lowest_and_newest_rows_change(site, shop, origin):
    rows = ", ".join(f"({n}, 'a', {n // 50})" for n in range(1, 101))
    shop.run(ORDERS.replace("TIMESTAMP", "BIGINT"), f"INSERT INTO orders VALUES {rows}")
    configure(site, f"{origin}, cursor: changed", "key: [id]")
    site.cli("run")
    shop.run("UPDATE orders SET note = 'b', changed = 3 WHERE id IN (1, 100)")
    asked = []
    sa.event.listen(sa.Engine, "before_cursor_execute", listener := lambda *given: asked.append(given[2]))
    try:
        assert "2 rows read" in site.cli("run").out
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", listener)
    assert len([text for text in asked if "FROM orders" in text and "0 = 1" not in text]) == 1


@on("sqlite")
def test_an_erased_id_behind_the_cursor_is_in_no_manifest(site, shop):
    shop.run(ORDERS, insert(*((7_700_000 + n, "a", None) for n in range(5))))
    configure(site, "table: orders, cursor: id")
    site.cli("run")
    site.cli("erase", "orders", "--column", "id", "--value", "7700000", "--yes")
    site.cli("run")
    assert not [it.key for it in site.store.entries("") if b"7700000" in site.store.get(it.key)]


@on("sqlite")
def test_ids_that_pass_through_the_range_of_unix_times_move_the_cursor(site, shop):
    shop.run(ORDERS, *(f"INSERT INTO orders VALUES ({n}, 'a', NULL)" for n in (1_500_000_000, 5 * 10**12, 6 * 10**12)))
    configure(site, "table: orders, cursor: id")
    assert_follows(site, shop)
    shop.run("UPDATE orders SET note = 'unseen' WHERE id < 6000000000000")
    site.cli("run")
    assert {note for _, note in notes(site)} == {"a"}


@on("sqlite")
def test_times_in_text_may_be_spelt_in_several_ways(site, shop):
    shop.run(ORDERS.replace("TIMESTAMP", "TEXT"), "INSERT INTO orders VALUES (1, 'a', '2024-05-01T09:00:00Z')")
    configure(site, "table: orders, cursor: changed")
    site.cli("run")
    shop.run("INSERT INTO orders VALUES (2, 'b', '2024-05-01 09:00'), (3, 'c', '2024-05-01T05:30:00-04:00')")
    assert_follows(site, shop)


@on("sqlite")
def test_a_new_primary_key_replays_the_runs(site, shop):
    shop.run(
        "CREATE TABLE orders (id INTEGER PRIMARY KEY, note TEXT, v INTEGER)", "INSERT INTO orders VALUES (1, 'a', 1)"
    )
    configure(site, "table: orders, cursor: v")
    site.cli("run")
    shop.run("DROP TABLE orders", "CREATE TABLE orders (id INTEGER, note TEXT, v INTEGER, PRIMARY KEY (id, note))")
    shop.run("INSERT INTO orders VALUES (1, 'a', 1), (1, 'b', 2)")
    assert_follows(site, shop)


@on("postgres")
def test_the_dataset_ends_equal_to_a_busy_table_though_runs_are_killed(site, shop):
    shop.run(
        "CREATE TABLE orders (id int PRIMARY KEY, note text, day date, changed timestamptz DEFAULT now())",
        "INSERT INTO orders SELECT n, 'first', date '2024-01-01' + mod(n, 90) FROM generate_series(1, 500) n",
    )
    configure(site, f"table: public.orders, {CURSOR}, check_deletes: 0", "event_time: day")
    chance, done = random.Random(17), threading.Event()

    def write(chance):
        while not done.wait(0.03):
            shop.run(
                f"INSERT INTO orders VALUES ({chance.randrange(600)}, '{chance.random()}', date '2024-01-01' + "
                f"{chance.randrange(90)}) ON CONFLICT (id) DO UPDATE SET note = excluded.note, day = excluded.day, "
                "changed = now()",
                f"DELETE FROM orders WHERE id = {chance.randrange(1800)}",
            )

    writer = threading.Thread(target=write, args=(random.Random(71),))
    writer.start()
    try:
        site.cli("run")
        for _ in range(4):
            with site.spawn("run") as run:
                # The fetch has begun once the run has its scratch folder.
                known = set(site.folder.glob(".tradex/store/datasets/orders/staging/*"))
                while run.poll() is None and known >= set(site.folder.glob(".tradex/store/datasets/orders/staging/*")):
                    time.sleep(0.005)
                time.sleep(chance.uniform(0, 0.5))
                run.send_signal(signal.SIGKILL)
    finally:
        done.set()
        writer.join()
    site.cli("run")
    assert [(*row[:2], str(row[2])[:10]) for row in notes(site, ("id", "note", "day"))] == sorted(
        shop.rows("SELECT id, note, day::text FROM orders")
    )


@on("sqlite")
def test_keys_that_differ_by_a_space_are_two(site, shop):
    shop.run("CREATE TABLE orders (id TEXT PRIMARY KEY, note TEXT, v INTEGER)")
    shop.run("INSERT INTO orders VALUES ('a', '', 1), ('a ', 'x', 2), ('', ' y', 3), ('b', 'z', 4)")
    configure(site, "table: orders, cursor: v, check_deletes: 0")
    assert_follows(site, shop)
    shop.run("DELETE FROM orders WHERE id = 'a '")
    assert_follows(site, shop)


@on("postgres")
def test_a_backfill_reads_what_changed_unseen_and_history_is_dated_by_the_cursor(site, shop):
    shop.run(ORDERS, insert((1, "a", "08:00"), (2, "b", "09:00")))
    configure(site, f"table: orders, {CURSOR}")
    site.cli("run")
    shop.run("UPDATE orders SET note = 'quiet' WHERE id = 1")
    shop.run("UPDATE orders SET note = 'c', changed = '2024-05-01 10:00' WHERE id = 2")
    site.cli("backfill", "orders")
    assert notes(site) == [(1, "quiet"), (2, "c")]
    states = site.project().read("orders", history=True).query("id == 2")
    assert [(state.note, state.valid_from.hour) for state in states.itertuples()] == [("b", 9), ("c", 10)]


@on("postgres")
@pytest.mark.both_runners
def test_a_worker_reads_into_any_store(any_store, shop):
    shop.run(ORDERS, insert((1, "a", "08:00"), (2, "b", "09:00")))
    source = f"url: '{shop.url}', table: orders, {CURSOR}, check_deletes: 0"
    any_store.configure(f"datasets:\n  orders: {{source: {{database: {{{source}}}}}}}\n")
    any_store.cli("run")
    shop.run("DELETE FROM orders WHERE id = 1", insert((3, "c", "10:00")))
    assert_follows(any_store, shop)


@on("postgres")
def test_a_key_that_gains_decimal_places_is_not_taken_for_deleted(site, shop):
    shop.run("CREATE TABLE orders (id numeric PRIMARY KEY, note text, v int)")
    shop.run("INSERT INTO orders VALUES (0, 'a', 1), (10, 'b', 2), (2.5, 'c', 3), (3, 'd', 4)")
    configure(site, "table: orders, cursor: v, check_deletes: 0")
    site.cli("run")
    shop.run("INSERT INTO orders VALUES (1.00000025, 'e', 5)", "DELETE FROM orders WHERE id = 3")
    assert_follows(site, shop)


@on("sqlite")
@pytest.mark.parametrize(
    ("first", "later"),
    [("2024-10-27 02:55", "2024-10-27 02:05"), ("2024-03-31 03:01", "2024-03-31 01:59")],
    ids=["the hour comes again", "the lookback spans the skipped hour"],
)
def test_a_change_of_the_clocks_hides_no_row(site, shop, first, later):
    shop.run(ORDERS, f"INSERT INTO orders VALUES (1, 'a', '{first}:00')")
    configure(site, f"table: orders, {CURSOR}", "read: {timezone: Europe/Madrid}")
    site.cli("run")
    shop.run(f"INSERT INTO orders VALUES (2, 'b', '{later}:00')")
    assert_follows(site, shop)


@on("postgres")
def test_times_in_text_may_have_other_offsets(site, shop):
    shop.run(ORDERS.replace("TIMESTAMP", "TEXT"), "INSERT INTO orders VALUES (1, 'a', '2024-05-01T10:00:00+02:00')")
    configure(site, "table: orders, cursor: changed")
    site.cli("run")
    shop.run("INSERT INTO orders VALUES (2, 'b', '2024-05-01T04:30:00-04:00')")
    assert_follows(site, shop)


@on("sqlite")
def test_a_variable_that_names_another_database_starts_afresh(site, shop, tmp_path, monkeypatch):
    shop.run(ORDERS, insert((1, "trial", "09:00")))
    configure(site, f"table: orders, {CURSOR}")
    site.cli("run")
    live = Shop(f"sqlite:///{tmp_path}/live.db")
    live.run(ORDERS, insert((1, "a", "07:00"), (2, "b", "08:00"), (3, "c", "10:00")))
    monkeypatch.setenv("SHOP", live.url)
    assert_follows(site, live)


@on("sqlite")
def test_a_read_of_all_rows_counts_the_stored_ones_that_it_lacks(site, shop):
    shop.run(ORDERS, insert((1, "test", "07:00"), (2, "a", "08:00"), (3, "b", "09:00")))
    configure(site, f"query: SELECT * FROM orders, {CURSOR}", "key: id")
    site.cli("run")
    assert "check_deletes" not in site.cli("backfill", "orders").err
    narrowed = f"query: SELECT * FROM orders WHERE id > 1, {CURSOR}"
    configure(site, narrowed, "key: id")
    assert "no longer has 1 stored row" in site.cli("run").err
    assert len(notes(site)) == 3
    configure(site, f"{narrowed}, check_deletes: 1d", "key: id")
    site.cli("run")
    assert notes(site) == [(2, "a"), (3, "b")]


@on("sqlite")
def test_with_no_key_the_cursors_field_must_be_kept(site, shop):
    shop.run(ORDERS, insert((1, "same", None)))
    configure(site, "table: orders, cursor: id", "load: append", "drop: [id]")
    assert 'Take "id" out of drop' in " ".join(site.cli("run", status=1).err.split())


@on("sqlite")
@pytest.mark.parametrize("more", ["", ", check_deletes: 1d"])
def test_rows_deleted_before_the_cursor_was_set_stay_deleted(site, shop, more):
    shop.run(ORDERS, insert((1, "a", "07:00"), (2, "b", "08:00")))
    configure(site, "table: orders")
    site.cli("run")
    shop.run("DELETE FROM orders WHERE id = 1")
    site.cli("run")
    configure(site, f"table: orders, {CURSOR}{more}")
    assert_follows(site, shop)


@on("sqlite")
def test_a_change_that_a_backfill_saw_may_be_undone(site, shop):
    shop.run(ORDERS, insert((1, "a", None)))
    configure(site, "table: orders")
    site.cli("run")
    shop.run(insert((2, "slip", None)))
    site.cli("backfill", "orders")
    shop.run("DELETE FROM orders WHERE id = 2")
    assert_follows(site, shop)


@on("sqlite")
def test_the_key_may_be_renamed_after_rows_were_deleted(site, shop):
    shop.run(ORDERS, insert(*((n, "a", "08:00") for n in range(6))))
    for number, name in enumerate(["id", "id", "no", "number", "id"]):
        shop.run(f"DELETE FROM orders WHERE id = {number}")
        configure(site, f"table: orders, {CURSOR}, check_deletes: 0", *[f"rename: {{id: {name}}}"] * (name != "id"))
        site.cli("run")
        assert notes(site, (name, "note")) == sorted(shop.rows("SELECT id, note FROM orders"))
    site.cli("erase", "orders", "--column", "id", "--value", "2", "--yes")
    site.cli("verify", "--deep")


@on("sqlite")
def test_once_the_cursor_is_removed_its_reads_are_not_taken_for_the_whole_table(site, shop):
    def states():
        found = site.project().read_arrow("orders", history=True).to_pylist()
        return sorted((state["id"], state["note"], state["valid_to"] is None) for state in found)

    shop.run(ORDERS, insert((1, "a", "05:00"), (2, "b", "06:00"), (3, "c", "09:00")))
    configure(site, f"table: orders, {CURSOR}, check_deletes: 0", "event_time: changed")
    site.cli("run")
    shop.run(
        "DELETE FROM orders WHERE id = 1", "UPDATE orders SET note = 'd', changed = '2024-05-01 10:00' WHERE id = 3"
    )
    site.cli("run")
    configure(site, "table: orders", "event_time: changed")
    assert_follows(site, shop)
    assert states() == [(1, "a", False), (2, "b", True), (3, "c", False), (3, "d", True)]
    site.cli("verify", "--deep")
    configure(site, f"table: orders, {CURSOR}", "event_time: changed", "load: append", "revisions: latest")
    site.cli("run")
    assert notes(site) == [(1, "a"), (2, "b"), (3, "d")]


@on("sqlite")
@pytest.mark.parametrize("origin", ["table: orders", "query: SELECT * FROM orders"])
def test_a_stated_key_may_give_way_to_the_primary_key(site, shop, origin):
    shop.run(ORDERS, insert((1, "a", "09:00"), (2, "b", "09:00"), (3, "c", "09:00")))
    configure(site, f"{origin}, {CURSOR}, check_deletes: 1d", "key: id")
    site.cli("run")
    if "query" in origin:
        shop.run("DELETE FROM orders WHERE id = 1")
    configure(site, f"table: orders, {CURSOR}, check_deletes: 1d")
    assert_follows(site, shop)


@on("sqlite")
def test_upserts_are_not_replayed_before_a_key_is_known(site, shop):
    shop.run(ORDERS, insert((1, "a", "09:00"), (2, "b", "09:00")))
    configure(site, f"query: SELECT * FROM orders, {CURSOR}", "key: id")
    site.cli("run")
    shop.run(insert((3, "c", "09:00")))
    site.cli("run")
    configure(site, f"table: orders, {CURSOR}")
    assert "has no key yet" in site.cli("retract", "orders", site.runs()[0]["id"], status=1).err
    assert_follows(site, shop)


@on("sqlite")
def test_a_column_that_is_dropped_no_more_has_the_values_that_it_got_meanwhile(site, shop):
    shop.run(ORDERS, insert((1, "a", "09:00")))
    configure(site, "table: orders", "drop: [note]")
    site.cli("run")
    shop.run("UPDATE orders SET note = 'b'")
    site.cli("run")
    configure(site, "table: orders")
    assert_follows(site, shop)


@on("sqlite")
def test_a_source_of_another_kind_is_not_given_the_cursor(site, shop):
    shop.run(ORDERS, insert((1, "a", "09:00")))
    configure(site, f"table: orders, {CURSOR}", "key: id")
    site.cli("run")
    site.put("desk.py", "def fetch(cursor):\n    yield [{'id': 2, 'note': cursor or 'afresh'}]\n    return 'next'\n")
    site.configure("datasets: {orders: {source: {python: 'desk.py:fetch'}, key: id, load: upsert}}")
    site.cli("run")
    assert notes(site) == [(1, "a"), (2, "afresh")]


@on("sqlite")
@pytest.mark.parametrize(
    ("old", "new", "cursor"),
    [("id", "[id, note]", f", {CURSOR}"), ("[id, note]", "id", f", {CURSOR}"), ("id", "note", "")],
)
def test_deletes_that_were_found_by_one_key_hold_under_another(site, shop, old, new, cursor):
    shop.run(ORDERS, insert((1, "a", "07:00"), (2, "b", "07:00"), (3, "c", "07:00")))
    configure(site, f"table: orders, {CURSOR}", f"key: {old}")
    site.cli("run")
    if old != "id":
        shop.run("UPDATE orders SET note = 'd', changed = '2024-05-01 08:00:00' WHERE id = 2")
    shop.run("DELETE FROM orders WHERE id = 1", insert((4, "e", "09:00")))
    site.cli("run")
    configure(site, f"table: orders, {CURSOR}, check_deletes: 0", f"key: {old}")
    site.cli("run")
    configure(site, f"table: orders{cursor}", f"key: {new}")
    assert_follows(site, shop)


@on("sqlite")
def test_a_renamed_primary_key_is_refused_with_a_way_out(site, shop):
    shop.run(ORDERS, insert((1, "a", "08:00")))
    configure(site, f"table: orders, {CURSOR}")
    site.cli("run")
    shop.run("ALTER TABLE orders RENAME id TO no")
    with pytest.raises(TradexError, match=r"set rename: \{OLD: no}"):
        site.project().run()
    configure(site, f"table: orders, {CURSOR}", "rename: {id: no}")
    site.cli("run")
    assert notes(site, ("no", "note")) == [(1, "a")]


@on("sqlite")
def test_an_edited_query_with_no_key_warns_once_that_the_earlier_rows_stay(site, shop):
    shop.run(ORDERS, insert((1, "a", "08:00")))
    said = []
    for columns in ("id", "id * 10 AS id", "id * 10 AS id"):
        configure(site, f"query: 'SELECT {columns}, changed FROM orders', {CURSOR}", "load: append")
        said.append("stay beside the new ones" in site.cli("run").err)
    assert (said, sorted(row[0] for row in site.rows("orders"))) == ([False, True, False], ["1", "10"])


@pytest.mark.parametrize("meanwhile", ["", "source: {files: in/*.csv}, "])
def test_a_cursor_outlasts_a_time_without_its_source(site, meanwhile):
    site.put("desk.py", "def fetch(cursor):\n    yield [{'id': 2, 'note': cursor or 'afresh'}]\n    return 'next'\n")
    site.put("in/old.csv", "id,note\n1,old\n")
    desk = "source: {python: 'desk.py:fetch'}, "
    for source in (desk, f"{meanwhile}derive: {{one: '1'}}, ", desk):
        site.configure(f"datasets: {{orders: {{{source}key: id, load: upsert}}}}")
        site.cli("run")
    assert notes(site)[-1] == (2, "next")


@on("sqlite")
def test_an_edit_of_the_query_is_not_told_again_at_the_next_edit(site, shop):
    shop.run(ORDERS, insert((1, "a", "09:00")))
    for where, edit in (("id > 0", ""), ("id < 9", ""), ("id < 9", "derive: {one: '1'}")):
        configure(site, f"query: SELECT * FROM orders WHERE {where}, {CURSOR}", "load: append", edit)
        said = site.cli("run").err
    assert "Warning" not in said


@on("sqlite")
def test_a_source_of_another_kind_that_may_append_the_same_rows_says_so_once(site, shop):
    shop.run(ORDERS, insert((1, "a", "09:00")))
    configure(site, f"query: SELECT * FROM orders, {CURSOR}", "load: append")
    site.cli("run")
    site.put("desk.py", "def fetch(cursor):\n    yield [] if cursor else [{'id': 1, 'note': 'a'}]\n    return 'next'\n")
    site.configure("datasets: {orders: {source: {python: 'desk.py:fetch'}, load: append}}")
    assert ["stored twice" in site.cli("run").err for _ in range(2)] == [True, False]


@pytest.mark.parametrize("index", [["CREATE INDEX by_change ON orders (changed)"], []], ids=["plain", "unique"])
def test_a_refill_is_noticed_by_any_number_that_has_an_index(site, shop, index):
    def fill(note, count):
        rows = ", ".join(f"({n}, '{note}', {n * 10})" for n in range(1, count + 1))
        shop.run("DELETE FROM orders", f"INSERT INTO orders VALUES {rows}")

    shop.run(ORDERS.replace("TIMESTAMP", "BIGINT" if index else "BIGINT UNIQUE"), *index)
    configure(site, "table: orders, cursor: changed")
    for note, count in ("old", 3), ("anew", 4):
        fill(note, count)
        assert_follows(site, shop)


@on("sqlite")
def test_updates_among_rows_that_share_the_lowest_and_highest_number_are_no_refill(site, shop):
    rows = ", ".join(f"({n}, 'a', {n // 5})" for n in range(12))
    shop.run(ORDERS.replace("TIMESTAMP", "BIGINT"), "CREATE INDEX by_change ON orders (changed)")
    shop.run(f"INSERT INTO orders VALUES {rows}")
    configure(site, "table: orders, cursor: changed")
    site.cli("run")
    shop.run("UPDATE orders SET note = 'b', changed = 3 WHERE id IN (0, 10)")
    assert "3 rows read" in site.cli("run").out


def test_a_refill_is_noticed_with_no_index(site, shop):
    shop.run(ORDERS.replace("PRIMARY KEY", ""), insert((1, "old", None), (2, "old", "08:00")))
    configure(site, "table: orders, cursor: id", "key: id")
    site.cli("run")
    shop.run("UPDATE orders SET note = 'paid' WHERE id = 2", insert((3, "old", None)))
    assert "2 rows read" in site.cli("run").out
    shop.run("DELETE FROM orders", insert(*((n, "anew", None) for n in (1, 2, 3, 4))))
    assert_follows(site, shop)


@on("sqlite")
def test_check_deletes_fetches_old_rows_for_a_dataset_that_has_none_left(site, shop):
    shop.run(ORDERS.replace("PRIMARY KEY", ""), insert((1, "a", "08:00"), (2, "old", "08:00"), (2, "b", "09:00")))
    configure(site, f"table: orders, {CURSOR}, check_deletes: 0", "key: id")
    site.cli("run")
    site.cli("retract", "orders", "table orders")
    site.cli("run")
    assert notes(site) == [(1, "a"), (2, "b")]


@on("sqlite")
@pytest.mark.parametrize("check", ["", ", check_deletes: 1d"])
def test_a_wider_primary_key_that_brings_back_earlier_states_is_warned_of(site, shop, check):
    shop.run(ORDERS, insert((1, "a", "08:00")))
    configure(site, f"table: orders, {CURSOR}{check}")
    site.cli("run")
    shop.run("UPDATE orders SET note = 'b'")
    site.cli("run")
    wider = ORDERS.replace(" PRIMARY KEY", "").replace("NULL", "NULL, PRIMARY KEY (id, note)")
    shop.run("DROP TABLE orders", wider, insert((1, "b", "08:00"), (1, "c", "09:00")))
    assert "primary key has changed" in site.cli("run").err
    configure(site, f"table: orders, {CURSOR}, check_deletes: 1d")
    assert "Warning" not in site.cli("run").err
    assert notes(site) == [(1, "b"), (1, "c")]


@on("sqlite")
@pytest.mark.parametrize("origin", ["table: aged", "query: 'SELECT *, note FROM aged'"])
def test_a_computed_column_that_changes_in_every_row_is_no_refill(site, shop, origin):
    view = "CREATE VIEW aged AS SELECT *, (SELECT count(*) FROM orders) - id AS age FROM orders"
    shop.run(ORDERS, view, insert(*((n, "a", None) for n in (1, 2, 3))))
    configure(site, f"{origin}, cursor: id", "key: id")
    site.cli("run")
    shop.run(insert((4, "b", None)))
    assert "2 rows read" in site.cli("run").out


@on("sqlite")
@pytest.mark.parametrize(("name", "rename"), [("no", "{id: 'no'}"), ("no", "{'no': id}"), ("ID", "{}")])
def test_a_primary_key_that_is_only_renamed_is_not_warned_of(site, shop, name, rename):
    shop.run(ORDERS, insert((1, "a", "08:00")))
    configure(site, f"table: orders, {CURSOR}")
    site.cli("run")
    shop.run(f"ALTER TABLE orders RENAME id TO {name}")
    configure(site, f"table: orders, {CURSOR}", f"rename: {rename}")
    assert "Warning" not in site.cli("run").err


@on("postgres")
def test_a_primary_key_that_an_inheriting_table_repeats_is_refused(site, shop):
    shop.run(ORDERS, "CREATE TABLE more () INHERITS (orders)", insert((1, "a", "08:00")))
    shop.run(insert((2, "b", "09:00")).replace("orders", "more"))
    configure(site, f"table: orders, {CURSOR}")
    assert_follows(site, shop)
    shop.run(insert((1, "c", "10:00")).replace("orders", "more"))
    assert "repeat a primary key" in " ".join(site.cli("run", status=1).err.split())
    configure(site, f"table: orders, {CURSOR}", "key: [id, note]")
    assert_follows(site, shop)


@on("sqlite")
@pytest.mark.parametrize(("keys", "ids"), [("", ["1", "2"]), (", key: id, load: upsert", ["1"])])
def test_deleted_rows_come_back_after_a_move_to_files_only_with_a_warning(site, shop, keys, ids):
    shop.run(ORDERS, "INSERT INTO orders VALUES (1, 'a', NULL), (2, 'b', NULL)")
    configure(site, "table: orders, cursor: id, check_deletes: 0s")
    site.cli("run")
    shop.run("DELETE FROM orders WHERE id = 2")
    site.cli("run")
    site.put("a.csv", "id,note,changed\n")
    site.configure(f"datasets: {{orders: {{source: {{files: a.csv}}{keys}}}}}")
    assert ("count again" in site.cli("run").err) == (not keys)
    assert sorted({row[0] for row in site.rows("orders")}) == ids
