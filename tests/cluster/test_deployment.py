"""docker-compose.yml and scripts/cluster, as far as they can be run without a Docker engine."""

import json
import os
import shutil
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
import yaml

from tests.cluster.stall import assert_right, open_stall
from tests.support.cluster import CHECKOUT, TRADEX, Cluster, free_port, wait_until
from tests.support.servers import unavailable
from tests.support.sites import Site
from tradex.config.settings import Settings
from tradex.tasks.broker import broker_for

COMPOSE = CHECKOUT / "docker-compose.yml"
PASSWORDS = [f"{name}_PASSWORD" for name in ("POSTGRES", "RABBITMQ", "REDIS", "S3", "TRADEX_FLOWER")]


def listens_on(process):
    """Waits for a server of ours, and gives its addresses."""

    def addresses():
        assert process.popen.poll() is None, process.output
        return {c.laddr for c in psutil.Process(process.popen.pid).net_connections() if c.status == "LISTEN"}

    return wait_until(addresses, f"{process.log} listens")


def get(port, path, **options):
    return httpx.get(f"http://127.0.0.1:{port}{path}", trust_env=False, timeout=60, **options)


def test_docker_compose_accepts_the_file_and_it_publishes_nothing_beyond_loopback(tmp_path):
    if not shutil.which("docker-compose"):
        unavailable("needs docker-compose: scripts/services install --checks")

    def config(passwords, *files):
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TRADEX_PROJECT": str(tmp_path), **passwords}
        command = ["docker-compose", "-f", COMPOSE, *files, "--env-file", os.devnull, "config", "--format", "json"]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    assert "_PASSWORD" in config({}).stderr
    answer = config(dict.fromkeys(PASSWORDS, "abcdefgh"))
    assert answer.returncode == 0, answer.stderr
    services = json.loads(answer.stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["migrate"]

    # A cluster from the first release has this password, and its data in this volume.
    released = {name.replace("S3", "MINIO"): "abcdefgh" for name in PASSWORDS}
    services = json.loads(config(released, "-f", CHECKOUT / "deploy" / "compose-minio.yml").stdout)["services"]
    assert [volume["source"] for volume in services["s3"]["volumes"]] == ["minio"]
    assert services["s3"]["environment"]["MINIO_ROOT_PASSWORD"] == "abcdefgh"
    assert services["beat"]["environment"]["AWS_SECRET_ACCESS_KEY"] == "abcdefgh"


def test_each_compose_services_command_line_runs_and_together_they_do_a_job(cluster, site, servers, broker_url):
    project = open_stall(site)
    ports = {"5555": free_port(), "8000": free_port()}
    # Only what a container has to itself is replaced: its ports, and where the project is mounted.
    own = {"/project": site.folder, **ports}
    services = yaml.safe_load(COMPOSE.read_text())["services"]
    commands = {
        name: [*TRADEX, *(own.get(word, word) for word in service["command"][1:])]
        for name, service in services.items()
        if "build" in service and service["command"][0] == "tradex"
    }
    assert set(commands) == {"migrate", "worker-1", "worker-2", "monitor", "beat", "flower", "web", "client"}
    client = commands.pop("client")
    assert cluster.start(*commands.pop("migrate")).popen.wait() == 0
    settings = {"TRADEX_FLOWER_PASSWORD": "petals and thorns", "FLOWER_BROKER_API": servers.broker_api}
    settings["TRADEX_PAGE_PASSWORD"] = "sésame"
    running = {name: cluster.start(*command, **settings) for name, command in commands.items()}
    for name in ("flower", "web"):
        listens_on(running[name])
    for name in ("worker-1", "worker-2", "monitor"):
        running[name].ready()

    def flower(path):
        return get(ports["5555"], path, auth=("tradex", "petals and thorns"))

    wait_until(lambda: len(flower("/api/workers?refresh=1").json()) == 3, "Flower knows the workers")
    project.run()
    assert_right(site)
    assert subprocess.run(client, cwd=site.folder, capture_output=True).returncode == 0
    assert not running["monitor"].lines("step started")
    assert get(ports["8000"], "/metrics").status_code == 401
    health = services["web"]["healthcheck"]["test"][-1].replace("8000", str(ports["8000"]))
    subprocess.run([sys.executable, "-c", health], env=settings, check=True)
    assert get(ports["5555"], "/healthcheck").status_code == 200
    assert get(ports["5555"], "/api/workers").status_code == 401
    names = {"tradex.filter.year.shard.1", "tradex.aggregator.days.shard.2", "tradex.close_barrier.days.shard.2"}
    names |= {"tradex.ingest", "tradex.report", "tradex.metric"}
    wait_until(lambda: names <= {task["name"] for task in flower("/api/tasks").json().values()}, "Flower has the tasks")
    queues = [f"to_{stage}_shard_{n}" for stage in ("filter_year", "filter_large", "agg_days") for n in (1, 2)]
    wait_until(lambda: all(map(flower("/broker").text.__contains__, queues)), "Flower shows each shard's queue")
    shown = [flower("/api/workers").text, flower("/broker").text, *(process.output for process in running.values())]
    assert not any(urlsplit(broker_url).password in text for text in shown)
    for process in running.values():
        process.popen.terminate()
    assert {process.popen.wait() for process in running.values()} <= {0, -signal.SIGTERM}


def test_flower_keeps_to_loopback_without_a_password_and_plain_celery_commands_work(cluster):
    celery = (sys.executable, "-m", "celery", "-A", "tradex.tasks")
    exposed = cluster.start(*TRADEX, "flower", "--address", "0.0.0.0", "--port", free_port())
    plain, beat = cluster.start(*celery, "flower", f"--port={free_port()}"), cluster.start(*celery, "beat")
    assert exposed.popen.wait() == 2 and "TRADEX_FLOWER_PASSWORD" in exposed.output
    assert {address.ip for address in listens_on(plain)} == {"127.0.0.1"}
    beat.wait_for("celery beat")
    broker = broker_for(Settings.from_environment(cluster.folder))
    wait_until(lambda: broker.depths(["tradex.monitor"])["tradex.monitor"].messages, "a tick waits for the monitor")


@pytest.mark.parametrize("command", ["worker", "flower"])
def test_a_cluster_process_without_a_broker_says_which_setting_it_lacks(tmp_path, command):
    with Cluster(tmp_path) as cluster:
        process = cluster.start(*TRADEX, command)
        assert process.popen.wait() == 2
        assert process.output.startswith("Error: TRADEX_BROKER_URL is not set")


def test_the_cluster_script_starts_everything_does_a_job_and_stops_it_all(servers, open_folder, monkeypatch):
    servers.url("TRADEX_BROKER_URL")
    site = Site(open_folder / "shop")
    open_stall(site)
    with Cluster(open_folder / "logs") as cluster:
        ports = ("--flower-port", free_port(), "--web-port", free_port())
        script = cluster.start(sys.executable, CHECKOUT / "scripts/cluster", site.folder, *ports)
        try:
            script.wait_for("Ctrl-C stops the cluster")
            for line in (site.folder / ".tradex/cluster/settings.env").read_text().splitlines():
                monkeypatch.setenv(*line.removeprefix("export ").replace("'", "").split("=", 1))
            site.cli("run")
            assert_right(site)
            started = psutil.Process(script.popen.pid).children(recursive=True)
        finally:
            script.popen.terminate()
            script.popen.wait()
    assert script.popen.returncode == 0 and "started again" not in script.output
    wait_until(lambda: not any(p.is_running() and p.status() != "zombie" for p in started), "all has stopped")
