"""The time as the ledger's server has it, and the times that a wrong clock has written."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, func, select

from tradex.clock import utc_now
from tradex.models.ledger import Ledger
from tradex.models.tables.columns import Moment, metadata

# No lease or deadline of work that has ended matters, and none of work under way is so far ahead.
_FAR_AHEAD = timedelta(hours=1)
# These are times of the data, which may well lie ahead.
_OF_DATA = ("min_event_time", "max_event_time", "last_success_event_time", "cutoff", "deadline")


def server_time(ledger: Ledger) -> datetime:
    with ledger.read() as db:
        moment: datetime = db.execute(select(func.clock_timestamp())).scalar_one()
    return moment.astimezone(UTC)


def bring_back(db: Connection) -> None:
    now = utc_now()
    for table in metadata.sorted_tables:
        for column in table.columns:
            if isinstance(column.type, Moment) and column.name not in _OF_DATA:
                db.execute(table.update().where(column > now + _FAR_AHEAD).values({column: now}))
