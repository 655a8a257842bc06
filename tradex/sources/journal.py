"""The pages of a first load, kept in the store as they come, so that a try that is cut off is not in vain."""

from collections.abc import Callable
from datetime import datetime

import httpx
import msgspec
from msgspec import Struct

from tradex.sources.addresses import Request
from tradex.sources.masking import Secrets
from tradex.sources.transport import Answer
from tradex.store.base import Store


class _Entry(Struct, frozen=True):
    # Of the first request and its settings, as they were when the load started.
    fingerprint: str
    started: datetime
    content: bytes
    headers: dict[str, str]
    pointer: str | int | None


class Journal:
    """`fingerprint` stands for what a load that starts at a given time asks for."""

    def __init__(
        self, store: Store, prefix: str, secrets: Secrets, now: datetime, fingerprint: Callable[[datetime], str]
    ) -> None:
        self._store, self._prefix, self._secrets = store, prefix, secrets
        self.recalled = self._kept = 0
        first = self._read(0)
        self.started = first.started if first and first.fingerprint == fingerprint(first.started) else now
        self._fingerprint = fingerprint(self.started)

    def recall(self, request: Request) -> Answer | None:
        """The next answer that an earlier try kept, until there is none."""
        entry = self._read(self.recalled) if self.recalled == self._kept else None
        if entry is None or (entry.fingerprint, entry.started) != (self._fingerprint, self.started):
            return None
        self.recalled += 1
        pointer = self._secrets.revealed(entry.pointer) if isinstance(entry.pointer, str) else entry.pointer
        label = self._secrets.mask(str(request.url))
        return Answer(label, request.url, httpx.codes.OK, httpx.Headers(entry.headers), entry.content, pointer)

    def keep(self, masked: bytes, headers: dict[str, str], pointer: str | int | None) -> None:
        """Add the page that was just read, unless it was recalled."""
        number, self._kept = self._kept, self._kept + 1
        hidden = self._secrets.hidden(pointer) if isinstance(pointer, str) else pointer
        # The next try then goes on from the gap.
        if number >= self.recalled and not self._secrets.holds_credential(f"{hidden} {headers}"):
            entry = _Entry(self._fingerprint, self.started, masked, headers, hidden)
            self._store.put(f"{self._prefix}{number:06}", msgspec.msgpack.encode(entry))

    @property
    def has_gone_on(self) -> bool:
        """Whether the server has answered since the recalled pages."""
        return self._kept > self.recalled

    def clear(self) -> None:
        self._store.clear(self._prefix)

    def _read(self, number: int) -> _Entry | None:
        try:
            return msgspec.msgpack.decode(self._store.find(f"{self._prefix}{number:06}") or b"", type=_Entry)
        except msgspec.DecodeError:
            # It is missing, or a power cut has left it short.
            return None
