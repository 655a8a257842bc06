from contextlib import nullcontext

import duckdb
import pytest

from tests.support.databases import new_shop


class DuckFile:
    def __init__(self, path):
        self.url = str(path)

    def run(self, *statements):
        with duckdb.connect(self.url) as db:
            for statement in statements:
                db.execute(statement)

    def rows(self, query):
        with duckdb.connect(self.url, read_only=True) as db:
            return [tuple(row.values()) for row in db.sql(query).to_arrow_table().to_pylist()]


@pytest.fixture(params=["sqlite", "duckdb", "postgres", "mariadb"])
def mart(request, servers, tmp_path, monkeypatch):
    """A database that the project exports to as ${MART}."""
    kind = request.param
    with (
        nullcontext(DuckFile(tmp_path / "m.duckdb")) if kind == "duckdb" else new_shop(kind, servers, tmp_path) as mart
    ):
        monkeypatch.setenv("MART", mart.url)
        mart.kind = kind
        yield mart


@pytest.fixture
def sales(site):
    """Sets up a project of three months' sales, with a query and the keys of one export."""

    def configure(export="to: '${MART}', of: [daily]", columns="", top=""):
        site.configure(f"""
            timezone: Europe/Madrid
            {top}
            datasets:
              sales: {{source: {{files: in/*.csv}}, event_time: sold, columns: {{amount: decimal(2)}}}}
            reports:
              daily: {{sql: "SELECT sold::DATE AS day, sum(amount) AS total {columns} FROM sales GROUP BY 1"}}
            exports:
              bi: {{{export}}}
        """)

    site.put("in/a.csv", "sold,amount\n2025-01-31 23:30:00,1.10\n2025-02-01 00:30:00,2.25\n2025-03-05 12:00:00,4.00\n")
    configure()
    return configure
