"""Runs a command, and before each write to the store or the ledger keeps a copy of both: what a crash there leaves.

python -m tests.support.crash_images PROJECT IMAGES COMMAND…
"""

import itertools
import shutil
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from tradex.cli.main import run
from tradex.models.ledger import Ledger
from tradex.store.local import LocalStore


def keep_images(state, images):
    turn, numbers = threading.RLock(), itertools.count()

    def keep():
        # A scratch file may come and go meanwhile.
        with suppress(shutil.Error):
            shutil.copytree(state, images / f"{next(numbers):04}", ignore=shutil.ignore_patterns("*-shm"))

    def watched(write):
        def wrapper(*arguments):
            with turn:
                keep()
                return write(*arguments)

        return wrapper

    @contextmanager
    def watched_transaction(ledger, write=Ledger.write, **scope):
        with turn:
            keep()
            with write(ledger, **scope) as db:
                yield db

    for name in ("put", "put_file", "copy", "swap", "delete", "clear"):
        setattr(LocalStore, name, watched(getattr(LocalStore, name)))
    Ledger.write = watched_transaction


if __name__ == "__main__":
    project, images, *command = sys.argv[1:]
    keep_images(Path(project) / ".tradex", Path(images))
    sys.exit(run(["-C", project, *command]))
