"""The ways that servers are reached outside a test: over TLS, through a pooler, and from a pool that is spawned."""

import asyncio
import os
import shutil
import socket
import ssl
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import pytest

from tests.support.cluster import free_port
from tests.support.servers import unavailable
from tradex.config.settings import Settings
from tradex.tasks.broker import Broker


def assert_runs(site):
    site.configure("datasets: {sales: {source: {files: day.csv}}}")
    site.put("day.csv", "shop,amount\nNorth,5\n")
    site.cli("run")
    assert site.rows("sales") == [("North", "5")]


def moved(url, scheme, host, port):
    parts = urlsplit(url)
    return parts._replace(scheme=scheme, netloc=f"{parts.netloc.rpartition('@')[0]}@{host}:{port}").geturl()


@pytest.fixture
def over_tls(tmp_path, monkeypatch):
    """Puts TLS in front of a server, with a trusted certificate for localhost. Also gives the names that were sent."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=localhost"
    command = [*make.split(), "-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    context, names, loop = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), [], asyncio.new_event_loop()
    context.load_cert_chain(certificate, key)
    context.sni_callback = lambda _socket, name, _context: names.append(name)

    async def pump(reader, writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
        writer.close()

    def front(url):
        async def relay(reader, writer):
            answers, requests = await asyncio.open_connection(urlsplit(url).hostname, urlsplit(url).port)
            await asyncio.gather(pump(reader, requests), pump(answers, writer), return_exceptions=True)

        starting = asyncio.start_server(relay, "127.0.0.1", port := free_port(), ssl=context)
        asyncio.run_coroutine_threadsafe(starting, loop).result()
        return moved(url, f"{urlsplit(url).scheme}s", "localhost", port)

    async def hang_up():
        relays = asyncio.all_tasks() - {asyncio.current_task()}
        for relay in relays:
            relay.cancel()
        await asyncio.gather(*relays, return_exceptions=True)

    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield front, names
    asyncio.run_coroutine_threadsafe(hang_up(), loop).result()
    loop.call_soon_threadsafe(loop.stop)


def test_the_broker_and_redis_work_over_tls_and_are_checked_by_name(cluster, site, over_tls, monkeypatch):
    front, names = over_tls
    for setting in ("TRADEX_BROKER_URL", "TRADEX_RESULT_BACKEND"):
        monkeypatch.setenv(setting, front(os.environ[setting]))
    worker = cluster.worker("--concurrency", 1).ready()
    assert_runs(site)
    assert set(names) == {"localhost"} and "Redis did not" not in worker.output

    for setting in ("TRADEX_BROKER_URL", "TRADEX_RESULT_BACKEND"):
        monkeypatch.setenv(setting, os.environ[setting].replace("@localhost:", "@127.0.0.1:"))
    assert "mismatch" in site.cli("run", status=1).err
    with pytest.raises(Exception, match="mismatch"):
        Broker(Settings.from_environment(site.folder))._app.backend.client.ping()


def test_the_next_broker_of_a_list_stands_in_and_is_asked_for_by_name(cluster, site, over_tls, monkeypatch):
    front, names = over_tls
    up = front(os.environ["TRADEX_BROKER_URL"])
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = moved(up, "amqps", "localhost", deaf.getsockname()[1])
        monkeypatch.setenv("TRADEX_BROKER_URL", f"{down};{up}")
        cluster.worker("--concurrency", 1).ready()
        assert_runs(site)
        assert set(names) == {"localhost"}


def test_a_pool_that_is_spawned_does_the_work(cluster, site):
    spawning = "from tradex.tasks.celery import app; app.conf.worker_pool_start_method = 'spawn'"
    command = f"{spawning}; from tradex.cli.main import main; main()"
    worker = cluster.start(sys.executable, "-c", command, "worker", "--concurrency", 1).ready()
    assert_runs(site)
    assert worker.lines("step done")


def test_the_ledger_works_behind_pgbouncer_in_transaction_mode(cluster, site, open_folder, database_url, monkeypatch):
    if (program := shutil.which("pgbouncer")) is None:
        unavailable("PgBouncer is not installed: scripts/services install --checks")
    url, port = urlsplit(database_url), free_port()
    (open_folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={url.hostname} port={url.port} user={url.username} password={url.password}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\n"
    )
    as_user = ["--user", "nobody"] if os.geteuid() == 0 else []
    cluster.start(program, *as_user, open_folder / "pgbouncer.ini").wait_for("process up")
    monkeypatch.setenv("TRADEX_DATABASE_URL", moved(database_url, url.scheme, "127.0.0.1", port))
    cluster.worker("--concurrency", 1).ready()
    assert_runs(site)
