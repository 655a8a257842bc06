"""Vacuuming as often as the project's `vacuum` says."""

import logging
import threading
from datetime import datetime, timedelta

from tradex.backend import Backend
from tradex.config.definition import Definition
from tradex.errors import ConflictError
from tradex.failures import explain
from tradex.plurals import counted
from tradex.publish.layout import CACHE
from tradex.publish.pointers import pointer_at
from tradex.store.records import Manifest

log = logging.getLogger(__name__)

_KEY = f"{CACHE}vacuumed.json"
# What `tradex vacuum` gives readers by default.
_GRACE = timedelta(hours=24)


class _Turn(Manifest, frozen=True, kw_only=True):
    started_at: datetime


class Vacuuming:
    """Of any number of beats one takes each turn. It works in a thread, so that schedules go on meanwhile."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.thread: threading.Thread | None = None
        self._last: datetime | None = None

    def tick(self, definition: Definition) -> None:
        every, now = definition.vacuum, self.backend.clock()
        if every is None or (self.thread and self.thread.is_alive()) or (self._last and abs(now - self._last) < every):
            return
        pointer = pointer_at(self.backend.store, _KEY, _Turn)
        if pointer.value and abs(now - pointer.value.started_at) < every:
            self._last = pointer.value.started_at
            return
        try:
            pointer.commit(_Turn(started_at=now), (), lambda: None)
        except ConflictError:
            return
        self._last = now
        self.thread = threading.Thread(target=self._vacuum, args=(definition,), name="tradex-vacuum", daemon=True)
        self.thread.start()

    def _vacuum(self, definition: Definition) -> None:
        from tradex.maintenance.vacuum import vacuum

        try:
            swept = vacuum(self.backend, definition, _GRACE)
        except Exception as raw:
            log.warning("vacuuming failed: %s", explain(raw), exc_info=log.isEnabledFor(logging.DEBUG))
            return
        for warning in swept.warnings:
            log.warning("%s", warning)
        log.info("vacuumed %s", counted(len(swept.removed), "file"))
