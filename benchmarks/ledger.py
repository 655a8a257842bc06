"""How many steps the ledger lets through, when it is far away and the steps cost nothing."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

import psutil

from benchmarks.cluster import started_servers
from benchmarks.harness import PROGRAMS, Bench, BenchmarkError, Contender, Measurement, Result
from benchmarks.proxy import counting_proxy
from tests.support.cluster import Cluster
from tests.support.servers import Servers
from tradex.backend import Backend
from tradex.config.loader import load
from tradex.config.settings import Settings
from tradex.jobs.outcome import job_state
from tradex.jobs.request import JobRequest, store_definition
from tradex.models import barriers as barrier_rows
from tradex.models import jobs, runs
from tradex.models.states import JobState
from tradex.sharding import barriers, routes
from tradex.sharding.barriers import Barrier, Step
from tradex.tasks.broker import Broker

_DELAY_SECONDS, _STEP_SECONDS = 0.005, 0.05
_WORKERS, _SHARDS, _STEPS_PER_WORKER = 16, 4, 100
_PROJECT = f"shards: {_SHARDS}\ndatasets: {{sales: {{}}}}\nfilters: {{large: amount > 1}}\n"


def ledger(bench: Bench) -> Iterator[Result]:
    """Steps of one job that sleep 50 ms, with PostgreSQL 5 ms away: 16 workers beside one, and under one lock."""
    with started_servers(bench) as servers:
        for work, locking in (("Locks by job and name", "scoped"), ("One lock for every write", "global")):
            contenders = [
                Contender(f"{_WORKERS} workers", partial(_time_steps, bench, servers, locking, _WORKERS)),
                Contender("One worker", partial(_time_steps, bench, servers, locking, 1), 0.1),
            ]
            yield bench.race(f"{work}: seconds for 100 steps", contenders, None)


def _time_steps(bench: Bench, servers: Servers, locking: str, workers: int, _round: int) -> Measurement:
    folder = bench.empty_folder("ledger")
    (folder / "tradex.yaml").write_text(_PROJECT)
    with ExitStack() as stack:
        url = stack.enter_context(servers.new_database())
        settings = Settings.from_environment(folder)
        settings = replace(
            settings,
            database_url=url,
            broker_url=stack.enter_context(servers.new_vhost()),
            result_backend=stack.enter_context(servers.new_redis_database()),
        )
        backend = Backend.open(settings)
        stack.enter_context(closing(backend.ledger))
        with backend.ledger.write() as db:
            digest = store_definition(db, load(folder))
        proxy = stack.enter_context(counting_proxy(url, _DELAY_SECONDS))
        address = urlsplit(url)
        far = address._replace(netloc=f"{address.netloc.rpartition('@')[0]}@{urlsplit(proxy.url).netloc}").geturl()
        worker = stack.enter_context(Cluster(folder / "logs", prints_logs=False)).start(
            *(sys.executable, PROGRAMS / "sleepy_worker.py", _STEP_SECONDS, locking),
            *("worker", "--concurrency", workers),
            TRADEX_DATABASE_URL=far,
            TRADEX_BROKER_URL=settings.broker_url,
            TRADEX_RESULT_BACKEND=settings.result_backend,
            TRADEX_STORE_URL=settings.store_url,
        )
        family = psutil.Process(worker.ready().popen.pid)
        # Each process connects, and compiles its statements, at its first step.
        _run_job(backend, digest, 4 * workers)
        count = workers * bench.scaled(_STEPS_PER_WORKER, least=_SHARDS)
        before = _cpu_seconds(family)
        rate = _run_job(backend, digest, count)
        cpu = (_cpu_seconds(family) - before) / count
    return Measurement(100 / rate, 100 * cpu, 0, note=f"{rate:.1f} steps a second")


def _run_job(backend: Backend, digest: str, count: int) -> float:
    """Steps a second, from sending the first until the last has ended."""
    job_id = runs.new_id()
    planned = [
        Barrier(
            routes.sharded("filter", "large", n + 1), "sales", [Step("chunks", {}) for _ in range(n, count, _SHARDS)]
        )
        for n in range(_SHARDS)
    ]
    with backend.ledger.write() as db:
        jobs.create(db, jobs.JobRow(job_id, "bench", digest, JobRequest(targets=()).to_document(), wave=1))
        groups = barriers.insert(db, job_id, "bench", 0, planned)
    broker = Broker(backend.settings)
    broker.depths(group.queue for group in groups)
    started = time.monotonic()
    broker.send(groups)
    while True:
        with backend.ledger.read() as db:
            rows = barrier_rows.of_job(db, job_id)
        seconds = time.monotonic() - started
        if any(row.error for row in rows) or seconds > 60 + count:
            raise BenchmarkError(f"The steps did not all succeed: {rows}")
        if sum(row.chunks_done for row in rows) == count:
            break
        time.sleep(0.05)
    while job_state(backend, job_id) == JobState.RUNNING and time.monotonic() < started + seconds + 10:
        time.sleep(0.05)
    return count / seconds


def _cpu_seconds(worker: psutil.Process) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in (worker, *worker.children(recursive=True)))
