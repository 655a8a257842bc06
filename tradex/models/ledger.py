"""The connection to the ledger, on SQLite or PostgreSQL."""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

from sqlalchemy import Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError

from tradex.config.settings import mask_passwords
from tradex.errors import ConfigError, StoreError, TransientError
from tradex.models import locks, migrations, outbox

# What `Ledger.read` and `Ledger.write` give. Code outside this package only hands it on.
Transaction: TypeAlias = Connection

_SQLITE_WAIT_SECONDS = 120


class Ledger:
    """Each statement that reads sees the newest commit. `tradex.models.locks` keeps writers apart."""

    def __init__(self, url: str, *, announces: bool = False) -> None:
        shared = _engine(url)
        # Its connections may be to a database that has since been removed. Its compiled statements still hold.
        shared.dispose()
        self.engine = shared.execution_options(**{outbox.ENABLED: announces})
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        if self.is_sqlite:
            Path(str(self.engine.url.database)).parent.mkdir(parents=True, exist_ok=True)
        # SQLite waits for its lock by sleeping, which threads of one process can spare each other.
        self._turn: AbstractContextManager[Any] = threading.RLock() if self.is_sqlite else nullcontext()
        with self.read() as db:
            current = migrations.is_current(db)
        if not current:
            with self.write() as db:
                migrations.upgrade(db)

    @property
    def place(self) -> str:
        """Where it is, for messages: with no login."""
        url = self.engine.url
        return str(url.database) if self.is_sqlite else f"{url.host or 'localhost'}:{url.port or 5432}/{url.database}"

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with _translated(), self.engine.connect() as db:
            yield db

    @contextmanager
    def write(
        self, *, job: str | None = None, names: Collection[str] | None = None, step: str | None = None
    ) -> Iterator[Transaction]:
        """A transaction that may change a job, these names, and a step with the names of its runs.

        With no argument it may change anything, and every other writer waits for it.
        """
        with self._turn, _translated(), self.engine.connect() as db, _ended(db):
            locks.begin(db, job, names, step)
            yield db

    @contextmanager
    def relay_lock(self) -> Iterator[bool]:
        """Try for the sole right to send the outbox. It holds up no writer, and dies with its process."""
        if not self.is_sqlite:
            with self.read() as db, _ended(db):
                yield locks.begin_relay(db)
            return
        with Path(f"{self.engine.url.database}-relay").open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True

    def close(self) -> None:
        self.engine.pool.dispose()


@contextmanager
def _ended(db: Connection) -> Iterator[None]:
    """Commit the transaction that the block begins, or else undo it."""
    try:
        yield
        db.exec_driver_sql("COMMIT")
    except BaseException:
        if not db.invalidated:
            with suppress(DBAPIError):
                db.exec_driver_sql("ROLLBACK")
        raise


@lru_cache(maxsize=8)
def _engine(text: str) -> Engine:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise ConfigError("TRADEX_DATABASE_URL is not a URL. Use postgresql://… or sqlite:///….") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return create_engine(
            url.set(drivername="postgresql+psycopg2"),
            # The driver's own BEGIN, and its ROLLBACK after a read, would each cost a round trip.
            isolation_level="AUTOCOMMIT",
            pool_pre_ping=True,
            max_overflow=-1,
            hide_parameters=True,
            connect_args={"connect_timeout": 10},
        )
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise ConfigError("TRADEX_DATABASE_URL must name PostgreSQL or an SQLite file.")
    engine = create_engine(
        url,
        max_overflow=-1,
        hide_parameters=True,
        connect_args={"timeout": _SQLITE_WAIT_SECONDS, "isolation_level": None},
    )
    event.listen(engine, "connect", _prepare_sqlite)
    return engine


# A child must not close, or use, its parent's connections.
os.register_at_fork(after_in_child=_engine.cache_clear)


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    deadline = time.monotonic() + _SQLITE_WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            break
        except sqlite3.OperationalError as error:
            # Changing the journal's mode does not wait for a lock as other statements do.
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    # A power cut may lose the last commits, never the file; the store's pointers then restore them.
    connection.execute("PRAGMA synchronous=NORMAL")
    connection.execute("PRAGMA foreign_keys=ON")


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        cause = mask_passwords(" ".join(str(error.orig).split()))
        if "disk is full" in cause or "No space left" in cause:
            raise StoreError("The ledger's disk is full. Free some space and run again.") from error
        if "disk I/O error" in cause:
            raise StoreError(f"The ledger cannot be written ({cause}). Is the disk full?") from error
        if "not a database" in cause or "malformed" in cause:
            raise StoreError(f"The ledger is damaged ({cause}). Remove it and run `tradex rebuild`.") from error
        if error.connection_invalidated or isinstance(error, OperationalError | InterfaceError):
            raise TransientError(f"The ledger cannot be reached: {cause}") from error
        raise
