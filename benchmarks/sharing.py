"""One dataset loaded by two workers of one core each, beside one such worker."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import duckdb

from benchmarks.cluster import cpu_seconds, running_worker, started_servers, wait_for_consumers
from benchmarks.harness import TRADEX, Bench, BenchmarkError, Contender, Measurement, Result, measure, run
from benchmarks.release import first_release
from tests.support.servers import Servers
from tradex.demo.sales import write_sales

_ROWS = 10_000_000
_LEAST_SHARE = 0.4
_PROJECT = """
shards: 2
datasets:
  transactions:
    source: {files: %s/*.csv}
    event_time: created_at
    key: [transaction_id]
    columns: {final_amount: decimal(2), user_id: integer}
"""
_DIGEST = """
    SELECT count(*), sum(hash(transaction_id, store_id::INT, final_amount::DECIMAL(18, 2), epoch(created_at)))
    FROM (SELECT DISTINCT transaction_id, store_id, final_amount, created_at FROM {})"""


def _write(rows: int, folder: Path) -> None:
    write_sales(folder, rows)
    (folder / "data" / "transactions").rename(folder / "months")
    shutil.rmtree(folder / "data")
    (folder / "whole").mkdir()
    with (folder / "whole" / "transactions.csv").open("wb") as whole:
        for number, month in enumerate(sorted((folder / "months").iterdir())):
            with month.open("rb") as lines:
                if number:
                    lines.readline()
                shutil.copyfileobj(lines, whole)


@dataclass(frozen=True)
class _Team:
    name: str
    workers: int
    target: float | None = None
    settings: Mapping[str, str] = field(default_factory=dict)
    options: tuple[str, ...] = ()


def two_workers(bench: Bench) -> Iterator[Result]:
    """One dataset, from 24 files and from one, on two workers that have one core each and on one."""
    for options in ((), ("--concurrency", "1")):
        two, one = (" ".join([name, *options]) for name in ("Two workers", "One worker"))
        yield from _races(bench, _Team(two, 2, options=options), _Team(one, 1, 0.65, options=options))


def one_worker(bench: Bench) -> Iterator[Result]:
    """The same loads on one worker, beside one of the first release."""
    return _races(bench, _Team("One worker", 1), _Team("One of the first release", 1, 1, first_release(bench)))


def _races(bench: Bench, *teams: _Team) -> Iterator[Result]:
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        raise BenchmarkError("It needs two cores.")
    source = bench.cached(f"one-dataset-{(rows := bench.scaled(_ROWS))}", partial(_write, rows))
    expected = duckdb.sql(_DIGEST.format(f"read_csv('{source}/whole/*.csv')")).fetchall()

    def load(servers: Servers, files: str, team: _Team, _round: int) -> Measurement:
        project, store, count = bench.empty_folder("project"), bench.empty_folder("shared-store"), team.workers
        shutil.copytree(source / files, project / files, copy_function=os.link)
        (project / "tradex.yaml").write_text(_PROJECT % files)
        with ExitStack() as stack:
            settings = {
                "TRADEX_DATABASE_URL": stack.enter_context(servers.new_database()),
                "TRADEX_BROKER_URL": stack.enter_context(servers.new_vhost()),
                "TRADEX_RESULT_BACKEND": stack.enter_context(servers.new_redis_database()),
                "TRADEX_STORE_URL": str(store),
                **team.settings,
            }
            run(TRADEX, "migrate", settings=settings)
            workers = [
                stack.enter_context(running_worker(bench, shard, settings, core, team.options))
                for shard, core in zip((1, 2) if count > 1 else (None,), cores, strict=False)
            ]
            wait_for_consumers(servers, settings["TRADEX_BROKER_URL"], workers)
            idle = [cpu_seconds([worker]) for worker in workers]
            client = measure(TRADEX, "-C", project, "run", settings=settings)
            spent = [cpu_seconds([worker]) - before for worker, before in zip(workers, idle, strict=True)]
        stored = f"read_parquet('{store}/datasets/transactions/projections/data/**/*.parquet')"
        counted = duckdb.sql(f"SELECT count(*) FROM {stored}").fetchall()
        if duckdb.sql(_DIGEST.format(stored)).fetchall() != expected or counted[0][0] != expected[0][0]:
            raise BenchmarkError("The stored rows are not those that DuckDB reads in the files.")
        note = f"CPU: client {client.cpu:.1f} s, workers {' and '.join(f'{own:.1f}' for own in spent)} s"
        if count > 1:
            share = min(spent) / sum(spent)
            verdict = "met" if share >= _LEAST_SHARE else "missed"
            note += f". The lesser share is {share:.0%}; at least {_LEAST_SHARE:.0%}: {verdict}"
        return replace(client, cpu=client.cpu + sum(spent), note=note)

    with started_servers(bench) as servers:
        for files, work in (("months", "24 files"), ("whole", "one file")):
            contenders = [Contender(team.name, partial(load, servers, files, team), team.target) for team in teams]
            yield bench.race(f"{rows:,} rows in {work}", contenders, None)
