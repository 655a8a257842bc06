"""Any sequence of batches, with crashes, ends equal to a plain model: now, and as of each earlier time.

TRADEX_TEST_SEEDS sets how many sequences are tried.
"""

import itertools
import os
import random
import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pyarrow.dataset as ds
import pytest

from tests.support.series import keys, observed
from tests.support.sites import FakeClock
from tradex.models.ledger import Ledger
from tradex.store.local import LocalStore

DATES = ["2023-11-30", "2023-12-31", "2024-01-01", "2024-01-02", "2024-02-29"]
STRATEGIES = ["year", "year_month", "event_date", "series_year", "series_year_month"]
NEVER = datetime.max.replace(tzinfo=UTC)


class Crash(BaseException):
    pass


class Crashes:
    """Lets some writes through. From then on nothing reaches the store or the ledger, as if the process had died."""

    def __init__(self, monkeypatch):
        self.left = float("inf")
        monkeypatch.setattr(threading, "excepthook", lambda _: None)
        for method in ("put", "put_file", "copy", "swap", "delete", "clear"):
            monkeypatch.setattr(LocalStore, method, self._counted(getattr(LocalStore, method)))
        monkeypatch.setattr(Ledger, "write", self._counted(Ledger.write))

    def _counted(self, method):
        def counted(*arguments, **options):
            self.left -= 1
            if self.left < 0:
                raise Crash
            return method(*arguments, **options)

        return counted

    def after(self, writes, project, order):
        """True if the order needed more writes than that."""
        self.left = writes
        with suppress(Crash):
            project._start(order)
        for name in ("tradex-job", "tradex-step"):
            for thread in threading.enumerate():
                if thread.name.startswith(name):
                    thread.join()
        crashed, self.left = self.left < 0, float("inf")
        with project._workspace.backend.ledger.write() as db:
            db.exec_driver_sql("UPDATE jobs SET lease_until = '2000-01-01 00:00:00'")
        return crashed


@dataclass
class Batch:
    name: str
    text: str
    claims: list  # (vintage, code, date, value)
    retracted: datetime = NEVER


def known(batches, moment, revisions):
    claims = [claim for batch in batches if batch.retracted > moment for claim in batch.claims if claim[0] <= moment]
    state = {}
    for _, code, date, value in sorted(claims, key=lambda claim: claim[0]):
        if revisions == "latest" or (code, date) not in state:
            state[code, date] = value
    return state


def random_batch(rng, name, now, vintages):
    cells = rng.sample(list(itertools.product(vintages or [now], "AB", DATES)), rng.randint(1, 7))
    claims = [(vintage, code, date, float(rng.randint(1, 3))) for vintage, code, date in cells]
    lines = [
        f"{date},{code},{value}" + f",{vintage:%Y-%m-%d}" * bool(vintages) for vintage, code, date, value in claims
    ]
    return Batch(name, "\n".join(["date,code,value" + ",published" * bool(vintages), *lines, ""]), claims)


def configure(site, revisions, strategy, is_stated):
    site.configure(f"""
        datasets:
          data:
            kind: series
            source: {{files: in/*.csv}}
            revisions: {revisions}
            projection: {{partition_strategy: {strategy}}}
            {"vintage: published" * is_stated}
        """)


def assert_published(site, expected):
    assert observed(site.project().read_arrow("data")) == expected
    if expected:
        assert observed(ds.dataset(site.store.root / "datasets/data/projections/data").to_table()) == expected
    assert not keys(site, "datasets/data/staging/")


@pytest.mark.parametrize("seed", range(int(os.environ.get("TRADEX_TEST_SEEDS", "4"))))
def test_any_sequence_of_batches_and_crashes_ends_equal_to_the_model_at_every_time(site, monkeypatch, seed):
    rng, clock = random.Random(seed), FakeClock()
    vintages = [datetime(2024, month, 1, tzinfo=UTC) for month in (3, 4, 5, 6)] if seed % 2 else []
    revisions, strategy = rng.choice(["first", "latest"]), rng.choice(STRATEGIES)
    configure(site, revisions, strategy, bool(vintages))
    project, crashes = site.project(clock=clock), Crashes(monkeypatch)
    batches, moments = [], [vintage + timedelta(hours=1) for vintage in vintages]

    def order(orders):
        return orders.retract("data", retracted.name) if retracted else orders.run([])

    for step in range(7):
        clock.advance(days=1)
        action = rng.choice(["batch"] * 6 + ["repeat", "retract", "retract", "redefine"]) if step else "batch"
        retracted = rng.choice(batches) if action == "retract" else None
        if retracted:
            retracted.retracted = min(retracted.retracted, clock.now)
        elif action == "repeat":
            site.put(f"in/{step}.csv", rng.choice(batches).text)
        elif action == "redefine":
            revisions, strategy = rng.choice(["first", "latest"]), rng.choice(STRATEGIES)
            configure(site, revisions, strategy, bool(vintages))
        else:
            for part in range(rng.choice([1, 1, 2])):
                batch = random_batch(rng, f"in/{step}-{part}.csv", clock.now, vintages)
                site.put(batch.name, batch.text)
                batches += [batch] * all(batch.text != other.text for other in batches)
        while rng.random() < 0.55:
            crashes.after(rng.randrange(36), project, order)
        project._start(order).wait()
        moments.append(clock.now + timedelta(hours=1))
        assert_published(site, known(batches, moments[-1], revisions))

    for moment in moments:
        assert observed(project.read_arrow("data", as_of=moment)) == known(batches, moment, revisions), moment


def test_a_crash_at_each_write_of_a_revision_leaves_the_old_state_or_the_new_and_the_next_run_finishes(
    site, monkeypatch
):
    site.configure("""
        datasets:
          data: {kind: series, source: {files: in/*.csv}, revisions: latest}
        metrics:
          twice: A * 2
        """)
    project, crashes = site.project(), Crashes(monkeypatch)

    def revise(value):
        site.put(f"in/{value:03}.csv", f"date,A\n2023-12-31,{value}\n2024-01-01,{value}\n")

    revise(0)
    project.run()
    for writes in itertools.count(1):
        revise(writes)
        crashed = crashes.after(writes - 1, project, lambda orders: orders.run([]))
        assert project.read_arrow("A")["value"].to_pylist() in ([writes - 1] * 2, [writes] * 2)
        project.run()
        assert_published(site, {("A", "2023-12-31"): writes, ("A", "2024-01-01"): writes})
        assert project.read_arrow("twice")["value"].to_pylist() == [writes * 2] * 2
        assert not site.ledger("SELECT id FROM metric_runs WHERE finished_at IS NULL")
        if not crashed:
            break
    assert writes > 20
