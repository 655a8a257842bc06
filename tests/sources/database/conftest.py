from contextlib import ExitStack

import pytest
from sqlalchemy import NullPool, create_engine

from tradex.sources.database.urls import database_url


class Shop:
    """A database that a test changes, and that the project reads as ${SHOP}."""

    def __init__(self, url):
        self.url, self.engine = url, create_engine(database_url(url), poolclass=NullPool)

    def run(self, *statements):
        with self.engine.begin() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)

    def rows(self, query):
        with self.engine.connect() as connection:
            return [tuple(row) for row in connection.exec_driver_sql(query)]


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def shop(request, servers, tmp_path, monkeypatch):
    with ExitStack() as stack:
        lend = {"postgres": servers.new_database, "mariadb": servers.new_mariadb}.get(request.param)
        url = stack.enter_context(lend()) if lend else f"sqlite:///{tmp_path}/shop.db"
        monkeypatch.setenv("SHOP", url)
        yield Shop(url)
