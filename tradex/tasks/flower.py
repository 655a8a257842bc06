"""Flower, on loopback unless it has a password, and showing the queues that no worker serves too."""

import ipaddress
import os
import sys
from contextlib import suppress
from functools import cache
from typing import Any

from flower.options import options
from flower.views import BaseHandler

from tradex.errors import TradexError
from tradex.models import definitions
from tradex.tasks import topology
from tradex.tasks.app import process_backend

USER = "tradex"
_LOOPBACK = "127.0.0.1"


@cache
def install() -> None:
    options.add_parse_callback(_secure)
    BaseHandler.get_active_queue_names = _queue_names


def _secure() -> None:
    options.address = options.address or _LOOPBACK
    if password := os.environ.get("TRADEX_FLOWER_PASSWORD"):
        options.basic_auth = [f"{USER}:{password}"]
    if not (options.basic_auth or options.auth or _is_loopback(options.address)):
        print(
            f"Error: on {options.address}, other machines could read Flower and stop your workers. "
            "Set TRADEX_FLOWER_PASSWORD, or leave the address out.",
            file=sys.stderr,
        )
        sys.exit(2)


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def _queue_names(handler: Any) -> list[str]:
    """Flower by itself lists what each worker served when it started."""
    with suppress(TradexError), process_backend().ledger.read() as db:
        return topology.queue_names(definitions.known_queues(db))
    return topology.queue_names(())
