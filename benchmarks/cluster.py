"""The sales reports on real servers: on Celery workers, and on S3."""

import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch
from urllib.parse import urlsplit

import httpx
import psutil

from benchmarks.harness import PROGRAMS, TRADEX, Bench, BenchmarkError, Contender, Measurement, Result, measure, run
from benchmarks.proxy import counting_proxy
from benchmarks.shop import TRANSACTIONS, Shop
from tests.support.sales import project_text
from tests.support.servers import Servers

_SERVICES = Path(__file__).parents[1] / "scripts" / "services"
_WORKER_START_SECONDS = 90
_WORK = {
    "submit": "Copying into Bronze",
    "ingest": "Ingest steps",
    "chunks": "Filter and aggregator steps",
    "reports": "Report steps",
    "turn": "Turns at the ledger",
}


def celery(bench: Bench) -> Iterator[Result]:
    """The first load on two Celery workers with a shared folder, beside the local runner."""
    shop = Shop.of_size(bench, bench.scaled(TRANSACTIONS))
    shop.peer_from_nothing("duckdb")

    def on_workers(servers: Servers, _round: int) -> Measurement:
        with ExitStack() as stack:
            settings = {
                "TRADEX_DATABASE_URL": stack.enter_context(servers.new_database()),
                "TRADEX_BROKER_URL": stack.enter_context(servers.new_vhost()),
                "TRADEX_RESULT_BACKEND": stack.enter_context(servers.new_redis_database()),
                "TRADEX_STORE_URL": str(bench.empty_folder("shared-store")),
            }
            run(TRADEX, "migrate", settings=settings)
            workers = [stack.enter_context(running_worker(bench, shard, settings)) for shard in (1, 2)]
            wait_for_consumers(servers, settings["TRADEX_BROKER_URL"], workers)
            on_cluster, idle = replace(shop, settings=settings), cpu_seconds(workers)
            client = on_cluster.tradex_from_nothing()
            cpu = client.cpu + cpu_seconds(workers) - idle
            on_cluster.check_against("duckdb")
        return replace(client, cpu=cpu, note="CPU: client and workers. Memory: the client")

    with started_servers(bench) as servers:
        contenders = [
            Contender("TradeX on Celery", partial(on_workers, servers)),
            Contender("The local runner", shop.tradex_from_nothing, 1.5),
        ]
        yield bench.race("First load on two workers", contenders, lambda: shop.check_against("duckdb"))


def steps(bench: Bench) -> Iterator[Result]:
    """What each kind of step and each turn at PostgreSQL costs, in a first load on 10 and on 100 shards."""
    shop = Shop.of_size(bench, bench.scaled(TRANSACTIONS))
    shop.peer_from_nothing("duckdb")
    with started_servers(bench) as servers:
        for shards in (10, 100):
            (shop.folder / "tradex.yaml").write_text(project_text(shards))
            with servers.new_database() as url:
                settings = {"TRADEX_DATABASE_URL": url, "TRADEX_STORE_URL": str(bench.empty_folder("shared-store"))}
                run(TRADEX, "migrate", settings=settings)
                whole = measure(sys.executable, PROGRAMS / "step_costs.py", shop.folder, settings=settings)
                replace(shop, settings=settings).check_against("duckdb")
            for kind, pieces in json.loads(whole.output).items():
                walls, cpus = zip(*pieces, strict=True)
                note = f"{len(walls)} of them: median {median(walls):.4f} s, longest {max(walls):.3f} s"
                total = replace(whole, wall=sum(walls), cpu=sum(cpus), note=note)
                yield replace(bench, repeats=1).race(
                    f"{shards} shards", [Contender(_WORK[kind], lambda _, t=total: t)], None
                )


