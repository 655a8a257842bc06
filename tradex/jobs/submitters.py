"""Marks in the store that keep vacuum from files which are in Bronze before the ledger has their job."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from tradex.errors import StoreError, TransientError
from tradex.jobs.owners import is_dead, process_name
from tradex.store.base import Entry, Store

_MARKS = "submitting/"
# Of a process on another machine, only time can tell that it has died.
_LONGEST_SUBMISSION = timedelta(hours=12)


class Mark:
    """One submitter's mark, in place from its first copy until its job is recorded."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._key: str | None = None

    def place(self) -> None:
        if self._key is None:
            self._key = f"{_MARKS}{os.urandom(8).hex()}"
            self.store.put(self._key, process_name().encode())

    def remove(self) -> None:
        # Vacuum takes one that is left.
        with suppress(OSError, StoreError, TransientError):
            self.store.delete([self._key] if self._key else [])


def marks(store: Store, now: datetime) -> Iterator[tuple[Entry, bool]]:
    """Each mark, and whether its submitter may still be at work."""
    for entry in store.entries(_MARKS):
        owner = (store.find(entry.key) or b"").decode(errors="replace")
        yield entry, now - entry.modified < _LONGEST_SUBMISSION and not is_dead(owner)
