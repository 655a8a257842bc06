"""A database that a test and its project share."""

from contextlib import ExitStack, contextmanager

from sqlalchemy import NullPool, create_engine

from tradex.sources.database.urls import database_url


class Shop:
    """A database that a test changes and reads."""

    def __init__(self, url):
        self.url, self.engine = url, create_engine(database_url(url), poolclass=NullPool)

    def run(self, *statements):
        with self.engine.begin() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)

    def rows(self, query):
        with self.engine.connect() as connection:
            return [tuple(row) for row in connection.exec_driver_sql(query)]


@contextmanager
def new_shop(kind, servers, folder):
    with ExitStack() as stack:
        lend = {"postgres": servers.new_database, "mariadb": servers.new_mariadb}.get(kind)
        yield Shop(stack.enter_context(lend()) if lend else f"sqlite:///{folder}/shop.db")
