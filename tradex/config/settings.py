"""Where the ledger, the store and the broker are."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from tradex.errors import ConfigError

STATE_FOLDER = ".tradex"


@dataclass(frozen=True)
class Settings:
    database_url: str = field(repr=False)
    store_url: str
    broker_url: str | None = field(default=None, repr=False)
    result_backend: str | None = field(default=None, repr=False)
    alert_url: str | None = field(default=None, repr=False)
    page_password: str | None = field(default=None, repr=False)

    # How long a step may go without a heartbeat before another worker takes it.
    lease_seconds: float = 30

    @property
    def has_ledger(self) -> bool:
        """False where opening the ledger would make a new file."""
        path = self.database_url.removeprefix("sqlite:///")
        return path == self.database_url or Path(unquote(path)).is_file()

    @classmethod
    def from_environment(cls, folder: Path) -> "Settings":
        state = folder / STATE_FOLDER
        store = os.environ.get("TRADEX_STORE_URL", "").removeprefix("file://") or str(state / "store")
        settings = cls(
            database_url=os.environ.get("TRADEX_DATABASE_URL") or f"sqlite:///{quote(str(_default_ledger(state)))}",
            store_url=store if "://" in store else str(folder / Path(store).expanduser()),
            broker_url=os.environ.get("TRADEX_BROKER_URL") or None,
            result_backend=os.environ.get("TRADEX_RESULT_BACKEND") or None,
            alert_url=os.environ.get("TRADEX_ALERT_URL") or None,
            page_password=os.environ.get("TRADEX_PAGE_PASSWORD") or None,
            lease_seconds=_seconds("TRADEX_LEASE_SECONDS", cls.lease_seconds),
        )
        if settings.broker_url and not settings.result_backend:
            raise ConfigError(
                "TRADEX_BROKER_URL is set, but TRADEX_RESULT_BACKEND is not. "
                "Set it to a redis:// URL, or unset the broker to run on this machine alone."
            )
        return settings


def require_cluster(settings: Settings) -> Settings:
    if not settings.broker_url:
        raise ConfigError("TRADEX_BROKER_URL is not set, so there is no cluster. Set it to RabbitMQ's amqp:// URL.")
    if not settings.broker_url.startswith(("amqp://", "amqps://", "pyamqp://")):
        raise ConfigError("TRADEX_BROKER_URL must be RabbitMQ's amqp:// or amqps:// URL.")
    if not (settings.result_backend or "").startswith(("redis://", "rediss://")):
        raise ConfigError("TRADEX_RESULT_BACKEND must be a redis:// or rediss:// URL.")
    brokers = [("TRADEX_BROKER_URL", url) for url in settings.broker_url.split(";")]
    for name, url in [*brokers, ("TRADEX_RESULT_BACKEND", settings.result_backend)]:
        try:
            _ = urlsplit(url).port
        except ValueError:
            raise ConfigError(
                f"{name} has a host or port that cannot be read. In a password, write / as %2F and # as %23."
            ) from None
    return settings


def _default_ledger(state: Path) -> Path:
    """Format 1 read the path as a URL, so a project under `why?` or `Q1%20x` has its ledger elsewhere, and keeps it."""
    inside = state / "ledger.db"
    astray = Path(unquote(str(inside).partition("?")[0]))
    return astray if astray != inside and astray.is_file() and state.is_dir() and not inside.exists() else inside


def _seconds(variable: str, default: float) -> float:
    text = os.environ.get(variable) or str(default)
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", text) or float(text) < 1:
        raise ConfigError(f'{variable} is "{text}". Give a number of seconds, at least 1.')
    return float(text)


def mask_passwords(text: str) -> str:
    return re.sub(r"(://[^/:@\s]*):[^\s/]*@", r"\1:***@", text)
