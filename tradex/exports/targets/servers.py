"""A database that is reached by a URL, which may hold secrets."""

from typing import ClassVar

from tradex.errors import ExportError
from tradex.exports.targets.databases import DatabaseTarget
from tradex.sources.database.sessions import Session
from tradex.sources.database.urls import cause_of, database_url, driver_errors


class Server(DatabaseTarget):
    leaves = "the server's dead rows and logs, until it has vacuumed or purged them"
    placeholder = "%s"
    # The driver that its statements are written for, and the source's way of connecting through it.
    driver: ClassVar[str]
    session: ClassVar[type[Session]]

    def connect(self) -> None:
        self.url = database_url(self.export.to)
        self.errors = driver_errors(self.url)
        if self.url.get_driver_name() != self.driver:
            raise ExportError(
                f"An export needs the driver {self.driver}. Write {self.url.get_backend_name()}:// alone."
            )
        self._lease = self.session.engine(self.url).raw_connection()
        self.connection = self._lease.dbapi_connection
        self._lease.detach()

    def cause(self, error: Exception) -> str:
        return cause_of(error, self.url)

    def use_namespace(self, default: str | None) -> None:
        if not (namespace := self.export.namespace or default):
            raise self.misconfigured("to", "The URL leads to no schema to write in. Name one with schema.")
        self.namespace = namespace
