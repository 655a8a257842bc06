"""Find the servers' programs, and get the missing ones from conda-forge or Debian."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from private_servers.processes import ServiceError

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tradex" / "programs"
TOOLS = CACHE / "bin"


@dataclass(frozen=True)
class Program:
    name: str
    conda_package: str | None
    debian_package: str | None
    system_pattern: str | None = None

    def find(self) -> Path | None:
        if self.conda_package and (cached := CACHE / self.conda_package / "bin" / self.name).exists():
            return cached
        if self.system_pattern and (found := sorted(Path("/").glob(self.system_pattern))):
            return found[-1]
        on_path = shutil.which(self.name) or shutil.which(self.name, path=TOOLS)
        return Path(on_path) if on_path else None

    def path(self) -> Path:
        if found := self.find():
            return found
        raise ServiceError(f"{self.name} is not installed. Run: scripts/services install")


IS_ROOT = os.geteuid() == 0
# Root runs PostgreSQL as another user, who cannot read root's cache.
POSTGRES = Program("initdb", None if IS_ROOT else "postgresql", "postgresql", "usr/lib/postgresql/*/bin/initdb")
# What Debian puts on PATH is a wrapper that insists on the system's own user and folders.
RABBITMQ = Program("rabbitmq-server", "rabbitmq-server", "rabbitmq-server", "usr/lib/rabbitmq/bin/rabbitmq-server")
REDIS = Program("redis-server", "redis-server", "redis-server")
MINIO = Program("minio", "minio-server", None)
# Debian's core package has the server's programs, and starts no service.
MARIADB = Program("mariadbd", None, "mariadb-server-core", "usr/sbin/mariadbd")
# Its installer calls this.
MARIADB_DEFAULTS = Program("my_print_defaults", None, "mariadb-client-core")
COMPOSE = Program("docker-compose", "docker-compose", "docker-compose")
PROMTOOL = Program("promtool", None, None)
PGBOUNCER = Program("pgbouncer", None, "pgbouncer", "usr/sbin/pgbouncer")
CHROMEDRIVER = Program("chromedriver", None, "chromium-driver")


def install_servers(*, for_tests: bool = True) -> None:
    """Only the tests need MariaDB."""
    for program in (POSTGRES, RABBITMQ, REDIS, MINIO, *((MARIADB, MARIADB_DEFAULTS) if for_tests else ())):
        _install(program)


def install_checks() -> None:
    """The programs that check the compose file, pooling, the alert rules and the web page."""
    TOOLS.mkdir(parents=True, exist_ok=True)
    for program in (COMPOSE, PGBOUNCER):
        _install(program)
        if not (link := TOOLS / program.name).exists():
            link.unlink(missing_ok=True)
            link.symlink_to(program.path())
    if not PROMTOOL.find():
        _unpack_promtool()
    _install(CHROMEDRIVER)


def _install(program: Program) -> None:
    if program.find():
        return
    print(f"Installing {program.name}", file=sys.stderr)
    if program.conda_package and shutil.which("micromamba"):
        prefix = str(CACHE / program.conda_package)
        _run("micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", program.conda_package)
    if not program.find() and program.debian_package and IS_ROOT and shutil.which("apt-get"):
        _update_apt()
        _run("apt-get", "install", "-y", "-qq", "--no-install-recommends", program.debian_package)
    if not program.find():
        ways = [f"put {program.name} on PATH"]
        if program.conda_package:
            ways.append(f"install micromamba, which gets conda-forge's {program.conda_package}")
        if program.debian_package:
            ways.append(f"run `sudo apt-get install {program.debian_package}`")
        raise ServiceError(f"cannot install {program.name}. To go on, {', or '.join(ways)}.")


def _unpack_promtool() -> None:
    """Take the one program out of Debian's package: installing it would start a Prometheus server."""
    if shutil.which("apt-get"):
        _update_apt()
        # Before Debian 13, promtool is part of the server's package.
        for package in ("prometheus", "promtool"):
            with tempfile.TemporaryDirectory() as scratch:
                _run("apt-get", "download", "-qq", "-o", "APT::Sandbox::User=root", package, folder=scratch)
                for archive in Path(scratch).glob("*.deb"):
                    _run("dpkg-deb", "--extract", str(archive), scratch)
                if (unpacked := Path(scratch, "usr/bin/promtool")).exists():
                    shutil.move(unpacked, TOOLS / PROMTOOL.name)
                    return
    raise ServiceError("cannot install promtool. It comes with Prometheus: put it on PATH.")


@functools.cache
def _update_apt() -> None:
    if IS_ROOT:
        _run("apt-get", "update", "-qq")


def _run(*command: str, folder: str | None = None) -> None:
    """Run an installer, away from standard output. The caller judges it by what it left."""
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    subprocess.run(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=sys.stderr)