def s3(bench: Bench) -> Iterator[Result]:
    """Requests and bytes on S3, at the usual size and a tenth of it."""
    with started_servers(bench) as servers, ExitStack() as stack:
        proxy = stack.enter_context(counting_proxy(os.environ.get("AWS_ENDPOINT_URL", "")))
        shops = {}
        for size in (bench.scaled(TRANSACTIONS), bench.scaled(TRANSACTIONS / 10)):
            store = stack.enter_context(servers.new_s3_prefix())
            settings = {"TRADEX_STORE_URL": store, "AWS_ENDPOINT_URL": proxy.url}
            shops[f"TradeX, {size:,} transactions"] = replace(Shop.of_size(bench, size), settings=settings)

        def counted(action: Callable[[Shop, int], Measurement], shop: Shop, number: int) -> Measurement:
            proxy.take_counts()
            measurement, counts = action(shop, number), proxy.take_counts()
            note = (
                f"{counts['requests']:,} requests on {counts['connections']} connections, "
                f"{counts['sent'] / 1e6:,.2f} MB up, {counts['received'] / 1e6:,.2f} MB down"
            )
            return replace(measurement, note=note)

        def contenders(action: Callable[[Shop, int], Measurement]) -> list[Contender]:
            return [Contender(name, partial(counted, action, shop)) for name, shop in shops.items()]

        # A prefix is empty only once, and the counts do not vary.
        yield replace(bench, repeats=1).race("S3: first load", contenders(Shop.tradex_from_nothing), None)
        yield bench.race("S3: one more day", contenders(Shop.tradex_with_a_new_day), None)
        yield bench.race("S3: nothing new", contenders(lambda shop, _: shop.tradex()), None)
        for shop in shops.values():
            shop.check()


@contextmanager
def started_servers(bench: Bench) -> Iterator[Servers]:
    """The servers from `scripts/services` that the environment names, or else a set of our own."""
    if "FLOWER_BROKER_API" in bench.server_settings:
        yield Servers(bench.server_settings)
        return
    folder = bench.empty_folder("services")
    try:
        lines = run(sys.executable, _SERVICES, "up", folder).splitlines()
        settings = dict(shlex.split(line)[1].split("=", 1) for line in lines)
        with patch.dict(os.environ, {name: settings[name] for name in settings if name.startswith("AWS_")}):
            yield Servers(settings)
    finally:
        run(sys.executable, _SERVICES, "down", folder)


@contextmanager
def running_worker(
    bench: Bench, shard: int | None, settings: Mapping[str, str], core: int | None = None, options: Sequence[str] = ()
) -> Iterator[psutil.Popen]:
    pin = None if core is None else partial(os.sched_setaffinity, 0, {core})
    with (bench.data / f"worker-{shard}.log").open("w") as log:
        command, environment = (
            [TRADEX, "worker", *(["--shard", str(shard)] if shard else []), *options],
            {**os.environ, **settings},
        )
        worker = psutil.Popen(command, env=environment, stdout=log, stderr=subprocess.STDOUT, preexec_fn=pin)
    try:
        yield worker
    finally:
        with suppress(psutil.NoSuchProcess):
            family = [worker, *worker.children(recursive=True)]
            worker.terminate()
            for survivor in psutil.wait_procs(family, timeout=30)[1]:
                survivor.kill()


def wait_for_consumers(servers: Servers, broker_url: str, workers: list[psutil.Popen]) -> None:
    deadline = time.monotonic() + _WORKER_START_SECONDS
    while time.monotonic() < deadline and all(worker.poll() is None for worker in workers):
        consumers = httpx.get(f"{servers.broker_api}consumers{urlsplit(broker_url).path}", trust_env=False)
        channels = [each["channel_details"] for each in consumers.json()]
        if len({channel["connection_name"] for channel in channels if channel}) >= len(workers):
            return
        time.sleep(0.5)
    raise BenchmarkError("The workers did not start. Their logs are in the --data folder.")


def cpu_seconds(workers: list[psutil.Popen]) -> float:
    processes = [process for worker in workers for process in (worker, *worker.children(recursive=True))]
    # User and system time, of each process and of its ended children.
    return sum(sum(process.cpu_times()[:4]) for process in processes)
