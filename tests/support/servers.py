"""The real servers that `scripts/services` starts, and a private corner of each for one test."""

import json
import os
import uuid
from collections.abc import Iterator, MutableMapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cache
from urllib.parse import urlsplit

import pytest

SETTINGS = ("TRADEX_DATABASE_URL", "TRADEX_STORE_URL", "TRADEX_BROKER_URL", "TRADEX_RESULT_BACKEND")
_TAKEN = (*SETTINGS, "FLOWER_BROKER_API", "TEST_MARIADB_URL")
_HANDED_ON = "PYTEST_TRADEX_SERVERS"
_REDIS_CLAIM_SECONDS = 3600


def take_settings(environment: MutableMapping[str, str]) -> None:
    """Move the servers' settings to where TradeX does not look, but pytest-xdist's workers still do."""
    taken = {name: environment.pop(name) for name in _TAKEN if name in environment}
    environment.setdefault(_HANDED_ON, json.dumps(taken))
    environment.pop("TRADEX_ALERT_URL", None)
    environment["AWS_EC2_METADATA_DISABLED"] = "true"


def unavailable(reason: str):
    """Skip the test on a laptop, and fail it in CI, where everything must be there."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def _with_path(url: str, path: str) -> str:
    return urlsplit(url)._replace(path=f"/{path}").geturl()


def _unique_name() -> str:
    return f"test_{uuid.uuid4().hex[:12]}"


@cache
def _s3(endpoint: str):
    import boto3

    return boto3.Session().resource("s3", endpoint_url=endpoint)


@dataclass(frozen=True)
class Servers:
    """Each `new_` method lends a URL that nobody else uses, and clears it away afterwards."""

    settings: dict[str, str] = field(repr=False)

    @classmethod
    def taken(cls) -> "Servers":
        return cls(json.loads(os.environ[_HANDED_ON]))

    def url(self, setting: str) -> str:
        if not self.settings.get(setting):
            unavailable(f'needs a server, and {setting} is not set: eval "$(scripts/services up DIR)"')
        return self.settings[setting]

    @property
    def broker_api(self) -> str:
        """RabbitMQ's management API, with its login, ending in `/api/`."""
        return self.url("FLOWER_BROKER_API")

    @contextmanager
    def new_database(self) -> Iterator[str]:
        import psycopg2

        url, name = self.url("TRADEX_DATABASE_URL"), _unique_name()

        def execute(statement: str) -> None:
            with closing(psycopg2.connect(url)) as connection:
                connection.autocommit = True
                connection.cursor().execute(statement)

        execute(f"CREATE DATABASE {name}")
        try:
            yield _with_path(url, name)
        finally:
            execute(f"DROP DATABASE {name} WITH (FORCE)")

    @contextmanager
    def new_mariadb(self) -> Iterator[str]:
        from sqlalchemy import NullPool, create_engine

        url, name = self.url("TEST_MARIADB_URL"), _unique_name()
        engine = create_engine(url.replace("mysql:", "mysql+pymysql:"), poolclass=NullPool)
        with engine.connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name}")
            try:
                yield _with_path(url, name)
            finally:
                connection.exec_driver_sql(f"DROP DATABASE {name}")

    @contextmanager
    def new_s3_prefix(self) -> Iterator[str]:
        url, name = urlsplit(self.url("TRADEX_STORE_URL")), _unique_name()
        if url.scheme != "s3" or not os.environ.get("AWS_ENDPOINT_URL"):
            unavailable("needs an s3:// TRADEX_STORE_URL, and AWS_ENDPOINT_URL naming a test server")
        bucket = _s3(os.environ["AWS_ENDPOINT_URL"]).Bucket(url.netloc)
        try:
            yield f"s3://{url.netloc}/{name}"
        finally:
            bucket.objects.filter(Prefix=f"{name}/").delete()

    @contextmanager
    def new_vhost(self) -> Iterator[str]:
        import httpx

        url, name = self.url("TRADEX_BROKER_URL"), _unique_name()
        with httpx.Client(base_url=self.broker_api, timeout=60, trust_env=False) as api:
            api.put(f"vhosts/{name}").raise_for_status()
            try:
                rights = {"configure": ".*", "write": ".*", "read": ".*"}
                api.put(f"permissions/{name}/{urlsplit(url).username}", json=rights).raise_for_status()
                yield _with_path(url, name)
            finally:
                api.delete(f"vhosts/{name}")

    @contextmanager
    def new_redis_database(self) -> Iterator[str]:
        import redis

        url = self.url("TRADEX_RESULT_BACKEND")
        with redis.Redis.from_url(url) as claims:
            # In turn, so that a test's straggling worker never writes into the next test's database.
            count = int(claims.config_get("databases")["databases"])
            for _ in range(count):
                number = claims.incr("tests:turn") % (count - 1) + 1
                if claims.set(f"tests:claim:{number}", 1, nx=True, ex=_REDIS_CLAIM_SECONDS):
                    break
            else:
                pytest.fail("every Redis database is claimed by another test")
            own_url = _with_path(url, str(number))
            with redis.Redis.from_url(own_url) as own:
                own.flushdb()
            try:
                yield own_url
            finally:
                claims.delete(f"tests:claim:{number}")
