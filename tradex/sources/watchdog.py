"""End a request whose answer trickles in, which no timeout on single reads would."""

import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any

import httpx

# An answer must bring this much within each timeout, and all of itself within this many.
PROGRESS_BYTES = 64 << 10
_TIMEOUTS_PER_ANSWER = 20


class Watchdog:
    """Watches the requests of one client, one at a time. Pass `trace` as each request's extension of that name."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._sockets: list[socket.socket] = []
        self._deadline = self._last_deadline = 0.0
        self._has_cut = False

    def trace(self, event: str, details: Mapping[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._sockets = [
                *(s for s in self._sockets if s.fileno() >= 0),
                details["return_value"].get_extra_info("socket"),
            ]
            self.allow_more()

    def allow_more(self) -> None:
        """Grant one more timeout from now."""
        self._deadline = min(monotonic() + self._seconds, self._last_deadline)

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._last_deadline, self._has_cut = monotonic() + _TIMEOUTS_PER_ANSWER * self._seconds, False
        self.allow_more()
        done = threading.Event()
        thread = threading.Thread(target=self._watch, args=(done,), name="tradex-watchdog", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            # Also where nothing was raised: an answer of no stated length seems to end where it was cut.
            if self._has_cut:
                raise httpx.ReadTimeout("the answer is too slow")

    def _watch(self, done: threading.Event) -> None:
        while (left := self._deadline - monotonic()) > 0:
            if done.wait(left):
                return
        self._has_cut = True
        for connection in self._sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
