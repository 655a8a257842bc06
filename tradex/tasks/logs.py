"""The cluster's logs: one JSON object on each line, with no secret in it."""

import json
import logging
import os
import re
from datetime import UTC, datetime
from logging.handlers import WatchedFileHandler
from urllib.parse import unquote

from tradex.config.settings import mask_passwords

_CONTEXT = ("job", "stage", "shard", "table", "step")
_SECRET_NAME = re.compile(r"PASSWORD|SECRET|TOKEN|API_?KEY|ALERT_URL|BASIC_AUTH")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^\s/]+)@")
# Masking a shorter one would blot out ordinary words.
_SHORTEST_SECRET = 8


class JsonFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__()
        secrets = {value for name, value in os.environ.items() if _SECRET_NAME.search(name)}
        passwords = {found for value in os.environ.values() for found in _URL_PASSWORD.findall(value)}
        every = secrets | passwords | set(map(unquote, passwords))
        self._secrets = sorted((text for text in every if len(text) >= _SHORTEST_SECRET), key=len, reverse=True)

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": self._masked(record.getMessage()),
            **{name: getattr(record, name) for name in _CONTEXT if hasattr(record, name)},
        }
        if record.exc_info and record.exc_info[0]:
            line["traceback"] = self._masked(self.formatException(record.exc_info))
        return json.dumps(line, default=str)

    def _masked(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return mask_passwords(text).strip()


def start_logging(level: int = logging.INFO, file: str | None = None) -> None:
    handler = WatchedFileHandler(file) if file else logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    # Below warnings, libraries log their requests, and a source's URL may hold a key.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    for name in ("tradex", "celery.apps", "celery.worker.consumer.connection", "flower"):
        logging.getLogger(name).setLevel(level)
