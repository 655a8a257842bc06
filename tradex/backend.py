"""The two places that hold everything, and the clock."""

from datetime import datetime, timedelta

from msgspec import Struct

from tradex.clock import Clock, utc_now
from tradex.config.settings import Settings
from tradex.models.ledger import Ledger
from tradex.store.base import Store
from tradex.store.urls import open_store


class Backend(Struct, frozen=True):
    settings: Settings
    store: Store
    ledger: Ledger
    # The time of the data: vintages, watermarks, schedules. Leases always go by the machine's clock.
    clock: Clock = utc_now

    @classmethod
    def open(cls, settings: Settings, clock: Clock = utc_now) -> "Backend":
        ledger = Ledger(settings.database_url, announces=settings.broker_url is not None)
        return cls(settings, open_store(settings.store_url), ledger, clock)

    @property
    def on_celery(self) -> bool:
        return self.settings.broker_url is not None

    def lease_end(self) -> datetime:
        return utc_now() + timedelta(seconds=self.settings.lease_seconds)
