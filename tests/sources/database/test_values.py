"""Values arrive as the database holds them."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from tradex.sources.database import postgres, sessions

PROJECT = "timezone: Europe/Berlin\ndatasets:\n  t: {source: {database: {url: '${SHOP}', table: Odd Things}}}\n"
UUID = "0b0e1c5e-3f0a-4c5d-9c1e-2a7b8c9d0e1f"
NOON = datetime(2024, 1, 15, 12, 0, 0, 250000, UTC)
COMMON = [
    ("BIGINT", "9007199254740993", 9007199254740993),
    ("DECIMAL(12, 2)", "10.10", Decimal("10.10")),
    ("DOUBLE PRECISION", "0.30000000000000004", 0.1 + 0.2),
    ("VARCHAR(20)", "'007'", "007"),
    ("TEXT", "'NULL'", "NULL"),
    ("TEXT", "'ż, \"a\"\nb'", 'ż, "a"\nb'),
    ("VARCHAR(20)", "' a '", " a "),
    ("TEXT", "''", ""),
    ("DATE", "'2024-02-29'", date(2024, 2, 29)),
]
WIDE = ("DECIMAL(30, 2)", "1234567890123456789012345.67", Decimal("1234567890123456789012345.67"))
OWN = {
    "postgres": [
        WIDE,
        ("numeric", "0.1234567890123456789", Decimal("0.1234567890123456789")),
        ("numeric", "1e40", "1" + "0" * 40),
        ("numeric(5, 2)", "'NaN'", None),
        ("char(5)", "'ab'", "ab"),
        ("money", "1234.5", Decimal("1234.50")),
        ("timestamptz", "'2024-01-15 17:30:00.25+05:30'", NOON),
        ("timestamptz", "'1880-01-01 00:00+00'", datetime(1880, 1, 1, tzinfo=UTC)),
        ("timestamp", "'2024-01-15 13:00:00.25'", NOON),
        ("timestamptz", "'infinity'", datetime(9999, 12, 31, tzinfo=UTC)),
        ("date", "'infinity'", date(9999, 12, 31)),
        ("time", "'07:05:00.5'", time(7, 5, 0, 500000)),
        ("boolean", "true", True),
        ("uuid", f"'{UUID}'", UUID),
        ("jsonb", "'{\"n\": 12345678901234567890.10}'", '{"n": 12345678901234567890.10}'),
        ("int[]", "'{1,NULL}'", "[1,null]"),
        ("bytea", "'\\x00ff'", "\\x00ff"),
        ("interval", "'1 month 2 hours'", "P1MT2H"),
    ],
    "mariadb": [
        WIDE,
        ("BIGINT UNSIGNED", "18446744073709551615", 18446744073709551615),
        ("TIMESTAMP(6) NULL", f"FROM_UNIXTIME({NOON.timestamp()})", NOON),
        ("DATETIME(6)", "'2024-01-15 13:00:00.25'", NOON),
        ("DATETIME", "'0000-00-00'", None),
        ("UUID", f"'{UUID}'", UUID),
        ("JSON", "'{\"n\": 1.10}'", '{"n": 1.10}'),
        ("BLOB", "x'00ff'", "\\x00ff"),
        ("FLOAT", "12345.67", 12345.67),
        ("FLOAT(9, 2)", "0.1", 0.1),
        ("TIME", "'09:05:00'", "09:05:00"),
        ("TIME(1)", "'-25:30:00.5'", "-25:30:00.5"),
    ],
    "sqlite": [
        ("DATETIME", "'2024-01-15 13:00:00.25'", NOON),
        ("DATETIME", "'2024-01-15T12:00:00.25Z'", NOON),
        ("DECIMAL(12, 2)", "10.105", Decimal("10.105")),
        ("INTEGER", "'many'", "many"),
        ("BOOLEAN", "1", True),
    ],
}


def stored(site):
    return pq.read_table(site.folder / ".tradex/store/datasets/t/projections/data", partitioning=None)


def load(site, shop, cases):
    quoted = shop.engine.dialect.identifier_preparer.quote
    columns = ", ".join(f"{quoted(f'Col {n}')} {kind}" for n, (kind, _, _) in enumerate(cases))
    values, blanks = ", ".join(value for _, value, _ in cases), ", ".join(["NULL"] * len(cases))
    shop.run(
        f"CREATE TABLE {quoted('Odd Things')} ({columns})",
        f"INSERT INTO {quoted('Odd Things')} VALUES ({values}), ({blanks})",
    )
    site.configure(PROJECT)
    site.cli("run")
    filled, blank = (list(row.values()) for row in stored(site).to_pylist())
    assert filled == [value for _, _, value in cases]
    assert blank == [None] * len(cases)


def test_each_type_keeps_its_value(request, site, shop):
    if (kind := request.node.callspec.params["shop"]) == "postgres":
        shop.run(f"ALTER DATABASE {shop.engine.url.database} SET TimeZone = 'Europe/Amsterdam'")
        shop.run(f"ALTER DATABASE {shop.engine.url.database} SET DateStyle = German")
    load(site, shop, COMMON + OWN[kind])


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
def test_the_general_path_reads_a_database_that_it_knows_nothing_of(site, shop, monkeypatch):
    monkeypatch.setattr(sessions, "SESSIONS", {})
    known = [case for case in OWN["postgres"] if case[0] in ("uuid", "boolean", "bytea", "time", "timestamp")]
    load(
        site,
        shop,
        [*COMMON, WIDE, *known, ("timestamptz", f"'{NOON}'", NOON), ("json", "'{\"a\": [1]}'", '{"a": [1]}')],
    )


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
def test_rows_are_whole_across_chunks(site, shop, monkeypatch):
    monkeypatch.setattr(postgres, "CHUNK_BYTES", 256)
    shop.run(
        'CREATE TABLE "Odd Things" AS SELECT n, round(n / 7.0, n / 20) AS share, '
        "'a' || repeat(E'\"\\n', n * 3) || 'z' AS words FROM generate_series(1, 99) n"
    )
    site.configure(PROJECT)
    site.cli("run")
    assert sorted(tuple(row.values()) for row in stored(site).to_pylist()) == sorted(shop.rows('TABLE "Odd Things"'))


@pytest.mark.parametrize("cursor", ["", ", cursor: changed"])
def test_an_empty_table_has_its_columns(site, shop, cursor):
    shop.run("CREATE TABLE t (id INTEGER PRIMARY KEY, paid DECIMAL(9, 2), sold DATE, changed TIMESTAMP NULL)")
    site.configure(
        f"datasets:\n  t: {{source: {{database: {{url: '${{SHOP}}', table: t{cursor}}}}}}}\n"
        "reports:\n  r: {sql: 'SELECT count(*) AS n, typeof(sum(paid)), typeof(max(sold)) FROM t'}\n"
    )
    site.cli("run")
    assert site.rows("r") == [("0", "DECIMAL(38,2)", "DATE")]
    shop.run("INSERT INTO t VALUES (1, 2.5, '2024-01-01', '2024-01-01 09:00:00')")
    site.cli("run")
    assert site.rows("r") == [("1", "DECIMAL(38,2)", "DATE")]


@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
@pytest.mark.parametrize("origin", ["table: t", "query: SELECT * FROM t"])
def test_empty_text_among_numbers_is_blank(site, shop, origin):
    shop.run("CREATE TABLE t (paid REAL)", "INSERT INTO t VALUES (9.5), (''), (19.99)")
    site.configure(
        f"datasets:\n  t: {{source: {{database: {{url: '${{SHOP}}', {origin}}}}}}}\n"
        "reports:\n  r: {sql: 'SELECT max(paid), count(paid) FROM t'}\n"
    )
    site.cli("run")
    assert site.rows("r") == [("19.99", "2")]


@pytest.mark.parametrize(("shop", "odd"), [("sqlite", "'n/a'"), ("postgres", "1e-40")], indirect=["shop"])
def test_numbers_that_are_read_as_text_get_a_warning(site, shop, odd):
    shop.run("CREATE TABLE t (paid DECIMAL)", f"INSERT INTO t VALUES (9.5), ({odd}), (19.99)")
    project = "datasets:\n  t:\n    source: {database: {url: '${SHOP}', table: t}}\n"
    site.configure(project)
    assert "columns: {paid: float}" in " ".join(site.cli("run").err.split())
    site.configure(project + "    columns: {paid: float}\n")
    assert "text" not in site.cli("run").err
    assert site.project().read("t")["paid"].max() == 19.99


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
def test_a_column_that_stays_text_though_it_now_holds_numbers_gets_a_warning(site, shop):
    shop.run("CREATE TABLE t (n text, shop int)", "INSERT INTO t VALUES ('9', 1), ('10', 2)")
    project = "datasets:\n  t:\n    source: {database: {url: '${SHOP}', table: t}}\n    derive: {code: upper(shop)}\n"
    site.configure(project)
    assert "Warning" not in site.cli("run").err
    shop.run("ALTER TABLE t ALTER n TYPE int USING n::int")
    assert "columns: {n: integer}" in " ".join(site.cli("run").err.split())
    site.configure(project + "    columns: {n: integer}\n")
    assert "Warning" not in site.cli("run").err
    assert site.project().read("t")["n"].max() == 10


@pytest.mark.parametrize("shop", ["postgres", "mariadb"], indirect=True)
def test_a_decimal_of_thirty_places_has_those_that_its_values_need(site, shop):
    shop.run("CREATE TABLE t (paid DECIMAL(65, 30))", "INSERT INTO t VALUES (9.5), (0), (NULL), (123456780.25)")
    site.configure(
        "datasets:\n  t: {source: {database: {url: '${SHOP}', table: t}}}\n"
        "reports:\n  r: {sql: 'SELECT max(paid), sum(paid) FROM t'}\n"
    )
    site.cli("run")
    assert site.rows("r") == [("123456780.25", "123456789.75")]
