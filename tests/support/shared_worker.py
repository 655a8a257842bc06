"""One worker for many tests, since starting it takes longer than most of them do."""

import shutil
from contextlib import contextmanager

from sqlalchemy import MetaData, create_engine, make_url, text

from tests.support.cluster import Cluster
from tests.support.servers import SETTINGS


class SharedWorker:
    """With PostgreSQL, RabbitMQ, Redis and a shared folder. Each test finds the ledger and the store empty."""

    def __init__(self, cluster, database_url, broker_url, redis_url):
        self.cluster, self.store = cluster, cluster.folder / "store"
        self.settings = dict(zip(SETTINGS, (database_url, str(self.store), broker_url, redis_url), strict=True))
        self.engine = create_engine(make_url(database_url).set(drivername="postgresql+psycopg2"))
        self._start()
        tables = MetaData()
        tables.reflect(self.engine, only=lambda name, _: name not in ("alembic_version", "identity"))
        self._emptying = "; ".join(f"DELETE FROM {table.name}" for table in reversed(tables.sorted_tables))

    def _start(self):
        self.process = self.cluster.worker("--concurrency", 2, **self.settings).ready()

    @contextmanager
    def lent(self):
        """Gives the settings, by variable name."""
        logged = len(self.process.output)
        try:
            yield self.settings
        finally:
            # pytest shows this only for a test that failed.
            print(self.process.output[logged:][-6000:])
            self._empty()

    def _empty(self):
        with self.engine.begin() as db:
            # A step that is still under way would write into the next test's store.
            is_busy = db.scalar(text("SELECT count(*) FROM jobs WHERE status = 'running'"))
            if is_busy:
                self.process.kill()
            db.execute(text(self._emptying))
        shutil.rmtree(self.store, ignore_errors=True)
        if is_busy:
            self._start()


@contextmanager
def running_shared_worker(servers, folder):
    with (
        servers.new_database() as database_url,
        servers.new_vhost() as broker_url,
        servers.new_redis_database() as redis_url,
        Cluster(folder, prints_logs=False) as cluster,
    ):
        worker = SharedWorker(cluster, database_url, broker_url, redis_url)
        yield worker
        worker.engine.dispose()
