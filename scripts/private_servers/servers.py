"""Start, restart and stop the five servers."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from private_servers import programs
from private_servers.processes import ServiceError, as_user, wait_for
from private_servers.site import HOST, NAME, Site

START_SECONDS = 180


def _answers(port: int, request: bytes = b"", expected: bytes = b"") -> bool:
    try:
        with socket.create_connection((HOST, port), timeout=2) as connection:
            connection.sendall(request)
            return not expected or expected in connection.makefile("rb").read(len(expected))
    except OSError:
        return False


def _serves(port: int, path: str) -> bool:
    return _answers(port, f"GET {path} HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode(), b"HTTP/1.1 200")


def _postgres_home(site: Site, user: pwd.struct_passwd | None) -> Path:
    home = site.home("postgres")
    if user is None:
        return home
    os.chown(home, user.pw_uid, user.pw_gid)
    site.folder.chmod(site.folder.stat().st_mode | 0o001)
    if not home.is_symlink() and subprocess.run(["test", "-x", home], **as_user(user)).returncode:
        # A folder above this one is closed to that user, so the data lives outside until `down`.
        outside = Path(tempfile.mkdtemp(prefix="tradex-postgres-", dir="/tmp"))
        for entry in home.iterdir():
            shutil.move(entry, outside)
        home.rmdir()
        home.symlink_to(outside)
    # A move between disks gives the files to root.
    subprocess.run(["chown", "-R", f"{user.pw_uid}:{user.pw_gid}", home.resolve()], check=True)
    return home.resolve()


def _bring_postgres_data_back(site: Site) -> None:
    if (home := site.folder / "postgres").is_symlink():
        outside = home.resolve()
        home.unlink()
        if outside.exists():
            shutil.move(outside, home)


def _start_postgres(site: Site) -> None:
    # PostgreSQL refuses to run as root.
    user = pwd.getpwnam("nobody") if programs.IS_ROOT else None
    home, initdb = _postgres_home(site, user), programs.POSTGRES.path().resolve()
    postgres = initdb.with_name("postgres")
    if not (home / "data").exists():
        (home / "password").write_text(site.password)
        (home / "password").chmod(0o644)
        shutil.rmtree(home / "new", ignore_errors=True)
        options = ["--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync"]
        for command, text in (
            ([initdb, "-D", "new", "-U", NAME, *options], ""),
            ([postgres, "--single", "-D", "new", "postgres"], f"CREATE DATABASE {NAME}\n"),
        ):
            done = subprocess.run(command, input=text, cwd=home, capture_output=True, text=True, **as_user(user))
            if done.returncode:
                raise ServiceError(f"cannot make a database in {home}:\n{done.stderr}")
        (home / "new").rename(home / "data")
    listen = ["-h", HOST, "-p", str(site.ports["postgres"]), "-k", ""]
    site.process("postgres").start([postgres, "-D", "data", *listen, "-N", "400"], home, {}, user)


def _postgres_is_ready(site: Site) -> bool:
    probe = programs.POSTGRES.path().resolve().with_name("pg_isready")
    address = ["-h", HOST, "-p", str(site.ports["postgres"])]
    return subprocess.run([probe, "-q", *address, "-U", NAME]).returncode == 0


def _start_rabbitmq(site: Site) -> None:
    home, server, ports = site.home("rabbitmq"), programs.RABBITMQ.path(), site.ports
    path = os.pathsep.join([str(server.parent), os.environ.get("PATH", os.defpath)])
    erlang = {"PATH": path, "ERL_EPMD_ADDRESS": HOST, "ERL_EPMD_PORT": str(ports["epmd"])}
    # Left to itself, Erlang starts a name server that outlives it.
    if not (epmd := site.process("epmd")).pid():
        epmd.start([shutil.which("epmd", path=path) or "epmd"], home, erlang)
    if not wait_for(lambda: _answers(ports["epmd"]), START_SECONDS):
        raise epmd.failure("did not start")
    (home / "plugins").write_text("[rabbitmq_management].\n")
    (home / "rabbitmq.conf").write_text(
        f"listeners.tcp.1 = {HOST}:{ports['rabbitmq']}\n"
        f"management.tcp.ip = {HOST}\n"
        f"management.tcp.port = {ports['management']}\n"
        f"default_user = {NAME}\n"
        f"default_pass = {site.password}\n"
    )
    environment = {
        "RABBITMQ_NODENAME": f"{NAME}@localhost",
        "RABBITMQ_DIST_PORT": str(ports["distribution"]),
        "RABBITMQ_CONFIG_FILE": str(home / "rabbitmq.conf"),
        "RABBITMQ_CONF_ENV_FILE": str(home / "rabbitmq-env.conf"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(home / "plugins"),
        "RABBITMQ_MNESIA_BASE": str(home / "data"),
        "RABBITMQ_LOG_BASE": str(home / "log"),
        "RABBITMQ_LOGS": "-",
        # The script then becomes the server, so the recorded process is the one that holds the ports.
        "RUNNING_UNDER_SYSTEMD": "true",
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdio none",
    }
    site.process("rabbitmq").start([server], home, erlang | environment)


def _rabbitmq_is_ready(site: Site) -> bool:
    # The first frame of the broker's greeting starts with a 1.
    greets = _answers(site.ports["rabbitmq"], b"AMQP\x00\x00\x09\x01", b"\x01")
    return greets and _serves(site.ports["management"], "/")


def _start_redis(site: Site) -> None:
    home = site.home("redis")
    (home / "redis.conf").write_text(
        f'bind {HOST}\nport {site.ports["redis"]}\nrequirepass {site.password}\nappendonly yes\nsave ""\n'
        "databases 256\n"
    )
    site.process("redis").start([programs.REDIS.path(), home / "redis.conf"], home, {})


def _redis_is_ready(site: Site) -> bool:
    return _answers(site.ports["redis"], f"AUTH {site.password}\r\nPING\r\n".encode(), b"+OK\r\n+PONG")


def _start_minio(site: Site) -> None:
    home = site.home("minio")
    # On a single drive, a bucket is a folder.
    (home / "data" / NAME).mkdir(parents=True, exist_ok=True)
    environment = {
        "MINIO_ROOT_USER": NAME,
        "MINIO_ROOT_PASSWORD": site.password,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    command = [str(programs.MINIO.path()), "server", "--quiet", "--address", f"{HOST}:{site.ports['minio']}"]
    site.process("minio").start([*command, home / "data"], home, environment)


def _minio_is_ready(site: Site) -> bool:
    return _serves(site.ports["minio"], "/minio/health/cluster")


def _start_mariadb(site: Site) -> None:
    home, server = site.home("mariadb"), programs.MARIADB.path()
    options = ["--no-defaults", "--innodb-log-file-size=8M", *(["--user=root"] if programs.IS_ROOT else [])]
    if not (home / "data").exists():
        shutil.rmtree(home / "new", ignore_errors=True)
        installer = shutil.which("mariadb-install-db") or server.with_name("mariadb-install-db")
        command = [installer, *options, f"--datadir={home / 'new'}", "--skip-test-db", "--skip-name-resolve"]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise ServiceError(f"cannot make a database in {home}:\n{done.stdout}{done.stderr}")
        (home / "new").rename(home / "data")
    (home / "start.sql").write_text(
        f"CREATE DATABASE IF NOT EXISTS {NAME};\n"
        f"GRANT ALL ON *.* TO {NAME}@'{HOST}' IDENTIFIED BY '{site.password}' WITH GRANT OPTION;\n"
    )
    files = [f"--datadir={home / 'data'}", f"--init-file={home / 'start.sql'}", "--socket=socket"]
    listen = [f"--bind-address={HOST}", f"--port={site.ports['mariadb']}", "--skip-name-resolve"]
    site.process("mariadb").start([server, *options, *files, *listen, "--character-set-server=utf8mb4"], home, {})


def _mariadb_is_ready(site: Site) -> bool:
    # It listens before it has run start.sql, and greets only after.
    try:
        with socket.create_connection((HOST, site.ports["mariadb"]), timeout=2) as connection:
            return b"MariaDB" in connection.recv(256)
    except OSError:
        return False


@dataclass(frozen=True)
class Server:
    start: Callable[[Site], None]
    is_ready: Callable[[Site], bool]
    shutdown: signal.Signals = signal.SIGTERM
    crash: signal.Signals = signal.SIGKILL


SERVERS = {
    "rabbitmq": Server(_start_rabbitmq, _rabbitmq_is_ready),
    "redis": Server(_start_redis, _redis_is_ready),
    "minio": Server(_start_minio, _minio_is_ready),
    "mariadb": Server(_start_mariadb, _mariadb_is_ready),
    # SIGTERM would wait for every client to leave, and SIGKILL would leave their processes behind.
    "postgres": Server(_start_postgres, _postgres_is_ready, signal.SIGINT, signal.SIGQUIT),
}
NAMES = tuple(SERVERS)


def _wait_until_ready(site: Site, name: str) -> None:
    process = site.process(name)
    if not wait_for(lambda: not process.pid() or SERVERS[name].is_ready(site), START_SECONDS):
        raise process.failure(f"was not ready after {START_SECONDS} seconds")
    if not process.pid():
        raise process.failure("stopped while starting")


def up(folder: Path, *, for_tests: bool = True) -> dict[str, str]:
    """Start whatever is not running yet, and return the settings that reach the servers."""
    names = [name for name in NAMES if for_tests or name != "mariadb"]
    try:
        site = Site.prepare(folder)
        for name in names:
            if not site.process(name).pid():
                SERVERS[name].start(site)
        for name in reversed(names):
            _wait_until_ready(site, name)
    except BaseException as error:
        down(folder)
        if isinstance(error, OSError):
            raise ServiceError(f"cannot start the servers in {folder}: {error}") from error
        raise
    return {name: value for name, value in site.settings().items() if for_tests or not name.startswith("TEST_")}


def down(folder: Path) -> None:
    if not (folder / "site.json").is_file():
        return
    site = Site.load(folder)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: site.process(name).stop(SERVERS[name].shutdown), NAMES))
    site.process("epmd").stop(signal.SIGTERM)
    _bring_postgres_data_back(site)


def restart(folder: Path, name: str, *, kill: bool) -> None:
    site, server = Site.load(folder), SERVERS[name]
    site.process(name).stop(server.crash if kill else server.shutdown)
    server.start(site)
    _wait_until_ready(site, name)
