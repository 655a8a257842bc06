"""On PostgreSQL a writer holds up only those that write the same job or name."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.cluster import wait_until
from tradex.config.results import Metric
from tradex.models import catalog, runs, updates
from tradex.models.ledger import Ledger
from tradex.models.tables.jobs import runs as runs_table

WAITERS = """SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"""


@pytest.fixture
def ledger(database_url):
    """The metric `total` reads `a` and `b`. The step `s` writes `c`."""
    with closing(Ledger(database_url)) as opened:
        with opened.write() as db:
            entry = catalog.MetricEntry("total", Metric(expression="A + B"), "series_math", {}, (), ("a", "b"), "f")
            catalog.register_metrics(db, [entry])
            runs.create(db, [runs.NewRun("r", "ingest", "c")])
            db.execute(runs_table.update().values(step_id="s"))
        yield opened


def has_waiter(ledger):
    with ledger.read() as db:
        return db.exec_driver_sql(WAITERS).scalar() > 0


def overlap(ledger, first, second):
    """Start one write while another is open. Each is its locks and its work. True if the second had to wait."""

    def write():
        with ledger.write(**second[0]) as db:
            second[1](db)

    with ThreadPoolExecutor(1) as pool, ledger.write(**first[0]) as db:
        first[1](db)
        other = pool.submit(write)
        wait_until(lambda: other.done() or has_waiter(ledger), "the second write ends or waits")
        has_waited = not other.done()
    other.result()
    return has_waited


def test_who_waits_for_whom(ledger):
    def waits(first, second):
        return overlap(ledger, (first, id), (second, id))

    assert not waits({"job": "j", "names": ["a"]}, {"job": "k", "names": ["c"]})
    assert not waits({"job": "j"}, {"step": "s"})
    assert not waits({"step": "s"}, {"step": "another"})
    assert waits({"job": "j"}, {"job": "j"})
    assert waits({"step": "s"}, {"names": ["x", "c"]})
    assert waits({"names": ["a"]}, {"names": ["total"]})
    assert waits({}, {"names": ()}) and waits({"step": "another"}, {})


def test_two_inputs_that_come_at_once_queue_their_metric_once(ledger):
    def update(name):
        return {"names": [name]}, lambda db: updates.record(db, [updates.Update(name, "v1", "m", "p", None)])

    overlap(ledger, update("a"), update("b"))
    with ledger.read() as db:
        assert [run.status for run in runs.unfinished(db) if run.name == "total"] == ["queued"]


def test_a_write_that_raises_leaves_nothing_and_no_lock(url):
    with closing(Ledger(url)) as ledger:
        with pytest.raises(KeyboardInterrupt), ledger.write(names=["a"]) as db:
            runs.create(db, [runs.NewRun("r", "ingest", "a")])
            raise KeyboardInterrupt
        with closing(Ledger(url)) as other, other.write() as db:
            assert runs.status(db, "r") is None
