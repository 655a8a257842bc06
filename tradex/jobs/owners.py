"""Naming a process, so that another on its machine can tell at once that it has died."""

import os
import socket
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path

from tradex.clock import TOLERANCE, utc_now
from tradex.models import jobs
from tradex.models.jobs import JobRow
from tradex.models.ledger import Transaction

ORPHANED = "The process that ran it was stopped. The next run does what is left."
# More than two sound clocks and the order of jobs can put a job ahead.
_FAR_AHEAD = 3 * TOLERANCE


@cache
def _machine() -> str:
    # Containers may share a host name and not their process ids.
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
        return f"{socket.gethostname()}/{boot}/{Path('/proc/self/ns/pid').stat().st_ino}"
    return socket.gethostname()


def process_name(pid: int | None = None) -> str:
    return f"{_machine()}:{pid or os.getpid()}"


def is_dead(name: str | None) -> bool:
    """Whether the named process has ended. False for one on another machine, whose lease must run out instead."""
    machine, _, pid = (name or "").rpartition(":")
    if machine != _machine():
        return False
    try:
        os.kill(int(pid), 0)
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except ProcessLookupError:
        return True
    except OSError:
        return False


def is_abandoned(owner: str, lease_until: datetime) -> bool:
    return lease_until < utc_now() or is_dead(owner)


def is_orphan(job: JobRow) -> bool:
    """Whether a job that the ledger has as running was a local one, and its process is gone."""
    if not (job.owner and job.lease_until):
        return False
    # A process that outlived a wrong clock would have renewed its lease by the right one.
    is_ahead = min(job.created_at, job.lease_until) > utc_now() + _FAR_AHEAD
    return is_abandoned(job.owner, job.lease_until) or (is_ahead and job.owner.rpartition(":")[0] != _machine())


def orphan_ids(db: Transaction) -> list[str]:
    return [job.id for job in jobs.running(db) if is_orphan(job)]
