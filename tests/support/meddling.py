"""The `tradex` command with a test's hand in it: python -m tests.support.meddling ARGUMENTS.

Before each step, a worker obeys the files named ORDER.STAGE in the folder MEDDLING_ORDERS. A hold may end in .SHARD.
MEDDLING_REMOVES names a safeguard to take out. With MEDDLING_SHARES, small files are parsed by several steps.
"""

import os
import signal
import time
from pathlib import Path


def _takes(order):
    """True for just one of the processes that try."""
    try:
        order.rename(order.with_name(f"taken.{order.name}.{os.getpgid(0)}"))
    except FileNotFoundError:
        return False
    return True


def obey_orders(folder):
    from tradex.jobs import steps

    perform = steps._perform

    def meddle(attempt, step, own):
        if (folder / f"crash.{step.stage}").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        if _takes(folder / f"die.{step.stage}"):
            os.killpg(0, signal.SIGKILL)
        if _takes(folder / f"freeze.{step.stage}"):
            os.killpg(0, signal.SIGSTOP)
        while any((folder / f"hold.{step.stage}{shard}").exists() for shard in ("", f".{step.shard}")):
            time.sleep(0.02)
        perform(attempt, step, own)

    steps._perform = meddle


def without(safeguard):
    """The patches, as (owner, name, value), that take a safeguard out."""
    from tradex.jobs import reconciler
    from tradex.publish.attempt import Attempt

    return {
        None: [],
        "reconciler": [(reconciler, "reconcile", lambda *arguments, **options: [])],
        "fence": [(Attempt, "still_running", lambda self, db, run_ids: set(run_ids))],
    }[safeguard or None]


def sharing_small_files():
    from tradex.readers.formats import delimited
    from tradex.sharding import pieces

    return [(delimited, "BLOCK_BYTES", 250), (pieces, "RANGE_BYTES", 500), (pieces, "SHARED_FROM_BYTES", 1000)]


if __name__ == "__main__":
    from tradex.cli.main import main

    # Under nohup the tests would hand on its deafness to a closed terminal.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    obey_orders(Path(os.environ["MEDDLING_ORDERS"]))
    sharing = sharing_small_files() if os.environ.get("MEDDLING_SHARES") else []
    for patch in (*without(os.environ.get("MEDDLING_REMOVES")), *sharing):
        setattr(*patch)
    main()
