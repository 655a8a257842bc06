"""What is wrong is named, with no secret, and moves no cursor. And `tradex init URL`."""

import pytest

TABLE = (
    "CREATE TABLE orders (id INTEGER PRIMARY KEY, note VARCHAR(9), updated TIMESTAMP NULL)",
    "INSERT INTO orders VALUES (1, 'a', '2024-05-01 09:00:00')",
)
ON_SERVERS = pytest.mark.parametrize("shop", ["postgres", "mariadb"], indirect=True)


def configure(site, source, url="${SHOP}", keys=""):
    site.configure(f"datasets:\n  orders: {{source: {{database: {{url: '{url}', {source}}}}}, {keys}}}\n")


def failure(site, status=1):
    answer = site.cli("run", status=status)
    return " ".join((answer.out + answer.err).split())


def everything_stored(site):
    return b"".join(file.read_bytes() for file in site.folder.rglob("*") if file.is_file())


@ON_SERVERS
def test_a_wrong_password_is_named_and_not_shown(site, shop, monkeypatch):
    shop.run(*TABLE)
    configure(site, "table: orders", shop.url.replace(shop.engine.url.password, "${WORD}"))
    monkeypatch.setenv("WORD", "hunter2@/:marmot")
    said = failure(site)
    assert "password" in said and "marmot" not in said
    monkeypatch.setenv("WORD", shop.engine.url.password)
    site.cli("run")
    assert b"marmot" not in everything_stored(site) and shop.engine.url.password.encode() not in everything_stored(site)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("table: ordrs", 'no table "ordrs", or this user may not see it. Did you mean "orders"?'),
        ("query: SELECT nothing_there FROM orders", "nothing_there"),
        ("query: DELETE FROM orders RETURNING id", "Reading the query failed"),
    ],
)
def test_what_cannot_be_read_is_named(site, shop, source, cause):
    shop.run(*TABLE)
    configure(site, source)
    assert cause in failure(site)
    assert len(shop.rows("SELECT * FROM orders")) == 1


@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("url", "source", "cause"),
    [
        ("${SHOP}", "table: orders, cursor: update", 'Did you mean "updated"?'),
        ("${SHOP}", "table: orders, cursor: note", 'holds "a", which is no number and no time'),
        ("${SHOP}", "table: orders, cursor: {field: id, lookback: 1h}", "Write its lookback as a number"),
        ("${SHOP}", "table: loose, cursor: id", "has no primary key"),
        ("sqlite:///absent.db", "table: orders", "There is no SQLite file"),
        ("nosuchkind://me:hunter2@127.0.0.1/x", "table: orders", "dialect that is not installed"),
        ("sqlite+pysqlcipher://:hunter2@/x", "table: orders", "that is not installed"),
        ("hunter2", "table: orders", "url cannot be read"),
    ],
)
def test_settings_that_do_not_fit_the_database_are_named(site, shop, url, source, cause):
    shop.run(*TABLE, "CREATE TABLE loose (id INTEGER)")
    configure(site, source, url)
    said = failure(site, status=None)
    assert cause in said and "hunter2" not in said
    assert not (site.folder / "absent.db").exists()


@pytest.mark.parametrize(
    ("source", "keys", "problem"),
    [
        ("table: a, query: b", "", "Give one of them"),
        ("table: a, check_deletes: 1d", "", "With no cursor"),
        ("table: a, cursor: b", "load: snapshot", "cannot replace the rest"),
        ("query: a, cursor: b", "", "key"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(site, source, keys, problem):
    configure(site, source, keys=keys)
    assert problem in failure(site, status=2)


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
@pytest.mark.parametrize(
    ("act", "cause"), [("pg_terminate_backend(pg_backend_pid())", "connection"), ("nextval('s') > 0", "read-only")]
)
def test_a_read_that_fails_midway_loads_nothing_and_moves_no_cursor(site, shop, act, cause):
    shop.run("CREATE SEQUENCE s", "CREATE TABLE t AS SELECT 1 AS n, false AS trips")
    configure(site, f'query: "SELECT n, trips AND {act} AS x FROM t", cursor: n', keys="key: n")
    site.cli("run")
    shop.run("INSERT INTO t SELECT n, n = 9000 FROM generate_series(2, 9000) n")
    assert cause in failure(site)
    assert len(site.rows("orders")) == 1
    shop.run("UPDATE t SET trips = false")
    site.cli("run")
    assert len(site.project().read("orders")) == 9000


def test_init_writes_a_project_that_runs_and_holds_no_password(site, shop, monkeypatch):
    shop.run(*TABLE, "CREATE TABLE log (at DATE NOT NULL)", "INSERT INTO log VALUES ('2024-01-01'), ('2024-01-01')")
    answer = site.cli("init", shop.url)
    if password := shop.engine.url.password:
        variable = f"{shop.engine.url.database.upper()}_PASSWORD"
        assert f"export {variable}=" in answer.out
        assert password not in repr(answer) and password.encode() not in everything_stored(site)
        monkeypatch.setenv(variable, password)
    assert "field: updated" in (site.folder / "tradex.yaml").read_text()
    site.cli("run")
    assert (len(site.rows("orders")), len(site.rows("log"))) == (1, 2)
