"""One set of servers: its folder, its ports and its password."""

import json
import random
import secrets
import shlex
import socket
from dataclasses import dataclass
from pathlib import Path

from private_servers.processes import Process, ServiceError

HOST = "127.0.0.1"
# The user, the database and the bucket.
NAME = "tradex"
_LISTENERS = ("postgres", "rabbitmq", "management", "distribution", "epmd", "redis", "minio", "mariadb")
# Below the ports that the system hands to clients, so that none takes a server's while it restarts.
_PORTS = range(20_000, 32_000)


def exports(settings: dict[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in settings.items())


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


@dataclass(frozen=True)
class Site:
    folder: Path
    ports: dict[str, int]
    password: str

    @classmethod
    def load(cls, folder: Path) -> "Site":
        try:
            return cls(folder, **json.loads((folder / "site.json").read_text()))
        except FileNotFoundError:
            raise ServiceError(f"{folder} has no servers. Run: scripts/services up {folder}") from None

    @classmethod
    def prepare(cls, folder: Path) -> "Site":
        """The folder's site if any of it runs; else one on fresh ports that keeps the old password."""
        record = folder / "site.json"
        old = cls.load(folder) if record.exists() else None
        if old and any(old.process(name).pid() for name in _LISTENERS):
            return old
        free = filter(_is_free, random.sample(_PORTS, len(_PORTS)))
        ports = {listener: next(free) for listener in _LISTENERS}
        password = old.password if old else secrets.token_hex(12)
        folder.mkdir(parents=True, exist_ok=True)
        record.touch(mode=0o600)
        record.write_text(json.dumps({"ports": ports, "password": password}))
        return cls(folder, ports, password)

    def process(self, name: str) -> Process:
        return Process(self.folder, name)

    def home(self, name: str) -> Path:
        home = self.folder / name
        home.mkdir(mode=0o700, exist_ok=True)
        return home

    def settings(self) -> dict[str, str]:
        login = f"{NAME}:{self.password}@{HOST}"
        return {
            "TRADEX_DATABASE_URL": f"postgresql://{login}:{self.ports['postgres']}/{NAME}",
            "TRADEX_STORE_URL": f"s3://{NAME}/store",
            "TRADEX_BROKER_URL": f"amqp://{login}:{self.ports['rabbitmq']}//",
            "TRADEX_RESULT_BACKEND": f"redis://:{self.password}@{HOST}:{self.ports['redis']}/0",
            "FLOWER_BROKER_API": f"http://{login}:{self.ports['management']}/api/",
            "TEST_MARIADB_URL": f"mysql://{login}:{self.ports['mariadb']}/{NAME}",
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self.ports['minio']}",
            "AWS_ACCESS_KEY_ID": NAME,
            "AWS_SECRET_ACCESS_KEY": self.password,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
