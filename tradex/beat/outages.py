"""Telling the webhook that beat cannot work. The ledger may be what is down, so nothing here is recorded."""

from datetime import datetime, timedelta

from msgspec import Struct

from tradex.beat.webhooks import post, shortened

# A server's restart is over sooner.
_PATIENCE, _BETWEEN_TRIES = timedelta(minutes=5), timedelta(minutes=1)


class Outage(Struct):
    url: str
    _is_told: bool = False
    _next_try: datetime | None = None

    def note(self, project: str, trouble: str | None, now: datetime) -> None:
        """Post once when a trouble has lasted, and once when it has passed."""
        if bool(trouble) == self._is_told:
            self._next_try = None
            return
        self._next_try = self._next_try or (now + _PATIENCE if trouble else now)
        if now >= self._next_try:
            self._next_try = now + _BETWEEN_TRIES
            news = f"cannot work: {shortened(trouble)}" if trouble else "works again."
            post(self.url, f"TradeX ({project}): beat {news}")
            self._is_told, self._next_try = bool(trouble), None
