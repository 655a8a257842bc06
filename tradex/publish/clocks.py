"""Versions, vintages and watermarks are dated by the machine's clock, so a wrong one must not go unnoticed."""

import socket
from collections.abc import Iterator
from datetime import datetime

from tradex.backend import Backend
from tradex.clock import TOLERANCE, utc_now
from tradex.errors import ConfigError
from tradex.models import clocks


def check_machine(backend: Backend) -> None:
    """Refuse a clock that differs from that of the ledger's server. SQLite has no clock of its own."""
    if backend.ledger.is_sqlite:
        return
    before, theirs, after = utc_now(), clocks.server_time(backend.ledger), utc_now()
    if not before - TOLERANCE <= theirs <= after + TOLERANCE:
        raise ConfigError(
            f"The clock of {socket.gethostname()} says {_spelt(after)}, and that of the ledger at "
            f"{backend.ledger.place} says {_spelt(theirs)}. Nothing was written. Set the wrong one right."
        )


def ahead_of_clock(last: datetime | None, now: datetime) -> Iterator[str]:
    """A warning, if something was last written in what is now the future."""
    if last and last > now + TOLERANCE:
        yield (
            f"Its last run is dated {_spelt(last)}, and this clock says {_spelt(now)}, so new versions are dated in "
            "the future. Set this clock right, or if the earlier one was wrong, run `tradex rebuild --redate`."
        )


def _spelt(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"
